"""Every operator as a program of its own, derived by the core's rules, for a backend that only runs those."""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable
from numbers import Real
from typing import NamedTuple

from .._util.identity import identity
from ..errors import BackendError
from ..ir import derivatives
from ..ir.core import Program
from ..ir.primitives.elementwise import logical_or, not_equal
from ..ir.primitives.reductions import sum_
from ..ir.transforms import directions
from ..ir.transforms.checkpointing import DEFAULT_BUDGET, checkpointed
from ..ir.transforms.simplify import simplify
from ..protocol import Backend, Function, Product, Run
from .linear import linearized

Derive = Callable[..., Program]

#: What a C function returns if a step that it has left to NumPy raises an exception, or is interrupted.
RAISED, INTERRUPTED = -1, -2


class MachineCode(NamedTuple):
    """A function with the calling convention of C, which exists for as long as its owner does."""

    address: int
    owner: object


def require_budget(memory: float | None) -> None:
    if memory is not None and (isinstance(memory, bool) or not isinstance(memory, Real) or not memory > 0):
        raise BackendError(f"memory is {memory!r}, but it must be a positive number of bytes, such as 2**28.")


class DerivingBackend(Backend):
    """A subclass supplies `compiled`."""

    #: The bytes that reverse mode may store for loops, if not the default.
    memory: float | None = None

    def compiled(self, program: Program, reused: bool) -> Run:
        """Return what computes the outputs of a program from its inputs."""
        raise NotImplementedError

    def within_budget(self, program: Program) -> Program:
        return checkpointed(program, self.memory or DEFAULT_BUDGET)

    def c_function(self, program: Program) -> MachineCode | None:
        """Compile a program as `int64_t function(void **arrays)`, if the backend makes machine code.

        The arrays are the inputs and then the outputs, in C order, but for the last output, which the
        function returns. It is called without the GIL, from any number of threads.
        """
        return None

    def assembled(self, text: str, name: str) -> MachineCode | None:
        """Compile the function of this name in some LLVM IR, if the backend can."""
        return None

    def derived_program(self, function: Function, derive: Derive, *options: Hashable) -> Program:
        assert function.program is not None
        return self._derivative(function.program, function.flags_nan, derive, options)

    def _derivative(
        self, program: Program, flags_nan: bool, derive: Derive, options: tuple[Hashable, ...]
    ) -> Program:
        derived = derive(self.within_budget(simplify(program)), *options)
        return _with_nan_flag(derived, len(derived.outputs) - len(program.outputs)) if flags_nan else derived

    def derived(self, function: Function, derive: Derive, *options: Hashable) -> Run:
        return self.compiled(self.derived_program(function, derive, *options), function.reused)

    def value(self, function: Function) -> Run:
        return self.derived(function, identity)

    def gradient(self, function: Function) -> Run:
        return self.derived(function, derivatives.gradient, function.n_x)

    def vjp(self, function: Function) -> Run:
        return self.derived(function, derivatives.vjp, function.n_x, function.n_y)

    def jvp(self, function: Function) -> Run:
        return self.derived(function, derivatives.jvp, function.n_x, function.n_y)

    def hvp(self, function: Function) -> Run:
        return self.derived(function, derivatives.hvp, function.n_x)

    def second(self, function: Function) -> Run:
        return self.derived(function, derivatives.second, function.n_y)

    def block(self, function: Function, product: Product, count: int, as_columns: bool) -> Run:
        return self.derived(
            function, directions.block, product, function.n_x, function.n_y, count, as_columns
        )

    def linearize(self, function: Function, of_gradient: bool) -> Run:
        assert function.program is not None
        program = self.within_budget(simplify(function.program))
        finish = functools.partial(self.compiled, reused=function.reused)
        return linearized(program, function.n_x, function.n_y, of_gradient, finish)


def _with_nan_flag(program: Program, n_derivatives: int) -> Program:
    """A sum joins the work that makes the derivatives, and so costs next to nothing."""
    totals = [sum_(y) for y in program.outputs[:n_derivatives]]
    flag = functools.reduce(logical_or, [not_equal(total, total) for total in totals])
    return Program(program.inputs, (*program.outputs[:-1], flag, program.outputs[-1]))
