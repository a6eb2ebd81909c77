"""The errors and the warning of diffiface. Each message names the cause and a remedy."""

import sys
import warnings
from contextvars import ContextVar

#: Whether diffiface is calling the function once more for its own ends, so that warnings would be repeats.
REPEATING = ContextVar("repeating", default=False)


class DiffifaceError(Exception):
    """This is the base class of every error that diffiface raises itself."""


class InputError(DiffifaceError, ValueError):
    """An argument, or the result of your function, is not of a kind that the operator takes."""


class PrepMismatchError(InputError):
    """A call does not match the preparation that it was made on.

    Either x or args have another shape, dtype or structure than was prepared, or `Prep.check` has found that
    the function now gives other results.
    """


class UntraceableError(DiffifaceError):
    """Your function does something that diffiface cannot follow, so the derivative would be wrong.

    For example, it passes a value that depends on x to unknown compiled code, or it draws random numbers. The
    message gives the cause and a remedy.
    """


class BackendError(DiffifaceError):
    """The backend is unknown, is not installed, or cannot run this function."""


class DerivativeWarning(RuntimeWarning):
    """A derivative may be wrong, and diffiface could not correct it.

    Usually the function's values change in a way that its derivative does not show, as when it finds its
    result by bisection. The message names the line.
    """


#: A warning is not attributed to the lines of these modules.
_PASSED_OVER = "diffiface", "scipy.", "numpy.", "functools", "contextlib"


def warn(message: str, category: type[Warning]) -> None:
    """At the user's own line, however deep inside a solver this is."""
    if REPEATING.get():
        return
    frame, level = sys._getframe(), 1
    while frame.f_back and str(frame.f_globals.get("__name__")).startswith(_PASSED_OVER):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, category, stacklevel=level)
