"""Finding the syntax tree of a function, and compiling a changed tree in the function's place.

Only the function's own lines are parsed, since a whole module can take longer than a recording. They are
trusted only if they compile to the very code that the function has, so a file that was edited after its
import is never used.
"""

from __future__ import annotations

import ast
import functools
import inspect
import itertools
import keyword
import linecache
import re
import symtable
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from types import CodeType, ModuleType
from typing import TypeAlias

from .._util.lines import lines_of
from .callers import Namespace

Definition: TypeAlias = ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda

#: The code objects that run as a part of the function around them.
COMPREHENSIONS = frozenset(["<listcomp>", "<setcomp>", "<dictcomp>", "<genexpr>"])

_POSTPONED_ANNOTATIONS = 0x1000000  # the flag of `from __future__ import annotations`
_MOST_BRACKETS = 4  # that close after a lambda's last instruction


@dataclass
class Source:
    """The definition of a function, with what is needed to compile it as it was compiled."""

    code: CodeType
    tree: Definition
    #: The module's imported names. Python compiles `name.method()` differently for those.
    imports: frozenset[str]
    #: For the code of each function and class that is defined inside, the original code object.
    nested: dict[CodeType, CodeType] = field(default_factory=dict)

    @property
    def class_name(self) -> str:
        """The innermost class around the function, by which private names are mangled."""
        parts = self.code.co_qualname.split(".")
        classes = [a for a, b in itertools.pairwise(parts) if a.isidentifier() and b != "<locals>"]
        return classes[-1] if classes else ""

    def compile(self) -> CodeType:
        """Compile the tree as it is now, inside a function that supplies the same closure variables."""
        code, tree = self.code, self.tree
        is_global = code.co_name.isidentifier() and code.co_name not in code.co_freevars
        scope = f"def _({', '.join(code.co_freevars)}): {f'global {code.co_name}' if is_global else 'pass'}"
        scope = f"class {self.class_name}:\n {scope}" if self.class_name else scope
        module = ast.parse("".join(f"import {name}\n" for name in self.imports) + scope)
        outer = module.body[-1].body[0] if isinstance(module.body[-1], ast.ClassDef) else module.body[-1]
        assert isinstance(outer, ast.FunctionDef)
        outer.body.append(ast.copy_location(ast.Expr(tree), tree) if isinstance(tree, ast.Lambda) else tree)
        found = compile(module, code.co_filename, "exec", code.co_flags & _POSTPONED_ANNOTATIONS, True)
        for name in filter(None, (self.class_name, "_")):
            found = _inner(found, name)
        if getattr(tree, "type_params", None):
            found = _inner(found, f"<generic parameters of {code.co_name}>")
        return _inner(found, code.co_name).replace(co_flags=code.co_flags, co_qualname=code.co_qualname)

    def matches(self) -> bool:
        try:
            return self._same(self.compile(), self.code)
        except (SyntaxError, LookupError):
            return False

    def _same(self, ours: CodeType, theirs: CodeType) -> bool:
        """Compare two code objects. A nested function is not compared, since its original is used."""
        if len(ours.co_consts) != len(theirs.co_consts):
            return False
        constants = list(ours.co_consts)
        for k, (a, b) in enumerate(zip(ours.co_consts, theirs.co_consts)):
            if type(a) is type(b) is CodeType:
                if a.co_name not in COMPREHENSIONS:
                    self.nested[a] = b
                elif not self._same(a, b):
                    return False
                constants[k] = b
        return ours.replace(co_consts=tuple(constants), co_flags=theirs.co_flags) == theirs


def is_class_body(code: CodeType) -> bool:
    """Tell whether nested code is the body of a class, which Python runs without a call that a hook sees."""
    return not code.co_flags & inspect.CO_OPTIMIZED


def _inner(code: CodeType, name: str) -> CodeType:
    return [c for c in code.co_consts if type(c) is CodeType and c.co_name == name][-1]


def find_source(code: CodeType, namespace: Namespace) -> Source | None:
    """Return the source of a function, from a file, a notebook's cell or a doctest, if it can be trusted."""
    lines = lines_of(code, namespace)
    if lines and (found := _search(code, namespace, lines)):
        return found
    linecache.checkcache(code.co_filename)  # the module may have been reloaded
    fresh = lines_of(code, namespace)
    if not fresh and code.co_filename.startswith("<"):
        with suppress(OSError, IndexError):  # Python 3.13 keeps what is typed at its prompt apart
            fresh = inspect.findsource(code)[0] if hasattr(linecache, "_register_code") else []
    return _search(code, namespace, fresh) if fresh and fresh is not lines else None


def _search(code: CodeType, namespace: Namespace, lines: Sequence[str]) -> Source | None:
    ends = [(line, column or 0) for _, line, _, column in code.co_positions() if line]
    end = max(ends, default=(code.co_firstlineno, 0))
    if end[0] > len(lines):
        return None
    candidates = _lambdas if code.co_name == "<lambda>" else _definitions
    for tree in candidates(lines, code.co_firstlineno, end):
        for imports in _imports(code, namespace, lines):
            if (source := Source(code, tree, imports)).matches():
                return source
    return None


def _parsed(opening: str, text: str, first: int) -> ast.stmt | None:
    """Parse text that starts on line `first`, after an opening that lets it keep its columns."""
    try:
        tree = ast.parse("\n" * (first - 2) + opening + "\n" + text)
    except (SyntaxError, ValueError):
        return None
    return ast.increment_lineno(tree, -1).body[0] if first == 1 else tree.body[0]


def _indentation(line: str) -> int:
    return len(line) - len(line.lstrip(" \t"))


def _definitions(lines: Sequence[str], first: int, end: tuple[int, int]) -> Iterator[Definition]:
    depth, last = _indentation(lines[first - 1]), end[0]
    # A docstring, a closing bracket or dead code may follow the last instruction.
    while last < len(lines) and (lines[last].lstrip()[:1] in "#)" or _indentation(lines[last]) > depth):
        last += 1
    text = "".join(lines[first - 1 : last])
    found = _parsed("if True:" if depth else "", text, first)
    found = found.body[0] if isinstance(found, ast.If) else found
    if isinstance(found, ast.FunctionDef | ast.AsyncFunctionDef):
        yield found


def _lambdas(lines: Sequence[str], first: int, end: tuple[int, int]) -> Iterator[Definition]:
    """Yield each lambda that starts on the first line and ends with the last instruction."""
    rows = [line.encode() for line in lines[first - 1 : end[0]]]  # columns count bytes
    text = b"".join([*rows[:-1], rows[-1][: end[1]]])
    for start in reversed([match.start() for match in re.finditer(rb"\blambda\b", rows[0])]):
        for brackets in range(1, _MOST_BRACKETS + 2):
            found = _parsed("(", " " * start + text[start:].decode(errors="replace") + ")" * brackets, first)
            if isinstance(found, ast.Expr) and isinstance(found.value, ast.Lambda):
                yield found.value
                break


def _imports(code: CodeType, namespace: Namespace, lines: Sequence[str]) -> Iterator[frozenset[str]]:
    """Yield the sets of names that may have counted as imported, the cheapest to find first."""
    names = frozenset(name for name in _names(code) if name in namespace and not keyword.iskeyword(name))
    yield (modules := frozenset(name for name in names if isinstance(namespace[name], ModuleType)))
    if modules:
        yield frozenset()  # a notebook compiles each statement by itself
    yield _imported_in("".join(lines))


def _names(code: CodeType) -> set[str]:
    inner = [_names(c) for c in code.co_consts if type(c) is CodeType]
    return {*code.co_names, *code.co_varnames, *code.co_cellvars, *code.co_freevars}.union(*inner)


@functools.lru_cache(64)
def _imported_in(text: str) -> frozenset[str]:
    try:
        symbols = symtable.symtable(text, "", "exec").get_symbols()
    except (SyntaxError, ValueError):
        return frozenset()
    return frozenset(symbol.get_name() for symbol in symbols if symbol.is_imported())
