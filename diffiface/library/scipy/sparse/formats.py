"""What the formats COO and CSC need beyond the kernels that they share with CSR."""

from __future__ import annotations

from typing import cast

from ...._util.libraries import Missing, tolerant
from ....trace import invoke
from ....trace.hooks.calls import SPECIAL, route
from ....trace.hooks.compiled import Args, Function, Options, Thunk
from ....trace.instrument import HOOKS
from ....trace.recording import Recording, Undefined
from ....trace.values import is_traced
from ..kernels import reads_objects
from .arithmetic import ELEMENTWISE
from .entries import tools

coo = tolerant("scipy.sparse._coo")._coo_base


@reads_objects(coo._add_dense)
def _add_dense(self: object, other: object) -> object:
    """SciPy's own method depends on how the dense array lies in memory."""
    if not is_traced(other):
        raise Undefined
    return invoke(HOOKS.attribute(invoke(HOOKS.attribute(self, "tocsr")), "_add_dense"), other)


def _by_rows(recording: Recording, compiled: Function, args: Args, options: Options) -> Thunk:
    """Route a kernel for CSC, which older releases call, to that for CSR on the transposed matrices."""
    name = compiled.__name__.replace("csc", "csr").replace("tocsr", "tocsc")
    offset = [-cast(int, args[0])] if name == "csr_diagonal" else []
    m, n, *arrays = args[len(offset) :]
    if name == "csr_matmat":
        arrays[:6] = *arrays[3:6], *arrays[:3]
    return route(recording, getattr(tools, name), (*offset, n, m, *arrays), options)


for _name in "tocsr", "diagonal", "matmat", *[f"{name}_csc" for name in ELEMENTWISE]:
    if not isinstance(_kernel := getattr(tools, f"csc_{_name}"), Missing):
        SPECIAL[id(_kernel)] = _by_rows
