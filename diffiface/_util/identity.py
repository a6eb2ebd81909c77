"""The function that changes nothing, for where a conversion or a transformation is optional."""

from typing import TypeVar

T = TypeVar("T")


def identity(value: T) -> T:
    return value
