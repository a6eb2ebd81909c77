"""Checks of derivatives for users, and of backends for their authors."""

from .conformance import BACKEND_CHECKS, check_backend
from .derivatives import check_derivatives

__all__ = ["BACKEND_CHECKS", "check_backend", "check_derivatives"]
