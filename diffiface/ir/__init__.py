"""The intermediate representation. It is private and free to change, and imports nothing above it."""

from . import elementwise, external, linalg, opaque, products, reductions, structure

__all__ = ["elementwise", "external", "linalg", "opaque", "products", "reductions", "structure"]
