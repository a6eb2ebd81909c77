"""An item of the data that is no number, such as a string or a date, in a loop that is being recorded once.

It is one of a few known values, and a traced integer says which. To use it, a hook works the result out for
each of them, and picks from those. A use that no hook sees has the loop unrolled.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from typing import NoReturn, cast

import numpy as np

from .recording import Recording
from .tracer import HANDLERS, Tracer
from .values import lift

_MOST_PAIRS = 10_000
_NEEDED = "needs an item of the data that is not a number, such as a string, for more than a comparison"


class Label:
    __slots__ = ("choices", "code")

    def __init__(self, choices: Sequence[object], code: Tracer) -> None:
        self.choices, self.code = choices, code

    @classmethod
    def of(cls, items: Sequence[object], index: Tracer) -> Label:
        """Return `items[index]`. Equal strings count as one choice."""
        keys = [(type(item), item) if isinstance(item, str) else id(item) for item in items]
        choices = dict(zip(keys, items))
        codes = dict(zip(choices, itertools.count()))
        return cls(list(choices.values()), lift(index.recording, np.array([codes[k] for k in keys]))[index])

    def unroll(self, *args: object, **options: object) -> NoReturn:
        self.code.recording.abandon(_NEEDED)

    __bool__ = __call__ = __eq__ = __format__ = __getattr__ = __hash__ = __repr__ = unroll
    __array__ = __contains__ = __getitem__ = __iter__ = __len__ = __lt__ = __gt__ = unroll


def tabulated(
    function: Callable[..., object], arguments: Sequence[Sequence[object]], index: Tracer
) -> object:
    """Return `function(*arguments[index])`. A guard sees to the arguments at which that raises."""
    recording: Recording = index.recording
    results: dict[int, object] = {}
    for k, given in enumerate(arguments):
        try:
            results[k] = function(*given)
        except (AttributeError, LookupError, TypeError, ValueError):
            if k == len(arguments) - 1 and not results:
                raise
    if len(results) < len(arguments):
        recording.guard(lift(recording, np.isin(range(len(arguments)), list(results)))[index].node)
    other = next(iter(results.values()))
    return HANDLERS["item_at"](recording, [results.get(k, other) for k in range(len(arguments))], index)


def mapped(function: Callable[..., object], *operands: object) -> object:
    """Apply a function that has no effect to operands of which some are labels."""
    labels = [operand for operand in operands if type(operand) is Label]
    code, count = cast(int, labels[0].code), len(labels[0].choices)
    for label in labels[1:]:
        code, count = code * len(label.choices) + cast(int, label.code), count * len(label.choices)
    is_costly = count > _MOST_PAIRS and len(labels) > 1
    if is_costly or any(type(operand) is Tracer for operand in operands):
        labels[0].unroll()
    choices = [operand.choices if type(operand) is Label else [operand] for operand in operands]
    return tabulated(function, list(itertools.product(*choices)), cast(Tracer, code))
