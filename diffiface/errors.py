"""The errors and the warning of diffiface. Each message names the cause and a remedy."""

import sys
import warnings
from contextvars import ContextVar

#: Whether diffiface is calling the function once more for its own ends, so that warnings would be repeats.
REPEATING = ContextVar("repeating", default=False)


class DiffifaceError(Exception):
    """Base of every error that diffiface raises itself."""


class InputError(DiffifaceError, ValueError):
    """An argument, or what the function returned, is not of a form that the operator takes."""


class PrepMismatchError(InputError):
    """A preparation meets another shape, dtype or structure than it was made for, or fails its `check`."""


class UntraceableError(DiffifaceError):
    """The function does something whose derivative would be lost."""


class BackendError(DiffifaceError):
    """The backend is unknown, is not installed, or cannot run this function."""


class DerivativeWarning(RuntimeWarning):
    """The function's own values contradict its derivative, and the right one could not be had."""


def warn(message: str, category: type[Warning]) -> None:
    """At the user's own line, however deep inside a solver this is."""
    if REPEATING.get():
        return
    frame, level = sys._getframe(), 1
    while frame.f_back and str(frame.f_globals.get("__name__")).startswith(("diffiface", "scipy.", "numpy.")):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, category, stacklevel=level)
