"""The derivatives of a flat function from its values around one point."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import DTypeLike, NDArray

from diffiface.errors import BackendError, UntraceableError

from .steps import Difference, Line, Sample, Vector, is_tiny

Arrays: TypeAlias = Sequence[NDArray[Any]]


def _joined(arrays: Sequence[Any]) -> Vector:
    return np.concatenate([np.ravel(array) for array in arrays], dtype=float) if arrays else np.empty(0)


def _split(vector: Vector, like: Arrays) -> list[Any]:
    """Cut the last axis into arrays like these. Integers become float64, and other axes stay in front."""
    ends = np.cumsum([a.size for a in like]).tolist()
    return [
        np.array(vector[..., end - a.size : end], _float_dtype(a), order="C").reshape(
            vector.shape[:-1] + a.shape
        )[()]
        for end, a in zip(ends, like)
    ]


def _float_dtype(array: NDArray[Any]) -> DTypeLike:
    return array.dtype if array.dtype.kind == "f" else float


def _epsilons(arrays: Arrays) -> Vector:
    return _joined([np.full(a.size, np.finfo(_float_dtype(a)).eps) for a in arrays])


class Neighbourhood:
    """A function around the point x. With a `step` of `None`, one is found for each entry."""

    def __init__(self, f: Callable[[Arrays], Sequence[Any]], x: Arrays, n_y: int, step: float | None) -> None:
        self._f, self._n_y, self._searches = f, n_y, step is None
        self.x = [np.asarray(a)[()] for a in x]
        self.outputs = f(self.x)
        self.y = self.outputs[:n_y]
        self._x, self._y = _joined(self.x), _joined(self.y)
        self._noise = _epsilons(self.y) * abs(self._y)
        self._eps = float(max(np.finfo(_float_dtype(a)).eps for a in (*self.x, *self.y)))
        self._step = float(step or self._eps ** (1 / 3))
        #: The largest value that the function has given, and the largest change across a step.
        self._largest, self._largest_change = _largest(self._y), 0.0

    def pull(self, cotangents: Arrays, batch: tuple[int, ...] = ()) -> list[Any]:
        """Return the cotangents of x. Those of y have the axes `batch` in front."""
        weights = [
            np.broadcast_to(w, batch + y.shape).reshape(*batch, y.size) for w, y in zip(cotangents, self.y)
        ]
        weight, found = np.concatenate(weights, -1, dtype=float), np.empty((*batch, self._x.size))
        for index in range(self._x.size):
            slopes = self._in_entry(index, self._step).slope
            with np.errstate(all="ignore"):
                found[..., index] = weight @ slopes
        return _split(found, self.x)

    def push(self, tangents: Arrays) -> list[Any]:
        """Return the tangents of y. Entries of different sizes need different steps, so they move apart."""
        direction, sizes, total = _joined(tangents), abs(self._x), np.zeros_like(self._y)
        octaves = (np.frexp(sizes)[1] - 1) // 3
        bands = np.maximum(octaves, 0)
        if self._searches:
            tiny = np.array([is_tiny(size, self._step) for size in sizes.tolist()], bool)
            bands = np.where(sizes == 0, np.iinfo(bands.dtype).min, np.where(tiny, octaves, bands))
        for band in np.unique(bands[direction != 0]):
            part = np.where(bands == band, direction, 0)
            with np.errstate(all="ignore"):
                lead = int(np.argmax(abs(part) / np.maximum(sizes, 1)))
                unit = part / abs(part[lead])
            slopes = self._along(_towards(self._x, unit), lead, self._step).slope
            with np.errstate(all="ignore"):
                total += slopes * abs(part[lead])
        return _split(total, self.y)

    def curvature(self) -> list[Any]:
        """Return the second derivative of y in an x that is one number."""
        return _split(self._in_entry(0, self._step**0.75).curvature, self.y)

    def hvp(self, tangents: Arrays) -> list[Any]:
        """Return the change of the gradient in a direction, with the same steps on both sides of x."""
        direction, steps, total = _joined(tangents), self._wide_steps, np.zeros_like(self._x)
        bands = (np.frexp(steps / self._step**0.75)[1] - 1) // 3
        for band in np.unique(bands[direction != 0]):
            part = np.where(bands == band, direction, 0)
            with np.errstate(all="ignore"):
                reach = np.max(abs(part) / steps)
                high, low = (self._rounded(self._x + sign * part / reach) for sign in (1, -1))
            if np.array_equal(high, low):
                raise self._lost(self._step**0.75)
            above, below = self._gradient(high, steps), self._gradient(low, steps)
            with np.errstate(all="ignore"):
                total += (above - below) / 2 * reach
        return _split(total, self.x)

    def return_to_x(self) -> None:
        """Call the function at x again, so that what it stores is of that point, and see that it repeats."""
        with np.errstate(all="ignore"):
            drift = abs(_joined(self._f(self.x)[: self._n_y]) - self._y)
        # A solver that starts from its last result drifts by its tolerance, which the differences dwarf.
        if np.any(drift > max(self._step * self._largest, self._largest_change / 100)):
            raise UntraceableError(
                "The function gives another result when it is called again at the same point, so its "
                "differences mean nothing. It draws random numbers, reads an iterator or keeps state: pass "
                "what changes through args."
            )

    @cached_property
    def _wide_steps(self) -> Vector:
        """For second derivatives: the step of each entry of x."""
        step = self._step**0.75
        if not self._searches:
            return np.array([step * max(1, abs(entry)) for entry in self._x.tolist()])
        return np.array([self._in_entry(index, step).step[0] for index in range(self._x.size)])

    def _gradient(self, point: Vector, steps: Vector) -> Vector:
        found = np.empty_like(point)
        for index, step in enumerate(steps.tolist()):
            above, below, up, down = self._sample(_moving(point, index), point[index], index, step)
            with np.errstate(all="ignore"):
                found[index] = (above[0] - below[0]) / (up + down)
        return found

    def _in_entry(self, index: int, step: float) -> Difference:
        return self._along(_moving(self._x, index), index, step)

    def _along(self, move: Callable[[float], Vector], lead: int, step: float) -> Difference:
        """`move(h)` is the point at which the entry `lead`, which moves the most, has moved by h."""
        start = float(self._x[lead])
        size = abs(start) if math.isfinite(start) else 1.0
        line = Line(lambda h: self._sample(move, start, lead, h), self._y, self._noise, size, step, self._eps)
        return line.search() if self._searches else line.difference(line.usual)

    def _sample(self, move: Callable[[float], Vector], start: float, lead: int, step: float) -> Sample:
        high, low = self._rounded(move(step)), self._rounded(move(-step))
        up, down = abs(float(high[lead]) - start), abs(start - float(low[lead]))
        if not (up and down):
            raise self._lost(step)
        with np.errstate(all="ignore"):  # a step may leave the domain, which says nothing about x
            above, below = (_joined(self._f(_split(point, self.x))[: self._n_y]) for point in (high, low))
            self._largest_change = max(self._largest_change, _largest(above - below))
        self._largest = max(self._largest, _largest(above))
        return Sample(above, below, up, down)

    def _rounded(self, point: Vector) -> Vector:
        return point if all(a.dtype == float for a in self.x) else _joined(_split(point, self.x))

    def _lost(self, step: float) -> BackendError:
        dtype = min((a.dtype for a in self.x), key=lambda dtype: dtype.itemsize)
        return BackendError(f"A step of {step:g} is lost when added to a {dtype}. Choose a larger one.")


def _moving(point: Vector, index: int) -> Callable[[float], Vector]:
    def move(distance: float) -> Vector:
        moved = point.copy()
        moved[index] += distance
        return moved

    return move


def _towards(point: Vector, direction: Vector) -> Callable[[float], Vector]:
    return lambda distance: point + distance * direction


def _largest(values: Vector) -> float:
    return float(np.max(abs(values), where=np.isfinite(values), initial=0))
