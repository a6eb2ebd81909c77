"""Exact derivatives of plain NumPy code, through one interface over several backends."""

from .errors import BackendError, DiffifaceError, InputError, PrepMismatchError, UntraceableError
from .operators import gradient, value, value_and_gradient
from .prep import Prep, prepare
from .record.limit import operation_limit
from .registry import available_backends, backend
from .ways_out import custom_rule, differentiate_with, stop_gradient

__all__ = [
    "BackendError",
    "DiffifaceError",
    "InputError",
    "Prep",
    "PrepMismatchError",
    "UntraceableError",
    "available_backends",
    "backend",
    "custom_rule",
    "differentiate_with",
    "gradient",
    "operation_limit",
    "prepare",
    "stop_gradient",
    "value",
    "value_and_gradient",
]
