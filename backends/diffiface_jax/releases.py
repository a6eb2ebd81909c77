"""Working round the faults of particular releases of JAX."""

from __future__ import annotations

import functools

import jax

# On the CPU these releases fuse a sum with the product before it, and silently get it wrong beyond a few
# thousand rows. So only single products may go to the library that does that.
_OPTIONS = (
    {"xla_cpu_experimental_ynn_fusion_type": "LIBRARY_FUSION_TYPE_INDIVIDUAL_DOT"}
    if (0, 10, 2) <= jax.__version_info__ < (0, 12)
    else None
)

jit = functools.partial(jax.jit, compiler_options=_OPTIONS)
