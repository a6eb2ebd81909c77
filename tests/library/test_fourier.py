"""These tests sweep the options of `np.fft`, `scipy.fft` and `scipy.fftpack`."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import fft, fftpack

import diffiface as di
from checker import cplx, ints, make_backend, positive
from directional import check_along_a_line

NORMS = None, "ortho", "forward"


@pytest.mark.parametrize("name", ["fft", "ifft", "rfft", "irfft", "hfft", "ihfft"])
@pytest.mark.parametrize("module", [np.fft, fft], ids=["numpy", "scipy"])
def test_lengths_axes_and_norms(module, name):
    one, several = getattr(module, name), getattr(module, name + "n", None)

    def f(x):
        found = [one(x, n, axis, norm) for n in (None, 1, 2, 5, 6) for axis, norm in zip((0, 1, -1), NORMS)]
        if several:
            found += [several(x, (3, 5), (1, 0), "ortho"), several(x, axes=(0,)), several(x, (-1, 3), (0, 1))]
        return found

    check_along_a_line(f, (3, 4) if name in ("rfft", "ihfft") else cplx((3, 4)))


@pytest.mark.parametrize("kind", [1, 2, 3, 4])
@pytest.mark.parametrize("name", ["dct", "idct", "dst", "idst"])
def test_cosine_and_sine_transforms(name, kind):
    def f(x):
        found = [getattr(fft, name)(x, kind, 5, 0, norm) for norm in NORMS]
        found += [getattr(fft, name)(x, kind, norm=n, orthogonalize=n is None) for n in NORMS[:2]]
        found += [getattr(module, name + "n")(x, kind, (2, 4), (1, 0)) for module in (fft, fftpack)]
        return found, getattr(fftpack, name)(x, kind, norm="ortho"), getattr(fft, name)(x + 1j * x[0], kind)

    check_along_a_line(f, (2, 3))


@pytest.mark.parametrize("n", [1, 2, 5, 6])
def test_the_packed_spectra_of_fftpack(n):
    check_along_a_line(lambda x: (fftpack.rfft(x, n, 0), fftpack.irfft(x, n)), (3, 4))


@pytest.mark.parametrize("n", [2, 7, 8])
def test_pseudo_differential_operators(n):
    def f(x):
        derivatives = [fftpack.diff(x, order, 3.0) for order in (-1, 1, 2, 3)]
        return derivatives, fftpack.hilbert(x), fftpack.shift(x, 0.3), fftpack.cc_diff(x, 1.0, 2.0)

    check_along_a_line(f, (n,))


def test_hankel_transforms_in_their_order():
    check_along_a_line(
        lambda x, mu: (fft.fht(x, 0.1, mu), fft.ifht(x, 0.1, mu, 0.1, 0.2)), (8,), positive(())
    )


def test_shifts_frequencies_and_integer_data():
    def f(z, step, counts):
        shifted = np.fft.fftshift(z), fft.ifftshift(z, 1)
        return shifted, np.fft.fftfreq(5, step), fft.rfftfreq(4, step), z * fft.fft(counts) + fft.dct(counts)

    check_along_a_line(f, cplx((3, 4)), positive(()), ints((4,)))


def test_the_hessian_of_the_total_power_is_that_of_parsevals_theorem():
    hessian = di.hessian(lambda x: np.sum(abs(np.fft.fft(x)) ** 2), np.arange(5.0) ** 2)
    assert_allclose(hessian, 10 * np.eye(5), atol=1e-12)


def test_a_transform_inside_a_loop():
    def f(x):
        for _ in range(40):
            x = np.fft.irfft(np.fft.rfft(x) * np.exp(-0.1j * np.arange(4))) + 0.01 * np.sin(fft.dct(x))
        return x

    check_along_a_line(f, (6,), backend="tape")


def test_an_axis_that_is_given_twice_is_refused():
    with pytest.raises(di.UntraceableError, match="given twice"):
        di.gradient(lambda x: np.fft.fftn(x, axes=(0, 0)).real.sum(), np.ones(3))


@pytest.mark.parametrize("backend", ["tape", "uncompiled", "torch"])
def test_a_large_transform_with_rows_of_a_power_of_two(backend):
    rng = np.random.default_rng(0)
    z, w = rng.normal(size=(2, 2, 130, 256)).view(complex)
    prep = di.prepare(np.fft.fft2, 2 * z, ops="vjp", backend=make_backend(backend))
    value, pulled = prep.value_and_vjp(z, w)
    assert_allclose(value, np.fft.fft2(z), atol=1e-10)
    assert_allclose(pulled, np.fft.ifft2(w, norm="forward"), atol=1e-10)
