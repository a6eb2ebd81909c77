"""The `diffiface` command, as a user runs it."""

import os
import signal
import subprocess
import sys
import time
from dataclasses import replace
from pathlib import Path

import psutil
import pytest

from diffiface import bench
from diffiface.cli import main

HEAD = "import numpy as np\nimport diffiface as di\n"
MODEL = f"""{HEAD}
def wave(x):
    return np.sum(np.sin(x) ** 2)
scenarios = [di.Scenario(wave, np.ones, sizes=[50])]
"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    Path("model.py").write_text(MODEL)


def test_a_file_with_neighbours_locks_and_a_missing_backend(capsys):
    Path("project").mkdir()
    Path("project/neighbour_of_model.py").write_text("import threading\nlock = threading.Lock()\n")
    Path("project/autograd.py").write_text("raise ImportError('not here', name='autograd')")
    Path("project/model.py").write_text(
        HEAD + "from neighbour_of_model import lock\n"
        "def f(x, lock=lock):\n    with lock:\n        return x**2\n"
        "scenarios = [di.Scenario(f, 1.0, name=name) for name in ('other', '', 'f')]\n"
    )
    outputs = "--move 0 --json run.json --csv run.csv --plot run.svg"
    assert main(f"bench project/model.py --only F --backends finite,autograd --quick {outputs}".split()) == 0
    assert [(row.scenario, row.status) for row in bench.load("run.json").rows] == [
        ("f", "ok"),
        ("f", "missing"),
        ("f (2)", "ok"),
        ("f (2)", "missing"),
    ]
    assert (bench.load("run.json").rows[0].move, bench.load("run.json").rows[0].recordings) == (0, None)
    assert "pip install autograd" in " ".join(capsys.readouterr().out.split())
    assert len(Path("run.csv").read_text().splitlines()) == 5
    assert "<svg" in Path("run.svg").read_text()


@pytest.mark.parametrize(
    ("source", "arguments", "message"),
    [
        (MODEL, "absent.py", "Cannot read absent.py"),
        ("", "model.py", "defines no `scenarios`"),
        ("scenarios = []", "model.py", "is empty"),
        ("scenarios = [len]", "model.py", "must be a di.Scenario"),
        ("\n1 / 0", "model.py", "model.py:2 raised ZeroDivisionError"),
        ("def", "model.py", "SyntaxError"),
        ("raise SystemExit(0)", "model.py", "SystemExit"),
        (MODEL.replace(", sizes=[50]", ""), "model.py", "without sizes"),
        (MODEL, "model.py --backends jacks", "no backend 'jacks'"),
        (MODEL, "model.py --only ripple", "The names are: wave"),
        (MODEL, "model.py --sizes 10 many", "positive integer"),
        (MODEL, "model.py --timeout 0", "positive number"),
        (MODEL, "model.py --move=-5%", "must be a fraction"),
        (MODEL, "model.py --plot nowhere/run.png", "Cannot write nowhere/run.png"),
        (MODEL, "model.py --plot run.txt", "Use .png"),
        (MODEL, "model.py --plot kept.json.png --csv model.py", "named twice"),
        (MODEL, "--backends tape model.py", "before the options"),
    ],
)
def test_bad_input_gets_one_line_and_costs_no_file(source, arguments, message, capsys):
    Path("model.py").write_text(source)
    Path("kept.json").write_text("earlier")
    assert main(["bench", "--json", "kept.json", "--csv", "new.csv", *arguments.split()]) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line
    assert sorted(os.listdir()) == ["kept.json", "model.py"]
    assert (Path("kept.json").read_text(), Path("model.py").read_text()) == ("earlier", source)


@pytest.mark.skipif(sys.platform == "win32", reason="Windows cannot send Ctrl-C to one process")
def test_ctrl_c_keeps_what_was_measured_and_ends_the_worker():
    Path("model.py").write_text(
        MODEL + "import os, pathlib, time\n"
        "def stuck(x):\n    pathlib.Path('pid').write_text(str(os.getpid()))\n    time.sleep(100)\n"
        "scenarios.append(di.Scenario(stuck, 1.0))\n"
        # A shell hands a background job an ignored SIGINT, which a terminal's user never has.
        "import signal\nsignal.signal(signal.SIGINT, signal.default_int_handler)\n"
    )
    command = [
        sys.executable,
        "-m",
        "diffiface",
        "bench",
        "model.py",
        "--quick",
        "--backends=finite",
        "--json=run.json",
    ]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        while process.poll() is None and not (Path("pid").exists() and Path("pid").read_text()):
            time.sleep(0.05)
        process.send_signal(signal.SIGINT)
        output = process.communicate(timeout=60)[0]
    kept = bench.load("run.json")
    assert (process.returncode, kept.interrupted) == (130, True)
    assert [(row.scenario, row.status) for row in kept.rows] == [("wave", "ok")]
    assert "Interrupted" in output
    assert not psutil.pid_exists(int(Path("pid").read_text()))


def test_the_exit_status_of_compare():
    old = bench.load(Path(__file__).parent / "data" / "bench-format-1.json")
    slower = replace(old.rows[0], runs=tuple(tuple(1.5 * value for value in run) for run in old.rows[0].runs))
    old.to_json("old.json")
    replace(old, rows=(slower,)).to_json("new.json")
    replace(old, rows=(replace(old.rows[0], move=0.05),)).to_json("moving.json")
    statuses = {
        "old.json moving.json": 1,
        "old.json old.json": 0,
        "old.json new.json": 1,
        "new.json old.json": 0,
        "old.json new.json --threshold 60%": 0,
        "old.json new.json --threshold nan": 2,
        "old.json absent.json": 2,
        "old.json model.py": 2,
    }
    assert {arguments: main(["compare", *arguments.split()]) for arguments in statuses} == statuses


@pytest.mark.parametrize("command", ["explain", "profile"])
def test_explain_and_profile_go_on_after_a_failure(command, capsys):
    Path("model.py").write_text(
        MODEL + "scenarios.insert(0, di.Scenario(lambda x: x.nothing, 1.0, name='bad'))"
    )
    assert main([command, "model.py"]) == 1
    output, errors = capsys.readouterr()
    assert errors.startswith("diffiface: bad failed")
    assert len(errors.splitlines()) == 1
    assert "sin" in output.partition("== wave: gradient, n=50")[2]
