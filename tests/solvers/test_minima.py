"""Minimisers and least squares inside the function, against closed forms."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize as o

import diffiface as di
from solved import NEAR, X, assert_close, check, differences

T = np.linspace(0, 2, 9)
BASIS = np.c_[T**0, T]


def bowl(u, x):
    return (u[0] - x[0]) ** 2 + x[2] * (u[1] - u[0] * x[1]) ** 2 + x[2] ** 2


def slopes(u, x):
    miss = u[1] - u[0] * x[1]
    return np.array([2 * (u[0] - x[0]) - 2 * x[2] * x[1] * miss, 2 * x[2] * miss])


def _both(result):
    return np.r_[result.x, result.fun]


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"method": "Nelder-Mead", "tol": 1e-8},
        {"method": "L-BFGS-B", "jac": slopes},
        {"method": "trust-exact", "jac": slopes, "hess": lambda u, x: differences(lambda u: slopes(u, x), u)},
        {"method": "Newton-CG", "jac": slopes, "hessp": lambda u, v, x: slopes(u + v, x) - slopes(u, x)},
        {"method": "SLSQP", "bounds": [(None, 5), (-5, None)], "tol": 1e-12},
    ],
    ids=lambda options: options.get("method"),
)
def test_a_free_minimum(options):
    check(
        lambda x: _both(o.minimize(bowl, [0, 0], (x,), **options)),
        lambda x: [x[0], x[0] * x[1], x[2] ** 2],
        tolerance=1e-4,
    )


def _on_the_bound(x):
    return [x[2], x[2] * x[1], (x[2] - x[0]) ** 2 + x[2] ** 2]


@pytest.mark.parametrize("method", ["L-BFGS-B", "TNC", "SLSQP", "Powell", "trust-constr"])
def test_a_minimum_on_a_bound_that_moves(method):
    def model(x):
        return _both(o.minimize(bowl, [0, 0], (x,), method, bounds=[(-1, x[2]), (None, None)], tol=1e-9))

    check(model, _on_the_bound, tolerance=2e-3, second=method == "L-BFGS-B")


def test_every_backend(backend):
    check(
        lambda x: _both(o.minimize(bowl, [0, 0], (x,), bounds=o.Bounds(-1, [x[2], 9]))),
        _on_the_bound,
        backend,
        1e-4,
    )


def test_the_active_bounds_may_change_between_calls():
    def best(a):
        return o.minimize(lambda u: (u[0] - a * a) ** 2, [0.5], bounds=[(0.1, 1)]).x[0]

    prep = di.prepare(best, 0.5)
    assert_allclose([prep.gradient(a) for a in (0.1, 0.7, 0.999, 2.0)], [0, 1.4, 1.998, 0], atol=1e-5)


def _disc(u, x):
    return x[2] ** 2 - u @ u


CONSTRAINTS = {
    "ineq": lambda x: ("SLSQP", {"type": "ineq", "fun": _disc, "args": (x,)}),
    "eq and idle": lambda x: (
        "SLSQP",
        [
            {"type": "eq", "fun": lambda u: _disc(u, x), "jac": lambda u: -2 * u},
            o.LinearConstraint([1, 1], -9, 9),
        ],
    ),
    "nonlinear": lambda x: ("trust-constr", o.NonlinearConstraint(lambda u: u @ u, -np.inf, x[2] ** 2)),
    "without slopes": lambda x: ("COBYLA", {"type": "ineq", "fun": lambda u: _disc(u, x)}),
}


@pytest.mark.filterwarnings("ignore:delta_grad == 0.0")
@pytest.mark.parametrize("name", CONSTRAINTS)
def test_a_minimum_on_a_constraint(name):
    def model(x):
        method, constraints = CONSTRAINTS[name](x)
        return _both(
            o.minimize(lambda u: -x[:2] @ u, [0.1, 0.2], method=method, constraints=constraints, tol=1e-9)
        )

    def exact(x):
        length = np.hypot(*x[:2])
        return np.r_[x[:2] * x[2] / length, -x[2] * length]

    check(model, exact, tolerance=1e-3, second=name == "ineq")


def test_bounds_that_the_method_ignores_play_no_part():
    with pytest.warns(RuntimeWarning, match="cannot handle bounds"):
        slope = di.gradient(
            lambda a: o.minimize(lambda u: (u[0] - a) ** 2, [0], method="CG", bounds=[(0, 1)]).x[0], 2.0
        )
    assert_allclose(slope, 1)


@pytest.mark.parametrize(
    ("options", "exact"),
    [
        ({}, lambda x: np.log(x[1] / x[0]) / x[0]),
        ({"bounds": (0, 3)}, lambda x: np.log(x[1] / x[0]) / x[0]),
        ({"bounds": (2, 3)}, lambda x: 2 + 0 * x[0]),
    ],
)
def test_a_scalar_minimum(options, exact):
    check(
        lambda x: o.minimize_scalar(lambda u: np.exp(x[0] * u) - x[1] * u, **options).x, exact, tolerance=1e-4
    )


def data(x):
    return x[0] * np.sin(x[1] * T) + x[2] ** 2


def _line(x):
    found, (squares,), *_ = np.linalg.lstsq(BASIS, data(x))
    return found, squares, np.linalg.inv(BASIS.T @ BASIS) * squares / 7


@pytest.mark.parametrize("method", ["trf", "dogbox", "lm"])
def test_least_squares(method):
    def model(x):
        found = o.least_squares(
            lambda u, scale: scale * (BASIS @ u - data(x)), [0, 0], method=method, kwargs={"scale": 1}
        )
        return np.r_[found.x, 2 * found.cost, found.fun]

    check(
        model, lambda x: np.r_[_line(x)[0], _line(x)[1], BASIS @ _line(x)[0] - data(x)], second=method == "lm"
    )


def test_least_squares_on_a_bound():
    def model(x):
        return o.least_squares(lambda u: BASIS @ u - data(x), [0, 2], bounds=([-9, x[1]], 9)).x

    check(model, lambda x: [np.mean(data(x) - x[1] * T), x[1]])


@pytest.mark.parametrize("loss", ["soft_l1", "huber", "cauchy", "arctan"])
def test_a_robust_loss(loss):
    def model(x):
        tight = dict.fromkeys(["ftol", "xtol", "gtol"], 1e-15)
        return o.least_squares(
            lambda u: BASIS @ u - data(x), [0.3, 0.2], lambda u: +BASIS, loss=loss, f_scale=x[2] / 2, **tight
        ).x

    assert_close(di.prepare(model, NEAR, ops="jacobian").jacobian(X), differences(model, X, 3e-3), 1e-4)


@pytest.mark.parametrize("sigma", [None, np.full(9, 2.0), 4 * np.eye(9)], ids=["none", "vector", "matrix"])
def test_curve_fit_and_its_covariance(sigma):
    def model(x):
        found, covariance = o.curve_fit(lambda t, a, b: a + b * t, T, data(x), sigma=sigma)
        return np.r_[found, 50 * covariance.ravel()]

    check(model, lambda x: np.r_[_line(x)[0], 50 * _line(x)[2].ravel()], tolerance=1e-5, second=sigma is None)


def test_curve_fit_in_its_points_with_gaps():
    def model(x):
        values = np.where(np.arange(9) == 4, np.nan, 3 * T)
        return o.curve_fit(lambda t, a: a * t, x[0] * T, values, [1], bounds=(0, 9), nan_policy="omit")[0]

    check(model, lambda x: 3 / x[0])


@pytest.mark.parametrize(
    "objective",
    [lambda u, a: (u[0] + u[1] - a) ** 2, lambda u, a: u @ u + 9 * abs(u[0] - a)],
    ids=["a valley", "a kink"],
)
def test_a_minimum_that_is_not_regular_has_no_plausible_derivative(objective):
    f = lambda a: o.minimize(objective, [0.3, 0.1], (a,), "Nelder-Mead").x[0]  # noqa: E731
    assert np.isnan(di.gradient(f, 1.0))


def test_a_minimiser_that_gives_up_has_no_derivative():
    def f(a):
        found = o.minimize(lambda u: o.rosen(u - a), [0, 0], options={"maxiter": 2})
        return found.x[0], found.success

    (_, success), slope = di.value_and_gradient(f, 1.0, has_aux=True)
    assert np.isnan(slope) and not success


@pytest.mark.parametrize(
    ("f", "text"),
    [
        (lambda x: o.minimize(bowl, [0, 0], (x,), "TNC", callback=print).fun, "callback=print"),
        (lambda x: o.minimize(bowl, [0, 0], (x,)).hess_inv.sum(), "'hess_inv'"),
        (lambda x: o.minimize(bowl, [0, 0], (x,), "L-BFGS-B").hess_inv.todense().sum(), "'hess_inv'"),
        (lambda x: o.least_squares(lambda u: u - x, X, bounds=(0, 9), loss=np.sqrt).cost, "loss=sqrt"),
    ],
)
def test_what_is_not_supported_is_refused_by_name(f, text):
    with pytest.raises(di.UntraceableError, match=rf"test_minima.py:\d+ .*{text}"):
        di.gradient(f, X)


@pytest.mark.parametrize(
    "f",
    [
        lambda a: o.minimize_scalar(lambda u: (u - 3 * a) ** 2 if u < 2 else 1e10, bounds=(0, 4)).x,
        lambda a: o.minimize_scalar(lambda u: 0.5 * (u - 100 - a) ** 2 + abs(u - 100)).x,
    ],
    ids=["a wall", "a kink far from zero"],
)
def test_a_minimum_does_not_get_the_slope_of_the_piece_beside_it(f):
    assert np.isnan(di.gradient(f, 0.95))


def test_a_fit_with_a_dose_of_zero():
    doses = np.linspace(0, 4, 20)

    def hill(dose, half, steepness):
        return 1 / (1 + (dose / half) ** steepness)

    def model(x):
        spread = o.curve_fit(lambda t, d: np.sqrt(d * t), doses, x[2] * np.sqrt(doses))[0]
        return np.r_[o.curve_fit(hill, doses, hill(doses, x[0], x[1]))[0], spread]

    check(model, lambda x: np.r_[x[:2], x[2] ** 2], second=False)


def test_a_bound_that_moves_gives_the_start():
    check(lambda x: o.curve_fit(lambda t, a: a * t, T, 3 * T, bounds=(0, x[1]))[0], lambda x: x[1])
