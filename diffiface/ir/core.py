"""Nodes, primitives and programs.

A node is immutable and has a static shape and dtype. It is numbered when it is made, and its arguments are
older than it is, so sorting by number orders any graph without recursion.
"""

from __future__ import annotations

import bisect
import itertools
import math
import weakref
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from operator import attrgetter
from types import CodeType
from typing import Any, NamedTuple, TypeAlias

import numpy as np

Shape: TypeAlias = tuple[int, ...]
DType: TypeAlias = np.dtype[Any]
#: A *form* is a shape with a dtype. These are the forms of the results of a node that has several.
Forms: TypeAlias = tuple[tuple[Shape, DType], ...]
Operand: TypeAlias = "Node | complex"

BOOL, INT = np.dtype(np.bool_), np.dtype(np.int64)
FLOAT32, FLOAT64 = np.dtype(np.float32), np.dtype(np.float64)
COMPLEX64, COMPLEX128 = np.dtype(np.complex64), np.dtype(np.complex128)
#: The dtypes that can carry a derivative.
INEXACT = FLOAT64, FLOAT32, COMPLEX128, COMPLEX64
TUPLE = np.dtype(object)  # marks a node with several results, which `item` takes apart

PRIMITIVES: dict[str, Primitive] = {}
_numbers = itertools.count()


#: By the `id` of some code: where each run of its instructions ends, and the line of that run.
_line_tables: dict[int, tuple[list[int], list[int | None]]] = {}


def _line_table(code: CodeType) -> tuple[list[int], list[int | None]]:
    if id(code) not in _line_tables:
        runs = list(code.co_lines())
        _line_tables[id(code)] = [end for _, end, _ in runs], [line for _, _, line in runs]
        weakref.finalize(code, _line_tables.pop, id(code), None).atexit = False
    return _line_tables[id(code)]


class Site(NamedTuple):
    """The instruction of the user's code that made a node."""

    code: CodeType
    offset: int

    @property
    def line(self) -> int:
        ends, lines = _line_table(self.code)
        return lines[min(bisect.bisect_right(ends, self.offset), len(lines) - 1)] or self.code.co_firstlineno

    def __hash__(self) -> int:
        return hash((self.code.co_firstlineno, self.offset))  # a long function is slow to hash

    def __str__(self) -> str:
        return f"{self.code.co_filename}:{self.line}"


def _operator(name: str, *, swap: bool = False) -> Callable[[Node, Operand], Node]:
    if swap:
        return lambda self, other: PRIMITIVES[name](other, self)
    return lambda self, other: PRIMITIVES[name](self, other)


class Node:
    """One value of a program. The operators build elementwise nodes; `==` stays identity."""

    __slots__ = ("args", "dtype", "number", "params", "prim", "shape", "site")
    __array_ufunc__ = None

    def __init__(
        self,
        prim: Primitive,
        args: tuple[Node, ...],
        params: Any,
        shape: Shape,
        dtype: DType,
        site: Site | None = None,
    ) -> None:
        self.prim = prim
        self.args = args
        self.params = params
        self.shape = shape
        self.dtype = dtype
        self.site = site
        self.number = next(_numbers)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def with_args(self, args: Iterable[Node]) -> Node:
        """Return the same operation on other arguments, which must have the same shapes and dtypes."""
        return Node(self.prim, tuple(args), self.params, self.shape, self.dtype, self.site)

    __add__, __radd__ = _operator("add"), _operator("add", swap=True)
    __sub__, __rsub__ = _operator("subtract"), _operator("subtract", swap=True)
    __mul__, __rmul__ = _operator("multiply"), _operator("multiply", swap=True)
    __truediv__, __rtruediv__ = _operator("divide"), _operator("divide", swap=True)
    __lt__, __gt__ = _operator("less"), _operator("less", swap=True)
    __le__, __ge__ = _operator("less_equal"), _operator("less_equal", swap=True)
    __and__, __or__ = _operator("logical_and"), _operator("logical_or")
    __matmul__ = _operator("matmul")

    def __neg__(self) -> Node:
        return PRIMITIVES["negative"](self)

    def __invert__(self) -> Node:
        return PRIMITIVES["logical_not"](self)

    def __repr__(self) -> str:
        return f"<{self.prim.name} {self.dtype}{list(self.shape)}>"


class Cotangent(NamedTuple):
    """A cotangent, and the boolean mask of the entries that the result uses (`None` if it uses all).

    The mask tells an entry that was discarded from one whose cotangent merely happens to be zero. Only the
    first may cancel an infinity.
    """

    value: Node
    used: Node | None = None


class Primitive:
    """An operation: calling it builds a node (its shape rule), and the methods say what the node means."""

    differentiable = True
    #: For a primitive with several results, the shape and dtype of each.
    results: Callable[[Node], Sequence[tuple[Shape, DType]]]

    def __init__(self, name: str) -> None:
        self.name = name
        PRIMITIVES[name] = self

    def __call__(self, *args: Any, **options: Any) -> Node:
        raise NotImplementedError

    def evaluator(self, node: Node) -> Callable[..., Any]:
        """A function from the NumPy values of the arguments to the value. It may return a view."""
        raise NotImplementedError

    def jvp(self, node: Node, tangents: Sequence[Any]) -> Any:
        """The tangent of the node, or a list of them for several results. `None` is a symbolic zero."""
        raise NotImplementedError

    def transposable(self, node: Node, index: int) -> bool:
        """Whether `pull` serves this argument. Otherwise reverse mode transposes the graph of `jvp`."""
        return False

    def pull(self, node: Node, cotangent: Cotangent, index: int) -> Cotangent | None:
        """The transpose of the derivative with respect to one argument."""
        raise NotImplementedError

    def pull_all(self, node: Node, cotangent: Any, wanted: Sequence[int]) -> Sequence[Cotangent | None]:
        """`pull` for some arguments. With several results, `cotangent` maps their positions to theirs."""
        return [self.pull(node, cotangent, k) for k in wanted]

    def expand(self, node: Node) -> Node | None:
        """The same value in simpler primitives, for one that exists only for the sake of its derivative."""
        return None

    def overwrites(self, node: Node) -> Mapping[int, int]:
        """For each result that can take over the memory of an argument, the position of that argument."""
        return {}

    def evaluator_in_place(self, node: Node, positions: Collection[int]) -> Callable[..., object]:
        """Like `evaluator`, but it may write into the arguments at these positions."""
        return self.evaluator(node)

    def __repr__(self) -> str:
        return self.name


class Linear(Primitive):
    """A primitive that only moves and adds the entries of its arguments that are not indices."""

    def transpose(self, node: Node, cotangent: Node, index: int) -> Node:
        """Also applied to boolean masks, for which adding is `or`."""
        raise NotImplementedError

    def jvp(self, node: Node, tangents: Sequence[Any]) -> Node:
        return node.with_args(
            t or (full(a.shape, 0, a.dtype) if a.dtype == node.dtype else a)
            for a, t in zip(node.args, tangents)
        )

    def transposable(self, node: Node, index: int) -> bool:
        return True

    def pull(self, node: Node, cotangent: Cotangent, index: int) -> Cotangent:
        value, used = cotangent
        return Cotangent(self.transpose(node, value, index), used and self.transpose(node, used, index))


class _Input(Primitive):
    def __call__(self, shape: Shape, dtype: DType) -> Node:
        return Node(self, (), None, shape, dtype)


class _Constant(Primitive):
    """`params` is an array that nobody writes to, or one NumPy scalar that fills the shape."""

    differentiable = False

    def __call__(self, value: Any) -> Node:
        value = np.asarray(value)
        return Node(self, (), value if value.ndim else value[()], value.shape, value.dtype)

    def evaluator(self, node: Node) -> Callable[[], Any]:
        value = node.params
        if value.shape != node.shape:
            value = np.ndarray(node.shape, node.dtype, value, 0, (0,) * node.ndim)
        return lambda: value


class _Item(Primitive):
    def __call__(self, node: Node, index: int) -> Node:
        return Node(self, (node,), index, *node.prim.results(node)[index], node.site)

    def evaluator(self, node: Node) -> Callable[[Any], Any]:
        index = node.params
        return lambda results: results[index]

    def jvp(self, node: Node, tangents: Sequence[Any]) -> Any:
        return tangents[0][node.params]


placeholder, constant, item = _Input("input"), _Constant("constant"), _Item("item")


def full(shape: Shape, value: Any, dtype: DType) -> Node:
    return Node(constant, (), dtype.type(value), shape, dtype)


def items(node: Node) -> list[Node]:
    """The results of a node that has several."""
    return [Node(item, (node,), k, *form, node.site) for k, form in enumerate(node.prim.results(node))]


def uniform(node: Node) -> Any:
    """The one value that a constant has everywhere, else `None`."""
    return node.params if node.prim is constant and node.params.ndim == 0 else None


def ancestors(roots: Iterable[Node], skip: Callable[[Node], bool] | None = None) -> list[Node]:
    """The roots and all that they depend on, arguments first. The search stops before a skipped node."""
    found: dict[Node, None] = {}  # whose order, unlike a set's, is nearly sorted and kind to the cache
    stack = list(roots)
    while stack:
        node = stack.pop()
        if node not in found and not (skip and skip(node)):
            found[node] = None
            stack += node.args
    return sorted(found, key=attrgetter("number"))


def descendants(sources: Iterable[Node], roots: Iterable[Node]) -> list[Node]:
    """The ancestors of the roots that depend on a source, without the sources."""
    reached = set(sources)
    oldest = min((node.number for node in reached), default=math.inf)
    found = []
    for node in ancestors(roots, lambda node: node.number < oldest or node in reached):
        if not reached.isdisjoint(node.args):
            reached.add(node)
            found.append(node)
    return found


@dataclass(frozen=True, eq=False)
class Program:
    """A pure function from arrays to arrays."""

    inputs: tuple[Node, ...]
    outputs: tuple[Node, ...]

    @cached_property
    def nodes(self) -> list[Node]:
        """Every node that an output needs, arguments first."""
        return ancestors(self.outputs)

    def rewrite(self, rule: Callable[[Node], Node | None]) -> Program:
        """Offer each node, with its arguments already rewritten, to `rule`, which may replace it."""
        new: dict[Node, Node] = {}
        for old in self.nodes:
            args = tuple([new[a] for a in old.args])
            node = old if args == old.args else old.with_args(args)
            new[old] = rule(node) or node
        return Program(self.inputs, tuple(new[o] for o in self.outputs))

    def replacing(self, others: Mapping[Node, Node]) -> Program:
        """The program with some nodes replaced, and without what only they needed."""
        new = dict(others)
        for old in descendants(others, self.outputs):
            new[old] = old.with_args([new.get(a, a) for a in old.args])
        return Program(self.inputs, tuple([new.get(y, y) for y in self.outputs]))

    def __str__(self) -> str:
        names = {node: f"x{k}" for k, node in enumerate(self.inputs)}
        lines = [f"{name}: {node.dtype}{list(node.shape)}" for node, name in names.items()]
        for node in self.nodes:
            if uniform(node) is not None:
                names[node] = str(node.params)
            elif node not in names:
                names[node] = f"v{len(lines)}"
                shown = [names[a] for a in node.args]
                if node.params is not None and node.prim is not constant:
                    shown.append(str(node.params))
                form = "" if node.dtype is TUPLE else f": {node.dtype}{list(node.shape)}"
                lines.append(f"{names[node]}{form} = {node.prim.name}({', '.join(shown)})")
        return "\n".join([*lines, "return " + ", ".join(names[o] for o in self.outputs)])


def real_dtype(dtype: DType) -> DType:
    """Return the dtype of the parts of a complex one, and any other as it is."""
    return dtype if dtype.kind != "c" else FLOAT64 if dtype == COMPLEX128 else FLOAT32


def complex_dtype(dtype: DType) -> DType:
    return np.result_type(dtype, COMPLEX64)


def as_complex(packed: np.ndarray) -> np.ndarray:
    """View an array that holds the two parts along its last axis as a complex one, if its layout allows."""
    is_adjacent = packed.strides[-1] == packed.itemsize
    return (packed if is_adjacent else np.ascontiguousarray(packed)).view(complex_dtype(packed.dtype))[..., 0]


def as_packed(z: np.ndarray) -> np.ndarray:
    """View a complex array as a real one that holds the two parts along a last axis."""
    return np.asarray(z)[..., None].view(real_dtype(z.dtype))


def like(node: Node) -> Node:
    """Return a new input with the shape and the dtype of a node."""
    return placeholder(node.shape, node.dtype)


def zeros_like(node: Node, dtype: DType | None = None) -> Node:
    return full(node.shape, 0, node.dtype if dtype is None else dtype)


def next_number() -> int:
    """Return a number that is above those of all nodes so far, and below those of all later ones."""
    return next(_numbers)
