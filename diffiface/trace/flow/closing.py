"""From the recorded body of a loop to a `scan`, and to its values at the point at hand.

Those values are computed from the recording itself, so the plain call that checks them checks the loop too.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence

import numpy as np

from ...ir.core import BOOL, INT, Node, Program, ancestors, constant, full, placeholder
from ...ir.higher_order import every_node
from ...ir.interpret import evaluate
from ...ir.loops import recover_loops
from ...ir.primitives import elementwise as e
from ...ir.primitives import windows as w
from ...ir.primitives.structure import reshape
from ...ir.scan import Extent, LoopBuilder, scan
from ...ir.transforms.branches import where_all
from ...ir.transforms.simplify import simplify
from ...ir.transforms.vectorising import adding_in_place, vectorised
from ..journal import Abandon, Key
from ..limit import most_iterations, past_the_limit
from ..values import is_traced, lift
from .body import Body
from .growth import Entry, Growth
from .results import Results, hand_over
from .stretch import all_so_far

_FEW = 8  # iterations, below which a part of a loop is not worth a `scan`
_LONG_BODY = 200  # nodes, from which a body may hold unrolled loops
_MOST_TRIED = 200  # guards, among which the one that has failed is looked for
_CHEAP = 5000  # operations, up to which a loop on plain values is quicker to run than to record


class Pointless(Abandon):
    """The loop could be recorded once, but is better unrolled."""


def cause_of(failure: Abandon, key: Key) -> str:
    """Return a clause that says why a loop is not recorded once."""
    is_elsewhere = failure.is_elsewhere(key)
    return f"{failure.site if is_elsewhere else 'it'} {failure.reason}"


class _Closing:
    def __init__(self, body: Body) -> None:
        self.body, self.recording, self.growths = body, body.recording, list(body.growths.values())
        parts = [triple for p in body.places.values() for triple in zip(p.inputs, p.inits, p.nexts)]
        #: Each input of the body, with its first value and its next.
        self.carry = [(inner, init.node, following.node) for inner, init, following in parts]
        self.carry += [triple for growth in self.growths for triple in growth.carry()]
        self.leaves: Node = lift(self.recording, body.leaves).node
        self.extent = Extent(None if body.remaining is None else body.most)
        roots = [*[following for _, _, following in self.carry], self.leaves, body.holds]
        roots += [node for g in self.growths for k in range(len(g.leaves)) for node in g.sources(k)]
        inside = ancestors(roots, lambda node: node.number < body.start)
        loops = [own for n in inside if n.prim is scan for own in (n, *every_node(n.params.body))]
        self.has_while = any(node.prim is scan and node.params.stops for node in loops)
        #: The nodes of the body that depend on x or args. The others make plain values.
        self.varying = self._varying(roots, inside)
        self.length_varies = (
            body.left is not False or is_traced(body.remaining) or self.leaves in self.varying
        )

    def _varying(self, roots: Sequence[Node], inside: Sequence[Node]) -> set[Node]:
        used = {*roots, *[a for node in inside for a in node.args]}
        found = {node for node in used if node.number < self.body.start and node.prim is not constant}
        found |= {inner for inner, init, _ in self.carry if init.prim is not constant}
        count = 0
        while count != len(found):
            count = len(found)
            for node in inside:
                found.update([node] if not found.isdisjoint(node.args) else [])
            found.update([inner for inner, _, following in self.carry if following in found])
        return found

    # Making the loop

    def _stop(self, loop: LoopBuilder, ok: Node, cut: int | None) -> Node:
        """Have a loop count its iterations and stop by itself. Return the input that says whether it runs."""
        body, recording = self.body, self.recording
        enters, goes_on = ok & ~lift(recording, body.left).node, body.ok & body.holds & ~self.leaves
        for limit in [e.cast(lift(recording, n).node, INT) for n in (body.remaining, cut) if n is not None]:
            enters, goes_on = enters & (limit > 0), goes_on & (body.counter + 1 < limit)
        loop.stops, loop.extent, running = True, self.extent, loop.carried(enters)
        loop.inits[body.counter] = full((), 0, INT)
        loop.nexts |= {running: goes_on, body.counter: body.counter + 1}
        return running

    def build(self, length: int | None, cut: int | None = None, counts: Sequence[int] = ()) -> Results:
        """Make a loop of a fixed `length`, or else one that stops by itself, at the latest after `cut`.

        The items of a list that is not regular are stored only if their `counts` say how much room they take.
        """
        body, recording = self.body, self.recording
        loop, running = LoopBuilder(length or self.extent.bound, site=body.site), None
        # A `while` must not run on the nonsense that follows a failed guard, where it might never end.
        ok = all_so_far(recording) if length is None or self.has_while else full((), True, BOOL)
        if recording.journal.is_real and ok.args:  # so that the loops before this one are not run again
            recording.values[ok] = np.True_
        if length is None:
            running = self._stop(loop, ok, cut)
        else:
            loop.xs[body.counter] = constant(np.arange(length, dtype=INT))
        for inner, init, following in [(body.ok, ok, body.ok & body.holds), *self.carry]:
            loop.inits[inner], loop.nexts[inner] = init, following
        as_ys = {g: list(map(loop.stacked, g.rows())) for g in self.growths if length and g.is_regular}
        in_buffers = {g: _buffers(loop, g, n) for g, n in zip(self.growths, counts) if n and g not in as_ys}
        _simplify(loop)
        if length and self.varying:
            finals, stacks = vectorised(loop, body.counter, is_outermost=not recording.journal.in_loop)
        else:  # what is plain keeps the order of its sums, since conditions on it are not checked again
            adding_in_place(loop)
            loop.capture(loop.varying())
            finals, stacks = loop.finish()
        items = {g: [_end_to_end(stacks[k]) for k in own] for g, own in as_ys.items()}
        items |= {g: [finals[inner] for inner in own] for g, own in in_buffers.items()}
        holds = finals[body.ok] & ~finals[running] if running else finals[body.ok]
        return Results(length, finals, items, holds, None if self.length_varies else self.varying)

    # Running it

    def values(self, nodes: Iterable[Node]) -> dict[Node, np.ndarray]:
        given = list(dict.fromkeys(nodes))
        try:
            with np.errstate(all="ignore"):
                found = evaluate(given, self.recording.values)
        except Exception as error:  # from a step with its own rule
            raise Abandon(f"raises {type(error).__name__} in some iteration") from None
        return {node: np.asarray(value, node.dtype) for node, value in zip(given, found)}

    def evaluated(self, results: Results) -> Results:
        items = [node for nodes in results.items.values() for node in nodes]
        results.values = self.values([results.holds, *results.finals.values(), *items])
        return results

    def _failed_guard(self, iteration: int) -> Abandon:
        """Find the guard that fails in an iteration, by a loop that stops there and carries them all out."""
        flags, carry = {placeholder((), BOOL): c for c in self.body.conditions[:_MOST_TRIED]}, self.carry
        self.carry = [*carry, *[(inner, full((), True, BOOL), c.node()) for inner, c in flags.items()]]
        finals, self.carry = self.build(None, iteration + 1).finals, carry
        values = self.values(finals[inner] for inner in flags)
        failed = next((c for inner, c in flags.items() if not values[finals[inner]]), None)
        return Abandon(failed.reason, failed.site) if failed else Abandon("fails a guard")

    def _cut(self, results: Results, may_cut: bool) -> int:
        """Return the iteration in which a guard fails, if those before it are worth a loop of their own."""
        body, recording = self.body, self.recording
        if results.length is None and self.extent.longest + 1 >= most_iterations(recording.limit):
            recording.fail(past_the_limit(f"The loop at {body.site}", recording.limit))
        cut = (results if results.length is None else self.evaluated(self.build(None))).count(
            body.counter
        ) - 1
        failure = recording.flow.cuts[body.key] = recording.flow.cuts.get(body.key) or self._failed_guard(cut)
        if cut < _FEW or not may_cut:
            raise Abandon(failure.reason, failure.site, wait=cut + 1 if may_cut else math.inf)
        recording.flow.loops[body.key] = f"recorded in parts, since {cause_of(failure, body.key)}"
        return cut

    def _require_gain(self, length: int) -> None:
        if not (self.varying or self.length_varies) and length * self.body.cost < _CHEAP:
            self.recording.flow.constant_loops.add(self.body.key)
            raise Pointless("is short and plain")

    def finish(self, may_cut: bool) -> int | None:
        body, cut = self.body, None
        length = None if body.may_stop else body.remaining
        if length:
            self._require_gain(length)
        needs_room = any(length is None or not growth.is_regular for growth in self.growths)
        if not self.recording.journal.is_real:  # so that its values are of no account
            if needs_room:
                raise Abandon("makes a list whose length may vary, inside a loop or an arm that is not taken")
            hand_over(body, self.build(length), self.has_while)
            return None
        results = self.evaluated(self.build(length))
        if not results.value(results.holds):
            cut = self._cut(results, may_cut)
            results = self.evaluated(self.build(length := length and cut, cut))
        if length is None and not self.length_varies:  # it may as well be a `for`
            if (length := results.count(body.counter)) < _FEW:
                raise Pointless("is about to end")
            self._require_gain(length)
        if needs_room or length != results.length:
            counts = [results.count(growth.appended) for growth in self.growths]
            results = self.evaluated(self.build(length, cut, counts))
        hand_over(body, results, self.has_while)
        return cut


def _end_to_end(stacked: Node) -> Node:
    return reshape(stacked, (stacked.shape[0] * stacked.shape[1], *stacked.shape[2:]))


def _buffers(loop: LoopBuilder, growth: Growth, count: int) -> list[Node]:
    """Have a loop store each item that it appends at the place that the list has got to."""
    buffers = [loop.carried(full((count, *leaf.shape), 0, leaf.dtype)) for leaf in growth.leaves]
    current, place, size = list(buffers), growth.appended, growth.count if growth.block else 1
    for flag, parts in [Entry(None, [growth.block])] if growth.block else growth.entries:
        for k, (leaf, (node, _)) in enumerate(zip(growth.leaves, parts)):
            start = e.minimum(place, count - size) * math.prod(leaf.shape)
            strides = [math.prod(node.shape[axis + 1 :]) for axis in range(node.ndim)]
            node = where_all(flag, node, w.window(current[k], start, node.shape, strides)) if flag else node
            current[k] = w.update(current[k], start, node, strides)
        place = place + (e.cast(flag, INT) if flag else size)
    loop.nexts |= dict(zip(buffers, current))
    return buffers


def _simplify(loop: LoopBuilder) -> None:
    """Merge the equal nodes of an open body, and find the loops in it that were unrolled."""
    loop.capture(loop.varying())
    program = Program((*loop.consts, *loop.inits, *loop.xs), loop.outputs)
    loop.outputs = simplify(recover_loops(program) if len(program.nodes) > _LONG_BODY else program).outputs
    loop.open()


def close(body: Body, may_cut: bool) -> int | None:
    """Put a loop into the recording, and its results into the function's state.

    If a guard fails in some iteration, only those before it are recorded, and their number is returned.
    """
    return _Closing(body).finish(may_cut)
