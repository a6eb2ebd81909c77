"""Forward and reverse mode, as two walks over the graph."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from .core import BOOL, TUPLE, Cotangent, Node, Program, ancestors, full, item, like, zeros_like
from .higher_order import HigherOrder, higher_order, replacing_results
from .primitives.structure import Key, embed, slice_
from .primitives.windows import accumulate, window


def carries_derivative(node: Node) -> bool:
    """Whether a derivative can pass from the arguments of a node to its value."""
    return node.prim.differentiable and (node.dtype.kind in "fc" or node.dtype is TUPLE)


def between(sources: Iterable[Node], roots: Iterable[Node]) -> list[Node]:
    """The nodes, other than the sources, through which a derivative passes from a source to a root."""
    active = set(sources)
    oldest = min((node.number for node in active), default=0)
    found = []
    for node in ancestors(roots, lambda node: node.number < oldest or node in active):
        if not active.isdisjoint(node.args) and carries_derivative(node):
            active.add(node)
            found.append(node)
    return found


def push_forward(seeds: Mapping[Node, Node], outputs: Sequence[Node]) -> list[Node | None]:
    """The tangent of each output, given those of some nodes. `None` is a symbolic zero."""
    tangents: dict[Node, Any] = dict(seeds)
    for node in between(seeds, outputs):
        given = [tangents.get(a) for a in node.args]
        if any(given):
            tangents[node] = pushed = node.prim.jvp(node, given)
            if type(pushed) is Node:
                pushed.site = pushed.site or node.site
    return [tangents.get(output) for output in outputs]


class _Sweep:
    """What has been pulled back so far, by node."""

    def __init__(self) -> None:
        self.whole: dict[Node, Cotangent] = {}
        self.parts: dict[Node, list[tuple[Key, Cotangent]]] = defaultdict(list)
        self.windows: dict[Node, list[tuple[Node, Cotangent]]] = defaultdict(list)
        self.results: dict[Node, dict[int, Cotangent]] = defaultdict(dict)

    def add(self, node: Node, new: Cotangent) -> None:
        self.whole[node] = _plus(self.whole.get(node), new)

    def pop(self, node: Node, masked: bool = True) -> Cotangent | None:
        """Return the sum of all cotangents of a node. Without `masked` its mask may say too much."""
        found = self._with_parts(node, masked)
        for read, (value, used) in self.windows.pop(node, ()):
            start, strides = read.args[1], read.params
            total, ever = found or Cotangent(zeros_like(node), zeros_like(node, BOOL) if masked else None)
            ever = ever and accumulate(ever, start, used or full(value.shape, True, BOOL), strides)
            found = Cotangent(accumulate(total, start, value, strides), ever)
        return found

    def _with_parts(self, node: Node, masked: bool) -> Cotangent | None:
        whole = self.whole.pop(node, None)
        if node not in self.parts:
            return whole
        keys, parts = zip(*self.parts.pop(node))
        used = None
        if masked and (whole is None or whole.used):
            true = {shape: full(shape, True, BOOL) for shape in {p.value.shape for p in parts}}
            used = embed([p.used or true[p.value.shape] for p in parts], keys, node.shape)
        return _plus(whole, Cotangent(embed([p.value for p in parts], keys, node.shape), used))


def _plus(old: Cotangent | None, new: Cotangent) -> Cotangent:
    if old is None:
        return new
    if old.used is new.used:
        return Cotangent(old.value + new.value, old.used)
    return Cotangent(old.value + new.value, old.used and new.used and old.used | new.used)


def pull_back(
    seeds: Sequence[tuple[Node, Cotangent]], sources: Sequence[Node], masked: bool = True
) -> list[Cotangent | None]:
    """The cotangent of each source, given those of some nodes. `None` is a symbolic zero.

    `masked=False` saves the work of finding which entries of the sources are used.
    """
    sweep = _Sweep()
    for node, seed in seeds:
        sweep.add(node, seed)
    nodes = between(sources, [node for node, _ in seeds])
    active = {*sources, *nodes}
    for node in reversed(nodes):
        prim = node.prim
        cotangent: Any = sweep.results.pop(node, None) if node.dtype is TUPLE else sweep.pop(node)
        if cotangent is None:
            continue
        if prim is slice_:
            sweep.parts[node.args[0]].append((node.params, cotangent))
        elif prim is window:
            sweep.windows[node.args[0]].append((node, cotangent))
        elif prim is item:
            results = sweep.results[node.args[0]]
            results[node.params] = _plus(results.get(node.params), cotangent)
        else:
            wanted = [k for k, a in enumerate(node.args) if a in active]
            if isinstance(prim, HigherOrder):
                so_far = {k: sweep.pop(node.args[k]) if prim.accumulates(node, k) else None for k in wanted}
                found: Sequence[Cotangent | None] = prim.pull_onto(node, cotangent, so_far)
            else:
                found = _pull(node, cotangent, wanted)
            for k, pulled in zip(wanted, found):
                if pulled:
                    pulled.value.site = pulled.value.site or node.site
                    sweep.add(node.args[k], pulled)
    return [sweep.pop(source, masked) for source in sources]


def _pull(node: Node, cotangent: Any, wanted: Sequence[int]) -> Sequence[Cotangent | None]:
    """Reverse mode through one node."""
    prim = node.prim
    if all([prim.transposable(node, k) for k in wanted]):
        return prim.pull_all(node, cotangent, wanted)
    # The JVP is linear in its tangents, so pulling back through it never needs their values.
    tangents = {k: like(node.args[k]) for k in wanted}
    pushed = prim.jvp(node, [tangents.get(k) for k in range(len(node.args))])
    seeds = [(pushed[k], c) for k, c in cotangent.items()] if node.dtype is TUPLE else [(pushed, cotangent)]
    return pull_back([(tangent, c) for tangent, c in seeds if tangent], list(tangents.values()))


def _or_zero(derivative: Node | None, of: Node) -> Node:
    return derivative or zeros_like(of)


def _cotangents(outputs: Sequence[Node], seeds: Sequence[Node], sources: Sequence[Node]) -> list[Node]:
    pulled = pull_back([(y, Cotangent(w)) for y, w in zip(outputs, seeds)], sources, masked=False)
    return [_or_zero(c and c.value, x) for c, x in zip(pulled, sources)]


def with_residuals(program: Program, sources: Sequence[Node]) -> Program:
    """Have the loops also give what reverse mode reads, so that they need not run a second time for it."""
    if not any(map(higher_order, program.nodes)):
        return program
    active = set(between(sources, program.outputs))

    def extended(old: Node, new: Node) -> Sequence[Node] | None:
        prim = higher_order(new)
        return prim.with_residuals(new) if prim and old in active else None

    return replacing_results(program, extended)


def gradient(program: Program, n_x: int) -> Program:
    """`inputs -> (*gradient, *outputs)`, of the first output with respect to the first `n_x` inputs."""
    program = with_residuals(program, program.inputs[:n_x])
    y = program.outputs[0]
    found = _cotangents([y], [full((), 1, y.dtype)], program.inputs[:n_x])
    return Program(program.inputs, (*found, *program.outputs))


def vjp(program: Program, n_x: int, n_y: int) -> Program:
    """`(*inputs, *cotangents of the first n_y outputs) -> (*cotangents of x, *outputs)`."""
    program = with_residuals(program, program.inputs[:n_x])
    seeds = [like(y) for y in program.outputs[:n_y]]
    found = _cotangents(program.outputs, seeds, program.inputs[:n_x])
    return Program((*program.inputs, *seeds), (*found, *program.outputs))


def jvp(program: Program, n_x: int, n_y: int) -> Program:
    """`(*inputs, *tangents of x) -> (*tangents of the first n_y outputs, *outputs)`."""
    seeds = {x: like(x) for x in program.inputs[:n_x]}
    found = map(_or_zero, push_forward(seeds, program.outputs[:n_y]), program.outputs)
    return Program((*program.inputs, *seeds.values()), (*found, *program.outputs))


def hvp(program: Program, n_x: int) -> Program:
    """`(*inputs, *tangents of x) -> (*Hessian times tangents, *gradient, *outputs)`, forward over reverse."""
    return jvp(gradient(program, n_x), n_x, n_x)


def second(program: Program, n_y: int) -> Program:
    """`inputs -> (*second derivative, *first derivative, *outputs)`, with respect to the first input."""
    x, outputs = program.inputs[0], program.outputs
    for _ in range(2):
        pushed = push_forward({x: full((), 1, x.dtype)}, outputs[:n_y])
        outputs = (*map(_or_zero, pushed, outputs), *outputs)
    return Program(program.inputs, outputs)
