"""`Objective.minuit` against a plain `Minuit`, and against the exact errors of a quadratic."""

import copy
import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose

from diffiface.optimize import Objective

iminuit = pytest.importorskip("iminuit")

COVARIANCE = np.array([[1.0, 3, 0], [3, 100, 50], [0, 50, 1e4]])
PRECISION = np.linalg.inv(COVARIANCE)


def chi2(p):
    return (p - 1) @ PRECISION @ (p - 1)


def pair(f, start=(0.0, 0.0, 0.0)):
    return Objective(f, np.array(start)).minuit(), iminuit.Minuit(f, start)


@pytest.mark.parametrize("fixed", [0, 1, 2])
def test_errors_with_a_fixed_parameter(fixed):
    fit, free = pair(chi2)[0], np.arange(3) != fixed
    fit.fixed[fixed] = True
    assert fit.migrad().hesse().valid
    assert_allclose(
        np.array(fit.covariance)[free][:, free], np.linalg.inv(PRECISION[free][:, free]), atol=1e-2
    )


@pytest.mark.parametrize("limits", [(None, 0.5), (-5, 0.5), (-5, 5)])
def test_a_minimum_at_or_inside_a_limit(limits):
    ours, theirs = pair(chi2)
    for fit in ours, theirs:
        fit.limits[0], fit.tol = limits, 1e-5
        assert fit.migrad().hesse().valid
    assert_allclose(ours.values, theirs.values, atol=0.05)
    assert_allclose(ours.errors[1:], theirs.errors[1:], rtol=1e-2)


def test_minos_and_profiles():
    fit = pair(chi2)[0].migrad().minos()
    assert_allclose([error.upper for error in fit.merrors.values()], [1, 10, 100], rtol=1e-2)
    points, values, valid = fit.mnprofile("x[0]", size=3)
    assert valid.all()
    assert_allclose(values, (points - 1) ** 2, atol=1e-3)


def test_the_attributes_of_a_cost_function_are_read():
    class Cost:
        errordef, ndata = 0.5, 10

        def __init__(self):
            self._parameters = {"a": (-5, 5), "b": None, "c": None}

        def __call__(self, p):
            return chi2(p) / 2

    ours, theirs = (fit.migrad().hesse() for fit in pair(Cost()))
    assert (ours.errordef, ours.ndof, list(ours.limits)) == (
        theirs.errordef,
        theirs.ndof,
        list(theirs.limits),
    )
    assert_allclose(ours.errors, theirs.errors, rtol=1e-2)
    assert Objective(Cost(), np.zeros(3)).minuit(2.0).errordef == 2


def test_errors_of_a_float32_function():
    sample = np.random.default_rng(0).normal(3, 2, 400).astype("f4")
    fit = Objective(
        lambda p: np.sum(((sample - p[0]) / p[1]) ** 2 + 2 * np.log(p[1])), np.ones(2, "f4")
    ).minuit()
    assert fit.migrad().hesse().valid
    assert_allclose(fit.errors, sample.std() / np.sqrt([400, 800]), rtol=2e-2)


def test_it_can_be_copied_and_pickled():
    fit = pair(chi2)[0].migrad()
    for other in copy.copy(fit), copy.deepcopy(fit), pickle.loads(pickle.dumps(fit)):
        assert_allclose(other.hesse().errors, [1, 10, 100], rtol=1e-3)
