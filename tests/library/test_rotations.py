"""`Rotation`, whose methods SciPy has both compiled and in Python."""

import importlib.util

import numpy as np
import pytest
from scipy.spatial.transform import Rotation, Slerp

import checker
import diffiface as di
from directional import check_along

IS_FOLLOWED = importlib.util.find_spec("scipy.spatial.transform._rotation_xp") is not None
followed = pytest.mark.skipif(not IS_FOLLOWED, reason="this SciPy has rotations only in compiled code")

turn = Rotation.from_rotvec
ONE, THREE, V = turn([0.1, 0.5, -0.3]), turn(np.arange(9).reshape(3, 3) / 9), np.array([1, 2, -0.5])

USES = {
    "conversions": lambda a: [
        (r := turn(a)).as_matrix(),
        r.as_quat(True),
        r.as_rotvec(degrees=True),
        r.as_mrp(),
    ],
    "euler": lambda a: (
        Rotation.from_euler("ZXZ", a + 0.5).as_euler("xyz"),
        Rotation.from_euler("z", a[0]).apply(V),
    ),
    "davenport": lambda a: Rotation.from_davenport(np.eye(3), "e", a).as_davenport(np.eye(3), "i"),
    "quaternion": lambda a: (Rotation.from_quat([*a, 2]).as_matrix(), Rotation.from_mrp(a).as_quat()),
    "matrix": lambda a: Rotation.from_matrix(np.eye(3) + np.outer(a, V) / 9).as_quat(),
    "composition": lambda a: (
        (THREE * turn(a).inv()).apply(a + V, inverse=True),
        (ONE * turn(a)).magnitude(),
    ),
    "power": lambda a: ((turn(a) ** 0.3).apply(V), (ONE ** a[0]).apply(V)),
    "mean": lambda a: (THREE * turn(a)).mean(1 + a**2).as_matrix(),
    "reduce": lambda a: (turn(a).reduce(THREE).as_quat(), turn(a).reduce(right=THREE).as_quat()),
    "slerp": lambda a: Slerp([0, 1], Rotation.concatenate([ONE, turn(a)]))([0.2, 0.7 + a[0] / 9]).as_matrix(),
    "align": lambda a: Rotation.align_vectors(np.eye(3) + a / 3, np.diag([1.0, 2, 3]))[0].as_rotvec(),
}


@followed
@pytest.mark.parametrize("name", USES)
@pytest.mark.parametrize("a", [[0.3, -0.8, 0.6], [0, 0, 0]], ids=["turned", "identity"])
def test_methods(name, a):
    check_along(USES[name], np.array(a, float))


@followed
@pytest.mark.parametrize("size", [1, 0])
def test_second_derivatives(size):
    check_along(lambda a: (ONE * turn(a)).as_rotvec(), size * V / 3, order=2)


@followed
def test_compiled():
    checker.check(checker.case(turn, lambda a: (turn(a) * ONE).apply(a), (2, 3)), "tape", [np.float64])


@pytest.mark.skipif(IS_FOLLOWED, reason="this SciPy has rotations in Python too")
def test_compiled_rotations_are_refused():
    with pytest.raises(di.UntraceableError):
        di.gradient(lambda a: turn(a).magnitude(), V)
