"""An example backend: forward mode with dual numbers. It follows a little of NumPy, and refuses the rest."""

from __future__ import annotations

import copy
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from diffiface import UntraceableError, protocol
from diffiface.protocol import Function, Run

#: For each operand, its share of the tangent of y, given its own tangent t, y and the operands.
RULES: dict[Any, list[Callable[..., Any]]] = {
    np.add: [lambda t, y, a, b: t, lambda t, y, a, b: t],
    np.subtract: [lambda t, y, a, b: t, lambda t, y, a, b: -t],
    np.multiply: [lambda t, y, a, b: t * b, lambda t, y, a, b: a * t],
    np.divide: [lambda t, y, a, b: t / b, lambda t, y, a, b: -t * y / b],
    np.power: [lambda t, y, a, b: t * b * a ** (b - 1), lambda t, y, a, b: t * y * np.log(a)],
    np.matmul: [lambda t, y, a, b: t @ b, lambda t, y, a, b: a @ t],
    np.negative: [lambda t, y, a: -t],
    np.absolute: [lambda t, y, a: t * np.sign(a)],
    np.sqrt: [lambda t, y, a: t / (2 * y)],
    np.exp: [lambda t, y, a: t * y],
    np.log: [lambda t, y, a: t / a],
    np.sin: [lambda t, y, a: t * np.cos(a)],
    np.cos: [lambda t, y, a: -t * np.sin(a)],
}
COMPARISONS = {np.less, np.less_equal, np.greater, np.greater_equal, np.equal, np.not_equal}


class Dual(NDArrayOperatorsMixin):
    """An array and its tangent. The duals of one call share `refusals`, which the function cannot catch."""

    def __init__(self, value: Any, tangent: Any, refusals: list[Exception]) -> None:
        self._value, self._refusals = value, refusals
        self.shape, self.dtype = value.shape, value.dtype
        self._tangent = np.broadcast_to(tangent, self.shape)

    def _refuse(self, what: str) -> NoReturn:
        message = f"The backend 'dual' cannot follow {what}. Choose another, such as 'tape'."
        self._refusals.append(UntraceableError(message))
        raise self._refusals[-1]

    def parts(self, refusals: list[Exception]) -> tuple[Any, Any]:
        if refusals is not self._refusals:
            self._refuse("one derivative inside another")
        return self._value, self._tangent

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *operands: Any, **options: Any) -> Any:
        # As with NumPy's scalars, `total += term` makes a new one.
        if not self.shape and options.get("out", [None])[0] is operands[0] is self:
            del options["out"]
        if method != "__call__" or options or not (ufunc in RULES or ufunc in COMPARISONS):
            self._refuse(f"this use of numpy.{ufunc.__name__}")
        values = [a.parts(self._refusals)[0] if isinstance(a, Dual) else a for a in operands]
        y = ufunc(*values)
        if ufunc in COMPARISONS:
            return y
        if type(y) not in (np.ndarray, np.float32, np.float64) or y.dtype.kind != "f":
            self._refuse("anything but plain arrays of real numbers")
        values = list(map(np.asarray, values))
        shares = [
            rule(a._tangent, y, *values) for rule, a in zip(RULES[ufunc], operands) if isinstance(a, Dual)
        ]
        return Dual(y, sum(shares), self._refusals)

    def __array_function__(self, function: Any, types: Any, args: Any, options: Any) -> Dual:
        if (
            function not in (np.sum, np.mean)
            or not 1 <= len(args) <= 2
            or options.keys() - {"axis", "keepdims"}
        ):
            self._refuse(f"this use of numpy.{function.__name__}")
        return self._linear(lambda a: function(a, *args[1:], **options))

    def _linear(self, function: Callable[[Any], Any]) -> Dual:
        return Dual(function(self._value), function(self._tangent), self._refusals)

    def __getitem__(self, index: Any) -> Dual:
        return self._linear(lambda a: a[index])

    def __len__(self) -> int:
        return len(self._value)

    def __iter__(self) -> Any:
        return (self[k] for k in range(len(self)))

    def __bool__(self) -> bool:
        return bool(self._value)

    def __setitem__(self, index: Any, value: Any) -> NoReturn:
        self._refuse("assignment")

    def __array__(self, *args: Any, **options: Any) -> NoReturn:
        self._refuse("a conversion to a plain array")

    def __float__(self) -> NoReturn:
        self._refuse("a conversion to a plain float")

    def __copy__(self) -> NoReturn:
        # stop_gradient, custom_rule and differentiate_with all start by copying what they are given.
        self._refuse("copy.copy, stop_gradient, custom_rule or differentiate_with")

    def __getattr__(self, name: str) -> NoReturn:
        if name[0] != "_" and hasattr(np.ndarray, name):
            self._refuse(f"the attribute {name}")
        raise AttributeError(name)


def _fresh(value: Any, dtype: Any = None) -> Any:
    return np.array(value, dtype, order="C")[()]


class Backend(protocol.Backend):
    """Supplies `value` and `jvp`. The core makes gradients and Jacobians from them."""

    name = "dual"
    protocol = 1
    records = False

    def value(self, function: Function) -> Run:
        call = function.call
        assert call is not None

        def run(*inputs: Any) -> Sequence[Any]:
            *outputs, note = call(*map(copy.copy, inputs))  # the function may write into them
            return *map(_fresh, outputs), note

        return run

    def jvp(self, function: Function) -> Run:
        call, n_inputs = function.call, len(function.examples)
        assert call is not None

        def run(*values: Any) -> Sequence[Any]:
            refusals: list[Exception] = []
            x = [Dual(value, tangent, refusals) for value, tangent in zip(values, values[n_inputs:])]
            try:
                *outputs, note = call(*x, *map(copy.copy, values[len(x) : n_inputs]))
            finally:
                if refusals:
                    raise refusals[0]
            pairs = [y.parts(refusals) if isinstance(y, Dual) else (y, np.zeros(y.shape)) for y in outputs]
            tangents = [
                _fresh(t, y.dtype if y.dtype.kind == "f" else float) for y, t in pairs[: function.n_y]
            ]
            return *tangents, *[_fresh(y) for y, _ in pairs], note

        return run
