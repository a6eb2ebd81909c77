"""What the user asked to have differentiated, and the callables that answer."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np

from ..errors import BackendError
from ..protocol import Backend, Run
from ..trace.limit import LIMIT
from ..trace.recording import WITHIN
from ..trace.result import Trace
from ..trace.run import Tally
from ..trees import foreign
from ..trees.signature import Signature
from ..trees.tree import Tree
from .audit.findings import Findings
from .path import Path

#: The leaves of the derivatives and then those of the function's result, with the tree of that result.
Answer: TypeAlias = tuple[Sequence[Any], Tree]
#: `(leaves, out, seed) -> Answer`
Engine: TypeAlias = Callable[..., Answer]
#: Compile at once, compile what recurs, or never compile.
Effort: TypeAlias = Literal["prepare", "lazy", "once"]
#: Is offered a recording with its signature and its operator, and with what builds its path for reuse.
Keeper: TypeAlias = Callable[[Signature, str, Trace, Callable[[], Path]], None]


@dataclass
class Request:
    """A function with the options of `prepare`."""

    f: Callable[..., Any]
    backend: Backend | None
    has_aux: bool
    mode: str | None = None
    sparse: Any = False
    limit: int = field(default_factory=LIMIT.get)
    #: Whether a first derivative notices that it lies on a kink, from which an optimiser may have to be led.
    sees_kinks: bool = False
    #: What audits have found. Preparations that share it warn once between them.
    findings: Findings = field(default_factory=Findings)
    #: If `f` is one of ours, the user's function and its settings by their names.
    wrapped: Sequence[tuple[str, object]] = ()
    tally: Tally = field(default_factory=Tally)
    #: As in `Function`, if nobody has asked for a preparation.
    expected_calls: float | None = None
    keep: Keeper | None = None

    def roots(self, signature: Signature) -> list[tuple[str, object]]:
        """Return the values from which all that the function captures is reached, each with a name."""
        return [*self.wrapped, ("f", self.f), *signature.named_settings()]


class Started(NamedTuple):
    """An operator that has been set up, with its answer at the point where that was done."""

    answer: Answer
    engine: Engine
    #: Returns the `Run` that the engine would use first.
    latest: Callable[[], Run | None]


def require_same_library(signature: Signature, operator: str) -> None:
    """Refuse to convert arrays to NumPy's while their own library is differentiating them."""
    if (within := WITHIN.get()) and within in [leaf.library for leaf in signature.arrays]:
        raise BackendError(
            f"{operator} is called on {within}'s arrays inside {within} code that is being "
            "differentiated, so another backend would cut that derivative. Write the inner function for "
            f"{within} too."
        )


def converting(engine: Engine, signature: Signature, takes_own: bool = False) -> Engine:
    """Make an engine that gives NumPy's arrays serve those of other libraries."""
    if signature.is_plain:
        return engine

    def converted(leaves: Sequence[Any], out: object = None, seed: Sequence[Any] = ()) -> Answer:
        given = leaves if takes_own else [foreign.to_numpy(leaf) for leaf in leaves]
        return like_x(engine(given, None, seed), signature)

    return converted


def like_x(answer: Answer, signature: Signature) -> Answer:
    """Return the answer in the library of x."""
    if not ((first := signature.foreign) and first.library):
        return answer
    (results, out_tree), convert = answer, foreign.converter(first.library, first.device)
    return [convert(r) if isinstance(r, np.ndarray | np.generic) else r for r in results], out_tree
