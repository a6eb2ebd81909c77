"""`scipy.sparse.linalg`."""

from __future__ import annotations

import weakref
from typing import Any

from ..._util.libraries import np, tolerant
from ...ir.primitives.sparse import Pattern, sparse_solve
from ...trace.dispatch import implements
from ...trace.recording import Unsupported
from ...trace.values import apply, lift, recording_of
from .sparse import SparseTracer, sparse, traced

sparse_linalg = tolerant("scipy.sparse.linalg")


#: The steps of a loop share a pattern, and with it the factors of a matrix that stays the same.
_patterns: weakref.WeakValueDictionary[Any, Pattern] = weakref.WeakValueDictionary()


@implements(sparse_linalg.spsolve, exact=True)
def spsolve(A: Any, b: Any, permc_spec: Any = None, use_umfpack: bool = True) -> Any:
    if not (isinstance(A, SparseTracer) or sparse.issparse(A)) or sparse.issparse(b):
        raise Unsupported("a dense matrix or a sparse right-hand side")
    matrix, b = traced(A, b), lift(recording_of((A, b)), b)
    data, rows, columns = matrix._data, matrix._rows, matrix._columns
    plain = sparse.csc_array((data.value, (rows, columns)), matrix.shape) if matrix is A else A
    value = sparse_linalg.spsolve(plain, b.value, permc_spec, use_umfpack)
    key = len(value), rows.tobytes(), columns.tobytes()
    pattern = _patterns.setdefault(key, Pattern(rows, columns, len(value)))
    data, b = data.astype(value.dtype, copy=False), np.reshape(b, value.shape).astype(value.dtype, copy=False)
    return apply(lambda data, b: sparse_solve(data, b, pattern), data, b, value=value)
