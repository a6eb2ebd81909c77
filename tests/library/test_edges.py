"""Exact answers at kinks, zeros, ties and saturation."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import diffiface as di

norm, nan, inf = np.linalg.norm, np.nan, np.inf

EVERYWHERE = {
    "abs": (abs, [0, -0.0, -2, 3], [0, 0, -1, 1]),
    "fabs": (np.fabs, [0, -2], [0, -1]),
    "norm": (norm, [0, 0], [0, 0]),
    "norm of rows": (lambda x: norm(x, axis=1), [[0, 0], [0, 2]], [[0, 0], [0, 1]]),
    "1-norm": (lambda x: norm(x, 1), [0, -2], [0, -1]),
    "3-norm": (lambda x: norm(x, 3), [0, 0], [0, 0]),
    "inf-norm": (lambda x: norm(x, inf), [2, -2, 1], [0.5, -0.5, 0]),
    "squared norm": (lambda x: norm(x) ** 2, [0, 0], [0, 0]),
    "hypot": (lambda x: np.hypot(*x), [0, 0], [0, 0]),
    "max": (np.max, [3, 1, 3, 3, 3], [0.25, 0, 0.25, 0.25, 0.25]),
    "min of rows": (lambda x: x.min(1), [[1, 1], [2, 1]], [[0.5, 0.5], [0, 1]]),
    "max of infinities": (np.max, [-inf, -inf], [0.5, 0.5]),
    "maximum": (lambda x: np.maximum(x, 0), [-1, 0, 1], [0, 0.5, 1]),
    "minimum": (lambda x: np.minimum(*x), [2, 2], [0.5, 0.5]),
    "maximum with itself": (lambda x: np.maximum(x, x), [2], [1]),
    "clip": (lambda x: np.clip(x, 0, 1), [-1, 0, 0.5, 1, 2], [0, 1, 1, 1, 0]),
    "clip on a traced bound": (lambda x: np.clip(*x), [1, 1, 2], [1, 0, 0]),
    "clip with crossed bounds": (lambda x: np.clip(*x), [0, 2, 1], [0, 0, 1]),
    "steps": (lambda x: np.floor(x) + np.sign(x) + np.round(x) + x // 1, [0, 0.5, 1], [0, 0, 0]),
    "prod with a zero": (np.prod, [2, 0, 3], [0, 6, 0]),
    "prod with two zeros": (np.prod, [0, 0, 3], [0, 0, 0]),
    "cumprod with a zero": (np.cumprod, [2, 0, 3], [1, 8, 0]),
    "powers of zero": (lambda x: x**0 + x**1 + x**2 + x**3 + x**1.5, [0], [1]),
    "a polynomial at zero": (lambda x: x ** np.arange(4), [0], [1]),
    "zero to a power": (lambda x: x[0] ** x[1], [0, 2], [0, 0]),
    "a negative base": (lambda x: x**3.0, [-2], [12]),
    "sqrt at zero": (np.sqrt, [0, 4], [inf, 0.25]),
    "repeated indices": (lambda x: x[[0, 0, -2, 1]], [1, 2], [3, 1]),
    "tanh saturates": (np.tanh, [-1000, 1000], [0, 0]),
    "logistic saturates": (lambda x: 1 / (1 + np.exp(-x)), [-1000, 0, 1000], [0, 0.25, 0]),
    "a / (b + exp(z))": (lambda x: x[0] / (x[1] + np.exp(x[2])), [2, 3, 1000], [0, 0, 0]),
    "logaddexp saturates": (lambda x: np.logaddexp(0, x), [-1000, 0, 1000, -inf], [0, 0.5, 1, 0]),
    "logaddexp of large equals": (lambda x: np.logaddexp(*x), [1e300, 1e300], [0.5, 0.5]),
    "NaN stays in its entry": (lambda x: x**2, [nan, 1], [nan, 2]),
    "a zero does not cancel an infinity": (lambda x: x[0] * np.sqrt(x[1]), [0, 0], [0, nan]),
}

ON_THE_TAPE = {
    "where": (lambda x: np.where(x > 0, np.sqrt(x), 0), [-1, 0, 4], [0, 0, 0.25]),
    "where, other side": (lambda x: np.where(x <= 0, x, x * np.log(x)), [-1, 0, 1], [1, 1, 1]),
    "where on scalars": (lambda x: np.where(x[0] == 0, 1, np.sin(x[0]) / x[0]), [0], [0]),
    "nested where": (lambda x: np.where(x < 0, 0, np.where(x == 0, x, np.sqrt(x))), [-1, 0, 4], [0, 1, 0.25]),
    "where, broadcast": (lambda x: np.where(x > 0, x[1] * np.log(x), 0), [0, 1], [0, 1]),
    "where, moved": (lambda x: np.where(x > 0, np.sqrt(x[::-1, None]).ravel()[::-1], 0), [0, 4], [0, 0.25]),
    "where on sums": (lambda x: np.where([0, 1], (1 / x).sum(1), 0), [[0, 0], [1, 1]], [[0, 0], [-1, -1]]),
    "where on a product": (lambda x: np.where([1, 0], np.array([[1, 2], [nan, 0]]) @ x, 0), [1, 1], [1, 2]),
    "missing data": (lambda x: np.where([1, 0], (x - [3, nan]) ** 2, 0), [1], [-4]),
    "clip": (lambda x: np.clip(1 / x, 0, 2), [0, 1], [0, -1]),
    "max": (lambda x: np.max(np.log(x)), [0, 1], [0, 1]),
    "an unused entry": (lambda x: np.log(x)[1], [0, 1], [0, 1]),
    "an unused slice": (lambda x: np.sqrt(x)[1::2], [-1, 4, 0, 1], [0, 0.25, 0, 0.5]),
    "an entry not picked": (lambda x: np.sqrt(x)[[1, 1]], [-1, 4], [0, 0.5]),
    "a masked entry": (lambda x: np.sqrt(x)[x > 0], [0, 4], [0, 0.25]),
    "an unused tail of cumsum": (lambda x: np.cumsum(np.sqrt(x))[0], [4, 0], [0.25, 0]),
    "an unused tail of cumprod": (lambda x: np.cumprod(x)[1], [2, 3, nan, 1], [3, 2, 0, 0]),
    "an unused part of a join": (lambda x: np.concatenate([1 / x, x])[1], [0], [1]),
    "an unused diagonal": (lambda x: (1 / (x[:, None] - x))[[0], [1]], [2, 1], [-1, 1]),
}


def check(backend, f, at, expected):
    def total(x):
        return np.sum(f(x))

    at = np.array(at, float)
    with np.errstate(all="ignore"):
        prep = di.prepare(total, np.linspace(0.6, 0.9, at.size).reshape(at.shape), backend=backend)
        for y, g in prep.value_and_gradient(at), di.value_and_gradient(total, at, backend=backend):
            assert_allclose(y, total(at), rtol=1e-15)
            assert_array_equal(g, expected)


@pytest.mark.parametrize("edge", EVERYWHERE.values(), ids=EVERYWHERE)
def test_conventions_are_the_same_on_every_backend(backend, edge):
    check(backend, *edge)


@pytest.mark.parametrize("compile", [True, False])
@pytest.mark.parametrize("edge", ON_THE_TAPE.values(), ids=ON_THE_TAPE)
def test_what_is_discarded_puts_no_nan_into_the_gradient(compile, edge):
    check(di.backend("tape", compile=compile), *edge)


@pytest.mark.parametrize(
    ("f", "at", "expected"),
    [
        (np.tanh, 1e-10, 1),
        (np.expm1, -40.0, np.exp(-40)),
        (np.log1p, 1e-20, 1),
        (np.arcsinh, 1e200, 1e-200),
        (lambda x: np.hypot(x, 4e200), 3e200, 0.6),
        (lambda x: 1e-200 / x, 1e-200, -1e200),
        (lambda x: 1 / (1 + np.exp(-x)), 40.0, np.exp(-40)),
        (lambda x: np.logaddexp(0, x), -40.0, np.exp(-40)),
    ],
)
def test_no_digits_are_lost_at_extremes(backend, f, at, expected):
    assert_allclose(di.prepare(f, 1.0, backend=backend).value_and_gradient(at), (f(at), expected), rtol=1e-14)


@pytest.mark.parametrize(
    "f",
    [
        lambda x: x - x,
        lambda x: 0 * x,
        lambda x: x / x,
        lambda x: x**0,
        lambda x: np.sqrt(x) ** 2,
        lambda x: np.exp(np.log(x)),
        lambda x: np.maximum(x, 1),
        lambda x: np.minimum(1, x),
        lambda x: np.clip(x, -1, 1),
        lambda x: np.clip(0.5, x, 1),
        lambda x: np.max(x),
        lambda x: np.argmin(x),
        lambda x: np.sign(x),
        lambda x: 1 / -x,
        lambda x: x % 2,
        lambda x: x // 2,
        lambda x: x.astype(bool),
    ],
)
def test_values_are_numpys_where_they_are_not_finite(backend, f):
    x = np.array([0, -0.0, inf, -inf, nan, -1])
    with np.errstate(all="ignore"):
        assert_array_equal(di.prepare(f, np.ones(6), backend=backend, ops="value").value(x), f(x))
