"""One call of a step that has its own derivative, as a flat routine that a program can call again."""

from __future__ import annotations

import copy
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeAlias, cast

import numpy as np

from .._util.cleanup import isolated
from ..errors import BackendError, InputError, UntraceableError
from ..ir.primitives.external import ExternalRoutine
from ..runtime import anchor, registry
from ..runtime.calls import Calls
from ..runtime.request import Request
from ..runtime.verify import all_agree
from ..trace import as_array, invoke
from ..trace.values import is_traced
from ..trees.pairs import COMPLEX_LEAF, as_pairs, is_complex
from ..trees.tree import Branch, Setting, Tree, branch_of, flatten
from .closures import frozen

Values: TypeAlias = Sequence[Any]

_LEAF = Tree()


def _classify(value: Any, path: str, leaves: list[Any], integers: bool = False) -> Tree:
    if type(value) is np.ndarray:
        value = as_array(value)
    if isinstance(value, dict):  # which may answer for any attribute
        return branch_of(value) or Setting(value)
    if is_complex(value) and not hasattr(value, "nnz"):
        leaves.append(as_pairs(value))
        return COMPLEX_LEAF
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
    elif form is COMPLEX_LEAF:
        yield None if value is None else as_pairs(invoke(np.asarray, value, complex))


def _typed_like(model: Any, value: Any) -> Any:
    """Return what a rule gave as an array or a scalar with the dtype that is due."""
    return value if is_traced(value) else cast(np.ndarray, invoke(np.array, value, np.result_type(model)))[()]


def _zero(like: Any) -> Any:
    return np.zeros_like(like)[()]


def inner(these: Values, those: Values) -> Any:
    """Written so that it holds for the arrays of every library."""
    products = [a * b for a, b in zip(these, those) if "float" in str(b.dtype)]
    return sum(product.sum() if getattr(product, "shape", ()) else product for product in products)


def _by_columns(linear: Callable[[list[Any]], Any], like: Values) -> list[Any]:
    """The gradient of a linear function, from one call for each entry."""
    found = [np.zeros_like(a) for a in like]
    for k, gradient in enumerate(found):
        for index in np.ndindex(gradient.shape) if gradient.dtype.kind == "f" else ():
            unit = [np.zeros_like(a) for a in like]
            unit[k][index] = 1
            gradient[index] = linear([a[()] for a in unit])
    return [gradient[()] for gradient in found]


def _on_tape(operator: str, f: Callable[..., Any], x: object, *seed: object) -> Any:
    calls = Calls(Request(f, registry.backend("tape"), False), (operator,), True, "once")
    return calls._highest(operator, x, (), *seed)


def floats_in(values: Values) -> dict[int, Any]:
    return {k: value for k, value in enumerate(values) if np.result_type(value).kind == "f"}


def filled(found: dict[int, Any], like: Values) -> list[Any]:
    """Derivatives by position, with zeros for the rest."""
    return [np.array(found.get(k, _zero(a)), np.result_type(a))[()] for k, a in enumerate(like)]


class Step(ExternalRoutine):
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

    def arguments(self, inputs: Values, others: Callable[[Any], Any] = copy.copy) -> Any:
        given = dict(zip(self.places, inputs))
        return self.form.build(given[k] if k in given else others(leaf) for k, leaf in enumerate(self.fixed))

    def result(self, outputs: Values) -> Any:
        assert self.output is not None
        return self.output.build(iter(outputs))

    def compute(self, inputs: Values) -> Any:
        return self.function(*self.arguments(list(map(copy.copy, inputs))), **self.options)

    @isolated
    def __call__(self, *inputs: Any) -> list[Any]:
        anchor.CURRENT.set(None)
        leaves, form = numbers_in(self.compute(inputs), integers=True)
        outputs = [np.array(leaf)[()] for leaf in leaves]
        settings = [tree.value for _, tree in form.walk("") if isinstance(tree, Setting)]
        if any(value is not None and type(value) is not str for value in settings):
            kind = next(type(v).__name__ for v in settings if v is not None and type(v) is not str)
            raise UntraceableError(
                f"{self.name} returned a {kind}, which cannot be taken apart into numbers. Let it "
                "return floats and arrays, alone or in tuples, lists, dicts or dataclasses."
            )
        forms = [*[(output.shape, output.dtype) for output in outputs], tuple(settings)]
        if self.output is None:
            self.forms, self.output = forms, form
        elif forms != self.forms:
            raise UntraceableError(f"{self.name} returned another form than before. Make it return one form.")
        return outputs

    def check(self, inputs: Values, outputs: Values, site: Any) -> None:
        """The derivative is taken after the function has returned, so the step must still be the same."""
        if not all_agree(self(*inputs), outputs):
            raise UntraceableError(
                f"{site} calls {self.name}, which gives another result when it is called again with the same "
                "inputs. It draws random numbers or reads something that changes: pass that as an argument."
            )

    def plain(self, inputs: Values, first: Any) -> Any:
        """A call outside a recording. Under finite differences, `first` recalls the first call."""
        return self.compute(inputs)

    def jvp(self, inputs: Values, outputs: Values, tangents: Values) -> Values:
        tangents = [np.asarray(tangent) for tangent in tangents]
        return _by_columns(lambda seeds: inner(self.vjp(inputs, outputs, seeds), tangents), outputs)

    def curvature(
        self, inputs: Values, outputs: Values, seeds: Values, direction: Values, forward: bool
    ) -> Values:
        """Derive the curvature of the JVP rule from that of the VJP rule, which a subclass supplies."""
        tangents = [np.asarray(seed) for seed in seeds]
        return _by_columns(
            lambda w: inner(self.curvature(inputs, outputs, w, direction, False), tangents), outputs
        )

    def refusal(self) -> Exception:
        return UntraceableError(
            f"{self.name} has its own derivative, which can be differentiated only once more. For a third "
            "derivative write that step in plain NumPy, or use backend='finite' for the outer derivative."
        )


class Ruled(Step):
    def __init__(self, jvp: Any, vjp: Any, *step: Any) -> None:
        super().__init__(*step)
        self.rules = frozen(jvp), frozen(vjp)

    def plain(self, inputs: Values, first: Any) -> Any:
        if not first:
            return self.compute(inputs)
        step, start, outputs = first(lambda: (self, list(map(copy.copy, inputs)), self(*inputs)))
        moves = [
            np.subtract(a, b) if active else _zero(b) for a, b, active in zip(inputs, start, self.active)
        ]
        at = start, outputs
        if (held := anchor.CURRENT.get()) and held.order > 1:  # the slope halfway has the curvature right
            middle = [a + move / 2 if np.any(move) else a for a, move in zip(start, moves)]
            at = middle, step(*middle)
        changes = step.jvp(*at, moves) if any(map(np.any, moves)) else map(_zero, outputs)
        return step.result([output + change for output, change in zip(outputs, changes)])

    def _apply(self, rule: Any, inputs: Values, outputs: Values, seeds: Any) -> Any:
        given = self.arguments(list(map(copy.copy, inputs))), self.result(list(map(copy.copy, outputs)))
        return invoke(rule, *given, seeds)

    def _checked(self, rule: str, found: Values, like: Values) -> list[Any]:
        found = list(map(as_array, found))
        for one, other in zip(found, like):
            if one is not None and np.shape(one) != np.shape(other):
                raise InputError(
                    f"The {rule} rule of {self.name} returned shape {np.shape(one)} where {np.shape(other)} "
                    "is due. A cotangent has the shape of its input, and a tangent that of the output."
                )
        return [_zero(b) if a is None else _typed_like(b, a) for a, b in zip(found, like)]

    def jvp(self, inputs: Values, outputs: Values, tangents: Values) -> Values:
        if self.rules[0] is None:
            return super().jvp(inputs, outputs, tangents)
        assert self.output is not None
        found = self._apply(
            self.rules[0], inputs, outputs, self.arguments(list(map(copy.copy, tangents)), _zero)
        )
        return self._checked("jvp", list(_matching(self.output, found)), outputs)

    def vjp(self, inputs: Values, outputs: Values, cotangents: Values) -> Values:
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

    def _transposed(self, inputs: Values, outputs: Values, cotangents: Values) -> list[Any]:
        zeros = list(map(_zero, inputs))
        active = {k: zero for k, zero in enumerate(zeros) if self.active[k]}

        def linear(tangents: dict[int, Any]) -> Any:
            return inner(
                self.jvp(inputs, outputs, [tangents.get(k, z) for k, z in enumerate(zeros)]), cotangents
            )

        try:
            found = Calls(Request(linear, None, False), ("gradient",), True, "once")._highest(
                "gradient", active, ()
            )
        except UntraceableError:  # the rule calls compiled code
            found = dict(
                zip(active, _by_columns(lambda t: linear(dict(zip(active, t))), list(active.values())))
            )
        return [found.get(k, zero) for k, zero in enumerate(zeros)]

    def curvature(
        self, inputs: Values, outputs: Values, seeds: Values, direction: Values, forward: bool
    ) -> Values:
        """The tape differentiates a rule in the inputs and the outputs, and the chain rule joins the two."""
        if forward and self.rules[0] is None:
            return super().curvature(inputs, outputs, seeds, direction, forward)
        n, known = len(inputs), [*inputs, *outputs]
        point = {k: value for k, value in floats_in(known).items() if k >= n or self.active[k]}

        def applied(rule: Any, given: Values, moved: dict[int, Any]) -> dict[int, Any]:
            values = [moved.get(k, value) for k, value in enumerate(known)]
            return floats_in(rule(values[:n], values[n:], given))

        def weighted(moved: dict[int, Any]) -> Any:
            return inner(list(applied(self.jvp, direction, moved).values()), list(floats_in(seeds).values()))

        try:
            if forward or self.rules[1]:
                moves = [*direction, *self.jvp(inputs, outputs, direction)]
                rule = functools.partial(applied, self.jvp if forward else self.vjp, seeds)
                found = _on_tape("jvp", rule, point, {k: moves[k] for k in point})
                return filled(found, outputs if forward else inputs)
            pulled = filled(_on_tape("gradient", weighted, point), known)
        except (UntraceableError, BackendError) as error:
            raise UntraceableError(
                f"A second derivative needs the derivative of the rule of {self.name}, which cannot be "
                "recorded. Write the rule in NumPy, give what it calls a rule too, or use "
                f"di.differentiate_with({self.name}, 'finite'). The cause: {error}"
            ) from error
        return [a + b for a, b in zip(pulled, self.vjp(inputs, outputs, pulled[n:]))]
