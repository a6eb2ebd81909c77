"""Statements that depend on each other in a cycle, as `scan`s wherever they repeat with a period."""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Iterator
from typing import Any, NamedTuple

import numpy as np

from ..core import TUPLE, Node, constant, placeholder, uniform, zeros_like
from ..primitives import elementwise as e
from ..primitives.structure import broadcast
from ..scan import LoopBuilder
from ..transforms.batching import vmap
from ..transforms.vectorising import is_worth_batching
from .graph import FEWEST, Graph
from .places import Places
from .vectorise import keep, rebuild

_LONGEST_BODY = 3000
_LONGEST_LAG = 8  # iterations that a value may be carried for
_CANDIDATES = 12
_COST_OF_A_RUN = 20  # in nodes


class Run(NamedTuple):
    start: int
    period: int
    iterations: int
    #: For each operand of each node of an iteration: how many nodes back it lies, if that is within the run.
    distances: list[list[int | None]]

    @property
    def stop(self) -> int:
        return self.start + self.period * self.iterations


def _periods(tokens: Any) -> list[int]:
    """The commonest distances between a node and the next few of its kind."""
    order = np.argsort(tokens, kind="stable")
    counts = np.zeros(_LONGEST_BODY + 1, int)
    for skip in range(1, 5):
        gaps = (order[skip:] - order[:-skip])[tokens[order[skip:]] == tokens[order[:-skip]]]
        counts += np.bincount(gaps[gaps <= _LONGEST_BODY], minlength=counts.size) * (5 - skip)
    return sorted(int(p) for p in np.argsort(-counts)[:_CANDIDATES] if counts[p] >= FEWEST)


class Recurrences:
    def __init__(self, graph: Graph, places: Places) -> None:
        self.graph, self.places = graph, places

    def _token(self, node: Node) -> Hashable:
        total = self.graph.totals.get(node)
        forms = [(a.shape, a.dtype) for a in node.args]
        return (
            self.graph.statement[node],
            node.shape,
            node.dtype,
            total.negated if total else node.params,
            *forms,
        )

    def find(self, nodes: list[Node]) -> tuple[list[Run], int]:
        """Runs that do not overlap, and about how many nodes are left with them."""
        kinds: dict[Hashable, int] = {}
        tokens = np.array([kinds.setdefault(self._token(node), len(kinds)) for node in nodes])
        position = dict(zip(nodes, range(len(nodes))))
        found: list[Run] = []
        cost = len(nodes)
        while cost > 4 * FEWEST:
            best: list[Run] = []
            saving = 0
            for period in _periods(tokens):
                runs = list(self._runs(nodes, position, tokens, period))
                saved = sum(run.period * run.iterations - _COST_OF_A_RUN for run in runs) - period
                if saved > saving:
                    best, saving = runs, saved
                if cost - saving <= 4 * period + _COST_OF_A_RUN:
                    break  # a longer period cannot do much better
            for run in best:
                tokens[run.start : run.stop] = -1 - np.arange(run.start, run.stop)  # which match nothing
            found, cost = found + best, cost - saving
            if saving <= cost // 8:
                break
        return sorted(found), cost

    def _runs(self, nodes: list[Node], position: dict[Node, int], tokens: Any, period: int) -> Iterator[Run]:
        edges = np.flatnonzero(np.diff(tokens[period:] == tokens[:-period], prepend=False, append=False))
        spans = edges.reshape(-1, 2)
        done = 0
        for first, last in spans[spans[:, 1] - spans[:, 0] >= (FEWEST - 1) * period].tolist():
            start = max(first, done)
            while (iterations := (last + period - start) // period) >= FEWEST:
                run = self._follow(nodes, position, Run(start, period, iterations, []))
                if run.iterations >= FEWEST and self._keeps_results_together(nodes, run):
                    yield run
                    done = run.stop
                start = max(run.stop, start + period)

    def _follow(self, nodes: list[Node], position: dict[Node, int], run: Run) -> Run:
        """The run, as far as every iteration is wired like the others."""
        start, period, operands = run.start, run.period, self.graph.operands
        distances: list[list[int | None]] = [[None] * len(operands(n)) for n in nodes[start : start + period]]
        for iteration in range(run.iterations):
            for place, known in enumerate(distances, start + iteration * period):
                for k, a in enumerate(operands(nodes[place])):
                    source = position.get(a, -1)
                    if source < start and a.dtype is not TUPLE:
                        continue
                    if known[k] is None and start <= source and place - source <= _LONGEST_LAG * period:
                        known[k] = place - source
                    if known[k] != place - source or source < start:
                        return Run(start, period, iteration, distances)
        return run._replace(distances=distances)

    def _keeps_results_together(self, nodes: list[Node], run: Run) -> bool:
        """A node with several results cannot be carried or stacked, so its items must share its iteration."""
        last = nodes[run.stop - run.period : run.stop]
        taken = Counter(node.args[0] for node in last)
        if any(node.dtype is TUPLE and taken[node] != self.graph.uses[node] for node in last):
            return False
        several = [k for k, node in enumerate(last) if node.dtype is TUPLE]
        uses = self.graph.uses
        return all(
            uses[n] == uses[last[k]] for k in several for n in nodes[run.start + k : run.stop : run.period]
        )

    def build(self, nodes: list[Node], runs: list[Run]) -> None:
        done = 0
        for run in runs:
            for node in nodes[done : run.start]:
                keep(self.graph, self.places, node)
            _Body(self.graph, self.places, nodes[run.start : run.stop], run).finish()
            done = run.stop
        for node in nodes[done:]:
            keep(self.graph, self.places, node)


class _Body:
    def __init__(self, graph: Graph, places: Places, nodes: list[Node], run: Run) -> None:
        self.graph, self.places, self.nodes, self.run = graph, places, nodes, run
        self.loop = LoopBuilder(run.iterations)
        self.inside = set(nodes)
        self.consts: dict[Node, Node] = {}
        #: The carry and its first values, by the place of a node in the body and its age in iterations.
        self.carry: dict[tuple[int, int], Node] = {}
        self.first: dict[tuple[int, int], Node] = {}
        self.inner: list[Node] = []
        for place, distances in enumerate(run.distances):
            rows = [graph.operands(node) for node in nodes[place :: run.period]]
            operands = [self._operand([row[k] for row in rows], place, d) for k, d in enumerate(distances)]
            self.inner.append(rebuild(graph, nodes[place], operands))

    def _outer(self, column: list[Node]) -> Node:
        """The body's node for values that come from outside, one for each iteration."""
        common = self.places.common(column)
        if common is None:
            return self.loop.row(self.places.stacked(column))
        if uniform(common) is not None:
            return Node(constant, (), common.params, common.shape, common.dtype)
        if common not in self.consts:
            self.consts[common] = self.loop.const(common)
        return self.consts[common]

    def _old(self, place: int, lag: int) -> Node:
        like = self.nodes[place]
        for age in range(1, lag + 1):
            self.carry.setdefault((place, age), placeholder(like.shape, like.dtype))
        return self.carry[place, lag]

    def _operand(self, column: list[Node], place: int, distance: int | None) -> Node:
        strays = [iteration for iteration, node in enumerate(column) if node not in self.inside]
        if distance is None or len(strays) == len(column):
            return self._outer(column)
        back, source = divmod(place - distance, self.run.period)
        usual = self._old(source, -back) if back else self.inner[source]
        # The first iterations read the first carry. In any other, a value from outside is a restart.
        strays = [
            t
            for t in strays
            if t >= -back or self.first.setdefault((source, -back - t), column[t]) is not column[t]
        ]
        if not strays:
            return usual
        restarts = np.zeros(len(column), bool)
        restarts[strays] = True
        fresh = self._outer([node if flag else column[strays[0]] for node, flag in zip(column, restarts)])
        return e.where(
            broadcast(self.loop.row(constant(restarts)), usual.shape, range(usual.ndim)), fresh, usual
        )

    def finish(self) -> None:
        period, loop, places = self.run.period, self.loop, self.places
        read = Counter(a for node in self.nodes for a in self.graph.operands(node))
        stacked, last = [], []
        for place, inner in enumerate(self.inner):
            members = self.nodes[place::period]
            if any(self.graph.uses[node] > read[node] for node in members[:-1]):
                stacked.append(place)
                loop.ys.append(inner)
            elif self.graph.uses[members[-1]] > read[members[-1]]:
                last.append(place)
                self._old(place, 1)
        for (place, age), inner in self.carry.items():
            first = self.first.get((place, age))
            loop.inits[inner] = places.one(first) if first else zeros_like(inner)
            loop.nexts[inner] = self.inner[place] if age == 1 else self.carry[place, age - 1]
        loop.site = next((node.site for node in self.inner if node.site), None)
        if not self.carry and all(is_worth_batching(node, loop.length) for node in self.inner):
            loop.open()  # it is only a row of inner loops, which can run side by side
            finals, stacks = dict[Node, Node](), vmap(loop.ys, loop.xs, loop.length)
        else:
            finals, stacks = loop.finish()
        for place, stack in zip(stacked, stacks):
            places.put(self.nodes[place::period], stack)
        for place in last:
            places.own[self.nodes[place - period]] = finals[self.carry[place, 1]]
