"""`np.polynomial`. It is written in NumPy's own functions, so it needs help in only a few places."""

from __future__ import annotations

from types import FrameType
from typing import Any

import numpy.polynomial

from ...trace.callers import NUMPY
from ...trace.dispatch import implements_method
from ...trace.tracer import HANDLERS
from ...trace.values import tracers_in
from .polynomials import TRIMMED, require_no_slope

#: `polyint`, `polymulx` and their kin, which leave a lone coefficient as it is if it is zero.
_SKIP_A_ZERO = {
    prefix + operation
    for prefix in ("poly", "cheb", "leg", "lag", "herm", "herme")
    for operation in ("int", "mulx")
}


def _refuse_shortcut(frame: FrameType) -> None:
    """Refuse if the code in which a traced condition was just found true is about to skip a coefficient."""
    code = frame.f_code
    if code.co_name in _SKIP_A_ZERO and code.co_filename.startswith(NUMPY):
        for tracer in tracers_in(frame.f_locals.get(code.co_varnames[0])):
            if tracer.active:
                tracer.recording.refuse(f"calls {code.co_name} with {TRIMMED}")


HANDLERS["shortcut"] = _refuse_shortcut


@implements_method(numpy.polynomial.polyutils, "trimseq", exact=True)  # type: ignore[arg-type]
def trimseq(seq: Any) -> Any:
    stop = len(seq)
    while stop > 1 and seq[stop - 1] == 0:
        stop -= 1
    if stop == len(seq):
        return seq
    require_no_slope(seq[stop:])
    return seq[:stop]
