"""Exact derivatives of plain NumPy code, through one interface over several backends."""

from .errors import BackendError, DiffifaceError, InputError, PrepMismatchError, UntraceableError
from .operators import gradient, value, value_and_gradient
from .prep import Prep, prepare
from .registry import available_backends, backend

__all__ = [
    "BackendError",
    "DiffifaceError",
    "InputError",
    "Prep",
    "PrepMismatchError",
    "UntraceableError",
    "available_backends",
    "backend",
    "gradient",
    "prepare",
    "value",
    "value_and_gradient",
]
