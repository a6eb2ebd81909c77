"""Decide whether diffiface gives the right gradient of one call, by comparing it with plain calls."""

from __future__ import annotations

import time
import traceback
import warnings
import zlib
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

import diffiface as di
from survey.registry import Call, Vector

Scalar = Callable[[Vector], float]

STEPS = 4e-3 / 3.0 ** np.arange(7)  # relative to each parameter
VALUE_TOLERANCE = 1e-6
MESSAGE_LENGTH = 300


@dataclass(frozen=True)
class Outcome:
    """This holds the verdict on one call, and what is printed with it."""

    verdict: str
    detail: str = ""
    warning: str = ""
    seconds: float | None = None
    trace: str = ""


@dataclass(frozen=True)
class Reference:
    """This holds what plain calls say at a point. Each slope and error is multiplied by its parameter."""

    scalar: Scalar
    point: Vector
    value: float
    slopes: Vector
    errors: Vector


def reduced(entry: Call) -> Scalar:
    """Turn a call into a real function of order one, by a sum with fixed weights.

    Each weight is divided by the size of its entry at the start, so that large entries hide no small ones.
    """
    first = np.ravel(entry.model(np.array(entry.start, dtype=float)))
    sizes = first.size * (np.abs(first) + 0.01 * np.mean(np.abs(first)))
    real, imaginary = np.random.default_rng(0).uniform(0.5, 1.5, (2, first.size)) / sizes
    model = entry.model

    def of_real(x: Vector) -> float:
        total: float = np.sum(real * np.ravel(model(x)))
        return total

    def of_complex(x: Vector) -> float:
        result = np.ravel(model(x))
        total: float = np.sum(real * np.real(result) + imaginary * np.imag(result))
        return total

    return of_complex if np.iscomplexobj(first) else of_real


def moved(entry: Call) -> Vector:
    """Return the point of the comparison, where each parameter is 1 to 3 % from its start."""
    rng = np.random.default_rng(zlib.crc32(entry.label.encode()))
    count = len(entry.start)
    shifts: Vector = rng.choice([-1.0, 1.0], count) * rng.uniform(0.01, 0.03, count)
    return np.array(entry.start, dtype=np.float64) * (1 + shifts)


def slope(scalar: Scalar, point: Vector, index: int) -> tuple[float, float]:
    """Estimate one relative slope and its error, from the extrapolated differences that agree best."""
    direction = np.where(np.arange(point.size) == index, point, 0.0)
    central = np.array(
        [(scalar(point + h * direction) - scalar(point - h * direction)) / (2 * h) for h in STEPS]
    )
    extrapolated = (9 * central[1:] - central[:-1]) / 8
    # Two noisy estimates can agree by chance, so each is held against both of its neighbours.
    gaps = np.abs(np.diff(extrapolated))
    errors = np.maximum(gaps[:-1], gaps[1:])
    best = int(np.argmin(errors))
    return float(extrapolated[best + 1]), float(errors[best])


def reference(entry: Call) -> Reference:
    """Compute the value and the slopes of a call without diffiface."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        scalar, point = reduced(entry), moved(entry)
        value = float(scalar(point.copy()))
        slopes, errors = np.array([slope(scalar, point, index) for index in range(point.size)]).T
    if not np.isfinite([value, *slopes, *errors]).all():
        raise ValueError("The plain call is not finite.")
    return Reference(scalar, point, value, slopes, errors)


def shortened(error: BaseException) -> str:
    return " ".join(f"{type(error).__name__}: {error}".split())[:MESSAGE_LENGTH]


def disagreement(expected: Reference, value: float, gradient: Vector, share: float) -> str:
    """Say how a value and a gradient differ from the reference, or return an empty string if they do not."""
    if not abs(value - expected.value) <= VALUE_TOLERANCE * max(1.0, abs(expected.value)):
        return f"value {value:.10g}, but a plain call gives {expected.value:.10g}"
    slopes = gradient * expected.point
    tolerance = share * np.max(np.abs(expected.slopes)) + 10 * expected.errors
    if not np.all(np.abs(slopes - expected.slopes) <= tolerance):
        ours, theirs = (", ".join(f"{s:.7g}" for s in each) for each in (slopes, expected.slopes))
        return f"x * gradient is [{ours}], but differences give [{theirs}]"
    return ""


def judge(entry: Call) -> Outcome:
    """Prepare a call at its start, and compare it with plain calls at another point."""
    try:
        expected = reference(entry)
    except Exception as error:
        return Outcome("broken", shortened(error), trace=traceback.format_exc())

    seconds = None
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            began = time.perf_counter()
            prep = di.prepare(expected.scalar, np.array(entry.start, dtype=float))
            seconds = time.perf_counter() - began
            value, gradient = prep.value_and_gradient(expected.point.copy())
        except Exception as error:
            return Outcome("refused", shortened(error), seconds=seconds, trace=traceback.format_exc())

    ours = [w.message for w in caught if isinstance(w.message, Warning) and is_ours(w.category)]
    warning = shortened(ours[0]) if ours else ""
    detail = disagreement(expected, float(value), gradient, entry.tolerance)
    if not detail:
        return Outcome("right", warning=warning, seconds=seconds)
    loud = any(isinstance(w, di.DerivativeWarning) for w in ours) or np.isnan([value, *gradient]).any()
    return Outcome("loud" if loud else "wrong", detail, warning, seconds)


def is_ours(category: type[Warning]) -> bool:
    return category.__module__.startswith("diffiface")


def vet(entry: Call) -> Outcome:
    """Check without diffiface that a call is repeatable, is smooth and depends on each of its parameters."""
    try:
        expected = reference(entry)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            began = time.perf_counter()
            again = float(expected.scalar(expected.point.copy()))
            seconds = time.perf_counter() - began
    except Exception as error:
        return Outcome("broken", shortened(error), trace=traceback.format_exc())

    largest = np.max(np.abs(expected.slopes))
    if abs(again - expected.value) > 1e-12:
        detail = f"two calls give {expected.value!r} and {again!r}"
    elif largest < 1e-6 or np.min(np.abs(expected.slopes)) < entry.tolerance * largest:
        detail = f"a parameter has next to no effect: {expected.slopes}"
    elif np.max(expected.errors) > entry.tolerance * largest:
        detail = f"differences at two steps disagree by {np.max(expected.errors) / largest:.1e}"
    else:
        return Outcome("right", seconds=seconds)
    return Outcome("broken", detail, seconds=seconds)
