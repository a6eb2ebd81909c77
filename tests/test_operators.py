"""Every operator, against closed forms and against each other."""

import tracemalloc
from dataclasses import dataclass

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import rosen, rosen_der, rosen_hess
from scipy.sparse.linalg import LinearOperator

import checker
import diffiface as di
from diffiface.runtime import matrices
from random_loops import random_loop
from random_programs import Builder

A = np.random.default_rng(0).normal(size=(4, 3))
X, V, W = np.array([0.3, -0.7, 1.1]), np.array([1.0, 2.0, -0.5]), np.array([0.5, -1.0, 2.0, 0.25])


@pytest.fixture(params=[*checker.BACKENDS, "finite"])
def any_backend(request):
    return di.backend("finite") if request.param == "finite" else checker.make_backend(request.param)


def close(found, expected, backend):
    tolerance = 1e-4 if backend.name == "finite" else 1e-12
    assert np.shape(found) == np.shape(expected)
    assert_allclose(found, expected, rtol=tolerance, atol=tolerance)


def layer(x, scale):
    return scale * np.sin(A @ x)


def layer_jacobian(x, scale):
    return scale * np.cos(A @ x)[:, None] * A


@pytest.mark.parametrize("mode", [None, "forward", "reverse"])
def test_jacobian(any_backend, mode):
    prep = di.prepare(layer, np.zeros(3), 1.0, backend=any_backend, ops="jacobian", mode=mode)
    y, jacobian = prep.value_and_jacobian(X, 2.0)
    close(y, layer(X, 2.0), any_backend)
    close(jacobian, layer_jacobian(X, 2.0), any_backend)
    assert jacobian.flags.c_contiguous and jacobian.flags.writeable
    close(di.jacobian(layer, X, 3.0, backend=any_backend, mode=mode), layer_jacobian(X, 3.0), any_backend)


def test_products(any_backend):
    prep = di.prepare(layer, np.zeros(3), 1.0, backend=any_backend, ops=["jvp", "vjp", "linearize"])
    jacobian, x = layer_jacobian(X, 2.0), X.copy()
    close(prep.jvp(X, V, 2.0), jacobian @ V, any_backend)
    close(prep.value_and_vjp(X, list(W), 2.0)[1], W @ jacobian, any_backend)
    close(di.value_and_jvp(layer, X, V, 2.0, backend=any_backend)[1], jacobian @ V, any_backend)
    close(di.vjp(layer, X, W, 2.0, backend=any_backend), W @ jacobian, any_backend)
    y, operator = prep.linearize(x, 2.0)
    x[:] = 9
    prep.linearize(x, 5.0)
    many = np.random.default_rng(1).normal(size=(3, 19))
    assert isinstance(operator, LinearOperator)
    close(y, layer(X, 2.0), any_backend)
    close(operator @ V, jacobian @ V, any_backend)
    close(operator.T @ W, W @ jacobian, any_backend)
    close(operator @ many, jacobian @ many, any_backend)
    close(operator.T @ np.eye(4, dtype=np.int8), jacobian.T, any_backend)


def test_second_order(any_backend):
    prep = di.prepare(rosen, np.zeros(3), backend=any_backend, ops=["hessian", "hvp", "hessian_operator"])
    y, gradient, hessian = prep.value_gradient_and_hessian(X)
    close(y, rosen(X), any_backend)
    close(gradient, rosen_der(X), any_backend)
    close(hessian / 100, rosen_hess(X) / 100, any_backend)
    gradient, product = prep.gradient_and_hvp(X, V)
    close(gradient, rosen_der(X), any_backend)
    close(product, rosen_hess(X) @ V, any_backend)
    close(prep.hessian_operator(X)[1] @ np.eye(3) / 100, rosen_hess(X) / 100, any_backend)
    close(di.hvp(rosen, X, V, backend=any_backend), rosen_hess(X) @ V, any_backend)


def test_derivatives_of_one_number(any_backend):
    prep = di.prepare(
        lambda t: np.exp(t * V), 0.0, backend=any_backend, ops=["derivative", "second_derivative"]
    )
    close(prep.derivative(0.5), V * np.exp(V / 2), any_backend)
    for found, order in zip(prep.value_derivative_and_second_derivative(0.5), range(3), strict=True):
        close(found, V**order * np.exp(V / 2), any_backend)


@dataclass
class Model:
    b: np.ndarray
    a: float
    name: str


def test_structures_follow_the_order_of_ravel(any_backend):
    def f(m):
        return {"z": m.a * m.b, "list": [m.a**2, 1.0], "label": m.name}, m.b.sum()

    m = Model(np.array([[1.0, 2.0]]), 3.0, "m")
    flat, unravel = di.ravel(m)
    expected = np.array([[3, 0, 1], [0, 3, 2], [0, 0, 6], [0, 0, 0.0]])
    prep = di.prepare(f, m, backend=any_backend, ops=["jacobian", "jvp", "vjp"], has_aux=True)
    (y, aux), jacobian = prep.value_and_jacobian(m)
    assert (flat.tolist(), y["list"].tolist(), y["label"], aux) == ([1, 2, 3], [9, 1], "m", 3)
    close(jacobian, expected, any_backend)
    tangent = prep.jvp(m, unravel(V))
    assert tangent["label"] is None
    close(di.ravel(tangent)[0], expected @ V, any_backend)
    pulled = prep.vjp(m, {"list": W[2:], "z": W[None, :2], "label": None})
    close(di.ravel(pulled)[0], W @ expected, any_backend)
    close(di.jacobian(lambda v: f(unravel(v))[0], flat, backend=any_backend), expected, any_backend)


def test_float32_stays_float32(backend):
    x, ops = X.astype(np.float32), ["jacobian", "hessian", "jvp", "vjp", "hvp", "linearize"]
    prep = di.prepare(lambda x: np.sum(np.sin(x) ** 2), x, backend=backend, ops=ops)
    found = (
        prep.jacobian(x),
        prep.hessian(x),
        prep.jvp(x, V),
        prep.vjp(x, 1),
        prep.hvp(x, V),
        prep.linearize(x)[1],
    )
    assert {result.dtype for result in found} == {np.dtype(np.float32)}
    assert_allclose(found[1], np.diag(2 * np.cos(2 * X)), atol=1e-6)


def test_operators_share_one_recording():
    calls = []
    di.prepare(lambda x: (calls.append(1), x @ x)[1], X, ops=["value", "gradient", "hessian", "jvp", "hvp"])
    assert len(calls) == 2  # the recording, and a plain call


def test_every_operator_follows_a_new_branch(backend):
    prep = di.prepare(
        lambda x: x[0] ** 3 if x[0] > 0 else x[1] ** 2, X, backend=backend, ops=["hessian", "hvp"]
    )
    for _ in range(3):
        assert_allclose(prep.hessian(-X), np.diag([0, 2, 0]))
        assert_allclose(prep.hvp(-X, V), [0, 4, 0])
        assert_allclose(prep.hessian(X), np.diag([1.8, 0, 0]))


@pytest.mark.parametrize("mode", ["forward", "reverse"])
def test_chunks(backend, mode, monkeypatch):
    monkeypatch.setattr(matrices, "_CHUNK_BYTES", 2000)
    x = np.linspace(0, 1, 11)
    assert_allclose(di.jacobian(lambda x: np.cumsum(x**2), x, backend=backend, mode=mode), np.tri(11) * 2 * x)


def test_memory_beyond_the_result_is_bounded(monkeypatch):
    monkeypatch.setattr(matrices, "_CHUNK_BYTES", 2**21)
    x = np.linspace(0, 1, 1500)
    prep = di.prepare(rosen, x, ops="hessian", backend=di.backend("tape", compile=False))
    tracemalloc.start()
    hessian = prep.hessian(x)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1.3 * hessian.nbytes
    assert_allclose(hessian, rosen_hess(x), atol=1e-9)


def test_empty_and_constant(backend):
    assert di.jacobian(lambda x: np.ones(2) * x.sum(), np.zeros(0), backend=backend).shape == (2, 0)
    assert di.prepare(lambda x: x[:0], X, backend=backend, ops="jacobian").jacobian(X).shape == (0, 3)
    assert not di.prepare(lambda x: V @ x, X, backend=backend, ops="hessian").hessian(X).any()


def test_out():
    prep = di.prepare(rosen, X, ops=["hessian", "hvp", "jvp"])
    matrix, v, number = np.empty((3, 3), order="F"), V.copy(), np.empty(())
    assert prep.hessian(X, out=matrix) is matrix and prep.hvp(X, v, out=v) is v
    assert prep.jvp(X, V, out=number) is number
    assert_allclose(
        np.hstack([matrix[0], v, number]), [*rosen_hess(X)[0], *rosen_hess(X) @ V, rosen_der(X) @ V]
    )


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: di.jvp(layer, X, W, 1.0), r"v is float64 of shape \(4,\).* \(3,\), as in x"),
        (lambda: di.vjp(layer, X, V, 1.0), r"w is float64 of shape \(3,\).* \(4,\), as in y"),
        (lambda: di.hvp(lambda p: p["a"] ** 2, {"a": 1.0}, {"b": 1.0}), r"v is dict of \['b'\]"),
        (lambda: di.jvp(layer, X, V * 1j, 1.0), "must be real"),
        (lambda: di.jacobian(layer, X, 1.0, out=np.empty((3, 4))), r"out is .*\(3, 4\).*\(4, 3\)"),
        (lambda: di.jacobian(layer, X, 1.0, mode="fast"), "mode is 'fast'"),
        (lambda: di.hessian(layer, X, 1.0), "one real number"),
        (lambda: di.jacobian(lambda x: object(), X), "needs numbers"),
        (lambda: di.derivative(np.sin, X), "one number.*jacobian"),
        (lambda: di.prepare(rosen, X).hessian(X), r"ops=\['gradient', 'hessian'\]"),
        (lambda: di.prepare(rosen, X, sparse=True), "sparse is for a matrix"),
        (lambda: di.prepare(rosen, X, ops="hessian").sparsity("hessian"), "sparse=True"),
        (lambda: di.hessian(rosen, np.zeros(10**6)), r"8,000.0 GB.*sparse=True.*hvp"),
        (lambda: di.jacobian(np.sin, np.zeros(10**6)), r"1,000,000 by 1,000,000.*sparse=True"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(di.InputError, match=message):
        call()


def check_matrices(f, x, backend):
    """Both modes against the gradient, and the Hessian against differences of it."""
    flat, unravel = di.ravel(x)
    gradient, direction = di.ravel(di.gradient(f, x))[0], np.random.default_rng(0).normal(size=flat.size)
    for mode in "forward", "reverse":
        found = di.prepare(f, x, backend=backend, ops="jacobian", mode=mode).jacobian(x)
        assert_allclose(found, gradient[None], rtol=1e-9, atol=1e-11)
    up, down = (di.ravel(di.gradient(f, unravel(flat + step * direction)))[0] for step in (1e-6, -1e-6))
    hessian = di.prepare(f, x, backend=backend, ops="hessian").hessian(x)
    scale = 1 + np.max(np.abs(hessian))
    assert_allclose(hessian, hessian.T, rtol=0, atol=1e-10 * scale)
    assert_allclose(hessian @ direction, (up - down) / 2e-6, rtol=0, atol=1e-5 * scale)


@pytest.mark.parametrize("seed", range(24))
def test_random_programs(seed):
    x = (np.random.default_rng(seed).uniform(-1, 1, [(7,), (3, 5), (2, 3, 4)][seed % 3]),)
    check_matrices(lambda x: Builder(seed, x, False).run(8), x, di.backend("tape", compile=seed % 2 == 0))


@pytest.mark.filterwarnings("ignore:invalid value encountered in sqrt")
@pytest.mark.parametrize("seed", range(12))
def test_random_loops(seed):
    _, f, x, _ = random_loop(seed)
    check_matrices(f, x, di.backend("tape", compile=seed % 4 == 0))


def test_matrices_through_factorisations(backend):
    def f(x):
        k = np.outer(x, x) + np.diag(2 + np.sin(x))
        factor = np.linalg.cholesky(k)
        return np.linalg.slogdet(k)[1] + x @ np.linalg.solve(factor, x) + np.linalg.eigvalsh(k)[0] ** 2

    check_matrices(f, np.linspace(0.2, 1, 6), backend)


class TestNesting:
    def test_the_perturbations_are_not_confused(self, any_backend):
        def f(x):
            return x * di.derivative(lambda y: x + y, 1.0) + x * di.derivative(lambda y: x * y, x)

        close(di.prepare(f, 1.0, backend=any_backend).gradient(3.0), 7.0, any_backend)

    def test_a_gradient_inside(self, any_backend):
        inner = di.prepare(rosen, X)
        for f in lambda x: V @ di.gradient(rosen, x), lambda x: V @ inner.gradient(x):
            close(di.prepare(f, 0 * X, backend=any_backend).gradient(X), rosen_hess(X) @ V, any_backend)

    def test_matrices_and_products_inside(self, backend):
        def f(x):
            cubes = lambda z: np.sum(z**3)  # noqa: E731
            pushed = di.jvp(np.square, x, x) + di.vjp(lambda z, s: s * z, V, x, x[0])
            return (
                np.trace(di.hessian(cubes, x))
                + di.jacobian(layer, x, 1.0)[0, 0]
                + pushed[1]
                + di.hvp(cubes, x, x)[2]
            )

        close(
            di.prepare(f, -X, backend=backend).gradient(X),
            checker.central_differences(f, X)[0],
            di.backend("finite"),
        )

    def test_three_levels_with_a_branch(self, backend):
        def f(x):
            return di.derivative(lambda a: di.derivative(lambda b: b**4 if b > 0 else b**3, a), x)

        prep = di.prepare(f, 1.0, backend=backend)
        assert (prep.gradient(2.0), prep.gradient(-2.0)) == (48, 6)

    def test_steps_of_gradient_descent_on_a_structure(self, backend):
        def f(rate):
            prep = di.prepare(lambda m: m.a**2 + m.b @ m.b, m := Model(np.ones(2), 1.0, "m"))
            for _ in range(20):
                slope = prep.gradient(m)
                m = Model(m.b - rate * slope.b, m.a - rate * slope.a, m.name)
            return m.a + m.b[0]

        close(di.prepare(f, 0.2, backend=backend).gradient(0.1), -80 * 0.8**19, backend)

    def test_a_scipy_operator_of_traced_values_is_refused(self):
        with pytest.raises(di.UntraceableError, match="dense matrix"):
            di.gradient(lambda x: di.hessian(rosen, x, sparse=True).sum(), X)
