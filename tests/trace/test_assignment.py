"""Writing into arrays and their views means what it means in NumPy."""

import warnings

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import diffiface as di
from agreement import FIRST, SECOND, agrees, assert_right, collector, refused, weighted
from programs import recorder

DATA = np.linspace(1, 2, 6)
PROGRAMS, program = collector()


@program
def items_and_slices(x):
    y = x * 2
    y[0], y[-1] = y[-1] * y[1], 3.0
    y[1:3] = x[4] ** 2
    y[::-2] = [x[0], 1.0, y[0]]
    y[3:3] = x[:0]
    m = np.zeros((3, 4))
    m[0], m[1:, 1::2], m[..., -1], m[2, 0] = y[:4], y[4:], y[None, :3], y[0]
    m[0, 1], m[1][2] = m[1, 1], x[0]
    return m


@program
def masks_and_fancy_indices(x):
    y = np.sin(x)
    y[[0, 0, 2]] = x[3:] ** 2  # the last write wins
    y[x > 1] = x[0]
    y[x < 0.5] = np.exp(x[x < 0.5])
    y[DATA > 1.7] *= x[:2]
    y[[1, 1]] += x[2]
    m = np.outer(y[:3], x[3:])
    m[[0, 2], [1, 1]] = y[4:]
    m[m[:, 0] > 0.5] = y[:3]
    m[np.argmax(x[:3]), 1:] = 0
    m[np.diag_indices(3)] += x[1]
    return m


@program
def in_place_operators(x):
    y = alias = x + 1
    y += x
    y *= y
    y -= 0.5
    y /= x[::-1] + 1
    y **= 1.5
    y %= 100.0
    m = y.reshape(2, 3)
    m @= np.outer(x[:3], x[3:])
    total = before = x[0]
    total += x[1]  # a scalar is not changed in place
    cell = same = np.array(x[2])
    cell *= total
    return alias + before * same


@program
def out_arguments(x):
    y, z = np.empty(6), np.ones(6)
    assert np.multiply(x, x, y) is y
    np.exp(x[:3], out=y[::2])
    np.add(y, x, out=z, where=x > 0.8)
    np.cumsum(z, out=z)
    np.clip(y, 0.3, 2.0, y)
    np.sum(y.reshape(2, 3), 0, None, z[:3])
    np.dot(x.reshape(2, 3), z[3:], out=y[:2])
    np.divmod(z, 0.77, out=(None, z))
    return y * z


@program
def entries_that_where_leaves_out(x):
    divisor = np.array([1.0, 0, 2, 0, 3, 4])
    y = np.divide(x, divisor * x[0], out=np.zeros_like(x), where=divisor != 0)
    return y + np.log(x - 0.8, out=np.zeros_like(x), where=x > 0.8)


@program
def ufunc_at(x):
    y = np.zeros(4)
    np.add.at(y, [0, 1, 1, 3, -1, 0], x)
    np.multiply.at(y, [1, 1, 2], x[:3])
    np.subtract.at(y[1:], np.argmax(x[:3]), x[4])
    np.maximum.at(y, [2, 2], x[4:])
    np.negative.at(y, [0, 0, 1])
    m = np.outer(y, x[:2])
    np.add.at(m, ([0, 0], [1, 1]), x[2:4])
    np.add.at(m, [3, 3], x[:2])
    return m


@program
def flat_and_fill(x):
    m = np.outer(x[:3], x[3:])
    m.flat[::4] = x[:2]
    m.T.flat[1] = x[5]
    m.flat[[2, 5]] += x[3]
    m[2, :2].fill(x[1] ** 2)
    n = np.empty((3, 3))
    n.flat = x[:2]
    return m * n + sum(m.flat)


@program
def views_write_through_both_ways(x):
    base = x**2
    m, tail = base.reshape(2, 3), base[3:]
    column = m.T[1]
    base[1] = x[0]
    first = column * 1
    column *= x[2]
    tail[::-1][0] = first[0]
    for row in m:
        row += row[0]
    np.asarray(m)[0, 0] = x[1]
    left, _ = np.split(base, 2)
    left[2] = x[4]
    return np.concatenate([base, column, tail, first, m.diagonal()])


@program
def copies_do_not(x):
    m = (x**2).reshape(2, 3)
    copies = m.T.ravel(), m.flatten(), m[[0, 1]], m.copy(), np.array(m), m.T.reshape(6), m.astype(float), +m
    for other in copies:
        other *= x[0]
    m.ravel()[1] = x[3]
    m.T.ravel("F")[2] = x[4]
    return np.concatenate([a.ravel() for a in (m, *copies)])


@program
def broadcast_views_see_later_writes(x):
    y = x[:3] * 1
    wide = np.broadcast_to(y, (2, 3))
    before = wide * x[5]
    y[1] = x[4] ** 2
    return wide * before


@program
def views_chosen_by_a_traced_index(x):
    m = np.outer(x[:3], x[3:])
    row = m[np.argmax(x[:3])]
    m[1] = x[:3]
    row *= x[0]
    return m + row


@program
def overlap(x):
    y = x**2
    y[1:] = y[:-1]
    y[:-1] += y[1:]
    y[:] = y[::-1]
    y[[1, 0]] = y[:2]
    m = np.outer(y[:3], x[3:])
    m += m.T
    m[0], m[1] = m[1], m[0]  # the swap that is none
    return m


@program
def casts(x):
    whole, flags = (x * 3).astype(int), x > 0
    whole[0] = x[1] * 7.1
    whole += 1
    flags[1:3] = x[:2] > 0.8
    flags &= x < 1.35
    y = x * 1
    y[:2] = whole[:2]
    y[2] = flags[2]
    return y * x * whole + flags


@program
def writes_into_x(x):
    x[0] = x[1] * x[2]
    x[3:] *= x[:3]
    return x


@program
def plain_plus_equals_traced(x):
    alone = DATA * 2
    alone += x
    shared = np.ones(6)
    view = shared[:3]
    shared *= x
    held = {"sum": DATA.copy()}
    held["sum"] += x**2
    return alone * view[1] + held["sum"]


@program
def a_stencil_in_a_loop(x):
    u = np.zeros((4, 6))
    u[0] = x
    for t in range(3):
        u[t + 1, 1:-1] = u[t, 1:-1] + x[0] * (u[t, 2:] - 2 * u[t, 1:-1] + u[t, :-2])
    return u


@program
def empty_and_zero_dimensional(x):
    nothing, cell = np.zeros((0, 3)), np.zeros(())
    nothing[:] = x[:3]
    nothing += x[0]
    cell[()] = x[1]
    cell[...] *= x[2]
    return x * cell + nothing.sum()


@pytest.mark.parametrize("f", PROGRAMS, ids=lambda f: f.__name__)
def test_program(f, backend):
    prep = di.prepare(weighted(f), FIRST, backend=backend)
    # On a new path, JAX compiles each operation by itself, which takes longer than all the rest.
    branches = f is masks_and_fancy_indices and backend.name == "jax"
    for x in [FIRST * 1.01] if branches else [SECOND, FIRST]:
        assert_right(prep.value_and_gradient, weighted(f), x)


@pytest.mark.parametrize("f", PROGRAMS, ids=lambda f: f.__name__)
def test_one_off(f):
    assert_right(lambda x: di.value_and_gradient(weighted(f), x), weighted(f), SECOND)


def test_a_buffer_keeps_its_precision():
    def f(x):
        narrow = np.zeros(6, np.float32)
        narrow[:] = x
        narrow += x
        return np.sum(narrow * x)

    y, gradient = di.prepare(f, FIRST).value_and_gradient(SECOND)
    assert_allclose(y, f(SECOND), rtol=1e-14)
    assert_allclose(gradient, 4 * SECOND, rtol=1e-6)


def test_masks_and_indices_change_without_recording_again(backend):
    calls = []

    def f(x, mask, rows, data):
        calls.append(1)
        data[0] = x[0]
        y = x * data
        y[mask] = 0.5
        y[x > 1] = x[1]
        y[rows] = x[:2] ** 2
        y[rows[0]] = x[2]
        y[rows] += x[3]
        np.add.at(y, rows // 2, x[4:])
        return y

    prep = di.prepare(weighted(f), FIRST, DATA > 1.5, np.array([0, 3]), DATA, backend=backend)
    args = DATA < 1.3, np.array([5, 4]), DATA**2
    calls.clear()
    prep.gradient(SECOND, *args)
    assert not calls
    assert_right(prep.value_and_gradient, weighted(f), SECOND, *args)
    assert_right(prep.value_and_gradient, weighted(f), SECOND, DATA > 9, np.array([2, -4]), DATA)
    with pytest.raises(IndexError):
        prep.gradient(SECOND, DATA > 9, np.array([2, 6]), DATA)


@pytest.mark.parametrize("rows", [False, True])
def test_filling_a_buffer_takes_linear_work(rows):
    def entries(n):
        def f(x):
            y = np.zeros((n, 3) if rows else n)
            for k in range(1, n):
                y[k] = y[k - 1] * x[0] + x[1]
            return y.sum(), None

        return sum(node.size for node in recorder(f, 1, 1)([FIRST]).program.nodes)

    assert entries(400) < 2.1 * entries(200)


def _into_a_broadcast(x):
    np.broadcast_to(x, (2, 6))[0] = 1


def _into_a_read_only_array(x):
    x.flags.writeable = False
    x[0] = 1


def _floats_into_integers(x):
    whole = x.astype(int)
    whole += x


@pytest.mark.parametrize(
    "write",
    [
        _into_a_broadcast,
        _into_a_read_only_array,
        _floats_into_integers,
        lambda x: x.__setitem__(6, 1.0),
        lambda x: x.__setitem__(slice(2), x[:3]),
        lambda x: x.__setitem__(x > 1, x[:3]),
        lambda x: x.__iadd__(x[None]),
        lambda x: np.exp(x, out=x[:2]),
        lambda x: np.exp(x[0], out=x[1]),
        lambda x: np.add.at(x, [9], 1.0),
        lambda x: x.reshape(2, 3).diagonal().fill(0),
    ],
)
def test_numpy_s_errors_pass_through(write):
    def f(x):
        write(x)
        return x.sum()

    with pytest.raises((ValueError, TypeError, IndexError)) as expected:
        f(FIRST.copy())
    with pytest.raises(expected.type) as found:
        di.gradient(f, FIRST)
    assert not isinstance(found.value, di.DiffifaceError)


def test_setting_the_shape_adds_no_warning_and_makes_no_copy():
    def f(x, transposed):
        y = x.reshape(2, 3).T if transposed else x**2
        y.shape = (6,)
        return y.sum()

    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Setting the shape", module=__name__)
        assert_allclose(di.gradient(f, FIRST, False), 2 * FIRST)
        with pytest.raises(AttributeError, match="shape"):
            di.gradient(f, FIRST, True)


@pytest.mark.filterwarnings("ignore:Setting the shape")
def test_shape_and_flags_can_be_set():
    def f(x):
        y = x**2
        y.shape = (2, 3)
        y[1] *= y[0]
        y.setflags(write=False)
        return y

    given = FIRST.copy()
    agrees(f)
    di.gradient(lambda x: (x.setflags(write=False), x.sum())[1], given)
    assert given.flags.writeable


def test_a_captured_array_takes_values_without_a_derivative():
    work = np.zeros(6)

    def f(x, t):
        y = np.zeros(6)
        y[:] = x
        np.multiply(np.ones(6), t, out=work)
        return y * work

    agrees(f, None, DATA)


def test_a_view_by_way_of_another_dtype():
    def f(x):
        y = np.zeros(6)
        other = y.view(np.int64).view(float)
        y[:] = x
        return other

    def as_integers(x):
        y = np.zeros(6)
        bits = y.view(np.int64)
        y[:] = x
        return y @ (bits > 0)  # here

    agrees(f)
    refused(as_integers, "int64")


def test_a_result_is_what_the_array_held_at_the_end():
    def f(x):
        y = x * 2
        aux = {"view": y[:2], "copy": y[:2].copy()}
        y[0] = 7
        return y.sum(), aux

    (_, aux), _ = di.prepare(f, FIRST, has_aux=True).value_and_gradient(SECOND)
    assert_array_equal(aux["view"], [7, 2 * SECOND[1]])
    assert_array_equal(aux["copy"], 2 * SECOND[:2])
