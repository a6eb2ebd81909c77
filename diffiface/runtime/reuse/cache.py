"""The recordings that are kept for later fits and one-off calls.

A kept recording answers only where nothing calls for attention: its guards hold, it meets no hint, and its
derivative has no NaN. Anywhere else the function is recorded again, with all the checks that go with that.
"""

from __future__ import annotations

import copy
import weakref
from collections.abc import Hashable, Sequence
from functools import partial
from types import FunctionType, MethodType

import numpy as np

from ..._util.recent import Recent
from ...ir.core import constant
from ...ir.higher_order import every_node
from ...ir.solvers.solver import Solver
from ...ir.transforms.checkpointing import footprint
from ...trace import Trace
from ...trace.callers import ADAPTERS
from ...trace.places import is_plain
from ...trees.signature import Signature
from ...trees.tree import Branch, Setting, Subclass, Tree
from ..audit.nan import count_nan
from ..operations import LAYOUTS
from ..path import Path
from ..request import Request
from .captures import Captures
from .comparisons import Incomparable, is_constant
from .eligibility import is_reusable, may_store

_MOST_BYTES = 2**27  # for all recordings, with their copies of captured data and their working memory
_PER_FUNCTION = 8
_NODE_BYTES = 600
#: After so many calls in a row that had to record, only a few in each period try to do without.
_PATIENCE, _PERIOD, _TRIES = 8, 64, 4


class _Object(Tree):
    """Stands for a setting that is an object of the user's, which `Captures` then compares."""

    def read(self, value: object, leaves: list[object]) -> bool:
        leaves.append(value)
        return True


def _without_objects(tree: Tree, kinds: list[bool]) -> Tree:
    """Return a tree that holds none of the user's objects. `kinds` tells which of its leaves are such."""
    if type(tree) is Subclass:
        raise Incomparable
    if isinstance(tree, Branch):
        if tree.is_local or not all(map(is_constant, tree.keys)):
            raise Incomparable
        (other := copy.copy(tree)).children = tuple([_without_objects(own, kinds) for own in tree.children])
        return other
    if isinstance(tree, Setting) and not is_plain(tree.value):
        if type(tree) is not Setting:
            raise Incomparable
        kinds.append(True)
        return _Object()
    if isinstance(tree, Setting) and not is_constant(tree.value):
        raise Incomparable
    kinds += [] if isinstance(tree, Setting) else [False] * tree.n_leaves
    return tree


class Kept:
    """One operator on one path through a function, with all that it rests on."""

    def __init__(self, request: Request, signature: Signature, trace: Trace, allows_stores: bool) -> None:
        kinds: list[bool] = []
        self._x, self._args = (_without_objects(tree, kinds) for tree in (signature.x, signature.args))
        self._are_objects = kinds if any(kinds) else None
        self.gradient, self.identity = signature.gradient, trace.path
        roots = [request.f, *[value for value in signature.settings if not is_plain(value)]]
        leftovers = trace.leftovers if allows_stores else None
        self.captures = Captures(roots, trace.walk, leftovers, _MOST_BYTES // 4)
        self.size, self.stores = self.captures.size, allows_stores and may_store(trace)
        self.path: Path | None = None

    def attach(self, path: Path) -> None:
        """Let it answer, by a path that has been built for reuse."""
        nodes, n_x = list(every_node(path.program)), path.target.n_x
        self._solvers = {node.params.origin for node in nodes if isinstance(node.prim, Solver)}
        is_dense = "m" in LAYOUTS[path.name] and path.target.operation.sparse is False
        directions = min(sum(x.size for x in path.program.inputs[:n_x]), 16) if is_dense else 1
        working = footprint(path.program) + 8 * sum(node.size for node in nodes if node.args)
        self.size += sum(_NODE_BYTES + (n.params.nbytes if n.prim is constant else 0) for n in nodes)
        self.size += working * directions
        self.path = path

    def leaves_of(self, f: object, x: object, args: object, compares: bool) -> list[object] | None:
        """Return the leaves of a call, if it has this form and, if that is compared, these captures."""
        leaves: list[object] = []
        if not (self._x.read(x, leaves) and self._args.read(args, leaves)):
            return None
        roots = [f]
        if self._are_objects:
            roots += [leaf for leaf, is_object in zip(leaves, self._are_objects) if is_object]
            leaves = [leaf for leaf, is_object in zip(leaves, self._are_objects) if not is_object]
        return leaves if not compares or self.captures.hold(roots) else None

    def results(self, leaves: Sequence[object], seed: Sequence[object]) -> Sequence[object] | None:
        """Return what the path gives, unless it does not hold or would have to be audited."""
        if (path := self.path) is None or (self._solvers and any(o.has_warned for o in self._solvers)):
            return None
        try:
            results = path.ordinary(*leaves, *seed)
        except Exception:  # beyond a failed guard anything may happen; the function itself will tell
            return None
        if not results[-1] or (path.hints and results[path.at_counts].tobytes() != path.no_hints):
            return None
        has_nan = results[-2] if path.flags_nan else count_nan(path, path.name, results)
        return None if has_nan else results


class Shelf:
    """The kept recordings of one operator for the functions that have the same code."""

    def __init__(self, key: Hashable) -> None:
        self._key = key
        #: The latest comes first. The list is replaced whole, for threads' sake.
        self.kept: list[Kept] = []
        #: The calls since the last that needed no recording.
        self.misses = 0

    @property
    def is_worth_trying(self) -> bool:
        return self.misses < _PATIENCE or self.misses % _PERIOD < _TRIES

    def add(self, new: Kept, instead_of: Sequence[Kept] = ()) -> None:
        # A copy of a large array goes when the array does.
        arrays, discard = (
            [reference() for reference in new.captures.originals],
            _shelves.discarding(self._key),
        )
        new.captures.originals = [weakref.ref(array, discard) for array in arrays if array is not None]
        self.kept = kept = [new, *[old for old in self.kept if old not in instead_of]][:_PER_FUNCTION]
        while len(kept) > 1 and sum(one.size for one in kept) > _MOST_BYTES // 2:
            self.kept = kept = kept[:-1]
        _shelves.put(self._key, self, sum(one.size for one in kept))


_shelves: Recent[Hashable, Shelf] = Recent(count=256, size=_MOST_BYTES)


def forget_all() -> None:
    _shelves.clear()


def _code_of(f: object) -> int:
    """Return a number that is the same for the closures, the methods and the wrappers of the same code."""
    while type(f) is not FunctionType:
        if type(f) is partial:
            f = f.args[0] if type(f.func) is FunctionType and f.func in ADAPTERS else f.func
        elif type(f) is MethodType:
            f = f.__func__
        else:
            return id(type(f))
    return id(f.__code__)


def shelf_for(request: Request, operator: str) -> Shelf | None:
    """Return where the recordings for such a request are kept, unless they cannot be."""
    if type(request.sparse) is not bool:
        return None
    options = request.has_aux, request.mode, request.sparse, request.limit, request.sees_kinks
    backend = request.backend and (id(type(request.backend)), repr(request.backend))
    key = _code_of(request.f), operator, options, backend, *np.geterr().values()
    if (shelf := _shelves.get(key)) is None:
        _shelves.put(key, shelf := Shelf(key), 0)
    return shelf


def described(request: Request, signature: Signature, trace: Trace, allows_stores: bool) -> Kept | None:
    """Return a recording as it would be kept, still without its path, if it may be."""
    if not (signature.is_plain and is_reusable(trace, allows_stores)):
        return None
    try:
        return Kept(request, signature, trace, allows_stores)
    except Incomparable:
        return None
