"""A function that stores its parameters in an object leaves plain values of the solution there."""

from types import SimpleNamespace

import numpy as np
import pytest
import scipy.optimize as so
from numpy.testing import assert_allclose, assert_array_equal

from diffiface.integrate import solve_ivp
from diffiface.optimize import Objective, curve_fit, least_squares, minimize, root
from diffiface.testing import check_derivatives

T = np.linspace(0, 4, 20)
Y = 2.5 * np.exp(-1.3 * T)


class Decay:
    def __init__(self, xp=np):
        self.xp, self.a, self.b, self.level = xp, 1.0, 1.0, 1.0

    def curve(self, t, a, b):
        self.a, self.b = a, b
        return self.a * self.xp.exp(-self.b * self.xp.asarray(t))

    def misfit(self, p):
        return self.curve(T, *(p.values() if isinstance(p, dict) else p)) - self.xp.asarray(Y)

    def loss(self, p):
        return (self.misfit(p) ** 2).sum()


FITS = {
    "minimize": lambda m, x0, **options: minimize(m.loss, x0, **options).x,
    "second order": lambda m, x0: minimize(m.loss, x0, method="trust-ncg").x,
    "no derivatives": lambda m, x0: minimize(m.loss, x0, method="Nelder-Mead").x,
    "differences": lambda m, x0: minimize(m.loss, x0, jac="2-point").x,
    "unfinished": lambda m, x0: minimize(m.loss, x0, options={"maxiter": 2}).x,
    "through args": lambda m, x0: minimize(lambda p, own: own.loss(p), x0, m).x,
    "constraint": lambda m, x0: minimize(m.loss, x0, constraints=so.NonlinearConstraint(m.loss, 0, 9)).x,
    "least_squares": lambda m, x0, **options: least_squares(m.misfit, x0, **options).x,
    "curve_fit": lambda m, x0, **options: curve_fit(m.curve, list(T), Y, x0, **options)[0],
    "root": lambda m, x0, **options: root(lambda p: m.misfit(p)[:2], x0, **options).x,
    "root by lm": lambda m, x0: root(m.misfit, x0, method="lm").x,
}


@pytest.mark.parametrize("x0", [[2.0, 1.0], {"a": 2.0, "b": 1.0}])
@pytest.mark.parametrize("fit", FITS)
def test_the_object_holds_the_solution(fit, x0):
    model = Decay()
    found = FITS[fit](model, x0)
    assert type(model.a) is type(model.b) is np.float64
    assert_array_equal([model.a, model.b], list(found.values()) if isinstance(found, dict) else found)


@pytest.mark.parametrize("fit", ["minimize", "root"])
def test_on_each_backend(fit, backend):
    model = Decay()
    found = FITS[fit](model, [2.0, 1.0], backend=backend)
    assert type(model.a) is np.float64
    assert_array_equal([model.a, model.b], found)


@pytest.mark.parametrize("fit", ["minimize", "curve_fit"])
@pytest.mark.parametrize("library", ["torch", "jax.numpy"])
def test_native_code_leaves_its_librarys_plain_arrays(library, fit):
    model = Decay(pytest.importorskip(library))
    found = FITS[fit](model, [2.0, 1.0])
    assert_array_equal([np.asarray(model.a), np.asarray(model.b)], found)


def test_an_expensive_function_is_not_called_again_at_the_same_point():
    calls = []

    def f(x):
        calls.append(x)
        return so.rosen(x), so.rosen_der(x)

    found = minimize(f, [0.0, 0.0], jac=True)
    assert len(calls) == found.nfev == so.minimize(f, [0.0, 0.0], jac=True).nfev


def test_a_function_with_a_budget_of_calls_keeps_its_result():
    budget, options = iter(range(20)), {"method": "Nelder-Mead", "options": {"maxfev": 20}}
    found = minimize(lambda x: so.rosen(x) + 0 * next(budget), [0.0, 0.0], **options)
    assert_array_equal(found.x, so.minimize(so.rosen, [0.0, 0.0], **options).x)


@pytest.mark.parametrize("backend", [None, "tape"])
@pytest.mark.parametrize("method", ["RK45", "Radau"])
def test_after_solve_ivp_the_object_holds_the_end(method, backend):
    model = Decay()

    def rate(t, y):
        (model.level,) = y
        return [-(model.level**2) * 50]

    found = solve_ivp(rate, (0, 1), [1.0], method, backend=backend)
    assert type(model.level) is np.float64
    assert_allclose(model.level, found.y[0, -1], rtol=1e-2)


@pytest.mark.parametrize("algorithm", ["migrad", "simplex", "scipy"])
def test_after_minuit_the_object_holds_its_values(algorithm):
    pytest.importorskip("iminuit")
    model = Decay()
    fit = getattr(Objective(model.loss, [2.0, 1.0]).minuit(), algorithm)().hesse()
    assert_array_equal([model.a, model.b], fit.values)
    assert_allclose(fit.values, [2.5, 1.3], atol=0.2)


def test_a_fit_leaves_args_as_they_were():
    def residuals(p, data, options):
        data -= p
        return options.pop("scale") * data

    data, options = np.array([1.0, 2.0]), {"scale": 2.0}
    assert_allclose(least_squares(residuals, [0.0, 0.0], args=(data, options)).x, [1, 2])
    assert_allclose(minimize(lambda *a: np.sum(residuals(*a) ** 2), [0.0, 0.0], (data, options)).x, [1, 2])
    assert data.tolist() == [1, 2] and options == {"scale": 2}


def test_after_a_check_the_object_holds_x():
    model = SimpleNamespace()
    check_derivatives(lambda x: setattr(model, "x", x) or x @ x, np.array([1.0, 2.0]))
    assert model.x.tolist() == [1, 2]
