"""NumPy's functions, each defined in terms of others or of primitives."""

from . import creation, elementwise, linalg, norms, products, python, reductions, shapes

__all__ = ["creation", "elementwise", "linalg", "norms", "products", "python", "reductions", "shapes"]
