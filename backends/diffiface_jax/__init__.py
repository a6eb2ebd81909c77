"""JAX as a backend, for recorded NumPy code and for code written in `jax.numpy`."""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from diffiface.lowering import Compute, LibraryBackend
from diffiface.protocol import Function, NotNative, Run

from .rules import Lowering
from .table import TABLE

_NEEDS_VALUES = (
    jax.errors.ConcretizationTypeError,
    jax.errors.NonConcreteBooleanIndexError,
    jax.errors.TracerArrayConversionError,
    jax.errors.TracerIntegerConversionError,
)
#: JAX has no types of their own for these errors.
_NEEDS_VALUES_TEXT = ("concrete value", "must be static integers", "must have static start/stop/step")
_NUMPY_ONLY_TEXT = ("JAX arrays are immutable", "Using a non-tuple sequence for multidimensional indexing")

_EMBEDDED = 2**16  # entries up to which a constant is part of the compiled code, and no argument of it
_COMPILED = 30_000  # operands in a program, beyond which XLA would compile for minutes


class Backend(LibraryBackend):
    """`native=True` hands the function to JAX untouched, and `native=False` always records it."""

    name = "jax"
    protocol = 1
    lowering = Lowering
    table = TABLE

    def value(self, function: Function) -> Run:
        return _Run(function, self.forward(function), differentiate=False).run

    def gradient(self, function: Function) -> Run:
        return _Run(function, self.forward(function), differentiate=True).run

    def vjp(self, function: Function) -> Run:
        runner, n = _Run(function, self.forward(function), differentiate=True), len(function.examples)
        dtype = np.float64 if runner.x64 else np.float32  # so that seeds of any dtype share one trace
        return lambda *values: runner.run(*values[:n], *[np.asarray(w, dtype) for w in values[n:]])


class _Run:
    """One operator on one function. The first call stages it, and compiles it if it is reused."""

    def __init__(self, function: Function, forward: Compute, differentiate: bool) -> None:
        self.forward, self.native = forward, function.call is not None
        self.n_inputs, self.n_x, self.n_y = len(function.examples), function.n_x, function.n_y
        self.reused, self.native_results = function.reused, function.native_results
        self.compute = self._pull if differentiate else self._outputs
        self.staged: Compute | None = None
        if function.program and (
            not function.reused or sum(len(node.args) for node in function.program.nodes) > _COMPILED
        ):
            self.staged = self._eager
        # The mode changes what native code computes, even its random numbers, so it is only set if needed.
        wide = [getattr(a, "dtype", None) == np.dtype(np.float64) for a in function.examples]
        self.x64 = not self.native or any(wide) or bool(jax.enable_x64.value)
        self.wide_x = all(wide[: self.n_x])

    def run(self, *inputs: Any) -> Sequence[Any]:
        # JAX remembers how it converted an array object, across modes, so it never gets the user's own.
        # Results that stay with JAX are computed after this call returns, so their inputs must be copies.
        own = np.ndarray.copy if self.native_results else np.ndarray.view
        given = [own(a) if type(a) is np.ndarray else a for a in inputs]
        if not self.native:
            given = [np.float64(a) if type(a) is float else a for a in given]
        with jax.enable_x64(self.x64):
            if self.staged is None:
                self.staged = self._stage(given)
            notes: list[Any] = []
            try:
                results = self._finish(self.staged(notes, *given))
            except (jax.errors.JaxRuntimeError, ValueError):
                if self.native:
                    raise
                results = self._finish(self._eager(notes, *given))  # raises what a callback raised
        return results + notes

    def _finish(self, results: Sequence[Any]) -> list[Any]:
        if self.native_results:
            return [r if isinstance(r, jax.Array) else jnp.array(r) for r in results]
        return [a.copy() if a.ndim else a[()] for a in map(np.asarray, results)]

    def _outputs(self, notes: list[Any], *inputs: Any) -> Sequence[Any]:
        outputs = list(self.forward(*inputs))
        if self.native:
            notes[:] = [outputs.pop()]
        return outputs

    def _pull(self, notes: list[Any], *values: Any) -> Sequence[Any]:
        x, args, seeds = values[: self.n_x], values[self.n_x : self.n_inputs], values[self.n_inputs :]

        def differentiated(*x: Any) -> tuple[list[Any], Sequence[Any]]:
            outputs = self._outputs(notes, *x, *args)
            ys = map(jnp.asarray, outputs[: self.n_y])
            return [y if jnp.issubdtype(y.dtype, jnp.inexact) else y.astype(float) for y in ys], outputs

        ys, pull, outputs = jax.vjp(differentiated, *x, has_aux=True)
        return *pull([jnp.asarray(w, y.dtype) for w, y in zip(seeds or [1], ys)]), *outputs

    def _eager(self, notes: list[Any], *inputs: Any) -> Any:
        try:
            return self.compute(notes, *[a if type(a) is float else jnp.asarray(a) for a in inputs])
        except TypeError as error:
            if self.native and (isinstance(error, _NEEDS_VALUES) or _mentions(error, _NUMPY_ONLY_TEXT)):
                raise NotNative(str(error).partition("\n")[0]) from error
            raise

    def _stage(self, inputs: Sequence[Any]) -> Compute:
        traced: list[Any] = []
        try:
            closed = jax.make_jaxpr(partial(self.compute, traced))(*inputs)
        except (TypeError, IndexError) as error:
            if isinstance(error, _NEEDS_VALUES) or _mentions(error, _NEEDS_VALUES_TEXT + _NUMPY_ONLY_TEXT):
                return self._eager
            raise
        if self.native and self.wide_x and any(c.dtype == np.float32 for c in closed.consts):
            warnings.warn(
                "x is float64, but the function captures float32 arrays, so its results have only about 7 "
                "correct digits. JAX rounds an array to float32 when it is made, or captured by jit, outside "
                "jax.enable_x64(True). Pass the NumPy data through args, or make x float32.",
                stacklevel=2,
            )
        # Holding on to a captured NumPy array would break the user's own code in the other mode.
        constants = [c if isinstance(c, jax.Array) else jnp.asarray(np.array(c)) for c in closed.consts]
        jaxpr, large = closed.jaxpr, [c for c in constants if c.size > _EMBEDDED]

        def evaluate(*values: Any) -> Any:
            rest = iter(values)
            known = [next(rest) if c.size > _EMBEDDED else c for c in constants]
            return jax.core.eval_jaxpr(jaxpr, known, *rest)

        compiled = jax.jit(evaluate) if self.reused else evaluate

        def staged(notes: list[Any], *inputs: Any) -> Any:
            notes += traced
            return compiled(*large, *inputs)

        return staged


def _mentions(error: Exception, texts: Sequence[str]) -> bool:
    return any(text in str(error) for text in texts)
