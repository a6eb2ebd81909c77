"""Loops of any length: what preparing costs, what reverse mode stores, and loops that do not end."""

import re
import signal
import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose

import diffiface as di
from agreement import counting, line_of
from checker import BACKENDS

X = np.array([0.9, 0.5])


def with_memory(label, memory):
    name, options = BACKENDS[label]
    return di.backend(name, **options, memory=memory)


def peak_of(work):
    tracemalloc.start()
    try:
        work()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def in_a_variable(x, n):
    u = 0.0
    for _ in range(n):
        u = x[0] * u + (x[1] if u < 100 else 0)
    return u


def in_a_buffer(x, n):
    u = np.zeros(n + 1)
    for t in range(n):
        u[t + 1] = x[0] * u[t] + (x[1] if u[t] < 100 else 0)
    return u[-1]


def in_a_list(x, n):
    u = [0.0]
    for _ in range(n):
        u.append(x[0] * u[-1] + (x[1] if u[-1] < 100 else 0))
    return u[-1]


def in_a_while(x, n):
    u, t = 0.0, 0
    while t < n and u < 100:
        u, t = x[0] * u + x[1], t + 1
    return u


@pytest.mark.parametrize("f", [in_a_variable, in_a_buffer, in_a_list, in_a_while])
def test_a_loop_is_recorded_once_however_long_it_is(f):
    with di.operation_limit(10**6):  # which its iterations would exceed, as would a copy in each of them
        prep = di.prepare(f, X, 300_000)
    assert int(re.search(r"recorded as (\d+) operations", prep.explain())[1]) < 1000
    assert_allclose(prep.gradient(np.array([0.8, 2.0]), 300_000), [2 / 0.2**2, 1 / 0.2])


def halving(x):
    u, steps = x[0], 0
    while u > 1:
        u, steps = u * x[1], steps + 1
    return u


def test_a_while_may_run_far_longer_than_it_did_or_not_at_all(backend):
    counted, runs = counting(halving)
    prep = di.prepare(counted, np.array([5.0, 0.5]), backend=backend)
    for start, factor in (0.5, 0.5), (40.0, 0.5), (40.0, 0.99), (3.0, 0.5):
        n = max(0, np.ceil(np.log(start) / -np.log(factor)))
        assert_allclose(prep.gradient(np.array([start, factor])), [factor**n, start * n * factor ** (n - 1)])
    assert len(runs) == 2


@pytest.mark.skipif(not hasattr(signal, "setitimer"), reason="needs a timer that sends signals")
@pytest.mark.parametrize("is_prepared", [True, False])
def test_a_loop_that_never_ends_can_be_stopped_and_takes_no_memory(is_prepared):
    prep, endless = di.prepare(halving, np.array([5.0, 0.5])), np.array([5.0, 1.0])

    def interrupted():
        handler = signal.signal(signal.SIGALRM, signal.default_int_handler)
        try:
            with pytest.raises(KeyboardInterrupt):
                signal.setitimer(signal.ITIMER_REAL, 2)
                prep.gradient(endless) if is_prepared else di.prepare(halving, endless)
        finally:
            signal.setitimer(signal.ITIMER_REAL, 0)
            signal.signal(signal.SIGALRM, handler)

    assert peak_of(interrupted) < 2**20
    assert_allclose(prep.gradient(np.array([3.0, 0.5])), [0.25, 3])


def test_an_operation_limit_makes_an_error_of_a_loop_that_never_ends():
    def f(x):
        while x[0] > 1:  # here
            x = x * x[1]
        return x[0]

    with di.operation_limit(10_000):
        prep = di.prepare(f, np.array([5.0, 0.5]))
    with pytest.raises(di.UntraceableError, match=f"{line_of(f)} takes the recording past 10,000"):
        prep.gradient(np.array([5.0, 1.0]))


# Checkpointing

FIELD = np.linspace(0, 1, 200)


def relaxing(x, n=1009):  # a prime, so that no chunks fit
    u, total = FIELD * x[1], 0.0
    for t in range(n):
        u = u + 0.001 * x[0] * np.sin(u + t) if u[0] > -9 else u / 2
        total += u[t % 200] ** 2
    return total / n + u @ u


def relaxing_until(x):
    u = FIELD * x[1]
    while u[0] < 1:
        u = u + 0.001 * x[0] * (1 + np.sin(u))
    return u @ u


def relaxing_in_rounds(x):
    return sum(relaxing(x * np.cos(k / 50), 37) for k in range(33))


@pytest.mark.parametrize("f", [relaxing, relaxing_until, relaxing_in_rounds])
@pytest.mark.parametrize("label", BACKENDS)
def test_checkpoints_change_no_derivative(label, f):
    prep, x, h = di.prepare(f, X, backend=with_memory(label, 200_000)), 1.1 * X, 1e-7
    assert_allclose(prep.gradient(x), [(f(x + e) - f(x - e)) / (2 * h) for e in h * np.eye(2)], rtol=1e-5)


@pytest.mark.parametrize("f", [relaxing, relaxing_until])
def test_checkpoints_serve_second_derivatives_too(f):
    prep, x, h = (
        di.prepare(f, X, backend=with_memory("tape", 200_000), ops=["gradient", "hessian"]),
        1.1 * X,
        1e-7,
    )
    differences = [(prep.gradient(x + e) - prep.gradient(x - e)) / (2 * h) for e in h * np.eye(2)]
    assert_allclose(prep.hessian(x), differences, rtol=1e-5)


@pytest.mark.parametrize("label", ["uncompiled", "autograd"])
def test_reverse_mode_keeps_within_the_budget(label):
    small, large = (di.prepare(relaxing, X, 1500, backend=with_memory(label, n)) for n in (500_000, 10**9))
    assert peak_of(lambda: small.gradient(X, 1500)) < 500_000
    assert peak_of(lambda: large.gradient(X, 1500)) > 1500 * FIELD.nbytes


@pytest.mark.parametrize("memory", [0, -1, "1 GB", True, float("nan")])
@pytest.mark.parametrize("label", BACKENDS)
def test_a_budget_is_a_positive_number(label, memory):
    with pytest.raises(di.BackendError, match="positive number of bytes"):
        with_memory(label, memory)
