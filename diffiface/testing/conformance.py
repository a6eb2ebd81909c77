"""What every backend must do, checked through the public interface against closed forms."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np

from .. import operators
from ..custom.rules import custom_rule, stop_gradient
from ..errors import DiffifaceError, InputError
from ..protocol import Backend
from ..runtime import registry
from ..runtime.reference.comparison import OPS
from .problem import MIX, POINT, START, V, W, answers, arguments, function
from .subject import Subject, require

_LONGEST = {
    "hessian": "value_gradient_and_hessian",
    "hvp": "gradient_and_hvp",
    "second_derivative": "value_derivative_and_second_derivative",
}


def _operator(op: str, dtype: Any, subject: Subject) -> None:
    """Prepared at one point and called at others, with other args, and then one-off."""
    f, name, mix = function(op), _LONGEST.get(op, f"value_and_{op}"), MIX.astype(dtype)
    start = arguments(op, START.astype(dtype), mix)[0]
    make = functools.partial(subject.prepare, f, start, mix, ops=op)
    if subject.refuses(op, make):
        return
    prepared, once = (
        getattr(make(), name),
        functools.partial(getattr(operators, name), f, backend=subject.backend),
    )
    kept: list[tuple[Any, Any]] = []
    arrays = []
    for call, x, data in (
        (prepared, POINT, -mix),
        (prepared, START, mix),
        (prepared, START, mix),
        (once, POINT, mix),
    ):
        given = arguments(op, x.astype(dtype), data.copy())
        found = call(*given)
        untouched = map(np.array_equal, given, arguments(op, x.astype(dtype), data))
        require(all(untouched), "x, the seed or args were changed.")
        kept += zip(found, answers(op, x, data), strict=True)
        arrays += [*given, *found]
    shared = any(np.shares_memory(a, b) for a, b in itertools.combinations(arrays, 2))
    require(not shared, "A result shares memory with an input or another result.")
    for result, expected in kept:
        subject.same(result, expected, dtype, op)


def _modes(subject: Subject) -> None:
    for mode in "forward", "reverse":
        prep = subject.prepare(function("jacobian"), START, MIX, ops="jacobian", mode=mode)
        subject.same(prep.jacobian(POINT, MIX), answers("jacobian", POINT, MIX)[1])


def _sparse(subject: Subject) -> None:
    pattern, x = np.eye(3, 4) + np.eye(3, 4, 1), np.append(POINT, 2.0)
    prep = subject.prepare(lambda x: x[:-1] * x[1:], x + 1, ops="jacobian", sparse=pattern)
    subject.same(prep.jacobian(x).toarray(), np.eye(3, 4) * x[1:, None] + np.eye(3, 4, 1) * x[:-1, None])


def _linear_operator(op: str, matrix: str, subject: Subject) -> None:
    make = functools.partial(subject.prepare, function(matrix), START, MIX, ops=op)
    if subject.refuses(op, make):
        return
    x, expected = POINT.copy(), answers(matrix, POINT, MIX)[-1]
    method = getattr(make(), op)
    linear = method(x, MIX)[1]
    x[:] = START  # neither this nor the next call may disturb it
    method(x, MIX)
    subject.same(linear @ V, expected @ V, op=op)
    subject.same(linear.T @ np.eye(len(expected)), expected.T, op=op)


@dataclass
class _Model:
    weights: Any
    degree: int
    extras: dict[str, Any]


def _structures(subject: Subject) -> None:
    def f(m: _Model) -> Any:
        return {"powers": m.weights**m.degree * m.extras["scale"], "fixed": (np.ones(2), m.extras["scale"])}

    def model(weights: Any, scale: float) -> _Model:
        return _Model(weights, 3, {"scale": scale, "unused": np.ones(2), "empty": np.ones((0, 2))})

    prep, x = subject.prepare(f, model(MIX + 1, 1.0), ops=["jvp", "vjp"]), model(MIX, 0.5)
    pushed = prep.jvp(x, model(-MIX, 2.0))
    subject.same(pushed["powers"], 0.5 * MIX**3)
    subject.same(pushed["fixed"][0], np.zeros(2))
    subject.same(pushed["fixed"][1], 2.0)
    pulled = prep.vjp(x, {"powers": MIX, "fixed": (W, 4.0)})
    subject.same(pulled.weights, 1.5 * MIX**3)
    subject.same(pulled.extras["scale"], np.sum(MIX**4) + 4)
    subject.same(pulled.extras["unused"], np.zeros(2))
    subject.same(pulled.extras["empty"], np.zeros((0, 2)))


def _args(subject: Subject) -> None:
    def f(x: Any, picks: Any, scale: float, degree: int) -> Any:
        return scale * np.sum(x[picks] ** degree)

    prep = subject.prepare(f, START, np.array([0, 1, 2]), 1.0, 2)
    for degree in 2, 3:
        expected = -0.5 * degree * POINT ** (degree - 1) * [1, 0, 2]
        subject.same(prep.gradient(POINT, np.array([2, 0, 2]), -0.5, degree), expected)


def _aux(subject: Subject) -> None:
    prep = subject.prepare(lambda x: (np.sum(x**2), {"twice": 2 * x, "name": "kept"}), START, has_aux=True)
    (y, aux), gradient = prep.value_and_gradient(POINT)
    subject.same(y, POINT @ POINT)
    subject.same(gradient, 2 * POINT)
    subject.same(aux["twice"], 2 * POINT)
    require(aux["name"] == "kept", "A string in aux was lost.")


def _branches(subject: Subject) -> None:
    prep = subject.prepare(lambda x: np.sum(x**2) if x[1] > 0 else np.sum(np.sin(x)), START)
    for x in POINT, START, POINT, POINT, START:
        subject.same(prep.gradient(x), 2 * x if x[1] > 0 else np.cos(x))
    if subject.backend.records:  # a shape needs a guard, and a path is compiled when it recurs
        prep = subject.prepare(lambda x: np.sum(x**2) * len(x[x > 1.3]), START)
        for x in POINT, START, POINT, POINT, START:
            subject.same(prep.gradient(x), 2 * x * np.sum(x > 1.3))


def _loop(subject: Subject) -> None:
    def f(x: Any) -> Any:
        total = 0.0
        for k in range(len(x)):
            total = total / 2 + x[k] ** 2
        return total

    x = np.linspace(-1, 1, 24)
    subject.same(subject.prepare(f, np.ones(24)).gradient(x), 2 * x * 0.5 ** np.arange(24)[::-1])


def _layouts(subject: Subject) -> None:
    prep = subject.prepare(lambda x, c: np.sum(c * x**2), MIX + 1, MIX + 1)
    strided, read_only = MIX.repeat(2, 1)[:, ::2], np.broadcast_to(POINT, MIX.shape)
    for x in np.asfortranarray(MIX), strided, MIX[::-1, ::-1], read_only:
        subject.same(prep.gradient(x, x), 2 * x**2)
    out = np.empty(MIX.shape, order="F")
    require(prep.gradient(MIX, MIX, out=out) is out, "The result is not the array that was given as out.")
    subject.same(out.copy("C"), 2 * MIX**2)


def _identity(subject: Subject) -> None:
    """Here a backend is most tempted to hand back what it was given."""
    prep, x, seed = subject.prepare(lambda x: x, START, ops=["jvp", "vjp"]), POINT.copy(), V.copy()
    results = [prep.value(x), *prep.value_and_jvp(x, seed), *prep.value_and_vjp(x, seed)]
    x[:] = seed[:] = 0
    for result, expected in zip(results, [POINT, POINT, V, POINT, V]):
        subject.same(result, expected)
        result[:] = 0


def _overwrite(x: Any) -> Any:
    x[0] = x[1] * x[2]
    return np.sum(x)


def _fill(x: Any) -> Any:
    table = np.zeros(3)
    table[1:] = x[1:] ** 2
    return np.sum(table)


def _catch(x: Any) -> Any:
    try:
        return math.exp(x[0])
    except Exception:
        return x[1]


def _doubled(x: Any) -> Any:
    step: Any = custom_rule(lambda a: a + 0, vjp=lambda inputs, output, cotangent: (2 * cotangent,))
    return np.sum(step(x))


def _right_or_refused(subject: Subject) -> None:
    """Code that a backend need not follow, and that loses a derivative in silence if it is careless."""
    cases: dict[str, tuple[Callable[[Any], Any], Any]] = {
        "abs": (lambda x: np.sum(abs(x)), np.sign(POINT)),
        "norm": (np.linalg.norm, POINT / np.linalg.norm(POINT)),
        "max and where": (lambda x: np.max(x) + np.sum(np.where(x < 0, x, 0)), [1, 1, 0]),
        "float": (lambda x: float(x[0]) * x[1], [POINT[1], POINT[0], 0]),
        "asarray": (lambda x: np.asarray(x, float) @ x, 2 * POINT),
        "writing into x": (_overwrite, [0, 1 + POINT[2], 1 + POINT[1]]),
        "filling zeros": (_fill, 2 * POINT * [0, 1, 1]),
        "math inside try": (_catch, [math.exp(POINT[0]), 0, 0]),
        "stop_gradient": (lambda x: np.sum(x * stop_gradient(x)), POINT),
        "custom_rule": (_doubled, [2, 2, 2]),
    }
    for name, (f, expected) in cases.items():
        x = POINT.copy()
        try:
            with suppress(DiffifaceError):
                subject.same(operators.gradient(f, x, backend=subject.backend), expected)
            require(np.array_equal(x, POINT), "x was changed.")
        except AssertionError as error:
            raise AssertionError(f"With {name}: {error}") from error


_CHECKS: dict[str, Callable[[Subject], None]] = {
    **{f"{op}-{d}": functools.partial(_operator, op, d) for op in OPS for d in ("float64", "float32")},
    "linearize": functools.partial(_linear_operator, "linearize", "jacobian"),
    "hessian_operator": functools.partial(_linear_operator, "hessian_operator", "hessian"),
    **{
        check.__name__[1:]: check
        for check in (
            _modes,
            _sparse,
            _structures,
            _args,
            _aux,
            _branches,
            _loop,
            _layouts,
            _identity,
            _right_or_refused,
        )
    },
}
#: The names that `check_backend` takes as `only`, for a test runner to make a test of each.
BACKEND_CHECKS = tuple(_CHECKS)


def check_backend(
    backend: str | Backend, *, only: str | Iterable[str] = BACKEND_CHECKS, exact: bool = True
) -> None:
    """Check a backend against derivatives that are known in closed form.

    Args:
        backend: The name of the backend, or an instance of it.
        only: One or more names from `BACKEND_CHECKS`. By default all checks are run.
        exact: Whether answers must be right to within rounding. With `False`, they need only the digits that
            central differences have.

    Raises:
        AssertionError: If any checks fail. The message lists them.

    >>> check_backend("finite", only="gradient-float64", exact=False)
    """
    __tracebackhide__ = True
    names = [only] if isinstance(only, str) else list(only)
    if not names or not set(names) <= _CHECKS.keys():
        raise InputError(f"only is {only!r}, but it must be one or more of {', '.join(map(repr, _CHECKS))}.")
    subject, failures = Subject(registry.resolve(backend), exact), {}
    for name in names:
        try:
            _CHECKS[name](subject)
        except Exception as error:
            failures[name] = error
    if failures:
        lines = [f"\n  {name}: {type(error).__name__}: {error}" for name, error in failures.items()]
        summary = f"The backend {subject.backend.name!r} fails {len(failures)} of {len(names)} checks:"
        raise AssertionError(summary + "".join(lines)) from next(iter(failures.values()))
