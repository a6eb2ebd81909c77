"""Rewriting a function's syntax tree so that its calls, loads, stores and operators go through hooks.

| The code says       | The copy does                                             |
|---------------------|-----------------------------------------------------------|
| `f(a)`              | `call(f, a)()`, so that the call is made in its own frame |
| `a.b`, `a[k]`       | `attribute(a, "b")`, `item(a, k)`                         |
| `a.b = v`           | `attributes(a)["b"] = v`, and `items` for `a[k] = v`      |
| `a + b`             | `add(a, b)`                                               |
| `a.b += v`          | `update(attribute_slot(a, "b"), iadd, v)`                 |
| a global `g`        | `read_global("g") or g`                                   |
| `if a`, `for v in a`| `if truth(a)`, `for v in iterable(a)`                     |

Variables, statements and positions stay as they are, so tracebacks and debuggers show the user's own lines.
A function that is defined inside is left alone, and is rewritten when it is called. This is all that happens
to a library's code. In the user's own, `structure.py` also rewrites the branches and loops.
"""

from __future__ import annotations

import ast
from types import CodeType, EllipsisType
from typing import TypeAlias, cast

from .source import Source

#: A constant that stands for the hooks, and that is replaced by them in the compiled code.
PLACEHOLDER = "\0hooks"
#: The parameter of the lambdas that the copy makes only to get at a cell.
CELL_MARK = "_diffiface_cell_"

#: How a target takes a value apart: `None` for a name, or the pattern of each of its parts.
Pattern: TypeAlias = "tuple[Pattern | EllipsisType, ...] | None"
Comprehension: TypeAlias = ast.ListComp | ast.SetComp | ast.DictComp | ast.GeneratorExp

_OPERATORS: dict[type[ast.AST], str] = {
    ast.Add: "add",
    ast.Sub: "sub",
    ast.Mult: "mul",
    ast.Div: "truediv",
    ast.FloorDiv: "floordiv",
    ast.Mod: "mod",
    ast.Pow: "pow",
    ast.MatMult: "matmul",
    ast.BitAnd: "and",
    ast.BitOr: "or",
    ast.BitXor: "xor",
    ast.LShift: "lshift",
    ast.RShift: "rshift",
    ast.USub: "neg",
    ast.UAdd: "pos",
    ast.Invert: "invert",
    ast.Lt: "lt",
    ast.LtE: "le",
    ast.Gt: "gt",
    ast.GtE: "ge",
    ast.Eq: "eq",
    ast.NotEq: "ne",
    ast.Is: "is",
    ast.IsNot: "is_not",
    ast.In: "in",
    ast.NotIn: "not_in",
}
_ORDERINGS = ast.Lt, ast.LtE, ast.Gt, ast.GtE, ast.Eq, ast.NotEq
_LOAD = ast.Load()


def _placed(node: ast.expr, at: ast.expr | ast.stmt) -> ast.expr:
    node.lineno, node.col_offset = at.lineno, at.col_offset
    node.end_lineno, node.end_col_offset = at.end_lineno, at.end_col_offset
    return node


def _start_of(at: ast.expr | ast.stmt) -> ast.expr:
    """Return a position without width, which does not move a call that spans several lines."""
    line, column = at.lineno, at.col_offset
    return ast.Constant(PLACEHOLDER, lineno=line, col_offset=column, end_lineno=line, end_col_offset=column)


def _named(name: str, at: ast.expr | ast.stmt) -> ast.expr:
    start = _start_of(at)
    return _placed(ast.Attribute(start, name, _LOAD), start)


def hook_call(
    name: str, at: ast.expr | ast.stmt, *args: ast.expr | str | bool | tuple[str, ...] | Pattern
) -> ast.Call:
    given = [a if isinstance(a, ast.expr) else _placed(ast.Constant(a), at) for a in args]  # type: ignore[arg-type]
    call = ast.Call(_named(name, at), given, [])
    _placed(call, at)
    return call


def _at_the_name(node: ast.expr, attribute: ast.expr) -> ast.expr:
    """Python reports a step of a chain of methods at the line of its name, not at the chain's start."""
    if isinstance(attribute, ast.Attribute) and attribute.end_lineno and attribute.end_lineno != node.lineno:
        node.lineno = attribute.end_lineno
        node.col_offset = max((attribute.end_col_offset or 0) - len(attribute.attr), 0)
    return node


def is_constant(node: ast.expr) -> bool:
    return isinstance(node.operand if isinstance(node, ast.UnaryOp) else node, ast.Constant)


def _is_none(node: ast.expr) -> bool:
    return isinstance(node, ast.Constant) and node.value is None


def pattern_of(target: ast.expr) -> Pattern:
    if not isinstance(target, ast.Tuple | ast.List):
        return None
    return tuple(... if isinstance(part, ast.Starred) else pattern_of(part) for part in target.elts)


def _is_same_place(a: ast.expr, b: ast.expr) -> bool:
    if isinstance(a, ast.Attribute) and isinstance(b, ast.Attribute):
        return a.attr == b.attr and _is_same_place(a.value, b.value)
    return isinstance(a, ast.Name) and isinstance(b, ast.Name) and a.id == b.id


class Rewriter(ast.NodeTransformer):
    """Puts the hooks into the tree of one function."""

    def __init__(self, code: CodeType, class_name: str) -> None:
        self.locals, self.cells = {*code.co_varnames, *code.co_cellvars}, set(code.co_freevars)
        self.prefix = "_" + class_name.lstrip("_") if class_name.strip("_") else ""
        #: What has to precede the current statement, and the notes of stores that follow it.
        self.preceding: list[ast.stmt] = []
        self.pending: list[ast.expr] = []

    def expression(self, node: ast.expr) -> ast.expr:
        return cast(ast.expr, self.visit(node))

    def mangled(self, name: str) -> str:
        return self.prefix + name if name.startswith("__") and not name.endswith("__") else name

    # Variables

    def scope_of(self, node: ast.Name) -> str | None:
        name = self.mangled(node.id)
        return None if name in self.locals else "cell" if name in self.cells else "global"

    def note(self, access: str, node: ast.Name) -> ast.expr:
        """Return the call that logs an access to a global or to a closure variable."""
        if self.scope_of(node) == "global":
            return hook_call(f"{access}_global", node, self.mangled(node.id))
        # Variables of one name may be many. Only a function that shares the cell can tell which this is.
        cell = ast.parse(f"(lambda {CELL_MARK}: {node.id}).__closure__[0]", mode="eval").body
        for part in ast.walk(cell):
            ast.copy_location(part, node)
        return hook_call(f"{access}_cell", node, cell)

    def visit_Constant(self, node: ast.Constant) -> ast.expr:
        return node

    def visit_Name(self, node: ast.Name) -> ast.expr:
        if self.scope_of(node) is None:
            return node
        if isinstance(node.ctx, ast.Load):
            return _placed(ast.BoolOp(ast.Or(), [self.note("read", node), node]), node)
        self.stores("write", node)
        return node

    def stores(self, access: str, node: ast.Name) -> None:
        """Have an outer variable saved before the statement, and the store into it noted afterwards."""
        self.preceding.append(ast.copy_location(ast.Expr(self.note("save", node)), node))
        self.pending.append(self.note(access, node))

    def visit(self, node: ast.AST) -> ast.AST | list[ast.stmt]:
        return self.statement(node) if isinstance(node, ast.stmt) else cast(ast.AST, super().visit(node))

    def statement(self, node: ast.stmt) -> list[ast.stmt]:
        outer, self.preceding, self.pending = (self.preceding, self.pending), [], []
        found = super().visit(node)
        notes = [ast.copy_location(ast.Expr(note), node) for note in self.pending]
        statements = [*self.preceding, *(found if isinstance(found, list) else [found]), *notes]
        self.preceding, self.pending = outer
        return statements

    def statements(self, body: list[ast.stmt]) -> list[ast.stmt]:
        return [new for node in body for new in self.statement(node)]

    def visit_Import(self, node: ast.Import | ast.ImportFrom) -> ast.stmt:
        modules = (
            [alias.name for alias in node.names] if isinstance(node, ast.Import) else [node.module or ""]
        )
        self.preceding.append(ast.copy_location(ast.Expr(hook_call("importing", node, tuple(modules))), node))
        return node

    def visit_ImportFrom(self, node: ast.ImportFrom) -> ast.stmt:
        module = "." * node.level + (node.module or "")
        self.pending += [hook_call("read_imported", node, module, alias.name) for alias in node.names]
        return self.visit_Import(node)

    # Attributes and items

    def visit_Attribute(self, node: ast.Attribute) -> ast.expr:
        holder, name = self.expression(node.value), self.mangled(node.attr)
        if isinstance(node.ctx, ast.Load):
            return hook_call("attribute", _at_the_name(node, node), holder, name)
        return _placed(
            ast.Subscript(hook_call("attributes", node, holder), _placed(ast.Constant(name), node), node.ctx),
            node,
        )

    def visit_Subscript(self, node: ast.Subscript) -> ast.expr:
        holder, key = self.expression(node.value), self.expression(node.slice)
        if isinstance(node.ctx, ast.Load):
            return hook_call("item", node, holder, key)
        return _placed(ast.Subscript(hook_call("items", node, holder), key, node.ctx), node)

    def visit_Assign(self, node: ast.Assign) -> ast.stmt:
        target, value = node.targets[0], node.value
        if len(node.targets) == 1 and isinstance(value, ast.BinOp) and _is_same_place(target, value.left):
            return self.update(node, target, _OPERATORS[type(value.op)], value.right)
        patterns = [pattern for pattern in map(pattern_of, node.targets) if pattern is not None]
        node.value = self.expression(value)
        is_literal = isinstance(value, ast.Tuple) and not any(any(pattern) for pattern in patterns)
        if patterns and not is_literal:
            node.value = (
                hook_call("unpacked", value, node.value, patterns[0])
                if len(node.targets) == 1
                else hook_call("used", value, node.value)
            )
        node.targets = [self.expression(target) for target in node.targets]
        return node

    def visit_AugAssign(self, node: ast.AugAssign) -> ast.stmt:
        return self.update(node, node.target, "i" + _OPERATORS[type(node.op)], node.value)

    def update(self, node: ast.stmt, target: ast.expr, operator: str, operand: ast.expr) -> ast.stmt:
        """Rewrite `n += 1` or `n = n + 1`. Its read is not noted, so that a mere count is not watched."""
        if isinstance(target, ast.Name):
            value = hook_call(
                operator, node, _placed(ast.Name(target.id, _LOAD), target), self.expression(operand)
            )
            if self.scope_of(target):
                self.stores("update", target)
            return ast.copy_location(ast.Assign([target], value), node)
        assert isinstance(target, ast.Attribute | ast.Subscript)
        holder = self.expression(target.value)
        if isinstance(target, ast.Attribute):
            slot = hook_call("attribute_slot", target, holder, self.mangled(target.attr))
        else:
            slot = hook_call("item_slot", target, holder, self.expression(target.slice))
        update = hook_call("update", node, slot, _named(operator, node), self.expression(operand))
        return ast.copy_location(ast.Expr(update), node)

    def visit_AnnAssign(self, node: ast.AnnAssign) -> ast.stmt:
        if node.value:
            node.value, node.target = self.expression(node.value), self.visit(node.target)  # type: ignore[assignment]
        return node

    # Calls and operators

    def visit_Call(self, node: ast.Call) -> ast.expr:
        _at_the_name(node, node.func)
        call = hook_call("call", node, self.expression(node.func), *map(self.expression, node.args))
        for keyword in node.keywords:
            value = self.expression(keyword.value)
            keyword.value = value if keyword.arg else hook_call("mapping", value, value)
        call.keywords = node.keywords
        return _placed(ast.Call(call, [], []), node)

    def visit_BinOp(self, node: ast.BinOp) -> ast.expr:
        if is_constant(node.left) and is_constant(node.right):
            return node
        return hook_call(
            _OPERATORS[type(node.op)], node, self.expression(node.left), self.expression(node.right)
        )

    def visit_UnaryOp(self, node: ast.UnaryOp) -> ast.expr:
        if isinstance(node.op, ast.Not):
            node.operand = self.condition(node.operand)
            return node
        if is_constant(node):
            return node
        return hook_call(_OPERATORS[type(node.op)], node, self.expression(node.operand))

    def operator_name(self, operator: ast.AST) -> str:
        return _OPERATORS[type(operator)]

    def visit_Compare(self, node: ast.Compare) -> ast.expr:
        operands = [self.expression(operand) for operand in (node.left, *node.comparators)]
        if len(node.ops) > 1:
            wrapper = "compared" if all(isinstance(op, _ORDERINGS) for op in node.ops) else "used"
            operands = [hook_call(wrapper, operand, operand) for operand in operands]
        elif not (isinstance(node.ops[0], ast.Is | ast.IsNot) and any(map(_is_none, operands))):
            return hook_call(_OPERATORS[type(node.ops[0])], node, *operands)
        node.left, *node.comparators = operands
        return node

    # What Python's own machinery consumes

    def used(self, node: ast.expr) -> ast.expr:
        return node if is_constant(node) else hook_call("used", node, self.expression(node))

    def condition(self, node: ast.expr) -> ast.expr:
        """Rewrite an expression of which only the truth matters, and which a guard is to fix."""
        if isinstance(node, ast.BoolOp):
            node.values = list(map(self.condition, node.values))
            return node
        is_bool = is_constant(node) or (isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.Not))
        return self.expression(node) if is_bool else hook_call("truth", node, self.expression(node))

    def branch(self, node: ast.If | ast.While | ast.IfExp | ast.Assert) -> ast.AST:
        test, node.test = self.condition(node.test), ast.Constant(None)
        self.generic_visit(node)
        node.test = test
        return node

    visit_If = visit_While = visit_IfExp = visit_Assert = branch

    def visit_BoolOp(self, node: ast.BoolOp) -> ast.expr:
        node.values = [*map(self.used, node.values[:-1]), self.expression(node.values[-1])]
        return node

    def iterable(self, node: ast.expr, target: ast.expr) -> ast.expr:
        return hook_call("iterable", node, node, pattern_of(target))

    def visit_For(self, node: ast.For) -> ast.stmt:
        self.generic_visit(node)
        node.iter = self.iterable(node.iter, node.target)
        return node

    def comprehend(self, node: Comprehension) -> ast.expr:
        outer, first = self.locals, self.expression(node.generators[0].iter)
        names = [n for loop in node.generators for n in ast.walk(loop.target) if isinstance(n, ast.Name)]
        self.locals = outer | {self.mangled(name.id) for name in names}
        loops, node.generators = node.generators, []
        self.generic_visit(node)
        for loop in loops:
            source = first if loop is loops[0] else self.expression(loop.iter)
            loop.iter = source if loop.is_async else self.iterable(source, loop.target)
            loop.target, loop.ifs = self.expression(loop.target), list(map(self.condition, loop.ifs))
        self.locals, node.generators = outer, loops
        return hook_call("made", node, node)

    visit_ListComp = visit_SetComp = visit_DictComp = visit_GeneratorExp = comprehend

    def spread(self, node: ast.Starred | ast.YieldFrom) -> ast.expr:
        node.value = self.expression(node.value)
        if isinstance(getattr(node, "ctx", _LOAD), ast.Load):
            node.value = hook_call("iterable", node, node.value)
        return node

    visit_Starred = visit_YieldFrom = spread

    def visit_Dict(self, node: ast.Dict) -> ast.expr:
        self.generic_visit(node)
        node.values = [
            value if key else hook_call("mapping", value, value) for key, value in zip(node.keys, node.values)
        ]
        return hook_call("made", node, node)

    def display(self, node: ast.List | ast.Set) -> ast.expr:
        self.generic_visit(node)
        return hook_call("made", node, node) if isinstance(getattr(node, "ctx", _LOAD), ast.Load) else node

    visit_List = visit_Set = display

    def visit_FormattedValue(self, node: ast.FormattedValue) -> ast.expr:
        node.value = hook_call("shown", node.value, self.expression(node.value))
        return node

    def visit_withitem(self, node: ast.withitem) -> ast.withitem:
        self.generic_visit(node)
        node.context_expr = hook_call("entered", node.context_expr, node.context_expr)
        return node

    def visit_Match(self, node: ast.Match) -> ast.stmt:
        patterns = [part for case in node.cases for part in ast.walk(case.pattern)]
        names = tuple(
            name for part in patterns if isinstance(part, ast.MatchClass) for name in part.kwd_attrs
        )
        node.subject = hook_call("matched", node.subject, self.expression(node.subject), names)
        for case in node.cases:
            case.guard, case.body = case.guard and self.condition(case.guard), self.case_body(case.body)
        return node

    def case_body(self, body: list[ast.stmt]) -> list[ast.stmt]:
        return self.statements(body)

    # What is defined inside

    def define(self, node: ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda) -> ast.AST:
        if not getattr(node, "type_params", None):
            node.args.defaults = list(map(self.expression, node.args.defaults))
            node.args.kw_defaults = [value and self.expression(value) for value in node.args.kw_defaults]
        if not isinstance(node, ast.Lambda):
            node.decorator_list = list(map(self.expression, node.decorator_list))
        return node

    visit_FunctionDef = visit_AsyncFunctionDef = visit_Lambda = define

    def visit_ClassDef(self, node: ast.ClassDef) -> ast.stmt:
        """Note the outer variables that a class names. Its body gets its hooks as bytecode."""
        bodies = [part for part in node.body if not isinstance(part, ast.FunctionDef)]
        self.preceding.append(ast.copy_location(ast.Expr(hook_call("defining", node)), node))
        for name in [n for part in (*node.bases, *bodies) for n in ast.walk(part) if isinstance(n, ast.Name)]:
            if isinstance(name.ctx, ast.Load) and self.scope_of(name):
                self.pending.append(self.note("read", name))
        return node

    def visit_TypeAlias(self, node: ast.stmt) -> ast.stmt:
        return node


def note_keywords(tree: ast.FunctionDef | ast.AsyncFunctionDef) -> None:
    """Have a function say that the dict of its further keywords is new."""
    if rest := tree.args.kwarg:
        at = tree.body[0]
        tree.body.insert(
            0, ast.copy_location(ast.Expr(hook_call("made", at, _placed(ast.Name(rest.arg, _LOAD), at))), at)
        )


def rewrite(source: Source) -> None:
    """Put the hooks into the source's tree."""
    tree, rewriter = source.tree, Rewriter(source.code, source.class_name)
    if isinstance(tree, ast.Lambda):
        tree.body = rewriter.expression(tree.body)
    else:
        tree.body = rewriter.generic_visit(ast.Module(tree.body, [])).body  # type: ignore[attr-defined]
        note_keywords(tree)
