"""The example backend, installed as its own package and found through its entry point."""

import os
import subprocess
import sys
from pathlib import Path

PACKAGE = Path(__file__).parents[2] / "examples" / "dual_backend"
PROGRAM = """
import sys
import numpy as np
import diffiface as di
from diffiface.testing import check_backend, check_derivatives

check_backend("dual")

def every_rule(x):
    total = np.mean(abs(x - 1) ** x / np.sqrt(x)) - np.log(x) @ np.cos(-x)
    for entry in x:
        total += 2.0**entry if entry > 1 else entry
    return total

check_derivatives(every_rule, [0.5, 1.5, 3.0], backend="dual")

import autograd
layer = di.prepare(np.sin, np.ones(2), backend="dual", ops="value")
np.testing.assert_allclose(autograd.jacobian(layer)(np.zeros(2)), np.eye(2))

def aliased(x):
    y = x * 2
    z = y
    z += x
    return np.sum(y)

for f in (
    aliased,
    lambda x: x.max(),
    lambda x: np.sum(x, where=x > 1),
    lambda x: np.sum(abs(x * 1j)),
    lambda x: di.derivative(lambda t: t * x[0], 1.0, backend="dual"),
    lambda x: di.derivative(lambda t: t * x[0], 1.0),
    lambda x: di.differentiate_with(np.sum, "finite")(x),
):
    try:
        print(di.gradient(f, [1.0, 2.0], backend="dual"))
    except di.UntraceableError:
        print("refused")
print(sys.modules["diffiface_dual"].__file__)
"""


def test_it_installs_conforms_and_refuses_the_rest(tmp_path):
    flags = ["--quiet", "--no-deps", "--no-build-isolation", "--no-index", "--target", tmp_path]
    subprocess.run([sys.executable, "-m", "pip", "install", *flags, PACKAGE], check=True)
    done = subprocess.run(
        [sys.executable, "-W", "error", "-c", PROGRAM],
        env={**os.environ, "PYTHONPATH": str(tmp_path)},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    assert done.stdout.splitlines() == ["refused"] * 7 + [str(tmp_path / "diffiface_dual.py")]
