"""The functions for a step that cannot or should not be recorded."""

from __future__ import annotations

import copy
import functools
import sys
from collections.abc import Callable
from typing import Any, TypeVar, cast

from ..errors import InputError, UntraceableError
from ..ir.core import BOOL, full
from ..ir.primitives import elementwise
from ..ir.primitives.external import external
from ..protocol import Backend, NotNative
from ..runtime import anchor, registry
from ..trace.recording import CURRENT
from ..trace.values import apply, apply_several, is_traced, recording_of, values_of
from ..trees import foreign
from .closures import frozen
from .delegated import Delegated
from .step import Ruled, Step, numbers_in

T = TypeVar("T")
F = TypeVar("F", bound=Callable[..., Any])


class _NativeArrays(UntraceableError, NotNative):
    """It may also be NumPy code that was tried as native code, because x is a tensor."""


def _library(value: Any) -> str | None:
    return "autograd" if type(value).__module__.startswith("autograd.") else foreign.library_of(value)


def _stopped(value: Any) -> Any:
    if is_traced(value):
        own = copy.copy(value.value)
        is_float = value.dtype.kind == "f"  # which may depend on x through conditions alone
        return apply(elementwise.stop_gradient, value, value=own) if is_float else value.copy("K")
    library = _library(value)
    if library == "torch":
        return value.detach()
    if library == "jax":
        return sys.modules["jax"].lax.stop_gradient(value)
    return sys.modules["autograd.tracer"].getval(value) if library else copy.copy(value)


def _place() -> tuple[Any, int]:
    """Where the user's code called the function that asks."""
    frame = sys._getframe(2)
    return frame.f_code, frame.f_lasti


def stop_gradient(value: T) -> T:
    """Return a copy of a value that counts as a constant, so that no derivative passes through it.

    `value` may be a number, an array or a structure of them. The copy may be used anywhere, even in compiled
    code that diffiface cannot follow.

    >>> import diffiface as di
    >>> di.gradient(lambda x: x * di.stop_gradient(x), 3.0)
    np.float64(3.0)
    """
    leaves, form = numbers_in(value)
    if (held := anchor.CURRENT.get()) and not any(map(is_traced, leaves)):
        leaves, form = held.first(_place(), lambda: (list(map(_stopped, leaves)), form))
    return cast(T, form.build(map(_stopped, leaves)))


def _require_taken(name: str) -> None:
    """Keep a step out of an arm that is only being tried, since no hook sees what it does."""
    if (recording := CURRENT.get()) and not recording.journal.is_taken:
        recording.abandon(f"calls {name}")


def _wrap(function: F, make: Callable[..., Step]) -> F:
    if not callable(function):
        raise InputError(f"The step must be a function, but it is a {type(function).__name__}.")
    name = getattr(function, "__name__", type(function).__name__)

    @functools.wraps(function, updated=())
    def call(*inputs: Any, **options: Any) -> Any:
        leaves, form = numbers_in(tuple([frozen(v) if callable(v) else v for v in inputs]))
        if library := next(filter(None, map(_library, leaves)), None):
            raise _NativeArrays(
                f"{name} was given arrays of {library}, and native code keeps its library's own derivatives. "
                "Write the surrounding function in NumPy, or use that library's custom rules."
            )
        traced = [leaf for leaf in leaves if is_traced(leaf) and not leaf.is_leftover()]
        by_name, names = numbers_in(options)
        what = f"passes a traced value to {name} by keyword and not by position"
        options = names.build(iter([v.plain(what) if is_traced(v) else copy.copy(v) for v in by_name]))
        step = make(name, function, form, leaves, options)
        values = list(map(copy.copy, values_of([leaves[k] for k in step.places])))
        if not traced:
            _require_taken(name)
            held = anchor.CURRENT.get()
            return step.plain(values, held and functools.partial(held.first, _place()))
        recording = recording_of(traced)
        try:
            with recording.paused(name):
                outputs = step(*values)
        except Exception:
            recording.cannot_guard()
            raise
        recording.guard(full((), True, BOOL))  # should the step raise later, the function runs again
        recording.checks.append(functools.partial(step.check, values, outputs, recording.site()))
        forms = tuple([(output.shape, output.dtype) for output in outputs])
        operands = [leaves[k] for k in step.places]
        return step.result(
            apply_several(lambda *nodes: external(step, nodes, forms), *operands, values=outputs)
        )

    return cast(F, call)


def custom_rule(
    step: F, *, jvp: Callable[..., Any] | None = None, vjp: Callable[..., Any] | None = None
) -> F:
    """Give one step of your function a derivative that you write yourself.

    diffiface does not look inside the step, so it may be compiled code. The step and its rules are called
    with plain NumPy values. One of the two rules is enough, and `vjp` is the faster for gradients. For second
    derivatives the rule itself is recorded, so it must then be NumPy code.

    Args:
        step: The function. Pass it values that depend on x by position, and not by keyword.
        jvp: A function `jvp(inputs, output, tangents)` that returns the step's Jacobian times the tangents.
            `inputs` and `tangents` are tuples with one entry for each positional argument.
        vjp: A function `vjp(inputs, output, cotangent)` that returns the cotangent times the step's Jacobian.
            It returns a tuple with one entry for each positional argument, where `None` stands for zero.

    Returns:
        A function to call in place of `step`.

    >>> import diffiface as di
    >>> from scipy.special import itstruve0, struve
    >>> integral = di.custom_rule(itstruve0, vjp=lambda inputs, output, w: (w * struve(0, inputs[0]),))
    >>> di.gradient(integral, 1.0).round(6)
    np.float64(0.568657)
    """
    if not (jvp or vjp) or not all(rule is None or callable(rule) for rule in (jvp, vjp)):
        raise InputError("custom_rule needs a function as jvp=, as vjp=, or as both.")
    return _wrap(step, functools.partial(Ruled, jvp, vjp))


def differentiate_with(step: F, backend: str | Backend) -> F:
    """Have another backend differentiate one step of your function.

    The usual use is `"finite"`, for compiled code that diffiface cannot follow. The rest of the function is
    still differentiated exactly.

    Args:
        step: The function. Pass it values that depend on x by position, and not by keyword.
        backend: The backend for the step, such as `"finite"`, or `"torch"` for a PyTorch module.

    Returns:
        A function to call in place of `step`.

    >>> import diffiface as di
    >>> from scipy.special import struve
    >>> wave = di.differentiate_with(lambda z: struve(0, z), "finite")
    >>> di.gradient(wave, 0.0).round(6)
    np.float64(0.63662)
    """
    if isinstance(chosen := registry.resolve(backend), registry.Fastest):
        raise InputError("'fastest' is a choice that prepare makes. Name the backend that the step needs.")
    return _wrap(step, functools.partial(Delegated, chosen))
