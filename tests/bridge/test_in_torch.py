"""A preparation in torch's autograd and under `torch.func`, against the same model written in torch."""

import pickle
import warnings
from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_allclose

import diffiface as di
import optional
from bridged import BATCH, W, X, energy, energy_in, field, field_in, guarded

torch, func, jnp = map(optional.library, ["torch", "torch.func", "jax.numpy"])

# Torch builds the rules of its forward mode, and `linearize`, with parts of itself that it warns against.
pytestmark = pytest.mark.filterwarnings("ignore:.*torch.jit.script", "ignore:Attempted to insert a get_attr")


def tensor(array, **options):
    return torch.tensor(np.array(array), **options)


def leaf(array, **options):
    return tensor(array, requires_grad=True, **options)


def summed(f):
    return lambda x, w: torch.cos(f(x, w)).sum()


def backward(loss, *inputs):
    inputs = list(map(leaf, inputs))
    loss(*inputs).backward()
    return [a.grad for a in inputs]


def on_duals(f, x, w):
    duals = torch.autograd.forward_ad
    with duals.dual_level():
        return tuple(duals.unpack_dual(f(duals.make_dual(x, w), w)))


BOTH = 0, 1
TRANSFORMS = {
    "call": lambda f, x, w: f(x, w),
    "backward": lambda f, x, w: backward(summed(f), X, W),
    "backward in args": lambda f, x, w: backward(lambda w: summed(f)(x, w), W),
    "double backward": lambda f, x, w: torch.autograd.functional.hessian(summed(f), (x, w)),
    "vectorised": lambda f, x, w: torch.autograd.functional.hessian(summed(f), (x, w), vectorize=True),
    "backward of vmap": lambda f, x, w: backward(
        lambda *a: func.vmap(summed(f), (1, None))(*a).prod(), BATCH.T, W
    ),
    "dual tensors": on_duals,
    "grad": lambda f, x, w: func.grad_and_value(summed(f), BOTH)(x, w),
    "jvp": lambda f, x, w: func.jvp(f, (x, w), (w, x)),
    "linearize": lambda f, x, w: func.linearize(lambda x: f(x, w), x)[1](w),
    "hessian": lambda f, x, w: func.hessian(f, BOTH)(x, w),
    "forward twice": lambda f, x, w: func.jacfwd(func.jacfwd(summed(f)), BOTH)(x, w),
    "forward twice in a graph": lambda f, x, w: func.jacfwd(func.jacfwd(f))(leaf(X), w),
    "forward thrice": lambda f, x, w: func.jacfwd(func.jacfwd(func.jacfwd(lambda x: f(x**2, x))))(x),
    "reverse twice": lambda f, x, w: func.jacrev(func.jacrev(summed(f), 1), BOTH)(x, w),
    "reverse over forward": lambda f, x, w: func.jacrev(func.jacfwd(summed(f)))(-x, w),
    "third order": lambda f, x, w: func.jacfwd(func.hessian(summed(f)))(x, w),
    "vmap of grad": lambda f, x, w: func.vmap(func.grad(summed(f), BOTH), (0, None))(tensor(BATCH), w),
    "grad of vmap": lambda f, x, w: func.grad(lambda w: func.vmap(f, (0, None))(tensor(BATCH), w).sum())(w),
    "vmap twice": lambda f, x, w: func.vmap(func.vmap(f, (0, None)), (None, 0))(
        tensor(BATCH), tensor(BATCH[:2])
    ),
}
MODELS = {"scalar": (energy, energy_in, "gradient"), "vector": (field, field_in, "value")}


@pytest.fixture(scope="module", params=MODELS)
def model(request):
    f, rewrite, ops = MODELS[request.param]
    return di.prepare(f, abs(X), W, ops=ops), rewrite(torch)


@pytest.mark.parametrize("name", TRANSFORMS)
def test_a_transformation_gives_what_it_does_for_torch_code(model, name):
    found, expected = (TRANSFORMS[name](f, tensor(X), tensor(W)) for f in model)
    torch.testing.assert_close(found, expected, rtol=1e-11, atol=1e-11)


def test_any_backend_passes_the_checks_of_torch(backend):
    prep, inputs = di.prepare(field, abs(X), W, ops="value", backend=backend), (leaf(X), leaf(W))
    assert torch.autograd.gradcheck(prep, inputs, check_forward_ad=True)
    assert torch.autograd.gradgradcheck(prep, inputs, check_fwd_over_rev=True)


def test_a_path_that_was_not_seen_before_is_right():
    assert_allclose(backward(di.prepare(guarded, X), -X)[0], -10 * X)


def test_nests_and_aux():
    def f(p, scale):
        return {"y": scale * p["a"] * p["b"][0], "root": np.sqrt(p["a"] - 1)}, (p["a"].argmax(), 2 * p["a"])

    prep = di.prepare(f, {"a": W + 1, "b": [1.0, 2.0]}, 1.0, ops="value", has_aux=True)
    a, b, scale = leaf(W), leaf(3.0), leaf(2.0)
    result, (largest, twice) = prep({"a": a, "b": [b, 5.0]}, scale)
    assert largest == 2 and not twice.requires_grad
    result["y"].sum().backward()
    assert (a.grad.tolist(), b.grad, scale.grad) == ([6, 6, 6], 12, 18)


def test_complex_numbers_keep_the_convention_of_torch():
    prep = di.prepare(lambda z: np.exp(z) * np.conj(z[0]), X + 1j, ops="value")
    found, expected = (
        backward(lambda z, f=f: abs(f(z) - 1).sum(), X + 1j * W)
        for f in (prep, lambda z: z.exp() * z[0].conj())
    )
    torch.testing.assert_close(found, expected)


def test_float32_inputs_give_float32_results_of_a_float64_computation():
    times = 1e9 + np.arange(3.0)
    prep, x = di.prepare(lambda x, t: (t - 1e9) * x**2, X, times, ops="value"), leaf(W, dtype=torch.float32)
    (y := prep(x, times)).sum().backward()
    assert y.dtype == x.grad.dtype == torch.float32
    assert (y.tolist(), x.grad.tolist()) == ([0, 4, 18], [0, 4, 12])


def test_results_and_numpy_data_may_be_changed_before_the_backward_pass(model):
    def loss(f, data):
        def changing(x):
            y = f(x, data) * 1 if torch.is_tensor(data) else f(x, data)
            y += 1
            if not torch.is_tensor(data):
                data[:] = 0
            return y.square().sum()

        return changing

    torch.testing.assert_close(backward(loss(model[0], W.copy()), X), backward(loss(model[1], tensor(W)), X))


@pytest.mark.filterwarnings("ignore:data has changed")
def test_captured_data_that_changes_before_the_backward_pass_is_an_error():
    data = W.copy()
    prep, x = di.prepare(lambda x: data * x, X, ops="value"), leaf(X)
    for data[0] in 5, 6:
        assert_allclose(backward(lambda x: prep(x).sum(), X)[0], data)
    y = prep(x).sum()
    data[0] = 7
    with pytest.raises(di.InputError, match="data has changed between two uses"):
        y.backward()


def test_a_function_that_keeps_its_state_is_not_recorded_again_and_again():
    class Simulator:
        calls, last, work = 0, None, np.zeros(3)

        def __call__(self, x):
            self.calls += 1
            if self.last is None or not np.array_equal(x, self.last):
                self.work[:] = np.sin(x)
                self.last, self.result = x.copy(), self.work**2
            return self.result

    prep = di.prepare(simulator := Simulator(), X, ops="value")
    for k, x in enumerate(np.linspace(X + 0.1, W, 10)):
        calls = simulator.calls
        assert_allclose(backward(lambda x: prep(x).sum(), x)[0], np.sin(2 * x))
        assert k < 4 or simulator.calls == calls


def test_a_result_may_have_a_shape_that_depends_on_x():
    prep = di.prepare(lambda x: x[x > 0] ** 2, X, ops="value")
    points = [leaf(X), leaf(-X), leaf(W)]
    sum(prep(x).sum() for x in points).backward()
    assert_allclose([x.grad for x in points], 2 * np.maximum([X, -X, W], 0))


def test_an_exception_and_a_wrong_form_reach_the_caller_as_they_are():
    def f(x):
        if x[0] < 0:
            raise ArithmeticError("negative")
        return x**2

    prep = di.prepare(f, X, ops="value")
    with pytest.raises(ArithmeticError, match="negative"):
        prep(leaf(-X))
    with pytest.raises(di.PrepMismatchError, match=r"x is float64 of shape \(4, 3\)"):
        prep(tensor(BATCH))
    assert_allclose(prep(tensor(W)), W**2)


@pytest.mark.parametrize(("on_tensors", "ops"), [(False, "gradient"), (True, "value")])
def test_torch_code_runs_in_torch_and_so_trains_what_it_captures(on_tensors, ops):
    weights, x = leaf(W), leaf(X, dtype=torch.float32)
    prep = di.prepare(lambda x: (weights * torch.sin(x)).sum(), tensor(X) if on_tensors else X, ops=ops)
    (y := prep(x)).backward()
    assert y.dtype == torch.float32
    assert_allclose([x.grad, weights.grad], [W * np.cos(X), np.sin(X)], rtol=1e-6)


def test_torch_code_with_a_branch_serves_under_vmap_unless_it_captures_parameters():
    weights = tensor(W)
    prep = di.prepare(lambda x: weights @ x**2 if x[0] > 0 else weights @ x, X)
    assert_allclose(func.vmap(func.grad(prep))(tensor(BATCH[:2])), [2 * W * X, W])
    weights.requires_grad_()
    with pytest.raises(RuntimeError, match="data-dependent control flow"):
        func.vmap(prep)(tensor(BATCH))


@pytest.mark.parametrize("name", ["tape", "torch"])
def test_the_first_call_may_be_inside_a_transformation(name):
    prep = pickle.loads(pickle.dumps(di.prepare(field, X, tensor(W), ops="value", backend=name)))
    for own in prep, di.prepare(field, X, tensor(W), ops="value", backend=name):
        torch.testing.assert_close(*[func.jacrev(f)(tensor(X), tensor(W)) for f in (own, field_in(torch))])


def test_an_operator_on_tensors_does_not_change_whose_code_it_is():
    prep = di.prepare(lambda x: x.std(), X)
    prep.gradient(tensor(X))
    assert_allclose(prep(tensor(X)), X.std())


@pytest.mark.filterwarnings("ignore:.* has changed")
def test_a_parameter_that_numpy_code_reaches_through_an_object_is_refused():
    own = SimpleNamespace(factor=1.0)
    prep = di.prepare(lambda x: (x * own.factor).sum(), X)
    own.factor = leaf(2.0)
    with pytest.raises(di.InputError, match=r"factor.* is traced by torch"):
        prep(leaf(X))


def test_a_tangent_decides_the_library():
    with torch.autograd.forward_ad.dual_level():
        w = torch.autograd.forward_ad.make_dual(tensor(W), tensor(X))
        y = di.prepare(np.dot, X, W)(jnp.ones(3), w)
        assert_allclose(torch.autograd.forward_ad.unpack_dual(y), [W.sum(), X.sum()], rtol=1e-6)


def test_native_code_that_draws_has_no_derivative():
    rng = np.random.default_rng(0)
    y = di.prepare(lambda x: jnp.sin(x) * rng.normal(size=3), X, ops="value")(leaf(X))
    with pytest.raises(di.UntraceableError, match="draws random numbers"):
        y.sum().backward()


def test_differences_stop_at_the_second_derivative():
    prep = di.prepare(np.sin, 1.0, backend="finite")
    with pytest.raises(di.BackendError, match="no derivatives beyond the second"):
        func.grad(func.grad(func.grad(prep)))(tensor(1.0))


def test_jax_code_serves_in_torch():
    found = backward(di.prepare(energy_in(jnp), X, W), X, W)
    torch.testing.assert_close(found, backward(energy_in(torch), X, W))


def test_a_function_that_was_prepared_on_tensors_is_still_numpy_code():
    prep = di.prepare(lambda x, w: energy(x, w) + x.sum(), tensor(X), tensor(W))
    expected = backward(lambda x, w: energy_in(torch)(x, w) + x.sum(), -X, W)
    torch.testing.assert_close(backward(prep, -X, W), expected)


def test_modes_without_a_graph(model):
    for mode in torch.no_grad, torch.inference_mode:
        with mode():
            torch.testing.assert_close(*[f(leaf(X), tensor(W)) for f in model])


def test_torch_compile_leaves_the_preparation_alone(model):
    compiled = torch.compile(summed(model[0]), backend="eager")
    with warnings.catch_warnings(action="ignore"):
        torch.testing.assert_close(backward(compiled, X, W), backward(summed(model[1]), X, W))


def test_value_stays_detached_and_warns_once_of_a_tensor_inside_a_graph():
    prep = di.prepare(energy, 2 * leaf(X), W)
    assert not prep.value(leaf(X), W).requires_grad
    with torch.no_grad():
        prep.value(2 * leaf(X), W)
    with pytest.warns(UserWarning, match=r"Call prep\(x, \*args\)") as caught:
        prep.value(X, 2 * leaf(W))
        assert not prep.value(2 * leaf(X), W).requires_grad
    assert len(caught) == 1 and caught[0].filename == __file__
