"""What cannot be merged or recorded once is named, with its line and the reason."""

import warnings

import numpy as np
import pytest
from numpy.testing import assert_allclose

import diffiface as di
from agreement import line_of

X = np.array([0.5, 2.0])
DATA = np.linspace(-1, 1, 100)


def shapes_differ(x):
    y = x
    if x[0] > 0:  # here
        y = np.append(x, 1)
    return y @ y


def prints(x):
    if x[0] > 1:  # here
        print(x)
    return x @ x


def checks(x):
    if x[0] > 1:  # here
        raise ValueError
    return x @ x


def shares_an_array(x):
    a, b = x * 1, x * 2
    c = a if x[0] > 0 else b  # here
    c[0] = 0
    return a @ b


def sums_the_past(x):
    y = np.ones(40)
    for t in range(1, 40):  # here
        y[t] = np.sin(x[0] * np.sum(y[:t]))
    return y[-1]


def draws(x):
    rng, u = np.random.default_rng(0), 0.0
    for _ in range(40):  # here
        u = x[0] * u + rng.normal()
    return u


@pytest.mark.parametrize(
    ("f", "section", "reason"),
    [
        (shapes_differ, "Guards", "leaves y as an array of float64 and shape (3,) on one path and"),
        (prints, "Guards", "calls print, which may have an effect"),
        (checks, "Guards", "has an arm that raises"),
        (shares_an_array, "Guards", "in place"),
        (sums_the_past, "Loops", "needs the value of a traced number"),
        (draws, "Loops", "which may have an effect"),
    ],
)
def test_explain_names_the_line_and_the_reason(f, section, reason):
    rows = di.prepare(f, X).explain().partition(f"\n{section}\n")[2].splitlines()
    assert any(line_of(f) in row and reason in row for row in rows)


def keeps_what_is_positive(x):
    kept = []
    for a in DATA:
        if a > x[0]:  # here
            kept.append(a * x[1])
    return np.sum(np.cumsum(kept))


def labels_what_is_positive(x):
    total = 0.0
    for a in DATA:
        label = "high" if a > x[0] else "low"  # here
        total += len(label) * x[1]
    return total


@pytest.mark.parametrize(
    ("f", "words"),
    [
        (keeps_what_is_positive, ["test_fallbacks.py", "list whose length depends on x"]),
        (labels_what_is_positive, [line_of(labels_what_is_positive), "a str on one path and another"]),
    ],
)
def test_a_function_that_keeps_being_recorded_warns_once(f, words):
    prep = di.prepare(f, X)
    with warnings.catch_warnings(record=True, action="always") as caught:
        for threshold in np.linspace(-0.9, 0.9, 20):
            x = np.array([threshold, 2.0])
            assert_allclose(prep.gradient(x), [0, f(x) / 2])
    (warning,) = caught
    assert warning.filename == __file__
    for word in "recorded again and again", *words:
        assert word in str(warning.message)


def test_a_few_paths_that_recur_draw_no_warning():
    prep = di.prepare(shapes_differ, X)
    for sign in [1, -1] * 50:
        assert_allclose(prep.gradient(sign * X), 2 * sign * X)
