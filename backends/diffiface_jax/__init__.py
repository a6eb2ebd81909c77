"""JAX as a backend, for recorded NumPy code and for code written in `jax.numpy`."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Sequence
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
        return _Operator(function, self.forward(function), differentiate=False).run

    def gradient(self, function: Function) -> Run:
        return _Operator(function, self.forward(function), differentiate=True).run

    def vjp(self, function: Function) -> Run:
        pull, n = _Operator(function, self.forward(function), differentiate=True), len(function.examples)
        dtype = np.float64 if pull.x64 else np.float32  # so that seeds of any dtype share one trace
        return lambda *values: pull.run(*values[:n], *[np.asarray(w, dtype) for w in values[n:]])


class _Operator:
    """One operator on one function. The first call stages it, and compiles it if it is reused."""

    def __init__(self, function: Function, forward: Compute, differentiate: bool) -> None:
        self.forward, self.native, self.reused = forward, function.call is not None, function.reused
        self.n_inputs, self.n_x, self.n_y = len(function.examples), function.n_x, function.n_y
        self.compute = self._pull if differentiate else self._outputs
        self.finish = _as_jax if function.native_results else _as_numpy
        # JAX remembers how it converted an array object, across modes, so it never gets the user's own.
        # Results that stay with JAX may be computed after the call returns, so their inputs must be copies.
        self.own: Compute = np.ndarray.copy if function.native_results else np.ndarray.view
        # The mode changes what native code computes, even its random numbers, so it is only set if needed.
        wide = [str(getattr(a, "dtype", "")) == "float64" for a in function.examples]
        self.x64 = not self.native or any(wide) or bool(jax.enable_x64.value)
        self.wide_x = all(wide[: self.n_x])
        program = function.program
        eager = program and (not self.reused or sum(len(node.args) for node in program.nodes) > _COMPILED)
        self.call: Callable[[list[Any]], list[Any]] = self._eager if eager else self._stage

    def run(self, *inputs: Any) -> Sequence[Any]:
        given = [self.own(a) if type(a) is np.ndarray else a for a in inputs]
        if not self.native:
            given = [np.float64(a) if type(a) is float else a for a in given]
        if jax.enable_x64.value is self.x64:
            return self.call(given)
        with jax.enable_x64(self.x64):
            return self.call(given)

    def _outputs(self, notes: list[Any], *inputs: Any) -> Sequence[Any]:
        """JAX lets only arrays through, so what native code returns last goes into `notes`."""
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

    def _eager(self, inputs: list[Any]) -> list[Any]:
        notes: list[Any] = []
        try:
            results = self.compute(notes, *[a if type(a) is float else jnp.asarray(a) for a in inputs])
        except TypeError as error:
            if self.native and (isinstance(error, _NEEDS_VALUES) or _mentions(error, _NUMPY_ONLY_TEXT)):
                raise NotNative(str(error).partition("\n")[0]) from error
            raise
        return self.finish(results) + notes

    def _stage(self, inputs: list[Any]) -> list[Any]:
        notes: list[Any] = []
        try:
            closed = jax.make_jaxpr(partial(self.compute, notes))(*inputs)
        except (TypeError, IndexError) as error:
            if not (
                isinstance(error, _NEEDS_VALUES) or _mentions(error, _NEEDS_VALUES_TEXT + _NUMPY_ONLY_TEXT)
            ):
                raise
            self.call = self._eager
        else:
            self.call = self._staged(closed.jaxpr, closed.consts, notes)
        return self.call(inputs)

    def _staged(
        self, jaxpr: Any, captured: Sequence[Any], notes: list[Any]
    ) -> Callable[[list[Any]], list[Any]]:
        if self.native and self.wide_x and any(str(c.dtype) == "float32" for c in captured):
            warnings.warn(
                "x is float64, but the function captures float32 arrays, so its results may have only 7 "
                "correct digits. JAX rounds an array to float32 when it is made, or captured by jit, outside "
                "jax.enable_x64(True). Pass the NumPy data through args, or make x float32.",
                stacklevel=2,
            )
        # Holding on to a captured NumPy array would break the user's own code in the other mode.
        constants = [c if isinstance(c, jax.Array) else jnp.asarray(np.array(c)) for c in captured]
        large = [c for c in constants if c.size > _EMBEDDED]

        def evaluate(*values: Any) -> Any:
            rest = iter(values)
            known = [next(rest) if c.size > _EMBEDDED else c for c in constants]
            return jax.core.eval_jaxpr(jaxpr, known, *rest)

        compiled = jax.jit(evaluate) if self.reused else evaluate

        def call(inputs: list[Any]) -> list[Any]:
            try:
                return self.finish(compiled(*large, *inputs)) + notes
            except (jax.errors.JaxRuntimeError, ValueError):
                if self.native:
                    raise
            return self._eager(inputs)  # which raises what a callback raised, without XLA's wrapping

        return call


def _as_jax(results: Sequence[Any]) -> list[Any]:
    return [r if isinstance(r, jax.Array) else jnp.array(r) for r in results]


def _as_numpy(results: Sequence[Any]) -> list[Any]:
    return [a.copy() if a.ndim else a[()] for a in map(np.asarray, results)]


def _mentions(error: Exception, texts: Sequence[str]) -> bool:
    return any(text in str(error) for text in texts)
