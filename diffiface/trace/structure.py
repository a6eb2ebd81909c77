"""Rewriting a function's branches and loops, so that the recorder can run an arm or a body more than once.

The statements stay in the function's own frame. Its variables become cells, through which a `Frame`
(`flow/frame.py`) saves, restores and merges them. With `flow` for that frame:

| The code says         | The copy does                                                            |
|-----------------------|--------------------------------------------------------------------------|
| `if c: A`             | `flow.fork(c)`, `if flow.go: A`, `flow.join()`                           |
| `else: B`             | Before the join: `flow.switch()`, `if flow.go: B`                        |
| `for v in s: A`       | `flow.enter(s)`, `while flow.advance(): v = flow.item; A`                |
| `while c: A`          | The same without items, with `flow.test(c)` before the loop and after A  |
| `return` and its like | Set a flag, which may become traced. What follows is an arm of a branch. |
| `a if c else b`, `or` | A hook gets the later operands as lambdas                                |
| `[a for v in s if c]` | A function with a `for` and an `if`                                      |

Each arm and body stands in a `try`, so that the frame can drop one that was only tried.
"""

from __future__ import annotations

import ast
import copy
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from types import CodeType

from .expressions import INTROSPECTIVE, Expressions, reduces
from .liveness import BREAK, CONTINUE, RETURN, Live, Liveness, Names, can_end, exits_of, own_nodes
from .rewrite import CELL_MARK, hook_call, note_keywords, pattern_of
from .source import Source
from .syntax import definition, located, parameter_list, variable

#: Begins the constants that stand for plans, which their position follows.
PLAN_MARK = "\0plan "

_FLOW = ".flow"
_DEEPEST = 14  # blocks, of the 20 that Python allows in one another


@dataclass(frozen=True, eq=False)
class Plan:
    """What the syntax says of a branch or a loop."""

    live: Live
    #: The early ways in which it may be left, or in which the code before a guarded stretch may have been.
    exits: frozenset[int]
    #: For each arm, whether it may run to its end.
    can_end: tuple[bool, bool] = (True, True)
    #: For each arm, whether it does nothing but raise.
    raises: tuple[bool, bool] = (False, False)
    #: For a loop: the variables that an iteration may read before it assigns them.
    head: Names = frozenset()


class _Target(ast.Assign):
    """The assignment of a loop's item, whose value has its hooks already."""


class _Test(ast.Expr):
    """The test of a `while`."""


def _flow(name: str) -> ast.expr:
    return ast.Attribute(variable(_FLOW), name, ast.Load())


def _ask(method: str, *args: ast.expr) -> ast.expr:
    return ast.Call(_flow(method), list(args), [])


def _tell(method: str, *args: ast.expr) -> ast.stmt:
    return ast.Expr(_ask(method, *args))


def _kinds(exits: Iterable[int]) -> ast.expr:
    return ast.Tuple([ast.Constant(kind) for kind in sorted(exits)], ast.Load())


def _captured(body: Sequence[ast.stmt]) -> Names:
    """Return the names that nested functions and generators may read at any time."""
    nodes = list(own_nodes(body))
    consumed = {node.args[0] for node in nodes if isinstance(node, ast.Call) and reduces(node)}
    lazy = ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda, ast.ClassDef, ast.GeneratorExp
    inner = [
        part for node in nodes if isinstance(node, lazy) and node not in consumed for part in ast.walk(node)
    ]
    shared = [name for part in inner if isinstance(part, ast.Nonlocal) for name in part.names]
    return frozenset([*shared, *[part.id for part in inner if isinstance(part, ast.Name)]])


def _keeps_its_statements(body: Sequence[ast.stmt]) -> bool:
    """Tell whether a function does something that running its statements twice would upset."""
    for node in own_nodes(body):
        if isinstance(
            node, ast.Yield | ast.YieldFrom | ast.Await | ast.AsyncFor | ast.AsyncWith | ast.TryStar
        ):
            return True
        if getattr(node, "id", None) in INTROSPECTIVE or getattr(node, "attr", None) in INTROSPECTIVE - {
            "eval"
        }:
            return True
        if isinstance(node, ast.Try) and exits_of(node.finalbody):
            return True
    return False


class _Statements(Expressions):
    """Adds the hooks for branches and loops that are statements."""

    def __init__(self, code: CodeType, class_name: str, plans: list[Plan]) -> None:
        super().__init__(code, class_name)
        self.code, self.class_name, self.plans = code, class_name, plans

    def folding_body(self, body: list[ast.stmt], targets: list[str], at: ast.expr) -> list[ast.stmt]:
        rewriter = _Statements(self.code, self.class_name, self.plans)
        rewriter.locals = self.locals | {".source", ".step", ".state", *map(self.mangled, targets)}
        return rewriter.function(body, [*targets, ".state"], at)

    def function(
        self, body: list[ast.stmt], variables: Iterable[str], at: ast.expr | ast.stmt
    ) -> list[ast.stmt]:
        """Return the new body of a function that has these variables."""
        nodes = [part for node in body for part in ast.walk(node)]
        has_flow = any(isinstance(node, ast.If | ast.For | ast.While | ast.Nonlocal) for node in nodes)
        self.is_plain, self.depth = not has_flow or _keeps_its_statements(body), 0
        if self.is_plain:
            return self.statements(body)
        self.returns_early = any(RETURN in exits_of([n]) and not isinstance(n, ast.Return) for n in body)
        if self.returns_early and can_end(body):
            body = [*body, located(ast.Return(None), body[-1])]
        self.liveness = Liveness(body, _captured(body))
        cells = ast.Lambda(parameter_list(CELL_MARK), ast.Tuple(list(map(variable, variables)), ast.Load()))
        first = located(ast.Assign([variable(_FLOW, True)], hook_call("frame", at, located(cells, at))), at)
        last = [located(ast.Return(_ask("returned")), body[-1])] * self.returns_early
        return [first, *self.block(body), *last]

    def plan(self, plan: Plan) -> ast.expr:
        def mangled(names: Names) -> Names:
            return frozenset(map(self.mangled, names))

        after, (first, second, third), _ = plan.live
        live = Live(mangled(after), (mangled(first), mangled(second), mangled(third)))
        self.plans.append(Plan(live, plan.exits, plan.can_end, plan.raises, mangled(plan.head)))
        return ast.Constant(f"{PLAN_MARK}{len(self.plans) - 1}")

    def tried(self, plan: ast.expr, body: list[ast.stmt]) -> ast.stmt:
        handler = ast.ExceptHandler(None, None, [ast.If(_ask("fails", plan), [ast.Raise()], [])])
        return ast.Try(body or [ast.Pass()], [handler], [], [])

    def arms(
        self, start: ast.stmt, plan: ast.expr, first: list[ast.stmt], second: list[ast.stmt]
    ) -> list[ast.stmt]:
        one, other = (
            self.tried(plan, [ast.If(_flow("go"), arm or [ast.Pass()], [])]) for arm in (first, second)
        )
        return [start, one, *([_tell("switch"), other] if second else []), _tell("join")]

    def unless_left(self, plan: Plan, left: frozenset[int], body: list[ast.stmt]) -> list[ast.stmt]:
        name = self.plan(plan)
        return self.arms(_tell("unless_left", name, _kinds(left)), name, body, [])

    def nested(
        self, body: Sequence[ast.stmt], blocks: int = 1, left: frozenset[int] = frozenset()
    ) -> list[ast.stmt]:
        self.depth += blocks
        found = self.block(body, left)
        self.depth -= blocks
        return found

    def block(self, body: Sequence[ast.stmt], left: frozenset[int] = frozenset()) -> list[ast.stmt]:
        """Rewrite statements. Those that follow an early exit run only if none has been taken."""
        found: list[ast.stmt] = []
        while body:
            count = next((k + 1 for k, node in enumerate(body) if exits_of([node])), len(body))
            stretch, body = body[:count], body[count:]
            exits, can_go_on = exits_of(stretch), can_end(stretch)
            if left:
                live, raises = self.liveness.around[stretch[-1]], isinstance(stretch[-1], ast.Raise)
                plan = Plan(live, left | exits, (can_go_on, False), (raises, False))
                found += [located(n, stretch[0]) for n in self.unless_left(plan, left, self.nested(stretch))]
            else:
                found += [located(new, node) for node in stretch for new in self.statement(node)]
            left |= exits
        return found

    def visit_If(self, node: ast.If) -> ast.AST | list[ast.stmt]:  # type: ignore[override]
        if self.is_plain:
            return self.branch(node)
        arms = node.body, node.orelse
        first, second = (bool(arm) and isinstance(arm[-1], ast.Raise) for arm in arms)
        ends = can_end(node.body), can_end(node.orelse)
        plan = self.plan(Plan(self.liveness.around[node], exits_of([node]), ends, (first, second)))
        if self.depth >= _DEEPEST:
            test = self.condition(node.test)
            return ast.If(test, self.block(node.body), self.block(node.orelse))
        start = located(_tell("fork", plan, self.decided(node.test)), node.test)
        return self.arms(start, plan, *map(self.nested, arms))

    def loop(
        self, node: ast.For | ast.While, source: ast.expr, body: list[ast.stmt], exits: frozenset[int]
    ) -> list[ast.stmt]:
        live, head = self.liveness.around[node], self.liveness.head[node]
        live = live._replace(after=live.after | self.liveness.exhausted[node])
        plan = self.plan(Plan(live, exits, head=head))
        return [_tell("enter", plan, source), ast.While(_ask("advance"), [self.tried(plan, body)], [])]

    def otherwise(self, node: ast.For | ast.While, exits: frozenset[int], test: ast.expr) -> list[ast.stmt]:
        """Return the `else` of a loop, which is a branch on how that has ended."""
        if not node.orelse:
            return []
        ends, raises = (can_end(node.orelse), BREAK in exits), isinstance(node.orelse[-1], ast.Raise)
        plan = self.plan(Plan(self.liveness.around[node], exits_of([node]), ends, (raises, False)))
        return self.arms(_tell("fork", plan, test), plan, self.nested(node.orelse), [])

    def visit_For(self, node: ast.For) -> ast.stmt | list[ast.stmt]:  # type: ignore[override]
        if self.is_plain:
            return super().visit_For(node)
        exits, source = exits_of(node.body), self.source(node.iter)
        item = hook_call("unpacked", node.target, located(_flow("item"), node), pattern_of(node.target))
        steps = self.statement(ast.copy_location(_Target([node.target], item), node.target))
        found = self.loop(node, source, steps + self.nested(node.body, 2), exits)
        return found + self.otherwise(node, exits, _flow("is_exhausted"))

    def visit__Target(self, node: _Target) -> ast.stmt:
        return ast.copy_location(ast.Assign([self.expression(node.targets[0])], node.value), node)

    def visit_While(self, node: ast.While) -> ast.AST | list[ast.stmt]:  # type: ignore[override]
        if self.is_plain:
            return self.branch(node)
        exits, body = exits_of(node.body), self.nested(node.body, 2)
        if isinstance(node.test, ast.Constant) and node.test.value:
            return self.loop(node, ast.Constant(None), body, exits)
        first, again = (self.statement(located(_Test(copy.deepcopy(node.test)), node.test)) for _ in "12")
        if left := exits & {BREAK, RETURN}:
            head, live = self.liveness.head[node], self.liveness.around[node]
            ends = live.after | self.liveness.exhausted[node]
            plan = Plan(Live(head, (head, ends, live.exits[RETURN])), left | {BREAK}, (True, False))
            again = self.unless_left(plan, left, again)
        body += [_tell("stay", _kinds(exits & {CONTINUE})), *again]
        found = self.loop(node, ast.Constant(None), body, exits | {BREAK})
        return first + found + self.otherwise(node, exits, _flow("is_exhausted"))

    def visit__Test(self, node: _Test) -> ast.stmt:
        return located(_tell("test", self.decided(node.value)), node)

    def leaving(self, node: ast.Break | ast.Continue | ast.Return) -> ast.AST:
        if self.is_plain or (isinstance(node, ast.Return) and not self.returns_early):
            return self.generic_visit(node)
        if isinstance(node, ast.Return):
            return _tell(
                "leave",
                ast.Constant(RETURN),
                self.expression(node.value) if node.value else ast.Constant(None),
            )
        return _tell("leave", ast.Constant(BREAK if isinstance(node, ast.Break) else CONTINUE))

    visit_Break = visit_Continue = visit_Return = leaving

    def visit_With(self, node: ast.With) -> ast.AST:
        if self.is_plain:
            return self.generic_visit(node)
        node.items = [self.visit_withitem(item) for item in node.items]
        left = exits_of(node.body)
        body = self.nested(node.body, len(node.items) * (1 + bool(left)) + bool(left))
        for item in reversed(node.items):
            if left:  # an exception cancels them, and the manager may then swallow that
                handler = ast.ExceptHandler(None, None, [_tell("stay", _kinds(left)), ast.Raise()])
                body = [located(ast.Try(body, [handler], [], []), node)]
            body = [ast.copy_location(ast.With([item], body), node)]
        return body[0]

    def visit_Try(self, node: ast.Try) -> ast.AST:
        if self.is_plain:
            return self.generic_visit(node)
        left = exits_of(node.body)
        node.body, node.orelse = self.nested(node.body, 2), self.nested(node.orelse, 1, left)
        for handler in node.handlers:
            handler.type = handler.type and self.expression(handler.type)
            cancel = [_tell("stay", _kinds(left))] * bool(left)
            handler.body = [*cancel, *self.nested(handler.body, 3)]
        node.finalbody = self.nested(node.finalbody, 2)
        return node

    def case_body(self, body: list[ast.stmt]) -> list[ast.stmt]:
        return self.statements(body) if self.is_plain else self.block(body)


def restructure(source: Source) -> list[Plan]:
    """Put the hooks into the source's tree, with those for control flow. Return the plans it refers to."""
    tree, code, plans = source.tree, source.code, list[Plan]()
    if isinstance(tree, ast.Lambda):  # whose comprehensions need statements before them
        body: list[ast.stmt] = [ast.copy_location(ast.Return(tree.body), tree.body)]
        tree = source.tree = located(definition(code.co_name, tree.args, body), tree)
    variables = dict.fromkeys([*code.co_varnames, *code.co_cellvars])
    rewriter = _Statements(code, source.class_name, plans)
    tree.body = rewriter.function(tree.body, variables, tree.body[0])
    note_keywords(tree)
    return plans
