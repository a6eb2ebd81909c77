"""What a function returns, and the arguments that are shaped like it or like x: seeds and `out`."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from types import SimpleNamespace
from typing import Any, Literal, TypeAlias

import numpy as np

from ..errors import InputError
from ..protocol import Form
from ..trace import as_array
from ..trace.values import holds_tracers, lift_all
from ..trees import foreign
from ..trees.signature import is_number, name_of, setting
from ..trees.tree import Branch, Record, Setting, Tree, branch_of, flatten

#: What y must be: one real number, real numbers in arrays and nests, or anything.
Returns: TypeAlias = Literal["scalar", "arrays", "anything"]

LEAF = Tree()


def _is_real_array(value: Any) -> bool:
    if isinstance(value, dict):  # which may answer for any attribute
        return False
    dtype = getattr(value, "dtype", None)
    array = hasattr(value, "shape") and not hasattr(value, "index") and not hasattr(value, "nnz")
    real = dtype is not None and getattr(dtype, "kind", "f") in "biuf"
    return real and bool(array or foreign.library_of(value))  # a tensor has `index` too


def _real_if_exact(value: Any) -> Any:
    """Drop an imaginary part of zero. NumPy 2.5 gives one to real spectra, and so to what is made of them."""
    is_complex = isinstance(value, np.ndarray | np.generic) and value.dtype.kind == "c"
    return value.real if is_complex and not value.imag.any() else value


def _classify(value: Any, path: str, leaves: list[Any]) -> Tree:
    value = _real_if_exact(as_array(value))
    if _is_real_array(value):
        leaves.append(value)
        return LEAF
    return Record(value) if type(value) is SimpleNamespace else branch_of(value) or setting(value)


def _classify_y(value: Any, path: str, leaves: list[Any]) -> Tree:
    """As in x, a list of numbers is an array."""
    value = as_array(value)
    if (
        type(value) in (list, tuple)
        and value
        and all(is_number(v) or (not isinstance(v, dict) and getattr(v, "shape", None) == ()) for v in value)
    ):
        value = [_real_if_exact(as_array(item)) for item in value]
        value = lift_all(value)[0] if holds_tracers(value) else foreign.stack(value)
    tree = _classify(np.float64(value) if type(value) in (int, float) else value, path, leaves)
    if isinstance(tree, Setting) and not isinstance(value, str | bool | None):
        raise InputError(
            f"{path} is {name_of(value)}, but a derivative needs real numbers: in arrays, alone or in "
            "tuples, lists, dicts and dataclasses. Return other things as aux, with has_aux=True."
        )
    return tree


def flatten_result(result: Any, has_aux: bool, returns: Returns) -> tuple[list[Any], Tree]:
    """The arrays in what a function returned, those of y first, and how to put them back."""
    if has_aux and not (isinstance(result, tuple | list) and len(result) == 2):
        raise InputError(
            f"With has_aux=True the function must return a pair (y, aux), but it returned {name_of(result)}. "
            "Return a pair, or drop has_aux."
        )
    y = _real_if_exact(as_array(result[0] if has_aux else result))
    if type(y) in (int, float, bool):
        y = np.float64(y)
    leaves: list[Any] = []
    if returns != "scalar":
        form = flatten(y, "The result", _classify_y if returns == "arrays" else _classify, leaves)
        if returns == "arrays" and not leaves:
            raise InputError(f"The function returned {name_of(y)}, which has no numbers to differentiate.")
    elif getattr(y, "shape", None) == () and getattr(y.dtype, "kind", "f") in "biuf":
        form, leaves = LEAF, [y]
    else:
        pair = not has_aux and isinstance(y, tuple) and len(y) == 2
        raise InputError(
            "A gradient or a Hessian needs a function that returns one real number, but it returned "
            f"{name_of(y)}. "
            + (
                "Pass has_aux=True if that is (y, aux)."
                if pair
                else "Reduce it to one, with np.sum or y[0], or take a jacobian."
            )
        )
    if has_aux:
        both = branch_of((y, None))
        assert both is not None
        form, both.children = both, (form, flatten(result[1], "aux", _classify, leaves))
    return leaves, form


def y_of(form: Any, has_aux: bool) -> Tree:
    found: Tree = form.children[0] if has_aux else form
    return found


def count(tree: Tree) -> int:
    return sum(not isinstance(part, Branch | Setting) for _, part in tree.walk(""))


def matching(tree: Tree, value: Any, path: str, like: str) -> Iterator[tuple[str, Any]]:
    """What `value` has in the place of each leaf of the tree, with its path. `like` names the tree."""
    if isinstance(tree, Branch):
        branch = branch_of(value)
        if branch is None or set(branch.keys) != set(tree.keys):
            raise InputError(f"{path} is {branch or name_of(value)}, but it must be {tree}, as in {like}.")
        for key, child in zip(tree.keys, tree.children):
            yield from matching(child, branch.child(value, key), path + tree.step.format(key), like)
    elif not isinstance(tree, Setting):
        yield path, value


def seeds_in(value: Any, tree: Tree, forms: Sequence[Form], name: str, like: str, native: bool) -> list[Any]:
    """A tangent or a cotangent, as one array of each form. With `native`, a library's arrays stay its own."""
    if (
        type(value) is np.ndarray
        and value.shape
        and (value.shape, value.dtype) == forms[0]
        and not isinstance(tree, Branch)
    ):
        return [value]
    seeds = []
    for (path, seed), (shape, dtype) in zip(matching(tree, value, name, like), forms):
        if holds_tracers(seed):
            seed = lift_all(seed)[0]
        elif not (native and foreign.library_of(seed) and foreign.dtype_of(seed) == dtype):
            array = np.asarray(foreign.to_numpy(seed))
            seed = array.astype(dtype)[()] if array.dtype.kind in "biuf" else array
        if tuple(seed.shape) != shape or (foreign.dtype_of(seed) or dtype).kind not in "biuf":
            raise InputError(
                f"{path} is {name_of(seed)}, but it must be real and of shape {shape}, as in {like}."
            )
        seeds.append(seed)
    return seeds


def targets_in(out: Any, tree: Tree, examples: Sequence[Any], like: str) -> list[Any]:
    """The array in `out` for each leaf, which must be like its example. A scalar in a nest has `None`."""
    targets: list[Any] = []
    for (path, target), example in zip(matching(tree, out, "out", like), examples):
        if path != "out" and is_number(target) and not example.shape:
            targets.append(None)
            continue
        library = foreign.library_of(example)
        if library == "jax":
            raise InputError("JAX arrays cannot be written to, so out= cannot take the result. Drop out=.")
        plain = isinstance(target, np.ndarray)
        writable = (
            target.flags.writeable and not library
            if plain
            else foreign.library_of(target) == library == "torch"
        )
        if not (writable and target.shape == example.shape and target.dtype == example.dtype):
            raise InputError(
                f"{path} is {'read-only ' * (plain and not target.flags.writeable)}{name_of(target)}, but it "
                f"must be a writable {'tensor' if library else 'NumPy array'}: {foreign.dtype_of(example)} "
                f"of shape {tuple(example.shape)}, as in {like}."
            )
        targets.append(target)
    return targets


def unshared(targets: list[Any], inputs: Sequence[Any]) -> list[Any]:
    """The targets that a backend may write to while it still reads the inputs."""
    arrays = [array for array in (*targets, *inputs) if isinstance(array, np.ndarray)]
    return [
        target
        if type(target) is np.ndarray
        and target.flags.carray
        and sum([np.may_share_memory(target, array) for array in arrays]) == 1
        else None
        for target in targets
    ]


def stored(results: Sequence[Any], targets: list[Any]) -> list[Any]:
    """The results, with the first of them moved into the targets."""
    found = list(results)
    for k, target in enumerate(targets):
        if target is not None and target is not found[k]:
            getattr(target, "detach", target.view)()[...] = found[k]
            found[k] = target
    return found
