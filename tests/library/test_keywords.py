"""A spelling or a keyword that NumPy or SciPy accepts means the same on traced values, or is refused.

NumPy computes the value at the recorded point, so each test prepares at one point and compares at another.
"""

import dis
import inspect

import numpy as np
import pytest
from numpy.lib import NumpyVersion
from numpy.lib.stride_tricks import as_strided
from numpy.testing import assert_allclose, assert_array_equal
from scipy import linalg as sl
from scipy import signal
from scipy.spatial import distance

import cases  # noqa: F401 (it imports every library that has definitions)
import diffiface as di
from checker import central_differences
from diffiface.trace import dispatch

FIRST, SECOND = np.random.default_rng(3).uniform(0.5, 3, (2, 3, 3)) + 2 * np.eye(3)
PLACES = np.array([-4, 1, 11])


def since(release):
    return pytest.mark.skipif(NumpyVersion(np.__version__) < release, reason=f"new in NumPy {release}")


def written_through_ravel(y):
    """The write reaches `y` only if `ravel` gives a view, so this shows the layout."""
    y.ravel()[1] = 0
    return y


def put(x, **options):
    y = x * 1
    y.put(**options)
    return y


def scaled(row, out=1, overwrite=1):
    return row * out + overwrite


SAME = {
    "order in lower case": lambda x: [x.ravel("f"), x.flatten("f"), np.reshape(x[:2], (3, 2), order="f")],
    "order as bytes or None": lambda x: [x.ravel(b"F"), x.ravel(None), x[0].ravel("k")],
    "order of astype": lambda x: [written_through_ravel((x * 1).astype(float, "F", copy=c)) for c in (0, 1)],
    "order of a ufunc": lambda x: written_through_ravel(np.exp(x, order="F")),
    "dtype of a comparison": lambda x: [x * np.less(x, 2, dtype=d) for d in (bool, np.bool_, "?")],
    "dtype of a test": lambda x: x * np.signbit(x - 2, dtype=np.bool_),
    "dtype of ldexp": lambda x: np.ldexp(x, 2, dtype=float),
    "unsafe casting": lambda x: [x * np.add(x, x, dtype=d, casting="unsafe") for d in (int, bool)],
    "signature": lambda x: x * np.multiply(x, 1.5, signature="ll->l", casting="unsafe"),
    "dtype of outer": lambda x: x * np.add.outer(x[0], x[1], dtype=int, casting="unsafe"),
    "casting of stack": lambda x: [f([x, x], dtype=int, casting="unsafe") for f in (np.stack, np.hstack)],
    "choices one by one": lambda x: (x > 2).astype(int).choose(x * 2, x**2),
    "names of put": lambda x: put(x, indices=PLACES, values=x[0] ** 2, mode=1),
    "modes of take": lambda x: [np.take(x, PLACES, mode=mode) for mode in (0, 1, b"wrap")],
    "modes of convolve": lambda x: [np.convolve(x.ravel(), x[0], mode) for mode in (0, 1, 2)],
    "side as bytes": lambda x: np.searchsorted(np.arange(5.0), np.rint(x), b"right"),
    "a true endpoint": lambda x: np.linspace(x[0], x[1], 4, endpoint=2, retstep=True),
    "a step that is undefined": lambda x: np.isnan(np.linspace(x[0, 0], x[0, 1], 1, retstep=True)[1]),
    "arange by name": lambda x: np.arange(stop=x[0, 0], step=x[0, 0] / 2.5),
    "bias=None": lambda x: np.cov(x, bias=None),
    "where=True": lambda x: [np.max(x, where=True), np.nanmin(x, where=True)],
    "hypot over any axes": lambda x: [np.hypot.reduce(x - 2, axis) for axis in ((), None)],
    "keywords for a callback": lambda x: [
        np.apply_along_axis(scaled, 0, x, out=2, overwrite=3),
        np.vectorize(scaled)(x, out=2, overwrite=3),
    ],
    "defaults that are spelt out": lambda x: [
        np.linspace(x[0], x[1], 3, device="cpu"),
        distance.euclidean(x[0], x[1], None),
        signal.fftconvolve(x[0], x[1], axes=None),
        sl.eigh(x, type=1, subset_by_value=None)[0],
        sl.pinv(x, return_rank=False),
    ],
    "trans=None": lambda x: sl.solve_triangular(x, x[0], trans=None),
    "trans as text": lambda x: sl.lu_solve(sl.lu_factor(x), x[0], trans="0"),
    "a cutoff that LAPACK replaces": lambda x: sl.lstsq(x[:, :2], x[:, 2], cond=1)[0],
}
NEW = [
    pytest.param(lambda x: np.trim_zeros(np.append(0, x), axis=0), marks=since("2.2.0"), id="trim_zeros"),
    pytest.param(lambda x: np.unique(x, sorted=False), marks=since("2.3.0"), id="unique"),
    pytest.param(lambda x: as_strided(x, (2,), (16,), check_bounds=True), marks=since("2.5.0"), id="strided"),
    pytest.param(
        lambda x: [
            np.sort(x, 0, descending=True),
            np.sort(x, descending=False),
            np.sort(x.astype(int), descending=True),
            x.argsort(descending=True),
            np.argsort(np.where(x > 4, np.nan, np.rint(x)), None, stable=True, descending=True),
        ],
        marks=since("2.5.0"),
        id="descending",
    ),
]


def flattened(f):
    def flat(x):
        found = f(x)
        return np.concatenate(
            [np.ravel(p) * 1.0 for p in (found if type(found) in (list, tuple) else [found])]
        )

    return flat


@pytest.mark.parametrize("f", [*[pytest.param(f, id=name) for name, f in SAME.items()], *NEW])
def test_it_means_the_same(f):
    flat = flattened(f)
    weights = np.cos(np.arange(flat(FIRST).size))

    def total(x):
        return flat(x) @ weights, flat(x)

    prep = di.prepare(total, FIRST, has_aux=True, backend=di.backend("tape", compile=False))
    (_, values), gradient = prep.value_and_gradient(SECOND)
    assert_allclose(values, flat(SECOND), rtol=1e-12)
    assert_allclose(gradient, central_differences(lambda x: total(x)[0], SECOND)[0], atol=1e-6)


REFUSED = {
    "order='k'": lambda x: x.T.ravel("k"),
    "order='a'": lambda x: x.T.reshape(9, order="a"),
    "integer variance": lambda x: np.var(x, dtype=int),
    "integer geomspace": lambda x: np.geomspace(1, x[0], 3, dtype=int),
    "integer arange": lambda x: np.arange(x[0, 0], 20, 1.5, dtype=int),
}


@pytest.mark.parametrize("name", REFUSED)
def test_it_is_refused(name):
    with pytest.raises(di.UntraceableError, match="not supported"):
        di.gradient(lambda x: np.sum(REFUSED[name](x)), FIRST)


@pytest.mark.parametrize(
    "f",
    [
        lambda x: x.astype(int, casting="safe"),
        lambda x: np.add(x, 1, dtype=int),
        lambda x: np.add(x, np.float32(1), casting="no"),
    ],
)
def test_a_cast_that_numpy_forbids_raises(f):
    with pytest.raises(TypeError, match="Cannot cast"):
        di.gradient(lambda x: np.sum(x * f(x)), FIRST)


@since("2.4.0")
def test_a_cast_that_must_keep_the_value_is_checked_at_each_call():
    prep = di.prepare(lambda x: x @ x.astype(int, casting="same_value"), np.ones(2))
    assert_array_equal(prep.gradient(np.array([2.0, 3.0])), [2, 3])
    with pytest.raises(ValueError, match="same_value"):
        prep.gradient(np.array([2.0, 3.5]))


@pytest.mark.filterwarnings("ignore:Degrees of freedom")
def test_nanvar_without_a_degree_of_freedom_is_nan():
    prep = di.prepare(lambda x: np.nanvar(x, ddof=2), np.arange(3.0))
    assert np.isnan(prep.value(np.array([1, np.nan, 2])))


@pytest.mark.parametrize(
    "f",
    [
        lambda x, k: x[np.tril_indices_from(x, k)].sum(),
        lambda x, k: x[np.triu_indices_from(x, k=k)].sum(),
        lambda x, k: x.sum() * np.size(x[:2], k),
    ],
)
def test_an_option_that_arrives_at_run_time_is_not_frozen(f):
    prep = di.prepare(f, FIRST, np.array(0))
    assert_allclose(prep.value(SECOND, np.array(1)), f(SECOND, 1))


#: Parameters that a definition need not read, since they cannot change how the result depends on the rest.
HARMLESS = {
    "subok": "a tracer is of no subclass",
    "like": "a tracer stands for a plain array",
    "writeable": "the result is NumPy's own array",
    "copy": "the result is NumPy's own array",
    "check_bounds": "strides that leave the array are refused",
    "optimize": "it only chooses an algorithm",
    "lwork": "it only sizes a workspace",
    "copyto casting": "NumPy checks it",
    "einsum casting": "NumPy checks it",
    "einsum order": "the result is NumPy's own array",
    "fromiter dtype": "the result is cast to NumPy's dtype",
    "squareform force": "SciPy checks it",
    "real_if_close tol": "there is no imaginary part",
    "sort stable": "equal entries look alike",
    **{f"{name} order": "NumPy checks it" for name in ("sort", "argsort", "partition", "argpartition")},
    **{f"{name} kind": "it chooses an algorithm" for name in ("sort", "partition", "argpartition", "isin")},
    **{f"{name} method": "it chooses an algorithm" for name in ("convolve", "correlate")},
}


def test_definitions_read_their_parameters():
    dispatch.load_definitions()
    unread = set()
    for function, (definition, _) in dispatch.FUNCTIONS.items():
        if not definition.__module__.startswith("diffiface.trace"):
            continue
        for name in unread_parameters(definition):
            if not {name, f"{function.__name__} {name}"} & HARMLESS.keys():
                unread.add(f"{function.__name__} {name}")
    assert not unread, "Use these parameters, remove them so that they are refused, or list them as harmless."


def unread_parameters(function):
    code = function.__code__
    read = set(code.co_cellvars)
    for step in dis.get_instructions(code):
        if "LOAD_FAST" in step.opname:  # since Python 3.13 one instruction may name two variables
            read.update(step.argval if isinstance(step.argval, tuple) else [step.argval])
    return set(inspect.signature(function).parameters) - read
