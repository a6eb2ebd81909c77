"""Python's control flow on traced values: each call must take the path that a plain call would."""

import math

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import diffiface as di
from agreement import guarded
from checker import central_differences


def nested(x):
    if x[0] > 0:
        return x[1] ** 2 if x[1] > 0 or x[2] < -1 else x[0] * x[2]
    return np.sum(np.sin(x))


def halving(x):
    while np.linalg.norm(x) > 0.5:
        x = x / 2
    return np.sum(x**3)


def early_exit(x):
    for k, entry in enumerate(x):
        if entry < 0:
            return k * entry**2
    return np.prod(x)


BRANCHING = {
    "if": nested,
    "while": halving,
    "return": early_exit,
    "max": lambda x: max(x[0], x[1] ** 2, 0.3) * min(x),
    "sorted": lambda x: sorted(x)[1] ** 2,
    "int": lambda x: int(x[0]) * x[1] + x[int(abs(x[2]))],
    "floor": lambda x: math.floor(x[0]) * x[1] + math.ceil(x[1]) * x[2] + round(x[2]) * x[0],
    "range": lambda x: sum(x[0] ** k for k in range(np.sum(x > 0) + 2)),
    "mask": lambda x: np.sum(x[x > 0] ** 2) / (1 + len(x[x > 0])),
    "slice": lambda x: np.sum(x[: np.argmax(x) + 1] ** 2),
    "list index": lambda x: [x[0], 2 * x[1], 3.0][np.argmin(x)],
    "any": lambda x: x[0] * x[1] if (x > 1).any() and not all(x > 0) else x[2],
    "in": lambda x: x[0] ** 2 if 1 in np.rint(x) else x[1],
    "truth": lambda x: x[0] ** 2 if np.trunc(x[1]) else x[2],
    "chain": lambda x: x[0] ** 2 if -1 < x[1] < 1 else x[2],
    "constant": lambda x: x[0] ** 2 if x[1] > 0 else 0,
}


@pytest.mark.parametrize("f", BRANCHING.values(), ids=BRANCHING)
def test_each_call_takes_its_own_path(backend, f):
    rng = np.random.default_rng(1)
    points = rng.uniform(-2, 2, (5, 3))
    prep = di.prepare(f, points[0], backend=backend)
    for x in points[rng.permutation(15) % 5]:
        y, g = prep.value_and_gradient(x)
        assert_allclose(y, f(x), rtol=1e-13)
        assert_allclose(g, central_differences(f, x)[0], atol=1e-9)


def test_value_follows_branches_too(backend):
    prep = di.prepare(lambda x: x**2 if x > 0 else -x, 1.0, backend=backend)
    assert [prep.value(x) for x in (3.0, -3.0) * 3] == [9, 3] * 3


def test_a_branch_on_an_arg(backend):
    prep = di.prepare(lambda x, t: x**2 if t > 0 else t * x, 1.0, 1.0, backend=backend)
    assert [prep.gradient(3.0, t) for t in (2.0, -2.0, -4.0, -5.0, 1.0)] == [6, -2, -4, -5, 6]


def test_the_boundary_and_nan_go_where_python_sends_them(backend):
    prep = di.prepare(lambda x: 2 * x if x > 0 else 3 * x if x <= 0 else 4 * x, 1.0, backend=backend)
    assert [prep.gradient(x) for x in (0.0, np.nan, -0.0, 1e-300, np.inf) * 3] == [3, 4, 3, 2, 2] * 3


def test_paths_that_recur_are_not_recorded_again(backend):
    calls = []

    def f(x):
        calls.append(None)
        return x**2 if guarded(x > 0) else -x

    prep = di.prepare(f, 1.0, backend=backend)
    for _ in range(4):
        calls.clear()
        assert [prep.gradient(3.0), prep.gradient(-3.0)] == [6, -1]
    assert not calls


def test_more_paths_than_are_kept():
    prep = di.prepare(lambda x: guarded(x) * x, 0.5)
    visits = [*np.repeat(np.arange(20), 3), *range(100), *range(20)]
    with pytest.warns(UserWarning, match="recorded again and again"):
        assert [prep.gradient(k + 0.5) for k in visits] == visits


def test_paths_may_return_different_forms(backend):
    def f(x):
        return np.sum(x), x[x > 0] if x[0] > 0 else "none"

    prep = di.prepare(f, np.ones(2), backend=backend, has_aux=True)
    for x in np.array([[1.0, -2], [-1, 2], [3, 4]] * 3):
        assert_array_equal(prep.value_and_gradient(x)[0][1], f(x)[1], strict=True)


def test_out_holds_the_gradient_of_the_path_taken(backend):
    prep = di.prepare(lambda x: x @ x if guarded(x[0] > 0) else 3 * x[1], np.ones(2), backend=backend)
    for _ in range(3):
        x = np.array([-1.0, 5])
        assert_array_equal(prep.gradient(x, out=x), [0, 3])
        assert_array_equal(prep.gradient(np.ones(2), out=x), [2, 2])


def test_a_check_in_the_function_applies_to_later_calls(backend):
    def f(x):
        if x < 0:
            raise ValueError("negative")
        return np.sqrt(x)

    prep = di.prepare(f, 1.0, backend=backend)
    for _ in range(3):
        with pytest.raises(ValueError, match=r"^negative$"):
            prep.gradient(-1.0)
        assert prep.gradient(4.0) == 0.25


@pytest.mark.parametrize("bad", [3, -4, 10**12])
def test_an_index_out_of_range_raises_at_a_later_call(backend, bad):
    prep = di.prepare(lambda x, k: np.sum(x[k]), np.ones(3), np.array([0, 1]), backend=backend)
    with pytest.raises(IndexError):
        prep.gradient(np.ones(3), np.array([0, bad]))
    assert_array_equal(prep.gradient(np.ones(3), np.array([2, -1])), [0, 0, 2])


def catches_index_error(x):
    try:
        return np.stack([x, x**2])[np.floor(x).astype(int)]
    except IndexError:
        return -x


def catches_floating_point_error(x):
    try:
        with np.errstate(invalid="raise"):
            return np.sqrt(1.5 - x) ** 4 + 3 * x
    except FloatingPointError:
        return -x


@pytest.mark.parametrize("start", [1.0, 2.0])
@pytest.mark.parametrize("f", [catches_index_error, catches_floating_point_error])
def test_whether_an_operation_raises_is_a_branch(backend, f, start):
    prep = di.prepare(f, start, backend=backend)
    assert_allclose([prep.gradient(x) for x in (1.25, 2.5) * 3], [2.5, -1] * 3)


def test_python_floats_in_args_raise_as_python_floats_do(backend):
    def f(x, t):
        try:
            return x * (1 / t)
        except ZeroDivisionError:
            return 7 * x

    prep = di.prepare(f, 1.0, 2.0, backend=backend)
    assert [prep.gradient(1.0, t) for t in (4.0, 0.0) * 3] == [0.25, 7] * 3


def test_isinstance_answers_as_in_a_plain_call():
    def f(x):
        return x @ x if isinstance(x, np.ndarray) and isinstance(x[0], float) and np.isscalar(x[0]) else 0.0

    assert_array_equal(di.gradient(f, np.ones(2)), [2, 2])


def test_a_guard_that_compiled_code_may_round_the_other_way(backend):
    def f(x):
        return x[0] if np.sum(np.sin(x)) == np.sum(np.sin(x[::-1])) else x[0] + 0

    points = np.random.default_rng(0).normal(size=(12, 101))
    prep = di.prepare(f, points[0], backend=backend)
    assert_array_equal([prep.gradient(x) for x in points], [np.eye(101)[0]] * 12)
