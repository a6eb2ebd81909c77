"""`scipy.sparse`. A product costs one step for each stored entry, and no matrix is made dense."""

from __future__ import annotations

from typing import Any, NoReturn

from ..._util.libraries import np, tolerant
from ...ir.primitives.structure import scatter_add, take
from ...trace.dispatch import implements, implements_method
from ...trace.recording import Unsupported
from ...trace.values import (
    Composite,
    apply,
    is_traced,
    lift,
    lift_all,
    recording_of,
    static,
    tracers_in,
    values_of,
)

sparse = tolerant("scipy.sparse")


def _summed(terms: Any, rows: Any, length: int) -> Any:
    return apply(lambda node, places: scatter_add(node, places, length), terms, rows)


class SparseTracer(Composite):
    """A sparse matrix with traced entries, which add up where they share a place."""

    __array_ufunc__ = None
    ndim = 2

    def __init__(self, data: Any, rows: Any, columns: Any, shape: tuple[int, int], is_matrix: bool) -> None:
        super().__init__(data=data)
        self._data, self._rows, self._columns, self.shape = data, rows, columns, shape
        #: Whether `*` is the matrix product, as for `spmatrix`.
        self._is_matrix = is_matrix

    def as_plain(self) -> object:
        kind = sparse.csr_matrix if self._is_matrix else sparse.csr_array
        return kind((self._data.value, (self._rows, self._columns)), self.shape)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        self._refuse(what=name)

    def _refuse(self, *args: Any, what: str = "an operation", **options: Any) -> NoReturn:
        recording_of(self).refuse(
            f"uses {what} of a sparse matrix with traced entries, which is not supported"
        )

    __array__ = __getitem__ = __setitem__ = __iter__ = __len__ = __contains__ = __eq__ = __ne__ = _refuse
    # Written as `a = a + b`, these would not reach the other names of the same matrix.
    __imul__ = __itruediv__ = _refuse

    def _with(self, data: Any) -> SparseTracer:
        return SparseTracer(data, self._rows, self._columns, self.shape, self._is_matrix)

    def transpose(self) -> SparseTracer:
        return SparseTracer(self._data, self._columns, self._rows, self.shape[::-1], self._is_matrix)

    T = property(transpose)

    def copy(self) -> SparseTracer:
        return self

    tocsr = tocsc = tocoo = copy

    def toarray(self) -> Any:
        rows, columns = self.shape
        return _summed(self._data, self._rows * columns + self._columns, rows * columns).reshape(self.shape)

    def __neg__(self) -> SparseTracer:
        return self._with(-self._data)

    def __add__(self, other: Any) -> Any:
        if not _is_sparse(other):
            if self._is_matrix or np.ndim(other) != 2:  # the sum would be an `np.matrix`
                self._refuse(what="the sum with a dense array")
            return self.toarray() + other
        other = traced(other, self)
        if other.shape != self.shape:
            raise ValueError("inconsistent shapes")
        parts = zip((self._data, self._rows, self._columns), (other._data, other._rows, other._columns))
        data, rows, columns = map(np.concatenate, parts)
        return SparseTracer(data, rows, columns, self.shape, self._is_matrix)

    def __radd__(self, other: Any) -> Any:
        return traced(other, self) + self if _is_sparse(other) else self + other

    def __sub__(self, other: Any) -> Any:
        return self + -other

    def __rsub__(self, other: Any) -> Any:
        return (-self).__radd__(other)

    def multiply(self, other: Any) -> SparseTracer:
        if _is_sparse(other):
            self._refuse(what="the elementwise product")
        other = lift(self._data.recording, other)
        if np.broadcast_shapes(other.shape, self.shape) != self.shape:
            self._refuse(what="a broadcast")
        if other.ndim:
            other = np.atleast_2d(other)
            other = other[self._rows % other.shape[0], self._columns % other.shape[1]]
        return self._with(self._data * other)

    def __mul__(self, other: Any) -> Any:
        return self @ other if self._is_matrix and _ndim(other) else self.multiply(other)

    def __rmul__(self, other: Any) -> Any:
        if _is_sparse(other):
            return traced(other, self) * self
        return self.__rmatmul__(other) if self._is_matrix and _ndim(other) else self.multiply(other)

    def __truediv__(self, other: Any) -> SparseTracer:
        if _ndim(other):
            self._refuse(what="the quotient with an array")
        return self._with(self._data / other)

    def __matmul__(self, other: Any) -> Any:
        other = traced(other, self) if _is_sparse(other) else lift(self._data.recording, other)
        if other.ndim not in (1, 2):
            self._refuse(what=f"the product with an array of {other.ndim} dimensions")
        if other.shape[0] != self.shape[1]:
            raise ValueError(f"matmul: dimension mismatch between {self.shape} and {other.shape}")
        if isinstance(other, SparseTracer):
            return self._times_sparse(other)
        data = self._data if other.ndim == 1 else self._data[:, None]
        return _summed(data * apply(take, other, self._columns), self._rows, self.shape[0])

    def __rmatmul__(self, other: Any) -> Any:
        if _is_sparse(other):
            return traced(other, self) @ self
        return (self.T @ lift(self._data.recording, other).T).T

    def dot(self, other: Any) -> Any:
        return self @ other if _ndim(other) else self * other

    def _times_sparse(self, other: SparseTracer) -> SparseTracer:
        order = np.argsort(other._rows, kind="stable")
        starts = np.searchsorted(other._rows[order], np.arange(other.shape[0] + 1))
        counts = np.diff(starts)[self._columns]
        left = np.repeat(np.arange(len(counts)), counts)
        right = order[(starts[self._columns] - np.cumsum(counts) + counts)[left] + np.arange(len(left))]
        shape = self.shape[0], other.shape[1]
        places, merged = np.unique(self._rows[left] * shape[1] + other._columns[right], return_inverse=True)
        data = _summed(self._data[left] * other._data[right], merged, len(places))
        return SparseTracer(data, places // shape[1], places % shape[1], shape, self._is_matrix)


def _is_sparse(value: Any) -> bool:
    return isinstance(value, SparseTracer) or bool(sparse.issparse(value))


def _ndim(value: Any) -> int:
    return 2 if _is_sparse(value) else np.ndim(values_of(value))


def traced(matrix: Any, beside: Any) -> SparseTracer:
    """Any sparse matrix, for the recording of `beside`. If unchanged, it gives the same nodes again."""
    if isinstance(matrix, SparseTracer):
        return matrix
    if matrix.ndim != 2 or not type(matrix).__module__.startswith("scipy.sparse."):
        raise Unsupported(f"a {type(matrix).__name__} of {matrix.ndim} dimensions")
    coo = matrix.tocoo()
    data, rows, columns = (
        lift(recording_of(beside), coo.data),
        coo.row.astype(np.int64),
        coo.col.astype(np.int64),
    )
    return SparseTracer(data, rows, columns, coo.shape, isinstance(matrix, sparse.spmatrix))


def _require_active(value: Any) -> None:
    """Entries that carry no derivative go into a real sparse matrix, which works everywhere."""
    if not any(tracer.active for tracer in tracers_in(value)):
        raise Unsupported


def _operation(public: type, name: str) -> None:
    """Define a method in the class that `public` inherits it from, since other formats share that one."""
    kind = next((base for base in getattr(public, "__mro__", ()) if name in vars(base)), None)
    if kind is None:
        return
    original = getattr(kind, name)

    @implements_method(kind, name, exact=True)
    def definition(self: Any, other: Any) -> Any:
        if isinstance(other, SparseTracer):
            return getattr(traced(self, other), name)(other)
        expected = original(self, values_of(other))
        if sparse.issparse(expected):
            _require_active(other)
        found = getattr(traced(self, other), name)(other)
        if sparse.issparse(expected) and isinstance(found, SparseTracer):
            return found._with(found._data.astype(expected.dtype, copy=False))
        if type(expected) is not np.ndarray or not is_traced(found) or found.shape != expected.shape:
            raise Unsupported("these arguments")
        return apply(lambda node: node, found.astype(expected.dtype, copy=False), value=expected)


for _name in "__matmul__", "__rmatmul__", "__mul__", "__rmul__", "__truediv__":
    _operation(sparse.csr_array, _name)
_operation(sparse.spmatrix, "__mul__")
_operation(sparse.spmatrix, "__rmul__")
_operation(sparse.coo_array, "dot")


def _from_diagonals(function: Any) -> None:
    @implements(function, exact=True)
    def diags(diagonals: Any, *args: Any, **options: Any) -> SparseTracer:
        _require_active(diagonals)
        args, options = static(args), static(options)
        expected = function(values_of(diagonals), *args, **options)
        # SciPy places the numbers of the entries, counted from one since it drops zeros.
        parts = [diagonals] if is_traced(diagonals) else lift_all(*diagonals)
        starts = np.cumsum([1.0, *[part.size for part in parts]])
        numbers = [start + np.arange(part.size).reshape(part.shape) for start, part in zip(starts, parts)]
        rest = args[:3], {**options, "dtype": float}
        placed = function(numbers[0] if is_traced(diagonals) else numbers, *rest[0], **rest[1]).tocoo()
        rows, columns, picks = (
            a[placed.data > 0].astype(np.int64) for a in (placed.row, placed.col, placed.data)
        )
        data = np.concatenate([part.reshape(-1) for part in parts])[picks - 1].astype(expected.dtype)
        return SparseTracer(data, rows, columns, expected.shape, isinstance(expected, sparse.spmatrix))


_from_diagonals(sparse.diags)
_from_diagonals(sparse.diags_array)
