"""Exact derivatives of plain NumPy code, through one interface over several backends."""

from .bench.scenario import Scenario
from .errors import BackendError, DiffifaceError, InputError, PrepMismatchError, UntraceableError
from .operators import (
    derivative,
    gradient,
    gradient_and_hvp,
    hessian,
    hvp,
    jacobian,
    jvp,
    second_derivative,
    value,
    value_and_derivative,
    value_and_gradient,
    value_and_jacobian,
    value_and_jvp,
    value_and_vjp,
    value_derivative_and_second_derivative,
    value_gradient_and_hessian,
    vjp,
)
from .prep import Prep, prepare
from .record.limit import operation_limit
from .registry import available_backends, backend
from .steps.ways_out import custom_rule, differentiate_with, stop_gradient
from .structures.flat import ravel

__all__ = [
    "BackendError",
    "DiffifaceError",
    "InputError",
    "Prep",
    "PrepMismatchError",
    "Scenario",
    "UntraceableError",
    "available_backends",
    "backend",
    "custom_rule",
    "derivative",
    "differentiate_with",
    "gradient",
    "gradient_and_hvp",
    "hessian",
    "hvp",
    "jacobian",
    "jvp",
    "operation_limit",
    "prepare",
    "ravel",
    "second_derivative",
    "stop_gradient",
    "value",
    "value_and_derivative",
    "value_and_gradient",
    "value_and_jacobian",
    "value_and_jvp",
    "value_and_vjp",
    "value_derivative_and_second_derivative",
    "value_gradient_and_hessian",
    "vjp",
]
