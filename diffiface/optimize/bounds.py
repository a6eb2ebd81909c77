"""Bounds, and other options with a number for each entry of x0, from its structure to flat vectors."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from scipy.optimize import Bounds

from ..errors import InputError
from ..trees import foreign
from ..trees.pairs import ComplexLeaf, is_complex
from ..trees.signature import Array, is_number, name_of
from ..trees.tree import Branch, Tree, branch_of
from .numbers import Vector
from .variables import Variables

#: SciPy's usual step for a forward difference, which entries get that a structure of steps leaves out.
RELATIVE_STEP = float(np.finfo(float).eps) ** 0.5


def _size(tree: Tree) -> int:
    return sum(math.prod(part.real_shape) for _, part in tree.walk("") if isinstance(part, Array))


def _is_pair(value: Any) -> bool:
    """Of two numbers, either of which may be `None`."""
    listed = type(value) in (list, tuple) or (type(value) is np.ndarray and value.ndim == 1)
    return listed and len(value) == 2 and all(limit is None or is_number(limit) for limit in value)


def _two_arrays(value: Any) -> bool:
    return type(value) is tuple and list(map(type, value)) == [np.ndarray] * 2


def _children(tree: Tree, value: Any, path: str) -> list[tuple[Tree, Any, str]] | None:
    """If the value is a container like the tree. A dict may leave keys out."""
    branch = branch_of(value)
    if not isinstance(tree, Branch) or branch is None:
        return None
    if branch.kind in (list, tuple) and (tree.kind not in (list, tuple) or branch.keys != tree.keys):
        return None
    for key in set(branch.keys) - set(tree.keys):
        raise InputError(f"{path} has {key!r}, which is none of {list(tree.keys)}.")
    return [
        (child, branch.child(value, key) if key in branch.keys else None, path + tree.step.format(key))
        for key, child in zip(tree.keys, tree.children)
    ]


def _for_each_part(given: np.ndarray, tree: Tree, size: int) -> Vector:
    """For a complex entry, a real number holds for both parts, and a complex one gives each its own."""
    if not isinstance(tree, ComplexLeaf) or (given.shape == (size,) and not any(map(is_complex, given))):
        return given.astype(float)
    pairs = [(z.real, z.imag) if is_complex(z) else (z, z) for z in given.flat]
    return np.array(pairs, float).reshape(size if 2 * given.size == size else (*given.shape, 2))


def side(tree: Tree, value: Any, path: str, absent: float) -> Vector:
    """One number for each entry. A single one holds for all below it, and `None` stands for `absent`."""
    size = _size(tree)
    if value is None or not size:
        return np.full(size, absent)
    if (children := _children(tree, value, path)) is not None:
        return np.concatenate([side(*child, absent) for child in children])
    try:
        given = np.array(foreign.to_numpy(value), object)
        limits = _for_each_part(np.where(np.equal(given, np.array(None)), absent, given), tree, size)
        shape = (size,) if limits.shape == (size,) else getattr(tree, "real_shape", (size,))
        return np.broadcast_to(limits, shape).flatten()
    except (TypeError, ValueError):
        raise InputError(f"{path} is {name_of(value)}, but it must be one number, or like {tree}.") from None


def flat_options(variables: Variables, options: Mapping[str, Any] | None, **absent: float) -> dict[str, Any]:
    """Copy a solver's options, and flatten those named in `absent`, which holds their values for gaps."""
    flat = dict(options or {})
    for name in () if variables.plain else flat.keys() & absent.keys():
        if not (is_number(flat[name]) or isinstance(flat[name], str | bool | None)):
            flat[name] = side(variables.tree, flat[name], name, absent[name])
    return flat


def _limits(tree: Tree, value: Any, path: str, pairs: bool) -> tuple[Vector, Vector]:
    """`pairs` settles what two pairs mean: one for each of two entries, or the lower and the upper limits."""
    size, listed = _size(tree), type(value) in (list, tuple)
    entries = size // 2 if isinstance(tree, ComplexLeaf) else size
    if value is None or not size:
        value = None, None
    elif (pairs or not listed) and not _is_pair(value) and (children := _children(tree, value, path)):
        lower, upper = zip(*[_limits(*child, pairs=True) for child in children])
        return np.concatenate(lower), np.concatenate(upper)
    elif not (listed or (type(value) is np.ndarray and value.ndim)):
        raise InputError(f"{path} is {name_of(value)}, but it must be a pair (lower, upper), or None.")
    elif pairs and len(value) in (size, entries) and all(map(_is_pair, value)) and not _two_arrays(value):
        value = [pair[0] for pair in value], [pair[1] for pair in value]
    if len(value) != 2:
        raise InputError(
            f"{path} must be a pair (lower, upper), or one such pair for each of {size} numbers."
        )
    return side(tree, value[0], path, -math.inf), side(tree, value[1], path, math.inf)


def _plain(bounds: Any) -> Any:
    """Make arrays of pandas' objects, and numbers of the arrays of one in a list of pairs, as SciPy does."""
    if hasattr(bounds, "to_numpy"):
        return bounds.to_numpy()
    if type(bounds) is not list:
        return bounds
    return [
        tuple(a.item() if type(a) is np.ndarray and a.size == 1 else a for a in pair)
        if type(pair) is tuple
        else _plain(pair)
        for pair in bounds
    ]


def flat_bounds(variables: Variables, bounds: Any, *, pairs: bool) -> Bounds:
    """`pairs` is the convention of `minimize`, and otherwise that of `least_squares` holds."""
    feasible: bool | np.ndarray = False
    bounds = list(bounds) if isinstance(bounds, Iterator) else bounds
    if isinstance(bounds, Bounds):  # which wraps a structure in an array of one object
        sides = [a.item() if a.shape == (1,) else a for a in (bounds.lb, bounds.ub)]
        bounds, pairs, feasible = sides, False, bounds.keep_feasible.squeeze()
        if all(variables.are_pairs) and 2 * np.size(feasible) == variables.x0.size:
            feasible = np.repeat(feasible, 2)
    return Bounds(*_limits(variables.tree, _plain(bounds), "bounds", pairs), feasible)
