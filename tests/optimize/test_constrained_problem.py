"""The callbacks for Ipopt against closed forms. tests/optimize/test_ipopt.py runs the solver itself."""

import sys
import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import SR1, Bounds, LinearConstraint, NonlinearConstraint
from scipy.sparse import coo_array, csr_array
from scipy.sparse.linalg import aslinearoperator

import diffiface as di
from agreement import guarded
from diffiface.optimize import ConstrainedProblem

X = np.array([0.7, -1.3, 2.1])


def jacobian(problem, x):
    return coo_array((problem.jacobian(x), problem.jacobianstructure()), (problem.m, problem.n)).toarray()


def hessian(problem, x, *weights):
    return coo_array((problem.hessian(x, *weights), problem.hessianstructure()), (problem.n,) * 2).toarray()


def test_every_callback(backend):
    problem = ConstrainedProblem(
        lambda p, k: k * p["a"] ** 2 * p["b"][0],
        {"a": 0.0, "b": np.zeros(2)},
        (3.0,),
        bounds={"b": (-1, [2, None])},
        constraints=[
            LinearConstraint([[1, 0, 2]], ub=5),
            NonlinearConstraint(lambda p: p["b"] ** 3, [0, 1], 4),
            {"type": "ineq", "fun": lambda p, s: s * p["a"] * p["b"][0], "args": (2.0,)},
            LinearConstraint(csr_array([[0, -1, 0]]), 1, 1),
        ],
        backend=backend,
    )
    (a, b, c), inf = X, np.inf
    assert (problem.n, problem.m, problem.unravel(X)["a"]) == (3, 5, a)
    assert_array_equal([problem.x0, problem.lb, problem.ub], [[0, 0, 0], [-inf, -1, -1], [inf, 2, inf]])
    assert_array_equal([problem.cl, problem.cu], [[-inf, 0, 1, 0, 1], [5, 4, 4, inf, 1]])
    assert_allclose([problem.objective(X), *problem.gradient(X)], [3 * a * a * b, 6 * a * b, 3 * a * a, 0])
    assert_allclose(problem.constraints(X), [a + 2 * c, b**3, c**3, 2 * a * b, -b])
    rows = [[1, 0, 2], [0, 3 * b * b, 0], [0, 0, 3 * c * c], [2 * b, 2 * a, 0], [0, -1, 0]]
    assert_allclose(jacobian(problem, X), rows)
    assert (problem.jacobian(X).size, problem.hessianstructure()[0].size) == (7, 4)
    for v, s in (np.zeros(5), 0.0), (np.arange(2.0, 7), 0.5), (np.ones(5), 0):
        lower = [[6 * s * b, 0, 0], [6 * s * a + 2 * v[3], 6 * b * v[1], 0], [0, 0, 6 * c * v[2]]]
        assert_allclose(hessian(problem, X, v, s), lower)


def test_no_constraints():
    problem = ConstrainedProblem(lambda x: x[:1] ** 2, X.astype(np.float32), bounds=Bounds(0, [1, 2, 3]))
    assert problem.m == problem.cl.size == problem.constraints(X).size == problem.jacobian(X).size == 0
    assert_array_equal([problem.lb, problem.ub], [[0, 0, 0], [1, 2, 3]])
    assert_array_equal(hessian(problem, X, [], 2), np.diag([4, 0, 0]))


def test_value_and_derivative_share_an_evaluation(monkeypatch):
    problem = ConstrainedProblem(np.prod, X, constraints={"type": "eq", "fun": np.sin})
    runs, run = [], di.Prep._run
    monkeypatch.setattr(di.Prep, "_run", lambda self, op, *rest: runs.append(op) or run(self, op, *rest))
    for callback in problem.objective, problem.constraints, problem.gradient, problem.jacobian:
        callback(2 * X)
    assert runs == ["gradient", "jacobian"]


def test_a_large_problem_is_never_dense():
    n = 50_000  # so that row * n overflows 32 bits
    x = np.linspace(1, 2, n)
    tracemalloc.start()
    try:
        problem = ConstrainedProblem(np.sum, x, constraints={"type": "eq", "fun": lambda x: x[1:] * x[:-1]})
        entries, peak = problem.hessian(x, x[1:], 1), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < n * n / 10
    assert_array_equal(problem.hessianstructure(), [np.arange(1, n), np.arange(n - 1)])
    assert_allclose(entries, x[1:])
    assert_allclose(problem.jacobian(x), np.column_stack([x[1:], x[:-1]]).ravel())


def test_another_branch_is_placed_or_refused():
    def g(x):
        if guarded(x[0] > 0):
            return x[0] * x[1] + x[1] ** 3
        return x[1] ** 2 if guarded(x[1] < 0) else x[1] * x[2]

    problem = ConstrainedProblem(np.sum, X, constraints={"type": "eq", "fun": g})
    for _ in range(2):
        assert_allclose(jacobian(problem, [-1, -2, 3]), [[0, -4, 0]])
        assert_allclose(hessian(problem, [-1, -2, 3], [5], 1), np.diag([0, 10, 0]))
        with pytest.raises(di.InputError, match=r"Jacobian has a non-zero at \(0, 2\).*solve\(\)"):
            problem.jacobian([-1, 2, 3])
        assert not problem.hessian([-1, 2, 3], [0], 1).any()
        with pytest.raises(di.InputError, match=r"Hessian has a non-zero at \(2, 1\)"):
            problem.hessian([-1, 2, 3], [5], 1)
        assert_allclose(jacobian(problem, [1, 2, 3]), [[2, 13, 0]])


def test_the_users_derivatives_are_respected():
    """They are not those of the function, so that they can be told from them."""
    twice = coo_array(([1.0, 2.0, 7.0], ([2, 2, 0], [0, 0, 2])), (3, 3))
    constraints = [
        {"type": "eq", "fun": lambda x, k: x[1] ** 2, "jac": lambda x, k: k * x, "args": (10,)},
        NonlinearConstraint(np.sum, 0, 1, lambda x: csr_array([[0, 4, 0]]), lambda x, v: v[0] * twice),
    ]
    problem = ConstrainedProblem(np.sum, np.zeros(3), constraints=constraints)
    assert_allclose(problem.constraints(X), [X[1] ** 2, X.sum()])
    assert_allclose(jacobian(problem, X), [10 * X, [0, 4, 0]])
    assert_allclose(hessian(problem, X, [3, 5], 1), [[0, 0, 0], [0, 6, 0], [15, 0, 0]])
    assert problem.jacobian(X).size == 4


@pytest.mark.parametrize("library", ["torch", "jax.numpy", "numpy"])
def test_code_without_a_recording_needs_patterns(library):
    xp, backend = pytest.importorskip(library), "finite" if library == "numpy" else None

    def made(pattern=None, **options):
        constraint = NonlinearConstraint(lambda x: xp.sin(x), 0, 1, finite_diff_jac_sparsity=pattern)
        return ConstrainedProblem(
            lambda x: xp.exp(x).sum(), X, constraints=constraint, backend=backend, **options
        )

    with pytest.raises(di.InputError, match=r"finite_diff_jac_sparsity=pattern .* constraints\[0\]"):
        made()
    with pytest.raises(di.InputError, match="Hessian's pattern as sparse=pattern"):
        made(np.eye(3)).hessianstructure()
    problem = made(np.eye(3), sparse=np.eye(3))
    assert_allclose(problem.jacobian(-X), np.cos(X), rtol=1e-6)
    assert_allclose(problem.hessian(-X, X, 2), 2 * np.exp(-X) + X * np.sin(X), rtol=1e-4)


@pytest.mark.parametrize(
    ("constraint", "message"),
    [
        (np.sum, "is no constraint"),
        (LinearConstraint(np.eye(2)), "2 columns, but x0 has 3"),
        (NonlinearConstraint(np.sin, [0, 0], 1), "one number, or 3 of them"),
        (NonlinearConstraint(np.sin, [0, 2, 0], 1), "Entry 1 of .* between 2.0 and 1.0"),
        (NonlinearConstraint(np.sin, 0, 1, keep_feasible=True), "keep_feasible"),
        (NonlinearConstraint(np.sin, 0, 1, jac="cs"), "jac='cs'"),
        (NonlinearConstraint(np.sin, 0, 1, jac=np.cos), r"shape \(1, 3\), but it must give \(3, 3\)"),
        (NonlinearConstraint(np.sin, 0, 1, hess=SR1()), "limited-memory"),
        (NonlinearConstraint(np.sin, 0, 1, hess=lambda x, v: aslinearoperator(np.eye(3))), "the entries"),
    ],
)
def test_bad_constraints(constraint, message):
    with pytest.raises(di.InputError, match=message):
        ConstrainedProblem(np.sum, X, constraints=[constraint]).hessianstructure()


def test_bad_calls(monkeypatch):
    problem = ConstrainedProblem(np.sum, X)
    with pytest.raises(di.InputError, match="0 constraints, but 1 multipliers"):
        problem.hessian(X, [1], 1)
    monkeypatch.setitem(sys.modules, "cyipopt", None)
    with pytest.raises(di.DiffifaceError, match="conda-forge cyipopt"):
        problem.solve()
