"""Calling the function ahead of a library, to learn what it returns and what it reads."""

from __future__ import annotations

from functools import partial

from ..errors import DiffifaceError, InputError
from ..trace.accesses import Accesses
from ..trace.visits import Via
from ..trace.walk import Walk
from ..trees import foreign
from .engine import Order
from .engines import Engines
from .function import FlatFunction, Layout
from .library import Bridge, bridge_to


def layout_at_point(engines: Engines, bridge: Bridge[object]) -> Layout:
    return bridge.eagerly(partial(engines.run, Order(), engines.point))[1]


def require_no_hidden_derivative(function: FlatFunction, bridge: Bridge[object], error: Exception) -> None:
    """Tell the cause of a failure, if the function has met one of the library's traced arrays by itself."""
    walk = Walk(Accesses(), function.request.roots(function.signature), Via.OPAQUE)
    for value, name, _ in walk.visits.values():
        library = foreign.library_of(value)
        if library and bridge_to(library) is bridge and bridge.is_differentiated(value):
            raise InputError(
                f"{name} is traced by {library}, but the function reaches it through an object or a "
                "variable, so its derivative would be lost. Pass it in args, alone or in a tuple, a dict or "
                "a dataclass."
            ) from error


def examine(engines: Engines, bridge: Bridge[object]) -> Layout:
    """Call the function now, though the library may do so late or never, to see what it returns and reads."""
    try:
        return layout_at_point(engines, bridge)
    except Exception as error:
        require_no_hidden_derivative(engines.function, bridge, error)
        if isinstance(error, DiffifaceError):
            raise
        if engines.layout:  # the function may well work at the points that are asked for
            return engines.layout
        error.add_note(
            "The shapes of the results were needed before all values were known, so the function got numbers "
            "of the example. Prepare it for arguments of this form."
        )
        raise
