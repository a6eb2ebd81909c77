"""Access to other libraries that keeps working when their releases differ.

The catalogue names several hundred functions of NumPy and SciPy as it loads. It reaches them through the
views made here, so that a name which a release has dropped costs only the entries that use it.
"""

from __future__ import annotations

import functools
import importlib
import inspect
import sys
from collections.abc import Callable
from types import ModuleType
from typing import TYPE_CHECKING, NoReturn

__all__ = ["Missing", "np", "signature", "tolerant"]


class Missing:
    """A placeholder for a name that the installed release lacks. It fails only when it is called."""

    def __init__(self, name: str) -> None:
        self.__name__ = name

    def __getattr__(self, attribute: str) -> Missing:
        if attribute.startswith("_"):
            raise AttributeError(attribute)
        return Missing(f"{self.__name__}.{attribute}")

    def __instancecheck__(self, value: object) -> bool:
        return False

    def __call__(self, *args: object, **options: object) -> NoReturn:
        raise AttributeError(f"the installed release has no {self.__name__}")


def lazy_module(name: str, find: Callable[[str], object]) -> ModuleType:
    """Make a module whose attributes are found at their first use, and cost no more than any other after."""
    view = ModuleType(name)

    def first_use(attribute: str) -> object:
        if attribute.startswith("__"):
            raise AttributeError(attribute)
        return vars(view).setdefault(attribute, find(attribute))

    vars(view)["__getattr__"] = first_use
    return view


@functools.cache
def tolerant(name: str) -> ModuleType:
    """Import a module, and return a view of it that has a `Missing` for each name that it lacks."""
    module = importlib.import_module(name)

    def find(attribute: str) -> object:
        found = getattr(module, attribute, Missing(f"{name}.{attribute}"))
        return tolerant(found.__name__) if isinstance(found, ModuleType) else found

    return lazy_module(name, find)


if TYPE_CHECKING:
    import numpy as np
else:
    np = tolerant("numpy")


def signature(function: Callable[..., object]) -> inspect.Signature:
    """Return a function's signature, even if its annotations name what only a type checker imports."""
    if sys.version_info >= (3, 14):
        from annotationlib import Format

        return inspect.signature(function, annotation_format=Format.FORWARDREF)
    return inspect.signature(function)
