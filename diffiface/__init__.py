"""diffiface computes exact derivatives of plain NumPy code, through one interface over several backends.

Start with `gradient` for one derivative, `prepare` for many, or `diffiface.optimize` for a fit.

>>> import diffiface as di
>>> di.gradient(lambda x: x[0] ** 2 * x[1], [3.0, 2.0])
array([12.,  9.])
"""

from importlib import import_module
from typing import TYPE_CHECKING

from ._util.moved import keep_old_names as _keep_old_names

if TYPE_CHECKING:
    from .bench.scenario import Scenario
    from .custom.rules import custom_rule, differentiate_with, stop_gradient
    from .errors import (
        BackendError,
        DerivativeWarning,
        DiffifaceError,
        InputError,
        PrepMismatchError,
        UntraceableError,
    )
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
    from .runtime.registry import available_backends, backend
    from .trace.limit import operation_limit
    from .trees.flat import ravel

__all__ = [
    "BackendError",
    "DerivativeWarning",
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

_HOMES = (
    "errors",
    "operators",
    "prep",
    "runtime.registry",
    "trees.flat",
    "trace.limit",
    "custom.rules",
    "bench.scenario",
)
_MODULES = "bench", "dask", "errors", "integrate", "optimize", "protocol", "testing"

_keep_old_names()

if not TYPE_CHECKING:  # which would take any name for valid

    def __getattr__(name: str) -> object:
        """The package loads at first use, so that a program which only imports it starts quickly."""
        if name in _MODULES:
            return import_module(f".{name}", __name__)
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        for home in _HOMES:  # all at once, so that none is loaded inside a recording
            found = vars(import_module(f".{home}", __name__))
            globals().update({public: found[public] for public in __all__ if public in found})
        return globals()[name]


def __dir__() -> list[str]:
    return __all__
