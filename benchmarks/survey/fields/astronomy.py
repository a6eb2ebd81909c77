"""These calls survey cosmology, galactic dynamics and observational astronomy."""

# mypy: disable-error-code="import-not-found, import-untyped, no-any-return"

import numpy as np
from numpy.typing import ArrayLike

from survey.registry import Vector, call, noise

REDSHIFTS = np.array([0.1, 0.5, 1.0, 2.0])
RADII = np.linspace(0.3, 2.5, 8)
PLANCK: dict[str, object] = {
    "flat": True,
    "H0": 67.7,
    "Om0": 0.31,
    "Ob0": 0.049,
    "sigma8": 0.81,
    "ns": 0.965,
    "persistence": "",
}


@call("colossus", 68.0, 0.31)
def luminosity_distance(x: Vector) -> ArrayLike:
    from colossus.cosmology import cosmology

    universe = cosmology.setCosmology("trial", **(PLANCK | {"H0": x[0], "Om0": x[1]}))
    return universe.luminosityDistance(REDSHIFTS) / universe.h


# The package asks `quad` for three digits. Against an integral to nine, the slopes of its plain calls are off
# by 5e-5, and so are ours.
@call("colossus", 0.31, 0.049, 0.965, tolerance=3e-4)
def matter_power_spectrum(x: Vector) -> ArrayLike:
    from colossus.cosmology import cosmology

    changes = {"Om0": x[0], "Ob0": x[1], "ns": x[2], "interpolation": False}
    return cosmology.setCosmology("trial", **(PLANCK | changes)).matterPowerSpectrum(np.logspace(-2, 0, 10))


@call("colossus", 13.2, 0.5)
def halo_abundance_and_bias(x: Vector) -> ArrayLike:
    from colossus.cosmology import cosmology
    from colossus.lss import bias, mass_function

    cosmology.setCosmology("planck18", persistence="")
    masses = 10 ** (x[0] + np.linspace(-1, 1, 5))
    counts = mass_function.massFunction(masses, x[1], mdef="200m", model="tinker08", q_out="dndlnM")
    return np.concatenate([np.log(counts), bias.haloBias(masses, x[1], mdef="200m", model="tinker10")])


@call("colossus", 14.3, 5.0)
def nfw_lensing_signal(x: Vector) -> ArrayLike:
    from colossus.cosmology import cosmology
    from colossus.halo import profile_nfw

    cosmology.setCosmology("planck18", persistence="")
    return profile_nfw.NFWProfile(M=10 ** x[0], c=x[1], z=0.3, mdef="vir").deltaSigma(500 * RADII)


@call("colossus", 12.2, 8.0, 0.4)
def change_of_mass_definition(x: Vector) -> ArrayLike:
    from colossus.cosmology import cosmology
    from colossus.halo import mass_defs

    cosmology.setCosmology("planck18", persistence="")
    return np.log(mass_defs.changeMassDefinition(10 ** x[0], x[1], x[2], "vir", "500c"))


@call("colossus", 12.2, 8.0, 0.18)
def einasto_rotation_curve(x: Vector) -> ArrayLike:
    from colossus.cosmology import cosmology
    from colossus.halo import profile_einasto

    cosmology.setCosmology("planck18", persistence="")
    halo = profile_einasto.EinastoProfile(M=10 ** x[0], c=x[1], z=0.0, mdef="200c", alpha=x[2])
    return halo.circularVelocity(40 * RADII)


@call("galpy", 0.5, 0.04, 2.0, 0.6)
def rotation_curve(x: Vector) -> ArrayLike:
    from galpy import potential

    disc = potential.MiyamotoNagaiPotential(a=x[0], b=x[1], normalize=x[3])
    return potential.vcirc(disc + potential.NFWPotential(a=x[2], normalize=1 - x[3]), RADII)


@call("galpy", 0.9, 0.1, 1.1)
def orbit_in_a_flattened_halo(x: Vector) -> ArrayLike:
    from galpy import orbit, potential

    times, star = np.linspace(0, 4, 21), orbit.Orbit([1.0, x[1], x[2], 0.1, 0.05, 0.0])
    star.integrate(times, potential.LogarithmicHaloPotential(normalize=1.0, q=x[0]), method="odeint")
    return np.array([star.R(times), star.z(times)])


@call("galpy", 0.4, 1.8, 0.24)
def epicycle_frequencies(x: Vector) -> ArrayLike:
    from galpy import potential

    bulge = potential.PowerSphericalPotentialwCutoff(alpha=x[1], rc=x[2], normalize=0.3)
    galaxy = bulge + potential.MiyamotoNagaiPotential(a=0.4, b=0.035, normalize=0.7)
    return np.array([f(galaxy, x[0]) for f in (potential.omegac, potential.epifreq, potential.verticalfreq)])


@call("galpy", 0.9, 0.15, 1.05)
def isochrone_actions(x: Vector) -> ArrayLike:
    from galpy import actionAngle, potential

    actions = actionAngle.actionAngleIsochrone(ip=potential.IsochronePotential(b=x[0], normalize=1.0))
    return np.array(actions.actionsFreqs(1.0, x[1], x[2], 0.1, 0.08))


@call("galpy", 0.35, 0.06)
def exponential_disc_force(x: Vector) -> ArrayLike:
    from galpy import potential

    disc = potential.DoubleExponentialDiskPotential(amp=10.0, hr=x[0], hz=x[1])
    return np.array([disc.zforce(1.0, height) for height in (0.05, 0.1, 0.2)])


@call("galpy", 1.5, 0.3)
def jeans_dispersion(x: Vector) -> ArrayLike:
    from galpy import potential
    from galpy.df import jeans

    halo = potential.HernquistPotential(amp=2.0, a=x[0])
    return np.array([jeans.sigmar(halo, radius, beta=x[1]) for radius in (0.5, 1.5)])


@call("galpy", 120.0, 25.0, 2.0)
def galactic_coordinates(x: Vector) -> ArrayLike:
    from galpy.util import coords

    longitude, latitude = coords.radec_to_lb(x[0], x[1], degree=True)
    position = coords.lbd_to_XYZ(longitude, latitude, x[2], degree=True)
    return np.array(coords.XYZ_to_galcencyl(*position, Xsun=8.2, Zsun=0.02))


@call("astropy", 70.0, 0.3, -0.9)
def distance_modulus(x: Vector) -> ArrayLike:
    from astropy.cosmology import FlatwCDM

    return FlatwCDM(H0=x[0], Om0=x[1], w0=x[2]).distmod(REDSHIFTS).value


@call("astropy", 5800.0, 1.3)
def black_body_flux(x: Vector) -> ArrayLike:
    from astropy import units
    from astropy.modeling.models import BlackBody

    return BlackBody(temperature=x[0] * units.K, scale=x[1])(RADII * units.um).value


@call("astropy", 2.0, 4.0, 2.5, 0.3, 0.6)
def sersic_galaxy(x: Vector) -> ArrayLike:
    from astropy.modeling.models import Sersic2D

    galaxy = Sersic2D(amplitude=x[0], r_eff=x[1], n=x[2], x_0=7.3, y_0=7.6, ellip=x[3], theta=x[4])
    return galaxy(*np.mgrid[:16, :16])


@call("astropy", 83.6, 22.0)
def sky_position(x: Vector) -> ArrayLike:
    from astropy import units
    from astropy.coordinates import SkyCoord

    source = SkyCoord(ra=x[0] * units.deg, dec=x[1] * units.deg)
    apart = source.separation(SkyCoord(ra=80 * units.deg, dec=20 * units.deg))
    return np.array([source.galactic.l.deg, source.galactic.b.deg, apart.deg])


@call("astropy", 1.2, 0.8)
def lomb_scargle_power(x: Vector) -> ArrayLike:
    from astropy.timeseries import LombScargle

    times = np.sort(5 + 2 * noise(40))
    flux = x[0] * np.sin(2 * np.pi * x[1] * times) + 0.3 * noise(40, seed=1)
    return LombScargle(times, flux, 0.3).power(np.linspace(0.1, 2, 250))


@call("astropy", 1.6, 2.5)
def seeing_convolution(x: Vector) -> ArrayLike:
    from astropy.convolution import Moffat2DKernel, convolve_fft

    return convolve_fft(5 + noise(16, 16), Moffat2DKernel(x[0], x[1], x_size=9, y_size=9))


@call("astropy", 1.1, 0.9)
def kepler_period_with_units(x: Vector) -> ArrayLike:
    from astropy import constants, units

    period = 2 * np.pi * np.sqrt((x[0] * units.au) ** 3 / (constants.G * x[1] * units.M_sun))
    return period.to_value(units.day)
