"""Central differences: the baseline, and the backend for a function that can only be called."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from numbers import Real
from typing import Any

import numpy as np

from diffiface import protocol
from diffiface.cleanup import isolated
from diffiface.errors import BackendError
from diffiface.protocol import Function, Product, Run
from diffiface.steps.anchor import Anchor
from diffiface.structures import foreign


class Backend(protocol.Backend):
    """Two calls for each entry of x, which is moved by `step * max(1, abs(entry))` either way.

    The default step is the cube root of the machine epsilon of x, or of y if that is coarser. It suits a
    function that varies on a scale of 1 or more, and then leaves about two thirds of the digits correct.
    Second derivatives use `step ** 0.75`, and keep about half of the digits.
    """

    name = "finite"
    protocol = 1
    records = False

    def __init__(self, *, step: float | None = None) -> None:
        if step is not None and not (isinstance(step, Real) and 0 < step < math.inf):
            raise BackendError(
                f"step is {step!r}, but it must be a positive number, or None for the default."
            )
        self.step = step

    def value(self, function: Function) -> Run:
        call = function.call
        assert call is not None

        def run(*inputs: Any) -> Sequence[Any]:
            *outputs, note = call(*[a.copy() if type(a) is np.ndarray else a for a in inputs])
            return *[np.array(foreign.to_numpy(output), order="C")[()] for output in outputs], note

        return run

    def vjp(self, function: Function) -> Run:
        return self._operator(function, lambda near, seeds: near.pull(near.x, seeds, near.step))

    def jvp(self, function: Function) -> Run:
        return self._operator(function, lambda near, seeds: near.push(seeds))

    def hvp(self, function: Function) -> Run:
        def products(near: _Near, seeds: Sequence[Any]) -> list[Any]:
            step = near.step**0.75
            found = near.along(lambda x: near.pull(x, [1.0], step), near.x, seeds, step)
            return [*found, *near.pull(near.x, [1.0], near.step)]

        return self._operator(function, products, order=2)

    def second(self, function: Function) -> Run:
        def derivatives(near: _Near, _: Sequence[Any]) -> list[Any]:
            return [*near.curvature(), *near.push(list(map(np.ones_like, near.x)))]

        return self._operator(function, derivatives, order=2)

    def batched(self, function: Function, product: Product, count: int) -> Run:
        if product == "vjp":  # all cotangents share the same calls
            return self._operator(function, lambda near, w: near.pull(near.x, w, near.step, w[0].shape[:1]))
        if product == "jvp":
            return self._operator(function, lambda near, v: [*map(np.array, zip(*map(near.push, zip(*v))))])
        return super().batched(function, product, count)

    def _operator(
        self, function: Function, derive: Callable[[_Near, Sequence[Any]], list[Any]], order: int = 1
    ) -> Run:
        value, n_inputs, n_x = self.value(function), len(function.examples), function.n_x

        def run(*values: Any) -> Sequence[Any]:
            anchor = Anchor()
            anchor.order = order
            anchored, args = anchor.around(value), values[n_x:n_inputs]
            near = _Near(lambda x: anchored(*x, *args), values[:n_x], function.n_y, self.step)
            return *derive(near, values[n_inputs:]), *near.outputs

        return isolated(run)


class _Near:
    """Differences of a function around one point."""

    def __init__(
        self, f: Callable[..., Sequence[Any]], x: Sequence[Any], n_y: int, step: float | None
    ) -> None:
        self.f, self.x, self.outputs = f, [np.asarray(a)[()] for a in x], f(x)
        self.y = self.outputs[:n_y]
        coarsest = max(np.finfo(a.dtype).eps for a in (*self.x, *self.y) if a.dtype.kind == "f")
        self.step = float(step or coarsest ** (1 / 3))

    def pull(
        self, point: Sequence[Any], seeds: Sequence[Any], step: float, batch: tuple[int, ...] = ()
    ) -> list[Any]:
        """The cotangents of x, entry by entry."""
        return [self._pull(point, k, seeds, step, batch) for k in range(len(point))]

    def _pull(
        self, point: Sequence[Any], k: int, seeds: Sequence[Any], step: float, batch: tuple[int, ...]
    ) -> Any:
        x = np.array(point[k], order="C")
        found = np.empty((*batch, x.size), x.dtype)
        axes = [tuple(range(len(batch), np.ndim(w))) if batch else None for w in seeds]

        def at(index: int, entry: float) -> tuple[float, Sequence[Any]]:
            x.flat[index] = entry
            return float(x.flat[index]), self.f([*point[:k], x[()], *point[k + 1 :]])

        for index, entry in enumerate(x.ravel().tolist()):
            h = step * max(1, abs(entry))
            (high, above), (low, below) = at(index, entry + h), at(index, entry - h)
            x.flat[index] = entry
            if high == low:
                raise _lost(step, x)
            with np.errstate(all="ignore"):
                change = sum(
                    np.sum(w * np.subtract(a, b, dtype=float), axis)
                    for w, a, b, axis in zip(seeds, above, below, axes)
                )
                found[..., index] = change / (high - low)  # the distance after rounding, which is not 2 * h
        return found.reshape((*batch, *x.shape))[()]

    def push(self, tangents: Sequence[Any]) -> list[Any]:
        return self.along(self.f, self.y, tangents, self.step)

    def along(
        self, f: Callable[..., Sequence[Any]], like: Sequence[Any], direction: Sequence[Any], step: float
    ) -> list[Any]:
        """The derivative of `f` in a direction.

        A step that suits the small entries of x would be lost on the large ones, so those move separately.
        """
        scales = [np.maximum(1, np.abs(a), dtype=float) for a in self.x]
        bands = [(np.frexp(scale)[1] - 1) // 3 for scale in scales]
        totals = [np.zeros(a.shape) for a in like]
        for band in np.unique(np.concatenate([b[v != 0].ravel() for b, v in zip(bands, direction)])):
            parts = [np.where(b == band, v, 0).astype(float) for b, v in zip(bands, direction)]
            with np.errstate(all="ignore"):
                reach = np.max([np.max(abs(v) / scale, initial=0) for v, scale in zip(parts, scales)])
                high, low = (
                    [(a + h * (v / reach)).astype(a.dtype)[()] for a, v in zip(self.x, parts)]
                    for h in (step, -step)
                )
            if all(map(np.array_equal, high, low)):
                raise _lost(step, self.x[0])
            for total, above, below in zip(totals, f(high), f(low)):
                with np.errstate(all="ignore"):
                    total += np.subtract(above, below, dtype=float) / (2 * step) * reach
        return list(map(_like, totals, like))

    def curvature(self) -> list[Any]:
        """The second derivative of y in a scalar x."""
        (x,), step = self.x, self.step**0.75
        high, low = (x.dtype.type(x + h * max(1, abs(x))) for h in (step, -step))
        up, down = float(high) - float(x), float(x) - float(low)
        if not (up and down):
            raise _lost(step, x)
        found = []
        for y, above, below in zip(self.y, self.f([high]), self.f([low])):
            with np.errstate(all="ignore"):
                change = np.subtract(above, y, dtype=float) / up - np.subtract(y, below, dtype=float) / down
                found.append(_like(2 * change / (up + down), y))
        return found


def _like(derivative: Any, like: Any) -> Any:
    return np.array(derivative, like.dtype if like.dtype.kind == "f" else float, order="C")[()]


def _lost(step: float, x: Any) -> BackendError:
    return BackendError(f"A step of {step} is lost when added to a {x.dtype}. Choose a larger one.")
