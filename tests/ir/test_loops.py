"""Loop recovery: it finds the loops that people write, and it never changes a result."""

import gc
import math

import numpy as np
import pytest
from numpy.testing import assert_allclose

import checker
import diffiface as di
from diffiface.ir import derivatives
from diffiface.ir.interpret import interpreter
from diffiface.ir.loops import recover_loops
from programs import recorder
from random_loops import random_loop

pytestmark = pytest.mark.filterwarnings("ignore:invalid value encountered in sqrt")


def recorded(f, leaves):
    return recorder(lambda *x: (f(x if len(x) > 1 else x[0]), None), len(leaves), 1)(leaves).program


def run(program, *inputs):
    with np.errstate(all="ignore"):
        return interpreter(program)(*inputs)


def assert_same(found, expected, what=""):
    for a, b in zip(found, expected, strict=True):
        assert np.all(np.isfinite(b)), what
        assert_allclose(a, b, rtol=0, atol=1e-10 * (1 + np.max(np.abs(b))), err_msg=what)


def check_random_loop(seed, backend):
    """Against plain NumPy, and against the sweep over the recording as it was made."""
    source, f, start, x = random_loop(seed)
    program = recorded(f, x)
    *gradient, value, _ = expected = run(derivatives.gradient(program, 2), *x)
    assert_allclose(value, f(x), rtol=1e-12, atol=1e-12, err_msg=source)
    shorter = recover_loops(program)
    assert_same(run(derivatives.gradient(shorter, 2), *x), expected, source)
    slope = sum(np.vdot(g, v) for g, v in zip(gradient, start))
    assert_same(run(derivatives.jvp(shorter, 2, 1), *x, *start)[:1], [slope], source)
    if backend:
        found_value, found = di.prepare(f, start, backend=backend).value_and_gradient(x)
        if backend != "tape" and "sqrt" in source:  # the libraries let a discarded NaN through
            found = [np.where(np.isnan(a), b, a) for a, b in zip(found, gradient)]
        assert_same([found_value, *found], [value, *gradient], source)


@pytest.mark.parametrize("seed", range(100))
def test_recovery_never_changes_a_result(seed):
    check_random_loop(
        seed, [None, "tape", None, "torch", "tape", None, "autograd", "tape", None, "jax"][seed % 10]
    )


WEIGHTS = np.random.default_rng(0).uniform(0.5, 1.5, 4000)


def square(a):
    return a * a


def rosenbrock(x):
    total = 0.0
    for i in range(len(x) - 1):
        total = total + (1 - x[i]) ** 2 + 100 * (x[i + 1] - x[i] ** 2) ** 2
    return total


def constants_and_helpers(x):
    return sum(WEIGHTS[i] * square(square(x[i] - i / 50) - 1) / (i + 1) for i in range(len(x)))


def alternating(x):
    terms = []
    for i in range(len(x)):
        terms.append(math.sin(x[i]) if i % 2 else math.sqrt(x[i - 1]))
    return np.sum(np.array(terms) ** 2)


def nested(x):
    total = 0
    for i in range(len(x)):
        inner = 0
        for j in range(len(x)):
            inner += WEIGHTS[i * j] * x[j]
        total += np.tanh(inner / 50) * x[i]
    return total


def triangular(x):
    return sum(np.log1p(sum(x[i] * x[j] for j in range(i + 1))) for i in range(len(x)))


def triangular_slices(x):
    return sum(np.sum(1 / (1 + (x[i] - x[i + 1 :]) ** 2)) for i in range(len(x) - 1))


def buffer(x):
    r = np.zeros((len(x), 2))
    for i in range(1, len(x)):
        r[i, 0], r[i, 1] = x[i] - x[i - 1], x[i] ** 3
    return np.sum(np.sin(r))


def scalar_recurrence(x):
    u = v = 1.0
    for _ in range(10 * len(x)):
        u, v = u + 0.01 * (x[0] * u - x[1] * u * v), v + 0.01 * (x[2] * u * v - x[3] * v)
    return u * u + v * v


def second_order_filter(x):
    y = np.zeros(len(x))
    for t in range(2, len(x)):
        y[t] = 0.5 * x[0] * y[t - 1] - 0.3 * y[t - 2] + x[t]
    return y @ y


def alternating_recurrence(x):
    s = x[0]
    for i in range(len(x)):
        s = np.sin(s + x[i]) if i % 2 else s * x[i]
    return s


def runge_kutta(x):
    def slope(y):
        return np.array([y[1], x[0] * (1 - y[0] ** 2) * y[1] - y[0]])

    y, path = x[1:3], []
    for _ in range(len(x)):
        k1 = slope(y)
        k2 = slope(y + 0.025 * k1)
        y = y + 0.05 * k2
        path.append(y)
    return np.sum((np.stack(path)[:, 0] - WEIGHTS[: len(x)]) ** 2)


def grid_in_time(x):
    u = x.copy()
    for _ in range(len(x) // 2):
        new = u.copy()
        for i in range(1, len(x) - 1):
            new[i] = u[i] + 0.2 * (u[i + 1] - 2 * u[i] + u[i - 1]) - 0.01 * u[i] ** 3
        u = new
    return u @ u


def series_of_many_lengths(x):
    total = 0
    for k in range(len(x)):
        level = x[k]
        for t in range(3 + 7 * k % 11):
            level = np.tanh(x[0] * level + WEIGHTS[t])
        total += level
    return total


def guarded(x):
    total = 0
    for i in range(len(x)):
        total += x[i] ** 2 if x[i] > 0 else -x[i]
    return total


LOOPS = [rosenbrock, constants_and_helpers, alternating, nested, triangular, triangular_slices, buffer]
LOOPS += [scalar_recurrence, second_order_filter, alternating_recurrence, runge_kutta, grid_in_time]
LOOPS += [series_of_many_lengths, guarded]


@pytest.mark.parametrize("f", LOOPS)
def test_a_longer_loop_makes_no_longer_program(f):
    short, long = (len(recover_loops(recorded(f, [WEIGHTS[:n]])).nodes) for n in (30, 60))
    assert long <= short + 30
    assert long < 250


@pytest.mark.parametrize("f", LOOPS)
def test_loops_agree_with_finite_differences(f, backend):
    x = WEIGHTS[100:124]
    value, gradient = di.prepare(f, WEIGHTS[:24], backend=backend).value_and_gradient(x)
    expected = checker.central_differences(f, x)[0]
    assert_allclose(value, f(x), rtol=1e-13)
    assert_allclose(gradient, expected, rtol=0, atol=1e-7 * np.max(np.abs(expected)))


def test_a_guard_inside_a_loop_is_still_checked(backend):
    x = WEIGHTS[:40].copy()
    prep = di.prepare(guarded, x, backend=backend)
    x[17] = -1
    assert_allclose(prep.gradient(x), np.where(x > 0, 2 * x, -1), rtol=1e-15)


def test_close_terms_still_cancel():
    def f(x):
        total = 0.0
        for i in range(len(x)):
            total += x[i] - (1e15 + i)
        return total

    x = 1e15 + np.arange(500) + 0.125
    assert di.prepare(f, x).value(x) == 62.5


def test_discarded_turns_of_a_recurrence_put_no_nan_into_the_gradient():
    def f(x):
        s, states = x[0], []
        for _ in range(20):
            s = np.sqrt(s) ** 2 - x[1]
            states.append(s)
        return np.sum(np.where(np.stack(states) > 0, np.stack(states), 0))

    with np.errstate(invalid="ignore"):
        assert_allclose(di.prepare(f, [30.0, 1.0]).gradient([5.5, 1.0]), [5, -15], rtol=1e-14)


def determinant(a):
    if len(a) == 1:
        return a[0][0]
    return sum(
        (-1) ** k * a[0][k] * determinant([row[:k] + row[k + 1 :] for row in a[1:]]) for k in range(len(a))
    )


def test_a_recursive_determinant():
    a = np.random.default_rng(0).normal(size=(6, 6))
    gradient = di.prepare(lambda a: determinant([list(row) for row in a]), np.eye(6)).gradient(a)
    assert_allclose(gradient, np.linalg.det(a) * np.linalg.inv(a).T, rtol=1e-11)


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_a_long_recording_without_a_period_is_interpreted_natively(dtype, monkeypatch):
    from diffiface_tape.link.bytecode import Interpreter

    def f(x):
        s, h, total = x[0], x[:3], 0
        for k in np.random.default_rng(0).integers(0, 7, 900).tolist():
            if k < 3:
                s = (np.sin(s) + x[k], s * x[k] / 2, np.where(s > 9, s, np.arctan(s - x[k])))[k]
            elif k < 5:
                h = np.tanh(np.cumsum(h) * s) if k == 3 else np.concatenate([h[1:] * x[3:5], [s]])
            else:
                s = 0.9 * s + 0.1 * (h @ x[k - 4 : k - 1]) + 0.01 * np.max(h)
            total = total + s
        return total + np.sum(h)

    scripts, original = [], Interpreter.run
    monkeypatch.setattr(Interpreter, "run", lambda *args: (scripts.append(args), original(*args)))
    x = WEIGHTS[:5].astype(dtype)
    value, gradient = di.prepare(f, 0.9 * x).value_and_gradient(x)
    tolerance = 1e-12 if dtype == np.float64 else 1e-4
    assert scripts
    assert_allclose(value, f(x), rtol=tolerance)
    assert_allclose(gradient, di.gradient(f, x), rtol=10 * tolerance)


def test_a_runaway_loop_is_stopped_at_its_line():
    def f(x):
        total = x[0]
        while total > 0:
            total = square(total) / total
        return total

    line = f.__code__.co_firstlineno + 2
    with (
        di.operation_limit(20_000),
        pytest.raises(di.UntraceableError, match=f"test_loops.py:{line} .* 20,000"),
    ):
        di.prepare(f, np.ones(1))
    assert gc.isenabled()


def test_a_preparation_keeps_its_limit():
    def f(x):
        return sum(x[0] * k for k in range(int(x[1])))

    with di.operation_limit(100):
        prep = di.prepare(f, [1.0, 3.0])
    assert prep.gradient([1.0, 5.0])[0] == 10
    with pytest.raises(di.UntraceableError, match="operation_limit"):
        prep.gradient([1.0, 500.0])
    assert di.gradient(f, [1.0, 500.0])[0] == 124_750


def test_a_recording_that_outgrows_the_room_for_its_values(monkeypatch):
    monkeypatch.setattr("diffiface.trace.recording._KEPT_BYTES", 1000)

    def f(x):
        for _ in range(5):
            x = np.sin(x) + np.linalg.norm(x) / 50
        return np.sum(x)

    expected = checker.central_differences(f, WEIGHTS[:60])[0]
    for gradient in di.prepare(f, WEIGHTS[60:120]).gradient, lambda x: di.gradient(f, x):
        assert_allclose(gradient(WEIGHTS[:60]), expected, rtol=1e-8)


def test_one_off_calls_of_one_form_use_their_own_numbers():
    for k, power in enumerate([2, 2, 2, 3, 3, 3, 0.0, -0.0]):
        data, x = WEIGHTS[k : k + 5] - (k == 2) * WEIGHTS[k], WEIGHTS[10 + k : 15 + k]
        gradient = di.gradient(lambda x: np.sum(x**data + data * x**power), x)  # noqa: B023
        assert_allclose(gradient, data * x ** (data - 1) + data * power * x ** (power - 1), rtol=1e-14)
