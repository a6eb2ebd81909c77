"""A number that comes back from text has lost its derivative, which must not go unnoticed."""

import io
import json
import re

import numpy as np
import pytest
from numpy.testing import assert_allclose

import diffiface as di

X = np.array([1.3, 0.0])


def split(y, path):
    return float(f"y={y}".split("=")[1])


def through_a_file(y, path):
    path.write_text(f"{y:.6e}\n")
    return float(path.read_text())


def printed_to_a_file(y, path):
    with path.open("w") as file:
        print(y, file=file)
    return np.loadtxt(path)


def as_json(y, path):
    return json.loads('{"y": %s}' % y)["y"]  # noqa: UP031


def from_a_list(y, path):
    return float(re.findall(r"\d+\.\d+", str([y]))[0])


@pytest.mark.parametrize("entry", [0, 1])
@pytest.mark.parametrize("step", [split, through_a_file, printed_to_a_file, as_json, from_a_list])
def test_a_number_that_is_parsed_is_refused_and_the_remedy_works(step, entry, tmp_path):
    def f(x, step):
        return (1 + x[0]) * step(x[entry], tmp_path / "input")

    for differentiate in di.prepare, di.gradient:
        with pytest.raises(di.UntraceableError, match=r"test_text.py:\d+ writes a traced value into text"):
            differentiate(f, X, step)

    wrapped = di.differentiate_with(step, di.backend("finite", step=1e-2))
    x = np.array([0.7, 0.4])
    expected = [1 + 2 * x[0], 0] if entry == 0 else [x[1], 1 + x[0]]
    assert_allclose(di.prepare(f, X + 1, wrapped).gradient(x, wrapped), expected, 1e-3)


def test_text_that_is_not_read_back_is_harmless():
    class Model:
        def __call__(self, x):
            self.last = x.copy()
            io.StringIO().write(f"trying {x} with {x[0]:.3f}")
            return np.sum(np.sin(x)) + float("1.3")

    model = Model()
    prep = di.prepare(model, X)
    assert_allclose(model.last, X)
    assert_allclose(prep.gradient(X + 1), np.cos(X + 1))
    assert_allclose(di.gradient(model, X + 2), np.cos(X + 2))
    assert_allclose(model.last, X + 2)


def test_printing_costs_no_further_call(capsys):
    def f(x):
        print("at", x, f"{x[0]:.3f}")
        return x @ x

    assert_allclose(di.gradient(f, X), 2 * X)
    assert len(capsys.readouterr().out.splitlines()) == 1
