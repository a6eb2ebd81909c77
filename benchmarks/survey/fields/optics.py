"""These calls survey thin films, diffraction, imaging systems and colour."""

# mypy: disable-error-code="import-not-found, import-untyped, no-any-return"

import numpy as np
from numpy.typing import ArrayLike

from survey.registry import Vector, call, noise

WAVELENGTHS = np.linspace(400, 700, 16)


@call("tmm", 100.0, 60.0, 1.38, 2.1)
def coating_reflectance(x: Vector) -> ArrayLike:
    import tmm

    indices, thicknesses = [1, x[2], x[3], 1.52], [np.inf, x[0], x[1], np.inf]
    return np.array([tmm.coh_tmm("s", indices, thicknesses, 0, colour)["R"] for colour in WAVELENGTHS])


@call("tmm", 120.0, 1.46)
def ellipsometry(x: Vector) -> ArrayLike:
    import tmm

    indices, thicknesses = [1, x[1], 3.87 + 0.02j], [np.inf, x[0], np.inf]
    results = [tmm.ellips(indices, thicknesses, angle, 633) for angle in np.radians([55, 65, 75])]
    return np.array([[result["psi"], result["Delta"]] for result in results])


@call("tmm", 45.0, 0.18, 3.4)
def surface_plasmon_dip(x: Vector) -> ArrayLike:
    import tmm

    indices, thicknesses = [1.517, x[1] + 1j * x[2], 1], [np.inf, x[0], np.inf]
    angles = np.radians(np.linspace(38, 50, 13))
    return np.array([tmm.coh_tmm("p", indices, thicknesses, angle, 633)["R"] for angle in angles])


@call("tmm", 80.0, 200.0, 0.3)
def absorption_by_layer(x: Vector) -> ArrayLike:
    import tmm

    indices = [1, 1.9 + 0.01j, 2.2 + 1j * x[2], 0.9 + 6j]
    return tmm.absorp_in_each_layer(tmm.coh_tmm("p", indices, [np.inf, x[0], x[1], np.inf], 0.3, 550))


@call("tmm", 100.0, 300.0, 0.2)
def absorption_profile(x: Vector) -> ArrayLike:
    import tmm

    stack = tmm.coh_tmm("s", [1, 2.2 + 1j * x[2], 3.3 + 0.3j, 1], [np.inf, x[0], x[1], np.inf], 0.4, 500)
    return np.array([tmm.position_resolved(2, depth, stack)["absor"] for depth in np.linspace(0, 250, 11)])


@call("tmm", 110.0, 1.4, 1.5)
def film_on_thick_glass(x: Vector) -> ArrayLike:
    import tmm

    indices, thicknesses, kinds = [1, x[1], x[2], 1], [np.inf, x[0], 1e6, np.inf], ["i", "c", "i", "i"]
    return np.array([tmm.inc_tmm("s", indices, thicknesses, kinds, 0.2, w)["T"] for w in WAVELENGTHS[::2]])


@call("LightPipes", 1.0, 0.8)
def gaussian_beam_spread(x: Vector) -> ArrayLike:
    import LightPipes as lp

    field = lp.GaussBeam(lp.Begin(8 * lp.mm, 633 * lp.nm, 32), x[0] * lp.mm)
    return lp.Intensity(lp.Forvard(field, x[1]))


@call("LightPipes", 2.0, 1.2)
def focus_behind_a_lens(x: Vector) -> ArrayLike:
    import LightPipes as lp

    field = lp.CircAperture(lp.Begin(6 * lp.mm, 1 * lp.um, 32), 1.5 * lp.mm)
    return lp.Intensity(lp.Fresnel(lp.Lens(field, x[0]), x[1]))


@call("LightPipes", 0.1, 0.15)
def aberrated_far_field(x: Vector) -> ArrayLike:
    import LightPipes as lp

    field = lp.CircAperture(lp.Begin(10 * lp.mm, 633 * lp.nm, 32), 3 * lp.mm)
    field = lp.Zernike(field, 2, 2, 3 * lp.mm, x[0], units="lam")
    field = lp.Zernike(field, 3, 1, 3 * lp.mm, x[1], units="lam")
    return lp.Intensity(lp.PipFFT(field))


@call("LightPipes", 0.3, 0.6, 1.5)
def tilted_interferometer(x: Vector) -> ArrayLike:
    import LightPipes as lp

    beam = lp.GaussAperture(lp.Begin(6 * lp.mm, 633 * lp.nm, 32), x[2] * lp.mm)
    arm = lp.Tilt(lp.IntAttenuator(beam, x[1]), x[0] * lp.mrad, 0)
    return lp.Intensity(lp.BeamMix(arm, lp.IntAttenuator(beam, 1 - x[1])))


@call("LightPipes", 1.2, 3.0)
def doughnut_mode_width(x: Vector) -> ArrayLike:
    import LightPipes as lp

    field = lp.GaussBeam(lp.Begin(10 * lp.mm, 1 * lp.um, 32), x[0] * lp.mm, LG=True, n=0, m=1)
    return np.array(lp.D4sigma(lp.Forvard(lp.Lens(field, x[1]), 0.5)))


@call("LightPipes", 0.8, 2.0, 4.0)
def laser_round_trips(x: Vector) -> ArrayLike:
    import LightPipes as lp

    field = lp.GaussAperture(lp.Begin(8 * lp.mm, 10.6 * lp.um, 32), 2 * lp.mm)
    for _ in range(4):
        field = lp.Gain(lp.Forvard(field, 0.3), x[1], x[0], 0.3)
        field = lp.CircAperture(lp.Lens(lp.IntAttenuator(field, 0.9), x[2]), 3 * lp.mm)
    return lp.Power(field)


def aberrated_pupil(x: Vector) -> tuple[ArrayLike, ArrayLike, float]:
    """Return the amplitude, the path error in nm and the spacing in mm of a pupil with three aberrations."""
    from prysm import coordinates, geometry, polynomials

    across, down = coordinates.make_xy_grid(32, diameter=10)
    radius, angle = coordinates.cart_to_polar(across, down)
    modes = list(polynomials.zernike_nm_sequence([(2, 0), (3, 1), (4, 0)], radius / 5, angle))
    return geometry.circle(5, radius), polynomials.sum_of_2d_modes(modes, x), 10 / 32


@call("prysm", 40.0, 25.0, 15.0)
def point_spread_function(x: Vector) -> ArrayLike:
    from prysm.propagation import Wavefront

    amplitude, path, spacing = aberrated_pupil(x)
    return Wavefront.from_amp_and_phase(amplitude, path, 0.633, spacing).focus(100, Q=2).intensity.data


@call("prysm", 40.0, 25.0, 15.0)
def modulation_transfer(x: Vector) -> ArrayLike:
    from prysm.otf import mtf_from_psf
    from prysm.propagation import Wavefront

    amplitude, path, spacing = aberrated_pupil(x)
    psf = Wavefront.from_amp_and_phase(amplitude, path, 0.633, spacing).focus(100, Q=2).intensity
    return mtf_from_psf(psf).data[32, 32:56]


@call("prysm", 40.0, 25.0, 15.0, 100.0)
def focus_on_detector_grid(x: Vector) -> ArrayLike:
    from prysm.propagation import Wavefront

    amplitude, path, spacing = aberrated_pupil(x[:3])
    pupil = Wavefront.from_amp_and_phase(amplitude, path, 0.55, spacing)
    return pupil.focus_fixed_sampling(x[3], 2.0, 16).intensity.data


@call("prysm", 0.4, 150.0)
def free_space_propagation(x: Vector) -> ArrayLike:
    from prysm.coordinates import make_xy_grid
    from prysm.propagation import Wavefront

    across, down = make_xy_grid(32, diameter=3)
    beam = Wavefront(np.exp(-(across**2 + down**2) / x[0] ** 2), 0.633, 3 / 32)
    return beam.free_space(dz=x[1], Q=1).data


@call("prysm", 1.38, 0.1, 2.1, 0.06)
def multilayer_amplitudes(x: Vector) -> ArrayLike:
    from prysm.thinfilm import multilayer_stack_rt

    stack = [(x[0], x[1]), (x[2], x[3]), (1.52, 1.0)]
    return np.array([multilayer_stack_rt(stack, colour, "p", aoi=20) for colour in (0.45, 0.55, 0.65)])


@call("prysm", 4.0, 0.55, 2.0)
def blurred_star_target(x: Vector) -> ArrayLike:
    from prysm import convolution, coordinates, objects, psf

    radius, angle = coordinates.cart_to_polar(*coordinates.make_xy_grid(32, dx=1.0))
    blur = psf.airydisk(radius, x[0], x[1]) * np.exp(-((radius / x[2]) ** 2) / 8)
    return convolution.conv(objects.siemensstar(radius / 16, angle, 8), blur / blur.sum())


@call("colour-science", 0.7, 0.4, 0.2)
def srgb_colour_difference(x: Vector) -> ArrayLike:
    import colour

    return colour.delta_E(colour.XYZ_to_Lab(colour.sRGB_to_XYZ(x)), [55, 20, 35], method="CIE 2000")


@call("colour-science", 540.0, 45.0, 0.8)
def reflectance_to_xyz(x: Vector) -> ArrayLike:
    import colour

    grid = np.arange(380, 781, 5.0)
    sample = colour.SpectralDistribution(0.05 + x[2] * np.exp(-(((grid - x[0]) / x[1]) ** 2)), grid)
    observer = colour.MSDS_CMFS["CIE 1931 2 Degree Standard Observer"]
    return colour.sd_to_XYZ(sample, observer, colour.SDS_ILLUMINANTS["D65"])


@call("colour-science", 30.0, 25.0, 12.0, 300.0, 20.0)
def ciecam02_appearance(x: Vector) -> ArrayLike:
    import colour

    seen = colour.XYZ_to_CIECAM02(x[:3], [95.05, 100.0, 108.88], x[3], x[4])
    return np.array([seen.J, seen.C, seen.h])


@call("colour-science", 3200.0, 0.4)
def adapt_from_a_black_body(x: Vector) -> ArrayLike:
    import colour

    lamp = colour.sd_to_XYZ(
        colour.sd_blackbody(x[0], colour.SpectralShape(380, 780, 10)), method="Integration"
    )
    adapted = colour.chromatic_adaptation([0.45, x[1], 0.15], lamp / lamp[1], [0.9505, 1.0, 1.089])
    return colour.XYZ_to_Oklab(adapted)


@call("colour-science", 520.0, 60.0)
def resample_a_spectrum(x: Vector) -> ArrayLike:
    import colour

    grid = np.arange(400, 701, 20.0)
    sample = colour.SpectralDistribution(1 / (1 + ((grid - x[0]) / x[1]) ** 2), grid)
    return sample.interpolate(colour.SpectralShape(400, 700, 5)).values


@call("colour-science", 1.1, 0.9, 0.05)
def camera_colour_correction(x: Vector) -> ArrayLike:
    import colour

    chart = 0.5 + 0.15 * noise(24, 3)
    measured = x[0] * chart ** x[1] + x[2] * chart[:, ::-1] ** 2
    return colour.colour_correction(measured[:6], measured, chart, method="Cheung 2004", terms=5)


@call("colour-science", 0.35, 0.36)
def colour_temperature(x: Vector) -> ArrayLike:
    import colour

    return colour.uv_to_CCT(colour.xy_to_UCS_uv(x), method="Robertson 1968")
