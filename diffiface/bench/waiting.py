"""Waiting for results that are lazy, or still being computed when the call returns."""

from __future__ import annotations

import sys
from collections.abc import Callable
from operator import methodcaller
from typing import Any

import numpy as np

from ..trees import foreign
from ..trees.tree import Branch, Tree, branch_of, flatten

Wait = Callable[[Any], Any]


class _Leaf(Tree):
    def read(self, value: Any, leaves: list[Any]) -> bool:
        leaves.append(value)
        return True


def _classify(value: Any, path: str, leaves: list[Any]) -> Tree:
    branch = branch_of(value)
    if branch is None:
        leaves.append(value)
    return branch or _Leaf()


def _synchronized(tensor: Any) -> Any:
    getattr(sys.modules["torch"], tensor.device.type).synchronize()
    return tensor


def _wait_for(leaf: Any) -> Wait | None:
    if isinstance(leaf, np.ndarray | np.generic):
        return None
    if foreign.library_of(leaf) == "torch":
        return None if leaf.device.type == "cpu" else _synchronized
    for method in ("block_until_ready", "compute", "result"):  # JAX, Dask, a future
        if callable(getattr(leaf, method, None)):
            return methodcaller(method)
    return np.asarray if hasattr(leaf, "__array__") else None


def waiter(example: Any) -> Wait | None:
    """What finishes results like `example`, or `None` if they come finished and need cost nothing more."""
    leaves: list[Any] = []
    tree = flatten(example, "the result", _classify, leaves)
    waits = list(map(_wait_for, leaves))
    if not any(waits):
        return None
    if not isinstance(tree, Branch):
        return waits[0]

    def wait_for_all(result: Any) -> Any:
        parts: list[Any] = []
        tree.read(result, parts)
        return tree.build(wait(part) if wait else part for wait, part in zip(waits, parts))

    return wait_for_all


def first_call(call: Callable[..., Any], *inputs: object) -> tuple[Any, Callable[..., Any]]:
    """Return the finished result of `call(*inputs)`, and a call that returns only finished results."""
    result = call(*inputs)
    wait = waiter(result)
    return (wait(result), lambda *given: wait(call(*given))) if wait else (result, call)
