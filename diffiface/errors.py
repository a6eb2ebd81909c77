"""The errors that diffiface raises. Each message names the cause and a remedy."""


class DiffifaceError(Exception):
    """Base of every error that diffiface raises itself."""


class InputError(DiffifaceError, ValueError):
    """An argument, or what the function returned, is not of a form that the operator takes."""


class PrepMismatchError(InputError):
    """A preparation was called with another shape, dtype or structure than it was made for."""


class UntraceableError(DiffifaceError):
    """The function does something whose derivative would be lost."""


class BackendError(DiffifaceError):
    """The backend is unknown, is not installed, or cannot run this function."""
