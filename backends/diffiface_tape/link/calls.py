"""The steps that NumPy and SciPy compute, on views of the memory that the kernels use."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from diffiface.ir.core import TUPLE, Shape
from diffiface.ir.primitives.products import matmul

from ..kernels import Call, View

#: Gets an array from the inputs, the results and the scratch memory of a call.
_Fetch = Callable[[Sequence[Any], Sequence[Any], Any], Any]


def _fetcher(view: View, shape: Shape) -> _Fetch:
    buffer = view.buffer
    dtype, place, size = buffer.dtype, buffer.place, buffer.dtype.itemsize
    offset, strides = view.offset * size, tuple(step * size for step in view.strides)
    if 0 in shape or buffer.home == "constant":
        array = (
            np.empty(shape, dtype) if 0 in shape else np.ndarray(shape, dtype, buffer.owner, offset, strides)
        )
        return lambda inputs, results, scratch: array
    if buffer.home == "scratch":
        return lambda inputs, results, scratch: np.ndarray(shape, dtype, scratch, place + offset, strides)
    if buffer.home == "output":
        return lambda inputs, results, scratch: np.ndarray(shape, dtype, results[place], offset, strides)
    return lambda inputs, results, scratch: np.ndarray(
        shape, dtype, np.asarray(inputs[place]), offset, strides
    )


def _runner(call: Call) -> Callable[..., None]:
    node = call.node
    function, several = node.prim.evaluator(node), node.dtype is TUPLE
    shapes = [shape for shape, _ in node.prim.results(node)] if several else [node.shape]
    operands = [_fetcher(view, a.shape) for view, a in zip(call.operands, node.args)]
    targets = {k: _fetcher(view, shapes[k]) for k, view in enumerate(call.results) if view}
    in_place = node.prim is matmul or isinstance(function, np.ufunc)

    def run(*memory: Any) -> None:
        args = [fetch(*memory)[()] for fetch in operands]
        if in_place:
            function(*args, out=targets[0](*memory))
            return
        found = function(*args)
        for k, fetch in targets.items():
            fetch(*memory)[...] = found[k] if several else found

    return run


def numpy_step(calls: Sequence[Call]) -> Callable[..., None]:
    """A function of the inputs, the results and the scratch memory that makes these calls."""
    runners = [_runner(call) for call in calls]

    @np.errstate(all="ignore")
    def step(*memory: Any) -> None:
        for run in runners:
            run(*memory)

    return step
