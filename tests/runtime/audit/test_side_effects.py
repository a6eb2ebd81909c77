"""An audit is seldom made, runs the function little, and leaves its objects at the point asked for."""

import warnings
from collections import deque

import numpy as np
import pytest
from numpy.testing import assert_allclose

import diffiface as di
from agreement import guarded
from diffiface.runtime.audit import auditor

T = np.linspace(0, 2, 5)


@pytest.fixture
def audits(monkeypatch):
    """The list to which each audit adds an item."""
    made, audit = [], auditor.audit
    monkeypatch.setattr(auditor, "audit", lambda *given: made.append(None) or audit(*given))
    return made


def counting(f):
    """The runs are counted where an audit does not take them back, as it does in a list."""
    runs = deque()
    return lambda x: runs.append(None) or f(x), runs


def sinc(k):
    z = k * T
    return np.sum(np.where(z == 0, 1, np.sin(z) / np.where(z == 0, 1, z)))


def kepler(e):
    total = 0.0
    for mean in np.linspace(0.1, 3, 100):
        angle = mean
        while abs(residual := angle - e * np.sin(angle) - mean) > 1e-12:
            angle -= residual / (1 - e * np.cos(angle))
        total += angle
    return total


def test_a_call_that_meets_no_hint_is_not_audited(audits):
    prep = di.prepare(lambda x: np.sum(np.where(x == 0, 1, abs(x)) + np.sqrt(x + 1)), T + 1)
    prep.gradient(T + 2)
    assert not audits
    prep.gradient(T)
    assert len(audits) == 1


@pytest.mark.parametrize(("f", "most"), [(sinc, 6), (kepler, 30)])
def test_a_hint_that_every_call_meets_is_seldom_audited(f, most, audits):
    f, runs = counting(f)
    prep = di.prepare(f, 0.5)
    for x in np.random.default_rng(0).uniform(0.1, 0.9, 1000):
        prep.gradient(x)
    assert 0 < len(audits) <= most
    assert len(runs) == 2


class Model:
    """Its shortcut is a guard, so only the function itself can tell what lies beside it."""

    def __call__(self, x):
        self.x = x
        return 1.0 if guarded(x == 0) else np.expm1(x) / x


def test_the_function_runs_a_few_times_and_last_at_the_point():
    f, runs = counting(model := Model())
    prep = di.prepare(f, 0.0)
    assert len(runs) <= 6
    for _ in range(30):
        assert_allclose(prep.gradient(0.0), 0.5)
        assert model.x == 0
        assert isinstance(model.x, float)
    assert len(runs) <= 9


def test_data_that_only_the_path_beside_the_point_reads_is_watched():
    settings = {"k": 1.0}
    prep = di.prepare(lambda x: 0.0 if guarded(x == 0) else settings["k"] * x, 0.0)
    assert_allclose([prep.gradient(0.0) for _ in range(3)], 1)
    settings["k"] = 2.0
    with pytest.warns(UserWarning, match="has changed"):
        assert_allclose(prep.gradient(0.0), 2)


def test_a_step_with_its_own_rule_is_last_called_at_the_point():
    seen = []
    step = di.custom_rule(lambda a: seen.append(float(a)) or 2 * a, vjp=lambda inputs, y, w: (2 * w,))
    prep = di.prepare(lambda x: step(x) + (1.0 if x == 0 else np.expm1(x) / x), 1.0)
    assert_allclose(prep.gradient(0.0), 2.5)
    assert seen[-1] == 0


def test_a_function_that_raises_on_both_sides():
    def f(x):
        if not guarded(x == 1):
            raise ValueError("only 1 will do")
        return 3 * x

    assert di.prepare(f, 1.0).gradient(1.0) == 3


def test_a_loop_that_never_ends_beside_the_point():
    def f(x):
        gap = x - 1
        while abs(gap) > 1e-12:
            gap = -gap
        return x + gap

    assert di.prepare(f, 1.0).gradient(1.0) == 2


def test_numpy_does_not_warn_of_the_points_beside():
    with warnings.catch_warnings(record=True, action="always") as caught:
        assert_allclose(di.gradient(lambda x: 0.0 if guarded(x == 0) else np.sqrt(x) ** 2, 0.0), 1)
    assert not caught


def test_what_the_function_does_only_beside_the_point_is_taken_back():
    class Careful:
        def __init__(self):
            self.points = []

        def __call__(self, x):
            self.points.append(float(x))
            if x < 0:
                warnings.warn("a negative rate", stacklevel=1)
                self.has_failed = True
                return 1e10
            return 1.0 if x == 0 else np.expm1(x) / x

    with warnings.catch_warnings(record=True, action="always") as caught:
        assert_allclose(di.gradient(model := Careful(), 0.0), 0.5)
    assert not caught
    assert not hasattr(model, "has_failed")
    assert set(model.points) == {0}


def test_no_batch_is_taken_for_an_audit():
    batches = iter([1.0, 2.0, 3.0])

    def f(x):
        return next(batches) * (x if guarded(x == 0) else 2 * x)

    assert [di.gradient(f, 0.0) for _ in range(3)] == [1, 2, 3]
