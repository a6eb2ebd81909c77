"""Complex states and integrands in SciPy's own solvers."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, linalg, optimize

import diffiface as di
from checker import BACKENDS, central_differences, make_backend

START, POINT = np.array([1.0, 0.5]), np.array([1.2, 0.4])
PSI = np.array([1, 0.5j])


def hamiltonian(x):
    return np.array([[x[0], x[1] - 0.2j], [x[1] + 0.2j, -1]])


def solved(x, **options):
    h = hamiltonian(x)
    return integrate.solve_ivp(lambda t, y: -1j * h @ y, (0, 2), PSI * x[1], **options)


def exact(x, t=2):
    return linalg.expm(-1j * t * hamiltonian(x)) @ PSI * x[1]


def mixed(z):
    return np.sum(np.real((1 + 2j) * z) * np.arange(1, 1 + np.size(z)).reshape(np.shape(z)))


def check(f, closed_form, tolerance=1e-6, **options):
    value, gradient = di.prepare(lambda x: mixed(f(x)), START, **options).value_and_gradient(POINT)
    assert_allclose(value, mixed(closed_form(POINT)), rtol=tolerance)
    assert_allclose(gradient, central_differences(lambda x: mixed(closed_form(x)), POINT)[0], tolerance, 1e-9)


TIGHT = {"rtol": 1e-10, "atol": 1e-12}


@pytest.mark.parametrize("label", BACKENDS)
def test_a_complex_state_on_every_backend(label):
    check(lambda x: solved(x, **TIGHT).y[:, -1], exact, backend=make_backend(label))


@pytest.mark.parametrize("method", ["RK23", "RK45", "DOP853", "BDF"])
def test_the_value_is_scipys_own(method):
    def f(x):
        return solved(x, method=method, t_eval=[0.5, 2]).y

    assert_allclose(di.prepare(f, START, ops="value").value(POINT), f(POINT), rtol=1e-9)
    check(f, lambda x: np.stack([exact(x, 0.5), exact(x)], 1), 0.1)


def test_dense_output_events_and_steps():
    check(lambda x: solved(x, dense_output=True, **TIGHT).sol(x[0]), lambda x: exact(x, x[0]))
    check(lambda x: solved(x, vectorized=True, t_eval=[2], **TIGHT).y[:, 0], exact)

    def crossing(x):
        return optimize.brentq(lambda t: exact(x, t)[0].real, 0, 2, xtol=1e-14)

    check(
        lambda x: solved(x, events=lambda t, y: y[0].real, **TIGHT).y_events[0][0],
        lambda x: exact(x, crossing(x)),
    )
    check(lambda x: np.mean(np.sum(abs(solved(x, **TIGHT).y) ** 2, 0)), lambda x: 1.25 * x[1] ** 2)


def test_many_parameters_and_a_rate_that_is_not_analytic():
    def f(z):
        found = integrate.solve_ivp(lambda t, y: 1j * abs(y) ** 2 * y, (0, 1), z, **TIGHT)
        return mixed(found.y[:, -1])

    z = np.linspace(0.1, 1, 20) * np.exp(1j * np.arange(20))
    expected = central_differences(lambda z: mixed(z * np.exp(1j * abs(z) ** 2)), z)[0]
    assert_allclose(di.prepare(f, 0.9 * z).gradient(z), expected, rtol=1e-6)


def test_second_derivatives():
    found = di.hessian(lambda x: mixed(solved(x, **TIGHT).y[:, -1]), POINT)
    assert_allclose(found, di.hessian(lambda x: mixed(exact(x)), POINT), rtol=1e-6)


def test_integrals():
    def closed_form(x):
        return (np.exp(1j * x[0] * x[1]) - 1) / (1j * x[0])

    check(
        lambda x: integrate.quad(lambda t: np.exp(1j * x[0] * t), 0, x[1], complex_func=True)[0], closed_form
    )
    check(lambda x: integrate.quad_vec(lambda t: np.exp(1j * x[0] * t), 0, x[1])[0], closed_form)
    check(
        lambda x: integrate.quad_vec(lambda t: np.exp(1j * x[0] * t) * PSI, 0, x[1])[0],
        lambda x: closed_form(x) * PSI,
    )


@pytest.mark.filterwarnings("ignore::numpy.exceptions.ComplexWarning")
@pytest.mark.parametrize(
    "f",
    [
        lambda x: integrate.solve_ivp(lambda t, y: (x[0] + 1j) * y, (0, 1), [1.0]).y[0, -1],
        lambda x: integrate.quad(lambda t: np.exp(1j * x[0] * t), 0, 1)[0],
        lambda x: optimize.root(lambda z: z**2 + x[0], [0.1 + 1j], method="broyden1").x[0].imag,
    ],
)
def test_where_complex_numbers_are_refused(f):
    with pytest.raises(di.UntraceableError, match=r"with complex numbers.*real and the imaginary parts"):
        di.prepare(f, START)
