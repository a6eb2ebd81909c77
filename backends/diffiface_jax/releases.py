"""Working round the faults and the differences of particular releases of JAX."""

# mypy: allow-untyped-calls

from __future__ import annotations

import functools
from typing import cast

import jax

# On the CPU these releases fuse a sum with the product before it, and silently get it wrong beyond a few
# thousand rows. So only single products may go to the library that does that.
_OPTIONS = (
    {"xla_cpu_experimental_ynn_fusion_type": "LIBRARY_FUSION_TYPE_INDIVIDUAL_DOT"}
    if (0, 10, 2) <= jax.__version_info__ < (0, 12)
    else None
)

jit = functools.partial(jax.jit, compiler_options=_OPTIONS)


def varying_axes(form: jax.core.ShapedArray) -> frozenset[str]:
    """Return the axes of a `shard_map` along which a value differs between devices."""
    return frozenset(form.mat.varying if hasattr(form, "mat") else form.vma)  # type: ignore[attr-defined]


def as_varying(array: jax.Array, axes: frozenset[str]) -> jax.Array:
    if not (missing := tuple(axes - varying_axes(jax.typeof(array)))):
        return array
    if hasattr(jax.lax, "pcast"):
        return cast(jax.Array, jax.lax.pcast(array, missing, to="varying"))
    return cast(jax.Array, jax.lax.pvary(array, missing))  # type: ignore[attr-defined]
