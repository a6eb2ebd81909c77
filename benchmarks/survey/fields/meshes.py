"""These calls survey finite elements, finite differences, spline geometry and model reduction."""

# mypy: disable-error-code="import-not-found, import-untyped, no-any-return"

import numpy as np
from numpy.typing import ArrayLike

from survey.registry import Vector, call, noise

LINE = np.linspace(0, 1, 31)


@call("scikit-fem", 1.5, 0.8, 2.0)
def poisson_with_varying_conductivity(x: Vector) -> ArrayLike:
    import skfem as fem
    from skfem.helpers import dot, grad

    basis = fem.Basis(fem.MeshTri().refined(3), fem.ElementTriP1())
    stiffness = fem.BilinearForm(lambda u, v, w: (x[0] + x[1] * w.x[0]) * dot(grad(u), grad(v)))
    load = fem.LinearForm(lambda v, w: x[2] * v)
    return fem.solve(*fem.condense(stiffness.assemble(basis), load.assemble(basis), D=basis.get_dofs()))


@call("scikit-fem", 200.0, 0.3, 0.05)
def cantilever_deflection(x: Vector) -> ArrayLike:
    import skfem as fem
    from skfem.models.elasticity import lame_parameters, linear_elasticity

    mesh = fem.MeshQuad.init_tensor(np.linspace(0, 4, 9), np.linspace(0, 1, 4))
    basis = fem.Basis(mesh, fem.ElementVector(fem.ElementQuad1()))
    stiffness = linear_elasticity(*lame_parameters(x[0], x[1])).assemble(basis)
    weight = fem.LinearForm(lambda v, w: -x[2] * v[1]).assemble(basis)
    return fem.solve(*fem.condense(stiffness, weight, D=basis.get_dofs(lambda p: p[0] == 0)))


@call("scikit-fem", 1.3, 0.8)
def torsion_of_a_resized_bar(x: Vector) -> ArrayLike:
    import skfem as fem
    from skfem.models.poisson import laplace, unit_load

    basis = fem.Basis(fem.MeshTri().refined(2).scaled([x[0], x[1]]), fem.ElementTriP2())
    load = unit_load.assemble(basis)
    return load @ fem.solve(*fem.condense(laplace.assemble(basis), load, D=basis.get_dofs()))


@call("scikit-fem", 2.0, 0.6)
def membrane_frequencies(x: Vector) -> ArrayLike:
    import skfem as fem
    from skfem.models.poisson import laplace

    basis = fem.Basis(fem.MeshTri().refined(3), fem.ElementTriP1())
    mass = fem.BilinearForm(lambda u, v, w: (1 + x[1] * w.x[0]) * u * v).assemble(basis)
    system = fem.condense(x[0] * laplace.assemble(basis), mass, D=basis.get_dofs())
    values, _ = fem.solve(*system, solver=fem.solver_eigen_scipy_sym(k=3, sigma=0.0))
    return np.sqrt(np.sort(values))


@call("scikit-fem", 0.4, 3.0)
def transient_cooling(x: Vector) -> ArrayLike:
    import skfem as fem
    from scipy.sparse.linalg import splu
    from skfem.models.poisson import laplace, mass

    basis = fem.Basis(fem.MeshQuad().refined(3), fem.ElementQuad1())
    capacity = mass.assemble(basis)
    loss = x[0] * laplace.assemble(basis) + x[1] * mass.assemble(basis.boundary())
    factors = splu((capacity + 0.01 * loss).tocsc())
    temperature = basis.ones()
    for _ in range(10):
        temperature = factors.solve(capacity @ temperature)
    return basis.probes(np.array([[0.3, 0.55], [0.4, 0.9]])) @ temperature


@call("scikit-fem", 5.0, 0.1)
def lossy_helmholtz(x: Vector) -> ArrayLike:
    import skfem as fem
    from skfem.helpers import dot, grad

    basis = fem.Basis(fem.MeshTri().refined(3), fem.ElementTriP1())
    square = x[0] ** 2 * (1 + 1j * x[1])
    form = fem.BilinearForm(lambda u, v, w: dot(grad(u), grad(v)) - square * u * v, dtype=np.complex128)
    source = basis.point_source(np.array([0.3, 0.4])).astype(complex)
    return fem.solve(*fem.condense(form.assemble(basis), source, D=basis.get_dofs()))


@call("scikit-fem", 0.8, 5.0)
def nonlinear_diffusion_energy(x: Vector) -> ArrayLike:
    import skfem as fem
    from skfem.helpers import dot, grad
    from skfem.models.poisson import unit_load

    basis = fem.Basis(fem.MeshTri().refined(2), fem.ElementTriP1())
    form = fem.BilinearForm(lambda u, v, w: (1 + x[0] * w["last"] ** 2) * dot(grad(u), grad(v)))
    load, field = x[1] * unit_load.assemble(basis), basis.zeros()
    for _ in range(5):
        matrix = form.assemble(basis, last=basis.interpolate(field))
        field = fem.solve(*fem.enforce(matrix, load, D=basis.get_dofs()))
    energy = fem.Functional(lambda w: dot(grad(w["u"]), grad(w["u"])))
    return energy.assemble(basis, u=basis.interpolate(field))


@call("findiff", 4.0, 1.5)
def second_derivative(x: Vector) -> ArrayLike:
    from findiff import Diff

    return (Diff(0, LINE[1], acc=4) ** 2)(np.sin(x[0] * LINE) * np.exp(-x[1] * LINE))


@call("findiff", 0.3, 0.5, 2.0)
def anisotropic_operator(x: Vector) -> ArrayLike:
    from findiff import Diff

    across, down = np.meshgrid(LINE[::2], LINE[::2], indexing="ij")
    operator = Diff(0, LINE[2]) ** 2 + x[2] * Diff(1, LINE[2]) ** 2
    return operator(np.exp(-((across - x[0]) ** 2 + (down - 0.5) ** 2) / x[1] ** 2))


@call("findiff", 1.6, 3.0)
def stretched_grid(x: Vector) -> ArrayLike:
    from findiff import Diff

    grid = (0.1 + LINE) ** x[0]
    return Diff(0, grid)(np.tanh(x[1] * grid))


@call("findiff", 1.5, 20.0, 0.7)
def boundary_value_problem(x: Vector) -> ArrayLike:
    from findiff import PDE, BoundaryConditions, Diff, Identity

    first = Diff(0, LINE[1])
    conditions = BoundaryConditions(LINE.shape)
    conditions[0] = 1.0
    conditions[-1] = x[2]
    # findiff cannot build the matrix of an operator whose coefficients are NumPy scalars.
    operator = first**2 + float(x[0]) * first + float(x[1]) * Identity()
    return PDE(operator, np.cos(2 * LINE), conditions).solve()


@call("findiff", 1.2, 0.1)
def anharmonic_levels(x: Vector) -> ArrayLike:
    from findiff import Diff
    from scipy import sparse

    grid = np.linspace(-5, 5, 50)
    kinetic = -0.5 * (Diff(0, grid[1] - grid[0], periodic=True) ** 2).matrix(grid.shape)
    hamiltonian = kinetic + sparse.diags(0.5 * x[0] * grid**2 + x[1] * grid**4)
    return np.linalg.eigvalsh(hamiltonian.toarray())[:4]


@call("findiff", 1.2, 0.7)
def curl_of_a_vortex(x: Vector) -> ArrayLike:
    from findiff import Curl

    a, b, c = np.meshgrid(*[np.linspace(-1, 1, 9)] * 3, indexing="ij")
    core = np.exp(-(a**2 + b**2) / x[1] ** 2)
    return Curl(h=[0.25] * 3)(np.array([-x[0] * b * core, x[0] * a * core, c * core]))


@call("geomdl", 1.0, 2.0, 3.0, -1.0)
def bspline_points(x: Vector) -> ArrayLike:
    from geomdl import BSpline, knotvector

    curve = BSpline.Curve()
    curve.degree = 3
    curve.ctrlpts = [[0, 0], [x[0], x[1]], [2, 1], [x[2], x[3]], [4, 0]]
    curve.knotvector = knotvector.generate(3, 5)
    curve.sample_size = 15
    return np.array(curve.evalpts)


@call("geomdl", 0.7, 1.2)
def nurbs_arc_length(x: Vector) -> ArrayLike:
    from geomdl import NURBS, operations

    curve = NURBS.Curve()
    curve.degree = 2
    curve.ctrlpts = [[1, 0, 0], [x[1], x[1], 0], [0, 1, 0]]
    curve.weights = [1, x[0], 1]
    curve.knotvector = [0, 0, 0, 1, 1, 1]
    return operations.length_curve(curve)


@call("geomdl", 0.4, 1.5)
def curvature_with_a_free_knot(x: Vector) -> ArrayLike:
    from geomdl import BSpline

    curve = BSpline.Curve()
    curve.degree = 3
    curve.ctrlpts = [[0, 0], [1, x[1]], [2, 1], [3, -1], [4, 0]]
    curve.knotvector = [0, 0, 0, 0, x[0], 1, 1, 1, 1]
    return np.array([curve.derivatives(u, order=2) for u in (0.15, 0.6, 0.85)])


@call("geomdl", 1.5, 0.6)
def surface_normals(x: Vector) -> ArrayLike:
    from geomdl import BSpline, knotvector, operations

    surface = BSpline.Surface()
    surface.degree_u = surface.degree_v = 2
    net = [[i, j, x[0] * np.sin(x[1] * i) * np.cos(0.7 * j)] for i in range(4) for j in range(4)]
    surface.set_ctrlpts(net, 4, 4)
    surface.knotvector_u = surface.knotvector_v = knotvector.generate(2, 4)
    return np.array([operations.normal(surface, uv)[1] for uv in ([0.2, 0.3], [0.7, 0.6])])


@call("geomdl", 3.0, 4.0, -2.0)
def curve_through_points(x: Vector) -> ArrayLike:
    from geomdl import fitting

    curve = fitting.interpolate_curve([(0, 0), (x[0], x[1]), (-1, 4), (-4, x[2]), (-4, -5)], 3)
    return np.array(curve.evaluate_list([0.1, 0.4, 0.65, 0.9]))


@call("geomdl", 0.8, 2.5)
def least_squares_curve(x: Vector) -> ArrayLike:
    from geomdl import fitting

    points = [(t, x[0] * np.sin(x[1] * t)) for t in LINE[::3]]
    return np.array(fitting.approximate_curve(points, 3, ctrlpts_size=5).ctrlpts)


def waves(x: Vector) -> Vector:
    """Return snapshots, one a column, of two damped travelling waves with a little noise."""
    space, time = np.meshgrid(np.linspace(-3, 3, 20), np.linspace(0, 4, 25), indexing="ij")
    slow = np.cos(space - x[0] * time) * np.exp(-x[2] * time) / np.cosh(space)
    return slow + 0.5 * np.sin(2 * space - x[1] * time) + 1e-3 * noise(20, 25)


@call("pydmd", 1.3, 3.1, 0.2)
def dmd_eigenvalues(x: Vector) -> ArrayLike:
    from pydmd import DMD

    return np.sort_complex(DMD(svd_rank=4).fit(waves(x)).eigs)


@call("pydmd", 1.3, 3.1, 0.2)
def dmd_reconstruction(x: Vector) -> ArrayLike:
    from pydmd import DMD

    return DMD(svd_rank=4, exact=True, opt=True).fit(waves(x)).reconstructed_data.real


@call("pydmd", 1.3, 3.1, 0.2)
def higher_order_frequencies(x: Vector) -> ArrayLike:
    from pydmd import HODMD

    return np.sort(HODMD(svd_rank=4, d=8, svd_rank_extra=-1).fit(waves(x)[8:9]).frequency)[2:]


@call("pydmd", 1.3, 3.1, 0.2)
def total_least_squares_forecast(x: Vector) -> ArrayLike:
    from pydmd import DMD

    snapshots = waves(x)
    return DMD(svd_rank=4, tlsq_rank=4).fit(snapshots).predict(snapshots[:, -1])


@call("pydmd", 0.9, 0.2, 0.5)
def dmd_with_control(x: Vector) -> ArrayLike:
    from pydmd import DMDc

    inputs, states = noise(1, 15), [np.array([1.0, -1.0])]
    for u in inputs[0]:
        states.append(np.array([[x[0], x[1]], [-0.3, 0.7]]) @ np.tanh(states[-1]) + u * np.array([x[2], 1]))
    return DMDc(svd_rank=-1).fit(np.array(states).T, inputs).reconstructed_data().real


@call("pydmd", 1.3, 3.1, 0.2)
def forward_backward_amplitudes(x: Vector) -> ArrayLike:
    from pydmd import FbDMD

    return np.sort(np.abs(FbDMD(svd_rank=4).fit(waves(x)).amplitudes))
