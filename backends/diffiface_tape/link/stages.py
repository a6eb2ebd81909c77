"""The steps of a compiled program in the user's terms, and the clock that times them."""

from __future__ import annotations

import functools
import itertools
import math
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from diffiface.ir.core import Node, Program, ancestors
from diffiface.ir.primitives.products import matmul
from diffiface.ir.sites import sites_of
from diffiface.protocol import Run
from diffiface.protocol.stages import Stage, lines_of

from ..fuse.indices import VIEWS
from ..kernels import Call, Kernel, Repeat, Step, Tiled, is_for_interpreter, leaves
from ..lower.rewrites import COMBINERS
from .driver import Driver


def _results(steps: list[Step]) -> set[Node]:
    parts: list[Any] = [p for s in leaves(steps) for p in (s.stores if isinstance(s, Kernel) else [s])]
    return {part.node for part in parts if part.node}


def _computed(own: set[Node], stored: set[Node]) -> list[Node]:
    """What a step works out on the way to its own results."""
    reached = ancestors(own, lambda node: node in stored and node not in own)
    return [node for node in reached if node.prim not in VIEWS or node in own]


def _size(shape: Sequence[int]) -> str:
    return " x ".join(f"{n:,}" for n in shape) or "scalars"


def _what(group: list[Step]) -> str:
    step = group[0]
    if isinstance(step, Call):
        return f"{step.node.prim.name} of {_size(step.node.args[0].shape)}"
    if isinstance(step, Repeat):
        called = sorted({leaf.node.prim.name for leaf in leaves(group) if isinstance(leaf, Call)})
        way = ", backwards" * (step.iterations.step < 0)
        count = f"{'at most ' * bool(step.count or step.flag)}{len(step.iterations):,}"
        return f"loop of {count} iterations{way}" + f", calling {', '.join(called)}" * bool(called)
    if is_for_interpreter(step):
        return f"bytecode for {len(group):,} small kernels"
    names = {n.prim.name for n in _results(group) if n.prim in COMBINERS or n.prim is matmul}
    chunks = step.chunks if isinstance(step, Tiled) else step.nest.chunks
    notes = ", ".join([*sorted(names), *["shared among threads"] * (chunks > 1)])
    if isinstance(step, Tiled):
        largest = max([kernel.shape for kernel in step.kernels], key=math.prod)
        what = f"{len(step.kernels)} kernels over up to {_size(largest)}, in {step.tiles:,} tiles"
    else:
        what = f"kernel over {_size(step.shape)}"
    return what + f" ({notes})" * bool(notes)


def _grouped(steps: list[Step]) -> Iterator[list[Step]]:
    for interpreted, alike in itertools.groupby(steps, is_for_interpreter):
        stretch = list(alike)
        yield from [stretch] if interpreted else [[step] for step in stretch]


class Clock:
    """Has compiled code note the time after each step. The steps of an arm are timed one by one."""

    def __init__(self, program: Program, steps: list[Step]) -> None:
        self._sites, self._stored = sites_of(program), _results(steps)
        self.stages: list[Stage] = []
        self._times: list[tuple[Stage | None, float]] = []

    def _tick(self, stage: Stage | None) -> Callable[[], object]:
        # All of it is built in, since a function written in Python would take longer than a small kernel.
        times = zip(itertools.repeat(stage), iter(time.perf_counter, None))
        return functools.partial(next, map(self._times.append, times))

    def _stage(self, group: list[Step]) -> Stage:
        computed = _computed(_results(group), self._stored)
        calls = any(isinstance(leaf, Call) for leaf in leaves(group))
        runs = "NumPy" if isinstance(group[0], Call) else "both" if calls else "native"
        self.stages.append(Stage(_what(group), runs, lines_of(map(self._sites.get, computed))))
        return self.stages[-1]

    def write(self, driver: Driver, steps: list[Step], call: Callable[[Callable[[], object]], None]) -> None:
        """Write the code for the steps. `call` writes a call of a Python function."""

        def run(steps: list[Step]) -> None:
            for group in _grouped(steps):
                if isinstance(group[0], Repeat) and len(group[0].iterations) == 1:
                    driver.repeat(group[0], run)
                else:
                    driver.run(group)
                    call(self._tick(self._stage(group)))

        call(self._tick(None))
        call(self._tick(None))  # which measures the ticking itself
        run(steps)

    def timing(self, run: Run) -> Run:
        def timed(*inputs: Any) -> Sequence[Any]:
            self._times.clear()
            results = run(*inputs)
            idle = self._times[1][1] - self._times[0][1]
            for (_, start), (stage, end) in itertools.pairwise(self._times):
                if stage:
                    stage.seconds += end - start - idle
            return results

        return timed
