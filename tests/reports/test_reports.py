"""`explain`, `profile` and `backend="fastest"`."""

import inspect
import re
import time
import warnings

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special

import diffiface as di
import diffiface_tape
from agreement import guarded, line_of
from diffiface.runtime import fastest, registry

T = np.linspace(0, 1, 150)
X = np.array([1.0, 2.0, 3.0])


def model(p, t):
    if guarded(p[0] < 0):
        return 1e10
    if p[1] < 0:  # merged
        return 1e10
    u, path, misfit = 1.0, [], 0.0
    for _ in t:  # loop
        u = u + 0.01 * np.sin(p[1] * u)  # recurrence
        path.append(u)
    for k in range(len(t)):
        misfit += (path[k] - t[k]) ** 2
    kernel = np.exp(-((t[:, None] - t) ** 2) * p[2]) + np.eye(len(t))  # elementwise
    return misfit + t @ np.linalg.solve(kernel, t)  # lapack


def line(comment):
    lines, first = inspect.getsourcelines(model)
    return first + next(k for k, text in enumerate(lines) if text.endswith(f"# {comment}\n"))


def section(text, title):
    return next(part for part in text.split("\n\n") if part.startswith(title))


def test_explain_names_loops_guards_and_calls_by_line():
    text = di.prepare(model, X, T).explain()
    assert repr(text) == str(text)
    assert re.search(rf":{line('loop')} +for _ in t.* recorded once, for 150 iter", section(text, "Loops"))
    assert re.search(rf":{line('merged')} +if p\[1\] < 0", section(text, "Merged branches"))
    assert re.search(r"agreement.py:\d+ +1 check .* needs the value of a traced", section(text, "Guards"))
    assert "= scan(" in section(text, "Program")
    assert len(section(text, "Program").splitlines()) < 80
    steps = section(text, "Steps of gradient")
    assert re.search(rf"NumPy +lu_factor of 150 x 150 +test_reports.py:{line('lapack')}", steps)
    assert re.search(rf"native +kernel over 150 x 150.* test_reports.py:{line('elementwise')}", steps)
    assert re.search(
        rf"native +loop of 150 iterations, backwards +test_reports.py:{line('recurrence')}", steps
    )


def test_explain_follows_the_point_that_was_prepared_or_is_given():
    x = X.copy()
    prep = di.prepare(model, x, T)
    x[0] = -1
    assert "scan" in prep.explain()
    assert "Loops: none" in prep.explain(x, T)
    with pytest.raises(di.PrepMismatchError):
        prep.explain(np.ones(4), T)


def test_explain_shows_what_was_found_in_an_unrolled_loop():
    def stepped(x):
        u, total = x[0], 0.0
        for t in iter(T):
            u = np.sin(u * x[1] + t)
            total += np.cos(x[2] * t)
        return u + total

    loops = section(di.prepare(stepped, X).explain(), "Loops")
    assert re.search(r"u = np.sin.* a loop of \d+ iterations", loops)
    assert re.search(r"total \+=.* array operations", loops)


def test_explain_shows_a_loop_that_was_not_recovered():
    def tangle(x):
        rng, values = np.random.default_rng(0), list(x)
        for _ in range(300):
            a, b = values[-1], values[rng.integers(len(values))]
            values.append([np.hypot, np.maximum, np.arctan2][rng.integers(3)](a, b))
        return values[-1]

    assert "left unrolled" in section(di.prepare(tangle, X).explain(), "Loops")


def test_explain_tells_what_a_library_leaves_to_numpy(backend):
    text = di.prepare(lambda x: np.sum(special.kv(0.3, x)), X, backend=backend).explain()
    assert re.search(r"NumPy +(kv|every operation)", section(text, "Steps of gradient"))


def test_reports_on_code_that_is_not_recorded():
    import torch

    prep = di.prepare(lambda x: torch.sum(x**2), X)
    assert "is torch code" in prep.explain()
    assert "only called" in di.prepare(model, X, T, backend="finite").explain()
    for other in prep, di.prepare(np.sum, X, backend=di.backend("tape", compile=False)):
        with pytest.raises(di.BackendError, match="backend='tape'"):
            other.profile(X)


def test_profile_charges_time_to_the_line_that_takes_it():
    def pause(x):
        time.sleep(0.02)
        return x

    slow = di.custom_rule(pause, vjp=lambda inputs, output, cotangent: (cotangent,))

    def f(x):
        y = np.sin(x)
        z = slow(y) if x[0] > 0 else y
        return np.sum(z * z)

    prep = di.prepare(f, X)
    profile = prep.profile(X)
    first, *others = sorted(profile.steps["gradient"], key=lambda step: -step.seconds)
    assert first.seconds >= 0.015
    assert first.lines == [(__file__, f.__code__.co_firstlineno + 2)]
    assert (__file__, f.__code__.co_firstlineno + 1) in [place for step in others for place in step.lines]
    assert "z = slow(y)" in str(profile)
    assert_allclose(prep.gradient(X), np.sin(2 * X))


def test_profile_covers_every_operator():
    ops = ["gradient", "jvp", "vjp", "hvp", "jacobian", "hessian", "linearize", "hessian_operator"]
    steps = di.prepare(lambda x: np.sum(np.exp(x) * x[::-1]), X, ops=ops).profile(X).steps
    assert list(steps) == ops
    assert all(any(step.lines for step in own) for own in steps.values())


def planted(monkeypatch, **kinds):
    """Only these backends, beside the tape."""
    load = registry._load
    monkeypatch.setattr(registry, "names", lambda: ["tape", *kinds])
    monkeypatch.setattr(registry, "_load", lambda name: kinds.get(name) or load(name))


def variant(own_name, pause=0.0, factor=1.0):
    class Variant(diffiface_tape.Backend):
        name = own_name

        def gradient(self, function):
            run = super().gradient(function)

            def changed(*inputs):
                time.sleep(pause) if pause else None
                gradient, *rest = run(*inputs)
                return gradient * factor, *rest

            return changed

    return Variant


def cubes(x):
    return np.sum(x**3)


def test_fastest_tries_the_real_backends():
    prep = di.prepare(cubes, X, backend=di.backend("fastest", budget=600), ops=["gradient", "hvp"])
    choice = section(prep.explain(), "Choice of backend")
    assert re.search(rf"{prep.backend} .* chosen", choice)
    assert choice.count("us per call") == len(
        {"tape", "jax", "torch", "autograd"} & {*di.available_backends()}
    )
    assert_allclose(prep.hvp(2 * X, X), 12 * X * X)


def test_fastest_keeps_the_quickest_that_is_right(monkeypatch):
    kinds = {
        "tape": variant("tape", 0.03),
        "wrong": variant("wrong", 0, 1.001),
        "good": variant("good", 0.005),
    }
    planted(monkeypatch, **kinds, absent=None)
    prep = di.prepare(cubes, X, backend=di.backend("fastest", budget=600))
    assert prep.backend == "good"
    assert re.search(r"wrong +dropped: its results differ", prep.explain())
    assert re.search(r"absent +dropped: There is no backend", prep.explain())
    assert_allclose(prep.gradient(X), 3 * X**2)


def test_fastest_trusts_plain_calls_over_a_majority(monkeypatch):
    planted(monkeypatch, tape=variant("tape", 0, 2), twin=variant("twin", 0, 2), good=variant("good", 0.005))
    assert di.prepare(cubes, X, backend=di.backend("fastest", budget=600)).backend == "good"


def test_fastest_keeps_to_its_budget():
    prep = di.prepare(cubes, X, backend=di.backend("fastest", budget=1e-6))
    assert prep.backend == "tape"
    assert prep.explain().count("not tried") == 3
    with pytest.raises(di.BackendError, match="positive number of seconds"):
        di.backend("fastest", budget=0)


def slow_to_build(own_name):
    """The time of a prepared call would choose it over a tape that pauses."""

    class SlowToBuild(diffiface_tape.Backend):
        name = own_name

        def gradient(self, function):
            time.sleep(0.02)
            return super().gradient(function)

    return SlowToBuild


@pytest.mark.parametrize(("digits", "chosen"), [(0, "builder"), (6, "tape")])
def test_fastest_counts_the_recordings_that_new_points_keep_needing(digits, chosen, monkeypatch):
    """With no digits there are two paths, whose compilation is paid once."""

    def f(x):
        return cubes(x) * guarded(x[0] * 10**digits % 1000 + 1)

    planted(monkeypatch, tape=variant("tape", 0.003), builder=slow_to_build("builder"))
    monkeypatch.setattr(fastest, "_RECORDINGS", 6)
    prep = di.prepare(f, X, backend=di.backend("fastest", budget=600))
    assert prep.backend == chosen
    assert ("with new recordings" in prep.explain()) == bool(digits)


def test_fastest_leaves_no_mark_of_the_points_that_it_tried(monkeypatch):
    class Model:
        def loss(self, x):
            self.x = x
            if guarded(x[0] != X[0]):
                warnings.warn("The first parameter has moved.", stacklevel=1)
            if guarded(x[1] > 2.05):
                raise ValueError("The second parameter is too large.")
            return np.sum(x[x > 0] ** 3) * guarded(x[2] * 1e6 % 1000 + 1) + np.sqrt(3.1 - x[2])

    planted(monkeypatch, twin=variant("twin"))
    model, start = Model(), X.copy()
    with warnings.catch_warnings(record=True, action="always") as caught:
        prep = di.prepare(model.loss, start, backend=di.backend("fastest", budget=600))
    assert not caught
    assert model.x.tolist() == start.tolist() == X.tolist()
    assert section(prep.explain(), "Choice of backend").count("us per call") == 2
    with pytest.warns(UserWarning, match="recorded again and again"):  # which the trials have not used up
        for k in range(10):
            prep.gradient(X + np.array([0, 0, 1.1e-5 * k]))


@pytest.mark.parametrize("outside", ["raises", "NaN"])
def test_fastest_times_at_x_if_no_other_point_is_valid(outside, monkeypatch):
    def f(x):
        if outside == "raises" and guarded(np.sum(x) > 6 + 1e-6) + guarded(np.sum(x) < 6 - 1e-6):
            raise ValueError("The sum is fixed.")
        return cubes(x) + np.log(1e-12 - (np.sum(x) - 6) ** 2) * (outside == "NaN")

    planted(monkeypatch, tape=variant("tape", 0.02), good=variant("good"))
    assert di.prepare(f, X, backend=di.backend("fastest", budget=600)).backend == "good"


def test_fastest_where_there_is_nothing_to_choose():
    import torch

    assert di.prepare(lambda x: torch.sum(x**2), X, backend="fastest").backend == "torch"
    assert_allclose(di.gradient(cubes, X, backend="fastest"), 3 * X**2)
    with pytest.raises(di.InputError, match="Name the backend"):
        di.differentiate_with(cubes, "fastest")


def test_explain_names_a_special_point_and_what_became_of_it():
    def f(x):
        return abs(x[1]) + (1.0 if x[0] == 0 else np.expm1(x[0]) / x[0])  # here

    def bisected(a):
        low, high = 0.0, 4.0
        for _ in range(50):
            middle = (low + high) / 2
            low, high = (middle, high) if middle**2 < a else (low, middle)  # here
        return middle

    prep = di.prepare(f, np.ones(2))
    assert "Special at this point: none" in prep.explain()
    assert re.search(
        f"is the limit from beside x.*{line_of(f)} takes a path", prep.explain(np.array([0.0, 1]))
    )
    assert re.search(f"has the documented slope.*{line_of(f)} is on a kink", prep.explain(np.array([1.0, 0])))
    with pytest.warns(di.DerivativeWarning):
        prep = di.prepare(bisected, 3.0)
    assert re.search(f"{line_of(bisected)} lets x reach .* the gradient is wrong", prep.explain())
