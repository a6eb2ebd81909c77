"""Check and time derivatives on several backends, and compare two runs."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .comparison import Comparison, compare
    from .results import Results, load
    from .row import Row
    from .runner import run

__all__ = ["Comparison", "Results", "Row", "compare", "load", "run"]

_HOMES = {
    "Comparison": "comparison",
    "Results": "results",
    "Row": "row",
    "compare": "comparison",
    "load": "results",
    "run": "runner",
}


def __getattr__(name: str) -> Any:
    """`import diffiface` comes through here for `Scenario`, and should not pay for the rest."""
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f".{_HOMES[name]}", __name__), name)


def __dir__() -> list[str]:
    return __all__
