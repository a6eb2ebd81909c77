"""A scenario: a derivative to check or to time, as data."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from numbers import Integral, Real
from typing import Any

import numpy as np

from ..errors import InputError
from ..runtime.nearby import MOVE
from ..trees.tree import branch_of

OPS = ("gradient", "jacobian", "hessian", "jvp", "vjp", "hvp", "derivative", "second_derivative")


@dataclass(frozen=True, eq=False)
class Scenario:
    """The operator `op` on `f(x, *args)`. `expected` is the right derivative, where it is known.

    It is a family when x is a function of the size n. `args` and `expected` may then be too, and `sizes` are
    those to run by default. `baselines` names plain callables to time beside the backends. Each takes
    `(x, *args)`, or `(x, v, *args)` for jvp, vjp and hvp, and returns the derivative. `sparse` goes to
    `prepare`. `name` defaults to that of `f`.

    Each call is timed at a new point, whose entries differ from those of x by up to the fraction `move`.
    With 0 every call is at x. `move` may also be a function `move(x, rng)` that returns a point.

    >>> import numpy as np
    >>> squares = Scenario(lambda x: x @ x, np.ones, name="squares", sizes=(10, 1000))
    >>> squares.at(3).x
    array([1., 1., 1.])
    """

    f: Callable[..., Any]
    x: Any
    args: Any = ()
    op: str = "gradient"
    name: str | None = None
    expected: Any = None
    _: KW_ONLY
    sizes: Sequence[int] = ()
    baselines: Mapping[str, Callable[..., Any]] | None = None
    sparse: Any = False
    move: float | Callable[[Any, np.random.Generator], object] = MOVE

    def __post_init__(self) -> None:
        if not callable(self.f):
            raise InputError(f"A scenario starts with the function, but got a {type(self.f).__name__}.")
        if self.op not in OPS:
            raise InputError(f"op is {self.op!r}, but it must be one of {', '.join(map(repr, OPS))}.")
        if self.sparse is not False and self.op not in ("jacobian", "hessian"):
            raise InputError("sparse is for a matrix. Set op to 'jacobian' or 'hessian', or drop it.")
        if not isinstance(self.name, str | None):
            raise InputError(f"name is {self.name!r}, but it must be a string.")
        sizes = checked_sizes(self.sizes)
        if not self.is_family and (sizes or _of_size(self.args) or _of_size(self.expected)):
            raise InputError(
                "sizes, and args or expected that are functions of the size, need an x that is one too. "
                "Write it as, say, x=lambda n: np.ones(n)."
            )
        if not (isinstance(self.args, tuple | list) or _of_size(self.args)):
            raise InputError(f"args is a {type(self.args).__name__}, but it must be a tuple: args=(data,).")
        baselines = self.baselines or {}
        if not isinstance(baselines, Mapping) or not all(
            isinstance(name, str) and name.strip() and callable(call) for name, call in baselines.items()
        ):
            raise InputError("baselines must map names to callables, as in {'by hand': my_gradient}.")
        own_name = getattr(getattr(self.f, "func", self.f), "__name__", type(self.f).__name__)
        object.__setattr__(self, "name", self.name if self.name and self.name.strip() else own_name)
        object.__setattr__(self, "sizes", sizes)
        object.__setattr__(self, "move", self.move if callable(self.move) else checked_move(self.move))

    @property
    def is_family(self) -> bool:
        """Whether x is a function of the size."""
        return _of_size(self.x)

    def at(self, n: int | None) -> Scenario:
        """The member of size `n` of a family. Any other scenario gives itself."""
        if not self.is_family:
            return self
        (size,) = checked_sizes([n])
        x, args, expected = (v(size) if _of_size(v) else v for v in (self.x, self.args, self.expected))
        return replace(self, x=x, args=args, expected=expected, sizes=())


def _of_size(value: Any) -> bool:
    """A dataclass of parameters may be callable too."""
    return callable(value) and branch_of(value) is None


def checked_move(move: object) -> float:
    if isinstance(move, bool) or not isinstance(move, Real) or not 0 <= float(move) < math.inf:
        raise InputError(
            f"move is {move!r}, but it must be a fraction, such as 0.05 for 5%, or 0 to time every call at "
            "x. A scenario also takes a function move(x, rng) that returns a point."
        )
    return float(move)


def checked_sizes(sizes: Iterable[Any]) -> tuple[int, ...]:
    """In rising order, each once."""
    given = list(sizes) if isinstance(sizes, Iterable) else [sizes]
    for size in given:
        if not isinstance(size, Integral) or int(size) < 1:
            raise InputError(f"A size must be a positive integer, but one is {size!r}.")
    return tuple(sorted(set(map(int, given))))
