"""Linear algebra on stacks of matrices. Arguments have the same leading axes and dtype.

None of these raises: where LAPACK fails the result is NaN. The recorder guards against that, so that the
function itself runs again and meets NumPy's exception.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ..core import TUPLE, Cotangent, DType, Node, Primitive, Shape, constant, items, real_dtype
from .elementwise import cast, complex_, conjugate, imag, real, where
from .reductions import any_, sum_
from .structure import broadcast, broadcast_to, swap_last


def repeated(x: Node, matrix: Any) -> Node:
    """A constant matrix, repeated to the shape of `x`."""
    return broadcast_to(constant(np.array(matrix, x.dtype if matrix.dtype.kind == "f" else None)), x.shape)


def triangle(x: Node, lower: bool, offset: int = 0) -> Node:
    """One triangle, and zeros in place of the other. `offset=-1` leaves the diagonal out."""
    mask = np.tri(x.shape[-1], k=offset, dtype=bool)
    return where(repeated(x, mask if lower else mask.T), x, 0)


def symmetric(x: Node) -> Node:
    """The matrix that the lower triangle stands for."""
    return where(repeated(x, np.tri(x.shape[-1], dtype=bool)), x, swap_last(x))


def adjoint(x: Node) -> Node:
    return conjugate(swap_last(x))


def hermitian(x: Node) -> Node:
    """The matrix that the lower triangle stands for to LAPACK, which takes the diagonal for real."""
    if x.dtype.kind != "c":
        return symmetric(x)
    below = triangle(imag(x), True, -1)
    return complex_(symmetric(real(x)), below - swap_last(below))


def by_column(v: Node, rows: int) -> Node:
    """A matrix whose column `j` is filled with `v[j]`."""
    return broadcast(v, (*v.shape[:-1], rows, v.shape[-1]), [v.ndim - 1])


def by_matrix(scalars: Node, like: Node) -> Node:
    return broadcast(scalars, like.shape, [like.ndim - 2, like.ndim - 1])


def total(x: Node) -> Node:
    return sum_(x, [x.ndim - 2, x.ndim - 1])


class Lapack(Primitive):
    """`function` computes it, `form` gives the shape (a list of them for several results), `rule` the JVP.

    All three hold for complex matrices too. The result at the position `real_result` is real even then.
    """

    def __init__(
        self,
        name: str,
        function: Callable[..., Any],
        form: Callable[..., Any],
        rule: Callable[..., Any],
        real_result: int | None = None,
    ) -> None:
        super().__init__(name)
        self.function, self.form, self.rule, self.real_result = function, form, rule, real_result

    def __call__(self, *args: Node, options: tuple[Any, ...] = ()) -> Node:
        form = self.form(*[a.shape for a in args])
        several = isinstance(form, list)
        return Node(self, args, options or None, () if several else form, TUPLE if several else args[0].dtype)

    def results(self, node: Node) -> list[tuple[Shape, DType]]:
        dtype, shapes = node.args[0].dtype, self.form(*[a.shape for a in node.args])
        return [(own, real_dtype(dtype) if k == self.real_result else dtype) for k, own in enumerate(shapes)]

    def evaluator(self, node: Node) -> Callable[..., Any]:
        function, options, several = self.function, node.params or (), node.dtype is TUPLE
        forms = self.results(node) if several else [(node.shape, node.dtype)]
        batch = node.args[0].shape[:-2]

        def one(*args: Any) -> Any:
            try:
                return function(*args, *options)
            except ValueError:  # LinAlgError, or SciPy's check for infinities
                found = [np.full(shape, math.nan, dtype) for shape, dtype in forms]
                # One matrix that fails must not spoil the others, which `where` may go on to choose.
                for k in np.ndindex(batch) if batch else ():
                    try:
                        part = function(*[a[k] for a in args], *options)
                    except ValueError:
                        continue
                    for whole, value in zip(found, part if several else [part]):
                        whole[k] = value
                return found if several else found[0][()]

        return one

    def jvp(self, node: Node, tangents: Sequence[Any]) -> Any:
        results = items(node) if node.dtype is TUPLE else [node]
        return self.rule(*tangents, *results, *node.args, *(node.params or ()))


class LinearInLast(Lapack):
    """Its transpose in the last argument is the same operation on the transposes of the others."""

    def __init__(self, *definition: Any, columns_apart: bool = False) -> None:
        super().__init__(*definition)
        self.columns_apart = columns_apart

    def transposed(self, node: Node, last: Node) -> Node:
        flipped = tuple(not lower for lower in node.params or ())
        return self(*map(swap_last, node.args[:-1]), last, options=flipped)

    def transposable(self, node: Node, index: int) -> bool:
        return index == len(node.args) - 1

    def pull(self, node: Node, cotangent: Cotangent, index: int) -> Cotangent:
        pulled = self.transposed(node, cotangent.value)
        if cotangent.used is None:
            return Cotangent(pulled)
        mixed = [node.ndim - 2] if self.columns_apart else [node.ndim - 2, node.ndim - 1]
        used = broadcast(any_(cotangent.used, mixed), node.shape, mixed)
        return Cotangent(where(used, pulled, 0), used)


def _residual(da: Node | None, db: Node | None, x: Node) -> Node:
    assert da or db
    return db - da @ x if da and db else -(da @ x) if da else db  # type: ignore[return-value]


def _solve_triangular(a: Any, b: Any, lower: bool) -> Any:
    from scipy.linalg import get_blas_funcs

    if a.ndim == 2 and b.size:
        if not a.diagonal().all():
            raise np.linalg.LinAlgError
        # On the transposes, which need no copy. LAPACK's own routine starts threads however small they are.
        return get_blas_funcs("trsm", (a, b))(1, a.T, b.T, side=1, lower=not lower).T
    found = np.array(b)
    for k in range(a.shape[-1]) if lower else reversed(range(a.shape[-1])):  # all matrices at once
        done = slice(k) if lower else slice(k + 1, None)
        found[..., k, :] -= (a[..., k : k + 1, done] @ found[..., done, :])[..., 0, :]
        found[..., k, :] /= np.where(a[..., k, k, None] == 0, math.nan, a[..., k, k, None])
    return found


def _cholesky_rule(da: Node, factor: Node, a: Node) -> Node:
    half = triangular_solve(factor, hermitian(da), options=(True,))
    whitened = triangular_solve(factor, adjoint(half), options=(True,))
    n = a.shape[-1]
    return factor @ (triangle(whitened, True) * repeated(a, 1 - np.eye(n) / 2))


def _slogdet_rule(da: Node, sign: Node, y: Node, a: Node) -> list[Node | None]:
    change = total(swap_last(inv(a)) * da)
    return [sign * cast(imag(change), a.dtype) * 1j if a.dtype.kind == "c" else None, real(change)]


def same_shape(*shapes: Shape) -> Shape:
    return shapes[-1]


solve: Lapack = LinearInLast(
    "solve",
    np.linalg.solve,
    same_shape,
    lambda da, db, x, a, b: solve(a, _residual(da, db, x)),
    columns_apart=True,
)
#: `options=(lower,)`. It reads that triangle only.
triangular_solve: Lapack = LinearInLast(
    "triangular_solve",
    _solve_triangular,
    same_shape,
    lambda da, db, x, a, b, lower: triangular_solve(
        a, _residual(da and triangle(da, lower), db, x), options=(lower,)
    ),
    columns_apart=True,
)
inv: Lapack = Lapack("inv", np.linalg.inv, same_shape, lambda da, y, a: -(y @ da @ y))
#: Reads the lower triangle, as `eigh` does.
cholesky: Lapack = Lapack("cholesky", np.linalg.cholesky, same_shape, _cholesky_rule)
slogdet: Lapack = Lapack("slogdet", np.linalg.slogdet, lambda a: [a[:-2], a[:-2]], _slogdet_rule, 1)
