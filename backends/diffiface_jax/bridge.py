"""A preparation as a primitive of JAX, with rules for derivatives, batches and compilation."""

# mypy: allow-untyped-calls

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import cast

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.core import ShapedArray, Tracer
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir
from jax.sharding import PartitionSpec

from diffiface.bridge import library
from diffiface.bridge.derivative import Derivative
from diffiface.bridge.library import T
from diffiface.bridge.rules import Rules, with_gradient
from diffiface.errors import InputError
from diffiface.ir.core import DType
from diffiface.protocol import Form

from . import site
from .releases import as_varying, varying_axes
from .rules import call_back

#: The places of the leaves that travel as their bytes. They are NumPy's, which JAX would round to 32 bits.
Raw = tuple[int, ...]


class Bridge(library.Bridge[Array]):
    def __init__(self, raw: Raw = ()) -> None:
        self.raw = raw

    def call(self, value: Derivative, leaves: Sequence[object]) -> Sequence[Array]:
        raw = tuple([k for k, leaf in enumerate(leaves) if not isinstance(leaf, Array)])
        operands = [
            _as_bytes(leaf, value.operands[k][1]) if k in raw else leaf for k, leaf in enumerate(leaves)
        ]
        return Bridge(raw).apply(value, cast("list[Array]", operands))

    def apply(self, derivative: Derivative, operands: Sequence[Array]) -> Sequence[Array]:
        if axes := frozenset[str]().union(*[varying_axes(jax.typeof(a)) for a in operands]):
            operands = [as_varying(operand, axes) for operand in operands]
        results: Sequence[Array] = _prepared.bind(*operands, derivative=derivative, raw=self.raw)
        return results

    def numbers_in(self, array: Array) -> np.ndarray | None:
        known = array.to_concrete_value() if isinstance(array, Tracer) else array
        return None if known is None else np.asarray(known)

    def is_differentiated(self, array: Array) -> bool:
        return isinstance(array, Tracer)

    def result_dtype(self, dtype: DType) -> DType:
        return np.dtype(jax.dtypes.canonicalize_dtype(dtype))

    def converted(self, array: Array | np.ndarray, dtype: DType, like: Array | None = None) -> Array:
        # JAX remembers how it has converted an array object, across modes, so it never gets the user's own.
        return jnp.asarray(array if isinstance(array, Array) else np.array(array), self.result_dtype(dtype))

    def detached(self, array: Array) -> Array:
        return jax.lax.stop_gradient(array)

    def defers(self) -> bool:
        return isinstance(jax.lax.neg(np.float32(0)), Tracer)

    def eagerly(self, work: Callable[[], T]) -> T:
        with jax.core.eval_context():
            return work()


def _as_bytes(leaf: object, dtype: DType) -> np.ndarray:
    """Return a copy, since a derivative or a compiled function reads it later."""
    return np.array(leaf, dtype, order="C").reshape(-1).view(np.uint8)


def _forms(derivative: Derivative, raw: Raw, operands: Sequence[Array | ShapedArray]) -> list[Form]:
    """Return the shapes and dtypes of the operands, and for bytes those of the numbers that they hold."""
    types = [operand if isinstance(operand, ShapedArray) else jax.typeof(operand) for operand in operands]
    forms = [(tuple(own.shape), np.dtype(own.dtype)) for own in types]
    for k in raw:
        shape, dtype = derivative.operands[k]
        forms[k] = forms[k][0][:-1] + shape, dtype
    return forms


def _results(derivative: Derivative, operands: Sequence[Form]) -> list[Form]:
    batch = derivative.batch_of([shape for shape, _ in operands])
    return [(batch + shape, dtype) for shape, dtype in derivative.results([dtype for _, dtype in operands])]


def _abstract(*operands: ShapedArray, derivative: Derivative, raw: Raw) -> list[ShapedArray]:
    """The results are on the mesh of the operands, and inside a `shard_map` they vary as those do."""
    like = max(operands, key=lambda operand: operand.sharding.mesh.size)
    whole = like.sharding.update(spec=PartitionSpec())
    forms = _results(derivative, _forms(derivative, raw, operands))
    return [like.update(shape, dtype, weak_type=False, sharding=whole) for shape, dtype in forms]


def _eager(*operands: Array, derivative: Derivative, raw: Raw) -> list[Array]:
    arrays = [
        np.asarray(operand).view(dtype).reshape(shape) if k in raw else np.asarray(operand, dtype)
        for k, (operand, (shape, dtype)) in enumerate(zip(operands, _forms(derivative, raw, operands)))
    ]
    results = derivative(arrays)
    # A result goes where JAX would have computed it: to the device that an operand is committed to.
    homes = [operand.devices() for operand in operands if isinstance(operand, Array) and operand.committed]
    device = next(iter(homes[0])) if homes and len(homes[0]) == 1 else None
    return [jax.device_put(result, device) for result in results]


def _jvp(
    operands: Sequence[Array], tangents: Sequence[Array | ad.Zero], *, derivative: Derivative, raw: Raw
) -> tuple[Sequence[Array], list[object]]:
    bridge = Bridge(raw)
    given = [
        None if isinstance(t, ad.Zero) or jax.typeof(t).dtype == jax.dtypes.float0 else t for t in tangents
    ]
    fused = with_gradient(derivative, [k for k, tangent in enumerate(given) if tangent is not None])
    results = bridge.apply(fused, operands)
    own = Rules(bridge, fused, operands, fused.gradient_in(results))
    if fused is not derivative:  # whose gradient the caller has not asked for, and so has no tangent
        results, found = results[: len(derivative.dtypes)], own.tangents_of_outputs(given)
    else:
        found = own.jvp(given)
    return results, [
        ad.Zero(jax.typeof(result).to_tangent_aval()) if tangent is None else tangent
        for result, tangent in zip(results, found)
    ]


def _transpose(
    cotangents: Sequence[Array | ad.Zero], *operands: Array, derivative: Derivative, raw: Raw
) -> list[Array | None]:
    wanted = [k for k, operand in enumerate(operands) if ad.is_undefined_primal(operand)]
    if wanted[0] < derivative.n_leaves:
        raise InputError(
            "JAX asks for the transpose of a preparation, but cannot know that it is linear. If it is, pass "
            "its derivative, which JAX can transpose: jax.linearize(prep, x)[1]."
        )
    given = [None if isinstance(cotangent, ad.Zero) else cotangent for cotangent in cotangents]
    found: list[Array | None] = [None] * len(operands)
    for k, cotangent in Rules(Bridge(raw), derivative, operands).vjp(given, wanted).items():
        form = operands[k].aval
        spread = [axis for axis, n in enumerate(form.shape) if n != cotangent.shape[axis]]
        found[k] = (cotangent.sum(spread, keepdims=True) if spread else cotangent).astype(form.dtype)
    return found


def _batch(
    operands: Sequence[Array], axes: Sequence[int | None], *, derivative: Derivative, raw: Raw
) -> tuple[Sequence[Array], list[int]]:
    moved = [
        jnp.expand_dims(a, 0) if axis is None else jnp.moveaxis(a, axis, 0) for a, axis in zip(operands, axes)
    ]
    results = Bridge(raw).apply(derivative, moved)
    return results, [0] * len(results)


def _call_back(*operands: Array, derivative: Derivative, raw: Raw) -> list[Array]:
    forms = _forms(derivative, raw, operands)
    return call_back(site.reentrant(derivative.in_batch), operands, forms, _results(derivative, forms))


def _lower(
    context: mlir.LoweringRuleContext,
    *operands: mlir.ir.Value[mlir.ir.Type],
    derivative: Derivative,
    raw: Raw,
    on_cpu: bool,
) -> site.Lowered:
    with jax.core.eval_context():
        derivative.prepare()
        forms = _forms(derivative, raw, cast("Sequence[ShapedArray]", context.avals_in))
        direct = site.lowering(context, derivative, forms) if on_cpu else None
    if direct:
        return direct(*operands)
    lower: Callable[..., site.Lowered] = mlir.lower_fun(_call_back, multiple_results=True)
    return lower(context, *operands, derivative=derivative, raw=raw)


_prepared = Primitive("diffiface")
_prepared.multiple_results = True
_prepared.def_impl(_eager)
_prepared.def_abstract_eval(_abstract)
ad.primitive_jvps[_prepared] = _jvp
ad.primitive_transposes[_prepared] = _transpose
batching.primitive_batchers[_prepared] = _batch
mlir.register_lowering(_prepared, partial(_lower, on_cpu=False))
mlir.register_lowering(_prepared, partial(_lower, on_cpu=True), platform="cpu")
