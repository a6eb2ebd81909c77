"""The elementwise primitives as instructions. Each gives the same bits in a vector as on a scalar."""

from __future__ import annotations

from collections.abc import Callable

from llvmlite.binding import llvm_version_info

from diffiface.ir.core import DType

from . import vector_math
from .assembly import Value, type_of


def _extreme(a: Value, b: Value, first_wins: Value) -> Value:
    """A NaN wins, as in NumPy."""
    chosen = first_wins.select(a, b)
    if not a.is_float:
        return chosen
    # An older LLVM merges two selections of `a`, and then takes `maximum(abs(x), 0)` for `maximum(x, 0)`.
    return a.compare("uno", a).select(a + a if llvm_version_info < (22,) else a, chosen)


def _less_equal(a: Value, b: Value) -> Value:
    return a.compare("ole", b) if a.is_float else (b < a) ^ 1


def _not_equal(a: Value, b: Value | float) -> Value:
    return a.equals(b) ^ 1


def _sign(a: Value) -> Value:
    return (a > 0).select(1, (a < 0).select(-1, a + 0))


def _divmod(a: Value, b: Value) -> tuple[Value, Value]:
    """Integers, rounded down. The divisors 0 and -1, on which the instruction can trap, never reach it."""
    is_zero, is_minus_one = b.equals(0), b.equals(-1)
    divisor = (is_zero | is_minus_one).select(1, b)
    quotient, rest = a.binary("sdiv", divisor), a.binary("srem", divisor)
    is_over = _not_equal(rest, 0) & ((rest ^ divisor) < 0)
    quotient = is_zero.select(0, is_minus_one.select(-a, is_over.select(quotient - 1, quotient)))
    return quotient, is_over.select(rest + divisor, rest)


def _intrinsic(name: str) -> Callable[..., Value]:
    return lambda a, *others: a.intrinsic(name, *others)


#: For each primitive: the kinds of dtype that it takes, its cost in additions, and its code.
_INSTRUCTIONS: dict[str, tuple[str, int, Callable[..., Value]]] = {
    "add": ("fib", 1, Value.__add__),
    "subtract": ("fi", 1, Value.__sub__),
    "multiply": ("fib", 1, Value.__mul__),
    "negative": ("fi", 1, Value.__neg__),
    "square": ("fi", 1, lambda a: a * a),
    "divide": ("f", 9, Value.__truediv__),
    "floor_divide": ("i", 25, lambda a, b: _divmod(a, b)[0]),
    "remainder": ("i", 25, lambda a, b: _divmod(a, b)[1]),
    "sqrt": ("f", 12, _intrinsic("sqrt")),
    "absolute": ("fi", 1, lambda a: a.intrinsic("fabs") if a.is_float else (a < 0).select(-a, a)),
    "sign": ("fi", 4, _sign),
    "copysign": ("f", 1, _intrinsic("copysign")),
    **{name: ("f", 1, _intrinsic(name)) for name in ("floor", "ceil", "trunc", "rint")},
    "maximum": ("fib", 2, lambda a, b: _extreme(a, b, a > b)),
    "minimum": ("fib", 2, lambda a, b: _extreme(a, b, a < b)),
    "less": ("fib", 1, Value.__lt__),
    "less_equal": ("fib", 1, _less_equal),
    "equal": ("fib", 1, Value.equals),
    "not_equal": ("fib", 1, _not_equal),
    "logical_and": ("b", 1, Value.__and__),
    "logical_or": ("b", 1, Value.__or__),
    "logical_not": ("b", 1, lambda a: a ^ 1),
    "bitwise_and": ("i", 1, Value.__and__),
    "bitwise_or": ("i", 1, Value.__or__),
    "bitwise_xor": ("i", 1, Value.__xor__),
    "where": ("fib", 1, Value.select),
    "exp": ("f", 25, vector_math.exp),
    "expm1": ("f", 25, vector_math.expm1),
    "tanh": ("f", 32, vector_math.tanh),
    "sech_squared": ("f", 6, vector_math.sech_squared),
    "log": ("f", 36, vector_math.log),
    "log1p": ("f", 48, vector_math.log1p),
    "sin": ("f", 30, lambda a: vector_math.sin_and_cos(a)[0]),
    "cos": ("f", 30, lambda a: vector_math.sin_and_cos(a)[1]),
}

#: What the C library computes, one entry at a time.
LIBM = {
    **{name: name for name in ("tan", "sinh", "cosh", "exp2", "log2", "log10", "cbrt", "hypot", "fmod")},
    **{"arc" + name: "a" + name for name in ("sin", "cos", "tan", "tan2", "sinh", "cosh", "tanh")},
    **{"power": "pow", "erf": "erf", "erfc": "erfc"},
}


def has_instruction(name: str, dtype: DType) -> bool:
    return name == "cast" or (name in _INSTRUCTIONS and dtype.kind in _INSTRUCTIONS[name][0])


def cost_of(name: str) -> int:
    return _INSTRUCTIONS[name][1] if name in _INSTRUCTIONS else 100 if name in LIBM else 1


def _cast(a: Value, element: str) -> Value:
    if element == "i1":
        return _not_equal(a, 0)
    if element[0] != "i":
        widen = "fpext" if element == "double" else "fptrunc"
        return a.convert(widen if a.is_float else "uitofp" if a.element == "i1" else "sitofp", element)
    if a.is_float:  # out of range, the conversion is arbitrary, as in NumPy, but must not poison what follows
        whole = a.convert("fptosi", element)
        return whole.result(f"freeze {whole}")
    return a.convert("zext" if a.element == "i1" else "sext" if element == "i64" else "trunc", element)


def compute(name: str, dtype: DType, *args: Value) -> Value:
    if name == "cast":
        return _cast(args[0], type_of(dtype))
    return vector_math.in_libm(LIBM[name], *args) if name in LIBM else _INSTRUCTIONS[name][2](*args)
