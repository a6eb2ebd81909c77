"""Each adapter against plain SciPy, for every form of every argument that SciPy takes.

A case is the keywords of one call. A structured start is compared with the same problem on a flat one.
"""

import array
import collections
import copy
import functools
import math
import pickle
import warnings
from concurrent.futures import ThreadPoolExecutor
from fractions import Fraction

import numpy as np
import pandas as pd
import pytest
import scipy
import scipy.integrate as si
import scipy.optimize as so
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.interpolate import interp1d
from scipy.sparse.linalg import aslinearoperator

import diffiface as di
from diffiface.integrate import solve_ivp
from diffiface.optimize import curve_fit, least_squares, minimize, root

has_workers = pytest.mark.skipif(
    np.lib.NumpyVersion(scipy.__version__) < "1.16.0", reason="SciPy 1.16 added workers and these callbacks"
)


def cases(**table):
    return pytest.mark.parametrize("case", table.values(), ids=table)


def both(ours, theirs, keywords):
    """Run a call on each side. Ours may give no warning that SciPy does not, and must change no input."""
    before = repr(keywords)
    with warnings.catch_warnings(record=True, action="always") as allowed:
        expected = theirs(**copy.deepcopy(keywords))
    with warnings.catch_warnings(record=True, action="always") as caught:
        found = ours(**keywords)
    assert {str(w.message) for w in caught} <= {str(w.message) for w in allowed}
    assert repr(keywords) == before
    return found, expected


def assert_same_solution(found, expected, tolerance):
    assert found.success or not expected.success
    assert found.keys() >= expected.keys()
    assert np.shape(found.x) == np.shape(expected.x)
    assert_allclose(found.x, expected.x, atol=tolerance)


def on_dict(f):
    """The function of a vector of two, for the start that `as_dict` makes."""
    return functools.partial(call_on_dict, f)


def call_on_dict(f, p, *args):
    return f(np.array([p["a"], p["b"]]), *args)


def as_dict(x):
    return {"a": x[0], "b": x[1]}


def flat(x):
    return di.ravel(x)[0]


class Callable:
    def __init__(self, f):
        self.f = f

    def __call__(self, *args):
        return self.f(*args)

    def __repr__(self):
        return "Callable"


def compiled(f):
    """The same function, in a form that cannot be recorded."""
    return lambda x, *args: f(np.frombuffer(np.asarray(x).tobytes()), *args)


# minimize

START = [0.3, 0.4]
STARTS = {
    "ints": [1, 1],
    "tuple": (0.3, 1),
    "range": range(1, 3),
    "float32": np.array(START, "f4"),
    "float32_items": [np.float32(0.3), np.float32(0.4)],
    "int8": np.array([1, 1], "i1"),
    "big_endian": np.array(START, ">f8"),
    "strided": np.array([0.3, 9, 0.4])[::2],
    "read_only": np.broadcast_to(0.5, 2),
    "zero_dimensional_items": [np.array(0.3), 1],
    "series": pd.Series(START, index=["a", "b"]),
    "masked": np.ma.array(START),
    "array_module": array.array("d", START),
    "deque": collections.deque(START),
}
METHODS = [*so._minimize.MINIMIZE_METHODS]
NEED_DERIVATIVES = {"newton-cg", "dogleg", "trust-ncg", "trust-exact", "trust-krylov"}


def bowl(x, shift=0.0):
    return np.cosh(x[0] - 1 - shift) + (x[1] - 2) ** 2 + 0.1 * (x[0] - x[1]) ** 2


def bowl_jac(x, shift=0.0):
    return np.array([np.sinh(x[0] - 1 - shift), 2 * (x[1] - 2)]) + 0.2 * (x[0] - x[1]) * np.array([1, -1])


def bowl_hess(x, shift=0.0):
    return np.array([[np.cosh(x[0] - 1 - shift) + 0.2, -0.2], [-0.2, 2.2]])


def disc(x, radius=1.0):
    return radius**2 - x[0] ** 2 - x[1] ** 2


def disc_jac(x, radius=1.0):
    return -2 * x


def stop(intermediate_result):
    raise StopIteration


def descend(fun, x0, args, steps, **unused):
    return so.minimize(fun, x0, args, "Nelder-Mead", options={"maxiter": steps})


@cases(
    **{name: {"x0": x0, "method": "trust-constr"} for name, x0 in STARTS.items()},
    scalar={"x0": 0, "fun": lambda x: (x - 1) ** 2},
    result_of_one_by_one={"fun": lambda x: np.reshape(bowl(x), (1, 1))},
    series_of_one={"fun": lambda x: pd.Series([2.0]) * bowl(x)},
    one_arg={"args": 0.5},
    list_as_one_arg={"fun": lambda x, given: bowl(x, given[1]), "args": [9, 0.5]},
    dict_as_one_arg={"fun": lambda x, given: bowl(x, given["shift"]), "args": {"shift": 0.5}},
    callable_object={"fun": Callable(bowl)},
    partial={"fun": functools.partial(bowl, shift=0.5)},
    upper_case={"method": "SLSQP"},
    mixed_case={"method": "l-BfGs-b"},
    own_method={"method": descend, "options": {"steps": 9}},
    jac_false={"jac": False},
    jac_true={"fun": lambda x: (bowl(x), list(bowl_jac(x))), "jac": True, "method": "Newton-CG"},
    complex_step={"jac": "cs"},
    unused_derivatives={"method": "Powell", "jac": bowl_jac, "hess": bowl_hess},
    quasi_newton={"method": "trust-constr", "hess": so.SR1()},
    hessian_by_differences={"method": "trust-ncg", "jac": bowl_jac, "hess": "3-point"},
    unrecordable_newton_cg={"fun": compiled(bowl), "jac": bowl_jac, "method": "Newton-CG"},
    unrecordable_trust_constr={"fun": compiled(bowl), "jac": bowl_jac, "method": "trust-constr"},
    bounds_object={"bounds": so.Bounds(0, 1.5)},
    bounds_array={"bounds": np.array([[0, 1.0], [0, 1]]), "method": "TNC"},
    bounds_once={"bounds": [(0, 1.5)]},
    bounds_open={"bounds": [(None, 0.5), (0, np.inf)], "method": "SLSQP"},
    bounds_feasible={"bounds": so.Bounds(0, 1.5, True), "method": "trust-constr", "tol": 1e-10},
    one_fixed={"bounds": [(0.3, 0.3), (0, 5)], "method": "TNC"},
    all_fixed={"bounds": [(1, 1), (2, 2)]},
    no_constraints={"constraints": None},
    constraint_upper_case={"constraints": {"type": "INEQ", "fun": disc}},
    constraint_args_series={"constraints": {"type": "eq", "fun": disc, "args": pd.Series([2.0])}},
    constraint_constant={"constraints": {"type": "ineq", "fun": lambda x: 1}},
    constraint_sparse={"constraints": so.LinearConstraint(sparse.csr_array([[1.0, 1]]), 0, 1)},
    constraint_three_point={"constraints": so.NonlinearConstraint(disc, 0, 1, "3-point")},
    constraint_ignored={"constraints": {"type": "eq", "fun": disc}, "method": "BFGS"},
    constraint_unrecordable={"jac": "2-point", "constraints": {"type": "eq", "fun": compiled(disc)}},
    constraint_unrecordable_with_jac={
        "method": "trust-constr",
        "constraints": so.NonlinearConstraint(compiled(disc), 0, 0, disc_jac),
    },
    directions={"method": "Powell", "options": {"direc": np.array([[1.0, 1], [1, -1]])}},
    simplex={"method": "Nelder-Mead", "options": {"initial_simplex": [[0, 0], [1, 0], [0, 1]]}},
    all_steps={"options": {"return_all": True, "hess_inv0": np.eye(2), "norm": 2}},
    unknown_option={"options": {"no_such_option": 1}},
    stopped={"callback": stop},
    out_of_iterations={"options": {"maxiter": 1}},
)
def test_minimize(case):
    assert_same_solution(*both(minimize, so.minimize, {"fun": bowl, "x0": START} | case), 2e-4)


@pytest.mark.parametrize("name", ["x", "intermediate_result"])
@pytest.mark.parametrize("method", METHODS)
def test_minimize_takes_scipys_steps_from_a_structure(method, name):
    def run(solve, fun, x0, **derivatives):
        seen = []
        callbacks = {
            "x": lambda x, *state: seen.append(copy.copy(x)),
            "intermediate_result": lambda intermediate_result: seen.append(
                copy.copy(getattr(intermediate_result, "x", intermediate_result))
            ),
        }
        options = {"maxfun" if method == "tnc" else "maxiter": 8}
        return solve(fun, x0, method=method, callback=callbacks[name], options=options, **derivatives), seen

    derivatives = {} if method in ("nelder-mead", "powell", "cobyla", "cobyqa") else {"jac": bowl_jac}
    derivatives |= {"hess": bowl_hess} if method in {*NEED_DERIVATIVES, "trust-constr"} else {}
    found, ours = run(minimize, on_dict(bowl), as_dict(START))
    expected, theirs = run(so.minimize, bowl, START, **derivatives)
    assert_allclose([flat(x) for x in (*ours[:3], found.x)], [*theirs[:3], expected.x], atol=1e-5)
    assert {type(x) for x in ours} == {dict}


STEPS = np.array([1e-3, 1e-2])


@cases(
    complex_step={"jac": "cs"},
    absolute_steps={"jac": "2-point", "method": "TNC", "options": {"eps": STEPS}},
    relative_steps={"jac": "2-point", "options": {"finite_diff_rel_step": STEPS, "maxiter": 2}},
    scales={"jac": "3-point", "method": "TNC", "options": {"scale": STEPS, "offset": STEPS, "maxfun": 4}},
    simplex={"method": "Nelder-Mead", "options": {"initial_simplex": np.array([[0.0, 0], [1, 0], [0, 3]])}},
    directions={"method": "Powell", "options": {"direc": np.array([[1.0, 2], [1, -1]]), "maxiter": 1}},
    scale_is_a_flag={"method": "COBYQA", "bounds": [(0, 3)] * 2, "options": {"scale": True, "maxfev": 9}},
)
def test_minimize_with_options_in_the_structure(case):
    def structured(value):
        if isinstance(value, np.ndarray):
            return as_dict(value) if value.ndim == 1 else [as_dict(row) for row in value]
        return value

    options = {name: structured(value) for name, value in case.get("options", {}).items()}
    found = minimize(on_dict(bowl), as_dict(START), **case | {"options": options})
    expected = so.minimize(bowl, START, **copy.deepcopy(case))
    assert_allclose(flat(found.x), expected.x, rtol=1e-12)
    assert found.nfev == expected.nfev


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.parametrize(
    "case",
    [
        {"jac": "2-point"},
        {"jac": "cs"},
        {"hess": "2-point"},
        {"hess": "cs"},
        {"jac": on_dict(lambda x: as_dict(bowl_jac(x))), "hess": "cs"},
        {"jac": on_dict(lambda x: as_dict(bowl_jac(x))), "hess": "2-point"},
    ],
)
def test_scipys_differences_are_not_lost_in_a_structure(case, dtype):
    start = as_dict(np.array(START, dtype))
    method = "trust-constr" if "hess" in case else "BFGS"
    found = minimize(on_dict(bowl), start, method=method, options={"maxiter": 7}, **case)
    expected = so.minimize(bowl, START, jac=bowl_jac, hess=bowl_hess, method="trust-constr")
    assert_allclose(flat(found.x), expected.x, atol=1e-3)
    assert type(found.x["a"]) is dtype


def test_scipys_differences_of_float32_tensors():
    torch = pytest.importorskip("torch")
    found = minimize(lambda x: ((x - 2) ** 2).sum(), torch.ones(2), jac="3-point")
    assert_allclose(found.x, 2, atol=1e-3)
    assert_allclose(least_squares(lambda x: x**2 - 4, torch.ones(2), "2-point").x, 2, atol=1e-3)
    pair = {"fun": lambda x: (((x - 2) ** 2).sum(), 2 * (x - 2)), "jac": True, "hess": "2-point"}
    assert_allclose(minimize(x0=torch.ones(2), method="Newton-CG", **pair).x, 2, atol=1e-3)
    with pytest.raises(di.InputError, match="cannot take a complex step"):
        minimize(lambda x: (x**2).sum(), torch.ones(2), jac="cs")


@pytest.mark.parametrize("method", ["SLSQP", "trust-constr"])
@pytest.mark.parametrize("jac", ["cs", "3-point", on_dict(lambda x: as_dict(disc_jac(x)))])
def test_a_constraints_own_derivative_in_a_structure(jac, method):
    found = minimize(
        on_dict(bowl),
        as_dict(START),
        method=method,
        constraints=so.NonlinearConstraint(on_dict(disc), 0, 0, jac),
    )
    expected = so.minimize(bowl, START, constraints=so.NonlinearConstraint(disc, 0, 0), tol=1e-12)
    assert_allclose(flat(found.x), expected.x, atol=1e-3)


@pytest.mark.parametrize("pair", [pd.Series([0, 1.5]), (np.array([0]), np.array([1.5]))])
def test_pairs_of_bounds_in_other_forms_with_a_structure(pair):
    found = minimize(on_dict(bowl), as_dict(START), bounds=[pair] * 2)
    assert_allclose(flat(found.x), so.minimize(bowl, START, bounds=[(0, 1.5)] * 2).x, atol=1e-4)


def test_minimize_leaves_a_bounds_object_as_it_is():
    bounds = so.Bounds(0, 1.5)
    minimize(bowl, START, bounds=bounds)
    assert bounds.lb.shape == (1,) and bounds.lb.flags.writeable


def test_annotations_that_cannot_be_evaluated():
    """Python 3.14 evaluates them in `inspect.signature`, where earlier ones did so in `def`."""
    scope = {"np": np}
    source = (
        "def line(t: Unknown, a: Unknown, b): return a * t + b\ndef seen(intermediate_result: Unknown): pass"
    )
    try:
        exec(source, scope)
    except NameError:
        pytest.skip("annotations are evaluated at once")
    assert_allclose(curve_fit(scope["line"], T, 2 * T + 1)[0], [2, 1])
    assert_allclose(flat(curve_fit(scope["line"], T, 2 * T + 1, {"b": 0.0, "a": 0.0})[0]), [1, 2])
    assert minimize(on_dict(bowl), as_dict(START), callback=scope["seen"]).success


# least_squares and curve_fit

T = np.linspace(0, 3, 12)
Y = 2 * np.exp(-0.7 * T) + np.random.default_rng(0).normal(0, 0.01, T.size)
GAPS = np.where(np.arange(T.size) == 3, np.nan, Y)


def decay(t, a, k):
    return a * np.exp(-k * t)


def decay_jac(t, a, k):
    return np.stack([np.exp(-k * t), -a * t * np.exp(-k * t)], 1)


def misfit(p, t=T, y=Y):
    return decay(t, p[0], p[1]) - y


def cauchy(z):
    return np.array([np.log1p(z), 1 / (1 + z), -1 / (1 + z) ** 2])


@cases(
    **{name: {"x0": x0} for name, x0 in STARTS.items()},
    float16={"x0": np.array(START, "f2")},
    longdouble={"x0": np.array(START, np.longdouble)},
    bools={"x0": np.array([True, True])},
    objects={"x0": pd.Series([0.3, 1], dtype=object)},
    fractions={"x0": [Fraction(1, 3), Fraction(1, 2)]},
    scalar={"x0": 1, "fun": lambda x: x[0] ** 2 - 2},
    int_residual={"fun": lambda x: [x[0] ** 2 - 2, x[1] - 1, 0]},
    series_residual={"args": (pd.Series(T), pd.Series(Y))},
    args_list={"args": [T, 2 * Y]},
    kwargs={"args": (T,), "kwargs": {"y": 2 * Y}},
    callable_object={"fun": Callable(misfit)},
    bounds_pair={"bounds": (0, [1.5, np.inf]), "method": "dogbox"},
    bounds_array={"bounds": np.array([[0, 0], [1.5, 9]])},
    bounds_object={"bounds": so.Bounds([0, 0], [1.5, 9])},
    scaled={"x_scale": [1, 10], "method": "lm"},
    scaled_by_jac={"x_scale": "jac", "jac_sparsity": np.ones((T.size, 2), int).tolist()},
    robust={"loss": "huber", "f_scale": 0.005, "jac_sparsity": sparse.lil_matrix(np.ones((T.size, 2)))},
    own_loss={"loss": cauchy, "f_scale": 0.01},
    lsmr={"tr_solver": "lsmr", "tr_options": {"regularize": False}},
    no_tolerance={"ftol": None, "xtol": None, "gtol": 1e-10},
    steps={"diff_step": 1e-7},
    complex_step={"jac": "cs"},
    operator={"jac": lambda p: aslinearoperator(decay_jac(T, *p))},
    out_of_evaluations={"max_nfev": 2},
)
def test_least_squares(case):
    found, expected = both(least_squares, so.least_squares, {"fun": misfit, "x0": START} | case)
    assert_same_solution(found, expected, 1e-5)
    assert_allclose(found.cost, expected.cost, rtol=1e-5, atol=1e-12)
    assert_allclose(found.jac @ np.eye(found.x.size), expected.jac @ np.eye(found.x.size), atol=1e-3)


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@cases(
    complex_step={"jac": "cs"},
    two_point={"jac": "2-point"},
    steps={"jac": "2-point", "diff_step": STEPS},
    scales={"jac": "3-point", "x_scale": STEPS, "max_nfev": 4},
)
def test_fits_with_options_in_the_structure(case, dtype):
    start = np.array(START, dtype)
    given = {name: as_dict(value) if isinstance(value, np.ndarray) else value for name, value in case.items()}
    found = least_squares(on_dict(misfit), as_dict(start), **given)
    assert_allclose(flat(found.x), so.least_squares(misfit, start, **case).x, rtol=1e-6)
    limit = {"method": "trf", "max_nfev": 999}
    found = curve_fit(lambda t, a, b: decay(t, a, b), T, Y, as_dict(start), **given | limit)
    expected = so.curve_fit(decay, T, Y, start.astype(float), **case | limit)
    assert_allclose(flat(found[0]), expected[0], rtol=1e-6)
    assert_allclose(found[1], expected[1], rtol=1e-6)


def test_an_own_jacobian_in_the_structure():
    def jac(p):
        return {"b": decay_jac(T, p["a"], p["b"])[:, 1], "a": np.exp(-p["b"] * T)}

    expected = so.least_squares(misfit, START).x
    assert_allclose(flat(least_squares(on_dict(misfit), as_dict(START), jac).x), expected, rtol=1e-6)
    assert_allclose(flat(root(on_dict(misfit), as_dict(START), method="lm", jac=jac).x), expected, rtol=1e-6)


@has_workers
@pytest.mark.filterwarnings("ignore:.*fork")
def test_workers_with_a_structure():
    expected = so.least_squares(misfit, START).x
    assert_allclose(flat(least_squares(on_dict(misfit), as_dict(START), "2-point", workers=2).x), expected)
    expected = so.minimize(bowl, START, jac="2-point").x
    with ThreadPoolExecutor(2) as threads:

        def pickling_map(f, points):
            return threads.map(pickle.loads(pickle.dumps(f)), points)

        found = minimize(on_dict(bowl), as_dict(START), jac="2-point", options={"workers": pickling_map})
    assert_allclose(flat(found.x), expected)


@has_workers
def test_callbacks_of_fits_get_the_structure():
    seen = []
    assert least_squares(on_dict(misfit), as_dict(START), callback=stop).status == -2
    least_squares(on_dict(misfit), as_dict(START), callback=seen.append)
    curve_fit(decay, T, Y, {"a": 1.0, "k": 1.0}, method="trf", callback=seen.append)
    assert {tuple(x) for x in seen} == {("a", "b"), ("a", "k")}


class Decay:
    def __call__(self, t, a, k):
        return decay(t, a, k)

    def __repr__(self):
        return "Decay"


@cases(
    **{name: {"p0": p0} for name, p0 in STARTS.items() if "float32" not in name},
    scalar_start={"f": lambda t, k: decay(t, 2, k), "p0": 1},
    column_start={"p0": np.ones((2, 1))},
    nested_start={"p0": [[1, 1]]},
    column_of_lists={"p0": [[1.0], [1.0]]},
    starred={"f": lambda t, *p: decay(t, *p), "p0": np.ones((1, 2))},
    callable_object={"f": Decay()},
    partial={"f": functools.partial(decay, k=0.7)},
    default_values={"f": lambda t, a=5, k=5, *, unit=1: unit * decay(t, a, k)},
    list_result={"f": lambda t, a, k: [a * math.exp(-k * each) for each in t]},
    sigma_scalar={"sigma": 0.1, "absolute_sigma": True},
    sigma_zero_dimensional={"sigma": np.array(0.1), "absolute_sigma": True, "method": "trf"},
    sigma_of_one={"sigma": [2], "absolute_sigma": True},
    sigma_series={"sigma": pd.Series(0.1 + T)},
    sigma_matrix={"sigma": (0.1 * np.eye(T.size) + 0.01).tolist(), "method": "dogbox"},
    gaps_in_x={"xdata": np.where(np.isnan(GAPS), np.nan, T), "nan_policy": "omit"},
    constant_with_gaps={"f": lambda t, level: level, "ydata": GAPS, "nan_policy": "omit"},
    constant_of_a_table={"f": lambda t, level: level, "xdata": None, "method": "trf"},
    unchecked={"check_finite": False},
    int_data={"xdata": range(T.size), "f": lambda t, a, k: decay(np.array(t), a, k)},
    float32_data={"xdata": T.astype("f4"), "ydata": Y.astype("f4")},
    two_predictors={"xdata": (T, T**2), "f": lambda x, a, b: a * x[0] + b * x[1]},
    dict_data={"xdata": {"t": T}, "f": lambda data, a, k: decay(data["t"], a, k)},
    one_target={"f": lambda t, a: a * t, "ydata": 1.0},
    bounds_object={"bounds": so.Bounds([0, 0.8], [9, 9])},
    bounds_scalar={"bounds": (0, 1.5), "maxfev": 200},
    minpack_options={"diag": [1, 2], "factor": 10, "epsfcn": 1e-14, "col_deriv": True, "ftol": 1e-12},
    robust={"method": "trf", "loss": "soft_l1", "f_scale": 0.01, "x_scale": "jac"},
    own_jacobian_by_columns={"jac": lambda *given: decay_jac(*given).T, "col_deriv": True},
    complex_step={"jac": "cs", "method": "trf"},
)
def test_curve_fit(case):
    keywords = {"f": decay, "xdata": T, "ydata": Y, "full_output": True} | case
    found, expected = both(curve_fit, so.curve_fit, keywords)
    assert len(found) == len(expected) and found[2].keys() >= expected[2].keys()
    assert found[0].shape == expected[0].shape
    assert_allclose(found[0], expected[0], rtol=1e-5)
    assert_allclose(found[1], expected[1], rtol=1e-3)


def test_curve_fit_takes_what_scipy_mishandles():
    expected = so.curve_fit(decay, T, Y, sigma=0.1, absolute_sigma=True)
    for f, jac in (decay, decay_jac), (lambda t, *p: compiled(lambda p: decay(t, *p))(p), "2-point"):
        found = curve_fit(f, T, Y, [1, 1], 0.1, True, jac=jac)
        assert_allclose(np.vstack(found), np.vstack(expected), rtol=1e-5)


def test_curve_fit_with_one_sigma_and_gaps():
    kept = ~np.isnan(GAPS)
    expected = so.curve_fit(decay, T[kept], Y[kept], sigma=0.1, absolute_sigma=True)
    found = curve_fit(decay, T, GAPS, sigma=0.1, absolute_sigma=True, nan_policy="omit")
    assert_allclose(np.vstack(found), np.vstack(expected), rtol=1e-5)


def test_curve_fit_keeps_a_matrix_or_arrays_that_the_function_takes_whole():
    expected = so.curve_fit(decay, T, Y)[0]
    found = curve_fit(lambda t, p: decay(t, p[0, 0], p[1, 0]), T, Y, np.ones((2, 1)))[0]
    assert_allclose(found, expected[:, None], rtol=1e-6)
    found = curve_fit(lambda t, p: decay(t, p[0], p[1]), T, Y, {0: 1.0, 1: 1.0})[0]
    assert_allclose(flat(found), expected, rtol=1e-6)
    found = curve_fit(lambda t, *parts: decay(t, *parts[0]), T, Y, [np.ones(2)])[0]
    assert_allclose(found, [expected], rtol=1e-6)


# root

MATRIX = np.array([[3.0, 1], [1, 2]])
ITERATIVE = ["broyden1", "broyden2", "anderson", "diagbroyden", "krylov", "df-sane"]


def system(x, load=1.0):
    return MATRIX @ x + 0.1 * x**3 - load * np.array([1.0, 2])


def system_jac(x, load=1.0):
    return MATRIX + np.diag(0.3 * x**2)


@cases(
    **{name: {"x0": x0} for name, x0 in STARTS.items()},
    **{method: {"method": method, "tol": 1e-8} for method in ITERATIVE},
    scalar={"x0": 1, "fun": lambda x: x**2 - 2},
    column={"x0": np.zeros((2, 1))},
    column_for_lm={"x0": np.ones((2, 1)), "method": "lm"},
    column_with_jac={"x0": np.ones((2, 1)), "fun": lambda x: x**3 - 8, "jac": lambda x: np.diag(3 * x**2)},
    row={"x0": np.ones((1, 2)), "fun": lambda x: 2 * x + x[::-1] - [1, 2]},
    nested={"x0": [[0, 0]]},
    table={"x0": pd.DataFrame([START])},
    nested_for_krylov={"x0": [[1, 2], [3, 4]], "fun": lambda x: x**2 - x.T, "method": "krylov"},
    matrix_for_krylov={"x0": np.eye(2), "fun": lambda x: x @ x - MATRIX, "method": "krylov"},
    complex_matrix={"x0": np.full((2, 2), 0.1 + 1j), "fun": lambda x: x**2 + 1, "method": "broyden1"},
    one_arg={"args": 2.0},
    upper_case={"method": "LM"},
    jac_false={"jac": False},
    jac_true={"fun": lambda x: (system(x), system_jac(x)), "jac": 1},
    by_columns={"jac": lambda x: system_jac(x).T, "options": {"col_deriv": True}},
    minpack_options={"options": {"band": (1, 1), "eps": 1e-12, "diag": [1, 2], "factor": 10, "maxfev": 99}},
    unused_callback={"callback": print},
    no_root={"fun": lambda x: x**2 + 1, "x0": [1.0], "method": "lm"},
)
def test_root(case):
    assert_same_solution(*both(root, so.root, {"fun": system, "x0": START} | case), 2e-4)


@pytest.mark.filterwarnings("ignore:Conversion of an array")  # which later releases of NumPy refuse
def test_root_of_a_function_that_takes_only_a_scalar():
    assert_allclose(root(lambda x: math.exp(x) - 2, 1.0, method="krylov").x, math.log(2), atol=1e-5)
    assert_allclose(root(lambda x: complex(x) ** 2 + 1, 0.1 + 1j, method="broyden1").x, 1j, atol=1e-5)


def test_root_solves_in_float64_from_a_float32_start():
    assert_allclose(root(lambda x: x**2 - 2, np.ones(2, "f4")).x, math.sqrt(2), rtol=1e-12)


def test_root_keeps_a_matrix_that_the_function_takes_whole():
    from scipy.linalg import sqrtm

    assert_allclose(root(lambda x: x @ x - MATRIX, np.eye(2)).x[0], sqrtm(MATRIX)[0], rtol=1e-6)
    assert_allclose(root(lambda x: x**3 - 8, np.ones((2, 2))).x[1], [2, 2])
    with pytest.warns(UserWarning, match=r"SciPy would pass an array of shape \(4,\)"):
        found = root(lambda x: 2 * x + x.T - np.arange(4.0).reshape(x.shape), np.ones((2, 2)))
    assert_allclose(2 * found.x + found.x.T, [[0, 1], [2, 3]], atol=1e-9)


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.parametrize("method", ["hybr", "lm", *ITERATIVE])
def test_root_from_a_structure(method, dtype):
    options = {"diag": {"b": 2.0}} if method in ("hybr", "lm") else {}
    found = root(on_dict(system), as_dict(np.array(START, dtype)), method=method, options=options)
    assert found.success
    assert_allclose(flat(found.x), so.root(system, START).x, atol=1e-5)


def test_root_from_a_complex_structure():
    found = root(lambda p: [p["z"] ** 2 + 1, p["r"] - 2], {"z": 0.1 + 1j, "r": 1.9}, method="broyden1")
    assert_allclose([found.x["z"], found.x["r"]], [1j, 2], atol=1e-5)


# solve_ivp

FORCING = interp1d([0, 1, 9], [0, 1, 1])


def spring(t, y, damping=30.0):
    return [y[1], -(y[0] ** 3) - damping * (y[1] + y[0] + 0.5)]


class Crossing:
    """Its attributes belong to the class, so they are not in its `__dict__`."""

    __slots__ = ("key",)
    direction = -1

    def __init__(self, key):
        self.key = key

    def __call__(self, t, y, *args):
        return y[self.key]

    def __repr__(self):
        return "Crossing"

    @property
    def terminal(self):
        return True


class Solver(si.Radau):
    pass


def assert_same_run(found, expected, y):
    assert found.status == expected.status and found.keys() == expected.keys()
    assert_allclose(found.t, expected.t, rtol=1e-5)
    assert_allclose(y, expected.y, rtol=1e-4, atol=1e-6)
    for ours, theirs in zip(found.t_events or (), expected.t_events or (), strict=True):
        assert_allclose(ours, theirs, rtol=1e-5)


RUN = {"fun": spring, "t_span": (0, 2), "y0": START, "method": "BDF", "t_eval": [0.2, 1, 2], "rtol": 1e-7}
RUN |= {"atol": 1e-9}


@cases(
    **{name: {"y0": y0} for name, y0 in STARTS.items()},
    solver_class={"method": Solver},
    explicit_class={"method": si.DOP853},
    backwards={"t_span": [2, 1.9], "t_eval": [1.9]},
    span_array={"t_span": np.array([0, 2]), "method": "LSODA"},
    args_list={"args": [10]},
    args_array={"args": np.array([10.0])},
    callable_object={"fun": Callable(spring)},
    vectorized={"vectorized": True, "method": "Radau"},
    one_rate_for_all={"fun": lambda t, y: -y[:1]},
    int_rate={"fun": lambda t, y: (1, -y[1])},
    time_as_index={"fun": lambda t, y: -y * [1, 20, 300][int(t)]},
    time_interpolated={"fun": lambda t, y: FORCING(t) - 50 * y},
    no_jac={"jac": None},
    constant_jac={"jac": [[0, 1], [-30, -30]]},
    pattern={"jac_sparsity": [[0, 1], [1, 1]]},
    partial_pattern={"jac_sparsity": sparse.eye_array(2), "method": "Radau"},
    lower_band={"method": "LSODA", "lband": 1, "uband": 1, "min_step": 1e-12},
    steps={"first_step": 1e-3, "max_step": 0.1, "atol": [1e-9, 1e-8]},
    event={"events": Crossing(0), "args": (10,)},
    events={"events": (lambda t, y: t - 0.1, Crossing(0)), "dense_output": True},
    unused_option={"lband": 1},
    complex_for_bdf={"y0": [1j, 1], "fun": lambda t, y: (1j - 2) * y},
    complex_series={"y0": pd.Series([1j, 1]), "fun": lambda t, y: 1j * y, "method": "RK23"},
)
def test_solve_ivp(case):
    found, expected = both(solve_ivp, si.solve_ivp, RUN | case)
    assert_same_run(found, expected, found.y)


@pytest.mark.parametrize("method", ["RK45", "Radau", "BDF", "LSODA"])
@cases(
    event={"events": Crossing(0)},
    tolerances={"atol": np.array([1e-9, 1e-8])},
    no_times={"t_eval": [1.9], "events": [Crossing(0)]},
    int_rate={"fun": lambda t, y: (1, -y[1])},
)
def test_solve_ivp_from_a_structure(case, method):
    keywords = RUN | case | {"method": method}
    expected = si.solve_ivp(**keywords)
    ours = {"y0": as_dict(START), "fun": lambda t, p: as_dict(keywords["fun"](t, [p["a"], p["b"]]))}
    ours |= {"events": Crossing("a")} if "events" in case else {}
    ours |= {"atol": as_dict(case["atol"])} if "atol" in case else {}
    found = solve_ivp(**keywords | ours)
    assert_same_run(found, expected, [found.y["a"], found.y["b"]] if len(found.t) else [])


@pytest.mark.parametrize("method", ["RK45", "BDF"])
def test_solve_ivp_with_one_rate_for_an_array_and_with_complex_parts(method):
    start, tight = {"u": np.zeros(3), "z": 1.0}, {"method": method, "rtol": 1e-7, "atol": 1e-9}
    found = solve_ivp(lambda t, y: {"u": y["z"], "z": 0}, (0, 2), start, **tight)
    assert_allclose(found.y["u"][:, -1], 2)
    found = solve_ivp(lambda t, y: {"u": 2, "z": 1j * y["z"]}, (0, 2), start | {"z": 1 + 0j}, **tight)
    assert_allclose([found.y["z"][-1], found.y["u"][0, -1]], [np.exp(2j), 4], rtol=1e-4)


def test_relative_tolerances_in_a_structure():
    found = solve_ivp(lambda t, y: as_dict(spring(t, flat(y))), (0, 2), as_dict(START), rtol={"a": 1e-7})
    assert_array_equal(found.t, si.solve_ivp(spring, (0, 2), START, rtol=[1e-7, 1e-3]).t)


def test_a_rate_that_writes_into_its_state_leaves_y0_alone():
    def clipped(t, y):
        y[y < 0] = 0
        return -y

    y0 = np.array([-1.0, 1])
    for method in "RK45", "BDF":
        solve_ivp(clipped, (0, 1), y0, method)
        assert_array_equal(y0, [-1, 1])
