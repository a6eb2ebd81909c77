"""Types reach a user's own code."""

import subprocess
import sys

USER = """
from dataclasses import dataclass
from typing import assert_type

import numpy as np
from numpy.typing import NDArray

import diffiface as di


@dataclass
class Model:
    weights: NDArray[np.float64]
    bias: float


def loss(model: Model, scale: float) -> float:
    return scale * model.bias


model = Model(np.ones(2), 0.0)
prep = di.prepare(loss, model, 1.0, backend=di.backend("tape", compile=False))
assert_type(prep, di.Prep[float])
assert_type(prep.value(model, 1.0), float)
assert_type(prep.gradient(model, 1.0), Model)
assert_type(prep.value_and_gradient(model, 1.0), tuple[float, Model])
assert_type(di.gradient(prep, model, 1.0), Model)
assert_type(di.value_and_gradient(loss, model, 1.0, backend="jax"), tuple[float, Model])
assert_type(di.gradient(np.sum, model.weights), NDArray[np.float64])
assert_type(di.gradient(np.sum, [1.0, 2.0]), NDArray[np.float64])

# Strict mode reports an ignore that is not needed, so these must be errors.
prep.gradient(model, 1.0).biass  # type: ignore[attr-defined]
di.prepare(loss, model, backend=3)  # type: ignore[arg-type]
"""


def test_the_gradient_of_a_dataclass_is_that_dataclass(tmp_path):
    (tmp_path / "user.py").write_text(USER)
    # No public type comes from torch, which takes mypy longer to read than all the rest.
    (tmp_path / "mypy.ini").write_text("[mypy]\n[mypy-torch.*]\nfollow_imports = skip\n")
    command = [sys.executable, "-m", "mypy", "--strict", "user.py"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
