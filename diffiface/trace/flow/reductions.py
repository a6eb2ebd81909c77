"""`sum`, `min`, `max`, `any`, `all`, `in` and `bisect` as Python, which the recorder follows as the user's.

So their comparisons are merged, and their loops are recorded once.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np

from ..callers import adapter

#: Anything that the function adds or compares.
Item: TypeAlias = float


@adapter
def total(items: Iterable[Item], start: Item) -> Item:
    for item in items:
        start = start + item
    return start


@adapter
def extreme(items: Iterable[Item], is_least: bool, key: Callable[[Item], Item] | None) -> tuple[Item, ...]:
    """Return the first of the least or of the greatest items, in a tuple that is empty if there are none."""
    best: tuple[Item, ...] = ()
    record = 0.0
    for item in items:
        score = item if key is None else key(item)
        if not best or (score < record if is_least else score > record):
            best, record = (item,), score
    return best


@adapter
def finds(items: Iterable[Item], truth: bool) -> bool:
    """Tell whether an item has this truth."""
    for item in items:  # noqa: SIM110, since `any` is what this stands for
        if bool(item) == truth:
            return True
    return False


@adapter
def contains(items: Iterable[Item], value: Item) -> bool:
    found = False
    for item in items:
        found = found | bool(item == value)
    return found


@adapter
def place(items: Sequence[Item], value: Item, is_left: bool) -> int:
    """Search as `bisect` does."""
    low, high = 0, len(items)
    while low < high:
        middle = (low + high) // 2
        if items[middle] < value if is_left else not value < items[middle]:
            low = middle + 1
        else:
            high = middle
    return low


@adapter
def appended(items: list[Item], item: Item) -> list[Item]:
    items.append(item)
    return items


class Fold(NamedTuple):
    start: object
    step: Callable[..., object]
    finish: Callable[..., object]


def _fold(start: object, step: Callable[..., object], finish: Callable[..., object] | None = None) -> Fold:
    return Fold(start, adapter(step), adapter(finish or _itself))


def _itself(state: Item) -> Item:
    return state


def _added(state: Item, item: Item) -> Item:
    return state + item


def _multiplied(state: Item, item: Item) -> Item:
    return state * item


def _counted(state: int, item: Item) -> int:
    return state + 1


def _added_whole(state: Item, item: Item) -> object:
    return state + np.sum(item)


def _weighed(state: tuple[Item, int], item: Item) -> tuple[Item, int]:
    return state[0] + np.sum(item), state[1] + np.size(item)


def _mean(state: tuple[Item, int]) -> object:
    return np.divide(*state)


def _lesser(state: tuple[bool, Item], item: Item) -> tuple[bool, Item]:
    return (True, item) if not state[0] or item < state[1] else state


def _greater(state: tuple[bool, Item], item: Item) -> tuple[bool, Item]:
    return (True, item) if not state[0] or item > state[1] else state


def _found(state: tuple[bool, Item]) -> Item:
    if not state[0]:
        raise ValueError("min() and max() need an iterable that is not empty")
    return state[1]


#: How to reduce a comprehension without making its list, by the `id` of the function that it is given to.
FOLDS = {
    id(sum): _fold(0, _added),
    id(math.prod): _fold(1, _multiplied),
    id(len): _fold(0, _counted),
    id(np.sum): _fold(0, _added_whole),
    id(np.mean): _fold((0, 0), _weighed, _mean),
    id(min): _fold((False, 0.0), _lesser, _found),
    id(max): _fold((False, 0.0), _greater, _found),
}
#: These use a generator up at once.
EAGER = sum, min, max, list, tuple, sorted, math.fsum, math.prod
