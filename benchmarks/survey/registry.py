"""Keep the list of the surveyed calls, which the modules in `fields` fill through a decorator."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray

Vector = NDArray[np.float64]
Model = Callable[[Vector], ArrayLike]


@dataclass(frozen=True)
class Call:
    """This is one use of a package, as a function of the parameters that a user would fit."""

    package: str
    name: str
    model: Model
    start: tuple[float, ...]
    #: Of the gradient, relative to its largest entry when each is multiplied by its parameter.
    tolerance: float

    @property
    def label(self) -> str:
        return f"{self.package}:{self.name}"


CALLS: dict[str, Call] = {}


def call(package: str, *start: float, tolerance: float = 1e-5) -> Callable[[Model], Model]:
    """Register a function under its package's name on PyPI, with the parameters at which it is prepared."""

    def register(model: Model) -> Model:
        entry = Call(package, model.__name__, model, start, tolerance)
        if entry.label in CALLS:
            raise ValueError(f"{entry.label} is registered twice.")
        if not all(start):
            raise ValueError(f"{entry.label} starts at a zero, which a relative step cannot move.")
        CALLS[entry.label] = entry
        return model

    return register


def noise(*shape: int, seed: int = 0) -> Vector:
    """Return standard normal numbers that are the same in every run."""
    return np.random.default_rng(seed).standard_normal(shape)
