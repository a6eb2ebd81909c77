"""The intermediate representation. It is private and free to change, and imports nothing above it."""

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
