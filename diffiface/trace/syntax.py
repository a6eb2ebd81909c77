"""The pieces of syntax that the rewriting of control flow builds."""

from __future__ import annotations

import ast
from typing import TypeVar

N = TypeVar("N", bound=ast.AST)


def located(node: N, at: ast.expr | ast.stmt) -> N:
    """Give the new parts of a tree the position of the start of `at`."""
    for part in ast.walk(node):
        if "lineno" in part._attributes and not hasattr(part, "lineno"):
            vars(part).update(lineno=at.lineno, end_lineno=at.lineno, col_offset=at.col_offset)
            vars(part).update(end_col_offset=at.col_offset)
    return node


def variable(name: str, assigned: bool = False) -> ast.Name:
    return ast.Name(name, ast.Store() if assigned else ast.Load())


def parameter_list(*names: str, rest: str | None = None) -> ast.arguments:
    return ast.arguments(
        [], [ast.arg(name) for name in names], ast.arg(rest) if rest else None, [], [], None, []
    )


def definition(name: str, parameters: ast.arguments, body: list[ast.stmt]) -> ast.FunctionDef:
    made = ast.parse("def f(): pass").body[0]
    assert isinstance(made, ast.FunctionDef)
    made.name, made.args, made.body = name, parameters, body
    del made.lineno
    return made
