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
from typing import TypeVar

from .liveness import BREAK, CONTINUE, RETURN, Live, Liveness, Names, can_end, exits_of, own_nodes
from .rewrite import CELL_MARK, Comprehension, Rewriter, hook_call, is_constant, note_keywords, pattern_of
from .source import Source

N = TypeVar("N", bound=ast.AST)

#: The parameter of the lambdas that hold an operand of the function's own.
OPERAND_MARK = "_diffiface_operand_"
#: Begins the constants that stand for plans, which their position follows.
PLAN_MARK = "\0plan "

#: The names under which functions that reduce a comprehension usually go. A hook makes sure.
_REDUCERS = {"sum", "fsum", "prod", "mean", "len", "min", "max", "any", "all", "list", "tuple", "sorted"}
#: A function that names one of these may look at its own variables.
_INTROSPECTIVE = {"locals", "vars", "dir", "eval", "exec", "currentframe", "_getframe", "breakpoint"}
_TIED_TO_THE_FRAME = ast.NamedExpr, ast.Yield, ast.YieldFrom, ast.Await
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


def _located(node: N, at: ast.expr | ast.stmt) -> N:
    """Give the new parts of a tree the position of the start of `at`."""
    for part in ast.walk(node):
        if "lineno" in part._attributes and not hasattr(part, "lineno"):
            vars(part).update(lineno=at.lineno, end_lineno=at.lineno, col_offset=at.col_offset)
            vars(part).update(end_col_offset=at.col_offset)
    return node


def _name(name: str, assigned: bool = False) -> ast.Name:
    return ast.Name(name, ast.Store() if assigned else ast.Load())


def _flow(name: str) -> ast.expr:
    return ast.Attribute(_name(_FLOW), name, ast.Load())


def _ask(method: str, *args: ast.expr) -> ast.expr:
    return ast.Call(_flow(method), list(args), [])


def _tell(method: str, *args: ast.expr) -> ast.stmt:
    return ast.Expr(_ask(method, *args))


def _kinds(exits: Iterable[int]) -> ast.expr:
    return ast.Tuple([ast.Constant(kind) for kind in sorted(exits)], ast.Load())


def _parameters(*names: str, rest: str | None = None) -> ast.arguments:
    return ast.arguments(
        [], [ast.arg(name) for name in names], ast.arg(rest) if rest else None, [], [], None, []
    )


def _definition(name: str, parameters: ast.arguments, body: list[ast.stmt]) -> ast.FunctionDef:
    made = ast.parse("def f(): pass").body[0]
    assert isinstance(made, ast.FunctionDef)
    made.name, made.args, made.body = name, parameters, body
    del made.lineno
    return made


def _can_move(nodes: Iterable[ast.AST]) -> bool:
    """Tell whether expressions mean the same inside a nested function."""
    parts = [part for node in nodes for part in ast.walk(node)]
    is_named = any(isinstance(n, ast.Name) and (n.id == "super" or n.id in _INTROSPECTIVE) for n in parts)
    return not (
        is_named or any(isinstance(n, _TIED_TO_THE_FRAME) or getattr(n, "is_async", 0) for n in parts)
    )


def _called_name(node: ast.expr) -> str | None:
    """Return the last name of a callee that is only names, so that it can be looked up twice."""
    if isinstance(node, ast.Attribute):
        return node.attr if _called_name(node.value) else None
    return node.id if isinstance(node, ast.Name) else None


def _reduces(node: ast.AST) -> bool:
    if not isinstance(node, ast.Call) or len(node.args) != 1 or node.keywords:
        return False
    items, name = node.args[0], _called_name(node.func)
    is_mapped = isinstance(items, ast.Call) and _called_name(items.func) == "map"
    return name in _REDUCERS and (is_mapped or isinstance(items, ast.ListComp | ast.GeneratorExp))


def _captured(body: Sequence[ast.stmt]) -> Names:
    """Return the names that nested functions and generators may read at any time."""
    nodes = list(own_nodes(body))
    consumed = {node.args[0] for node in nodes if isinstance(node, ast.Call) and _reduces(node)}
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
        if getattr(node, "id", None) in _INTROSPECTIVE or getattr(node, "attr", None) in _INTROSPECTIVE - {
            "eval"
        }:
            return True
        if isinstance(node, ast.Try) and exits_of(node.finalbody):
            return True
    return False


class _Expressions(Rewriter):
    """Adds to the usual hooks those for branches within an expression, and for comprehensions."""

    def __init__(self, code: CodeType, class_name: str, plans: list[Plan]) -> None:
        super().__init__(code, class_name)
        self.code, self.class_name, self.plans = code, class_name, plans
        #: Whether the expression is in the function's own scope, where a nested function can serve it.
        self.can_define = True

    def operand(self, node: ast.expr, *parameters: str) -> ast.expr:
        return _located(ast.Lambda(_parameters(*parameters, rest=OPERAND_MARK), node), node)

    def chosen(self, name: str, at: ast.expr, first: ast.expr, *others: ast.expr) -> ast.expr:
        return _located(ast.Call(hook_call(name, at, first, *map(self.operand, others)), [], []), at)

    def decided(self, node: ast.expr) -> ast.expr:
        """Rewrite an expression of which only the truth matters, which may be traced."""
        if isinstance(node, ast.BoolOp) and _can_move(node.values[1:]):
            return self.joined(node, list(map(self.decided, node.values)))
        return node if is_constant(node) else hook_call("decided", node, self.expression(node))

    def joined(self, node: ast.BoolOp, values: list[ast.expr]) -> ast.expr:
        found = values[0]
        for value in values[1:]:
            found = self.chosen("both" if isinstance(node.op, ast.And) else "either", node, found, value)
        return found

    def condition(self, node: ast.expr) -> ast.expr:
        return hook_call("truth", node, self.decided(node))

    def visit_BoolOp(self, node: ast.BoolOp) -> ast.expr:
        if not _can_move(node.values[1:]):
            return super().visit_BoolOp(node)
        return self.joined(node, list(map(self.expression, node.values)))

    def visit_IfExp(self, node: ast.IfExp) -> ast.AST:  # type: ignore[override]
        if not _can_move([node.body, node.orelse]):
            return self.branch(node)
        return self.chosen(
            "choice", node, self.decided(node.test), *map(self.expression, (node.body, node.orelse))
        )

    def visit_UnaryOp(self, node: ast.UnaryOp) -> ast.expr:
        if isinstance(node.op, ast.Not):
            return hook_call("negation", node, self.decided(node.operand))
        return super().visit_UnaryOp(node)

    def visit_Compare(self, node: ast.Compare) -> ast.expr:
        if len(node.ops) == 1 or not _can_move(node.comparators[1:]):
            return super().visit_Compare(node)
        first, second, *rest = map(self.expression, (node.left, *node.comparators))
        names = tuple(self.operator_name(op) for op in node.ops)
        return hook_call("chained", node, names, first, second, *map(self.operand, rest))

    def comprehend(self, node: Comprehension) -> ast.expr:
        before, self.can_define = self.can_define, False
        found = super().comprehend(node)
        self.can_define = before
        return found

    visit_SetComp = visit_DictComp = visit_GeneratorExp = comprehend

    def visit_ListComp(self, node: Comprehension) -> ast.expr:
        if not (isinstance(node, ast.ListComp) and self.can_define and _can_move([node])):
            return self.comprehend(node)
        return hook_call("listed", node, *self.as_function(node, None))

    def visit_Call(self, node: ast.Call) -> ast.expr:
        if not (self.can_define and _reduces(node) and _can_move([node])):
            return super().visit_Call(node)
        comprehension, name, plain = node.args[0], _called_name(node.func), copy.deepcopy(node)
        if not isinstance(comprehension, ast.ListComp | ast.GeneratorExp):
            items = ast.comprehension(_name(".item", True), comprehension, [], 0)
            comprehension = _located(ast.GeneratorExp(_name(".item"), [items]), comprehension)
        is_lazy = isinstance(comprehension, ast.GeneratorExp)
        stop = {"any": True, "all": False}.get(name or "") if is_lazy else None
        has_filter = any(loop.ifs for loop in comprehension.generators)
        callee = self.expression(node.func)
        may_change = not (is_lazy or isinstance(comprehension.elt, ast.BinOp | ast.UnaryOp | ast.Compare))
        parts = self.as_function(comprehension, stop)
        folded = hook_call("reduced", node, callee, has_filter, may_change, stop, *parts)
        if not is_lazy:
            return folded
        applies = hook_call("takes_all", node, copy.deepcopy(callee), stop)
        return ast.copy_location(ast.IfExp(applies, folded, super().visit_Call(plain)), node)

    def as_function(
        self, node: ast.ListComp | ast.GeneratorExp, stop: bool | None
    ) -> tuple[ast.expr, ast.expr]:
        """Define a function that folds a comprehension, and return it with the first thing to iterate over.

        With a `stop` it returns that as soon as an item has this truth, as `any` and `all` do.
        """
        inner: ast.stmt = ast.Assign(
            [_name(".state", True)], ast.Call(_name(".step"), [_name(".state"), node.elt], [])
        )
        if stop is not None:
            test = node.elt if stop else ast.UnaryOp(ast.Not(), node.elt)
            inner = ast.If(test, [ast.Return(ast.Constant(stop))], [])
        for loop in reversed(node.generators):
            for test in reversed(loop.ifs):
                inner = _located(ast.If(test, [inner], []), test)
            source = _name(".source") if loop is node.generators[0] else loop.iter
            inner = _located(ast.For(loop.target, source, [inner], []), loop.iter)
        targets = [n.id for loop in node.generators for n in ast.walk(loop.target) if isinstance(n, ast.Name)]
        body = [inner, _located(ast.Return(_name(".state")), node)]
        rewriter = _Statements(self.code, self.class_name, self.plans)
        rewriter.locals = self.locals | {".source", ".step", ".state", *map(self.mangled, targets)}
        body = rewriter.function(body, [*targets, ".state"], node)
        function = _definition("<listcomp>", _parameters(".source", ".step", ".state"), body)
        name = f".{id(node)}"
        keep = ast.Assign([_name(name, True)], _name(function.name))
        self.preceding += [_located(function, node), _located(keep, node)]
        return _located(_name(name), node), self.source(node.generators[0].iter)

    def source(self, node: ast.expr) -> ast.expr:
        """Rewrite what a loop goes through, so that calls such as `zip` and `range` keep their arguments."""
        if not isinstance(node, ast.Call) or not _called_name(node.func) or _reduces(node):
            return self.expression(node)
        if any(isinstance(a, ast.Starred) for a in node.args) or not all(k.arg for k in node.keywords):
            return self.expression(node)
        call = hook_call("described", node, self.expression(node.func), *map(self.source, node.args))
        call.keywords = [
            ast.copy_location(ast.keyword(k.arg, self.expression(k.value)), k) for k in node.keywords
        ]
        return ast.copy_location(ast.Call(call, [], []), node)


class _Statements(_Expressions):
    """Adds the hooks for branches and loops that are statements."""

    def function(
        self, body: list[ast.stmt], variables: Iterable[str], at: ast.expr | ast.stmt
    ) -> list[ast.stmt]:
        """Return the new body of a function that has these variables."""
        nodes = [part for node in body for part in ast.walk(node)]
        has_flow = any(isinstance(node, ast.If | ast.For | ast.While | ast.Nonlocal) for node in nodes)
        self.is_plain, self.depth = not has_flow or _keeps_its_statements(body), 0
        if self.is_plain:
            return self.unchanged(body)
        self.returns_early = any(RETURN in exits_of([n]) and not isinstance(n, ast.Return) for n in body)
        if self.returns_early and can_end(body):
            body = [*body, _located(ast.Return(None), body[-1])]
        self.liveness = Liveness(body, _captured(body))
        cells = ast.Lambda(_parameters(CELL_MARK), ast.Tuple(list(map(_name, variables)), ast.Load()))
        first = _located(ast.Assign([_name(_FLOW, True)], hook_call("frame", at, _located(cells, at))), at)
        last = [_located(ast.Return(_ask("returned")), body[-1])] * self.returns_early
        return [first, *self.block(body), *last]

    def unchanged(self, body: list[ast.stmt]) -> list[ast.stmt]:
        return [new for node in body for new in self.statement(node)]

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
                found += [_located(n, stretch[0]) for n in self.unless_left(plan, left, self.nested(stretch))]
            else:
                found += [_located(new, node) for node in stretch for new in self.statement(node)]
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
        start = _located(_tell("fork", plan, self.decided(node.test)), node.test)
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
        item = hook_call("unpacked", node.target, _located(_flow("item"), node), pattern_of(node.target))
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
        first, again = (self.statement(_located(_Test(copy.deepcopy(node.test)), node.test)) for _ in "12")
        if left := exits & {BREAK, RETURN}:
            head, live = self.liveness.head[node], self.liveness.around[node]
            ends = live.after | self.liveness.exhausted[node]
            plan = Plan(Live(head, (head, ends, live.exits[RETURN])), left | {BREAK}, (True, False))
            again = self.unless_left(plan, left, again)
        body += [_tell("stay", _kinds(exits & {CONTINUE})), *again]
        found = self.loop(node, ast.Constant(None), body, exits | {BREAK})
        return first + found + self.otherwise(node, exits, _flow("is_exhausted"))

    def visit__Test(self, node: _Test) -> ast.stmt:
        return _located(_tell("test", self.decided(node.value)), node)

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
            return super().visit_With(node)
        node.items = [self.visit_withitem(item) for item in node.items]
        left = exits_of(node.body)
        body = self.nested(node.body, len(node.items) * (1 + bool(left)) + bool(left))
        for item in reversed(node.items):
            if left:  # an exception cancels them, and the manager may then swallow that
                handler = ast.ExceptHandler(None, None, [_tell("stay", _kinds(left)), ast.Raise()])
                body = [_located(ast.Try(body, [handler], [], []), node)]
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
        return self.unchanged(body) if self.is_plain else self.block(body)


def restructure(source: Source) -> list[Plan]:
    """Put the hooks into the source's tree, with those for control flow. Return the plans it refers to."""
    tree, code, plans = source.tree, source.code, list[Plan]()
    if isinstance(tree, ast.Lambda):  # whose comprehensions need statements before them
        body: list[ast.stmt] = [ast.copy_location(ast.Return(tree.body), tree.body)]
        tree = source.tree = _located(_definition(code.co_name, tree.args, body), tree)
    variables = dict.fromkeys([*code.co_varnames, *code.co_cellvars])
    rewriter = _Statements(code, source.class_name, plans)
    tree.body = rewriter.function(tree.body, variables, tree.body[0])
    note_keywords(tree)
    return plans
