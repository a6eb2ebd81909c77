"""exp, log, sin, cos, tanh and their kin as inline vector code, within 4 ulp of the exact value.

Each reduces its argument to a short interval and evaluates a polynomial there. The coefficients, lowest
order first, are Chebyshev interpolants (`mpmath.chebyfit`) of the function named above each table.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

from .assembly import Builder, Value


class _Format(NamedTuple):
    integer: str
    fraction_bits: int
    bias: int
    exp_limits: tuple[float, float]  # beyond them exp is 0 and infinity
    ln2: tuple[float, float]  # the first part times an exponent is exact
    half_pi: tuple[float, ...]
    trig_limit: float  # up to which `half_pi` has enough digits
    exp: Sequence[float]  # (expm1(r) - r) / r**2 for |r| <= 0.3468
    log: Sequence[float]  # (2 * atanh(s) / s - 2) / s**2 in s**2 <= 0.0295
    sin: Sequence[float]  # (sin(r) / r - 1) / r**2 in r**2 <= 0.63
    cos: Sequence[float]  # (cos(r) - 1 + r**2 / 2) / r**4 likewise


# fmt: off
_FORMATS = {
    "double": _Format(
        "i64", 52, 1023, (-746.0, 710.0), (0.6931471803691238, 1.9082149292705877e-10),
        # Three parts of 33 bits, whose products with a count of quarter turns are exact, and the rest.
        (1.5707963267341256, 6.077100506303966e-11, 2.0222662487111665e-21, 8.4784276603689e-32), 1e6,
        (0.5, 0.1666666666666667, 0.04166666666666667, 0.008333333333326103, 0.0013888888888883726,
         0.00019841269874932202, 2.4801587325627418e-05, 2.755725525875986e-06, 2.7557273542102106e-07,
         2.5105275841936966e-08, 2.0914728984148772e-09),
        (0.666666666666667, 0.3999999999989819, 0.28571428626570206, 0.2222221103781659,
         0.18182896183483085, 0.15331487235865734, 0.14619343453512615),
        (-0.16666666666666663, 0.008333333333330684, -0.00019841269836362113, 2.755731589908745e-06,
         -2.5051089888500053e-08, 1.591513837397633e-10),
        (0.041666666666666664, -0.001388888888888723, 2.480158729851767e-05, -2.755731714444461e-07,
         2.0876120020701785e-09, -1.1380761312687717e-11),
    ),
    "float": _Format(
        "i32", 23, 127, (-104.0, 89.0), (0.693145751953125, 1.428606765330187e-06),
        # Three parts of 24 bits, which need a fused multiply-add.
        (1.5707963705062866, -4.371138828673793e-08, -1.7151245100058819e-15), 5e4,
        (0.5, 0.16666576790880372, 0.04166655436883705, 0.008363212139853768, 0.0013926224919029522),
        (0.6666668515877068, 0.3998873183116415, 0.2958215894676855),
        (-0.16666664531761544, 0.008332723165866475, -0.00019582524205010148),
        (0.041666664528702296, -0.0013888277879640465, 2.454256397769355e-05),
    ),
}
# fmt: on


def _polynomial(x: Value, coefficients: Sequence[float]) -> Value:
    if len(coefficients) > 7:  # two chains of half the length wait less for each other
        square = x * x
        return _polynomial(square, coefficients[1::2]).fma(x, _polynomial(square, coefficients[::2]))
    total = x.like(coefficients[-1])
    for coefficient in coefficients[-2::-1]:
        total = total.fma(x, coefficient)
    return total


def _bits(x: Value) -> Value:
    return x.convert("bitcast", _FORMATS[x.element].integer)


def _magic(x: Value) -> Value:
    """Added to a small number, it leaves that number rounded in the low bits of the sum."""
    return x.like(1.5 * 2.0 ** _FORMATS[x.element].fraction_bits)


def _nearest(x: Value, scale: float) -> tuple[Value, Value]:
    """`x * scale` rounded to a whole number, as a float and as an integer."""
    shifted = x.fma(scale, _magic(x))
    return shifted - _magic(x), _bits(shifted) - _bits(_magic(x))


def _two_to(exponent: Value, like: Value) -> Value:
    form = _FORMATS[like.element]
    return ((exponent + form.bias) << form.fraction_bits).convert("bitcast", like.element)


def _clamp(x: Value, low: float, high: float) -> Value:
    """NaN passes through."""
    x = (x < low).select(low, x)
    return (x > high).select(high, x)


def _exp_parts(x: Value) -> tuple[Value, Value]:
    """`p` and `k` such that `exp(x) = (1 + p) * 2**k`."""
    form = _FORMATS[x.element]
    whole, k = _nearest(x, 1 / math.log(2))
    r = whole.fma(-form.ln2[1], whole.fma(-form.ln2[0], x))
    return (r * r).fma(_polynomial(r, form.exp), r), k


def exp(x: Value) -> Value:
    p, k = _exp_parts(_clamp(x, *_FORMATS[x.element].exp_limits))
    half = _two_to(k >> 1, x)  # two steps reach the subnormal numbers and infinity
    return p.fma(half, half) * _two_to(k - (k >> 1), x)


def expm1(x: Value) -> Value:
    p, k = _exp_parts(_clamp(x, -40.0, _FORMATS[x.element].exp_limits[1]))
    half = _two_to(k - 1, x)
    return (x.intrinsic("fabs") < 1e-18).select(x, p.fma(half, half - 0.5) * 2)


def tanh(x: Value) -> Value:
    size = x.intrinsic("fabs")
    p, k = _exp_parts((size > 20).select(40, size + size))
    scale = _two_to(k, x)
    grown = p.fma(scale, scale - 1)
    return (grown / (grown + 2)).intrinsic("copysign", x)


def _unless_rare(rare: Value, usual: Sequence[Value], exact: Callable[[], Sequence[Value]]) -> list[Value]:
    """The `usual` values, or if any lane is `rare` those of `exact`, whose code runs only then."""
    builder, before = rare.builder, rare.builder.block
    anywhere = builder.pure(f"bitcast {rare} to i{rare.lanes}")
    with builder.rarely(builder.pure(f"icmp ne i{rare.lanes} {anywhere}, 0")):
        slow, inside = exact(), builder.block
    return [
        a.result(f"phi {a.kind} [{a.name}, %{before}], [{b.name}, %{inside}]") for a, b in zip(usual, slow)
    ]


def sech_squared(x: Value, tanh_x: Value) -> Value:
    """1 - tanh**2, until that has lost 10 bits of a double or 5 of a float, and beyond from exp."""
    usual = (x.like(1) - tanh_x) * (tanh_x + 1)
    saturated = usual < (2.0**-10 if x.element == "double" else 2.0**-5)

    def exact() -> list[Value]:
        decay = exp(x.intrinsic("fabs") * -2)
        return [saturated.select(decay * 4 / ((decay + 1) * (decay + 1)), usual)]

    return _unless_rare(saturated, [usual], exact)[0]


def _log_plus(x: Value, correction: Value | None) -> Value:
    form = _FORMATS[x.element]
    tiny = x < 2.0 ** (1 - form.bias)
    bits = _bits(tiny.select(x * 2.0**form.fraction_bits, x))
    k = (bits - _bits(x.like(math.sqrt(0.5)))) >> form.fraction_bits
    f = (bits - (k << form.fraction_bits)).convert("bitcast", x.element) - 1  # x = (1 + f) * 2**k
    whole = (k + _bits(_magic(x))).convert("bitcast", x.element) - _magic(x)
    whole = tiny.select(whole - form.fraction_bits, whole)
    s = f / (f + 2)  # log(1 + f) = 2 * atanh(s), and 2 * s = f - s * f
    small = whole * form.ln2[1] if correction is None else whole.fma(form.ln2[1], correction)
    small = s.fma((s * s).fma(_polynomial(s * s, form.log), -f), small)
    regular = (x > 0) & (x < math.inf)
    irregular = x.equals(0).select(-math.inf, (x < 0).select(math.nan, x))
    return regular.select(whole.fma(form.ln2[0], f + small), irregular)


def log(x: Value) -> Value:
    return _log_plus(x, None)


def log1p(x: Value) -> Value:
    rounded = x + 1
    return x.equals(0).select(x, _log_plus(rounded, (x - (rounded - 1)) / rounded))


def in_libm(name: str, *args: Value) -> Value:
    """One call of the C library for each lane."""
    result = args[0]
    for k in range(result.lanes):
        function = name + "f" * (result.element == "float")
        found = result.builder.call(result.element, function, *[str(a.lane(k)) for a in args], pure=True)
        result = result.with_lane(k, Value(result.builder, result.element, 1, found))
    return result


def _repair(name: str, x: Value, far: Value, fast: Value) -> Value:
    """`fast`, with the C library's value in the lanes that are too `far` out for it."""
    own = Builder(x.builder.module)
    own.do(f"ret {in_libm(name, Value(own, x.element, x.lanes, '%x'))}")
    function = x.builder.module.define(f"{x.kind} %x", own.body(), "noinline cold", x.kind)
    return far.select(Value(x.builder, x.element, x.lanes, x.builder.call(x.kind, function, str(x))), fast)


def sin_and_cos(x: Value) -> tuple[Value, Value]:
    """They share nearly all of the work, and a derivative needs both."""
    builder, form = x.builder, _FORMATS[x.element]
    if x.element == "float" and not builder.module.target.has_fma:
        wide = sin_and_cos(x.convert("fpext", "double"))
        return wide[0].convert("fptrunc", "float"), wide[1].convert("fptrunc", "float")
    key = "sin_and_cos", str(x)
    if key in builder.known:
        return builder.known[key]  # type: ignore[no-any-return]
    r = size = x.intrinsic("fabs")
    whole, turns = _nearest(size, 2 / math.pi)
    for part in form.half_pi:
        r = whole.fma(-part, r)
    z = r * r
    odd = (r * z).fma(_polynomial(z, form.sin), r)
    even = z.fma(_polynomial(z, [-0.5, *form.cos]), 1)
    swapped = (turns & 1).compare("ne", 0)
    top = int(form.integer[1:]) - 1
    sine = _bits(swapped.select(even, odd)) ^ (((turns << top - 1) ^ _bits(x)) & -(1 << top))
    cosine = _bits(swapped.select(odd, even)) ^ (((turns + 1) << top - 1) & -(1 << top))
    fast = sine.convert("bitcast", x.element), cosine.convert("bitcast", x.element)

    far = size > form.trig_limit
    both = _unless_rare(far, fast, lambda: (_repair("sin", x, far, fast[0]), _repair("cos", x, far, fast[1])))
    builder.known[key] = both[0], both[1]
    return both[0], both[1]
