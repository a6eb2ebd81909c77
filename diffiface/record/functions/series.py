"""`np.polynomial`. It is written in NumPy's own functions, so it needs help in only a few places."""

from __future__ import annotations

import inspect
from typing import Any

from numpy.polynomial import polynomial, polyutils

from ..dispatch import implements, implements_method
from ..recording import Unsupported
from .polynomials import TRIMMED


@implements_method(polyutils, "trimseq", exact=True)  # type: ignore[arg-type]
def trimseq(seq: Any) -> Any:
    if len(seq) > 1 and seq[-1] == 0:
        raise Unsupported(TRIMMED)
    return seq


for _function in polynomial.polyval2d, polynomial.polygrid2d:
    if hasattr(_function, "_implementation"):  # it takes part in dispatch
        implements(_function)(inspect.unwrap(_function))
