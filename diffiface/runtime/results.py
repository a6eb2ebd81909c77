"""Taking what a function returns apart into arrays, and checking that it can be differentiated."""

from __future__ import annotations

from typing import Any, Literal, TypeAlias, cast

import numpy as np

from ..errors import InputError
from ..trace import as_array
from ..trace.values import holds_tracers, is_traced, lift_all
from ..trees import foreign
from ..trees.pairs import COMPLEX_LEAF, ComplexLeaf, as_pairs, is_complex
from ..trees.signature import container_or_setting, is_number, name_of
from ..trees.tree import Branch, Setting, Tree, branch_of, flatten

#: What y must be: one real number, numbers in arrays and nests, or anything.
Returns: TypeAlias = Literal["scalar", "arrays", "anything"]

LEAF = Tree()


def _is_array(value: Any) -> bool:
    if isinstance(value, dict):  # which may answer for any attribute
        return False
    dtype = getattr(value, "dtype", None)
    array = hasattr(value, "shape") and not hasattr(value, "index") and not hasattr(value, "nnz")
    numeric = dtype is not None and getattr(dtype, "kind", "f") in "biufc"
    return numeric and bool(array or foreign.library_of(value))  # a tensor has `index` too


def _real_if_spectral(y: Any) -> Any:
    """Drop an imaginary part of zero, if it is there only since real eigenvalues came in a complex dtype.

    A plain call cannot tell where it comes from. But there the next point shows any that is not zero.
    """
    may_be = not is_traced(y) or y.recording.has_real_spectrum
    is_scalar = isinstance(y, np.ndarray | np.generic) and is_complex(y) and y.shape == ()
    return y.real if is_scalar and may_be and y.imag == 0 else y


def _classify(value: Any, path: str, leaves: list[Any]) -> Tree:
    if _is_array(value := as_array(value)):
        leaves.append(as_pairs(value) if is_complex(value) else value)
        return COMPLEX_LEAF if is_complex(value) else LEAF
    return container_or_setting(value)


def _classify_number(value: Any, path: str, leaves: list[Any]) -> Tree:
    is_python = type(value) in (bool, int, float, complex)
    return _classify(np.asarray(value)[()] if is_python else value, path, leaves)


def _classify_y(value: Any, path: str, leaves: list[Any]) -> Tree:
    """As in x, a list of numbers is an array."""
    value = as_array(value)
    if (
        type(value) in (list, tuple)
        and value
        and all(is_number(v) or (not isinstance(v, dict) and getattr(v, "shape", None) == ()) for v in value)
    ):
        value = list(map(as_array, value))
        value = lift_all(value)[0] if holds_tracers(value) else foreign.stack(value)
    value = np.float64(value) if type(value) in (int, float) else value
    tree = _classify(np.complex128(value) if type(value) is complex else value, path, leaves)
    if isinstance(tree, Setting) and not isinstance(value, str | bool | None):
        raise InputError(
            f"{path} is {name_of(value)}, but a derivative needs numbers: in arrays, alone or in "
            "tuples, lists, dicts and dataclasses. Return other things as aux, with has_aux=True."
        )
    return tree


def flatten_result(
    result: Any, has_aux: bool, returns: Returns, all_numbers: bool = False
) -> tuple[list[Any], Tree]:
    """The arrays in what a function returned, those of y first, and how to put them back.

    With `all_numbers`, Python's own numbers count as arrays wherever they are.
    """
    classify = _classify_number if all_numbers else _classify
    if has_aux and not (isinstance(result, tuple | list) and len(result) == 2):
        raise InputError(
            f"With has_aux=True the function must return a pair (y, aux), but it returned {name_of(result)}. "
            "Return a pair, or drop has_aux."
        )
    y = as_array(result[0] if has_aux else result)
    if type(y) in (int, float, bool):
        y = np.float64(cast(float, y))
    leaves: list[Any] = []
    if returns != "scalar":
        form = flatten(y, "The result", _classify_y if returns == "arrays" else classify, leaves)
        if returns == "arrays" and not leaves:
            raise InputError(f"The function returned {name_of(y)}, which has no numbers to differentiate.")
    elif is_complex(y := _real_if_spectral(y)):
        raise InputError(
            "A gradient or a Hessian needs a function that returns one real number, but it returned "
            f"{name_of(y)}. Return a real one, such as y.real or abs(y) ** 2, or take a jacobian, which "
            "may be complex."
        )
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
                else "Reduce it to one, with np.sum or y[0], or take a jacobian. To call the preparation "
                "as a function, prepare it with ops='value'."
            )
        )
    if has_aux:
        both = branch_of((y, None))
        assert both is not None
        form, both.children = both, (form, flatten(result[1], "aux", classify, leaves))
    return leaves, form


def y_of(form: Any, has_aux: bool) -> Tree:
    found: Tree = form.children[0] if has_aux else form
    return found


def are_complex(tree: Tree) -> list[bool]:
    """Tell of each leaf with numbers whether it is complex, and so stands for an array of pairs."""
    return [isinstance(t, ComplexLeaf) for _, t in tree.walk("") if not isinstance(t, Branch | Setting)]


def count(tree: Tree) -> int:
    """Return the number of arrays in the tree of a result."""
    return len(are_complex(tree))
