"""The one checker that every NumPy function goes through, on every backend.

A case is one line in a module of `tests/cases`:

    case(np.sin, (2, 3))                                   # the function itself, on an array of that shape
    case(np.sum, lambda x: x.sum(axis=0), (2, 3))          # any code that uses it
    case([np.max, np.amax], lambda x: np.max(x) * np.amax(x), (4,))
    case(np.take, positive((5,)), ints((3,), -5, 5))       # `ints`, `bools` and `data` arrive through args
    case(np.conj, cplx((3,)))                              # a complex input

The value is compared with untraced NumPy, and the gradient of a random weighting of it with extrapolated
central differences. A point that lies too near a kink for those is drawn again.
"""

import functools
import sys
import zlib
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.testing import assert_allclose, assert_array_equal

import diffiface as di

#: The backends that record, each as the arguments of `di.backend`.
BACKENDS = {
    "tape": ("tape", {}),
    "uncompiled": ("tape", {"compile": False}),
    "jax": ("jax", {}),
    "torch": ("torch", {}),
    "autograd": ("autograd", {}),
}
#: For the value and for the gradient, relative to the largest entry.
_TOLERANCES = {np.float64: (1e-13, 1e-8), np.float32: (1e-5, 1e-4)}
_STEP = 2.0**-12


def make_backend(label):
    name, options = BACKENDS[label]
    return di.backend(name, **options)


@dataclass(frozen=True)
class Input:
    """`draw(rng)` gives a value. An input that is not `differentiated` is passed in args."""

    draw: Callable
    differentiated: bool = True


def real(shape, low=-2.0, high=2.0):
    return Input(lambda rng: rng.uniform(low, high, shape))


def positive(shape):
    return real(shape, 0.5, 2.5)


def with_imaginary_part(given, size=1.0):
    def draw(rng):
        value = given.draw(rng)
        is_float = np.asarray(value).dtype.kind == "f"
        return value + 1j * rng.uniform(-size, size, np.shape(value)) if is_float else value

    return Input(draw, given.differentiated)


def cplx(shape, low=-2.0, high=2.0):
    return with_imaginary_part(real(shape, low, high))


def data(shape, low=-2.0, high=2.0):
    return Input(real(shape, low, high).draw, False)


def ints(shape, low=-4, high=5, dtype=np.int64):
    return Input(lambda rng: np.array(rng.integers(low, high, shape), dtype), False)


def bools(shape):
    return Input(lambda rng: np.array(rng.random(shape) < 0.5), False)


@dataclass(frozen=True, eq=False)
class Case:
    covers: tuple
    f: Callable
    inputs: tuple
    place: str

    @property
    def name(self):
        return name_of(self.covers[0])

    def __str__(self):
        return f"{self.name}-{self.place}"

    def split(self, point):
        """The point as x and args."""
        x = {k: value for k, value in enumerate(point) if self.inputs[k].differentiated}
        return x or {"unused": np.float32(1)}, {k: value for k, value in enumerate(point) if k not in x}

    def objective(self, x, rest):
        """A random weighting of the result, and the result."""
        given = x | rest
        result = self.f(*[given[k] for k in range(len(self.inputs))])
        parts = leaves(result)
        parts = [own for p in parts for own in ([p.real, p.imag] if np.iscomplexobj(p) else [p])]
        return sum(np.sum(part * _weights(k, np.shape(part))) for k, part in enumerate(parts)), result


def case(covers, *inputs):
    """`covers` is a function or a list of them. Next comes the code to run, unless that is the function."""
    covers = tuple(covers) if isinstance(covers, list) else (covers,)
    f, *inputs = inputs if callable(inputs[0]) else (covers[0], *inputs)
    caller = sys._getframe(1)
    place = f"{Path(caller.f_code.co_filename).stem}:{caller.f_lineno}"
    return Case(covers, f, tuple(i if isinstance(i, Input) else real(i) for i in inputs), place)


def name_of(function):
    owner = getattr(function, "__self__", None)
    return f"{owner.__name__}.{function.__name__}" if isinstance(owner, np.ufunc) else function.__name__


def leaves(result):
    if isinstance(result, list | tuple):
        return [leaf for item in result for leaf in leaves(item)]
    return [result]


@functools.cache
def _weights(k, shape):
    rng = np.random.default_rng([k, *shape])
    return np.asarray(rng.uniform(0.5, 1.5, shape) * rng.choice([-1, 1], shape), np.float32)


def central_differences(f, x):
    """The gradient of `f` at the array `x` to fourth order, and a bound on its error."""
    if np.iscomplexobj(x):
        by_real, one = central_differences(lambda a: f(a + 1j * x.imag.astype(float)), x.real)
        by_imag, other = central_differences(lambda b: f(x.real.astype(float) + 1j * b), x.imag)
        return by_real + 1j * by_imag, max(one, other)
    x = np.array(x, np.float64)
    slopes = np.zeros((3, *x.shape))
    for index in np.ndindex(x.shape):
        for k, step in enumerate([_STEP, 2 * _STEP, 4 * _STEP]):
            up, down = x.copy(), x.copy()
            up[index] += step
            down[index] -= step
            slopes[k, *index] = (f(up[()]) - f(down[()])) / (2 * step)
    fine, coarse = (4 * slopes[:2] - slopes[1:]) / 3
    return fine, np.max(abs(fine - coarse), initial=0)


def _in(dtype, point):
    """A fresh copy of the point, with its floats in `dtype`."""
    dtypes = {"f": dtype, "c": np.result_type(dtype, np.complex64)}
    arrays = [np.array(a, dtypes.get(np.asarray(a).dtype.kind)) for a in point]
    return [a[()] if a.dtype.kind in dtypes else a for a in arrays]


def _plain(case, point, dtype):
    return case.objective(*case.split(_in(dtype, point)))


def _smooth_point(case, rng):
    for _ in range(50):
        point = _in(np.float32, [given.draw(rng) for given in case.inputs])  # exact in both precisions
        gradient, error = {}, 0
        for k in (k for k, given in enumerate(case.inputs) if given.differentiated):

            def along(value, k=k, point=point):
                return _plain(case, [*point[:k], value, *point[k + 1 :]], np.float64)[0]

            gradient[k], bound = central_differences(along, point[k])
            error = np.maximum(error, bound / _scale(gradient[k]))
        if error < 1e-9:
            return point, gradient
    raise AssertionError(f"{case} is smooth at none of the points drawn. Narrow the range of its inputs.")


@functools.lru_cache(4)
def _points(case):
    rng = np.random.default_rng(zlib.crc32(case.name.encode()))
    return _smooth_point(case, rng), _smooth_point(case, rng)


def _scale(expected):
    return np.max(np.abs(expected), where=np.isfinite(expected), initial=1)


def _compare(found, expected, tolerance, what):
    assert np.shape(found) == np.shape(expected), what
    assert np.asarray(found).dtype == np.asarray(expected).dtype, what
    if np.asarray(expected).dtype.kind in "fc":
        assert_allclose(found, expected, rtol=0, atol=tolerance * _scale(expected), err_msg=what)
    else:
        assert_array_equal(found, expected, err_msg=what)


def _check_call(case, call, point, gradient, dtype):
    """Compare one call with NumPy. Gives the arrays that it returned."""
    given = _in(dtype, point)
    (y, result), found = call(*case.split(given))
    expected_y, expected = _plain(case, point, dtype)
    for_value, for_gradient = _TOLERANCES[dtype]
    assert isinstance(result, list | tuple) == isinstance(expected, list | tuple)
    for one, other in zip(leaves(result), leaves(expected), strict=True):
        _compare(one, other, for_value, f"value in {dtype.__name__}")
    terms = [np.abs(part) * np.float32(1) for part in leaves(expected)]  # each in the dtype that sums it
    rounding = sum((1 + np.sum(term)) * _TOLERANCES[term.dtype.type][0] for term in terms)
    assert_allclose(y, expected_y, rtol=0, atol=rounding)
    for k, slope in gradient.items():
        _compare(found[k], _in(dtype, [slope])[0], for_gradient, f"gradient of input {k} in {dtype.__name__}")
    for after, before in zip(given, point):
        assert_array_equal(after, before, err_msg="an input was changed")
    arrays = [a for a in (*leaves(result), *found.values()) if isinstance(a, np.ndarray)]
    for k, array in enumerate(arrays):
        assert array.flags.writeable and array.flags.c_contiguous
        assert not any(np.shares_memory(array, other) for other in (*given, *arrays[:k]))
    return arrays


def check(case, label, dtypes=tuple(_TOLERANCES)):
    """Prepare at one point and test at another, in both precisions."""
    backend = make_backend(label)
    first, second = _points(case)
    # JAX's compiler takes most of the suite's time, and its lowering is the same in both precisions.
    sampled = label != "jax" or zlib.crc32(case.name.encode()) % 8 == 0
    for dtype in dtypes if sampled else [np.float64]:
        prep = di.prepare(case.objective, *case.split(_in(dtype, first[0])), backend=backend, has_aux=True)
        earlier = _check_call(case, prep.value_and_gradient, *second, dtype)
        copies = [array.copy() for array in earlier]
        # Should the second point take another path, this makes that path recur, so that it is compiled.
        prep.gradient(*case.split(_in(dtype, second[0])))
        for point in second, first:
            _check_call(case, prep.value_and_gradient, *point, dtype)
        for array, copy in zip(earlier, copies):
            assert_array_equal(array, copy, err_msg="an earlier result was changed")
    if label != "jax":  # which would compile each operation by itself, at many times the cost of the rest
        once = functools.partial(di.value_and_gradient, case.objective, backend=backend, has_aux=True)
        _check_call(case, once, *second, np.float64)


def sample(case):
    """The inputs at a point where the case is smooth."""
    return _in(np.float64, _points(case)[0][0])
