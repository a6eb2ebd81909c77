"""Time whole runs of L-BFGS-B beside plain SciPy, and what the adapter adds to a prepared call."""

import contextlib
import functools
import io
import statistics
from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.optimize
from workloads import valley_loop

import diffiface as di
from diffiface import optimize
from diffiface.bench.clock import Clock


def main() -> None:
    clock, f, start = Clock(0.05), functools.partial(valley_loop, np), np.zeros(100)

    def seconds(call: Callable[[], Any]) -> float:
        with contextlib.redirect_stdout(io.StringIO()):
            return statistics.median(clock.values(call))

    def fit(minimize: Callable[..., Any]) -> None:
        found = minimize(f, start, method="L-BFGS-B", options={"maxfun": 10**6})
        np.testing.assert_allclose(found.x, 1, atol=0.01)

    ours, plain = (seconds(functools.partial(fit, m.minimize)) for m in (optimize, scipy.optimize))
    print(f"\nL-BFGS-B on the Rosenbrock loop of 100 variables: {ours:.3f} s, preparation included.")
    print(f"Plain SciPy takes {plain:.2f} s, which is {plain / ours:.0f} times as long.")

    prep, objective = di.prepare(f, start), optimize.Objective(f, start)
    bare = seconds(lambda: prep.value_and_gradient(start))
    together = seconds(lambda: objective.fun_and_jac(start)) - bare
    apart = seconds(lambda: (objective.fun(start), objective.jac(start))) - bare
    print(f"To a prepared call of {bare * 1e6:.1f} us, fun_and_jac adds {together * 1e6:.1f} us,")
    print(f"and fun followed by jac adds {apart * 1e6:.1f} us.")


if __name__ == "__main__":
    main()
