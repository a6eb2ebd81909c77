"""Time whole fits beside plain SciPy, preparation included, and what the adapter adds to a prepared call."""

from __future__ import annotations

import json
import statistics
import subprocess
import sys
import time

import fit_cases
import numpy as np
import speedups
import tables
from speedups import Group, Speedup
from timing import Vector, seconds

import diffiface as di
from diffiface.optimize import Objective

_PATIENCE = 30.0  # seconds, after which a fit is not repeated


def _fit(module: str, name: str) -> tuple[float, Vector]:
    """Return the seconds and the optimum from a fresh process, where nothing has been prepared."""
    command, began = [sys.executable, fit_cases.__file__, module, name], time.perf_counter()
    process = subprocess.run(command, stdout=subprocess.PIPE, check=False)
    whole = time.perf_counter() - began
    if process.returncode:
        sys.exit(f"{name} has failed with {module}.")
    found = json.loads(process.stdout)
    return whole if fit_cases.CASES[name].is_whole_process else found["seconds"], np.array(found["optimum"])


def _speedup(name: str, repeats: int) -> Speedup:
    """Return the median times of fits that take turns, and require that they reach the same optimum."""
    times: list[tuple[float, float]] = []
    while len(times) < repeats and sum(map(sum, times)) < _PATIENCE:
        (ours, found), (theirs, expected) = _fit("diffiface.optimize", name), _fit("scipy.optimize", name)
        if not (gap := np.max(abs(found - expected))) <= fit_cases.CASES[name].tolerance:
            sys.exit(f"{name}: the optima of diffiface and SciPy differ by {gap:.2g}.")
        times.append((ours, theirs))
    return Speedup(name, *map(statistics.median, zip(*times)))


def _adapter() -> str:
    start = np.zeros(100)
    prep, objective = di.prepare(fit_cases.valley, start), Objective(fit_cases.valley, start)
    bare = 1e6 * seconds(prep.value_and_gradient, start)
    together = 1e6 * seconds(objective.fun_and_jac, start) - bare
    apart = 1e6 * seconds(lambda x: (objective.fun(x), objective.jac(x)), start) - bare
    return (
        f"To a prepared call of {bare:.1f} us, fun_and_jac adds {together:.1f} us, and fun followed by jac "
        f"adds {apart:.1f} us."
    )


def main() -> None:
    parser = speedups.options(__doc__)
    parser.add_argument("--quick", action="store_true", help="run each fit once, and not five times")
    options, rows = parser.parse_args(), []
    print(tables.head("Fit", "diffiface (ms)", "SciPy (ms)", "Lead"))
    for name in fit_cases.CASES:
        if options.only in name:
            rows.append(row := _speedup(name, 1 if options.quick else 5))
            print(tables.line(name, *tables.milliseconds(row.ours, row.theirs), tables.figure(row.ratio)))
    speedups.save(options.save, "fits", Group("Whole fits with their preparation, against plain SciPy", rows))
    if not options.only:
        print(f"\n{_adapter()}")


if __name__ == "__main__":
    main()
