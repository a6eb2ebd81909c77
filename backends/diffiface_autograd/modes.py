"""Autograd's forward and reverse mode, on flat functions."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from autograd.builtins import tuple as traced_tuple
from autograd.core import JVPNode, VJPNode, backward_pass
from autograd.tracer import getval, isbox, new_box, trace_stack

from diffiface.backend_kit import calculus
from diffiface.backend_kit.calculus import Arrays, Flat, Linear, UnsupportedError
from diffiface.errors import BackendError, DiffifaceError

_ROOM = 2**12  # levels


class Calculus(calculus.Calculus):
    def pullback(self, f: Flat, x: Arrays, n: int) -> tuple[Linear, Arrays]:
        def call(box: Any) -> tuple[Arrays, Any]:
            outputs = f(box) if len(x) == 1 else f(*[box[k] for k in range(len(x))])
            ys = [y for y in outputs[:n] if isbox(y) and y._trace == box._trace]
            return outputs, traced_tuple(ys) if len(ys) > 1 else ys[0] if ys else None

        # A lone array goes without a tuple, which is faster.
        start = x[0] if len(x) == 1 else traced_tuple(x) if any(map(isbox, x)) else tuple(x)
        (outputs, end), level = _traced(call, [start], [VJPNode.new_root()])
        live = [isbox(y) and y._trace == level for y in outputs]

        def pull(seeds: Arrays, again: bool) -> Arrays:
            if end is None:
                return list(map(_zeros, x))
            weights = [_like(w, y) for w, y, used in zip(seeds, outputs, live) if used]
            try:
                found = backward_pass(traced_tuple(weights) if len(weights) > 1 else weights[0], end._node)
            except (TypeError, ValueError, AttributeError) as error:
                if not (again and self.native) or isinstance(error, DiffifaceError):
                    raise
                raise UnsupportedError("autograd", f"a rule cannot be differentiated: {error}") from error
            return [_like(found, x[0])] if len(x) == 1 else [_like(found[k], a) for k, a in enumerate(x)]

        return self.linear(pull, len(x)), [y._value if used else y for y, used in zip(outputs, live)]

    def jvp(self, f: Flat, x: Arrays, n: int, tangents: Arrays) -> Arrays:
        outputs, level = _traced(f, x, [JVPNode.new_root(_like(v, a)) for v, a in zip(tangents, x)])
        live = [isbox(y) and y._trace == level for y in outputs]
        found = [_like(y._node.g, y) if used else _zeros(y) for y, used in zip(outputs[:n], live)]
        return *found, *[y._value if used else y for y, used in zip(outputs, live)]

    def ones(self, like: Any) -> Any:
        like = getval(like)
        return np.float64(1) if type(like) is np.float64 else np.ones(np.shape(like), _dtype(like))[()]

    def stack(self, rows: Arrays) -> Any:
        return np.array(rows)


def _traced(f: Callable[..., Any], x: Arrays, roots: Arrays) -> tuple[Any, int]:
    """`f` on new boxes, and their level.

    All threads share autograd's count of levels, and one that lowered it could give an inner derivative the
    level of an outer one. So only the highest lowers it, and there is room around for autograd's own traces.
    """
    top = trace_stack.top = trace_stack.top + 2 * _ROOM
    level = top - _ROOM
    try:
        return f(*[new_box(a, level, root) for a, root in zip(x, roots)]), level
    except NotImplementedError as error:
        if not str(error).startswith(("JVP of", "VJP of")):
            raise
        raise MissingRuleError("autograd", error) from error
    finally:
        if trace_stack.top == top:
            trace_stack.top = top - 2 * _ROOM


class MissingRuleError(UnsupportedError, NotImplementedError):
    """It is still what users of autograd expect."""


def _dtype(like: Any) -> Any:
    dtype = np.result_type(like)
    return dtype if dtype.kind == "f" else np.dtype(float)


def _zeros(like: Any) -> Any:
    like = getval(like)
    return np.zeros(np.shape(like), _dtype(like))[()]


def _like(derivative: Any, like: Any) -> Any:
    """Autograd's rules often leave float32, and some do not undo broadcasting."""
    found, like = getval(derivative), getval(like)
    if type(found) is type(like) is np.float64:
        return derivative
    found, like = np.asarray(found), np.asarray(like)
    if found.shape != like.shape:
        raise BackendError(
            f"autograd gives a derivative of shape {found.shape} for an array of shape {like.shape}. "
            "Broadcast the arguments of anp.where to one shape first, and check custom rules."
        )
    if not isbox(derivative):
        return found.astype(like.dtype, copy=False)[()]
    return derivative if found.dtype == like.dtype else derivative.astype(like.dtype)
