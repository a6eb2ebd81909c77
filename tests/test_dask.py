"""Sums over shards on a real cluster of processes, against closed forms in NumPy."""

import gc
import os
import runpy
import subprocess
import sys
import threading
import time
from pathlib import Path

import cloudpickle
import dask
import dask.array as da
import numpy as np
import psutil
import pytest
import scipy.optimize
import scipy.special
from distributed import Client, LocalCluster
from numpy.testing import assert_allclose, assert_array_equal

import diffiface as di
import optional
from diffiface.dask import LostShardError, objective, worker
from diffiface.trace import recording

nlopt = optional.library("nlopt")

RNG = np.random.default_rng(0)
A, B, W, P = RNG.normal(size=(110, 3)), RNG.normal(size=110), RNG.normal(size=3), RNG.normal(size=3)


def squares(w, a, b):
    return np.sum((a @ w - b) ** 2)


def arrays(rows=25):
    return da.from_array(A, chunks=(rows, 3)), da.from_array(B, chunks=rows)


def piece(k):
    return A[10 * k : 10 * k + 10], B[10 * k : 10 * k + 10]


def assert_is_squares(fit, a=A, b=B):
    y, gradient = fit.fun_and_jac(W)
    assert_allclose(y, np.sum((a @ W - b) ** 2), rtol=1e-13)
    assert_allclose(gradient, 2 * a.T @ (a @ W - b), rtol=1e-12)


def eventually(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


@pytest.fixture(scope="module", autouse=True)
def by_value():
    """Workers cannot import this module."""
    cloudpickle.register_pickle_by_value(sys.modules[__name__])
    yield
    cloudpickle.unregister_pickle_by_value(sys.modules[__name__])


@pytest.fixture(scope="module")
def client():
    """It is not the default client, so that the tests of the local scheduler can run beside it."""
    still = {"distributed.scheduler.work-stealing": False, "distributed.worker.profile.enabled": False}
    with (
        dask.config.set(still | {"distributed.scheduler.active-memory-manager.start": False}),
        LocalCluster(
            n_workers=2,
            threads_per_worker=2,
            host="127.0.0.1",
            dashboard_address=None,
            scheduler_kwargs={"dashboard_address": "127.0.0.1:0", "dashboard": False},
            memory_limit=0,
        ) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        yield client


def workers(client):
    client.wait_for_workers(2, timeout=120)
    return sorted(client.nthreads())


def spread(client, count=11):
    """Shards that lie on both workers and can be computed again on either."""
    both = workers(client)
    shards = [
        client.submit(piece, k, workers=both[k % 2], allow_other_workers=True, pure=False)
        for k in range(count)
    ]
    for shard in shards:
        shard.exception()
    return shards


def test_every_method_with_a_structure_args_and_a_penalty(client):
    def f(p, a, b, scale):
        return scale * np.sum((a @ p["w"] + p["c"] - b) ** 2)

    start = {"w": np.zeros(3), "c": 0.0}
    fit = objective(f, start, arrays(55), 0.5, penalty=lambda p: 2 * np.sum(p["w"] ** 2), client=client)
    design, x, p = np.c_[A, np.ones(110)], np.r_[W, 0.3], np.r_[P, -1.0]
    hessian = design.T @ design + np.diag([4.0, 4, 4, 0])
    assert_allclose(fit.fun(x), np.sum((design @ x - B) ** 2) / 2 + 2 * W @ W)
    assert_allclose(fit.jac(x), hessian @ x - design.T @ B)
    assert_allclose(fit.hess(x), hessian)
    assert_allclose(fit.hessp(x, p), hessian @ p)
    assert_allclose(fit.nlopt(x, np.empty(0)), fit.fun(x))
    assert fit.jac(x).flags.writeable
    assert fit.unravel(x)["c"] == 0.3


def test_nlopt_and_minuit_reach_the_least_squares_solution():
    fit, best = objective(squares, np.zeros(3), arrays(55)), np.linalg.lstsq(A, B)[0]
    optimiser = nlopt.opt(nlopt.LD_LBFGS, 3)
    optimiser.set_min_objective(fit.nlopt)
    optimiser.set_xtol_rel(1e-8)
    assert_allclose(optimiser.optimize(fit.x0), best, atol=1e-6)
    minuit = fit.minuit().migrad()
    assert_allclose(minuit.values, best, atol=1e-3)
    assert_allclose(minuit.covariance, np.linalg.inv(A.T @ A), atol=1e-5)


def test_the_forms_of_shards(client):
    a, b = da.from_array(A, chunks=(55, 2)), da.from_array(B, chunks=13)
    assert_is_squares(objective(squares, W, (a, b), client=client))
    kept = da.from_array(np.arange(110) >= 55, chunks=55)
    assert_is_squares(objective(squares, W, (a[kept], b[55:]), client=client), A[55:], B[55:])
    pairs = [tuple(client.scatter(list(piece(k)), hash=False)) for k in range(11)]
    assert_is_squares(objective(squares, W, pairs))
    singles = client.scatter([B[:55], B[:0], B[55:]], hash=False)
    assert_allclose(objective(lambda m, b: m * np.max(b), 0.0, singles).jac([1]), B[:55].max() + B[55:].max())


@pytest.mark.parametrize("rows", [3, 110, (0, 60, 0, 50)])
def test_the_local_scheduler(rows):
    assert_is_squares(objective(squares, np.zeros(3), arrays(rows)))


def test_unknown_sizes_with_an_empty_chunk_and_cuts_of_their_own():
    kept = (np.arange(110) > 30) & (B > 0)
    a = da.from_array(A, chunks=(25, 2))[da.from_array(kept, chunks=25)]
    b = da.from_array(B, chunks=40)[da.from_array(kept, chunks=40)]
    assert_is_squares(objective(squares, W, (a, b)), A[kept], B[kept])
    assert np.isnan(a.shape[0])


def test_data_that_decides_a_branch_is_not_baked_in():
    fit = objective(lambda w, a, b: squares(w, a[b > 0], b[b > 0]), np.zeros(3), arrays(55))
    for _ in range(3):
        assert_is_squares(fit, A[B > 0], B[B > 0])


def test_native_code_another_backend_and_a_sparse_hessian():
    import autograd.numpy as anp

    assert_is_squares(objective(lambda w, a, b: anp.sum((anp.dot(a, w) - b) ** 2), W, arrays(55)))
    assert_is_squares(objective(squares, W, arrays(55), backend="autograd"))
    fit = objective(lambda w, a: np.sum(a * w**2), W, arrays(55)[0], penalty=lambda w: w @ w, sparse=True)
    assert fit.hess(W).nnz == 3
    assert_allclose(fit.hess(W).toarray(), np.diag(2 * A.sum(0) + 2))


def test_a_worker_prepares_once_for_each_form_and_gets_the_function_once(client, tmp_path):
    log = str(tmp_path / "log")

    def note(what):
        with open(log, "a") as file:
            file.write(f"{os.getpid()} {what}\n")

    class Arrival:
        def __reduce__(self):
            return note, ("arrived",)

    def f(w, a, b, _):
        if recording.CURRENT.get() is None:  # the one plain call of a preparation
            note(f"{len(b)} {b.dtype}")
            time.sleep(0.05)  # for the other thread to catch up
        return squares(w, a, b)

    forms = [(A[:10], B[:10]), (A[:7], B[:7]), (A[:10], B[:10].astype(np.float32))]
    data = [(a + k, b) for a, b in forms for k in range(3)]
    shards = [s for at in workers(client) for s in client.scatter(data, workers=[at], hash=False)]
    fit = objective(f, W, shards, Arrival())
    for _ in range(2):
        assert_is_squares(fit, *(np.concatenate(2 * part) for part in zip(*data)))
    events = ["arrived", "10 float64", "7 float64", "10 float32"]
    expected = [f"{pid} {event}" for pid in client.run(os.getpid).values() for event in events]
    assert sorted(Path(log).read_text().splitlines()) == sorted(expected)


def test_shards_are_computed_once_and_do_not_travel(client, tmp_path):
    def load(k):
        (tmp_path / f"{k} {os.urandom(8).hex()}").touch()
        return np.full(100_000, float(k))

    def bytes_sent(dask_worker):
        return dask_worker.transfer_outgoing_bytes_total

    workers(client)
    blocks = [da.from_delayed(dask.delayed(load)(k), (100_000,), float) for k in range(6)]
    before = sum(client.run(bytes_sent).values())
    fit = objective(lambda m, y: np.sum((y - m) ** 2), 0.0, da.concatenate(blocks), client=client)
    for m in range(3):
        assert_array_equal(fit.jac([m]), [200_000 * (6 * m - 15)])
    assert 0 < sum(client.run(bytes_sent).values()) - before < 80_000  # a tenth of a shard
    assert len(list(tmp_path.iterdir())) == 6


def test_the_order_of_summing_is_that_of_the_shards(client):
    values = RNG.normal(size=40) * 10.0 ** RNG.integers(-8, 8, 40)
    expected = np.cumsum([np.cumsum(values[at : at + 16])[-1] for at in (0, 16, 32)])[-1]
    assert expected != np.cumsum(values[::-1])[-1]
    for where in client, None:
        fit = objective(lambda m, y: m * y[0], 0.0, da.from_array(values, chunks=1), client=where)
        assert [fit.fun_and_jac([1.0])[0] for _ in range(3)] == [expected] * 3


def test_objectives_share_nothing_and_are_freed(client):
    def known():
        return set().union(*client.run(lambda: set(worker._jobs)).values())

    shards, before = spread(client, 2), known()
    fits = [objective(lambda w, a, b, k=k: k * squares(w, a, b), W, shards) for k in (1.0, 2.0)]
    assert 2 * fits[0].fun(W) == fits[1].fun(W)
    assert len(known() - before) == 2
    del fits
    gc.collect()
    eventually(lambda: not known() - before)


def test_the_cache_is_bounded_and_an_objective_outlives_its_entry():
    slow = di.backend("tape", compile=False)
    fits = [objective(lambda m, b, k: k * m, 0.0, da.ones(1), float(k), slow) for k in range(35)]
    assert len(worker._jobs) == 32
    assert [fit.fun([1.0]) for fit in fits] == list(range(35))
    del fits
    gc.collect()
    assert not worker._jobs


@pytest.mark.parametrize(("backend", "threads"), [(None, 1), ("tape", 1), (di.backend("tape", threads=2), 2)])
def test_kernels_take_one_thread_unless_told(backend, threads):
    fit = objective(squares, W, arrays(55), backend=backend)
    (model,) = worker._jobs[fit._model._token]._models.values()
    assert model.backend.threads == threads


def test_faults_in_the_function_reach_the_client(client):
    class NegativeError(ArithmeticError):
        pass

    def f(w, a, b):
        if w[0] < 0:
            raise NegativeError("not there")
        return squares(w, a, b)

    shards = spread(client, 2)
    fit = objective(f, np.ones(3), shards)
    with pytest.raises(NegativeError, match="not there"):
        fit.fun(-np.ones(3))
    assert_allclose(fit.fun(np.zeros(3)), B[:20] @ B[:20])
    with pytest.raises(di.UntraceableError, match=r"test_dask\.py:\d+ calls struve.*differentiate_with"):
        objective(lambda w, a, b: np.sum(scipy.special.struve(0, w)), W, shards)
    with di.operation_limit(2), pytest.raises(di.UntraceableError, match="operation_limit"):
        objective(squares, W, shards)


def test_a_derivative_that_is_not_finite_is_reported_once(client):
    def f(m, y):
        return np.sum(np.sqrt(y - m))

    data = da.from_array(np.array([5.0, 6, 2, 7, 2, 8]), chunks=(2,))
    fit, line = objective(f, 0.0, data, client=client), f.__code__.co_firstlineno + 1
    with pytest.warns(RuntimeWarning, match=rf"x = \[2\.\]\. \S*test_dask\.py:{line}, in shard 1,") as caught:
        assert_array_equal([fit.jac([2.0]), fit.jac([2.0])], -np.inf)
    assert [warning.filename for warning in caught] == [__file__]
    fit = objective(f, 1.0, data, penalty=lambda m: np.sqrt(m))
    with pytest.warns(RuntimeWarning, match="in the penalty"):
        fit.hessp([0.0], [1.0])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"shards": A}, "must be a Dask array"),
        ({"shards": []}, "list of nothing"),
        ({"shards": (arrays()[0], B)}, "tuple of Array and ndarray"),
        ({"shards": (arrays()[0], arrays()[1][1:])}, "110, 109 rows"),
        ({"shards": arrays()[1].sum()}, "no axis"),
        ({"shards": arrays()[1][:0]}, "Every shard is empty"),
        ({"args": arrays()[1]}, "move it to shards"),
        ({"args": threading.Lock()}, "pickled"),
        ({"penalty": 0.1}, "penalty must be a function"),
        ({"client": "local"}, "distributed.Client"),
    ],
)
def test_bad_input(options, message):
    with pytest.raises(di.InputError, match=message):
        objective(squares, W, **{"shards": arrays(), **options})


def test_without_dask_the_import_gives_the_install_command():
    code = "import sys; sys.modules['dask'] = None; import diffiface.dask"
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert "pip install 'dask[array,distributed]'" in done.stderr.splitlines()[-1]


def test_the_example(client):
    example = runpy.run_path(str(Path(__file__).parents[1] / "examples" / "sharded_regression.py"))
    estimates, errors = (di.ravel(found)[0] for found in example["fit"](client))
    features, outcomes = map(np.concatenate, zip(*map(example["load"], range(example["SHARDS"]))))
    design, prior = np.c_[np.ones(len(features)), features], np.diag([0.0, 1, 1, 1])
    chance = 1 / (1 + np.exp(-design @ estimates))
    assert_allclose(design.T @ (chance - outcomes) + prior @ estimates, 0, atol=1e-2)
    information = design.T * (chance * (1 - chance)) @ design + prior
    assert_allclose(errors, np.sqrt(np.diag(np.linalg.inv(information))))
    assert np.all(abs(estimates - di.ravel(example["TRUTH"])[0]) < 4 * errors)


def test_a_worker_is_killed_in_mid_fit(client, tmp_path):
    """One death serves for every kind of shard, since a new worker takes seconds to start."""
    victim, other = workers(client)
    pid, armed = client.run(os.getpid)[victim], tmp_path / "armed"

    def mortal(y):
        if os.getpid() == pid and armed.exists():
            psutil.Process().kill()
        return y

    step = di.differentiate_with(mortal, "finite")
    pieces = [piece(k) for k in range(11)]
    computed = objective(lambda w, a, b: squares(w, a, b) + 0 * step(w[0]), np.zeros(3), spread(client))
    chunked = objective(squares, W, arrays(10), client=client)
    replicated = objective(squares, W, client.scatter(pieces, broadcast=True, hash=False))
    halves = client.scatter(pieces[:5], workers=[victim], hash=False)
    halves += client.scatter(pieces[5:], workers=[other], hash=False)
    scattered = objective(squares, W, halves)
    paired = objective(squares, W, [tuple(client.scatter(list(pieces[0]), workers=[victim], hash=False))])
    before = [fit.fun_and_jac(P) for fit in (computed, chunked, replicated)]

    def run(callback):
        return scipy.optimize.minimize(computed.fun_and_jac, computed.x0, jac=True, callback=callback)

    undisturbed, disturbed = run(None), run(lambda x: armed.touch())
    assert victim not in client.nthreads()
    assert (disturbed.x.tobytes(), disturbed.nfev) == (undisturbed.x.tobytes(), undisturbed.nfev)
    assert_allclose(disturbed.x, np.linalg.lstsq(A, B)[0], atol=1e-6)
    for fit, (y, gradient) in zip((computed, chunked, replicated), before):
        assert_array_equal(np.r_[fit.fun_and_jac(P)], np.r_[y, gradient])
    for lost in scattered, scattered, paired:
        with pytest.raises(LostShardError, match="replicas"):
            lost.fun(P)
    with pytest.raises(LostShardError):
        objective(squares, W, halves)
