"""`np.vectorize`, `np.r_` and `np.c_`, which NumPy's dispatch does not see."""

from __future__ import annotations

from typing import Any

from ..._util.libraries import np
from ...trace import invoke
from ...trace.dispatch import OWN_KEYWORDS, implements_method
from ...trace.recording import Undefined, Unsupported
from ...trace.values import holds_tracers, lift, recording_of, static, values_of

OWN_KEYWORDS.update([np.apply_along_axis, np.piecewise, np.vectorize.__call__])


def _gathered(recording: Any, results: list[Any], shape: tuple[int, ...], dtype: Any = None) -> Any:
    """As in NumPy, the first result decides the dtype."""
    parts = [lift(recording, result) for result in results]
    return np.stack(parts).astype(dtype or parts[0].dtype).reshape(shape + parts[0].shape)


@implements_method(np.vectorize, "__call__", exact=True)
def vectorized(self: Any, *args: Any, **options: Any) -> Any:
    if self.signature is not None:
        raise Undefined("a signature")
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
        results.append(invoke(self.pyfunc, *[entries.pop(k) for k in range(len(args))], **entries))
    several = isinstance(results[0], tuple)
    columns = list(zip(*results)) if several else [results]
    if not all(_is_number(column[0]) for column in columns):
        raise Undefined("a function that does not return numbers")
    dtypes = [None if code == "O" else code for code in self.otypes or "O" * len(columns)]
    found = [_gathered(recording, list(column), shape, dtype) for column, dtype in zip(columns, dtypes)]
    if not self.otypes:  # NumPy finds the dtype by a call on its own scalars, where float32 stays float32
        first = given | {key: array[(0,) * len(shape)] for key, array in mapped.items()}
        if any(array.dtype.itemsize < 8 for array in mapped.values()):
            probe = invoke(self.pyfunc, *[first.pop(k) for k in range(len(args))], **first)
            samples = probe if isinstance(probe, tuple) else [probe]
            found = [a.astype(np.result_type(values_of(sample))) for a, sample in zip(found, samples)]
    return tuple(found) if several else found[0]


def _is_number(value: object) -> bool:
    return isinstance(value, int | float | np.generic) or (isinstance(value, np.ndarray) and not value.ndim)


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
