"""Giving JAX the core's own values and rules."""

# mypy: allow-untyped-calls

from __future__ import annotations

import functools
import math
import weakref
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.custom_derivatives import SymbolicZero
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from diffiface.backend_kit import lowering
from diffiface.backend_kit.lowering import Compute, Step
from diffiface.ir.core import BOOL, Node, Program
from diffiface.ir.scan import Loop
from diffiface.protocol import Form

#: The iterations so far, the carry and the ys.
_State = tuple[jax.Array, list[jax.Array], list[jax.Array]]


class Lowering(lowering.Lowering):
    def function(self, program: Program) -> Compute:
        # An array belongs to the trace that it is made in, so every run makes its own constants.
        build = super().function
        return lambda *inputs: build(program)(*inputs)

    def runs_loop(self, loop: Loop) -> bool:
        return True

    def loop(self, loop: Loop, body: Compute) -> Compute:
        def run(*args: Any) -> list[Any]:
            consts, carry, xs = loop.split(args)

            def iteration(carry: Any, rows: Any) -> Any:
                found = body(*consts, *carry, *rows)
                return found[: loop.n_carry], found[loop.n_carry :]

            if loop.is_dynamic:
                return _while(loop, iteration, args)
            finals, ys = lax.scan(iteration, list(carry), list(xs), loop.length, loop.reverse)
            return [*finals, *ys]

        return run

    def constant(self, node: Node) -> Any:
        return node.params.view() if node.params.shape == node.shape else lax.full(node.shape, node.params)

    def detach(self, array: Any) -> Any:
        return lax.stop_gradient(array)

    def callback(self, step: Step) -> Compute:
        return lambda *args: _bind(args, step)

    def with_rule(self, step: Step, value: Compute) -> Compute:
        function = jax.custom_jvp(lambda *args: list(value(*args)))

        def jvp(args: Sequence[Any], tangents: Sequence[Any]) -> Any:
            results = function(*args)
            found = step.jvp(args, results, [None if type(t) is SymbolicZero else t for t in tangents])
            return results, [
                SymbolicZero(jax.typeof(result).to_tangent_aval()) if tangent is None else tangent
                for result, tangent in zip(results, found)
            ]

        function.defjvp(jvp, symbolic_zeros=True)
        return function


def _while(loop: Loop, iteration: Compute, args: Sequence[jax.Array]) -> list[jax.Array]:
    """Run a loop whose number of iterations is known only at run time. JAX never has to differentiate it."""
    consts, inits, xs = loop.split(args)
    count = jnp.minimum(consts[0], loop.length) if loop.counted else loop.length

    def goes_on(state: _State) -> jax.Array:
        return (state[0] < count) & (state[1][0] if loop.stops else True)

    def step(state: _State) -> _State:
        done, carry, ys = state
        k = count - 1 - done if loop.reverse else done
        carry, rows = iteration(carry, [lax.dynamic_index_in_dim(array, k, keepdims=False) for array in xs])
        ys = [lax.dynamic_update_index_in_dim(array, row, k, 0) for array, row in zip(ys, rows)]
        return done + 1, list(map(jnp.asarray, carry)), ys

    ys = [jnp.zeros(shape, dtype) for shape, dtype in loop.results[loop.n_carry :]]
    first = jnp.int64(0), list(map(jnp.asarray, inits)), ys
    if loop.length == 1:  # XLA would move all that depends only on the consts out of a loop
        _, finals, ys = lax.cond(goes_on(first), step, lambda state: state, first)
    else:
        _, finals, ys = lax.while_loop(goes_on, step, first)
    return [*finals, *ys]


def _bind(args: Sequence[Any], step: Step) -> Any:
    """JAX's caches would keep thousands of dropped steps and their data, so only the lowering owns one."""
    return _on_numpy.bind(*args, step=functools.partial(weakref.ref(step)))  # JAX refuses a bare one


def _with_step(rule: Callable[..., Any]) -> Callable[..., Any]:
    return lambda *args, step: rule(*args, step=step())


def call_back(
    function: Callable[[list[np.ndarray]], Sequence[np.ndarray]],
    args: Sequence[jax.Array],
    inputs: Sequence[Form],
    results: Sequence[Form],
) -> list[jax.Array]:
    """Have compiled code call a function of NumPy's arrays, which have these shapes and dtypes.

    They travel as bytes: a callback may run on a thread where JAX would round them to 32 bits.
    """

    def run(*raw: jax.Array) -> list[np.ndarray]:
        arrays = [np.asarray(r).view(dtype).reshape(shape) for r, (shape, dtype) in zip(raw, inputs)]
        return [result.reshape(-1).view(np.uint8) for result in function(arrays)]

    forms = [jax.ShapeDtypeStruct((math.prod(shape) * dtype.itemsize,), np.uint8) for shape, dtype in results]
    found = jax.pure_callback(run, forms, *[jnp.ravel(a).view(np.uint8) for a in args])
    return [
        (raw != 0 if dtype == BOOL else raw.view(dtype)).reshape(shape)
        for raw, (shape, dtype) in zip(found, results)
    ]


def _call_back(*args: jax.Array, step: Step) -> list[jax.Array]:
    inputs, results = ([(node.shape, node.dtype) for node in nodes] for nodes in (step.inputs, step.results))
    return call_back(lambda arrays: step.on_numpy(*arrays), args, inputs, results)


def _transpose(cotangents: Sequence[Any], *args: Any, step: Step) -> list[Any]:
    """The step is linear in the wanted arguments, so its rule needs neither their values nor the results."""
    wanted = [k for k, a in enumerate(args) if ad.is_undefined_primal(a)]
    known = [jnp.zeros(a.aval.shape, a.aval.dtype) if ad.is_undefined_primal(a) else a for a in args]
    results = [jnp.zeros(r.shape, r.dtype) for r in step.results]
    found = step.vjp(known, results, [None if type(c) is ad.Zero else c for c in cotangents], wanted)
    return list(map(dict(zip(wanted, found)).get, range(len(args))))


def _jvp(args: Sequence[Any], tangents: Sequence[Any], *, step: Step) -> Any:
    """For when JAX has dropped the rule around the callback, as it does in what it has linearised."""
    results = _bind(args, step)
    found = step.jvp(args, results, [None if type(t) is ad.Zero else t for t in tangents])
    return results, [
        ad.Zero(jax.typeof(result).to_tangent_aval()) if tangent is None else tangent
        for result, tangent in zip(results, found)
    ]


def _batch(args: Sequence[Any], axes: Sequence[int | None], *, step: Step) -> Any:
    mapped = {k: jnp.moveaxis(args[k], axis, 0) for k, axis in enumerate(axes) if axis is not None}

    def given(row: dict[int, Any]) -> list[Any]:
        return [row.get(k, a) for k, a in enumerate(args)]

    count = len(next(iter(mapped.values())))
    if count and not any(isinstance(a, jax.core.Tracer) for a in args):  # XLA would wrap what a step raises
        arrays = {k: np.asarray(a) for k, a in mapped.items()}
        rows = [step.on_numpy(*given({k: a[n] for k, a in arrays.items()})) for n in range(count)]
        found = [jnp.asarray(np.stack(results)) for results in zip(*rows)]
    else:
        found = lax.map(lambda row: _bind(given(row), step), mapped)
    return found, [0] * len(found)


# JAX gets reverse mode by transposing a JVP, which it cannot do through a bare `pure_callback`.
_on_numpy = Primitive("diffiface_on_numpy")
_on_numpy.multiple_results = True
_on_numpy.def_impl(lambda *args, step: [jnp.asarray(result) for result in step().on_numpy(*args)])
_on_numpy.def_abstract_eval(lambda *_, step: [jax.core.ShapedArray(r.shape, r.dtype) for r in step().results])
mlir.register_lowering(_on_numpy, mlir.lower_fun(_with_step(_call_back), multiple_results=True))
ad.primitive_transposes[_on_numpy] = _with_step(_transpose)
ad.primitive_jvps[_on_numpy] = _with_step(_jvp)
batching.primitive_batchers[_on_numpy] = _with_step(_batch)
