"""Central differences: the baseline, and the backend for a function that can only be called."""

from __future__ import annotations

import math
from collections.abc import Sequence
from numbers import Real
from typing import Any

import numpy as np

from diffiface import foreign, protocol
from diffiface.anchor import Anchor
from diffiface.errors import BackendError
from diffiface.protocol import Function, Run


class Backend(protocol.Backend):
    """Two calls for each entry of x, which is moved by `step * max(1, abs(entry))` either way.

    The default step is the cube root of the machine epsilon of x, or of y if that is coarser. It suits a
    function that varies on a scale of 1 or more, and then leaves about two thirds of the digits correct.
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
        value, n_inputs, n_x = self.value(function), len(function.examples), function.n_x

        def run(*values: Any) -> Sequence[Any]:
            inputs, seeds = values[:n_inputs], values[n_inputs:]
            anchored = Anchor().around(value)
            outputs = anchored(*inputs)
            dtypes = [y.dtype for y in outputs[: len(seeds)] if y.dtype.kind == "f"]
            return *[self._pull(anchored, inputs, k, seeds, dtypes) for k in range(n_x)], *outputs

        return run

    def _pull(
        self, value: Run, inputs: Sequence[Any], k: int, seeds: Sequence[Any], dtypes: list[Any]
    ) -> Any:
        """The cotangent of input `k`."""
        x = np.array(inputs[k], order="C")
        step = float(self.step or max(np.finfo(dtype).eps for dtype in (x.dtype, *dtypes)) ** (1 / 3))
        found = np.empty_like(x)

        def at(index: int, entry: float) -> tuple[float, Sequence[Any]]:
            x.flat[index] = entry
            return float(x.flat[index]), value(*inputs[:k], x[()], *inputs[k + 1 :])

        for index, entry in enumerate(x.ravel().tolist()):
            h = step * max(1, abs(entry))
            (high, above), (low, below) = at(index, entry + h), at(index, entry - h)
            x.flat[index] = entry
            if high == low:
                raise BackendError(
                    f"A step of {step} is lost when added to a {x.dtype}. Choose a larger one."
                )
            with np.errstate(all="ignore"):
                change = sum(
                    np.sum(w * np.subtract(a, b, dtype=float)) for w, a, b in zip(seeds, above, below)
                )
                found.flat[index] = change / (high - low)  # the distance after rounding, which is not 2 * h
        return found[()]
