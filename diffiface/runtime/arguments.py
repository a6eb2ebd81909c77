"""The arguments of an operator that are shaped like x or like y: the seeds `v` and `w`, and `out`."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from ..errors import InputError
from ..ir.core import complex_dtype
from ..protocol import Form
from ..trace.values import holds_tracers, lift_all
from ..trees import foreign
from ..trees.pairs import ComplexLeaf, as_pairs, from_pairs
from ..trees.signature import is_number, name_of
from ..trees.tree import Branch, Setting, Tree, branch_of
from .results import are_complex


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
        and not isinstance(tree, Branch | ComplexLeaf)
    ):
        return [value]
    seeds, given = [], matching(tree, value, name, like)
    for (path, seed), (shape, dtype), two in zip(given, forms, are_complex(tree)):
        shape, dtype = (shape[:-1], complex_dtype(dtype)) if two else (shape, dtype)
        kinds = "biufc" if two else "biuf"
        if holds_tracers(seed):
            seed = lift_all(seed)[0].astype(dtype) if two else lift_all(seed)[0]
        elif not (native and foreign.library_of(seed) and foreign.dtype_of(seed) == dtype):
            array = np.asarray(foreign.to_numpy(seed))
            seed = array.astype(dtype)[()] if array.dtype.kind in kinds else array
        if tuple(seed.shape) != shape or (foreign.dtype_of(seed) or dtype).kind not in kinds:
            raise InputError(
                f"{path} is {name_of(seed)}, but it must be {'complex' if two else 'real'} and of shape "
                f"{shape}, as in {like}."
            )
        seeds.append(as_pairs(seed) if two else seed)
    return seeds


def targets_in(out: Any, tree: Tree, examples: Sequence[Any], like: str) -> list[Any]:
    """The array in `out` for each leaf, which must be like its example. A scalar in a nest has `None`."""
    targets: list[Any] = []
    for (path, target), example, two in zip(matching(tree, out, "out", like), examples, are_complex(tree)):
        example = from_pairs(example) if two else example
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
        targets.append(as_pairs(target) if two else target)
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
