"""Comparing a whole function with plain NumPy and with finite differences."""

import copy
import inspect
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import diffiface as di
from checker import central_differences

FIRST = np.array([0.9, 0.3, 1.4, 0.6, 1.1, 0.2])
SECOND = np.array([0.4, 1.3, 0.25, 1.2, 0.7, 0.95])


def weighted(f):
    """A scalar function to which each entry of the result of `f` matters differently."""

    def objective(x, *args):
        y = f(x, *args)
        return np.sum(y * np.cos(1.0 + np.arange(y.size)).reshape(y.shape))

    return objective


def assert_right(call, plain, x, *args, rtol=1e-7):
    given = copy.deepcopy((x, *args))
    y, gradient = call(*given)
    for after, before in zip(given, (x, *args)):
        assert_array_equal(after, before, err_msg="an input was changed")
    slopes, _ = central_differences(lambda x: plain(x, *copy.deepcopy(args)), x)
    assert_allclose(y, plain(*copy.deepcopy((x, *args))), rtol=1e-11, atol=1e-13)
    assert_allclose(gradient, slopes, rtol=rtol, atol=rtol)


def agrees(f, backend=None, *args, plain=None, rtol=1e-7):
    """Prepare at one point and test at another. `plain` is the function to compare with, if not `f`."""
    prep = di.prepare(weighted(f), FIRST, *args, backend=backend)
    for x in SECOND, FIRST:
        assert_right(prep.value_and_gradient, weighted(plain or f), x, *args, rtol=rtol)


def is_compiled(f):
    """Tell whether a prepared call at the prepared point gets by without running the function."""
    counted, runs = counting(f)
    prep = di.prepare(weighted(counted), FIRST)
    before = len(runs)
    prep.gradient(FIRST)
    return len(runs) == before


def refused(f, *words, args=()):
    """The error must name the line of `f` that is marked `# here`, and say all these words."""
    with pytest.raises(di.UntraceableError) as caught:
        di.prepare(f, FIRST, *args)
    for word in f"{line_of(f)} ", *words:
        assert word in str(caught.value)


def collector():
    """A list, and a decorator that adds a function to it."""
    found = []
    return found, lambda f: found.append(f) or f


def counting(f):
    """Return a function that does the same, and the list to which each of its runs adds an item."""
    runs = []

    def counted(*args):
        runs.append(None)
        return f(*args)

    return counted, runs


def line_of(f, mark="# here"):
    """Return the place of a marked line as reports name it, with the file's own name only."""
    lines, start = inspect.getsourcelines(f)
    line = start + next(k for k, text in enumerate(lines) if mark in text)
    return f"{Path(f.__code__.co_filename).name}:{line}"


def guarded(number):
    """Return a count or a flag as a plain `int`. Being a shape on the way, it needs a guard."""
    return len(np.zeros(int(number)))
