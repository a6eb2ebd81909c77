"""Passing many small arrays as one, since LLVM's time grows faster than the number of inputs and outputs."""

from __future__ import annotations

import itertools
import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from diffiface.ir.core import DType, Node, Program, Shape, placeholder
from diffiface.ir.primitives import structure as s
from diffiface.protocol import Run

_MANY, _SMALL = 64, 256  # arrays, and the entries of each
_FEW_PARTS = 8


class _Run(NamedTuple):
    """Neighbours of one shape among the inputs or the outputs, and their entries in the packed array."""

    places: slice
    entries: slice
    shape: Shape


class _Packing:
    """How some nodes are passed: the small ones of each dtype in one vector, after all the others."""

    def __init__(self, nodes: Sequence[Node]) -> None:
        by_dtype = defaultdict(list)
        for k, node in enumerate(nodes):
            if 0 < node.size <= _SMALL:
                by_dtype[node.dtype].append(k)
        self.count = len(nodes)
        self.groups: dict[DType, list[int]] = {key: own for key, own in by_dtype.items() if len(own) > _MANY}
        self.others = sorted({*range(len(nodes))}.difference(*self.groups.values()))
        self.runs = {dtype: _runs(nodes, places) for dtype, places in self.groups.items()}

    def pack(self, values: Sequence[np.ndarray]) -> list[np.ndarray]:
        packed = [values[k] for k in self.others]
        for dtype, runs in self.runs.items():
            packed.append(vector := np.empty(runs[-1].entries.stop, dtype))
            for places, entries, shape in runs:
                if shape:
                    np.concatenate(values[places], out=vector[entries].reshape(-1, *shape[1:]))
                else:
                    vector[entries] = values[places]
        return packed

    def unpack(self, packed: Sequence[np.ndarray]) -> list[object]:
        values: list[object] = [None] * self.count
        for k, value in zip(self.others, packed):
            values[k] = value
        for runs, vector in zip(self.runs.values(), packed[len(self.others) :]):
            for places, entries, shape in runs:
                values[places] = vector[entries].reshape(-1, *shape)
        return values


def _runs(nodes: Sequence[Node], places: Sequence[int]) -> list[_Run]:
    runs, start = [], 0
    for (_, shape), alike in itertools.groupby(enumerate(places), lambda p: (p[1] - p[0], nodes[p[1]].shape)):
        own = [k for _, k in alike]
        runs.append(
            _Run(slice(own[0], own[-1] + 1), slice(start, start + len(own) * math.prod(shape)), shape)
        )
        start = runs[-1].entries.stop
    return runs


def with_packed_arrays(program: Program, compile: Callable[[Program], Run]) -> Run:
    """Compile a program so that it takes and gives few arrays, however many the caller sees."""
    given, made = _Packing(program.inputs), _Packing(program.outputs)
    if not (given.groups or made.groups):
        return compile(program)
    inputs, parts = [program.inputs[k] for k in given.others], {}
    for dtype, places in given.groups.items():
        nodes = [program.inputs[k] for k in places]
        ends = list(itertools.accumulate(node.size for node in nodes))
        inputs.append(vector := placeholder((ends[-1],), dtype))
        for node, end in zip(nodes, ends):
            key = range(end - node.size, end) if node.shape else end - 1
            parts[node] = s.reshape(s.slice_(vector, (key,)), node.shape)
    results = program.replacing(parts).outputs
    outputs = [results[k] for k in made.others]
    outputs += [
        s.concat([s.reshape(results[k], (results[k].size,)) for k in own]) for own in made.groups.values()
    ]
    run = compile(Program(tuple(inputs), tuple(outputs)))
    if not made.groups:
        return lambda *values: run(*given.pack(values))
    return lambda *values: made.unpack(run(*given.pack(values)))


def _span(node: Node) -> tuple[Node, int]:
    """Return the array of which a node is a run of entries in C order, and where that run starts."""
    start = 0
    while node.prim is s.reshape or (node.prim is s.slice_ and _is_contiguous(node)):
        if node.prim is s.slice_:
            firsts = [entry if isinstance(entry, int) else entry[0] for entry in node.params]
            start += sum(k * math.prod(node.args[0].shape[axis + 1 :]) for axis, k in enumerate(firsts))
        node = node.args[0]
    return node, start


def _is_contiguous(node: Node) -> bool:
    key, shape = node.params, node.args[0].shape
    first = next((k for k, entry in enumerate(key) if isinstance(entry, range) and len(entry) > 1), None)
    return first is None or (
        key[first].step == 1 and key[first + 1 :] == tuple(map(range, shape[first + 1 :]))
    )


def rejoined(node: Node) -> Node | None:
    """Return a join of many parts with fewer, where those lie side by side in another array already."""
    if node.prim is not s.concat or node.params[0] or len(node.args) < _FEW_PARTS or not node.size:
        return None
    runs: list[tuple[Node, int, int]] = []
    for part in node.args:
        source, start = _span(part)
        if runs and runs[-1][0] is source and runs[-1][2] == start:
            runs[-1] = source, runs[-1][1], start + part.size
        else:
            runs.append((source, start, start + part.size))
    if 2 * len(runs) > len(node.args):
        return None
    flat = [
        s.slice_(s.reshape(source, (source.size,)), (range(start, stop),)) for source, start, stop in runs
    ]
    return s.concat(
        [s.reshape(part, (part.size * node.shape[0] // node.size, *node.shape[1:])) for part in flat]
    )
