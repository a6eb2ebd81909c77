"""Sparse matrices: patterns and colourings against dense derivatives, assembly, and given patterns."""

import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import cases
import checker
import diffiface as di
from diffiface.ir import derivatives
from diffiface.ir.interpret import interpreter
from diffiface.ir.loops import recover_loops
from diffiface.ir.transforms.simplify import simplify
from diffiface.ir.transforms.trim import trim
from diffiface.protocol import Function
from diffiface.sparse import colouring, patterns
from diffiface.sparse.assembly import sparse_matrix
from diffiface.sparse.graph import rows_of
from diffiface.trees.pairs import as_pairs, is_complex
from diffiface.trees.signature import Signature
from programs import recorder
from random_loops import random_loop
from random_programs import Builder


def recorded(f, *inputs, n_x=1):
    with np.errstate(all="ignore"):
        trace = recorder(lambda *leaves: (f(*leaves), None), n_x, 1)(list(inputs))
    return recover_loops(trace.program)


def dense(program, inputs, n_x=1, hessian=False):
    """Column by column, in forward mode."""
    n_y = n_x if hessian else 1
    program = derivatives.gradient(simplify(program), n_x) if hessian else program
    push = interpreter(trim(simplify(derivatives.jvp(program, n_x, n_y))))
    ends = np.cumsum([x.size for x in inputs[:n_x]])
    columns = []
    for unit in np.eye(ends[-1]):
        seeds = [part.reshape(x.shape) for part, x in zip(np.split(unit, ends[:-1]), inputs)]
        with np.errstate(all="ignore"):
            columns.append(np.concatenate([np.ravel(t) for t in push(*inputs, *seeds)[:n_y]]))
    return np.transpose(columns)


def pattern(program, n_x=1, hessian=False):
    found = patterns.hessian_pattern(program, n_x) if hessian else patterns.jacobian_pattern(program, n_x, 1)
    assert found.dtype == bool and found.has_canonical_format and found.data.all()
    return found


def check_sound(program, inputs, n_x=1, hessian=False):
    assert not dense(program, inputs, n_x, hessian)[~pattern(program, n_x, hessian).toarray()].any()


def rosenbrock(x):
    return np.sum((1 - x[:-1]) ** 2 + 100 * (x[1:] - x[:-1] ** 2) ** 2)


def bordered(x):
    return np.concatenate([np.sum(x**2)[None], x[1:] ** 2 * x[0]])


def delayed(x):
    a, b, found = x[0], x[1], []
    for i in range(2, len(x)):
        found.append(np.sin(a) * b)
        a, b = np.cos(b), x[i] ** 2
    return np.stack(found)


def overwritten(x):
    y = x * 2
    for i in range(3, len(x)):
        y[i] = np.sin(y[i - 3]) * x[i]
    return y


N = 36
BAND = np.eye(N) + 2 * np.eye(N, k=3)
PICKS = np.random.default_rng(0).integers(0, N, 50)
EXACT = {
    "stencil": lambda x: np.roll(x, 1) * x - np.roll(x, -2),
    "constant on the left": lambda x: BAND @ x**2,
    "constant on the right": lambda x: np.sin(x.reshape(2, 3, 6)) @ BAND[:6, :4],
    "a full row": lambda x: np.vstack([BAND, np.ones(N)]) @ x,
    "product": lambda x: x[:12].reshape(2, 2, 3) @ x[12:].reshape(2, 3, 4),
    "mask": lambda x: np.where(np.arange(N) % 2 == 0, x, x[::-1] ** 2) + (np.arange(N) < 3) * x[5],
    "gather": lambda x: x[PICKS] * x[PICKS[::-1]],
    "scatter": lambda x: np.bincount(PICKS[:N], x**2, N),
    "reductions": lambda x: x.reshape(6, 6).prod(0) + np.linalg.norm(x.reshape(6, 6), axis=1),
    "cumsum": lambda x: np.cumsum(x.reshape(4, 9), 1) + np.cumprod(x.reshape(4, 9), 0),
    "no slope": lambda x: np.floor(x[::-1]) + np.copysign(x, np.roll(x, 1)) + di.stop_gradient(x[0]),
    "stack of matrices": lambda x: np.linalg.inv(x.reshape(4, 3, 3) + 4 * np.eye(3)),
    "several results": lambda x: np.linalg.slogdet(x.reshape(4, 3, 3) + 4 * np.eye(3))[1],
    "solve": lambda x: np.linalg.solve(x[:9].reshape(3, 3) + 4 * np.eye(3), x[9:].reshape(3, 9)),
    "bordered": bordered,
    "delayed": delayed,
    "overwritten": overwritten,
    "constant": lambda x: np.ones(3),
    "empty": lambda x: x[:0],
}


@pytest.mark.parametrize("name", EXACT)
def test_the_pattern_is_exact(name):
    f, x = EXACT[name], np.random.default_rng(0).uniform(0.5, 1, N)
    program = recorded(f, np.zeros(N))
    assert_array_equal(pattern(program).toarray(), dense(program, [x]) != 0)
    check_sound(recorded(lambda x: np.sum(np.sin(f(x) + x[0])), x), [x], hessian=True)


@pytest.mark.parametrize(
    "f",
    [
        lambda x, a, rows: x[rows] ** 3,
        lambda x, a, rows: (x[:, None] * a)[rows, rows] ** 2,
        lambda x, a, rows: (a @ x) ** 2,
        lambda x, a, rows: np.where(a[0] > 0, x**2, x[::-1] ** 3),
        lambda x, a, rows: np.sort(x) ** 2 * np.arange(6),
        lambda x, a, rows: np.maximum(x[1:], x[:-1]) ** 2 + np.max(x),
    ],
)
def test_the_pattern_holds_for_other_points_and_args(f):
    rng, start = np.random.default_rng(0), (np.zeros(6), np.zeros((6, 6)), np.zeros(4, int))
    programs = recorded(f, *start), recorded(lambda *inputs: np.sum(f(*inputs)), *start)
    for _ in range(3):
        inputs = rng.normal(size=6), rng.normal(size=(6, 6)), rng.integers(0, 6, 4)
        check_sound(programs[0], inputs)
        check_sound(programs[1], inputs, hessian=True)


@pytest.mark.parametrize("case", cases.ALL, ids=str)
def test_every_function_has_a_sound_pattern(case):
    """A direction that moves a random third of x must leave alone the rows that lack those columns."""
    rng, (x, rest) = np.random.default_rng(0), case.split(checker.sample(case))
    signature = Signature(x, (rest,), inputs := [])

    def call(*leaves):
        results = checker.leaves(case.objective(*signature.build(leaves)))
        return *[as_pairs(y) if is_complex(y) else y for y in results], None

    program = recorder(call, len(x), 1)(inputs).real
    n_y = len(program.outputs) - 1
    marked = patterns.jacobian_pattern(program, len(x), n_y)
    push = interpreter(derivatives.jvp(program, len(x), n_y))
    for _ in range(6):
        moved = inputs[: len(x)]
        seeds = [((rng.random(a.shape) < 0.3) * rng.normal(size=a.shape)).astype(a.dtype) for a in moved]
        with np.errstate(all="ignore"):
            pushed = np.concatenate([np.ravel(t) for t in push(*inputs, *seeds)[:n_y]])
        reached = marked @ np.concatenate([np.ravel(seed != 0) for seed in seeds])
        assert not np.nan_to_num(pushed)[~reached].any()


@pytest.mark.parametrize("seed", range(60))
def test_random_programs(seed):
    start, other = np.random.default_rng(seed).uniform(-1, 1, (2, *[(17,), (4, 5), (2, 3, 3)][seed % 3]))

    def f(x):
        builder = Builder(seed, [x], True)
        builder.run(2 + seed % 9)
        return np.concatenate([a.ravel()[:200] for a in builder.arrays[-3:]])

    check_sound(recorded(f, start), [other])
    check_sound(recorded(lambda x: np.sum(np.sin(f(x))), start), [other], hessian=True)


@pytest.mark.parametrize("seed", range(12))
def test_random_loops(seed):
    _, f, start, other = random_loop(seed)
    program = recorded(lambda *point: f(point), *start, n_x=2)
    check_sound(program, other, 2)
    check_sound(program, other, 2, hessian=True)


@pytest.mark.parametrize(
    "f",
    [
        lambda x: np.sum(np.sin(x - x.mean()))[None],
        lambda x: np.cumsum(x)[-1:],
        lambda x: np.sum(x[0] * np.sin(x[1] + np.arange(len(x)) * x[2])) * x,
    ],
)
def test_large_sets_on_the_way_cost_little(f):
    assert pattern(recorded(f, np.ones(10**5))).nnz <= 4 * 10**5


def decompressed(matrix, found):
    products = [matrix @ (found.columns == c) for c in range(colouring.count(found.columns))]
    from_left = [(found.rows == c) @ matrix for c in range(colouring.count(found.rows))]
    return [(from_left if by_row else products)[c][k] for by_row, c, k in zip(*found[2:])]


@pytest.mark.parametrize("seed", range(150))
def test_colourings_recover_every_entry(seed):
    rng = np.random.default_rng(seed)
    m, n = rng.integers(1, 40, 2)
    marked = rng.random((m, n)) < rng.choice([0, 0.03, 0.1, 0.5, 1])
    if seed % 3 == 0:
        marked &= abs(np.subtract.outer(range(m), range(n))) <= rng.integers(4)
    if seed % 2:
        marked[rng.integers(m, size=2)] = marked[:, rng.integers(n, size=2)] = True
    matrix = marked * rng.integers(1, 1000, (m, n))
    for mode in None, "forward", "reverse":
        found = colouring.colour_jacobian(sparse.csr_array(marked), mode)
        assert_array_equal(decompressed(matrix, found), matrix[marked])
        assert not mode or (found.by_row == (mode == "reverse")).all()
    square = matrix[:n, :m] + matrix[:n, :m].T
    found = colouring.colour_hessian(sparse.csr_array(square != 0))
    assert_array_equal(decompressed(square, found), square[square != 0])


@pytest.mark.parametrize("width", [2, 3, 7])
def test_a_band_that_wraps_around_needs_one_more_colour_at_most(width):
    for n in range(width**2, width**2 + 20):
        marked = np.subtract.outer(range(n), range(n)) % n < width
        colours = colouring.colour_columns(sparse.csr_array(marked))
        assert colouring.count(colours) <= width + 1
        assert all(len(set(colours[row])) == width for row in marked)


def assembled(f, x, hessian=False, given=True, mode=None, chunk=64, backend="tape"):
    backend, y = di.backend(backend), np.asarray(f(x))
    code = {"program": recorded(f, x)} if backend.records else {"call": lambda x: (f(x), None)}
    function = Function([x], 1, 1, False, y_forms=[(y.shape, y.dtype)], **code)
    return sparse_matrix(backend, function, hessian, given, mode, lambda _: chunk)


@pytest.mark.parametrize(
    ("f", "hessian", "mode", "colours"),
    [
        (rosenbrock, True, None, 3),
        (lambda x: np.sum((x[1:] ** 2 + x[0] ** 2) ** 2), True, None, 2),
        (lambda x: x[0] * np.sum(x[1:]), True, None, 1),
        (np.sum, True, None, 0),
        (bordered, False, None, 3),
        (bordered, False, "forward", N),
        (bordered, False, "reverse", N),
        (lambda x: np.sum(x.reshape(3, -1) ** 2, 1), False, None, 1),
        (np.floor, False, None, 0),
    ],
)
@pytest.mark.parametrize("chunk", [2, 64])
def test_assembly(f, hessian, mode, colours, chunk):
    run, x = assembled(f, np.zeros(N), hessian, mode=mode, chunk=chunk), np.linspace(1, 2, N)
    assert run.sparsity.colours == colours
    run(np.zeros(N))[0].eliminate_zeros()
    matrix, *rest = run(x)
    assert type(matrix) is sparse.csr_array and matrix.has_canonical_format
    matrix.check_format()
    assert_array_equal(matrix.indices, run.sparsity.pattern.indices)
    assert_allclose(matrix.toarray(), dense(recorded(f, x), [x], hessian=hessian), atol=1e-12)
    assert_allclose(rest[hessian], f(x))


def chain(x):
    return 3 + x[1:] * np.sin(x[:-1])


@pytest.mark.parametrize("backend", ["tape", "finite"])
@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.parametrize("start", [0, 1])
@pytest.mark.parametrize(("f", "hessian"), [(chain, False), (rosenbrock, True)])
def test_a_given_pattern_is_probed(backend, dtype, start, f, hessian):
    x = start * np.linspace(0.5, 1.5, 8, dtype=dtype)
    right = pattern(recorded(f, x), hessian=hessian).toarray()
    for given in right, sparse.coo_matrix(np.triu(right)), np.ones(right.shape).tolist():
        matrix = assembled(f, x, hessian, given, backend=backend)(x)[0]
        assert matrix.dtype == dtype
        expected = dense(recorded(f, x.astype(float)), [x.astype(float)], hessian=hessian)
        assert_allclose(matrix.toarray(), expected, atol=0.02 * abs(expected).max() + 0.01)
    right[3, 4] = right[4, 3] = False
    with pytest.raises(di.InputError, match="misses entries"):
        assembled(f, x, hessian, right, backend=backend)


def test_the_probe_forgives_a_function_that_fails_nearby():
    def f(x):
        if x.max() > 1.001:
            raise ValueError
        return x**2

    assert assembled(f, np.ones(4), given=np.eye(4), backend="finite").sparsity.colours == 1


def test_stored_zeros_belong_to_a_pattern():
    given = assembled(chain, np.zeros(5))(np.zeros(5))[0]
    assert assembled(chain, np.ones(5), given=given).sparsity.pattern.nnz == 8


@pytest.mark.parametrize(
    ("given", "message"),
    [
        (np.eye(5), r"shape \(5, 5\), but the Jacobian has shape \(4, 5\)"),
        (sparse.eye_array(4), r"shape \(4, 4\)"),
        ("banded", "of type str"),
        ([[1], [1, 1]], "of type list"),
        (True, "only calls the function.*sparse=pattern"),
    ],
)
def test_a_bad_pattern_is_named(given, message):
    with pytest.raises(di.InputError, match=message):
        assembled(chain, np.ones(5), given=given, backend="finite")


def test_description(monkeypatch):
    found = assembled(bordered, np.ones(N)).sparsity
    assert repr(found) == "Sparsity(shape=(36, 36), entries=106, colours=3)"
    ax = found.plot(pytest.importorskip("matplotlib.figure").Figure().subplots())
    (dots,) = ax.collections
    assert_array_equal(dots.get_offsets().T, [found.pattern.indices, rows_of(found.pattern)])
    assert len(np.unique(dots.get_facecolors(), axis=0)) == 3
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    with pytest.raises(di.DiffifaceError, match="pip install matplotlib"):
        found.plot()


@pytest.mark.parametrize("backend", ["tape", "jax", "torch", "autograd"])
def test_every_backend(backend):
    if backend not in di.available_backends():
        pytest.skip(f"{backend} is not installed")
    x = np.linspace(1, 2, N)
    for f, op in (bordered, "jacobian"), (rosenbrock, "hessian"):
        prep = di.prepare(f, np.zeros(N), ops=op, sparse=True, backend=backend)
        assert prep.sparsity(op).colours == 3
        assert_allclose(getattr(prep, op)(x).toarray(), dense(recorded(f, x), [x], hessian=op == "hessian"))


@pytest.mark.parametrize("library", ["jax.numpy", "torch", "autograd.numpy"])
def test_native_code_needs_a_pattern(library):
    xp, x, band = pytest.importorskip(library), np.linspace(1, 2, 5), np.eye(4, 5) + np.eye(4, 5, k=1)

    def f(x):
        return 3 + x[1:] * xp.sin(x[:-1])

    options = {"ops": "jacobian", "backend": di.backend(library.partition(".")[0], native=True)}
    found = di.prepare(f, np.zeros(5), sparse=band, **options).jacobian(x)
    assert_allclose(found.toarray(), dense(recorded(chain, x), [x]))
    for given, message in (True, "sparse=pattern"), (np.eye(4, 5), "misses entries"):
        with pytest.raises(di.InputError, match=message):
            di.prepare(f, np.zeros(5), sparse=given, **options)


def test_another_branch_gets_its_own_pattern():
    prep = di.prepare(lambda x: x**2 if x[0] > 0 else x[::-1] ** 2, np.ones(3), ops="jacobian", sparse=True)
    for _ in range(3):
        assert_array_equal(prep.jacobian(-np.ones(3)).toarray(), -2 * np.eye(3)[::-1])
        assert_array_equal(prep.jacobian(np.ones(3)).toarray(), 2 * np.eye(3))


def test_the_probe_sees_a_small_row_beside_huge_ones():
    def f(x):
        return np.exp(x) + np.array([0, 1e-3, 0, 0]) * x[2]

    with pytest.raises(di.InputError, match=r"in row 1\."):
        di.jacobian(f, np.array([60.0, 0, 0, 0]), sparse=np.eye(4))


def test_the_probe_does_not_take_a_kink_for_an_entry():
    x, band = 1e-5 * np.random.default_rng(1).normal(size=40), np.eye(39, 40) + np.eye(39, 40, k=1)
    di.jacobian(lambda x: np.maximum(x[1:], x[:-1]) + abs(x[1:]), x, sparse=band, backend="finite")


@pytest.mark.parametrize("mode", ["forward", "reverse"])
def test_many_observations_of_gathered_blocks(mode):
    rng, n = np.random.default_rng(0), 300
    cameras, points, on = rng.integers(0, 5, n), rng.integers(0, 40, n), rng.random((n, 1)) < 0.5

    def f(p):
        c, q = p["cameras"][cameras], p["points"][points]
        d = q - c[:, :3]
        turned = np.concatenate([d[:, 1:] * c[:, 3:4], np.sum(d**2, 1, keepdims=True)], 1)
        flat = np.where(d > 0, turned, c[:, 4:5]).reshape(n, 3, 1)[:, ::-1, 0] * np.floor(c[:, 5:])
        return flat * p["scale"], np.sin(d[:, :1]) * on + q[:, 2:], np.where(on, d, 1.0).T

    def draw():
        return {"cameras": rng.normal(size=(5, 6)) + 9, "points": rng.normal(size=(40, 3)) + 9, "scale": 2.0}

    prep = di.prepare(f, draw(), ops="jacobian", sparse=True, mode=mode)
    seen = 0
    for _ in range(20):
        dense = di.jacobian(f, x := draw())
        assert_allclose(prep.jacobian(x).toarray(), dense, atol=1e-12)
        seen += dense != 0
    pattern = prep.sparsity().pattern.toarray()
    assert np.count_nonzero(seen) <= np.count_nonzero(pattern) <= 1.1 * np.count_nonzero(seen)
