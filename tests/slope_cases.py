"""Functions in the style of real numerical code, each at a point where its slope is in doubt.

A treacherous function is differentiable at its point, but the operations that compute it there have another
slope, or none. An innocent function looks as suspicious, but its operations have the true slope, or the
documented one at a kink or a step. Each docstring names the code whose pattern the case follows.

No expected value comes from diffiface. Each is a closed form, or the derivative of a separate formula in
mpmath.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import mpmath as mp
import numpy as np
from scipy import special

import diffiface as di


class Case(NamedTuple):
    f: Callable  # f(x, *args)
    x: object  # the special point: a float or a float array
    op: str
    expected: object  # the true derivative at x
    elsewhere: object  # an ordinary point of the same shape and dtype, at which it may be prepared first
    args: tuple = ()
    rtol: float = 1e-6  # relative to the largest entry of expected (or to 1 if that is 0)


TREACHEROUS = {}  # name -> function that returns a fresh Case
INNOCENT = {}


def treacherous(make):
    TREACHEROUS[make.__name__] = make
    return make


def innocent(make):
    INNOCENT[make.__name__] = make
    return make


mp_exp, mp_log, mp_sqrt, mp_cos, mp_sin = (
    np.frompyfunc(g, 1, 1) for g in (mp.exp, mp.log, mp.sqrt, mp.cos, mp.sin)
)


def exact(formula, x, op):
    """Differentiate a formula of mpmath numbers by central differences with 100 digits.

    The point is first moved by about 1e-14 of its size, so the formula may have a removable singularity at x.
    """
    with mp.workdps(100):
        entries = [mp.mpf(float(entry)) for entry in np.ravel(x)]
        sizes = np.array([abs(entry) or mp.mpf(1) for entry in entries])
        point = np.array(entries) + sizes * np.sqrt(np.arange(2, len(entries) + 2)) * 1e-14
        steps = np.diag(sizes * 1e-20)

        def value(p):
            return np.ravel(np.array(formula(p.reshape(np.shape(x))[()]), dtype=object))

        def slopes(g, p):
            return np.array([(g(p + h) - g(p - h)) / (2 * h.sum()) for h in steps])

        if op in ("hessian", "second_derivative"):
            result = slopes(lambda p: slopes(value, p), point).astype(float)
        else:
            result = slopes(value, point).astype(float)
    if op == "jacobian":
        return result.T
    if op == "gradient":
        return result.reshape(np.shape(x))
    return result[..., 0] if op == "hessian" else result.squeeze()[()]


def smooth_case(f, formula, x, op, elsewhere, args=(), rtol=1e-6):
    """Make a case whose expected value is the derivative of a formula in mpmath."""
    if np.ndim(x):
        x, elsewhere = np.array(x), np.array(elsewhere)
    return Case(f, x, op, exact(formula, x, op), elsewhere, args, rtol)


# Code that several cases share


def stumpff(psi):
    if psi > 1:
        return (1 - math.cos(math.sqrt(psi))) / psi
    if psi < -1:
        return (1 - math.cosh(math.sqrt(-psi))) / psi
    total, term, k = 0.0, 0.5, 1
    while total + term != total:
        total += term
        term *= -psi / ((2 * k + 1) * (2 * k + 2))
        k += 1
    return total


def stumpff_formula(psi):
    return (1 - mp.cos(mp.sqrt(psi))) / psi


def peak_power(p):
    """Return the voltage and the power at which a solar cell gives most, by a golden-section search."""
    light, thermal = p

    def power(v):
        return v * (light - 1e-9 * np.expm1(v / thermal))

    low, high = 0.0, thermal * np.log1p(light / 1e-9)
    while high - low > 1e-8:
        reach = 0.5 * (math.sqrt(5) - 1) * (high - low)
        if power(low + reach) > power(high - reach):
            low = high - reach
        else:
            high = low + reach
    best = 0.5 * (low + high)
    return best, power(best)


def peak_power_formula(p):
    light, thermal = p
    v = thermal * (mp.lambertw(mp.e * (light / 1e-9 + 1)).real - 1)
    return v, v * (light - 1e-9 * mp.expm1(v / thermal))


def rotation_of(w):
    return np.array(mp.expm(mp.matrix(np.cross(np.eye(3), w).tolist())).tolist(), dtype=float)


def polar_formula(a):
    """Return the orthogonal factor of a matrix that is close to a multiple of a rotation."""
    q = mp.matrix(a.tolist())
    for _ in range(12):
        q = (q + q.T**-1) / 2
    return q.tolist()


def gp_formula(covariance, residual):
    k, r = mp.matrix(covariance.tolist()), mp.matrix(residual.tolist())
    return ((r.T * mp.lu_solve(k, r))[0] + mp.log(mp.det(k))) / 2


# Treacherous: a shortcut at a special value


@treacherous
def balanced_heat_exchanger():
    """The effectiveness of a counterflow exchanger has a case for equal flows, as in ht's
    effectiveness_from_NTU."""

    def f(p):
        conductance, hot, cold = p
        units, ratio = conductance / hot, hot / cold
        if np.isclose(ratio, 1):
            return units / (1 + units)
        decay = np.exp(-units * (1 - ratio))
        return (1 - decay) / (1 - ratio * decay)

    def formula(p):
        growth = mp.exp(p[0] / p[1] - p[0] / p[2])
        return (growth - 1) / (growth - p[1] / p[2])

    return smooth_case(f, formula, [6000.0, 4180.0, 4180.0], "gradient", [6000.0, 3000.0, 4180.0])


@treacherous
def yeo_johnson_at_two():
    """The variance of transformed data takes a logarithm for the negative entries only, as in SciPy's
    _yeojohnson_transform."""
    data = np.array([-2.5, -0.8, 0.0, 0.3, 1.1, 1.9])

    def f(power, data):
        up = data >= 0
        out = np.zeros_like(data)
        rise, fall = np.log1p(data[up]), np.log1p(-data[~up])
        out[up] = rise if abs(power) < 1e-15 else np.expm1(power * rise) / power
        out[~up] = -fall if abs(power - 2) < 1e-15 else np.expm1((2 - power) * fall) / (power - 2)
        return np.log(np.var(out))

    def formula(k):
        y = np.array([((1 + d) ** k - 1) / k if d >= 0 else ((1 - d) ** (2 - k) - 1) / (k - 2) for d in data])
        return mp.log(np.mean((y - np.mean(y)) ** 2))

    return smooth_case(f, formula, 2.0, "derivative", 1.4, (data,))


@treacherous
def interpolation_on_a_node():
    """A polynomial is read at shifted points, one of which meets a node, as in SciPy's
    BarycentricInterpolator."""
    nodes, points = np.array([-1.0, -0.5, 0.0, 0.5, 1.0]), np.array([-0.6, 0.1, 0.25, 0.55])
    cubic = np.array([2.0, -1.0, 0.5, 3.0])
    heights = np.polyval(cubic, nodes)
    weights = 1 / np.prod(nodes[:, None] - nodes + np.eye(5), axis=1)

    def f(shift):
        gaps = (points + shift)[:, None] - nodes
        hit = gaps == 0
        gaps[hit] = 1
        terms = weights / gaps
        return np.where(hit.any(axis=1), hit @ heights, terms @ heights / terms.sum(axis=1))

    return Case(f, 0.25, "derivative", np.polyval(np.polyder(cubic), points + 0.25), 0.13)


@treacherous
def convection_weight_in_still_fluid():
    """The weight of the upstream cell is one half within a wide band of Peclet numbers, as in FiPy's
    ExponentialConvectionTerm."""

    def f(peclet):
        slow = abs(peclet) < 1e-3
        safe = np.where(slow, 1.0, peclet)
        return np.where(slow, 0.5, 1 - 1 / safe + 1 / np.expm1(safe))

    def formula(p):
        return [(1 + mp.coth(entry / 2)) / 2 - 1 / entry for entry in p]

    return smooth_case(f, formula, [-2.0, 0.0, 0.7], "jacobian", [-1.0, 0.4, 3.0], rtol=1e-4)


@treacherous
def arm_with_one_straight_joint():
    """The tip of an arm is a product of rotations that skips a joint at zero, as in MatrixExp3 of Modern
    Robotics."""
    axes = np.array([[0.0, 0, 1], [0, 1, 0], [0, 1, 0]])
    links = np.array([[0.0, 0, 0.4], [0.5, 0, 0], [0.3, 0, 0]])

    def turn(w):
        angle = np.linalg.norm(w)
        if angle < 1e-6:
            return np.eye(3)
        k = np.array([[0, -w[2], w[1]], [w[2], 0, -w[0]], [-w[1], w[0], 0]]) / angle
        return np.eye(3) + np.sin(angle) * k + (1 - np.cos(angle)) * k @ k

    def f(joints):
        frame, tip = np.eye(3), np.zeros(3)
        for axis, link, joint in zip(axes, links, joints):
            frame = frame @ turn(axis * joint)
            tip = tip + frame @ link
        return tip

    def formula(q):
        reach = 0.5 * mp.cos(q[1]) + 0.3 * mp.cos(q[1] + q[2])
        drop = 0.5 * mp.sin(q[1]) + 0.3 * mp.sin(q[1] + q[2])
        return [reach * mp.cos(q[0]), reach * mp.sin(q[0]), 0.4 - drop]

    return smooth_case(f, formula, [0.6, -0.4, 0.0], "jacobian", [0.2, 0.5, 0.9])


@treacherous
def matrix_that_is_orthogonal_already():
    """The nearest rotation is the matrix itself if that is orthogonal, as in SciPy's Rotation.from_matrix."""

    def f(a):
        if np.allclose(a @ a.T, np.eye(3), rtol=0, atol=1e-12):
            return a
        u, _, vt = np.linalg.svd(a)
        return u @ vt

    x = rotation_of([0.3, -0.5, 0.8])
    return smooth_case(f, polar_formula, x, "jacobian", x @ np.diag([1.3, 1.0, 0.8]))


@treacherous
def mixture_with_a_weight_of_zero():
    """The logarithm of a weighted sum of exponentials drops the terms without weight, as in SciPy's
    logsumexp."""
    logs = np.array([-701.0, -699.5, -700.2])

    def f(weights, logs):
        kept = np.where(weights == 0, -np.inf, logs)
        top = kept.max()
        return top + np.log(np.sum(weights * np.exp(kept - top)))

    x, terms = np.array([0.7, 0.0, 0.3]), np.exp(logs + 700)
    return Case(f, x, "gradient", terms / (x @ terms), np.array([0.5, 0.2, 0.3]), (logs,))


# Treacherous: an iteration that stops on the value


@treacherous
def stumpff_series_of_a_parabola():
    """A Stumpff function is summed until a term changes nothing, as in poliastro's stumpff_c2."""
    return Case(stumpff, 0.0, "derivative", -1 / 24, 0.4)


@treacherous
def curvature_of_a_hypergeometric_series():
    """A series adds its first vanishing term, and so loses only its curvature, as in poliastro's hyp2f1b."""

    def f(z):
        total = term = 1.0
        for k in range(500):
            term *= z * (k + 3) / (k + 2.5)
            before, total = total, total + term
            if total == before:
                break
        return total

    return Case(f, 0.0, "second_derivative", 2 * (3 / 2.5) * (4 / 3.5), 0.2)


@treacherous
def arm_that_is_at_its_goal():
    """The joint angles for a goal are iterated from the present pose, as in inverse_kinematics of
    PythonRobotics."""
    lengths, pose = np.array([1.0, 0.7]), np.array([0.4, 1.1])

    def tip_and_matrix(joints):
        headings = np.cumsum(joints)
        dx, dy = lengths * np.cos(headings), lengths * np.sin(headings)
        return np.array([dx.sum(), dy.sum()]), np.array([[-dy.sum(), -dy[1]], [dx.sum(), dx[1]]])

    def f(goal):
        joints = pose
        for _ in range(30):
            tip, matrix = tip_and_matrix(joints)
            if np.linalg.norm(goal - tip) < 1e-12:
                break
            joints = joints + np.linalg.solve(matrix, goal - tip)
        return joints

    x, matrix = tip_and_matrix(pose)
    return Case(f, x, "jacobian", np.linalg.inv(matrix), x + np.array([-0.1, 0.05]))


@treacherous
def page_rank_of_a_ring():
    """The ranks in a weighted ring start uniform, which is their limit for equal weights, as in NetworkX's
    pagerank."""
    forward = np.roll(np.eye(5), 1, axis=1)

    def transitions(weights):
        links = weights[:, None] * forward + forward.T
        return links / links.sum(axis=1, keepdims=True)

    def f(weights):
        moves, rank = transitions(weights), np.full(5, 0.2)
        for _ in range(300):
            before, rank = rank, 0.85 * rank @ moves + 0.03
            if np.abs(rank - before).sum() < 1e-12:
                break
        return rank

    def formula(weights):
        system = np.eye(5) - 0.85 * transitions(weights).T
        return list(mp.lu_solve(mp.matrix(system.tolist()), [0.03] * 5))

    return smooth_case(f, formula, np.full(5, 2.0), "jacobian", [2.0, 1.0, 3.0, 0.5, 1.5])


@treacherous
def conjugate_gradients_on_one_mode():
    """A heat equation is solved in one iteration because its source is an eigenvector, as in SciPy's cg."""
    matrix = 2.5 * np.eye(6) - np.eye(6, k=1) - np.eye(6, k=-1)

    def f(source):
        solution, residual, direction = np.zeros(6), source, source
        for _ in range(60):
            size = residual @ residual
            if np.sqrt(size) < 1e-12 * np.linalg.norm(source):
                break
            image = matrix @ direction
            length = size / (direction @ image)
            solution, residual = solution + length * direction, residual - length * image
            direction = residual + (residual @ residual) / size * direction
        return solution

    x = np.sin(np.pi * np.arange(1, 7) / 7)
    return Case(f, x, "jacobian", np.linalg.inv(matrix), np.array([1.0, -0.4, 0.3, 2.0, 0.8, -1.1]))


# Treacherous: x acts through conditions


@treacherous
def neighbours_at_a_given_perplexity():
    """The probabilities of neighbours use a precision that is found by doubling and halving, as in
    scikit-learn's _binary_search_perplexity."""

    def f(distances):
        low, high, precision = 0.0, np.inf, 1.0
        for _ in range(100):
            shares = np.exp(-precision * distances)
            shares = shares / shares.sum()
            excess = -np.sum(shares * np.log(shares)) - np.log(2.5)
            if abs(excess) < 1e-10:
                break
            if excess > 0:
                low = precision
                precision = 2 * precision if high == np.inf else (precision + high) / 2
            else:
                high = precision
                precision = (precision + low) / 2
        return shares

    def formula(distances):
        def shares(precision):
            terms = mp_exp(distances * -precision)
            return terms / terms.sum()

        return shares(mp.findroot(lambda b: shares(b) @ mp_log(shares(b)) + mp.log(2.5), 1.5))

    return smooth_case(f, formula, [0.3, 0.9, 1.4, 2.6], "jacobian", [0.5, 0.7, 1.9, 2.2], rtol=1e-5)


@treacherous
def voltage_of_peak_power():
    """The best voltage of a solar cell is searched within a bracket that moves with x, as in pvlib's
    _golden_sect_DataFrame."""
    return smooth_case(
        lambda p: peak_power(p)[0],
        lambda p: peak_power_formula(p)[0],
        [5.0, 1.6],
        "gradient",
        [4.0, 1.3],
        rtol=1e-4,
    )


@treacherous
def sunrise_by_ever_finer_grids():
    """The time of sunrise is narrowed down on grids to a millisecond, as in Skyfield's find_discrete."""
    fractions = np.linspace(0, 1, 12)

    def f(angles):
        latitude, declination = angles
        start, end = 0.0, 0.5
        while end - start > 1e-3 / 86400:
            days = start + (end - start) * fractions
            swing = np.cos(latitude) * np.cos(declination) * np.cos(2 * np.pi * days)
            first = np.argmax(np.sin(latitude) * np.sin(declination) > swing)
            start, end = days[first - 1], days[first]
        return 24 * end

    def formula(angles):
        return 12 / mp.pi * mp.acos(mp.tan(angles[0]) * mp.tan(angles[1]))

    return smooth_case(f, formula, [0.9, 0.3], "gradient", [0.6, -0.2], rtol=1e-4)


@treacherous
def curve_that_leaves_a_circle():
    """The point where a Bezier curve leaves a circle is found by halving, as in Matplotlib's
    find_bezier_t_intersecting_with_closedpath."""

    def curve(t, control):
        return control * (2 * t * (1 - t)) + np.array([3.0, 0.5]) * t**2

    def f(control):
        inside, outside = 0.0, 1.0
        for _ in range(45):
            middle = (inside + outside) / 2
            if np.hypot(*curve(middle, control)) < 1:
                inside = middle
            else:
                outside = middle
        return curve(inside, control)

    def formula(control):
        return curve(mp.findroot(lambda t: np.sum(curve(t, control) ** 2) - 1, 0.25), control)

    return smooth_case(f, formula, [1.0, 2.0], "jacobian", [0.5, 1.5])


# Treacherous: a cache


@treacherous
def residuals_behind_a_flag():
    """The residuals of a fit are kept until x changes and their penalty is not, as in SciPy's
    VectorFunction."""
    times, seen = np.array([0.5, 1.0, 2.0, 4.0]), np.array([1.6, 1.1, 0.7, 0.2])

    class Fit:
        point, fresh = None, False

        def move(self, p):
            if not np.array_equal(p, self.point):
                self.point, self.fresh = np.array(p), False

        def residuals(self, p):
            self.move(p)
            if not self.fresh:
                self.misfit = self.point[0] * np.exp(-self.point[1] * times) - seen
                self.fresh = True
            return np.concatenate([self.misfit, 0.1 * p])

    fit, x = Fit(), np.array([2.0, 0.6])
    fit.residuals(x)
    decay = np.exp(-0.6 * times)
    expected = np.vstack([np.column_stack([decay, -2 * times * decay]), 0.1 * np.eye(2)])
    return Case(fit.residuals, x, "jacobian", expected, np.array([1.5, 0.4]))


@treacherous
def process_that_keeps_its_factor():
    """A Gaussian process factors its kernel again only when the kernel's parameters change, as in george's
    GP.recompute."""
    sites, seen = np.array([0.0, 0.7, 1.5, 2.8]), np.array([0.9, 1.4, 0.6, -0.3])
    squares = (sites[:, None] - sites) ** 2

    class Process:
        kernel = None

        def loss(self, p):
            if self.kernel is None or np.any(p[1:] != self.kernel):
                self.kernel = p[1:].copy()
                self.factor = np.linalg.cholesky(p[1] * np.exp(-squares / p[2]) + 0.1 * np.eye(4))
            white = np.linalg.solve(self.factor, seen - p[0])
            return white @ white / 2 + np.sum(np.log(np.diag(self.factor)))

    def formula(p):
        return gp_formula(mp_exp(-squares / p[2]) * p[1] + 0.1 * np.eye(4), seen - p[0])

    process = Process()
    process.loss(np.array([0.0, 1.2, 2.0]))
    return smooth_case(process.loss, formula, [0.4, 1.2, 2.0], "gradient", [0.2, 0.8, 1.1])


@treacherous
def kernel_among_the_last_three():
    """A kernel is looked up among the results for the last three length scales, as in GPy's Stationary.K."""
    distances, recent = np.array([0.2, 0.9, 1.7]), []

    def kernel(length):
        for known, result in recent:
            if known == length:
                return result
        result = np.exp(-distances / length)
        recent.append((length, result))
        del recent[:-3]
        return result

    def f(p):
        return np.sum((p[0] * kernel(p[1]) - 0.5) ** 2)

    def formula(p):
        return np.sum((mp_exp(-distances / p[1]) * p[0] - 0.5) ** 2)

    for length in 1.3, 2.0:
        f(np.array([1.0, length]))
    return smooth_case(f, formula, [1.5, 1.3], "hessian", [0.8, 0.6])


# Treacherous: kinks that cancel


@treacherous
def logistic_regression_from_zero():
    """The loss of a classifier uses a stable logarithm of the sigmoid, as in PyTorch's
    binary_cross_entropy_with_logits."""
    features = np.array([[1.0, 0.5], [1.0, -1.2], [1.0, 2.0], [1.0, 0.1]])
    labels = np.array([1.0, 0.0, 1.0, 0.0])

    def f(weights, features, labels):
        scores = features @ weights
        log_sigmoid = np.minimum(0, scores) - np.log1p(np.exp(-np.abs(scores)))
        return np.mean((1 - labels) * scores - log_sigmoid)

    expected = features.T @ features / 16
    return Case(f, np.zeros(2), "hessian", expected, np.array([0.3, -0.8]), (features, labels))


@treacherous
def prediction_on_a_training_site():
    """The mean of a process is read at one of its sites, where the distance has a kink, as in GPy's
    Matern32."""
    sites, weights = np.array([0.0, 1.0, 2.5]), np.array([0.7, -1.1, 0.4])

    def f(place):
        r = math.sqrt(3) * np.abs(place - sites)
        return weights @ ((1 + r) * np.exp(-r))

    r = math.sqrt(3) * np.abs(1 - sites)
    return Case(f, 1.0, "second_derivative", 3 * weights @ ((r - 1) * np.exp(-r)), 0.4, rtol=1e-4)


@treacherous
def laplace_probability_at_its_centre():
    """The probability below each edge is the formula of SciPy's laplace.cdf, with its two halves joined by a
    sign."""
    edges = np.array([-1.0, 0.5, 2.0])

    def f(p):
        z = (edges - p[0]) / p[1]
        return 0.5 - 0.5 * np.sign(z) * np.expm1(-np.abs(z))

    z = (edges - 0.5) / 1.5
    density = np.exp(-np.abs(z)) / 3
    expected = -np.column_stack([density, z * density])
    return Case(f, np.array([0.5, 1.5]), "jacobian", expected, np.array([0.2, 1.0]), rtol=1e-4)


@treacherous
def length_with_equal_sides():
    """The length of a vector is scaled by its longer side, as in JAX's hypot."""

    def f(v):
        a, b = np.abs(v)
        longer, shorter = np.maximum(a, b), np.minimum(a, b)
        return longer * np.sqrt(1 + (shorter / longer) ** 2)

    expected = np.ones((2, 2)) / (4 * math.sqrt(2))
    return Case(f, np.array([2.0, -2.0]), "hessian", expected, np.array([3.0, 1.0]))


@treacherous
def hue_of_yellow():
    """The hue of a colour is taken where two sectors meet with equal slopes, as in Matplotlib's
    rgb_to_hsv."""

    def f(colour):
        red, green, blue = colour
        top = colour.max()
        spread = top - colour.min()
        if blue == top:
            return (4 + (red - green) / spread) / 6
        if green == top:
            return (2 + (blue - red) / spread) / 6
        return (green - blue) / spread / 6 % 1

    expected = np.array([-1.0, 1.0, 0.0]) / 3.6
    return Case(f, np.array([0.8, 0.8, 0.2]), "gradient", expected, np.array([0.4, 0.9, 0.1]), rtol=1e-4)


# Treacherous: a derivative that has lost its digits


@treacherous
def logarithm_of_a_covariance_next_to_a_tie():
    """The logarithm of a matrix goes through eigenvectors, two of whose eigenvalues nearly agree, as in
    pyRiemann's logm."""
    frame, spectrum = rotation_of([0.4, 0.7, -0.2]), np.array([2.0, 2.0 + 2e-14, 5.0])
    base = (frame * spectrum) @ frame.T
    change = np.array([[1.0, 0.4, -0.3], [0.4, -0.5, 0.8], [-0.3, 0.8, 0.2]])

    def f(t):
        values, vectors = np.linalg.eigh(base + t * change)
        return ((vectors * np.log(values)) @ vectors.T).ravel()

    quotients = np.full((3, 3), math.log(2.5) / 3)
    quotients[:2, :2], quotients[2, 2] = 1 / 2, 1 / 5
    expected = frame @ (quotients * (frame.T @ change @ frame)) @ frame.T
    return Case(f, 0.0, "derivative", expected.ravel(), 0.3)


@treacherous
def alignment_of_a_square():
    """The rotation that aligns a square with its image comes from nearly equal singular values, as in
    SciPy's orthogonal_procrustes."""
    corners = np.array([[1.0, 0.0], [0.0, 1.0], [-1.0, 0.0], [0.0, -1.0]])

    def f(image):
        u, _, vt = np.linalg.svd(corners.T @ image)
        return (u @ vt).ravel()

    def formula(image):
        m = corners.T @ image
        angle = mp.atan2(m[0, 1] - m[1, 0], m[0, 0] + m[1, 1])
        return [mp.cos(angle), mp.sin(angle), -mp.sin(angle), mp.cos(angle)]

    x = corners @ rotation_of([0.0, 0.0, 0.7])[:2, :2]
    x[0] += [1e-14, 2e-14]
    return smooth_case(f, formula, x, "jacobian", x * [1.4, 0.9])


# Treacherous: a NaN where the function is smooth


@treacherous
def kernel_with_a_repeated_site():
    """A kernel with a length for each axis takes the root of distances that are always zero, as in GPy's
    Stationary._scaled_dist."""
    sites = np.array([[0.0, 0.0], [1.0, 0.5], [1.0, 0.5], [0.3, 2.0]])
    seen = np.array([0.2, 1.0, 1.2, -0.5])

    def f(lengths, sites):
        scaled = sites / lengths
        r = np.sqrt(3 * np.sum((scaled[:, None] - scaled) ** 2, axis=-1))
        covariance = (1 + r) * np.exp(-r) + 0.1 * np.eye(4)
        return (seen @ np.linalg.solve(covariance, seen) + np.linalg.slogdet(covariance)[1]) / 2

    def formula(lengths):
        r = mp_sqrt(3 * (sites[:, None] - sites) ** 2 @ lengths**-2)
        return gp_formula((1 + r) * mp_exp(-r) + 0.1 * np.eye(4), seen)

    return smooth_case(f, formula, [0.8, 1.5], "gradient", [1.1, 0.6], (sites,))


@treacherous
def sea_surface_from_a_spectrum():
    """The amplitudes of waves are roots of a spectrum that underflows at low frequencies, as in wavespectra's
    pierson_moskowitz."""
    frequencies = np.linspace(0.01, 0.4, 40)
    waves = np.cos(2.4 * np.arange(40) ** 2)

    def f(p):
        level, peak = p
        spectrum = 0.0617 * level / frequencies**5 * np.exp(-1.25 * (peak / frequencies) ** 4)
        return np.sqrt(2 * spectrum * 0.01) @ waves

    def formula(p):
        shape = mp_exp((p[1] / frequencies.astype(object)) ** 4 * -0.625) / frequencies**2.5
        return mp.sqrt(0.001234 * p[0]) * (shape @ waves)

    return smooth_case(f, formula, [0.0081, 0.1], "gradient", [0.01, 0.04])


@treacherous
def dose_response_with_a_control():
    """A log-logistic response raises a dose of zero to a negative power, as in SciPy's fisk.cdf."""
    doses = np.array([0.0, 0.1, 1.0, 10.0])

    def f(p, doses):
        top, half, steepness = p
        with np.errstate(divide="ignore"):
            return top / (1 + (doses / half) ** -steepness)

    def formula(p):
        return [p[0] * dose ** p[2] / (dose ** p[2] + p[1] ** p[2]) for dose in doses.tolist()]

    return smooth_case(f, formula, [90.0, 1.5, 0.8], "jacobian", [70.0, 0.6, 1.3], (doses,))


@treacherous
def failures_counted_from_time_zero():
    """The likelihood of failures in intervals raises a first edge of zero to a power below one, as in SciPy's
    weibull_min.cdf."""
    edges, counts = np.array([0.0, 1.0, 3.0, 8.0]), np.array([14.0, 9.0, 6.0])

    def f(p, edges, counts):
        failed = -np.expm1(-((edges / p[0]) ** p[1]))
        return -counts @ np.log(np.diff(failed))

    def formula(p):
        alive = np.array([1] + [mp.exp(-((edge / p[0]) ** p[1])) for edge in (1, 3, 8)])
        return -counts @ mp_log(alive[:-1] - alive[1:])

    return smooth_case(f, formula, [2.5, 0.7], "hessian", [3.0, 2.4], (edges, counts))


# Innocent: branches at or next to a special value that keep the slope


@innocent
def quaternion_of_no_rotation():
    """A quaternion takes a Taylor series for small angles, as in SciPy's Rotation.from_rotvec."""

    def f(w):
        angle = np.linalg.norm(w)
        scale = 0.5 - angle**2 / 48 + angle**4 / 3840 if angle <= 1e-3 else np.sin(angle / 2) / angle
        return np.append(scale * w, np.cos(angle / 2))

    return Case(f, np.zeros(3), "jacobian", 0.5 * np.eye(4, 3), np.array([0.3, -0.2, 0.5]))


@innocent
def curvature_of_a_taylor_patch():
    """A normalising constant takes a series round one half, as in PyTorch's ContinuousBernoulli."""

    def f(p):
        near = abs(p - 0.5) < 1e-3
        safe, square = np.where(near, 0.25, p), (p - 0.5) ** 2
        direct = np.log(2 * np.arctanh(1 - 2 * safe) / (1 - 2 * safe))
        return np.where(near, math.log(2) + square * (4 / 3 + 104 / 45 * square), direct)

    return Case(f, 0.5, "second_derivative", 8 / 3, 0.3)


@innocent
def log_mean_of_equal_differences():
    """The mean temperature difference of ht's LMTD is given the arithmetic mean where its two ends agree."""

    def f(temperatures):
        hot_in, hot_out, cold_in, cold_out = temperatures
        first, second = hot_in - cold_out, hot_out - cold_in
        if math.isclose(first, second, rel_tol=1e-6):
            return (first + second) / 2
        return (first - second) / math.log(first / second)

    x, elsewhere = np.array([370.0, 330.0, 300.0, 340.0]), np.array([370.0, 330.0, 300.0, 315.0])
    return Case(f, x, "gradient", np.array([0.5, 0.5, -0.5, -0.5]), elsewhere)


@innocent
def loan_at_a_tiny_rate():
    """The payment of a loan is taken just beside its case for no interest, as in numpy-financial's pmt."""

    def f(p):
        rate, principal = p
        free = rate == 0
        growth = (1 + rate) ** 360
        return principal * growth / np.where(free, 360, (growth - 1) / np.where(free, 1, rate))

    def formula(p):
        return p[1] / mp.fsum((1 + p[0]) ** -month for month in range(1, 361))

    return smooth_case(f, formula, [1e-5, 250_000.0], "gradient", [0.004, 180_000.0])


@innocent
def activation_at_its_joint():
    """An activation changes its formula at zero, where both halves have one slope, as in JAX's elu."""

    def f(z):
        return np.sum(np.where(z > 0, z, np.expm1(np.where(z > 0, 0.0, z))))

    x = np.array([0.0, -1.0, 0.0, 2.0])
    return Case(f, x, "gradient", np.array([1, math.exp(-1), 1, 1]), np.array([0.3, 0.5, -0.7, -2.0]))


@innocent
def robust_loss_on_its_threshold_in_float32():
    """A robust loss in single precision has residuals of zero and on its threshold, as in SciPy's huber for
    least_squares."""
    seen = np.array([1.0, 2.0, 3.0, 8.0], dtype=np.float32)

    def f(fitted, seen):
        squares = (fitted - seen) ** 2
        return np.sum(np.where(squares <= 1, squares, 2 * np.sqrt(np.maximum(squares, 0.5)) - 1))

    x, elsewhere = np.float32([1.0, 3.0, 2.5, 4.0]), np.float32([1.2, 4.0, 2.9, 7.5])
    return Case(f, x, "gradient", np.array([0.0, 2.0, -1.0, -2.0]), elsewhere, (seen,), 1e-5)


@innocent
def slopes_of_a_table_with_a_plateau():
    """The slopes of a monotone spline are zero beside a plateau that stays flat for every x, as in SciPy's
    PchipInterpolator."""
    table = np.array([0.0, 1.0, 3.0, 3.0, 4.0, 7.0])

    def f(p):
        secants = np.diff(p[0] * table + p[1] * table**2)
        left, right = secants[:-1], secants[1:]
        flat = (np.sign(left) != np.sign(right)) | (left == 0) | (right == 0)
        return np.where(flat, 0, 2 * left * right / np.where(flat, 1, left + right))

    def formula(p):
        a, b = p
        return [2 / (1 / (a + b) + 1 / (2 * a + 8 * b)), 0, 0, 2 / (1 / (a + 7 * b) + 1 / (3 * a + 33 * b))]

    return smooth_case(f, formula, [1.0, 0.0], "jacobian", [0.7, 0.2])


@innocent
def histogram_with_empty_bins():
    """The deviance of counts skips the logarithm of an empty bin, as in iminuit's poisson_chi2."""
    centres, counts = np.arange(6.0), np.array([9.0, 4.0, 0.0, 2.0, 0.0, 0.0])

    def log_where_positive(values):
        return np.log(np.where(values > 0, values, 1))

    def f(p, counts):
        means = np.exp(p[0] + p[1] * centres)
        return 2 * np.sum(counts * (log_where_positive(counts) - log_where_positive(means)) + means - counts)

    design = np.column_stack([np.ones(6), centres])
    return Case(f, np.zeros(2), "hessian", 2 * design.T @ design, np.array([2.0, -0.7]), (counts,))


@innocent
def scatter_of_a_record_with_gaps():
    """The variance of residuals leaves out the missing readings by a mask, as in pandas' nanvar."""
    times = np.arange(6.0)
    readings = np.array([5.1, np.nan, 2.9, 2.4, np.nan, 1.2])

    def f(p, readings):
        residuals = readings * np.exp(p[1] * times) / p[0] - 1
        missing = np.isnan(residuals)
        count = residuals.size - missing.sum()
        residuals[missing] = 0
        squares = (residuals - residuals.sum() / count) ** 2
        squares[missing] = 0
        return squares.sum() / (count - 1)

    def formula(p):
        ratios = np.array([readings[k].item() * mp.exp(p[1] * k) / p[0] for k in (0, 2, 3, 5)])
        return np.sum((ratios - np.mean(ratios)) ** 2) / 3

    return smooth_case(f, formula, [5.0, 0.3], "hessian", [4.0, 0.2], (readings,))


# Innocent: loops that stop, searches and caches


@innocent
def stumpff_series_of_an_ellipse():
    """A Stumpff function is summed until a term changes nothing, away from zero, as in poliastro's
    stumpff_c2."""
    return smooth_case(stumpff, stumpff_formula, 0.25, "second_derivative", 2.0)


@innocent
def transport_cost_by_scaling():
    """The cost of a transport plan is iterated with a test at every tenth step, as in POT's
    sinkhorn_knopp."""
    supply, demand = np.array([0.5, 0.5]), np.array([0.3, 0.7])

    def f(costs):
        kernel, rows = np.exp(-costs), np.full(2, 0.5)
        for step in range(1000):
            columns = demand / (rows @ kernel)
            rows = supply / (kernel @ columns)
            if step % 10 == 0 and np.linalg.norm(rows @ kernel * columns - demand) < 1e-11:
                break
        return rows @ (kernel * costs) @ columns

    def formula(c):
        odds = mp.exp(c[0, 1] + c[1, 0] - c[0, 0] - c[1, 1])
        t = mp.findroot(lambda t: t * (0.2 + t) - odds * (0.5 - t) * (0.3 - t), 0.2)
        return np.sum(c * np.array([[t, 0.5 - t], [0.3 - t, 0.2 + t]]))

    return smooth_case(f, formula, [[0.0, 1.0], [1.0, 0.0]], "gradient", [[0.2, 1.5], [0.7, 0.1]])


@innocent
def implied_volatility_by_halving_and_polishing():
    """A volatility is bracketed by halving and then polished by the steps of SciPy's newton, which restore
    its slope."""

    def f(price):
        def excess(volatility):
            return 100 * (2 * special.ndtr(volatility / 2) - 1) - price

        low, high = 0.0, 3.0
        for _ in range(12):
            middle = (low + high) / 2
            if excess(middle) > 0:
                high = middle
            else:
                low = middle
        volatility = low
        for _ in range(20):
            step = excess(volatility) * math.sqrt(2 * math.pi) * np.exp(volatility**2 / 8) / 100
            volatility = volatility - step
            if abs(step) < 1e-12:
                break
        return volatility

    return smooth_case(f, lambda price: mp.sqrt(8) * mp.erfinv(price / 100), 8.0, "derivative", 15.0)


@innocent
def peak_power_by_a_search():
    """The greatest power of a solar cell does not depend on the slope of the voltage that a search finds, as
    in pvlib's _golden_sect_DataFrame."""
    return smooth_case(
        lambda p: peak_power(p)[1], lambda p: peak_power_formula(p)[1], [5.0, 1.6], "gradient", [4.0, 1.3]
    )


@innocent
def growth_with_rejected_steps():
    """Logistic growth is integrated with steps that an error estimate accepts or rejects, as in SciPy's
    RungeKutta."""

    def f(p):
        def advance(y, h):
            a = p[0] * y * (1 - y)
            b = p[0] * (y + h * a / 2) * (1 - y - h * a / 2)
            c = p[0] * (y + h * b / 2) * (1 - y - h * b / 2)
            d = p[0] * (y + h * c) * (1 - y - h * c)
            return y + h * (a + 2 * b + 2 * c + d) / 6

        t, y, h = 0.0, p[1], 1.0
        while t < 4:
            h = min(h, 4 - t)
            coarse, fine = advance(y, h), advance(advance(y, h / 2), h / 2)
            if abs(fine - coarse) < 1e-8:
                t, y, h = t + h, fine, 2 * h
            else:
                h = h / 2
        return y

    def formula(p):
        return 1 / (1 + (1 / p[1] - 1) * mp.exp(-4 * p[0]))

    return smooth_case(f, formula, [1.0, 0.1], "gradient", [0.7, 0.2], rtol=1e-5)


@innocent
def mean_after_clipping_outliers():
    """Outliers are dropped until none is left, as in SciPy's sigmaclip."""

    def f(values):
        kept = np.ones(len(values), dtype=bool)
        for _ in range(10):
            mean = np.sum(values * kept) / kept.sum()
            spread = np.sqrt(np.sum((values - mean) ** 2 * kept) / kept.sum())
            inside = kept & (np.abs(values - mean) <= 2 * spread)
            if inside.sum() == kept.sum():
                break
            kept = inside
        return mean

    x = np.array([1.0, 1.2, 0.8, 1.0, 30.0, 1.1, 0.9, 4.0, 1.0])
    return Case(f, x, "gradient", (x < 2) / 7, np.linspace(0.5, 1.5, 9))


@innocent
def centres_that_forget_their_start():
    """The centres of two clusters are moved until they stay, so their first guess has no slope, as in SciPy's
    kmeans."""
    points = np.array([0.0, 0.4, 1.1, 5.0, 5.5, 6.6])

    def f(guess):
        centres = guess
        for _ in range(20):
            nearest = np.argmin(np.abs(points[:, None] - centres), axis=1)
            members = nearest[:, None] == np.arange(2)
            moved = points @ members / members.sum(axis=0)
            if np.all(moved == centres):
                break
            centres = moved
        return moved

    return Case(f, np.array([0.2, 1.0]), "jacobian", np.zeros((2, 2)), np.array([1.0, 4.0]))


@innocent
def distances_that_are_kept_between_calls():
    """A kernel keeps the distances of its last sites, which do not depend on x, as in GPy's
    Stationary._scaled_dist."""
    sites, kept = np.array([0.0, 0.5, 0.5, 2.0]), {}

    def f(p, sites):
        if not kept or not np.array_equal(sites, kept["sites"]):
            kept.update(sites=sites.copy(), distances=np.abs(sites[:, None] - sites))
        return np.sum(p[0] * np.exp(-kept["distances"] / p[1]))

    def formula(p):
        return p[0] * np.sum(mp_exp(-np.abs(sites[:, None] - sites) / p[1]))

    f(np.ones(2), sites)
    return smooth_case(f, formula, [1.0, 1.0], "hessian", [0.6, 1.7], (sites,))


@innocent
def soil_store_with_dry_days():
    """The runoff of a soil store has days on which rain and evaporation are equal or zero, as in RRMPG's
    run_gr4j."""
    rain = np.array([0.0, 12.0, 0.0, 2.0, 30.0, 0.0, 0.0, 5.0])
    demand = np.array([0.0, 1.0, 3.0, 2.0, 0.0, 2.5, 0.0, 1.0])

    def f(p, rain, demand):
        capacity, store, runoff = p[0], p[0] * p[1], 0.0
        for wet, dry in zip(rain, demand):
            fill, t = store / capacity, np.tanh(abs(wet - dry) / capacity)
            if wet >= dry:
                gain = capacity * (1 - fill**2) * t / (1 + fill * t)
                runoff += max(0, wet - dry - gain)
            else:
                gain = -store * (2 - fill) * t / (1 + (1 - fill) * t)
            store += gain
        return runoff

    def formula(p):
        capacity, fill, runoff = p[0], p[1], 0
        for net in (rain - demand).tolist():
            if net > 0:
                after = mp.tanh(mp.atanh(fill) + net / capacity)
                runoff += net - capacity * (after - fill)
            else:
                after = 1 - mp.tanh(mp.atanh(1 - fill) - net / capacity)
            fill = after
        return runoff

    return smooth_case(f, formula, [350.0, 0.5], "gradient", [200.0, 0.3], (rain, demand))


# Innocent: ties, true kinks and true steps


@innocent
def limiter_on_its_corners():
    """A flux limiter shares its slope at both of its corners, as in PyClaw's minmod_limiter."""

    def f(ratios):
        return np.maximum(0, np.minimum(1, ratios))

    x, elsewhere = np.array([-0.5, 0.0, 0.4, 1.0, 2.0]), np.array([0.3, -0.2, 1.4, 0.8, 0.5])
    return Case(f, x, "jacobian", np.diag([0, 0.5, 1, 0.5, 0]), elsewhere)


@innocent
def two_equal_drawdowns():
    """The deepest fall of a price is reached twice, so the two share the slope, as in empyrical's
    max_drawdown."""

    def f(prices):
        peaks = np.maximum.accumulate(prices)
        return np.min((prices - peaks) / peaks)

    x, elsewhere = np.array([100.0, 75.0, 120.0, 90.0, 110.0]), np.array([100.0, 95.0, 120.0, 80.0, 110.0])
    expected = np.array([-0.75 / 100, 1 / 100, -0.75 / 120, 1 / 120, 0]) / 2
    return Case(f, x, "gradient", expected, elsewhere)


@innocent
def brightness_on_its_upper_bound():
    """A brightness is clipped before a power is taken, and keeps its slope on the bound, as in Matplotlib's
    PowerNorm."""

    def f(levels):
        return np.sum((np.clip(levels, 0, 255) / 255) ** 2.2)

    x, elsewhere = np.array([0.0, 51.0, 255.0, 300.0]), np.array([10.0, 280.0, 90.0, -4.0])
    return Case(f, x, "gradient", np.array([0, 0.2**1.2, 1, 0]) * 2.2 / 255, elsewhere)


@innocent
def trimmed_mean_with_ties():
    """A trimmed mean sorts values that tie among those which it keeps, as in SciPy's trim_mean."""

    def f(values):
        return np.mean(np.sort(values)[1:-1])

    x, elsewhere = np.array([2.0, 9.0, 2.0, -3.0, 2.0, 4.0]), np.array([1.0, 2.0, 7.0, 3.0, -1.0, 4.0])
    return Case(f, x, "gradient", np.array([1, 0, 1, 0, 1, 1]) / 4, elsewhere)


@innocent
def entropy_of_a_white_covariance():
    """The trace of a matrix logarithm uses only the eigenvalues, which all tie, as in pyRiemann's logm."""

    def f(a):
        return np.sum(np.log(np.linalg.eigvalsh((a + a.T) / 2)))

    return Case(f, 2 * np.eye(3), "gradient", np.eye(3) / 2, np.diag([1.0, 2.0, 3.0]) + 0.2)


@innocent
def sawtooth_on_and_beside_its_jumps():
    """A sawtooth is sampled on one jump and just before another, and the jumps have no slope, as in SciPy's
    sawtooth."""
    times = np.array([0.1, 0.25, 0.5 - 1e-9, 0.6])

    def f(frequency):
        cycles = frequency * times
        return 2 * (cycles - np.floor(cycles)) - 1

    return Case(f, 4.0, "derivative", 2 * times, 3.3)


# Innocent: slopes that the author chose


@innocent
def softmax_with_a_constant_shift():
    """The shares of tied scores are shifted by a maximum that counts as a constant, as in JAX's softmax."""

    def f(scores):
        terms = np.exp(scores - di.stop_gradient(scores.max()))
        return terms / terms.sum()

    return Case(f, np.full(4, 800.0), "jacobian", np.eye(4) / 4 - 1 / 16, np.array([0.1, 2.0, -1.0, 0.7]))


@innocent
def hard_choice_with_a_soft_slope():
    """A hard choice is given the slope of a soft one, as in PyTorch's gumbel_softmax."""
    rewards = np.array([1.0, -2.0, 0.5])

    def f(scores):
        soft = np.exp(scores) / np.sum(np.exp(scores))
        hard = np.arange(3) == np.argmax(soft)
        return (hard - di.stop_gradient(soft) + soft) @ rewards

    x = np.array([0.2, 1.0, -0.4])
    shares = special.softmax(x)
    return Case(f, x, "gradient", shares * (rewards - shares @ rewards), np.array([1.5, 0.1, 0.3]))


@innocent
def quantised_weights_with_their_own_rule():
    """Weights are rounded to a grid by a step that passes the slope through, as in PyTorch's FakeQuantize."""
    rounded = di.custom_rule(np.round, jvp=lambda inputs, y, tangents: tangents[0])

    def f(weights):
        return np.sum((rounded(weights * 8) / 8 - 0.3) ** 2)

    expected = 2 * (np.array([0.0, 0.25, -0.75]) - 0.3)
    return Case(f, np.array([0.0, 0.27, -0.71]), "gradient", expected, np.array([0.4, -0.1, 0.9]))


# Innocent: scales at which differences mislead


@innocent
def narrow_pulse_at_a_late_time():
    """A pulse of a few microseconds arrives after a thousand seconds and is cut off in its tails, as in
    SciPy's gausspulse."""
    offsets = np.array([-1e-3, -1.1e-6, 0.0, 0.3e-6, 1.7e-6])
    times, carrier, width = 1000 + offsets, 2 * math.pi * 1e6, 1e-6

    def f(arrival):
        lag = times - arrival
        envelope = np.exp(-0.5 * (lag / width) ** 2)
        return np.where(envelope < 1e-12, 0, envelope * np.cos(carrier * lag))

    lag = times - 1000
    swing = lag / width**2 * np.cos(carrier * lag) + carrier * np.sin(carrier * lag)
    return Case(f, 1000.0, "derivative", np.exp(-0.5 * (lag / width) ** 2) * swing, 1000 + 4e-7)


@innocent
def fast_chirp_that_barely_sweeps():
    """A fast logarithmic chirp ends just above the frequency at which it starts, as in SciPy's chirp."""
    times = np.array([0.0, 0.13, 0.52, 0.97])

    def f(p):
        start, end = p
        if start == end:
            return np.cos(2 * np.pi * start * times)
        rate = np.log(end / start)
        return np.cos(2 * np.pi * start * np.expm1(rate * times) / rate)

    def formula(p):
        ratio = p[1] / p[0]
        return [mp.cos(2 * mp.pi * p[0] * (ratio**t - 1) / mp.log(ratio)) for t in times.tolist()]

    return smooth_case(f, formula, [100_000.0, 100_010.3], "jacobian", [80_000.0, 120_000.0])


@innocent
def drug_release_in_si_units():
    """The release from a film is capped at its load and has parameters fourteen orders apart, as in the
    HiguchiModel of Drux."""
    times = np.array([60.0, 3600.0, 86_400.0, 1e8])

    def f(p):
        diffusivity, load, solubility = p
        if diffusivity <= 0 or solubility > load:
            raise ValueError("The parameters are not physical.")
        released = np.sqrt(diffusivity * (2 * load - solubility) * solubility * times)
        return np.minimum(released / (load * 1e-4), 1)

    def formula(p):
        share = p[2] / p[1]
        return [1e4 * mp.sqrt(p[0] * t * share * (2 - share)) for t in times[:3].tolist()] + [1]

    return smooth_case(f, formula, [2e-13, 50.0, 2.0], "jacobian", [5e-13, 80.0, 1.0])
