"""The preparation: a function with the slow work done."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, Generic, TypeVar, overload

import numpy as np
from numpy.typing import NDArray

from . import registry
from .case import Case, Effort, Request
from .errors import BackendError, InputError
from .protocol import Backend
from .record import NativeCode
from .signature import Signature, signature_of
from .trees import Tree

X = TypeVar("X")
Y = TypeVar("Y")
Y_co = TypeVar("Y_co", covariant=True)

_OPERATORS = ("value", "gradient")
_KEPT = 32  # signatures


class Prep(Generic[Y_co]):
    """A prepared function. `diffiface.prepare` makes one."""

    def __init__(self, request: Request, operators: tuple[str, ...], strict: bool, effort: Effort) -> None:
        self._request, self._operators, self._strict, self._effort = request, operators, strict, effort
        self._first: Signature | None = None
        self._cases: list[Case] = []  # the latest first, and replaced whole, for threads' sake

    @property
    def backend(self) -> str:
        """The name of the backend that runs the function."""
        backend = self._cases[0].backend
        assert backend is not None
        return backend.name

    def __repr__(self) -> str:
        name = getattr(self._request.f, "__qualname__", None) or repr(self._request.f)
        return f"<Prep of {name} on {self.backend} for {', '.join(self._operators)}>"

    def value(self, x: Any, *args: Any) -> Y_co:
        """`f(x, *args)`, as the backend computes it."""
        _, results, form = self._run("value", x, args, None)
        return form.build(results)  # type: ignore[no-any-return]

    @overload
    def gradient(self, x: list[float], *args: Any, out: Any = None) -> NDArray[np.float64]: ...
    @overload
    def gradient(self, x: X, *args: Any, out: Any = None) -> X: ...
    def gradient(self, x: Any, *args: Any, out: Any = None) -> Any:
        """The gradient, shaped like x. With `out`, its arrays are those of `out`."""
        case, results, _ = self._run("gradient", x, args, out)
        return case.gradient.build(results)

    @overload
    def value_and_gradient(
        self, x: list[float], *args: Any, out: Any = None
    ) -> tuple[Y_co, NDArray[np.float64]]: ...
    @overload
    def value_and_gradient(self, x: X, *args: Any, out: Any = None) -> tuple[Y_co, X]: ...
    def value_and_gradient(self, x: Any, *args: Any, out: Any = None) -> tuple[Any, Any]:
        """The value and the gradient, for the price of the gradient."""
        case, results, form = self._run("gradient", x, args, out)
        gradient = case.gradient.build(results)
        return form.build(results), gradient

    def _run(
        self, operator: str, x: Any, args: tuple[Any, ...], out: Any
    ) -> tuple[Case, Iterator[Any], Tree]:
        for case in self._cases:
            leaves: list[Any] = []
            if case.x.read(x, leaves) and ((not args and case.no_args) or case.args.read(args, leaves)):
                if case is not self._cases[0]:
                    self._keep(case)
                effort: Effort = "lazy"
                break
        else:
            case, leaves, effort = self._new_case(x, args)
        targets = None if out is None else case.signature.outputs(out)
        engine = case.engines.get(operator)
        try:
            if engine is None:
                results, form = self._start(case, operator, leaves, effort)
            else:
                results, form = engine(leaves, targets and _direct(targets, leaves))
        except NativeCode as found:
            raise BackendError(
                f"{found.site or 'The function'} is written for {found.library}, but the function was "
                f"prepared as NumPy code. Prepare it with diffiface.backend({found.library!r}, native=True)."
            ) from None
        return case, iter(_store(results, targets) if targets else results), form

    def _keep(self, case: Case) -> None:
        self._cases = [case, *[other for other in self._cases if other is not case][: _KEPT - 1]]

    def _new_case(self, x: Any, args: tuple[Any, ...]) -> tuple[Case, list[Any], Effort]:
        signature, leaves = signature_of(x, args)
        if self._first is None:
            self._first = signature
            return Case(self._request, signature), leaves, self._effort
        if self._strict:
            self._first.require_same_form(signature)
        return Case(self._request, signature), leaves, "lazy"

    def _start(
        self, case: Case, operator: str, leaves: list[Any], effort: Effort
    ) -> tuple[Sequence[Any], Tree]:
        if operator not in ("value", *self._operators):
            raise InputError(
                f"This preparation is not for {operator}. Pass ops={[*self._operators, operator]} to prepare."
            )
        found = case.start(operator, leaves, effort)
        self._keep(case)
        return found


def _direct(targets: list[Any], leaves: list[Any]) -> list[Any]:
    """The targets that a backend may write to while it still reads the inputs."""
    arrays = [array for array in (*targets, *leaves) if isinstance(array, np.ndarray)]
    return [
        target
        if type(target) is np.ndarray
        and target.flags.carray
        and sum([np.may_share_memory(target, array) for array in arrays]) == 1
        else None
        for target in targets
    ]


def _store(results: Sequence[Any], targets: list[Any]) -> list[Any]:
    stored = list(results)
    for k, target in enumerate(targets):
        if target is not None and target is not stored[k]:
            getattr(target, "detach", target.view)()[...] = stored[k]
            stored[k] = target
    return stored


def request_for(f: Any, backend: str | Backend | None, has_aux: bool) -> Request:
    if not callable(f):
        raise InputError(f"The first argument must be the function, but it is a {type(f).__name__}.")
    return Request(f, None if backend is None else registry.resolve(backend), has_aux)


def prepare(
    f: Callable[..., Y],
    x: Any,
    *args: Any,
    backend: str | Backend | None = None,
    ops: str | Iterable[str] = "gradient",
    has_aux: bool = False,
    strict: bool = True,
) -> Prep[Y]:
    """Record `f(x, *args)`, compile it and make a warm-up call, so that every later call is fast.

    `x` is what is differentiated: a float, an array, or a nest of tuples, lists, dicts, named tuples and
    dataclasses. `args` are not differentiated, and their arrays and floats may change from call to call.
    `backend` defaults to the tape for NumPy code, and to a function's own library for native code.
    With `has_aux`, `f` returns `(y, aux)`, and so does every operator in place of the value. With
    `strict=False` another shape, dtype or structure is prepared too, and is no error.

    >>> prep = prepare(lambda x: np.sum(x**2), np.zeros(2))
    >>> prep.gradient(np.array([1.0, 3.0]))
    array([2., 6.])
    """
    operators = tuple(dict.fromkeys([ops] if isinstance(ops, str) else ops))
    if not operators or not set(operators) <= set(_OPERATORS):
        raise InputError(f"ops is {ops!r}, but it must be one or more of {', '.join(map(repr, _OPERATORS))}.")
    prep: Prep[Y] = Prep(request_for(f, backend, has_aux), operators, strict, "prepare")
    case, leaves, effort = prep._new_case(x, args)
    for operator in operators:
        prep._start(case, operator, leaves, effort)
    return prep
