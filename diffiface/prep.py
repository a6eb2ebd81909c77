"""The preparation: a function with the slow work done."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Generic, TypeVar, cast, overload

import numpy as np
from numpy.typing import NDArray

from .bridge.calling import Caller
from .bridge.following import is_followed
from .errors import InputError, PrepMismatchError, warn
from .protocol import Backend
from .protocol.stages import Text, columns
from .reports.explain import explanation
from .reports.profile import Profile, profile
from .runtime import registry, stored
from .runtime.agreement import agree, answers
from .runtime.calls import Calls
from .runtime.operations import LAYOUTS
from .runtime.request import Request
from .trace.hooks.calls import SPECIAL
from .trace.hooks.compiled import as_it_is
from .trace.recording import WITHIN
from .trees import foreign
from .trees.signature import signature_of

if TYPE_CHECKING:
    from scipy.sparse.linalg import LinearOperator

X = TypeVar("X")
Y = TypeVar("Y")
Y_co = TypeVar("Y_co", covariant=True)


class Prep(Calls, Generic[Y_co]):
    """A prepared function, which `diffiface.prepare` makes. `out` takes an operator's highest derivative."""

    #: What `backend="fastest"` found.
    _verdicts: Sequence[Sequence[str]] = ()
    _caller: Caller | None = None

    def __call__(self, x: object, /, *args: object) -> Any:
        """Return `f(x, *args)` in the library of the arguments, which can then differentiate it.

        So the preparation can stand in code for JAX, torch or autograd, and in any function that diffiface
        differentiates. The derivatives are in x and in the floats of args, and are prepared on demand.

        >>> prep = prepare(lambda x, w: np.sum(w * x**2), np.zeros(2), np.ones(2))
        >>> from diffiface import gradient
        >>> gradient(lambda w: prep(np.array([1.0, 3.0]), w), np.ones(2))
        array([1., 9.])
        """
        if (torch := sys.modules.get("torch.compiler")) and torch.is_dynamo_compiling():
            return torch.disable(Prep.__call__)(self, x, *args)
        if self._is_plain_call(x, args):
            return self.value(x, *args)
        self._caller = self._caller or Caller(self)
        return self._caller(self, x, args)

    def _is_plain_call(self, x: object, args: tuple[object, ...]) -> bool:
        """Tell whether `value` serves as it is. The backend jax has to be kept out of any trace around it."""
        if is_followed() or self._backend_name() == "jax":
            return False
        try:
            return any(s.is_plain and s.signature.fits(x, args) for s in self._specializations[:1])
        except TypeError:  # x has integers that JAX is tracing
            return False

    @property
    def backend(self) -> str:
        """The name of the backend that runs the function."""
        self._wake()
        return self._backend_name()

    def __repr__(self) -> str:
        name = getattr(self._request.f, "__qualname__", None) or repr(self._request.f)
        return f"<Prep of {name} on {self._backend_name()} for {', '.join(self._operators)}>"

    def __getstate__(self) -> dict[str, Any]:
        example = self._example
        if example:  # as NumPy's, since JAX would unpickle float64 as float32
            signature, leaves = signature_of(example[0], example[1:])
            example = signature.build(list(map(foreign.to_numpy, leaves)))
        return stored.state_of(self._request, self._operators, self._strict, example)

    def __setstate__(self, state: dict[str, Any]) -> None:
        """The first call prepares, because the function may belong to an object that is not whole yet."""
        request = stored.request_in(state)
        Calls.__init__(self, request, state["ops"], state["strict"], "prepare")
        self._example, self._asleep = state["example"], bool(state["example"])

    def check(self, x: Any, *args: Any) -> None:
        """Raise `PrepMismatchError` if the results at this point are not those of the function as it is now.

        It catches changes in captured data that a call does not see, and takes as long as `prepare`. After
        the error, the next call records again.
        """
        fresh = Calls(self._request, self._operators, True, "prepare")
        fresh._prepare(x, args)  # which compares its recording with a plain call
        for _ in range(3):  # a new path is compiled once it recurs, and only then do both round alike
            ours = answers(self, x, args)
        theirs = answers(fresh, x, args)
        if len(ours) != len(theirs) or not all(agree([a], [b], 0.75) for a, b in zip(theirs, ours)):
            self._specializations = []
            if self._caller:
                self._caller.forget()
            raise PrepMismatchError(
                "The function now gives other results than its preparation does, so data that it captures "
                "has changed unseen. Pass data that changes through args, or prepare again after each change."
            )

    def value(self, x: Any, *args: Any) -> Y_co:
        """`f(x, *args)`, as the backend computes it. No library can differentiate the result."""
        _, results, form = self._run("value", x, args, None)
        if self._may_cut_graphs:
            self._warn_if_detached(x, args)
        return cast("Y_co", form.build(iter(results)))

    def _warn_if_detached(self, x: object, args: tuple[object, ...]) -> None:
        if not WITHIN.get() and any(map(foreign.has_history, foreign.arrays_in((x, args)))):
            warn(
                "prep.value has been given a tensor from the middle of a graph, but its result is detached, "
                "so no gradient will pass through it. Call prep(x, *args) to keep the graph, or detach the "
                "tensor first.",
                UserWarning,
            )
            self._may_cut_graphs = False

    @overload
    def gradient(self, x: list[float], *args: Any, out: Any = None) -> NDArray[np.float64]: ...
    @overload
    def gradient(self, x: X, *args: Any, out: Any = None) -> X: ...
    def gradient(self, x: Any, *args: Any, out: Any = None) -> Any:
        """The gradient, shaped like x. With `out`, its arrays are those of `out`."""
        like_x, results, _ = self._run("gradient", x, args, out)
        return like_x.build(iter(results))

    @overload
    def value_and_gradient(
        self, x: list[float], *args: Any, out: Any = None
    ) -> tuple[Y_co, NDArray[np.float64]]: ...
    @overload
    def value_and_gradient(self, x: X, *args: Any, out: Any = None) -> tuple[Y_co, X]: ...
    def value_and_gradient(self, x: Any, *args: Any, out: Any = None) -> tuple[Any, Any]:
        """The value and the gradient, for the price of the gradient."""
        like_x, results, form = self._run("gradient", x, args, out)
        gradient = like_x.build(remaining := iter(results))
        return form.build(remaining), gradient

    def jacobian(self, x: Any, *args: Any, out: Any = None) -> Any:
        """The matrix of shape (size of y, size of x), in the order of `ravel`."""
        return self._all("jacobian", x, args, out)[1]

    def value_and_jacobian(self, x: Any, *args: Any, out: Any = None) -> tuple[Y_co, Any]:
        """The value and the Jacobian."""
        return cast("tuple[Y_co, Any]", tuple(self._all("jacobian", x, args, out)))

    def hessian(self, x: Any, *args: Any, out: Any = None) -> Any:
        """The matrix of shape (size of x, size of x), in the order of `ravel`."""
        return self._all("hessian", x, args, out)[2]

    def value_gradient_and_hessian(self, x: X, *args: Any, out: Any = None) -> tuple[Y_co, X, Any]:
        """The value, the gradient and the Hessian."""
        return cast("tuple[Y_co, X, Any]", tuple(self._all("hessian", x, args, out)))

    def jvp(self, x: Any, v: Any, *args: Any, out: Any = None) -> Any:
        """The Jacobian times `v`, which is shaped like x. The result is shaped like y."""
        return self._all("jvp", x, args, out, v)[1]

    def value_and_jvp(self, x: Any, v: Any, *args: Any, out: Any = None) -> tuple[Y_co, Any]:
        """The value and the JVP."""
        return cast("tuple[Y_co, Any]", tuple(self._all("jvp", x, args, out, v)))

    def vjp(self, x: X, w: Any, *args: Any, out: Any = None) -> X:
        """`w`, which is shaped like y, times the Jacobian. The result is shaped like x."""
        return cast("X", self._all("vjp", x, args, out, w)[1])

    def value_and_vjp(self, x: X, w: Any, *args: Any, out: Any = None) -> tuple[Y_co, X]:
        """The value and the VJP."""
        return cast("tuple[Y_co, X]", tuple(self._all("vjp", x, args, out, w)))

    def hvp(self, x: X, v: Any, *args: Any, out: Any = None) -> X:
        """The Hessian times `v`. Both are shaped like x."""
        return cast("X", self._all("hvp", x, args, out, v)[2])

    def gradient_and_hvp(self, x: X, v: Any, *args: Any, out: Any = None) -> tuple[X, X]:
        """The gradient and the HVP."""
        return cast("tuple[X, X]", tuple(self._all("hvp", x, args, out, v)[1:]))

    def derivative(self, x: Any, *args: Any, out: Any = None) -> Any:
        """For an x that is one number. The result is shaped like y."""
        return self._all("derivative", x, args, out)[1]

    def value_and_derivative(self, x: Any, *args: Any, out: Any = None) -> tuple[Y_co, Any]:
        """The value and the derivative."""
        return cast("tuple[Y_co, Any]", tuple(self._all("derivative", x, args, out)))

    def second_derivative(self, x: Any, *args: Any, out: Any = None) -> Any:
        """For an x that is one number. The result is shaped like y."""
        return self._all("second_derivative", x, args, out)[2]

    def value_derivative_and_second_derivative(
        self, x: Any, *args: Any, out: Any = None
    ) -> tuple[Y_co, Any, Any]:
        """The value and both derivatives."""
        return cast("tuple[Y_co, Any, Any]", tuple(self._all("second_derivative", x, args, out)))

    def linearize(self, x: Any, *args: Any) -> tuple[Y_co, LinearOperator[Any]]:
        """The value, and the Jacobian as an operator on flat vectors. The forward work is done once, here."""
        y, operator = self._all("linearize", x, args, None)
        return y, operator

    def hessian_operator(self, x: Any, *args: Any) -> tuple[Y_co, LinearOperator[Any]]:
        """The value, and the Hessian as an operator on flat vectors. The work at x is done once, here."""
        y, operator = self._all("hessian_operator", x, args, None)
        return y, operator

    def sparsity(self, op: str | None = None) -> Any:
        """The pattern and the colours of `"jacobian"` or `"hessian"`, on the path that was used last."""
        matrices = [name for name in self._operators if name in ("jacobian", "hessian")]
        op = matrices[0] if op is None and len(matrices) == 1 else op
        if self._request.sparse is False or op not in matrices:
            raise InputError(
                f"This preparation has no sparse {op or 'matrix'}. Name 'jacobian' or 'hessian', and pass "
                "that to prepare in ops, with sparse=True."
            )
        self._wake()
        for spec in self._specializations:
            if op in spec.latest and (run := spec.latest[op]()):
                return cast("Any", run).sparsity
        raise InputError(
            "No path of the function could be kept, since an operation raised where it was prepared. "
            "Prepare it at another point."
        )

    def explain(self, *point: Any) -> str:
        """Describe the loops and branches, any special point, the simplified program, and what calls NumPy.

        It is about the path at the point of preparation, unless `point` gives another x and args. The text
        is for people, and may change.

        >>> print(prepare(lambda x: np.sum(x**2), np.zeros(2)).explain())  # doctest: +ELLIPSIS
        <Prep of <lambda> on tape for gradient>
        It was recorded as 3 operations...
        """
        if not (point := point or self._example):
            raise InputError("This was prepared inside a function being differentiated. Pass x and args.")
        text = explanation(*self._specialization_at(point[0], point[1:]), self._operators)
        choice = ["", "Choice of backend", *columns(self._verdicts, 99)] if self._verdicts else []
        return Text("\n".join([repr(self), text[0], *choice, *text[1:]]))

    def profile(self, x: Any, *args: Any) -> Profile:
        """The tape's time in each kernel, with the source lines that it serves. Print the result.

        `steps[op]` lists the steps, each with `seconds`, `lines` (a file and a number each) and `what`.
        """
        return profile(*self._specialization_at(x, args), self._operators)


SPECIAL[id(Prep.__call__)] = as_it_is  # since it has the recorder follow the function


def request_for(
    f: Any, backend: str | Backend | None, has_aux: bool, mode: Any = None, sparse: Any = False
) -> Request:
    if not callable(f):
        raise InputError(f"The first argument must be the function, but it is a {type(f).__name__}.")
    if mode not in (None, "forward", "reverse"):
        raise InputError(
            f"mode is {mode!r}, but it must be 'forward', 'reverse', or None to choose by the sizes."
        )
    sparse = bool(sparse) if sparse is None or isinstance(sparse, np.bool_) else sparse
    chosen = None if backend is None else registry.resolve(backend)
    return Request(f, None if isinstance(chosen, registry.Fastest) else chosen, has_aux, mode, sparse)


def prepare(
    f: Callable[..., Y],
    x: Any,
    *args: Any,
    backend: str | Backend | None = None,
    ops: str | Iterable[str] = "gradient",
    has_aux: bool = False,
    strict: bool = True,
    mode: str | None = None,
    sparse: Any = False,
) -> Prep[Y]:
    """Record `f(x, *args)`, compile it and make a warm-up call, so that every later call is fast.

    `x` is what is differentiated: a float, an array, or a nest of tuples, lists, dicts, named tuples and
    dataclasses. `args` are not differentiated, and their arrays and floats may change from call to call.
    `ops` names the operators to prepare, which share one recording. `mode` is `"forward"` or `"reverse"`
    for a Jacobian, and `sparse` is `True` or a known pattern for a Jacobian or a Hessian.
    `backend` defaults to the tape for NumPy code, and to a function's own library for native code.
    With `has_aux`, `f` returns `(y, aux)`, and so does every operator in place of the value. With
    `strict=False` another shape, dtype or structure is prepared too, and is no error.

    >>> prep = prepare(lambda x: np.sum(x**2), np.zeros(2))
    >>> prep.gradient(np.array([1.0, 3.0]))
    array([2., 6.])
    """
    operators = tuple(dict.fromkeys([ops] if isinstance(ops, str) else ops))
    if not operators or not set(operators) <= LAYOUTS.keys():
        raise InputError(f"ops is {ops!r}, but it must be one or more of {', '.join(map(repr, LAYOUTS))}.")
    return preparer(request_for(f, backend, has_aux, mode, sparse), backend, operators, strict)(x, args)


def preparer(
    request: Request, backend: str | Backend | None, operators: tuple[str, ...], strict: bool
) -> Callable[[Any, tuple[Any, ...]], Prep[Any]]:
    """Return what prepares a request for x and args, on the fastest backend if that is the choice."""
    if request.sparse is not False and {"jacobian", "hessian"}.isdisjoint(operators):
        raise InputError("sparse is for a matrix. Add 'jacobian' or 'hessian' to ops, or drop it.")
    if backend is None or request.backend:
        return Prep(request, operators, strict, "prepare")._prepare

    def fastest(x: Any, args: tuple[Any, ...]) -> Prep[Any]:
        from .runtime.fastest import race

        def prepared(backend: Backend | None) -> Prep[Any]:
            return Prep(replace(request, backend=backend), operators, strict, "prepare")._prepare(x, args)

        winner, verdicts = race(cast("registry.Fastest", registry.resolve(backend)).budget, prepared, x, args)
        winner._verdicts = verdicts
        return winner

    return fastest
