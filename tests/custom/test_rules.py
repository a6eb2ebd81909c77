"""`stop_gradient`, `custom_rule` and `differentiate_with`, inside a function on any backend."""

import math

import autograd.numpy as anp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.integrate import quad, solve_ivp
from scipy.optimize import brentq

import checker
import diffiface as di
import optional
from agreement import FIRST, SECOND, agrees, assert_right, refused, weighted

jnp = optional.library("jax.numpy")
torch = optional.library("torch")

DATA = np.linspace(1, 2, 6)


@pytest.fixture(params=[*checker.BACKENDS, "finite"])
def outer(request):
    return "finite" if request.param == "finite" else checker.make_backend(request.param)


def assert_gradient(f, expected, backend, *args):
    prep = di.prepare(f, FIRST, *args, backend=backend)
    found = prep.value_and_gradient(SECOND, *args), di.value_and_gradient(f, SECOND, *args, backend=backend)
    for y, gradient in found:
        assert_allclose(y, f(SECOND.copy(), *args), rtol=1e-12)
        assert_allclose(gradient, expected(SECOND), rtol=1e-7, atol=1e-8)


def test_stop_gradient(outer):
    def f(x):
        held = di.stop_gradient({"all": x, "parts": (x[0], "name")})
        y = x * held["all"] * held["parts"][0]
        held["all"][:] = 0  # it is a copy
        for k in range(3):
            y[k] *= di.stop_gradient(x[k])
        return y.sum() + x[1] * np.fft.fft(di.stop_gradient(x))[0].real

    assert_gradient(f, lambda x: x * x[0] * [*x[:3], 1, 1, 1] + np.eye(6)[1] * x.sum(), outer)


@pytest.mark.parametrize(("name", "library"), [("jax", jnp), ("torch", torch), ("autograd", anp)])
def test_stop_gradient_in_native_code(name, library):
    assert_allclose(di.gradient(lambda x: library.sum(x * di.stop_gradient(x)), FIRST, backend=name), FIRST)


# The rules are wrong on purpose, since only that shows that they are used.
RULES = {
    "jvp": {"jvp": lambda inputs, output, tangents: np.cumsum(tangents[0]) * inputs[0]},
    "vjp": {"vjp": lambda inputs, output, cotangent: (np.cumsum((cotangent * inputs[0])[::-1])[::-1],)},
    "compiled jvp": {"jvp": lambda inputs, output, t: np.frombuffer(t[0].cumsum().tobytes()) * inputs[0]},
}
RULES["both"] = RULES["jvp"] | RULES["vjp"]


@pytest.mark.parametrize("rules", RULES)
def test_a_rule_is_used(rules, outer):
    step = di.custom_rule(lambda a: np.array([quad(math.cos, 0, b)[0] for b in a]), **RULES[rules])
    assert_gradient(lambda x: step(2 * x) @ DATA, lambda x: 4 * np.tri(6).T @ (DATA * x), outer)


def _several(a, power, pair, data, *, scale):
    return {"product": scale * a**power * pair[0] * data, "rest": (pair[0] + pair[1].sum(), 7, None)}


def _several_jvp(inputs, output, tangents):
    (a, _, pair, _), (da, _, dpair, _) = inputs, tangents
    product = output["product"] * (inputs[1] * da / a + dpair[0] / pair[0])
    return {"product": product, "rest": (dpair[0] + dpair[1].sum(), None, None)}


def _several_vjp(inputs, output, cotangent):
    a, power, pair, _ = inputs
    weights, other = cotangent["product"] * output["product"], cotangent["rest"][0]
    return weights * power / a, None, (weights.sum() / pair[0] + other, np.full(2, other)), None


@pytest.mark.parametrize("rules", [{"jvp": _several_jvp}, {"vjp": _several_vjp}], ids=["jvp", "vjp"])
def test_several_inputs_outputs_and_settings(rules, outer):
    def using(step):
        def f(x, data):
            found = step(x[:3], 3, (x[3], x[4:]), data[:3], scale=2.0)
            return found["product"] * found["rest"][0] * found["rest"][1]

        return f

    agrees(using(di.custom_rule(_several, **rules)), outer, DATA, plain=using(_several))


def test_steps_in_a_loop_keep_their_own_closures(outer):
    def f(x):
        total = 0
        for k in range(1, 4):

            def power(t):
                return t**k  # noqa: B023

            total += di.differentiate_with(lambda b: quad(power, 0, b)[0], "finite")(x[k])
            total += di.custom_rule(lambda a: k * a, vjp=lambda i, o, c: (k * c,))(x[0])  # noqa: B023
        return total

    assert_gradient(f, lambda x: [6, x[1], x[2] ** 2, x[3] ** 3, 0, 0], outer)


def test_a_step_may_close_over_args_and_buffers():
    def f(x, t):
        weights, y = np.ones(6), np.zeros(1)
        y[0] = di.differentiate_with(lambda b: quad(lambda s: s * (t @ weights), 0, b)[0], "finite")(x[0])
        return y

    prep = di.prepare(weighted(f), FIRST, DATA)
    assert_right(prep.value_and_gradient, weighted(f), SECOND, DATA**2)


def test_a_step_that_writes_into_its_input(outer):
    def doubled(a):
        a *= 2
        return a

    step = di.differentiate_with(doubled, "tape")
    assert_gradient(lambda x: step(x) @ x, lambda x: 4 * x, outer)


def _area(p):
    return quad(lambda t: math.exp(-p[0] * t * t), 0, p[1])[0]


def _decay(rate, start):
    return solve_ivp(lambda t, y: -rate * y, (0, 1), start, "DOP853", rtol=1e-12, atol=1e-12).y[:, -1]


def _root(a):
    return brentq(lambda r: r**3 - a, 0, 3, xtol=1e-15)


def test_finite_differences_around_scipy(outer):
    area, decay, root = (di.differentiate_with(step, "finite") for step in (_area, _decay, _root))
    agrees(
        lambda x: decay(area(x[:2]), x[2:4]) * root(root(x[4]) + x[5]),
        outer,
        plain=lambda x: np.exp(-_area(x[:2])) * x[2:4] * np.cbrt(np.cbrt(x[4]) + x[5]),
        rtol=1e-6,
    )


def test_a_torch_module(outer):
    with torch.random.fork_rng():
        torch.manual_seed(0)
        module = torch.nn.Sequential(torch.nn.Linear(6, 2), torch.nn.Tanh()).double()
    weight, bias = (p.detach().numpy() for p in module.parameters())
    step = di.differentiate_with(module, "torch")

    def using(step):
        return lambda x, data: step(np.sin(x)) * step(data) * x[0]

    agrees(using(step), outer, DATA, plain=using(lambda a: np.tanh(weight @ a + bias)))
    assert all(p.grad is None for p in module.parameters())
    assert type(step(DATA)) is np.ndarray


@pytest.mark.parametrize(("name", "library"), [("jax", jnp), ("autograd", anp), ("torch", np), ("tape", np)])
def test_a_step_for_another_library(name, library, outer):
    def using(step):
        def f(x):
            for _ in range(2):
                x, total = step(x, DATA[:2], 2)
            return x * total

        return f

    def step(xp):
        return lambda a, data, power: (xp.sin(a * data), xp.sum(a**power))

    f, plain = weighted(using(di.differentiate_with(step(library), name))), weighted(using(step(np)))
    prep = di.prepare(f, FIRST[:2], backend=outer)  # 'finite' calls the step often for each entry
    assert_right(prep.value_and_gradient, plain, SECOND[:2])


def test_plain_calls():
    ruled = di.custom_rule(np.round, vjp=lambda inputs, output, cotangent: (cotangent,))
    assert_array_equal(ruled(DATA, decimals=1), np.round(DATA, 1))
    assert di.differentiate_with(_root, "finite")(8.0) == _root(8.0)
    assert di.differentiate_with(_root, "finite").__name__ == "_root"
    assert di.stop_gradient((1.5, "a")) == (1.5, "a")


def test_float32(outer):
    step = di.custom_rule(np.sin, vjp=lambda inputs, output, c: (c * np.cos(inputs[0].astype(float)),))
    gradient = di.gradient(lambda x: step(x).sum(), FIRST.astype(np.float32), backend=outer)
    assert gradient.dtype == np.float32
    assert_allclose(gradient, np.cos(FIRST), rtol=1e-3)


def test_a_step_s_exception_passes_through_at_later_calls(outer):
    root = di.differentiate_with(_root, "finite")

    def careful(a):
        try:
            return root(a)
        except ValueError:
            return 2 * a

    with pytest.raises(ValueError, match="different signs"):
        di.prepare(root, 1.0, backend=outer).gradient(-1.0)
    assert_allclose(di.prepare(careful, 1.0, backend=outer).gradient(-1.0), 2)


@pytest.mark.parametrize(
    ("rules", "words"),
    [
        ({"vjp": lambda inputs, output, cotangent: cotangent}, "must return a tuple"),
        ({"vjp": lambda inputs, output, cotangent: (cotangent[:2],)}, "returned shape"),
        ({"jvp": lambda inputs, output, tangents: tangents[0][:2]}, "returned shape"),
        ({"jvp": lambda inputs, output, tangents: (1, 2, 3)}, "returned shape"),
    ],
)
def test_bad_rules(rules, words, outer):
    with pytest.raises(di.InputError, match=words):
        di.prepare(lambda x: di.custom_rule(np.sin, **rules)(x).sum(), FIRST, backend=outer)


def test_bad_arguments():
    with pytest.raises(di.InputError, match="jvp="):
        di.custom_rule(np.sin)
    with pytest.raises(di.InputError, match="must be a function"):
        di.differentiate_with("finite", "finite")
    with pytest.raises(di.BackendError):
        di.differentiate_with(np.sin, "nonesuch")


def test_refusals():
    state = {}
    scaled = di.differentiate_with(lambda a, by=1: a * by * state.get("k", 1), "finite")

    def closed_over(x):
        return di.differentiate_with(lambda a: a * x[1], "finite")(x[0])  # here

    def by_keyword(x):
        return scaled(x[0], by=x[1])  # here

    def changing(x):
        state["k"] = 2
        y = scaled(x[0])  # here
        state["k"] = 3
        return y

    refused(closed_over, "positional argument")
    refused(by_keyword, "keyword")
    refused(changing, "another result")
    with pytest.raises(di.UntraceableError, match="returned a"):
        di.gradient(lambda x: di.differentiate_with(lambda a: object(), "finite")(x), 1.0)
