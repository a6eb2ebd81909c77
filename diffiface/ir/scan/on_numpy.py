"""Running a `scan` on NumPy, as a loop of generated Python that is about as fast as one written by hand."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Callable, Collection, Iterable
from contextvars import ContextVar

import numpy as np

from ..core import Node, constant, item, uniform
from ..in_place import in_place_order
from ..primitives.elementwise import power
from .loop import Loop

#: If set, the iterations up to which a loop that stops by itself runs, whatever its `length`. That is how its
#: extent is learnt.
SURVEYING = ContextVar("surveying", default=0)

_SIGNS: dict[object, str] = {
    operator.add: "+",
    operator.sub: "-",
    operator.mul: "*",
    operator.truediv: "/",
    operator.lt: "<",
    operator.le: "<=",
    operator.eq: "==",
    operator.ne: "!=",
    operator.and_: "&",
    operator.or_: "|",
}


def _listed(names: Iterable[str]) -> str:
    return "(" + "".join(f"{name}, " for name in names) + ")"


def _generated(loop: Loop) -> Callable[..., tuple[int, list[object]]]:
    """Return `run(iterations, *consts, *carry, *xs, *ys)`, which gives the last iteration and the carry."""
    body = loop.body
    names = {node: f"v{k}" for k, node in enumerate(dict.fromkeys([*body.inputs, *body.nodes]))}
    consts, carry, rows = loop.split([names[node] for node in body.inputs])
    outputs, namespace = [names[y] for y in body.outputs], dict[str, object]()
    lines = [f"if not {carry[0]}: break"] if loop.stops else []
    lines += [f"{row} = x{k}[i]" for k, row in enumerate(rows)]
    nodes, overwritten = in_place_order(body, [loop.carry[k] for k in loop.buffers])
    for node in nodes:
        name, args, prim = names[node], [names[a] for a in node.args], node.prim
        if prim is constant:
            namespace[name] = prim.evaluator(node)()
        elif prim is item:
            lines.append(f"{name} = {args[0]}[{node.params}]")
        elif prim is power and node.dtype.kind == "f" and uniform(node.args[1]) in (3, 4):  # far quicker so
            lines.append(f"{name} = {' * '.join(args[:1] * int(node.args[1].params))}")
        elif args:
            is_in_place = node in overwritten
            function = (
                prim.evaluator_in_place(node, overwritten[node]) if is_in_place else prim.evaluator(node)
            )
            namespace[f"f{name}"], sign = function, _SIGNS.get(function)
            lines.append(f"{name} = {f' {sign} '.join(args) if sign else f'f{name}{_listed(args)}'}")
    ys = [f"y{k}" for k in range(len(outputs) - len(carry))]
    lines += [f"{y}[i] = {row}" for y, row in zip(ys, outputs[len(carry) :])]
    lines.append(f"{_listed(carry)} = {_listed(outputs[: len(carry)])}")
    parameters = _listed(["iterations", *consts, *carry, *[f"x{k}" for k in range(len(rows))], *ys])
    text = f"def run{parameters}:\n i = 0\n for i in iterations:\n  " + "\n  ".join(lines)
    exec(compile(f"{text}\n return i, {_listed(carry)}", __file__, "exec"), namespace)
    return namespace.pop("run")  # type: ignore[return-value]


def loop_evaluator(node: Node, owned: Collection[int]) -> Callable[..., list[object]]:
    """Return the function that runs a loop. It may write into the arguments at the `owned` positions."""
    loop: Loop = node.params
    run, extent, forms = _generated(loop), loop.extent, loop.results[loop.n_carry :]
    copied = [loop.n_consts + k for k in loop.buffers if loop.n_consts + k not in owned]
    shared = [k for k, inner in enumerate(loop.carry) if inner.shape and k not in loop.buffers]

    def evaluate(*given: np.ndarray) -> list[object]:
        args, ys = list(given), list(itertools.starmap(np.zeros, forms))
        for k in copied:
            args[k] = np.array(args[k], order="C")
        length = (extent and not ys and SURVEYING.get()) or loop.length
        iterations = range(length)[: args[0] if loop.counted else None]
        last, carry = run(iterations[::-1] if loop.reverse else iterations, *args, *ys)
        if extent and last > extent.longest:
            extent.longest = last
        carry = list(carry)
        for k in shared:  # which may be a view of a buffer that is going to be overwritten
            carry[k] = np.array(carry[k])
        return [*carry, *ys]

    return evaluate
