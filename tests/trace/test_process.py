"""A recording leaves the process alone: other threads, debuggers and tracebacks see the user's own code."""

import bdb
import builtins
import gc
import inspect
import math
import sys
import threading
import traceback
from concurrent.futures import ThreadPoolExecutor
from math import exp

import numpy as np
import pytest
from numpy import zeros
from numpy.testing import assert_allclose
from scipy import sparse, stats

import diffiface as di
from agreement import FIRST, agrees
from diffiface.optimize import Objective
from diffiface.trace.recording import CURRENT

MATRIX = sparse.eye_array(2, format="csr")


class Model:
    link = math.tanh

    def __call__(self, x, root=math.sqrt):
        y = zeros(2)
        y[0], y[1] = exp(x[0]), self.link(float(x[1])) * root(x[2])
        return np.array([y, MATRIX @ y]).sum() + stats.norm.logpdf(x).sum()


def _state_of_the_process():
    spaces = (
        np,
        np.linalg,
        math,
        builtins,
        stats,
        type(stats.norm),
        type(MATRIX),
        Model,
        sys.modules[__name__],
    )
    names = {(k, name): id(value) for k, space in enumerate(spaces) for name, value in vars(space).items()}
    call = Model.__call__
    return names, type(np), call.__code__, call.__defaults__, sys.gettrace(), sys.getprofile(), gc.isenabled()


def test_another_thread_cannot_tell():
    seen = []
    with ThreadPoolExecutor(1) as pool:

        def f(x):
            y = Model()(x)
            seen.append(pool.submit(_state_of_the_process).result())
            return y

        f(FIRST)
        di.prepare(f, FIRST)
    assert len(seen) == 3 and seen[0] == seen[1] == seen[2]


def test_two_threads_record_one_function_at_once():
    both, expected = threading.Barrier(2, timeout=60), di.gradient(Model(), FIRST)

    def f(x):
        y = Model()(x)
        both.wait()
        return y + Model()(x)

    with ThreadPoolExecutor(2) as pool:
        for prep in pool.map(lambda _: di.prepare(f, FIRST), range(2)):
            assert_allclose(prep.gradient(FIRST), 2 * expected)


def test_work_that_the_function_hands_to_threads():
    def f(x):
        with ThreadPoolExecutor(2) as pool:
            return sum(pool.map(lambda k: np.sin(k * x), [1, 2]))

    agrees(f)


def _inner(x):
    doubled = 2 * math.exp(x[0])
    return doubled * x[9]  # the line of interest


LINE = _inner.__code__.co_firstlineno + 2


def test_a_traceback_shows_the_users_lines():
    def outer(x):
        return _inner(x) + 1

    with pytest.raises(IndexError) as caught:
        di.prepare(outer, FIRST)
    frames = traceback.extract_tb(caught.value.__traceback__)
    first = [frame.name for frame in frames].index("outer")
    assert [frame.name for frame in frames[first : first + 2]] == ["outer", "_inner"]
    frame = frames[first + 1]
    assert (frame.filename, frame.lineno) == (__file__, LINE)
    assert inspect.getsource(_inner).splitlines()[2][frame.colno : frame.end_colno] == "x[9]"


def test_a_debugger_stops_at_a_breakpoint_and_shows_the_variables():
    stops = []

    class Debugger(bdb.Bdb):
        def user_line(self, frame):
            if self.break_here(frame):
                stops.append((frame.f_lineno, f"{frame.f_locals['doubled']:.1f}", sorted(frame.f_locals)))
            self.set_continue()

    debugger, before = Debugger(), sys.gettrace()
    debugger.set_break(__file__, LINE)
    try:
        gradient = debugger.runcall(di.gradient, _inner, np.zeros(10))
    finally:
        debugger.clear_all_breaks()
        sys.settrace(before)
    assert stops[0] == (LINE, "2.0", ["doubled", "x"]) and gradient[9] == 2


def test_a_warning_names_the_users_line():
    import warnings

    def old(x):
        warnings.warn("old", DeprecationWarning, stacklevel=2)
        return x

    def f(x):
        return old(x).sum()

    with pytest.warns(DeprecationWarning) as caught:
        di.gradient(f, FIRST)
    assert (caught[0].filename, caught[0].lineno) == (__file__, f.__code__.co_firstlineno + 1)


@pytest.mark.parametrize(
    "prepare", [di.prepare, Objective, lambda f, x: di.prepare(f, x, ops=["gradient", "hvp"])]
)
def test_preparing_runs_the_function_twice(prepare):
    runs, work = [], np.ones(6)

    def f(x):
        runs.append(CURRENT.get() is not None)
        work[1:] = x[1:]
        return Model()(work * x) * max(map(float, x))

    prepare(f, FIRST)
    assert runs == [True, False]


def test_few_frames_lie_between_prepare_and_the_function():
    depths = []
    di.prepare(lambda x: depths.append(len(inspect.stack(0))) or x.sum(), FIRST)
    assert depths[0] - len(inspect.stack(0)) - 2 <= 8
