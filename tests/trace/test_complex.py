"""Complex values in buffers, views, branches, loops and Python's own numbers."""

import cmath

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import linalg

import diffiface as di
from checker import central_differences

START = np.array([0.3, -0.5, 0.7, 0.2])
POINTS = np.array([0.4, -0.2, 0.6, 0.9]), np.array([-0.8, 0.6, -0.3, 1.7])
FUNCTIONS = []


def example(f):
    FUNCTIONS.append(f)
    return f


@example
def parts_as_targets(x):
    z = np.zeros(4, complex)
    z.real, z.imag[1:] = x, x[:3] ** 2
    z.imag *= 2
    z.real[0] += z.imag[3]
    return z * z


@example
def real_views(x):
    z = np.exp(1j * x)
    pairs, imag = z.view(float), z.imag
    pairs[1::4] = x[:2]
    z[3] *= z[0]
    return np.r_[z, imag, pairs, x.view(complex), (2 * x).view(complex) ** 2]


@example
def one_entry_in_a_branch(x):
    z = x * (1 + 2j)
    for k in range(1, 3):
        if z[k].imag > 1:
            z[k] = z[k].real + 35j
    return z


@example
def a_part_in_a_branch(x):
    z = np.ones(3, complex)
    z[:2] = x[:2] + 1j
    if x[0] > 0:
        z.imag[1] = x[2]
    else:
        z[2] = x[3] * 1j
    return z**2


@example
def a_buffer_in_a_long_loop(x):
    z = np.zeros(60, complex)
    z[0] = x[0] + 1j * x[1]
    for k in range(1, 60):
        z[k] = 0.9 * z[k - 1] * np.exp(1j * x[2]) + 0.1 * x[3]
        if abs(z[k]) > 0.8:
            z[k] = z[k].conjugate() / 2
    return z


@example
def a_state_that_starts_real(x):
    z = 0.0
    for k in range(50):
        z = 0.5 * z * cmath.exp(1j * x[0]) + x[1] / (k + 1)
    return z


@example
def a_while_loop(x):
    z, n = complex(x[0], x[1]), 0
    while abs(z) < 20:
        z, n = z * (1.3 + 1j * x[2]), n + 1
    return z / n


@example
def real_in_one_arm(x):
    root = np.sqrt(x[0]) if x[0] > 0 else 1j * np.sqrt(-x[0])
    return root * (1 + 1j) + np.emath.sqrt(x[1])


@example
def transfer_matrices(x):
    total = np.eye(2, dtype=complex)
    for k in range(30):
        layer = np.empty((2, 2), complex)
        phase = x[k % 4] * (1 + 0.01j)
        layer[0, 0] = layer[1, 1] = np.cos(phase)
        layer[0, 1], layer[1, 0] = 1j * np.sin(phase) / (2 + x[0]), 1j * np.sin(phase) * (2 + x[0])
        total = total @ layer
    return total


@example
def traced_indices(x):
    z = np.exp(1j * x)
    z[np.argmax(x)] = 2j * x[0]
    return np.r_[z, z[np.argmin(x)], z[x > 0.1].sum()]


@example
def python_numbers(x):
    z = complex(float(x[0]), float(x[1]))
    size, angle = cmath.polar(z)
    return np.array([z**2.5, 2**z, z.conjugate() / z, cmath.rect(angle, size), cmath.log(z, 3), sum([z, 1j])])


class Circuit:
    def __init__(self):
        self.admittance = np.zeros((2, 2), complex)

    def solve(self, x):
        self.admittance[:] = 0
        for k, (i, j) in enumerate([(0, 0), (0, 1), (1, 1), (1, 0)]):
            self.admittance[i, j] += 2 * (i == j) + 1j * x[k]
        return np.linalg.solve(self.admittance, [1, 1j])


example(Circuit().solve)


@pytest.mark.parametrize("options", [{}, {"compile": False}], ids=str)
@pytest.mark.parametrize("f", FUNCTIONS, ids=lambda f: f.__name__)
def test_against_plain_calls(f, options):
    def loss(x):
        z = np.ravel(f(x))
        return np.sum(np.real(z * np.exp(1j * np.arange(1, 1 + z.size))))

    prep = di.prepare(loss, START, backend=di.backend("tape", **options))
    for x in POINTS * 2:
        value, gradient = prep.value_and_gradient(x)
        assert_allclose(value, loss(x), rtol=1e-11)
        assert_allclose(gradient, central_differences(loss, x)[0], rtol=1e-6, atol=1e-8)


def scaled(u):
    u *= 0.9


def part_scaled(u):
    u.imag *= 0.9


def part_set(u):
    u.real = u.imag


@pytest.mark.parametrize("change", [scaled, part_scaled, part_set])
@pytest.mark.parametrize("is_traced", [True, False])
def test_a_write_in_a_branch_in_a_loop_is_recorded_once(change, is_traced):
    def f(p):
        u = np.exp(1j * p) if is_traced else np.ones(4, complex)
        for _ in range(100):
            u *= 1.02 + 0.1j * p[0]
            if abs(u[1]) > 1.1:
                change(u)
        return abs(u).sum()

    prep = di.prepare(f, START)
    assert "recorded once" in prep.explain() and "unrolled" not in prep.explain()
    assert_allclose(prep.gradient(POINTS[0]), di.gradient(f, POINTS[0], backend="finite"), 1e-5, 1e-6)


def test_eigenvalues_that_always_have_a_complex_dtype_need_one_recording():
    calls = []

    def f(p):
        calls.append(None)
        return sum(linalg.eigvals(np.array([[0, 1], [-gain, -p]])).real.min() for gain in (0.2, 0.5, 1.1))

    prep = di.prepare(f, 1.0)
    calls.clear()
    found = prep.gradient(1.6)
    assert not calls
    assert_allclose(found, (f(1.6 + 1e-6) - f(1.6 - 1e-6)) / 2e-6, rtol=1e-6)


def test_the_imaginary_part_of_a_real_array_is_read_only():
    def f(x):
        (2 * x).imag[0] = 1
        return x.sum()

    with pytest.raises(ValueError, match="read-only"):
        di.gradient(f, START)
