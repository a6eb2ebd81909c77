"""Whose code a frame or a module is, which decides whether it may be handed tracers unasked."""

from __future__ import annotations

import enum
import functools
import os
import sys
import sysconfig
from importlib.machinery import EXTENSION_SUFFIXES
from typing import Any

import numpy as np

OURS = os.path.dirname(os.path.dirname(__file__)) + os.sep
NUMPY = os.path.dirname(np.__file__) + os.sep


class Owner(enum.Enum):
    US = enum.auto()
    #: Python's own library, or an installed package with compiled parts, which need real arrays.
    COMPILED = enum.auto()
    #: An installed package in pure Python.
    PACKAGE = enum.auto()
    USER = enum.auto()


def is_installed(filename: str) -> bool:
    return "site-packages" in filename or "dist-packages" in filename


@functools.cache
def _is_compiled(package: str) -> bool:
    modules = [module for name, module in list(sys.modules.items()) if name.partition(".")[0] == package]
    return any(str(file_of(module)).endswith(tuple(EXTENSION_SUFFIXES)) for module in modules)


def file_of(module: object) -> Any:
    """Without `getattr`, which makes some modules import others."""
    return namespace_of(module).get("__file__")


def namespace_of(module: object) -> dict[str, Any]:
    try:
        found = object.__getattribute__(module, "__dict__")
    except AttributeError:
        return {}
    return found if type(found) is dict else {}


@functools.lru_cache(2**14)
def _owner(filename: str, package: str) -> Owner:
    if filename.startswith(OURS) or package.startswith("diffiface_"):
        return Owner.US
    if filename.endswith(tuple(EXTENSION_SUFFIXES)):
        return Owner.COMPILED
    if is_installed(filename) or filename.startswith(NUMPY):
        return Owner.COMPILED if _is_compiled(package) else Owner.PACKAGE
    standard = filename.startswith(sysconfig.get_path("stdlib")) or (
        not filename and package in sys.stdlib_module_names
    )
    return Owner.COMPILED if standard else Owner.USER


def owner_of(namespace: dict[str, Any]) -> Owner:
    """Of the module with these globals."""
    return _owner(str(namespace.get("__file__") or ""), str(namespace.get("__name__")).partition(".")[0])
