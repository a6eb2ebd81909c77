"""What a pickled preparation holds: the function, the example inputs and the options, in plain types."""

from __future__ import annotations

from typing import Any

from .._util.libraries import signature
from ..errors import BackendError, InputError
from ..protocol import Backend
from . import registry
from .request import Request

FORMAT = 1


def _by_name(backend: Backend | None) -> Any:
    """A backend's name and options outlast its class. One that has no entry point is pickled as it is."""
    if backend is None:
        return None
    options = {name: value for name, value in vars(backend).items() if name[0] != "_"}
    try:
        named = type(registry.backend(backend.name)) is type(backend)
    except (BackendError, TypeError):
        named = False
    whole = options.keys() == signature(type(backend)).parameters.keys()
    return (backend.name, options) if named and whole else backend


def state_of(
    request: Request, operators: tuple[str, ...], strict: bool, example: tuple[Any, ...]
) -> dict[str, Any]:
    return {
        "format": FORMAT,
        "f": request.f,
        "example": example,
        "backend": _by_name(request.backend),
        "ops": operators,
        "has_aux": request.has_aux,
        "strict": strict,
        "mode": request.mode,
        "sparse": request.sparse,
        "operation_limit": request.limit,
    }


def request_in(state: dict[str, Any]) -> Request:
    if state["format"] > FORMAT:
        raise InputError(
            f"This preparation was pickled in format {state['format']}, but the newest known here is "
            f"{FORMAT}. Upgrade diffiface."
        )
    backend = state["backend"]
    backend = registry.backend(backend[0], **backend[1]) if type(backend) is tuple else backend
    return Request(
        state["f"], backend, state["has_aux"], state["mode"], state["sparse"], state["operation_limit"]
    )
