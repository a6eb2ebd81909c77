"""Programs as C functions, called as compiled code calls them: on pointers, and without the GIL."""

import ctypes
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_allclose

import diffiface as di
from diffiface.backend_kit.deriving import INTERRUPTED, RAISED
from diffiface.ir.core import INT, Program
from diffiface.ir.primitives.elementwise import cast
from diffiface.trace import Recorder, invoke
from diffiface_tape import host

TAPE = di.backend("tape")


def compiled(f, example):
    """Return a function that gives the status, which is 1 if the guards hold, and the result."""
    program = Recorder(lambda x: (invoke(f, x), None), [("f", f)], 1, 1)([example]).real
    y, holds = program.outputs
    code = TAPE.c_function(Program(program.inputs, (y, cast(holds, INT))))

    def call(x):
        result = np.empty(y.shape, y.dtype)
        table = (ctypes.c_void_p * 2)(x.ctypes.data, result.ctypes.data)
        return ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_void_p)(code.address)(table), result

    return call


def test_threads_each_get_scratch_memory():
    def f(x):
        return np.sum(np.cumsum(np.sin(x))[::-1] * np.linalg.eigvalsh(np.outer(x[:20], x[:20]))[-1])

    points = np.random.default_rng(0).uniform(size=(40, 20_000))
    with ThreadPoolExecutor(4) as pool:
        found = list(pool.map(compiled(f, points[0]), points))
    assert_allclose(found, [(1, f(x)) for x in points])


@pytest.mark.parametrize(("error", "status"), [(ValueError, RAISED), (KeyboardInterrupt, INTERRUPTED)])
def test_an_exception_in_a_step_becomes_a_status(error, status):
    def step(x):
        if x[0] < 0:
            raise error
        return 2 * x

    call = compiled(di.custom_rule(step, jvp=lambda inputs, output, tangents: 2 * tangents[0]), np.ones(3))
    assert call(-np.ones(3))[0] == status
    assert_allclose(np.hstack(call(np.arange(3.0))), [1, 0, 2, 4])


def test_assembled_code_can_count_subnormal_numbers_and_put_the_mode_back():
    text = """
    define internal void @halve(ptr %place) noinline {
      %x = load volatile double, ptr %place
      %half = fmul double %x, 0.5
      store volatile double %half, ptr %place
      ret void
    }
    define void @halve_both(ptr %first, ptr %second, i64 %flushing) {
      %own = call i64 @use_ieee()
      call void @restore_mode(i64 %flushing)
      %callers = call i64 @use_ieee()
      call void @halve(ptr %first)
      call void @restore_mode(i64 %callers)
      call void @halve(ptr %second)
      call void @restore_mode(i64 %own)
      ret void
    }
    """
    code, numbers = TAPE.assembled(text, "halve_both"), np.full(2, 2e-310)
    halve_both = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_int64)(code.address)
    flushing = 1 << 24 if host.is_arm(host.target().triple) else 0x9FC0
    halve_both(numbers.ctypes.data, numbers[1:].ctypes.data, flushing)
    assert numbers.tolist() == [2e-310 / 2, 0]
