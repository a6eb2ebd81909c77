"""A program as a function that SciPy can call. NumPy runs it until compiling is sure to pay."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import TypeAlias, TypeVar, cast

import numpy as np

from ...errors import REPEATING, DerivativeWarning, warn
from ..core import FLOAT64, Node, Program, Site, full
from ..higher_order import higher_order
from ..interpret import interpreter
from ..primitives.opaque import opaque
from ..scan import SURVEYING
from ..scan.building import when
from ..transforms.bounds import extents_of

T = TypeVar("T")

Array: TypeAlias = np.ndarray
Function: TypeAlias = Callable[..., Sequence[Array]]
Compiler: TypeAlias = Callable[[Program], Function]

#: Whether this is the warm-up call of a preparation, which is to do all slow work at once.
WARMING_UP = ContextVar("warming_up", default=False)

_PATIENCE = 40_000  # operations, which NumPy runs in the time that a compilation takes
_HIGHER_ORDER = 300  # operations, for a loop or a solver


class Unfit(Exception):
    """A guard of a callback has failed, so its recording does not hold for these arguments."""

    def __init__(self, program: Program, *point: object) -> None:
        super().__init__()
        self.program, self.point = program, [np.array(value)[()] for value in point]


class Failure(Exception):
    """The problem that gives a derivative cannot be solved. The text continues a sentence about the line."""


class Callback:
    def __init__(self, program: Program, compiler: Compiler | None) -> None:
        self._program, self._compiler = program, compiler
        self._interpreter: Function | None = None
        self._compiled: Function | None = None
        self._cost = sum(_HIGHER_ORDER if higher_order(node) else 1 for node in program.nodes)
        self._work, self._has_extents = 0, bool(extents_of(program))

    def function(self) -> Function:
        """Return what to call during one solve."""
        if self._has_extents and SURVEYING.get():  # only NumPy runs a loop beyond its bound
            return self._interpreted
        return self._compiled or self._counted

    def _interpreted(self, *args: object) -> Sequence[Array]:
        self._interpreter = self._interpreter or interpreter(self._program)
        with np.errstate(all="ignore"):
            found = self._interpreter(*[np.float64(a) if type(a) is float else a for a in args])
        return [np.array(value)[()] for value in found]

    def _counted(self, *args: object) -> Sequence[Array]:
        self._work += self._cost
        if self._compiler and not self._compiled and (self._work > _PATIENCE or WARMING_UP.get()):
            self._compiled = self._compiler(self._program)
        return (self._compiled or self._interpreted)(*args)


@dataclass(eq=False)
class Origin:
    """A line that calls a solver, with what all the nodes that come of it share, in however many calls."""

    name: str
    site: Site | None
    compiler: Compiler | None
    #: The relative difference between two of its results that is no cause for doubt.
    tolerance: float = 0.0
    #: How many of its calls have been recorded one after the other, as in a loop that is unrolled.
    n_calls: int = 0
    _shared: dict[Hashable, object] = field(default_factory=dict)
    _latest: dict[Hashable, tuple[bytes, object]] = field(default_factory=dict)
    has_warned: bool = False

    def allow(self, *tolerances: float) -> None:
        self.tolerance = max(self.tolerance, *tolerances)

    def shared(self, key: Hashable, make: Callable[[], T]) -> T:
        """Return what `make` has given for an equal key, and else call it."""
        if key not in self._shared:
            self._shared[key] = make()
        return cast(T, self._shared[key])

    def latest(self, key: Hashable, values: Iterable[Array | float], make: Callable[[], T]) -> T:
        """Return what `make` has last given for a key, if that was for the same values, and else call it."""
        given = b"".join([np.asarray(value).tobytes() for value in values])
        if (known := self._latest.get(key)) is None or known[0] != given:
            self._latest[key] = known = given, make()
        return cast(T, known[1])

    def function(self, program: Program) -> Function:
        return self.shared(program, lambda: Callback(program, self.compiler)).function()

    def guarded(self, program: Program, consts: Sequence[Array]) -> Callable[..., Array]:
        """Return a function of the program's own inputs, which raises `Unfit` where its guards fail."""
        run = self.function(program)

        def function(*point: object) -> Array:
            value, holds = run(*point, *consts)
            if not holds:
                raise Unfit(program, *point)
            return value

        return function

    def report(self, text: str) -> None:
        """Warn once. The text continues a sentence about the line."""
        if not (self.has_warned or REPEATING.get()):
            line = self.site or "The function"
            warn(f"{line} calls {self.name}, {text}. This is reported once.", DerivativeWarning)
            self.has_warned = True

    def flagged(self, condition: Node, text: str, usual: float, otherwise: float) -> Node:
        """Return a factor for a derivative: `usual`, or `otherwise` with a warning if the condition holds."""

        def factor(holds: Array) -> np.float64:
            if holds:
                self.report(text)
            return np.float64(otherwise if holds else usual)

        return when(
            condition, lambda: [opaque(factor, (condition,), (), FLOAT64)], [full((), usual, FLOAT64)]
        )[0]


@dataclass(frozen=True)
class Hole:
    """Stands in a solver's options for a value that is known only at run time: the const at `index`."""

    index: int


def filled(template: object, consts: Sequence[object]) -> object:
    """Return options with the consts in their holes."""
    if type(template) is Hole:
        return consts[template.index]
    if type(template) is dict:
        return {key: filled(value, consts) for key, value in template.items()}
    if type(template) is list or type(template) is tuple:
        return type(template)([filled(value, consts) for value in template])
    return template
