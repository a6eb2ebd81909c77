"""The preparations that the user never sees: those behind a one-off call, and behind a fit.

They record the function only if no recording that has been kept holds for it.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Self, TypeVar

import numpy as np

from .prep import Prep
from .runtime.arguments import stored, targets_in
from .runtime.path import Path
from .runtime.request import Keeper, Request
from .runtime.results import LEAF
from .runtime.reuse.cache import Kept, Shelf, described, shelf_for
from .trace import Trace
from .trace.recording import WITHIN
from .trees.signature import Signature
from .trees.tree import Tree

Y = TypeVar("Y")
Args = tuple[object, ...]
Results = tuple[Tree, Sequence[object], Tree]

#: The bytes of captured data up to which it is quicker to compare that at each call than to record again.
_MOST_COMPARED = 2**18


class OneOff(Prep[Y]):
    """Serves one call of an operator.

    A function's first call leaves nothing behind. Its second leaves what it has read. If the third finds all
    that unchanged before and after it has run, the function has no effects, and that recording is kept.
    """

    def __init__(self, request: Request, operator: str) -> None:
        super().__init__(request, (operator,), True, "once")

    def _run(
        self,
        operator: str,
        x: object,
        args: Args,
        out: object,
        seed: Sequence[object] = (),
        *,
        inner: bool = False,
    ) -> Results:
        request = self._request
        is_on_tape = request.backend is None or request.backend.name == "tape"  # others would compile at once
        if not is_on_tape or WITHIN.get() or not (shelf := shelf_for(request, operator)):
            return super()._run(operator, x, args, out, seed, inner=inner)
        if shelf.misses + len(shelf.kept) and shelf.is_worth_trying:
            holding = []
            for kept in shelf.kept:
                if (leaves := kept.leaves_of(request.f, x, args, compares=True)) is not None:
                    holding.append(kept)
                    if (
                        kept.path
                        and (results := kept.results(leaves, seed))
                        and _is_finite(kept.path, results)
                    ):
                        shelf.misses = 0
                        targets = None if out is None else targets_in(out, kept.gradient, leaves, "x")
                        return (
                            kept.gradient,
                            stored(results, targets) if targets else results,
                            kept.path.result,
                        )
            self._request = replace(request, keep=_keeping_if_unchanged(request, shelf, holding, x, args))
        shelf.misses += 1
        return super()._run(operator, x, args, out, seed)


def _is_finite(path: Path, results: Sequence[object]) -> bool:
    """Where the value is not finite, the function itself has to run, since NumPy may warn of that."""
    return all([np.isfinite(y).all() for y in path.y_in(results)])


def _keeping_if_unchanged(
    request: Request, shelf: Shelf, holding: list[Kept], x: object, args: Args
) -> Keeper:
    def keep(signature: Signature, operator: str, trace: Trace, path: Callable[[], Path]) -> None:
        same = [kept for kept in holding if kept.identity == trace.path]
        if any(kept.path for kept in same) or not (new := described(request, signature, trace, False)):
            return
        if any(
            len(old.captures) == len(new.captures) and old.leaves_of(request.f, x, args, True) is not None
            for old in same
        ):
            new.attach(path())
        shelf.add(new, instead_of=same)

    return keep


class ForFit(Prep[object]):
    """Serves the calls of one fit, which ends with a plain call. So the function may store results."""

    def __init__(self, request: Request, operators: tuple[str, ...], is_alone: bool) -> None:
        """`is_alone` says that no other code of the user's runs during the fit, to change captured data."""
        super().__init__(request, operators, True, "prepare")
        self._compares = not is_alone
        self._holding: dict[str, list[Kept]] = {}
        self._start: tuple[object, Args] | None = None

    def _prepare(self, x: object, args: Args) -> Self:
        request = self._request
        if self._start or WITHIN.get():
            return super()._prepare(x, args)
        self._start = x.copy() if type(x) is np.ndarray else x, args
        self._shelves = {operator: shelf_for(request, operator) for operator in self._operators}
        for operator, shelf in self._shelves.items():
            self._holding[operator] = [
                kept
                for kept in (shelf.kept if shelf and shelf.is_worth_trying else ())
                if not (self._compares and kept.captures.size > _MOST_COMPARED)
                and kept.leaves_of(request.f, x, args, compares=True) is not None
            ]
        if not all(self._holding.values()):
            return self._record()
        for shelf in filter(None, self._shelves.values()):
            shelf.misses = 0
        return self

    @property
    def has_no_effects(self) -> bool:
        """Whether kept recordings have served all calls, and the function stores nothing on their paths."""
        return bool(self._holding) and not any([k.stores for own in self._holding.values() for k in own])

    def shortcut(self, operator: str) -> Callable[[np.ndarray], Sequence[object] | None] | None:
        """Return the flat results as a function of a float64 vector x, if nothing else can change.

        It gives `None` where `_run` has to be asked. For a small fit, this halves the time of a call.
        """
        if self._compares or not self._start or not self._holding:
            return None
        kept = self._holding[operator][0]
        if not kept.path or kept.path.result is not LEAF:
            return None
        results, rest = kept.results, (kept.leaves_of(None, *self._start, compares=False) or [])[1:]
        return lambda x: results((x, *rest), ())

    def _record(self) -> Self:
        assert self._start
        request, holding, self._holding = self._request, self._holding, {}
        shelves = {name: shelf for name, shelf in self._shelves.items() if shelf and shelf.is_worth_trying}

        def keep(signature: Signature, operator: str, trace: Trace, path: Callable[[], Path]) -> None:
            if operator in shelves and (new := described(request, signature, trace, True)):
                new.attach(path())
                shelves[operator].add(new, [old for old in holding[operator] if old.identity == trace.path])

        for shelf in filter(None, self._shelves.values()):
            shelf.misses += 1
        self._request = replace(request, keep=keep if shelves else None)
        return super()._prepare(*self._start)

    def _run(
        self,
        operator: str,
        x: object,
        args: Args,
        out: object,
        seed: Sequence[object] = (),
        *,
        inner: bool = False,
    ) -> Results:
        if self._holding:
            for kept in self._holding.get(operator, ()):
                leaves = kept.leaves_of(self._request.f, x, args, self._compares)
                if leaves is not None and kept.path and (results := kept.results(leaves, seed)):
                    return kept.gradient, results, kept.path.result
            self._record()
        return super()._run(operator, x, args, out, seed, inner=inner)
