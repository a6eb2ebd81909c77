"""A step that another backend differentiates."""

from __future__ import annotations

from typing import Any

import numpy as np

from ..errors import BackendError, UntraceableError
from ..protocol import Backend
from ..runtime.calls import Calls
from ..runtime.request import Request
from ..trace.callers import adapter
from .step import Step, Values, filled, floats_in, inner, numbers_in


class Delegated(Step):
    """Its VJP is the gradient of the inner product of its result with the cotangent."""

    def __init__(self, backend: Backend, *step: Any) -> None:
        super().__init__(*step)
        # Arrays that were not traced go through args too, so that the backend converts them for the step.
        self.others = [leaf for leaf in self.fixed if leaf is not None]
        self.backend, self.direct = backend, not backend.wraps_library
        self.value = Calls(Request(self._call, backend, False), ("value",), False, "lazy")
        self.pull = Calls(Request(self._weighted, backend, False), ("gradient", "hvp"), False, "lazy")
        self.push = Calls(Request(self._floats, backend, False), ("jvp",), False, "lazy")

    def _split(self, inputs: Values) -> tuple[dict[int, Any], tuple[dict[int, Any], list[Any]]]:
        x = {k: value for k, value in enumerate(inputs) if self.active[k]}
        rest = {k: value for k, value in enumerate(inputs) if k not in x}
        return x or {-1: np.float64(0)}, (rest, self.others)  # x may not be empty

    @adapter
    def _call(self, x: dict[int, Any], rest: dict[int, Any], others: list[Any]) -> Any:
        given, remaining = {**x, **rest}, iter(others)
        inputs = self.arguments([given[k] for k in range(len(self.places))], lambda _: next(remaining))
        return self.function(*inputs, **self.options)

    @adapter
    def _weighted(self, x: Any, rest: Any, others: Any, cotangents: list[Any]) -> Any:
        return inner(numbers_in(self._call(x, rest, others), integers=True)[0], cotangents)

    @adapter
    def _floats(self, x: Any, rest: Any, others: Any) -> dict[int, Any]:
        outputs = numbers_in(self._call(x, rest, others), integers=True)[0]
        return {k: y for k, y in enumerate(outputs) if self.forms[k][1].kind == "f"}

    def plain(self, inputs: Values, first: Any) -> Any:
        """This step is never called again, so nothing is worth compiling."""
        self.value = Calls(Request(self._call, self.backend, False), ("value",), False, "once")
        return self.compute(inputs)

    def compute(self, inputs: Values) -> Any:
        return super().compute(inputs) if self.direct else self.value._highest("value", *self._split(inputs))

    def vjp(self, inputs: Values, outputs: Values, cotangents: Values) -> Values:
        x, args = self._split(inputs)
        return filled(self.pull._highest("gradient", x, (*args, list(cotangents))), inputs)

    def jvp(self, inputs: Values, outputs: Values, tangents: Values) -> Values:
        (x, args), v = self._split(inputs), self._split(tangents)[0]
        return filled(self.push._highest("jvp", x, args, v) if floats_in(outputs) else {}, outputs)

    def curvature(
        self, inputs: Values, outputs: Values, seeds: Values, direction: Values, forward: bool
    ) -> Values:
        if forward:
            return super().curvature(inputs, outputs, seeds, direction, forward)
        (x, args), v = self._split(inputs), self._split(direction)[0]
        try:
            return filled(self.pull._highest("hvp", x, (*args, list(seeds)), v), inputs)
        except BackendError as error:
            raise UntraceableError(
                f"The backend {self.backend.name!r} has no second derivative of {self.name}. Hand that step "
                f"to another, such as 'finite'. The cause: {error}"
            ) from error
