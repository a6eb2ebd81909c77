"""`scipy.sparse` with traced entries: formats, zeros, solves and eigenvalues."""

import numpy as np
import pytest
import scipy.linalg
from numpy.testing import assert_allclose
from scipy import sparse
from scipy.sparse import linalg

import checker
import diffiface as di
from cases.scipy_sparse import DENSE, FIXED, PLACES, matrix
from diffiface.ir.primitives import sparse as primitives
from directional import check_along

pytestmark = pytest.mark.filterwarnings("ignore::scipy.sparse.SparseEfficiencyWarning")
UNCOMPILED = checker.make_backend("uncompiled")
FORMATS = ["csr", "csc", "coo", "bsr", "dia", "lil", "dok"]
X, B = np.random.default_rng(0).uniform(-2, 2, 7), np.arange(1.0, 5)


def opened(*results):
    return [own.toarray() if sparse.issparse(own) else np.asarray(own) for own in results]


@pytest.mark.parametrize("form", FORMATS)
def test_arithmetic_and_sums(form):
    def f(x):
        a, old = matrix(x, form), sparse.coo_matrix((x, PLACES)).asformat(form)
        products = a @ B, DENSE @ a, a @ a.T, a * DENSE, old * old, a.multiply(x[:4, None]), a.power(2)
        sums = a + FIXED, FIXED - a / x[0], a + DENSE * x[1], a.sum(), old.mean(1), a.diagonal(1), a.trace()
        return opened(*products, *sums, linalg.norm(a), (a > 0).astype(float))

    check_along(f, X)


@pytest.mark.parametrize("form", FORMATS)
def test_assembly_from_complex_parts(form):
    def f(z):
        a, bands = matrix(z, form), sparse.diags([z[:4], z[4:], z[0]], [0, 1, -2], (4, 4), format=form)
        joined = (
            sparse.bmat([[a, None], [FIXED, bands]]),
            sparse.vstack([a, a]),
            sparse.block_diag([a, FIXED]),
        )
        return opened(*joined, sparse.kron(a, FIXED), sparse.triu(a), a.conj().T @ B, a.imag)

    check_along(f, X + 1j * X[::-1])


@pytest.mark.parametrize("form", ["csr", "csc", "lil", "dok"])
def test_indexing_and_assignment(form):
    def f(x):
        a = FIXED.astype(float).asformat(form)
        a.setdiag(x[:3], 1)
        a[2, 1] += x[3]
        a[3, :] = x[3:]
        a[[0, 1], [3, 0]] = x[:2] ** 2
        a[:2, :2] += matrix(x)[2:, 1:3]
        return opened(a, a[2, 1], a[1:3], a[:, [2, 0]], a[::-1, ::2], a[[0, 2], [2, 1]])

    check_along(f, X)


@pytest.mark.parametrize("form", [*FORMATS, "dense"])
def test_an_entry_that_is_zero_keeps_its_derivative(form):
    def as_dense(x):
        found = np.zeros((4, 4))
        np.add.at(found, PLACES, x)
        return found

    def f(x):
        a = sparse.csr_array(as_dense(x)) if form == "dense" else matrix(x, form)
        return B @ linalg.spsolve((a + a @ a + FIXED).tocsc(), B) + B @ a.diagonal()

    def reference(x):
        a = as_dense(x)
        return B @ np.linalg.solve(a + a @ a + DENSE, B) + B @ a.diagonal()

    prep = di.prepare(f, np.zeros(7), backend=UNCOMPILED)
    for x in np.zeros(7), X / 4, X / 4 * (X > 0):
        assert_allclose(prep.gradient(x), checker.central_differences(reference, x)[0], atol=1e-6)


def test_a_matrix_in_args_may_change():
    def f(x, a):
        return B @ linalg.spsolve(FIXED + x * a, a @ B)

    prep = di.prepare(f, 0.1, matrix(X), backend=UNCOMPILED)
    for a in matrix(X * X), matrix(X).T.tocsr():
        expected = checker.central_differences(lambda x, a=a: f(x, a), 0.2)[0]
        assert_allclose(prep.gradient(0.2, a), expected, rtol=1e-7)


@pytest.mark.parametrize("x", [X, X + 1j * X[::-1]], ids=["real", "complex"])
def test_solves_to_second_order(x):
    phase = 1 + 2j if np.iscomplexobj(x) else 1

    def f(x):
        a, columns = (matrix(x) + 2 * FIXED).tocsc(), np.stack([B, x[:4]], 1)
        fixed, lower = linalg.splu(FIXED.astype(x.dtype).tocsc() * phase), sparse.tril(a)
        return opened(
            linalg.spsolve(a.tocsr(), columns),
            linalg.inv(a),
            linalg.factorized(a)(B),
            *[factors.solve(columns, trans) for factors in (linalg.splu(a), fixed) for trans in "NTH"],
            linalg.spsolve_triangular(lower.tocsc(), columns, unit_diagonal=True),
            linalg.spsolve_triangular(lower.T.tocsr(), B, lower=False),
        )

    check_along(f, x, order=2)


def test_a_matrix_that_becomes_singular_has_scipy_raise():
    prep = di.prepare(lambda x: linalg.splu(sparse.diags_array(x).tocsc()).solve(B).sum(), B)
    with pytest.raises(RuntimeError, match="singular"):
        prep.gradient(B - 1)


@pytest.fixture
def factorised(monkeypatch):
    """The shapes of the matrices that derivatives have factorised."""
    shapes = []

    def splu(a, **options):
        shapes.append(a.shape)
        return linalg.splu(a, **options)

    monkeypatch.setattr(primitives, "splu", splu)
    return shapes


def stiffness(k):
    return sparse.diags_array([-k[1:-1], k[:-1] + k[1:], -k[1:-1]], offsets=[-1, 0, 1], format="csc")


@pytest.mark.skipif(
    not hasattr(sparse._sparsetools, "dia_tocsr"),
    reason="SciPy compares the diagonals with zero, which is audited",
)
def test_the_gradient_of_a_large_solve_reuses_its_factors(factorised):
    n = 100_000
    load, k = np.eye(1, n)[0], np.linspace(1, 2, n + 1)
    prep = di.prepare(lambda k: linalg.spsolve(stiffness(k), load)[0], np.ones(n + 1))
    factorised.clear()
    value, gradient = prep.value_and_gradient(k)
    assert factorised == [(n, n)]
    series = 1 / np.sum(1 / k[1:])  # the first spring pulls against all the others
    assert_allclose(value, 1 / (k[0] + series))
    assert_allclose(gradient, -(value**2) * np.append(1, (series / k[1:]) ** 2), rtol=1e-5)


@pytest.mark.parametrize("how", ["product", "splu", "factorized", "spsolve"])
def test_a_long_loop_factorises_once(how, factorised):
    def f(x):
        a, u = sparse.eye_array(4, format="csc") - x * stiffness(np.ones(5)), B
        solve = (
            linalg.splu(a).solve if how == "splu" else linalg.factorized(a) if how == "factorized" else None
        )
        for _ in range(1000):
            u = a @ u if how == "product" else linalg.spsolve(a, u) if how == "spsolve" else solve(u)
        return B @ u

    prep = di.prepare(f, 1e-4)
    before = len(factorised)
    gradient = prep.gradient(2e-4)
    assert before < 5 and len(factorised) - before == (how != "product")
    w, v = np.linalg.eigh(stiffness(np.ones(5)).toarray())
    power = 1000 if how == "product" else -1000
    assert_allclose(gradient, -power * (B @ v) ** 2 @ (w * (1 - 2e-4 * w) ** (power - 1)))


def pencil(x):
    a = matrix(x) + matrix(x).conj().T + sparse.diags_array([10.0, 20, 35, 60])
    return a.tocsc(), stiffness(1 + np.sin(x[:5].real) / 2).astype(x.dtype)


@pytest.mark.parametrize(
    ("has_mass", "options"),
    [
        (False, {}),
        (False, {"which": "SA", "v0": B}),
        (True, {}),
        *[(True, {"sigma": 1.0, "mode": mode}) for mode in ("normal", "buckling", "cayley")],
    ],
    ids=str,
)
def test_eigenvalues_and_vectors_to_second_order(has_mass, options):
    def f(x):
        a, m = pencil(x)
        values, vectors = linalg.eigsh(a, 2, m if has_mass else None, **options)
        alone = linalg.eigsh(a.toarray(), 2, m if has_mass else None, return_eigenvectors=False, **options)
        return values / 10, vectors * vectors[0], alone / 10

    check_along(f, X, order=2)


def test_eigenvalues_of_a_complex_matrix():
    def f(z):
        values, vectors = linalg.eigsh(pencil(z)[0], 1)
        return values / 10, vectors * vectors[3].conj()

    check_along(f, X + 1j * X[::-1], order=2)


def test_the_jacobian_of_eigenvalues_is_that_of_dense_ones():
    def of_dense(x):
        return scipy.linalg.eigvalsh(*opened(*pencil(x)))[:2]

    def f(x):
        a, m = pencil(x)
        return linalg.eigsh(a, 2, m, sigma=0)[0]

    assert_allclose(di.jacobian(f, X), di.jacobian(of_dense, X), atol=1e-9)


def test_eigenvalues_of_a_large_matrix_need_no_further_factors(factorised):
    n = 20_000
    found = di.gradient(lambda x: linalg.eigsh(x * stiffness(np.ones(n + 1)), 1, sigma=0)[0][0], 2.0)
    assert_allclose(found, 4 * np.sin(np.pi / (2 * n + 2)) ** 2, rtol=1e-6)
    assert not factorised


@pytest.mark.filterwarnings("ignore::diffiface.DerivativeWarning")
def test_the_vector_of_a_repeated_eigenvalue_has_no_derivative():
    direction = np.linspace(1, 2, 6)
    reflection = np.eye(6) - 2 * np.outer(direction, direction) / (direction @ direction)

    def f(x):
        a = reflection @ np.diag([1.0, 2, 3, 4, 9, 9]) @ reflection + np.diag(x)
        return linalg.eigsh(a, 1, v0=direction**2)[1][0, 0] ** 2

    assert np.isnan(di.gradient(f, np.zeros(6), backend=UNCOMPILED)).any()


@pytest.mark.parametrize(
    ("f", "reason"),
    [
        (lambda x: linalg.eigsh(matrix(x) + FIXED, 1)[0], "not Hermitian"),
        (lambda x: linalg.eigsh(linalg.aslinearoperator(pencil(x)[0]), 1)[0], "eigsh"),
        (lambda x: linalg.eigsh(pencil(x + 0j)[0], 1, v0=B)[1].real, "phase"),
        (lambda x: linalg.spilu(pencil(x)[0]).solve(B), "incomplete"),
        (lambda x: linalg.splu(pencil(x)[0]).U.diagonal(), "can only solve"),
    ],
)
def test_refusals(f, reason):
    with pytest.raises(di.UntraceableError, match=reason):
        di.jacobian(f, X)


@pytest.mark.parametrize(
    "f", [np.abs, np.sin, np.conj, np.negative, lambda a: np.multiply(a, 2), lambda a: a * linalg.norm(a, 1)]
)
def test_a_ufunc_of_a_matrix(f):
    check_along(lambda x: f(sparse.diags_array(x * (1 + 2j)).tocsr()) @ x, np.array([1.0, -2, 3]))
