"""Python's own numbers: `float`, `complex`, and the modules `math` and `cmath`."""

from __future__ import annotations

import cmath
import importlib
import math
from collections.abc import Callable
from types import ModuleType
from typing import Any, cast

from ..._util.libraries import np
from ...trace.dispatch import implements
from ...trace.values import as_flag, lift_all
from .elementwise import from_parts

implements(float)(lambda x: x.reshape(()))
implements(np.float64, np.float32, np.complex128, np.complex64)(lambda x: x)


@implements(complex)
def _complex(real: np.ndarray | float = 0.0, imag: np.ndarray | float | None = None) -> np.ndarray:
    a, b = (x.reshape(()) for x in lift_all(real, 0.0 if imag is None else imag))
    if imag is not None and "c" in (a.dtype.kind, b.dtype.kind):
        return cast(np.ndarray, a + 1j * b)
    return a if a.dtype.kind == "c" else from_parts(a.astype(float), b.astype(float))


def _floats(*args: Any, dtype: type = float) -> list[Any]:
    return [x.reshape(()).astype(dtype, copy=False) for x in lift_all(*args)]


def _like(name: str, twin: Callable[..., Any], raises: bool = False, module: ModuleType = math) -> None:
    """`raises` marks a function that raises where its twin in NumPy gives NaN or infinity."""

    def definition(*args: Any) -> Any:
        found = twin(*_floats(*args, dtype=float if module is math else complex))
        if raises and found.node.args:
            found.recording.require_finite(found.node, found.value)
        return found

    if hasattr(module, name):
        implements(getattr(module, name))(definition)


def _log(x: np.ndarray, base: np.ndarray | None = None) -> np.ndarray:
    return cast(np.ndarray, np.log(x) if base is None else np.log(x) / np.log(base))


def _special(name: str) -> Callable[..., Any]:
    return lambda x: getattr(importlib.import_module("scipy.special"), name)(x)


for _name in ["sin", "cos", "tan", "tanh", "cbrt", "fabs", "copysign", "degrees", "radians"]:
    _like(_name, getattr(np, _name))
for _name in ["exp", "exp2", "expm1", "log2", "log10", "log1p", "sqrt", "sinh", "cosh", "fmod"]:
    _like(_name, getattr(np, _name), raises=True)
for _name in ["sin", "cos", "tan", "tan2", "sinh", "cosh", "tanh"]:
    _like("a" + _name, getattr(np, "arc" + _name), raises=_name in ("sin", "cos", "cosh", "tanh"))
_like("pow", np.power, raises=True)
_like("log", _log, raises=True)
_like("hypot", lambda *sides: np.hypot(*sides) if len(sides) == 2 else np.linalg.norm(np.stack(sides)))
_like("remainder", lambda x, y: x - np.rint(x / y) * y, raises=True)
_like("modf", lambda x: (x - np.trunc(x), np.trunc(x)))
_like("ldexp", lambda x, i: x * 2.0**i, raises=True)
_like("fma", lambda x, y, z: x * y + z)
_like("erf", _special("erf"))
_like("erfc", _special("erfc"))
_like("gamma", _special("gamma"), raises=True)
_like("lgamma", _special("gammaln"), raises=True)

for _name in ["exp", "log10", "sqrt", "sin", "cos", "tan", "sinh", "cosh", "tanh"]:
    _like(_name, getattr(np, _name), True, cmath)
for _name in ["sin", "cos", "tan", "sinh", "cosh", "tanh"]:
    _like("a" + _name, getattr(np, "arc" + _name), True, cmath)
_like("log", _log, True, cmath)
_like("phase", np.angle, module=cmath)
_like("polar", lambda z: (abs(z), np.angle(z)), module=cmath)
_like("rect", lambda r, phi: from_parts(r.real * np.cos(phi.real), r.real * np.sin(phi.real)), module=cmath)

implements(math.fsum)(lambda terms: np.sum(lift_all(terms)[0].astype(float)))
implements(math.dist)(lambda p, q: np.linalg.norm(np.subtract(*lift_all(p, q))))
implements(math.isnan, cmath.isnan, exact=True)(lambda x: as_flag(np.isnan(x)))
implements(math.isinf, cmath.isinf, exact=True)(lambda x: as_flag(np.isinf(x)))
implements(math.isfinite, cmath.isfinite, exact=True)(lambda x: as_flag(np.isfinite(x)))


@implements(math.isclose, cmath.isclose, exact=True)
def isclose(a: Any, b: Any, *, rel_tol: Any = 1e-9, abs_tol: Any = 0.0) -> bool:
    a, b = _floats(a, b, dtype=complex if np.iscomplexobj(a) or np.iscomplexobj(b) else float)
    with np.errstate(invalid="ignore"):
        near = abs(a - b) <= np.maximum(rel_tol * np.maximum(abs(a), abs(b)), abs_tol)
    return as_flag((a == b) | (near & np.isfinite(a) & np.isfinite(b)))
