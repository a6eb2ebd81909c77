"""`np.polynomial`. It is written in NumPy's own functions, so it needs help in only a few places."""

from __future__ import annotations

import inspect
from types import FrameType
from typing import Any

from numpy.polynomial import polyutils

from ...libraries import tolerant
from ..callers import NUMPY
from ..dispatch import implements, implements_method
from ..recording import Unsupported
from ..tracer import HOOKS
from ..values import tracers_in
from .polynomials import TRIMMED

polynomial = tolerant("numpy.polynomial.polynomial")


@implements_method(polyutils, "trimseq", exact=True)  # type: ignore[arg-type]
def trimseq(seq: Any) -> Any:
    if len(seq) > 1 and seq[-1] == 0:
        raise Unsupported(TRIMMED)
    return seq


def _refuse_shortcut(frame: FrameType) -> None:
    """`polyint`, `polymulx` and their kin leave a lone coefficient as it is once they find it to be zero."""
    code = frame.f_code
    if code.co_name.endswith(("int", "mulx")) and code.co_filename.startswith(NUMPY + "polynomial"):
        for tracer in tracers_in(frame.f_locals.get("c")):
            if tracer.active:
                tracer.recording.refuse(f"calls {code.co_name} with {TRIMMED}")


HOOKS["shortcut"] = _refuse_shortcut

for _function in polynomial.polyval2d, polynomial.polygrid2d:
    if not inspect.isfunction(_function):  # it takes part in dispatch
        implements(_function)(inspect.unwrap(_function))
