"""Torch's forward mode, reverse mode and batching, on flat functions."""

# mypy: allow-untyped-calls

from __future__ import annotations

import functools
import threading
import warnings
from collections.abc import Callable
from contextlib import ExitStack, suppress
from itertools import zip_longest
from typing import Any, TypeVar

import torch
from torch.autograd import forward_ad
from torch.autograd.function import BackwardCFunction

from diffiface._util.cleanup import in_forked_child, isolated, undoing
from diffiface.backend_kit import calculus
from diffiface.backend_kit.calculus import Arrays, Flat, Linear, UnsupportedError

from .rules import SEEDS_ONLY

T = TypeVar("T")

_NO_RULE_TEXT = (
    "is not implemented",
    "You must implement",
    "forward AD",
    "forward mode AD",
    "double backward",
    "Can't call numpy() on Tensor that requires grad",
)


class _Level:
    """Torch has one level of dual tensors for the whole process, so threads take turns with it."""

    lock = threading.RLock()
    owner: int | None = None

    @classmethod
    def leave(cls) -> None:
        """Leave the level, however far entering it or leaving it has come."""
        with suppress(RuntimeError):
            forward_ad.exit_dual_level()
        # Torch counts levels both in Python and in C++, and an interrupt can come between the two. Only
        # private names mend that, so without them forward mode may be lost until the process ends.
        with suppress(RuntimeError, AttributeError):
            torch._C._exit_dual_level(level=0)
        if hasattr(forward_ad, "_current_level"):
            forward_ad._current_level = -1
        cls.owner = None

    @classmethod
    def run(cls, work: Callable[[], T]) -> T:
        """Do the work inside a new level. One that is open already is someone else's, and stays open."""
        is_taken = False

        def inside() -> T:
            nonlocal is_taken
            before, cls.owner = cls.owner, threading.get_ident()
            try:
                forward_ad.enter_dual_level()
            except RuntimeError:
                is_taken, cls.owner = True, before
                raise UnsupportedError("Torch", "its forward mode cannot be nested") from None
            return work()

        with cls.lock:
            return undoing(inside, lambda: is_taken or cls.leave())

    @classmethod
    def forget_other_threads(cls) -> None:
        cls.lock = threading.RLock()
        if cls.owner not in (None, threading.get_ident()):
            cls.leave()


in_forked_child(_Level.forget_other_threads)


class Calculus(calculus.Calculus):
    def pullback(self, f: Flat, x: Arrays, n: int) -> tuple[Linear, Arrays]:
        # A node of its own keeps this derivative apart from any other that is taken along the same tensor.
        x = [a.view_as(a).requires_grad_() if a.requires_grad else a.clone().requires_grad_() for a in x]
        outputs = f(*x)
        live = [k for k in range(n) if getattr(outputs[k], "requires_grad", False)]
        ys = [outputs[k] for k in live]

        def weights(seeds: Arrays) -> Arrays:
            return [seeds[k].to(outputs[k].dtype) for k in live]

        def filled(found: Arrays, first: Arrays = ()) -> Arrays:
            pairs = zip_longest(x, found)
            return [a.new_zeros((*first, *a.shape)) if g is None else g for a, g in pairs]

        def single(seeds: Arrays, again: bool = False) -> Arrays:
            return filled(_grad(ys, x, weights(seeds), again, self.native) if ys else ())

        def pull(seeds: Arrays, batched: bool = False, again: bool = False) -> Arrays:
            if not batched:
                return single(seeds, again)
            found = _batched_grad(ys, x, weights(seeds)) if ys else ()
            return self.each(single, seeds, len(x)) if found is None else filled(found, seeds[0].shape[:1])

        return pull, outputs

    def transposed(self, pull: Linear, ys: Arrays, n_x: int) -> Linear:
        def transpose(inherited: Any) -> Any:
            SEEDS_ONLY.set(not self.again)
            return inherited(pull, ys, n_x)

        found: Linear = isolated(transpose)(super().transposed)
        return found

    def jvp(self, f: Flat, x: Arrays, n: int, tangents: Arrays) -> Arrays:
        def on_duals() -> tuple[Arrays, Arrays]:
            _load_forward_rules()
            try:
                outputs = f(*[forward_ad.make_dual(a, v.to(a.dtype)) for a, v in zip(x, tangents)])
            except RuntimeError as error:
                raise _translated(error) from None
            found = [forward_ad.unpack_dual(y).tangent if torch.is_tensor(y) else None for y in outputs[:n]]
            return found, outputs

        found, outputs = _Level.run(on_duals)
        if self.native and all(t is None for t in found):
            raise UnsupportedError("Torch", "forward mode does not reach its value")
        return *[0 * self.ones(y) if t is None else t for y, t in zip(outputs, found)], *outputs

    def ones(self, like: Any) -> Any:
        like = torch.as_tensor(like)
        return like.new_ones(like.shape, dtype=like.dtype if like.is_floating_point() else torch.float64)

    def stack(self, rows: Arrays) -> Any:
        return torch.stack(tuple(rows))


def graph(ys: Arrays) -> set[Any]:
    """The nodes that a backward pass from these tensors could reach."""
    seen, todo = set(), [y.grad_fn for y in ys]
    while todo:
        if (node := todo.pop()) is not None and node not in seen:
            seen.add(node)
            todo += [parent for parent, _ in node.next_functions]
    return seen


def _grad(ys: Arrays, x: Arrays, weights: Arrays, again: bool, native: bool) -> Arrays:
    with ExitStack() as hooks:
        if custom := again and native and [node for node in graph(ys) if isinstance(node, BackwardCFunction)]:
            weights = [w if w.requires_grad else w.clone().requires_grad_() for w in weights]
            for node in custom:
                hooks.enter_context(
                    node.register_hook(functools.partial(_require_graph, type(node).__name__))
                )
        try:
            return torch.autograd.grad(
                ys, x, weights, retain_graph=True, create_graph=again, allow_unused=True
            )
        except RuntimeError as error:
            raise _translated(error) from None


def _require_graph(name: str, results: Arrays, cotangents: Arrays) -> None:
    """Torch would take the derivative of a backward method that it cannot follow to be zero."""
    if any(w is not None and w.requires_grad for w in cotangents):
        for g in results:
            if g is not None and (not g.requires_grad or type(g.grad_fn).__name__ == "Error"):
                raise UnsupportedError("Torch", f"{name} is once_differentiable, or works outside torch")


def _batched_grad(ys: Arrays, x: Arrays, weights: Arrays) -> Arrays | None:
    with suppress(RuntimeError, TypeError):  # something on the way has no batching rule
        return torch.autograd.grad(
            ys, x, weights, retain_graph=True, allow_unused=True, is_grads_batched=True
        )
    return None


def _translated(error: RuntimeError) -> Exception:
    return UnsupportedError("Torch", error) if any(text in str(error) for text in _NO_RULE_TEXT) else error


@functools.cache
def _load_forward_rules() -> None:
    """Torch builds them at first use, with parts of itself that it warns against."""
    with warnings.catch_warnings(action="ignore"):
        forward_ad.make_dual(torch.zeros(()), torch.zeros(()))
