"""The k-d trees of `scipy.spatial`. SciPy searches anew at each call, and the distances are recorded."""

from __future__ import annotations

import hashlib
import math
from collections.abc import Callable
from functools import partial, partialmethod
from typing import TYPE_CHECKING, NoReturn, cast

from ..._util.libraries import np, tolerant
from ...ir.core import INT, Node
from ...ir.primitives.opaque import opaque
from ...trace.dispatch import OWN_KEYWORDS, implements
from ...trace.hooks.compiled import Args, Function, Options
from ...trace.hooks.functions import as_operand
from ...trace.recording import CURRENT, Undefined
from ...trace.values import (
    Composite,
    apply,
    lift,
    recording_of,
    replace_tracers,
    static,
    tracers_in,
    values_of,
)
from ..numpy.elementwise import as_doubles
from .kernels import Array, lifted

if TYPE_CHECKING:
    from scipy import spatial
else:
    spatial = tolerant("scipy.spatial")

#: The searches whose results are lists or counts of points.
_LISTING = "query_ball_point", "query_ball_tree", "query_pairs", "count_neighbors"


def _checksum(found: object) -> np.int64:
    """The order in a list of neighbours counts too, since the user's code may depend on it."""
    text = repr(found.tolist() if isinstance(found, np.ndarray) else found)
    return np.int64(int.from_bytes(hashlib.blake2b(text.encode(), digest_size=7).digest()))


class _Search:
    """A call of a method, which can be repeated with other values for the tracers in it."""

    def __init__(self, name: str, args: Args, options: Options) -> None:
        self.name, self.tracers = name, list(tracers_in((args, options)))
        places = {id(tracer): k for k, tracer in enumerate(self.tracers)}

        def without_tracers(value: object) -> Callable[[Args], object]:
            if type(value) is Tree:
                make, data = value.make, without_tracers(value.data)
                return lambda values: make(data(values))
            form = replace_tracers(value, lambda tracer: _Place(places[id(tracer)]))
            return partial(_filled, form.copy() if type(form) is np.ndarray else form)

        self.args = list(map(without_tracers, args))
        self.options = {key: without_tracers(value) for key, value in options.items()}

    def __call__(self, *values: object) -> object:
        tree, *args = (make(values) for make in self.args)
        return getattr(tree, self.name)(*args, **{key: make(values) for key, make in self.options.items()})


class _Place(int):
    """Stands for the value of a tracer."""


def _filled(form: object, values: Args) -> object:
    if type(form) in (list, tuple):
        return [_filled(own, values) for own in cast("list[object]", form)]
    return values[form] if type(form) is _Place else form


def _recorded(search: _Search, integers: Callable[[object], Array], found: object) -> Array:
    """Return a tracer for some integers that a search finds."""
    value, tracers, search.tracers = integers(found), search.tracers, []

    def run(*values: object) -> Array:
        try:
            return integers(search(*values))
        except ValueError:  # a point is not finite
            return np.full_like(value, -1)

    def build(*nodes: Node) -> Node:
        return opaque(run, nodes, value.shape, INT)

    return cast(Array, apply(build, *tracers, value=value))


def _listed(name: str, *args: object, **options: object) -> object:
    """The function is recorded again when the lists change."""
    search = _Search(name, args, options)
    found = search(*values_of(search.tracers))
    static(_recorded(search, lambda own: cast(Array, _checksum(own)), found))
    return found


def _nearest(
    tree: Tree | spatial.cKDTree, x: object = None, *args: object, **options: object
) -> tuple[Array, Array]:
    recording = recording_of((tree, x, args, options))
    x, (args, options) = as_doubles(lift(recording, x)), static((args, options))
    search = _Search("query", (tree, x, *args), options)
    expected, _ = found = cast("tuple[Array, Array]", search(*values_of(search.tracers)))
    indices = _recorded(search, lambda own: np.asarray(cast("list[Array]", own)[1], INT)[()], found)
    recording.guard(lift(recording, np.all(indices >= 0)).node)
    is_found, n = indices < tree.n, tree.n
    ends = lift(recording, tree.data)[np.minimum(indices, n - 1)]
    gaps = (x[..., None, :] if ends.ndim > x.ndim else x) - ends
    if tree.boxsize is not None:
        box = np.asarray(tree.boxsize)
        gaps = gaps - box * np.rint(gaps / np.where(box > 0, box, 1))
    order = cast(float, args[2] if len(args) > 2 else options.get("p", 2))
    distances = np.where(is_found, np.linalg.norm(gaps, order, axis=-1), math.inf)[()]
    return apply(lambda node: node, distances, value=np.asarray(expected)[()]), indices


def _searched(name: str, tree: Tree | spatial.cKDTree, /, *args: object, **options: object) -> object:
    return _nearest(tree, *args, **options) if name == "query" else _listed(name, tree, *args, **options)


class Tree(Composite):
    """A tree of traced points."""

    def __init__(self, kind: Function, data: Array, *args: object, **options: object) -> None:
        if not any(tracer.active for tracer in tracers_in(data)):
            raise Undefined  # so that a tree of the points in args is SciPy's own
        super().__init__(data=as_doubles(lifted(data)).copy())
        args, options = static((args, options))
        self.make: Callable[[object], object] = lambda points: kind(points, *args, **options)
        self._plain = plain = cast("spatial.cKDTree", self.make(values_of(self["data"])))
        self.data, self.n, self.m, self.boxsize = cast(Array, self["data"]), plain.n, plain.m, plain.boxsize

    def as_plain(self) -> object:
        return self._plain

    def _search(self, name: str, /, *args: object, **options: object) -> object:
        if (recording := CURRENT.get()) is None:
            return getattr(self._plain, name)(*args, **options)
        recording.bypassed_dispatch = True
        given, named = as_operand(recording, (args, options))
        return _searched(name, self, *given, **named)

    def __getattr__(self, name: str) -> NoReturn:
        if name.startswith("_") or not hasattr(self._plain, name):
            raise AttributeError(name)
        recording_of(self).refuse(f"reads {name} of a tree of traced points")


for _name in "query", *_LISTING:
    setattr(Tree, _name, partialmethod(Tree._search, _name))
    implements(getattr(spatial.cKDTree, _name), exact=True)(partial(_searched, _name))
for _kind in spatial.cKDTree, spatial.KDTree:
    implements(_kind, exact=True)(partial(Tree, _kind))
    OWN_KEYWORDS.add(_kind)
