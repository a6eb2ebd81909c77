"""Polynomials with the highest power first: `np.polyval` and its kin, on which `np.poly1d` is built."""

from __future__ import annotations

from typing import Any

from ..._util.libraries import np
from ...trace.dispatch import OPTIONAL, implements
from ...trace.recording import Undefined, Unsupported
from ...trace.values import lift_all, values_of
from .linalg import floats
from .steps import at_run_time

OPTIONAL["diffiface.library.numpy.series"] = "numpy.polynomial"

TRIMMED = "a highest coefficient that is zero, which NumPy drops together with its derivative"


def refuse_trimming(coefficients: Any) -> None:
    """`np.poly1d` drops leading zeros, although the polynomial's values still depend on them."""
    is_trimmed = coefficients.active and coefficients.size and coefficients[0] == 0
    if is_trimmed and any(f.f_code.co_qualname == "poly1d.__init__" for f in coefficients.recording.frames()):
        raise Unsupported(TRIMMED)


def _coefficients(*given: Any) -> list[Any]:
    if any(isinstance(p, np.poly1d) for p in given):
        raise Undefined("a poly1d beside a traced array")
    return [np.atleast_1d(p) for p in lift_all(*given)]


@implements(np.polyval)
def polyval(p: Any, x: Any) -> Any:
    if isinstance(x, np.poly1d):
        raise Undefined
    p, x = lift_all(p, x)
    y = np.zeros(x.shape, x.dtype)
    for coefficient in p:
        y = y * x + coefficient
    return y


@implements(np.poly)
def poly(seq_of_zeros: Any) -> Any:
    (zeros,) = _coefficients(seq_of_zeros)
    if zeros.ndim == 2:
        zeros = np.linalg.eigvals(zeros)
    p = np.ones(1, zeros.dtype)
    for zero in zeros:
        p = np.concatenate([p, [0]]) - zero * np.concatenate([[0], p])
    # NumPy drops the imaginary part if the zeros are conjugate pairs.
    is_real = zeros.dtype.kind == "c" and at_run_time(_are_conjugate_pairs, zeros)
    return p.real if is_real else p


def _are_conjugate_pairs(zeros: np.ndarray) -> np.bool_:
    return np.all(np.sort(zeros) == np.sort(zeros.conj()))


@implements(np.roots, exact=True)
def roots(p: Any) -> Any:
    expected = np.roots(values_of(p))
    (p,) = floats(*_coefficients(p))
    if not p.size or p[0] == 0 or p[-1] == 0:
        raise Unsupported("a first or last coefficient that is zero")
    if len(p) == 1:
        return expected
    companion = np.vstack([-p[1:] / p[0], np.eye(len(p) - 2, len(p) - 1, dtype=p.dtype)])
    return np.linalg.eigvals(companion)
