"""Reshaping, joining and splitting."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from ..._util.libraries import np
from ...ir.core import Node
from ...ir.primitives import structure as s
from ...ir.primitives.elementwise import cast
from ...trace.dispatch import implements
from ...trace.recording import Unsupported
from ...trace.values import apply, is_traced, lift_all, rearrange, require_numbers, static, values_of


def _only_needs_the_form(function: Callable[..., Any]) -> None:
    @implements(function, exact=True)
    def form(*args: Any, **options: Any) -> Any:
        return function(*values_of(args), **values_of(options))


def _needs_the_form_and_an_option(function: Callable[..., Any], option: str) -> None:
    @implements(function, exact=True)
    def form(*args: Any, **options: Any) -> Any:
        options = {name: static(v) if name == option else values_of(v) for name, v in options.items()}
        return function(*values_of(args[:1]), *static(args[1:]), **options)


_function: Any
for _function in np.shape, np.ndim, np.result_type, np.iscomplexobj, np.isrealobj, np.finfo, np.iinfo:
    _only_needs_the_form(_function)
for _function in np.common_type, np.can_cast, np.diag_indices_from, np.may_share_memory, np.shares_memory:
    _only_needs_the_form(_function)
_needs_the_form_and_an_option(np.size, "axis")
_needs_the_form_and_an_option(np.tril_indices_from, "k")
_needs_the_form_and_an_option(np.triu_indices_from, "k")


@implements(np.min_scalar_type, exact=True)
def min_scalar_type(a: Any) -> Any:
    if a.ndim or a.dtype.kind != "f":
        return np.min_scalar_type(a.value if a.ndim else static(a))
    static([abs(a) < limit for limit in (65000, np.float64(3.4e38), np.inf)])  # where NumPy's answer changes
    return np.min_scalar_type(a.value)


def _keeps_the_order(function: Callable[..., Any]) -> None:
    @implements(function, exact=True)
    def reshaped(a: Any, *args: Any, **options: Any) -> Any:
        if not is_traced(a):
            raise Unsupported
        value = function(a.value, *static(args), **static(options))
        return apply(lambda x: s.reshape(x, np.shape(value)), a, value=value)


_keeps_the_order(np.squeeze)
_keeps_the_order(np.expand_dims)


def _at_least(function: Callable[..., Any]) -> None:
    def one(a: Any) -> Any:
        if not is_traced(a):
            return function(a)
        value = function(a.value)
        return a if value is a.value else apply(lambda x: s.reshape(x, value.shape), a, value=value)

    implements(function, exact=True)(lambda *arys: one(arys[0]) if len(arys) == 1 else tuple(map(one, arys)))


for _function in np.atleast_1d, np.atleast_2d, np.atleast_3d:
    _at_least(_function)


def as_text(option: str | bytes) -> str:
    """NumPy's compiled functions take their string options as bytes too."""
    return option.decode() if isinstance(option, bytes) else option


def _reshaped(a: Any, value: Any, order: str | bytes | None) -> Any:
    def reverse(x: Node) -> Node:
        return s.transpose(x, range(x.ndim)[::-1])

    order = as_text(order or "C").upper()
    if order in ("A", "K") and a.ndim > 1:
        raise Unsupported(f"order={order!r}, which depends on the layout in memory")
    if order == "F":
        return apply(lambda x: reverse(s.reshape(reverse(x), value.shape[::-1])), a, value=value)
    return apply(lambda x: s.reshape(x, value.shape), a, value=value)


@implements(np.reshape, exact=True)
def reshape(a: Any, shape: Any, order: Any = "C", *, copy: bool | None = None) -> Any:
    return _reshaped(a, np.reshape(a.value, static(shape), order=order, copy=copy), order)


@implements(np.ravel, exact=True)
def ravel(a: Any, order: Any = "C") -> Any:
    return _reshaped(a, np.ravel(a.value, order), order)


@implements(np.copy, exact=True)
def copy(a: Any, order: Any = "K", subok: bool = False) -> Any:
    return apply(lambda x: x, a, value=np.copy(a.value, order))


def _permutes_axes(function: Callable[..., Any]) -> None:
    @implements(function, exact=True)
    def permuted(a: Any, *args: Any, **options: Any) -> Any:
        args, options = static((args, options))
        value = function(a.value, *args, **options)
        # On an array whose axes are as long as their numbers, the result's shape spells the permutation.
        order = function(np.empty(tuple(range(a.ndim))), *args, **options).shape
        return apply(lambda x: s.transpose(x, order), a, value=value)


for _function in np.transpose, np.swapaxes, np.moveaxis, np.rollaxis, np.matrix_transpose:
    _permutes_axes(_function)


@implements(np.broadcast_to, exact=True)
def broadcast_to(array: Any, shape: Any, subok: bool = False) -> Any:
    value = np.broadcast_to(array.value, static(shape))
    return apply(lambda x: s.broadcast_to(x, value.shape), array, value=value)


@implements(np.flip, exact=True)
def flip(m: Any, axis: Any = None) -> Any:
    axes = range(m.ndim) if axis is None else normalize_axis_tuple(axis, m.ndim)
    return m[tuple(slice(None, None, -1 if k in axes else 1) for k in range(m.ndim))]


def part(a: Any, axis: int, start: Any, stop: Any) -> Any:
    """A slice along one axis."""
    return a[(*[slice(None)] * normalize_axis_index(axis, a.ndim), slice(start, stop))]


@implements(np.concatenate, exact=True)
def concatenate(arrays: Any, axis: Any = 0, *, dtype: Any = None, casting: Any = "same_kind") -> Any:
    parts = lift_all(*arrays)
    value = np.concatenate(values_of(parts), axis, dtype=dtype, casting=casting)
    require_numbers(value.dtype)

    def build(*nodes: Node) -> Node:
        typed = [cast(x, value.dtype) for x in nodes]
        if axis is None:
            return s.concat([s.reshape(x, (x.size,)) for x in typed])
        return s.concat(typed, normalize_axis_index(axis, value.ndim))

    return apply(build, *parts, value=value)


@implements(np.stack)
def stack(arrays: Any, axis: int = 0, *, dtype: Any = None, casting: Any = "same_kind") -> Any:
    parts = [np.expand_dims(a, axis) for a in lift_all(*arrays)]
    return np.concatenate(parts, axis, dtype=dtype, casting=casting)


@implements(np.hstack)
def hstack(tup: Any, *, dtype: Any = None, casting: Any = "same_kind") -> Any:
    parts = [np.atleast_1d(a) for a in lift_all(*tup)]
    return np.concatenate(parts, 0 if parts[0].ndim == 1 else 1, dtype=dtype, casting=casting)


@implements(np.vstack)
def vstack(tup: Any, *, dtype: Any = None, casting: Any = "same_kind") -> Any:
    return np.concatenate([np.atleast_2d(a) for a in lift_all(*tup)], dtype=dtype, casting=casting)


@implements(np.column_stack)
def column_stack(tup: Any) -> Any:
    return np.concatenate([a if a.ndim > 1 else a.reshape(a.size, 1) for a in lift_all(*tup)], 1)


@implements(np.append)
def append(arr: Any, values: Any, axis: Any = None) -> Any:
    return np.concatenate(lift_all(arr, values), axis)


@implements(np.split, np.array_split)
def split(ary: Any, indices_or_sections: Any, axis: int = 0) -> Any:
    pieces = np.array_split(np.arange(ary.shape[axis]), static(indices_or_sections))
    return [part(ary, axis, p[0], p[-1] + 1) if p.size else part(ary, axis, 0, 0) for p in pieces]


@implements(np.roll)
def roll(a: Any, shift: Any, axis: Any = None) -> Any:
    if axis is None:
        return roll(a.ravel(), shift, 0).reshape(a.shape)
    for by, k in np.broadcast(static(shift), axis):
        a = np.concatenate(split(a, [-by % (a.shape[k] or 1)], k)[::-1], k)
    return a


def named_mode(mode: Any, names: tuple[str, ...]) -> str:
    """Return the name of a mode, which NumPy also takes as bytes or as its position among `names`."""
    name = names[mode] if type(mode) is int and 0 <= mode < len(names) else as_text(mode)
    if not isinstance(name, str) or name not in names:
        raise Unsupported(f"mode={mode!r}")
    return name


def wrapped(indices: Any, length: int, mode: Any) -> Any:
    """Indices as `take`, `put` and `choose` read them."""
    mode = named_mode("raise" if mode is None else mode, ("clip", "wrap", "raise"))
    if mode == "raise" or not length:
        return indices
    return indices % length if mode == "wrap" else np.clip(indices, 0, length - 1)


@implements(np.take, exact=True)
def take(a: Any, indices: Any, axis: Any = None, *, mode: str = "raise") -> Any:
    a, indices = lift_all(a, indices)
    indices = indices.astype(int) if indices.dtype == bool or not indices.size else indices
    before = () if axis is None else (slice(None),) * normalize_axis_index(axis, a.ndim)
    indices = wrapped(indices, a.size if axis is None else a.shape[axis], mode)
    return (a.ravel() if axis is None else a)[(*before, indices)].copy()


def only_moves_entries(function: Callable[..., Any]) -> None:
    @implements(function, exact=True)
    def moved(a: Any, *args: Any, **options: Any) -> Any:
        if not is_traced(a):
            raise Unsupported
        args, options = static((args, options))
        return rearrange(a, lambda entries: function(entries, *args, **options))


for _function in np.tile, np.repeat, np.diagonal:
    only_moves_entries(_function)
