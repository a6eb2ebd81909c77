"""The built-in scenarios and the benchmarks are right, and can be judged by the runner's reference."""

import runpy
from pathlib import Path

import pytest

import diffiface as di
from diffiface.bench import Row
from diffiface.bench.suite import scenarios
from diffiface.testing import check_derivatives

BENCHMARKS = Path(__file__).parents[2] / "benchmarks"


@pytest.mark.parametrize("scenario", scenarios, ids=lambda scenario: scenario.name)
def test_a_scenario_is_right_on_the_tape(scenario):
    for n in [1, *scenario.sizes]:
        s = scenario.at(n)
        check_derivatives(s.f, s.x, *s.args, backend="tape", ops=s.op, sparse=s.sparse)
        assert (di.ravel((s.x, s.args))[0] == di.ravel((scenario.at(n).x, scenario.at(n).args))[0]).all()


@pytest.mark.parametrize("name", ["curve fit, 200 points", "HVP of Rosenbrock, 10"])
def test_the_peers_of_a_workload_are_right(name, monkeypatch):
    import jax

    monkeypatch.syspath_prepend(BENCHMARKS)
    (s,) = [s for s in runpy.run_path(str(BENCHMARKS / "workloads.py"))["scenarios"] if s.name == name]
    before = jax.config.jax_enable_x64
    try:
        for peer in s.baselines.values():
            check_derivatives(s.f, s.x, *s.args, ops=s.op, by_hand=peer)
    finally:
        jax.config.update("jax_enable_x64", before)


def test_the_lead_is_over_the_fastest_peer_that_is_right(monkeypatch):
    monkeypatch.syspath_prepend(BENCHMARKS)
    ours = {"prepare_time": 0.03, "one_off_time": 9e-5, "calls": 1000, "recordings": 2}
    rows = (
        Row("w", "gradient", None, "tape", "ok", runs=((2e-6,),), **ours),
        Row("w", "gradient", None, "jax.jit", "wrong", baseline=True),
        Row("w", "gradient", None, "torch", "ok", baseline=True, runs=((8e-6,),)),
        Row("w", "gradient", None, "autograd", "ok", baseline=True, runs=((5e-6,),)),
    )
    table = runpy.run_path(str(BENCHMARKS / "run.py"))["table"](rows)
    assert table.splitlines()[2] == "| w | 2.0 | 90.0 | wrong | 8.0 | 5.0 |  | 2.5 | 30 | 2 in 1,000 |"
