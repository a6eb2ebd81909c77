"""A constrained problem in the form that cyipopt takes."""

from __future__ import annotations

import functools
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any, Generic, TypeVar, cast

import numpy as np
from scipy.optimize import BFGS, LinearConstraint, OptimizeResult
from scipy.sparse import csr_array, issparse

from ..errors import DiffifaceError, InputError
from ..protocol import Backend
from ..sparse.given import read
from .bounds import flat_bounds
from .constraints import listed, new_style, weighted_call, with_args
from .model import Model, as_args
from .numbers import Vector, as_float64, as_vector
from .prepared import unprepared
from .structure import OutsideError, Structure
from .variables import Variables

X = TypeVar("X")


class _Constraint:
    """`value(x)`, `jac(x)` and `hess(x, weights)` on flat vectors, whichever way it was spelled."""

    def __init__(self, given: Any, name: str, variables: Variables, backend: Any, sparse: Any) -> None:
        made, args = new_style(given)
        x0, n = variables.x0.copy(), variables.x0.size
        self.hess: Any = None
        self.pattern: Any
        #: Makes the plain call of its function at the solution.
        self.settle: Callable[[Vector], None] | None = None
        if np.any(made.keep_feasible):
            raise InputError(f"{name} has keep_feasible, which Ipopt cannot honour. Leave it out.")
        if isinstance(made, LinearConstraint):
            matrix = self.pattern = csr_array(cast("Any", made.A)).astype(float)
            if matrix.shape[1] != n:
                raise InputError(f"{name} has {matrix.shape[1]} columns, but x0 has {n} numbers.")
            self.value: Any = matrix.dot
            self.jac: Any = lambda x: matrix
        elif callable(made.jac):
            value = with_args(variables.structured(made.fun), args)
            self.value = lambda x: as_vector(value(x.copy())).copy()
            shape = self.value(x0).size, n
            jac = variables.structured(made.jac, variables.matrix)
            self.jac = _checked(with_args(jac, args), f"jac of {name}", shape)
            model = Model(made.fun, variables, backend, scalar=False)
            self.pattern = _pattern(self.jac(x0), made.finite_diff_jac_sparsity, "Jacobian")
        elif made.jac == "2-point":  # which is SciPy's default
            pattern = True if made.finite_diff_jac_sparsity is None else made.finite_diff_jac_sparsity
            model = Model(made.fun, variables, backend, ["jacobian"], scalar=False, sparse=pattern)
            self.value, self.jac = with_args(model.shared_value, args), with_args(model.derivative, args)
            try:
                self.pattern = self.jac(x0)
            except InputError as error:
                if "sparse=pattern" not in str(error):
                    raise
                option = f"finite_diff_jac_sparsity=pattern in a NonlinearConstraint for {name}"
                raise InputError(str(error).replace("sparse=pattern", option)) from None
        else:
            raise InputError(f"{name} has jac={made.jac!r}. Give a function, or leave it out.")
        self.m: int = self.pattern.shape[0]
        try:
            self.limits = [np.broadcast_to(np.ravel(a).astype(float), self.m) for a in (made.lb, made.ub)]
        except (TypeError, ValueError):
            raise InputError(f"Each limit of {name} must be one number, or {self.m} of them.") from None
        _check_order(self.limits[0], self.limits[1], name)
        if isinstance(made, LinearConstraint):
            return
        self.settle = functools.partial(model.settle, args=args)
        if callable(made.hess):
            self.hess = _checked(variables.structured(made.hess), f"hess of {name}", (n, n))
        elif type(made.hess) is BFGS:  # which is SciPy's default
            self.hess = _curvature(made.fun, args, variables, backend, sparse)
        else:
            raise InputError(
                f"{name} has hess={made.hess!r}. Give a function, or leave it out. For an approximation, "
                "use solve(hessian_approximation='limited-memory')."
            )


def _check_order(lower: Vector, upper: Vector, name: str) -> None:
    for k in np.flatnonzero(~(lower <= upper)):
        raise InputError(f"Entry {k} of {name} cannot lie between {lower[k]} and {upper[k]}. Mend those.")


def _curvature(f: Any, args: tuple[Any, ...], variables: Variables, backend: Any, sparse: Any) -> Any:
    model = Model(functools.partial(weighted_call, f), variables, backend, sparse=sparse)
    return lambda x, weights: model.hessian(x, variables.converted(weights), *args)


def _checked(function: Callable[..., Any], name: str, shape: tuple[int, int]) -> Callable[..., Any]:
    """A derivative of the user's own, as one that gives a dense or sparse matrix of this shape."""

    def matrix(*given: Any) -> Any:
        found = function(*map(np.copy, given))
        try:
            found = as_float64(found) if issparse(found) else np.atleast_2d(as_float64(found))
        except (TypeError, ValueError):
            raise InputError(
                f"The {name} gives a {type(found).__name__}, but Ipopt needs the entries. Return a dense or "
                "sparse matrix, or leave the function out."
            ) from None
        if found.shape != shape:
            raise InputError(f"The {name} gives shape {found.shape}, but it must give {shape}.")
        return found

    return matrix


def _pattern(matrix: Any, given: Any, name: str) -> Any:
    """A zero in a dense matrix may be an accident of the point."""
    if given is None or given is True:
        return csr_array(matrix if hasattr(matrix, "tocsr") else np.ones(matrix.shape, bool))
    pattern = read(given, matrix.shape, name)
    return pattern + pattern.T if name == "Hessian" else pattern


class ConstrainedProblem(Generic[X]):
    """This class sets up a minimisation with constraints for Ipopt, with exact sparse derivatives.

    Call `solve`, or pass the object to `cyipopt.Problem` as its `problem_obj`. The other methods are the
    callbacks that cyipopt uses, and they take flat vectors. `f`, `x0`, `args`, `bounds`, `constraints` and
    `backend` are as for `minimize`.

    The attributes `n` and `m` are the numbers of variables and of constraints. `x0` is the flat start, `lb`
    and `ub` are the flat bounds of the variables, and `cl` and `cu` are those of the constraints.

    Args:
        sparse: The sparsity pattern of the Lagrangian's Hessian. It is needed only if the functions are not
            recorded as NumPy code.

    >>> circle = {"type": "eq", "fun": lambda x: x @ x - 1}
    >>> problem = ConstrainedProblem(lambda x: x[0] * x[1], [1.0, 2.0], constraints=circle)
    >>> problem.hessianstructure()
    (array([0, 1, 1]), array([0, 0, 1]))
    >>> problem.hessian(problem.x0, [3.0], 1.0)
    array([6., 1., 6.])
    """

    def __init__(
        self,
        f: Callable[..., Any],
        x0: X,
        args: Any = (),
        *,
        bounds: Any = None,
        constraints: Any = (),
        backend: str | Backend | None = None,
        sparse: Any = True,
    ) -> None:
        f, backend = unprepared(f, backend)
        variables = self._variables = Variables(x0)
        self.x0: Vector = variables.x0.copy()
        self.n: int = self.x0.size
        limits = flat_bounds(variables, bounds, pairs=True)
        self.lb: Vector = np.array(limits.lb, float)
        self.ub: Vector = np.array(limits.ub, float)
        _check_order(self.lb, self.ub, "x")
        if sparse is not True:
            sparse = read(sparse, (self.n, self.n), "Hessian")
        self._args, self._sparse = as_args(args), sparse
        self._model = Model(f, variables, backend, ["gradient"])
        self._model.prep("gradient", variables.x0, self._args)
        parts = self._parts = [
            _Constraint(each, f"constraints[{k}]", variables, backend, sparse)
            for k, each in enumerate(listed(constraints))
        ]
        ends = np.cumsum([0, *[part.m for part in parts]]).tolist()
        self.m: int = ends[-1]
        self.cl: Vector = np.concatenate([[], *[part.limits[0] for part in parts]])
        self.cu: Vector = np.concatenate([[], *[part.limits[1] for part in parts]])
        self._jacobian = Structure("Jacobian", self.n, ends[:-1], [part.pattern for part in parts])
        if self.m and not self._jacobian.keys.size:  # Ipopt refuses constraints without any entry
            self._jacobian.widen([[0]])
        # Each term of the Lagrangian, with its share of the multipliers followed by the objective's factor.
        self._terms = [(_curvature(f, self._args, variables, backend, sparse), slice(self.m, None))]
        self._terms += [(part.hess, slice(*ends[k : k + 2])) for k, part in enumerate(parts) if part.hess]

    @functools.cached_property
    def _hessian(self) -> Structure:
        # Unequal weights, so that no entries cancel in a user's matrix, or where a given pattern is probed.
        weights, x0 = np.random.default_rng(0).uniform(1, 2, self.m + 1), self._variables.x0
        patterns = [_pattern(hess(x0, weights[own]), self._sparse, "Hessian") for hess, own in self._terms]
        return Structure("Hessian", self.n, [0] * len(patterns), patterns)

    def unravel(self, x: Any) -> X:
        """Turn a flat vector, such as the solution, into the structure of the start."""
        return cast("X", self._variables.unravel(x))

    def objective(self, x: Any) -> float:
        """Return the value of `f`. It shares one evaluation with `gradient` at the same point."""
        return cast("float", self._model.shared_value(x, *self._args))

    def gradient(self, x: Any) -> Vector:
        """Return the gradient of `f`."""
        return cast("Vector", self._model.derivative(x, *self._args))

    def constraints(self, x: Any) -> Vector:
        """Return the values of all constraints, in order. They share one evaluation with `jacobian`."""
        x = self._variables.vector(x)
        return np.concatenate([[], *[part.value(x) for part in self._parts]])

    def jacobianstructure(self) -> tuple[Any, Any]:
        """Return the rows and the columns of the entries that `jacobian` gives."""
        return np.divmod(self._jacobian.keys, self.n)

    def jacobian(self, x: Any) -> Vector:
        """Return the entries of the constraints' Jacobian, in the order of `jacobianstructure`.

        Raises:
            InputError: If an entry outside that structure is not zero.
        """
        x = self._variables.vector(x)
        return self._jacobian.entries([part.jac(x) for part in self._parts])

    def hessianstructure(self) -> tuple[Any, Any]:
        """Return the rows and the columns of the entries that `hessian` gives, in the lower triangle."""
        return np.divmod(self._hessian.keys, self.n)

    def hessian(self, x: Any, lagrange: Any, obj_factor: float) -> Vector:
        """Return the entries of the Hessian of `obj_factor * objective(x) + lagrange @ constraints(x)`."""
        x, weights = self._variables.vector(x), np.append(lagrange, obj_factor).astype(float)
        if weights.size != self.m + 1:
            raise InputError(f"There are {self.m} constraints, but {weights.size - 1} multipliers.")
        return self._hessian.entries([hess(x, weights[own]) for hess, own in self._terms])

    def solve(self, **options: str | float) -> OptimizeResult[Any]:
        """Solve the problem with Ipopt, which needs cyipopt to be installed.

        If a derivative turns out to have a non-zero entry outside its structure, the structure is widened and
        Ipopt starts again.

        Args:
            **options: Ipopt's options, such as `tol` or `max_iter`.

        Returns:
            SciPy's `OptimizeResult`, whose `x` has the structure of the start.
        """
        defaults = {"print_level": 0, "sb": "yes", "check_derivatives_for_naninf": "yes"}
        while True:
            try:
                result = _run(self, defaults | options)
                break
            except OutsideError as error:
                error.widen()
        for part in self._parts:
            if part.settle:
                part.settle(result.x)
        self._model.settle(result.x, self._args)
        return cast("OptimizeResult[Any]", self._variables.finished(result))


def _run(problem: ConstrainedProblem[Any], options: dict[str, Any]) -> Any:
    try:
        import cyipopt
    except ImportError as error:
        raise DiffifaceError(
            "This needs cyipopt and Ipopt. Install them with: conda install -c conda-forge cyipopt"
        ) from error
    raised: list[BaseException] = []
    result: Any = OptimizeResult()
    result.nit = 0

    # After an exception cyipopt goes on with values that were never set, and Ipopt can crash on a failed
    # evaluation. So it gets zeros until it next asks whether to stop.
    def guarded(name: str, *given: Any) -> Any:
        try:
            if not raised:
                return getattr(problem, name)(*given)
        except BaseException as error:
            raised.append(error)
        return np.zeros(sizes[name]) if name != "objective" else 0.0

    def intermediate(mode: int, iteration: int, *progress: Any) -> bool:
        result.nit = iteration
        return not raised

    callbacks = SimpleNamespace(intermediate=intermediate, jacobianstructure=problem.jacobianstructure)
    sizes = {"gradient": problem.n, "constraints": problem.m, "jacobian": len(problem._jacobian.keys)}
    if options.get("hessian_approximation") != "limited-memory":
        callbacks.hessianstructure, sizes["hessian"] = problem.hessianstructure, len(problem._hessian.keys)
    vars(callbacks).update({name: functools.partial(guarded, name) for name in ("objective", *sizes)})
    solver = cyipopt.Problem(problem.n, problem.m, callbacks, problem.lb, problem.ub, problem.cl, problem.cu)
    for name, value in options.items():
        try:
            solver.add_option(name, value.item() if isinstance(value, np.generic) else value)
        except TypeError:
            raise InputError(
                f"Ipopt does not take {name}={value!r}. Check the name, and that the value is the str, int "
                "or float that Ipopt's manual asks for."
            ) from None
    info = solver.solve(problem.x0)[1]
    if raised:
        raise raised[0]
    result.update(fun=info.pop("obj_val"), message=info.pop("status_msg").decode(), **info)
    result.success = result.status in (0, 1)  # solved, or solved to Ipopt's acceptable level
    return result
