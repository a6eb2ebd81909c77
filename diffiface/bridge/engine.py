"""Computing one derivative of a flat function, with the backend of its preparation."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple, TypeAlias, cast

import numpy as np

from .._util.cleanup import isolated
from ..custom.step import inner
from ..errors import BackendError
from ..runtime import anchor
from ..runtime.calls import Calls
from ..runtime.request import Request
from ..runtime.specialization import Specialization
from ..runtime.trace_cache import TraceCache
from ..runtime.verify import all_agree
from ..runtime.watch import Watch
from ..trace.hooks.compiled import Flat
from ..trace.recording import CURRENT, WITHIN
from ..trees import foreign
from ..trees.tree import Branch, Setting, Tree
from .function import SCALAR, FlatFunction, Layout

#: The places of some leaves among the function's inputs, or among its outputs.
Keys: TypeAlias = tuple[int, ...]
Operands: TypeAlias = Mapping[int, object]
#: For each leaf that a seed has an array for, the place of that array among the operands.
Places: TypeAlias = dict[int, int]


class Order(NamedTuple):
    """Which derivative is meant. Its operands are the function's leaves, the cotangents and the tangents.

    - With no `outputs`, it is all that the function returns, and then the gradient in the leaves `wrt`.
    - With no `wrt`, it is the derivative of the `outputs` along each of the `directions` in turn.
    - With both, it is the gradient in `wrt` of the inner product of that with cotangents.
    """

    outputs: Keys = ()
    directions: tuple[Keys, ...] = ()
    wrt: Keys = ()

    @property
    def degree(self) -> int:
        """How often the function is differentiated."""
        return len(self.directions) + bool(self.wrt)

    def places(self, n_leaves: int) -> tuple[Places, list[Places]]:
        """Return the places of the cotangents, and of the tangents of each direction."""
        found, start = [], n_leaves
        for keys in self.outputs if self.wrt else (), *self.directions:
            found.append({k: start + n for n, k in enumerate(keys)})
            start += len(keys)
        return found[0], found[1:]


def leave_caller() -> None:
    """Hide, in this context, whatever is differentiating the caller."""
    WITHIN.set(None)
    CURRENT.set(None)
    anchor.CURRENT.set(None)


def _pushed(
    function: FlatFunction, outputs: Keys, directions: Sequence[Places], operands: Operands
) -> tuple[Operands, Layout]:
    """Return the derivative of some outputs along each direction in turn."""
    if not directions:
        arrays, layout = function([operands[k] for k in range(len(function.forms))])
        return {k: arrays[k] for k in outputs if k < len(arrays)}, layout
    *others, last = directions
    lower = Flat(lambda moved, rest: _pushed(function, outputs, others, rest | moved))
    calls = Calls(replace(function.request, f=lower, has_aux=True), ("jvp",), True, "once")
    moved, rest = {k: operands[k] for k in last}, {k: a for k, a in operands.items() if k not in last}
    (_, layout), tangents = calls._all("jvp", moved, (rest,), None, {k: operands[last[k]] for k in last})
    return tangents, layout


def _differentiated(
    function: FlatFunction, order: Order, inside: Sequence[Places], active: Operands, passive: Operands
) -> tuple[object, tuple[Layout, list[np.ndarray]]]:
    """Return what the operator of an engine differentiates, and as aux the layout and the other outputs."""
    operands = {**active, **passive}
    if not order.outputs:
        arrays, layout = function([operands[k] for k in range(len(function.forms))])
        return (arrays[0], (layout, arrays[1:])) if order.wrt else (None, (layout, arrays))
    y, layout = _pushed(function, order.outputs, inside, operands)
    if not (order.wrt and order.directions):
        return y, (layout, [])
    cotangents, _ = order.places(len(function.forms))
    return inner(list(y.values()), [operands[cotangents[k]] for k in y]), (layout, [])


class Engine:
    """One of the operators `value`, `gradient`, `jvp`, `vjp` and `hvp`, on a function of the operands.

    Those are all that a backend has to know. An HVP is that of the inner product with the cotangents, and any
    further directions are JVPs inside the function.
    """

    def __init__(
        self, function: FlatFunction, order: Order, convert: Callable[[object], object] | None
    ) -> None:
        """`convert` makes the arrays that native code was prepared with."""
        backend = function.request.backend
        if backend and not (backend.records or backend.wraps_library) and order.degree > 2:
            raise BackendError(
                f"The backend {backend.name!r} has no derivatives beyond the second, since it only calls "
                "the function. Prepare it on the tape for those."
            )
        self._convert, n_leaves = convert, len(function.forms)
        cotangents, directions = order.places(n_leaves)
        seed = directions.pop() if directions else {}
        self._active = sorted({*order.wrt, *seed}) or list(range(function.signature.n_x))
        self._seed = {k: seed.get(k) for k in self._active} if seed else {}
        if seed:
            self.operator = "hvp" if order.wrt else "jvp"
        elif cotangents:
            self.operator, self._seed, cotangents = "vjp", dict(cotangents), {}
        else:
            self.operator = "gradient" if order.wrt else "value"
        tangents = [k for places in directions for k in places.values()]
        self._passive = [
            k for k in (*range(n_leaves), *cotangents.values(), *tangents) if k not in self._active
        ]
        #: For each input of the operator's program, its place among the operands, or `None` for zeros.
        self.inputs = [*self._active, *self._passive, *self._seed.values()]
        self._order = order
        f, request = Flat(partial(_differentiated, function, order, directions)), function.request
        wrapped = ("f", request.f), *function.signature.named_settings()
        self._start(replace(request, f=f, has_aux=True, wrapped=wrapped))

    def _start(self, request: Request) -> None:
        self.calls = Calls(request, (self.operator,), False, "prepare")
        self._is_unsteady = False

    def picks(self, layout: Layout) -> list[int]:
        """Return the places of the derivative's results among those of the operator."""
        order, n_active = self._order, len(self._active)
        of_inputs = [self._active.index(k) for k in order.wrt]
        if order.outputs:
            return of_inputs or list(range(len(order.outputs)))
        start = n_active if order.wrt else 0
        return [*range(start, start + len(layout.forms)), *of_inputs]

    def layout_in(self, result: Tree) -> Layout:
        """Return the function's layout on the path that has given the operator this tree."""
        aux = cast(Branch, cast(Branch, result).children[1])
        return cast(Layout, cast(Setting, aux.children[0]).value)

    def _arranged(self, operands: Sequence[object]) -> tuple[object, tuple[object, ...], tuple[object, ...]]:
        given = list(map(self._convert, operands)) if self._convert else operands
        seed = {k: np.zeros_like(operands[k]) if at is None else operands[at] for k, at in self._seed.items()}
        active, passive = ({k: given[k] for k in places} for places in (self._active, self._passive))
        return active, (passive,), (seed,) if seed else ()

    @isolated
    def __call__(self, operands: Sequence[object]) -> tuple[list[np.ndarray], Layout]:
        """Return the results and the layout. The first call prepares."""
        leave_caller()
        x, args, seed = self._arranged(operands)
        if not self.is_prepared:
            self.calls._prepare(x, args)
            self._compare_two_calls(x, args, seed)
        _, results, tree = self.calls._run(self.operator, x, args, None, seed)
        layout = self.layout_in(tree)
        picked = [results[k] for k in self.picks(layout) if k < len(results)]
        return list(map(foreign.to_numpy, picked)) if self._convert else picked, layout

    def _compare_two_calls(self, x: object, args: tuple[object, ...], seed: tuple[object, ...]) -> None:
        """Find out whether a function that is not recorded draws random numbers, as dropout does."""
        if self.operator == "value" and (spec := self._latest) and spec.is_native:
            calls = [self.calls._run(self.operator, x, args, None, seed)[1][:-1] for _ in range(2)]
            first, second = ([np.asarray(foreign.to_numpy(a)) for a in results] for results in calls)
            self._is_unsteady = not all_agree(first, second)

    @property
    def is_prepared(self) -> bool:
        return bool(self.calls._specializations)

    @property
    def _latest(self) -> Specialization | None:
        return next(iter(self.calls._specializations), None)

    @property
    def watch(self) -> Watch | None:
        return spec.watch if (spec := self._latest) else None

    @property
    def traces(self) -> TraceCache | None:
        """The paths of the function, if it is recorded."""
        found = spec.engines.get(self.operator) if (spec := self._latest) else None
        return found if isinstance(found, TraceCache) else None

    @property
    def draws(self) -> bool:
        """Whether the function has been seen to draw random numbers."""
        return self._is_unsteady or bool((traces := self.traces) and traces.verify.impure)


class PreparedGradient(Engine):
    """The gradient that `prepare` has compiled already."""

    def __init__(self, function: FlatFunction, order: Order, prepared: Specialization) -> None:
        self.operator, self._order, self._convert = "gradient", order, None
        self._signature = function.signature
        self._active, self.inputs = list(range(function.signature.n_x)), list(range(len(function.forms)))
        self._start(function.request)
        self.calls._specializations, self.calls._first = [prepared], prepared.signature

    def layout_in(self, result: Tree) -> Layout:
        return SCALAR

    def _arranged(self, operands: Sequence[object]) -> tuple[object, tuple[object, ...], tuple[object, ...]]:
        x, *args = self._signature.build(operands)
        return x, tuple(args), ()
