"""The k-d trees of `scipy.spatial`. SciPy searches anew at each call, and the distances are recorded."""

from __future__ import annotations

import math
from functools import partial, partialmethod
from typing import TYPE_CHECKING, NoReturn, cast

from ..._util.libraries import np, tolerant
from ...ir.core import INT
from ...trace.dispatch import OWN_KEYWORDS, implements
from ...trace.hooks.compiled import Function
from ...trace.hooks.conversion import as_operand
from ...trace.recording import CURRENT, Undefined
from ...trace.values import (
    apply,
    lift,
    recording_of,
    static,
    tracers_in,
    values_of,
)
from ..numpy.elementwise import as_doubles
from .kernels import Array, lifted
from .searches import Built, Search, guarded_search

if TYPE_CHECKING:
    from scipy import spatial
else:
    spatial = tolerant("scipy.spatial")

#: The searches whose results are lists or counts of points.
_LISTING = "query_ball_point", "query_ball_tree", "query_pairs", "count_neighbors"


def _method(name: str, tree: object, /, *args: object, **options: object) -> object:
    return getattr(tree, name)(*args, **options)


def _nearest(
    tree: Tree | spatial.cKDTree, x: object = None, *args: object, **options: object
) -> tuple[Array, Array]:
    recording = recording_of((tree, x, args, options))
    x, (args, options) = as_doubles(lift(recording, x)), static((args, options))
    search = Search(partial(_method, "query"), (tree, x, *args), options)
    expected = cast("list[Array]", search.found)[0]
    indices = search.traced(lambda own: np.asarray(cast("list[Array]", own)[1], INT)[()])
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
    if name == "query":
        return _nearest(tree, *args, **options)
    return guarded_search(partial(_method, name), tree, *args, **options)


class Tree(Built):
    """A tree of traced points."""

    def __init__(self, kind: Function, data: Array, *args: object, **options: object) -> None:
        if not any(tracer.active for tracer in tracers_in(data)):
            raise Undefined  # so that a tree of the points in args is SciPy's own
        super().__init__(data=as_doubles(lifted(data)).copy())
        args, options = static((args, options))
        self.make = lambda points: kind(points, *args, **options)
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
