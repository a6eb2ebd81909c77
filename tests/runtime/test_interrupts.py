"""Ctrl-C, at any moment, comes through and leaves everything as it was."""

import contextvars
import dis
import gc
import math
import os
import signal
import sys
import threading
from math import cos

import numpy as np
import pytest
from autograd.tracer import trace_stack
from numpy.testing import assert_allclose

import diffiface as di
import optional
from agreement import guarded
from diffiface._util import collector

jax = optional.library("jax")
torch = optional.library("torch")
forward_ad = optional.library("torch.autograd.forward_ad")

# Python reports an interrupt that lands in a finaliser. The tests assert that it is raised all the same.
pytestmark = pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")

#: How many moments are tried in each case. A long run can ask for more.
MOMENTS = int(os.environ.get("INTERRUPTS", "12"))
X, DATA = np.array([0.3, 0.7, 1.1]), np.array([1.0, 2.0, 3.0])
cube = di.custom_rule(lambda x: x**3, vjp=lambda inputs, y, w: (3 * inputs[0] ** 2 * w,))


def plain(x):
    return np.sum(np.sin(x) * DATA)


def converting(x):
    buffer, rebound = np.zeros(2), -DATA
    buffer[0], buffer[1], rebound[0] = math.sin(x[0]), cos(float(x[1])), x[2]
    return DATA[:2].dot(buffer) + rebound[0]


def stepped(x):
    return np.sum(cube(x)) + np.linalg.det(np.diag(x))


def flowing(x):
    work, total = np.zeros(40), 0.0
    for k in range(40):
        if x[k % 3] > 0.5:
            work[k] = x[k % 3] ** 2
    while total < 2:
        total += x[0]
    return work.sum() + total


def branching(x):
    return np.sum(x**2) * guarded(x[0])


GRADIENTS = {
    plain: lambda x: np.cos(x) * DATA,
    converting: lambda x: [np.cos(x[0]), -2 * np.sin(x[1]), 1],
    stepped: lambda x: 3 * x**2 + np.prod(x) / x,
    flowing: lambda x: [7, 26 * x[1], 26 * x[2]],
    branching: lambda x: 2 * x * int(x[0]),
}


def state():
    return (
        *(type(np), type(math), type(np.linalg), cos, "float" in globals(), vars(np.ndarray)["dot"]),
        *(
            gc.isenabled(),
            sys.gettrace(),
            signal.getsignal(signal.SIGINT),
            np.geterr(),
            dict(contextvars.copy_context()),
        ),
        *(torch.is_grad_enabled(), torch.is_inference_mode_enabled(), forward_ad._current_level),
        *(jax.enable_x64.value, type(jax.numpy.ones(1) + 1), trace_stack.top),
    )


def run_until(moment, action, counts):
    """Interrupts where Python may: on entering a function, or leaving a built-in one. Gives their number."""
    seen = 0

    def hook(frame, event, _):
        nonlocal seen
        # A generator that is being closed is entered too, but looks for no signal.
        resumes = event == "call" and frame.f_code.co_code[frame.f_lasti] == dis.opmap["RESUME"]
        if (resumes or event == "c_return") and frame.f_code.co_filename != __file__ and counts(frame):
            seen += 1
            if seen == moment:
                where.append(f"{event} {frame.f_code.co_filename}:{frame.f_lineno}")
                signal.raise_signal(signal.SIGINT)

    where, outcome = [], None  # not the exception, whose frames would be finalised in a later run
    try:
        sys.setprofile(hook)
        action()
    except BaseException as error:
        sys.setprofile(None)
        outcome = type(error)
    sys.setprofile(None)
    assert outcome is (KeyboardInterrupt if where else None), where
    return seen, where


def sweep(action, check, counts=lambda frame: True, moments=MOMENTS):
    action(), action()
    before = state()
    total, _ = run_until(0, action, counts)
    assert total
    for moment in np.random.default_rng(0).permutation(total)[:moments].tolist():
        _, where = run_until(moment + 1, action, counts)
        assert state() == before, where
        check()
    elsewhere = threading.Thread(target=action, daemon=True)  # which would wait for a lock that was left held
    elsewhere.start()
    elsewhere.join(120)
    assert not elsewhere.is_alive()


def tidies(frame):
    """Whether it is code that changes shared state, or puts it back."""
    files = "cleanup.py", "collector.py", "contextlib.py", "_ufunc_config.py", "host.py", "forward_ad.py"
    return frame.f_code.co_filename.endswith(files) or frame.f_code.co_name in ("put", "release", "close")


@pytest.fixture(autouse=True)
def python_handles_sigint():
    """A job in the background starts with the signal ignored."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, before)


@pytest.mark.parametrize("counts", [lambda frame: True, tidies], ids=["anywhere", "tidying"])
@pytest.mark.parametrize("f", [plain, converting, stepped, flowing])
def test_preparing(f, counts, monkeypatch):
    monkeypatch.setattr(collector, "LONG", 2)  # so that these short programs pause the collector too
    sweep(lambda: di.prepare(f, X), lambda: assert_allclose(di.gradient(f, X), GRADIENTS[f](X)), counts)


def test_an_arm_that_is_not_taken_leaves_nothing_behind():
    log, settings, work = [], {"gain": 1.0}, np.zeros(2)

    def f(x):
        if x[0] > 1:
            log.append("high")
            settings["gain"], work[0] = 2.0, 1.0
        return np.sum(x**2)

    def check():
        assert (log, settings, list(work)) == ([], {"gain": 1.0}, [0, 0])

    def is_merging(frame):
        return frame.f_code.co_filename.endswith(("fork.py", "merging.py", "stretch.py"))

    sweep(lambda: di.gradient(f, X), check, is_merging, 10 * MOMENTS)


def test_numpy_cannot_lose_an_interrupt_in_a_conversion():
    def f(x):
        return converting(x) + DATA[: np.argmax(x)].sum()

    def converts(frame):
        return frame.f_code.co_name in ("__index__", "__float__", "__array__", "plain")

    sweep(lambda: di.gradient(f, X), lambda: None, converts, moments=None)


@pytest.mark.parametrize("name", ["tape", "jax", "torch", "autograd", "finite"])
@pytest.mark.parametrize("f", [plain, stepped])
def test_calling(f, name):
    prep = di.prepare(f, X, backend=name, ops=["gradient", "jvp"])
    expected, strided = GRADIENTS[f](X), np.repeat(X, 2)[::2]

    def check():
        assert_allclose(prep.gradient(strided), expected, rtol=1e-6)
        assert_allclose(prep.jvp(X, DATA), expected @ DATA, rtol=1e-6)

    for mode in torch.no_grad, torch.inference_mode:
        with mode():
            sweep(lambda: (prep.gradient(strided), prep.jvp(X, DATA)), check)


@pytest.mark.filterwarnings("ignore:The function is recorded again and again")
@pytest.mark.parametrize("name", ["tape", "torch", "autograd"])
def test_a_call_that_records_and_compiles_a_new_branch(name):
    prep, x = di.prepare(branching, X, backend=name), X.copy()

    def new_branch():
        x[0] += 1
        prep.gradient(x), prep.gradient(x)

    sweep(new_branch, lambda: assert_allclose(prep.gradient(x), GRADIENTS[branching](x)))


def test_the_context_managers_of_jax():
    pytest.importorskip("jax")

    def check():
        assert jax._src.config.trace_context() == before

    def switches(frame):
        return frame.f_code.co_name in ("__enter__", "__exit__")

    before = jax._src.config.trace_context()
    sweep(lambda: di.gradient(plain, X, backend="jax"), check, switches, moments=None)


def test_an_interrupt_in_a_finaliser_comes_through():
    class Interrupting:
        def __del__(self):
            signal.raise_signal(signal.SIGINT)

    class Backend(type(di.backend("tape"))):
        def gradient(self, function):
            Interrupting()
            return super().gradient(function)

    with pytest.raises(KeyboardInterrupt):
        di.prepare(plain, X, backend=Backend())


@pytest.mark.skipif(not hasattr(signal, "setitimer"), reason="needs a timer that sends signals")
def test_real_signals_at_random_times():
    di.prepare(converting, X)
    before, handler = state(), signal.signal(signal.SIGALRM, lambda *_: signal.raise_signal(signal.SIGINT))
    callbacks, gc.callbacks[:] = gc.callbacks[:], []  # that of JAX can lose an interrupt in any code
    try:
        for delay in np.random.default_rng(0).uniform(1e-4, 0.1, MOMENTS):
            with pytest.raises(KeyboardInterrupt):
                signal.setitimer(signal.ITIMER_REAL, delay)
                for _ in range(200):
                    di.prepare(converting, X)
            assert state() == before
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, handler)
        gc.callbacks[:] = callbacks
    assert_allclose(di.prepare(converting, X).gradient(X), GRADIENTS[converting](X))


@pytest.mark.parametrize("kind", [KeyboardInterrupt, ZeroDivisionError])
@pytest.mark.parametrize("part", ["step", "rule"])
def test_what_a_step_raises_comes_through(backend, part, kind):
    armed = threading.Event()

    def at(here, value):
        if armed.is_set() and here == part:
            if kind is KeyboardInterrupt:
                armed.clear()  # as a real one does not come again
            raise kind
        return value

    square = di.custom_rule(lambda x: at("step", x * x), vjp=lambda x, y, w: (at("rule", 2 * x[0] * w),))
    prep, before = di.prepare(lambda x: np.sum(square(np.sin(x)) ** 2), X, backend=backend), state()
    armed.set()
    with pytest.raises(kind):
        prep.gradient(X)
    armed.clear()
    assert state() == before
    assert_allclose(prep.gradient(X), 4 * np.sin(X) ** 3 * np.cos(X))
