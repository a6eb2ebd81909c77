"""Each function of `flow_cases.py` is prepared at one point and compared with plain calls at others."""

import itertools

import numpy as np
import pytest
from numpy.testing import assert_allclose

import diffiface as di
import random_flow
from agreement import counting
from checker import make_backend
from flow_cases import ONCE, RIGHT

#: Every case runs on the tape, and on one of the other backends in turn.
_OTHERS = itertools.cycle(["jax", "torch", "autograd", "uncompiled"])
RUNS = [(f, label) for f in ONCE + RIGHT for label in ("tape", next(_OTHERS))]


@pytest.mark.filterwarnings("ignore:The function is recorded again and again")
@pytest.mark.parametrize(("f", "label"), RUNS, ids=[f"{f.__name__}-{label}" for f, label in RUNS])
def test_case(f, label):
    counted, runs = counting(f)
    prep = di.prepare(counted, np.linspace(0.3, 1.1, 6), backend=make_backend(label))
    rng, judged = np.random.default_rng(1), 0
    for x in rng.uniform(-2, 2, (8 if f in ONCE else 4, 6)):
        y, gradient = prep.value_and_gradient(x)
        assert_allclose(y, f(x.copy()), rtol=1e-9, atol=1e-12)
        judged += random_flow.assert_slope(f, x, gradient, rng)
    assert judged >= 2
    assert len(runs) == 2 or f in RIGHT


@pytest.mark.parametrize("seed", range(40))
def test_random_function(seed):
    covered = random_flow.compare(seed, make_backend(random_flow.backend_for(seed)))
    assert random_flow.FELL_BACK not in covered
