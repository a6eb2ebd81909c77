"""`solve_ivp` and `odeint` inside the function, against closed forms."""

from contextlib import nullcontext

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import linalg, sparse
from scipy.integrate import ODEintWarning, odeint, solve_ivp

import diffiface as di
from diffiface_tape import host
from solved import NEAR, TIGHT, X, assert_close, check, differences

T = np.linspace(0, 2, 6)
METHODS = ["RK45", "RK23", "DOP853", "Radau", "BDF", "LSODA"]


def logistic(t, y, rate, room):
    return rate * y * (1 - y / room)


def grown(t, rate, room, first):
    return room / (1 + (room / first - 1) * np.exp(-rate * t))


@pytest.mark.parametrize("method", METHODS)
def test_every_method_has_the_derivative_in_the_parameters_and_the_start(method):
    def model(x):
        return solve_ivp(logistic, (0, 2), [x[2]], method, T, args=(x[0], x[1]), rtol=1e-8, atol=1e-10).y

    check(model, lambda x: grown(T, *x), tolerance=3e-6)


def test_every_backend(backend):
    def model(x):
        return solve_ivp(logistic, (0, 2), x[2:], t_eval=T, args=(x[0], x[1]), **TIGHT).y

    check(model, lambda x: grown(T, *x), backend)
    want = differences(lambda x: grown(T, *x), X)
    assert_close(di.prepare(model, NEAR, backend=backend, ops="jacobian").jacobian(X), want, 1e-7)


class Culture:
    def __init__(self, x):
        self.rate, self.room, self.work, self.calls = x[0], x[1], np.zeros(1), 0

    def __call__(self, t, y):
        self.calls += 1
        self.work[0] = self.rate * y[0] * (1 - y[0] / self.room)
        return self.work.copy()


def _run(x, span=(0, 2), **options):
    return solve_ivp(lambda t, y: logistic(t, y, x[0], x[1]), span, [x[2]], **TIGHT, **options)


def _dense_in_a_loop(x):
    run = _run(x, dense_output=True)
    return [run.sol(t * x[0])[0] for t in np.linspace(0, 2, 40)]


def _unpacked(x):
    (y,) = _run(x).y
    return y[-1] * y[0]


FORMS = {
    "attributes": (lambda x: odeint(Culture(x), x[2], T, tfirst=True, **TIGHT), lambda x: grown(T, *x)),
    "the last step": (lambda x: _run(x).y[0, -1], lambda x: grown(2, *x)),
    "the last row": (lambda x: _run(x).y.T[-1], lambda x: grown(2, *x)),
    "unpacked rows": (_unpacked, lambda x: grown(2, *x) * x[2]),
    "the span": (lambda x: _run(x, (x[2], 2 * x[1])).y[:, -1], lambda x: grown(2 * x[1] - x[2], *x)),
    "the last time": (lambda x: _run(x, (0, x[1] ** 2)).t[-1], lambda x: x[1] ** 2),
    "backwards": (lambda x: _run(x, (2, 0), t_eval=T[::-1]).y, lambda x: grown(T[::-1] - 2, *x)),
    "output times": (lambda x: _run(x, t_eval=T * x[0]).y, lambda x: grown(T * x[0], *x)),
    "times of odeint": (
        lambda x: odeint(lambda y, t: logistic(t, y, x[0], x[1]), x[2], T * x[1] + x[0], **TIGHT),
        lambda x: grown(T * x[1], *x),
    ),
    "dense output": (
        lambda x: _run(x, dense_output=True).sol([1.5, x[0], 0.1]),
        lambda x: grown(np.array([1.5, x[0], 0.1]), *x),
    ),
    "dense output in a loop": (_dense_in_a_loop, lambda x: grown(np.linspace(0, 2, 40) * x[0], *x)),
    "vectorized": (lambda x: _run(x, t_eval=T, vectorized=True).y, lambda x: grown(T, *x)),
    "a step that depends on x": (lambda x: _run(x, t_eval=T, max_step=x[2] / 9).y, lambda x: grown(T, *x)),
    "a jac": (
        lambda x: _run(x, t_eval=T, method="LSODA", jac=lambda t, y: [x[0] * (1 - 2 * y / x[1])]).y,
        lambda x: grown(T, *x),
    ),
    "an empty span": (lambda x: _run(x, (1, 1)).y[0, -1] * x[0], lambda x: x[2] * x[0]),
    "a function of time": (
        lambda x: solve_ivp(lambda t, y: np.cos(x[0] * t), (x[2], x[1]), [0.0], **TIGHT).y[0, -1],
        lambda x: (np.sin(x[0] * x[1]) - np.sin(x[0] * x[2])) / x[0],
    ),
}


@pytest.mark.parametrize("name", FORMS)
def test_a_form_of_the_call(name):
    check(*FORMS[name])


@pytest.mark.parametrize("method", ["RK45", "RK23", "DOP853", "BDF"])
def test_the_fields_are_those_of_a_plain_call(method):
    def f(x):
        run = solve_ivp(logistic, (0, 9), [x[2]], method, 4 * T, args=(x[0], x[1]))
        assert run.success and run.status == 0 and "reached the end" in run.message
        return run.y.sum(), (run.t, run.y, run.nfev, run.njev, run.nlu)

    (_, got), (_, want) = di.prepare(f, NEAR, has_aux=True).value_and_gradient(X)[0], f(X)
    for a, b in zip(got, want, strict=True):
        assert_allclose(a, b, rtol=1e-11)


@pytest.mark.parametrize("method", METHODS)
def test_a_state_at_rest_has_its_derivative_at_the_default_tolerance(method):
    def swing(y0):
        return solve_ivp(lambda t, y: [y[1], -y[0]], (0, 10), y0, method).y[0, -1]

    assert_allclose(di.prepare(swing, np.ones(2)).gradient(np.zeros(2)), [np.cos(10), np.sin(10)], atol=0.03)


@pytest.mark.parametrize("unit", [1e-9, 1e9])
def test_the_error_of_a_derivative_does_not_depend_on_the_unit_of_its_parameter(unit):
    def swing(push):
        return solve_ivp(lambda t, y: [y[1], push / unit - 1 - y[0]], (0, 10), [0, 0]).y[0, -1]

    assert_allclose(di.prepare(swing, 2 * unit).gradient(unit) * unit, 1 - np.cos(10), rtol=0.01)


def test_a_speed_that_starts_at_zero_has_no_infinite_slope():
    def fall(x):
        def rates(t, v):
            return np.array([0, -x[0]]) - x[1] * v * np.sqrt(v[0] ** 2 + v[1] ** 2)

        return solve_ivp(rates, (0, 1), [0, 0], **TIGHT).y[1, -1]

    check(fall, lambda x: -np.sqrt(x[0] / x[1]) * np.tanh(np.sqrt(x[0] * x[1])), second=False)


def test_a_tank_that_fills_from_empty():
    def level(x):
        return solve_ivp(lambda t, y: x[0] - x[1] * np.sqrt(y), (0, 1), [0.0], **TIGHT).y[0, -1]

    assert_close(di.prepare(level, NEAR).gradient(X), differences(level, X), 1e-6)


def test_chained_doses_are_recorded_once():
    def model(x):
        amount, seen = np.zeros(1), []
        for day in range(40):
            amount = solve_ivp(lambda t, y: -x[0] * y, (day, day + x[1]), amount + x[2], **TIGHT).y[:, -1]
            seen.append(amount[0])
        return seen

    check(model, lambda x: x[2] * np.cumsum(np.exp(-x[0] * x[1]) ** np.arange(1, 41)))
    assert str(di.prepare(lambda x: sum(model(x)), X).explain(X)).count(" = ivp(") == 1


@pytest.mark.parametrize("n", [1, 40])
def test_series_of_many_lengths_share_their_code(n, monkeypatch):
    series = [(1.5 + k, np.linspace(0.1, 2, 3 + k)) for k in range(9)]

    def model(x):
        def rates(t, y, size):
            return -np.mean(x) / size * y

        runs = (
            solve_ivp(rates, (0, 2), [size], t_eval=times, args=(size,), **TIGHT) for size, times in series
        )
        return sum(run.y.sum() for run in runs)

    def exact(x):
        return sum(np.sum(size * np.exp(-np.mean(x) / size * times)) for size, times in series)

    loaded, load = [], host.load
    monkeypatch.setattr(host, "load", lambda *given: loaded.append(None) or load(*given))
    check(model, exact, x=np.full(n, 0.7), near=np.ones(n), second=False)
    assert len(loaded) <= 7


def test_all_steps_can_be_read():
    def area(x):
        run = solve_ivp(logistic, (0, 2), [x[2]], args=(x[0], x[1]), max_step=0.01)
        return np.trapezoid(run.y[0], run.t) + np.interp(1.0, run.t, run.y[0])

    def exact(x):
        return x[1] / x[0] * np.log1p(x[2] / x[1] * np.expm1(2 * x[0])) + grown(1, *x)

    assert_close(di.prepare(area, NEAR).gradient(X), differences(exact, X), 1e-4)


def test_the_number_of_steps_is_never_stale():
    def f(x):
        run = solve_ivp(lambda t, y: [y[1], -x * y[0]], (0, 9), [1, 0])
        return run.y[0, -1] + len(run.t)

    prep = di.prepare(f, 1.0)
    assert_allclose([prep.value(x) for x in (9.0, 1.0, 30.0)], [f(x) for x in (9.0, 1.0, 30.0)])


def test_a_write_into_the_last_state_shows_in_all_steps():
    def f(x):
        run = solve_ivp(lambda t, y: -x * y, (0, 1), [1.0], first_step=1, rtol=1)
        last = run.y[:, -1]
        last[0] = 5 * x
        return run.y.sum()

    assert_allclose(di.prepare(f, 0.1).value_and_gradient(0.2), (2, 5))


# Events


def _thrown(x, **options):
    def ground(t, y):
        return y[0] - x[2]

    ground.terminal, ground.direction = True, -1
    return solve_ivp(
        lambda t, y: [y[1], -x[0]], (0, 20), [1, x[1]], events=[ground, lambda t, y: y[1]], **options
    )


def _landing(x):
    speed = np.sqrt(x[1] ** 2 + 2 * x[0] * (1 - x[2]))
    return (x[1] + speed) / x[0], -speed


@pytest.mark.parametrize("method", ["RK45", "Radau"])
def test_events_have_the_derivatives_of_their_times_and_states(method):
    def model(x):
        run = _thrown(x, method=method, **TIGHT)
        return [run.t_events[0][0], run.y_events[0][0, 1], run.t_events[1][0], run.y_events[1][0][0]]

    check(model, lambda x: [*_landing(x), x[1] / x[0], 1 + x[1] ** 2 / (2 * x[0])])


def test_the_end_of_a_solve_moves_with_its_event():
    check(lambda x: [(run := _thrown(x)).t[-1], run.y[1, -1]], _landing)


def test_another_number_of_events_is_another_path():
    def crossings(w):
        run = solve_ivp(lambda t, y: [y[1], -w * w * y[0]], (0, 5), [1, 0], events=lambda t, y: y[0], **TIGHT)
        return run.t_events[0].sum()

    prep = di.prepare(crossings, 1.0)
    for w, count in (1.1, 2), (2.0, 3), (0.1, 0):
        assert_allclose(prep.gradient(w), -np.pi / 2 * count**2 / w**2, rtol=1e-7)


def test_output_times_end_at_a_terminal_event():
    def model(x):
        return _thrown(x, t_eval=[0, 1, 2, 10, 15]).y[0]

    check(model, lambda x: 1 + x[1] * np.arange(3) - x[0] * np.arange(3) ** 2 / 2)


def test_a_bouncing_ball():
    def model(x):
        def ground(t, y):
            return y[0]

        ground.terminal, ground.direction, t, y = True, -1, 0, [x[1], 0]
        for _ in range(6):
            run = solve_ivp(lambda t, y: [y[1], -x[0]], (t, t + 50), y, events=ground)
            t, y = run.t_events[0][0], [1e-13, -x[2] * run.y_events[0][0][1]]
        return t

    check(model, lambda x: np.sqrt(2 * x[1] / x[0]) * (2 * np.sum(x[2] ** np.arange(6)) - 1), second=False)


# Many parameters

N = 6
MATRIX = np.random.default_rng(0).normal(size=N * N) / 2


@pytest.mark.parametrize("method", ["RK45", "DOP853", "LSODA"])
def test_many_parameters_go_through_an_adjoint(method):
    def model(x):
        w = x.reshape(N, N)
        return solve_ivp(lambda t, y: w @ y, (x[1], 2), x[:N], method, [1, 1.5 + x[2] / 9], **TIGHT).y

    def exact(x):
        return np.transpose([linalg.expm(x.reshape(N, N) * (t - x[1])) @ x[:N] for t in (1, 1.5 + x[2] / 9)])

    check(model, exact, x=MATRIX, near=0.9 * MATRIX)


def test_an_adjoint_has_its_error_controlled_at_rest():
    def model(y0):
        return solve_ivp(lambda t, y: np.r_[y[20:], -y[:20]], (0, 10), y0).y[0, -1]

    got = di.prepare(model, np.ones(40)).gradient(np.zeros(40))
    assert_allclose(got, np.cos(10) * np.eye(40)[0] + np.sin(10) * np.eye(40)[20], atol=0.02)


def test_an_adjoint_can_be_differentiated_in_reverse():
    def inner(w):
        return solve_ivp(lambda t, y: w.reshape(N, N) @ y, (0, 1), np.ones(N), **TIGHT).y[0, -1]

    v = np.cos(np.arange(N * N))
    got = di.gradient(lambda w: di.gradient(inner, w) @ v, MATRIX)
    slope = lambda w: linalg.expm_frechet(w.reshape(N, N), v.reshape(N, N))[1][0].sum()  # noqa: E731
    assert_close(got, differences(slope, MATRIX), 1e-7)


@pytest.mark.parametrize("n_parameters", [1, 60])
@pytest.mark.parametrize("method", ["BDF", "Radau", "LSODA", "odeint"])
def test_a_large_stiff_system(method, n_parameters):
    n = 60
    diffusion = 400 * sparse.diags_array([1.0, -2, 0.8], offsets=[-1, 0, 1], shape=(n, n)).tocsr()
    start = np.sin(np.linspace(0, 3, n))

    def model(x):
        def rates(t, y):
            return diffusion @ y - x * y

        if method == "odeint":
            return odeint(rates, start, [0, 0.1], tfirst=True, ml=1, mu=1)[-1, 40]
        own = {"lband": 1, "uband": 1} if method == "LSODA" else {"jac": diffusion}
        return solve_ivp(rates, (0, 0.1), start, method, rtol=1e-6, atol=1e-9, **own).y[40, -1]

    x = np.linspace(1, 2, n_parameters)
    want = differences(lambda x: (linalg.expm(0.1 * (diffusion - x * np.eye(n))) @ start)[40], x, 0.1)
    assert_allclose(di.prepare(model, 0.9 * x).gradient(x), want, atol=1e-3 * abs(want).max())


# Failures


def test_a_solve_that_fails_says_so_and_has_no_derivative():
    def f(k):
        run = solve_ivp(lambda t, y: k * y**2, (0, 1), [1.0])
        return run.y[0, -1], (run.success, run.status)

    prep = di.prepare(f, 0.5, has_aux=True)
    (_, fields), slope = prep.value_and_gradient(2.0)
    assert fields == (False, -1) and np.isnan(slope)
    assert_allclose(prep.gradient(0.6), 1 / 0.4**2, rtol=0.02)


def test_code_that_checks_for_success_takes_its_other_path():
    def f(k):
        run = solve_ivp(lambda t, y: k * y**2, (0, 1), [1.0], t_eval=[1.0])
        return run.y[0, 0] if run.success else 1e6 * k

    assert di.prepare(f, 0.5).value_and_gradient(2.0) == (2e6, 1e6)


def test_odeint_warns_of_its_failure():
    prep = di.prepare(lambda k: odeint(lambda y, t: k * y**2, 1.0, [0, 0.2, 1])[1, 0], 0.5)
    with pytest.warns(ODEintWarning):
        assert np.isnan(prep.gradient(2.0))


@pytest.mark.parametrize(
    ("options", "text"),
    [
        ({"method": "RK99"}, "must be one of"),
        ({"t_eval": [0, 3]}, "not within"),
        ({"max_step": 0}, "positive"),
    ],
)
def test_a_wrong_call_raises_what_scipy_raises(options, text):
    with pytest.raises(ValueError, match=text):
        di.gradient(lambda x: _run(x, **options).y[0, -1], X)


@pytest.mark.parametrize("times", [lambda x: [0, x[0]], lambda x: [x[0], 1]], ids=["outside", "unsorted"])
def test_times_that_become_wrong_raise_what_scipy_raises(times):
    prep = di.prepare(lambda x: _run(x, t_eval=times(x)).y[0, -1], X)
    with pytest.raises(ValueError, match="t_eval"):
        prep.gradient(np.array([2.5, 1, 1]))


def test_the_steps_stretch_with_their_span():
    def mean(end):
        return solve_ivp(lambda t, y: -y, (0, end), [1], max_step=0.005).y[0].mean()

    assert_allclose(di.gradient(mean, 2.0), (3 * np.exp(-2) - 1) / 4, rtol=1e-2)


@pytest.mark.parametrize("solver", ["solve_ivp", "odeint"])
def test_a_rate_that_writes_into_the_state_to_no_effect(solver):
    def model(x):
        def rate(t, y):
            y[y < 0] = 0
            y[1] = x[1]
            return [y[1] - x[0] * y[0], 0]

        if solver == "odeint":
            return odeint(rate, [0, x[1]], [0, 2], tfirst=True, **TIGHT)[-1, 0]
        return solve_ivp(rate, (0, 2), [0, x[1]], **TIGHT).y[0, -1]

    check(model, lambda x: -x[1] / x[0] * np.expm1(-2 * x[0]))


def test_a_rate_that_resets_the_state_is_refused_once_it_does():
    def f(drive):
        def rate(t, y):
            if y[0] > 1:
                y[0] = 0
            return drive - y

        return solve_ivp(rate, (0, 0.6), [0], max_step=0.01).y[0, -1]

    prep = di.prepare(f, 1.5)
    assert_allclose(prep.gradient(2.0), -np.expm1(-0.6))
    with pytest.raises(di.UntraceableError, match=r"writing into its y.*by an event"):
        prep.gradient(4.5)


@pytest.mark.parametrize("copies", [False, True])
def test_odeint_with_a_rate_that_writes_its_boundary(copies):
    def model(x):
        def rate(u, t):
            u = u.copy() if copies else u
            u[0] = x[1]
            return [0, x[0] * (u[0] - u[1])]

        return odeint(rate, np.zeros(2), [0, 2], **TIGHT)[-1, 1]

    with nullcontext() if copies else pytest.raises(di.UntraceableError, match="Write into a copy of y"):
        check(model, lambda x: -x[1] * np.expm1(-2 * x[0]))
