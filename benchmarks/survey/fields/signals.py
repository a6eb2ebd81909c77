"""These calls survey physiological signals, seismic modelling and images."""

# mypy: disable-error-code="import-not-found, import-untyped, no-any-return"

import numpy as np
from numpy.typing import ArrayLike

from survey.registry import Vector, call, noise

SECONDS = np.arange(400) / 100
PULSE = np.sin(2 * np.pi * 1.2 * SECONDS) ** 7 + 0.3 * SECONDS + 0.1 * noise(400)
ROWS, COLUMNS = np.mgrid[:24, :24].astype(float)
IMAGE = 0.5 + 0.2 * np.sin(ROWS / 3) * np.cos(COLUMNS / 4) + 0.03 * noise(24, 24)


def rhythm(x: Vector) -> Vector:
    """Return a noisy recording with an added oscillation, of amplitude `x[0]` and frequency `x[1]`."""
    return PULSE + x[0] * np.sin(2 * np.pi * x[1] * SECONDS)


def spot(x: Vector) -> Vector:
    """Return a textured image with a bright spot at row `x[0]` and column `x[1]`, of width `x[2]`."""
    return IMAGE + 0.3 * np.exp(-((ROWS - x[0]) ** 2 + (COLUMNS - x[1]) ** 2) / (2 * x[2] ** 2))


@call("neurokit2", 0.6, 8.0)
def band_pass_cutoffs(x: Vector) -> ArrayLike:
    import neurokit2 as nk

    return nk.signal_filter(PULSE, sampling_rate=100, lowcut=x[0], highcut=x[1], order=2)


@call("neurokit2", 0.4, 0.3)
def clean_an_ecg(x: Vector) -> ArrayLike:
    import neurokit2 as nk

    return nk.ecg_clean(rhythm(x), sampling_rate=100, method="pantompkins1985")


@call("neurokit2", 0.5, 9.0)
def welch_spectrum(x: Vector) -> ArrayLike:
    import neurokit2 as nk

    return nk.signal_psd(rhythm(x), sampling_rate=100, method="welch", window=1)["Power"].to_numpy()


@call("neurokit2", 0.5, 3.0, 50.0)
def detrend_and_smooth(x: Vector) -> ArrayLike:
    import neurokit2 as nk

    level = nk.signal_detrend(rhythm(x)[:120], method="tarvainen2002", regularization=x[2])
    return nk.signal_smooth(level, kernel="boxzen", size=7)


@call("neurokit2", 0.8, 0.05)
def interpolate_heart_periods(x: Vector) -> ArrayLike:
    import neurokit2 as nk

    periods = x[0] + x[1] * np.sin(np.arange(14.0))
    return nk.signal_interpolate(np.cumsum(periods), periods, np.linspace(1, 10, 40), method="monotone_cubic")


@call("neurokit2", 0.5, 3.0)
def hjorth_complexity(x: Vector) -> ArrayLike:
    import neurokit2 as nk

    resampled = nk.signal_resample(rhythm(x), sampling_rate=100, desired_sampling_rate=50, method="FFT")
    complexity, parts = nk.complexity_hjorth(resampled)
    return np.array([complexity, parts["Mobility"], parts["Activity"]])


@call("neurokit2", 1.0, 0.7)
def skin_conductance_components(x: Vector) -> ArrayLike:
    import neurokit2 as nk

    time = np.arange(300) / 10
    conductance = 2 + 0.02 * time + x[0] * np.exp(-x[1] * (time - 12) ** 2)
    return nk.eda_phasic(conductance, sampling_rate=10, method="highpass")["EDA_Phasic"].to_numpy()


@call("bruges", 2900.0, 1600.0, 2300.0)
def zoeppritz_reflectivity(x: Vector) -> ArrayLike:
    from bruges.reflection import zoeppritz_rpp

    return zoeppritz_rpp(2400.0, 1100.0, 2250.0, x[0], x[1], x[2], np.arange(0, 75, 10))


@call("bruges", 2900.0, 1600.0, 2300.0)
def linearised_reflectivity(x: Vector) -> ArrayLike:
    from bruges.reflection import akirichards, shuey

    layers, angles = (2400.0, 1100.0, 2250.0, x[0], x[1], x[2]), np.arange(0, 40, 5)
    return np.concatenate([akirichards(*layers, angles), shuey(*layers, angles)])


@call("bruges", 25.0, 3000.0, 2400.0)
def synthetic_seismogram(x: Vector) -> ArrayLike:
    from bruges.filters import convolve, ricker
    from bruges.reflection import acoustic_reflectivity

    velocity, density = np.full(100, 2500.0), np.full(100, 2200.0)
    velocity[40:55], density[40:55] = x[1], x[2]
    wavelet, _ = ricker(0.08, 0.002, x[0])
    return convolve(acoustic_reflectivity(velocity, density), wavelet)


@call("bruges", 10.0, 45.0, 0.6)
def rotated_ormsby_wavelet(x: Vector) -> ArrayLike:
    from bruges.filters import ormsby, rotate_phase

    wavelet, _ = ormsby(0.2, 0.004, [5, x[0], x[1], 70])
    return rotate_phase(wavelet, x[2])


@call("bruges", 30.0, 0.4)
def trace_envelope(x: Vector) -> ArrayLike:
    from bruges.attribute import envelope

    return envelope(np.sin(x[0] * SECONDS[:128]) * np.exp(-(((SECONDS[:128] - 0.6) / x[1]) ** 2)))


@call("bruges", 3200.0, 1800.0, 0.22, 0.3)
def gassmann_substitution(x: Vector) -> ArrayLike:
    from bruges.rockphysics import avseth_fluidsub, wood

    fluid = wood(2.5e9, 0.1e9, x[3])
    return np.array(avseth_fluidsub(x[0], x[1], 2250.0, x[2], 1000.0, 400.0, 37e9, 2.5e9, fluid))


@call("bruges", 300.0, 0.55)
def backus_average(x: Vector) -> ArrayLike:
    from bruges.rockphysics import backus

    velocity = 3000 + x[0] * noise(80)
    return np.array(backus(velocity, x[1] * velocity, 2300 + 40 * noise(80, seed=1), 5.0, 0.5))


@call("scikit-image", 1.3, 0.8)
def unsharp_masking(x: Vector) -> ArrayLike:
    from skimage import filters

    return filters.unsharp_mask(IMAGE, radius=x[0], amount=x[1])


@call("scikit-image", 11.3, 12.6, 3.0)
def edges_after_smoothing(x: Vector) -> ArrayLike:
    from skimage import filters

    return filters.sobel(filters.gaussian(spot(x), sigma=1.0))


@call("scikit-image", 11.3, 12.6, 3.0)
def structural_similarity(x: Vector) -> ArrayLike:
    from skimage import metrics

    return metrics.structural_similarity(IMAGE, spot(x), data_range=1.0)


@call("scikit-image", 1.2, 0.05)
def wiener_deconvolution(x: Vector) -> ArrayLike:
    from skimage import restoration

    kernel = np.exp(-((ROWS[:7, :7] - 3) ** 2 + (COLUMNS[:7, :7] - 3) ** 2) / (2 * x[0] ** 2))
    return restoration.wiener(IMAGE, kernel / kernel.sum(), balance=x[1])


@call("scikit-image", 0.2, 1.1, 0.05)
def estimate_a_similarity(x: Vector) -> ArrayLike:
    from skimage import transform

    source = 10 * noise(8, 2)
    target = transform.AffineTransform(rotation=x[0], scale=(x[1], 1.0), shear=x[2])(source)
    return transform.estimate_transform("similarity", source, target).params


@call("scikit-image", 11.3, 12.6, 3.0)
def profile_of_a_rescaled_image(x: Vector) -> ArrayLike:
    from skimage import measure, transform

    return measure.profile_line(transform.rescale(spot(x), 1.5, order=3), (4, 5), (30, 28), order=1)


@call("scikit-image", 0.1, 0.9)
def total_variation_denoising(x: Vector) -> ArrayLike:
    from skimage import exposure, restoration

    return restoration.denoise_tv_chambolle(exposure.adjust_gamma(IMAGE, x[1]), weight=x[0], max_num_iter=20)
