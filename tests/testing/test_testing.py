"""The test kit catches planted faults, and raises no false alarm on awkward functions."""

import math
from dataclasses import dataclass

import numpy as np
import pytest
from scipy import sparse

import diffiface as di
import diffiface_finite
import diffiface_tape
from agreement import line_of
from diffiface.runtime.reference.comparison import OPS, mismatch
from diffiface.testing import BACKEND_CHECKS, check_backend, check_derivatives


def valley(x):
    return np.sum(100 * (x[1:] - x[:-1] ** 2) ** 2 + (x[:-1] - 1) ** 2)


def uniform(*shape):
    return np.random.default_rng(0).random(shape)


@dataclass
class Model:
    name: str
    bias: float
    weights: np.ndarray


@pytest.mark.parametrize("op", OPS)
@pytest.mark.parametrize("dtype, fault", [("float64", 1e-3), ("float32", 0.5)])
def test_each_operator_is_judged(op, dtype, fault):
    x, seed = uniform(9).astype(dtype), None
    f = valley if op in ("gradient", "hessian", "hvp") else lambda x: np.exp(x) * np.sum(x)
    if op.endswith("derivative"):
        x, f = x[0] + 2, lambda t: np.sin(t * uniform(3).astype(dtype))
    seeds = [seed := np.cos(np.arange(9.0))] if op in ("jvp", "vjp", "hvp") else []
    right, rough = (getattr(di, op)(f, x, *seeds, backend=name) for name in ("tape", "finite"))
    wrong = right.copy()
    wrong.flat[np.argmax(abs(right))] *= 1 + fault
    for expected in None, right:
        assert mismatch(f, x, (), op, right, seed=seed, expected=expected) is None
        assert mismatch(f, x, (), op, rough, seed=seed, expected=expected) is None
        place = ", ".join(map(str, np.unravel_index(np.argmax(abs(right)), right.shape)))
        assert f"[{place}]" in mismatch(f, x, (), op, wrong, seed=seed, expected=expected)


def test_any_entry_that_is_off_by_a_hundredth_of_a_percent_is_named():
    x = uniform(30)
    right = di.gradient(valley, x)
    for k in range(30):
        assert f"x[{k}]" in mismatch(valley, x, (), "gradient", right * (1 + 1e-4 * (np.arange(30) == k)))


def test_the_calls_are_bounded():
    x, calls = uniform(5000), []

    def f(x):
        calls.append(None)
        return np.sum(np.sin(x))

    assert mismatch(f, x, (), "gradient", np.cos(x)) is None
    assert len(calls) < 200
    assert "x[4321]" in mismatch(f, x, (), "gradient", np.cos(x) + 0.01 * (np.arange(5000) == 4321))
    assert len(calls) < 3000


AWKWARD = {
    "badly scaled": (lambda x: np.sum(np.log(x) ** 2), np.logspace(-9, 9, 10)),
    "large value": (lambda x: 1e7 + np.sum(np.sin(x)), uniform(9)),
    "large x": (lambda x: np.sum(np.sin(x)), 1e6 + uniform(8)),
    "edge of the domain": (lambda x: math.sqrt(1 - x[0]) + math.log(x[1]), np.array([1 - 1e-5, 1e-7])),
    "narrow peak": (lambda x: np.sum(np.exp(-(((x - 1) / 1e-4) ** 2))), np.array([1.00005, 0.9999])),
    "beside a kink": (lambda x: np.sum(abs(x) + x**2), np.arange(-4.0, 5) + 1e-5),
    "cancellation": (lambda x: np.sum(x + (np.exp(x) - 1)), np.array([1e-12, 0.0])),
    "tiny values": (lambda x: 1e-30 * valley(x), uniform(9)),
}


@pytest.mark.parametrize("f, x", AWKWARD.values(), ids=AWKWARD)
def test_awkward_functions_are_judged_both_ways(f, x):
    check_derivatives(f, x, backend=di.backend("tape", compile=False))
    assert mismatch(f, x, (), "hessian", di.hessian(f, x)) is None
    with pytest.raises(AssertionError, match=r"x\[1\]"):
        check_derivatives(f, x, by_hand=lambda x: di.gradient(f, x) * (1 + 1e-3 * (np.arange(x.size) == 1)))


@pytest.mark.parametrize(
    "f, x",
    [
        (valley, np.ones(9)),
        (lambda x: np.sum(x**3), np.zeros(2)),
        (lambda x: x[0] - x[1], np.full(2, 0.7)),
        (lambda x: 1e4 + valley(x), uniform(40)),
    ],
)
def test_the_errors_of_plain_differences_are_let_through(f, x):
    check_derivatives(f, x, backend="finite", ops=["gradient", "hessian", "hvp", "jvp", "vjp"])


def test_a_slope_that_is_rounded_into_stairs_raises_no_alarm():
    f, x = (lambda x: np.tanh(x + 1e3 - 1e3)), uniform(3).astype("float32") / 1000
    assert mismatch(f, x, (), "jacobian", di.jacobian(f, x)) is None


def test_a_derivative_of_the_wrong_form_is_a_mismatch():
    f, x = (lambda p: np.sum(p["a"] ** 2)), {"a": np.ones(2)}
    assert "x['a'][1] is NaN" in mismatch(f, x, (), "gradient", {"a": np.array([2, np.nan])})
    assert "infinite" in mismatch(f, x, (), "gradient", {"a": np.array([2, np.inf])})
    assert "shape (2,)" in mismatch(f, x, (), "gradient", {"a": np.full((1, 2), 2.0)})
    assert "is None" in mismatch(f, x, (), "gradient", None)
    assert "shape (2, 2)" in mismatch(f, x, (), "hessian", np.full(2, 2.0))


def test_a_sparse_matrix_that_lacks_an_entry_is_caught():
    f, x = (lambda x: x**2 + (np.arange(300) == 7) * x[250]), uniform(300)
    right, wrong = di.jacobian(f, x, sparse=True), sparse.diags_array(2 * x)
    for expected in None, right, right.toarray():
        assert mismatch(f, x, (), "jacobian", right, expected=expected) is None
        assert "for y[7] and x[250], is 0" in mismatch(f, x, (), "jacobian", wrong, expected=expected)


def test_native_code_gets_its_own_arrays_in_float64():
    import jax.numpy as jnp
    import torch

    x = uniform(3)
    for f, given in [
        (lambda x, w: torch.sum(w * torch.sin(x)), x),
        (lambda x, w: (w * x.sin()).sum(), torch.from_numpy(x)),
        (lambda x, w: jnp.sum(w * jnp.sin(x.at[0].add(0))), x),
    ]:
        assert mismatch(f, given, (x,), "gradient", di.gradient(f, given, x)) is None
        assert "x[2]" in mismatch(f, given, (x,), "gradient", x * np.cos(x) * [1, 1, 1.0001])


def test_a_wrong_rule_is_caught_at_its_entry():
    def loss(factor):
        step = di.custom_rule(np.sin, vjp=lambda inputs, y, w: (w * np.cos(inputs[0]) * factor,))
        return lambda m: (m.bias + np.sum(step(m.weights)), m.name)

    x, factor = Model("m", 1.0, np.zeros((3, 4))), np.ones((3, 4))
    check_derivatives(loss(factor), x, has_aux=True, ops=["gradient", "jvp", "vjp"])
    factor[2, 1] = 1.5
    with pytest.raises(AssertionError, match=r"x\.weights\[2, 1\] is 1.5, but differences give 1 "):
        check_derivatives(loss(factor), x, has_aux=True)


def test_inputs_survive_code_that_writes_into_them():
    def f(x, w):
        w *= 2
        x *= w
        return np.sum(x)

    x, w = uniform(3), np.ones(3)
    check_derivatives(f, x, w, by_hand=lambda x, w: np.multiply(w, 2, out=w))
    assert (x == uniform(3)).all() and (w == 1).all()


def test_what_differences_cannot_decide_is_neither_passed_nor_failed():
    f, x = (lambda x: np.sum(abs(x))), np.arange(-7.0, 13)
    with pytest.raises(di.InputError, match=r"x\[7\] is 0, but y has a kink there, with -1 .* and 1 "):
        check_derivatives(f, x)
    assert mismatch(f, x, (), "gradient", np.sign(x)) is None
    with pytest.raises(AssertionError, match=r"x\[15\]"):
        check_derivatives(f, x, by_hand=lambda x: np.sign(x) * np.where(x == 8, 1.01, 1))
    with pytest.raises(di.InputError, match="do not settle"):
        check_derivatives(lambda x: np.floor(x) + x, 1.0)
    with pytest.raises(di.InputError, match="do not settle"):
        check_derivatives(lambda x: 1e20 + x, 1.0)


@pytest.mark.parametrize(
    "options",
    [
        {"ops": "linearize"},
        {"ops": []},
        {"by_hand": 2.0},
        {"by_hand": np.cos, "ops": ["jvp", "vjp"]},
        {"by_hand": np.cos, "backend": "tape"},
        {"by_hand": np.cos},
    ],
)
def test_bad_options_are_refused(options):
    with pytest.raises(di.InputError):
        check_derivatives(np.sin, np.ones(2), **options)


@pytest.mark.parametrize("check", BACKEND_CHECKS)
@pytest.mark.parametrize("name", ["tape", "jax", "torch", "autograd", "finite"])
def test_our_backends_conform(name, check):
    check_backend(name, only=check, exact=name != "finite")


def faulty(method, fault):
    """The tape, with `fault(run, *inputs)` in place of a call of that method's `Run`."""

    def replaced(self, function):
        run = getattr(diffiface_tape.Backend, method)(self, function)
        return lambda *inputs: fault(run, *inputs)

    return type("Faulty", (diffiface_tape.Backend,), {method: replaced})(compile=False)


def first(change):
    return lambda run, *inputs: (lambda found: (change(found[0]), *found[1:]))(run(*inputs))


def overwrites(run, x, *args):
    found = run(x, *args)
    x[:] = 0
    return found


def stale(place):
    seen = []

    def fault(run, *inputs):
        seen.append(inputs[place].copy())
        return run(*inputs[:place], seen[0], *inputs[place + 1 :])

    return fault


def reuses(buffer):
    return first(lambda g: np.add(g, 0, out=buffer))


@pytest.mark.parametrize(
    "method, fault, check, complaint",
    [
        ("gradient", first(lambda g: g * (1 + 1e-11)), "gradient-float64", r"A result is \["),
        ("gradient", first(lambda g: g.astype(float)), "gradient-float32", "not float32"),
        ("gradient", first(lambda g: np.broadcast_to(g, g.shape)), "gradient-float64", "read-only"),
        ("gradient", reuses(np.empty(3)), "gradient-float64", "shares memory"),
        ("gradient", overwrites, "gradient-float64", "were changed"),
        ("gradient", stale(0), "gradient-float64", "A result is"),
        ("gradient", stale(1), "gradient-float64", "A result is"),
        ("gradient", lambda run, *a: (*run(*a)[:-1], np.True_), "branches", r"A result is \["),
        ("gradient", lambda run, x, c: run(x.ravel("K").reshape(x.shape), c), "layouts", r"A result is \["),
        ("hvp", first(np.zeros_like), "hvp-float64", r"A result is \["),
        ("vjp", lambda run, x, w: (w, *run(x, w)[1:]), "identity", r"A result is \["),
    ],
)
def test_a_planted_fault_fails_the_suite(method, fault, check, complaint):
    check_backend(faulty(method, lambda run, *inputs: run(*inputs)), only=check)
    with pytest.raises(AssertionError, match=f"{check}: AssertionError: .*{complaint}"):
        check_backend(faulty(method, fault), only=check)


def test_differences_do_not_pass_as_exact():
    with pytest.raises(AssertionError, match="fails 2 of 2 checks"):
        check_backend("finite", only=["gradient-float64", "hessian-float64"])
    with pytest.raises(di.InputError, match="'branches'"):
        check_backend("finite", only="branch")


def test_a_backend_that_ignores_stop_gradient_fails():
    class Careless(diffiface_finite.Backend):
        def vjp(self, function):
            value, n = self.value(function), len(function.examples)

            def run(x, *rest):
                pairs = [
                    (value(x + h, *rest[: n - 1])[0], value(x - h, *rest[: n - 1])[0])
                    for h in 1e-5 * np.eye(3)
                ]
                return np.array([(a - b) / 2e-5 for a, b in pairs]), *value(x, *rest[: n - 1])

            return run

    with pytest.raises(AssertionError, match="With stop_gradient"):
        check_backend(Careless(), only="right_or_refused", exact=False)


@pytest.mark.parametrize("halvings", [14, 50])
def test_a_search_fails_the_check_with_its_line(halvings):
    def bisected(a):
        low, high = 0.0, 4.0
        for _ in range(halvings):
            middle = (low + high) / 2
            low, high = (middle, high) if middle**2 < a else (low, middle)  # here
        return middle

    with pytest.raises(AssertionError, match=f"{line_of(bisected)} lets x reach the result .*custom_rule"):
        check_derivatives(bisected, 3.0)


def test_a_shortcut_passes_the_check_and_a_kink_is_named():
    def f(x):
        return abs(x[1]) + (1.0 if x[0] == 0 else np.expm1(x[0]) / x[0])  # here

    check_derivatives(f, [0.0, 1.0], ops=["gradient", "hessian"])
    with pytest.raises(di.InputError, match=f"{line_of(f)} is on a kink"):
        check_derivatives(f, [1.0, 0.0])
