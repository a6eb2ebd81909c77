"""The first step of `quad`: one Gauss-Kronrod rule of 21 points, which suits most smooth integrands."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from ...core import Node, constant, zeros_like
from ...primitives import elementwise as e
from ...primitives import reductions as r
from ...primitives import structure as s
from ..graphs import applied, flat, is_finite, mapped, spread
from ..systems import System

#: The nodes that Kronrod added to Gauss's, from the end of the interval inwards, and the weights of all.
_ADDED = 0.9956571630258081, 0.9301574913557082, 0.7808177265864169, 0.5627571346686047, 0.2943928627014602
_WEIGHTS = (
    *(0.011694638867371874, 0.032558162307964725, 0.054755896574351995, 0.07503967481091996),
    *(0.0931254545836976, 0.10938715880229764, 0.12349197626206584, 0.13470921731147334),
    *(0.14277593857706009, 0.14773910490133849, 0.1494455540029169),
)
_EPS = float(np.finfo(float).eps)


def _rule() -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the nodes, Kronrod's weights and Gauss's."""
    nodes, gauss = np.zeros((2, 21))
    nodes[1::2], gauss[1::2] = np.polynomial.legendre.leggauss(10)
    nodes[:10:2], nodes[:10:-2] = np.negative(_ADDED), _ADDED
    return nodes, np.array([*_WEIGHTS, *_WEIGHTS[-2::-1]]), gauss


def first_estimate(
    system: System, low: Node, high: Node, consts: Sequence[Node]
) -> tuple[Node, Node, Node, Node]:
    """Return the integrals, their errors as QUADPACK estimates them, where it trusts those, and a guard."""
    nodes, kronrod, gauss = map(constant, _rule())
    half, state = 0.5 * (high - low), zeros_like(system.rate.inputs[1])
    points = spread(0.5 * (low + high), nodes) + spread(half, nodes) * nodes
    values, holds = mapped(lambda t: applied(system.rate, [t, state, *consts]), [points])
    values = s.swap_last(values)

    def total(weights: Node, terms: Node) -> Node:
        return r.sum_(spread(weights, terms) * terms, [1])

    fine = total(kronrod, values)
    width = e.absolute(spread(half, fine))
    scatter = width * total(kronrod, e.absolute(values - s.broadcast(0.5 * fine, values.shape, [1])))
    gap = width * e.absolute(fine - total(gauss, values))
    share = e.minimum(200 * gap / scatter, 1)
    error = e.where(e.equal(scatter, 0), gap, scatter * share * e.sqrt(share))
    error = e.maximum(error, 50 * _EPS * width * total(kronrod, e.absolute(values)))
    is_fine = r.all_(holds) & is_finite(half) & e.not_equal(half, 0)
    if jumps := system.jumps:
        (modes,) = mapped(
            lambda t: applied(jumps.modes, [t, state, *consts]), [s.concat([flat(low), points, flat(high)])]
        )
        is_fine = is_fine & ~r.any_(e.absolute(modes - spread(s.along(modes, 0, 0), modes)) > 0)
    return fine * spread(half, fine), error, e.not_equal(error, scatter) | e.equal(error, 0), is_fine
