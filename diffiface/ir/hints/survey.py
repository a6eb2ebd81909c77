"""Finding the hints of a program, for which it matters how each value depends on x."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence

from ..core import BOOL, INT, Node, Primitive, Program, Site, full, item
from ..derivatives import carries_derivative
from ..higher_order import every_node
from ..primitives import elementwise as e
from ..primitives import structure as s
from ..primitives.opaque import opaque, searchsorted
from ..primitives.reductions import argmax, argmin, sum_
from ..scan import Loop, scan
from .kinds import (
    DECOMPOSITIONS,
    INEQUALITIES,
    TESTED,
    Hint,
    Kind,
    band,
    checks_range,
    is_padded,
    tests_of,
    tolerance,
)

#: The decisions in a row, each made on what the last has chosen, from which they are taken for a search.
_CHAIN = 6
#: The comparisons with one entry of x from which their jumps may add up to a slope.
MANY = 1000

_MOVES = {s.slice_, s.reshape, s.broadcast, s.transpose, s.concat}
_DECISIONS: set[Primitive] = {*INEQUALITIES, e.sign, e.copysign}
SUSPECTS = {*TESTED, *DECOMPOSITIONS, opaque, argmax, argmin}


def may_have_hints(program: Program) -> bool:
    return any(
        node.prim in SUSPECTS or (node.prim is e.divide and is_padded(node)) for node in every_node(program)
    )


def _hint(kind: Kind, site: Site | None) -> Hint:
    return Hint(kind, site and (site.code.co_filename, site.line))


class Survey:
    """One pass over a program or the body of a loop.

    `depths` has each node that depends on x, with the longest chain of decisions that leads to it. The
    `active` ones among them carry a derivative.
    """

    def __init__(
        self,
        program: Program,
        roots: Sequence[Node],
        depths: Mapping[Node, int],
        active: Iterable[Node],
        with_kinks: bool,
        iterations: int | None = None,
    ) -> None:
        self.depths, self.active, self.iterations = dict(depths), set(active), iterations
        self._with_kinks = with_kinks
        self.counts: defaultdict[Hint, list[Node]] = defaultdict(list)
        self.always: set[Hint] = set()
        #: For each loop that has hints: the survey of its body, and its own hint if x decides when it stops.
        self.loops: dict[Node, tuple[Survey, Hint | None]] = {}
        self._results: dict[Node, list[tuple[int | None, bool]]] = {}
        #: What depends on a hint other than a tie, and the conditions that have been counted for choosing it.
        self._hinted: set[Node] = set()
        self._counted: set[Node] = set()
        #: What is computed from a kink entry by entry.
        self._kinked: set[Node] = set()
        self._rounded: set[Node] = set()
        #: The first inequality on each value.
        self._compared: dict[Node, Node] = {}
        needed, self._sloped = _relevant(program, roots)
        #: What is computed from a part of x whose derivative does not reach the result.
        self._blind = {x for x in self.active if x not in self._sloped}
        #: What is computed from a number that a chain of decisions has chosen, as the middle of a bracket is.
        self._sought = set(filter(self._is_sought, self.depths))
        for node in program.nodes:
            if node in needed and not self.depths.keys().isdisjoint(node.args):
                self._visit(node)
                if node.dtype.kind == "f" and (
                    self._is_sought(node) or not self._sought.isdisjoint(node.args)
                ):
                    self._sought.add(node)

    def _is_sought(self, node: Node) -> bool:
        return node.dtype.kind == "f" and node not in self.active and self.depths.get(node, 0) >= _CHAIN - 1

    def _note(self, kind: Kind, node: Node, met: Node | None = None) -> None:
        """Note a hint that is met by the entries of a mask, or else whenever the node is computed."""
        hint = _hint(kind, node.site)
        if met is None:
            self.always.add(hint)
        else:
            # Vector code adds up numbers of the dtype that it works in far quicker than flags.
            dtype = node.args[-1].dtype if met.shape and node.args[-1].dtype.kind == "f" else INT
            self.counts[hint].append(count := e.cast(sum_(e.where(met, full(met.shape, 1, dtype), 0)), INT))
            count.site = node.site
        if kind not in (Kind.TIE, Kind.KINK):
            self._hinted.add(node)

    def _visit(self, node: Node) -> None:
        prim, args, depths, active = node.prim, node.args, self.depths, self.active
        if not self._hinted.isdisjoint(args):
            self._hinted.add(node)
            if prim is e.where and self.iterations is None:
                self._note_choice(node)
        if prim is scan:
            return self._visit_loop(node)
        if prim is item and args[0] in self._results:
            depth, is_active = self._results[args[0]][node.params]
            depths |= {} if depth is None else {node: depth}
            return active.update([node] * is_active)
        depths[node] = max([depths.get(a, 0) for a in args])
        if active.isdisjoint(args):
            return self._visit_rounded(node)
        if prim is e.rint:
            self._rounded.add(node)
        if carries_derivative(node):
            active.add(node)
            is_part_of_x = prim is s.slice_ and not args[0].args
            if node not in self._sloped and (is_part_of_x or not self._blind.isdisjoint(args)):
                self._blind.add(node)
        self._note_tests(node)
        if prim is argmax or prim is argmin:
            self._note(Kind.SEARCH, node)
        elif prim is searchsorted or prim is opaque:
            self._note(Kind.STEPS, node)
        elif prim in _DECISIONS:
            self._visit_decision(node)
        return None

    def _visit_rounded(self, node: Node) -> None:
        """`round(n, 6) == 1` is a tolerance too."""
        if not self._rounded.isdisjoint(node.args):
            if node.prim is e.equal or node.prim is e.not_equal:
                self._note(Kind.SHORTCUT, node, e.equal(*node.args))
            elif node.prim is e.divide or node.prim is e.multiply or node.prim in _MOVES:
                self._rounded.add(node)

    def _note_tests(self, node: Node) -> None:
        prim, follows_a_kink = node.prim, not self._kinked.isdisjoint(node.args)
        if follows_a_kink and (isinstance(prim, e.Elementwise) or prim in _MOVES):
            self._kinked.add(node)
        if prim not in TESTED and prim not in (e.add, e.divide, item):
            return
        # A mean of means is no mean of the sides, so a kink on a kink may spoil a first derivative too.
        kinks_count = self._with_kinks or (follows_a_kink and prim not in INEQUALITIES)
        for kind, met in tests_of(node, self.active, self.iterations is not None):
            if kind is Kind.KINK:
                self._kinked.add(node)
            if kinks_count or kind is not Kind.KINK:
                self._note(kind, node, met)

    def _visit_decision(self, node: Node) -> None:
        if node.prim in INEQUALITIES and tolerance(node, self.active, self.iterations is not None):
            return
        if node.prim in INEQUALITIES:
            value = next(a for a in node.args if a in self.active)
            if (first := self._compared.setdefault(value, node)) is not node and (
                between := band(first, node)
            ):
                self._note(Kind.SHORTCUT, node, between)
        self.depths[node] = min(self.depths[node] + 1, _CHAIN)
        if self.depths[node] == _CHAIN:
            self._note(Kind.STEPS if self._sought.isdisjoint(node.args) else Kind.SEARCH, node)
        elif node.size * (self.iterations or 1) >= MANY:
            moving = [a for a in node.args if a in self.depths]
            is_threshold = len(moving) == 1 and moving[0].prim is s.broadcast
            if is_threshold or not self._blind.isdisjoint(node.args):
                self._note(Kind.STEPS, node)

    def _note_choice(self, node: Node) -> None:
        condition = node.args[0].args[0] if node.args[0].prim is s.broadcast else node.args[0]
        is_worth_it = not condition.shape or any(self.depths.get(a) == _CHAIN for a in node.args)
        if is_worth_it and condition not in self._hinted and condition not in self._counted:
            self._counted.add(condition)
            self._note(Kind.CONTEXT, node, condition)

    def _surveyed_body(self, node: Node) -> Survey:
        """Survey a loop's body again and again, until what is known of its carry stays the same."""
        loop: Loop = node.params
        body = loop.body
        depths = {inner: self.depths[a] for inner, a in zip(body.inputs, node.args) if a in self.depths}
        active = loop.active([k for k, a in enumerate(node.args) if a in self.active])
        growths = dict.fromkeys(loop.carry, 0)
        while True:
            found = Survey(
                body, body.outputs, depths, active, self._with_kinks, loop.length * (self.iterations or 1)
            )
            ends = [(inner, found.depths.get(y, -1)) for inner, y in zip(loop.carry, body.outputs)]
            grown = {inner: depth for inner, depth in ends if depth > depths.get(inner, -1)}
            if not grown or loop.length == 1:
                return found
            for inner, depth in grown.items():
                growths[inner] += depth > 0
                depths[inner] = depth if growths[inner] < 3 else _CHAIN  # or else it grows without end

    def _visit_loop(self, node: Node) -> None:
        loop: Loop = node.params
        inner, outputs = self._surveyed_body(node), loop.body.outputs
        # What the first carry depends on is what the length of a loop that stops depends on.
        stops_on_x = loop.stops and (outputs[0] in inner.depths or node.args[loop.n_consts] in self.depths)
        starts = [*loop.carry, *outputs[loop.n_carry :]]
        self._results[node] = [
            (
                max([inner.depths[a] for a in pair if a in inner.depths], default=0 if stops_on_x else None),
                not inner.active.isdisjoint(pair),
            )
            for pair in zip(starts, outputs)
        ]
        self.depths[node] = 0
        has_tolerance = any(hint.kind is Kind.SHORTCUT for hint in inner.counts)
        if stops_on_x and has_tolerance:  # so its decisions close in on something
            inner.always = {hint._replace(kind=Kind.SEARCH) for hint in inner.always}
        if not loop.is_dynamic:  # which may not run at all
            self.always, inner.always = self.always | inner.always, set()
        if stops_on_x or inner.always or inner.counts or inner.loops:
            self.loops[node] = inner, _hint(Kind.LOOP, node.site) if stops_on_x else None
        if stops_on_x or inner._hinted:
            self._hinted.add(node)


def _relevant(program: Program, roots: Sequence[Node]) -> tuple[set[Node], set[Node]]:
    """Return the nodes that the roots depend on in earnest, and those whose derivative reaches them."""
    needed, sloped = set(roots), set(roots)
    for node in reversed(program.nodes):
        if node in needed and node.args:
            if node.prim is e.stop_gradient or (node.dtype == BOOL and checks_range(node)):
                needed.remove(node)
                continue
            needed.update(node.args)
            if node in sloped and carries_derivative(node):
                sloped.update(node.args)
    return needed, sloped
