"""A derivative in two stages: the work at a point, done once, and the products that use its results."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ..ir.core import Node, Program, placeholder
from ..ir.transforms import batching, directions
from ..protocol import Run

_BLOCK = 16  # directions at a time, where there are so many


class _Product:
    def __init__(self, program: Program, n_seeds: int, finish: Callable[[Program], Run]) -> None:
        """The program takes what was kept at the point, and then the seeds."""
        self.program, self.n_seeds, self.finish = program, n_seeds, finish
        self.runs = {1: self._for(1)}

    def _for(self, count: int) -> Run:
        kept, seeds = self.program.inputs[: -self.n_seeds], self.program.inputs[-self.n_seeds :]
        batches = {seed: placeholder((count, *seed.shape), seed.dtype) for seed in seeds}
        outputs = batching.vmap(self.program.outputs, batches, count)
        return self.finish(Program((*kept, *batches.values()), tuple(outputs)))

    def __call__(self, kept: Sequence[Any], *seeds: Any) -> Sequence[Any]:
        parts, start, total = [], 0, len(seeds[0])
        while start < total:
            count = _BLOCK if total - start >= _BLOCK else 1
            self.runs[count] = self.runs.get(count) or self._for(count)
            parts.append(self.runs[count](*kept, *[seed[start : start + count] for seed in seeds]))
            start += count
        return parts[0] if len(parts) == 1 else [np.concatenate(results) for results in zip(*parts)]


def linearized(
    program: Program, n_x: int, n_y: int, of_gradient: bool, finish: Callable[[Program], Run]
) -> Run:
    n = len(program.inputs)
    sides: list[tuple[Sequence[Node], Sequence[Node]]] = []
    for name in ["hvp"] if of_gradient else ["jvp", "vjp"]:
        derived, count = directions.product(program, name, n_x, n_y)
        sides.append((derived.inputs[n:], derived.outputs[:count]))
    kept = list(dict.fromkeys(node for seeds, ys in sides for node in directions.shared_work(ys, seeds)))
    given = {node: placeholder(node.shape, node.dtype) for node in kept}
    products = [
        _Product(Program((*given.values(), *seeds), tuple(ys)).replacing(given), len(seeds), finish)
        for seeds, ys in sides
    ]
    at_point = finish(Program(program.inputs, (*kept, *program.outputs)))

    def run(*inputs: Any) -> Sequence[Any]:
        results = at_point(*inputs)
        push, pull = (functools.partial(products[k], results[: len(kept)]) for k in (0, -1))
        return push, pull, *results[len(kept) :]

    return run
