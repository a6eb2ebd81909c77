"""Polynomials with the highest power first: `np.polyval` and its kin, on which `np.poly1d` is built."""

from __future__ import annotations

from typing import Any

from ..._util.libraries import np
from ...trace.dispatch import OPTIONAL, implements
from ...trace.recording import Undefined, Unsupported
from ...trace.values import lift_all, tracers_in, values_of
from .linalg import floats, has_imaginary_part
from .steps import at_run_time
from .zeros import stay_zero

OPTIONAL["diffiface.library.numpy.series"] = "numpy.polynomial"

TRIMMED = "a highest coefficient that is zero, which NumPy drops together with its derivative"


def require_no_slope(zeros: np.ndarray, what: str = TRIMMED) -> None:
    """Refuse to drop zeros unless they stay zero as x moves."""
    if zeros.size and any(own.active for own in tracers_in(zeros)) and not stay_zero(zeros):
        raise Unsupported(what)


def refuse_trimming(coefficients: Any) -> None:
    """`np.poly1d` drops leading zeros, although the polynomial's values still depend on them."""
    is_trimmed = coefficients.active and coefficients.size and coefficients[0] == 0
    if is_trimmed and any(f.f_code.co_qualname == "poly1d.__init__" for f in coefficients.recording.frames()):
        require_no_slope(coefficients[: min(np.flatnonzero(coefficients), default=None)])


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
    if zeros.dtype.kind != "c" or not at_run_time(_are_conjugate_pairs, zeros):
        return p
    if zeros.active and not stay_zero(at_run_time(_lack_partners, zeros)):
        raise Unsupported(
            "zeros that are conjugate pairs only at this x, where NumPy drops an imaginary part"
        )
    return p.real


def _lack_partners(zeros: np.ndarray) -> np.ndarray:
    distances = np.min(abs(zeros.conj()[:, None] - zeros), 1, initial=np.inf)
    return np.asarray(distances > np.finfo(zeros.dtype).eps ** 0.6 * abs(zeros))


def _are_conjugate_pairs(zeros: np.ndarray) -> np.bool_:
    return np.all(np.sort(zeros) == np.sort(zeros.conj()))


@implements(np.roots, exact=True)
def roots(p: Any) -> Any:
    expected = np.roots(values_of(p))
    (p,) = floats(*_coefficients(p))
    start, stop = 0, len(p)
    while start < stop and p[start] == 0:
        start += 1
    while start < stop and p[stop - 1] == 0:
        stop -= 1
    require_no_slope(p[:start])
    require_no_slope(p[stop:], "a last coefficient that is zero, whose root NumPy takes for a constant")
    if stop - start < 2:
        return expected
    p, n_zeros = p[start:stop], len(p) - stop
    companion = np.vstack([-p[1:] / p[0], np.eye(len(p) - 2, len(p) - 1, dtype=p.dtype)])
    found = np.linalg.eigvals(companion)
    may_be_real = p.dtype.kind == np.roots([1.0, 1.0]).dtype.kind == "f"
    if may_be_real and found.dtype.kind == "c" and not at_run_time(has_imaginary_part, found):  # a guard
        found = found.real
    return np.concatenate([found, np.zeros(n_zeros, found.dtype)]) if n_zeros else found
