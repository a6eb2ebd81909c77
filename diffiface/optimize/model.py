"""A user's function of structures, as a function of the solver's vector with float64 derivatives."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from scipy.linalg.blas import dasum

from ..captures.probes import sampler
from ..errors import UntraceableError, warn
from ..ir.core import FLOAT64
from ..prep import Prep, prepare
from ..protocol import Backend
from ..reports.origin import origin
from ..structures.trees import branch_of
from .removable import fill
from .variables import Variables, Vector, as_float64, as_vector

Args = tuple[Any, ...]

_FILLED = (
    "The function is smooth there, so the cause is a zero times an infinity, as from a zero in the data, and "
    "the solver gets finite differences for such entries. Leave that point out with np.where to avoid them"
)


def _on_vector(f: Callable[..., Any], variables: Variables, scalar: bool, vector: Any, *args: Any) -> Any:
    y = f(variables.argument(vector), *args)
    if scalar and type(y) in (list, tuple) and len(y) == 1:
        (y,) = y
    shape = getattr(y, "shape", ())
    return y.reshape(()) if scalar and shape and math.prod(shape) == 1 else y  # SciPy takes those too


def as_args(args: Any) -> Args:
    return args if isinstance(args, tuple) else (args,)


class Model:
    """Each operator is prepared where it is first asked for, and those in `ops` share one recording.

    A `scalar` model has a gradient as its first derivative, and any other a Jacobian. One that is `for_scipy`
    serves a function that takes `jac=`, and keeps its args still between a value and a derivative.
    """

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
    ) -> None:
        self.f = functools.partial(_on_vector, f, variables, scalar)
        self.variables, self.backend, self.ops, self.sparse = variables, backend, tuple(ops), sparse
        self.first = "gradient" if scalar else "jacobian"
        self._as_value: Callable[[Any], Any] = float if scalar else as_vector
        self._preps: dict[str, Prep[Any]] = {}
        self._spare: list[Any] = []  # the half of the last evaluation that has not been asked for yet
        self._reported, self._for_scipy = False, for_scipy

    def prep(self, op: str, x: Vector, args: Args) -> Prep[Any]:
        if op not in self._preps:
            ops = self.ops if op in self.ops else (op,)
            sparse = self.sparse if "jacobian" in ops or "hessian" in ops else False
            point = self.variables.converted(x)
            try:
                prep = prepare(self.f, point, *args, backend=self.backend, ops=ops, sparse=sparse)
            except UntraceableError as error:
                if self._for_scipy:
                    error.add_note(
                        "Or pass the derivative yourself, or jac='2-point' where SciPy takes that."
                    )
                raise
            self._preps.update(dict.fromkeys(ops, prep))
        return self._preps[op]

    def evaluate(self, op: str, x: Vector, args: Args, *seed: Vector) -> tuple[Any, Any]:
        """The value and the derivative for a first derivative, and else `None` and the derivative."""
        prep, convert = self._preps.get(op) or self.prep(op, x, args), self.variables.converted
        if op == "gradient":
            y, found = prep.value_and_gradient(convert(x), *args)
        elif op == "jacobian":
            y, found = prep.value_and_jacobian(convert(x), *args)
        elif op == "value":
            return self._as_value(prep.value(convert(x), *args)), None
        else:
            return None, as_float64(getattr(prep, op)(convert(x), *map(convert, seed), *args))
        return self._as_value(y), found if type(
            found
        ) is np.ndarray and found.dtype is FLOAT64 else as_float64(found)

    def value(self, x: Any, *args: Any) -> Any:
        """For a solver that seldom wants the derivative. Unless a backend is named, this is a plain call."""
        x = self.variables.vector(x)
        if self.backend is None and (not self.ops or self.prep(self.first, x, args).backend == "tape"):
            y = self.f(self.variables.converted(x.copy()), *args)
            return self._as_value(as_float64(y) if self.first == "gradient" else y)
        return self.evaluate("value", x, args)[0]

    def both(self, x: Any, *args: Any) -> tuple[Any, Any]:
        x = self.variables.vector(x)
        y, found = self.evaluate(self.first, x, args)
        return y, self._checked(found, self.first, x, args)

    def _half(self, wanted: int, x: Vector, args: Args) -> Any:
        """The other half is kept for one call, and only while x, args and captures stay the same."""
        key = [x.tobytes(), *map(self._stamp, args)] if args else x.tobytes()
        spare, self._spare = self._spare, []
        if spare and spare[0] == wanted and spare[1] == key:
            prep = None if self._for_scipy else self._preps.get(self.first)
            if not (prep and prep._is_stale()):
                return spare[2]
        pair = self.evaluate(self.first, x, args)
        self._spare = [1 - wanted, key, pair[1 - wanted], args]
        return pair[wanted]

    def _stamp(self, arg: Any) -> Any:
        if type(arg) is float or self._for_scipy:
            return arg if type(arg) is float else id(arg)
        if type(arg) is np.ndarray:
            return sampler(arg)()
        nest = branch_of(arg)
        return [self._stamp(nest.child(arg, key)) for key in nest.keys] if nest else id(arg)

    def shared_value(self, x: Any, *args: Any) -> Any:
        """For a solver that usually wants the derivative at the same point next."""
        return self._half(0, self.variables.vector(x), args)

    def derivative(self, x: Any, *args: Any) -> Any:
        x = self.variables.vector(x)
        return self._checked(self._half(1, x, args), self.first, x, args)

    def hessian(self, x: Any, *args: Any) -> Any:
        x = self.variables.vector(x)
        return self._checked(self.evaluate("hessian", x, args)[1], "hessian", x, args)

    def hvp(self, x: Any, p: Any, *args: Any) -> Any:
        x, p = self.variables.vector(x), self.variables.vector(np.ravel(p))
        found = self.evaluate("hvp", x, args, p)[1]
        return self._checked(found, "hvp", x, args) if np.isfinite(p).all() else found

    def _checked(self, found: Any, op: str, x: Vector, args: Args) -> Any:
        entries = found.ravel() if type(found) is np.ndarray else found.data
        # The sum is several times as quick as np.isfinite, but it can overflow.
        if not entries.size or dasum(entries) < math.inf or np.isfinite(entries).all():
            return found
        fills = self._for_scipy and op == self.first and type(found) is np.ndarray
        with np.errstate(all="ignore"):
            filled = fills and fill(
                np.atleast_2d(found), lambda v: self._near(v, args), x, self.variables.eps
            )
        if not self._reported:
            self._reported = True
            point = np.array2string(x, separator=", ", threshold=20, precision=17, max_line_width=10**6)
            where = self.origin(op, x, args)
            cause = f"{where} first produced that" if where else "The tape can name the line, for NumPy code"
            remedy = _FILLED if filled else "Start elsewhere, or keep the solver away from there with bounds"
            message = f"The {op} is not finite at x = {point}. {cause}. {remedy}. This is reported once."
            warn(message, RuntimeWarning)
        return found

    def _near(self, x: Vector, args: Args) -> Any:
        try:
            return self.evaluate("value", x, args)[0]
        except Exception:  # at a point that the solver did not ask for
            return math.nan

    def origin(self, op: str, x: Vector, args: Args) -> str | None:
        """The line at which the derivative stops being finite, if that can be found."""
        with np.errstate(all="ignore"):
            case, leaves = self._preps[op]._case_at(self.variables.converted(x), args)
            site = origin(case, leaves, second=op != self.first)
        return site and str(site)


def dense(function: Callable[..., Any]) -> Callable[..., Any]:
    """For a solver that takes no sparse matrix. Finding the entries still takes fewer products."""

    def densified(*args: Any, **options: Any) -> Any:
        matrix = function(*args, **options)
        return matrix.toarray() if hasattr(matrix, "toarray") else matrix

    return densified
