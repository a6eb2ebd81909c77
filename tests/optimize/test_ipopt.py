"""Against the real Ipopt. `make ipopt` runs this file, in an environment that has it."""

import itertools
import runpy
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import LinearConstraint, NonlinearConstraint

import diffiface as di
from diffiface.optimize import ConstrainedProblem

cyipopt = pytest.importorskip("cyipopt", exc_type=ModuleNotFoundError)

HS71 = [1.0, 4.74299963, 3.82114998, 1.37940829]


def hs71(product=np.prod, **given):
    """Problem 71 of Hock and Schittkowski."""
    constraints = [
        NonlinearConstraint(product, 25, np.inf, **given),
        {"type": "eq", "fun": lambda x: x @ x - 40},
    ]
    return ConstrainedProblem(
        lambda x: x[0] * x[3] * np.sum(x[:3]) + x[2], [1, 5, 5, 1], bounds=(1, 5), constraints=constraints
    )


@pytest.mark.parametrize("hessian", ["exact", "limited-memory"])
def test_hs71(hessian, capfd):
    result = hs71().solve(hessian_approximation=hessian, tol=np.float64(1e-9))
    assert result.success and 0 < result.nit < 30 and capfd.readouterr() == ("", "")
    assert_allclose(result.x, HS71, atol=1e-6)
    assert_allclose([result.fun, *result.mult_g], [17.0140173, -0.55229366, 0.16146857], atol=1e-6)


def test_objects_hold_the_solution_afterwards():
    seen = SimpleNamespace(f=0.0, g=0.0)

    def distance(x):
        seen.f = x[0]
        return (x[0] - 2) ** 2

    def limit(x):
        seen.g = x[0]
        return 1 - x[0] ** 2

    found = ConstrainedProblem(distance, [0.0], constraints={"type": "ineq", "fun": limit}).solve()
    assert seen.f == seen.g == found.x[0] and type(seen.f) is np.float64
    assert_allclose(found.x, 1)


def test_as_a_problem_obj():
    p = hs71()
    solver = cyipopt.Problem(n=p.n, m=p.m, problem_obj=p, lb=p.lb, ub=p.ub, cl=p.cl, cu=p.cu)
    assert_allclose(solver.solve(p.x0)[0], HS71, atol=1e-6)


@pytest.mark.parametrize(("given", "right"), [({}, True), ({"hess": lambda x, v: np.eye(4)}, False)])
def test_ipopts_derivative_checker(given, right, tmp_path):
    log = tmp_path / "log"
    hs71(**given).solve(derivative_test="second-order", output_file=str(log), file_print_level=5, max_iter=0)
    text = log.read_text()
    assert "checker for second derivatives" in text
    assert ("No errors detected by derivative checker" in text) == right


def test_the_large_example():
    example = runpy.run_path(str(Path(__file__).parents[2] / "examples" / "sparse_constrained.py"))
    found, other = example["with_ipopt"](), example["with_scipy"]()
    assert found.success and found.nit < 10
    assert_allclose(di.ravel(found.x)[0], di.ravel(other.x)[0], atol=1e-6)


def test_a_structure_without_constraints():
    problem = ConstrainedProblem(
        lambda p, c: (p["a"] - c) ** 2 + np.sum((p["b"] - 1) ** 2),
        {"a": 0.0, "b": np.zeros(2)},
        3.0,
        bounds={"a": (None, 2)},
    )
    x = problem.solve().x
    assert_allclose([x["a"], *x["b"]], [2, 1, 1], atol=1e-6)


def test_a_linear_programme_has_an_empty_hessian():
    limit = LinearConstraint([[1, 2], [3, 1]], ub=[4, 7])
    problem = ConstrainedProblem(lambda x: -x.sum(), np.zeros(2), bounds=(0, None), constraints=limit)
    assert_allclose(problem.solve().x, [2, 1], atol=1e-6)


def test_solve_widens_both_structures_for_another_branch():
    def floor(x):
        return x[1] if x[0] < 1 else x[1] - (x[0] - 1) ** 3

    problem = ConstrainedProblem(
        lambda x: (x[0] - 5) ** 2 + x[1] ** 2 + (0 if x[0] < 1 else (x[0] - 1) ** 3 * x[1] ** 2 / 1e9),
        [0.0, 1.0],
        constraints={"type": "ineq", "fun": floor},
    )
    assert [len(s[0]) for s in (problem.jacobianstructure(), problem.hessianstructure())] == [1, 2]
    result = problem.solve()
    assert [len(s[0]) for s in (problem.jacobianstructure(), problem.hessianstructure())] == [2, 3]
    assert_allclose(result.x, [2, 1], atol=1e-6)  # where 2 (x - 5) + 6 (x - 1)^5 = 0


def test_a_constraint_that_is_constant_at_the_start():
    limit = {"type": "ineq", "fun": lambda x: 1.0 if x[1] < 1 else 1 - (x[1] - 1) ** 3}
    problem = ConstrainedProblem(lambda x: np.sum((x - 3) ** 2), np.zeros(2), constraints=limit)
    assert_allclose(problem.solve().x, [3, 2], atol=1e-6)


def test_the_first_exception_passes_through():
    errors = []

    def product(x):
        if x[1] < 4.9:
            errors.append(KeyError("mine"))
            raise errors[-1]
        return np.prod(x)

    with pytest.raises(KeyError) as caught:
        hs71(product, jac=lambda x: np.prod(x) / x).solve()
    assert [caught.value] == errors
    with pytest.raises(KeyError, match="mine"):
        hs71(product).solve()


@pytest.mark.parametrize("name", ["objective", "gradient", "constraints", "jacobian", "hessian"])
@pytest.mark.parametrize("turn", range(4))
def test_any_callback_may_fail_at_any_time(name, turn):
    def solve(failure):
        problem, turns = hs71(), itertools.count()
        callback = getattr(problem, name)
        setattr(problem, name, lambda *given: callback(*given) * (1 if next(turns) < turn else failure()))
        return problem.solve()

    with pytest.raises(ZeroDivisionError):
        solve(lambda: 1 / 0)
    assert not solve(lambda: np.nan).success


def test_failures_are_reported():
    result = hs71().solve(max_iter=1)
    assert not result.success and "Maximum number of iterations" in result.message
    with pytest.raises(di.InputError, match="does not take tolerance="):
        hs71().solve(tolerance=0.1)
    with np.errstate(all="ignore"), pytest.warns(RuntimeWarning, match="not finite"):
        assert not ConstrainedProblem(lambda x: np.sqrt(x @ x), np.zeros(2)).solve().success
