"""These calls survey magnetic resonance, peak fitting and baseline correction."""

# mypy: disable-error-code="import-not-found, import-untyped, no-any-return"

import numpy as np
from numpy.typing import ArrayLike

from survey.registry import Vector, call, noise

POINTS = np.arange(128.0)
DECAY = np.exp((0.5j - 0.03) * POINTS) + 0.6 * np.exp((-1.2j - 0.05) * POINTS) + 0.01 * noise(128)
AXIS = np.linspace(0, 10, 100)
PEAKS = 3 * np.exp(-(((AXIS - 3) / 0.3) ** 2)) + 2 * np.exp(-(((AXIS - 6.5) / 0.4) ** 2))
SPECTRUM = PEAKS + 1 + 0.5 * np.sin(AXIS / 3) + 0.03 * noise(100)


@call("nmrglue", 0.004, 20.0, -35.0)
def process_a_decay(x: Vector) -> ArrayLike:
    from nmrglue import proc_base

    spectrum = proc_base.fft(proc_base.zf_size(proc_base.em(DECAY, lb=x[0]), 256))
    return proc_base.di(proc_base.ps(spectrum, p0=x[1], p1=x[2]))


@call("nmrglue", 25.0, 15.0)
def phasing_entropy(x: Vector) -> ArrayLike:
    from nmrglue import proc_base

    absorption = proc_base.ps(proc_base.fft(DECAY), p0=x[0], p1=x[1]).real
    change = np.abs(np.diff(absorption))
    return -np.sum(change / change.sum() * np.log(change / change.sum()))


@call("nmrglue", 0.4, 0.95, 0.003, 0.01)
def apodisation_windows(x: Vector) -> ArrayLike:
    from nmrglue import proc_base

    shaped = proc_base.gm(proc_base.sp(DECAY, off=x[0], end=x[1], pow=2), g1=x[2], g2=x[3])
    return np.abs(proc_base.fft(shaped))


@call("nmrglue", 11.3, 3.0, 14.6, 4.0, 50.0)
def two_dimensional_peak(x: Vector) -> ArrayLike:
    from nmrglue import linesh

    return linesh.sim_NDregion((24, 28), ["g", "l"], [[(x[0], x[1]), (x[2], x[3])]], [x[4]])


@call("nmrglue", 30.4, 4.0, 3.0)
def voigt_line(x: Vector) -> ArrayLike:
    from nmrglue import lineshapes1d

    return lineshapes1d.sim_voigt_fwhm(POINTS[:64], x[0], x[1], x[2])


@call("nmrglue", 0.7, 0.04)
def linear_prediction(x: Vector) -> ArrayLike:
    from nmrglue import proc_lp

    decay = DECAY[:32] + np.exp((2j * x[0] - x[1]) * POINTS[:32])
    return proc_lp.lp(decay, pred=8, order=3)


@call("nmrglue", 0.8, 0.02)
def solvent_filter(x: Vector) -> ArrayLike:
    from nmrglue import proc_base, proc_bl

    return proc_base.fft(proc_bl.sol_gaussian(DECAY + 5 * x[0] * np.exp(-x[1] * POINTS), w=16))


@call("lmfit", 3.0, 4.8, 0.5, 0.3)
def voigt_profile(x: Vector) -> ArrayLike:
    from lmfit.lineshapes import voigt

    return voigt(AXIS, amplitude=x[0], center=x[1], sigma=x[2], gamma=x[3])


@call("lmfit", 1.6, 3.1, 0.25, 1.2, 20.0)
def composite_model(x: Vector) -> ArrayLike:
    from lmfit.models import ExponentialModel, GaussianModel

    model = GaussianModel(prefix="peak_") + ExponentialModel(prefix="base_")
    params = model.make_params(
        peak_amplitude=x[0], peak_center=x[1], peak_sigma=x[2], base_amplitude=x[3], base_decay=x[4]
    )
    return model.eval(params, x=AXIS) - SPECTRUM


@call("lmfit", 2.0, 4.0, 0.6, 1.4)
def tailed_peaks(x: Vector) -> ArrayLike:
    from lmfit.lineshapes import expgaussian, pearson7, skewed_voigt

    return expgaussian(AXIS, *x) + pearson7(AXIS, *x) + skewed_voigt(AXIS, x[0], x[1], x[2], skew=x[3])


@call("lmfit", 2.0, 5.0, 0.4, 0.15)
def photoemission_edge(x: Vector) -> ArrayLike:
    from lmfit.models import DoniachModel, StepModel

    peak = DoniachModel().eval(x=AXIS, amplitude=x[0], center=x[1], sigma=x[2], gamma=x[3])
    return peak + StepModel(form="erf").eval(x=AXIS, amplitude=0.3, center=x[1], sigma=x[2])


@call("lmfit", 1.5, 3.2, 0.5)
def tied_parameters(x: Vector) -> ArrayLike:
    from lmfit import Parameters
    from lmfit.lineshapes import lorentzian

    params = Parameters()
    params.add("area", value=x[0], min=0)
    params.add("centre", value=x[1], min=0, max=10)
    params.add("width", value=x[2], min=0.01)
    params.add("partner", expr="centre + 4 * sqrt(width)")
    v = params.valuesdict()
    return sum(lorentzian(AXIS, v["area"], v[name], v["width"]) for name in ("centre", "partner"))


@call("lmfit", 1.0, 1.3, 1.5, 1.4, 1.1)
def spline_background(x: Vector) -> ArrayLike:
    from lmfit.models import SplineModel

    model = SplineModel(xknots=np.linspace(0, 10, 5))
    return model.eval(model.make_params(**{f"s{n}": x[n] for n in range(5)}), x=AXIS)


@call("lmfit", 1.3, 0.02)
def fit_after_background(x: Vector) -> ArrayLike:
    from lmfit.models import GaussianModel

    data = (SPECTRUM - x[0] - x[1] * AXIS)[:50]
    tolerances = {"xtol": 1e-12, "ftol": 1e-12}
    fit = GaussianModel().fit(data, x=AXIS[:50], amplitude=1.5, center=3.1, sigma=0.3, fit_kws=tolerances)
    return np.array([fit.params[name].value for name in ("amplitude", "center", "sigma")])


@call("pybaselines", 4.0, 0.02)
def asymmetric_least_squares(x: Vector) -> ArrayLike:
    from pybaselines import Baseline

    return Baseline(AXIS).asls(SPECTRUM, lam=10 ** x[0], p=x[1])[0]


@call("pybaselines", 4.0, 0.8)
def reweighted_penalised(x: Vector) -> ArrayLike:
    from pybaselines import Baseline

    return Baseline(AXIS).airpls(SPECTRUM + x[1] * PEAKS, lam=10 ** x[0])[0]


@call("pybaselines", 0.8, 0.1)
def modified_polynomial(x: Vector) -> ArrayLike:
    from pybaselines import Baseline

    return Baseline(AXIS).modpoly(x[0] * SPECTRUM + np.exp(x[1] * AXIS), poly_order=3)[0]


@call("pybaselines", 1.5, 0.02)
def penalised_spline(x: Vector) -> ArrayLike:
    from pybaselines import Baseline

    return Baseline(AXIS).pspline_asls(SPECTRUM, lam=10 ** x[0], p=x[1], num_knots=15)[0]


@call("pybaselines", 0.8, 0.1)
def morphological_opening(x: Vector) -> ArrayLike:
    from pybaselines import Baseline

    return Baseline(AXIS).mor(x[0] * SPECTRUM + np.exp(x[1] * AXIS), half_window=10)[0]


@call("pybaselines", 0.8, 0.1)
def peak_clipping(x: Vector) -> ArrayLike:
    from pybaselines import Baseline

    data = x[0] * SPECTRUM + np.exp(x[1] * AXIS)
    return Baseline(AXIS).snip(data, max_half_window=10, decreasing=True, smooth_half_window=2)[0]
