"""One call of the handler in a function that XLA compiles, and the part of it that takes Python."""

# mypy: allow-untyped-calls

from __future__ import annotations

import ctypes
import functools
import math
import sys
import traceback
from collections import deque
from collections.abc import Callable, Sequence
from typing import TypeAlias

import jax
import numpy as np
from jax.interpreters import mlir

from diffiface._util.memory import bytes_at
from diffiface.bridge.derivative import CHANGED, Derivative, write
from diffiface.bridge.dispatch import Dispatch
from diffiface.errors import InputError
from diffiface.protocol import Form

from .handler import RUNS, TARGET, Fields, is_registered

#: The results of an operation in the module that XLA compiles.
Lowered: TypeAlias = "Sequence[mlir.ir.Value[mlir.ir.Type] | Sequence[mlir.ir.Value[mlir.ir.Type]]]"

Arrays: TypeAlias = Sequence[np.ndarray]

_PYTHON = ctypes.CFUNCTYPE(None, ctypes.POINTER(ctypes.c_size_t), ctypes.POINTER(ctypes.c_void_p))


def _offsets(batch: tuple[int, ...], forms: Sequence[Form]) -> np.ndarray:
    """Return where each member of a batch lies in each array, in bytes."""
    columns = []
    for shape, dtype in forms:
        own, size = shape[: len(batch)], math.prod(shape[len(batch) :]) * dtype.itemsize
        columns.append(
            np.broadcast_to(size * np.arange(math.prod(own), dtype=np.int64).reshape(own), batch).ravel()
        )
    return np.stack(columns, 1)


def _array_at(address: int, form: Form) -> np.ndarray:
    shape, dtype = form
    return bytes_at(address, math.prod(shape) * dtype.itemsize).view(dtype).reshape(shape)


@functools.cache
def _own_device() -> jax.Device | None:
    """Return a CPU of a client of our own. Only a private name makes one."""
    make = getattr(sys.modules.get("jaxlib.xla_client"), "make_cpu_client", None)
    return make(asynchronous=False).devices()[0] if make else None


def reentrant(function: Callable[[Arrays], Arrays]) -> Callable[[Arrays], Arrays]:
    """Let a function that compiled code calls compute with JAX itself.

    XLA queues only so many runs on a device. Once the caller has filled that queue, any further run waits for
    the one that has asked for it.
    """

    def call(operands: Arrays) -> Arrays:
        with jax.core.eval_context(), jax.default_device(_own_device()):
            return function(operands)

    return call


def _visit(
    served: Dispatch,
    messages: deque[object],
    table: ctypes._Pointer[ctypes.c_size_t],
    message: ctypes._Pointer[ctypes.c_void_p],
) -> None:
    """Do for the handler what takes Python. An exception would be swallowed, so its text is handed back."""
    try:
        if table:
            arrays = [_array_at(table[k], form) for k, form in enumerate(served.operands + served.results)]
            # The function may keep its inputs, and XLA's memory does not last.
            operands = [array.copy() for array in arrays[: len(served.operands)]]
            serve = served.serve if served.has_machine_code else reentrant(served.serve)
            write(serve(operands), arrays[len(operands) :])
        else:
            served.begin_run()
        message[0] = None
    except KeyboardInterrupt:  # for which the handler has left its own message
        pass
    except BaseException as error:
        text = ctypes.create_string_buffer(_text_of(error).encode(errors="backslashreplace"))
        messages.append(text)  # XLA copies it only after this has returned
        message[0] = ctypes.addressof(text)


def _text_of(error: BaseException) -> str:
    """Return the exception, and then the lines of the user's code that have led to it."""
    lines = traceback.walk_tb(error.__traceback__)
    own = [
        (frame, n) for frame, n in lines if not str(frame.f_globals.get("__name__")).startswith("diffiface")
    ]
    place = traceback.StackSummary.extract(iter(own)).format()
    return "".join([*traceback.format_exception_only(error), *place]).rstrip()


class _Site:
    """One call in a compiled function, which keeps this alive, and with it all that the handler reads."""

    def __init__(self, derivative: Derivative, operands: Sequence[Form]) -> None:
        self.derivative = derivative
        served = Dispatch.of(derivative, [dtype for _, dtype in operands])
        batch = derivative.batch_of([shape for shape, _ in operands])
        offsets = _offsets(batch, [*operands, *[(batch + shape, dtype) for shape, dtype in served.results]])
        python = _PYTHON(functools.partial(_visit, served, deque(maxlen=64)))
        runs = np.arange(1, RUNS + 1, dtype=np.int64)  # none of which is in its own slot
        fields = Fields(
            state=served.state.ctypes.data,
            python=ctypes.cast(python, ctypes.c_void_p).value or 0,
            offsets=offsets.ctypes.data,
            end=offsets.ctypes.data + offsets.nbytes,
            runs=runs.ctypes.data,
        )
        self.fields = np.array(fields, np.uint64)
        self._owned = served, offsets, python, runs

    def __call__(self) -> None:
        """JAX takes only what can be called for a callback."""


def lowering(
    context: mlir.LoweringRuleContext, derivative: Derivative, operands: Sequence[Form]
) -> Callable[..., Lowered] | None:
    """Return what makes the call from its operands, if the handler can be had."""
    if not is_registered():
        return None
    sites = [site for site in context.module_context.host_callbacks if isinstance(site, _Site)]
    for other in [site.derivative for site in sites]:
        if other.engines is derivative.engines and other.captured is not derivative.captured:
            name = other.captured.changed() or derivative.captured.changed()
            raise InputError(f"{name or 'Data that the function captures'} {CHANGED}")
    site = _Site(derivative, operands)
    # A callback lives as long as the compiled function or any run of it does. It also keeps JAX from storing
    # that function for another process, in which the address would mean nothing.
    context.module_context.add_host_callback(site)
    return functools.partial(jax.ffi.ffi_lowering(TARGET), context, site=np.uint64(site.fields.ctypes.data))
