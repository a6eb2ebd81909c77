"""Calls are timed at points that have not been seen, and that the function can take."""

import math
import warnings
from itertools import islice

import numpy as np
import pytest

import diffiface as di
from diffiface import bench
from diffiface.bench.points import Points
from diffiface.runtime.nearby import nearby


def first(points, count=50):
    return list(islice(points, count))


def points_of(f, x, **options):
    return Points(di.Scenario(f, x, **options), f(x))


def entropy(p):
    if abs(np.sum(p) - 1) > 1e-9:
        raise ValueError("p must sum to 1")
    return -np.sum(p * np.log(p))


def test_every_entry_moves_both_ways_on_its_own_scale():
    x = {"large": np.array([1e6, 0]), "small": np.array([2e-9, 0]), "zero": 0.0, "list": [1, -2], "n": 3}
    flat, points = di.ravel(x)[0], first(nearby(x, 0.1), 200)
    steps = np.array([di.ravel(point)[0] for point in points]) - flat
    reach = 0.1 * np.array([1e6, 1, 2e-9, 1e-9, 1, 1, 2])
    np.testing.assert_allclose([steps.max(0) / reach, -steps.min(0) / reach], 0.95, atol=0.05)
    assert len(np.unique(steps)) == steps.size
    assert points[0]["n"] == 3
    assert (di.ravel(next(nearby(x, 0.1)))[0] == di.ravel(points[0])[0]).all()


@pytest.mark.parametrize("library", ["numpy", "jax.numpy", "torch"])
@pytest.mark.parametrize("dtype", ["float32", "complex64"])
@pytest.mark.parametrize("shape", [(), (0,), (3,), (2, 3)])
def test_a_point_keeps_the_form_of_x(library, dtype, shape):
    x = pytest.importorskip(library).asarray(np.ones(shape, dtype))
    x = x[()] if library == "numpy" else x
    point = next(nearby(x))
    assert (type(point), point.dtype, point.shape) == (type(x), x.dtype, x.shape)
    steps = di.ravel(point)[0] - di.ravel(x)[0]
    assert ((steps != 0) & (abs(steps) <= 0.05)).all()


@pytest.mark.parametrize("x", [np.eye(30), np.array([[2, 1j], [-1j, 2]]), np.stack([np.eye(2)] * 3)])
def test_a_covariance_stays_one(x):
    point = next(nearby(x))
    assert (point == point.mT.conj()).all()
    assert (point != x).all()
    assert (np.linalg.eigvalsh(point) > 0).all()


def test_an_infinite_entry_stays():
    assert next(nearby(np.array([np.inf, 1.0])))[0] == np.inf


@pytest.mark.parametrize("log", [math.log, np.log])
def test_points_outside_the_domain_are_left_out(log):
    points = points_of(lambda p: log(1 - p), 0.99)
    assert (points.move, "left out" in points.note) == (0.05, True)
    assert max(first(points)) < 1
    assert first(points) == first(points)


def test_x_is_repeated_with_a_remedy_if_no_point_is_valid():
    points = points_of(entropy, np.full(4, 0.25))
    assert points.move == 0
    assert all(words in points.note for words in ["p must sum to 1", "move(x, rng)"])
    assert np.unique(first(points)).tolist() == [0.25]


def test_a_scenario_makes_its_own_points():
    points = points_of(entropy, np.full(4, 0.25), move=lambda p, rng: rng.dirichlet(400 * p))
    assert (points.move, points.note, len(np.unique(first(points)))) == ("custom", "", 200)
    with pytest.raises(di.InputError, match="shapes and dtypes of x"):
        points_of(entropy, np.full(4, 0.25), move=lambda p, rng: p[1:])


def test_the_runner_counts_recordings_and_catches_an_answer_that_is_kept():
    def positive_squares(x):
        warnings.simplefilter("error") if x[0] == 2 else None  # as a user's file may
        return np.sum(np.sort(x[x > 1]) ** 2)

    x = np.r_[2, np.linspace(0.9, 1.1, 40)]
    scenario = di.Scenario(positive_squares, x, baselines={"kept": lambda _: 2 * x * (x > 1)})
    tape, kept = bench.run(scenario, backends="tape", quick=True).rows
    assert (tape.status, tape.message) == ("ok", "")
    assert tape.recordings > tape.calls / 2
    assert (kept.status, "right at x, but not" in kept.message) == ("wrong", True)


def test_no_point_comes_twice_and_a_rare_error_costs_no_row():
    rare, seen = next(islice(nearby(2.0), 3, None)), set()

    def cube(x):
        return math.log(x != rare) + x**3

    def gradient(x):
        cube(x)
        if x in seen and len(seen) > 300:  # the sequence starts again after the error
            raise AssertionError("A point has come twice.")
        seen.add(x)
        return 3 * x**2

    scenario = di.Scenario(cube, 2.0, expected=12.0, baselines={"by hand": gradient})
    (row,) = bench.run(scenario, backends=[], quick=True).rows
    assert (row.status, row.move, "left out" in row.message) == ("ok", 0.05, True)
