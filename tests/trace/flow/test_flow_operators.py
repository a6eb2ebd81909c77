"""Every operator on a program with branches, windows and loops that stop, at a point on other paths."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import diffiface as di
from agreement import counting

START, X = np.array([0.3, 0.9, 0.5, 1.2]), np.array([1.4, 0.35, -0.6, 0.7])
V, W = np.array([1.0, -2.0, 0.5, 3.0]), np.array([0.5, -1.0, 2.0])


def model(x):
    y, root, k = np.zeros(40), 1 + x[3] ** 2, 0
    for t in range(1, 40):
        y[t] = np.sin(x[0] * y[t - 1] / 3 + t) if y[t - 1] > x[1] / 2 else x[1] * y[t - 1] + x[2] ** 2
    while root > 0.1:
        root, k = np.tanh(root) * 0.8 * np.cos(x[2] / 3), k + 1
    costly = np.sum(np.sin(np.arange(200) * x[0] * x[3] / 200)) if x[0] > 1 else x[0]
    return np.array([y @ y / 9, root * y[k], costly / 50])


def loss(x):
    return model(x) @ W


def differences(f, x, h=1e-5):
    return np.array([(f(x + e) - f(x - e)) / (2 * h) for e in h * np.eye(len(x))]).T


JACOBIAN = differences(model, X)
HESSIAN = differences(lambda x: differences(loss, x, 1e-4), X, 1e-4)


def close(found, expected):
    assert_allclose(found, expected, rtol=1e-5, atol=1e-5)


def test_first_derivatives(backend):
    counted, runs = counting(model)
    prep = di.prepare(counted, START, backend=backend, ops=["jacobian", "jvp", "vjp", "linearize"])
    close(prep.jacobian(X), JACOBIAN)
    close(prep.jvp(X, V), JACOBIAN @ V)
    close(prep.vjp(X, W), W @ JACOBIAN)
    operator = prep.linearize(X)[1]
    close(operator @ V, JACOBIAN @ V)
    close(operator.T @ W, W @ JACOBIAN)
    assert len(runs) == 2


@pytest.mark.parametrize("mode", ["forward", "reverse"])
def test_one_off_jacobians(backend, mode):
    close(di.jacobian(model, X, backend=backend, mode=mode), JACOBIAN)


def test_second_derivatives(backend):
    counted, runs = counting(loss)
    prep = di.prepare(counted, START, backend=backend, ops=["hessian", "hvp", "hessian_operator"])
    close(prep.hessian(X), HESSIAN)
    close(prep.hvp(X, V), HESSIAN @ V)
    close(prep.hessian_operator(X)[-1] @ V, HESSIAN @ V)
    assert len(runs) == 2


def test_derivatives_in_one_number(backend):
    prep = di.prepare(
        lambda s: loss(X + s * V), 0.4, backend=backend, ops=["derivative", "second_derivative"]
    )
    close(prep.derivative(0.0), W @ JACOBIAN @ V)
    close(prep.second_derivative(0.0), V @ HESSIAN @ V)


def test_a_derivative_of_a_derivative(backend):
    counted, runs = counting(lambda x: di.gradient(loss, x) @ V)
    prep = di.prepare(counted, START, backend=backend)
    close(prep.gradient(X), HESSIAN @ V)
    assert len(runs) == 2


def test_a_derivative_inside_a_loop_and_an_arm(backend):
    def energy(u, a):
        return a * u**4 if u > 0 else u**2

    def by_hand(u, a):
        return 4 * a * u**3 if u > 0 else 2 * u

    def descent(x, slope):
        u = x[0]
        for t in range(40):
            if t % 3 or x[3] > 1:
                u = u - 0.1 * slope(u, x[1]) + x[2] / 20
        return u

    prep = di.prepare(
        lambda x: descent(x, lambda u, a: di.gradient(lambda p: energy(*p), (u, a))[0]),
        START,
        backend=backend,
    )
    close(prep.gradient(X), differences(lambda x: descent(x, by_hand), X))


def upwind(x):
    y = np.zeros(len(x))
    for i in range(1, len(x) - 1):
        y[i] = x[i] * (x[i] - x[i - 1] if x[i] > 0 else x[i + 1] - x[i])
    return y


def test_a_pattern_covers_both_arms_and_no_more(backend):
    counted, runs = counting(upwind)
    x, start = np.sin(np.arange(60.0) + 0.5), np.ones(60)
    found = di.prepare(counted, start, backend=backend, ops="jacobian", sparse=True).jacobian(x)
    close(found.toarray(), differences(upwind, x))
    assert found.nnz == 3 * 58 and len(runs) == 2


def test_sparse_matrices_through_loops_that_stop(backend):
    def f(x):
        return np.concatenate([model(x[:4]), x[4:] ** 2])

    x, start = np.append(X, np.ones(9)), np.append(START, np.ones(9))
    jacobian = di.prepare(f, start, backend=backend, ops="jacobian", sparse=True).jacobian(x)
    close(jacobian.toarray(), differences(f, x))
    hessian = di.prepare(lambda x: f(x)[:3] @ W, start, backend=backend, ops="hessian", sparse=True).hessian(
        x
    )
    close(hessian.toarray()[:4, :4], HESSIAN)
    assert jacobian.nnz <= 12 + 9 and hessian.nnz <= 16


def test_args_decide_branches_and_lengths_without_a_recording(backend):
    def f(x, readings, end):
        total, t = 0.0, 0.0
        for reading in readings:
            if not np.isnan(reading):
                total += (reading - x[0]) ** 2
        while t < end:
            total, t = total + x[1], t + 1
        return total

    counted, runs = counting(f)
    prep = di.prepare(counted, X[:2], np.ones(50), 3.0, backend=backend)
    close(prep.gradient(X[:2], np.tile([2.0, np.nan], 25), 7.0), [50 * (X[0] - 2), 7])
    assert len(runs) == 2
