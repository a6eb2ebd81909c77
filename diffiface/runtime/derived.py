"""Every operator as a program, for where a derivative becomes part of other code."""

from __future__ import annotations

import numpy as np

from ..ir import derivatives
from ..ir.core import INT, Program, constant, full
from ..ir.transforms import directions
from .matrices import product_for
from .operations import SEEDS


def derived(operator: str, n_x: int, n_y: int, program: Program, mode: str | None = None) -> Program:
    """Return the program that does what `Operation.build` does. A seed adds to its inputs."""
    if operator in ("jacobian", "hessian"):
        rows, columns = (
            sum(node.size for node in part) for part in (program.outputs[:n_y], program.inputs[:n_x])
        )
        product = product_for(operator, mode, rows, columns)
        total = rows if product == "vjp" else columns
        block = directions.block(program, product, n_x, n_y, total, product == "jvp")
        colours, first = block.inputs[n_x:]
        return block.replacing({colours: constant(np.arange(total, dtype=INT)), first: full((), 0, INT)})
    if operator == "derivative":
        pushed = derivatives.jvp(program, 1, n_y)
        return pushed.replacing({pushed.inputs[1]: full((), 1, pushed.inputs[1].dtype)})
    if operator in SEEDS:
        return directions.product(program, operator, n_x, n_y)[0]
    if operator == "second_derivative":
        return derivatives.second(program, n_y)
    return derivatives.gradient(program, n_x) if operator == "gradient" else program
