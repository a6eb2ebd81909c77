"""The whole fits of `make bench`, its file of speed-ups, and the plot of that."""

import importlib
import json
from pathlib import Path

import numpy as np
import pytest


@pytest.fixture
def script(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "benchmarks")
    return importlib.import_module


def test_a_benchmark_replaces_its_own_group_alone(script, tmp_path):
    speedups, path = script("speedups"), tmp_path / "new" / "speedups.json"
    first, second = (speedups.Group("title", [speedups.Speedup("row", 1.0, time)]) for time in (2.0, 3.0))
    for key, group in ("a", first), ("b", first), ("a", second), ("b", speedups.Group("title", [])):
        speedups.save(path, key, group)
    assert speedups.load(path) == {"a": second, "b": first}
    path.write_text(json.dumps({"format": 2}))
    with pytest.raises(SystemExit, match=r"its format is 2.*--save"):
        speedups.load(path)


def test_a_loss_is_drawn_as_long_as_a_gain_and_the_file_repeats(script, tmp_path):
    speedups, plot = script("speedups"), script("plot")
    groups = [speedups.Group("title", [speedups.Speedup("gain", 1, 4), speedups.Speedup("loss", 4, 1)])]
    (axes,) = plot.draw(groups).axes
    assert [(bar.get_x(), bar.get_x() + bar.get_width()) for bar in axes.patches] == [(1, 4), (1, 0.25)]
    assert [text.get_text().split()[-1] for text in axes.texts] == ["title", "faster", "slower"]
    plot.write(groups, tmp_path / "a.svg")
    plot.write(groups, tmp_path / "b.svg")
    assert (tmp_path / "a.svg").read_bytes() == (tmp_path / "b.svg").read_bytes()


def test_fits_that_end_apart_give_no_speedup(script, monkeypatch):
    fits, name = script("fits"), next(iter(script("fit_cases").CASES))
    monkeypatch.setattr(fits, "_fit", lambda module, name: (len(module), np.ones(3)))
    assert fits._speedup(name, 1).ratio == len("scipy.optimize") / len("diffiface.optimize")
    monkeypatch.setattr(fits, "_fit", lambda module, name: (1.0, np.full(3, len(module))))
    with pytest.raises(SystemExit, match="optima of diffiface and SciPy differ"):
        fits._speedup(name, 1)
