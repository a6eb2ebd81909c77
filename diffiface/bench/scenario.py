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
    """A scenario describes one derivative of `f(x, *args)` that is to be checked or timed.

    To run the same problem at several sizes, give x as a function of the size n. Such a scenario is called a
    family. Its `args` and `expected` may then be functions of n too.

    Args:
        f: The function, which is differentiated with respect to its first argument.
        x: The point, or a function that returns the point for a size n.
        args: The other arguments of `f`, as a tuple.
        op: The operator. It is `"gradient"`, `"jacobian"`, `"hessian"`, `"jvp"`, `"vjp"`, `"hvp"`,
            `"derivative"` or `"second_derivative"`.
        name: The name under which the results are listed. The default is the name of `f`.
        expected: The right derivative at x, if you know it.
        sizes: The sizes at which a family is run, unless the run asks for others.
        baselines: Your own ways of computing the derivative, to be timed beside the backends. This is a dict
            from names to functions. Each takes `(x, *args)` and returns the derivative. For `"jvp"`, `"vjp"`
            and `"hvp"` it takes `(x, v, *args)`.
        sparse: Whether the Jacobian or the Hessian is sparse, as for `diffiface.prepare`.
        move: How far the timed points lie from x. Each call is timed at a new point, whose entries differ
            from those of x by up to this fraction. With 0, every call is at x. You may also pass a function
            `move(x, rng)` that returns a point.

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
        """This tells whether x is a function of the size."""
        return _of_size(self.x)

    def at(self, n: int | None) -> Scenario:
        """Return the scenario for the size `n`. One that is not a family returns itself."""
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
