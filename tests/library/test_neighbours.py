"""Searches in k-d trees follow the points as they move."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.spatial import KDTree, cKDTree

import diffiface as di

RNG = np.random.default_rng(1)
FIXED, START, *POINTS = RNG.uniform(0, 1, (5, 8, 2))
TREE = KDTree(FIXED)


def finite(distances):
    return np.where(np.isfinite(distances), distances, 0)


def in_balls(x):
    return sum(np.sum(x[near] ** 2) * k for k, near in enumerate(cKDTree(x).query_ball_point(FIXED, x[0, 0])))


@pytest.mark.parametrize(
    "f",
    [
        lambda x: TREE.query(x)[0],
        lambda x: FIXED[TREE.query(x, k=[1, 3], p=1)[1]] * x[:, None],
        lambda x: TREE.query(x, 2, 0, np.inf)[0],
        lambda x: KDTree(x).query(x, k=2)[0][:, 1],
        lambda x: finite(cKDTree(x, leafsize=2).query(FIXED, k=3, distance_upper_bound=0.3)[0]),
        lambda x: cKDTree(x, boxsize=[1, 0]).query(FIXED, k=4)[0],
        lambda x: cKDTree(list(x)).query([x[0, 0], 0.5])[0],
        lambda x: x[[k for near in TREE.query_ball_tree(KDTree(x), 0.4) for k in near]],
        lambda x: x * KDTree(x).count_neighbors(TREE, 0.4) + KDTree(x).data,
        lambda x: np.array([x[i] @ x[j] for i, j in KDTree(x).query_pairs(0.5)]),
        in_balls,
    ],
)
def test_against_plain_calls(f):
    def loss(x):
        return np.sum(np.sin(f(x)))

    prep = di.prepare(loss, START)
    for x in POINTS:
        value, gradient = prep.value_and_gradient(x)
        assert_allclose(value, loss(x))
        steps = 1e-7 * np.eye(x.size).reshape(-1, *x.shape)  # so that no neighbour changes
        assert_allclose(gradient.ravel(), [(loss(x + h) - loss(x - h)) / 2e-7 for h in steps], atol=1e-6)


def test_nearest_neighbours_need_one_recording():
    calls = []

    def loss(x):
        calls.append(None)
        return np.sum(TREE.query(x)[0])

    prep = di.prepare(loss, START)
    calls.clear()
    prep.gradient(POINTS[0])
    assert not calls
    with pytest.raises(ValueError, match="finite"):
        prep.gradient(START * np.nan)


def test_what_a_tree_of_traced_points_lacks():
    def f(x, points):
        return x.sum() * KDTree(points).sparse_distance_matrix(TREE, 0.5).sum()

    assert_allclose(di.prepare(f, START, START).value(START, POINTS[0]), f(START, POINTS[0]))
    with pytest.raises(di.UntraceableError, match="reads sparse_distance_matrix of a tree"):
        di.prepare(lambda x: f(x, x), START)
