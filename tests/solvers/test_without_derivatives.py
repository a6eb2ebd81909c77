"""SciPy's solvers inside the function: on values without a derivative, and those that have none."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, ndimage, optimize
from scipy.sparse import linalg

import diffiface as di

MATRIX = np.array([[3.0, 1], [1, 2]])


SOLVERS = {
    "brentq": lambda k: optimize.brentq(lambda r: r * r - k, 0, 9),
    "fsolve": lambda k: optimize.fsolve(lambda r: r * r - k, 1.0)[0],
    "bounded": lambda k: optimize.minimize(lambda r: (r[0] - k) ** 2, [0.0], bounds=[(0, 9)]).x[0],
    "curve_fit": lambda k: optimize.curve_fit(lambda t, a: a * t, [1, 2, 3], [k, 2, 4])[0][0],
    "quad": lambda k: integrate.quad(lambda t: k * t, 0, 1)[0],
    "odeint": lambda k: integrate.odeint(lambda y, t: -k * y, 1.0, [0, 1])[-1, 0],
    "solve_ivp": lambda k: integrate.solve_ivp(lambda t, y: -k * y, (0, 1), [1.0]).y[0, -1],
}
REFUSED = {
    "golden": lambda k: optimize.golden(lambda r: (r - k) ** 2),
    "fmin": lambda k: optimize.fmin(lambda r: (r[0] - k) ** 2, [0.0], disp=False)[0],
    "ode": lambda k: integrate.ode(lambda t, y: -k * y).set_initial_value(1.0).integrate(1.0)[0],
    "cg": lambda k: linalg.cg(MATRIX, k * np.ones(2))[0][0],
}


@pytest.mark.parametrize("name", REFUSED)
def test_a_solver_is_refused_if_x_reaches_it(name):
    with pytest.raises(
        di.UntraceableError, match=r"test_without_derivatives.py:\d+ .*scipy\..*differentiate_with"
    ):
        di.gradient(REFUSED[name], 2.0)


@pytest.mark.parametrize("name", SOLVERS | REFUSED)
def test_a_solver_works_on_constants_and_on_args(name):
    solve = (SOLVERS | REFUSED)[name]
    assert_allclose(di.gradient(lambda x: x * solve(2.0), 1.0), solve(2.0))
    prep = di.prepare(lambda x, k: x * solve(k), 1.0, 2.0)
    assert_allclose(prep.gradient(1.0, 3.0), solve(3.0))


def test_values_from_args_reach_a_solver_through_objects_and_buffers():
    class Model:
        def __init__(self, rates):
            self.rates, self.work = rates, np.zeros(2)
            self.work[:] = rates

        def rate(self, y, t):
            return -ndimage.minimum(self.rates) * self.work * y

    def f(x, rates):
        return x * integrate.odeint(Model(rates).rate, [1.0, 1.0], [0, 1])[-1].sum() * rates[0]

    prep = di.prepare(f, 1.0, np.array([1.0, 2.0]))
    assert_allclose(prep.gradient(1.0, rates := np.array([0.5, 0.2])), f(1.0, rates))


def test_the_remedy_works():
    root = di.differentiate_with(REFUSED["cg"], "finite")
    assert_allclose(di.gradient(root, 4.0), 0.2, rtol=1e-5)
