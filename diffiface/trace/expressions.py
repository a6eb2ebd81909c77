"""Rewriting the branches and loops within expressions: conditionals, `and`, `or` and comprehensions.

`structure.py` has a table of what each becomes, and rewrites the statements around them.
"""

from __future__ import annotations

import ast
import copy
from abc import ABC, abstractmethod
from collections.abc import Iterable
from types import CodeType

from .rewrite import Comprehension, Rewriter, hook_call, is_constant
from .syntax import definition, located, parameter_list, variable

#: The parameter of the lambdas that hold an operand of the function's own.
OPERAND_MARK = "_diffiface_operand_"

#: The names under which functions that reduce a comprehension usually go. A hook makes sure.
_REDUCERS = {"sum", "fsum", "prod", "mean", "len", "min", "max", "any", "all", "list", "tuple", "sorted"}
#: A function that names one of these may look at its own variables.
INTROSPECTIVE = {"locals", "vars", "dir", "eval", "exec", "currentframe", "_getframe", "breakpoint"}
_TIED_TO_THE_FRAME = ast.NamedExpr, ast.Yield, ast.YieldFrom, ast.Await


def _can_move(nodes: Iterable[ast.AST]) -> bool:
    """Tell whether expressions mean the same inside a nested function."""
    parts = [part for node in nodes for part in ast.walk(node)]
    is_named = any(isinstance(n, ast.Name) and (n.id == "super" or n.id in INTROSPECTIVE) for n in parts)
    return not (
        is_named or any(isinstance(n, _TIED_TO_THE_FRAME) or getattr(n, "is_async", 0) for n in parts)
    )


def _called_name(node: ast.expr) -> str | None:
    """Return the last name of a callee that is only names, so that it can be looked up twice."""
    if isinstance(node, ast.Attribute):
        return node.attr if _called_name(node.value) else None
    return node.id if isinstance(node, ast.Name) else None


def reduces(node: ast.AST) -> bool:
    if not isinstance(node, ast.Call) or len(node.args) != 1 or node.keywords:
        return False
    items, name = node.args[0], _called_name(node.func)
    is_mapped = isinstance(items, ast.Call) and _called_name(items.func) == "map"
    return name in _REDUCERS and (is_mapped or isinstance(items, ast.ListComp | ast.GeneratorExp))


class Expressions(Rewriter, ABC):
    """Adds to the usual hooks those for branches within an expression, and for comprehensions."""

    def __init__(self, code: CodeType, class_name: str) -> None:
        super().__init__(code, class_name)
        #: Whether the expression is in the function's own scope, where a nested function can serve it.
        self.can_define = True

    @abstractmethod
    def folding_body(self, body: list[ast.stmt], targets: list[str], at: ast.expr) -> list[ast.stmt]:
        """Rewrite the statements of the function that `as_function` defines."""

    def operand(self, node: ast.expr, *parameters: str) -> ast.expr:
        return located(ast.Lambda(parameter_list(*parameters, rest=OPERAND_MARK), node), node)

    def chosen(self, name: str, at: ast.expr, first: ast.expr, *others: ast.expr) -> ast.expr:
        return located(ast.Call(hook_call(name, at, first, *map(self.operand, others)), [], []), at)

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
        if not (self.can_define and reduces(node) and _can_move([node])):
            return super().visit_Call(node)
        comprehension, name, plain = node.args[0], _called_name(node.func), copy.deepcopy(node)
        if not isinstance(comprehension, ast.ListComp | ast.GeneratorExp):
            items = ast.comprehension(variable(".item", True), comprehension, [], 0)
            comprehension = located(ast.GeneratorExp(variable(".item"), [items]), comprehension)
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
            [variable(".state", True)], ast.Call(variable(".step"), [variable(".state"), node.elt], [])
        )
        if stop is not None:
            test = node.elt if stop else ast.UnaryOp(ast.Not(), node.elt)
            inner = ast.If(test, [ast.Return(ast.Constant(stop))], [])
        for loop in reversed(node.generators):
            for test in reversed(loop.ifs):
                inner = located(ast.If(test, [inner], []), test)
            source = variable(".source") if loop is node.generators[0] else loop.iter
            inner = located(ast.For(loop.target, source, [inner], []), loop.iter)
        targets = [n.id for loop in node.generators for n in ast.walk(loop.target) if isinstance(n, ast.Name)]
        body = [inner, located(ast.Return(variable(".state")), node)]
        body = self.folding_body(body, targets, node)
        function = definition("<listcomp>", parameter_list(".source", ".step", ".state"), body)
        name = f".{id(node)}"
        keep = ast.Assign([variable(name, True)], variable(function.name))
        self.preceding += [located(function, node), located(keep, node)]
        return located(variable(name), node), self.source(node.generators[0].iter)

    def source(self, node: ast.expr) -> ast.expr:
        """Rewrite what a loop goes through, so that calls such as `zip` and `range` keep their arguments."""
        if not isinstance(node, ast.Call) or not _called_name(node.func) or reduces(node):
            return self.expression(node)
        if any(isinstance(a, ast.Starred) for a in node.args) or not all(k.arg for k in node.keywords):
            return self.expression(node)
        call = hook_call("described", node, self.expression(node.func), *map(self.source, node.args))
        call.keywords = [
            ast.copy_location(ast.keyword(k.arg, self.expression(k.value)), k) for k in node.keywords
        ]
        return ast.copy_location(ast.Call(call, [], []), node)
