"""The kernels of `scipy.sparse.linalg` that solve by SuperLU."""

from __future__ import annotations

import weakref
from collections.abc import Hashable, Mapping
from functools import partial
from typing import TYPE_CHECKING, cast

from ...._util.libraries import np, tolerant
from ....ir.core import Node
from ....ir.pairs.arithmetic import from_packed, to_packed
from ....ir.pairs.packed import Packed
from ....ir.primitives.linear_maps import linear
from ....ir.primitives.sparse import Factored, Pattern, sparse_solve
from ....trace.dispatch import implements
from ....trace.hooks.calls import METHODS_BY_CLASS, other_method
from ....trace.hooks.compiled import Args, Function, Options, Thunk
from ....trace.hooks.conversion import as_operand
from ....trace.hooks.purity import READ_ONLY_CLASSES
from ....trace.recording import CURRENT, Recording, Unsupported
from ....trace.values import (
    Composite,
    apply,
    holds_tracers,
    lift,
    lift_all,
    recording_of,
    static,
    tracers_in,
    values_of,
)
from ...numpy.linalg import checked
from .entries import Array

if TYPE_CHECKING:
    from scipy.sparse import linalg as sparse_linalg
else:
    sparse_linalg = tolerant("scipy.sparse.linalg")

superlu = tolerant("scipy.sparse.linalg._dsolve._superlu")

Packed(sparse_solve)

#: The steps of a loop share a pattern, and with it the factors of a matrix that stays the same.
_patterns: weakref.WeakValueDictionary[Hashable, Pattern] = weakref.WeakValueDictionary()


def _pattern(indices: Array, indptr: Array, options: Mapping[str, object] | None) -> Pattern:
    indices, indptr = static((indices, indptr))
    given = {name: value for name, value in static(dict(options or {})).items() if value is not None}
    key = indices.tobytes(), indptr.tobytes(), tuple(given.items())
    return _patterns.setdefault(key, Pattern(indices[: indptr[-1]].copy(), indptr.copy(), given))


def _solution(pattern: Pattern, data: Array, b: Array, is_transposed: bool) -> Array:
    build = partial(sparse_solve, pattern=pattern, transposed=is_transposed)
    return cast(Array, apply(build, data[: len(pattern.indices)], b.astype(data.dtype, copy=False)))


@implements(superlu.gssv, exact=True)
def _solve(
    n: int,
    count: int,
    data: Array,
    indices: Array,
    indptr: Array,
    b: Array,
    csc: int = 0,
    options: Options | None = None,
) -> tuple[Array, int]:
    (data, b), pattern = lift_all(data, b), _pattern(indices, indptr, options)
    x = checked(_solution(pattern, data, b, not csc))
    return x, int(x.recording.journal.is_taken and pattern.factors(values_of(data[:count])) is None)


@implements(superlu.gstrs, exact=True)
def _solve_triangular(trans: str, *args: Array) -> tuple[Array, int]:
    """The lower factor has a diagonal of ones, and that of the upper one is stored in its place."""
    lower, upper, b = lift_all(args[2], args[7], args[10])
    factors = [(lower, args[3], args[4]), (upper, args[8], args[9])]
    for data, indices, indptr in factors if trans == "N" else factors[::-1]:
        columns = np.repeat(np.arange(len(b)), np.diff(static(indptr)))
        rows = static(indices)[: len(columns)]
        if not len(kept := np.flatnonzero(rows != columns)):
            continue
        rows, columns = (np.append(own[kept], np.arange(len(b))) for own in (rows, columns))
        order, entries = (
            np.lexsort((rows, columns)),
            np.concatenate([data[kept], np.ones(len(b), data.dtype)]),
        )
        starts = np.searchsorted(columns[order], np.arange(len(b) + 1))
        options = {"ColPerm": "NATURAL", "DiagPivotThresh": 0.0}
        pattern = _pattern(rows[order].astype(np.intc), starts.astype(np.intc), options)
        b = _solution(pattern, entries[order], b, trans != "N")
    return b.copy(), 0


class Factors(Composite):
    """What `splu` gives for a matrix with traced entries."""

    def __init__(self, data: Array, pattern: Pattern, plain: sparse_linalg.SuperLU[np.float64]) -> None:
        super().__init__(data=data)
        self._pattern, self._plain, self.shape = pattern, plain, plain.shape

    def as_plain(self) -> object:
        return self._plain

    def solve(self, rhs: Array, trans: str = "N") -> Array:
        if (recording := CURRENT.get()) is None:  # `factorized` has handed this method out
            return self._plain.solve(rhs, trans)  # type: ignore[call-overload, no-any-return]
        data, b = (lift(recording, as_operand(recording, a)) for a in (self["data"], rhs))
        _require_solvable(self._plain, b, trans)
        return _solution(self._pattern, data.conj() if trans == "H" else data, b, trans != "N")

    def __getattr__(self, name: str) -> object:
        if name.startswith("_") or not hasattr(self._plain, name):
            raise AttributeError(name)
        if any(tracer.active for tracer in tracers_in(self)):
            recording_of(self).refuse(f"reads {name} of the factors of a traced matrix, which can only solve")
        static(self["data"])
        return getattr(self._plain, name)


def _require_solvable(factors: sparse_linalg.SuperLU[np.float64], b: Array, trans: str) -> Array:
    """Return SciPy's own solution, or raise its exception."""
    return cast(Array, factors.solve(values_of(b), trans))  # type: ignore[call-overload]


@implements(superlu.gstrf, exact=True)
def _factorise(n: int, count: int, data: Array, indices: Array, indptr: Array, **options: Options) -> Factors:
    if options.get("ilu"):
        raise Unsupported("an incomplete factorisation")
    data = lift_all(data, indices, indptr)[0].copy()
    plain = superlu.gstrf(n, count, values_of(data), *static((indices, indptr)), **options)
    found = Factors(data, _pattern(indices, indptr, options.get("options")), plain)
    checked(_solution(found._pattern, data, np.zeros(n), False))  # a guard, since SciPy raises if singular
    return found


def _solve_by_plain(
    recording: Recording, factors: sparse_linalg.SuperLU[np.float64], rhs: Array, trans: str = "N"
) -> Array:
    b = lift(recording, rhs)
    value = _require_solvable(factors, b, trans)
    is_complex = value.dtype.kind == "c"
    if is_complex and trans == "T":
        return _solve_by_plain(recording, factors, b.conj(), "H").conj()
    solver = Factored((-2, -1) if is_complex else (-1,), factors, trans != "N")

    def build(node: Node) -> Node:
        return from_packed(linear(to_packed(node), solver)) if is_complex else linear(node, solver)

    return cast(Array, apply(build, b.astype(value.dtype, copy=False).T, value=value.T).T)


def _method(recording: Recording, method: Function, factors: object, args: Args, options: Options) -> Thunk:
    given, named = as_operand(recording, (args, options))
    if method.__name__ != "solve" or not holds_tracers((given, named)):
        return other_method(recording, method, factors, args, options)
    recording.bypassed_dispatch = True
    return partial(_solve_by_plain, recording, factors, *given, **named)  # type: ignore[arg-type]


METHODS_BY_CLASS.append(((sparse_linalg.SuperLU,), _method))
READ_ONLY_CLASSES.add(sparse_linalg.SuperLU)
