"""The runner, with real worker processes: it must catch what is planted."""

import ctypes
import os
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np
import psutil
import pytest

import diffiface as di
from diffiface import bench
from diffiface.bench.sources import defined_in
from diffiface.bench.waiting import first_call


def cubes(x):
    return np.sum(x**3)


def by_backend(results):
    return {row.backend: row for row in results.rows}


def has_ended(pid):
    try:
        for _ in range(100):
            if psutil.Process(pid).status() == psutil.STATUS_ZOMBIE:
                return True
            time.sleep(0.05)
    except psutil.NoSuchProcess:
        return True
    return False


def test_a_family_gives_its_members():
    family = di.Scenario(np.dot, np.ones, lambda n: (np.arange(n),), expected=np.arange, sizes=[9, 3, 9])
    member = family.at(2)
    assert (family.name, family.sizes, member.sizes) == ("dot", (3, 9), ())
    assert [member.x.tolist(), member.args[0].tolist(), member.expected.tolist()] == [[1, 1], [0, 1], [0, 1]]
    assert member.at(5) is member


def test_a_callable_dataclass_is_an_x_and_no_family():
    @dataclass
    class Line:
        slope: float

        def __call__(self, t):
            return self.slope * t

    scenario = di.Scenario(lambda line: line(2.0), Line(1.0))
    assert scenario.at(3) is scenario


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"f": 3}, "starts with the function"),
        ({"op": "grad"}, "must be one of"),
        ({"args": np.ones(2)}, "must be a tuple"),
        ({"sizes": [3]}, "need an x"),
        ({"x": np.ones, "sizes": [0]}, "positive integer"),
        ({"baselines": [cubes]}, "map names"),
        ({"sparse": True}, "for a matrix"),
        ({"move": -0.1}, "must be a fraction"),
        ({"move": [1.0, 2.0]}, "also takes a function"),
    ],
)
def test_a_bad_scenario_is_refused(options, message):
    with pytest.raises(di.InputError, match=message):
        di.Scenario(**{"f": cubes, "x": 1.0, **options})


def test_a_full_run_fills_the_row_and_catches_a_wrong_gradient(tmp_path):
    planted = {"typo": lambda x: 3 * x**2 + 0.01 * (np.arange(x.size) == 17)}
    results = bench.run(di.Scenario(cubes, np.linspace(1, 2, 50), baselines=planted), backends="tape")
    tape, typo = results.rows
    assert (tape.status, len(tape.runs), tape.message) == ("ok", 3, "")
    assert (tape.move, tape.recordings) == (0.05, 0)
    assert tape.calls > sum(loops * len(run) for loops, run in zip(tape.loops, tape.runs))
    assert min(tape.time, tape.spread, tape.prepare_time, tape.one_off_time, tape.ratio) > 0
    assert (typo.status, typo.time) == ("wrong", None)
    assert "x[17]" in typo.message
    assert "Use tape" in str(results).partition("Which backend to use")[2]
    results.to_json(tmp_path / "run.json")
    assert bench.load(tmp_path / "run.json") == results
    assert sys.prefix not in (tmp_path / "run.json").read_text()
    assert "hostname" not in (tmp_path / "run.json").read_text()


def test_expected_decides_what_is_right():
    (row,) = bench.run(di.Scenario(cubes, 2.0, expected=11.0), backends=["finite"], quick=True).rows
    assert row.status == "wrong"


def test_a_quadratic_cost_is_flagged():
    """The costs are sleeps, which a busy machine hardly stretches."""

    def f(x):
        time.sleep(0.002 * x.size / 4)
        return cubes(x)

    def costing(power):
        return lambda x: time.sleep(0.002 * (x.size / 4) ** power) or 3 * x**2

    baselines = {"linear": costing(1), "quadratic": costing(2)}
    family = di.Scenario(f, np.ones, expected=lambda n: np.full(n, 3.0), sizes=[7], baselines=baselines)
    results = bench.run(family, backends=[], sizes=[4, 40], quick=True)
    assert {g.backend: g.flagged for g in results.growth} == {"linear": False, "quadratic": True}
    assert "OUTGROWS f" in str(results)


def test_a_hung_backend_is_killed_with_its_children_and_the_rest_go_on(tmp_path):
    class Hung(di.protocol.Backend):
        name, protocol = "hung", 1

        def gradient(self, function):
            if function.examples[0].size == 2:
                child = subprocess.Popen([sys.executable, "-c", "import time; time.sleep(100)"])
                (tmp_path / "pids").write_text(f"{os.getpid()} {child.pid}")
                time.sleep(100)
            raise NotImplementedError

    family = di.Scenario(cubes, np.ones, sizes=[2, 3])
    rows = bench.run(family, backends=[Hung(), di.backend("finite", step=1e-5)], quick=True, timeout=4).rows
    assert [row.status for row in rows] == ["timeout", "ok", "skipped", "ok"]
    assert "preparing" in rows[0].message
    assert rows[1].backend == "finite (step=1e-05)"
    assert all(has_ended(int(pid)) for pid in (tmp_path / "pids").read_text().split())


def test_crashes_errors_and_chatter_cost_one_row_at_most(tmp_path):
    lock = threading.Lock()
    baselines = {
        "crash": lambda x: os.kill(os.getpid(), 9),
        "error": lambda x: open(tmp_path / "data.txt"),  # noqa: SIM115
        "unpicklable": lambda x: lock,
        "absent": lambda x: __import__("no_such_library"),
        "chatter": lambda x: os.write(1, b'{"status"\xff') and os.write(2, b"\n") and 3 * x**2,
    }
    rows = by_backend(bench.run(di.Scenario(cubes, 2.0, baselines=baselines), backends=[], quick=True))
    assert [row.status for row in rows.values()] == ["crashed", "failed", "failed", "missing", "ok"]
    assert ("exit status 9" if sys.platform == "win32" else "SIGKILL") in rows["crash"].message
    assert rows["error"].message.endswith("No such file or directory: 'data.txt'")


def test_native_memory_counts_and_imports_do_not(tmp_path, monkeypatch):
    (tmp_path / "heavy.py").write_text("table = b'x' * 200_000_000")
    for name in "abcdefghijklmnopqrstuvwxyz":
        (tmp_path / f"part_{name}.py").touch()
    monkeypatch.syspath_prepend(tmp_path)
    calls = []

    def gradient(x):
        if not calls:
            calls.extend(__import__(path.stem) for path in tmp_path.glob("*.py"))
            ctypes.memset(ctypes.create_string_buffer(60_000_000), 1, 60_000_000)
        return 3 * x**2

    (row,) = bench.run(di.Scenario(cubes, 2.0, baselines={"b": gradient}), backends=[], quick=True).rows
    assert 55e6 < row.peak_memory < 100e6


def test_seeded_and_sparse_operators_and_structures():
    x = {"a": np.array([1.0, 2.0]), "power": 3}
    scenarios = [
        di.Scenario(lambda p: np.sum(p["a"] ** p["power"]), x, op="hvp"),
        di.Scenario(lambda x: x[1:] ** 2, np.arange(4.0), op="jacobian", sparse=True),
        di.Scenario(
            lambda x, k: k * x[1:],
            np.ones(3),
            (2.0,),
            op="vjp",
            baselines={"tape": lambda x, w, k: np.r_[0, k * w]},
        ),
    ]
    rows = bench.run(scenarios, backends=["tape"], quick=True).rows
    assert [(row.status, row.message) for row in rows] == [("ok", "")] * 4
    assert rows[-1].backend == "tape (baseline)"


def test_lazy_results_are_waited_for():
    finished = []
    with ThreadPoolExecutor(1) as pool:
        result, call = first_call(
            lambda: {"a": pool.submit(lambda: time.sleep(0.05) or finished.append(1) or 2.0)}
        )
        assert (result, call(), finished) == ({"a": 2.0}, {"a": 2.0}, [1, 1])


def test_the_functions_of_a_file_are_recorded_as_the_users_own(tmp_path):
    file = tmp_path / "scenarios.py"
    file.write_text(
        "import diffiface as di\n"
        "scale = [2.0]\n"
        "def f(x):\n"
        "    return scale[0] * x\n"
        "scenarios = [di.Scenario(f, 1.0)]\n"
    )
    f = defined_in(file)[0].f
    prep = di.prepare(f, 1.0)
    f.__globals__["scale"][0] = 3.0
    with pytest.warns(UserWarning, match="has changed"):
        assert prep.gradient(1.0) == 3
