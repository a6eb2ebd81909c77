"""The roots that a loop finds one by one are found side by side, with the same results."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import brentq
from scipy.special import erfc, erfcinv

import diffiface as di
from diffiface_tape.lower import lanes


@pytest.fixture
def searches(monkeypatch):
    widths, original = [], lanes._searches
    monkeypatch.setattr(lanes, "_searches", lambda *args: (widths.append(args[-1]), original(*args))[1])
    return widths


def running_total(p, levels):
    total = 0.0
    for level in levels:
        total = 0.9 * total + brentq(lambda s, level=level: erfc(p[0] * s) - p[1] * level, -9, 9)
    return total


@pytest.mark.parametrize("n", [49, 150, 1001])
def test_roots_that_take_different_numbers_of_steps(n, searches):
    rng = np.random.default_rng(n)
    prep = di.prepare(running_total, np.ones(2), np.full(n, 0.5))
    assert len(searches) == 1
    assert searches[0] <= 64

    (a, b), levels = (p := np.array([1.3, 0.8])), 10 ** rng.uniform(-9, 0.3, n)
    levels[n // 2] = 1 / b  # whose root is the first point that is tried
    roots, weights = erfcinv(b * levels), 0.9 ** np.arange(n)[::-1]
    by_b = -np.sqrt(np.pi) / 2 * np.exp(roots**2) * levels
    value, gradient = prep.value_and_gradient(p, levels)
    assert_allclose(value, weights @ roots / a, rtol=1e-10)
    assert_allclose(gradient, [-weights @ roots / a**2, weights @ by_b / a], rtol=1e-8)


def test_one_bracket_without_a_root_raises_as_in_scipy(searches):
    prep, levels = di.prepare(running_total, np.ones(2), np.full(100, 0.5)), np.full(100, 0.7)
    assert searches
    levels[77] = 3.0
    with pytest.raises(ValueError, match="different signs"):
        prep.gradient(np.ones(2), levels)
