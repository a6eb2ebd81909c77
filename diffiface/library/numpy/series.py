"""`np.polynomial`. It is written in NumPy's own functions, so it needs help in only a few places."""

from __future__ import annotations

import inspect
from types import FrameType
from typing import Any

import numpy.polynomial

from ..._util.libraries import tolerant
from ...trace.dispatch import implements, implements_method
from ...trace.recording import Unsupported
from ...trace.tracer import HOOKS
from ...trace.values import tracers_in
from .polynomials import TRIMMED

_series = tolerant("numpy.polynomial")
_FAMILIES = {
    "poly": _series.polynomial,
    "cheb": _series.chebyshev,
    "leg": _series.legendre,
    "lag": _series.laguerre,
    "herm": _series.hermite,
    "herme": _series.hermite_e,
}
#: The code of `polyint`, `polymulx` and their kin, which leave a lone coefficient as it is if it is zero.
_SKIP_A_ZERO = {
    id(getattr(inspect.unwrap(getattr(module, prefix + operation)), "__code__", None))
    for prefix, module in _FAMILIES.items()
    for operation in ("int", "mulx")
}


def _refuse_shortcut(frame: FrameType) -> None:
    """Refuse if the code in which a traced condition was just found true is about to skip a coefficient."""
    code = frame.f_code
    if id(code) in _SKIP_A_ZERO:  # hashing a code object is slow
        for tracer in tracers_in(frame.f_locals.get(code.co_varnames[0])):
            if tracer.active:
                tracer.recording.refuse(f"calls {code.co_name} with {TRIMMED}")


HOOKS["shortcut"] = _refuse_shortcut


@implements_method(numpy.polynomial.polyutils, "trimseq", exact=True)  # type: ignore[arg-type]
def trimseq(seq: Any) -> Any:
    if len(seq) > 1 and seq[-1] == 0:
        raise Unsupported(TRIMMED)
    return seq


for _function in _series.polynomial.polyval2d, _series.polynomial.polygrid2d:
    if not inspect.isfunction(_function):  # it takes part in dispatch
        implements(_function)(inspect.unwrap(_function))
