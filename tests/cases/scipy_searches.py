import numpy as np
from scipy import signal
from scipy.signal import _peak_finding_utils as peaks
from scipy.spatial import KDTree, cKDTree

from checker import case, positive

GRID = np.random.default_rng(0).uniform(-2, 2, (9, 2))


def pair_energy(points):
    first, second = cKDTree(points).query_pairs(2.0, output_type="ndarray").T
    return np.sum(np.exp(points[first] - points[second]))


def near_the_grid(points):
    fixed, moving = cKDTree(GRID), cKDTree(points)
    counts = fixed.query_ball_point(points, 1.5, return_length=True) + fixed.count_neighbors(moving, 1.0)
    counts += len(fixed.query_pairs(1 + abs(points[0, 0])))
    return points.T * counts.astype(points.dtype) * len(fixed.query_ball_tree(moving, 2.0)[0])


def shapes_of_peaks(p):
    wave = p[0] * np.sin(np.linspace(0, 20, 40) + p[1]) + np.linspace(0, 1, 40)
    places, found = signal.find_peaks(wave, 0, distance=3, prominence=0.1, width=1, rel_height=p[2] / 3)
    names = "peak_heights", "prominences", "widths", "width_heights", "left_ips", "right_ips"
    return places[:2], *[found[name][:2].astype(p.dtype) for name in names]


PEAKS = [peaks._local_maxima_1d, peaks._select_by_peak_distance, peaks._peak_prominences, peaks._peak_widths]
LISTING = [cKDTree.query_ball_point, cKDTree.query_ball_tree, cKDTree.count_neighbors, cKDTree.query_pairs]
CASES = [
    case(PEAKS, shapes_of_peaks, positive((3,))),
    case(
        [KDTree, cKDTree.query],
        lambda points, x: (KDTree(points).query(x, 2), KDTree(GRID).query(x)),
        (6, 2),
        (3, 2),
    ),
    case([cKDTree, *LISTING], lambda x: (pair_energy(x), near_the_grid(x)), (5, 2)),
]
