"""JAX as a backend, for recorded NumPy code and for code written in `jax.numpy`."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from diffiface.backend_kit import calculus
from diffiface.backend_kit.calculus import Arrays, Flat, Operator, UnsupportedError
from diffiface.backend_kit.lowering import Compute
from diffiface.protocol import Function, NotNative, Run

from .bridge import Bridge
from .jaxprs import same_numbers
from .modes import Calculus, products, residuals
from .releases import jit
from .rules import Lowering
from .state import guarded, is_interrupt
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
_NO_RULE_TEXT = (
    "can't apply forward-mode autodiff",
    "Reverse-mode differentiation does not work",
    "do not support JVP",
    "do not support transpose",
    "Differentiation rule for",
    "Transpose rule (for reverse-mode differentiation)",
    "custom_lin",
)

_EMBEDDED = 2**16  # entries up to which a constant is part of the compiled code, and no argument of it
_COMPILED = 30_000  # operands in a program, beyond which XLA would compile for minutes


class Backend(calculus.DifferentiatingBackend):
    """`native=True` hands the function to JAX untouched, and `native=False` always records it."""

    name = "jax"
    protocol = 1
    freezes_captures = True
    lowering = Lowering
    table = TABLE
    over_reverse = (calculus.forward, calculus.reverse)

    def _bridge(self) -> Bridge:
        return Bridge()

    def forward_modes(self, function: Function, batched: bool) -> Sequence[Operator]:
        return calculus.forward, calculus.reverse_twice

    def run(self, function: Function, operator: Operator) -> Run:
        run = _Operator(function, self.forward(function), operator).run
        return run if operator in (calculus.value, calculus.gradient) else _refusing(run)

    def linearized(self, function: Function, of_gradient: bool) -> Run:
        def linearize(on: Calculus, f: Flat, x: Arrays, n: int, seeds: Arrays, notes: list[Any]) -> Arrays:
            f, n = (calculus.gradient_of(on, f), len(x)) if of_gradient else (f, n)
            jaxpr, kept, outputs = residuals(f, x, n)
            notes.append(jaxpr)
            return *outputs[len(x) * of_gradient :], *kept

        shared = _Operator(function, self.forward(function), linearize, takes_notes=True)
        finish, shared.finish = shared.finish, _as_jax
        compiled = jit(partial(products), static_argnums=(0, 1))

        def run(*inputs: Any) -> Sequence[Any]:
            *found, jaxpr = shared.run(*inputs)
            notes = [found.pop()] if shared.native else []
            n = len(found) - len(jaxpr.constvars)
            multiply = compiled if function.reused and shared.call != shared.eager else products

            def product(transposed: bool, *seeds: Any) -> Sequence[Any]:
                given = jaxpr, transposed, found[n:], [np.array(s) for s in seeds]
                return guarded(shared.x64, lambda: _as_numpy(multiply(*given)))

            push, pull = _refusing(partial(product, False)), _refusing(partial(product, True))
            return push, pull, *finish(found[:n]), *notes

        return _refusing(run)


def _refusing(run: Run) -> Run:
    """JAX finds some missing rules only when it compiles."""

    def refusing(*values: Any) -> Sequence[Any]:
        try:
            return run(*values)
        except (TypeError, ValueError, NotImplementedError) as error:
            if isinstance(error, UnsupportedError) or not _mentions(error, _NO_RULE_TEXT):
                raise
            raise UnsupportedError("JAX", error) from error

    return refusing


class _Operator:
    """One operator on one function. The first call stages it, and compiles it if it is reused."""

    def __init__(
        self, function: Function, forward: Compute, operator: Operator, takes_notes: bool = False
    ) -> None:
        self.forward, self.native, self.reused = forward, function.call is not None, function.reused
        self.n_inputs, self.n_x, self.n_y = len(function.examples), function.n_x, function.n_y
        self.operator, self.takes_notes = operator, takes_notes
        self.finish = _as_jax if function.native_results else _as_numpy
        # JAX remembers how it converted an array object, across modes, so it never gets the user's own.
        # Results that stay with JAX may be computed after the call returns, so their inputs must be copies.
        self.own: Compute = np.ndarray.copy if function.native_results else np.ndarray.view
        # The mode changes what native code computes, even its random numbers, so it is only set if needed.
        wide = [str(getattr(a, "dtype", "")) == "float64" for a in function.examples]
        self.x64 = not self.native or (any(wide) and not function.nested) or bool(jax.enable_x64.value)
        self.wide_x = all(wide[: self.n_x])
        program = function.program
        eager = program and (not self.reused or sum(len(node.args) for node in program.nodes) > _COMPILED)
        self.call: Callable[[list[Any]], list[Any]] = self.eager if eager or function.nested else self._stage

    def run(self, *inputs: Any) -> Sequence[Any]:
        given = [self.own(a) if type(a) is np.ndarray else a for a in inputs]
        if not self.native:
            given = [np.float64(a) if type(a) is float else a for a in given]
        compiled = self.reused and self.call not in (self.eager, self._stage)
        if compiled and self.native and jax.enable_x64.value is self.x64:  # there is nothing to put back
            return self.call(given)
        return guarded(self.x64, partial(self.call, given), compiled)

    def compute(self, notes: list[Any], *values: Any) -> Sequence[Any]:
        """JAX lets only arrays through, so what native code returns last goes into `notes`."""
        x, args, seeds = values[: self.n_x], values[self.n_x : self.n_inputs], values[self.n_inputs :]

        def f(*x: Any) -> Sequence[Any]:
            outputs = list(self.forward(*x, *args))
            if self.native:
                notes[:] = [outputs.pop()]
            return outputs

        return self.operator(Calculus(self.native, False), f, x, self.n_y, seeds, *[notes] * self.takes_notes)

    def eager(self, inputs: list[Any]) -> list[Any]:
        notes: list[Any] = []
        try:
            results = self.compute(notes, *[a if type(a) is float else jnp.asarray(a) for a in inputs])
        except (TypeError, ValueError) as error:
            if self.native and _shows_numpy_code(error):
                raise NotNative(str(error).partition("\n")[0]) from error
            raise
        return self.finish(results) + notes

    def _stage(self, inputs: list[Any]) -> list[Any]:
        notes: list[Any] = []
        try:
            closed = jax.make_jaxpr(partial(self.compute, notes))(*inputs)
        except (TypeError, ValueError, IndexError) as error:
            if not (_shows_numpy_code(error) or _mentions(error, _NEEDS_VALUES_TEXT)):
                raise
            self.call = self.eager
        else:
            # Compiling would freeze a draw from NumPy or a count, which a second tracing shows.
            draws = (
                self.native
                and self.reused
                and not same_numbers(closed, jax.make_jaxpr(partial(self.compute, []))(*inputs))
            )
            self.call = self.eager if draws else self._staged(closed, notes)
        return self.call(inputs)

    def _staged(self, closed: Any, notes: list[Any]) -> Callable[[list[Any]], list[Any]]:
        if self.native and self.wide_x and any(str(c.dtype) == "float32" for c in closed.consts):
            warnings.warn(
                "x is float64, but the function captures float32 arrays, so its results may have only 7 "
                "correct digits. JAX rounds an array to float32 when it is made, or captured by jit, outside "
                "jax.enable_x64(True). Pass the NumPy data through args, or make x float32.",
                stacklevel=2,
            )
        # Holding on to a captured NumPy array would break the user's own code in the other mode.
        constants = [c if isinstance(c, jax.Array) else jnp.asarray(np.array(c)) for c in closed.consts]
        jaxpr = closed.replace(consts=constants).jaxpr
        large = [c for c in constants if c.size > _EMBEDDED]

        def evaluate(*values: Any) -> Any:
            rest = iter(values)
            known = [next(rest) if c.size > _EMBEDDED else c for c in constants]
            return jax.core.eval_jaxpr(jaxpr, known, *rest)

        compiled = jit(evaluate) if self.reused else evaluate

        def call(inputs: list[Any]) -> list[Any]:
            try:
                return self.finish(compiled(*large, *inputs)) + notes
            except (jax.errors.JaxRuntimeError, ValueError) as error:
                if self.native or is_interrupt(error):
                    raise
            return self.eager(inputs)  # which raises what a callback raised, without XLA's wrapping

        return call


def _as_jax(results: Sequence[Any]) -> list[Any]:
    return [r if isinstance(r, jax.Array) else jnp.array(r) for r in results]


def _as_numpy(results: Sequence[Any]) -> list[Any]:
    return [a.copy() if a.ndim else a[()] for a in map(np.asarray, results)]


def _shows_numpy_code(error: Exception) -> bool:
    """A store into one of NumPy's arrays raises an error of its own, with that of JAX as the cause."""
    needs_values = isinstance(error, _NEEDS_VALUES) or isinstance(error.__cause__, _NEEDS_VALUES)
    return needs_values or _mentions(error, _NUMPY_ONLY_TEXT)


def _mentions(error: Exception, texts: Sequence[str]) -> bool:
    return any(text in str(error) for text in texts)
