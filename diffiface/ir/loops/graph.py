"""A program seen as statements, with each running total as one node that has all its terms."""

from __future__ import annotations

import itertools
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from operator import attrgetter
from types import CodeType
from typing import NamedTuple

from ..core import Node, Program, Site, item
from ..primitives import elementwise as e

FEWEST = 8  # repetitions that count as a loop

_args, _prim, _site = attrgetter("args"), attrgetter("prim"), attrgetter("site")


class Total(NamedTuple):
    terms: Sequence[Node]
    negated: tuple[bool, ...]


def _strong_components(successors: list[set[int]]) -> list[list[int]]:
    """Kosaraju's algorithm. A component comes before those that it leads to."""
    predecessors: list[list[int]] = [[] for _ in successors]
    for k, following in enumerate(successors):
        for other in following:
            predecessors[other].append(k)
    finished, seen = [], set()
    stack = [(-1, iter(range(len(successors))))]
    while stack:
        k = next((other for other in stack[-1][1] if other not in seen), -1)
        if k < 0:
            finished.append(stack.pop()[0])
        else:
            seen.add(k)
            stack.append((k, iter(successors[k])))
    components = []
    for root in reversed(finished):
        if root in seen:
            seen.remove(root)
            components.append(component := [root])
            for k in component:
                found = seen.intersection(predecessors[k])
                seen -= found
                component += found
    return components


class _Spans(dict[int, int]):
    """A number for the source text of each site, by its `id`. Offsets shift as CPython specialises a loop."""

    def __init__(self, sites: list[Site | None]) -> None:
        distinct = {key: site for key, site in dict(zip(map(id, sites), sites)).items() if site}
        if max(Counter(map(id, filter(None, sites))).values(), default=0) < FEWEST // 2:  # nothing is a loop
            self.update(zip(distinct, itertools.count(1)))
            return
        codes = {id(site.code): site.code for site in distinct.values()}
        kinds: dict[CodeType, int] = {}  # a long function is slow to hash, so each is hashed once
        positions = {k: (kinds.setdefault(c, len(kinds)), list(c.co_positions())) for k, c in codes.items()}
        numbers: dict[Hashable, int] = {}
        for key, (code, offset) in distinct.items():
            kind, spans = positions[id(code)]
            self[key] = numbers.setdefault((kind, spans[offset // 2]), len(numbers) + 1)

    def of(self, nodes: Iterable[Node]) -> Iterator[int | None]:
        return map(self.get, map(id, map(_site, nodes)))


def _inherit(nodes: list[Node], spans: list[int | None]) -> None:
    """What the recorder made on the way, such as a broadcast, belongs to the statement that it serves."""
    inherited: dict[Node, int] = {}
    for k in range(len(nodes) - 1, -1, -1):
        node = nodes[k]
        span = spans[k] = spans[k] or inherited.get(node)
        for position, a in enumerate(node.args):
            if a.site is None and a.args:
                inherited[a] = hash((span, position if len(node.args) < FEWEST else 0))


class Graph:
    """The nodes of a program grouped into statements, with its running totals.

    A million nodes must take about a second, so loops over all of them are left to C where they can be.
    """

    def __init__(self, program: Program) -> None:
        nodes = list(filter(_args, program.nodes))
        self.uses = Counter(
            itertools.chain(program.outputs, itertools.chain.from_iterable(map(_args, nodes)))
        )
        self.spans = _Spans(list(map(_site, nodes)))
        self.totals: dict[Node, Total] = {}
        inner = self._find_totals(nodes)
        spans = list(self.spans.of(nodes))
        if None in spans:
            _inherit(nodes, spans)
        statements: dict[Hashable, list[Node]] = defaultdict(list)
        for key, node in zip(zip(spans, map(_prim, nodes), map(self.totals.__contains__, nodes)), nodes):
            if node not in inner:
                statements[key].append(node)
        self.statements = list(statements.values())
        self.repeats = bool(self.totals) or any(len(members) >= FEWEST for members in self.statements)
        self.statement: dict[Node, int] = {}
        for k, members in enumerate(self.statements if self.repeats else ()):
            self.statement.update(zip(members, itertools.repeat(k)))

    def operands(self, node: Node) -> Sequence[Node]:
        return self.totals[node].terms if node in self.totals else node.args

    def _find_totals(self, nodes: list[Node]) -> set[Node]:
        """Find chains of sums whose partial results nothing else reads, and return those partial results."""
        add, subtract, both, uses = e.add, e.subtract, e.logical_and, self.uses
        length: dict[Node, int] = {}
        previous: dict[Node, Node] = {}
        for node in nodes:
            prim = node.prim
            if prim is add or prim is subtract or prim is both:
                a, b = node.args
                if prim is not subtract and length.get(b, 0) > length.get(a, 0):
                    a = b
                if a in length and uses[a] == 1 and (a.prim is both) == (prim is both):
                    length[node], previous[node] = length[a] + 1, a
                else:
                    length[node] = 1
        inner: set[Node] = set()
        continued = set(previous.values())
        for end in [node for node in previous if node not in continued and length[node] >= FEWEST]:
            chain = [end]
            while chain[-1] in previous:
                chain.append(previous[chain[-1]])
            chain.reverse()
            if len(chain) >= 4 * len(set(self.spans.of(chain))):  # and not one long formula
                added = [node.args[node.args[0] is before] for before, node in itertools.pairwise(chain)]
                negated = False, *[node.prim is subtract for node in chain]
                self.totals[end] = Total([*chain[0].args, *added], negated)
                inner.update(chain[:-1])
        return inner

    def components(self) -> Iterator[tuple[list[Node], bool]]:
        """The nodes, in groups that each depend only on earlier ones, and whether one depends on itself."""
        successors: list[set[int]] = [set() for _ in self.statements]
        for k, members in enumerate(self.statements):
            operands = map(self.operands if members[0] in self.totals else _args, members)
            for source in set(map(self.statement.get, itertools.chain.from_iterable(operands))):
                if source is not None:
                    successors[source].add(k)
                    if members[0].prim is item:  # several results stay with what makes them
                        successors[k].add(source)
        for first, *others in _strong_components(successors):
            members = self.statements[first]
            if others:
                members = sorted(
                    itertools.chain(members, *map(self.statements.__getitem__, others)),
                    key=attrgetter("number"),
                )
            yield members, bool(others) or first in successors[first]
