"""Every operator of a backend that wraps a library, from that library's forward and reverse mode."""

from __future__ import annotations

import copy
import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Concatenate, ParamSpec, Self, TypeAlias, TypeVar, cast

import numpy as np

from .._util.cleanup import isolated
from ..errors import BackendError
from ..ir.core import Program
from ..protocol import Function, Product, Run
from ..protocol.fallbacks import joined, sides, size_of, split
from ..trees import foreign
from .deriving import DerivingBackend
from .lowering import LibraryBackend

P = ParamSpec("P")
B = TypeVar("B", bound="DifferentiatingBackend")

Arrays: TypeAlias = Sequence[Any]
#: A function of x alone, on the library's arrays. With it goes `n`, the number of differentiated outputs.
Flat: TypeAlias = Callable[..., Arrays]
#: `(seeds, batched=False, again=False) -> products`. With `again` they will be differentiated in their turn.
Linear: TypeAlias = Callable[..., Arrays]
#: `(calculus, f, x, n, seeds) -> (*derivatives, *outputs)`
Operator: TypeAlias = Callable[..., Arrays]


class UnsupportedError(BackendError):
    """The function does not allow this way to the derivative. There may be another."""

    def __init__(self, library: str, cause: object) -> None:
        super().__init__(
            f"{library} cannot take this derivative of the function ({str(cause).splitlines()[0].rstrip('.')}"
            "). Give that step the missing rule, write it in ordinary operations, or use backend='finite'."
        )


@dataclass(frozen=True)
class Calculus:
    """A library's transformations. A subclass supplies what is missing."""

    native: bool
    #: Whether the results will be differentiated in their turn.
    again: bool

    @property
    def inner(self) -> Self:
        return replace(self, again=True)

    def pullback(self, f: Flat, x: Arrays, n: int) -> tuple[Linear, Arrays]:
        """Reverse mode: the map from cotangents of y to those of x, and the outputs."""
        raise NotImplementedError

    def jvp(self, f: Flat, x: Arrays, n: int, tangents: Arrays) -> Arrays:
        """Forward mode: the tangents of y, then the outputs."""
        raise NotImplementedError

    def ones(self, like: Any) -> Any:
        raise NotImplementedError

    def stack(self, rows: Arrays) -> Any:
        raise NotImplementedError

    def each(self, single: Callable[[Arrays], Arrays], seeds: Arrays, n: int) -> Arrays:
        """`single` along the first axis of the seeds. Only its first `n` results depend on them."""
        found = [single(row) for row in zip(*seeds)]
        return *[self.stack([results[k] for results in found]) for k in range(n)], *found[0][n:]

    def linear(self, single: Callable[[Arrays, bool], Arrays], n: int) -> Linear:
        """Extend `single(seeds, again)` to batches of seeds.

        The result does not call itself, since that reference cycle would keep the graph alive.
        """

        def linear(seeds: Arrays, batched: bool = False, again: bool = False) -> Arrays:
            return self.each(lambda row: single(row, again), seeds, n) if batched else single(seeds, again)

        return linear

    def transposed(self, pull: Linear, ys: Arrays, n_x: int) -> Linear:
        """A pullback is linear, so its own pullback, at any point, is forward mode."""
        return self.pullback(lambda *seeds: pull(seeds, again=True), list(map(self.ones, ys)), n_x)[0]


def value(on: Calculus, f: Flat, x: Arrays, n: int, seeds: Arrays) -> Arrays:
    return f(*x)


def gradient(on: Calculus, f: Flat, x: Arrays, n: int, seeds: Arrays = ()) -> Arrays:
    pull, outputs = on.pullback(f, x, 1)
    return *pull([on.ones(outputs[0])], again=on.again), *outputs


def reverse(on: Calculus, f: Flat, x: Arrays, n: int, seeds: Arrays, batched: bool = False) -> Arrays:
    pull, outputs = on.pullback(f, x, n)
    return *pull(seeds, batched, on.again), *outputs


def forward(on: Calculus, f: Flat, x: Arrays, n: int, seeds: Arrays, batched: bool = False) -> Arrays:
    single = functools.partial(on.jvp, f, x, n)
    return on.each(single, seeds, n) if batched else single(seeds)


def reverse_twice(on: Calculus, f: Flat, x: Arrays, n: int, seeds: Arrays, batched: bool = False) -> Arrays:
    """Compute what `forward` does by transposing the pullback, for where forward mode is missing or slow."""
    pull, outputs = on.pullback(f, x, n)
    return *on.transposed(pull, outputs[:n], len(x))(seeds, batched, on.again), *outputs


def gradient_of(on: Calculus, f: Flat) -> Flat:
    return lambda *x: gradient(on.inner, f, x, 1)


def _over_reverse(mode: Operator, on: Calculus, f: Flat, x: Arrays, n: int, *seeds: Any) -> Arrays:
    """The Hessian is symmetric, so either mode multiplies by it."""
    return mode(on, gradient_of(on, f), x, len(x), *seeds)


def _second(mode: Operator, on: Calculus, f: Flat, x: Arrays, n: int, seeds: Arrays) -> Arrays:
    ones = list(map(on.ones, x))
    return mode(on, lambda *x: mode(on.inner, f, x, n, ones), x, n, ones)


def _in_batches(operator: Operator) -> Operator:
    return lambda *given: operator(*given, True)


def _either(ways: Sequence[Callable[[], Run]]) -> Run:
    """The first way that the function allows. Each is made when it is first needed."""
    made, start = [functools.cache(way) for way in ways], 0
    made[0]()

    def run(*values: Any) -> Arrays:
        nonlocal start
        refusals = []
        for k in [*range(start, len(made)), *range(start)]:
            try:
                found: Arrays = made[k]()(*values)
            except UnsupportedError as refusal:
                refusals.append(refusal)
            else:
                start = k
                return found
        raise refusals[0]

    return run


def _by_entries(other: Run, function: Function, product: Product, batched: bool) -> Run:
    """One mode from the other, with a call for each entry of the result, whatever the number of seeds."""
    n, units = len(function.examples), sides(function, product)[1]

    def run(*values: Any) -> Arrays:
        seeds, size = [foreign.to_numpy(seed) for seed in values[n:]], size_of(units)
        weights = joined(seeds, len(seeds[0]) if batched else 1, float)
        flat = np.zeros((len(weights), size))
        for k in range(max(size, 1)):
            found = other(*values[:n], *split(np.arange(size) == k, units))
            line = joined([foreign.to_numpy(part) for part in found[: len(seeds)]], 1, float)
            with np.errstate(all="ignore"):
                flat[:, k : k + 1] = np.sum(weights * line, 1, keepdims=True, where=weights != 0)
        products = split(flat if batched else flat[0], units)
        if library := foreign.library_of(found[0]):
            products = list(map(foreign.converter(library, found[0].device), products))
        return *products, *found[len(seeds) :]

    return isolated(run)


class _Evaluating(DerivingBackend):
    """Has a library compute the derivatives that the core has derived."""

    def __init__(self, library: DifferentiatingBackend) -> None:
        self.library, self.memory = library, library.memory

    def compiled(self, program: Program, reused: bool) -> Run:
        examples = [np.broadcast_to(x.dtype.type(0), x.shape) for x in program.inputs]
        return self.library.run(Function(examples, 0, 0, reused, program, derived=True), value)


def _or_derived(
    method: Callable[Concatenate[B, Function, P], Run],
) -> Callable[Concatenate[B, Function, P], Run]:
    """Leave an operator to the core's rules where the library does not differentiate the function."""

    @functools.wraps(method)
    def choose(backend: B, function: Function, /, *args: P.args, **options: P.kwargs) -> Run:
        if backend.differentiates(function):
            return method(backend, function, *args, **options)
        return cast(Run, getattr(_Evaluating(backend), method.__name__)(function, *args, **options))

    return choose


class DifferentiatingBackend(LibraryBackend):
    """A subclass supplies `run`, `linearized` and `forward_modes`."""

    #: The mode that differentiates the gradient.
    over_reverse: tuple[Operator, ...] = (reverse,)

    def run(self, function: Function, operator: Operator) -> Run:
        """`(*inputs, *seeds) -> what the operator gives`, with the conversions that the protocol asks for."""
        raise NotImplementedError

    def forward_modes(self, function: Function, batched: bool) -> Sequence[Operator]:
        """Of `forward` and `reverse_twice`, those worth trying, in order."""
        raise NotImplementedError

    def linearized(self, function: Function, of_gradient: bool) -> Run:
        """`linearize`, but it may keep its inputs, and its products may raise `UnsupportedError`."""
        raise NotImplementedError

    @_or_derived
    def value(self, function: Function) -> Run:
        return self.run(function, value)

    @_or_derived
    def gradient(self, function: Function) -> Run:
        return self.run(function, gradient)

    @_or_derived
    def jvp(self, function: Function) -> Run:
        return self._product(function, "jvp", False)

    @_or_derived
    def vjp(self, function: Function) -> Run:
        return self._product(function, "vjp", False)

    @_or_derived
    def hvp(self, function: Function) -> Run:
        return self._product(function, "hvp", False)

    def batched(self, function: Function, product: Product, count: int) -> Run:
        return self._product(function, product, True)

    @_or_derived
    def block(self, function: Function, product: Product, count: int, as_columns: bool) -> Run:
        return super().block(function, product, count, as_columns)

    @_or_derived
    def second(self, function: Function) -> Run:
        modes = [functools.partial(_second, mode) for mode in self.forward_modes(function, False)]
        return _either([functools.partial(self.run, function, mode) for mode in modes])

    def _product(self, function: Function, product: Product, batched: bool) -> Run:
        modes: Sequence[Operator] = [reverse]
        if product == "jvp":
            modes = self.forward_modes(function, batched)
        elif product == "hvp":
            modes = [functools.partial(_over_reverse, mode) for mode in self.over_reverse]
        ways: list[Callable[[], Run]] = [
            functools.partial(self.run, function, _in_batches(mode) if batched else mode) for mode in modes
        ]
        if product != "hvp" and function.call and not function.nested:
            other = reverse if product == "jvp" else forward
            ways.append(lambda: _by_entries(self.run(function, other), function, product, batched))
        return _either(ways)

    @_or_derived
    def linearize(self, function: Function, of_gradient: bool) -> Run:
        shared = self.linearized(function, of_gradient)
        unshared = functools.cache(lambda product: self._product(function, product, True))

        def run(*given: Any) -> Arrays:
            inputs = [a.detach().clone() if hasattr(a, "clone") else copy.copy(a) for a in given]
            push, pull, *outputs = shared(*inputs)

            def either(first: Run, product: Product) -> Run:
                def from_the_start(*seeds: Any) -> Arrays:
                    found = unshared(product)(*inputs, *seeds)[: len(sides(function, product)[1])]
                    return [np.array(foreign.to_numpy(part)) for part in found]

                return _either([lambda: first, lambda: from_the_start])

            if of_gradient:
                return push, push, *outputs
            return either(push, "jvp"), either(pull, "vjp"), *outputs

        return run


def keeping(of_gradient: bool) -> Operator:
    """`(push, pull, *outputs)` on the library's arrays, for a library that keeps a graph of its run."""

    def operator(on: Calculus, f: Flat, x: Arrays, n: int, seeds: Arrays) -> Arrays:
        if of_gradient:
            multiply, outputs = on.pullback(gradient_of(on, f), x, len(x))
            return multiply, multiply, *outputs[len(x) :]
        pull, outputs = on.pullback(f, x, n)
        push = functools.cache(lambda: on.transposed(pull, outputs[:n], len(x)))
        return lambda *given: push()(*given), pull, *outputs

    return operator
