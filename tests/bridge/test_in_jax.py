"""A preparation under JAX's transformations, against the same model written in JAX."""

import dataclasses
import math

import numpy as np
import pytest
from numpy.testing import assert_allclose

import diffiface as di
import optional
from bridged import BATCH, W, X, energy, energy_in, field, field_in, guarded

jax, jnp, torch = map(optional.library, ["jax", "jax.numpy", "torch"])


@pytest.fixture(autouse=True)
def _double_precision():
    with jax.enable_x64(True):
        yield


def assert_same(found, expected, rtol=1e-11):
    assert jax.tree.structure(found) == jax.tree.structure(expected)
    for one, other in zip(jax.tree.leaves(found), jax.tree.leaves(expected)):
        assert isinstance(one, jax.Array) and (one.shape, one.dtype) == (other.shape, other.dtype)
        assert_allclose(one, other, rtol=rtol, atol=rtol)


def summed(f):
    return lambda x, w: jnp.sum(jnp.cos(f(x, w)))


def scanned(f):
    return lambda xs, w: jax.lax.scan(lambda s, x: (s + summed(f)(x + s, w), s), 0.0, xs)[0]


BOTH = 0, 1
TRANSFORMS = {
    "jit": lambda f: jax.jit(f)(X, W),
    "eager": lambda f: f(jnp.array(X), W),
    "grad": lambda f: jax.value_and_grad(summed(f), BOTH)(X, W),
    "grad in args": lambda f: jax.jit(jax.grad(lambda w: summed(f)(X, w)))(W),
    "grad of jit": lambda f: jax.grad(jax.jit(summed(f)))(-X, W),
    "jvp": lambda f: jax.jit(lambda x: jax.jvp(f, (x, W), (W, x)))(X),
    "linearize": lambda f: jax.linearize(lambda x: f(x, W), X)[1](W),
    "hessian": lambda f: jax.jit(jax.hessian(f, BOTH))(X, W),
    "forward twice": lambda f: jax.jacfwd(jax.jacfwd(summed(f)), BOTH)(X, W),
    "reverse twice": lambda f: jax.jacrev(jax.jacrev(summed(f), 1), BOTH)(X, W),
    "reverse over forward": lambda f: jax.jit(jax.jacrev(jax.jacfwd(summed(f))))(-X, W),
    "third order": lambda f: jax.jit(jax.jacrev(jax.hessian(summed(f))))(X, W),
    "vmap of grad": lambda f: jax.jit(jax.vmap(jax.grad(summed(f), BOTH), (0, None)))(BATCH, W),
    "grad of vmap": lambda f: jax.grad(lambda x, w: jax.vmap(f, (1, None))(x, w).sum(), BOTH)(BATCH.T, W),
    "vmap twice": lambda f: jax.jit(jax.vmap(jax.vmap(f, (0, None)), (None, 0)))(BATCH, BATCH[:2]),
    "empty batch": lambda f: jax.jit(jax.vmap(lambda x: f(x, W)))(BATCH[:0]),
    "grad of scan": lambda f: jax.grad(scanned(f), BOTH)(BATCH, W),
    "hessian of scan": lambda f: jax.jit(jax.hessian(scanned(f), 1))(BATCH, W),
    "checkpoint": lambda f: jax.jit(jax.grad(jax.checkpoint(summed(f))))(X, W),
}
MODELS = {"scalar": (energy, energy_in, "gradient"), "vector": (field, field_in, "value")}


@pytest.fixture(scope="module")
def prepared():
    made = {}

    def prepare(model, backend="tape"):
        f, rewrite, ops = MODELS[model]
        if (model, backend) not in made:
            made[model, backend] = di.prepare(f, abs(X), W, ops=ops, backend=backend)
        return made[model, backend], rewrite(jnp)

    return prepare


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize("name", TRANSFORMS)
def test_a_transformation_gives_what_it_does_for_jax_code(prepared, model, name):
    prep, rewritten = prepared(model)
    assert_same(TRANSFORMS[name](prep), TRANSFORMS[name](rewritten))


@pytest.mark.parametrize("name", ["jax", "torch", "autograd", "finite"])
def test_any_backend_serves_to_second_order(prepared, name):
    def derivatives(f):
        return jax.jit(lambda x: (jax.hessian(summed(f), BOTH)(x, W), jax.jacfwd(jax.jacfwd(f))(x, W)))(X)

    prep, rewritten = prepared("vector", name)
    assert_same(derivatives(prep), derivatives(rewritten), 1e-4 if name == "finite" else 1e-11)


def test_a_path_that_was_not_seen_before_is_right(backend):
    prep, signs = di.prepare(guarded, X, backend=backend), np.array([1, -1, -1, 1, -1, -1, 1])
    found = jax.jit(lambda xs: jax.lax.map(jax.grad(prep), xs))(signs[:, None] * X)
    assert_allclose(found, np.where(signs > 0, 8, -10)[:, None] * X)


def test_a_call_on_numpy_arrays_is_a_constant_of_a_jitted_function(backend):
    prep = di.prepare(energy, X, W, backend=backend)
    assert_allclose(jax.jit(lambda scale: scale * prep(-X, W))(2.0), 2 * energy(-X, W))
    with pytest.raises(TypeError, match=r"call a preparation itself: prep\(x, \*args\)"):
        jax.jit(prep.value)(X, W)


@dataclasses.dataclass
class Decay:
    size: np.ndarray
    rate: float
    name: str


def test_x_args_and_results_may_be_nests():
    def f(p, data, scale, power):
        curve = p["size"] * np.exp(-p["rates"][0] * data.size) + p["rates"][1] * data.rate
        return {"curve": scale * curve**power, "parts": (curve[0], curve[1:]), "name": data.name}

    def use(g):
        def loss(p, scale, rate):
            y = g(p, Decay(W, rate, "a"), scale, 2)
            assert y["name"] == "a"
            return y["curve"].sum() * y["parts"][0]

        return jax.jit(jax.value_and_grad(loss, (0, 1, 2)))({"size": 2.0, "rates": [0.3, 0.5]}, 1.5, 0.7)

    def rewritten(p, data, scale, power):
        curve = p["size"] * jnp.exp(-p["rates"][0] * data.size) + p["rates"][1] * data.rate
        return {"curve": scale * curve**power, "parts": (curve[0], curve[1:]), "name": data.name}

    prep = di.prepare(f, {"size": 1.0, "rates": [1.0, 1.0]}, Decay(W, 1.0, "a"), 1.0, 2, ops="jacobian")
    assert_same(use(prep), use(rewritten))


def test_a_dict_keeps_the_order_that_was_prepared():
    prep = di.prepare(lambda p: np.array(list(p.values())) @ W[:2], {"b": 1.0, "a": 1.0})
    assert jax.jit(prep)({"b": 10.0, "a": 1.0}) == 12


def test_aux_comes_along_as_a_constant():
    prep = di.prepare(lambda x: (x @ x, {"twice": 2 * x, "largest": x.argmax(), "n": 3}), X, has_aux=True)
    (y, aux), gradient = jax.jit(jax.value_and_grad(prep, has_aux=True))(W)
    assert (y, aux["largest"], aux["n"]) == (14, 2, 3)
    assert_allclose([gradient, aux["twice"]], [2 * W, 2 * W])
    assert not jax.grad(lambda x: prep(x)[1]["twice"].sum())(W).any()


def test_an_output_that_is_not_used_spoils_nothing():
    prep = di.prepare(lambda x: {"root": np.sqrt(x), "square": x**2}, W, ops="value")
    assert_allclose(jax.grad(lambda x: prep(x)["square"].sum())(W - 1), 2 * (W - 1))


def test_complex_numbers_keep_the_convention_of_jax():
    z = X + 1j * W

    def f(z, c, xp=np):
        return xp.exp(c * z) * xp.conj(z[0])

    def use(g):
        return jax.jit(jax.value_and_grad(lambda z, c: jnp.abs(g(z, c) - 1).sum(), BOTH))(z, 0.2 - 0.1j)

    assert_same(use(di.prepare(f, z, 1j, ops="value")), use(lambda z, c: f(z, c, jnp)))


def test_a_setting_that_jit_has_traced_is_still_an_int_or_a_bool():
    def f(p, digits, is_on):
        assert isinstance(digits, int)
        return np.sum(p["w"] ** p["degree"]) * (1e20 / 10**digits + 2**-digits) * (is_on + is_on or 1)

    prep = di.prepare(f, {"w": W, "degree": 2}, 20, True)
    for degree, digits, is_on in (2, 20, True), (3, 21, False), (3, 1, True):
        given = {"w": W, "degree": degree}, digits, is_on
        assert_allclose(jax.jit(prep)(*given), f(*given))
        found = jax.jit(jax.grad(prep, allow_int=True))(*given)["w"]
        assert_allclose(found, di.gradient(f, *given)["w"])


def test_a_static_setting_may_change_the_shape():
    head = di.prepare(lambda x, n: x[:n] ** 2, W, 2, ops="value")
    assert_allclose(jax.jit(head, static_argnums=1)(W, 1), [1])


def test_python_floats_and_integer_arrays_may_be_x():
    prep = di.prepare(lambda x, a: a * x**3, 1.0, 1.0)
    assert jax.grad(prep, BOTH)(2.0, 0.5) == (6, 8)
    assert jax.jvp(prep, (2.0, 0.5), (1.0, 1.0)) == (4, 14)
    assert jax.hessian(prep)(2.0, 0.5) == 6
    assert_allclose(jax.jit(jax.vmap(prep, (0, None)))(jnp.arange(3), 1.0), [0, 1, 8])


class Scale:
    def __init__(self, factor):
        self.factor = factor

    def __call__(self, x):
        return np.sum(x * self.factor)


@pytest.mark.filterwarnings("ignore:.* has changed")
def test_a_tracer_that_the_function_reaches_through_an_object_is_refused():
    in_args, captured = di.prepare(lambda x, scale: scale(x), W, Scale(1.0)), di.prepare(own := Scale(1.0), W)

    def after_a_store(factor):
        own.factor = factor
        return captured(jnp.ones(3))

    for loss in lambda factor: in_args(jnp.ones(3), Scale(factor)), after_a_store:
        with pytest.raises(di.InputError, match=r"factor.* is traced by jax"):
            jax.jit(jax.grad(loss))(2.0)


@pytest.mark.filterwarnings("ignore:.* has changed")
@pytest.mark.parametrize("calls_again", [False, True])
def test_an_object_cannot_change_after_a_traced_call(calls_again):
    prep = di.prepare(lambda x, scale: scale(x), W, Scale(1.0))

    def total(x):
        first = prep(x, scale := Scale(2.0))
        scale.factor = 10.0
        return first + prep(x, scale) if calls_again else first

    with pytest.raises(di.InputError, match=r"args\[0\].factor has changed between two uses"):
        jax.jit(total)(W)


def test_only_the_derivative_can_be_transposed():
    prep = di.prepare(np.cumsum, X, ops="value")
    assert_allclose(jax.linear_transpose(jax.linearize(prep, X)[1], X)(W)[0], [6, 5, 3])
    with pytest.raises(di.InputError, match="cannot know that it is linear"):
        jax.linear_transpose(prep, X)(W)


def test_without_strict_another_shape_is_prepared():
    prep = di.prepare(lambda x: np.cumsum(x**2), X, ops="value", strict=False)
    assert_allclose(jax.jit(prep)(np.arange(5.0)), [0, 1, 5, 14, 30])


def test_float32_inputs_give_float32_results_of_a_float64_computation():
    times = 1e9 + np.arange(3.0)  # which float32 could not tell apart
    prep = di.prepare(lambda x, t, start: np.sum((t - start) * x**2), X, times, 1e9)
    for mode in False, True:
        with jax.enable_x64(mode):
            x = jnp.array(W, "float32")
            use = jax.value_and_grad(lambda x: prep(x, times, 1e9 - 1))
            for y, gradient in use(x), jax.jit(use)(x):
                assert y.dtype == gradient.dtype == "float32"
                assert (y, list(gradient)) == (36, [2, 8, 18])


def test_float64_inputs_lose_nothing_to_a_float32_preparation():
    prep = di.prepare(lambda x: np.sum(np.sin(x)), X.astype("float32"))
    assert_same(jax.jit(jax.grad(prep))(X), jnp.cos(X), 1e-15)


def test_subnormal_numbers_count_as_they_do_in_numpy():
    def f(x):
        return np.log(np.exp(x) * 1e-10)

    assert_allclose(jax.jit(di.prepare(f, 0.0))(-700.0), f(-700.0))


def test_a_tensor_in_args_is_data():
    prep = di.prepare(energy, X, W)
    assert_same(jax.grad(prep)(X, torch.tensor(W)), jax.grad(energy_in(jnp))(X, W))
    with pytest.raises(di.InputError, match=r"x is traced by jax and args\[0\] by torch"):
        jax.grad(prep)(X, torch.tensor(W, requires_grad=True))


def test_jax_code_runs_in_jax_unless_it_needs_values():
    smooth = di.prepare(energy_in(jnp), X, W)
    assert "diffiface" not in str(jax.make_jaxpr(smooth)(X, W))
    assert_same(jax.hessian(smooth, BOTH)(X, W), jax.hessian(energy_in(jnp), BOTH)(X, W))
    branching = di.prepare(lambda x: jnp.sum(x**3) if x[0] > 0 else jnp.sum(x**2), X)
    assert_allclose(jax.jit(jax.vmap(jax.grad(branching)))(BATCH[:2]), [3 * X**2, -2 * X])


def test_torch_code_serves_in_jax():
    for example in X, torch.tensor(X):
        prep = di.prepare(lambda x, w: (torch.sin(x) * w).std(), example, W)
        assert_same(
            *[jax.jit(jax.hessian(f, BOTH))(X, W) for f in (prep, lambda x, w: (jnp.sin(x) * w).std(ddof=1))]
        )


def test_a_function_that_was_prepared_on_jax_arrays_is_still_numpy_code():
    prep = di.prepare(energy, jnp.array(X), jnp.array(W))
    assert_same(jax.jit(jax.grad(prep))(-X, W), jax.grad(energy_in(jnp))(-X, W))


def test_a_slope_that_the_values_contradict_is_mended_in_a_compiled_loop():
    prep = di.prepare(lambda x: 1.0 if x == 0 else math.expm1(x) / x, 1.0)
    found = jax.jit(jax.vmap(jax.grad(prep)))(np.tile([1.0, 0.0], 20))
    assert_allclose(found, np.tile([1, 0.5], 20), rtol=1e-6)


@pytest.mark.parametrize(
    ("x", "w", "message"),
    [
        ({"a": np.ones(4)}, W, r"x\['a'\] is float64 of shape \(4,\), but .* shape \(3,\)"),
        ({"b": X}, W, r"x is dict of \['b'\], but .* \['a'\]"),
        ({"a": X}, W[None], r"args\[0\] is float64 of shape \(1, 3\)"),
        ({"a": X + 1j}, W, r"x\['a'\] is complex128"),
        ({"a": X}, W.astype("float16"), r"args\[0\] has dtype float16"),
    ],
)
def test_a_wrong_form_is_an_error_when_jax_traces(x, w, message):
    prep = di.prepare(lambda p, w: p["a"] @ w, {"a": X}, W)
    with pytest.raises(di.InputError, match=message):
        jax.make_jaxpr(prep)(x, w)


def test_a_result_whose_shape_depends_on_x_serves_only_uncompiled():
    prep = di.prepare(lambda x: x[x > 0] ** 2, X, ops="value")
    assert_allclose(jax.grad(lambda x: prep(x).sum())(-X), [0, 1.4, 0])
    assert_allclose(jax.jit(prep)(X), X[::2] ** 2)
    with pytest.raises(Exception, match=r"result is real of shape \(3,\), but at another it was .*\(2,\)"):
        jax.jit(prep)(W).block_until_ready()


def test_random_draws_are_refused():
    rng = np.random.default_rng(0)
    with pytest.warns(UserWarning, match="draws from"):
        prep = di.prepare(lambda x: x * rng.normal(), 0 * X, ops="value")
        for use in jax.jit(prep), jax.jacrev(prep):
            with pytest.raises(di.UntraceableError, match="draws random numbers"):
                use(X)


def test_an_argument_that_cannot_be_differentiated_is_refused_by_name():
    from scipy.special import struve

    prep = di.prepare(lambda x, w: x @ struve(0, w), X, W)
    assert_allclose(jax.jit(jax.grad(prep))(X, 2 * W), struve(0, 2 * W))
    with pytest.raises(di.UntraceableError, match="calls struve"):
        jax.jit(jax.grad(prep, 1))(X, W)
