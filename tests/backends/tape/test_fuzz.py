"""A few trials of `make fuzz`, and proof that it can find what it looks for."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import diffiface as di
from diffiface_tape import host
from diffiface_tape.emit import kernel as emit
from diffiface_tape.emit import scalar_ops
from fuzz.compare import compare
from fuzz.fences import Fences

SEEDS = range(16)


@pytest.mark.parametrize("seed", SEEDS)
def test_trial(seed):
    compare(seed, with_jax=seed % 8 == 0)


def test_a_small_error_in_machine_code_is_found(monkeypatch):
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
        from diffiface_tape.emit import access
        from fuzz.fences import Fences
        x = Fences(at_end=True).copy(np.ones(101))
        print(di.prepare(np.sum, x).value(x), flush=True)
        read = access.Memory._read
        access.Memory._read = lambda *given: read(*given[:4])  # without its mask
        di.prepare(lambda x: np.sum(np.sin(x)), x)
    """
    done = subprocess.run([sys.executable, "-c", script], cwd=Path(__file__).parents[2], capture_output=True)
    assert done.stdout.strip() == b"101.0"
    assert done.returncode < 0 or done.returncode == 0xC0000005  # a signal, or Windows' access violation


def added_at(x, i):
    y = x * 1
    np.add.at(y, i, x[: len(i)])
    return y


def assigned(x, i):
    y = x * 1
    y[i] = 2 * x[: len(i)]
    return y


def in_a_loop(x, i):
    state = x[0]
    for k in range(20):
        state = np.sin(state) + x[i][k % len(i)]
    return state


INDEXING = [
    lambda x, i: x[i],
    lambda x, i: x[i, i % 3],
    lambda x, i: x[i[-1]],
    lambda x, i: np.take(x, i, 0),
    lambda x, i: np.take_along_axis(x, i[:, None], 0),
    added_at,
    assigned,
    in_a_loop,
]


@pytest.mark.parametrize("f", INDEXING)
def test_an_index_out_of_range_raises_and_touches_nothing(f):
    for at_end in True, False:
        fences = Fences(at_end)
        x, good = fences.copy(np.linspace(0, 1, 900).reshape(300, 3)), np.arange(19)
        with fences.compiling():
            prep = di.prepare(lambda x, i: np.sum(f(x, i) ** 2), x, good)
        for bad in 300, -301, 2**40, 2**63 - 1, -(2**63):
            with pytest.raises(IndexError):
                prep.gradient(x, fences.copy(np.append(good[:-1], bad)))
        assert np.isclose(prep.value_and_gradient(x, -1 - good)[0], np.sum(f(x, -1 - good) ** 2))


def test_no_text_of_the_users_reaches_generated_source(monkeypatch):
    sources, load = [], host.load
    monkeypatch.setattr(host, "load", lambda text, target: sources.append(text) or load(text, target))
    names = {"np": np, "di": di}
    code = "def marker(x, s):\n    return np.sum(step(np.einsum('i,i->i', x[s], x[s]))), {s: s}"
    exec(compile(code, 'marker"\n; ret void', "exec"), names)
    names["step"] = di.differentiate_with(type("marker", (), {"__call__": lambda self, v: v})(), "finite")
    prep = di.prepare(names["marker"], {"marker%0": np.ones(9)}, "marker%0", has_aux=True)
    prep.profile({"marker%0": np.ones(9)}, "marker%0")
    assert sources and not any("marker" in text for text in sources)
