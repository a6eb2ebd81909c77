"""`scipy.stats.gaussian_kde`, whose sum over the samples is compiled."""

from __future__ import annotations

from typing import cast

from ..._util.libraries import np, tolerant
from ...trace.recording import Undefined
from ...trace.values import holds_tracers
from ..numpy.log_sums import weighted_log_sum_exp
from .kernels import Array, attribute, lifted, reads_objects

stats = tolerant("scipy.stats")


def _exponents(kde: object, points: object) -> tuple[Array, Array]:
    """Return the logarithm of each sample's Gaussian at each point, and the weights of the samples."""
    samples, weights, factor = (attribute(kde, name) for name in ("dataset", "weights", "cho_cov"))
    if not holds_tracers((points, samples, weights, factor)):
        raise Undefined
    at, n = np.atleast_2d(lifted(points)), len(samples)
    at = at.T if at.shape == (1, n) else at
    if len(at) != n:
        raise Undefined  # so that SciPy raises
    whitening = np.linalg.inv(factor)
    squares = np.sum(np.square((whitening @ at)[:, :, None] - (whitening @ samples)[:, None]), 0)
    return -0.5 * squares - np.sum(np.log(np.sqrt(2 * np.pi) * np.diagonal(factor))), weights


@reads_objects(stats.gaussian_kde.evaluate)
def evaluate(self: object, points: object) -> Array:
    exponents, weights = _exponents(self, points)
    return cast(Array, np.exp(exponents) @ weights)


@reads_objects(stats.gaussian_kde.logpdf)
def logpdf(self: object, x: object) -> Array:
    exponents, weights = _exponents(self, x)
    return cast(Array, weighted_log_sum_exp(exponents, lifted(weights), 1, signed=False)[0][:, 0])
