"""Objects that outlive the call, where a branch or a loop stores into them on some paths only."""

from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_allclose

import diffiface as di
from agreement import counting

HERE, THERE = np.array([0.7, 1.3]), np.array([-0.6, 0.4])


def test_an_arm_that_is_not_taken_leaves_the_very_same_objects():
    own = SimpleNamespace(count=40, array=np.ones(3), items=[1.0, 2.0], table={"a": 1, "b": 2}, flag=False)
    before = dict(vars(own))

    def f(x):
        if x[0] < 0:
            own.count, own.array, own.items = 2.5, own.array * 2, [5.0, 6.0]
        for k in range(40):
            if x[0] < -k:
                own.flag = 3
        if x[0] < -1:
            del own.table["a"]
        return x[1]

    di.prepare(f, HERE)
    assert all(getattr(own, name) is value for name, value in before.items())
    assert list(own.table) == ["a", "b"]


def by_a_branch(own, x):
    if x[0] > 0:
        own.number = 3.0
    return own.number


def by_a_while(own, x):
    t = x[0]
    while t > 0:
        own.number = t = t - 0.03
    return own.number


def at_a_traced_index(own, x):
    own.array[5 if x[0] > 0 else 6] = 3.0
    return own.array[5]


def in_a_list_at_a_traced_index(own, x):
    own.items[5 if x[0] > 0 else 6] = 3.0
    return own.items[5]


def in_one_arm_within_a_loop(own, x):
    for k in range(40):
        if x[0] > 0:
            own.array[k] = k * x[1]
    return own.array[5]


def for_as_long_as_x_says(own, x):
    for k in range(int(40 * x[0])):
        own.array[k] = k * x[1]
    return own.array[5]


def everywhere_else(own, x):
    for k in range(6, 40):
        own.array[k] = k * x[1]
    return own.array[5] if x[0] < 0 else own.array[6]


@pytest.mark.filterwarnings("ignore:.* has changed since")
@pytest.mark.parametrize(
    "store",
    [
        *[by_a_branch, by_a_while, at_a_traced_index, in_a_list_at_a_traced_index],
        *[in_one_arm_within_a_loop, for_as_long_as_x_says, everywhere_else],
    ],
)
def test_what_is_not_overwritten_is_read_as_it_is_now(store):
    own = SimpleNamespace(number=2.0, array=np.ones(40), items=[1.0] * 40)
    prep = di.prepare(lambda x: store(own, x) * x[1], HERE)
    own.number = own.array[5] = own.items[5] = 9.0
    assert_allclose(prep.gradient(THERE), [0, 9])


def test_a_workspace_that_each_path_fills_needs_no_guard():
    level, data = np.full(50, 0.5), np.sin(np.arange(50.0))

    def f(x):
        for t in range(1, 50):
            if data[t] > x[0]:
                level[t] = level[t - 1] * x[1] / 2
            else:
                level[t] = level[t - 1] + data[t]
            if level[t] < 0:
                level[t] = 0
        return level @ data

    counted, runs = counting(f)
    prep = di.prepare(counted, HERE)
    before = len(runs)
    for x in THERE, 0.3 * HERE:
        slope = (f(x + np.array([0, 1e-6])) - f(x - np.array([0, 1e-6]))) / 2e-6
        assert_allclose(prep.gradient(x), [0, slope], rtol=1e-7)
    assert len(runs) == before
