"""The client's side of a sum over shards."""

from __future__ import annotations

import uuid
import weakref
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any, TypeVar

from dask.base import is_dask_collection
from distributed import Client, Future

from .._util.pickling import dumps
from ..errors import DiffifaceError, InputError
from ..optimize.model import Args, Model, as_args
from ..optimize.objective import Objective
from ..optimize.prepared import unprepared
from ..optimize.variables import Variables, Vector
from ..protocol import Backend
from ..trace.limit import LIMIT
from . import worker
from .shards import Shards

X = TypeVar("X")

_ROUNDS = 20  # of sending the recipe within one evaluation. One is enough unless workers keep arriving.


def _release(client: Any, token: str) -> None:
    """The garbage collector can call this in the client's own event loop, so it must not wait."""

    async def tell_workers() -> None:
        with suppress(Exception):  # the cluster is closing
            await client.run(worker.forget, token, on_error="ignore")

    if client is None:
        worker.forget(token)
    elif client.status == "running":
        client.loop.add_callback(tell_workers)


class _Sum(Model):
    """The recipe stays here and goes to each worker that lacks it.

    As a future it would be lost or sent again whenever Dask drops a replica, and would draw shards to it.
    """

    def __init__(self, recipe: worker.Recipe, shards: Any, client: Any, penalty: Model | None) -> None:
        super().__init__(recipe.f, recipe.variables, recipe.backend)
        try:
            pickled = dumps(recipe)
        except Exception as error:
            raise InputError(
                f"The function, x0 and args must be pickled for the workers, which failed: {error}. "
                "Keep open files, locks and connections out of them."
            ) from error
        self._pickled, self._token = pickled, uuid.uuid4().hex
        self._shards, self._penalty = Shards(shards, client), penalty
        weakref.finalize(self, _release, self._shards.client, self._token).atexit = False

    def _over_shards(self, work: Callable[..., Any], merge: Callable[..., Any]) -> Any:
        client, token = self._shards.client, self._token
        for _ in range(_ROUNDS):
            found = self._shards.reduce(partial(worker.on_shard, token, work), partial(worker.merged, merge))
            if not isinstance(found, worker.Unknown):
                return found
            if client:
                client.run(worker.learn, token, self._pickled, workers=list(found), on_error="ignore")
            else:
                worker.learn(token, self._pickled)
        raise DiffifaceError(
            f"The function was sent {_ROUNDS} times, and {', '.join(sorted(found))} still lacks it. "
            "Workers keep restarting or cannot be reached: see their logs, then call again."
        )

    def evaluate(self, op: str, x: Vector, args: Args, *seed: Vector) -> tuple[Any, Any]:
        terms = [self._over_shards(partial(worker.term, op, x, seed), worker.added)]
        if self._penalty:
            terms.append(self._penalty.evaluate(op, x, (), *seed))
        y, found = worker.added(*terms)
        # What came over the network can be a view of a read-only buffer.
        return y, None if found is None else found.copy()

    def origin(self, op: str, x: Vector, args: Args) -> str | None:
        return (
            self._over_shards(partial(worker.flaw, op, x, "shard {}"), worker.first)
            or (self._penalty and worker.flaw(op, x, "the penalty", self._penalty, (), 0))
            or "Adding up the terms"
        )


def objective(
    f: Callable[..., Any],
    x0: X,
    shards: Any,
    args: Any = (),
    backend: str | Backend | None = None,
    *,
    penalty: Callable[[X], Any] | None = None,
    client: Client | None = None,
    sparse: Any = False,
) -> Objective[X]:
    """Make an `Objective` that sums a function over shards of data, which stay on Dask's workers.

    Args:
        f: The function for one shard, which is called as `f(x, *shard, *args)`. Shards without rows are left
            out.
        x0: The start, which may be a structure, such as a dict.
        shards: A Dask array or a tuple of them, each chunk of rows being one shard. It may also be a list
            with a future, or a tuple of futures, for each shard. The shards are computed once.
        args: Further arguments of `f`, which are the same for every shard.
        backend: The backend that the workers use, as for `diffiface.prepare`.
        penalty: A function of x that is added once, such as a prior.
        client: The `distributed.Client`. The default is that of the futures, or else the current one. Without
            any, Dask's threads compute in this process.
        sparse: `True`, or a sparsity pattern, makes `hess` return a sparse matrix.

    >>> import dask.array as da
    >>> data = da.arange(6.0, chunks=2)
    >>> fit = objective(lambda mean, y: ((y - mean) ** 2).sum(), 0.0, data, penalty=lambda mean: mean**2)
    >>> fit.fun_and_jac([1.0])
    (32.0, array([-16.]))
    """
    for name, function in [("f", f)] + [("penalty", penalty)] * (penalty is not None):
        if not callable(function):
            raise InputError(f"{name} must be a function, but it is a {type(function).__name__}.")
    if not isinstance(client, Client | None):
        raise InputError(f"client is a {type(client).__name__}, but it must be a distributed.Client or None.")
    args = as_args(args)
    if any(isinstance(arg, Future) or is_dask_collection(arg) for arg in args):
        raise InputError(
            "args holds a Dask collection or a future, but every shard gets args whole and as they are. "
            "Compute it first, or move it to shards."
        )
    variables = Variables(x0, as_scipy=False)
    once = None
    if penalty is not None:
        penalty, of_penalty = unprepared(penalty, backend)
        once = Model(penalty, variables, of_penalty, sparse=sparse)
    f, backend = unprepared(f, backend)
    model = _Sum(worker.Recipe(f, variables, args, backend, sparse, LIMIT.get()), shards, client, once)
    model.evaluate("gradient", variables.x0, ())  # so that a fault in f shows here, as in any Objective
    made: Objective[X] = Objective.__new__(Objective)
    made._start(model, ())
    return made
