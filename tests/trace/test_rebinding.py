"""An array that is computed from captured data can be filled, as long as no write can be missed."""

import copy
import sys

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import diffiface as di
from agreement import FIRST, SECOND, assert_right, collector, weighted

DATA = np.linspace(1, 2, 6)
FILLED, filled = collector()
SHARED, shared = collector()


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


@shared
def attribute_of_captured(x):
    return KEPT.at(x)


@shared
def captured(x):
    r = DATA
    r[0] = x[0]
    return DATA


@shared
def view_of_captured(x):
    r = DATA[:3]
    r[0] = x[0]
    return DATA


@shared
def two_names(x):
    r = s = DATA * 0
    r[0] = x[0]
    return s


@shared
def two_views(x):
    r, s = (DATA * 0).reshape(2, 3)
    r.base[0] = x[0]
    return r + s


@pytest.mark.parametrize("f", FILLED, ids=lambda f: f.__name__)
def test_filled(f):
    before = sys.gettrace()
    prep = di.prepare(weighted(f), FIRST)
    assert sys.gettrace() is before
    assert_right(prep.value_and_gradient, weighted(f), SECOND)


@pytest.mark.parametrize("f", SHARED, ids=lambda f: f.__name__)
def test_an_array_that_others_see_is_refused(f):
    before = sys.gettrace()
    with pytest.raises(di.UntraceableError):
        di.prepare(lambda x: f(x).sum(), np.ones(6))
    assert sys.gettrace() is before
    assert_array_equal(DATA, np.linspace(1, 2, 6))
