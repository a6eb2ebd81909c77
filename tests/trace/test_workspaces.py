"""Any plain array may take traced values, and it holds plain numbers again afterwards."""

import copy
from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import ndimage, special

import diffiface as di
from agreement import FIRST, SECOND, agrees, assert_right, collector, refused, weighted

DATA = np.linspace(1, 2, 6)
FILLED, filled = collector()
BUFFER, RECORDS = np.zeros(6), np.zeros(3, [("count", int), ("mass", float), ("place", float, 2)])


@filled
def by_operators_and_ufuncs(x):
    a, b, c = DATA * 0, -DATA, np.exp(np.arange(6))
    a[1] = x[0]
    b[1:] += x[1:] ** 2
    np.multiply(x, c, out=c)
    return a + b * c


@filled
def through_views_taken_later(x):
    m = (DATA + 1).reshape(2, 3)
    row = m[0]
    np.fill_diagonal(m, x[:2])
    return row * m[1]


@filled
def in_helpers_and_closures(x):
    def put(target):
        target[0] = r[1] = x[0] * x[1]

    r, s = DATA / 2, DATA**2
    put(s)
    return r * s


@filled
def in_containers(x):
    settings = copy.deepcopy({"rates": [DATA]})
    settings["rates"][0][:2] = x[:2]
    return settings["rates"][0] ** 2


class Residuals:
    def __init__(self):
        self.r = DATA * 0

    def at(self, x):
        self.r[1:] = x[1:] * x[0]
        return self.r


KEPT = Residuals()


@filled
def in_attributes(x):
    return Residuals().at(x)


@filled
def attribute_of_a_captured_object(x):
    return KEPT.at(x)


@filled
def global_buffer(x):
    np.multiply(x, x[0], out=BUFFER)
    return BUFFER


@filled
def view_of_a_global_buffer(x):
    BUFFER[:] = 1
    odd = BUFFER[::-2]
    odd *= x[:3]
    return BUFFER**2


@filled
def two_names(x):
    r = s = DATA * 0
    r[0] = x[0]
    return s


@filled
def two_views(x):
    r, s = (DATA * 0).reshape(2, 3)
    r.base[0], r.base[4] = x[0], x[1]
    return r * r + s


@filled
def a_view_whose_shape_comes_from_x(x):
    y, n = np.zeros(6), np.sum(x > 0) // 2
    np.reshape(y, (n, -1))[:, 0], y.reshape(n, -1)[:, 1] = x[:3], x[3:]
    return y


@filled
def result_of_compiled_code(x):
    y = ndimage.uniform_filter(DATA, 3)
    y[::2] += x[:3]
    return y * y


@filled
def fields_of_records(x):
    RECORDS["count"], RECORDS["mass"], RECORDS["place"] = [1, 2, 3], x[:3], x.reshape(3, 2)
    return RECORDS["place"].T @ (RECORDS["mass"] * RECORDS["count"])


@filled
def while_it_is_iterated(x):
    y = np.ones(6)
    for k, previous in enumerate(y[:-1]):
        y[k + 1] = previous * x[k]
    return y


@filled
def in_fortran_order(x):
    y = np.zeros((2, 3), order="F")
    y.T[...] = x.reshape(3, 2)
    y.flat[1] = x[0] ** 2
    return y.ravel()


@pytest.mark.parametrize("f", FILLED, ids=lambda f: f.__name__)
def test_filled(f):
    agrees(f)
    assert_right(lambda x: di.value_and_gradient(weighted(f), x), weighted(f), SECOND)
    assert_array_equal(DATA, np.linspace(1, 2, 6))


def test_on_every_backend(backend):
    agrees(lambda x: attribute_of_a_captured_object(x) * view_of_a_global_buffer(x), backend)


@pytest.mark.parametrize("run", [di.prepare, di.gradient])
def test_a_workspace_holds_the_values_of_the_point(run):
    model = Residuals()
    before = model.r
    run(lambda x: model.at(x).sum(), FIRST)
    assert model.r is before and type(before) is np.ndarray
    assert_allclose(before[1:], FIRST[1:] * FIRST[0])


@pytest.mark.parametrize("error", [KeyboardInterrupt, ZeroDivisionError, di.UntraceableError])
def test_a_workspace_holds_plain_numbers_after_an_error(error):
    work = SimpleNamespace(y=np.zeros(6), last=None)

    def f(x):
        work.y[:], work.last = 2 * x, x[0]
        if error is di.UntraceableError:
            return special.struve(0, work.y).sum()
        raise error

    with pytest.raises(error):
        di.prepare(f, FIRST)
    assert_array_equal(work.y, 2 * FIRST)
    assert type(work.last) is np.float64


@pytest.mark.parametrize("start", [0 * FIRST, FIRST])
def test_what_the_next_call_would_read_is_noticed(start):
    state = np.zeros(6)

    def accumulates(x):
        state[:] += x
        return state @ state

    def lags(x):
        previous = state.copy()
        state[:] = x
        return previous @ x

    for f in accumulates, lags:
        with pytest.raises(di.UntraceableError, match=r"reads state before it writes it|keeps state"):
            di.prepare(f, start)


def test_one_off_calls_of_a_function_with_state_follow_plain_calls():
    state = np.zeros(6)

    def f(x):
        state[:] += x
        return state @ x

    for calls in 1, 2, 3:
        assert_allclose(di.gradient(f, FIRST), (calls + 1) * FIRST)


def test_entries_that_a_call_only_reads_are_watched():
    field = np.ones(8)

    def f(x):
        field[1:-1] = x
        return np.sum(np.diff(field) ** 2)

    prep = di.prepare(f, FIRST)
    f(SECOND)  # which changes only entries that are overwritten
    assert_right(prep.value_and_gradient, f, SECOND)
    field[0] = 5
    with pytest.warns(UserWarning, match="field has changed"):
        assert_right(prep.value_and_gradient, f, SECOND)


def test_compiled_code_never_reads_a_workspace_unnoticed():
    work = np.zeros(6)

    def f(x):
        work[:] = x
        return ndimage.maximum(work) + np.frombuffer(work.tobytes()).sum()  # here

    refused(f, "differentiate_with")


def test_a_workspace_prints_with_its_values():
    work, lines = np.zeros(2), []

    def f(x):
        work[:] = x[:2]
        lines.append(f"{work} {[work]} {SimpleNamespace(w=work)}")
        return work.sum()

    di.prepare(f, FIRST)
    assert "nan" not in "".join(lines) and lines[0].startswith("[0.9 0.3]")
