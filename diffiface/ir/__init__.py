"""The intermediate representation. It is private and free to change, and imports nothing above it."""

from . import elementwise, products, reductions, structure

__all__ = ["elementwise", "products", "reductions", "structure"]
