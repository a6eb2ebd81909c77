"""SciPy's result objects, taken apart into arrays and put together again with traced fields."""

from __future__ import annotations

import copy
import functools
import zlib
from collections.abc import Callable, Iterator, Sequence
from typing import TypeAlias, TypeVar, cast

import numpy as np

from ....ir.core import Forms, Node
from ....ir.solvers.callbacks import Array
from ....ir.solvers.marks import without_slope
from ....trace.hooks.operands import Inert
from ....trace.recording import Recording
from .call import HOLDS, Call

T = TypeVar("T")

#: An `OptimizeResult` or one of its kin, by the names of its fields.
Result: TypeAlias = dict[str, object]

_READERS = ["__eq__", "__ne__", "__hash__", "__contains__", "__getitem__", "__len__", "__iter__"]
_READERS += [name for name in vars(str) if not name.startswith("_") and name != "maketrans"]


def _is_number(value: object) -> bool:
    return isinstance(value, int | float | np.generic | np.ndarray) and np.result_type(value).kind in "biuf"


def _fields(value: object) -> dict[object, object] | None:
    if isinstance(value, dict):
        return value
    if isinstance(value, list | tuple):
        return dict(enumerate(value))
    return cast("dict[object, object]", vars(value)) if hasattr(value, "success") else None


def leaves_of(result: object) -> Iterator[Array]:
    """Yield all numbers in a result, and a checksum for each text."""
    if isinstance(result, str):
        yield np.array(zlib.crc32(result.encode()))[()]
    elif _is_number(result):
        yield np.array(result)[()]
    else:
        for value in (_fields(result) or {}).values():
            yield from leaves_of(value)


def in_forms(values: Sequence[Array], forms: Forms) -> list[Array]:
    """Return the results of a run as its node has them, with a guard. It raises if their shapes differ."""
    if [value.shape for value in values] != [shape for shape, _ in forms[:-1]]:
        raise ValueError("The solver's result has another form than when it was recorded.")
    return [np.asarray(value, dtype)[()] for value, (_, dtype) in zip([*values, HOLDS], forms)]


class Message(str):
    """A solver's text. Printing it costs nothing, and code that looks into it has the path guarded."""

    _recording: Recording
    #: A node that tells it from the other texts, and its value.
    _code: tuple[Node, object]

    @classmethod
    def of(cls, recording: Recording, text: str, node: Node, value: object) -> Message:
        made = cls(text)
        made._recording, made._code = recording, (node, value)
        return made

    def _read(self, name: str, /, *args: object, **options: object) -> object:
        if self._recording.open:
            self._recording.pin(*self._code)
        return getattr(str, name)(self, *args, **options)

    def __reduce__(self) -> tuple[type[str], tuple[str]]:
        return str, (str.__str__(self),)


for _name in _READERS:
    setattr(Message, _name, functools.partialmethod(Message._read, _name))


class Unavailable(Inert):
    """A field that cannot be followed, such as a `LinearOperator`. After the recording it acts as itself."""

    def __init__(self, value: object, refuse: Callable[[], None]) -> None:
        self._value, self._refuse = value, refuse

    def __getattr__(self, name: str) -> object:
        if name.startswith("_"):
            raise AttributeError(name)
        self._refuse()
        return getattr(self._value, name)

    def __matmul__(self, other: Array) -> object:
        self._refuse()
        return cast(Array, self._value) @ other

    def __repr__(self) -> str:
        return repr(self._value)


def rebuilt(call: Call, result: T, nodes: Iterator[Node], cause: Node | None = None, name: str = "") -> T:
    """Return a result with tracers for its numbers, which have no derivative.

    Where that is a lack, they depend on a `cause`, and are refused if their derivative is asked for.
    """
    recording, what = call.recording, f"the field {name!r} of the result of {call.origin.name}"

    def refuse() -> None:
        if recording.open:
            recording.refuse(f"uses {what}, which cannot be followed", "Compute it from the solution.")

    if isinstance(result, str):
        return cast(T, Message.of(recording, result, next(nodes), next(leaves_of(result))))
    if _is_number(result):
        node = next(nodes)
        if cause and node.dtype.kind == "f":
            lack = f"{call.origin.site} uses {what}, which comes of the solver's steps and has no derivative."
            node = without_slope(node, cause, text=f"{lack} Compute it from the solution.")
        return cast(T, call.traced(node, result))
    if (fields := _fields(result)) is None:
        return result if result is None else cast(T, Unavailable(result, refuse))
    new = {k: rebuilt(call, own, nodes, cause, k if type(k) is str else name) for k, own in fields.items()}
    if isinstance(result, list):
        return cast(T, list(new.values()))
    if isinstance(result, tuple):
        return cast(T, tuple.__new__(cast("type[tuple[object, ...]]", type(result)), new.values()))
    found = copy.copy(result)
    cast("dict[object, object]", _fields(found)).update(new)
    return found
