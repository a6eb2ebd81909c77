"""A preparation as an operation that autograd differentiates in reverse mode."""

from __future__ import annotations

from collections.abc import Sequence
from typing import cast

import numpy as np
from autograd.extend import defvjp, primitive
from autograd.tracer import getval

from diffiface.backend_kit.lowering import Step
from diffiface.bridge import library
from diffiface.bridge.derivative import Derivative
from diffiface.bridge.rules import Rules
from diffiface.ir.core import DType, placeholder

from .rules import with_rule

#: An array of NumPy's, or a box that stands for one.
Array = np.ndarray

_cast = primitive(lambda array, dtype: np.asarray(array, dtype)[()])
defvjp(_cast, lambda result, array, dtype: lambda g: _cast(g, np.result_type(getval(array))))


class _Step:
    """What `with_rule` reads of a step."""

    def __init__(self, derivative: Derivative, dtypes: Sequence[DType]) -> None:
        self.derivative = derivative
        self.results = [placeholder(shape, dtype) for shape, dtype in derivative.results(dtypes)]

    def value(self, *operands: Array) -> list[Array]:
        return [result[()] for result in self.derivative(list(map(np.asarray, operands)))]

    def vjp(
        self,
        operands: Sequence[Array],
        results: object,
        cotangents: Sequence[Array | None],
        wanted: Sequence[int],
    ) -> list[Array | None]:
        return list(map(Rules(Bridge(), self.derivative, operands).vjp(cotangents, wanted).get, wanted))


class Bridge(library.Bridge[Array]):
    def call(self, value: Derivative, leaves: Sequence[object]) -> Sequence[Array]:
        operands = [leaf.copy() if type(leaf) is np.ndarray else cast(Array, leaf) for leaf in leaves]
        found = self.apply(value, operands)
        return [y if k in value.layout.differentiated else getval(y) for k, y in enumerate(found)]

    def apply(self, derivative: Derivative, operands: Sequence[Array]) -> Sequence[Array]:
        step = _Step(derivative, [np.result_type(getval(operand)) for operand in operands])
        return with_rule(cast(Step, step), step.value, *operands)

    def numbers_in(self, array: Array) -> np.ndarray:
        return np.asarray(getval(array))

    def is_differentiated(self, array: Array) -> bool:
        return True

    def converted(self, array: Array, dtype: DType, like: Array | None = None) -> Array:
        return cast(Array, _cast(array, dtype))

    def for_native_code(self, array: Array, dtype: DType, device: object) -> Array:
        return np.array(array, dtype) if type(array) is np.ndarray else self.converted(array, dtype)

    def detached(self, array: Array) -> Array:
        return cast(Array, getval(array))
