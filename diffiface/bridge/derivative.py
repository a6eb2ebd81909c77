"""The derivatives of a flat function, as operations on arrays that a library can call."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import TypeVar

import numpy as np

from ..errors import DiffifaceError, InputError
from ..ir.core import DType
from ..protocol import Form
from ..runtime.watch import Watch
from .engine import Order
from .engines import Engines
from .function import Layout, OtherLayout

T = TypeVar("T")

CHANGED = (
    "has changed between two uses of the preparation in one computation, so a value or a derivative would "
    "be that of other data. Pass what changes as arrays and floats in args."
)


@dataclass(frozen=True)
class Derivative:
    """The value of a function or one of its derivatives, as `order` says.

    An operand may have a narrower dtype than the function computes in. All operands may have the same number
    of further axes in front, which broadcast, and which the results then have too.
    """

    engines: Engines
    order: Order
    layout: Layout
    #: Those in which the caller gets the function's outputs. A derivative in a leaf has the leaf's own.
    dtypes: tuple[DType, ...]
    #: On the captured data as it was when the function was called.
    captured: Watch

    def __repr__(self) -> str:
        f, (outputs, _, wrt), degree = self.engines.function.request.f, self.order, self.order.degree
        name = ("vjp" if wrt else "jvp") if outputs else "value_and_gradient" if wrt else "value"
        return f"{name}{degree if degree > 1 else ''} of {getattr(f, '__qualname__', type(f).__name__)}"

    @property
    def n_leaves(self) -> int:
        return len(self.engines.function.forms)

    @cached_property
    def operands(self) -> list[Form]:
        """The shape of each operand without a batch, and the dtype in which it is used."""
        leaves, (outputs, directions, wrt) = self.engines.function.forms, self.order
        cotangents = [self.layout.forms[k] for k in outputs] if wrt else []
        return [*leaves, *cotangents, *[leaves[k] for keys in directions for k in keys]]

    def results(self, dtypes: Sequence[DType]) -> list[Form]:
        """Return the shape without a batch and the dtype of each result, for operands of these dtypes."""
        outputs, _, wrt = self.order
        of_outputs = (() if wrt else outputs) if outputs else range(len(self.dtypes))
        forms = [(self.layout.forms[k][0], self.dtypes[k]) for k in of_outputs]
        return forms + [(self.operands[k][0], dtypes[k]) for k in wrt]

    def gradient_in(self, results: Sequence[T]) -> Sequence[T]:
        """Return those of the results that a value has brought along."""
        return () if self.order.outputs else results[len(self.dtypes) :]

    def batch_of(self, shapes: Sequence[Sequence[int]]) -> tuple[int, ...]:
        """Return the axes in front, for operands of these shapes."""
        rank = len(shapes[0]) - len(self.operands[0][0])
        return np.broadcast_shapes(*[tuple(shape[:rank]) for shape in shapes]) if rank else ()

    def at(self, operands: Sequence[np.ndarray]) -> list[np.ndarray]:
        """Return the results for operands without a batch, in the dtypes in which they were computed."""
        given: list[object] = [np.asarray(a, dtype) for a, (_, dtype) in zip(operands, self.operands)]
        for k in self.engines.function.floats:
            given[k] = float(operands[k])
        results, layout = self.engines.run(self.order, given)
        if layout != self.layout:
            raise OtherLayout(layout, self.layout)
        if self.order != Order():
            self.engines.require_pure()
        return results

    def __call__(self, operands: Sequence[np.ndarray]) -> list[np.ndarray]:
        """Return new arrays with the results, for a library that runs each operation as it meets it.

        JAX's caches hold only weakly what can be called, so they do not keep a dropped function's data.
        """
        if self.order.outputs:
            if not self.engines.engine(self.order).is_prepared:
                self.captured.expire()  # since it is about to read everything
            if name := self.captured.changed():
                raise InputError(f"{name} {CHANGED}")
        return self.in_batch(operands)

    def in_batch(self, operands: Sequence[np.ndarray]) -> list[np.ndarray]:
        """Return new arrays with the results, for the captured data as it is now."""
        batch, forms = self.batch_of([a.shape for a in operands]), self.results([a.dtype for a in operands])
        results = [np.empty(batch + shape, dtype) for shape, dtype in forms]
        if batch:
            operands = [np.broadcast_to(a, batch + a.shape[len(batch) :]) for a in operands]
        for index in np.ndindex(batch) if batch else [()]:
            write(self.at([a[index] for a in operands]), results, index)
        return results

    def prepare(self) -> None:
        """Do the slow work ahead of the first call, so that a refusal comes as the error that it is."""
        if self.captured not in self.engines.compiled_for and (name := self.captured.changed()):
            raise InputError(f"{name} {CHANGED}")
        self.engines.compiled_for.add(self.captured)
        point = [np.asarray(leaf) for leaf in self.engines.point]
        seeds = [np.ones(shape, dtype) for shape, dtype in self.operands[len(point) :]]
        engine = self.engines.engine(self.order)
        try:
            if not engine.is_prepared:
                with suppress(OtherLayout):
                    self.at(point + seeds)
        except DiffifaceError:
            raise
        except Exception:  # the function's own, at a point that nobody has asked for
            return
        self.engines.require_pure()


def write(results: Sequence[np.ndarray], targets: Sequence[np.ndarray], index: tuple[int, ...] = ()) -> None:
    """Put results into arrays. What is too large for single precision becomes infinite, as in a library."""
    for result, target in zip(results, targets):
        if result.dtype == target.dtype:
            target[index] = result
        else:
            with np.errstate(over="ignore"):
                target[index] = result
