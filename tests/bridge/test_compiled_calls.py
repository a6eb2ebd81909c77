"""What XLA's calls of the tape's machine code do without Python, and what they leave to it."""

import gc
import subprocess
import sys
import textwrap
import weakref
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.integrate import solve_ivp

import diffiface as di
import optional
from bridged import BATCH, W, X, energy_in, field, field_in, guarded, python_calls
from diffiface.bridge.dispatch import PATHS, Dispatch

jax, jnp = map(optional.library, ["jax", "jax.numpy"])

POINTS = np.random.default_rng(0).uniform(0.5, 2, (300, 3))


@pytest.fixture(autouse=True)
def _double_precision():
    with jax.enable_x64(True):
        yield


def looped(f):
    return jax.jit(lambda xs: jax.lax.map(f, xs))


def newton(x):
    total = 0.0
    for a in x:
        root = 1.0
        while abs(root * root - a) > 1e-13:
            root = (root + a / root) / 2
        total += root
    return total


def decay(p):
    return solve_ivp(lambda t, y: -p[0] * y, (0, p[1]), p[2:], rtol=1e-9, atol=1e-12).y[0, -1]


def gradient_of_decay(p):
    return np.exp(-p[0] * p[1]) * np.array([-p[1] * p[2], -p[0] * p[2], 1])


@pytest.mark.parametrize(
    ("f", "gradient", "signs"),
    [
        (lambda x: np.sum(np.sin(x)), np.cos, 1),
        (guarded, lambda x: (8 if x[0] > 0 else 10) * x, np.resize([1, -1], (300, 1))),
        (newton, lambda x: 0.5 / np.sqrt(x), 1),
        (decay, gradient_of_decay, 1),
    ],
    ids=["straight", "two paths", "a loop that stops by itself", "an ODE"],
)
def test_the_usual_call_in_a_loop_takes_no_python(f, gradient, signs):
    run, points = looped(jax.grad(di.prepare(f, POINTS[0]))), signs * POINTS
    for _ in range(2):
        run(points).block_until_ready()
    with python_calls() as names:
        found = run(points).block_until_ready()
    assert_allclose(found, list(map(gradient, points)), rtol=1e-6)
    assert names.count("begin_run") == 1 and "serve" not in names


def test_steps_that_numpy_computes_are_called_from_the_machine_code():
    matrix = np.random.default_rng(1).normal(size=(40, 40))
    prep = di.prepare(lambda x: np.linalg.slogdet(matrix + x[0] * np.eye(40))[1], X)
    assert "NumPy" in prep.explain()
    expected = [np.trace(np.linalg.inv(matrix + x[0] * np.eye(40))) for x in POINTS[:5]]
    assert_allclose(looped(jax.grad(prep))(POINTS[:5])[:, 0], expected)


def test_a_wrong_slope_is_reported_from_a_compiled_loop():
    def bisection(x):
        low, high = 0.0, 2.0
        for _ in range(50):
            middle = (low + high) / 2
            low, high = (middle, high) if middle * middle < x[0] else (low, middle)
        return low

    with pytest.warns(di.DerivativeWarning):
        looped(jax.grad(di.prepare(bisection, POINTS[0], ops="value")))(POINTS[:5]).block_until_ready()


def test_an_exception_reaches_the_caller_and_the_function_goes_on_working(backend):
    def f(x):
        if x[0] < 0:
            raise ArithmeticError("la densité est négative")
        return x @ x

    run = looped(jax.grad(di.prepare(f, X, backend=backend)))
    with pytest.raises(Exception, match=r"ArithmeticError: la densité est négative\n.*test_compiled_calls"):
        run(BATCH).block_until_ready()
    assert_allclose(run(abs(BATCH)), 2 * abs(BATCH))


def test_an_exception_of_numpy_reaches_the_caller():
    prep = di.prepare(lambda x: np.linalg.cholesky(x * np.eye(40)).sum(), 1.0)
    with pytest.raises(Exception, match="LinAlgError: Matrix is not positive definite"):
        jax.jit(prep)(-1.0).block_until_ready()


def test_a_compiled_function_keeps_the_machine_code_and_nothing_else_does():
    def compiled():
        data = W.copy()
        prep = di.prepare(lambda x: np.sum(data * np.sin(x)), X)
        return jax.jit(jax.grad(prep)).lower(X).compile(), weakref.ref(prep), weakref.ref(data)

    run, prep, data = compiled()
    gc.collect()
    di.prepare(lambda x: np.sum(np.cos(x)), X)  # which frees the machine code that has no owner
    assert prep() is None
    assert_allclose(run(2 * X), W * np.cos(2 * X))
    del run
    gc.collect()
    assert data() is None


def test_each_run_sees_the_captured_data_as_it_is():
    data = W.copy()
    run = looped(jax.grad(di.prepare(lambda x: data @ x**2, X)))
    assert_allclose(run(BATCH), 2 * W * BATCH)
    data[1] = 10
    with pytest.warns(UserWarning, match="data has changed"):
        assert_allclose(run(BATCH), 2 * data * BATCH)
    for data[0] in 5, 6:
        assert_allclose(run(BATCH), 2 * data * BATCH)
    with python_calls() as names:
        run(BATCH).block_until_ready()
    assert "serve" not in names


def test_runs_that_begin_together_all_see_changed_data():
    data = W.copy()
    *_, call = jax.make_jaxpr(di.prepare(lambda x: data @ x, X))(X).eqns
    call.params["derivative"].prepare()
    served = Dispatch.of(call.params["derivative"], [X.dtype])
    assert served.state[PATHS]
    data[0] = 5
    for _ in range(2):
        served.begin_run()
        assert not served.state[PATHS]


@pytest.mark.filterwarnings("ignore:data has changed")
@pytest.mark.parametrize("transform", ["jit", "jacrev"])
def test_captured_data_cannot_change_within_one_computation(transform):
    data = W.copy()
    prep = di.prepare(lambda x: data * x, X, ops="value")

    def both(x):
        first = prep(x)
        data[:] += 1
        return first + prep(x)

    with pytest.raises(di.InputError, match="data has changed between two uses"):
        getattr(jax, transform)(both)(X)


def test_threads_share_a_compiled_function():
    def f(x):
        return np.sum(np.cumsum(np.sin(x[0] * np.arange(5000.0))) ** 2)

    prep = di.prepare(f, X)
    run = looped(jax.grad(prep))

    def gradients(points):
        with jax.enable_x64(True):
            return run(points)

    with ThreadPoolExecutor(4) as pool:
        found = np.concatenate(list(pool.map(gradients, np.split(POINTS, 6))))
    assert_allclose(found, list(map(prep.gradient, POINTS)), rtol=1e-12)


def test_without_a_client_of_its_own_the_usual_one_serves(monkeypatch):
    from diffiface_jax import site

    monkeypatch.delattr("jaxlib.xla_client.make_cpu_client")
    monkeypatch.setattr(site, "_own_device", site._own_device.__wrapped__)
    assert_allclose(jax.jit(jax.grad(di.prepare(np.linalg.norm, X, backend="jax")))(W), W / 14**0.5)


def test_without_the_handler_a_callback_serves_as_on_other_devices(monkeypatch):
    monkeypatch.setattr("diffiface_jax.site.is_registered", lambda: False)

    def derivatives(f):
        return jax.jit(jax.vmap(jax.hessian(lambda x: f(x, W))))

    compiled = derivatives(di.prepare(field, X, W, ops="value"))
    assert "callback" in compiled.lower(BATCH).as_text()
    assert_allclose(compiled(BATCH), derivatives(field_in(jnp))(BATCH))


def run_script(script):
    command = [sys.executable, "-c", textwrap.dedent(script)]
    done = subprocess.run(
        command, capture_output=True, text=True, cwd=Path(__file__).parents[1], timeout=120, check=False
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_a_function_may_compute_with_jax_while_runs_are_queued_and_ctrl_c_stays_an_interrupt():
    script = """
        import signal, jax, jax.numpy as jnp, numpy as np, diffiface as di

        weights = jnp.linspace(1, 2, 100_000)
        for prep in [
            di.prepare(lambda x: np.asarray(weights) @ x**2, np.ones(100_000), backend="jax"),
            di.prepare(lambda x: weights @ x**2 if x[0] > 0 else x.sum(), weights),
        ]:
            gradient, x = jax.jit(jax.grad(prep)), jnp.ones(100_000)
            for _ in range(50):
                x = x - 0.01 * gradient(x)
            print(x[0], x[-1])

        def interrupted(x):
            if x < 0:
                signal.raise_signal(signal.SIGINT)
            return x

        compiled = jax.jit(di.prepare(interrupted, 1.0))
        try:
            for _ in range(3):
                try:
                    compiled(-1.0).block_until_ready()
                except Exception:
                    continue
        except KeyboardInterrupt:
            print(0, 0)
    """
    assert_allclose(
        np.loadtxt(run_script(script).splitlines()), [*[[0.98**50, 0.96**50]] * 2, [0, 0]], rtol=1e-4
    )


def test_several_devices():
    script = """
        import jax, numpy as np, diffiface as di
        from jax.sharding import Mesh, NamedSharding, PartitionSpec
        from bridged import BATCH, W, X, energy

        jax.config.update("jax_num_cpu_devices", 2)
        prep, devices = di.prepare(energy, X, W), jax.devices()
        gradient, rows = jax.grad(lambda x: prep(x, W)), PartitionSpec("chains")
        mesh = Mesh(devices, ("chains",))
        sharded = lambda f: jax.shard_map(jax.vmap(f), mesh=mesh, in_specs=rows, out_specs=rows)
        assert prep(jax.device_put(X, devices[1]), W).devices() == {devices[1]}
        for found in [
            jax.pmap(jax.vmap(gradient))(BATCH.reshape(2, 2, 3)),
            jax.jit(jax.vmap(gradient))(jax.device_put(BATCH, NamedSharding(mesh, rows))),
            jax.jit(sharded(gradient))(BATCH),
            jax.grad(lambda x: sharded(lambda x: prep(x, W))(x).sum())(BATCH),
        ]:
            print(*np.ravel(found))
        jax.jit(jax.vmap(gradient))(np.ones((10**5, 3)))  # and the process ends without waiting
    """
    expected = jax.vmap(jax.grad(energy_in(jnp)), (0, None))(BATCH, W).ravel()
    assert_allclose(np.loadtxt(run_script(script).splitlines()), [expected] * 4, rtol=1e-4)
