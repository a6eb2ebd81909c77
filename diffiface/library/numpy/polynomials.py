"""Polynomials with the highest power first: `np.polyval` and its kin, on which `np.poly1d` is built."""

from __future__ import annotations

from typing import Any

from ..._util.libraries import np
from ...trace.dispatch import OPTIONAL, implements
from ...trace.recording import Unsupported
from ...trace.values import lift_all, static, values_of
from .complex_dtype import in_dtype_of
from .linalg import floats, inv, lstsq, real_eigvals

OPTIONAL["numpy.polynomial"] = "diffiface.library.numpy.series"

TRIMMED = "a highest coefficient that is zero, which NumPy drops together with its derivative"


def refuse_trimming(coefficients: Any) -> None:
    """`np.poly1d` drops leading zeros, although the polynomial's values still depend on them."""
    if coefficients.active and coefficients.size and coefficients[0] == 0:
        constructor = getattr(np.poly1d.__init__, "__code__", None)
        if any(frame.f_code is constructor for frame in coefficients.recording.frames()):
            raise Unsupported(TRIMMED)


def _coefficients(*given: Any) -> list[Any]:
    if any(isinstance(p, np.poly1d) for p in given):
        raise Unsupported("a poly1d beside a traced array")
    return [np.atleast_1d(p) for p in lift_all(*given)]


@implements(np.polyval)
def polyval(p: Any, x: Any) -> Any:
    if isinstance(x, np.poly1d):
        raise Unsupported("a poly1d as x")
    p, x = lift_all(p, x)
    y = np.zeros(x.shape, x.dtype)
    for coefficient in p:
        y = y * x + coefficient
    return y


@implements(np.polyder)
def polyder(p: Any, m: Any = 1) -> Any:
    (p,) = _coefficients(p)
    for _ in range(int(m)):
        p = p[:-1] * np.arange(len(p) - 1, 0, -1)
    return p


@implements(np.polyint)
def polyint(p: Any, m: Any = 1, k: Any = None) -> Any:
    p, k = _coefficients(p, 0.0 if k is None else k)
    for step in range(int(m)):
        p = np.append(p / np.arange(len(p), 0, -1), k[step if len(k) > 1 else 0])
    return p


def _aligned(*given: Any) -> list[Any]:
    series = _coefficients(*given)
    return [np.concatenate([np.zeros(max(map(len, series)) - len(p), p.dtype), p]) for p in series]


implements(np.polyadd)(lambda a1, a2: np.add(*_aligned(a1, a2)))
implements(np.polysub)(lambda a1, a2: np.subtract(*_aligned(a1, a2)))


@implements(np.polymul)
def polymul(a1: Any, a2: Any) -> Any:
    a1, a2 = (np.poly1d(p).coeffs for p in _coefficients(a1, a2))
    return np.convolve(a1, a2)


@implements(np.poly)
def poly(seq_of_zeros: Any) -> Any:
    (zeros,) = _coefficients(seq_of_zeros)
    if zeros.ndim == 2:
        zeros = real_eigvals(zeros)
    p = np.ones(1, zeros.dtype)
    for zero in zeros:
        p = np.append(p, 0) - zero * np.append(0, p)
    return p


@implements(np.roots, exact=True)
def roots(p: Any) -> Any:
    expected = np.roots(values_of(p))
    (p,) = floats(*_coefficients(p))
    if not p.size or p[0] == 0 or p[-1] == 0:
        raise Unsupported("a first or last coefficient that is zero")
    if len(p) == 1:
        return expected
    companion = np.vstack([-p[1:] / p[0], np.eye(len(p) - 2, len(p) - 1, dtype=p.dtype)])
    return in_dtype_of(expected, real_eigvals(companion))


@implements(np.vander)
def vander(x: Any, N: Any = None, increasing: Any = False) -> Any:
    (x,) = lift_all(x)
    powers = np.arange(len(x) if N is None else int(N))
    return x.astype(np.promote_types(x.dtype, int))[:, None] ** (powers if increasing else powers[::-1])


@implements(np.polyfit)
def polyfit(
    x: Any, y: Any, deg: Any, rcond: Any = None, full: Any = False, w: Any = None, cov: Any = False
) -> Any:
    x, y, weights = lift_all(x, y, 1.0 if w is None else w)
    (x,), order = floats(x), int(deg) + 1
    rcond = len(x) * np.finfo(x.dtype).eps if rcond is None else static(rcond)
    left, right = vander(x, order) * weights.reshape(-1, 1), (y.T * weights).T
    scale = np.linalg.norm(left, axis=0)
    left = left / scale
    c, residuals, rank, s = lstsq(left, right, rcond)
    c = (c.T / scale).T
    if full or not cov:
        return (c, residuals, rank, s, rcond) if full else c
    spread = inv(left.T @ left) / np.outer(scale, scale)
    factor = 1 if cov == "unscaled" else residuals / (len(x) - order)
    return c, (spread if y.ndim == 1 else spread[..., None]) * factor
