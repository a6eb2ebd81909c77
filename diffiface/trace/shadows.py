"""Plain arrays that hold traced values.

A plain array cannot become a tracer, so its memory gets a shadow: a `Memory` that holds the values and knows
where each came from. The hooks look the shadow up wherever the array, or any view of it, is used. Meanwhile
the real memory holds NaN, so that code which is not followed cannot read it and get a plausible number. When
the recording ends, the values are put back.

The other way round, a tracer gets a real array with a shadow where nothing else will do: as the memory of an
instance of a subclass of `ndarray`.
"""

from __future__ import annotations

import weakref
from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from ..ir.core import BOOL, INEXACT, INT, full, real_dtype
from .journal import Copied
from .memory import Mask, Memory, Shadow, address_of
from .recording import Recording
from .tracer import ALIASED, ArrayTracer

#: The dtypes that a branch or a loop can hold.
STATE_DTYPES = *INEXACT, INT, np.dtype(np.int32), BOOL

_MAKE_PLAIN = "Make it a float array of its own, as np.zeros does."


def as_base_class(array: np.ndarray) -> np.ndarray:
    """Return a view of an array as an `ndarray` itself, without running any code of a subclass."""
    return array if type(array) is np.ndarray else np.ndarray.view(array, np.ndarray)


def root_of(array: np.ndarray) -> np.ndarray:
    """Return the array that all views of this memory lead to."""
    while (base := array.base) is not None:
        if not isinstance(base, np.ndarray):  # `as_strided` and `memoryview` put an object in between
            base = base.obj if type(base) is memoryview else getattr(base, "base", None)
            if not isinstance(base, np.ndarray):
                break
        array = base
    return array


def is_view_of(array: np.ndarray, other: np.ndarray | ArrayTracer) -> bool:
    """Tell whether an array reads memory in the dtype that it has, or as its real or complex counterpart."""
    return real_dtype(array.dtype) == real_dtype(other.dtype)


def is_shadowed(recording: Recording, array: np.ndarray) -> bool:
    return bool(recording.shadows) and id(root_of(array)) in recording.shadows


def load(recording: Recording, array: np.ndarray) -> np.ndarray | ArrayTracer:
    """Note that an array's numbers are read, and return its tracer if it has a shadow."""
    if recording.shadows and (tracer := tracer_of(recording, array)) is not None:
        return tracer
    recording.accesses.read_array(array)
    return array


def tracer_of(recording: Recording, array: np.ndarray) -> ArrayTracer | None:
    """Return the tracer that stands for an array with a shadow."""
    shadow = recording.shadows.get(id(root := root_of(array)))
    if shadow is None:
        return None
    whole: ArrayTracer = shadow.whole
    array = as_base_class(array)
    if array is root and (array.shape, array.dtype) == (whole.shape, whole.dtype):
        whole.value.flags.writeable = array.flags.writeable
        return whole
    if is_view_of(array, whole) and not (address_of(array) - shadow.start) % array.real.itemsize:
        return whole.written_view(*whole.shared().locate(array, start=shadow.start))
    if root.dtype.names and array.dtype.kind not in "fcV":  # another field of the same records
        return None
    recording.refuse(f"reads an array that holds traced values with the dtype {array.dtype}", _MAKE_PLAIN)


def _register(
    recording: Recording, root: np.ndarray, memory: Memory, numbers: np.ndarray, fields: Mask
) -> None:
    """Shadow a root array. `numbers` is its memory as floats, of which a mask may pick the `fields`."""
    shadows, key, start = recording.shadows, id(root), address_of(numbers, lowest=True)
    whole = ArrayTracer(recording, full((), 0, numbers.dtype), memory.locate(numbers, True, start)[0], False)
    whole.memory = memory
    memory.root = weakref.ref(root, lambda _: shadows.pop(key, None))
    shadows[key] = Shadow(memory.root, start, whole, fields)
    _poison(root, shadows[key])


def _numbers_in(root: np.ndarray, like: np.ndarray) -> np.ndarray:
    root = as_base_class(root)
    return root if is_view_of(like, root) else root.ravel("K").view(like.dtype)


def _fill(root: np.ndarray, shadow: Shadow, values: np.ndarray | complex) -> None:
    was_writeable, root.flags.writeable = root.flags.writeable, True
    numbers = _numbers_in(root, shadow.whole.value)
    np.copyto(numbers, np.reshape(values, numbers.shape) if np.ndim(values) else values, where=shadow.fields)
    root.flags.writeable = was_writeable


def _poison(root: np.ndarray, shadow: Shadow) -> None:
    """Integers have no NaN, so they get one that is no index and no count. Flags are left as they are."""
    if (dtype := shadow.whole.dtype) != BOOL:
        nan = complex(np.nan, np.nan) if dtype.kind == "c" else np.nan
        _fill(root, shadow, nan if dtype.kind in "fc" else np.iinfo(dtype).min)


def _float_fields(root: np.ndarray, like: np.ndarray) -> NDArray[np.bool_] | None:
    """Return which floats in the memory of an array of records belong to fields of that dtype."""
    if not (root.dtype.names and root.flags.forc) or root.dtype.hasobject or root.itemsize % like.itemsize:
        return None
    marked = np.zeros_like(as_base_class(root))
    for name in root.dtype.names:
        marked[name] = root.dtype[name].base == like.dtype
    return np.asarray(_numbers_in(marked, like) == 1)


def writable(recording: Recording, array: np.ndarray, any_dtype: bool = False) -> ArrayTracer | None:
    """Return the tracer through which a plain array takes traced values, or `None` if its dtype has none.

    Integers and flags have one only in a branch or a loop, or in the user's own code.
    """
    if recording.shadows and (tracer := tracer_of(recording, array)) is not None:
        return tracer
    if array.dtype not in INEXACT:
        is_simple = array.dtype in STATE_DTYPES and root_of(array).dtype == array.dtype
        if not (is_simple and (any_dtype or recording.journal.regions or recording.is_called_by_user())):
            return None
        recording.flow.has_flow = True
    if not array.flags.writeable:
        raise ValueError("assignment destination is read-only")
    root = root_of(array)
    fields = True if is_view_of(array, root) else _float_fields(root, array)
    if fields is None:
        recording.refuse(
            f"writes a traced value into a view of memory of the dtype {root.dtype}", _MAKE_PLAIN
        )
    try:
        root.flags.writeable = root.flags.writeable
    except ValueError:  # and it may be freed before the recording ends
        recording.refuse("writes a traced value into memory that compiled code owns", "Write into a copy.")
    numbers = _numbers_in(root, array)
    recording.bypassed_dispatch = True
    memory = Memory.of_plain(numbers, recording.site())
    memory.birth = recording.journal.birth(root)
    _adopt_twins(recording, root, memory)
    _register(recording, root, memory, numbers, fields)
    return tracer_of(recording, array)


def _adopt_twins(recording: Recording, root: np.ndarray, memory: Memory) -> None:
    """Hand the twins of a plain array over to its shadow."""
    journal = recording.journal
    for copied in [copied for copied in journal.copied if copied.root is root]:
        require_unchanged(recording, copied)
        if twin := copied.twin():
            memory.twins.append((copied.twin, copied.key))
            twin.twins.append((weakref.ref(memory), copied.key))
    journal.copied = [copied for copied in journal.copied if copied.root is not root]


def require_unchanged(recording: Recording, copied: Copied) -> None:
    if as_base_class(copied.root).tobytes() != copied.numbers.tobytes():
        recording.restart(copied.key, ALIASED)


def real_array(tracer: ArrayTracer) -> np.ndarray:
    """Return a real array that shares a tracer's memory. One that is not of floats is handed over plain."""
    if type(tracer) is not ArrayTracer or tracer.dtype not in INEXACT or not tracer.size:
        return np.asarray(tracer.plain("needs a traced value as a real array"))
    memory = tracer.start_writing()
    if tracer.shift:
        tracer.recording.pin(tracer.shift, 0)
    if (found := existing_array(tracer)) is None:
        root = np.empty_like(memory.values)
        _register(tracer.recording, root, memory, root, True)
        found = existing_array(tracer)
    assert found is not None
    found.flags.writeable = tracer.value.flags.writeable
    return found


def existing_array(tracer: ArrayTracer) -> np.ndarray | None:
    """Return the real array that a tracer stands for, if its memory is the shadow of one."""
    memory, value = tracer.memory, tracer.value
    root = memory.root() if memory and memory.root else None
    if memory is None or root is None or not value.size:
        return None
    if (flat := as_base_class(root).ravel("K")).base is None:  # a copy, since the memory has gaps
        return None
    offset = address_of(value) - address_of(memory.values)
    is_whole = (value.shape, value.strides, value.dtype) == (root.shape, root.strides, root.dtype)
    if is_whole and not offset and type(root) is np.ndarray:
        return root
    return np.ndarray(value.shape, value.dtype, flat, offset, value.strides)


def release(recording: Recording) -> None:
    """Put the values back into the real arrays. It may be interrupted, and then be called again."""
    for key, shadow in list(recording.shadows.items()):
        if shadow.whole.recording is recording and (root := shadow.root()) is not None:
            _fill(root, shadow, shadow.whole.value)
            recording.released[key] = shadow
            del recording.shadows[key]


def revealing(recording: Recording, show: Callable[[], str]) -> str:
    """Return the text that `show` makes while the real arrays hold their values."""
    shadows = [
        (root, shadow) for shadow in list(recording.shadows.values()) if (root := shadow.root()) is not None
    ]
    try:
        for root, shadow in shadows:
            _fill(root, shadow, shadow.whole.value)
        return show()
    finally:
        for root, shadow in shadows:
            _poison(root, shadow)
