"""These calls survey atomistic simulation."""

# mypy: disable-error-code="import-not-found, import-untyped, no-any-return"

import numpy as np
from numpy.typing import ArrayLike

from survey.registry import Vector, call


@call("ase", 3.6, 0.03)
def strained_copper_energy(x: Vector) -> ArrayLike:
    from ase.build import bulk
    from ase.calculators.emt import EMT

    crystal = bulk("Cu", "fcc", a=x[0], cubic=True)
    crystal.set_cell(crystal.cell @ np.diag([1 + x[1], 1, 1]), scale_atoms=True)
    crystal.calc = EMT()
    return crystal.get_potential_energy()


@call("ase", 0.0104, 3.4, 3.8)
def lennard_jones_forces(x: Vector) -> ArrayLike:
    from ase import Atoms
    from ase.calculators.lj import LennardJones

    corners = np.array([[0, 0, 0], [1, 0, 0], [0.5, 0.9, 0], [0.5, 0.3, 0.8]])
    cluster = Atoms("Ar4", positions=x[2] * corners)
    cluster.calc = LennardJones(epsilon=x[0], sigma=x[1], rc=10.0)
    return cluster.get_forces()


@call("ase", 1.1, 5.0, 1.05)
def morse_dynamics(x: Vector) -> ArrayLike:
    from ase import Atoms, units
    from ase.calculators.morse import MorsePotential
    from ase.md.verlet import VelocityVerlet

    dimer = Atoms("N2", positions=[(0, 0, 0), (0, 0, 1.2)])
    dimer.calc = MorsePotential(epsilon=x[0], rho0=x[1], r0=x[2])
    VelocityVerlet(dimer, timestep=0.5 * units.fs).run(10)
    return dimer.get_distance(0, 1)


@call("ase", 16.5, 0.02)
def equation_of_state(x: Vector) -> ArrayLike:
    from ase.eos import EquationOfState

    volumes = np.linspace(14.5, 18.5, 7)
    energies = -3 + x[1] * (volumes - x[0]) ** 2 * (x[0] / volumes)
    return np.array(EquationOfState(volumes, energies).fit())


@call("ase", 0.29, 1.1, 400.0)
def ideal_gas_free_energy(x: Vector) -> ArrayLike:
    from ase import Atoms
    from ase.thermochemistry import IdealGasThermo

    dimer = Atoms("N2", positions=[(0, 0, 0), (0, 0, x[1])])
    gas = IdealGasThermo(vib_energies=[x[0]], geometry="linear", atoms=dimer, symmetrynumber=2, spin=0)
    return gas.get_gibbs_energy(temperature=x[2], pressure=101325.0, verbose=False)


@call("ase", 70.0, 1.6)
def twisted_ethane(x: Vector) -> ArrayLike:
    from ase.build import molecule

    ethane = molecule("C2H6")
    ethane.set_dihedral(2, 0, 1, 5, x[0], indices=[5, 6, 7])
    ethane.set_distance(0, 1, x[1])
    return np.append(ethane.get_all_distances()[2, 5:], ethane.get_moments_of_inertia())
