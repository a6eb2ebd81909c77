"""NumPy's functions, each defined in terms of others or of primitives."""

from . import creation, elementwise, products, python, reductions, shapes

__all__ = ["creation", "elementwise", "products", "python", "reductions", "shapes"]
