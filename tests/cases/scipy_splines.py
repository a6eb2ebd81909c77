import numpy as np
from scipy import interpolate

from checker import case, real
from diffiface.trace.dispatch import load_definitions

from .scipy_stats import in_doubles

load_definitions()
KNOTS = np.array([-1.5, -1.1, -0.2, 0.3, 0.8, 1.2, 1.6])
VALUES = np.array([1.0, 0.2, -0.7, 0.4, 2.0, 1.5, 1.0])
ROWS = np.stack([VALUES, VALUES**2])
POINTS = real((2, 3))  # some of which lie outside
CUBIC = interpolate.CubicSpline(KNOTS, VALUES)
BASIS = interpolate.make_interp_spline(KNOTS, VALUES)
TCK = interpolate.splrep(KNOTS, VALUES)
OTHERS = [
    interpolate.CubicSpline(KNOTS, VALUES, bc_type="periodic"),
    interpolate.PchipInterpolator(KNOTS, ROWS, axis=1),
]
OTHER_BASES = [
    interpolate.make_interp_spline(KNOTS, VALUES, bc_type="periodic"),
    interpolate.make_interp_spline(KNOTS, ROWS, k=2, axis=1),
]
SMOOTH = [interpolate.UnivariateSpline(KNOTS, VALUES, s=0.1, ext=ext) for ext in (0, 1, 3)]

CASES = [
    case(interpolate.PPoly.__call__, in_doubles(lambda x: [CUBIC(x), CUBIC(x[0, 0], 1)]), POINTS),
    case(interpolate.PPoly.__call__, in_doubles(lambda x: [own(x) for own in OTHERS]), POINTS),
    case(interpolate.BSpline.__call__, in_doubles(lambda x: [BASIS(x), BASIS(x[0, 0], 1)]), POINTS),
    case(interpolate.BSpline.__call__, in_doubles(lambda x: [own(x) for own in OTHER_BASES]), POINTS),
    case(interpolate.splev, in_doubles(lambda x: [interpolate.splev(x, TCK, der) for der in (0, 1)]), POINTS),
    case(interpolate.UnivariateSpline.__call__, in_doubles(lambda x: [own(x) for own in SMOOTH]), POINTS),
]
