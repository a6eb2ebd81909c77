"""Slopes in the style of real numerical code are right, or else loud, and the innocent ones are quiet."""

import itertools

import numpy as np
import pytest
from numpy.testing import assert_allclose

import diffiface as di
from checker import make_backend
from slope_cases import INNOCENT, TREACHEROUS

#: In these x reaches the result through a search, so that no path has the slope.
LOUD = {
    "neighbours_at_a_given_perplexity",
    "voltage_of_peak_power",
    "sunrise_by_ever_finer_grids",
    "curve_that_leaves_a_circle",
}
CASES = TREACHEROUS | INNOCENT
#: Every case is met in each way on the tape, and at a later call on one of the other backends in turn.
_OTHERS = itertools.cycle(["jax", "torch", "autograd", "uncompiled"])
RUNS = [
    (name, *how)
    for name in CASES
    for how in [("tape", "first"), ("tape", "later"), ("tape", "once"), (next(_OTHERS), "later")]
]


def derivative(case, backend, when):
    if when == "once":
        return getattr(di, case.op)(case.f, case.x, *case.args, backend=backend)
    start = case.x if when == "first" else case.elsewhere
    prep = di.prepare(case.f, start, *case.args, ops=case.op, backend=backend)
    return getattr(prep, case.op)(case.x, *case.args)


@pytest.mark.parametrize(("name", "label", "when"), RUNS)
def test_case(name, label, when):
    case, backend = CASES[name](), make_backend(label)
    if name in LOUD:
        with pytest.warns(di.DerivativeWarning, match=r"slope_cases\.py:\d+ .*custom_rule") as caught:
            derivative(case, backend, when)
        assert len(caught) == 1
    else:
        room = case.rtol * (np.max(np.abs(case.expected)) or 1)
        assert_allclose(derivative(case, backend, when), case.expected, rtol=0, atol=room)
