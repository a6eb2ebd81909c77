"""`np.einsum`, as a sequence of products of two arrays."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from ..._util.libraries import np
from ...trace.dispatch import implements
from ...trace.recording import Unsupported
from ...trace.values import lift_all, static


class _Term(NamedTuple):
    """An array and a label for each axis. The axes of an ellipsis count back from -1, so that they align."""

    array: Any
    labels: list[int]

    def arranged(self, *groups: Sequence[int]) -> Any:
        """With one axis for each group of labels."""
        sizes = dict(zip(self.labels, self.array.shape))
        order = [self.labels.index(label) for group in groups for label in group if label in sizes]
        shape = [math.prod(sizes.get(label, 1) for label in group) for group in groups]
        return np.transpose(self.array, order).reshape(shape)

    def summed(self, needed: set[int]) -> _Term:
        axes = tuple(k for k, label in enumerate(self.labels) if label not in needed)
        return _Term(np.sum(self.array, axes), [k for k in self.labels if k in needed]) if axes else self


def _letters(text: str) -> list[Any]:
    return [... if letter == "." else ord(letter) for letter in text.replace("...", ".")]


def _parse(operands: Sequence[Any]) -> tuple[Sequence[Any], list[Any], Any]:
    """The arrays, the subscripts of each, and those of the result if they are given."""
    if isinstance(operands[0], str | bytes):
        text = operands[0] if isinstance(operands[0], str) else operands[0].decode()
        inputs, arrow, output = text.replace(" ", "").partition("->")
        return (
            operands[1:],
            [_letters(part) for part in inputs.split(",")],
            _letters(output) if arrow else None,
        )
    return operands[:-1:2], list(static(operands[1::2])), static(operands[-1]) if len(operands) % 2 else None


def _labels(subscripts: Sequence[Any], hidden: int) -> list[int]:
    return [k for entry in subscripts for k in (range(-hidden, 0) if entry is ... else [int(entry)])]


def _term(array: Any, labels: list[int]) -> _Term:
    """Without repeated labels, and without the axes of length one, which broadcast."""
    for label in sorted(set(labels)):
        while labels.count(label) > 1:
            first, second = [k for k, other in enumerate(labels) if other == label][:2]
            array = np.diagonal(array, 0, first, second)
            labels = [other for k, other in enumerate(labels) if k not in (first, second)] + [label]
    kept = {label: n for label, n in zip(labels, array.shape) if n != 1}
    return _Term(array.reshape(list(kept.values())), list(kept))


def _contract(a: _Term, b: _Term, needed: set[int], sizes: dict[int, int]) -> _Term:
    batch = [k for k in a.labels if k in b.labels and k in needed]
    inner = [k for k in a.labels if k in b.labels and k not in needed]
    rows, columns = [k for k in a.labels if k not in b.labels], [k for k in b.labels if k not in a.labels]
    labels = batch + rows + columns
    if inner and (rows or columns):
        stack = [batch] if batch else []
        product = a.arranged(*stack, rows, inner) @ b.arranged(*stack, inner, columns)
        return _Term(product.reshape([sizes[k] for k in labels]), labels)
    axes = [[k] for k in labels + inner]
    return _Term(a.arranged(*axes) * b.arranged(*axes), labels + inner).summed(needed)


@implements(np.einsum)
def einsum(
    *operands: Any, optimize: Any = False, dtype: Any = None, order: Any = "K", casting: Any = "safe"
) -> Any:
    arrays, inputs, output = _parse(operands)
    arrays = lift_all(*arrays)
    dtype = np.result_type(*[a.dtype for a in arrays]) if dtype is None else np.dtype(dtype)
    if dtype.kind not in "fc":
        raise Unsupported("integers")
    labels = [_labels(given, a.ndim - len(given) + 1) for a, given in zip(arrays, inputs)]
    every = [label for own in labels for label in own]
    if output is None:
        output = [..., *sorted(label for label in every if label >= 0 and every.count(label) == 1)]
    output = _labels(output, -min([0, *every]))
    terms = [_term(a.astype(dtype, copy=False), own) for a, own in zip(arrays, labels)]
    sizes = {label: n for term in terms for label, n in zip(term.labels, term.array.shape)}

    def needed(*without: int) -> set[int]:
        return set(output).union(*[term.labels for k, term in enumerate(terms) if k not in without])

    def cost(pair: tuple[int, int]) -> tuple[bool, int]:
        a, b = (set(terms[k].labels) for k in pair)
        return a.isdisjoint(b) and bool(a and b), math.prod(sizes[k] for k in (a | b) & needed(*pair))

    terms = [term.summed(needed(k)) for k, term in enumerate(terms)]
    while len(terms) > 1:
        i, j = min(itertools.combinations(range(len(terms)), 2), key=cost)
        terms[i] = _contract(terms[i], terms[j], needed(i, j), sizes)
        del terms[j]
    return terms[0].arranged(*[[label] for label in output])
