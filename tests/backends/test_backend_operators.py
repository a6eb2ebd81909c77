"""Forward mode, second order, batches and nesting on the backends that wrap a library, and on differences."""

import itertools

import autograd
import autograd.numpy as anp
import numpy as np
import pytest
import scipy.special
from autograd.extend import defjvp, defvjp, primitive

import diffiface as di
import optional
from diffiface.backend_kit.lowering import Table
from diffiface.ir.core import Program, constant, placeholder
from diffiface.ir.primitives import elementwise as e
from diffiface.ir.primitives import reductions as r
from diffiface.ir.primitives.structure import broadcast_to
from diffiface.protocol import Function
from diffiface.trees import foreign

jax = optional.library("jax")
jnp = optional.library("jax.numpy")
torch = optional.library("torch")

MODULES = {"jax": jnp, "torch": torch, "autograd": anp, "finite": np}
LIBRARIES = ["jax", "torch", "autograd"]
KINDS = [(name, kind) for name in LIBRARIES for kind in ("native", "recorded", "no rows")]
KINDS += [("finite", "native")]
X, V, SEEDS = (
    np.array([0.3, 0.7, 1.1]),
    np.array([1.0, -2.0, 0.5]),
    np.random.default_rng(0).normal(size=(4, 3)),
)
DTYPES = pytest.mark.parametrize("dtype", [np.float64, np.float32])


def native(f, *examples, n_x=1, y=None, reused=True, **options):
    """`f` returns one array, which is shaped like `y`, or else like x."""
    y = examples[0] if y is None else y
    forms = [(tuple(y.shape), foreign.dtype_of(y))]
    return Function(examples, n_x, 1, reused, call=lambda *a: (f(*a), "note"), y_forms=forms, **options)


class Problem:
    """One formula on one backend, as a program or as native code."""

    def __init__(self, name, kind):
        self.backend, self.kind = di.backend(name), kind
        self.sin = MODULES[name].sin if kind == "native" else e.sin
        self.sum = MODULES[name].sum if kind == "native" else r.sum_
        self.spread = (lambda a: a) if kind == "native" else lambda a: broadcast_to(a, X.shape)
        if kind == "no rows":
            self.backend.table = Table({}, {})

    def function(self, f, *examples, n_x=1, y=None, reused=True):
        if self.kind == "native":
            return native(f, *examples, n_x=n_x, y=y, reused=reused)
        inputs = tuple(placeholder(a.shape, a.dtype) for a in examples)
        y = f(*inputs)
        return Function(examples, n_x, 1, reused, Program(inputs, (y,)), y_forms=[(y.shape, y.dtype)])

    def check(self, found, *expected, dtype=np.float64):
        if self.kind == "native" and isinstance(found[-1], str):
            *found, _ = found
        digits = 0.4 if self.backend.name == "finite" else 0.85
        tolerance = 5 * np.finfo(dtype).eps ** digits
        for a, b in zip(found, expected, strict=True):
            assert (a.shape, a.dtype) == (np.shape(b), dtype)
            assert a.flags.c_contiguous and a.flags.writeable if a.ndim else isinstance(a, np.generic)
            np.testing.assert_allclose(a, b, rtol=tolerance, atol=tolerance)


@pytest.fixture(params=KINDS, ids=" ".join)
def p(request):
    return Problem(*request.param)


@DTYPES
def test_first_order(p, dtype):
    reused = dtype is np.float64 or p.backend.name == "jax"
    x, a, seeds = X.astype(dtype), V.astype(dtype), SEEDS.astype(dtype)
    function = p.function(lambda x, a: p.sin(x) * a / x + p.spread(p.sum(x)), 2 * x, a, reused=reused)
    y = np.sin(X) * V / X + X.sum()
    jacobian = np.diag(V * (np.cos(X) / X - np.sin(X) / X**2)) + 1
    p.check(p.backend.jvp(function)(x, a, seeds[0]), jacobian @ SEEDS[0], y, dtype=dtype)
    p.check(p.backend.batched(function, "jvp", 4)(x, a, seeds), SEEDS @ jacobian.T, y, dtype=dtype)
    p.check(p.backend.batched(function, "vjp", 4)(x, a, seeds), SEEDS @ jacobian, y, dtype=dtype)
    push, pull, *outputs = p.backend.linearize(function, False)(x, a)
    np.testing.assert_array_equal(x, X.astype(dtype))
    x[:] = a[:] = 9
    p.check(outputs, y, dtype=dtype)
    p.check(push(seeds), SEEDS @ jacobian.T, dtype=dtype)
    p.check(pull(seeds[:1]), SEEDS[:1] @ jacobian, dtype=dtype)


@DTYPES
def test_second_order(p, dtype):
    reused = dtype is np.float64 or p.backend.name == "jax"
    x, s, seeds = X.astype(dtype), dtype(2), SEEDS.astype(dtype)
    function = p.function(lambda x, s: p.sum(p.sin(x)) / s, x, s, n_x=2, y=s, reused=reused)
    total = np.sin(X).sum()
    rest = np.cos(X) / 2, -total / 4, total / 2
    mixed = -np.cos(X) / 4
    products = -np.sin(X) / 2 * SEEDS + np.outer(SEEDS[:, 0], mixed), SEEDS @ mixed + total / 4 * SEEDS[:, 0]
    found = p.backend.hvp(function)(x, s, seeds[0], seeds[0, 0])
    p.check(found, products[0][0], products[1][0], *rest, dtype=dtype)
    p.check(p.backend.batched(function, "hvp", 4)(x, s, seeds, seeds[:, 0]), *products, *rest, dtype=dtype)
    push, pull, *outputs = p.backend.linearize(function, True)(x, s)
    x[:] = 9
    p.check(outputs, total / 2, dtype=dtype)
    p.check(push(seeds, seeds[:, 0]), *products, dtype=dtype)
    p.check(pull(seeds, seeds[:, 0]), *products, dtype=dtype)

    function = p.function(lambda s, a: p.sin(a / p.spread(s)), s, X.astype(dtype), y=x, reused=reused)
    second = np.cos(X / 2) * X / 4 - np.sin(X / 2) * X**2 / 16
    found = p.backend.second(function)(s, X.astype(dtype))
    p.check(found, second, -np.cos(X / 2) * X / 4, np.sin(X / 2), dtype=dtype)


def test_linear_functions_have_no_curvature(p):
    s = np.float64(2)
    function = p.function(lambda x: 3 * p.sum(x), X, y=s, reused=False)
    p.check(p.backend.hvp(function)(X, V), 0 * X, 3 + 0 * X, 3 * X.sum())
    p.check(p.backend.batched(function, "hvp", 4)(X, SEEDS), 0 * SEEDS, 3 + 0 * X, 3 * X.sum())
    p.check(p.backend.second(p.function(lambda s: 3 * s, s, reused=False))(s), 0.0, 3.0, 6.0)


@pytest.mark.parametrize("name", LIBRARIES)
def test_a_recorded_constant(name):
    p = Problem(name, "recorded")
    function = p.function(lambda x: constant(np.float64(5)), X)
    p.check(p.backend.jvp(function)(X, V), 0.0, 5.0)
    p.check(p.backend.batched(function, "jvp", 4)(X, SEEDS), np.zeros(4), 5.0)
    p.check(p.backend.hvp(function)(X, V), 0 * X, 0 * X, 5.0)
    push, pull, _ = p.backend.linearize(function, False)(X)
    p.check([*push(SEEDS), *pull(np.ones(4))], np.zeros(4), 0 * SEEDS)


@pytest.mark.parametrize("name", LIBRARIES)
def test_linearize_calls_the_function_once(name):
    calls = []

    def f(x):
        calls.append(1)
        return MODULES[name].sin(x)

    push, pull, *_ = di.backend(name).linearize(native(f, X, reused=False), False)(X)
    for product in push, pull, push:
        np.testing.assert_allclose(product(SEEDS)[0], SEEDS * np.cos(X))
    assert len(calls) == 1


def jax_reverse_only():
    sine = jax.custom_vjp(lambda x: jnp.sin(x))
    sine.defvjp(lambda x: (jnp.sin(x), x), lambda x, w: (w * jnp.cos(x),))
    return sine


def jax_forward_only(x):
    return jax.lax.while_loop(lambda s: s[0] < 1, lambda s: (s[0] + 1, jnp.sin(s[1])), (0, x))[1]


def torch_sine(rule):
    class Sine(torch.autograd.Function):
        @staticmethod
        def forward(context, x):
            context.save_for_backward(x)
            return x.sin()

        backward = staticmethod(rule)

    return Sine.apply


def in_torch(context, w):
    return w * context.saved_tensors[0].cos()


def in_numpy(context, w):
    return torch.from_numpy(w.detach().numpy() * np.cos(context.saved_tensors[0].detach().numpy()))


def autograd_sine(register, rule):
    sine = primitive(lambda x: np.sin(x))
    register(sine, rule)
    return sine


#: The backend, what makes a sine with some rule missing, and whether it has a Hessian.
ONE_SIDED = {
    "custom_vjp": ("jax", jax_reverse_only, True),
    "while_loop": ("jax", lambda: jax_forward_only, False),
    "old style": ("torch", lambda: torch_sine(in_torch), True),
    "once": ("torch", lambda: torch_sine(torch.autograd.function.once_differentiable(in_torch)), False),
    "NumPy backward": ("torch", lambda: torch_sine(in_numpy), False),
    "defvjp": ("autograd", lambda: autograd_sine(defvjp, lambda y, x: lambda w: w * anp.cos(x)), True),
    "NumPy vjp": (
        "autograd",
        lambda: autograd_sine(defvjp, lambda y, x: lambda w: np.cos(x.copy()) * w.copy()),
        False,
    ),
    "defjvp": ("autograd", lambda: autograd_sine(defjvp, lambda v, y, x: v * anp.cos(x)), False),
}


@pytest.mark.parametrize("case", ONE_SIDED)
def test_a_missing_rule_falls_back_or_is_named(case):
    name, make, has_hessian = ONE_SIDED[case]
    sine = make()
    p, function = Problem(name, "native"), native(lambda x: sine(x) + x * x, X)
    slope, y = np.cos(X) + 2 * X, np.sin(X) + X * X
    for product in "jvp", "vjp":
        p.check(getattr(p.backend, product)(function)(X, V), slope * V, y)
        p.check(p.backend.batched(function, product, 4)(X, SEEDS), slope * SEEDS, y)
    if case != "defjvp":
        for multiply in p.backend.linearize(function, False)(X)[:2]:
            p.check(multiply(SEEDS), slope * SEEDS)
    hvp = p.backend.hvp(native(lambda x: (sine(x) + x * x).sum(), X, y=X[0]))
    if has_hessian:
        p.check(hvp(X, V), (2 - np.sin(X)) * V, slope, y.sum())
    else:
        with pytest.raises(di.BackendError, match="cannot take this derivative"):
            hvp(X, V)


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_torch_under_the_callers_grad_mode(mode):
    def f(x):
        x *= 2
        with torch.no_grad():
            scale = x.sum()
        return scale * x**2

    with mode():
        x, v = torch.tensor(X), torch.tensor(V)
        found, _, _ = di.backend("torch").jvp(native(f, x, native_results=True))(x, v)
        push, *_ = di.backend("torch").linearize(native(f, x), False)(x)
        np.testing.assert_allclose([found.numpy(), push(V[None])[0][0]], [16 * X.sum() * X * V] * 2)
    assert not found.requires_grad and x.tolist() == X.tolist()


def test_torch_notices_a_lost_graph_in_forward_mode():
    with pytest.raises(di.UntraceableError, match="back to x"):
        di.backend("torch").jvp(native(lambda x: x.detach() * 2, X))(X, V)


#: What each operator gives for `c * t**3` in t at `t = c = x` with x as its seed, and the derivative of that.
NESTED = {"value": 4 * 8, "gradient": 9 * 4, "jvp": 12 * 8, "vjp": 12 * 8, "hvp": 18 * 4, "second": 12 * 2}


@pytest.mark.parametrize("operator", NESTED)
@pytest.mark.parametrize("name", LIBRARIES)
def test_nesting_keeps_the_perturbations_apart(name, operator):
    backend, x = di.backend(name), np.float64(2)

    def outer(x):
        inner = native(lambda t: x * t**3, x, reused=False, native_results=True, nested=True)
        return getattr(backend, operator)(inner)(x, *[x] * (operator in ("jvp", "vjp", "hvp")))[0]

    function = native(outer, x, reused=False)
    assert backend.gradient(function)(x)[0] == NESTED[operator]
    assert backend.jvp(function)(x, np.float64(1))[0] == NESTED[operator]


@pytest.mark.parametrize("name", LIBRARIES)
def test_nesting_through_a_captured_value_alone(name):
    backend, one = di.backend(name), np.float64(1)

    def outer(x):
        inner = native(lambda t: (x + t) * x, one, reused=False, native_results=True, nested=True)
        return x * backend.gradient(inner)(one)[0]

    assert backend.hvp(native(outer, one, reused=False))(3 * one, one)[:3] in ([2, 6, 9], (2, 6, 9))


def test_autograd_keeps_its_trace_depth_after_an_exception():
    depth = autograd.tracer.trace_stack.top
    with pytest.raises(ZeroDivisionError):
        di.backend("autograd").hvp(native(lambda x: 1 / 0, X, y=X[0]))(X, V)
    assert autograd.tracer.trace_stack.top == depth


def test_differences_along_entries_of_very_different_sizes():
    x = np.array([1e-3, 1.0, 1e12])
    jvp = di.backend("finite").jvp(native(np.square, x))
    for size in 1e-30, 1.0, 1e30, 0.0:
        np.testing.assert_allclose(jvp(x, np.full(3, size))[0], 2 * x * size, rtol=1e-8)


def step(a, b):
    return np.exp(np.asarray(a)) * b, 3


def step_jvp(inputs, output, tangents):
    return output[0] * tangents[0] + np.exp(inputs[0]) * tangents[1], None


def step_vjp(inputs, output, cotangent):
    return output[0] * cotangent[0], np.sum(np.exp(inputs[0]) * cotangent[0])


STEPS = {
    "jvp": di.custom_rule(step, jvp=step_jvp),
    "vjp": di.custom_rule(step, vjp=step_vjp),
    "finite": di.differentiate_with(step, "finite"),
    "autograd": di.differentiate_with(lambda a, b: (anp.exp(a) * b, 3), "autograd"),
}


@pytest.mark.parametrize(
    ("backend", "way"), [("jax", "vjp"), *itertools.product(["tape", "torch", "autograd", "finite"], STEPS)]
)
def test_steps_in_forward_mode_and_at_second_order(backend, way):
    def f(x):
        y, three = STEPS[way](x[:2], x[2])
        return three * y**2

    y, slopes = 3 * np.exp(2 * X[:2]) * X[2] ** 2, np.array([[2, 0, 2 / X[2]], [0, 2, 2 / X[2]]])
    hessian = slopes.T @ (y[:, None] * slopes) - np.diag([0, 0, 2 * y.sum() / X[2] ** 2])
    found = [
        (di.jacobian(f, X, backend=backend, mode="forward"), y[:, None] * slopes),
        (di.hessian(lambda x: f(x).sum(), X, backend=backend), hessian),
        (di.second_derivative(lambda t: f(X + t * V).sum(), 0.0, backend=backend), V @ hessian @ V),
    ]
    for a, b in found:
        np.testing.assert_allclose(a, b, atol=1e-4 if "finite" in (backend, way) else 1e-11)


@pytest.mark.parametrize("backend", ["tape", *LIBRARIES])
def test_a_rule_that_cannot_be_recorded_has_only_first_derivatives(backend):
    def cosine(x):
        return scipy.special.mathieu_cem(1, 0, np.degrees(x))[0]

    sine = di.custom_rule(np.sin, vjp=lambda inputs, output, w: (w * cosine(inputs[0]),))
    found = di.prepare(lambda x: sine(x) ** 2, X, backend=backend, ops="jacobian", mode="forward").jacobian(X)
    np.testing.assert_allclose(found, np.diag(np.sin(2 * X)), atol=1e-8)
    with pytest.raises(di.UntraceableError, match=r"rule of sin.*differentiate_with"):
        di.hessian(lambda x: sine(x).sum(), X, backend=backend)


def test_a_third_derivative_of_a_step_is_refused():
    def curvature(t):
        return di.second_derivative(lambda t: STEPS["jvp"](t, t)[0], t)

    with pytest.raises(di.UntraceableError, match=r"step .*third"):
        di.gradient(curvature, 1.0)
