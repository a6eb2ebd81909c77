"""One call of a step that has its own derivative, as a flat routine that a program can call again."""

from __future__ import annotations

import copy
import dis
import functools
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from types import CellType, CodeType, FunctionType
from typing import Any

import numpy as np

from . import anchor
from .case import Request
from .errors import InputError, UntraceableError
from .ir.external import Routine
from .prep import Prep
from .protocol import Backend
from .record.callers import Owner, owner_of
from .record.values import holds_tracers, is_traced, lift_all
from .record.verify import all_agree
from .trees import Branch, Setting, Tree, branch_of, flatten

_LEAF = Tree()


def _classify(value: Any, path: str, leaves: list[Any], integers: bool = False) -> Tree:
    if type(value) is np.ndarray and holds_tracers(value):
        (value,) = lift_all(value)
    numeric = getattr(getattr(value, "dtype", None), "kind", "f") in "biuf" and not hasattr(value, "nnz")
    array = numeric and hasattr(value, "dtype") and hasattr(value, "shape") and not isinstance(value, type)
    if array or isinstance(value, float) or (integers and isinstance(value, int)):
        leaves.append(value)
        return _LEAF
    return branch_of(value) or Setting(value)


def numbers_in(value: Any, integers: bool = False) -> tuple[list[Any], Tree]:
    """The arrays and floats in a nest, and its form."""
    leaves: list[Any] = []
    return leaves, flatten(value, "the value", functools.partial(_classify, integers=integers), leaves)


def _matching(form: Tree, value: Any) -> Iterator[Any]:
    """What `value` has where the form has a leaf. `None` stands for all below it."""
    if isinstance(form, Branch):
        for key, child in zip(form.keys, form.children):
            yield from _matching(child, None if value is None else form.child(value, key))
    elif form is _LEAF:
        yield value


def _zero(like: Any) -> Any:
    return np.zeros_like(like)[()]


def _inner(these: Sequence[Any], those: Sequence[Any]) -> Any:
    """Written so that it holds for the arrays of every library."""
    products = [a * b for a, b in zip(these, those) if "float" in str(b.dtype)]
    return sum(product.sum() if getattr(product, "shape", ()) else product for product in products)


def _by_columns(linear: Callable[[list[Any]], Any], like: Sequence[Any]) -> list[Any]:
    """The gradient of a linear function, from one call for each entry."""
    found = [np.zeros_like(a) for a in like]
    for k, gradient in enumerate(found):
        for index in np.ndindex(gradient.shape) if gradient.dtype.kind == "f" else ():
            unit = [np.zeros_like(a) for a in like]
            unit[k][index] = 1
            gradient[index] = linear([a[()] for a in unit])
    return [gradient[()] for gradient in found]


@functools.lru_cache(256)
def _rebound(code: CodeType) -> set[str]:
    """The variables that this code, or code inside it, assigns to in a closure."""
    own = {step.argval for step in dis.get_instructions(code) if step.opname == "STORE_DEREF"}
    return own.union(*[_rebound(inner) for inner in code.co_consts if type(inner) is CodeType])


def frozen(value: Any, copies: dict[int, Any] | None = None) -> Any:
    """A function with its closure as it is now. A step is called again when a loop variable has moved on."""
    if is_traced(value) and value.recording.open and not value.active:
        return value.plain("")
    if type(value) is not FunctionType or not value.__closure__:
        return value
    if owner_of(value.__globals__) is Owner.COMPILED:
        return value
    copies = {} if copies is None else copies
    if id(value) not in copies:
        shared = _rebound(value.__code__)
        cells = [
            cell if name in shared else CellType()
            for name, cell in zip(value.__code__.co_freevars, value.__closure__)
        ]
        made = FunctionType(value.__code__, value.__globals__, None, value.__defaults__, tuple(cells))
        made.__kwdefaults__, made.__dict__ = value.__kwdefaults__, value.__dict__
        copies[id(value)] = made
        for new, old in zip(cells, value.__closure__):
            if new is not old:
                with suppress(ValueError):  # an empty cell
                    new.cell_contents = frozen(old.cell_contents, copies)
    return copies[id(value)]


class Step(Routine):
    """Its inputs are the leaves that are traced, or in a plain call all. It keeps copies of the others."""

    def __init__(
        self, name: str, function: Any, form: Tree, leaves: list[Any], options: dict[str, Any]
    ) -> None:
        self.name, self.function, self.form, self.options = name, frozen(function), form, options
        traced = [k for k, leaf in enumerate(leaves) if is_traced(leaf)]
        self.places = traced or list(range(len(leaves)))
        self.active = [
            leaves[k].active if traced else np.result_type(leaves[k]).kind == "f" for k in self.places
        ]
        self.fixed = [None if k in self.places else copy.copy(leaf) for k, leaf in enumerate(leaves)]
        self.output: Tree | None = None
        self.forms: list[tuple[Any, ...]] = []

    def arguments(self, inputs: Sequence[Any], others: Callable[[Any], Any] = copy.copy) -> Any:
        given = dict(zip(self.places, inputs))
        return self.form.build(given[k] if k in given else others(leaf) for k, leaf in enumerate(self.fixed))

    def result(self, outputs: Sequence[Any]) -> Any:
        assert self.output is not None
        return self.output.build(iter(outputs))

    def compute(self, inputs: Sequence[Any]) -> Any:
        return self.function(*self.arguments(list(map(copy.copy, inputs))), **self.options)

    def __call__(self, *inputs: Any) -> list[Any]:
        token = anchor.CURRENT.set(None)
        try:
            leaves, form = numbers_in(self.compute(inputs), integers=True)
        finally:
            anchor.CURRENT.reset(token)
        outputs = [np.array(leaf)[()] for leaf in leaves]
        settings = [tree.value for _, tree in form.walk("") if isinstance(tree, Setting)]
        if any(value is not None and type(value) is not str for value in settings):
            kind = next(type(v).__name__ for v in settings if v is not None and type(v) is not str)
            raise UntraceableError(
                f"{self.name} returned a {kind}, which cannot be taken apart into real numbers. Let it "
                "return floats and arrays, alone or in tuples, lists, dicts or dataclasses."
            )
        forms = [*[(output.shape, output.dtype) for output in outputs], tuple(settings)]
        if self.output is None:
            self.output, self.forms = form, forms
        elif forms != self.forms:
            raise UntraceableError(f"{self.name} returned another form than before. Make it return one form.")
        return outputs

    def check(self, inputs: Sequence[Any], outputs: Sequence[Any], site: Any) -> None:
        """The derivative is taken after the function has returned, so the step must still be the same."""
        if not all_agree(self(*inputs), outputs):
            raise UntraceableError(
                f"{site} calls {self.name}, which gives another result when it is called again with the same "
                "inputs. It draws random numbers or reads something that changes: pass that as an argument."
            )

    def plain(self, inputs: Sequence[Any], first: Any) -> Any:
        """A call outside a recording. Under finite differences, `first` recalls the first call."""
        return self.compute(inputs)

    def jvp(self, inputs: Sequence[Any], outputs: Sequence[Any], tangents: Sequence[Any]) -> Sequence[Any]:
        tangents = [np.asarray(tangent) for tangent in tangents]
        return _by_columns(lambda seeds: _inner(self.vjp(inputs, outputs, seeds), tangents), outputs)


class Ruled(Step):
    def __init__(self, jvp: Any, vjp: Any, *step: Any) -> None:
        super().__init__(*step)
        self.rules = frozen(jvp), frozen(vjp)

    def plain(self, inputs: Sequence[Any], first: Any) -> Any:
        if not first:
            return self.compute(inputs)
        step, start, outputs = first(lambda: (self, list(map(copy.copy, inputs)), self(*inputs)))
        moves = [
            np.subtract(a, b) if active else _zero(b) for a, b, active in zip(inputs, start, self.active)
        ]
        changes = step.jvp(start, outputs, moves) if any(map(np.any, moves)) else map(_zero, outputs)
        return step.result([output + change for output, change in zip(outputs, changes)])

    def _apply(self, rule: Any, inputs: Sequence[Any], outputs: Sequence[Any], seeds: Any) -> Any:
        return rule(
            self.arguments(list(map(copy.copy, inputs))), self.result(list(map(copy.copy, outputs))), seeds
        )

    def _checked(self, rule: str, found: Sequence[Any], like: Sequence[Any]) -> list[Any]:
        for one, other in zip(found, like):
            if one is not None and np.shape(one) != np.shape(other):
                raise InputError(
                    f"The {rule} rule of {self.name} returned shape {np.shape(one)} where {np.shape(other)} "
                    "is due. A cotangent has the shape of its input, and a tangent that of the output."
                )
        return [
            _zero(b) if a is None else a if is_traced(a) else np.array(a, np.result_type(b))[()]
            for a, b in zip(found, like)
        ]

    def jvp(self, inputs: Sequence[Any], outputs: Sequence[Any], tangents: Sequence[Any]) -> Sequence[Any]:
        if self.rules[0] is None:
            return super().jvp(inputs, outputs, tangents)
        assert self.output is not None
        found = self._apply(
            self.rules[0], inputs, outputs, self.arguments(list(map(copy.copy, tangents)), _zero)
        )
        return self._checked("jvp", list(_matching(self.output, found)), outputs)

    def vjp(self, inputs: Sequence[Any], outputs: Sequence[Any], cotangents: Sequence[Any]) -> Sequence[Any]:
        if self.rules[1] is None:
            return self._transposed(inputs, outputs, cotangents)
        found = self._apply(self.rules[1], inputs, outputs, self.result(list(map(copy.copy, cotangents))))
        assert isinstance(self.form, Branch)
        if not isinstance(found, tuple | list) or len(found) != len(self.form.keys):
            raise InputError(
                f"The vjp rule of {self.name} must return a tuple with one cotangent for each of its "
                f"{len(self.form.keys)} positional inputs, such as (cotangent,). Use None for zero."
            )
        pulled = list(_matching(self.form, found))
        return self._checked(
            "vjp", [pulled[k] if a else None for k, a in zip(self.places, self.active)], inputs
        )

    def _transposed(
        self, inputs: Sequence[Any], outputs: Sequence[Any], cotangents: Sequence[Any]
    ) -> list[Any]:
        zeros = list(map(_zero, inputs))
        active = {k: zero for k, zero in enumerate(zeros) if self.active[k]}

        def linear(tangents: dict[int, Any]) -> Any:
            return _inner(
                self.jvp(inputs, outputs, [tangents.get(k, z) for k, z in enumerate(zeros)]), cotangents
            )

        try:
            found = Prep(Request(linear, None, False), ("gradient",), True, "once").gradient(active)
        except UntraceableError:  # the rule calls compiled code
            found = dict(
                zip(active, _by_columns(lambda t: linear(dict(zip(active, t))), list(active.values())))
            )
        return [found.get(k, zero) for k, zero in enumerate(zeros)]


class Handed(Step):
    """Its VJP is the gradient of the inner product of its result with the cotangent."""

    def __init__(self, backend: Backend, *step: Any) -> None:
        super().__init__(*step)
        # Arrays that were not traced go through args too, so that the backend converts them for the step.
        self.others = [leaf for leaf in self.fixed if leaf is not None]
        self.backend, self.direct = backend, not backend.wraps_library
        self.value: Prep[Any] = Prep(Request(self._call, backend, False), ("value",), False, "lazy")
        self.pull: Prep[Any] = Prep(Request(self._weighted, backend, False), ("gradient",), False, "lazy")

    def _split(self, inputs: Sequence[Any]) -> tuple[dict[int, Any], dict[int, Any], list[Any]]:
        x = {k: value for k, value in enumerate(inputs) if self.active[k]}
        rest = {k: value for k, value in enumerate(inputs) if k not in x}
        return x or {-1: np.float64(0)}, rest, self.others  # x may not be empty

    def _call(self, x: dict[int, Any], rest: dict[int, Any], others: list[Any]) -> Any:
        given, remaining = {**x, **rest}, iter(others)
        inputs = self.arguments([given[k] for k in range(len(self.places))], lambda _: next(remaining))
        return self.function(*inputs, **self.options)

    def _weighted(self, x: Any, rest: Any, others: Any, cotangents: list[Any]) -> Any:
        return _inner(numbers_in(self._call(x, rest, others), integers=True)[0], cotangents)

    def plain(self, inputs: Sequence[Any], first: Any) -> Any:
        """This step is never called again, so nothing is worth compiling."""
        self.value = Prep(Request(self._call, self.backend, False), ("value",), False, "once")
        return self.compute(inputs)

    def compute(self, inputs: Sequence[Any]) -> Any:
        return super().compute(inputs) if self.direct else self.value.value(*self._split(inputs))

    def vjp(self, inputs: Sequence[Any], outputs: Sequence[Any], cotangents: Sequence[Any]) -> Sequence[Any]:
        found = self.pull.gradient(*self._split(inputs), list(cotangents))
        return [found[k] if k in found else _zero(value) for k, value in enumerate(inputs)]
