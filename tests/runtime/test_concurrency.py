"""Many threads share a preparation, or prepare at once, and a fork among them is harmless."""

import gc
import math
import os
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import autograd
import autograd.numpy as anp
import numpy as np
import pytest
from numpy.testing import assert_allclose

import diffiface as di
import optional

jax = optional.library("jax")
jnp = optional.library("jax.numpy")
torch = optional.library("torch")

NAMES = ["tape", "jax", "torch", "autograd", "finite"]
THREADS, ROUNDS = 4, int(os.environ.get("ROUNDS", "4"))
X = np.array([0.3, 0.7, 1.1])


def together(work, rounds=ROUNDS):
    """`work(x, turn)` in every thread, each time with another x."""
    start = threading.Barrier(THREADS)

    def run(seed):
        start.wait()
        for turn, x in enumerate(np.random.default_rng(seed).uniform(0.5, 1.5, (rounds, 3))):
            work(x, turn)

    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-6)
    try:
        with ThreadPoolExecutor(THREADS) as pool:
            list(pool.map(run, range(THREADS)))
    finally:
        sys.setswitchinterval(interval)


def close(found, expected):
    assert_allclose(found.toarray() if hasattr(found, "toarray") else found, expected, rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize("name", NAMES)
def test_every_operator(name):
    ops = ["gradient", "hessian", "hvp", "hessian_operator"]
    scalar = di.prepare(lambda x, a: a * np.sum(x**3), X, 1.0, backend=name, ops=ops)
    vector = di.prepare(np.sin, X, backend=name, ops=["jacobian", "jvp", "vjp", "linearize"])
    sparse = di.prepare(np.sin, X, backend=name, ops="jacobian", sparse=np.eye(3))
    curve = di.prepare(np.sin, 1.0, backend=name, ops=["derivative", "second_derivative"])
    shared = vector.linearize(X)[1], scalar.hessian_operator(X, 1.0)[1]

    def work(x, _):
        a, v, out = float(x[0]), x[::-1], np.empty(3)
        scalar.gradient(v, a, out=out)
        close(out, 3 * a * v**2)
        close(scalar.hessian(x, a), np.diag(6 * a * x))
        close(scalar.hvp(x, v, a), 6 * a * x * v)
        for matrix in vector.jacobian(x), sparse.jacobian(x), vector.linearize(x)[1] @ np.eye(3):
            close(matrix, np.diag(np.cos(x)))
        close([vector.jvp(x, v), vector.vjp(x, v)], [np.cos(x) * v] * 2)
        close([shared[0] @ x, shared[0].T @ x, shared[1] @ x], [np.cos(X) * x, np.cos(X) * x, 6 * X * x])
        close([curve.derivative(a), curve.second_derivative(a)], [np.cos(a), -np.sin(a)])

    together(work)
    assert not jax.enable_x64.value


@pytest.mark.parametrize("name", NAMES)
def test_rules_and_handed_steps(name):
    cube = di.custom_rule(lambda x: x**3, vjp=lambda inputs, y, w: (3 * inputs[0] ** 2 * w,))
    handed = di.differentiate_with(np.sin, "autograd")

    def f(x):
        return np.sum(cube(x) + handed(x) + x * di.stop_gradient(x))

    prep = di.prepare(f, X, backend=name)
    together(lambda x, _: close(prep.gradient(x), 3 * x**2 + np.cos(x) + x))


@pytest.mark.parametrize("name", NAMES)
def test_new_branches_settings_and_shapes(name):
    prep = di.prepare(lambda x, n: np.sum(x**n) * int(2 * x[0]), X, 2, backend=name, strict=False)

    def work(x, turn):
        x, n = x[: 3 - turn % 2], 2 + turn % 2
        for _ in range(3):  # recorded, compiled, and reused
            close(prep.gradient(x, n), n * x ** (n - 1) * int(2 * x[0]))

    together(work, ROUNDS // 2)


@pytest.mark.parametrize(("name", "library"), [("jax", jnp), ("torch", torch), ("autograd", anp)])
def test_native_code(name, library):
    prep = di.prepare(lambda x: library.sum(library.sin(x)), X, backend=name, ops=["jvp", "hvp"])

    def work(x, _):
        close(prep.jvp(x, x), np.cos(x) @ x)
        close(prep.hvp(x, x), -np.sin(x) * x)

    together(work, 10 * ROUNDS)


def test_autograd_keeps_its_levels_apart_when_another_thread_finishes():
    entered, inside, left = threading.Event(), threading.Event(), threading.Event()
    native = di.backend("autograd", native=True)

    def first(x):
        entered.set(), inside.wait(60)
        return x * x

    def second(x):
        inside.set(), left.wait(60)
        return x * autograd.grad(lambda y: x * y * y)(2.0)

    with ThreadPoolExecutor(1) as pool:
        pool.submit(di.gradient, first, 1.0, backend=native).add_done_callback(lambda _: left.set())
        entered.wait(60)
        assert di.gradient(second, 3.0, backend=native) == 24


def test_threads_take_turns_with_the_forward_mode_of_torch():
    class Doubled(torch.autograd.Function):
        forward = jvp = staticmethod(lambda context, x: 2 * x)

    prep = di.prepare(lambda x: Doubled.apply(torch.sin(x)), X, backend="torch", ops="jvp")
    together(lambda x, _: close(prep.jvp(x, x), 2 * np.cos(x) * x), 20 * ROUNDS)


def test_threads_prepare_code_that_converts_while_others_call():
    sine, zeros = math.sin, np.zeros

    def f(x):
        buffer = np.zeros(2)
        buffer[0], buffer[1] = sine(x[0]), math.exp(float(x[1]))
        return buffer.sum() * x[2]

    shared = di.prepare(f, X)

    def work(x, _):
        expected = [np.cos(x[0]) * x[2], np.exp(x[1]) * x[2], np.sin(x[0]) + np.exp(x[1])]
        close(di.prepare(f, x).gradient(x), expected)
        for _ in range(20):
            close(shared.gradient(x), expected)
            assert np.zeros is zeros and type(np.zeros(2)) is np.ndarray

    together(work)
    assert sine is math.sin and type(np) is type(sys) and "float" not in globals()


def test_eight_threads_share_the_spare_memory_of_one_program():
    """Without a GIL, one thread can take the last spare block just as another reaches for it."""
    prep = di.prepare(lambda x: np.sum(x * x), X)
    calls = 2000 if getattr(sys, "_is_gil_enabled", lambda: True)() else 200_000

    def work(x):
        return all(prep.gradient(x)[0] == 2 * x[0] for _ in range(calls))

    with ThreadPoolExecutor(8) as pool:
        assert all(pool.map(work, np.random.default_rng(0).random((8, 3))))


def fresh(script):
    found = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, timeout=300)
    assert (found.returncode, found.stdout) == (0, "done\n"), found.stderr


def test_first_imports_race():
    fresh("""
import math, sys
from concurrent.futures import ThreadPoolExecutor
import numpy as np, scipy.linalg, scipy.sparse, scipy.special
import diffiface as di

def buffered(x):
    y = np.zeros(2)
    y[0], y[1] = math.sin(x[0]), scipy.special.expit(x[1])
    return y

x = np.array([0.0, 0.0])
cases = [
    (buffered, {}, [1, 0.25]),
    (buffered, {"sparse": True}, [1, 0.25]),
    (buffered, {"backend": "autograd"}, [1, 0.25]),
    (np.sin, {"backend": "finite"}, [1, 1]),
    (lambda x: scipy.linalg.solve(2 * np.eye(2), x), {}, [0.5, 0.5]),
    (lambda x: scipy.sparse.eye_array(2) @ x, {"sparse": True}, [1, 1]),
]

def work(f, options, diagonal):
    assert np.allclose(di.prepare(f, x, ops="jacobian", **options).jacobian(x).diagonal(), diagonal)

sys.setswitchinterval(1e-6)
with ThreadPoolExecutor(len(cases)) as pool:
    list(pool.map(work, *zip(*cases)))
print("done")
""")


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_fork_while_other_threads_record_and_compile():
    fresh("""
import gc, math, os, signal, sys, threading, time
import numpy as np
import diffiface as di
from diffiface._util import collector

def f(x):
    y = np.zeros(1)
    y[0] = math.sin(x[0])
    return y[0]

def waiting(x):
    y = f(x)
    inside.set(), stop.wait()
    return y

def busy():
    while not stop.is_set():
        di.prepare(f, x)

x, inside, stop, collector.LONG = np.zeros(1), threading.Event(), threading.Event(), 1
di.prepare(f, x)
threading.Thread(target=di.prepare, args=(waiting, x)).start()
inside.wait()
threading.Thread(target=busy).start()
sys.setswitchinterval(1e-6)
try:
    for delay in np.linspace(0, 0.03, 8):
        time.sleep(delay)
        if not (child := os.fork()):
            signal.alarm(100)
            os._exit(not (gc.isenabled() and di.prepare(f, x).gradient(x) == 1))
        assert os.waitpid(child, 0)[1] == 0
finally:
    stop.set()
print("done")
""")


def test_a_long_kernel_lets_other_threads_run():
    """With so long an interval, the other thread runs only when this one gives the lock up."""
    x = np.linspace(0, 1, 500_000)
    prep = di.prepare(lambda x: np.sum(np.sin(x)), x, backend=di.backend("tape", threads=1), ops="value")
    go, ran = threading.Event(), threading.Event()
    other, interval = threading.Thread(target=lambda: (go.wait(), ran.set())), sys.getswitchinterval()
    gc.collect()
    sys.setswitchinterval(1000)
    try:
        other.start()
        go.set()
        assert any(prep.value(x) and ran.is_set() for _ in range(5000))
    finally:
        sys.setswitchinterval(interval)
        other.join()
