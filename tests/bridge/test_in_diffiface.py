"""A preparation as a function on NumPy's arrays, inside other recordings, in autograd and in the adapters."""

import pickle
from types import SimpleNamespace

import autograd
import autograd.numpy as anp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, special

import diffiface as di
import optional
from bridged import W, X, energy, energy_in, field, field_in
from diffiface.integrate import solve_ivp
from diffiface.optimize import ConstrainedProblem, Objective, curve_fit, least_squares, minimize, root

torch, jnp = map(optional.library, ["torch", "jax.numpy"])

TIMES = np.linspace(0, 2, 8)


def test_on_numpy_arrays_it_is_the_value():
    prep = di.prepare(field, X, W, ops="value")
    assert type(prep(-X, W)) is np.ndarray
    assert_allclose(prep(list(-X), W), field(-X, W))
    narrow = prep(X.astype("float32"), W)
    assert narrow.dtype == "float32"
    assert_allclose(narrow, field(X, W), rtol=1e-6)
    with pytest.raises(di.PrepMismatchError, match=r"args\[0\] is float64 of shape \(2,\)"):
        prep(X, W[:2])


def test_inside_a_recording_it_is_differentiated_in_x_and_args(backend):
    prep = di.prepare(energy, X, W, backend=backend)

    def outer(f):
        return lambda p: f([p[0], 2 * p[1], 1.0], p**2) ** 2

    found = di.prepare(outer(prep), X, ops="hessian").hessian(-X)
    assert_allclose(found, autograd.hessian(outer(lambda x, w: energy_in(anp)(anp.array(x), w)))(-X))


def test_it_may_stand_in_a_branch_in_a_loop_that_is_recorded_once():
    def step(state, rate):
        state *= rate  # which must not reach the caller's array
        return np.sin(state)

    def outer(step):
        def f(x):
            state, total = x.copy(), 0.0
            for t in np.linspace(0, 1, 300):
                if t < x[0]:
                    total += state[0]
                    state = state + 0.01 * step(state, x[1] * t)
            return total + state.sum()

        return f

    prep = di.prepare(outer(di.prepare(step, X, 1.0, ops="value")), X)
    assert "recorded once" in prep.explain()
    assert_allclose(prep.gradient(2 * X), di.gradient(outer(lambda y, r: np.sin(y * r)), 2 * X))


def test_a_recording_watches_what_the_inner_function_captures():
    class Weighted:
        weights = W.copy()

        def __call__(self, x):
            return self.weights @ x

    inner = di.prepare(weighted := Weighted(), X)
    outer = di.prepare(lambda x: inner(x**2), X)
    weighted.weights = -W
    with pytest.warns(UserWarning, match="has changed"):
        assert_allclose(outer.gradient(X), -2 * W * X)


def test_a_recording_watches_the_objects_that_it_passes_in_args():
    settings = SimpleNamespace(scale=2.0, power=2)
    inner = di.prepare(lambda x, own: own.scale * np.sum(x**own.power), X, settings)
    outer = di.prepare(lambda x: inner(x, settings), X)
    settings.scale = 3.0
    with pytest.warns(UserWarning, match="settings.scale has changed"):
        assert_allclose(outer.gradient(X), 6 * X)


@pytest.mark.parametrize("library", ["torch", "jax", "finite"])
def test_a_function_that_cannot_be_recorded_is_one_step(library):
    f = {
        "torch": lambda x: torch.sin(x),
        "jax": lambda x: jnp.sin(x),
        "finite": lambda x: special.sindg(np.degrees(x)),
    }
    prep = di.prepare(f[library], X, ops="value", backend=library)

    def outer(x):
        y = np.zeros(3)
        y[:] = prep(2 * x)
        return y.sum()

    assert_allclose(di.prepare(outer, X).gradient(W), 2 * np.cos(2 * W), rtol=1e-7)


@pytest.mark.parametrize("library", ["torch", "jax"])
def test_it_serves_inside_native_code_that_diffiface_differentiates(library):
    prep, xp = di.prepare(field, X, W, ops="value"), {"torch": torch, "jax": jnp}[library]
    found = di.prepare(lambda x: xp.sum(xp.cos(prep(x, W))), X, ops="hessian").hessian(-X)
    assert_allclose(found, di.hessian(lambda x: np.sum(np.cos(field(x, W))), -X))


@pytest.mark.parametrize("outer", ["tape", "finite"])
def test_aux_and_stopped_values_are_constants(outer):
    prep = di.prepare(lambda x: (x @ di.stop_gradient(x), 2 * x), X, has_aux=True)
    assert_allclose(di.gradient(lambda x: prep(x)[0] + prep(x)[1].sum(), W, backend=outer), W)


def test_a_wrong_form_is_an_error_inside_a_recording():
    prep = di.prepare(np.sum, X)
    with pytest.raises(di.PrepMismatchError, match=r"x is float64 of shape \(2,\)"):
        di.gradient(lambda x: prep(x[:2]), X)


@pytest.mark.parametrize(("f", "rewrite"), [(energy, energy_in), (field, field_in)])
def test_autograd_differentiates_it_twice(f, rewrite):
    def hessian(g):
        return autograd.hessian(lambda p: anp.sum(anp.cos(g(p[:3], p[3:]))))(np.append(-X, W))

    assert_allclose(hessian(di.prepare(f, X, W, ops="value")), hessian(rewrite(anp)))


def test_autograd_may_pass_a_nest():
    prep = di.prepare(lambda p: p["a"] @ X * p["b"][0] * p["b"][1], {"a": X, "b": (1.0, 1.0)})
    found = autograd.grad(prep)({"a": W, "b": (2.0, 3.0)})
    assert_allclose([*found["a"], *found["b"]], [*6 * X, 3 * W @ X, 2 * W @ X])


def test_keys_that_are_printed_alike_are_refused():
    x = {float("nan"): X, float("nan"): W}
    with pytest.raises(di.InputError, match="printed alike"):
        autograd.grad(di.prepare(lambda p: np.dot(*p.values()), x))(x)


def test_a_preparation_that_has_been_called_is_pickled_as_any_other():
    prep = di.prepare(energy, X, W)
    expected = autograd.grad(prep)(X, W)
    assert_allclose(autograd.grad(pickle.loads(pickle.dumps(prep)))(X, W), expected)


def test_a_failed_check_has_the_derivatives_recorded_again(tmp_path):
    path = tmp_path / "factor"
    path.write_text("2")
    prep = di.prepare(lambda x: float(path.read_text()) * x**2, 1.0, ops="value")
    assert autograd.grad(prep)(3.0) == 12
    path.write_text("5")
    with pytest.raises(di.PrepMismatchError):
        prep.check(1.0)
    assert autograd.grad(prep)(3.0) == 30


def misfit(x, w):
    return np.sum((x - w) ** 2), "aux"


def curve(t, size, rate):
    return size * np.exp(-rate * t)


def test_the_optimisers_take_it_with_its_backend_and_without_its_aux(backend):
    prep = di.prepare(misfit, X, W, backend=backend, has_aux=True)
    assert_allclose(minimize(prep, X, (W,), "trust-exact").x, W)
    objective = Objective(prep, X, (W,))
    assert objective._model.prep("gradient", X, (W,)).backend == backend.name
    assert_allclose(objective.jac(X), 2 * (X - W))
    assert_allclose(ConstrainedProblem(prep, X, (W,)).gradient(X), 2 * (X - W))


def test_aux_may_be_the_derivative_for_a_solver():
    prep = di.prepare(lambda x: (np.sum((x - W) ** 2), 2 * (x - W)), X, has_aux=True)
    assert_allclose(minimize(prep, X, jac=True).x, W)


def test_the_solvers_take_it():
    cubes = di.prepare(lambda x, w: x**3 - w, W, W, ops="jacobian")
    for solve in least_squares, root:
        assert_allclose(solve(cubes, W, args=(W,)).x, np.cbrt(W))
    assert_allclose(di.gradient(lambda w: root(cubes, W, (w,)).x.sum(), W), W ** (-2 / 3) / 3)
    prep = di.prepare(curve, TIMES, 1.0, 1.0, ops="value")
    assert_allclose(curve_fit(prep, TIMES, curve(TIMES, 2, 0.7))[0], [2, 0.7])
    assert_allclose(optimize.curve_fit(prep, TIMES, curve(TIMES, 2, 0.7), [1, 1])[0], [2, 0.7])
    rate = di.prepare(lambda t, y: -t * y, 0.0, X, ops="value")
    assert_allclose(solve_ivp(rate, (0, 1), X, "Radau", rtol=1e-8).y[:, -1], X * np.exp(-0.5), rtol=1e-5)


def test_it_may_be_a_constraint():
    circle = optimize.NonlinearConstraint(di.prepare(lambda x: x @ x, X), 1, 1)
    assert_allclose(minimize(lambda x: -W @ x, X, constraints=circle, tol=1e-10).x, W / 14**0.5, rtol=1e-5)
