"""The primitives that autograd differentiates itself. Its arrays are NumPy's, so the rest need no row."""

from __future__ import annotations

from operator import itemgetter

import autograd.numpy as anp

from diffiface.backend_kit.lowering import Table, always, named
from diffiface.ir.primitives.structure import as_slices

TABLE = Table(
    # Left out, among others: divide, tanh and the inverse functions, whose rules overflow or lose digits;
    # where, exp2, log2 and log10, whose rules leave float32; concatenate, whose rule is quadratic in the
    # number of parts.
    direct={
        **named(anp, "add subtract multiply negative square sqrt exp log log1p matmul"),
        **named(anp, "sin cos tan sinh cosh"),
        "reshape": lambda node: lambda x: anp.reshape(x, node.shape),
        "transpose": lambda node: lambda x: anp.transpose(x, node.params),
        "slice": lambda node: itemgetter(as_slices(node.params)),
        "take": always(lambda x, rows: x[rows]),
        "sum": lambda node: lambda x: anp.sum(x, axis=node.params),
    },
    value_only={},
)
