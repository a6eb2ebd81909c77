"""Python's own numbers: `float` and the `math` module."""

from __future__ import annotations

import importlib
import math
from collections.abc import Callable
from typing import Any

from ..._util.libraries import np
from ...trace.dispatch import implements
from ...trace.values import as_flag, lift_all

implements(float)(lambda x: x.reshape(()))
implements(np.float64, np.float32)(lambda x: x)


def _floats(*args: Any) -> list[Any]:
    return [x.reshape(()).astype(float, copy=False) for x in lift_all(*args)]


def _like(name: str, twin: Callable[..., Any], raises: bool = False) -> None:
    """`raises` marks a function that raises where its twin in NumPy gives NaN or infinity."""

    def definition(*args: Any) -> Any:
        found = twin(*_floats(*args))
        if raises and found.node.args:
            found.recording.require_finite(found.node, found.value)
        return found

    if hasattr(math, name):
        implements(getattr(math, name))(definition)


def _special(name: str) -> Callable[..., Any]:
    return lambda x: getattr(importlib.import_module("scipy.special"), name)(x)


for _name in ["sin", "cos", "tan", "tanh", "cbrt", "fabs", "copysign", "degrees", "radians"]:
    _like(_name, getattr(np, _name))
for _name in ["exp", "exp2", "expm1", "log2", "log10", "log1p", "sqrt", "sinh", "cosh", "fmod"]:
    _like(_name, getattr(np, _name), raises=True)
for _name in ["sin", "cos", "tan", "tan2", "sinh", "cosh", "tanh"]:
    _like("a" + _name, getattr(np, "arc" + _name), raises=_name in ("sin", "cos", "cosh", "tanh"))
_like("pow", np.power, raises=True)
_like("log", lambda x, *base: np.log(x) / np.log(*base) if base else np.log(x), raises=True)
_like("hypot", lambda *sides: np.hypot(*sides) if len(sides) == 2 else np.linalg.norm(np.stack(sides)))
_like("remainder", lambda x, y: x - np.rint(x / y) * y, raises=True)
_like("modf", lambda x: (x - np.trunc(x), np.trunc(x)))
_like("ldexp", lambda x, i: x * 2.0**i, raises=True)
_like("fma", lambda x, y, z: x * y + z)
_like("erf", _special("erf"))
_like("erfc", _special("erfc"))
_like("gamma", _special("gamma"), raises=True)
_like("lgamma", _special("gammaln"), raises=True)

implements(math.fsum)(lambda terms: np.sum(lift_all(terms)[0].astype(float)))
implements(math.dist)(lambda p, q: np.linalg.norm(np.subtract(*lift_all(p, q))))
implements(math.isnan, exact=True)(lambda x: as_flag(np.isnan(x)))
implements(math.isinf, exact=True)(lambda x: as_flag(np.isinf(x)))
implements(math.isfinite, exact=True)(lambda x: as_flag(np.isfinite(x)))


@implements(math.isclose, exact=True)
def isclose(a: Any, b: Any, *, rel_tol: Any = 1e-9, abs_tol: Any = 0.0) -> bool:
    a, b = _floats(a, b)
    with np.errstate(invalid="ignore"):
        near = abs(a - b) <= np.maximum(rel_tol * np.maximum(abs(a), abs(b)), abs_tol)
    return as_flag((a == b) | (near & np.isfinite(a) & np.isfinite(b)))
