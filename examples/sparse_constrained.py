"""Optimal control with thousands of variables: steer y' = u - y^3 from 1 to 0 in unit time, at least cost.

Each step of the midpoint rule is one constraint on three variables. The sparsity is found from the code.
"""

from importlib.util import find_spec
from typing import Any

import numpy as np
from numpy.typing import NDArray

from diffiface.optimize import ConstrainedProblem, minimize

Path = dict[str, NDArray[np.float64]]

STEPS = 2000
START = {"y": np.linspace(1, 0, STEPS + 1), "u": np.zeros(STEPS)}


def cost(path: Path) -> Any:
    """A sum, and not a mean, so that the solvers' tolerances do not depend on the number of steps."""
    y = (path["y"][1:] + path["y"][:-1]) / 2
    return np.sum(y**2 + path["u"] ** 2) / 2


def dynamics(path: Path) -> Any:
    y = (path["y"][1:] + path["y"][:-1]) / 2
    return np.diff(path["y"]) * STEPS - (path["u"] - y**3)


def ends(path: Path) -> Any:
    return [path["y"][0] - 1, path["y"][-1]]


CONSTRAINTS = [{"type": "eq", "fun": dynamics}, {"type": "eq", "fun": ends}]


def with_scipy() -> Any:
    return minimize(cost, START, method="trust-constr", constraints=CONSTRAINTS, sparse=True)


def with_ipopt() -> Any:
    return ConstrainedProblem(cost, START, constraints=CONSTRAINTS).solve()


if __name__ == "__main__":
    for solve in [with_scipy, with_ipopt] if find_spec("cyipopt") else [with_scipy]:
        result = solve()
        print(f"{solve.__name__}: cost {result.fun / STEPS:.8f} after {result.nit} iterations")
