"""Kernels that are shared out among threads."""

import os
import subprocess
import sys
import textwrap

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import diffiface as di
from diffiface_tape import tuning
from test_tape_compiler import compare_with_numpy

DATA = np.random.default_rng(0).normal(size=(20_001, 37))


def regression(w):
    z = np.tanh(DATA @ w)
    return np.sum((z[1:] - z[:-1]) ** 2) + np.max(np.exp(DATA * w))


def test_results_do_not_depend_on_the_threads_or_the_call():
    w = np.linspace(-0.2, 0.2, 37)
    expected = di.value_and_gradient(regression, w)
    alone = di.prepare(regression, w + 1, backend=di.backend("tape", threads=1)).value_and_gradient(w)
    assert_allclose(np.hstack(alone), np.hstack(expected), rtol=1e-11)
    for threads in 2, 5:
        prep = di.prepare(regression, w + 1, backend=di.backend("tape", threads=threads))
        for _ in range(30):
            assert_array_equal(np.hstack(prep.value_and_gradient(w)), np.hstack(alone))


@pytest.mark.parametrize("seed", range(1000, 1030))
def test_random_programs_cut_into_chunks(seed, monkeypatch):
    monkeypatch.setattr(tuning, "_WORTH_THREADS", 0)
    monkeypatch.setattr(tuning, "_CYCLES_PER_CHUNK", 10)
    compare_with_numpy(seed)


@pytest.mark.parametrize("seed", range(2000, 2020))
def test_random_programs_in_the_native_interpreter(seed, monkeypatch):
    monkeypatch.setattr(tuning, "_MOST_COMPILED", 0)
    monkeypatch.setattr(tuning, "_TINY", 600)
    compare_with_numpy(seed, dtype=np.float32 if seed % 3 == 0 else np.float64)


def run_script(body, **environment):
    start = """
        import os, numpy as np, diffiface as di
        x = np.linspace(0, 1, 10**6)
        def threads_started(backend="tape"):
            before = len(os.listdir("/proc/self/task"))
            prep = di.prepare(lambda x: np.sum(np.sin(x)), x, backend=backend)
            assert np.allclose(prep.gradient(x), np.cos(x), 1e-14)
            return prep, len(os.listdir("/proc/self/task")) - before
    """
    script = textwrap.dedent(start) + textwrap.dedent(body)
    done = subprocess.run(
        [sys.executable, "-c", script],
        env=os.environ | environment,
        capture_output=True,
        text=True,
        timeout=120,
    )
    assert done.returncode == 0, done.stderr
    return done.stdout.split()


linux = pytest.mark.skipif(sys.platform != "linux", reason="counts threads in /proc")


@linux
def test_the_variable_and_the_option_limit_the_threads():
    body = """
        print(threads_started()[1])
        print(threads_started(di.backend("tape", threads=1))[1])
        print(threads_started(di.backend("tape", threads=3))[1])
    """
    assert run_script(body, OMP_NUM_THREADS="1") == ["0", "0", "2"]


@linux
def test_a_forked_process_starts_threads_of_its_own():
    body = """
        prep, _ = threads_started(di.backend("tape", threads=2))
        expected = prep.gradient(x)
        if (child := os.fork()) == 0:
            same = all(np.array_equal(prep.gradient(x), expected) for _ in range(20))
            os._exit(len(os.listdir("/proc/self/task")) if same else 99)
        print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), np.array_equal(prep.gradient(x), expected))
    """
    assert run_script(body) == ["2", "True"]


@pytest.mark.parametrize("threads", [0, -1, 1.5, "all"])
def test_a_bad_number_of_threads_is_named(threads):
    with pytest.raises(di.BackendError, match="positive integer"):
        di.backend("tape", threads=threads)
