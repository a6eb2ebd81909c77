"""A preparation pickles whenever its function does."""

import copy
import multiprocessing
import pickle
import pickletools
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import rosen, rosen_der, rosen_hess

import diffiface as di
from picklable import Well, norm

X, W = np.array([0.5, 1.5, -1.0]), np.array([1.0, 2.0, 3.0])


@pytest.mark.parametrize("name", ["tape", "jax", "torch", "autograd", "finite", "fastest"])
def test_round_trip(name):
    backend = di.backend(name, budget=1e-3) if name == "fastest" else name
    prep = di.prepare(rosen, X + 1, backend=backend, ops=["gradient", "hessian"])
    for again in pickle.loads(pickle.dumps(prep)), copy.deepcopy(prep):
        assert_allclose(again.gradient(X), rosen_der(X), 1e-6)
        assert_allclose(again.hessian(X), rosen_hess(X), atol=1e-3)
        assert again.backend == prep.backend


def test_it_holds_the_function_the_example_and_the_options_alone():
    backend = di.backend("tape", threads=1)
    stored = pickle.dumps(di.prepare(np.dot, X, W, backend=backend))
    names = [arg for _, arg, _ in pickletools.genops(stored) if str(arg).startswith("diffiface")]
    assert names == ["diffiface.prep"] and len(stored) < 1000
    again = pickle.loads(pickle.dumps(pickle.loads(stored)))
    with pytest.raises(di.PrepMismatchError):
        again.gradient(X[:2], W[:2])
    assert_allclose(again.gradient(X, 2 * W), 2 * W)
    assert repr(again._request.backend) == repr(backend)


def test_a_stored_preparation_of_format_1_opens():
    prep = pickle.loads((Path(__file__).parents[1] / "data" / "prep-format-1.pickle").read_bytes())
    assert (prep.backend, prep.sparsity("jacobian").colours) == ("tape", 1)
    assert_allclose(prep.jacobian(X, W).toarray(), np.diag(W))
    assert_allclose(prep.jvp(X[:2], [1, 1], W[:2]), W[:2])


def test_a_newer_format_is_refused():
    prep = di.prepare(np.sum, X)
    with pytest.raises(di.InputError, match="Upgrade diffiface"):
        copy.copy(prep).__setstate__(prep.__getstate__() | {"format": 2})


def test_an_object_that_holds_a_preparation_of_its_own_method():
    well = Well(2.0)
    well.prep = di.prepare(well.energy, X)
    again = pickle.loads(pickle.dumps(well))
    again.depth = 5.0
    assert_allclose(again.prep.gradient(X), 10 * X)


def test_native_code_keeps_its_arrays_and_its_precision():
    import jax
    import torch

    with jax.enable_x64(True):
        wide = jax.numpy.array(X)
    for x in torch.tensor(X, requires_grad=True) * 1, wide:
        found = pickle.loads(pickle.dumps(di.prepare(norm, x))).gradient(x)
        assert type(found) is type(x)
        assert_allclose(np.asarray(found), X / np.linalg.norm(X), 1e-14)


@pytest.mark.parametrize("method", sorted({"fork", "spawn"} & {*multiprocessing.get_all_start_methods()}))
def test_in_another_process(method):
    """From a fresh interpreter, since JAX does not survive a fork."""
    script = f"""if True:
        import multiprocessing, numpy as np, diffiface as di
        prep, points = di.prepare(np.linalg.norm, np.ones(2)), [np.array([3.0, 4.0]), np.array([0.0, 2.0])]
        with multiprocessing.get_context({method!r}).Pool(2) as pool:
            print(np.round(pool.map(prep.gradient, points), 12).tolist())
    """
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, timeout=120)
    assert done.stdout.strip() == "[[0.6, 0.8], [0.0, 1.0]]", done.stderr


def test_stored_functions_open_although_their_modules_have_moved():
    script = """
import pickle, sys
stored = pickle.load(open(sys.argv[1], "rb"))
import diffiface as di
back = stored["unravel"]([5.0, 4, 3, 2, 1])
assert (back["a"], list(back["b"][0]), back["b"][1], dict(back["c"])) == (5, [4, 3], (2, "name"), {"d": 1})
assert stored["prep"].value_and_gradient(3.0) == (3, 0) and stored["fastest"].budget == 2
assert all(function is getattr(di, function.__name__) for function in stored["functions"])
"""
    file = Path(__file__).parents[1] / "data" / "public-objects-format-1.pickle"
    done = subprocess.run([sys.executable, "-c", script, file], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
