"""The names under which stored pickles know modules that now have others.

A pickle names a function or a class by the module that defines it. So one that holds `di.stop_gradient`, or
the second result of `di.ravel`, depends on modules that are otherwise private.
"""

import sys
from functools import partial
from importlib import import_module
from types import ModuleType

_MOVED = {
    "record": "trace",
    "record.limit": "trace.limit",
    "registry": "runtime.registry",
    "steps": "custom",
    "steps.ways_out": "custom.rules",
    "structures": "trees",
    "structures.flat": "trees.flat",
    "structures.results": "runtime.results",
    "structures.signature": "trees.signature",
    "structures.subclasses": "trees.subclasses",
    "structures.trees": "trees.tree",
}


def _find(home: str, name: str) -> object:
    if name.startswith("__"):  # tools that search all modules ask for these
        raise AttributeError(name)
    return getattr(import_module(home), name)


def keep_old_names() -> None:
    """Let each old name import a module that forwards to the new one, without loading that yet."""
    for old, new in _MOVED.items():
        module = sys.modules[f"diffiface.{old}"] = ModuleType(f"diffiface.{old}")
        vars(module).update(__getattr__=partial(_find, f"diffiface.{new}"), __path__=[])
