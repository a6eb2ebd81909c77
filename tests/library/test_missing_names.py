"""A name that another library drops costs only the feature that needs it, and never gives a wrong result."""

import importlib
import os
import pkgutil
import subprocess
import sys
import textwrap

import pytest

import optional
from diffiface.library import numpy as functions
from diffiface.library import scipy
from diffiface.trace import dispatch

PRELUDE = """
import math, sys, warnings
import numpy as np
from numpy.testing import assert_allclose
warnings.simplefilter("error")
X = np.array([0.3, 0.7, 1.1])
"""
#: Uses NumPy, `math`, a buffer, the compiler and three of SciPy's modules.
EVERYDAY = """
import diffiface as di
from scipy import linalg, special, stats

def f(x):
    y = np.zeros(3)
    y[:] = np.trunc(x + 5) * 0 + math.sin(x[0]) + special.gammaln(x) + stats.norm.logpdf(x)
    return np.sum(linalg.solve(np.eye(3), y) + np.linalg.solve(np.eye(3), x))

expected = special.psi(X) - X + 1 + [3 * math.cos(X[0]), 0, 0]
assert_allclose(di.prepare(f, X + 1).gradient(X), expected)
"""


def run(*parts, **environment):
    script = PRELUDE + "".join(map(textwrap.dedent, parts))
    done = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, env=os.environ | environment
    )
    assert done.returncode == 0, done.stderr


def test_public_names_that_a_release_has_dropped():
    dropped = """
        from scipy import linalg, sparse, special, stats
        from scipy.spatial import distance
        del np.fix, np.nanprod, np.swapaxes, np.linalg.pinv
        del linalg.cho_factor, linalg.expm, sparse.spmatrix, distance.cosine
        del special.erfcx, special.huber, special.polygamma, stats.cauchy, stats.dirichlet
    """
    run(dropped, EVERYDAY, "from diffiface.trace.recording import BROKEN; assert not BROKEN, BROKEN")


def test_every_file_of_the_catalogue_loads():
    for package in functions, scipy:
        for module in pkgutil.iter_modules(package.__path__):
            importlib.import_module(f"{package.__name__}.{module.name}")
    assert not dispatch.BROKEN


def test_a_file_of_the_catalogue_that_fails_costs_only_its_functions():
    refusal = """
        try:
            di.gradient(lambda x: np.interp(x[0], [0, 9], [0, 1]), X)
        except di.UntraceableError as error:
            assert "failed to load: diffiface.library.numpy.sampled" in str(error), error
        else:
            raise AssertionError("not refused")
    """
    run("sys.modules['diffiface.library.numpy.sampled'] = None\n", EVERYDAY, refusal)


@pytest.mark.parametrize("array_api", ["", "1"])
def test_without_the_private_ufuncs_of_scipy(array_api):
    removal = """
        from scipy import linalg, special, stats
        import diffiface as di
        sys.modules.pop("scipy.special._ufuncs")
        del special._ufuncs
    """
    wrapped = """
        assert_allclose(di.prepare(lambda x: x @ x, X + 1).gradient(X), 2 * X)
        for f, slope in (lambda q: special.zeta(2, q), -2 * special.zeta(3)), (special.psi, special.zeta(2)):
            try:
                assert_allclose(di.prepare(f, 2.0).gradient(1.0), slope)
            except di.UntraceableError:  # only what SciPy wraps in a plain function may be refused
                assert not isinstance(f, np.ufunc)
    """
    run(removal, "" if array_api else EVERYDAY, wrapped, SCIPY_ARRAY_API=array_api)


def test_without_the_private_module_of_signals():
    run("import signal\nsys.modules['_signal'] = None\n", EVERYDAY)


WATCHED = """
    import diffiface as di
    prep = di.prepare(f, X)
    assert_allclose(prep.gradient(X), 1)
    change()
    with warnings.catch_warnings(record=True, action="always") as caught:
        assert_allclose(prep.gradient(X), [1, 5, 1])
    assert "has changed" in str(caught[0].message)
"""
#: Hides an attribute from diffiface alone, since the library that owns it cannot work without it.
HIDING = """
    def hide(kind, name):
        def lookup(self, key):
            if key == name and sys._getframe(1).f_globals["__name__"].startswith("diffiface"):
                raise AttributeError(name)
            return inherited(self, key)

        inherited, kind.__getattribute__ = kind.__getattribute__, lookup
"""


@pytest.mark.parametrize("column", ["table['w']", "series"])
def test_a_table_is_watched_without_its_private_blocks(column):
    table = f"""
        import pandas as pd
        table, series = pd.DataFrame({{"w": np.ones(3), "name": list("abc")}}), pd.Series(np.ones(3))
        for kind in pd.DataFrame, pd.Series:
            hide(kind, "_mgr")
            kind.__getattr__ = kind.__getattribute__  # which would look for it again
        def f(x):
            return {column}.to_numpy() @ x
        def change():
            table.loc[1, "w"] = series.loc[1] = 5.0
    """
    run(HIDING, table, WATCHED)


def test_torch_without_its_private_names():
    pytest.importorskip("torch")
    tensor = """
        import torch
        from torch.autograd import forward_ad
        hide(torch.Tensor, "_version")
        private = {"_InferenceMode": torch._C, "_exit_dual_level": torch._C, "_current_level": forward_ad}
        for name, module in private.items():
            module.__class__ = type("module", (type(module),), {})
            hide(type(module), name)
        weights = torch.ones(3, dtype=torch.float64)
        def f(x):
            return weights.numpy() @ x
        def change():
            weights[1] = 5
    """
    derivatives = """
        with torch.inference_mode():
            prep = di.prepare(lambda x: np.sum(np.sin(x)), X + 1, backend="torch", ops=["gradient", "jvp"])
            assert_allclose([prep.jvp(X, X), prep.jvp(X, X)], prep.gradient(X) @ X)
        assert_allclose(prep.gradient(X), np.cos(X))

        del torch._C._functorch.is_legacy_batchedtensor
        prep = di.prepare(np.sin, X, ops="value")
        assert_allclose(torch.autograd.functional.jacobian(prep, torch.tensor(X)), np.diag(np.cos(X)))
    """
    run(HIDING, tensor, WATCHED, derivatives)


@pytest.mark.skipif("jax" in optional.ABSENT, reason="jax is not installed")
@pytest.mark.parametrize("names", ["(jax._src.core, 'trace_ctx')", "(jax._src.config, '__dict__')"])
def test_jax_without_its_private_names(names):
    derivatives = f"""
        import jax, jax.numpy as jnp
        module, name = {names}
        module.__class__ = type("module", (type(module),), {{}})
        hide(type(module), name)
        import diffiface as di
        for xp in np, jnp:
            prep = di.prepare(lambda x: xp.sum(xp.sin(x)), X + 1, backend="jax")
            assert_allclose(prep.gradient(X), np.cos(X), rtol=1e-14)
        assert jnp.ones(1).dtype == "float32"
    """
    run(HIDING, derivatives)


def test_a_backend_that_misses_a_name_blames_the_release():
    run("""
        import autograd.core, diffiface as di
        del autograd.core.backward_pass
        try:
            di.backend("autograd")
        except di.BackendError as error:
            assert "installed release of autograd" in str(error), error
        else:
            raise AssertionError("not refused")
        assert_allclose(di.gradient(np.sum, X), 1)
    """)
