"""The steps of a compiled program in the user's terms, and the clock that times them."""

from __future__ import annotations

import functools
import itertools
import time
from collections.abc import Callable, Sequence
from typing import Any

from diffiface.ir.core import Node, Program, ancestors
from diffiface.ir.primitives.products import matmul
from diffiface.ir.sites import sites_of
from diffiface.protocol import Run
from diffiface.protocol.stages import Stage, lines_of

from ..fuse.indices import VIEWS
from ..kernels import Call, Kernel, Repeat, Step, leaves
from ..lower.rewrites import COMBINERS


def _is_interpreted(step: Step) -> bool:
    return isinstance(step, Kernel) and step.nest is None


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
        way = ", backwards" * (step.turns.step < 0)
        return f"loop of {len(step.turns):,} turns{way}" + f", calling {', '.join(called)}" * bool(called)
    if step.nest is None:
        return f"bytecode for {len(group):,} small kernels"
    names = {n.prim.name for n in _results(group) if n.prim in COMBINERS or n.prim is matmul}
    notes = [*sorted(names), *["shared among threads"] * (step.nest.chunks > 1)]
    return f"kernel over {_size(step.shape)}" + f" ({', '.join(notes)})" * bool(notes)


class Clock:
    """Compiled code calls `tick` twice, which measures the ticking itself, and then after each group."""

    def __init__(self, program: Program, steps: list[Step]) -> None:
        self.groups: list[list[Step]] = []
        for interpreted, alike in itertools.groupby(steps, _is_interpreted):
            stretch = list(alike)
            self.groups += [stretch] if interpreted else [[step] for step in stretch]
        sites, stored = sites_of(program), _results(steps)
        self.stages = []
        for group in self.groups:
            own = _results(group)
            computed = _computed(own, stored)
            calls = any(isinstance(leaf, Call) for leaf in leaves(group))
            runs = "NumPy" if isinstance(group[0], Call) else "both" if calls else "native"
            self.stages.append(Stage(_what(group), runs, lines_of(map(sites.get, computed))))
        self._times: list[float] = []
        # All of it is built in, since a function written in Python would take longer than a small kernel.
        self.tick: Callable[[], Any] = functools.partial(
            next, map(self._times.append, iter(time.perf_counter, None))
        )

    def timing(self, run: Run) -> Run:
        def timed(*inputs: Any) -> Sequence[Any]:
            self._times.clear()
            results = run(*inputs)
            idle, *spans = [b - a for a, b in itertools.pairwise(self._times)]
            for stage, span in zip(self.stages, spans):
                stage.seconds += span - idle
            return results

        return timed
