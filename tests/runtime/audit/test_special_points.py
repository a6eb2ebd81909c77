"""At a shortcut, or where kinks cancel, the derivative is that of the values. True kinks keep theirs."""

import math
import pickle

import mpmath as mp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse, stats

import diffiface as di
from agreement import line_of

T = np.array([0.0, 0.5, 1.0, 2.0])


def exprel(x):
    return 1.0 if x == 0 else np.expm1(x) / x


def series(x):
    term, total, k = x, 0.0, 1
    while abs(term) > 1e-17:
        total, k = total + term, k + 1
        term = term * x / k
    return total


def kummer(a):
    term, total, k = 1.0, 1.0, 0
    while abs(term) > 1e-17:
        term = term * (a + k) / (2 + k) * 0.7 / (k + 1)
        total, k = total + term, k + 1
    return total


def cube_root(a):
    root = 2.0
    for _ in range(50):
        if abs(residual := root**3 - a) < 1e-10:
            break
        root -= residual / (3 * root**2)
    return root


def cube_root_from_a_generator(a):
    def steps(root):
        while abs(residual := root**3 - a) > 1e-12:
            yield (root := root - residual / (3 * root**2))

    return [2.0, *steps(2.0)][-1]


def caught(x):
    try:
        return math.log1p(x) / float(x)
    except ZeroDivisionError:
        return 1.0


def patched(x):
    with np.errstate(invalid="ignore"):
        return np.nan_to_num(np.expm1(x) / x, nan=1.0)


def masked(x):
    y, kept = np.ones(3), x != 0
    y[kept] = np.expm1(x[kept]) / x[kept]
    return y.sum()


def instalment(rate):
    if rate < 0:
        raise ValueError("a rate must not be negative")
    return 1 / 12 if rate == 0 else rate / (1 - (1 + rate) ** -12)


def stable_sigmoid(x):
    small = np.exp(-abs(x))
    return np.where(x >= 0, 1 / (1 + small), small / (1 + small))


def distance_to_a_box(p):
    excess = abs(p) - 1
    return np.linalg.norm(np.maximum(excess, 0)) + np.minimum(excess.max(), 0)


def matrix_exponential(p):
    values, vectors = np.linalg.eigh(np.array([[p[0], p[2]], [p[2], p[1]]]))
    return np.sum((vectors * np.exp(values)) @ vectors.T * [[1, 2], [2, 5]])


def turned(w):
    return np.sin(angle := np.linalg.norm(w)) * w[0] / (angle + 1e-12)


#: Each has a function, a point and the first derivative there.
FIRST = {
    "an equality": (exprel, 0.0, 0.5),
    "the truth of a number": (lambda x: math.sin(x) if x else 0.0, 0.0, 1),
    "the truth of an array": (lambda x: x @ T[1:] if x.any() else 0.0, [0.0, 0, 0], T[1:]),
    "terms that are skipped": (lambda x: sum(v * t for v, t in zip(x, T[1:]) if v != 0), [0.0, 1, 0], T[1:]),
    "two inequalities": (lambda x: x if x > 0 else math.sin(x) if x < 0 else 0.0, 0.0, 1),
    "isclose": (lambda n: 1.0 if np.isclose(n, 1) else np.log(n) / (n - 1), 1 + 1e-8, -0.5),
    "next to an equality": (lambda n: 1.0 if n == 1 else (n**2 - 1) / (2 * n - 2), 1 + 1e-12, 0.5),
    "next to zero": (lambda x: 1.0 if x == 0 else (np.exp(x) - 1) / x, 1e-9, 0.5),
    "a band round a number": (lambda n: 1.0 if 4.9999 < n < 5.0001 else np.expm1(n - 5) / (n - 5), 5.0, 0.5),
    "an equality after rounding": (lambda n: 1.0 if round(n, 6) == 1 else np.log(n) / (n - 1), 1.0, -0.5),
    "a padded divisor": (lambda x: np.expm1(x + 1e-30) / (x + 1e-30), 0.0, 0.5),
    "a very narrow scale": (lambda k: exprel(-1e12 * k), 0.0, -5e11),
    "a tie in other entries": (lambda p: exprel(p[0] - 1) + np.max(p[1:]), [1.0] * 4, [0.5, *[1 / 3] * 3]),
    "a point within a tolerance": (lambda x: 1.0 if abs(x) < 1e-12 else np.expm1(x) / x, 1e-14, 0.5),
    "a cosine close to one": (lambda x: 0.0 if np.cos(x) > 1 - 1e-12 else np.sin(x), 0.0, 1),
    "a tiny number added to a length": (turned, [0.0, 0], [1, 0]),
    "an exception": (caught, 0.0, -0.5),
    "NaN that is replaced": (patched, 0.0, 0.5),
    "a mask that decides a shape": (masked, [0.0, 1, 0], [0.5, 1, 0.5]),
    "an error on one side": (instalment, 0.0, 13 / 24),
    "a penalty on one side": (lambda x: 1e10 if x < 0 else exprel(x), 0.0, 0.5),
    "a narrow scale": (lambda k: exprel(-1e6 * k), 0.0, -5e5),
    "a wide scale": (lambda k: 1.0 if k == 0 else (np.exp(k / 1e4) - 1) / (k / 1e4), 0.0, 5e-5),
    "a tiny entry beside it": (
        lambda p: exprel(p[0]) + np.cos(1e-6 / p[1]) / 1e7,
        [0, 5e-7],
        [0.5, 0.4 * np.sin(2)],
    ),
    "a large offset": (lambda x: 1e15 + exprel(x), 0.0, 0.5),
    "a true kink beside it": (
        lambda p: exprel(p[0]) + abs(p[1]) + np.clip(p[2], 0, 1),
        [0.0, 0, 0],
        [0.5, 0, 1],
    ),
    "floor and ceil": (lambda x: np.floor(x) * (1 - x % 1) + np.ceil(x) * (x % 1), 2.0, 1),
    "a series without terms": (series, 0.0, 1),
    "a series that ends": (kummer, -3.0, float(mp.diff(lambda a: mp.hyp1f1(a, 2, 0.7), -3))),
    "an iteration at its solution": (cube_root, 8.0, 1 / 12),
    "the same, unrolled": (cube_root_from_a_generator, 8.0, 1 / 12),
    "sign times abs": (lambda x: np.sign(x) * np.log1p(abs(x)), 0.0, 1),
    "a branch and abs": (stable_sigmoid, 0.0, 0.25),
    "Python's max and abs": (lambda x: max(x, 0) + math.log1p(math.exp(-abs(x))), 0.0, 0.5),
    "a kink on a kink": (distance_to_a_box, [1, 0.3, 0.2], [1, 0, 0]),
    "next to a tie": (matrix_exponential, [1, 1 + 1e-14, 3e-15], np.e * np.array([1, 5, 4])),
    "on a tie": (matrix_exponential, [1.0, 1, 0], np.e * np.array([1, 5, 4])),
}
SECOND = {
    "a shortcut": (exprel, 0.0, 1 / 3),
    "a formula that cancels far out": (
        lambda t: (np.cos(t) - 1 + t * t / 2) / t**4 if t else 1 / 24,
        0.0,
        -1 / 360,
    ),
    "a series with one term": (series, 1e-9, 1),
    "a square of abs": (lambda x: abs(x) ** 2 + abs(x), 0.0, 2),
    "a square of abs, scaled": (lambda x: (abs(x) / 2) ** 2, 0.0, 0.5),
    "a product of abs": (lambda x: abs(x) * abs(x), 0.0, 2),
    "a power that is fitted": (lambda p: abs(p[0]) ** p[1], [0.0, 2], [[2, 0], [0, 0]]),
    "several powers": (lambda x: np.sum(abs(x) ** [2, 3]), [0.0, 0], [[2, 0], [0, 0]]),
    "gennorm": (lambda x: stats.gennorm.logpdf(x, 2.0), 0.0, -2),
    "softplus": (lambda x: np.maximum(x, 0) + np.log1p(np.exp(-abs(x))), 0.0, 0.25),
    "softplus beside a true kink": (
        lambda x: np.maximum(x[0], 0) + np.log1p(np.exp(-abs(x[0]))) + abs(x[1]),
        [0.0, 0],
        [[0.25, 0], [0, 0]],
    ),
    "a Matern kernel": (lambda x: (1 + abs(x)) * np.exp(-abs(x)), 0.0, -1),
    "a function of a norm": (lambda x: np.cos(np.linalg.norm(x)), [0.0, 0], -np.eye(2)),
    "an angle from its cosine": (lambda x: np.arccos(np.cos(x)) ** 2, 0.0, 2),
    "next to a tie": (
        matrix_exponential,
        [1, 1 + 1e-7, 1e-8],
        np.e * np.array([[1, 0, 2], [0, 5, 2], [2, 2, 6]]),
    ),
}


def assert_right(op, f, x, expected):
    x = np.array(x, float)[()]
    for found in getattr(di.prepare(f, x + 0.25, ops=op), op)(x), getattr(di, op)(f, x):
        assert_allclose(found, expected, rtol=0, atol=2e-6 * np.max(np.abs(expected)))


@pytest.mark.parametrize("name", FIRST)
def test_first_derivative(name):
    assert_right("gradient", *FIRST[name])


@pytest.mark.parametrize("name", SECOND)
def test_second_derivative(name):
    assert_right("hessian", *SECOND[name])


def entropy(p):
    with np.errstate(invalid="ignore"):
        return 0.0 if p == 0 else p * np.log(p)


#: Each has its documented slope, or the true one, although its sides or the values further out have another.
KEPT = {
    "clip on a bound": (lambda x: np.clip(x, 0, 1), 0.0, 1),
    "a floor under a logarithm": (lambda x: np.log(np.clip(x, 1e-15, 1)), 0.0, 0),
    "a tie of three": (np.max, [1.0, 1, 1], [1 / 3] * 3),
    "hinges that share an entry": (
        lambda x: np.sum(np.where(np.diff(x) > 0, np.diff(x), 0)),
        [1.0] * 4,
        [0] * 4,
    ),
    "a step at the point": (lambda x: np.sign(x) * (1 + abs(x)), 0.0, 0),
    "another value at the point": (lambda x: 5.0 if x == 0 else x, 0.0, 0),
    "an infinite slope": (entropy, 0.0, 0),
    "a dead zone": (lambda x: 0.0 if abs(x) < 0.01 else x, 0.0, 0),
    "a narrow soft threshold": (lambda x: 0.0 if abs(x) < 1e-4 else x - 1e-4 * np.sign(x), 0.0, 0),
    "a slope for each direction": (lambda p: 0.0 if p.sum() == 0 else p.prod() / p.sum(), [0.0, 0], [0, 0]),
    "minmod": (lambda p: 0.0 if p.prod() <= 0 else min(p, key=abs), [0.0, 0], [0, 0]),
    "next to the tip of a cone": (
        lambda w: np.linalg.norm(w) if w.any() else 0.0,
        [3 / 2**30, 4 / 2**30],
        [0.6, 0.8],
    ),
    "a tiny scale": (
        lambda p: p[0] + (0.0 if p[1] == 0 else 1 / (1 + (p[1] * 2**30) ** 2)) / 2**30,
        [1, 2**-30],
        [1, -0.5],
    ),
    "a narrow elastic range": (lambda x: 200 * np.clip(x, -1e-3, 1e-3) + 10 * x, 0.0, 210),
    "a narrow linear piece": (lambda x: 100 * x if abs(x) < 1e-4 else np.sign(x) * np.sqrt(abs(x)), 0.0, 100),
    "a narrow feature": (lambda x: 2 * x if x == 0 else x + 2**-17 * np.tanh(x * 2**17), 0.0, 2),
    "a fast path that is exact": (lambda p: p[0] * p[1] if p[1] == 1 else p[1] * p[0], [3.0, 1], [1, 3]),
}


@pytest.mark.parametrize("name", KEPT)
def test_a_slope_that_is_kept_keeps_all_its_digits(name):
    f, x, expected = KEPT[name]
    x = np.array(x)[()]
    assert_array_equal(di.prepare(f, x + 0.25).gradient(x), expected)
    assert_array_equal(di.gradient(f, x), expected)


def test_second_derivatives_at_a_true_kink_are_kept():
    assert di.second_derivative(lambda x: np.maximum(x, 0) ** 2, 0.0) == 0.5
    assert di.second_derivative(lambda x: np.exp(-abs(x)), 0.0) == 0


def test_second_derivatives_of_a_narrow_piece_are_kept():
    assert di.second_derivative(lambda r: 500 * r**2 if abs(r) < 1e-3 else abs(r) - 5e-4, 0.0) == 1000
    assert di.second_derivative(lambda x: np.maximum(x**2, 1e-6), 0.0) == 0


def test_other_entries_that_may_not_move():
    def f(p):
        if abs(p[1] + p[2] - 1) > 1e-12:
            raise ValueError("the shares must add up to 1")
        return p[1] * exprel(p[0])

    assert_allclose(di.gradient(f, [0.0, 0.25, 0.75]), [0.125, 1, 0])


# Every operator

X, ELSEWHERE, V, W = (
    np.array([0.0, 2.0]),
    np.array([0.5, 1.0]),
    np.array([0.3, -2.0]),
    np.array([1.0, -2, 0, 4]),
)
JACOBIAN = np.column_stack([-(T**2), T])
GRADIENT = JACOBIAN.sum(0)
HESSIAN = np.array([[2 * np.sum(T**3) / 3, -np.sum(T**2) / 2], [-np.sum(T**2) / 2, 0]])


def uptake(p):
    return p[1] * (T if p[0] == 0 else -np.expm1(-p[0] * T) / p[0])


def total(p):
    return uptake(p).sum()


def close(found, expected):
    assert_allclose(found.toarray() if sparse.issparse(found) else found, expected, rtol=1e-7, atol=1e-8)


def test_first_order_operators(backend):
    prep = di.prepare(uptake, ELSEWHERE, ops=["jacobian", "jvp", "vjp", "linearize"], backend=backend)
    close(prep.jacobian(X), JACOBIAN)
    close(prep.jvp(X, np.array([0.0, 1])), T)  # which would pass as it is
    close(prep.jvp(X, V), JACOBIAN @ V)
    close(prep.vjp(X, W), W @ JACOBIAN)
    y, operator = prep.linearize(X)
    assert_array_equal(y, 2 * T)
    close(operator @ V, JACOBIAN @ V)
    close(operator.T @ W, W @ JACOBIAN)
    close(operator @ np.eye(2), JACOBIAN)
    close(operator.T @ np.eye(4), JACOBIAN.T)


def test_second_order_operators(backend):
    prep = di.prepare(total, ELSEWHERE, ops=["hessian", "hvp", "hessian_operator"], backend=backend)
    for found, expected in zip(prep.value_gradient_and_hessian(X), (2 * T.sum(), GRADIENT, HESSIAN)):
        close(found, expected)
    for found, expected in zip(prep.gradient_and_hvp(X, V), (GRADIENT, HESSIAN @ V)):
        close(found, expected)
    close(prep.hessian_operator(X)[1] @ V, HESSIAN @ V)


def test_operators_of_one_number(backend):
    prep = di.prepare(
        lambda k: uptake([k, 2.0]), 0.5, ops=["derivative", "second_derivative"], backend=backend
    )
    close(prep.derivative(0.0), -(T**2))
    close(prep.value_derivative_and_second_derivative(0.0), [2 * T, -(T**2), 2 * T**3 / 3])


@pytest.mark.parametrize("mode", ["forward", "reverse"])
def test_a_sparse_matrix_gets_the_entries_that_only_another_path_has(mode):
    def f(x):
        y, kept = np.ones(3), x != 0
        y[kept] = np.expm1(x[kept]) / x[kept]
        return y

    found = di.prepare(f, np.ones(3), ops="jacobian", sparse=True, mode=mode).jacobian(np.array([0.0, 1, 0]))
    assert found.format == "csr"
    close(found, np.diag([0.5, 1, 0.5]))
    close(di.hessian(total, X, sparse=True), HESSIAN)


def test_structures_aux_and_out():
    def f(p, scale):
        return {"curve": scale * uptake([p["rate"], p["dose"][0]]), "kink": abs(p["rate"])}, p["rate"] > 1

    prep = di.prepare(f, {"rate": 0.5, "dose": np.ones(1)}, 1.0, ops=["jacobian", "vjp"], has_aux=True)
    x, out = {"rate": 0.0, "dose": np.array([2.0])}, np.empty((5, 2))
    (y, aux), found = prep.value_and_jacobian(x, 3.0, out=out)
    assert found is out
    assert (y["kink"], aux) == (0, False)
    close(out, [*3 * JACOBIAN, [0, 0]])
    close(prep.vjp(x, {"curve": W, "kink": 1.0}, 3.0)["rate"], 3 * W @ JACOBIAN[:, 0])
    close(di.prepare(total, ELSEWHERE).gradient(X, out=(out := np.empty(2))), out)
    close(out, GRADIENT)


def test_float32():
    found = di.prepare(exprel, np.float32(1)).gradient(np.float32(0))
    assert found.dtype == np.float32
    assert_allclose(found, 0.5, rtol=1e-3)


def test_a_pickled_preparation():
    close(pickle.loads(pickle.dumps(di.prepare(total, ELSEWHERE))).gradient(X), GRADIENT)


# When the point is met


def test_a_hint_that_a_zero_in_the_data_meets_at_every_call_does_not_hide_the_parameters():
    def f(k):
        z = k * T
        return np.sum(T * np.where(z == 0, 1, -np.expm1(-z) / np.where(z == 0, 1, z)))

    prep = di.prepare(f, 1.0)
    for k in np.linspace(1, 2, 100):
        prep.gradient(k)
    close(prep.gradient(0.0), -np.sum(T**2) / 2)


@pytest.mark.parametrize("harmless", [[0.0, 0], [-1.0, 0]], ids=["times zero", "in another arm"])
def test_a_shortcut_that_was_harmless_at_first(harmless):
    prep = di.prepare(lambda p: p[0] * exprel(p[1]) if p[0] >= 0 else p[0], np.array(harmless))
    for _ in range(20):
        prep.gradient(np.array(harmless))
    close(prep.gradient(np.array([2.0, 0])), [1, 1])


def test_a_shortcut_that_was_harmless_at_the_first_point_for_no_zero_in_x():
    prep = di.prepare(lambda x, t: exprel(x * np.log(t)) if x else 1.0, 0.0, 1.0)
    for _ in range(20):
        prep.gradient(0.0, 1.0)
    close(prep.gradient(0.0, np.e), 0.5)


def test_a_parameter_that_stays_at_its_special_value(backend):
    prep = di.prepare(total, X, ops=["gradient", "hvp"], backend=backend)
    for dose in np.linspace(1, 3, 4):
        x = np.array([0, dose])
        close(prep.gradient(x), GRADIENT * [dose / 2, 1])
        close(prep.hvp(x, V), HESSIAN * [[dose / 2, 1], [1, 1]] @ V)


def test_one_of_many_iterations_starts_at_its_solution_after_many_calls():
    rng = np.random.default_rng(0)
    prep = di.prepare(lambda x: sum(cube_root(a) for a in x), rng.uniform(1, 30, 40))
    for x in rng.uniform(1, 30, (100, 40)):
        prep.gradient(x)
    x[7] = 8
    assert_allclose(prep.gradient(x), x ** (-2 / 3) / 3, rtol=1e-5)


def test_a_limit_that_has_few_digits_is_loud():
    def f(x):
        return 1.0 if x == 0 else ((1e11 + np.expm1(x)) - 1e11) / x  # here

    with pytest.warns(di.DerivativeWarning, match=f"{line_of(f)} takes a path of its own.* may be off by"):
        assert_allclose(di.gradient(f, 0.0), 0.5, rtol=1e-2)


def test_a_derivative_inside_the_function_is_loud():
    def slope(x):
        return di.derivative(exprel, x)  # here

    with pytest.warns(di.DerivativeWarning, match="a derivative that the function takes is wrong"):
        di.prepare(slope, 1.0).gradient(0.0)
    with pytest.raises(di.UntraceableError, match=f"{line_of(slope)} takes a derivative at a special value"):
        di.prepare(slope, 0.0)
