import numpy as np
from scipy.spatial import KDTree, cKDTree

from checker import case

GRID = np.random.default_rng(0).uniform(-2, 2, (9, 2))


def pair_energy(points):
    first, second = cKDTree(points).query_pairs(2.0, output_type="ndarray").T
    return np.sum(np.exp(points[first] - points[second]))


def near_the_grid(points):
    fixed, moving = cKDTree(GRID), cKDTree(points)
    counts = fixed.query_ball_point(points, 1.5, return_length=True) + fixed.count_neighbors(moving, 1.0)
    counts += len(fixed.query_pairs(1 + abs(points[0, 0])))
    return points.T * counts.astype(points.dtype) * len(fixed.query_ball_tree(moving, 2.0)[0])


LISTING = [cKDTree.query_ball_point, cKDTree.query_ball_tree, cKDTree.count_neighbors, cKDTree.query_pairs]
CASES = [
    case(
        [KDTree, cKDTree.query],
        lambda points, x: (KDTree(points).query(x, 2), KDTree(GRID).query(x)),
        (6, 2),
        (3, 2),
    ),
    case([cKDTree, *LISTING], lambda x: (pair_energy(x), near_the_grid(x)), (5, 2)),
]
