"""Nested structures: taking them apart into arrays, recognising them at later calls, and rebuilding them."""

from __future__ import annotations

import copy
import dataclasses
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property
from types import SimpleNamespace
from typing import Any, TypeAlias, cast

from ..errors import InputError
from .subclasses import Template, keys_of, stored_item, template_of

_MAX_DEPTH = 100
_LONG = 8  # items
_ABSENT = object()


class Tree:
    """The form of a value: all about it but the numbers in its leaves."""

    #: How many leaves it reads, unless it is a container or a setting.
    n_leaves = 1
    #: The type of the value, if it has to have just one.
    kind: Any = None

    def read(self, value: Any, leaves: list[Any]) -> bool:
        """Append the leaves of `value`, and tell whether it has this form."""
        raise NotImplementedError

    def build(self, leaves: Iterator[Any]) -> Any:
        """A value of this form, with the next leaves in it."""
        return next(leaves)

    def derivative(self) -> Tree:
        """The form of a derivative, which has `None` for each setting."""
        return self

    def walk(self, path: str) -> Iterator[tuple[str, Tree]]:
        """This form and all below it, each with the expression that reaches it."""
        yield path, self


class Setting(Tree):
    """A leaf that is no number to differentiate or to pass at run time."""

    def __init__(self, value: Any) -> None:
        self.value = value

    def read(self, value: Any, leaves: list[Any]) -> bool:
        own = self.value
        if value is own:
            return True
        # What cannot be hashed can change in place, so an equal object need not be equal to what was seen.
        return type(value) is type(own) and type(own).__hash__ is not None and _is_true(value == own)

    def build(self, leaves: Iterator[Any]) -> Any:
        return self.value

    def derivative(self) -> Tree:
        return Setting(None)

    def __str__(self) -> str:
        return "None" if self.value is None else f"a setting of type {type(self.value).__name__}"


def _is_true(answer: Any) -> bool:
    return getattr(answer, "shape", ()) == () and bool(answer)


class Branch(Tree):
    """A container. `keys` name its children, and `step` formats one as a step of a path."""

    step = "[{!r}]"

    def __init__(self, example: Any, keys: Iterable[Any]) -> None:
        self.kind = type(example)
        self.keys = tuple(keys)
        self.children: tuple[Tree, ...] = ()

    @property
    def is_local(self) -> bool:
        """Whether its class was made in a function, so that its methods may keep data alive."""
        return "<locals>" in self.kind.__qualname__

    def child(self, value: Any, key: Any) -> Any:
        return value[key]

    def derivative(self) -> Tree:
        other = copy.copy(self)
        other.children = tuple(child.derivative() for child in self.children)
        return other

    def walk(self, path: str) -> Iterator[tuple[str, Tree]]:
        yield path, self
        for key, child in zip(self.keys, self.children):
            yield from child.walk(path + self.step.format(key))

    def __str__(self) -> str:
        return f"{self.kind.__name__} of {sorted(self.keys, key=repr)}"


class _Sequence(Branch):
    @cached_property
    def _holds_floats(self) -> bool:
        return all(child.kind is float for child in self.children)

    def read(self, value: Any, leaves: list[Any]) -> bool:
        if type(value) is not self.kind or (length := len(value)) != len(self.children):
            return False
        if length > _LONG and self._holds_floats:
            leaves += value
            return set(map(type, value)) == {float}
        for child, item in zip(self.children, value):  # noqa: SIM110 (a generator costs more per call)
            if not child.read(item, leaves):
                return False
        return True

    def build(self, leaves: Iterator[Any]) -> Any:
        items = [child.build(leaves) for child in self.children]
        return items if self.kind is list else tuple.__new__(self.kind, items)

    def __str__(self) -> str:
        return f"{self.kind.__name__} of length {len(self.keys)}"


class _NamedTuple(_Sequence):
    step = ".{}"

    def child(self, value: Any, key: Any) -> Any:
        return getattr(value, key)

    def read(self, value: Any, leaves: list[Any]) -> bool:
        return super().read(value, leaves) and not getattr(value, "__dict__", None)

    def __str__(self) -> str:
        return Branch.__str__(self)


class _Dict(Branch):
    def read(self, value: Any, leaves: list[Any]) -> bool:
        if type(value) is not self.kind or tuple(value) != self.keys:
            return False
        for child, item in zip(self.children, value.values()):  # noqa: SIM110
            if not child.read(item, leaves):
                return False
        return True

    def build(self, leaves: Iterator[Any]) -> Any:
        return {key: child.build(leaves) for key, child in zip(self.keys, self.children)}


class Subclass(Branch):
    """An instance of a subclass of dict, list or tuple. Its attributes are settings."""

    def __init__(self, example: object, template: Template) -> None:
        super().__init__(example, template.keys)
        self.template, self.is_derivative = template, False

    def child(self, value: Any, key: Any) -> Any:
        return stored_item(value, key) if type(value) is self.kind else value[key]

    def derivative(self) -> Tree:
        other = cast(Subclass, super().derivative())
        other.is_derivative = True
        return other

    def read(self, value: Any, leaves: list[Any]) -> bool:
        if type(value) is not self.kind or keys_of(value) != self.keys or not self.template.matches(value):
            return False
        return all(
            child.read(stored_item(value, key), leaves) for key, child in zip(self.keys, self.children)
        )

    def build(self, leaves: Iterator[Any]) -> Any:
        return self.template.build([child.build(leaves) for child in self.children], not self.is_derivative)


class Record(Branch):
    """A dataclass or a `SimpleNamespace`.

    It is rebuilt without `__init__`, whose checks are not meant for a derivative.
    """

    step = ".{}"

    def __init__(self, example: Any) -> None:
        fields = [f.name for f in dataclasses.fields(example)] if dataclasses.is_dataclass(example) else []
        self.others = [
            name
            for name in getattr(example, "__dict__", ())
            if name not in fields and not isinstance(getattr(type(example), name, None), cached_property)
        ]
        super().__init__(example, [name for name in fields if hasattr(example, name)] + self.others)
        self.size = len(getattr(example, "__dict__", ()))
        plain = self.kind.__setattr__ is object.__setattr__
        self.assign: Callable[[Any, str, Any], None] = setattr if plain else object.__setattr__
        self.new = SimpleNamespace.__new__ if isinstance(example, SimpleNamespace) else object.__new__

    def child(self, value: Any, key: Any) -> Any:
        return getattr(value, key)

    def read(self, value: Any, leaves: list[Any]) -> bool:
        if type(value) is not self.kind or len(getattr(value, "__dict__", ())) > self.size:
            return False
        for key, child in zip(self.keys, self.children):
            if not child.read(getattr(value, key, _ABSENT), leaves):
                return False
        return True

    def build(self, leaves: Iterator[Any]) -> Any:
        built, assign = self.new(self.kind), self.assign
        for key, child in zip(self.keys, self.children):
            assign(built, key, child.build(leaves))
        return built


def branch_of(value: Any) -> Branch | None:
    """The container that `value` is, still without children."""
    kind = type(value)
    if kind is list or kind is tuple:
        return _Sequence(value, range(len(value)))
    if kind is dict:
        return _Dict(value, value)
    if issubclass(kind, tuple) and hasattr(kind, "_fields") and not getattr(value, "__dict__", None):
        return _NamedTuple(value, kind._fields)
    if issubclass(kind, dict | list | tuple):
        template = template_of(value)
        return Subclass(value, template) if template else None
    return Record(value) if dataclasses.is_dataclass(kind) else None


#: Given a value and its path: its form (a branch without children, or a leaf) and the leaves to append.
Classifier: TypeAlias = Callable[[Any, str, list[Any]], Tree]


def flatten(value: Any, path: str, classify: Classifier, leaves: list[Any], depth: int = 0) -> Tree:
    """The form of `value`. Its leaves are appended to `leaves`."""
    if depth > _MAX_DEPTH:
        raise InputError(
            f"{path[:40]}... is nested more than {_MAX_DEPTH} deep, so it probably contains itself. "
            "Pass only the part that the function needs."
        )
    tree = classify(value, path, leaves)
    if isinstance(tree, Branch):
        tree.children = tuple(
            flatten(tree.child(value, key), path + tree.step.format(key), classify, leaves, depth + 1)
            for key in tree.keys
        )
    return tree
