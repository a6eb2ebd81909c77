"""Recorded programs on the libraries, with their tables and without. The core on NumPy is the judge."""

import autograd
import numpy as np
import pytest

import diffiface as di
import optional
from diffiface.backend_kit.lowering import Table
from diffiface.ir import derivatives
from diffiface.ir.core import (
    BOOL,
    FLOAT32,
    FLOAT64,
    INT,
    PRIMITIVES,
    TUPLE,
    Node,
    Primitive,
    Program,
    constant,
    items,
    placeholder,
)
from diffiface.ir.interpret import interpreter
from diffiface.ir.primitives import elementwise as e
from diffiface.ir.primitives import incomplete  # noqa: F401  (with SciPy's primitives)
from diffiface.ir.primitives import reductions as r
from diffiface.ir.primitives import structure as s
from diffiface.protocol import Function

jax = optional.library("jax")
torch = optional.library("torch")

LIBRARIES = ["jax", "torch", "autograd"]
DTYPES = pytest.mark.parametrize("dtype", [FLOAT64, FLOAT32], ids=str)


@pytest.fixture(params=LIBRARIES)
def library(request):
    return di.backend(request.param)


def without_rows(backend):
    backend.table = Table({}, {})
    return backend


def program_of(build, values):
    inputs = tuple(placeholder(v.shape, v.dtype) for v in values)
    return Program(inputs, tuple(build(*inputs)))


def assert_same(found, expected):
    assert len(found) == len(expected)
    for k, (a, b) in enumerate(zip(found, expected)):
        assert (a.shape, a.dtype) == (b.shape, b.dtype), k
        assert a.flags.c_contiguous and a.flags.writeable if a.ndim else isinstance(a, np.generic)
        if b.dtype.kind == "f":
            np.testing.assert_allclose(a, b, rtol=200 * np.finfo(b.dtype).eps, err_msg=f"result {k}")
        else:
            np.testing.assert_array_equal(a, b, err_msg=f"result {k}")


def check(backend, build, *values, n_x=None, n_y=None, reused=True):
    """Compare the value and the VJP, in which the first `n_y` outputs and `n_x` inputs take part."""
    program = program_of(build, values)
    n_x, n_y = len(values) if n_x is None else n_x, len(program.outputs) if n_y is None else n_y
    rng = np.random.default_rng(0)
    seeds = [np.asarray(rng.uniform(1, 2, y.shape), y.dtype)[()] for y in program.outputs[:n_y]]
    with np.errstate(all="ignore"):
        expected = interpreter(derivatives.vjp(program, n_x, n_y))(*values, *seeds)
    function = Function(values, n_x, n_y, reused, program)
    if n_y:
        assert_same(backend.vjp(function)(*values, *[w.astype(FLOAT64) for w in seeds]), expected)
    else:
        assert_same(backend.value(function)(*values), expected[n_x:])


def uniform(*shape, dtype=FLOAT64, seed=0):
    return np.random.default_rng(seed).uniform(0.2, 0.9, shape).astype(dtype)


def check_rows(backend, rows, dtype):
    """`rows` pairs primitives with the entries of each argument. One program holds all, to compile once."""

    def build(*inputs):
        rest = iter(inputs)
        return [prim(*[next(rest) for _ in args]) for prim, *args in rows]

    check(backend, build, *[np.array(a, dtype) for _, *args in rows for a in args])


@DTYPES
def test_every_differentiable_elementwise_primitive(library, dtype):
    def argument(prim, k):
        """One without a rule may be an order, which is whole for some functions."""
        return uniform(3, seed=k) + (prim is e.arccosh) if prim.rules[k] else [1, 2, 1]

    rows = [
        (prim, *[argument(prim, k) for k in range(len(prim.rules))])
        for prim in PRIMITIVES.values()
        if type(prim) is e.Elementwise
        and prim.differentiable
        and prim.name != "still_at_zero"  # which only the core differentiates, inside a solver
        and not prim.name.startswith("complex")  # which no backend meets, since it is split into its parts
        and prim not in (e.real, e.imag)
    ]
    check_rows(library, rows, dtype)


def test_kinks_and_extreme_values(library):
    rows = [
        (e.absolute, [0, -1]),
        (e.maximum, [1, 2, 0], [1, 1, 1]),
        (e.minimum, [1, 2, 0], [1, 1, 1]),
        (e.power, [0, 0, 0, 0, -2], [0, 1, 2, 0.5, 2]),
        (lambda a: e.power(a, 0) + e.power(a, 3), [0, -2]),
        (e.hypot, [0, 3e200], [0, 4e200]),
        (e.arctan2, [1e-200, 1e200], [1e-200, 1e200]),
        (e.divide, [1e200, 1e-200], [1e180, 1e-180]),
        (lambda a: a * e.floor(a / 49), [49, 98]),
        (e.expm1, [-50, 1e-20]),
        (e.arcsinh, [1e200]),
        (e.arccosh, [1e200]),
        (e.copysign, [0, 1, -1], [-1, -1, 0]),
        (e.remainder, [-7, 7, 1], [2, -2, 0.1]),
        (e.fmod, [-7, 7, 1], [2, -2, 0.1]),
        (e.logaddexp, [-np.inf, 1e3, 0], [0, 0, 0]),
        (e.over_exp, [1, 1], [1, 1], [800, -800]),
        (lambda a: a * e.floor(e.log10(a)) * e.floor(e.log2(a)), [8, 1e3, 2.0**29, 1e15]),
        (lambda a: a * e.stop_gradient(a) * e.sign(a) * e.rint(a), [2.5, -3.5, np.nan]),
        (r.max_, [1, 1, 0]),
        (r.min_, [1, 0, 0]),
        (r.norm, [0, 0]),
        (r.prod, [0, 2, 3]),
        (r.prod, [1e-200, 1e-200]),
        (lambda a: r.cumprod(a, 0), [2, 0, 3, 0]),
    ]
    check_rows(library, rows, FLOAT64)


def structured(x):
    rows = constant(np.array([[1, 0], [1, 1]]))
    picked = s.take(x, rows)
    keys = [(0, range(3)[::-1], range(0, 4, 2)), (range(2), 1, 2)]
    return [
        s.transpose(x, (2, 0, 1)),
        s.broadcast(x, (2, 5, 3, 4, 2), (1, 4)),
        s.slice_(x, (1, range(3)[::-1], range(4)[3::-2])),
        s.concat([x, x, s.along(x, 1, range(1))], 1),
        s.embed([s.slice_(x, key) for key in keys], keys, x.shape),
        picked,
        s.take(x, constant(np.int64(1))),
        s.scatter_add(picked, rows, 3),
        s.swap_last(x) @ x,
        *[reduce(x, [0, 2]) for reduce in (r.sum_, r.prod, r.max_, r.min_)],
        *[accumulate(x, 1) for accumulate in (r.cumsum, r.cumprod)],
    ]


@DTYPES
def test_moving_and_reducing(library, dtype):
    check(library, structured, uniform(2, 3, 4, dtype=dtype))


@pytest.mark.parametrize("dtype", ["bool", "int8", "uint8", "int32", "uint32", "uint64"])
def test_integers_and_booleans(library, dtype):
    def build(x, y):
        found = [*structured(x), r.argmax(x, 1), r.argmin(x, 2), x < y, e.equal(x, y), e.cast(x, FLOAT32)]
        if x.dtype == BOOL:
            return [*found, x & y, x | y, ~x, e.absolute(x)]
        binary = e.add, e.subtract, e.multiply, e.floor_divide, e.remainder, e.fmod, e.maximum, e.bitwise_xor
        unary = e.negative, e.square, e.absolute, e.sign, e.floor
        return [*found, *[p(x, y) for p in binary], *[p(x) for p in unary], e.power(x, 3)]

    x, y = np.random.default_rng(0).integers(-2, 3, (2, 2, 3, 4)).astype(dtype)
    check(library, build, x, y, n_x=0, n_y=0)


@pytest.mark.parametrize("reused", [True, False])
def test_empty_arrays_constants_and_inputs_as_outputs(library, reused):
    def build(x, empty):
        none = s.along(x, 0, range(0))
        return [x, empty, r.prod(e.sin(empty), [1]), empty @ none, constant(np.ones(2)), x < 0.5]

    check(library, build, uniform(2, 3), uniform(4, 0), n_y=5, reused=reused)


@pytest.mark.parametrize(("n", "n_y"), [(100, 2), (100_000, 0)])
def test_many_parts(library, n, n_y):
    def build(x):
        return [s.concat([x] * n), s.embed([x] * n, [(range(k % 9, k % 9 + 2),) for k in range(n)], (10,))]

    check(library, build, np.array([1.0, 2.0]), n_x=min(n_y, 1), n_y=n_y)


@DTYPES
def test_without_any_row(library, dtype):
    def build(x):
        return [*structured(e.where(x < 0.5, e.sin(x), 1 / x)), r.norm(x, [1]), e.logistic(x), r.argmax(x, 0)]

    check(without_rows(library), build, uniform(2, 3, 4, dtype=dtype), n_y=17)


@pytest.mark.parametrize("size", [1, 100_000])
def test_without_any_row_in_a_one_off_call_and_a_prepared_one(library, size):
    def f(x):
        return np.sum(np.exp(x) * x)

    x, backend = uniform(size), without_rows(library)
    for found in di.gradient(f, x, backend=backend), di.prepare(f, x / 2, backend=backend).gradient(x):
        np.testing.assert_allclose(found, np.exp(x) * (1 + x), rtol=1e-14)


class _Roots(Primitive):
    """A primitive that no table knows: squares, square roots, and the count of the positive entries."""

    def __call__(self, x):
        return Node(self, (x,), None, (), TUPLE)

    def results(self, node):
        return [(node.args[0].shape, FLOAT64)] * 2 + [((), INT)]

    def evaluator(self, node):
        def evaluate(x):
            if (x < 0).any():
                raise np.linalg.LinAlgError("negative")
            return x * x, np.sqrt(x), np.sum(x > 0)

        return evaluate

    def jvp(self, node, tangents):
        return [2 * node.args[0] * tangents[0], 0.5 * tangents[0] / items(node)[1], None]


roots = _Roots("roots")
del PRIMITIVES["roots"]


@pytest.mark.parametrize("reused", [True, False])
def test_several_results(library, reused):
    check(library, lambda x: items(roots(x)), uniform(3), n_y=2, reused=reused)
    # The infinite slope of the unused square root must not meet a zero.
    check(library, lambda x: items(roots(x)), np.array([0.0, 4.0]), n_y=1, reused=reused)


def test_an_exception_in_a_fallback_passes_through(library):
    x = uniform(2)
    run = library.value(Function([x], 1, 1, True, program_of(lambda x: items(roots(x)), [x])))
    run(x)
    with pytest.raises(np.linalg.LinAlgError, match="negative"):
        run(-x)


@pytest.mark.parametrize("rows", [True, False])
def test_the_library_can_differentiate_the_rules_again(library, rows):
    def build(x):
        square, root, _ = items(roots(x))
        return [r.sum_(square * root) + r.prod(x)]

    x, backend = np.array([4.0, 9.0]), library if rows else without_rows(library)
    f = backend.forward(Function([x], 1, 1, False, program_of(build, [x])))
    if library.name == "jax":
        with jax.enable_x64(True):
            found = jax.jvp(jax.grad(lambda x: f(x)[0]), [x], [np.array([1.0, 0.0])])[1]
    elif library.name == "torch":
        found = torch.autograd.functional.hessian(lambda x: f(x)[0], torch.tensor(x))[0]
    else:
        found = autograd.hessian(lambda x: f(x)[0])(x)[0]
    np.testing.assert_allclose(found, [3.75 * 2, 1], rtol=1e-14)


def test_every_row_names_a_primitive(library):
    direct, value_only = library.table
    assert direct.keys().isdisjoint(value_only)
    assert {*direct, *value_only} <= PRIMITIVES.keys()
