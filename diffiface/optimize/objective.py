"""A function and its derivatives on flat float64 vectors, for any optimiser."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Generic, TypeVar, cast

from ..errors import DiffifaceError
from ..protocol import Backend
from .model import Model, as_args
from .numbers import Vector
from .prepared import unprepared
from .variables import Variables

if TYPE_CHECKING:
    from iminuit import Minuit

X = TypeVar("X")


class Objective(Generic[X]):
    """An objective gives any optimiser your function and its derivatives on flat float64 vectors.

    The vectors are in the order of `diffiface.ravel`, and every array that is returned is new. The gradient
    is prepared at once, and second derivatives when they are first asked for.

    Args:
        f: The function, which is called as `f(x, *args)` and returns one real number.
        x0: The start, which may be a structure, such as a dict. `f` gets x in that structure.
        args: Further arguments of `f`, which are not differentiated.
        backend: The backend, as for `diffiface.prepare`.
        sparse: `True`, or a sparsity pattern, makes `hess` return a sparse matrix.

    >>> objective = Objective(lambda p: (p["a"] - 3) ** 2 + p["b"] ** 2, {"a": 0.0, "b": 1.0})
    >>> objective.fun_and_jac(objective.x0)
    (10.0, array([-6.,  2.]))
    >>> objective.unravel([3, 0])
    {'a': np.float64(3.0), 'b': np.float64(0.0)}
    """

    def __init__(
        self,
        f: Callable[..., Any],
        x0: X,
        args: Any = (),
        backend: str | Backend | None = None,
        *,
        sparse: Any = False,
    ) -> None:
        f, backend = unprepared(f, backend)
        self._start(
            Model(f, Variables(x0, as_scipy=False), backend, ["gradient"], sparse=sparse), as_args(args)
        )
        self._model.prep("gradient", self.x0, self._args)

    def _start(self, model: Model, args: tuple[Any, ...]) -> None:
        self._model, self._args = model, args

    @property
    def x0(self) -> Vector:
        """This is the start, as a new flat vector."""
        self._model.begin_fit()  # whoever asks for the start is about to fit
        return self._model.variables.x0.copy()

    def unravel(self, x: Any) -> X:
        """Turn a flat vector, such as the solution, into the structure of the start."""
        return cast("X", self._model.variables.unravel(x))

    def fun(self, x: Any) -> float:
        """Return the value. It shares one evaluation with a call of `jac` just before or after, at that x."""
        return self._model.shared_value(x, *self._args)  # type: ignore[no-any-return]

    def jac(self, x: Any) -> Vector:
        """Return the gradient."""
        return self._model.derivative(x, *self._args)  # type: ignore[no-any-return]

    def fun_and_jac(self, x: Any) -> tuple[float, Vector]:
        """Return the value and the gradient."""
        return self._model.both(x, *self._args)

    def hess(self, x: Any) -> Any:
        """Return the Hessian."""
        return self._model.hessian(x, *self._args)

    def hessp(self, x: Any, p: Any) -> Vector:
        """Return the Hessian times the flat vector `p`."""
        return self._model.hvp(x, p, *self._args)  # type: ignore[no-any-return]

    def _value(self, x: Any) -> float:
        return float(self._model.evaluate("value", self._model.variables.vector(x), self._args)[0])

    def nlopt(self, x: Any, grad: Any) -> float:
        """Return the value, and write the gradient into `grad` unless that is empty.

        Pass this method to NLopt's `set_min_objective`, or use it as a scalar constraint.
        """
        if not grad.size:
            return self._value(x)
        y, grad[:] = self.fun_and_jac(x)
        return y

    def minuit(self, errordef: float | None = None) -> Minuit:
        """Return an `iminuit.Minuit` that has the start, the gradient and the names of the parameters.

        Args:
            errordef: 1 for a sum of squares, or 0.5 for a negative log-likelihood. The default is the
                function's attribute of that name, and otherwise 1.
        """
        try:
            from .minuit import Minuit
        except ImportError as error:
            raise DiffifaceError("This needs iminuit. Install it with: pip install iminuit") from error
        # A subclass of the model, such as the sum over Dask's shards, runs the function somewhere else.
        own = self._model.own if type(self._model) is Model else None
        minuit = Minuit(self._model, self._args, own)
        minuit.errordef = getattr(own, "errordef", 1.0) if errordef is None else errordef
        return minuit
