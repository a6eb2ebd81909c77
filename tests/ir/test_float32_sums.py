"""Long float32 sums keep their digits along every axis, in values and in derivatives."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import diffiface as di

N = 150_000
#: Equal terms make the rounding errors of a running total add up, here to about 1e-3.
DATA, LABELS, P = np.full((N, 3), 0.3, np.float32), np.arange(N) % 3, np.full(3, 2, np.float32)
TERM = np.float64(DATA[0, 0]) + 2

#: For each function, its value, and each entry of its gradient.
CASES = {
    "column": (lambda p, d, k: np.sum((d + p) ** 2), 3 * N * TERM**2, 2 * N * TERM),
    "row of a transpose": (lambda p, d, k: np.sum((d.T + p[:, None]) ** 2), 3 * N * TERM**2, 2 * N * TERM),
    "outer axes": (
        lambda p, d, k: np.sum((d.reshape(500, -1, 3).transpose(0, 2, 1) + p[:, None]) ** 2),
        3 * N * TERM**2,
        2 * N * TERM,
    ),
    "rows of a copy": (lambda p, d, k: np.sum((d + p).T.copy(), axis=1).sum(), 3 * N * TERM, N),
    "norm": (lambda p, d, k: np.linalg.norm((d + p).T.copy(), axis=1).sum(), 3 * N**0.5 * TERM, N**0.5),
    "ties": (lambda p, d, k: np.max(d + p, axis=0).sum(), 3 * TERM, 1),
    "index": (lambda p, d, k: np.sum((p[k] + d[:, 0]) ** 2), N * TERM**2, 2 * N / 3 * TERM),
    "tile": (lambda p, d, k: np.sum((np.tile(p, N // 3) + d[:, 0]) ** 2), N * TERM**2, 2 * N / 3 * TERM),
}


@pytest.mark.parametrize("case", CASES)
def test_sums(backend, case):
    f, value, slope = CASES[case]
    y, g = di.prepare(f, P + 1, DATA, LABELS, backend=backend).value_and_gradient(P, DATA, LABELS)
    assert y.dtype == g.dtype == np.float32
    assert_allclose([y, *g], [value, *[slope] * 3], rtol=2e-5)


@pytest.mark.parametrize("case", CASES)
def test_sums_over_captured_data_and_in_a_one_off_call(case):
    f, _, slope = CASES[case]
    for g in di.prepare(lambda p: f(p, DATA, LABELS), P + 1).gradient(P), di.gradient(f, P, DATA, LABELS):
        assert_allclose(g, slope, rtol=2e-6)


@pytest.mark.parametrize("compile", [True, False])
def test_the_sum_inside_a_product(compile):
    prep = di.prepare(
        lambda p, d: np.sum((d @ p) ** 2), P + 1, DATA, backend=di.backend("tape", compile=compile)
    )
    assert_allclose(prep.gradient(P, DATA), 2 * N * 6 * (TERM - 2) ** 2, rtol=5e-5)
