"""Recognising code that is written for JAX, torch or autograd, which those libraries then differentiate."""

from __future__ import annotations

import sys
import traceback
from contextlib import suppress

from .tracer import ArrayTracer, ForeignAttribute, Tracer

_known_to_jax = False


def introduce_to_jax() -> None:
    """Make JAX's functions signal native code when they get a tracer."""
    global _known_to_jax
    if not _known_to_jax and (trees := getattr(sys.modules.get("jax"), "tree_util", None)):
        for kind in Tracer, ArrayTracer:
            with suppress(ValueError):  # another thread was first
                trees.register_pytree_node(kind, kind.__jax_array__, kind.__jax_array__)
        _known_to_jax = True


def native_library(error: Exception) -> str | None:
    """Return the library that an exception shows the function to be written for."""
    if isinstance(error, ForeignAttribute):
        return error.library or None
    if isinstance(error, ValueError) and "__jax_array__" in str(error):
        return "jax"
    if isinstance(error, TypeError | ValueError):
        *_, (frame, _) = traceback.walk_tb(error.__traceback__)
        package = frame.f_globals.get("__name__", "").partition(".")[0]
        if package in ("torch", "jax", "autograd"):
            return str(package)
    return None
