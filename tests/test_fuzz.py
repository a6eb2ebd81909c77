"""A few trials of `make fuzz`, and proof that it can find what it looks for."""

import subprocess
import sys
from pathlib import Path

import pytest

from diffiface_tape import scalar_ops
from fuzz.compare import compare

SEEDS = range(16)


@pytest.mark.parametrize("seed", SEEDS)
def test_trial(seed):
    compare(seed, with_jax=seed % 8 == 0)


def test_a_small_error_in_machine_code_is_found(monkeypatch):
    from diffiface_tape import emit

    def slightly_off(name, dtype, *values):
        found = scalar_ops.compute(name, dtype, *values)
        return found * (1 + 1e-6) if name == "multiply" and dtype.kind == "f" else found

    monkeypatch.setattr(emit, "compute", slightly_off)
    with pytest.raises(AssertionError):
        for seed in SEEDS:
            compare(seed, with_jax=False)


def test_a_read_past_the_end_kills_the_process():
    script = """if True:
        import numpy as np, diffiface as di
        from diffiface_tape import access
        from fuzz.fences import Fences
        x = Fences(at_end=True).copy(np.ones(101))
        print(di.prepare(np.sum, x).value(x), flush=True)
        read = access.Memory._read
        access.Memory._read = lambda *given: read(*given[:4])  # without its mask
        di.prepare(lambda x: np.sum(np.sin(x)), x)
    """
    done = subprocess.run([sys.executable, "-c", script], cwd=Path(__file__).parent, capture_output=True)
    assert done.stdout.strip() == b"101.0"
    assert done.returncode < 0
