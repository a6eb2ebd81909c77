"""A derivative is finite where the function is smooth, whatever zeros and gaps its data has."""

import math

import numpy as np
import pytest
from numpy.testing import assert_allclose

import diffiface as di
from agreement import counting

T, W = np.arange(4.0), np.arange(1.0, 61)
GAPS, ROWS = np.array([1, np.nan, 3]), np.array([[1, 2], [np.nan, 1], [3, 4.0]])


def decaying_sum(d):
    total = 0.0
    for t in np.arange(100.0):
        total = 0.9 * total + math.sqrt(d * t)
    return total


def distances(d):
    x = d * np.array([0.0, 1, 3])
    return np.sum(np.sqrt((x[:, None] - x) ** 2))


#: Each has a function of one number, and its first and second derivative at 1.
CASES = {
    "a root of a zero": (lambda d: np.sum(np.sqrt(d * T)), np.sum(T**0.5) / 2, -np.sum(T**0.5) / 4),
    "a power of a zero": (lambda d: np.sum((T / d) ** 0.7), -0.7 * np.sum(T**0.7), 1.19 * np.sum(T**0.7)),
    "a zero that is computed": (
        lambda d: np.sum(np.sqrt(d * (np.exp(0 * d + T) - 1))),
        np.sum(np.expm1(T) ** 0.5) / 2,
        -np.sum(np.expm1(T) ** 0.5) / 4,
    ),
    "a division by zero": (
        lambda a: np.sum(np.exp(-a / T)),
        -np.sum(np.exp(-1 / T[1:]) / T[1:]),
        np.sum(np.exp(-1 / T[1:]) / T[1:] ** 2),
    ),
    "a dose of zero": (
        lambda k: np.sum(1 / (1 + (k / T) ** 2)),
        np.sum(-2 * T**2 / (1 + T**2) ** 2),
        np.sum(2 * T**2 * (3 - T**2) / (1 + T**2) ** 3),
    ),
    "underflow": (
        lambda s: np.sum(np.sqrt(np.exp(-0.5 * (s * W) ** 2))),
        np.sum(-(W**2) / 2 * np.exp(-(W**2) / 4)),
        np.sum((W**4 / 4 - W**2 / 2) * np.exp(-(W**2) / 4)),
    ),
    "underflow beside tiny values that move": (
        lambda s: np.log(np.sum(np.sqrt(np.exp(-s * np.array([400, 2000]))))),
        -200,
        0,
    ),
    "in a loop": (decaying_sum, decaying_sum(1) / 2, -decaying_sum(1) / 4),
    "the distance to itself": (distances, 12, 0),
    "a norm of zero": (lambda d: np.sum(np.linalg.norm(np.outer(T, [3, 4]) * d**2, axis=1)), 60, 60),
    "nansum": (lambda a: np.nansum((a * GAPS) ** 2), 20, 20),
    "a mask of gaps": (lambda a: np.sum(((a * GAPS) ** 2)[~np.isnan(GAPS)]), 20, 20),
    "rows with gaps": (lambda a: np.nansum((ROWS @ (a * np.ones(2))) ** 2), 116, 116),
    "what where discards": (lambda a: np.sum(np.where(a * (T - 2) > 0, np.sqrt(a * (T - 2)), 0)), 0.5, -0.25),
}


@pytest.mark.filterwarnings("ignore:(divide by zero|invalid value) encountered")
@pytest.mark.parametrize("name", CASES)
def test_case(name, backend):
    f, first, second = CASES[name]
    prep = di.prepare(f, 1.1, ops=["gradient", "second_derivative"], backend=backend)
    assert_allclose(prep.gradient(1.0), first, rtol=1e-12)
    assert_allclose(prep.value_derivative_and_second_derivative(1.0)[1:], [first, second], atol=1e-10)
    assert_allclose(di.gradient(f, 1.0, backend=backend), first, rtol=1e-12)


def test_a_zero_that_args_bring_later_under_every_operator(backend):
    def f(p, t):
        return np.sqrt(p[0] * t) + p[1]

    x, jacobian = np.array([4.0, 1]), np.column_stack([T**0.5 / 4, np.ones(4)])
    prep = di.prepare(f, x, T + 1, ops=["jacobian", "jvp", "vjp", "linearize"], backend=backend)
    assert_allclose(prep.jacobian(x, T), jacobian)
    assert_allclose(prep.jvp(x, x, T), jacobian @ x)
    assert_allclose(prep.vjp(x, T + 1, T), (T + 1) @ jacobian)
    assert_allclose(prep.linearize(x, T)[1].T @ np.eye(4), jacobian.T)
    assert_allclose(di.prepare(f, x, T + 1, ops="jacobian", sparse=True).jacobian(x, T).toarray(), jacobian)


def test_a_jacobian_that_is_taken_in_several_blocks(monkeypatch):
    monkeypatch.setattr("diffiface.runtime.matrices._CHUNK_BYTES", 1)
    prep = di.prepare(lambda x: np.sqrt(x * T), np.ones(4), ops="jacobian", mode="reverse")
    assert_allclose(prep.jacobian(np.ones(4)), np.diag(T**0.5 / 2))


def test_it_holds_at_every_call_and_the_function_does_not_run_again():
    f, runs = counting(lambda d, t: np.sum(np.sqrt(d * t)))
    prep = di.prepare(f, 1.0, T)
    for k, d in enumerate(np.linspace(1, 2, 600)):
        t = T + (k % 7 == 0)
        assert_allclose(prep.gradient(d, t), np.sum(np.sqrt(t / d)) / 2)
    assert len(runs) == 2


def test_a_zero_times_an_infinite_slope_is_not_always_zero(backend):
    assert_allclose(
        di.gradient(lambda x: np.sqrt(x) ** 2 + np.sum(np.sqrt((x + 1) * T[:2])), 0.0, backend=backend), 1.5
    )
    assert_allclose(di.gradient(lambda x: np.cbrt(x**3), 0.0, backend=backend), 1)


@pytest.mark.filterwarnings("ignore:invalid value encountered")
def test_what_has_no_derivative_stays_nan():
    assert np.isnan(di.gradient(lambda x: np.sqrt(x @ x), np.zeros(2))).all()
    assert np.isnan(di.gradient(lambda a: np.sum(a * GAPS), 1.0))
    assert np.isnan(di.derivative(lambda a: np.sqrt(a * (T - 1)), 1.0)[0])
    assert di.gradient(np.sqrt, 0.0) == np.inf
    assert di.gradient(lambda x: np.sqrt(x[0] * x[1]), [0.0, 1])[0] == np.inf
