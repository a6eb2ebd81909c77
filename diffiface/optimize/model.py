"""A user's function of structures, as a function of the solver's vector with float64 derivatives."""

from __future__ import annotations

import copy
import functools
import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from time import perf_counter
from typing import Any

import numpy as np
from scipy.linalg.blas import dasum
from scipy.optimize import Bounds

from ..errors import DiffifaceError, InputError, UntraceableError, warn
from ..ir.core import FLOAT64
from ..prep import Prep, preparer, request_for
from ..protocol import Backend
from ..reports.origin import origin
from ..sparse.given import IncompletePatternError
from ..trace.callers import adapter
from ..trees.tree import branch_of
from ..unprepared import ForFit
from .false_slopes import Box, difference, differences, off_the_kink
from .numbers import Vector, as_float64, as_vector
from .pace import Pace
from .plain_calls import call_as_prepared
from .singular import Differences
from .variables import Variables

Args = tuple[Any, ...]

_CALLS_IN_A_FIT = 20
_FILLED = "The solver gets finite differences for such entries"


@adapter
def _on_vector(f: Callable[..., Any], variables: Variables, scalar: bool, vector: Any, *args: Any) -> Any:
    y = f(variables.argument(vector), *args)
    if isinstance(y, float):  # to ask a traced one for its shape would tie the recording to its exact type
        return y
    if scalar and type(y) in (list, tuple) and len(y) == 1:
        (y,) = y
    shape = getattr(y, "shape", ())
    if scalar and shape and math.prod(shape) == 1:  # SciPy takes those too
        return (y if hasattr(y, "reshape") else y.to_numpy()).reshape(())
    return y


def as_args(args: Any) -> Args:
    return args if isinstance(args, tuple) else (args,)


class Model:
    """Each operator is prepared where it is first asked for, and those in `ops` share one recording.

    A `scalar` model has a gradient as its first derivative, and any other a Jacobian. One that is `for_scipy`
    serves a solver that would otherwise take differences, and that keeps its args still between a value and
    a derivative. It gets differences for entries that are not finite, on the inner side of any `bounds`.
    """

    #: These are also the values for an object that was pickled without them.
    _bounds: Callable[[], Bounds] | None = None
    _warns_of_differences = True
    #: Whether the pattern may leave out weak couplings, as SciPy allows. The whole one is then found.
    completes_pattern = False
    #: From a y that is not scalar, the gradient in y of what the solver minimises. By default that is y.
    residuals: Callable[[Vector], Vector] = staticmethod(np.asarray)
    #: The value at the last point, if that may lie on a kink, and the count of points that met no hint.
    _edge: Any = None
    _calls = 0
    #: The last point on a kink, and the one beside it whose derivative the solver got.
    _left: tuple[bytes, Vector] | None = None
    #: A model of the same function, with which this one warns only once.
    sibling: Model | None = None
    #: Whether the solver runs no other code of the user's, which might change captured data.
    is_alone = False
    #: What times the first derivatives, if differences may take their place, and whether they have.
    _pace: Pace | None = None
    _takes_differences = False
    #: Gives the first derivative and the value from a kept recording, for as long as that holds.
    _shortcut: Callable[[Vector], Sequence[Any] | None] | None = None

    def __init__(
        self,
        f: Callable[..., Any],
        variables: Variables,
        backend: str | Backend | None,
        ops: Sequence[str] = (),
        *,
        scalar: bool = True,
        sparse: Any = False,
        for_scipy: bool = False,
        bounds: Callable[[], Bounds] | None = None,
        warns_of_differences: bool = True,
    ) -> None:
        self.f = functools.partial(_on_vector, f, variables, scalar)
        self.variables, self.backend, self.ops, self.sparse = variables, backend, tuple(ops), sparse
        self.first = "gradient" if scalar else "jacobian"
        self._as_value: Callable[[Any], Any] = float if scalar else as_vector
        self._preps: dict[str, Prep[Any]] = {}
        self._spare: list[Any] = []  # the half of the last evaluation that has not been asked for yet
        self._reported, self._for_scipy = False, for_scipy
        self._bounds, self._warns_of_differences = bounds, warns_of_differences

    @property
    def own(self) -> Callable[..., Any]:
        """The function as it was given, which takes x0's structure."""
        function: Callable[..., Any] = self.f.args[0]
        return function

    @property
    def calls_plainly(self) -> bool:
        """Whether `value` has been calling the function itself, and not a backend's version of it."""
        return self.backend is None and all(prep.backend == "tape" for prep in self._preps.values())

    def prep(self, op: str, x: Vector, args: Args) -> Prep[Any]:
        if op not in self._preps:
            ops = self.ops if op in self.ops else (op,)
            sparse = self.sparse if "jacobian" in ops or "hessian" in ops else False

            def prepare(sparse: Any) -> Prep[Any]:
                return self._prepared(ops, sparse, self.variables.converted(x), args)

            try:
                prep = prepare(sparse)
            except UntraceableError as error:
                if self._for_scipy:
                    error.add_note(
                        "Or pass the derivative yourself, or jac='2-point' where SciPy takes that."
                    )
                raise
            except IncompletePatternError as error:
                if not self.completes_pattern:
                    raise
                try:
                    prep = prepare(True)
                except InputError:  # it is not NumPy code, so its pattern cannot be found
                    raise error from None
            self._preps.update(dict.fromkeys(ops, prep))
        return self._preps[op]

    def _prepared(self, ops: tuple[str, ...], sparse: object, x: object, args: Args) -> Prep[Any]:
        request = request_for(self.f, self.backend, False, None, sparse)
        request.sees_kinks, request.expected_calls = True, _CALLS_IN_A_FIT if self._for_scipy else math.inf
        if others := [*self._preps.values(), *(self.sibling._preps.values() if self.sibling else ())]:
            request.findings = others[0]._request.findings
        is_chosen = self.backend is None or request.backend is not None
        if self._for_scipy and is_chosen:
            prep = ForFit(request, ops, self.is_alone)._prepare(x, args)
            if self.first in ops and sparse is False and getattr(x, "dtype", None) is FLOAT64:
                self._shortcut = prep.shortcut(self.first)
                self._pace = Pace() if self.backend is None and len(ops) == 1 else None
            return prep
        if not is_chosen:  # the backends can be compared only once they have compiled
            request.expected_calls = None
        return preparer(request, self.backend, ops, True)(x, args)

    def can_prepare(self, op: str, args: Args) -> bool:
        """Prepare an operator that the solver can do without, and tell whether the function allows it."""
        try:
            self.prep(op, self.variables.x0, args)
        except DiffifaceError:
            if self.backend is not None or self.sparse is not False:
                raise
            return False
        return True

    def evaluate(self, op: str, x: Vector, args: Args, *seed: Vector) -> tuple[Any, Any]:
        """The value and the derivative for a first derivative, and else `None` and the derivative."""
        prep = self._preps.get(op) or self.prep(op, x, args)
        if self._shortcut and op == self.first:
            if results := self._shortcut(x):
                return self._as_value(results[1]), results[0]
            self._shortcut = None
        if self._pace and op == self.first:
            return self._paced(self._pace, prep, x, args)
        return self._exact(prep, op, x, args, *seed)

    def _paced(self, pace: Pace, prep: Prep[Any], x: Vector, args: Args) -> tuple[Any, Any]:
        """Return the value and the first derivative, by differences once those have proved much quicker."""
        if self._takes_differences:

            def plainly(point: Vector) -> Any:
                return copy.copy(self._plainly(point, args))  # the function may use its result again

            with np.errstate(all="ignore"):
                matrix = differences(plainly, x, self.variables.eps ** (1 / 3), self._box(x))
            return plainly(x), matrix.ravel() if self.first == "gradient" else matrix
        tally, began = prep._request.tally, perf_counter()
        before, found = tally.recordings, self._exact(prep, self.first, x, args)
        if pace.is_due(perf_counter() - began, tally.recordings > before):
            self._takes_differences = pace.prefers_differences(lambda: self._plainly(x, args), 2 * x.size + 1)
            self._edge = None if self._takes_differences else self._edge
        return found

    def _exact(self, prep: Prep[Any], op: str, x: Vector, args: Args, *seed: Vector) -> tuple[Any, Any]:
        convert = self.variables.converted
        prep._request.findings.latest = None
        if op == "gradient":
            y, found = prep.value_and_gradient(convert(x), *args)
        elif op == "jacobian":
            y, found = prep.value_and_jacobian(convert(x), *args)
        elif op == "value":
            return self._as_value(prep.value(convert(x), *args)), None
        else:
            y, found = None, getattr(prep, op)(convert(x), *map(convert, seed), *args)
        if type(found) is not np.ndarray or found.dtype is not FLOAT64:
            found = as_float64(found)
        y, findings = None if y is None else self._as_value(y), prep._request.findings
        if op in findings.shortfalls:
            found = self._differenced(op, x, args, findings.shortfalls[op].step, found, *seed)
        elif op == self.first:
            self._edge = y if self._may_be_on_an_edge(prep, found) else None
        return y, found

    def _box(self, x: Vector) -> Box:
        lower, upper, start = np.full(x.size, -math.inf), np.full(x.size, math.inf), self.variables.x0
        with suppress(InputError):  # SciPy has taken the bounds, so a form that we cannot read is no error
            if self._bounds:
                lower, upper = (limits := self._bounds()).lb, limits.ub
        # An entry that passes close to zero keeps some of the size that it began with.
        return Box(lower, upper, np.maximum(abs(x), 0.1 * np.where(start == 0, 1, abs(start))))

    def _differenced(self, op: str, x: Vector, args: Args, step: float, like: Any, *seed: Vector) -> Any:
        """Take a derivative by differences of the one below it, and return it in the form of `like`."""

        def below(point: Vector) -> Any:
            return (
                self.evaluate("value", point, args)[0]
                if op == self.first
                else self.evaluate("gradient", point, args)[1]
            )

        step = step if op == self.first else step**0.75
        with np.errstate(all="ignore"):
            if seed:
                return difference(below, x, seed[0], step, self._box(x))
            matrix = differences(below, x, step, self._box(x))
        matrix = (matrix + matrix.T) / 2 if op == "hessian" else matrix.reshape(like.shape)
        return matrix if type(like) is np.ndarray else type(like)(matrix)

    def _may_be_on_an_edge(self, prep: Prep[Any], found: Any) -> bool:
        if finding := prep._request.findings.latest:
            return finding.is_on_a_kink
        # Native code gives no hints, so a zero at the start has to serve as one.
        self._calls += 1
        is_native = self._calls <= 2 and any(spec.is_native for spec in prep._specializations)
        return is_native and not abs(found).reshape(-1, found.shape[-1]).sum(0).all()

    def _leaving_kinks(self, found: Any, x: Vector, args: Args) -> Any:
        """Return the first derivative of the last evaluation, or one from beside x that leads downhill."""
        y, step = self._edge, self.variables.eps**0.45
        with np.errstate(all="ignore"):
            weights = None if self.first == "gradient" else self.residuals(y)
            point, found = off_the_kink(
                lambda point: self.evaluate(self.first, point, args)[1], found, weights, x, step, self._box(x)
            )
        self._left = x.tobytes(), point
        return found

    def _on_that_side(self, x: Any) -> Vector:
        """Return where the first derivative for x was last taken, so that the second is of the same side."""
        x = self.variables.vector(x)
        return self._left[1] if self._left and self._left[0] == x.tobytes() else x

    def value(self, x: Any, *args: Any) -> Any:
        """For a solver that seldom wants the derivative. Unless a backend is named, this is a plain call."""
        x = self.variables.vector(x)
        if self.backend is None and (not self.ops or self.prep(self.first, x, args).backend == "tape"):
            return self._plainly(x, args)
        return self.evaluate("value", x, args)[0]

    def _plainly(self, x: Vector, args: Args) -> Any:
        y = self.f(self.variables.converted(x.copy()), *args)
        return self._as_value(as_float64(y) if self.first == "gradient" else y)

    def begin_fit(self) -> None:
        """Have the next call compare all the data that the function captures, however large."""
        for prep in self._preps.values():
            prep._expire_watches()

    def settle(self, x: Any, args: Args) -> None:
        """Call the function itself at a solution, so that any object in which it stores x holds that.

        The solver did not ask for this call, so a failure of it must not cost the user the result.
        """
        preps, variables = list(self._preps.values()), self.variables
        if preps and all([type(prep) is ForFit and prep.has_no_effects for prep in preps]):
            return
        with suppress(Exception), np.errstate(all="ignore"):
            if variables.is_complex or not preps:
                self.own(np.array(x) if variables.plain else variables.unravel(x), *args)
            else:
                call_as_prepared(self.f, variables.converted(np.array(x, float)), args, preps)

    def both(self, x: Any, *args: Any) -> tuple[Any, Any]:
        x = self.variables.vector(x)
        y, found = self.evaluate(self.first, x, args)
        return y, self._checked(found, self.first, x, args)

    def _half(self, wanted: int, x: Vector, args: Args) -> Any:
        """The other half is kept for one call, and only while x, args and captures stay the same."""
        key = [x.tobytes(), *map(self._stamp, args)] if args and not self.is_alone else x.tobytes()
        spare, self._spare = self._spare, []
        if spare and spare[0] == wanted and spare[1] == key:
            prep = None if self._for_scipy else self._preps.get(self.first)
            if not (prep and prep._is_stale()):
                return spare[2]
        if self._takes_differences and not wanted:
            return copy.copy(self._plainly(x, args))
        pair = self.evaluate(self.first, x, args)
        self._spare = [1 - wanted, key, pair[1 - wanted], args]
        return pair[wanted]

    def _stamp(self, arg: Any) -> Any:
        if type(arg) is float or self._for_scipy:
            return arg if type(arg) is float else id(arg)
        if type(arg) is np.ndarray:
            return arg.tobytes()
        nest = branch_of(arg)
        return [self._stamp(nest.child(arg, key)) for key in nest.keys] if nest else id(arg)

    def shared_value(self, x: Any, *args: Any) -> Any:
        """For a solver that usually wants the derivative at the same point next."""
        return self._half(0, self.variables.vector(x), args)

    def derivative(self, x: Any, *args: Any) -> Any:
        x = self.variables.vector(x)
        return self._checked(self._half(1, x, args), self.first, x, args)

    def finite_derivative(self, x: Any, *args: Any) -> Any:
        """Give the first derivative with differences for what is not finite, as if it were `for_scipy`."""
        x = self.variables.vector(x)
        return self._checked(self._half(1, x, args), self.first, x, args, fills=True)

    def hessian(self, x: Any, *args: Any) -> Any:
        x = self._on_that_side(x)
        return self._checked(self.evaluate("hessian", x, args)[1], "hessian", x, args)

    def hvp(self, x: Any, p: Any, *args: Any) -> Any:
        x, p = self._on_that_side(x), self.variables.vector(np.ravel(p))
        found = self.evaluate("hvp", x, args, p)[1]
        return self._checked(found, "hvp", x, args, p) if np.isfinite(p).all() else found

    def _checked(
        self, found: Any, op: str, x: Vector, args: Args, direction: Vector | None = None, fills: bool = False
    ) -> Any:
        if _is_finite(found):
            return (
                self._leaving_kinks(found, x, args) if self._edge is not None and op == self.first else found
            )
        filled = (fills or self._for_scipy) and self._fill(found, op, x, args, direction)
        if not self._reported and (self._warns_of_differences or not filled):
            self._reported = True
            point = np.array2string(x, separator=", ", threshold=20, precision=17, max_line_width=10**6)
            where = self.origin(op, x, args)
            cause = f"{where} first produced that" if where else "The tape can name the line, for NumPy code"
            remedy = _FILLED if filled else "Start elsewhere, or keep the solver away from there with bounds"
            message = f"The {op} is not finite at x = {point}. {cause}. {remedy}. This is reported once."
            warn(message, RuntimeWarning)
        return found

    def _fill(self, found: Any, op: str, x: Vector, args: Args, direction: Vector | None = None) -> bool:
        """Put differences in place of the entries that are not finite, and tell whether that succeeded."""

        def gradient(point: Vector) -> Any:
            found = self.evaluate("gradient", point, args)[1]
            if not _is_finite(found):
                self._fill(found, "gradient", point, args)
            return found

        eps, upper = self.variables.eps, self._box(x).upper
        with np.errstate(all="ignore"):
            if op == self.first:
                return Differences(lambda point: self.evaluate("value", point, args)[0], x, eps, upper).fill(
                    found
                )
            near = Differences(gradient, x, eps ** (2 / 3), upper)  # the gradient may hold differences too
            return near.fill(found) if direction is None else near.fill_product(found, direction)

    def origin(self, op: str, x: Vector, args: Args) -> str | None:
        """The line at which the derivative stops being finite, if that can be found."""
        with np.errstate(all="ignore"):
            spec, leaves = self._preps[op]._specialization_at(self.variables.converted(x), args)
            site = origin(spec, leaves, second=op != self.first)
        return site and str(site)


def _is_finite(derivative: Any) -> bool:
    entries = derivative.ravel() if type(derivative) is np.ndarray else derivative.data
    # The sum is several times as quick as np.isfinite, but it can overflow.
    return bool(not entries.size or dasum(entries) < math.inf or np.isfinite(entries).all())


def jacobian_model(
    f: Callable[..., Any],
    variables: Variables,
    backend: str | Backend | None,
    sparse: Any,
    scipy_pattern: Any = None,
    **options: Any,
) -> Model:
    """Make the model whose Jacobian SciPy gets. A pattern under SciPy's own keyword overrides `sparse`."""
    pattern = sparse if scipy_pattern is None else scipy_pattern
    model = Model(
        f, variables, backend, ["jacobian"], scalar=False, sparse=pattern, for_scipy=True, **options
    )
    model.completes_pattern = scipy_pattern is not None
    return model


def _densified(function: Callable[..., Any], *args: Any) -> Any:
    matrix = function(*args)
    return matrix.toarray() if hasattr(matrix, "toarray") else matrix


def dense(function: Callable[..., Any]) -> Callable[..., Any]:
    """For a solver that takes no sparse matrix. Finding the entries still takes fewer products."""
    return functools.partial(_densified, function)
