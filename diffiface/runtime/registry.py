"""Finding backends. Ours are found as a third party's would be, through their entry points."""

from __future__ import annotations

import functools
import sys
from numbers import Real
from typing import TYPE_CHECKING, Any, cast

from .._util.libraries import signature
from ..backend_kit.deriving import DerivingBackend
from ..errors import BackendError
from ..ir.core import Program
from ..ir.solvers.callbacks import Compiler, Function
from ..protocol import VERSION, Backend

if TYPE_CHECKING:
    from importlib.metadata import EntryPoint


class Fastest(Backend):
    """Not a backend but a choice among them, which `prepare` makes in about `budget` seconds."""

    name = "fastest"

    def __init__(self, *, budget: float = 10.0) -> None:
        if not (isinstance(budget, Real) and budget > 0):
            raise BackendError(f"budget is {budget!r}, but it must be a positive number of seconds.")
        self.budget: float = float(budget)


@functools.cache
def _entry_points() -> dict[str, EntryPoint]:
    from importlib.metadata import entry_points  # slow to import

    return {point.name: point for point in entry_points(group="diffiface.backends")}


@functools.cache
def _load(name: str) -> type[Backend]:
    if name not in _entry_points():
        known = ", ".join(map(repr, sorted(_entry_points())))
        remedy = (
            f"Choose one of {known}, or 'fastest'."
            if known
            else "None is registered: install diffiface with pip."
        )
        raise BackendError(f"There is no backend {name!r}. {remedy}")
    try:
        kind: type[Backend] = _entry_points()[name].load()
    except ImportError as error:
        missing = (error.name or name).partition(".")[0]
        if sys.modules.get(missing):
            raise BackendError(
                f"The backend {name!r} does not work with the installed release of {missing} ({error}). "
                f"Upgrade diffiface, or install another release of {missing}."
            ) from error
        raise BackendError(
            f"The backend {name!r} needs {missing}, which cannot be imported ({error}). "
            f"Install it with: pip install {missing}"
        ) from error
    if getattr(kind, "protocol", None) not in range(1, VERSION + 1):
        raise BackendError(
            f"The backend {name!r} is written for protocol {getattr(kind, 'protocol', None)}, and this "
            f"diffiface knows those up to {VERSION}. Upgrade diffiface, or the backend's package."
        )
    return kind


def backend(name: str, **options: Any) -> Backend:
    """Make a backend with options, to pass as `backend=` in place of a name.

    Args:
        name: `"tape"`, `"jax"`, `"torch"`, `"autograd"`, `"finite"`, `"fastest"`, or the name of a backend
            from another package.
        **options: The tape takes `compile`, `threads`, `cpu` and `memory`. JAX, PyTorch and autograd take
            `native` and `memory`. `"finite"` takes `step`, and `"fastest"` takes `budget`.

    Raises:
        BackendError: If the backend is unknown, is not installed, or has no such option.

    >>> backend("tape", compile=False).compile
    False
    """
    kind = Fastest if name == Fastest.name else _load(name)
    known = signature(kind).parameters if options else {}
    if not any(parameter.kind is parameter.VAR_KEYWORD for parameter in known.values()):
        for option in options.keys() - known.keys():
            raise BackendError(
                f"The backend {name!r} has no option {option!r}. "
                f"Its options are: {', '.join(known) or 'none'}."
            )
    return kind(**options)


def names() -> list[str]:
    return list(_entry_points())


def resolve(choice: str | Backend) -> Backend:
    if isinstance(choice, Backend):
        return choice
    if not isinstance(choice, str):
        raise BackendError(
            f"backend must be a name such as 'tape', or diffiface.backend(name), not {choice!r}."
        )
    return backend(choice)


def compiler(chosen: Backend | None) -> Compiler | None:
    """Return what compiles the callbacks of solvers: the tape for any backend, unless it is told not to."""
    if not getattr(chosen, "compile", True):
        return None

    def compiled(program: Program) -> Function:
        tape = chosen if chosen and chosen.name == "tape" else backend("tape")
        return cast(DerivingBackend, tape).compiled(program, reused=True)

    return compiled


def available_backends() -> list[str]:
    """Return the names of the backends that can run on this machine.

    It imports their libraries to find out, so the first call can be slow.
    """
    found = []
    for name in _entry_points():
        try:
            _load(name)
        except BackendError:
            continue
        found.append(name)
    return found
