"""The stand-in for an array that the user's function is called with.

A tracer holds a node and NumPy's own value for it. It defines no NumPy function: it only passes each
operation on. `methods.py` adds its operators and the methods of arrays.

The hooks find the traced values in plain arrays and in other objects. NumPy's dispatch still brings most
operations on a tracer here, and it is the only way in from code that has no hooks.
"""

from __future__ import annotations

import functools
import math
import operator
import sys
import weakref
from collections.abc import Callable, Iterator
from typing import Any, NoReturn, Protocol

import numpy as np

from ..ir.core import DType, Node, Shape, Site, constant
from ..ir.primitives.structure import slice_
from ..ir.primitives.windows import window
from .memory import Memory
from .recording import Recording
from .text import note_text, prints_with_percent, text_of
from .windows import part_in, window_of

#: How operations reach their definitions. The modules above fill it, so that this one needs none of them.
HANDLERS: dict[str, Callable[..., Any]] = {}

ALIASED = "chooses between arrays or other objects, of which one is changed in place later"
TYPE_MATTERS = "leaves a number whose type depends on the path, and that type matters later"
COPIED = "chooses between objects whose identity matters later"

_MOST_OBJECTS = 200_000


class ForeignAttribute(AttributeError):
    """An attribute that NumPy's arrays lack and another library's have. It means native code, if uncaught."""

    library = ""


class Tracer:
    """A traced scalar, and the base of `ArrayTracer`."""

    __slots__ = ("active", "node", "recording", "row", "value")
    #: For an item of a list that a loop has filled: the node of all items, and its position. It has no `node`
    #: until that is needed.
    row: tuple[Node, int]
    __array_priority__ = __pandas_priority__ = 10_000
    __iter__: Any = None

    def __init__(self, recording: Recording, node: Node, value: Any, active: bool) -> None:
        self.recording = recording
        self.node = node
        self.value = value
        #: Whether it carries a derivative. If not, it may be handed over plain, under a guard.
        self.active = active

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        # Makes `isinstance` answer as it would in a plain call, so that the function takes the same branch.
        return type(self.value)

    @property
    def shape(self) -> Shape:
        return self.node.shape

    @property
    def dtype(self) -> DType:
        return self.node.dtype

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    # Leaving the recording

    def plain(self, what: str) -> Any:
        """The value, guarded by equality. `what` says what needs it, should it carry a derivative."""
        recording = self.recording
        if self.is_leftover():
            return self.value
        site = recording.site()
        if self.active:
            recording.refuse(f"{what}, so its derivative would be lost")
        if recording.flow.loose and (loose := recording.looseness(self)) and int in loose.kinds:
            recording.restart(loose.key, TYPE_MATTERS)
        recording.pin(self.node, self.value)
        if type(self.value) is not np.ndarray:
            return self.value
        lent = lend(recording, self.value, site)
        if type(self) is ArrayTracer:
            self.shared().lent.append(weakref.ref(lent))
        return lent

    def is_leftover(self) -> bool:
        """Whether it is a constant that outlived its recording, in a cache, say. It acts as its value."""
        return not self.recording.open and self.node.prim is constant

    def _needed_as(self, what: str) -> str:
        if callee := self.recording.callee:
            return passes_to(callee)
        return f"needs a traced value as a plain {what}, in code that cannot be followed"

    def __bool__(self) -> bool:
        answer = bool(self.value)
        if self.is_leftover():
            return answer
        truth: Any = self if self.dtype == bool else np.not_equal(self, 0)
        truth.plain("")
        if answer and "shortcut" in HANDLERS:
            # `library/numpy/series.py` refuses here if NumPy is about to skip a coefficient that is zero.
            HANDLERS["shortcut"](self.recording.caller())
        return answer

    def __int__(self) -> int:
        answer = int(self.value)
        if not self.is_leftover():
            whole: Any = np.trunc(self) if self.dtype.kind == "f" else self
            whole.plain("")
        return answer

    def __index__(self) -> int:
        operator.index(self.value)
        return int(self)

    def __trunc__(self) -> int:
        return int(self)

    def __floor__(self) -> int:
        return int(np.floor(self))

    def __ceil__(self) -> int:
        return int(np.ceil(self))

    def __round__(self, digits: int | None = None) -> Any:
        if digits and type(self.value) is float:  # Python rounds a tie in the last digit otherwise than NumPy
            self.recording.bypassed_dispatch = True
        return int(np.rint(self)) if digits is None else np.round(self, digits)

    def __float__(self) -> float:
        frame = sys._getframe(1)
        if frame.f_lasti in prints_with_percent(frame.f_code):
            self._text("")
            return float(self.value)
        return float(self.plain(self._needed_as("float")))

    def __complex__(self) -> complex:
        return complex(self.plain(self._needed_as("complex number")))

    def __hash__(self) -> int:
        value = self.plain("uses a traced value as the key of a dict, a set or a cache")
        # A guard now fixes its value. As a constant it may outlive the recording, as may what is made of it.
        if not self.recording.premises:  # in an arm, the guard holds only where that is taken
            self.node = constant(np.array(value, self.dtype))
        return hash(value)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        what = self._needed_as("array")
        if dtype is not None and dtype.kind == "O":
            return HANDLERS["objects"](self)
        if not self.active or self.size > _MOST_OBJECTS or dtype is not None:
            return np.asarray(self.plain(what), dtype)
        # The last resort, slow but right: NumPy computes with an array of objects entry by entry.
        recording = self.recording
        recording.suspect(what)
        recording.has_object_arrays = True
        objects = np.fromiter(self.ravel() if self.shape else [self], object, self.size).reshape(self.shape)
        objects.flags.writeable = bool(copy)  # a write would not reach this array
        return objects

    def __array_namespace__(self, *, api_version: str | None = None) -> Any:
        return np.empty(0).__array_namespace__(api_version=api_version)  # type: ignore[arg-type]

    def to_device(self, device: Any, *, stream: Any = None) -> Any:
        np.empty(0).to_device(device, stream=stream)
        return self

    def __reduce_ex__(self, protocol: Any) -> Any:
        return self.plain("pickles a traced value").__reduce_ex__(protocol)

    def __repr__(self) -> str:
        if self.active:
            note_text(self.recording)
        return f"traced({self.value!r})"

    def __str__(self) -> str:
        return self._text("")

    def __format__(self, spec: str) -> str:
        return self._text(spec)

    def _text(self, spec: str) -> str:
        return text_of([self], format(self.value, spec) if spec else str(self.value), spec)

    # NumPy's dispatch

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        return HANDLERS["ufunc"](self.recording, ufunc, method, inputs, options)

    def __array_function__(self, function: Any, types: Any, args: Any, options: Any) -> Any:
        return HANDLERS["function"](self.recording, function, types, args, options)

    def __getitem__(self, key: Any) -> Any:
        return HANDLERS["getitem"](self, key)

    # Other libraries' dispatch

    @classmethod
    def __torch_function__(cls, function: Any, types: Any, args: Any = (), options: Any = None) -> None:
        HANDLERS["recording"]((args, options)).found_native("torch")

    def __jax_array__(self) -> NoReturn:
        self.recording.found_native("jax")

    def __dlpack_device__(self) -> NoReturn:
        self.__dlpack__()

    def __dlpack__(self, *args: Any, **options: Any) -> NoReturn:
        for frame in self.recording.frames():
            if (package := frame.f_globals.get("__name__", "").partition(".")[0]) in ("torch", "jax"):
                self.recording.found_native(package)
        self.recording.refuse("exports a traced value through DLPack, so its derivative would be lost")

    def missing(self, name: str) -> AttributeError:
        """Build the error for an attribute that the value lacks."""
        error = ForeignAttribute(f"'{type(self.value).__name__}' object has no attribute {name!r}")
        if hasattr(getattr(sys.modules.get("torch"), "Tensor", None), name):
            error.library = "torch"
        elif name in ("at", "block_until_ready") and "jax" in sys.modules:
            error.library = "jax"
        return error

    def __getattr__(self, name: str) -> Any:
        """Reached for what `methods.py` does not define."""
        if name == "node":
            array, position = self.row
            self.node = Node(slice_, (array,), (position,), (), array.dtype, array.site)
            return self.node
        if name.startswith("_") or name in Tracer.__slots__:
            raise AttributeError(name)
        if not hasattr(self.value, name):
            if self.recording.has_object_arrays and isinstance(getattr(np, name, None), np.ufunc):
                return functools.partial(getattr(np, name), self)  # how a ufunc treats an array of objects
            raise self.missing(name)
        what = f"uses the attribute {name} of a traced value, which is not supported"
        if name in ("itemsize", "nbytes", "strides", "flags", "setflags", "device", "base"):
            return getattr(self.value, name)
        if callable(getattr(self.value, name)):
            return lambda *args, **options: getattr(self.plain(what), name)(*args, **options)
        return getattr(self.plain(what), name)


class Incomplete(Protocol):
    """What an array can do before its length is fixed. `elastic.py` has the class."""

    @property
    def active(self) -> bool: ...

    def complete(self, array: ArrayTracer) -> None: ...

    def item(self, array: ArrayTracer, key: object) -> object: ...

    def transposed(self, array: ArrayTracer) -> ArrayTracer: ...

    def rows(self, array: ArrayTracer) -> Iterator[object]: ...


class ArrayTracer(Tracer):
    """A traced array. Once its memory has been written to, its node is made anew when it is needed."""

    __slots__ = (
        *("_active", "_node", "_origins", "_value", "_version"),
        *("base", "birth", "elastic", "memory", "shift"),
    )
    __hash__: Any = None

    def __init__(self, recording: Recording, node: Node, value: Any, active: bool) -> None:
        self.recording, self._node, self._value, self._active = recording, node, value, active
        #: Shared with the views, if there are any.
        self.memory: Memory | None = None
        #: The array that this one is a view of, as in NumPy.
        self.base: ArrayTracer | None = None
        #: For a view at a traced index: how many entries of the memory it lies beyond its value.
        self.shift: Node | None = None
        self.birth = recording.journal.clock
        self._origins: Any = None
        self._version = 0
        #: For an array of which only the ends are known yet. It then has no other attribute.
        self.elastic: Incomplete | None = None

    def __getattr__(self, name: str) -> Any:
        if name in ArrayTracer.__slots__ and self.elastic:
            self.elastic.complete(self)
            return getattr(self, name)
        return super().__getattr__(name)

    def shared(self) -> Memory:
        self.memory = self.memory or Memory(self._node, self._value, self._active, self.birth)
        return self.memory

    def owner(self) -> ArrayTracer:
        return self if self.base is None else self.base

    def start_writing(self) -> Memory:
        """Return the memory, made ready for its first write."""
        memory = self.shared()
        if not memory.version:
            memory.unfreeze()
            memory.version, self.recording.has_written = 1, True
        return memory

    def written_view(self, value: Any, origins: Any = None) -> ArrayTracer:
        """A view of memory that has been written to. It needs no node until it is read."""
        view = ArrayTracer(self.recording, self._node, value, False)
        view.memory, view.base, view._origins, view.shift = self.memory, self.owner(), origins, self.shift
        return view

    def read(self, view: np.ndarray, origins: np.ndarray, shift: Node | None) -> tuple[Node, bool]:
        """Return the node for a view of the memory, which has been written to, and whether it is active."""
        memory = self.fresh_memory()
        if (shift or memory.is_buffer) and (found := window_of(self.recording, memory, view, shift)):
            whole, active = memory.whole()
            node, part = window(whole, found[0], view.shape, found[1]), part_in(memory, view)
            return part(node) if part else node, active
        return memory.read(view, origins)

    def fresh_memory(self) -> Memory:
        memory = self.shared()
        if memory.stale and self.recording.open:
            self.recording.restart(memory.stale, ALIASED)
        return memory

    def settle(self, node: Node, active: bool) -> None:
        """Say what the array holds now."""
        self._node, self._active, self._version = node, active, self.shared().version

    def _refresh(self) -> None:
        self.settle(*self.read(self.value, self.origins, self.shift))
        if self.recording.open and self._node.args and self._node not in self.recording.values:
            self.recording.note(self._node, self._value.copy()[()])

    @property
    def node(self) -> Node:  # type: ignore[override]
        if self.memory and self.memory.version != self._version:
            self._refresh()
        return self._node

    @property
    def active(self) -> bool:  # type: ignore[override]
        return self.elastic.active if self.elastic else bool(self.node and self._active)

    @property
    def value(self) -> Any:
        if self.memory and self.memory.version and self._origins is None:
            self._value, self._origins = self.memory.locate(self._value)
        return self._value

    @property
    def origins(self) -> Any:
        """Where each entry came from, once the memory has been written to."""
        return self._origins if self.value is not None else None  # asking for the value locates both

    @property
    def shape(self) -> Shape:
        return self._value.shape  # type: ignore[no-any-return]

    @shape.setter
    def shape(self, shape: Any) -> None:
        view = self.reshape(shape)
        if view.size and not np.may_share_memory(view.value, self.value):
            raise AttributeError("This shape cannot be set in place, since it takes a copy. Use .reshape().")
        for name in {*ArrayTracer.__slots__} - {"base"}:
            setattr(self, name, getattr(view, name))

    @property
    def dtype(self) -> DType:
        return self._value.dtype  # type: ignore[no-any-return]

    def __len__(self) -> int:
        return len(self.value)

    def __iter__(self) -> Iterator[Any]:
        return self.elastic.rows(self) if self.elastic else (self[k] for k in range(len(self)))

    def __contains__(self, value: Any) -> bool:
        return bool(np.any(self == value))

    def __setitem__(self, key: Any, value: Any) -> None:
        HANDLERS["setitem"](self, key, value)


def passes_to(callee: str) -> str:
    return f"passes a traced value to {callee}, which is compiled code"


def lend(recording: Recording, value: np.ndarray, site: Site | None) -> np.ndarray:
    """Return a copy of an array that its views keep alive, and note that it must not be written to."""
    copy = value.copy("K")
    memory = bytearray(copy.ravel("K").tobytes())
    if recording.open:
        recording.lent.append((memory, memory.copy(), site))
    return np.ndarray(copy.shape, copy.dtype, memory, 0, copy.strides)
