"""Data that is held in shards, and computing something from each of them."""

# mypy: allow-untyped-calls

from __future__ import annotations

import math
import uuid
from collections.abc import Callable
from concurrent.futures import CancelledError
from functools import partial
from typing import Any

import dask.array as da
import dask.threaded
import numpy as np
from dask.base import compute, persist
from dask.delayed import delayed
from distributed import Future, futures_of, get_client

from ..errors import DiffifaceError, InputError
from ..trees.signature import name_of
from .worker import has_rows, together

_FAN_IN = 16  # results that one task merges. Another number would change the last bits of every sum.


class LostShardError(DiffifaceError):
    """A shard is gone from the cluster, and Dask cannot compute it again."""


def _client_for(shards: Any) -> Any:
    for future in futures_of(shards):
        return future.client
    try:
        return get_client()
    except ValueError:
        return None


def _is_future(value: Any) -> bool:
    return isinstance(value, Future)


def _is_shard(value: Any) -> bool:
    return _is_future(value) or (isinstance(value, tuple) and bool(value) and all(map(_is_future, value)))


def _measured(array: Any, get: Any) -> Any:
    """`compute_chunk_sizes` would change the array, and takes no scheduler."""
    blocks = array.to_delayed(optimize_graph=False)
    shapes = compute(*[block.shape for block in blocks.flat], scheduler=get)
    sizes = np.reshape(shapes, (*blocks.shape, array.ndim))
    chunks = [np.moveaxis(sizes[..., k], k, 0).reshape(n, -1)[:, 0] for k, n in enumerate(blocks.shape)]
    return da.Array(array.dask, array.name, tuple(tuple(cut.tolist()) for cut in chunks), meta=array)


def _cut_alike(arrays: list[Any]) -> list[Any]:
    """Into whole rows, where the first array is cut."""
    if not all(array.ndim for array in arrays):
        raise InputError("An array in shards has no axis to cut. Compute it, and pass it in args.")
    if len(set(lengths := [array.shape[0] for array in arrays])) > 1:
        raise InputError(
            f"The arrays in shards have {', '.join(map(str, lengths))} rows, but they must have equally "
            "many. An array that every shard needs whole belongs in args."
        )
    return [array.rechunk((arrays[0].chunks[0], *array.shape[1:])) for array in arrays]


class Shards:
    """Without a client they are held in this process, and Dask's threads compute."""

    def __init__(self, given: Any, client: Any) -> None:
        arrays = list(given) if isinstance(given, tuple) else [given]
        are_arrays = bool(arrays) and all(isinstance(array, da.Array) for array in arrays)
        if not are_arrays and not (isinstance(given, list) and given and all(map(_is_shard, given))):
            inside = dict.fromkeys(type(a).__name__ for a in given) if type(given) in (list, tuple) else None
            what = name_of(given) + ("" if inside is None else f" of {' and '.join(inside) or 'nothing'}")
            raise InputError(
                f"shards is {what}, but it must be a Dask array, a tuple of Dask arrays, a list of futures "
                "or a list of tuples of futures. Make them with dask.array.from_array, a Dask DataFrame's "
                "to_dask_array, client.submit or client.scatter."
            )
        self.client = client or _client_for(given)
        if self.client and self.client.asynchronous:
            raise InputError("An optimiser waits for each result, so use a Client that is not asynchronous.")
        self._get = self.client.get if self.client else dask.threaded.get
        # Scattered data would be forgotten with its last future, and then no replica could stand in.
        self._sources = futures_of(given)
        self._held = dict(enumerate(self._unless_lost(self._hold, arrays if are_arrays else given)))
        graph = self._graph(lambda number: has_rows)
        filled = self._unless_lost(self._get, graph, list(graph))
        self._held = {number: shard for number, shard in self._held.items() if filled[number]}
        if not self._held:
            raise InputError("Every shard is empty, so there is nothing to fit. Check how they were made.")

    def _hold(self, given: list[Any]) -> list[Any]:
        """What stands for each shard in a task. The parts of a shard are brought to one worker, once."""
        if _is_shard(given[0]):
            return [s if _is_future(s) else self.client.submit(together, *s, pure=False) for s in given]
        if any(math.isnan(array.size) for array in given):  # held first, or they would be computed twice
            held = self.client.persist(given) if self.client else persist(*given, scheduler=self._get)
            given = [_measured(array, self._get) for array in held]
        blocks = [array.to_delayed().ravel() for array in _cut_alike(given)]
        shards = [delayed(together, pure=False)(*parts) for parts in zip(*blocks)]
        if self.client:
            return list(self.client.compute(shards))
        return [(partial(tuple, shard),) for shard in compute(*shards, scheduler=self._get)]

    def _unless_lost(self, call: Callable[..., Any], *args: Any) -> Any:
        try:
            return call(*args)
        except CancelledError as error:
            if not self.client or self.client.status != "running":
                raise
            raise LostShardError(
                "A shard was cancelled, or was lost with its worker and cannot be computed again, so there "
                "is no sum. Make the shards and the objective anew. Shards outlive a worker if tasks load "
                "them (client.submit, or a Dask array), or if they are scattered with replicas."
            ) from error

    def _graph(self, task: Callable[[int], Callable[[Any], Any]]) -> dict[Any, Any]:
        """The shard is a task's only dependency, so that the scheduler has no other place to choose."""
        name = f"diffiface-shard-{uuid.uuid4().hex}"
        return {(name, number): (task(number), shard) for number, shard in self._held.items()}

    def reduce(self, each: Callable[[int, Any], Any], merge: Callable[..., Any]) -> Any:
        """`each(number, shard)`, merged along a tree that depends only on the order of the shards."""
        graph = self._graph(lambda number: partial(each, number))
        keys = list(graph)
        while len(keys) > 1:
            name = f"diffiface-sum-{uuid.uuid4().hex}"
            level = {(name, at): (merge, *keys[at : at + _FAN_IN]) for at in range(0, len(keys), _FAN_IN)}
            graph.update(level)
            keys = list(level)
        return self._unless_lost(self._get, graph, keys)[0]
