"""Functions that call the user's own, and `np.r_` and `np.c_`, which NumPy's dispatch does not see."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from ..._util.libraries import np
from ...trace.dispatch import FORWARD_KEYWORDS, implements, implements_method
from ...trace.recording import Unsupported
from ...trace.values import holds_tracers, lift, recording_of, static, values_of

FORWARD_KEYWORDS.update([np.apply_along_axis, np.piecewise, np.vectorize.__call__])


def _gathered(recording: Any, results: list[Any], shape: tuple[int, ...], dtype: Any = None) -> Any:
    """As in NumPy, the first result decides the dtype."""
    parts = [lift(recording, result) for result in results]
    return np.stack(parts).astype(dtype or parts[0].dtype).reshape(shape + parts[0].shape)


def _kept(recording: Any, result: Any) -> Any:
    """A copy, since the function may fill the same buffer at each call."""
    return lift(recording, result).copy()


@implements(np.apply_along_axis, exact=True)
def apply_along_axis(func1d: Callable[..., Any], axis: int, arr: Any, *args: Any, **options: Any) -> Any:
    recording = recording_of((arr, args, options))
    rows = np.moveaxis(lift(recording, arr), axis, -1)
    shape, axis = rows.shape[:-1], axis % rows.ndim
    if 0 in shape:
        raise ValueError("Cannot apply_along_axis when any iteration dimensions are 0")
    results = [_kept(recording, func1d(rows[index], *args, **options)) for index in np.ndindex(shape)]
    found = _gathered(recording, results, shape)
    own = range(len(shape), found.ndim)
    return found.transpose([*range(axis), *own, *range(axis, len(shape))])


@implements(np.apply_over_axes, exact=True)
def apply_over_axes(func: Callable[..., Any], a: Any, axes: Any) -> Any:
    for axis in np.atleast_1d(static(axes)).tolist():
        axis += a.ndim * (axis < 0)
        found = func(a, axis)
        if np.ndim(found) not in (a.ndim, a.ndim - 1):
            raise ValueError("function is not returning an array of the correct shape")
        a = found if np.ndim(found) == a.ndim else np.expand_dims(found, axis)
    return a


@implements(np.piecewise, exact=True)
def piecewise(x: Any, condlist: Any, funclist: Any, *args: Any, **options: Any) -> Any:
    recording = recording_of((x, condlist, funclist, args, options))
    x, conditions = lift(recording, x), lift(recording, condlist).astype(bool)
    np.piecewise(x.value, conditions.value, [0] * len(funclist))  # NumPy's own exceptions
    if not conditions.ndim or (conditions.ndim == 1 and x.ndim):
        conditions = conditions[None]
    masks = [*conditions, ~np.any(conditions, 0)]
    shape, x = x.shape, np.atleast_1d(x)
    y = lift(recording, np.zeros(x.shape, x.dtype)).copy()
    for mask, piece in zip(map(np.atleast_1d, masks), funclist):
        if not callable(piece):
            y[mask] = piece
        elif (chosen := x[mask]).size:  # the function sees only its own entries, so the mask is guarded
            y[mask] = piece(chosen, *args, **options)
    return y.reshape(shape)


@implements_method(np.vectorize, "__call__", exact=True)
def vectorized(self: Any, *args: Any, **options: Any) -> Any:
    if self.signature is not None:
        raise Unsupported("a signature")
    recording = recording_of((args, options))
    given: dict[Any, Any] = dict(enumerate(args)) | options
    mapped = {
        key: lift(recording, value) if holds_tracers(value) else np.asarray(value)
        for key, value in given.items()
        if key not in self.excluded
    }
    shape = np.broadcast_shapes(*[array.shape for array in mapped.values()])
    if 0 in shape:
        raise Unsupported("an empty array")
    mapped = {key: np.broadcast_to(array, shape) for key, array in mapped.items()}
    results = []
    for index in np.ndindex(shape):
        entries = given | {key: _as_python(array, index) for key, array in mapped.items()}
        results.append(self.pyfunc(*[entries.pop(k) for k in range(len(args))], **entries))
    several = isinstance(results[0], tuple)
    columns = list(zip(*results)) if several else [results]
    if any(np.ndim(column[0]) for column in columns):
        raise Unsupported("a function that returns arrays")
    dtypes = [None if code == "O" else code for code in self.otypes or "O" * len(columns)]
    found = [_gathered(recording, list(column), shape, dtype) for column, dtype in zip(columns, dtypes)]
    if not self.otypes:  # NumPy finds the dtype by a call on its own scalars, where float32 stays float32
        first = given | {key: array[(0,) * len(shape)] for key, array in mapped.items()}
        if any(array.dtype.itemsize < 8 for array in mapped.values()):
            probe = self.pyfunc(*[first.pop(k) for k in range(len(args))], **first)
            found = [
                a.astype(np.result_type(values_of(p))) for a, p in zip(found, probe if several else [probe])
            ]
    return tuple(found) if several else found[0]


def _as_python(array: Any, index: tuple[int, ...]) -> Any:
    return array[index] if array.dtype.kind == "O" else array[index].item()


@implements_method(type(np.r_).__base__, "__getitem__")  # type: ignore[arg-type]
def joined(self: Any, key: Any) -> Any:
    recording, items = recording_of(key), key if type(key) is tuple else (key,)
    axis, ndmin, place = self.axis, self.ndmin, self.trans1d
    if isinstance(items[0], str):
        if items[0] in ("r", "c"):
            raise Unsupported("a matrix as the result")
        numbers = [int(number) for number in items[0].split(",")]
        axis, ndmin, place = numbers + [axis, ndmin, place][len(numbers) :]
        items = items[1:]
    parts = []
    for item in items:
        a = lift(recording, _range(item) if type(item) is slice else item)
        extra = max(ndmin - a.ndim, 0)
        before = place if place >= 0 else place + extra + 1
        parts.append(a.reshape((1,) * min(before, extra) + a.shape + (1,) * (extra - before)))
    return np.concatenate(parts, axis)


def _range(item: slice) -> Any:
    start, stop, step = item.start, item.stop, 1 if item.step is None else item.step
    start = 0 if start is None else start
    if isinstance(step, complex):
        return np.linspace(start, stop, int(abs(step)))
    return np.arange(*static((start, stop, step)))
