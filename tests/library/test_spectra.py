"""The eigenvalues of real matrices are followed in whichever dtype the library returns them."""

import math

import numpy as np
import pytest
from numpy import polynomial
from numpy.testing import assert_allclose
from scipy import linalg as sl

import diffiface as di
from checker import central_differences

FIRST = np.array([[1.0, 0.2, -0.1], [0.3, 2.0, 0.25], [0.1, -0.2, 3.5]])
SECOND = np.array([[3.0, 0.1, 0.3], [-0.2, 0.7, 0.2], [0.3, 0.1, 1.9]])
NEGATIVE = SECOND - np.eye(3)
ROTATION = np.array([[0.0, 1, 0], [-1, 0, 0], [0, 0, 1]])
WEIGHTS = np.array([0.3, -1.1, 0.7])

#: SciPy's are complex on every release, so each of them tests the complex dtype.
EIGVALS = pytest.mark.parametrize("eigvals", [np.linalg.eigvals, sl.eigvals], ids=["numpy", "scipy"])


def agrees(f, first=FIRST, second=SECOND, backend=None):
    prep = di.prepare(f, first, backend=backend or di.backend("tape", compile=False))
    value, gradient = prep.value_and_gradient(second)
    assert_allclose(value, f(second), rtol=1e-12)
    assert_allclose(gradient, central_differences(f, second)[0], atol=1e-7)


def in_place(w):
    view, part = w[1:], w.real
    w *= 2
    w.sort()
    w[0] = w[1] * w[2]
    part[2] = 5
    return view.real.sum() + part[0]


USES = {
    "real": lambda w: (w.real + np.real(w) + w.imag + np.imag(w)) @ WEIGHTS,
    "abs": lambda w: abs(w) @ WEIGHTS + np.max(np.abs(w)) + np.linalg.norm(w),
    "sort": lambda w: (np.sort(w.real) + np.sort(w).real + w[np.argsort(-w)].real) @ WEIGHTS,
    "real_if_close": lambda w: np.real_if_close(w) @ WEIGHTS,
    "isreal": lambda w: w[np.isreal(w)].real @ WEIGHTS + np.any(np.iscomplex(w)),
    "extremes": lambda w: np.max(w.real) * w.min().real + max(w).real + sorted(w)[1].real,
    "arithmetic": lambda w: np.sum(np.sqrt(w) * np.log(w) / w.conj() + w**1.5 - np.exp(-w) * w.real).real,
    "branches": lambda w: sum(z.real for z in w if z > 1.5) + np.where(w > 1.5, w, 0).real.sum(),
    "conversions": lambda w: np.array([w[0], 2 * w[1], 1.0]).real @ np.asarray(w).real,
    "lists": lambda w: math.prod(z.real for z in w.tolist()),
    "poly": lambda w: np.poly(w)[1:] @ WEIGHTS,
    "dtype": lambda w: w.real[int(np.iscomplexobj(w))] * w.dtype.itemsize + isinstance(w[0] * 2, complex),
    "statistics": lambda w: (np.median(w) + np.nanmax(w) * np.add.reduce(w) + np.unique(w)[0]).real,
    "gaps": lambda w: (np.triu(np.subtract.outer(w, w)) @ np.vander(w)).real[0] @ WEIGHTS + np.var(w),
    "in place": in_place,
}


@EIGVALS
@pytest.mark.parametrize("use", USES)
def test_uses_of_real_eigenvalues(eigvals, use):
    agrees(lambda a: USES[use](eigvals(a)))


@pytest.mark.parametrize("eig", [np.linalg.eig, sl.eig], ids=["numpy", "scipy"])
def test_eigenvectors(eig, backend):
    def f(a):
        w, v = eig(a)
        return ((v @ np.diag(np.exp(w)) @ np.linalg.inv(v))[0] + v[:, 1]).real @ WEIGHTS

    agrees(f, backend=backend)


@pytest.mark.filterwarnings("ignore::numpy.exceptions.ComplexWarning")
def test_conversions_that_discard_the_imaginary_part():
    def f(a):
        w, kept = sl.eigvals(a), np.zeros(3)
        kept[0], kept[1:] = float(w[0]), w[1:]
        converted = np.asarray(w, float)
        converted[0] = 0
        return (kept + converted + w.astype(float)) @ WEIGHTS

    agrees(f)


@EIGVALS
def test_spectra_of_args_and_of_constants(eigvals):
    def f(x, a):
        return np.sum(np.exp(eigvals(a) * x) + x * eigvals(FIRST)).real + np.angle(eigvals(a)) @ x

    prep = di.prepare(f, np.ones(3), FIRST)
    for a in SECOND, NEGATIVE:
        expected = central_differences(lambda x, a=a: f(x, a), WEIGHTS)[0]
        assert_allclose(prep.gradient(WEIGHTS, a), expected, atol=1e-8)


@pytest.mark.parametrize(
    "roots",
    [
        lambda c: np.roots(c[::-1]),
        lambda c: np.poly1d(c[::-1]).roots,
        polynomial.polynomial.polyroots,
        lambda c: polynomial.Polynomial(c).roots(),
        lambda c: polynomial.Chebyshev(c).roots(),
        polynomial.legendre.legroots,
    ],
)
def test_roots(roots):
    c = np.array([0.1, -6, -1, 1])
    agrees(lambda c: roots(c).real @ WEIGHTS * (1 + np.iscomplexobj(roots(c))), c, c + 0.05)


@EIGVALS
def test_results_in_a_complex_dtype(eigvals):
    def f(a):
        w = eigvals(a)
        return np.sum(w**2), w

    (value, aux), gradient = di.prepare(f, FIRST, has_aux=True).value_and_gradient(SECOND)
    assert_allclose(value, np.trace(SECOND @ SECOND))
    assert_allclose(aux, eigvals(SECOND), strict=True)
    assert_allclose(gradient, 2 * SECOND.T)
    for spectrum in eigvals, lambda a: list(eigvals(a)):
        jacobian = di.prepare(spectrum, FIRST, ops=["jacobian"]).jacobian(SECOND)
        assert_allclose(jacobian.sum(axis=0).reshape(3, 3), np.eye(3), atol=1e-12)


def test_the_characteristic_polynomial():
    agrees(lambda a: np.poly(a)[1:] @ WEIGHTS)


@EIGVALS
def test_a_spectrum_may_turn_complex_and_back(eigvals, backend):
    def f(a):
        return np.sum(abs(eigvals(a) + 0.5j))

    prep = di.prepare(f, FIRST, backend=backend)
    for a in ROTATION + FIRST / 9, SECOND:
        assert_allclose(prep.gradient(a), central_differences(f, a)[0], atol=1e-8)


@pytest.mark.parametrize(
    "use", [np.sqrt, np.log, np.angle, lambda w: w**0.3, lambda w: np.arccosh(w + 0.5), lambda w: w * 1j]
)
def test_complex_results_of_real_eigenvalues(use):
    agrees(lambda a: abs(use(sl.eigvals(a)) + 1) @ WEIGHTS, second=NEGATIVE)


@pytest.mark.parametrize("order", [1, -1])
def test_roots_may_turn_complex_or_real(order):
    def f(c):
        found = np.roots(c)
        return (found.real + found.imag) @ WEIGHTS[:2] * found.itemsize

    agrees(f, *[np.array([1.0, 3, 1]), np.array([1.0, 1, 3])][::order])
