"""Reports, files and comparisons, from rows whose numbers are known."""

import csv
import json
import socket
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pyperf
import pytest

import diffiface as di
from diffiface import bench
from diffiface.bench.text import anonymous

VERSION_1 = Path(__file__).parents[1] / "data" / "bench-format-1.json"
VERSION_2 = VERSION_1.with_name("bench-format-2.json")
NAMES = ["[bold]x[/bad] :cat:", "\x1b[2Jtwo\nlines", "=1+1", "<script>", r"$\nope$", "_under", "日本 \udc80"]


def row(backend="tape", time=1e-3, noise=0.01, scenario="f", size=None, **fields):
    runs = tuple((time * k, time * k) for k in (1 - noise, 1, 1 + noise))
    fields = {"prepare_time": 0.1, "one_off_time": 5e-3, "function_time": 5e-4, "peak_memory": 0, **fields}
    return bench.Row(scenario, "gradient", size, backend, "ok", runs=runs, loops=(8, 8, 8), **fields)


def failed(status="failed", backend="tape"):
    return bench.Row("f", "gradient", None, backend, status, "Something happened.")


def results(*rows):
    return bench.Results(rows)


def test_derived_numbers():
    assert (row().time, row().ratio, row().break_even) == (1e-3, 2, 25)
    assert row(one_off_time=1e-3).break_even is None


def test_the_advice_names_the_fastest_right_backend(monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    rows = row("torch", 4e-3, prepare_time=0.011), row(), failed("wrong", "jax")
    text = str(results(*rows, row("by hand " * 9, 5e-4, baseline=True)))
    assert max(map(len, text.splitlines())) <= 80
    advice = " ".join(text.partition("Which backend to use")[2].split())
    assert "Use tape: per call it is 4.00 times as fast as torch. Below 30 calls, torch costs less" in advice
    assert "2.00 times as fast as tape" in advice
    assert "Use tape or jax" in str(results(row(noise=0.2), row("jax", 1.1e-3)))
    assert "No backend gave a right answer" in str(results(failed()))


def test_the_advice_warns_of_other_sizes_and_of_wrong_answers():
    rows = row(size=1, time=1e-5), row("jax", 1e-6, size=1), row(size=10), row("jax", 1.0, size=10)
    advice = " ".join(str(results(*rows, replace(failed("wrong", "torch"), size=10))).split())
    assert "n=10. Use tape" in advice
    assert "At n=1, jax is faster. The time on tape outgrows" in advice
    assert advice.endswith("WRONG answers came from torch.")


def test_fixed_costs_neither_hide_a_quadratic_nor_make_one():
    rows = [
        row(name, cost(n), size=n, function_time=1e-4 + 1e-9 * n)
        for name, cost in {"linear": lambda n: 1e-8 * n, "quadratic": lambda n: 1e-3 + 1e-9 * n**2}.items()
        for n in (10, 100, 1000, 10_000)
    ]
    linear, quadratic = results(*rows).growth
    assert (linear.exponent, linear.flagged, quadratic.flagged) == (pytest.approx(1), False, True)


def test_names_stay_text(tmp_path):
    found = results(
        *(row(name, scenario=name, size=n) for name in NAMES for n in (1, 2)), failed(backend="$_$")
    )
    assert all(name in str(found) for name in ["[bold]x[/bad] :cat:", r"\x1b[2Jtwo\nlines"])
    assert "\x1b" not in str(found)
    assert "<script>" not in found._repr_html_()
    assert "&lt;script&gt;" in found._repr_html_()
    found.to_csv(tmp_path / "run.csv")
    lines = list(csv.DictReader((tmp_path / "run.csv").read_text("utf-8").splitlines()))
    assert (len(lines), lines[4]["scenario"], float(lines[4]["time"])) == (15, "'=1+1", 1e-3)
    found.to_json(tmp_path / "run.json")
    assert bench.load(tmp_path / "run.json") == found
    figure = replace(found, rows=found.rows[8:]).plot(tmp_path / "run.png")
    assert figure.axes[1].get_legend().get_texts()[0].get_text().startswith("_under")
    assert (tmp_path / "run.png").read_bytes().startswith(b"\x89PNG")


def test_messages_lose_paths_and_the_host():
    text = rf"'/srv/ann/a.py:3', C:\Users\ann\b.py and {Path.home()} on {socket.gethostname()}: 1/2 of x / y"
    assert anonymous(text) == "'a.py:3', b.py and ~ on <host>: 1/2 of x / y"


@pytest.mark.parametrize("rows", [(row(), failed("crashed", "jax")), (failed(),)])
def test_pyperf_reads_the_json_and_so_does_load(rows, tmp_path):
    results(*rows).to_json(path := tmp_path / "run.json")
    assert bench.load(path).rows == rows
    (benchmark,) = pyperf.BenchmarkSuite.load(str(path))
    assert benchmark.get_values() == sum(rows[0].runs, ())
    subprocess.run([sys.executable, "-m", "pyperf", "show", path], check=True, capture_output=True)


def test_the_first_format_loads():
    right, wrong = bench.load(VERSION_1).rows
    assert (right.scenario, right.backend, right.time, right.break_even) == ("f", "tape", 1e-3, 25)
    assert (wrong.backend, wrong.status, wrong.time) == ("jax", "wrong", None)


def test_the_first_format_becomes_a_run_at_x_and_loses_nothing(tmp_path):
    old = bench.load(VERSION_1)
    assert old == bench.Results((row(move=0.0), failed("wrong", "jax")), {"diffiface_version": "0.1.0"})
    assert "timed at x alone" in str(old)
    old.to_json(tmp_path / "run.json")
    assert json.loads((tmp_path / "run.json").read_text())["diffiface"]["format"] == 2
    assert bench.load(tmp_path / "run.json") == old


def test_the_second_format_loads():
    rows = (
        row(move=0.05, calls=200, recordings=3),
        failed("wrong", "jax"),
        row("by hand", scenario="g", baseline=True, move="custom", calls=200),
    )
    assert bench.load(VERSION_2) == bench.Results(rows, {"diffiface_version": "0.1.0"})


def test_recordings_and_points_are_in_every_report(tmp_path):
    found = bench.load(VERSION_2)
    for page in " ".join(str(found).split()), found._repr_html_():
        assert "tape: f was recorded again 3 times in 200 calls." in page
        assert "Calls of f were timed at new points within 5% of x." in page
        assert "f keeps being recorded again" in page
    assert "keeps being recorded" not in str(results(row(calls=20_000, recordings=3)))
    found.to_csv(tmp_path / "run.csv")
    lines = list(csv.DictReader((tmp_path / "run.csv").read_text().splitlines()))
    assert [(line["move"], line["calls"], line["recordings"]) for line in lines] == [
        ("0.05", "200", "3"),
        ("", "", ""),
        ("custom", "200", ""),
    ]
    mended = results(row(move=0.05, calls=900, recordings=0))
    assert "3 in 200 calls, then 0 in 900 calls" in str(bench.compare(found, mended))


def test_times_at_x_and_at_moving_points_are_not_compared():
    found = bench.compare(VERSION_1, VERSION_2)
    assert [change.verdict for change in found.regressions] == ["unlike"]
    text = " ".join(str(found).split())
    assert "at x alone, and then at new points within 5% of x" in text
    assert "--move 0," in text
    assert "No conclusion" in text
    assert not bench.compare(VERSION_1, results(row(move=0.0, calls=200, recordings=0))).regressions


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda data: data["diffiface"].update(format=3), "Upgrade diffiface"),
        (lambda data: data.pop("diffiface"), "not written by"),
        (lambda data: data["diffiface"]["rows"][0].update(size="big"), "damaged"),
        (lambda data: data["diffiface"]["rows"][1].update(move="far"), "damaged"),
        (lambda data: data["diffiface"]["rows"][0].update(recordings=-1), "damaged"),
        (lambda data: data["benchmarks"][0]["runs"][0].update(values=[float("inf")]), "damaged"),
    ],
)
def test_other_files_are_refused(damage, message, tmp_path):
    damage(data := json.loads(VERSION_1.read_text()))
    (tmp_path / "run.json").write_text(json.dumps(data))
    with pytest.raises(di.InputError, match=message):
        bench.load(tmp_path / "run.json")


@pytest.mark.parametrize(
    ("old", "new", "verdict"),
    [
        (row(), row(time=1.5e-3), "slower"),
        (row(), row(time=1.05e-3, noise=0), "same"),
        (row(noise=0.4), row(time=1.5e-3), "noisy"),
        (row(), row(time=5e-4), "faster"),
        (row(), failed("wrong"), "broken"),
        (row(), failed("timeout"), "broken"),
        (failed(), row(), "mended"),
        (failed("missing"), failed("missing"), "untimed"),
    ],
)
def test_verdicts(old, new, verdict):
    found = bench.compare(results(old, row("gone")), results(new, row("added")))
    assert [change.verdict for change in found.changes] == [verdict, "only old", "only new"]
    assert bool(found.regressions) == (verdict in ("slower", "broken"))
    assert all(word in str(found).lower() for word in (verdict, "gone", "added"))


def test_runs_with_nothing_in_common_cannot_pass():
    with pytest.raises(di.InputError, match="no row in common"):
        bench.compare(results(row()), results(row("jax")))
