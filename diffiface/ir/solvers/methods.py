"""The method and the options with which an ODE is solved, and the Jacobian that an implicit method needs."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias, cast

import numpy as np
import scipy
from scipy import integrate, sparse

from ..core import Node, Program, constant
from .callbacks import Array, Origin, filled
from .graphs import mapped, program_of, pushed

Matrix: TypeAlias = "Array | sparse.csc_array | sparse.csr_array"

IMPLICIT = integrate.Radau, integrate.BDF, integrate.LSODA

#: Whether LSODA wants the rows that its factorisation fills in, too.
_PADDED = np.lib.NumpyVersion(scipy.__version__) < "1.16.0"
_SMALL = 64  # equations, up to which SciPy's differences give a Jacobian at next to no cost
_ODEINT_NAMES = {"lband": "ml", "uband": "mu", "jac": "Dfun", "max_step": "hmax", "min_step": "hmin"}


class Sparsity(NamedTuple):
    """The entries that a Jacobian can have, and a colour for each column such that none share a row."""

    rows: Array
    columns: Array
    colours: Array


def banded(matrix: Matrix, lower: int, upper: int, for_odeint: bool) -> Array:
    """Return a matrix as LSODA takes it. Entries outside the band are dropped, as the user has asked."""
    entries, padding = sparse.coo_array(matrix), lower * (_PADDED and not for_odeint)
    packed, rows = np.zeros((lower + upper + 1 + padding, matrix.shape[1])), upper + entries.row - entries.col
    inside = (rows >= 0) & (rows <= lower + upper)
    packed[rows[inside], entries.col[inside]] = entries.data[inside]
    return packed


@dataclass(frozen=True, eq=False)
class Method:
    kind: type[integrate.OdeSolver]
    #: The right-hand side that the user wrote.
    rate: Program
    rtol: float
    #: The other options by the names that `solve_ivp` has for them, with holes.
    options: Mapping[str, object]
    sparsity: Sparsity | None = None
    #: Whether the user has given a Jacobian. The exact one takes its place.
    has_jac: bool = False
    #: How many evaluations one solve has been seen to take.
    evaluations: int = 0
    #: Whether the state holds the parts of complex numbers, whose errors SciPy measures together.
    is_complex: bool = False

    @property
    def capacity(self) -> int:
        """The steps that a solve is unlikely to exceed."""
        return 1 << (64 + 2 * self.evaluations // int(getattr(self.kind, "n_stages", 1))).bit_length()

    def solver(self, *args: object, **options: object) -> integrate.OdeSolver:
        return cast("Callable[..., integrate.OdeSolver]", self.kind)(*args, rtol=self.rtol, **options)

    def _columns(self) -> Program:
        n = self.rate.inputs[1].size
        colours = self.sparsity.colours if self.sparsity else np.arange(n)
        seeds = constant(np.equal.outer(np.arange(max(colours.max(), 0) + 1), colours).astype(float))

        def build(*args: Node) -> Sequence[Node]:
            return mapped(lambda seed: [pushed(self.rate, args, {1: seed})], [seeds])

        return program_of(self.rate.inputs, build)

    def jacobian(self, origin: Origin, consts: Sequence[Array]) -> Callable[[float, Array], Matrix]:
        """Return the Jacobian of the user's right-hand side, as a function of a state that may be longer."""
        n, own, pattern = self.rate.inputs[1].size, consts[: len(self.rate.inputs) - 2], self.sparsity
        run = origin.function(origin.shared((Method, self.rate, pattern is None), self._columns))

        def matrix(t: float, y: Array) -> Matrix:
            columns = np.nan_to_num(run(float(t), y[:n], *own)[0], posinf=0, neginf=0)  # it only steers
            if pattern is None:
                return columns.T
            values = columns[pattern.colours[pattern.columns], pattern.rows]
            return sparse.csc_array((values, (pattern.rows, pattern.columns)), (n, n))

        return matrix

    def _bands(self) -> tuple[int, int]:
        lower, upper = (cast("int | None", self.options.get(name)) for name in ("lband", "uband"))
        if lower is not None or upper is not None:
            return lower or 0, upper or 0
        if self.sparsity:
            offsets = self.sparsity.rows - self.sparsity.columns
            return int(offsets.max(initial=0)), int(-offsets.min(initial=0))
        return self.rate.inputs[1].size - 1, self.rate.inputs[1].size - 1

    def own_options(self, origin: Origin, consts: Sequence[Array], for_odeint: bool) -> dict[str, object]:
        """Return the options for the problem that the user has posed."""
        options = cast("dict[str, object]", filled(dict(self.options), consts))
        if self.has_jac:
            matrix = self.jacobian(origin, consts)
            if not issubclass(self.kind, integrate.LSODA):
                options["jac"] = matrix
            elif options.get("lband") is None and options.get("uband") is None:
                options["jac"] = lambda t, y: sparse.coo_array(matrix(t, y)).toarray()
            else:
                options["jac"] = lambda t, y: banded(matrix(t, y), *self._bands(), for_odeint)
        return for_odeint_of(options) if for_odeint else options

    def derived_options(
        self,
        origin: Origin,
        consts: Sequence[Array],
        size: int,
        adjoint: tuple[int, Callable[[float], Array]] | None = None,
        for_odeint: bool = False,
    ) -> dict[str, object]:
        """Return the options for a system of `size` equations that a derivative needs.

        Newton's iterations need only the blocks on its diagonal, each of which is the user's Jacobian. For an
        `adjoint`, given as the size and the course of the state, they are negated and transposed.
        """
        limit = filled(self.options.get("max_step"), consts)
        options: dict[str, object] = {"max_step": limit} if limit else {}
        if issubclass(self.kind, IMPLICIT) and size > _SMALL:
            jacobian, n = self.jacobian(origin, consts), self.rate.inputs[1].size
            copies = (adjoint[0] if adjoint else size) // n

            def block(t: float, z: Array) -> Matrix:
                return -jacobian(t, adjoint[1](t)).T if adjoint else jacobian(t, z)

            def whole(t: float, z: Array) -> Matrix:
                blocks = sparse.coo_array(
                    sparse.kron(sparse.eye_array(copies), sparse.csc_array(block(t, z)))
                )
                return sparse.csc_array((blocks.data, (blocks.row, blocks.col)), (size, size))

            def packed(t: float, z: Array) -> Array:
                tiled = np.tile(banded(block(t, z), lower, upper, for_odeint), copies)
                return np.pad(tiled, [(0, 0), (0, size - copies * n)])

            lower, upper = self._bands()[:: -1 if adjoint else 1]
            is_lsoda = issubclass(self.kind, integrate.LSODA)
            options |= {"jac": packed, "lband": lower, "uband": upper} if is_lsoda else {"jac": whole}
        return for_odeint_of(options) if for_odeint else options


def for_odeint_of(options: Mapping[str, object]) -> dict[str, object]:
    return {_ODEINT_NAMES.get(name, name): value for name, value in options.items()}


def from_odeint(options: Mapping[str, object]) -> dict[str, object]:
    names = {theirs: ours for ours, theirs in _ODEINT_NAMES.items()}
    return {names.get(name, name): value for name, value in options.items()}


def has_succeeded(report: Mapping[str, object]) -> bool:
    """Tell from the report of `odeint` whether it got to the last time. Only its text says so."""
    return str(report["message"]).startswith(("Integration successful", "Nothing was done"))
