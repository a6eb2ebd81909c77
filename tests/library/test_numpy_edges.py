"""Exact answers of NumPy's larger functions at ties, NaN, empty arrays and the ends of their ranges."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special

import diffiface as di
from diffiface.ir import derivatives
from diffiface.ir.core import Program
from diffiface.ir.interpret import interpreter
from programs import recorder

nan, inf = np.nan, np.inf

SLOPES = {
    "fmax": (lambda x: np.fmax(*x), [[1, nan, 2], [1, 3, nan]], [[0.5, 0, 1], [0.5, 1, 0]]),
    "nanmax with ties": (np.nanmax, [2, nan, 2], [0.5, 0, 0.5]),
    "nanprod": (np.nanprod, [2, nan, 3], [3, 0, 2]),
    "nanmean": (np.nanmean, [2, nan, 3], [0.5, 0, 0.5]),
    "nanstd": (np.nanstd, [1, nan, 3], [-0.5, 0, 0.5]),
    "nanmedian": (np.nanmedian, [1, nan, 3, 9], [0, 0, 1, 0]),
    "nanquantile": (lambda x: np.nanquantile(x, 1), [1, nan, 3], [0, 0, 1]),
    "nan_to_num": (lambda x: np.nan_to_num(x, posinf=1, neginf=0), [nan, inf, -inf, 1], [0, 0, 0, 1]),
    "a masked mean": (lambda x: np.mean(x, where=x < 9), [1, inf, nan, 2], [0.5, 0, 0, 0.5]),
    "max with a tied start": (lambda x: np.max(x, initial=2), [2, 1], [0.5, 0]),
    "a median beside infinity": (np.median, [1, inf, 2], [0, 0, 1]),
    "sort is stable": (lambda x: np.sort(x) * [1, 2, 3], [5, 5, 0], [2, 3, 1]),
    "a running maximum": (np.maximum.accumulate, [1, 1, 0], [2, 1, 0]),
    "logaddexp.reduce": (np.logaddexp.reduce, [1000, 1000, -inf], [0.5, 0.5, 0]),
    "hypot.reduce": (np.hypot.reduce, [3e200, 4e200], [0.6, 0.8]),
    "ldexp": (lambda x: np.ldexp(x, [1023, -2]), [1, 1], [2.0**1023, 0.25]),
    "nextafter": (lambda x: np.nextafter(x, 9), [0, 1], [1, 1]),
    "sinc": (np.sinc, [0, 1e-10], [0, -(np.pi**2) / 3 * 1e-10]),
    "i0": (np.i0, [0, 1e-9, 19.9, -20, 300], special.i1([0, 1e-9, 19.9, -20, 300])),
    "interp": (lambda x: np.interp(x, [0, 1, 2], [0, 1, 4]), [-inf, 0, 1, 2, 3], [0, 1, 3, 3, 0]),
    "interp beside infinity": (lambda x: np.interp(x, [0, 1, 2], [0, 2, inf]), [0.5], [2]),
    "select": (lambda x: np.select([x > 0], [x]), [nan, 1], [0, 1]),
    "piecewise": (lambda x: np.piecewise(x, [x > 0], [np.sqrt, 0]), [-1, 0, 4], [0, 0, 0.25]),
    "tril": (np.tril, [[1, nan], [1, 1]], [[1, 0], [1, 1]]),
}


@pytest.mark.parametrize("name", SLOPES)
def test_slope(name, backend):
    f, x, expected = SLOPES[name]
    x = np.array(x, float)
    y, slope = di.value_and_gradient(lambda x: np.sum(f(x)), x, backend=backend)
    assert_allclose(y, np.sum(f(x)), rtol=1e-14)
    assert_allclose(slope, expected, rtol=1e-13)


def test_sinc_is_smooth_at_zero():
    x = np.array([0, 1e-9, 1e-3, 0.318, 0.319])
    y = np.pi * x
    expected = np.pi**2 * (2 * special.spherical_jn(2, y) - special.spherical_jn(0, y)) / 3
    program = recorder(lambda x: (np.sinc(x).sum(), None), 1, 1)([x]).program
    slopes = Program(program.inputs, derivatives.gradient(program, 1).outputs[:1])
    assert_allclose(interpreter(derivatives.jvp(slopes, 1, 1))(x, np.ones(5))[0], expected, rtol=1e-13)


ODD_VALUES = {
    "sort": np.sort,
    "median": np.median,
    "quantile": lambda x: np.quantile(x, [0, 0.4]),
    "fmin": lambda x: np.fmin(x, x[::-1]),
    "fmax.reduce": lambda x: np.fmax.reduce(np.stack([x, x])),
    "maximum.accumulate": np.maximum.accumulate,
    "logaddexp.reduce": lambda x: np.logaddexp.reduce(np.stack([x, x])),
    "heaviside": lambda x: np.heaviside(x, 0.5),
    "modf": lambda x: np.stack(np.modf(x)),
    "frexp": lambda x: np.stack(np.frexp(x)),
    "signbit": lambda x: np.signbit(x) * 1.0,
    "nan_to_num": np.nan_to_num,
    "isclose": lambda x: np.isclose(x[:, None], x) * 1.0,
    "interp at them": lambda x: np.interp(x, [-1, 0, 2], [1, 2, 7]),
    "interp of them": lambda x: np.interp(np.arange(-1, 7, 0.5), np.arange(6), x),
    "convolve of them": lambda x: np.convolve(x, [1, 2]),
    "convolve with them": lambda x: np.convolve(np.arange(1.0, 8), x[:3]),
    "histogram": lambda x: np.histogram(x, 2, (-1, 1), weights=np.arange(6.0))[0],
}


@pytest.mark.parametrize("name", ODD_VALUES)
def test_a_later_call_with_infinities_and_nan(name):
    f = ODD_VALUES[name]
    prep = di.prepare(lambda x: (x[0], f(x)), np.linspace(-1, 1.5, 6), has_aux=True)
    for x in np.array([[1, inf, -0.0, -inf, nan, 1], [0, -inf, 1, 1, 2, 3]]):
        with np.errstate(all="ignore"):
            assert_allclose(prep.value(x)[1], f(x), rtol=1e-15)


@pytest.mark.parametrize(
    "f",
    [np.sort, np.diff, np.diag, np.nansum, np.trapezoid, np.logaddexp.accumulate, np.hypot.reduce, np.sinc],
)
def test_empty(f):
    y, slope = di.value_and_gradient(lambda x: np.sum(f(x[:0])), np.ones(2))
    assert y == 0
    assert_array_equal(slope, 0)


@pytest.mark.parametrize(
    ("f", "good", "bad", "error"),
    [
        (lambda x, q: np.quantile(x, q), 0.5, 1.5, ValueError),
        (lambda x, w: np.average(x, weights=w), [1.0, 1.0], [1.0, -1.0], ZeroDivisionError),
        (lambda x, k: np.bincount(k, x).sum(), [0, 1], [-1, 1], ValueError),
        (lambda x, k: np.choose(k, [x, -x]).sum(), [0, 1], [0, 2], ValueError),
        (lambda x, k: np.take_along_axis(x, k, 0).sum(), [0, 1], [0, 2], IndexError),
        (lambda x, t: x[np.nanargmax(t)], [nan, 1.0], [nan, nan], ValueError),
        (lambda x, t: np.histogram(t, 2, weights=x)[0][0], [0, 1.0], [0, inf], ValueError),
    ],
)
def test_numpy_raises_on_a_later_call(f, good, bad, error):
    x = np.array([1.0, 2.0])
    prep = di.prepare(f, x, np.array(good))
    with pytest.raises(error):
        prep.gradient(x, np.array(bad))


def test_a_new_order_needs_no_new_recording():
    calls = []

    def f(x):
        calls.append(None)
        return np.sort(x)[0] + np.median(x) + np.interp(x, [-1, 0, 1], [0, 1, 3]).sum() + x[np.argsort(x)[1]]

    points = np.random.default_rng(0).normal(size=(5, 7))
    prep = di.prepare(f, points[0])
    calls.clear()
    for x in points:
        prep.gradient(x)
    assert not calls


@pytest.mark.parametrize(
    "f",
    [
        lambda x: np.interp(0.5, x[::-1], x),
        lambda x: np.histogram(x, "auto")[1].sum(),
        lambda x: np.lib.stride_tricks.as_strided(x, (4,), (8,)).sum(),
    ],
)
def test_what_is_left_is_refused(f):
    with pytest.raises(di.UntraceableError, match=r"test_numpy_edges\.py"):
        di.gradient(f, np.arange(3.0))


@pytest.mark.parametrize("name", ["polynomial.polyint", "polynomial.polymulx", "legendre.legint"])
def test_a_lone_coefficient_of_zero_is_refused(name):
    module, function = name.split(".")
    prep = di.prepare(lambda c: getattr(getattr(np.polynomial, module), function)(c)[-1] * 2, np.ones(1))
    assert prep.gradient(np.array([3.0])) == 2
    with pytest.raises(di.UntraceableError, match="highest coefficient"):
        prep.gradient(np.zeros(1))
