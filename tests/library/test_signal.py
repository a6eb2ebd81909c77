"""These tests sweep `scipy.signal`, most of which is followed down to a few definitions."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import signal

import diffiface as di
from checker import cplx, ints
from directional import check_along_a_line, near

X = np.random.default_rng(0).normal(size=40)
TIMES, FREQUENCIES = np.linspace(0, 2, 6), np.linspace(0.1, 3, 5)
EDGE, BAND, B, A = near(0.3), near([0.2, 0.5]), near([1, 0.5]), near([1.2, 0.4, 0.3])
SOS = signal.butter(4, 0.3, output="sos")
MODES = "full", "same", "valid"

FOLLOWED = {
    "butter": (lambda c: [signal.butter(3, c, kind) for kind in ("bandpass", "bandstop")], BAND),
    "butter_sos": (lambda c: signal.sosfiltfilt(signal.butter(3, c, output="sos"), X), EDGE),
    "bandstop_sos": (lambda c: signal.sosfreqz(signal.butter(2, c, "bandstop", output="sos"), 5), BAND),
    "cheby": (lambda c, r: (signal.cheby1(3, r, c), signal.cheby2(3, 30 * r, c, "high")), EDGE, near(1)),
    "ellip": (lambda c, r, s: signal.ellip(3, r, s, c), EDGE, near(1), near(30)),
    "bessel": (lambda c, fs: signal.bessel(3, c, fs=fs), EDGE, near(3)),
    "firwin": (lambda c, beta: signal.firwin(9, c, window=("kaiser", beta)), BAND, near(4)),
    "iirnotch": (signal.iirnotch, EDGE, near(5)),
    "bilinear": (signal.bilinear, B, A, near(2)),
    "tf2sos": (signal.tf2sos, near([1, 0.5, 0.3]), A),
    "filtfilt": (lambda b, a: [signal.filtfilt(b, a, X, method=m) for m in ("pad", "gust")], B, A),
    "sosfilt": (lambda x, state: signal.sosfilt(SOS, x, 0, state), cplx((5, 3)), (2, 2, 3)),
    "savgol": (
        lambda x, d: [signal.savgol_filter(x, 5, 2, 1, d, mode=m) for m in ("interp", "wrap")],
        (7,),
        EDGE,
    ),
    "freqz": (lambda b, a: (signal.freqz(b, a, 8), signal.freqs(b, a, FREQUENCIES)), B, A),
    "group_delay": (lambda b, a: signal.group_delay((b, a), FREQUENCIES), B, A),
    "welch": (lambda x: (signal.welch(x, nperseg=8, detrend="linear"), signal.periodogram(x)), (20,)),
    "coherence": (lambda x: signal.coherence(x, X[:20], nperseg=8), (20,)),
    "stft": (lambda x: (signal.stft(x, nperseg=8), signal.spectrogram(x, nperseg=8)), (20,)),
    "hilbert": (lambda x: (signal.hilbert(x, axis=0), signal.detrend(x, bp=[2])), (4, 5)),
    "resample": (lambda x: [signal.resample(x, n) for n in (4, 9)] + [signal.resample_poly(x, 3, 2)], (6,)),
    "decimate": (lambda x: [signal.decimate(x, 2, ftype=kind) for kind in ("iir", "fir")], (30,)),
    "windows": (lambda p: [signal.get_window((name, p), 7) for name in ("gaussian", "tukey")], near(0.6)),
    "oaconvolve": (lambda a, b: signal.oaconvolve(a, b, "same", axes=1), (2, 50), (2, 3)),
    "lsim": (lambda b, a, u: signal.lsim((b, a), u, TIMES), B, A, TIMES.shape),
    "step": (lambda b, a: (signal.step((b, a), T=TIMES), signal.lti(b, a).impulse(T=TIMES)), B, A),
    "bode": (lambda b, a: signal.bode((b, a), FREQUENCIES), B, A),
    "dlsim": (lambda b, a, u: signal.dlsim((b, a, 0.1), u), B, A, (6,)),
    "cont2discrete": (lambda b, a, dt: signal.cont2discrete((b, a), dt), B, A, near(0.1)),
}


@pytest.mark.parametrize("name", FOLLOWED)
def test_functions_that_are_followed(name):
    check_along_a_line(*FOLLOWED[name])


@pytest.mark.parametrize(("nb", "na", "length"), [(1, 1, 3), (3, 1, 1), (1, 3, 2), (2, 3, 6), (70, 2, 80)])
def test_lfilter(nb, na, length):
    def f(b, a, x, state):
        return signal.lfilter(b, a, x), signal.lfilter(b, a, x.T, 0, state)

    check_along_a_line(f, (nb,), near([2, 0.4, 0.3][:na]), cplx((2, length)), (max(nb, na) - 1, 2))


@pytest.mark.parametrize(
    "mode",
    ["constant", "edge", "wrap", "reflect", "symmetric", "antireflect", "antisymmetric", "line", "smooth"],
)
def test_upfirdn_continues_a_signal_that_is_shorter_than_the_filter(mode):
    def f(h, x, fill):
        return [signal.upfirdn(h, x, up, down, 0, mode, fill) for up, down in ((1, 1), (2, 3), (13, 2))]

    check_along_a_line(f, (11,), (3, 2), ())


@pytest.mark.parametrize(
    "shapes", [((2,), (5,)), ((4, 5), (2, 3)), ((2, 2), (4, 4)), ((3, 2, 3), (2, 2, 1)), ((18, 19), (9, 9))]
)
def test_convolutions_in_any_dimension(shapes):
    named = signal.convolve, signal.correlate, signal.fftconvolve
    check_along_a_line(lambda a, b: [f(a, b, m) for f in named for m in MODES], shapes[0], cplx(shapes[1]))


@pytest.mark.parametrize("shapes", [((4, 5), (2, 3)), ((2, 2), (3, 4))])
@pytest.mark.parametrize("boundary", ["fill", "wrap", "symm"])
def test_planar_convolutions(shapes, boundary):
    named = signal.convolve2d, signal.correlate2d
    check_along_a_line(lambda a, b, c: [f(a, b, m, boundary, c) for f in named for m in MODES], *shapes, ())


def test_fftconvolve_broadcasts_an_axis_of_length_one():
    check_along_a_line(lambda a, b: signal.fftconvolve(a, b, "valid"), (1, 4), (3, 2))


def test_a_convolution_of_integers_overflows_as_in_scipy():
    small = ints((4,), 50, 100, np.int8)
    check_along_a_line(lambda x, a, b: x * signal.convolve(a, b), (), small, small)


def test_a_direct_convolution_keeps_the_digits_of_its_tails():
    kernel = np.exp(-(np.arange(800) ** 2) / 2e3)

    def f(width):
        return np.log(
            signal.convolve(np.exp(-((np.arange(900) / width) ** 2)), kernel, method="direct")[:700]
        )

    check_along_a_line(f, near(40))


def test_a_nan_spreads_through_a_weight_of_zero():
    def f(x, values):
        return x * np.nansum(signal.convolve(values, [1.0, 0.0, 2.0]))

    prep, gappy = di.prepare(f, 1.0, X), np.where(np.arange(40) == 5, np.nan, X)
    assert_allclose(prep.gradient(1.0, gappy), f(1.0, gappy))


def test_the_hessian_of_a_long_convolution():
    matrix = np.stack([signal.convolve(X.repeat(4), unit, "valid") for unit in np.eye(70)], 1)
    hessian = di.hessian(lambda h: np.sum(signal.convolve(X.repeat(4), h, "valid") ** 2), np.ones(70))
    assert_allclose(hessian, 2 * matrix.T @ matrix, atol=1e-10)


def test_a_complex_correlation_that_scipys_releases_disagree_on_is_refused():
    with pytest.raises(di.UntraceableError, match="smaller array first"):
        di.gradient(lambda x: signal.correlate2d(x, np.full((3, 3), 1j), "valid").imag.sum(), np.eye(2))
