"""Linear algebra on complex matrices: options, phases, ties and the columns that complete a basis."""

import mpmath as mp
import numpy as np
import pytest
from numpy import linalg as la
from numpy.testing import assert_allclose
from scipy import linalg as sl

import diffiface as di
from directional import check_along, weighted


def matrix(*shape, seed=0):
    real, imag = np.random.default_rng(seed).uniform(-0.3, 0.3, (2, *shape))
    return np.eye(*shape[-2:]) * (1 + np.arange(shape[-1])) + real + 1j * imag


def square(a):
    return a @ a.mT.conj()


def riccati(solve, **options):
    return lambda a, b: solve(a / 2, b[:, :2], square(b), square(a[:2]), **options)


SQUARE = {
    "solve": lambda a, b: (la.solve(a, b), la.solve(a.real, b[0]), la.inv(a), la.solve([a, b], b.real)),
    "det": lambda a, b: (la.det(a), la.slogdet([a, b]), sl.det(a)),
    "structures": lambda a, b: [sl.solve(a, b, assume_a=own) for own in ("her", "sym", "pos")],
    "triangular": lambda a, b: (sl.solve_triangular(a, b, "C"), sl.solve_triangular(a, b, 1, True)),
    "cholesky": lambda a, b: (
        la.cholesky([a, b]),
        la.cholesky(a, upper=True),
        sl.cho_solve(sl.cho_factor(a), b),
    ),
    "lu": lambda a, b: [sl.lu_solve(sl.lu_factor(a[::-1]), b, k) for k in range(3)],
    "eigh": lambda a, b: (la.eigh([a, b]), la.eigh(a, "U"), sl.eigh(a, driver="ev")),
    "pencil": lambda a, b: (
        sl.eigh(a, b + np.diag([3, 0, 0])),
        sl.eigh(a, b + np.diag([3, 0, 0]), lower=False),
    ),
    "eig": lambda a, b: (la.eig([a, b]), sl.eig(a), la.eigvals(b), sl.eigvals(a, b + np.diag([3, 1, 0]))),
    "eig of real": lambda a, b: [p**2 for p in la.eig(a.real / 3 + np.eye(3, k=1) - np.eye(3, k=-1))],
    "roots": lambda a, b: (np.roots(a[0]), np.poly(b[0])),
    "lstsq": lambda a, b: (la.lstsq(a[:, :2], b), la.pinv(a[:2]), sl.pinvh(a, lower=False)),
    "norm": lambda a, b: [la.norm(a, p) for p in (None, "nuc", 2, 1)] + [la.norm(b[0], 3), la.cond(a)],
    "functions": lambda a, b: (
        sl.expm(a),
        sl.logm(a),
        sl.fractional_matrix_power(a, b[0, 1].real),
    ),
    "sqrtm": lambda a, b: (sl.sqrtm(b), sl.sqrtm(-(a + a.T).real)),
    "sylvester": lambda a, b: (sl.solve_sylvester(a, b, a @ b), sl.solve_continuous_lyapunov(a, b)),
    "stein": lambda a, b: [sl.solve_discrete_lyapunov(a / 5, b, own) for own in ("direct", "bilinear")],
    "continuous riccati": riccati(sl.solve_continuous_are),
    "discrete riccati": riccati(sl.solve_discrete_are),
    **{
        f"{solve.__name__} with e and s": riccati(
            solve, e=matrix(3, 3, seed=2), s=matrix(3, 2) / 9, balanced=False
        )
        for solve in (sl.solve_continuous_are, sl.solve_discrete_are)
    },
    "banded": lambda a, b: (
        sl.solve_banded((1, 1), a + np.c_[[0, 4, 0]], b),
        sl.solveh_banded(a / 3 + np.c_[[0, 0, 4]], b),
    ),
}


@pytest.mark.parametrize("name", SQUARE)
def test_square_matrices(name):
    if name == "sqrtm" and sl.sqrtm(matrix(2, 2)).dtype != complex:
        pytest.skip("this SciPy gives the root in extended precision")
    check_along(SQUARE[name], matrix(3, 3), matrix(3, 3, seed=1), order=2)


@pytest.mark.parametrize("shape", [(3, 3), (3, 1), (2, 7, 2), (2, 7)])
@pytest.mark.parametrize("part", [np.real, np.asarray])
def test_full_factors(shape, part):
    check_along(lambda a: (la.svd(a), la.qr(a, "complete")), part(matrix(*shape)), order=2)


def test_a_hessian_in_a_complex_matrix_batches_its_solves():
    def f(x):
        return weighted(la.solve(matrix(5, 5) + 1j * np.diag(x), x)) + weighted(la.slogdet(np.diag(x + 1j)))

    x = np.linspace(0.1, 0.5, 5)
    prep = di.prepare(f, x, ops=["gradient", "hessian"])
    expected = [(prep.gradient(x + h) - prep.gradient(x - h)) / 2e-6 for h in 1e-6 * np.eye(5)]
    assert_allclose(prep.hessian(x), expected, atol=1e-7)


def by_eigh(a):
    w, v = la.eigh(a + a.conj().T)
    return (v * np.exp(w)) @ v.conj().T


def by_eig(a):
    w, v = la.eig(a)
    return (v * np.exp(w)) @ la.inv(v)


def unitary_factor(a):
    u, _, vh = la.svd(a)
    return u @ vh


@pytest.mark.parametrize("f", [by_eigh, by_eig, unitary_factor])
@pytest.mark.parametrize("gap", [0, 1e-14])
def test_smooth_results_at_a_tie(f, gap):
    q = la.qr(matrix(3, 3))[0]
    check_along(f, q @ np.diag([1, 1 + gap, 2]) @ q.conj().T, tolerance=1e-5)


def test_a_phase_that_no_entry_fixes_draws_a_warning():
    def vectors(x):
        hopping = np.eye(12, k=-1) * (x[0] + 1j * x[1])  # the last vector all but vanishes at the first site
        return la.eigh(np.diag(9.0 * np.arange(12)) + hopping)[1][:, -1]

    x = np.array([0.8, 0.5])
    check_along(lambda x: abs(vectors(x)) ** 2, x)
    with pytest.warns(di.DerivativeWarning, match="undefined phase"):
        di.gradient(lambda x: weighted(vectors(x)), x)


def test_the_native_exponential_keeps_its_digits():
    direction, prep = matrix(3, 3, seed=1), di.prepare(sl.expm, matrix(3, 3), ops=["jvp"])
    for unit in 1j * square(matrix(3, 3)), -matrix(3, 3), np.eye(3, k=1) - 0.01j * np.eye(3):
        for norm in 1e-9, 1, 127, 129:
            a = unit * norm / np.max(np.sum(abs(unit.real) + abs(unit.imag), 1))
            with mp.workdps(30):
                block = mp.expm(mp.matrix(np.block([[a, direction], [0 * a, a]]).tolist()))
            exact = np.array(block.tolist(), complex)
            for found, expected in zip(prep.value_and_jvp(a, direction), (exact[:3, :3], exact[:3, 3:])):
                assert_allclose(found, expected, rtol=0, atol=1e-11 * abs(expected).max())


@pytest.mark.parametrize("f", [la.det, sl.expm, sl.logm, lambda a: sl.logm(a.real)])
def test_second_derivatives_that_have_primitives_of_their_own(f):
    check_along(f, matrix(2, 2), order=2)
