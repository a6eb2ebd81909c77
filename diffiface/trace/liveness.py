"""Which variables of a function may still be read after each branch and loop.

Only those have to be merged or carried. A temporary that one arm alone assigns, or that has another shape in
each iteration, is then no obstacle. The answer errs on the side of too many.
"""

from __future__ import annotations

import ast
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple, TypeAlias

Names: TypeAlias = frozenset[str]

#: The ways to leave a block early.
CONTINUE, BREAK, RETURN = range(3)

_EXITS = {ast.Continue: CONTINUE, ast.Break: BREAK, ast.Return: RETURN}
_SCOPES = ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda, ast.ClassDef
_CONDITIONAL = ast.BoolOp, ast.IfExp, ast.Lambda, ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp


class Live(NamedTuple):
    """The variables that may be read after a statement: if it ends, and if it is left in each early way."""

    after: Names
    exits: tuple[Names, Names, Names]
    #: If it raises.
    handled: Names = frozenset()


def own_nodes(roots: Iterable[ast.AST]) -> Iterator[ast.AST]:
    """Yield the nodes of some statements, without those inside the functions and classes that they define."""
    stack = list(roots)
    while stack:
        yield (node := stack.pop())
        if not isinstance(node, _SCOPES):
            stack += ast.iter_child_nodes(node)


def _blocks(node: ast.AST) -> list[list[ast.stmt]]:
    parts = [*getattr(node, "handlers", ()), *getattr(node, "cases", ())]
    own = [getattr(node, name, []) for name in ("body", "orelse", "finalbody")]
    return [] if isinstance(node, _SCOPES) else [*own, *[part.body for part in parts]]


def exits_of(block: Sequence[ast.stmt]) -> frozenset[int]:
    """Return the early ways in which a block may be left."""
    found: set[int] = set()
    for node in block:
        found.update([_EXITS[type(node)]] if type(node) in _EXITS else [])
        for inner in _blocks(node):
            is_loop_body = isinstance(node, ast.For | ast.While) and inner is node.body
            found |= exits_of(inner) & {RETURN} if is_loop_body else exits_of(inner)
    return frozenset(found)


def can_end(block: Sequence[ast.stmt]) -> bool:
    """Tell whether a block may run to its end, and not leave early or raise."""
    last = block[-1] if block else None
    if isinstance(last, ast.If):
        return can_end(last.body) or can_end(last.orelse)
    if isinstance(last, ast.While) and isinstance(last.test, ast.Constant) and last.test.value:
        return BREAK in exits_of(last.body)
    return not isinstance(last, (*_EXITS, ast.Raise))


def names_read(*roots: ast.AST | None) -> Names:
    nodes = [node for root in roots if root for node in ast.walk(root)]
    read = [n.id for n in nodes if isinstance(n, ast.Name) and not isinstance(n.ctx, ast.Store)]
    updated = [n.target.id for n in nodes if isinstance(n, ast.AugAssign) and isinstance(n.target, ast.Name)]
    return frozenset(read + updated)


def _surely_assigned(*roots: ast.AST | None) -> Names:
    found, stack = set(), [root for root in roots if root]
    while stack:
        node = stack.pop()
        if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
            found.add(node.id)
        is_chain = isinstance(node, ast.Compare) and len(node.ops) > 1
        is_declaration = isinstance(node, ast.AnnAssign) and not node.value
        if not (is_chain or is_declaration or isinstance(node, (*_CONDITIONAL, *_SCOPES, ast.Assert))):
            stack += ast.iter_child_nodes(node)
    return frozenset(found)


def _through(node: ast.AST | None, after: Names) -> Names:
    return names_read(node) | (after - _surely_assigned(node))


class Liveness:
    """The variables that are live around each statement of a function's body."""

    def __init__(self, body: Sequence[ast.stmt], always: Names) -> None:
        self.around: dict[ast.stmt, Live] = {}
        #: For a loop: where an iteration starts, and where the loop has run out.
        self.head: dict[ast.stmt, Names] = {}
        self.exhausted: dict[ast.stmt, Names] = {}
        self._block(body, Live(always, (always, always, always), always))

    def _block(self, block: Sequence[ast.stmt], live: Live) -> Names:
        for node in reversed(block):
            self.around[node] = live
            live = live._replace(after=self._statement(node, live) | live.handled)
        return live.after

    def _statement(self, node: ast.stmt, live: Live) -> Names:
        if type(node) in _EXITS:
            return _through(node, live.exits[_EXITS[type(node)]])
        if isinstance(node, ast.Raise):
            return names_read(node)
        if isinstance(node, ast.If):
            return _through(node.test, self._block(node.body, live) | self._block(node.orelse, live))
        if isinstance(node, ast.For | ast.While):
            return self._loop(node, live)
        if not any(_blocks(node)):
            return _through(node, live.after)
        # In `try`, `with` and `match`, control may jump from anywhere to a later block, or to the end.
        later = [block for block in _blocks(node) if block is not getattr(node, "body", None)]
        anywhere = names_read(*[part for block in later for part in block]) | live.after
        anywhere |= names_read(*getattr(node, "handlers", ()), *getattr(node, "cases", ()))
        anywhere = anywhere.union(*[live.exits[kind] for block in later for kind in exits_of(block)])
        first, second, third = (names | anywhere for names in live.exits)
        inside = Live(anywhere, (first, second, third), live.handled | anywhere)
        heading = names_read(*getattr(node, "items", ()), getattr(node, "subject", None))
        return heading.union(*[self._block(block, inside) for block in _blocks(node)])

    def _loop(self, node: ast.For | ast.While, live: Live) -> Names:
        exhausted = self.exhausted[node] = self._block(node.orelse, live)
        head: Names = frozenset()
        while True:
            end = head | exhausted if isinstance(node, ast.For) else head
            inner = self._block(node.body, Live(end, (end, live.after, live.exits[RETURN]), live.handled))
            if isinstance(node, ast.For):
                found = _through(node.target, inner)
            else:
                is_endless = isinstance(node.test, ast.Constant) and node.test.value
                found = _through(node.test, inner if is_endless else inner | exhausted)
            if (found := found | live.handled) <= head:
                # An iteration of a `while` ends with the test.
                self.head[node] = head if isinstance(node, ast.For) else inner | live.handled
                return _through(node.iter, end) if isinstance(node, ast.For) else head
            head |= found
