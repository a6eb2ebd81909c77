"""Where x reaches the result through conditions, one warning names the line. True steps draw none."""

import math
import warnings

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import linalg

import diffiface as di
from agreement import line_of

GRID = np.linspace(0, 4, 400_001)
SLOPE = 0.5 / 3**0.5


def bisected(a, halvings=50):
    low, high = 0.0, 4.0
    for _ in range(halvings):
        middle = (low + high) / 2
        if middle**2 < a:  # here
            low = middle
        else:
            high = middle
    return middle


def bracketed(a, tolerance=1e-4):
    low, high = 0.0, a
    while high - low > tolerance:
        middle = (low + high) / 2
        low, high = (middle, high) if middle**2 < a else (low, middle)  # here
    return middle


def recursive(a, low=0.0, high=4.0):
    middle = (low + high) / 2
    if high - low < 1e-10:
        return middle
    return recursive(a, middle, high) if middle**2 < a else recursive(a, low, middle)  # here


def halving(a):
    root, step = 0.0, 1.0
    while step > 1e-12:
        if (root + step) ** 2 <= a:  # here
            root += step
        else:
            step /= 2
    return root


def walking(a):
    root = 1.7
    while root**2 < a:  # here
        root += 1e-6
    return root


def nearest(a):
    return GRID[np.argmin((GRID**2 - a) ** 2)]  # here


def sorted_in(a):
    return GRID[np.searchsorted(GRID**2, a)]  # here


def counted(a):
    return 1e-5 * np.sum(a > GRID**2)  # here


def loud(f):
    return pytest.warns(di.DerivativeWarning, match=f"{line_of(f)} .* is wrong.*custom_rule")


@pytest.mark.parametrize("f", [bisected, bracketed, recursive, halving, walking, nearest, sorted_in, counted])
def test_a_search_is_named(f):
    with loud(f):
        di.prepare(lambda a: a**2 + f(a), 3.0)
    with loud(f):
        di.gradient(f, 3.0)


@pytest.mark.parametrize("halvings", [14, 20, 31, 60])
def test_a_bisection_of_any_length(halvings):
    with loud(bisected):
        di.prepare(lambda a: bisected(a, halvings), 3.0)


@pytest.mark.parametrize("op", ["gradient", "jacobian", "jvp", "vjp", "hvp", "linearize", "hessian_operator"])
def test_every_operator(op):
    with loud(bisected):
        di.prepare(lambda p: 100 * p[0] ** 2 + bisected(p[1]), np.array([1.0, 3]), ops=op)


def test_the_warning_comes_once_for_all_calls_and_operators(backend):
    with loud(bisected) as caught:
        prep = di.prepare(bisected, 3.0, ops=["gradient", "derivative"], backend=backend)
        for a in np.linspace(1, 3, 10):
            assert prep.gradient(a) == 0
    assert [warning.filename for warning in caught] == [__file__]
    assert issubclass(di.DerivativeWarning, RuntimeWarning)


@pytest.mark.parametrize("halvings", [20, 50])
def test_a_search_in_an_arm_that_is_first_taken_later(halvings):
    prep = di.prepare(lambda a: bisected(a, halvings) if a > 2 else a, 1.0)
    for a in np.linspace(0.5, 1.5, 20):
        assert prep.gradient(a) == 1
    for _ in range(2):  # a warning that is an error stays one
        with pytest.raises(di.DerivativeWarning), warnings.catch_warnings(action="error"):
            prep.gradient(3.0)


def test_a_minimum_where_the_slope_is_zero_by_chance():
    with loud(bisected):
        di.prepare(lambda a: (bisected(a) - 1.5) ** 2, 2.25)


def polished(a):
    root = bisected(a)
    return root - (root**2 - a) / (2 * root)


def test_one_newton_step_mends_the_first_derivative_alone():
    assert_allclose(di.gradient(polished, 3.0), SLOPE)
    with loud(bisected):
        di.second_derivative(polished, 3.0)


def test_the_remedies_work():
    ruled = di.custom_rule(bisected, vjp=lambda inputs, root, w: (w / (2 * root),))
    assert_allclose(di.prepare(lambda a: ruled(a), 2.0).gradient(3.0), SLOPE)
    assert_allclose(di.gradient(di.differentiate_with(bisected, "finite"), 3.0), SLOPE, rtol=1e-8)


def test_chosen_slopes_neither_raise_an_alarm_nor_hide_one():
    assert_allclose(di.gradient(lambda a: a * di.stop_gradient(bisected(a)), 4.0), 2)
    assert_allclose(di.gradient(lambda a: a * di.stop_gradient(a) + polished(a), 3.0), 3 + SLOPE)
    doubled = di.custom_rule(np.sin, jvp=lambda inputs, y, tangents: 2 * tangents[0])
    assert_allclose(di.gradient(lambda a: doubled(a) + polished(a), 3.0), 2 + SLOPE)
    with loud(bisected):
        di.gradient(lambda a: a * di.stop_gradient(a) + bisected(a), 3.0)


def test_a_decomposition_that_stays_next_to_a_tie():
    rng = np.random.default_rng(0)
    turn, weights = np.linalg.qr(rng.normal(size=(3, 3)))[0], rng.normal(size=(3, 3))
    matrix = turn @ np.diag([1, 1 + 3e-14, 2]) @ turn.T

    def f(scale):
        values, vectors = np.linalg.eigh(scale * matrix)  # here
        return np.sum((vectors * np.exp(values)) @ vectors.T * weights)

    with warnings.catch_warnings(record=True, action="always") as caught:
        found = di.gradient(f, 1.0)
    is_right = math.isclose(found, np.sum(matrix @ linalg.expm(matrix) * weights), rel_tol=5e-5)
    assert is_right or f"{line_of(f)} decomposes a matrix next to a tie" in str(caught[0].message)


def fixed_point(a, tolerance):
    x = 0.0
    while abs(a * math.cos(x) - x) > tolerance:
        x = a * math.cos(x)
    return x


def tent(x):
    for _ in range(40):
        x = 1.9 * x if x < 0.5 else 1.9 * (1 - x)
    return x


def falling(height):
    speed = 0.0
    while height > 0:
        height, speed = height - 1e-3 * speed, speed + 1e-3 * 9.81
    return speed


#: A search that has the right slope is added to some, so that their values are compared at all.
QUIET = {
    "a loose iteration": (lambda a: fixed_point(a, 1e-4), 1.0),
    "a tight iteration": (lambda a: fixed_point(a, 1e-12), 1.0),
    "the value of a minimum": (lambda a: bisected(a) ** 3 / 3 - a * bisected(a), 3.0),
    "a few halvings": (lambda a: bisected(a, 7), 3.0),
    "time steps": (falling, 2.0),
    "chaos": (tent, 0.3),
    "a count of data": (lambda a: np.mean(a > np.random.default_rng(0).normal(size=5000)), 0.3),
    "fine rounding": (lambda a: np.round(a, 7) + polished(a), 3.1234),
    "the hour of a date": (lambda a: a - np.floor(a) + polished(a / 1e6), 2451545.3),
    "ripples": (lambda a: 1e-5 * np.sin(1e5 * a) + polished(a), 3.0),
    "a kink close by": (lambda a: abs(a - 3 - 1e-11) + polished(a), 3.0),
    "a large offset": (lambda a: 1e13 + polished(a), 3.0),
    "an offset that cancels": (lambda a: (1e12 + polished(a)) - 1e12, 3.0),
    "float32": (lambda a: np.float32(polished(a)) ** 2, 3.0),
}


@pytest.mark.parametrize("name", QUIET)
def test_no_false_alarm(name):
    f, x = QUIET[name]
    with warnings.catch_warnings(record=True, action="always") as caught:
        for point in x * np.linspace(1, 1.05, 6):
            di.gradient(f, point)
    assert not caught
