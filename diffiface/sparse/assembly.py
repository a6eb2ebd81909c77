"""A sparse matrix from one product for each colour."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import csr_array

from ..errors import BackendError, InputError
from ..protocol import Backend, Function, Product, Run, fallbacks
from ..trees.foreign import to_numpy
from . import given, patterns
from .colouring import Colouring, colour_hessian, colour_jacobian, count
from .description import Sparsity
from .graph import Pattern

_MANY_ENTRIES = 2**12


class _Block(NamedTuple):
    """Some products, and which of their entries go to which places in the data of the matrix."""

    run: Run
    colours: Any
    first: np.int64
    #: It is `None` if `run` picks the entries itself.
    sources: Any
    places: Any


class _Assembly:
    def __init__(self, blocks: Sequence[_Block], sparsity: Sparsity, dtype: np.dtype[Any]) -> None:
        self.blocks, self.sparsity, self.dtype = blocks, sparsity, dtype
        # Copies, so that nothing the user does to the description can change a result.
        self.indices, self.indptr = sparsity.pattern.indices.copy(), sparsity.pattern.indptr.copy()
        template = csr_array(sparsity.pattern.shape, dtype=dtype)
        template.has_canonical_format = True
        self.attributes = vars(template)

    def __call__(self, *inputs: Any) -> Sequence[Any]:
        data = np.empty(len(self.indices), self.dtype) if len(self.blocks) > 1 else None
        for run, colours, first, sources, places in self.blocks:
            products, *rest = run(*inputs, colours, first)
            # That mode is the fastest, and all sources are in range.
            entries = products if sources is None else to_numpy(products).take(sources, mode="wrap")
            if data is None:
                data = entries
            else:
                data[places] = entries
        matrix = csr_array.__new__(csr_array)  # the constructor's checks cost more than a small Jacobian
        vars(matrix).update(
            self.attributes, data=data, indices=self.indices.copy(), indptr=self.indptr.copy()
        )
        return matrix, *rest


def sparse_matrix(
    backend: Backend,
    function: Function,
    hessian: bool,
    sparse: Any,
    mode: str | None,
    chunk: Callable[[Product], int],
) -> Run:
    """`inputs -> (csr_array, *what follows the matrix in the results of backend.block)`

    `sparse` is `True` or a pattern, and `chunk` gives the most directions in one block. The `Run` has
    the attribute `sparsity`.
    """
    if function.nested:
        raise BackendError(
            "A SciPy sparse matrix cannot carry derivatives. Leave sparse out in a function that is itself "
            "being differentiated."
        )
    pattern = _pattern(backend, function, hessian, sparse)
    if sparse is not True:
        function = replace(function, known={})  # the probe leaves the point at which those values hold
    mode = mode or _only_mode(backend)
    colouring = colour_hessian(pattern) if hessian else colour_jacobian(pattern, mode)
    sides: dict[Product, Any] = {"hvp" if hessian else "jvp": colouring.columns, "vjp": colouring.rows}
    products = [product for product, colours in sides.items() if count(colours)]
    products = products or ["hvp" if hessian else "vjp" if mode == "reverse" else "jvp"]  # for the outputs
    blocks = [block for p in products for block in _blocks(backend, function, p, colouring, chunk(p))]
    sparsity = Sparsity(pattern, colouring.columns.copy(), colouring.rows.copy())
    run = _Assembly(blocks, sparsity, fallbacks.matrix_dtype(function))
    if sparse is not True:
        given.check(backend, function, products[0], run)
    return run


def _only_mode(backend: Backend) -> str | None:
    """A mode that a backend only imitates costs a call for each entry, as reverse differences do."""
    if type(backend).jvp is Backend.jvp:
        return "reverse"
    return "forward" if type(backend).vjp is Backend.vjp or not backend.records else None


def _pattern(backend: Backend, function: Function, hessian: bool, sparse: Any) -> Pattern:
    name, n = "Hessian" if hessian else "Jacobian", fallbacks.size_of(function.x_forms)
    shape = n if hessian else fallbacks.size_of(function.y_forms), n
    if sparse is not True:
        pattern = given.read(sparse, shape, name)
        return patterns.symmetric(pattern) if hessian else pattern
    if function.program is None:
        cause = (
            f"this function is run as {backend.name} code"
            if backend.records
            else f"the backend {backend.name!r} only calls the function"
        )
        raise InputError(
            f"sparse=True finds the pattern in a recording of NumPy code, but {cause}. Give the {name}'s "
            f"pattern as sparse=pattern, a dense or SciPy sparse matrix of shape {shape}."
        )
    if hessian:
        return patterns.hessian_pattern(function.program, function.n_x)
    return patterns.jacobian_pattern(function.program, function.n_x, function.n_y)


def _blocks(
    backend: Backend, function: Function, product: Product, colouring: Colouring, chunk: int
) -> list[_Block]:
    colours = colouring.rows if product == "vjp" else colouring.columns
    total = max(count(colours), 1)
    n_blocks = -(-total // max(chunk, 1))
    directions = -(-total // n_blocks)
    size = fallbacks.size_of(fallbacks.sides(function, product)[1])
    places = np.flatnonzero(colouring.by_row == (product == "vjp"))
    block, line = np.divmod(colouring.colour[places], directions)
    sources = line * size + colouring.position[places]
    is_large = n_blocks == 1 and len(sources) >= _MANY_ENTRIES and directions * size < 2**31
    if is_large and (picking := backend._entries(function, product, directions, len(sources))):
        narrow = sources.astype(np.int32)
        return [_Block(lambda *inputs: picking(*inputs, narrow), colours, np.int64(0), None, places)]
    run = backend.block(function, product, directions, False)
    if n_blocks == 1:
        return [_Block(run, colours, np.int64(0), sources, places)]
    order, ends = np.argsort(block, kind="stable"), np.cumsum(np.bincount(block))
    return [
        _Block(run, colours, np.int64(k * directions), sources[chosen], places[chosen])
        for k, chosen in enumerate(np.split(order, ends[:-1]))
    ]
