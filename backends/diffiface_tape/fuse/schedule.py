"""Putting each store into the earliest kernel that has its shape and comes after what it reads."""

from __future__ import annotations

from diffiface.ir.core import Node, Shape

from ..kernels import Buffer, Call, Expr, Kernel, Repeat, Step, Store, reachable

_MOST_STORES = 16  # in a loop, where each is a stream through memory or a set of accumulators
_MOST_SCALAR_STORES = 200  # LLVM's time grows faster than the length of a block
_SEARCHED = 64
_DEEPEST = 100  # beyond which a value goes through memory, since writing its code recurses


def _alike(a: Shape, b: Shape) -> bool:
    """Equal, or long and nearly so, as `x[1:]` and `x` are. One pass then serves both."""
    return len(a) == len(b) and all(abs(m - n) <= min(m, n) // 64 for m, n in zip(a, b))


class Schedule:
    def __init__(self) -> None:
        self.steps: list[Step] = []
        self.written: dict[Buffer, int] = {}  # the last step that writes each
        self.node: Node | None = None  # what the next stores compute
        self._depths: dict[tuple[Expr, Kernel], int] = {}

    def call(self, call: Call | Repeat) -> None:
        self.written.update(dict.fromkeys(call.writes(), len(self.steps)))
        self.steps.append(call)

    def _earliest(self, store: Store) -> int:
        scalar = not store.extent  # stores without loops run in order, so they see each other's results
        earliest = self.written.get(store.target.buffer, -1) + (not scalar) if store.updates else 0
        for expr in reachable(store.roots):
            view = expr.view
            if view and view.buffer in self.written:
                position = self.written[view.buffer]
                step = self.steps[position]
                at_hand = isinstance(step, Kernel) and expr.op == "load" and view in step.computed
                earliest = max(earliest, position + (not (scalar or at_hand)))
        return earliest

    def _depth(self, expr: Expr, kernel: Kernel) -> int:
        """Return how deep an expression is, together with those that its kernel computes for it."""
        if (expr, kernel) not in self._depths:
            inner = kernel.computed.get(expr.data) if expr.op == "load" else None
            parts = [inner] if inner else expr.args
            self._depths[expr, kernel] = 1 + max([self._depth(part, kernel) for part in parts], default=0)
        return self._depths[expr, kernel]

    def add(self, store: Store, *, whole_value: bool = False, alone: bool = False) -> None:
        """With `whole_value`, the store is the only one to write its buffer, entry for entry."""
        most = _MOST_STORES if store.extent else _MOST_SCALAR_STORES
        first = len(self.steps) if alone else max(self._earliest(store), len(self.steps) - _SEARCHED, 0)
        for position in range(first, len(self.steps)):
            kernel = self.steps[position]
            fits = isinstance(kernel, Kernel) and not kernel.closed and len(kernel.stores) < most
            if fits and isinstance(kernel, Kernel) and _alike(kernel.shape, store.extent):
                kernel.shape = tuple(map(max, kernel.shape, store.extent))
                break
        else:
            position, kernel = len(self.steps), Kernel(store.extent, closed=alone)
            self.steps.append(kernel)
        kernel.stores.append(store)
        store.node = self.node
        if whole_value and self._depth(store.value, kernel) <= _DEEPEST:
            kernel.computed[store.target] = store.value
        buffer = store.target.buffer
        self.written[buffer] = max(position, self.written.get(buffer, 0))

    def finish(self, outputs: set[Buffer]) -> list[Step]:
        """The steps, without the stores that nothing reads from memory."""
        needed, steps = set(outputs), []
        for step in reversed(self.steps):
            if isinstance(step, Kernel):
                stores, count = step.stores, -1
                while count != len(needed):  # a store without loops may read what its own kernel wrote
                    count = len(needed)
                    step.stores = [store for store in stores if store.target.buffer in needed]
                    needed.update(step.reads())
            if not needed.isdisjoint(step.writes()):
                needed.update(step.reads())
                steps.append(step)
        return steps[::-1]
