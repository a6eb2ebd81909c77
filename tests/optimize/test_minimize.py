"""`diffiface.optimize.minimize` and `Objective`, against SciPy given derivatives written by hand."""

import inspect
import math
import pickle
import warnings
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pytest
import scipy.optimize as so
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import diffiface as di
from diffiface import optimize
from diffiface.optimize import Objective, minimize, model

FREE = ["Nelder-Mead", "Powell", "COBYLA", "COBYQA"]
NEEDS = dict.fromkeys(FREE, ()) | dict.fromkeys(["CG", "BFGS", "L-BFGS-B", "TNC", "SLSQP"], ("gradient",))
NEEDS |= dict.fromkeys(["Newton-CG", "trust-ncg", "trust-krylov", "trust-constr"], ("gradient", "hvp"))
NEEDS |= dict.fromkeys(["dogleg", "trust-exact"], ("gradient", "hessian"))
START, CENTRE = np.array([0.3, -0.2]), np.array([1.0, 2.0])


def bowl(x, centre):
    r = x - centre
    return np.sum(np.cosh(r)) + 0.1 * (r[0] + r[1]) ** 2


def bowl_jac(x, centre):
    return np.sinh(x - centre) + 0.2 * np.sum(x - centre)


def bowl_hess(x, centre):
    return np.diag(np.cosh(x - centre)) + 0.2


@pytest.fixture
def prepared(monkeypatch):
    """The operators of each preparation that an adapter makes."""
    seen, make = [], model.Model._prepared

    def watched(self, ops, *rest):
        seen.append(ops)
        return make(self, ops, *rest)

    monkeypatch.setattr(model.Model, "_prepared", watched)
    return seen


def test_every_method_is_covered():
    assert {name.lower() for name in NEEDS} == set(so._minimize.MINIMIZE_METHODS)


@pytest.mark.parametrize("name", ["minimize", "least_squares", "root", "curve_fit"])
def test_signatures_are_scipys(name):
    ours, theirs = (list(inspect.signature(getattr(m, name)).parameters) for m in (optimize, so))
    assert [p for p in ours if p in theirs] == theirs
    assert set(ours) - set(theirs) <= {"backend", "sparse", "callback", "workers"}


@pytest.mark.parametrize("name", ["tape", "jax", "torch", "autograd", "finite"])
@pytest.mark.parametrize("method", NEEDS)
def test_every_method_on_every_backend(method, name, prepared):
    found = minimize(bowl, START, (CENTRE,), method, backend=name)
    assert_allclose(found.x, CENTRE, atol=2e-3)
    assert prepared == [NEEDS[method] or ("value",)]
    if NEEDS[method] and name != "finite":
        second = {"hvp": {"hessp": lambda x, p, c: bowl_hess(x, c) @ p}, "hessian": {"hess": bowl_hess}}
        by_hand = so.minimize(bowl, START, (CENTRE,), method, bowl_jac, **second.get(NEEDS[method][-1], {}))
        assert_allclose(found.x, by_hand.x, atol=1e-7)
        assert abs(found.nit - by_hand.nit) <= 1


@pytest.mark.parametrize("method", ["Newton-CG", "trust-constr", "trust-exact", "trust-ncg"])
def test_sparse_hessians(method, prepared):
    found = minimize(so.rosen, np.full(30, 1.1), method=method, sparse=True, tol=1e-9)
    assert_allclose(found.x, 1, atol=1e-4)
    assert prepared == [("gradient", "hvp" if method == "trust-ncg" else "hessian")]


def untraceable(x):
    return (so.nnls([[1.0]], [math.exp(x[0])])[0][0] - 2) ** 2


def test_a_function_that_cannot_be_recorded_raises_with_the_way_out():
    with pytest.raises(di.UntraceableError, match="differentiate_with"):
        minimize(untraceable, [1.0])
    for options in (
        {"method": "Nelder-Mead"},
        {"jac": "3-point"},
        {"jac": "2-point", "method": "trust-constr"},
    ):
        assert_allclose(minimize(untraceable, [1.0], **options).x, math.log(2), atol=1e-3)


def test_derivatives_that_are_given_are_used(prepared):
    calls = []

    def jac(x, centre):
        calls.append(x)
        return bowl_jac(x, centre)

    assert minimize(bowl, START, (CENTRE,), jac=jac).njev == len(calls)
    minimize(bowl, START, (CENTRE,), "dogleg", jac=jac, hess=bowl_hess)
    assert not prepared
    minimize(bowl, START, (CENTRE,), "dogleg", hess=bowl_hess)
    both = minimize(lambda x, c: (bowl(x, c), bowl_jac(x, c)), START, CENTRE, "dogleg", jac=True)
    assert prepared == [("gradient",), ("hessian",)]
    assert_allclose(both.x, CENTRE, atol=1e-4)


def test_value_and_gradient_share_one_evaluation():
    import torch

    calls = []

    def f(x):
        calls.append(x.detach().numpy().copy())
        return torch.sum(torch.cosh(x - 1))

    objective, other = Objective(f, START), CENTRE + 1
    calls.clear()
    objective.fun(other), objective.jac(other), objective.jac(START), objective.fun(START)
    assert_array_equal(calls, [other, START])
    calls.clear()
    assert minimize(f, START, method="L-BFGS-B").nfev + 3 >= len(calls)


def test_the_shared_evaluation_never_goes_stale():
    centre, x = CENTRE.copy(), START.copy()
    objective = Objective(bowl, START, (centre,))
    objective.fun(x)
    x += 1  # as solvers do
    assert_allclose(objective.jac(x), bowl_jac(x, centre))
    objective.fun(x)
    centre += 1
    assert_allclose(objective.fun(x), bowl(x, centre))
    centre += 1
    assert_allclose(objective.jac(x), bowl_jac(x, centre))
    objective.jac(x)[:] = 0
    assert_allclose(objective.jac(x), bowl_jac(x, centre))


@pytest.mark.parametrize("x0", [0, 0.5, [0], (0.5,), np.array([0]), np.float64(0.5), range(1)])
def test_starts_and_results_that_scipy_takes(x0):
    for f in lambda x: (x - 3) ** 2, lambda x: [(x[0] - 3) ** 2], lambda x: float((x[0] - 3) ** 2):
        found = minimize(f, x0)
        assert found.x.shape == (1,) and type(found.fun) is float
        assert_allclose(found.x, 3, atol=1e-5)


def test_scipys_spellings_of_bounds_and_of_a_constraints_args():
    for bounds in list(np.array([[0, 1.0], [2, 5]])), zip([0, 2], [1, 5]):
        assert_allclose(minimize(lambda x: np.sum((x - 3) ** 2), [0.0, 0], bounds=bounds).x, [1, 3])
    found = minimize(
        misfit, {"slopes": ZEROS, "offset": 0.0}, bounds={"slopes": list(np.array([[2, 3.0], [0, 1]]))}
    )
    assert_allclose(found.x["slopes"], [2, 1])
    below = {"type": "ineq", "fun": lambda x, a, b: a + b - x[0], "args": np.array([0.5, 0.25])}
    assert_allclose(minimize(lambda x: (x[0] - 3) ** 2, [0.0], constraints=below).x, 0.75)


def test_an_objective_pickles():
    objective = pickle.loads(pickle.dumps(Objective(so.rosen, START)))
    assert_allclose(objective.jac(CENTRE), so.rosen_der(CENTRE))


def test_the_start_may_lie_outside_the_bounds_and_the_domain():
    assert_allclose(minimize(lambda x: x[0] - math.log(x[0]), [-1.0], bounds=[(0.1, None)]).x, 1, atol=1e-4)


def test_the_functions_own_exception_passes_through():
    own = KeyError("mine")

    def f(x):
        if x[0] > 0.5:
            raise own
        return (x[0] - 2) ** 2

    for solve in minimize, optimize.least_squares, optimize.root:
        with pytest.raises(KeyError) as caught:
            solve(f, [0.0])
        assert caught.value is own


@dataclass
class Line:
    slopes: np.ndarray
    offset: float
    name: str = "line"


class Pair(NamedTuple):
    slopes: np.ndarray
    offset: float


def misfit(p):
    slopes, offset = (
        (p["slopes"], p["offset"]) if type(p) is dict else p if type(p) is tuple else (p.slopes, p.offset)
    )
    return np.sum((slopes - CENTRE) ** 2) + (offset - 3) ** 2


ZEROS, UPPER = np.zeros(2), np.array([0.5, 5.0])


@pytest.mark.parametrize(
    ("x0", "bounds"),
    [
        ({"slopes": ZEROS, "offset": 0.0}, {"offset": (None, 2), "slopes": (-1, UPPER)}),
        ({"slopes": ZEROS, "offset": 0.0}, {"offset": [0, 2], "slopes": [(0, 0.5), (None, None)]}),
        ({"slopes": ZEROS, "offset": 0.0}, {"offset": (0, 2), "slopes": (ZEROS, UPPER)}),
        ({"slopes": ZEROS, "offset": 0.0}, (0, {"offset": 2, "slopes": [0.5, None]})),
        ({"slopes": ZEROS, "offset": 0.0}, [(0, 0.5), (0, None), (0, 2)]),
        ({"slopes": ZEROS, "offset": 0.0}, so.Bounds(0, [0.5, 5, 2])),
        (Line(ZEROS, 0.0), Line((0, UPPER), (0, 2))),
        (Line(ZEROS, 0.0), (Line(-1, -1), Line(UPPER, 2))),
        (Line(ZEROS, 0.0), so.Bounds(Line(-1, -1), Line(UPPER, 2))),
        (Pair(ZEROS, 0.0), Pair((0, UPPER), (0, 2))),
        (Pair(ZEROS, 0.0), (Pair(0, 0), Pair(UPPER, 2))),
        ((ZEROS, 0.0), ((0, UPPER), (0, 2))),
    ],
)
def test_bounds_in_the_structure_of_x0(x0, bounds):
    found = minimize(misfit, x0, bounds=bounds).x
    assert type(found) is type(x0)
    assert_allclose(di.ravel(found)[0], [0.5, 2, 2], atol=1e-6)


@pytest.mark.parametrize(
    ("bounds", "message"),
    [
        ({"ofset": (0, 1)}, "'ofset', which is none of"),
        ({"offset": 1.0}, r"bounds\['offset'\] is a float, but it must be a pair"),
        ({"slopes": (0, np.ones(3))}, r"bounds\['slopes'\] is float64 of shape \(3,\)"),
        ([(0, 1)] * 4, "one such pair for each of 3 numbers"),
    ],
)
def test_bad_bounds_are_named(bounds, message):
    with pytest.raises(di.InputError, match=message):
        minimize(misfit, {"slopes": ZEROS, "offset": 0.0}, bounds=bounds)


@pytest.mark.parametrize("method", ["BFGS", "Nelder-Mead", "trust-constr"])
def test_callbacks_get_the_structure(method):
    seen = []
    minimize(misfit, Line(ZEROS, 0.0), method=method, callback=lambda x, *_: seen.append(x))
    found = minimize(
        misfit,
        Line(ZEROS, 0.0),
        method=method,
        callback=lambda intermediate_result: seen.append(intermediate_result.x),
    )
    assert {type(x) for x in seen} == {Line}
    assert_allclose([*found.x.slopes, found.x.offset], [1, 2, 3], atol=1e-3)


def test_own_derivatives_in_a_structure_are_matched_by_name():
    def jac(p):
        return {"offset": 2 * (p["offset"] - 3), "slopes": 2 * (p["slopes"] - CENTRE)}

    def hessp(p, v):
        return {"offset": 2 * v["offset"], "slopes": 2 * v["slopes"]}

    found = minimize(misfit, {"slopes": ZEROS, "offset": 0.0}, method="Newton-CG", jac=jac, hessp=hessp)
    assert_allclose(di.ravel(found.x)[0], [1, 2, 3])


def test_an_int_field_stays_fixed_with_a_warning_at_the_callers_line():
    with pytest.warns(UserWarning, match=r"x0\['offset'\] is an int, so it stays fixed") as caught:
        found = minimize(misfit, {"slopes": ZEROS, "offset": 1})
    assert [w.filename for w in caught] == [__file__]
    assert found.x["offset"] == 1 and type(found.x["offset"]) is int


def test_matrices_float32_and_other_libraries_come_back_as_they_went_in():
    import jax.numpy as jnp
    import torch

    for x0, sum_ in (
        (np.zeros((2, 2)), np.sum),
        (np.zeros(2, "f4"), np.sum),
        (torch.zeros(2), torch.sum),
        (jnp.zeros(2), jnp.sum),
    ):
        for method in "L-BFGS-B", "trust-ncg", "Powell":
            found = minimize(lambda x, total=sum_: total((x - 1.5) ** 2), x0, method=method).x
            assert (found.shape, str(found.dtype)) == (x0.shape, str(x0.dtype)) or x0.dtype == "f4"
            assert isinstance(found, type(x0))
            assert_allclose(np.asarray(found), 1.5, atol=1e-3)


@pytest.mark.parametrize("method", ["L-BFGS-B", "trust-ncg", "Powell"])
def test_a_torch_module_is_fitted_without_being_touched(method):
    import torch

    torch.manual_seed(0)
    net, inputs = torch.nn.Linear(2, 1).double(), torch.randn(20, 2, dtype=torch.float64)
    net.bias.requires_grad_(False)
    targets = inputs @ torch.tensor([[2.0], [-1.0]], dtype=torch.float64) + net.bias
    before, net.weight.grad = net.weight.detach().clone(), torch.full_like(net.weight, 7)
    found = minimize(lambda m, x, y: ((m(x) - y) ** 2).sum(), net, (inputs, targets), method).x
    assert type(found) is torch.nn.Linear and type(found.weight) is torch.nn.Parameter
    assert_allclose(found.weight.detach(), [[2, -1]], atol=1e-4)
    assert torch.equal(found.bias, net.bias) and found.bias is not net.bias
    assert torch.equal(net.weight, before) and (net.weight.grad == 7).all()


def circle(x, radius):
    return radius**2 - np.sum(x**2)


SPELLINGS = {
    "dict": lambda: {"type": "ineq", "fun": circle, "args": (1.0,)},
    "dict with jac": lambda: [{"type": "ineq", "fun": circle, "args": (1.0,), "jac": lambda x, r: -2 * x}],
    "object": lambda: so.NonlinearConstraint(lambda x: [x @ x, x[0]], -np.inf, [1, 5]),
    "mixed": lambda: (so.LinearConstraint([[1, 0]], -3, 3), so.NonlinearConstraint(np.linalg.norm, 0, 1)),
}


@pytest.mark.parametrize("is_sparse", [False, True])
@pytest.mark.parametrize("method", ["SLSQP", "trust-constr", "COBYLA", "COBYQA"])
@pytest.mark.parametrize("spelling", SPELLINGS)
def test_constraints(spelling, method, is_sparse, prepared):
    found = minimize(
        lambda x: np.sum((x - CENTRE) ** 2),
        START,
        method=method,
        constraints=SPELLINGS[spelling](),
        sparse=is_sparse,
    )
    assert_allclose(found.x, CENTRE / math.sqrt(5), atol=2e-3)
    assert (("jacobian",) in prepared) == (method not in FREE and spelling != "dict with jac")
    assert (("hessian" if is_sparse else "hvp",) in prepared) == (method == "trust-constr")


def test_constraints_are_exact_and_left_unchanged(backend):
    own = so.NonlinearConstraint(lambda x: x[:1] ** 3 * x[1], -np.inf, 1)
    by_hand = so.NonlinearConstraint(
        own.fun,
        -np.inf,
        1,
        lambda x: [[3 * x[0] ** 2 * x[1], x[0] ** 3]],
        lambda x, v: v[0] * np.array([[6 * x[0] * x[1], 3 * x[0] ** 2], [3 * x[0] ** 2, 0]]),
    )
    options = {"x0": START, "args": (CENTRE,), "method": "trust-constr", "options": {"maxiter": 6}}
    found = minimize(bowl, constraints=own, backend=backend, **options)
    expected = so.minimize(bowl, jac=bowl_jac, hess=bowl_hess, constraints=by_hand, **options)
    assert_allclose(found.x, expected.x, rtol=1e-10)
    assert own.jac == "2-point" and type(own.hess) is so.BFGS


def test_given_patterns_serve_a_black_box():
    disc = so.NonlinearConstraint(lambda x: x @ x, 0, 1, finite_diff_jac_sparsity=np.ones((1, 2)))
    options = {"method": "trust-constr", "backend": "finite", "sparse": np.eye(2)}
    found = minimize(lambda x: np.sum((x - CENTRE) ** 2), START + 0.3, constraints=disc, **options)
    assert_allclose(found.x, CENTRE / math.sqrt(5), atol=2e-3)


def test_constraints_take_the_structure():
    constraint = {"type": "eq", "fun": lambda p: p.offset - np.sum(p.slopes) - 3}
    for method in "SLSQP", "COBYQA":
        found = minimize(misfit, Line(ZEROS, 0.0), method=method, constraints=constraint).x
        assert_allclose([*found.slopes, found.offset], [0, 1, 4], atol=1e-4)
    with pytest.raises(di.InputError, match="is no constraint"):
        minimize(misfit, Line(ZEROS, 0.0), constraints={"type": "equal", "fun": np.sum})


def rough(x):
    safe = np.sum(np.where(x > 0, np.log(x), 0.0))
    root = np.sqrt(x[0])  # here
    return safe + 2 * root + x[1] ** 2


@pytest.mark.parametrize("op", ["jac", "fun_and_jac", "hess", "hessp"])
def test_a_derivative_that_is_not_finite_is_reported_once_with_its_line(op):
    objective, line = Objective(rough, CENTRE), rough.__code__.co_firstlineno + 2
    given = ([0.0, -1.0], [1.0, 1.0])[: 1 + (op == "hessp")]
    objective.fun(given[0])
    objective.hess(CENTRE), objective.hessp(CENTRE, CENTRE)
    with pytest.warns(
        RuntimeWarning, match=rf"not finite at x = \[ 0., -1.\]. .*test_minimize.py:{line} first"
    ) as caught:
        for _ in range(3):
            getattr(objective, op)(*given)
    assert [w.filename for w in caught] == [__file__]


def test_the_line_is_found_inside_a_loop_and_a_solver():
    def f(x):
        total = 0.0
        for k in range(40):
            step = x[k] + 1
            total = np.sin(total) + np.log(step)
        return total

    with warnings.catch_warnings(record=True, action="always") as caught:
        minimize(f, np.where(np.arange(40) == 20, -2.0, 1.0), method="BFGS")
    (ours,) = [str(w.message) for w in caught if "not finite" in str(w.message)]
    assert f"test_minimize.py:{f.__code__.co_firstlineno + 4} first" in ours


def test_objective_gives_fresh_flat_float64(backend):
    objective = Objective(misfit, Line(np.zeros(2, "f4"), np.float32(0)), backend=backend)
    y, gradient = objective.fun_and_jac([0, 0, 1])
    found = [
        objective.x0,
        gradient,
        objective.hess(objective.x0),
        objective.hessp(objective.x0, np.ones(3, "i1")),
    ]
    assert y == 9 and type(y) is float
    for array, expected in zip(found, [[0, 0, 0], [-2, -4, -4], 2 * np.eye(3), [2, 2, 2]]):
        assert array.dtype == float and array.flags.writeable and array.flags.c_contiguous
        assert_allclose(array, expected)
    assert objective.unravel([1, 2, 3]).slopes.dtype == "f4"
    with pytest.raises(di.InputError, match="x0 has 3 numbers"):
        objective.fun(np.zeros(4))


def test_objective_with_a_sparse_hessian():
    x = np.linspace(0, 1, 7)
    found = Objective(so.rosen, x, sparse=True).hess(x)
    assert sparse.issparse(found)
    assert_allclose(found.toarray(), so.rosen_hess(x))


@pytest.mark.parametrize("algorithm", ["LD_LBFGS", "LD_SLSQP", "LN_BOBYQA"])
def test_nlopt(algorithm):
    import nlopt

    objective = Objective(misfit, Line(ZEROS, 0.0))
    solver = nlopt.opt(getattr(nlopt, algorithm), 3)
    solver.set_min_objective(objective.nlopt)
    solver.set_xtol_rel(1e-10)
    if constrained := algorithm == "LD_SLSQP":
        solver.add_inequality_constraint(Objective(lambda p: p.offset - 1, Line(ZEROS, 0.0)).nlopt)
    assert_allclose(solver.optimize(objective.x0), [1, 2, 1 if constrained else 3], atol=1e-6)


def test_iminuit_finds_the_standard_errors_of_a_normal_sample():
    sample = np.random.default_rng(0).normal(3, 2, 400)

    def nll(p, data):
        return np.sum(0.5 * ((data - p["mean"]) / p["sd"]) ** 2 + np.log(p["sd"]))

    minuit = Objective(nll, {"mean": 2.0, "sd": 1.5}, sample).minuit(errordef=0.5)
    minuit.migrad().hesse()
    assert minuit.valid and minuit.ngrad
    assert_allclose([minuit.values["x['mean']"], minuit.values[1]], [sample.mean(), sample.std()], rtol=1e-3)
    assert_allclose(minuit.errors, sample.std() / np.sqrt([400, 800]), rtol=1e-3)
