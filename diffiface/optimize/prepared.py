"""A preparation in the place of a function.

An adapter differentiates a function of the solver's vector, and has to learn where that has kinks. So it
takes the function and the backend out of the preparation, and prepares what the solver needs.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import cast

from ..bridge.example import backend_of
from ..custom.rules import differentiate_with
from ..prep import Prep
from ..protocol import Backend
from ..runtime.specialization import runs_natively
from ..trace.callers import adapter
from ..trace.hooks.compiled import Function


@adapter
def first_result(f: Function, /, *args: object, **options: object) -> object:
    return cast("Sequence[object]", f(*args, **options))[0]


def _function_of(prep: Prep[object]) -> Function:
    f = prep._request.f
    return functools.update_wrapper(functools.partial(first_result, f), f) if prep._request.has_aux else f


def unprepared(
    f: Function, backend: str | Backend | None, takes_pair: bool = False
) -> tuple[Function, str | Backend | None]:
    """Return the function, and the backend that the adapter or the preparation was given.

    Any aux is left out, unless the solver takes a pair, with the derivative in second place.
    """
    if not isinstance(f, Prep):
        return f, backend
    return f._request.f if takes_pair else _function_of(f), f._request.backend if backend is None else backend


def recordable(f: Function) -> Function:
    """Return the function for an adapter inside a recording, where only a step can have its own backend."""
    if not isinstance(f, Prep):
        return f
    backend = backend_of(f)
    return (
        differentiate_with(_function_of(f), backend)
        if backend and runs_natively(backend)
        else _function_of(f)
    )
