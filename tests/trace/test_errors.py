"""Never a plausible wrong number: bad input and lost derivatives raise, and name the cause."""

import copy
import functools
import itertools
import math
import pickle
import queue
from dataclasses import dataclass

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import optimize, special

import diffiface as di
from checker import central_differences

A, B = np.array([0.5, 1.0, 2.0]), np.array([1.5, 0.25, 0.75])


def squares(x):
    return np.sum(x**2)


def misfit(x):
    return optimize.nnls(np.eye(3), -np.abs(x))[1]


def radiation(x):
    return np.sum(special.struve(1, x))


def test_every_error_is_a_diffiface_error():
    for kind in di.InputError, di.PrepMismatchError, di.UntraceableError, di.BackendError:
        assert issubclass(kind, di.DiffifaceError)


@pytest.mark.parametrize(
    ("f", "message"),
    [
        (lambda x: x, r"shape \(3,\).*np.sum"),
        (lambda x: x[:1], r"shape \(1,\)"),
        (lambda x: None, "None"),
        (lambda x: "text", "str"),
        (lambda x: 1j, "complex"),
        (lambda x: (x[0], x), "has_aux=True"),
    ],
)
def test_a_result_that_is_no_scalar(backend, f, message):
    for operator in di.prepare, di.gradient:
        with pytest.raises(di.InputError, match=message):
            operator(f, A, backend=backend)


def test_has_aux_needs_a_pair():
    with pytest.raises(di.InputError, match="pair"):
        di.prepare(lambda x: x[:2], A, has_aux=True)


class Opaque:
    def __init__(self):
        self.weights = [np.ones(2)]


@dataclass
class Derived:
    scale: float

    def __post_init__(self):
        self.variance = self.scale**2


@pytest.mark.parametrize(
    ("x", "message"),
    [
        *[(x, "nothing to differentiate") for x in (None, "text", True, [], {"n": 3}, np.array([True]))],
        (A.astype(np.float16), "float16"),
        ((A, Opaque()), r"x\[1\].*Opaque"),
        (A.astype(object), "objects"),
        (np.ma.masked_less(A, 1), "MaskedArray"),
        (Derived(2.0), "variance"),
    ],
)
def test_an_x_that_cannot_be_differentiated(x, message):
    with pytest.raises(di.InputError, match=message):
        di.prepare(lambda x: 0.0, x)


def test_an_x_that_contains_itself():
    x = [A]
    x.append(x)
    with pytest.raises(di.InputError, match="contains itself"):
        di.gradient(lambda x: 0.0, x)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"backend": "tap"}, "'tap'.*'tape'"),
        ({"backend": 3}, "name"),
        ({"ops": "gradients"}, "'gradient'"),
        ({"ops": []}, "one or more"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(di.DiffifaceError, match=message):
        di.prepare(squares, A, **options)


def test_misuse_of_the_interface():
    with pytest.raises(di.BackendError, match=r"'compiled'.*compile"):
        di.backend("tape", compiled=False)
    with pytest.raises(di.InputError, match="function"):
        di.gradient(A, squares)
    with pytest.raises(di.InputError, match=r"ops=.*gradient"):
        di.prepare(squares, A, ops="value").gradient(A)
    with pytest.raises(di.InputError, match="prepare"):
        di.gradient(di.prepare(squares, A), A, backend="finite")


@pytest.mark.parametrize("args", [(), (A, A), (A[:2],), (A.astype(int),), (None,), (2.0,), ([A],)])
def test_args_of_another_form(args):
    with pytest.raises(di.PrepMismatchError, match="args"):
        di.prepare(lambda x, t: x @ t, A, A).gradient(A, *args)


@pytest.mark.parametrize(
    "out", [np.zeros(4), np.zeros((1, 3)), np.zeros(3, "f"), np.broadcast_to(0.0, 3), [0.0] * 3, 0.0]
)
def test_an_out_that_cannot_take_the_gradient(out):
    with pytest.raises(di.InputError, match="out"):
        di.prepare(squares, A).gradient(A, out=out)


@pytest.mark.parametrize(("f", "cause"), [(misfit, "scipy.optimize.nnls"), (radiation, "struve")])
def test_a_refusal_names_the_line_the_cause_and_a_remedy(backend, f, cause):
    for operator in di.prepare, di.gradient:
        with pytest.raises(di.UntraceableError) as caught:
            operator(f, A, backend=backend)
        for part in f"test_errors.py:{f.__code__.co_firstlineno + 1} ", cause, "finite":
            assert part in str(caught.value)


def test_the_remedy_works():
    assert_allclose(di.gradient(misfit, B, backend="finite"), B / np.linalg.norm(B), atol=1e-6)


@pytest.mark.parametrize("kind", [Exception, BaseException])
@pytest.mark.parametrize("then", [lambda x: 0.0, squares, lambda x: 1 / 0])
def test_a_refusal_that_the_function_catches_is_still_raised(kind, then):
    def f(x):
        try:
            return misfit(x)
        except kind:
            return then(x)

    with pytest.raises(di.UntraceableError):
        di.gradient(f, A)


def test_a_refusal_on_a_later_path():
    prep = di.prepare(lambda x: squares(x) if x[0] < 1 else radiation(x), A)
    with pytest.raises(di.UntraceableError, match="struve"):
        prep.gradient(B)
    assert_array_equal(prep.gradient(A), 2 * A)


@pytest.mark.parametrize(
    "f",
    [
        lambda x: x[3],
        lambda x: x[1.0],
        lambda x: x[0, 0],
        lambda x: x + np.ones(2),
        lambda x: x @ np.ones(2),
        lambda x: x.reshape(2, 2),
        lambda x: x.sum(axis=1),
        lambda x: np.mean(x, axis=1),
        lambda x: np.linalg.norm(x, "fro"),
        lambda x: np.linalg.outer(x[None], x),
        lambda x: np.split(x, 2),
        lambda x: np.flip(x, 1),
        lambda x: np.take(x, 0, axis=1),
        lambda x: np.max(x[:0]),
        lambda x: np.sum(x, axes=0),
        lambda x: 1 if x else 0,
        lambda x: len(x[0]),
        lambda x: x.no_such_attribute,
        lambda x: {}["key"],
    ],
)
def test_the_exceptions_of_a_plain_call_pass_through(f):
    with pytest.raises(Exception) as plain:
        f(A)
    with pytest.raises(type(plain.value)) as traced:
        di.gradient(f, A)
    assert not isinstance(traced.value, di.DiffifaceError)


def test_a_kept_tracer_cannot_be_used_later():
    def kept():
        hidden = queue.SimpleQueue()  # a list would get the plain value afterwards
        di.gradient(lambda x: hidden.put(x[0] * 2) or squares(x), A)
        return hidden.get()

    for use in float, np.asarray, np.sin, bool, lambda old: old + 1:
        with pytest.raises(di.UntraceableError, match="kept"):
            use(kept())
    for use in lambda old, x: x * old, lambda old, x: old * x, lambda old, x: old:
        with pytest.raises(di.UntraceableError, match="kept"):
            di.gradient(functools.partial(use, kept()), 1.0)


def test_a_function_that_draws_random_numbers_or_keeps_state_is_not_prepared(backend):
    rng, counter = np.random.default_rng(0), itertools.count(1)
    for f in [
        lambda x: x @ rng.normal(size=3),
        lambda x: squares(x) + 1e-6 * rng.random(),
        lambda x: squares(x) * next(counter),
    ]:
        with pytest.raises(di.UntraceableError, match="random numbers or keeps state"):
            di.prepare(f, A, backend=backend)


def test_a_draw_is_not_frozen_where_the_value_hides_it():
    rng = np.random.default_rng(0)
    with pytest.warns(UserWarning, match="draws from rng"):
        prep = di.prepare(lambda x: x @ rng.normal(size=3), np.zeros(3))
    assert len({prep.gradient(np.zeros(3))[0] for _ in range(4)}) == 4


def test_state_that_shows_only_in_aux_is_not_frozen():
    counter = itertools.count()
    with pytest.raises(di.UntraceableError, match="random numbers or keeps state"):
        di.prepare(lambda x: (squares(x), {"calls": next(counter)}), A, has_aux=True)


def test_a_function_that_seeds_itself_is_fine():
    prep = di.prepare(lambda x: x @ np.random.default_rng(0).normal(size=3), A)
    assert_array_equal(prep.gradient(B), np.random.default_rng(0).normal(size=3))


def fills_a_buffer(x):
    y = np.zeros(3)
    y[0], y[1:] = x[0] ** 2, x[1:] * x[0]
    return y


def assigns(x):
    x[0] = x[1] ** 2
    return x


def adds_through_a_view(x):
    y = 2 * x
    view = y[1:]
    view *= x[0]
    return y


def adds_to_an_alias(x):
    y = alias = x * x
    alias += x
    return y


def writes(write):
    """The plain buffer after `write(buffer, x)`, and a traced one after the same."""

    def plain(x):
        write(y := np.ones(3), x)
        return y

    def traced(x):
        write(y := x * x, x)
        return y

    return plain, traced


def reuses_a_constant(x):
    buffer = np.ones(3)
    view = np.broadcast_arrays(x, buffer)[1]
    buffer[0] = 5
    return x * view


ESCAPES = [
    fills_a_buffer,
    assigns,
    adds_through_a_view,
    adds_to_an_alias,
    reuses_a_constant,
    *writes(lambda y, x: np.sin(x, out=y)),
    *writes(lambda y, x: np.cumsum(x, out=y)),
    *writes(lambda y, x: np.cumsum(x, 0, None, y)),
    *writes(lambda y, x: np.clip(x, 0, 1, y)),
    *writes(lambda y, x: np.add.at(y, [0, 0, 1], x)),
    *writes(lambda y, x: np.copyto(y, x)),
    *writes(lambda y, x: y.fill(x[0])),
    *writes(lambda y, x: y.sort()),
    lambda x: float(x[0]) * x,
    lambda x: np.float64(x[0]) * x,
    lambda x: x[0].item() * x,
    lambda x: x * x.tolist(),
    lambda x: x * list(x.flat),
    lambda x: math.exp(x[0]) * x,
    lambda x: math.fsum(x) * math.prod(x),
    lambda x: np.asarray(x) * x,
    lambda x: np.array([x[0], x[1] ** 2, 1.0]) * x,
    lambda x: np.array([x[0], x[1]], dtype=object).sum() * x,
    lambda x: np.sum([x[0], x[1]]) * np.exp([x[0], 1, x[2]]),
    lambda x: np.full(3, x[0]) * np.full_like(x, x[1]),
    lambda x: np.fromiter(x, float) * x,
    lambda x: np.frombuffer(x.tobytes()) * x,
    lambda x: np.linspace(x[0], x[1], 3),
    lambda x: np.eye(3).dot(x) * x,
    lambda x: np.vectorize(lambda v: v**2)(x),
    lambda x: np.interp(x, [0, 3], [1, 7]),
    lambda x: np.sum(x, where=[True, False, True]) + np.max(x, initial=9),
    lambda x: np.mean(x, where=[True, False, True]),
    lambda x: np.take(x, [0, 7], mode="clip"),
    lambda x: np.exp(1j * x).real,
    lambda x: (complex(x[0]) ** 2).real * x,
    lambda x: x * np.ma.masked_less(A, 1),
    lambda x: special.erf(x),
    lambda x: copy.deepcopy(x) * copy.copy(x),
    lambda x: pickle.loads(pickle.dumps(x)) * x,
    lambda x: functools.cache(np.sin)(x[0]),
    lambda x: di.gradient(lambda y: y * y * x[0], 1.0),
    lambda x: di.gradient(squares, x) * x,
]


@pytest.mark.parametrize("step", ESCAPES, ids=lambda step: f"line{step.__code__.co_firstlineno}")
def test_an_escape_is_followed_or_refused(step):
    def f(x):
        y = step(x)
        return np.sum(y * np.arange(1, 1 + np.size(y)))

    expected = central_differences(f, B)[0]
    for gradient in lambda x: di.gradient(f, x), lambda x: di.prepare(f, A).gradient(x):
        x = B.copy()
        try:
            assert_allclose(gradient(x), expected, atol=1e-8)
        except di.DiffifaceError as error:
            assert str(error)
        assert_array_equal(x, B)


@pytest.mark.parametrize(
    "write",
    [
        lambda t: t.__setitem__(0, 9),
        lambda t: t.__imul__(2),
        lambda t: t.sort(),
        lambda t: np.asarray(t).fill(3),
        lambda t: np.put(t, 0, 9),
        lambda t: np.cumsum(t, out=t),
    ],
)
def test_a_write_into_args_is_followed_or_refused_and_never_reaches_the_caller(write):
    def f(x, t):
        write(t)
        return x @ t

    write(expected := B.copy())
    t = B.copy()
    try:
        assert_array_equal(di.prepare(f, A, t).gradient(A, t), expected)
    except di.UntraceableError as error:
        assert "test_errors.py" in str(error)
    assert_array_equal(t, B)
