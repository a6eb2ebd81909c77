"""One trial: the compiled tape against plain NumPy, the interpreted tape and JAX."""

import copy
import random
from contextlib import nullcontext

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import diffiface as di
from diffiface_tape.emit import tiling, tuning
from diffiface_tape.lower import lanes, packing, unrolling

from .fences import Fences
from .programs import laid_out, trial

#: What makes small programs take the ways that are meant for large ones.
FORCED = {
    "chunks": {tuning: {"_WORTH_THREADS": 0, "_CYCLES_PER_CHUNK": 10}},
    "bytecode": {tuning: {"_MOST_COMPILED": 0, "_TINY": 300}},
    "tiles": {
        tuning: {"_WORTH_THREADS": 0},
        tiling: {"_SHORTEST": 8, "_FEWEST_POINTS": 8, "_WORTH_IT": 1, "_TILE_BYTES": 2**10, "_VECTORS": 1},
    },
    "shared": {
        tuning: {"_MANY_SHAPES": 0},
        packing: {"_MANY": 0, "_FEW_PARTS": 2},
        unrolling: {"_LONG": 2},
        lanes: {"_FEWEST": 2, "_COSTLY": 1, "LIBM_ENTRIES": 12},
    },
}
METHODS = {"hvp": "gradient_and_hvp", "hessian": "value_gradient_and_hessian"}


def leaves(value):
    if isinstance(value, tuple | list):
        return [leaf for item in value for leaf in leaves(item)]
    return [value.toarray() if hasattr(value, "toarray") else value]


def mapped(function, value):
    return tuple(mapped(function, item) for item in value) if type(value) is tuple else function(value)


def normal_like(rng, a):
    real, imag = rng.normal(size=(2, *a.shape))
    return np.array(real + 1j * imag if a.dtype.kind == "c" else real, a.dtype)[()]


def assert_close(found, expected, tolerance, what):
    for one, other in zip(leaves(found), leaves(expected), strict=True):
        assert (one.shape, one.dtype) == (other.shape, other.dtype), what
        assert np.isfinite(other).all(), what
        scale = np.max(np.abs(other), initial=0)
        assert_allclose(
            one, other, rtol=0, atol=tolerance * (scale + (0.01 if other.ndim else 1)), err_msg=what
        )


def assert_slope(f, x, gradient, direction):
    """All backends share the rules that take complex numbers apart, so differences have to judge those."""
    up, down = (f(tuple(a + h * v for a, v in zip(x, direction))) for h in (1e-6, -1e-6))
    slope = sum(np.vdot(g, v).real for g, v in zip(gradient, direction))
    assert_allclose(slope, (up - down) / 2e-6, rtol=1e-5, atol=1e-7, err_msg="differences")


@np.errstate(invalid="ignore")
def compare(seed, with_jax=True):
    """Returns the kinds of trial that it was."""
    own, pick, rng = trial(seed), random.Random(seed), np.random.default_rng(seed)
    tolerance, (x, *args) = 1e-3 if own.single else 1e-9, own.point
    calls = []

    def f(*given):
        calls.append(None)
        scalar, array = own.f(*given)
        return (array.ravel()[:40], scalar) if own.op in ("jacobian", "vjp") else (scalar, array)

    flaws = []  # in a branch that `where` discards, which only the tape keeps out of the derivative
    with np.errstate(invalid="call", call=lambda *_: flaws.append(None)):
        plain = f(*copy.deepcopy(own.point))
    like = {"jvp": x, "hvp": x, "vjp": plain[0]}.get(own.op)
    seeds = () if like is None else (mapped(lambda a: normal_like(rng, a), like),)
    inputs, method = (x, *seeds, *args), METHODS.get(own.op, f"value_and_{own.op}")

    def prepared(backend, start, sparse=False):
        return getattr(
            di.prepare(f, *start, backend=backend, ops=own.op, has_aux=True, sparse=sparse), method
        )

    fences = Fences(at_end=pick.random() < 0.6)
    backend = di.backend("tape", cpu=own.cpu, threads=2 if own.forced else 1)
    given = mapped(fences.copy if own.fenced else lambda a: laid_out(pick, copy.copy(a)), inputs)
    for start in own.start, own.point:
        with pytest.MonkeyPatch.context() as patch, fences.compiling() if own.fenced else nullcontext():
            for module, values in FORCED.get(own.forced, {}).items():
                for name, value in values.items():
                    patch.setattr(module, name, value)
            compiled = prepared(backend, start, own.sparse)
        calls.clear()
        found = compiled(*given)
        if not calls:  # else the point is on another path, and the answer did not come from machine code
            break
    for after, before in zip(leaves(given), leaves(inputs)):
        assert_array_equal(after, before, err_msg="an input was changed")
    for again, first in zip(leaves(compiled(*inputs)), leaves(found)):
        assert_allclose(
            again, first, tolerance, tolerance * np.max(np.abs(first), initial=0), err_msg="called again"
        )
    if own.op != "hvp":
        assert_close(found[0], plain, tolerance, "plain NumPy")
    assert_close(found, getattr(di, method)(f, *inputs, has_aux=True), tolerance, "the interpreted tape")
    if own.is_complex and own.op == "gradient" and not own.single:
        assert_slope(lambda x: f(x)[0], x, found[1], mapped(lambda a: normal_like(rng, a), x))
    if with_jax := with_jax and not flaws:
        assert_close(found, prepared("jax", own.point)(*inputs), tolerance, "JAX")
    kinds = own.op, own.cpu, own.forced, own.fenced and "fenced", own.single and "float32", with_jax and "JAX"
    return list(filter(None, (*kinds, own.is_complex and "complex")))
