"""The examples run as scripts, and their numbers agree with other methods."""

import runpy
from pathlib import Path

import numpy as np
from numpy.testing import assert_allclose
from scipy import integrate, optimize

import diffiface as di


def run(name):
    return runpy.run_path(str(Path(__file__).parent.parent / "examples" / name), run_name="__main__")


def test_maximum_likelihood_agrees_with_the_normal_equations():
    example = run("maximum_likelihood.py")
    features, observed = example["simulate"]()
    design, n = np.column_stack([np.ones(len(observed)), features]), len(observed)
    coefficients, (squares,), *_ = np.linalg.lstsq(design, observed)
    variances = [*np.diag(np.linalg.inv(design.T @ design)) * squares / n, 1 / (2 * n)]
    assert_allclose(di.ravel(example["best"])[0], [*coefficients, np.log(squares / n) / 2], atol=1e-6)
    assert_allclose(di.ravel(example["errors"])[0], np.sqrt(variances), rtol=1e-6)


def test_the_ode_fit_agrees_with_scipy_alone(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    example = run("fit_ode.py")

    def model(times, *p):
        def slope(t, y):
            return y * [p[0] - p[1] * y[1], p[2] * y[0] - p[3]]

        path = integrate.odeint(slope, p[4:], [0, *times], tfirst=True, rtol=1e-11, atol=1e-11)
        return np.log(path[1:].T).ravel()

    truth, found, errors = (
        np.append(example[name]["rates"], example[name]["populations"])
        for name in ("TRUTH", "best", "errors")
    )
    data = example["TIMES"], np.log(example["counts"]).ravel()
    expected, covariance = optimize.curve_fit(model, *data, truth, epsfcn=1e-11)
    assert_allclose(found, expected, rtol=1e-4)
    assert_allclose(errors, np.sqrt(np.diag(covariance)), rtol=1e-3)
    assert np.all(np.abs(found - truth) < 3 * errors)
    assert (tmp_path / "fit_ode.png").read_bytes().startswith(b"\x89PNG")


def test_the_control_agrees_with_pontryagins_principle():
    example = run("sparse_constrained.py")
    path, t = example["result"].x, np.linspace(0, 1, example["STEPS"] + 1)
    exact = integrate.solve_bvp(  # for y and u, which is minus the costate
        lambda t, z: [z[1] - z[0] ** 3, z[0] + 3 * z[0] ** 2 * z[1]],
        lambda first, last: [first[0] - 1, last[0]],
        t[::100],
        np.zeros((2, len(t[::100]))),
        tol=1e-8,
    ).sol
    assert_allclose(path["y"], exact(t)[0], atol=1e-6)
    assert_allclose(path["u"], exact((t[1:] + t[:-1]) / 2)[1], atol=1e-6)


def test_nuts_agrees_with_the_posterior_of_the_closed_form():
    example = run("nuts_ode.py")
    hours, samples = example["HOURS"], example["samples"]
    absorption, elimination = np.mgrid[0.8:2.5:200j, 0.15:0.35:200j][..., None]
    curves = np.exp(-elimination * hours) - np.exp(-absorption * hours)
    curves *= example["DOSE"] * absorption / (absorption - elimination)
    weights = np.exp(-0.5 * np.sum((curves - example["measured"]) ** 2, -1) / example["NOISE"] ** 2).ravel()
    grid = np.stack([absorption.ravel(), elimination.ravel()])
    mean, spread = grid @ weights / weights.sum(), np.sqrt(np.diag(np.cov(grid, aweights=weights)))
    assert np.all(abs(samples.mean(0) - mean) < 0.15 * spread)
    assert_allclose(samples.std(0), spread, rtol=0.15)
    # With a wrong gradient NUTS would still find the posterior, but only in many tiny steps.
    assert example["sampler"].last_state.adapt_state.step_size > 0.3


def test_the_network_learns_the_speed_of_the_closed_form():
    example = run("train_through_simulator.py")
    friction, drag, targets = example["FRICTION"], example["DRAG"], example["targets"].numpy()
    assert_allclose(example["speeds"], np.sqrt(friction / drag * np.expm1(2 * drag * targets)), rtol=0.02)
