"""One call of a solver that is being recorded: its callbacks, its options, and its node.

The definitions compute with tracers as if they were arrays, so that is their type here.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import NamedTuple, NoReturn, TypeVar, cast

import numpy as np

from ...._util.identity import identity
from ....ir.core import FLOAT64, Forms, Node, Program, constant, items
from ....ir.hints.survey import may_have_hints
from ....ir.interpret import evaluate
from ....ir.solvers.callbacks import Array, Hole, Origin, Unfit
from ....ir.solvers.graphs import applied
from ....ir.solvers.marks import witnessed
from ....ir.transforms.fingerprints import fingerprint
from ....trace.conditions import MAY_RAISE, SOLVER_VARIES, Condition
from ....trace.dispatch import name_of
from ....trace.hooks.compiled import Function
from ....trace.hooks.operands import Scan
from ....trace.recording import Recording
from ....trace.subprogram import Subprogram, closed, has_derivative
from ....trace.tracer import Tracer
from ....trace.values import holds_tracers, lift, static, trace, values_of

T = TypeVar("T")

#: The guard of a node, at the point where it is recorded.
HOLDS = cast(Array, np.True_)

_WEIGHT = 3  # of a solver, in recorded loops. It has even a short loop around it recorded once.


class NothingTraced(BaseException):
    """The call turns out not to depend on x or args."""


class _Stop(NamedTuple):
    """Where the guards of a callback have failed, which is known by its first input."""

    input: Node
    point: Sequence[Array]


class Call:
    """A definition records the callbacks, has SciPy `solve` the problem once, and then `emit`s the node."""

    def __init__(self, recording: Recording, solver: Function, name: str = "") -> None:
        self.recording, self.solver = recording, solver
        key = name or name_of(solver), recording.site()
        self.origin = recording.origins.setdefault(key, Origin(*key, recording.compiler))
        self._is_inside = bool(recording.journal.in_loop or recording.flow.depth)
        self.origin.n_calls += not self._is_inside
        self._is_repeated = self.origin.n_calls > 1 and not self._is_inside
        self._callbacks: list[Subprogram] = []
        self._conditions: list[Condition] = []
        self._holes: list[Node] = []
        #: Once it is solved: a program for each result of each callback, and the consts that they take.
        self.programs: list[Program] = []
        self.consts: list[Node] = []
        self.active = False

    def another(self, solver: Function) -> Call:
        """Return a call of another solver, by which this one is carried out."""
        return Call(self.recording, solver, self.origin.name)

    def refuse(self, keyword: str, remedy: str) -> NoReturn:
        what = f"calls {self.origin.name} on a traced value with {keyword}, which is not supported"
        self.recording.refuse(what, remedy)

    def numbers(self, value: object) -> Array:
        """Return a number, an array or a list as a tracer of NumPy's float64 or complex128."""
        found = lift(self.recording, Scan(self.recording)(value))
        is_ready = found.dtype in (FLOAT64, np.complex128) and type(found.value) not in (float, complex)
        return cast(Array, found if is_ready else found * np.float64(1))

    def floats(self, value: object) -> Array:
        """Like `numbers`, where only real ones will do."""
        if (found := self.numbers(value)).dtype.kind == "c":
            self.refuse("complex numbers", "Pose the problem in the real and the imaginary parts.")
        return found

    def scalar(self, value: object) -> Array:
        """Return a number, or an array of one, as a tracer of one float64."""
        found = self.floats(value)
        return found.reshape(-1)[0] if found.size == 1 and found.ndim else found.reshape(())[()]

    def broadcast(self, value: object, shape: tuple[int, ...]) -> Array:
        return self.floats(np.broadcast_to(self.floats(value), shape))

    def holed(self, options: Mapping[str, object]) -> dict[str, object]:
        """Return options with a hole for each traced float, which is then given to SciPy at each call."""
        return {name: self._holed(value, name) for name, value in options.items()}

    def _holed(self, value: object, keyword: str) -> object:
        if type(value) is dict:
            return self.holed(value)
        if callable(value) or (keyword == "workers" and value not in (None, 1)):
            self.refuse(f"{keyword}={getattr(value, '__name__', value)}", f"Leave {keyword} out there.")
        value = Scan(self.recording)(value)
        if not holds_tracers(value):
            return np.array(value) if type(value) is np.ndarray else value
        if type(value) in (list, tuple):
            return tuple([self._holed(own, keyword) for own in cast("Sequence[object]", value)])
        if (node := lift(self.recording, value).node).dtype.kind != "f":
            return static(value)
        self._holes.append(node)
        return Hole(len(self._holes) - 1)

    def callback(self, function: Callable[..., Sequence[Array]], *point: Array | float) -> int:
        """Record a function at a point. Return the position of its first result among the `programs`."""
        position, own = sum(len(own.outputs) - 1 for own in self._callbacks), values_of(point)
        on_tracers = cast("Callable[..., Sequence[Tracer]]", function)
        self._callbacks.append(Subprogram(self.recording, self.origin.name, on_tracers, own))
        return position

    def _close(self, args: Sequence[Node]) -> None:
        """The calls of an unrolled loop get the very same programs if they can, and so share their code."""
        programs, self.consts = closed(self._callbacks, self._holes, lifts_numbers=self._is_repeated)
        self.programs = [
            self.origin.shared(fingerprint(own), functools.partial(identity, own)) for own in programs
        ]
        self.active = has_derivative(self.recording, [*args, *self.consts])

    def solve(self, args: Sequence[Node], run: Callable[[Sequence[Array]], T], made_up: T | None = None) -> T:
        """Return what SciPy makes of the values of some nodes and of the consts.

        In an arm that is not taken those may be nonsense, so a result that is `made_up` has to do.
        """
        try:
            while isinstance(found := self._attempt(args, run, made_up), _Stop):
                owners = [own for own in self._callbacks for _ in own.outputs[1:]]
                for own in dict.fromkeys(
                    own for own, p in zip(owners, self.programs) if p.inputs[0] is found.input
                ):
                    own.add_path(found.point)
            is_fixed = all(node.prim is constant for node in [*args, *self.consts])
            if is_fixed and not (self._is_inside or self.recording.journal.regions):
                raise NothingTraced
            return found
        finally:  # they refer to this call, and the user's closures must not outlive the function
            self._conditions, self._callbacks = [c for own in self._callbacks for c in own.conditions], []

    def _attempt(
        self, args: Sequence[Node], run: Callable[[Sequence[Array]], T], made_up: T | None
    ) -> T | _Stop:
        self._close(args)
        if not self.recording.journal.is_taken:
            return self.recording.abandon(f"calls {self.origin.name}") if made_up is None else made_up
        try:
            with np.errstate(all="ignore"):
                values = evaluate([*args, *self.consts], self.recording.values)
                return run([np.array(value, order="C")[()] for value in values])
        except Unfit as unfit:
            return _Stop(unfit.program.inputs[0], unfit.point)

    def emit(self, node: Node, values: Sequence[Array], outcome: Hashable = None) -> list[Node]:
        """Put a node into the recording, and return its results but for the last, which is its guard.

        If the function may well go on where that fails, the `outcome` tells this path from those.
        """
        recording, (*results, holds) = self.recording, items(node)
        recording.values[node] = values
        recording.flow.note_solver(self.origin.tolerance, _WEIGHT)
        recording.guard(holds, outcome, MAY_RAISE if outcome is None else SOLVER_VARIES)
        own = [c for c in self._conditions if not c.only_raises]
        recording.conditions += [c._replace(holds=holds, path=recording.path()) for c in own]
        return results

    def traced(self, node: Node, value: object, active: bool = False) -> Array:
        own, active = np.array(value) if type(value) is np.ndarray else value, active or self.active
        return cast(Array, trace(self.recording, node, own, active and node.dtype.kind == "f"))

    def with_hints(self, node: Node, program: Program, point: Sequence[Node]) -> Node:
        """Return a result that also counts the hints which a callback meets at a point."""
        if not (self.active and may_have_hints(Program(program.inputs, program.outputs[:1]))):
            return node
        return witnessed(node, applied(program, [*point, *self.consts])[0])


def node_of(array: Array) -> Node:
    return cast(Tracer, array).node


def forms_of(values: Sequence[Array]) -> Forms:
    return tuple([(value.shape, value.dtype) for value in values])


def as_tuple(args: object) -> tuple[object, ...]:
    """Return the further arguments of a callback, as most solvers take them."""
    return args if isinstance(args, tuple) else (args,)


def number_in(options: Mapping[str, object], name: str, default: float) -> float:
    """Return the least value that an option has at the point at hand."""
    return default if options.get(name) is None else float(np.min(values_of(options[name])))
