"""NumPy's functions, each defined in terms of others or of primitives."""

from . import elementwise, products, reductions, shapes

__all__ = ["elementwise", "products", "reductions", "shapes"]
