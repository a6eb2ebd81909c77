"""What runs beside a shard. Tasks name their function by a token, and each process keeps what it prepared."""

from __future__ import annotations

import copy
import functools
import operator
import pickle
import threading
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from distributed import get_worker

from ..errors import BackendError
from ..optimize.model import Args, Model
from ..optimize.variables import Variables, Vector
from ..prep import Prep
from ..protocol import Backend
from ..runtime import registry
from ..trace.limit import operation_limit
from ..trees.signature import Signature

_KEPT = 32  # objectives, for a client that goes away without a word. One that is put out is sent again.


class Recipe(NamedTuple):
    f: Callable[..., Any]
    variables: Variables
    args: Args
    backend: str | Backend | None
    sparse: Any
    limit: int


class Unknown(frozenset[str]):
    """In place of a result: the addresses of workers that must first be sent the recipe."""


def _on_one_thread(choice: str | Backend) -> Backend:
    """Dask fills the cores with tasks already."""
    backend: Any = copy.copy(registry.resolve(choice))
    if backend.name == "tape" and backend.threads is None:
        backend.threads = 1
    return backend  # type: ignore[no-any-return]


class _ShardModel(Model):
    """For all shards of one form."""

    def __init__(self, recipe: Recipe) -> None:
        self._guessed = recipe.backend is None and not recipe.variables._foreign
        choice = "tape" if self._guessed else recipe.backend
        backend = None if choice is None else _on_one_thread(choice)
        super().__init__(recipe.f, recipe.variables, backend, sparse=recipe.sparse)
        self._limit, self._lock = recipe.limit, threading.Lock()

    def prep(self, op: str, x: Vector, args: Args) -> Prep[Any]:
        with self._lock, operation_limit(self._limit):
            try:
                return super().prep(op, x, args)
            except BackendError:
                if not self._guessed:
                    raise
            self.backend, self._guessed = None, False  # native code, which goes to its own library
            return super().prep(op, x, args)


class _Job:
    def __init__(self, pickled: bytes) -> None:
        self._pickled, self._lock = pickled, threading.Lock()
        self._recipe: Recipe | None = None
        self._models: dict[tuple[Any, ...], Model] = {}

    def at(self, shard: Any) -> tuple[Model, Args]:
        """The model for a shard, and its args."""
        # A strided array is contiguous once it has moved, and the layout can decide the last bit.
        parts = tuple(np.asarray(a, order="C") if type(a) is np.ndarray else a for a in _parts(shard))
        form = tuple((path, str(tree)) for path, tree in Signature(0.0, parts, []).args.walk(""))
        with self._lock:
            # In a task, because it can import for seconds, and its errors are for the caller.
            recipe = self._recipe = self._recipe or pickle.loads(self._pickled)
            self._pickled = b""
            if form not in self._models:
                self._models[form] = _ShardModel(recipe)
        return self._models[form], (*parts, *recipe.args)


_jobs: dict[str, _Job] = {}  # without a lock, since the garbage collector can call `forget` anywhere


def learn(token: str, pickled: bytes) -> None:
    _jobs.setdefault(token, _Job(pickled))
    for old in list(_jobs)[:-_KEPT]:
        forget(old)


def forget(token: str) -> None:
    _jobs.pop(token, None)


def _parts(shard: Any) -> Args:
    return shard if isinstance(shard, tuple) else (shard,)


def together(*parts: Any) -> Args:
    return parts


def has_rows(shard: Any) -> bool:
    lengths = [part.shape[0] for part in _parts(shard) if getattr(part, "shape", ())]
    return any(lengths) or not lengths


def on_shard(token: str, work: Callable[[Model, Args, int], Any], number: int, shard: Any) -> Any:
    if job := _jobs.get(token):
        return work(*job.at(shard), number)
    try:
        return Unknown([get_worker().address])
    except ValueError:
        return Unknown(["the local scheduler"])


def merged(merge: Callable[..., Any], *results: Any) -> Any:
    unknown = [result for result in results if isinstance(result, Unknown)]
    return Unknown(frozenset().union(*unknown)) if unknown else merge(*results)


def term(op: str, x: Vector, seed: Args, model: Model, args: Args, number: int) -> tuple[Any, Any]:
    return model.evaluate(op, x, args, *seed)


def added(*terms: tuple[Any, Any]) -> tuple[Any, ...]:
    with np.errstate(all="ignore"):  # the client reports what is not finite
        return tuple(
            None if parts[0] is None else functools.reduce(operator.add, parts) for parts in zip(*terms)
        )


def flaw(op: str, x: Vector, name: str, model: Model, args: Args, number: int) -> str | None:
    """Where this term's derivative stops being finite, if it does. `name` has a place for the number."""
    with np.errstate(all="ignore"):
        found = model.evaluate(op, x, args, *[np.ones_like(x)] * (op == "hvp"))[1]
    if np.isfinite(found if type(found) is np.ndarray else found.data).all():
        return None
    line, name = model.origin(op, x, args), name.format(number)
    return f"{line}, in {name}," if line else name.capitalize()


def first(*flaws: str | None) -> str | None:
    return next(filter(None, flaws), None)
