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
from .reports.explain import explanation
from .reports.profile import Profile, profile
from .reports.text import Text, columns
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
    """A preparation computes the derivatives of one function quickly. `diffiface.prepare` makes it.

    Each operator is a method, which takes x and args as the function does. It computes the same as the
    function of that name in `diffiface`, and `out` means the same. Only `value` and the operators that were
    named in `ops` can be called. Threads may share a preparation, and it can be pickled if its function and
    args can.
    """

    #: What `backend="fastest"` found.
    _verdicts: Sequence[Sequence[str]] = ()
    _caller: Caller | None = None

    def __call__(self, x: object, /, *args: object) -> Any:
        """Return `f(x, *args)` in such a way that JAX, PyTorch, autograd or diffiface can differentiate it.

        The result belongs to the library of the arguments, so the preparation can be one step of a larger
        model. It is differentiable in x and in the floats of args. Each derivative is prepared when it is
        first needed.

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
        """This is the name of the backend that computes the derivatives."""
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
        """Check that the preparation still agrees with the function, at this point.

        Use it to catch changes that calls do not notice, such as in a file that the function reads. It takes
        as long as `prepare`.

        Raises:
            PrepMismatchError: If the results differ. The next call then records the function again.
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
        """Return `f(x, *args)`. Unlike that of `prep(x, *args)`, this result cannot be differentiated."""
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
        """Return the gradient with respect to x, which is shaped like x."""
        like_x, results, _ = self._run("gradient", x, args, out)
        return like_x.build(iter(results))

    @overload
    def value_and_gradient(
        self, x: list[float], *args: Any, out: Any = None
    ) -> tuple[Y_co, NDArray[np.float64]]: ...
    @overload
    def value_and_gradient(self, x: X, *args: Any, out: Any = None) -> tuple[Y_co, X]: ...
    def value_and_gradient(self, x: Any, *args: Any, out: Any = None) -> tuple[Any, Any]:
        """Return `(y, gradient)`, which costs no more than the gradient alone."""
        like_x, results, form = self._run("gradient", x, args, out)
        gradient = like_x.build(remaining := iter(results))
        return form.build(remaining), gradient

    def jacobian(self, x: Any, *args: Any, out: Any = None) -> Any:
        """Return the Jacobian, with a row for each entry of y and a column for each entry of x."""
        return self._all("jacobian", x, args, out)[1]

    def value_and_jacobian(self, x: Any, *args: Any, out: Any = None) -> tuple[Y_co, Any]:
        """Return `(y, jacobian)`, the value of the function and its Jacobian."""
        return cast("tuple[Y_co, Any]", tuple(self._all("jacobian", x, args, out)))

    def hessian(self, x: Any, *args: Any, out: Any = None) -> Any:
        """Return the Hessian, with a row and a column for each entry of x."""
        return self._all("hessian", x, args, out)[2]

    def value_gradient_and_hessian(self, x: X, *args: Any, out: Any = None) -> tuple[Y_co, X, Any]:
        """Return `(y, gradient, hessian)`, the value of the function and both derivatives."""
        return cast("tuple[Y_co, X, Any]", tuple(self._all("hessian", x, args, out)))

    def jvp(self, x: Any, v: Any, *args: Any, out: Any = None) -> Any:
        """Return the Jacobian times `v`. `v` is shaped like x, and the result like y."""
        return self._all("jvp", x, args, out, v)[1]

    def value_and_jvp(self, x: Any, v: Any, *args: Any, out: Any = None) -> tuple[Y_co, Any]:
        """Return `(y, jvp)`, the value of the function and its Jacobian times `v`."""
        return cast("tuple[Y_co, Any]", tuple(self._all("jvp", x, args, out, v)))

    def vjp(self, x: X, w: Any, *args: Any, out: Any = None) -> X:
        """Return `w` times the Jacobian. `w` is shaped like y, and the result like x."""
        return cast("X", self._all("vjp", x, args, out, w)[1])

    def value_and_vjp(self, x: X, w: Any, *args: Any, out: Any = None) -> tuple[Y_co, X]:
        """Return `(y, vjp)`, the value of the function and `w` times its Jacobian."""
        return cast("tuple[Y_co, X]", tuple(self._all("vjp", x, args, out, w)))

    def hvp(self, x: X, v: Any, *args: Any, out: Any = None) -> X:
        """Return the Hessian times `v`. Both `v` and the result are shaped like x."""
        return cast("X", self._all("hvp", x, args, out, v)[2])

    def gradient_and_hvp(self, x: X, v: Any, *args: Any, out: Any = None) -> tuple[X, X]:
        """Return `(gradient, hvp)`, the gradient of the function and its Hessian times `v`."""
        return cast("tuple[X, X]", tuple(self._all("hvp", x, args, out, v)[1:]))

    def derivative(self, x: Any, *args: Any, out: Any = None) -> Any:
        """Return the derivative for an x that is one number. It is shaped like y."""
        return self._all("derivative", x, args, out)[1]

    def value_and_derivative(self, x: Any, *args: Any, out: Any = None) -> tuple[Y_co, Any]:
        """Return `(y, derivative)` for a function whose x is one number."""
        return cast("tuple[Y_co, Any]", tuple(self._all("derivative", x, args, out)))

    def second_derivative(self, x: Any, *args: Any, out: Any = None) -> Any:
        """Return the second derivative for an x that is one number. It is shaped like y."""
        return self._all("second_derivative", x, args, out)[2]

    def value_derivative_and_second_derivative(
        self, x: Any, *args: Any, out: Any = None
    ) -> tuple[Y_co, Any, Any]:
        """Return `(y, derivative, second_derivative)` for a function whose x is one number."""
        return cast("tuple[Y_co, Any, Any]", tuple(self._all("second_derivative", x, args, out)))

    def linearize(self, x: Any, *args: Any) -> tuple[Y_co, LinearOperator[Any]]:
        """Return the value, and the Jacobian as a SciPy `LinearOperator` on flat vectors.

        Use it for many products at one point, since the work that they share is done once, here. The operator
        stays valid if x is overwritten or the preparation is called again.
        """
        y, operator = self._all("linearize", x, args, None)
        return y, operator

    def hessian_operator(self, x: Any, *args: Any) -> tuple[Y_co, LinearOperator[Any]]:
        """Return the value, and the Hessian as a SciPy `LinearOperator` on flat vectors.

        It is to the Hessian what `linearize` is to the Jacobian.
        """
        y, operator = self._all("hessian_operator", x, args, None)
        return y, operator

    def sparsity(self, op: str | None = None) -> Any:
        """Describe which entries of a sparse matrix can be non-zero, and how they are computed.

        If the function has several recordings, this describes the one that was used last.

        Args:
            op: `"jacobian"` or `"hessian"`. You may leave it out if only one of them was prepared.

        Returns:
            An object with the boolean matrix `pattern`, the number `colours` of products in a call, the
            arrays `column_colours` and `row_colours`, and a method `plot(ax=None)`.
        """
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
        """Return a report on what diffiface has made of the function.

        It lists the loops, branches and guards, any special point, the simplified program, and the steps that
        call NumPy. The text is meant for people, and may change between releases.

        Args:
            *point: An x and its args to report on. The default is the point of preparation.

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
        """Measure where the time of a call goes, and which lines of your code it is spent on.

        This needs the compiled tape as the backend.

        Returns:
            A report to print. Its `steps[op]` lists the steps of an operator. Each has its `seconds`, a
            description `what`, and its `lines` as pairs of a file and a line number.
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
    """Prepare a function, so that its derivatives can be computed quickly at many points.

    This records `f(x, *args)`, checks the recording against a plain call, compiles the derivatives, and makes
    a first call to warm them up.

    Args:
        f: The function, which is differentiated with respect to its first argument.
        x: An example of that argument. It is a float, an array, or a structure of them, made of tuples,
            lists, dicts, named tuples and dataclasses.
        *args: Examples of the other arguments. Their arrays and floats may change freely from call to call. A
            change in anything else, such as an `int`, has the function recorded again.
        backend: The name of a backend, or the result of `diffiface.backend`. The default is `"tape"` for
            NumPy code, and the function's own library for JAX, PyTorch or autograd code.
        ops: The operator to prepare, or a list of them. The names are `"value"`, `"gradient"`, `"jacobian"`,
            `"hessian"`, `"jvp"`, `"vjp"`, `"hvp"`, `"derivative"`, `"second_derivative"`, `"linearize"` and
            `"hessian_operator"`.
        has_aux: Whether `f` returns a pair `(y, aux)`, of which only y is differentiated. Operators that
            return the value then return that pair in its place.
        strict: Whether a call with another shape, dtype or structure raises `PrepMismatchError`. With
            `False`, such a call is prepared too.
        mode: `"forward"` computes a Jacobian by columns, and `"reverse"` by rows. By default diffiface
            chooses the cheaper way.
        sparse: With `True`, Jacobians and Hessians are sparse matrices, whose pattern diffiface finds. If you
            know the pattern, you may pass a matrix that marks it.

    Returns:
        A `Prep`, which has a method for each operator.

    Raises:
        UntraceableError: If `f` does something that cannot be differentiated, draws random numbers, or keeps
            state between calls.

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
