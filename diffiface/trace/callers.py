"""Whose code a function, a class or a frame is, which decides whether the recorder follows it."""

from __future__ import annotations

import enum
import functools
import os
import sys
import sysconfig
from collections.abc import Callable
from importlib.machinery import EXTENSION_SUFFIXES
from types import ModuleType
from typing import TypeAlias, TypeVar

import numpy as np

F = TypeVar("F", bound=Callable[..., object])
Namespace: TypeAlias = dict[str, object]

OURS = os.path.dirname(os.path.dirname(__file__)) + os.sep
NUMPY = os.path.dirname(np.__file__) + os.sep
#: The libraries that differentiate code themselves.
NATIVE = frozenset(["jax", "jaxlib", "torch", "autograd"])
#: Our own functions that stand between the recorder and the user's, and are followed as that is.
ADAPTERS: set[object] = set()

#: These hold functions to differentiate, which are followed as any package's are.
_EXAMPLES = OURS + "testing" + os.sep, OURS + "bench" + os.sep
_STANDARD = os.path.dirname(os.__file__), sysconfig.get_path("stdlib"), sysconfig.get_path("platstdlib")


class Owner(enum.Enum):
    US = enum.auto()
    #: Python's own library.
    STANDARD = enum.auto()
    #: An installed package that has compiled parts, as NumPy and SciPy do.
    COMPILED = enum.auto()
    #: An installed package in pure Python.
    PACKAGE = enum.auto()
    USER = enum.auto()


def adapter(function: F) -> F:
    """Mark one of our functions as a wrapper of the user's, so that the recorder follows its calls."""
    ADAPTERS.add(function)
    return function


def is_installed(filename: str) -> bool:
    return "site-packages" in filename or "dist-packages" in filename


def is_library(filename: str) -> bool:
    """Tell whether a file belongs to an installed package or to Python, and so not to the user."""
    return is_installed(filename) or filename.startswith((*_STANDARD, NUMPY, "<frozen"))


def namespace_of(value: object) -> Namespace:
    """Return an object's own attributes without running its code, which makes some modules import others."""
    try:
        found = object.__getattribute__(value, "__dict__")
    except (AttributeError, TypeError):
        return {}
    return found if isinstance(found, dict) else {}


@functools.cache
def _is_compiled(package: str) -> bool:
    modules = [module for name, module in list(sys.modules.items()) if name.partition(".")[0] == package]
    return any(str(namespace_of(m).get("__file__")).endswith(tuple(EXTENSION_SUFFIXES)) for m in modules)


@functools.lru_cache(2**14)
def _owner(filename: str, package: str) -> Owner:
    if filename.startswith(_EXAMPLES):
        return Owner.PACKAGE
    if filename.startswith(OURS) or package.startswith("diffiface_"):
        return Owner.US
    if is_installed(filename) or filename.startswith(NUMPY):
        return Owner.COMPILED if _is_compiled(package) else Owner.PACKAGE
    if filename.startswith(_STANDARD) or (not filename and package in sys.stdlib_module_names):
        return Owner.STANDARD
    return Owner.COMPILED if filename.endswith(tuple(EXTENSION_SUFFIXES)) else Owner.USER


def package_of(namespace: Namespace) -> str:
    return str(namespace.get("__name__")).partition(".")[0]


def owner_of(namespace: Namespace) -> Owner:
    """Return the owner of the module with these globals."""
    return _owner(str(namespace.get("__file__") or ""), package_of(namespace))


def owner_of_value(value: object) -> Owner:
    """Return the owner of a module, of a class, or of the class of any other object."""
    if issubclass(type(value), ModuleType):
        return owner_of(namespace_of(value))
    name = getattr(value if issubclass(type(value), type) else type(value), "__module__", None)
    return owner_of(namespace_of(sys.modules.get(str(name))))


def is_library_module(value: object) -> bool:
    return issubclass(type(value), ModuleType) and owner_of_value(value) is not Owner.USER
