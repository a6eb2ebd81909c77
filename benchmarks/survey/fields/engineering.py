"""These calls survey fluid flow, heat transfer, chemical thermodynamics and solar power."""

# mypy: disable-error-code="import-not-found, import-untyped, no-any-return"

import numpy as np
from numpy.typing import ArrayLike

from survey.registry import Vector, call

IRRADIANCE = np.array([200.0, 500.0, 800.0, 1000.0])


@call("fluids", 0.08, 2.5, 5e-5)
def pipe_pressure_drop(x: Vector) -> ArrayLike:
    import fluids

    friction = fluids.friction_factor(fluids.Reynolds(V=x[1], D=x[0], rho=998, mu=1e-3), eD=x[2] / x[0])
    loss = fluids.K_from_f(friction, L=30, D=x[0]) + fluids.entrance_sharp() + fluids.exit_normal()
    loss += fluids.bend_rounded(Di=x[0], angle=90, fd=friction, bend_diameters=3)
    return fluids.dP_from_K(loss, rho=998, V=x[1])


@call("fluids", 5e-4, 2600.0, 1e-3)
def settling_velocity(x: Vector) -> ArrayLike:
    import fluids

    return fluids.v_terminal(D=x[0], rhop=x[1], rho=998.0, mu=x[2])


@call("fluids", 0.05, 2e5, 1.7e4)
def orifice_flow(x: Vector) -> ArrayLike:
    import fluids

    return fluids.differential_pressure_meter_solver(
        D=0.1,
        D2=x[0],
        P1=x[1],
        P2=x[1] - x[2],
        rho=2.3,
        mu=1.8e-5,
        k=1.4,
        meter_type="ISO 5167 orifice",
        taps="D",
    )


@call("fluids", 2.0, 5.0, 0.4, 1.2)
def partly_filled_tank(x: Vector) -> ArrayLike:
    import fluids

    tank = fluids.TANK(D=x[0], L=x[1], sideA="spherical", sideB="conical", sideA_a=x[2], sideB_a=0.5)
    return np.array([tank.V_from_h(x[3]), tank.V_total, tank.A])


@call("fluids", 0.6, 0.15, 0.05)
def two_phase_pressure_drop(x: Vector) -> ArrayLike:
    import fluids

    return fluids.two_phase_dP(
        m=x[0], x=x[1], D=x[2], rhol=915.0, rhog=2.67, mul=1.8e-4, mug=1.4e-5, sigma=0.049
    )


@call("fluids", 8000.0, 5.0)
def standard_atmosphere(x: Vector) -> ArrayLike:
    import fluids

    air = fluids.ATMOSPHERE_1976(x[0], dT=x[1])
    return np.array([air.T, air.P, air.rho, air.v_sonic])


@call("fluids", 1e6, 0.4, 100.0)
def gas_pipeline_outlet(x: Vector) -> ArrayLike:
    import fluids

    return fluids.isothermal_gas(rho=11.3, fd=0.015, P1=x[0], L=1000.0, D=x[1], m=0.2 * x[2])


@call("ht", 4e4, 4.0, 1e-3)
def turbulent_nusselt_number(x: Vector) -> ArrayLike:
    import ht

    return ht.Nu_conv_internal(Re=x[0], Pr=x[1], eD=x[2], Method="Gnielinski")


@call("ht", 3000.0, 5.2, 1.45)
def exchanger_rating(x: Vector) -> ArrayLike:
    import ht

    result = ht.effectiveness_NTU_method(
        mh=x[1], mc=x[2], Cph=1860.0, Cpc=1900.0, subtype="crossflow", Thi=400.0, Tci=290.0, UA=x[0]
    )
    return np.array([result["Q"], result["Tho"], result["Tco"]])


@call("ht", 385.0, 350.0)
def shell_and_tube_driving_force(x: Vector) -> ArrayLike:
    import ht

    ends = {"Thi": 420.0, "Tho": x[0], "Tci": 290.0, "Tco": x[1]}
    return ht.LMTD(**ends) * ht.F_LMTD_Fakheri(**ends, shells=2)


@call("ht", 0.05, 3.8e-4, 58.0)
def annular_fin(x: Vector) -> ArrayLike:
    import ht

    return ht.fin_efficiency_Kern_Kraus(Do=0.0254, D_fin=x[0], t_fin=x[1], k_fin=200.0, h=x[2])


@call("ht", 0.05, 0.04, 15.0)
def insulated_pipe(x: Vector) -> ArrayLike:
    import ht

    result = ht.cylindrical_heat_transfer(
        Ti=450.0, To=300.0, hi=2000.0, ho=x[2], Di=0.08, ts=[0.005, x[0]], ks=[50.0, x[1]]
    )
    return np.array([result["Q"], *result["Ts"]])


@call("ht", 350.0, 0.8, 0.5)
def hot_plate_losses(x: Vector) -> ArrayLike:
    import fluids
    import ht

    grashof = fluids.Grashof(L=x[2], beta=1 / 320, T1=x[0], T2=295.0, nu=1.8e-5)
    convection = ht.Nu_vertical_plate_Churchill(0.71, grashof) * 0.028 / x[2] * (x[0] - 295)
    return convection + ht.q_rad(x[1], x[0], 295.0)


@call("chemicals", 2.5, 0.6, 0.5)
def rachford_rice_flash(x: Vector) -> ArrayLike:
    import chemicals

    fraction, liquid, vapour = chemicals.flash_inner_loop(
        [x[2], 0.2, 0.1, 0.7 - x[2]], [x[0], 1.3, x[1], 0.2]
    )
    return np.array([fraction, *liquid, *vapour])


@call("chemicals", 8.98, 1190.0, -50.0)
def vapour_pressure_curve(x: Vector) -> ArrayLike:
    import chemicals

    return np.array([chemicals.Antoine(t, x[0], x[1], x[2]) for t in (290.0, 320.0, 350.0)])


@call("chemicals", 600.0, 3e6)
def steam_properties(x: Vector) -> ArrayLike:
    import chemicals

    density = chemicals.iapws95_rho(x[0], x[1])
    return np.array([density, chemicals.mu_IAPWS(x[0], density)])


@call("chemicals", 540.0, 2.7e6, 0.35)
def corresponding_states(x: Vector) -> ArrayLike:
    import chemicals

    critical, pressure, acentric = x
    return np.log(
        [
            chemicals.Lee_Kesler(400.0, critical, pressure, acentric),
            chemicals.Pitzer(400.0, critical, acentric),
            -chemicals.BVirial_Tsonopoulos(400.0, critical, pressure, acentric),
            chemicals.Rackett(400.0, critical, pressure, 0.26),
        ]
    )


@call("chemicals", 1e5, 0.4)
def wilson_flash_temperature(x: Vector) -> ArrayLike:
    import chemicals

    mixture = {"zs": [0.4, 0.6], "Tcs": [305.3, 540.1], "Pcs": [4.87e6, 2.74e6], "omegas": [0.099, 0.349]}
    temperature, _, _, liquid, _ = chemicals.flash_wilson(**mixture, P=x[0], VF=x[1])
    return np.array([temperature, *liquid])


@call("chemicals", 0.3, 400.0)
def gas_mixture_viscosity(x: Vector) -> ArrayLike:
    import chemicals

    pure = [
        chemicals.Lucas_gas(x[1], 190.6, 4.6e6, 0.286, 16.04),
        chemicals.Yoon_Thodos(x[1], 304.1, 7.4e6, 44.0),
    ]
    return chemicals.Wilke([x[0], 1 - x[0]], pure, [16.04, 44.0])


@call("pvlib", 6.0, 1e-9, 0.35, 300.0, 1.6)
def maximum_power_point(x: Vector) -> ArrayLike:
    from pvlib import pvsystem

    diode = pvsystem.calcparams_desoto(IRRADIANCE, 40.0, 0.003, x[4], x[0], x[1], x[3], x[2])
    return pvsystem.singlediode(*diode, method="newton")["p_mp"]


@call("pvlib", 6.0, 1e-9, 0.35, 300.0, 1.6)
def current_voltage_curve(x: Vector) -> ArrayLike:
    from pvlib import pvsystem

    return pvsystem.i_from_v(np.linspace(0, 34, 18), *x)


@call("pvlib", 30.0, 170.0, 0.25)
def tilt_for_a_clear_day(x: Vector) -> ArrayLike:
    import pandas as pd
    from pvlib import irradiance, location

    site, times = (
        location.Location(40, -105),
        pd.date_range("2024-04-10 15:00", periods=9, freq="h", tz="UTC"),
    )
    sun, sky = site.get_solarposition(times), site.get_clearsky(times, model="simplified_solis")
    plane = irradiance.get_total_irradiance(
        x[0], x[1], sun["apparent_zenith"], sun["azimuth"], sky["dni"], sky["ghi"], sky["dhi"], albedo=x[2]
    )
    return plane["poa_global"].sum()


@call("pvlib", 25.0, 6.8, -0.004, 5000.0)
def pvwatts_output(x: Vector) -> ArrayLike:
    from pvlib import inverter, pvsystem, temperature

    cell = temperature.faiman(IRRADIANCE, 22.0, 2.0, u0=x[0], u1=x[1])
    return inverter.pvwatts(pvsystem.pvwatts_dc(IRRADIANCE, cell, x[3], x[2]), 5500.0)


@call("pvlib", 0.4, 5.0)
def backtracking(x: Vector) -> ArrayLike:
    from pvlib import tracking

    zenith, azimuth = np.array([80.0, 55, 30, 50, 78]), np.array([85.0, 110, 160, 245, 272])
    return tracking.singleaxis(zenith, azimuth, axis_tilt=x[1], axis_azimuth=180, gcr=x[0])["aoi"]


@call("pvlib", 1.5, 4.0, 1.29)
def coated_glass_transmission(x: Vector) -> ArrayLike:
    from pvlib import iam

    return iam.physical(np.linspace(5, 85, 9), n=x[0], K=x[1], n_ar=x[2])


@call("pvlib", 1.4, 0.1, 0.31)
def clear_sky_spectrum(x: Vector) -> ArrayLike:
    from pvlib import spectrum

    result = spectrum.spectrl2(40.0, 15.0, 30.0, 0.2, 101300.0, 1.3, x[0], x[2], x[1], dayofyear=100)
    return result["poa_global"]
