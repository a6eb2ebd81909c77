"""The edges of linear algebra: singular matrices, repeated eigenvalues, failures and triangles."""

import numpy as np
import pytest
import scipy.linalg as sl
from numpy.testing import assert_allclose, assert_array_equal

import diffiface as di
from cases import linalg, scipy_linalg
from checker import central_differences
from diffiface.ir import derivatives
from diffiface.ir.core import FLOAT64, Program, placeholder
from diffiface.ir.primitives import decompositions
from programs import recorded, run

GOOD = np.array([[2.0, 0.5], [0.5, 1.0]])
SINGULAR = np.array([[1.0, 2.0], [2.0, 4.0]])
INDEFINITE = np.array([[1.0, 2.0], [2.0, 1.0]])
INFINITE = np.array([[2.0, np.inf], [0.5, 1.0]])


def test_det_at_a_singular_matrix(backend):
    prep = di.prepare(np.linalg.det, GOOD, backend=backend)
    for a in SINGULAR, np.zeros((2, 2)):
        assert_allclose(prep.gradient(a), a[::-1, ::-1] * [[1, -1], [-1, 1]], atol=1e-14)


def test_second_derivative_of_det_at_a_singular_matrix():
    x = placeholder((2, 2), FLOAT64)
    second = derivatives.jvp(derivatives.gradient(Program((x,), (decompositions.det(x),)), 1), 1, 1)
    for a in SINGULAR, np.zeros((2, 2)):
        assert_allclose(run(second, a, GOOD)[0], [[1, -0.5], [-0.5, 2]])


def test_slogdet_at_a_singular_matrix(backend):
    prep = di.prepare(lambda a: np.linalg.slogdet(a).logabsdet, GOOD, backend=backend)
    value, gradient = prep.value_and_gradient(SINGULAR)
    assert value == -np.inf and not np.isfinite(gradient).any()


FAILURES = {
    "solve": (lambda a: np.linalg.solve(a, np.zeros(2)), SINGULAR),
    "inv": (np.linalg.inv, SINGULAR),
    "cholesky": (np.linalg.cholesky, INDEFINITE),
    "one of a stack": (lambda a: np.linalg.cholesky(np.stack([GOOD, a])), INDEFINITE),
    "cho_factor": (sl.cho_factor, INDEFINITE),
    "assume_a": (lambda a: sl.solve(a, np.ones(2), assume_a="pos"), INDEFINITE),
    "inv of pos": (lambda a: sl.inv(a, assume_a="pos"), INDEFINITE),
    "solve_triangular": (lambda a: sl.solve_triangular(a, np.zeros(2)), GOOD * [1, 0]),
    "check_finite": (lambda a: sl.cholesky(a, lower=True), INFINITE),
    "pencil": (lambda a: sl.eigh(GOOD, a), INDEFINITE),
    "solveh_banded": (lambda a: sl.solveh_banded(a[:, ::-1], np.ones(2)), -GOOD),
}


@pytest.mark.parametrize("name", FAILURES)
def test_a_failure_at_a_later_call_reaches_the_function(name, backend):
    if name == "inv of pos" and not scipy_linalg.RECENT:
        pytest.skip("this SciPy has no assume_a for inv")
    step, bad = FAILURES[name]

    def f(a):
        try:
            step(a)  # its result is not used
        except ValueError:
            return 2 * a[0, 0]
        return a[0, 0]

    good = np.array([[2.0, 0.5], [3.0, 4.0]]) if name == "solveh_banded" else GOOD
    prep = di.prepare(f, good, backend=backend)
    assert [prep.gradient(a)[0, 0] for a in (good, bad, good, bad)] == [1, 2, 1, 2]


def test_an_uncaught_failure_passes_through(backend):
    prep = di.prepare(lambda a: np.linalg.inv(a).sum(), GOOD, backend=backend)
    with pytest.raises(np.linalg.LinAlgError):
        prep.gradient(SINGULAR)


def test_one_triangle_is_read(backend):
    def f(a):
        return np.linalg.cholesky(a).sum() + np.linalg.eigh(a.T, "U")[1].sum() + np.linalg.eigvalsh(a)[0]

    prep = di.prepare(f, GOOD, backend=backend)
    value, gradient = prep.value_and_gradient(np.where([[0, 1], [0, 0]], np.nan, GOOD))
    assert_allclose(value, f(GOOD))
    assert gradient[0, 1] == 0
    assert_allclose(gradient, prep.gradient(GOOD))


def test_repeated_eigenvalues(backend):
    def gradient(f, a):
        return di.prepare(f, np.array([[2.0, 0.3], [0.4, 1.0]]), backend=backend).gradient(a)

    eye = np.eye(2)
    assert_allclose(gradient(lambda a: np.sum(np.linalg.eigvalsh(a) ** 2), eye), 2 * eye)
    assert_allclose(gradient(lambda a: np.linalg.norm(a, "nuc"), eye), eye)
    assert_allclose(gradient(lambda a: np.linalg.pinv(a).sum(), eye), -np.ones((2, 2)))
    assert not np.isfinite(gradient(lambda a: np.linalg.eigh(a)[1][0, 1], eye)).all()
    assert not np.isfinite(gradient(lambda a: np.linalg.svd(a)[0][0, 1], eye)).all()
    assert np.isnan(gradient(lambda a: np.max(np.linalg.eigvals(a).real), np.tri(2).T)).all()
    found = gradient(lambda a: np.sum(np.linalg.eigvals(a).real ** 2), np.tri(2).T)
    assert_allclose(found, 2 * np.tri(2), atol=1e-8)  # it is the trace of the square


def test_deficient_rank(backend):
    for f in np.linalg.pinv, lambda a: np.linalg.lstsq(a, np.ones(2))[0]:
        prep = di.prepare(lambda a, f=f: f(a).sum(), GOOD, backend=backend)
        assert not np.isfinite(prep.gradient(SINGULAR)).all()
    tall = np.outer([1.0, 2, 3], [1, 2])  # whose second column of Q may point anywhere
    assert not np.isfinite(di.gradient(lambda a: np.linalg.qr(a)[0].sum(), tall, backend=backend)).all()


def test_signs_are_those_of_the_routine_called(backend):
    def f(a):
        found = np.linalg.eigh(a, "U")[1], sl.eigh(a)[1], sl.svd(a, lapack_driver="gesvd")[0], sl.qr(a)[0]
        return a.sum(), found

    points = np.random.default_rng(0).normal(size=(20, 5, 5))
    prep = di.prepare(f, points[0], backend=backend, has_aux=True)
    for a in points:
        assert_allclose(prep.value(a)[1], f(a)[1], atol=1e-12)


def test_columns_that_only_complete_a_basis():
    a = np.random.default_rng(0).normal(size=(5, 2))
    thin = di.gradient(lambda a: np.linalg.svd(a, full_matrices=False)[0].sum(), a)
    assert_allclose(di.gradient(lambda a: np.linalg.svd(a)[0][:, :2].sum(), a), thin)

    def extra(a):
        return np.linalg.svd(a)[0][:, -1].sum()

    assert_allclose(di.gradient(extra, a), central_differences(extra, a)[0], atol=1e-9)
    nearly_square = np.random.default_rng(0).normal(size=(8, 6))  # for which LAPACK does not start with a QR
    assert np.isnan(di.gradient(extra, nearly_square)).any()


def test_matrix_norms_have_slope_zero_at_zero(backend):
    def f(a):
        return sum(np.linalg.norm(a, p) for p in ("fro", "nuc", 1, 2, np.inf))

    assert_array_equal(di.gradient(f, np.zeros((2, 2)), backend=backend), 0)


@pytest.mark.parametrize("f", [lambda c: np.poly1d(c)(2.0), lambda c: (np.polynomial.Polynomial(c) + 1)(2.0)])
def test_a_coefficient_that_numpy_would_drop_is_refused(f):
    prep = di.prepare(f, np.ones(3))
    with pytest.raises(di.UntraceableError, match="highest coefficient"):
        prep.gradient(np.array([0.0, 1.0, 0.0]))


@pytest.mark.parametrize(
    "f",
    [
        lambda c: np.poly1d(c * [0, 1, 1])(2.0),
        lambda c: np.polymul((c * [1, 1j, 1]).imag, c).sum(),
        lambda c: np.polysub(np.poly1d(c), np.poly1d(c * [1, 2, 3]))(2.0),
        lambda c: (np.polynomial.Polynomial(c * [1, 1, 0]) + 1)(2.0),
        lambda c: abs(np.roots([0, *c, 0 * c[0]])) @ [1, 2, 3],
    ],
)
def test_a_coefficient_that_is_zero_for_every_x_may_be_dropped(f):
    x = np.array([0.7, -1.2, 2.0])
    assert_allclose(di.prepare(f, np.ones(3)).gradient(x), central_differences(f, x)[0], atol=1e-9)


@pytest.mark.parametrize("use", [lambda c: np.poly1d(c)(2.0), lambda c: abs(np.roots(c)).sum()])
def test_a_dropped_coefficient_that_comes_to_depend_on_x_is_refused(use):
    prep = di.prepare(lambda x, scale: use(x * scale), np.ones(3), np.array([0.0, 1, 1]))
    with pytest.raises(di.UntraceableError, match="highest coefficient"):
        prep.gradient(np.array([0.0, 1, 1]), np.ones(3))


def test_zeros_that_are_conjugate_pairs_only_at_x_are_refused():
    with pytest.raises(di.UntraceableError, match="conjugate pairs"):
        di.gradient(lambda x: np.poly([1 + 1j * x, 1 - 1j]).imag.sum(), 1.0)
    assert_allclose(di.gradient(lambda x: np.poly([1 + 1j * x, 1 - 1j * x])[2], 3.0), 6)


def test_einsum_makes_no_large_intermediate():
    x = np.ones(100_000)
    assert_array_equal(di.gradient(lambda x: np.einsum("i,j,i,j", x, x, x, x, optimize=True), x), 4 * x.size)


@pytest.mark.parametrize("case", linalg.CASES + scipy_linalg.CASES, ids=str)
def test_second_derivatives(case):
    program, inputs, n = recorded(case)
    v = [np.random.default_rng(k).normal(size=np.shape(x)) for k, x in enumerate(inputs[:n])]
    gradient = derivatives.gradient(program, n)
    up, down = (run(gradient, *[x + h * t for x, t in zip(inputs, v)], *inputs[n:]) for h in (1e-6, -1e-6))
    for second in derivatives.jvp, derivatives.vjp:
        for k, found in enumerate(run(second(gradient, n, n), *inputs, *v)[:n]):
            assert_allclose(found, (up[k] - down[k]) / 2e-6, rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize("gap", [1e-14, 1e-13, 1e-12, 1e-11])
def test_a_smooth_result_next_to_a_tie_keeps_its_digits(gap):
    rng = np.random.default_rng(0)
    q, weights = np.linalg.qr(rng.normal(size=(3, 3)))[0], rng.normal(size=(3, 3))

    def exponential(a):
        w, v = np.linalg.eigh(a + a.T)
        return np.sum(weights * ((v * np.exp(w)) @ v.T))

    a = q @ np.diag([1, 1 + gap, 2]) @ q.T / 2
    expected = sl.expm_frechet(a + a.T, weights + weights.T)[1]
    assert_allclose(di.gradient(exponential, a), expected, rtol=1e-8)
