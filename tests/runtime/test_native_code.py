"""Code that is written for JAX, torch or autograd, and those libraries' arrays."""

import contextlib
import math
from concurrent.futures import ThreadPoolExecutor

import autograd.numpy as anp
import numpy as np
import pytest
from autograd.extend import defvjp, primitive
from autograd.tracer import trace_stack

import diffiface as di
import optional
from diffiface.protocol import Function

jax = optional.library("jax")
jnp = optional.library("jax.numpy")
torch = optional.library("torch")

NAMESPACES = {"jax": jnp, "torch": torch, "autograd": anp}
X = np.array([0.1, 0.7, 1.3])


@pytest.fixture(params=NAMESPACES)
def library(request):
    return request.param


def jax_array(a):
    with jax.enable_x64(True):
        return jnp.array(a)


ARRAYS = pytest.mark.parametrize("convert", [torch.tensor, jax_array], ids=["tensor", "jax_array"])


def close(found, expected, rtol=1e-13):
    np.testing.assert_allclose(np.asarray(found), expected, rtol=rtol)


def both_ways(f, x, *args, **options):
    """The gradient from a one-off call, and from a preparation that was made elsewhere."""
    yield di.gradient(f, x, *args, **options)
    yield di.prepare(f, x + 1, *args, **options).gradient(x, *args)


# On every library


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_native_code_finds_its_library(library, dtype):
    xp, x = NAMESPACES[library], X.astype(dtype)
    prep = di.prepare(lambda x, c: c * xp.mean(xp.sin(x)), x + 1, 1.0)
    y, g = prep.value_and_gradient(x, 3.0)
    assert prep.backend == library and type(y) is dtype and type(prep.value(x, 3.0)) is dtype
    assert type(g) is np.ndarray and g.dtype == dtype and g.flags.writeable
    close(g, np.cos(x), 10 * np.finfo(dtype).eps)
    assert not jax.config.jax_enable_x64 and torch.get_default_dtype() == torch.float32


def test_a_foreign_backend_names_the_right_one(library):
    xp = NAMESPACES[library]
    others = [name for name in ("tape", *NAMESPACES) if name != library]
    for backend in *others, di.backend(library, native=False):
        with pytest.raises(di.BackendError, match=rf"test_native_code\.py:\d+ .* backend='{library}'"):
            di.gradient(lambda x: xp.sum(xp.sin(x)), X, backend=backend)


def test_structures_args_and_aux(library):
    xp = NAMESPACES[library]

    def f(p, data, rows):
        z = data @ p["w"] + p["b"]
        return xp.sum(z[rows] ** 2), {"z": z, "data": data, "positive": z > 2, "name": p["name"]}

    p = {"w": X, "b": 0.5, "unused": np.ones(2), "name": "model"}
    data, rows = np.arange(6.0).reshape(2, 3), np.array([1, 1])
    prep = di.prepare(f, p, 0 * data, 0 * rows, has_aux=True)
    (y, aux), g = prep.value_and_gradient(p, data, rows)
    z = data @ X + 0.5
    close([y, g["b"], *g["w"], *aux["z"]], [2 * z[1] ** 2, 4 * z[1], *(4 * z[1] * data[1]), *z])
    assert g["unused"].tolist() == [0, 0] and aux["positive"].dtype == bool and aux["name"] == "model"
    assert not np.shares_memory(aux["data"], data)


def test_results_are_separate_and_awkward_inputs_work(library):
    xp = NAMESPACES[library]
    x = [np.broadcast_to(1.0, 3), X[::-1], X.astype(">f8"), X[:1][::-1]]
    g = di.gradient(lambda x: xp.sum(x[0] + x[1] + x[2] + x[3]), x)
    for part in g:
        assert part.flags.c_contiguous and part.strides == (8,)
        part += 1
    assert [part.tolist() for part in g] == [[2, 2, 2]] * 3 + [[4]]


def test_writing_into_inputs_changes_nothing(library):
    xp = NAMESPACES[library]

    def f(x, data):
        x *= 2
        data += 1
        return xp.sum(x * data)

    x, data = X.copy(), np.ones(3)
    prep = di.prepare(f, x, data, backend=di.backend(library, native=True))
    close([prep.value(x, data), *prep.gradient(x, data)], [4 * X.sum(), 4, 4, 4])
    assert x.tolist() == X.tolist() and data.tolist() == [1, 1, 1]


def test_branches_on_x_and_on_python_floats(library):
    xp = NAMESPACES[library]

    def f(x, c):
        y = xp.sum(x[x > 0.5] ** 2)
        return y * math.sqrt(c) if x[0] < 1 and isinstance(c, float) else -y

    for g in both_ways(f, X, 4.0):
        close(g, [0, 2.8, 5.2])


def test_the_functions_own_exception_passes_through(library):
    def f(x):
        NAMESPACES[library].sin(x)
        raise KeyError("mine")

    depth = trace_stack.top
    with pytest.raises(KeyError, match="mine"):
        di.gradient(f, X)
    assert trace_stack.top == depth


def test_vjp_of_several_outputs(library):
    x = X.astype(np.float32)
    function = Function([x], 1, 2, True, call=lambda x: (x**2, x.sum(), x > 1, "note"))
    g, *_, mask, note = di.backend(library).vjp(function)(x, np.array([1.0, 2.0, 3.0]), np.float64(10))
    close(g, 2 * X * [1, 2, 3] + 10, 1e-6)
    assert (g.dtype, mask.tolist(), note) == (np.float32, [False, False, True], "note")


def test_another_thread(library):
    xp = NAMESPACES[library]
    prep = di.prepare(lambda x: xp.sum(xp.sin(x)), X)
    with ThreadPoolExecutor(1) as pool:
        close(pool.submit(prep.gradient, X).result(), np.cos(X))


# The libraries' arrays


@ARRAYS
@pytest.mark.parametrize("backend", [None, "tape", "finite", *NAMESPACES])
def test_numpy_code_takes_and_gives_their_arrays(convert, backend):
    def f(x):
        return np.sum(np.sin(np.asarray(x) if backend == "finite" else x))

    x = convert(X)
    for y, g in (
        di.value_and_gradient(f, x, backend=backend),
        di.prepare(f, x, backend=backend).value_and_gradient(x),
    ):
        assert type(y) is type(g) is type(x) and y.dtype == g.dtype == x.dtype
        close([np.asarray(y), *np.asarray(g)], [np.sin(X).sum(), *np.cos(X)], 1e-8)


@ARRAYS
@pytest.mark.parametrize(
    ("f", "expected"),
    [
        (lambda x: np.sum(x), [1, 1, 1]),
        (lambda x: X @ x, X),
        (lambda x: (x * X).sum(), X),
        (lambda x: x.dot(X), X),
        (lambda x: x.sum() * x.size, [3, 3, 3]),
        (lambda x: x.copy()[0], [1, 0, 0]),
        (lambda x: x[::-1][0], [0, 0, 1]),
        (lambda x: x[[0, 0]].sum(), [2, 0, 0]),
        (lambda x: 3.0, [0, 0, 0]),
    ],
)
def test_signs_of_numpy_code(convert, f, expected):
    close(di.gradient(f, convert(X)), expected)


@ARRAYS
def test_numpy_code_whose_value_is_prepared_first(convert):
    prep = di.prepare(lambda x: np.sin(x).sum(), convert(X), ops=["value", "gradient"])
    close(prep.gradient(convert(X)), np.cos(X))


@pytest.mark.parametrize(("xp", "convert"), [(torch, torch.tensor), (jnp, jax_array)])
def test_native_code_takes_and_gives_its_arrays(xp, convert):
    x, data = convert(X), np.ones(3)
    prep = di.prepare(lambda x, data: (xp.sum(xp.sin(x) * data), data), x, data, has_aux=True)
    (y, aux), g = prep.value_and_gradient(x, data)
    data[:] = 0
    assert type(y) is type(g) is type(aux) is type(x) and g.dtype == x.dtype
    close([*np.asarray(g), *np.asarray(aux)], [*np.cos(X), 1, 1, 1])


@pytest.mark.parametrize(("xp", "convert"), [(torch, torch.tensor), (jnp, jax_array)])
def test_code_for_both_numpy_and_a_library_is_refused(xp, convert):
    for x in X, convert(X):
        with pytest.raises(di.BackendError, match="one of the two"):
            di.gradient(lambda x: np.cos(xp.sin(x)).sum(), x)
    prep = di.prepare(lambda x: xp.sum(x) if x[0] > 0 else np.cos(x).sum(), X)
    with pytest.raises(di.BackendError, match="one of the two"):
        prep.gradient(-X)


# JAX


@pytest.mark.parametrize(
    "f",
    [
        lambda x: jax.lax.mul(x, x).sum(),
        lambda x: jax.jit(lambda x: x @ x)(x),
        lambda x: jnp.asarray(x) @ x,
        lambda x: jnp.stack([x[0], x[1], x[2]]) @ x,
        lambda x: (x * x) @ jnp.ones(3),
        lambda x: jnp.ones(3) @ (x * x),
        lambda x: x.at[:].multiply(x, unique_indices=True).sum(),
        lambda x: jax.vmap(lambda a: a * a)(x).sum(),
    ],
)
def test_signs_of_jax_code(f):
    prep = di.prepare(f, X)
    assert prep.backend == "jax"
    close(prep.gradient(X), 2 * X)


@pytest.mark.parametrize(
    "use",
    [
        lambda x, n: jnp.sum(x[: n[0]]),
        lambda x, n: jnp.ones(n[0]) @ x[:2],
        lambda x, n: jnp.sum(x[np.unique(n) - 1]),
    ],
)
def test_jax_code_that_needs_the_values_of_args(use):
    for g in both_ways(use, X, np.array([2, 1])):
        close(g, [1, 1, 0])


def test_jax_code_is_not_traced_by_calls_but_afresh_by_each_preparation():
    calls, scale = [], 1.0

    def f(x):
        calls.append(1)
        return scale * jnp.sum(x)

    first = di.prepare(f, X, backend=di.backend("jax", native=True))
    calls.clear()
    assert first.gradient(X)[0] == 1 and not calls
    scale = 2.0
    assert di.prepare(f, X).gradient(X)[0] == 2


def test_float32_jax_code_draws_its_usual_random_numbers():
    def noise():
        return jax.random.normal(jax.random.key(0), (3,))

    close(di.gradient(lambda x: jnp.dot(x, noise()), X.astype(np.float32)), noise())


@pytest.mark.parametrize("size", [3, 100_000])
def test_the_users_own_jit_still_works_on_a_captured_array(size):
    data = np.random.default_rng(0).random(size)
    prep = di.prepare(lambda x: jnp.sum(x * data), np.ones(size))
    close(jax.jit(lambda x: x * data)(jnp.ones(size)), data, 1e-6)
    close(prep.gradient(np.ones(size)), data)


def test_an_array_that_the_users_jit_has_captured_is_exact_in_args():
    data = X.copy()
    own = jax.jit(lambda x: x * data)
    own(jnp.ones(3))
    for f in (lambda x, data: jnp.sum(x * data)), (lambda x, data: np.sum(x * data)):
        for g in both_ways(f, X, data, backend="jax"):
            close(g, X)


def test_captured_float32_under_float64_x_warns():
    rounded = jnp.asarray(X)
    with pytest.warns(UserWarning, match="captures float32"):
        di.gradient(lambda x: jnp.dot(x, rounded), X)


def test_jax_custom_rules_and_conventions_are_kept():
    doubled = jax.custom_vjp(lambda x: x)
    doubled.defvjp(lambda x: (x, None), lambda _, g: (2 * g,))
    for g in both_ways(lambda x: jnp.sum(jnp.abs(doubled(x))), np.zeros(1)):
        close(g, [2])


# Torch


@pytest.mark.parametrize(
    "f",
    [
        lambda x: torch.as_tensor(x) @ x,
        lambda x: x.pow(2).sum(),
        lambda x: (x * x).sum(dim=0),
        lambda x: (x * x) @ torch.ones(3, dtype=torch.float64),
        lambda x: torch.ones(3, dtype=torch.float64) @ (x * x),
        lambda x: torch.stack([x[0], x[1], x[2]]) @ x,
        lambda x: -2 * torch.distributions.Normal(0.0, 1.0).log_prob(x).sum(),
    ],
)
def test_signs_of_torch_code(f):
    pytest.importorskip("torch")
    prep = di.prepare(f, X)
    assert prep.backend == "torch"
    close(prep.gradient(X), 2 * X)


def test_a_module_and_the_users_grad():
    layer = torch.nn.Linear(3, 1, dtype=torch.float64)
    layer.weight.data[:] = torch.tensor(X)
    leaf = torch.ones(3, dtype=torch.float64, requires_grad=True)
    for x in np.ones(3), leaf, 2 * leaf:
        close(di.gradient(lambda x: layer(x)[0], x), X)
    assert leaf.grad is None and layer.weight.grad is None


@pytest.mark.parametrize("convert", [np.array, torch.tensor])
def test_torch_code_may_write_into_a_view_of_x(convert):
    def f(x):
        x[1:].mul_(2)
        return torch.sum(x)

    x = convert(X)
    for g in both_ways(f, x, backend=di.backend("torch", native=True)):
        close([*g, *x], [1, 2, 2, *X])


def test_an_old_style_function():
    class Sine(torch.autograd.Function):
        @staticmethod
        def forward(context, x):
            context.slope = torch.from_numpy(np.cos(x.detach().numpy()))
            return torch.from_numpy(np.sin(x.detach().numpy()))

        @staticmethod
        def backward(context, g):
            return g * context.slope

    for g in both_ways(lambda x: Sine.apply(x).sum(), X):
        close(g, np.cos(X))


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
@pytest.mark.parametrize("xp", [np, torch])
@pytest.mark.parametrize("convert", [np.array, torch.tensor])
def test_the_callers_grad_mode_does_not_matter(mode, xp, convert):
    with mode():
        x = convert(X)
        prep = di.prepare(lambda x, data: xp.sum(3 * xp.sin(x) * data), x, x, backend="torch")
    for context in mode, contextlib.nullcontext:
        with context():
            close(prep.gradient(x, x), 3 * np.cos(X) * X)
            assert torch.is_grad_enabled() == (context is not mode)


@pytest.mark.parametrize("convert", [np.array, torch.tensor])
@pytest.mark.parametrize(
    "f",
    [
        lambda x: torch.sum(x).item(),
        lambda x: torch.sum(x).detach(),
        lambda x: torch.tensor(torch.sum(x).item()) * torch.ones((), requires_grad=True),
    ],
)
def test_a_cut_graph_is_an_error(f, convert):
    with pytest.raises(di.UntraceableError, match=r"\.item\(\)"):
        di.gradient(f, convert(X))


# Autograd


def test_autograd_custom_rules_are_kept():
    step = primitive(lambda x: x * x)
    defvjp(step, lambda y, x: lambda g: 7 * g)
    for g in both_ways(lambda x: step(x + 1).sum(), X):
        close(g, [7, 7, 7])


def test_a_constant_branch_of_autograd_code():
    prep = di.prepare(lambda x: anp.sum(x) if x[0] > 0 else 1.0, X)
    y, g = prep.value_and_gradient(-X)
    assert (y, g.tolist()) == (1, [0, 0, 0])


def test_a_misshapen_derivative_from_autograd_is_refused():
    with pytest.raises(di.BackendError, match="shape"):
        di.gradient(lambda x: anp.sum(anp.where(np.ones((2, 3), bool), x, 0)), X)
