"""Every NumPy function goes through the checker, and none may be added without a case."""

import contextlib

import numpy as np
import pytest
from numpy.testing import assert_allclose

import cases
import checker
import diffiface as di
from diffiface.trace import dispatch


@pytest.mark.parametrize("label", checker.BACKENDS)
@pytest.mark.parametrize("case", cases.ALL, ids=str)
def test_case(case, label):
    checker.check(case, label)


@pytest.mark.parametrize("case", cases.ALL, ids=str)
def test_complex_inputs_are_right_or_refused(case):
    """A definition that was written for real numbers must not take complex ones on trust."""
    rng = np.random.default_rng(0)
    point = [checker.with_imaginary_part(given, 0.05).draw(rng) for given in case.inputs]
    x, rest = case.split([np.asarray(a)[()] for a in point])
    line = {k: rng.normal(size=a.shape) + 1j * rng.normal(size=a.shape) for k, a in x.items()}
    try:
        value, up, down = (
            case.objective({k: x[k] + h * line[k] for k in x}, rest)[0] for h in (0, 1e-7, -1e-7)
        )
    except (TypeError, ValueError, NotImplementedError, Warning):  # NumPy takes no complex numbers there
        return
    with contextlib.suppress(di.UntraceableError):
        (found, _), gradient = di.value_and_gradient(case.objective, x, rest, has_aux=True)
        assert_allclose(found, value, rtol=1e-9)
        if np.isfinite(slope := sum(np.vdot(gradient[k], line[k]).real for k in x)):
            assert_allclose(slope, (up - down) / 2e-7, rtol=1e-4, atol=1e-5)


def test_every_function_has_a_case():
    covered = {function for case in cases.ALL for function in case.covers}
    missing = {*dispatch.FUNCTIONS, *dispatch.ELEMENTWISE} - covered
    assert not missing, f"Add a line to tests/cases for: {sorted(map(checker.name_of, missing))}"


def test_cases_reach_the_functions_that_they_name(monkeypatch):
    reached = set()

    class Watched(dict):
        def __getitem__(self, function):
            reached.add(function)
            return super().__getitem__(function)

        def get(self, function):
            reached.add(function)
            return super().get(function)

    defined = {*dispatch.FUNCTIONS, *dispatch.ELEMENTWISE}
    # The operators look their primitives up once, when they are defined.
    operators = {
        np.add,
        np.subtract,
        np.multiply,
        np.divide,
        np.power,
        np.remainder,
        np.negative,
        np.absolute,
    }
    monkeypatch.setattr(dispatch, "FUNCTIONS", Watched(dispatch.FUNCTIONS))
    monkeypatch.setattr(dispatch, "ELEMENTWISE", Watched(dispatch.ELEMENTWISE))
    for case in cases.ALL:
        reached.clear()
        di.value(case.objective, *case.split(checker.sample(case)), has_aux=True)
        assert defined.intersection(case.covers) <= reached | operators, str(case)


def test_the_checker_notices_a_slightly_wrong_rule(monkeypatch):
    monkeypatch.setitem(dispatch.FUNCTIONS, np.radians, (lambda x: x * 0.017453, False))
    with pytest.raises(AssertionError):
        checker.check(checker.case(np.radians, (3,)), "uncompiled")
