"""Kernels that are shared out among threads."""

import ctypes
import os
import subprocess
import sys
import textwrap
import threading
import time

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import diffiface as di
from diffiface_tape.emit import tuning
from diffiface_tape.link import threads
from random_programs import compare_with_numpy

DATA = np.random.default_rng(0).normal(size=(20_001, 37))


def regression(w):
    z = np.tanh(DATA @ w)
    return np.sum((z[1:] - z[:-1]) ** 2) + np.max(np.exp(DATA * w))


def test_results_do_not_depend_on_the_threads_or_the_call():
    w = np.linspace(-0.2, 0.2, 37)
    expected = di.value_and_gradient(regression, w)
    alone = di.prepare(regression, w + 1, backend=di.backend("tape", threads=1)).value_and_gradient(w)
    assert_allclose(np.hstack(alone), np.hstack(expected), rtol=1e-11)
    for count in 2, 5:
        prep = di.prepare(regression, w + 1, backend=di.backend("tape", threads=count))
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


def test_helpers_take_chunks_also_after_they_have_slept():
    """Each chunk waits for the other two, so three threads must be at work at once."""
    task_type = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int64)
    share = ctypes.CFUNCTYPE(None, task_type, ctypes.c_void_p, ctypes.c_int64, ctypes.c_int64)(
        threads.share()
    )
    together, done = threading.Barrier(3), []

    @task_type
    def task(table, chunk):
        together.wait(60)
        done.append((table, chunk))

    for table in 1, 2, 3:
        share(task, table, 3, 3)
        assert sorted(done[-3:]) == [(table, 0), (table, 1), (table, 2)]
        time.sleep(0.1)


def run_script(body, **environment):
    start = """
        import os, numpy as np, psutil, diffiface as di
        from concurrent.futures import ThreadPoolExecutor
        x = np.linspace(0, 1, 10**6)
        def running():
            return {thread.id for thread in psutil.Process().threads()}
        def prepare(backend):
            di.prepare(np.sin, 1.0)  # Windows starts threads to load libraries
            before = running()
            prep = di.prepare(lambda x: np.sum(np.sin(x)), x, backend=backend)
            assert np.allclose(prep.gradient(x), np.cos(x), 1e-14)
            return prep, len(running() - before)
        other = ThreadPoolExecutor(1)  # since the main thread starts one for each compilation
        def threads_started(backend="tape"):
            return other.submit(prepare, backend).result()
    """
    script = textwrap.dedent(start) + textwrap.dedent(body)
    done = subprocess.run(
        [sys.executable, "-c", script],
        env=os.environ | environment,
        capture_output=True,
        text=True,
        timeout=600,
    )
    assert done.returncode == 0, done.stderr
    return done.stdout.split()


def test_the_variable_and_the_option_limit_the_threads():
    body = """
        print(threads_started()[1])
        print(threads_started(di.backend("tape", threads=1))[1])
        print(threads_started(di.backend("tape", threads=3))[1])
    """
    assert run_script(body, OMP_NUM_THREADS="1") == ["0", "0", "2"]


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_forked_process_starts_threads_of_its_own():
    body = """
        prep, _ = threads_started(di.backend("tape", threads=2))
        expected = prep.gradient(x)
        if (child := os.fork()) == 0:
            before = running()
            same = all(np.array_equal(prep.gradient(x), expected) for _ in range(20))
            os._exit(len(running() - before) if same else 99)
        print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), np.array_equal(prep.gradient(x), expected))
    """
    assert run_script(body) == ["1", "True"]


@pytest.mark.parametrize("count", [0, -1, 1.5, "all"])
def test_a_bad_number_of_threads_is_named(count):
    with pytest.raises(di.BackendError, match="positive integer"):
        di.backend("tape", threads=count)
