"""What an arm does that the plain call would not take: nothing."""

import logging
import math
import threading
import warnings
from collections import Counter

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.linalg import blas

import diffiface as di
from agreement import counting

LOW, HIGH = np.array([0.5, 2.0]), np.array([1.5, 3.0])


class Box:
    level = 1.0


def test_an_arm_that_is_not_taken_has_no_effect(tmp_path, capsys, caplog):
    log, table, seen, counts, box = [], {"a": 1}, set(), Counter(), Box()
    array, flags, names = np.zeros(2), np.zeros(2, bool), np.array(["a", "b"])
    ones, local = np.ones(2), threading.local()
    items, rng = iter(range(9)), np.random.default_rng(0)
    effects = [
        *[lambda: log.append(1), lambda: table.update(b=2), lambda: table.pop("a"), lambda: seen.add(1)],
        *[lambda: counts.update("a"), lambda: setattr(box, "level", 2.0), lambda: setattr(Box, "level", 2.0)],
        *[lambda: array.fill(1), lambda: np.add(array, 1, out=array), lambda: np.put(flags, 0, True)],
        *[lambda: names.fill("c"), lambda: next(items), rng.normal, (tmp_path / "alarm").touch],
        *[lambda: print("alarm"), lambda: logging.error("alarm"), lambda: warnings.warn("no", stacklevel=1)],
        *[lambda: blas.dscal(2.0, ones), lambda: setattr(local, "level", 1), lambda: np.mean(array[:0])],
    ]

    def f(x):
        for effect in effects:
            if x[0] > 100:
                effect()
        return x @ x

    with warnings.catch_warnings(record=True, action="always") as caught:
        filters = list(warnings.filters)
        assert_allclose(di.prepare(f, LOW).gradient(HIGH), 2 * HIGH)
        assert warnings.filters == filters
    assert not (caught or vars(local)) and ones.tolist() == [1, 1]
    assert (log, table, seen, counts, vars(box), Box.level) == ([], {"a": 1}, set(), {}, {}, 1.0)
    assert not (array.any() or flags.any()) and names.tolist() == ["a", "b"]
    assert next(items) == 0 and rng.normal() == np.random.default_rng(0).normal()
    assert not (any(tmp_path.iterdir()) or capsys.readouterr().out or caplog.records)


def test_an_arm_that_is_not_taken_is_undone_when_merging_restarts_the_recording():
    log = []

    def f(x):
        a, b = 2 * x, np.zeros(2)
        if x[0] > 1:
            for _ in range(41):
                a, b = b, a
            b[0] -= x[1]
            log.append("swapped")
        return a @ a + b[0]

    prep = di.prepare(f, np.array([0.5, 0.5]))
    assert not log
    assert_allclose(prep.gradient(np.array([2.0, 3.0])), [2, -1])


def test_an_effect_comes_when_its_arm_is_taken(capsys):
    def f(x):
        if x[0] > 1:
            print("high")
            return x[0] * x[1]
        return x[1]

    prep = di.prepare(f, LOW)
    assert not capsys.readouterr().out
    assert_allclose(prep.gradient(HIGH), [3, 1.5])
    assert "high" in capsys.readouterr().out


def test_objects_are_left_as_a_plain_call_leaves_them():
    box, work, log = Box(), np.zeros(2), []

    def f(x):
        box.level, work[:] = 0.0, 0.0
        for k in range(50):
            if x[0] > 1:
                box.level, work[0] = box.level + x[1], k
            else:
                box.level, work[1] = box.level - x[1], k
                log.append(k)
        return box.level + work.sum()

    di.prepare(f, HIGH)
    assert type(box.level) is np.float64
    assert (box.level, work.tolist(), log) == (150, [49, 0], [])


@pytest.mark.parametrize("start", [-1.0, 1.0])
def test_an_arm_that_is_not_taken_puts_no_nan_in_any_derivative(backend, start):
    def f(x):
        total = 0.0
        for k in range(40):
            total += np.sqrt(x[0]) * np.log(x[0] + k) * x[1] if x[0] > 0 else x[0] * x[1] ** 2
        return total

    counted, runs = counting(f)
    prep = di.prepare(counted, np.array([start, 1.0]), backend=backend, ops=["gradient", "hessian", "jvp"])
    for x in np.array([[-2.0, 3.0], [0.0, 3.0]]):
        assert_allclose(prep.gradient(x), [40 * x[1] ** 2, 80 * x[0] * x[1]])
        assert_allclose(prep.hessian(x), [[0, 80 * x[1]], [80 * x[1], 80 * x[0]]])
        assert_allclose(prep.jvp(x, np.array([1.0, 0.0])), 40 * x[1] ** 2)
    assert len(runs) == 2


def test_a_costly_arm_runs_only_when_it_is_taken(backend):
    calls = []

    def slow(a):
        calls.append(None)
        return a**3

    step = di.custom_rule(slow, vjp=lambda inputs, y, w: (3 * inputs[0] ** 2 * w,))
    counted, runs = counting(lambda x: step(x[1]) if x[0] > 1 else x[1] ** 2)
    prep = di.prepare(counted, HIGH, backend=backend)
    before, n_runs = len(calls), len(runs)
    assert_allclose(prep.gradient(LOW), [0, 4])
    assert len(calls) == before
    assert_allclose(prep.value_and_gradient(HIGH)[1], [0, 27])
    assert len(calls) > before and len(runs) == n_runs


def raises_itself(x):
    for k in range(60):
        if x[0] * k > 50:
            raise OverflowError(f"at {k}")
    return x[0] * x[1]


def leaves_the_domain(x):
    return sum(math.sqrt(50 - x[0] * k) for k in range(60))


def divides_by_zero(x):
    return sum(1 / (int(x[0] * k) - 60) for k in range(60)) * x[1]


def asserts(x):
    for k in range(60):
        assert x[0] * k < 50, "too far"
    return x[0] * x[1]


def factorises(x):
    return np.linalg.cholesky(np.array([[1, x[0]], [x[0], 1]]))[1, 1] if x[1] > 1 else x[0]


def reads_past_the_end(x):
    return sum(np.arange(50.0)[int(x[0] * k)] * x[1] for k in range(60))


def writes_before_the_start(x):
    y = np.zeros(50)
    for k in range(60):
        y[-int(x[0] * k)] = x[1]
    return y.sum()


def reads_past_the_end_of_a_list(x):
    k, items = 0, [1.0] * 50
    while items[k] * k < 60 * x[0]:
        k += 1
    return k * x[1]


def stores_nan_as_an_integer(x):
    counts = np.zeros(2, int)
    counts[0] = x[1] if x[0] < 1 else np.nan
    return counts[0] * x[1]


RAISING = [
    *[raises_itself, leaves_the_domain, divides_by_zero, asserts, factorises, stores_nan_as_an_integer],
    *[reads_past_the_end, writes_before_the_start, reads_past_the_end_of_a_list],
]


@pytest.mark.parametrize("f", RAISING)
def test_what_the_plain_call_raises_is_raised_at_that_point(backend, f):
    prep = di.prepare(f, LOW, backend=backend)
    with pytest.raises(Exception) as plain:
        f(HIGH)
    with pytest.raises(type(plain.value)) as prepared:
        prep.gradient(HIGH)
    assert str(prepared.value).splitlines()[0] == str(plain.value).splitlines()[0]
    assert_allclose(prep.value(1.1 * LOW), f(1.1 * LOW))
