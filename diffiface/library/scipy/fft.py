"""This module defines `scipy.fft`."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable

from ..._util.libraries import np, tolerant
from ...ir.primitives.fourier import Trigonometric, inverse_type
from ...ir.primitives.linear_maps import linear
from ...trace.dispatch import implements
from ...trace.instrument import HOOKS
from ...trace.values import apply, lift_all, static
from ..numpy.elementwise import as_float, by_parts
from ..numpy.fourier import Integers, define_transforms, lengths_by_axis, normalised, resized

fft = tolerant("scipy.fft")

#: The entries of the argument, and of the result, that the orthogonal transforms weight by the root of 2.
_ENDS: dict[tuple[str, int], tuple[list[int], list[int]]] = {
    ("dct", 1): ([0, -1], [0, -1]),
    ("dct", 2): ([], [0]),
    ("dct", 3): ([0], []),
    ("dst", 2): ([], [-1]),
    ("dst", 3): ([-1], []),
}


def _weighted(x: np.ndarray, axes: tuple[int, ...], ends: list[int], factor: float) -> np.ndarray:
    for axis in axes if ends else ():
        weights = np.ones(x.shape[axis], x.dtype)
        weights[ends] = factor
        x = x * weights.reshape(-1, *[1] * (-1 - axis))
    return x


def trigonometric(
    name: str,
    x: np.ndarray,
    kind: int,
    lengths: Integers,
    axes: Integers,
    norm: str | None,
    orthogonal: object,
) -> np.ndarray:
    """Take a cosine or sine transform. `name` is that of the function for one axis, such as `idct`."""
    x, is_inverse, name = as_float(lift_all(x)[0]), name[0] == "i", name.lstrip("i")
    sizes, kind = lengths_by_axis(x, lengths, axes), inverse_type(kind) if is_inverse else kind
    for axis, n in sizes.items():
        x = resized(x, axis, n)
    extra = 0 if kind != 1 else -1 if name == "dct" else 1
    count, chosen = math.prod(2 * (x.shape[k] + extra) for k in sizes), tuple(sizes)
    # SciPy does not pass the option on for complex numbers.
    is_orthogonal = norm == "ortho" if orthogonal is None or x.dtype.kind == "c" else orthogonal
    before, after = ([], []) if is_orthogonal else _ENDS.get((name, kind), ([], []))

    def of_part(part: np.ndarray) -> np.ndarray:
        part = _weighted(part, chosen, before, math.sqrt(0.5))
        part = apply(lambda node: linear(node, Trigonometric(chosen, name, kind)), part)
        part = _weighted(part, chosen, after, math.sqrt(2))
        return part if norm == "ortho" else normalised(part * math.sqrt(count), count, norm, is_inverse)

    return by_parts(of_part, x) if sizes else x


def _along_one(
    name: str,
    x: np.ndarray,
    type: int = 2,
    n: int | None = None,
    axis: int = -1,
    norm: str | None = None,
    *,
    workers: object = None,
    orthogonalize: object = None,
) -> np.ndarray:
    return trigonometric(name, x, static(type), n, axis, norm, orthogonalize)


def _along_several(
    name: str,
    x: np.ndarray,
    type: int = 2,
    s: Integers = None,
    axes: Integers = None,
    norm: str | None = None,
    *,
    workers: object = None,
    orthogonalize: object = None,
) -> np.ndarray:
    return trigonometric(name, x, static(type), s, axes, norm, orthogonalize)


def _followed(implementation: Callable[..., object], *args: object, **options: object) -> object:
    return HOOKS.call(implementation, *args, **options)()


# Compiled code dispatches these to the Python that computes them.
for _name in "fht", "ifht":
    _implementation = getattr(tolerant("scipy.fft._fftlog_backend"), _name)
    implements(getattr(fft, _name), exact=True)(functools.partial(_followed, _implementation))

define_transforms(fft, "x")
for _name in "dct", "idct", "dst", "idst":
    implements(getattr(fft, _name))(functools.partial(_along_one, _name))
    implements(getattr(fft, _name + "n"))(functools.partial(_along_several, _name))
