"""Calling a function on tracers, and making a program of what it did."""

from __future__ import annotations

import sys
import traceback
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np

from ..errors import DiffifaceError, UntraceableError
from ..ir.core import BOOL, FLOAT64, Node, Program, full, placeholder
from ..ir.elementwise import cast, logical_and
from .recording import WAY_OUT, NativeCode, Recording, Unsupported
from .tracer import ArrayTracer, ForeignAttribute, Tracer
from .values import is_traced, lift, trace

_known_to_jax = False


@dataclass(frozen=True)
class Trace:
    """One path through a function."""

    #: Its last output tells whether the path holds for the inputs.
    program: Program
    #: The last thing that the function returned, which is not an array.
    note: Any
    #: What the function saw, by node.
    values: dict[Node, Any]
    guarded: bool
    #: Tells paths apart, or is `None` for one that is good for this call only.
    path: int | None


def private(leaf: Any) -> Any:
    """A leaf that the function may write into."""
    return leaf.copy("C") if type(leaf) is np.ndarray else leaf


def _introduce_to_jax() -> bool:
    """Make JAX's functions signal native code when they get a tracer. Tells whether that is news."""
    global _known_to_jax
    if _known_to_jax or not hasattr(sys.modules.get("jax"), "tree_util"):
        return False
    _known_to_jax = True
    for kind in Tracer, ArrayTracer:
        sys.modules["jax"].tree_util.register_pytree_node(kind, kind.__jax_array__, kind.__jax_array__)
    return True


def _native_library(error: Exception) -> str | None:
    """The library that an exception shows the function to be written for."""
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


def _explain(error: Exception, call: Callable[..., Any], leaves: Sequence[Any]) -> None:
    """Raise something better than `error`, unless a plain call fails too and it is the function's own."""
    if library := _native_library(error):
        raise NativeCode(library, None) from None
    if isinstance(error, DiffifaceError) or not isinstance(error, TypeError | AttributeError | Unsupported):
        return
    try:
        call(*map(private, leaves))
    except Exception:
        return
    frames = traceback.extract_tb(error.__traceback__)
    line = next(
        (f for f in frames[::-1] if "-packages" not in f.filename and "diffiface" not in f.filename),
        frames[-1],
    )
    raise UntraceableError(
        f"{line.filename}:{line.lineno} works on plain arrays, but fails on traced ones "
        f"({type(error).__name__}: {error}). {WAY_OUT}"
    ) from error


def record(call: Callable[..., Sequence[Any]], leaves: Sequence[Any], n_x: int, n_y: int) -> Trace:
    """Record `call(*leaves)`, which returns arrays and then a note. The first `n_y` arrays become floats."""
    _introduce_to_jax()
    recording = Recording()
    recording.root = sys._getframe()
    inputs = tuple(placeholder(np.shape(leaf), getattr(leaf, "dtype", FLOAT64)) for leaf in leaves)
    try:
        tracers = [
            trace(recording, node, np.ascontiguousarray(leaf) if node.shape else leaf, k < n_x)
            for k, (node, leaf) in enumerate(zip(inputs, leaves))
        ]
        *results, note = call(*tracers)
        outputs = [
            lift(recording, result if is_traced(result) else np.array(result)).node for result in results
        ]
    except Exception as error:
        if recording.failure is None and _introduce_to_jax():  # the function has just imported it
            return record(call, leaves, n_x, n_y)
        if recording.failure is None:
            _explain(error, call, leaves)
        if recording.failure is None or recording.failure is error:
            raise
        raise recording.failure from None
    finally:
        recording.close()
    if recording.failure:
        raise recording.failure
    for lent, value, site in recording.lent:
        if lent.tobytes() != value.tobytes():
            raise UntraceableError(
                f"{site} hands a traced array to code that writes into it, which cannot be followed. "
                "Hand over np.array(a), and go on with that copy."
            )
    outputs[:n_y] = [y if y.dtype.kind == "f" else cast(y, FLOAT64) for y in outputs[:n_y]]
    holds = reduce(logical_and, recording.guards) if recording.guards else full((), True, BOOL)
    values, recording.values = recording.values, {}  # a tracer that was kept must not keep them all
    path = None if recording.volatile else recording.path
    return Trace(Program(inputs, (*outputs, holds)), note, values, bool(recording.guards), path)
