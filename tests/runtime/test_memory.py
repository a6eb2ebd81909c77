"""Nothing piles up over a long run, and what is dropped is freed."""

import gc
import sys
import weakref

import numpy as np
import psutil
import pytest
import scipy.sparse
from numpy.testing import assert_allclose

import diffiface as di
from agreement import guarded
from diffiface_tape import host, on_numpy

NAMES = ["tape", "jax", "torch", "autograd", "finite"]
X = np.array([0.3, 0.7, 1.1])


def growth(work, count):
    """In Python's blocks of memory, after as many turns to fill the caches."""
    blocks = []
    for turns in range(count), range(count, 2 * count):
        for k in turns:
            work(k)
        gc.collect()
        (getattr(sys, "_clear_internal_caches", None) or sys._clear_type_cache)()  # they keep names alive
        blocks.append(sys.getallocatedblocks())
    return blocks[1] - blocks[0]


@pytest.mark.parametrize("name", NAMES)
def test_calls(name):
    prep = di.prepare(lambda x, a: a * np.linalg.norm(np.sin(x)), X, 2.0, backend=name)
    strided, out = np.repeat(X, 2)[::2], np.empty(3)
    assert growth(lambda k: (prep.gradient(X, k / 2), prep.gradient(strided, 1.0, out=out)), 300) < 150


@pytest.mark.filterwarnings("ignore:The function is recorded again and again")
def test_calls_that_each_take_a_new_branch_or_setting():
    on_numpy._plans.clear()  # it is emptied when full, so its size would depend on the tests before
    branching = di.prepare(lambda x: np.sum(x**2) * guarded(x[0]), X)
    with_setting = di.prepare(lambda x, text: np.sum(x**2) * len(text), X, "")
    assert growth(lambda k: (branching.gradient(X + k), with_setting.gradient(X, str(k))), 300) < 300


def test_compiled_code_keeps_no_reference_when_a_step_raises():
    def step(x):
        if x[0] < 0:
            raise ZeroDivisionError
        return x * x

    square = di.custom_rule(step, vjp=lambda inputs, y, w: (2 * inputs[0] * w,))
    prep = di.prepare(lambda x: np.sum(square(2 * x) * x), X)
    bad, out = -X, np.empty(3)

    def work(_):
        prep.gradient(X, out=out)
        for x in bad, bad[::-1]:
            with pytest.raises(ZeroDivisionError):
                prep.gradient(x, out=out)

    def references():
        gc.collect()
        return [sys.getrefcount(value) for value in (X, bad, out)]

    before = references()
    assert growth(work, 200) < 100
    assert references() == before


def dropped(name, style):
    """Weak references to what a preparation held."""
    data, arg, matrix = np.arange(3.0), np.ones(3), scipy.sparse.csr_array(np.eye(3))
    scope = {"np": np, "data": data, "matrix": matrix}
    exec("def made(x, a):\n    y = np.zeros(3)\n    y[:] = matrix @ x\n    return y @ (data * a)", scope)
    scaled = di.custom_rule(lambda x: x * data, vjp=lambda inputs, y, w: (w * data,))
    f = {
        "closure": lambda x, a: np.sum(x * data * a),
        "exec": scope["made"],
        "rule": lambda x, a: np.sum(scaled(x) * a),
    }[style]
    assert_allclose(di.prepare(f, X, arg, backend=name).gradient(X, arg), data, atol=1e-8)
    return [weakref.ref(value) for value in (f, data, arg, matrix)]


@pytest.mark.parametrize("style", ["closure", "exec", "rule"])
@pytest.mark.parametrize("name", NAMES)
def test_a_dropped_preparation_frees_the_function_and_its_data(name, style):
    references = dropped(name, style)
    gc.collect(), gc.collect()  # the first makes JAX's caches let go
    assert [reference() is None for reference in references] == [True] * 4


def test_machine_code_and_what_made_it_are_freed():
    process = psutil.Process()

    @host.in_turn  # so that the loads share a thread, since qemu keeps 250 kB of each one that has ended
    def resident(count):
        for _ in range(count):
            host.load("define i64 @f(i64 %x) {\nret i64 %x\n}", host.target())
        return process.memory_info().rss

    assert -resident(20) + resident(150) < 3e6  # a pass manager alone has 100 kB


def test_dropped_preparations_do_not_wait_for_the_collector():
    """It counts objects and not bytes, so large arrays in cycles would pile up."""
    data, process = np.ones(500_000), psutil.Process()

    def resident(count):
        for _ in range(count):
            di.prepare(lambda x: np.sum(np.sin(x[0] * data)), X).gradient(X)
        return process.memory_info().rss

    gc.disable()
    try:
        assert -resident(4) + resident(16) < 8 * data.nbytes
    finally:
        gc.enable()
