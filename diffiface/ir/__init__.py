"""The intermediate representation. It is private and free to change, and imports nothing above it.

Start with `core.py`, and then read `primitives/elementwise.py` and `derivatives.py`. The modules below are
imported so that their primitives are in `core.PRIMITIVES`, where other modules look them up.
"""

from .primitives import (
    decompositions,
    elementwise,
    external,
    linalg,
    matrix_equations,
    opaque,
    products,
    reductions,
    structure,
)

__all__ = [
    "decompositions",
    "elementwise",
    "external",
    "linalg",
    "matrix_equations",
    "opaque",
    "products",
    "reductions",
    "structure",
]
