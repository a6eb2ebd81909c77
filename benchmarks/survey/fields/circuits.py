"""These calls survey control systems, microwave networks and electrochemical impedance."""

# mypy: disable-error-code="import-not-found, import-untyped, no-any-return"

import numpy as np
from numpy.typing import ArrayLike

from survey.registry import Vector, call

TIMES = np.linspace(0, 8, 81)
OMEGAS = np.logspace(-1, 1.5, 40)
HERTZ = np.logspace(-2, 4, 40)


@call("control", 2.0, 0.8, 0.3)
def pid_step_response(x: Vector) -> ArrayLike:
    import control as ct

    plant = ct.tf([1], [1, 3, 3, 1])
    pid = ct.tf([x[2], x[0], x[1]], [0.05, 1, 0])
    return ct.step_response(ct.feedback(pid * plant, 1), TIMES).outputs


@call("control", 1.5, 2.0, 0.3)
def bode_magnitude_and_phase(x: Vector) -> ArrayLike:
    import control as ct

    s = ct.tf("s")
    system = x[0] * x[1] ** 2 / (s**2 + 2 * x[2] * x[1] * s + x[1] ** 2)
    response = ct.frequency_response(system, OMEGAS)
    return np.concatenate([20 * np.log10(response.magnitude), response.phase])


@call("control", 10.0, 1.0, 0.5, 0.4)
def lqr_gain(x: Vector) -> ArrayLike:
    import control as ct

    gain, _, _ = ct.lqr([[0, 1], [9.81, -x[3]]], [[0], [1]], np.diag([x[0], x[1]]), x[2])
    return gain


@call("control", 1.2, 4.0, 0.5)
def forced_oscillator(x: Vector) -> ArrayLike:
    import control as ct

    mass, stiffness, damping = x
    system = ct.ss([[0, 1], [-stiffness / mass, -damping / mass]], [[0], [1 / mass]], [[1, 0]], 0)
    return ct.forced_response(system, TIMES, np.sin(1.5 * TIMES)).outputs


@call("control", 3.0, 0.6)
def stability_margins(x: Vector) -> ArrayLike:
    import control as ct

    loop = ct.tf([x[0]], [1, 2, 1]) * ct.tf([1], [x[1], 1])
    return np.array(ct.margin(loop))


@call("control", 2.0, 0.7, 0.4)
def sampled_loop_poles(x: Vector) -> ArrayLike:
    import control as ct

    plant = ct.tf([x[0]], [x[1], 1, 0]) * ct.tf(*ct.pade(0.2 * x[2], 1))
    return np.sort(np.abs(ct.feedback(ct.sample_system(plant, 0.1), 1).poles()))


@call("control", 1.1, 0.4, 0.3)
def nonlinear_response(x: Vector) -> ArrayLike:
    import control as ct

    def update(t: float, state: Vector, u: Vector, params: dict[str, float]) -> ArrayLike:
        torque = params["gain"] * u[0] - params["g"] * np.sin(state[0]) - params["b"] * state[1]
        return np.array([state[1], torque])

    pendulum = ct.nlsys(update, None, inputs=1, states=2, params={"g": x[0], "b": x[1], "gain": x[2]})
    tolerances = {"rtol": 1e-8, "atol": 1e-10}
    return ct.input_output_response(pendulum, TIMES, 1.0, [0.5, 0], solve_ivp_kwargs=tolerances).outputs


@call("scikit-rf", 3.2, 9.5, 2.9)
def lumped_low_pass(x: Vector) -> ArrayLike:
    import skrf as rf

    line = rf.media.DefinedGammaZ0(rf.Frequency(0.1, 3, 30, "GHz"))
    first, last = line.shunt_capacitor(x[0] * 1e-12), line.shunt_capacitor(x[2] * 1e-12)
    return (first ** line.inductor(x[1] * 1e-9) ** last).s_db[:, 1, 0]


@call("scikit-rf", 40.0, 65.0)
def stub_match(x: Vector) -> ArrayLike:
    import skrf as rf

    band = rf.Frequency(2, 3, 21, "GHz")
    line = rf.media.DefinedGammaZ0(band, gamma=1j * band.w / 3e8)
    network = line.shunt_delay_short(x[0], "deg") ** line.line(x[1], "deg") ** line.load(0.4 + 0.3j)
    return network.s[:, 0, 0]


@call("scikit-rf", 3.0, 1.55, 4.4, 0.02)
def microstrip_line(x: Vector) -> ArrayLike:
    import skrf as rf

    band = rf.Frequency(1, 5, 21, "GHz")
    strip = rf.media.MLine(band, w=x[0] * 1e-3, h=x[1] * 1e-3, t=35e-6, ep_r=x[2], tand=x[3], z0_port=50)
    return strip.line(0.05, "m").s


@call("scikit-rf", 0.9, 3.0, 2.2)
def coaxial_input_impedance(x: Vector) -> ArrayLike:
    import skrf as rf

    band = rf.Frequency(50, 500, 20, "MHz")
    cable = rf.media.Coaxial(band, Dint=x[0] * 1e-3, Dout=x[1] * 1e-3, epsilon_r=x[2], sigma=5.8e7)
    return (cable.line(0.7, "m") ** cable.resistor(20) ** cable.short()).z[:, 0, 0]


@call("scikit-rf", 68.0, 105.0)
def wilkinson_divider(x: Vector) -> ArrayLike:
    import skrf as rf
    from skrf.circuit import Circuit

    band = rf.Frequency(0.5, 1.5, 11, "GHz")
    branch = rf.media.DefinedGammaZ0(band, z0=x[0], gamma=1j * band.w / 3e8)
    upper, lower = (branch.line(0.075, "m", name=name) for name in ("upper", "lower"))
    resistor = rf.media.DefinedGammaZ0(band).resistor(x[1], name="resistor")
    ports = [Circuit.Port(band, f"port{n}", z0=50) for n in range(3)]
    connections = [
        [(ports[0], 0), (upper, 0), (lower, 0)],
        [(ports[1], 0), (upper, 1), (resistor, 0)],
        [(ports[2], 0), (lower, 1), (resistor, 1)],
    ]
    return Circuit(connections).network.s


@call("scikit-rf", 8.0, 3.0)
def resampled_group_delay(x: Vector) -> ArrayLike:
    import skrf as rf

    line = rf.media.DefinedGammaZ0(rf.Frequency(0.5, 2, 31, "GHz"))
    resonator = line.inductor(x[0] * 1e-9) ** line.capacitor(x[1] * 1e-12)
    fine = resonator.interpolate(rf.Frequency(0.6, 1.9, 45, "GHz"), kind="cubic")
    return 1e9 * fine.s21.group_delay


@call("scikit-rf", 1.0, 0.35)
def time_gated_reflection(x: Vector) -> ArrayLike:
    import skrf as rf

    band = rf.Frequency(1, 9, 101, "GHz")
    line = rf.media.DefinedGammaZ0(band, gamma=1j * band.w / 3e8)
    network = line.shunt_capacitor(x[0] * 0.3e-12) ** line.line(0.3, "m") ** line.load(x[1])
    return network.time_gate(center=2, span=1.5, t_unit="ns").s


@call("impedance", 20.0, 150.0, 2e-4)
def predict_rc_circuit(x: Vector) -> ArrayLike:
    from impedance.models.circuits import CustomCircuit

    return CustomCircuit("R0-p(R1,C1)", initial_guess=list(x)).predict(HERTZ, use_initial=True)


@call("impedance", 0.01, 0.02, 0.05, 100.0, 1.5)
def predict_randles(x: Vector) -> ArrayLike:
    from impedance.models.circuits import Randles

    return Randles(initial_guess=list(x)).predict(HERTZ, use_initial=True)


@call("impedance", 10.0, 80.0, 1e-3, 0.85, 25.0)
def depressed_arc_with_diffusion(x: Vector) -> ArrayLike:
    from impedance.models.circuits.elements import CPE, R, W, p, s

    faradaic = s([R([x[1]], HERTZ), W([x[4]], HERTZ)])
    return s([R([x[0]], HERTZ), p([faradaic, CPE([x[2], x[3]], HERTZ)])])


@call("impedance", 40.0, 2.0, 15.0, 0.05)
def finite_warburg_and_gerischer(x: Vector) -> ArrayLike:
    from impedance.models.circuits.elements import G, Ws, s

    return s([Ws([x[0], x[1]], HERTZ), G([x[2], x[3]], HERTZ)])


@call("impedance", 30.0, 2e-3, 0.9)
def porous_electrode_misfit(x: Vector) -> ArrayLike:
    from impedance.models.circuits.elements import TLMQ
    from impedance.models.circuits.fitting import rmse

    measured = 10 + 1 / (2e-3 * (2j * np.pi * HERTZ) ** 0.8)
    return rmse(measured, TLMQ(list(x), HERTZ))


@call("impedance", 2e-6, 0.05, 0.3, 8.0)
def battery_bode_plot(x: Vector) -> ArrayLike:
    from impedance.models.circuits.elements import L, R, Wo, s

    cell = s([L([x[0]], HERTZ), R([x[1]], HERTZ), Wo([x[2], x[3]], HERTZ)])
    return np.concatenate([np.log10(np.abs(cell)), np.angle(cell, deg=True)])
