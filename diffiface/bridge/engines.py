"""What is prepared for the derivatives of one flat function, and the data that it has captured."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Hashable, Sequence

import numpy as np

from ..errors import UntraceableError
from ..runtime.specialization import Specialization
from ..runtime.watch import Watch
from .engine import Engine, Order, PreparedGradient
from .function import SCALAR, FlatFunction, Layout


def _snapshot(watch: Watch | None) -> Watch:
    (new := Watch()).include(watch)
    return new


class Engines:
    """The engines of one flat function, each of which is made when it is first needed."""

    def __init__(
        self,
        function: FlatFunction,
        point: Sequence[object],
        prepared: Specialization | None,
        convert: Callable[[object], object] | None,
        reported: set[str],
    ) -> None:
        """`point` has leaves at which the function can be called when a library has no values yet."""
        self.function, self.point, self._convert, self._reported = function, point, convert, reported
        is_scalar = function.returns == "scalar" and not function.request.has_aux
        #: What the function has returned last.
        self.layout = SCALAR if is_scalar else None
        self._engines: dict[Order, Engine] = {}
        #: The derivatives that a library's graph knows only by a number, so that they last as this does.
        self.named: dict[Hashable, int] = {}
        same = prepared if prepared and self._has_signature(prepared) and is_scalar else None
        self._gradient = same if same and same.is_plain and "gradient" in same.engines else None
        self._draws = False
        #: The versions of the captured data that have lasted from a call until its compilation.
        self.compiled_for: weakref.WeakSet[Watch] = weakref.WeakSet()
        self._captured = _snapshot(prepared.watch if prepared else None)
        #: The version with which the function is known to give `layout` at `point`.
        self.examined = self._captured if same and not same.is_stale() else None

    def _has_signature(self, spec: Specialization) -> bool:
        x, *args = self.function.signature.build(self.point)
        return spec.signature.fits(x, tuple(args))

    def engine(self, order: Order) -> Engine:
        if order not in self._engines:
            is_in_x = not order.outputs and order.wrt and order.wrt[-1] < self.function.signature.n_x
            if self._gradient and is_in_x:
                engine: Engine = PreparedGradient(self.function, order, self._gradient)
            else:
                engine = Engine(self.function, order, self._convert)
            engine.calls._reported = self._reported
            self._engines.setdefault(order, engine)
        return self._engines[order]

    def run(self, order: Order, operands: Sequence[object]) -> tuple[list[np.ndarray], Layout]:
        engine = self.engine(order)
        watch, found = engine.watch, engine(operands)
        self._draws = self._draws or engine.draws
        if engine.watch is not watch:
            self._captured.include(engine.watch)
        return found

    def require_pure(self) -> None:
        """Refuse a function that draws random numbers, where it would have to give the same result again."""
        if self._draws:
            raise UntraceableError(
                "The function draws random numbers, so its value and its derivative would come from "
                "different draws, and compiled code might repeat one. Draw outside it, and pass the draws "
                "through args."
            )

    def captured(self) -> Watch:
        """Return a watch on the captured data as it is now. It is the same one until that changes."""
        if self._captured.changed():
            self._captured = _snapshot(self._captured)
        return self._captured

    def forget(self) -> None:
        """Have every derivative record the function again."""
        self._gradient = None
        for engine in list(self._engines.values()):
            engine.calls._specializations = []
