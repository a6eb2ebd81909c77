"""The check of a function's derivatives that users put into their own tests."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any

import numpy as np

from ..errors import InputError
from ..prep import preparer, request_for
from ..protocol import Backend
from ..runtime.audit.findings import Findings, Verdict, cause, complaint
from ..runtime.operations import SEEDS
from ..runtime.reference.comparison import OPS, examine
from ..runtime.reference.plain import Plain


def check_derivatives(
    f: Callable[..., Any],
    x: Any,
    *args: Any,
    backend: str | Backend | None = None,
    ops: str | Iterable[str] = "gradient",
    has_aux: bool = False,
    sparse: Any = False,
    by_hand: Callable[..., Any] | None = None,
) -> None:
    """Check the derivatives of `f(x, *args)` against careful finite differences.

    It returns nothing if they agree. `backend`, `has_aux` and `sparse` are as for `diffiface.prepare`.

    Args:
        ops: The operator to check, or a list of them. Products are checked with a seeded random vector.
        by_hand: A derivative of your own, to check in place of diffiface's. It takes `(x, *args)`, or `(x, v,
            *args)` for `"jvp"`, `"vjp"` and `"hvp"`, and returns what the one operator in `ops` would.

    Raises:
        AssertionError: If an entry is wrong. The message names it.
        InputError: If differences cannot judge an entry, as at a kink.

    >>> check_derivatives(lambda x: np.sum(x**3), [1.0, 2.0], ops=["gradient", "hessian"])
    >>> check_derivatives(lambda x: x**3, 2.0, by_hand=lambda x: 3 * x)  # doctest: +ELLIPSIS
    Traceback (most recent call last):
    AssertionError: The gradient at x is 6, but differences give 12 (within ...).
    """
    __tracebackhide__ = True
    names = [ops] if isinstance(ops, str) else list(ops)
    if not names or not set(names) <= set(OPS):
        raise InputError(f"ops is {ops!r}, but it must be one or more of {', '.join(map(repr, OPS))}.")
    if by_hand is None:
        request = replace(
            request_for(f, backend, has_aux, None, sparse), sees_kinks=True, findings=Findings(warns=False)
        )
        prep = preparer(request, backend, tuple(dict.fromkeys(names)), True)(x, args)
    elif not (callable(f) and callable(by_hand)) or len(names) > 1 or backend is not None:
        raise InputError(
            "by_hand must be a function that gives one derivative of the function f. Name that one in ops, "
            "and leave backend out."
        )
    plain = Plain((lambda *given: f(*given)[0]) if has_aux else f, x, args)
    rng, doubt = np.random.default_rng(0), None
    for op in names:
        seeds = []
        if op in SEEDS:
            like = getattr(plain, SEEDS[op][1])
            # These weights are exact in float32. A tangent in proportion to x lets every entry be felt.
            weights = rng.choice([-1, 1], like.flat.size) * rng.integers(128, 256, like.flat.size) / 256
            seeds = [
                like.build(weights if op == "vjp" else np.ldexp(weights, np.frexp(like.flat)[1].clip(-20)))
            ]
        if by_hand is None:
            request.findings.latest = None
            found, audit = getattr(prep, op)(x, *seeds, *args), request.findings.latest
        else:
            audit = None
            point, *rest = plain.arguments(plain.x.flat)
            found = by_hand(point, *copy.deepcopy(seeds), *rest)
        rough = by_hand is None and prep.backend == "finite"
        finding = examine(plain, op, found, seeds[0] if seeds else None, rough=rough)
        plain.change(0)  # so that what the function stores is of x
        if audit and audit.verdict is Verdict.UNSOUND:  # which may lie on stairs that are flat at fine steps
            raise AssertionError(
                f"{finding.text + ' ' if finding and finding.wrong else ''}{complaint(audit, op)}"
            )
        text = finding and finding.text + (f" {cause(audit.hints)}." if audit and audit.hints else "")
        if finding and finding.wrong:
            raise AssertionError(text)
        doubt = doubt or text
    if doubt:
        raise InputError(f"Differences cannot decide at this x. {doubt} Check at another point.")
