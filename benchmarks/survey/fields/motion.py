"""These calls survey rigid-body geometry, robotics and state estimation."""

# mypy: disable-error-code="import-not-found, import-untyped, no-any-return"

import numpy as np
from numpy.typing import ArrayLike

from survey.registry import Vector, call, noise

CLOUD = noise(6, 3)
TRACK = 0.5 * np.arange(20) + 0.4 * noise(20)


@call("pytransform3d", 0.3, -0.5, 0.8)
def euler_angles_to_quaternion(x: Vector) -> ArrayLike:
    from pytransform3d import rotations as pr

    return pr.quaternion_from_matrix(pr.matrix_from_euler(x, 2, 1, 0, False))


@call("pytransform3d", 0.3, -0.2, 0.5, 1.0, 0.4, -0.7)
def move_points_by_a_twist(x: Vector) -> ArrayLike:
    from pytransform3d import transformations as pt

    return pt.transform(pt.transform_from_exponential_coordinates(x), pt.vectors_to_points(CLOUD))[:, :3]


@call("pytransform3d", 0.4, 0.2, -0.6, 0.35)
def quaternion_slerp(x: Vector) -> ArrayLike:
    from pytransform3d import rotations as pr

    end = pr.quaternion_from_compact_axis_angle(x[:3])
    return pr.axis_angle_from_quaternion(pr.quaternion_slerp(np.array([0.8, 0.6, 0, 0]), end, x[3]))


@call("pytransform3d", 0.5, -0.8, 0.3)
def chain_of_frames(x: Vector) -> ArrayLike:
    from pytransform3d import rotations as pr
    from pytransform3d import transformations as pt
    from pytransform3d.transform_manager import TransformManager

    frames = TransformManager()
    frames.add_transform("arm", "base", pt.transform_from(pr.active_matrix_from_angle(2, x[0]), [0, 0, 0.4]))
    frames.add_transform("tool", "arm", pt.transform_from(pr.active_matrix_from_angle(1, x[1]), [x[2], 0, 0]))
    frames.add_transform("camera", "base", pt.transform_from(np.eye(3), [1, 0.5, 1]))
    return pt.exponential_coordinates_from_transform(frames.get_transform("tool", "camera"))


@call("pytransform3d", 0.004, 0.1, -6.0)
def camera_projection(x: Vector) -> ArrayLike:
    from pytransform3d import camera
    from pytransform3d import rotations as pr
    from pytransform3d import transformations as pt

    pose = pt.transform_from(pr.active_matrix_from_angle(0, x[1]), [0, 0, x[2]])
    return camera.world2image(pt.vectors_to_points(CLOUD), pose, (0.0036, 0.0027), (640, 480), x[0])


@call("pytransform3d", 0.3, 0.6, 0.02)
def compose_uncertain_poses(x: Vector) -> ArrayLike:
    from pytransform3d import transformations as pt
    from pytransform3d import uncertainty

    step = pt.transform_from_exponential_coordinates([0, 0.1, x[0], x[1], 0, 0])
    spread = x[2] * np.diag([0.1, 0.1, 1, 0.5, 0.2, 0.1])
    return uncertainty.concat_globally_uncertain_transforms(step, spread, step, spread)[1]


@call("spatialmath-python", 0.4, -0.7, 0.9, 0.35)
def arm_forward_kinematics(x: Vector) -> ArrayLike:
    from spatialmath import SE3

    return (SE3.Rz(x[0]) * SE3.Tz(0.4) * SE3.Ry(x[1]) * SE3.Tx(x[3]) * SE3.Ry(x[2]) * SE3.Tx(0.25)).t


@call("spatialmath-python", 0.2, -0.4, 0.7, 1.0, 0.5)
def pose_error(x: Vector) -> ArrayLike:
    from spatialmath import SE3

    pose = SE3(x[3], x[4], 0.2) * SE3.RPY(x[:3])
    return (SE3.Rx(0.5, t=[1, 0, 0]).inv() * pose).log(twist=True)


@call("spatialmath-python", 0.3, 0.5, -0.2)
def integrate_a_gyroscope(x: Vector) -> ArrayLike:
    from spatialmath import UnitQuaternion

    attitude = UnitQuaternion()
    for rate in CLOUD:
        attitude = attitude * UnitQuaternion.EulerVec(0.1 * (rate - x))
    return attitude.rpy()


@call("spatialmath-python", 0.8, 1.5, 0.4)
def interpolate_poses(x: Vector) -> ArrayLike:
    from spatialmath import SE3

    return SE3.Rx(0.2).interp(SE3(x[1], 0.5, 0) * SE3.Ry(x[0]), x[2]).A


@call("spatialmath-python", 0.7, 0.3, 0.5)
def screw_motion_adjoint(x: Vector) -> ArrayLike:
    from spatialmath import Twist3

    return Twist3.UnitRevolute([0, x[2], 1], [x[1], 0.2, 0]).exp(x[0]).Ad()


@call("spatialmath-python", 1.0, -0.5, 0.6)
def planar_scan_alignment(x: Vector) -> ArrayLike:
    from spatialmath import SE2

    return (SE2(x[0], x[1], x[2]) * SE2(0.2, 0, 0.1)).inv() * CLOUD[:, :2].T


@call("filterpy", 0.05, 0.3)
def kalman_likelihood(x: Vector) -> ArrayLike:
    from filterpy.common import Q_discrete_white_noise
    from filterpy.kalman import KalmanFilter

    tracker = KalmanFilter(dim_x=2, dim_z=1)
    tracker.F, tracker.H = np.array([[1.0, 1], [0, 1]]), np.array([[1.0, 0]])
    tracker.Q = Q_discrete_white_noise(2, dt=1.0, var=x[0])
    tracker.R *= x[1]
    total = 0.0
    for position in TRACK:
        tracker.predict()
        tracker.update(position)
        total += tracker.log_likelihood
    return total


@call("filterpy", 0.05, 0.3)
def rauch_smoother(x: Vector) -> ArrayLike:
    from filterpy.common import Q_continuous_white_noise, kinematic_kf

    tracker = kinematic_kf(dim=1, order=1)
    tracker.Q = Q_continuous_white_noise(2, dt=1.0, spectral_density=x[0])
    tracker.R = np.array([[x[1]]])
    means, covariances, _, _ = tracker.batch_filter(TRACK)
    return tracker.rts_smoother(means, covariances)[0]


@call("filterpy", 0.02, 0.2, 3.0)
def unscented_ranging(x: Vector) -> ArrayLike:
    from filterpy.kalman import MerweScaledSigmaPoints, UnscentedKalmanFilter

    tracker = UnscentedKalmanFilter(
        dim_x=2,
        dim_z=1,
        dt=1.0,
        fx=lambda state, dt: np.array([state[0] + dt * state[1], state[1]]),
        hx=lambda state: np.array([np.hypot(state[0], x[2])]),
        points=MerweScaledSigmaPoints(2, alpha=0.5, beta=2.0, kappa=1.0),
    )
    tracker.x, tracker.Q, tracker.R = np.array([2.0, 0.4]), x[0] * np.eye(2), x[1] * np.eye(1)
    for distance in np.hypot(TRACK[:12] + 2, 3):
        tracker.predict()
        tracker.update(distance)
    return tracker.x


@call("filterpy", 0.02, 0.01, 4.0)
def extended_bearings(x: Vector) -> ArrayLike:
    from filterpy.kalman import ExtendedKalmanFilter

    tracker = ExtendedKalmanFilter(dim_x=2, dim_z=1)
    tracker.x, tracker.F = np.array([0.0, 0.4]), np.array([[1.0, 1], [0, 1]])
    tracker.Q *= x[0]
    tracker.R *= x[1]
    for bearing in np.arctan2(TRACK[:12], 4):
        tracker.predict()
        tracker.update(
            np.array([bearing]),
            lambda state: np.array([[x[2] / (state[0] ** 2 + x[2] ** 2), 0]]),
            lambda state: np.array([np.arctan2(state[0], x[2])]),
        )
    return tracker.x


@call("filterpy", 0.5, 0.1)
def alpha_beta_gains(x: Vector) -> ArrayLike:
    from filterpy.gh import GHFilter

    return GHFilter(x=0.0, dx=0.3, dt=1.0, g=x[0], h=x[1]).batch_filter(TRACK)


@call("filterpy", 0.01, 0.5, 0.9)
def interacting_models(x: Vector) -> ArrayLike:
    from filterpy.common import kinematic_kf
    from filterpy.kalman import IMMEstimator

    calm, agile = kinematic_kf(1, 1), kinematic_kf(1, 1)
    calm.Q *= x[0]
    agile.Q *= x[1]
    bank = IMMEstimator([calm, agile], np.array([0.5, 0.5]), np.array([[x[2], 1 - x[2]], [0.1, 0.9]]))
    for position in TRACK[:10]:
        bank.predict()
        bank.update(position)
    return np.concatenate([bank.x.ravel(), bank.mu])


@call("filterpy", 2.0, 0.3, 0.1)
def van_loan_discretisation(x: Vector) -> ArrayLike:
    from filterpy.common import van_loan_discretization

    dynamics = np.array([[0, 1], [-x[0], -x[1]]])
    return np.array(van_loan_discretization(dynamics, np.array([[0.0], [2.0]]), x[2]))
