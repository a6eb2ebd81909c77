"""Complex x, args and y: one convention for every operator, backend and kind of code."""

import cmath
import pickle
import warnings

import autograd.numpy as anp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import diffiface as di
import optional
from checker import BACKENDS, make_backend
from diffiface.testing import check_derivatives

jax, jnp, torch = map(optional.library, ("jax", "jax.numpy", "torch"))

START, Z = np.array([0.3 + 0.1j, -0.5 + 0.7j]), np.array([0.4 - 0.2j, 0.6 + 0.9j])
V, W = np.array([1 + 2j, -0.5j]), np.array([0.5 - 1j, 2 + 1j])
C = np.array([1 - 1j, 2j])
EVERY = [*BACKENDS, "finite"]
KINDS = [*[(np, label) for label in EVERY], (jnp, "jax"), (torch, "torch"), (anp, "autograd")]


def backend(label):
    return label if label == "finite" else make_backend(label)


def kind_name(value):
    return value if isinstance(value, str) else getattr(value, "__name__", "absent")


def model(xp):
    """It is not analytic."""
    return lambda z, c: c * xp.exp(z) + xp.conj(z) ** 2


def loss(xp):
    return lambda z, c: xp.sum(xp.abs(z) ** 4 + xp.real(c * z**2))


def pushed(z, v):
    return C * np.exp(z) * v + 2 * np.conj(z * v)


def gradient_at(z):
    return 4 * abs(z) ** 2 * z + 2 * np.conj(C * z)


def hvp_at(z, v):
    return 8 * abs(z) ** 2 * v + 4 * z**2 * np.conj(v) + 2 * np.conj(C * v)


DIRECTIONS = np.eye(4).view(complex)


@pytest.mark.parametrize(("xp", "label"), KINDS, ids=kind_name)
def test_a_real_result(xp, label):
    prep = di.prepare(loss(xp), START, C, backend=backend(label), ops=["gradient", "hvp", "hessian"])
    value, gradient = prep.value_and_gradient(Z, C)
    assert (type(value), gradient.dtype) == (np.float64, complex)
    assert_allclose(gradient, gradient_at(Z), rtol=1e-6)
    assert_allclose(prep.hvp(Z, V, C), hvp_at(Z, V), rtol=1e-4)
    assert_allclose(prep.hessian(Z, C), hvp_at(Z, DIRECTIONS).view(float), atol=1e-4)


@pytest.mark.parametrize(("xp", "label"), KINDS, ids=kind_name)
def test_a_complex_result(xp, label):
    prep = di.prepare(model(xp), START, C, backend=backend(label), ops=["jacobian", "jvp", "vjp"])
    value, matrix = prep.value_and_jacobian(Z, C)
    assert_allclose(value, model(np)(Z, C))
    assert_allclose(matrix, pushed(Z, DIRECTIONS).T, atol=1e-7)
    assert_allclose(prep.jvp(Z, V, C), pushed(Z, V), rtol=1e-6)
    assert_allclose(prep.vjp(Z, W, C).view(float), np.real(W.conj() @ matrix), rtol=1e-6)


@pytest.mark.parametrize(("xp", "label"), KINDS, ids=kind_name)
def test_a_complex_result_of_a_real_number(xp, label):
    def f(t):
        return xp.exp(2j * t)

    found = di.value_derivative_and_second_derivative(f, 0.3, backend=backend(label))
    assert_allclose(found, np.exp(0.6j) * np.array([1, 2j, -4]), rtol=1e-5)
    with pytest.raises(di.InputError, match="take a jacobian"):
        di.gradient(f, 0.3, backend=backend(label))


@pytest.mark.parametrize("label", EVERY)
def test_single_precision_stays(label):
    z, c = Z.astype(np.complex64), C.astype(np.complex64)
    value, gradient = di.value_and_gradient(loss(np), z, c, backend=backend(label))
    assert (value.dtype, gradient.dtype) == (np.float32, np.complex64)
    assert_allclose(gradient, gradient_at(Z), rtol=1e-2 if label == "finite" else 1e-5)
    assert di.jacobian(model(np), z, 2j, backend=backend(label)).dtype == np.complex64


def test_arrays_of_other_libraries_come_back():
    found = di.gradient(loss(torch), torch.tensor(Z), torch.tensor(C))
    assert_allclose(found.numpy(), gradient_at(Z))
    found = di.gradient(loss(jnp), jnp.asarray(Z, jnp.complex64), jnp.asarray(C, jnp.complex64))
    assert isinstance(found, jax.Array)
    assert_allclose(found, gradient_at(Z), rtol=1e-5)


@pytest.mark.parametrize("label", EVERY)
def test_structures_and_python_numbers(label):
    def f(p, c):
        return {"z": c * cmath.sin(p["z"]) * p["r"], "r": abs(p["z"]) ** 2}

    prep = di.prepare(f, {"z": 1j, "r": 1.0}, 1 + 0j, ops="jacobian", backend=backend(label))
    z, c = 0.5 + 0.25j, 2 - 1j
    slope = 3 * c * cmath.cos(z)
    expected = [[slope, 1j * slope, c * cmath.sin(z)], [1, 0.5, 0]]
    assert_allclose(prep.jacobian({"z": z, "r": 3.0}, c), expected, atol=1e-7)


@pytest.mark.parametrize("label", BACKENDS)
def test_a_python_number_in_args_keeps_its_type_and_the_sign_of_a_zero(label):
    def f(p, e):
        return (np.complex64(1) * e**0.5 * p).imag

    prep = di.prepare(f, np.float32(1), -4 + 0j, backend=backend(label))
    value, slope = prep.value_and_gradient(np.float32(1), complex(-4, -0.0))
    assert (value.dtype, value, slope) == (np.float32, -2, -2)


def test_the_rules_of_a_complex_step():
    rules = {"jvp": lambda i, o, t: t[0] * np.cos(i[0])}, {"vjp": lambda i, o, c: (c * np.cos(i[0]).conj(),)}
    for rule in rules:
        sine = di.custom_rule(np.sin, **rule)
        found = di.gradient(lambda z, sine=sine: np.sum(abs(sine(z)) ** 2), Z)
        assert_allclose(found, 2 * np.sin(Z) * np.cos(Z).conj())


def test_ravel():
    flat, unravel = di.ravel({"z": Z, "r": 1.0})
    assert_array_equal(flat, [0.4, -0.2, 0.6, 0.9, 1])
    assert_array_equal(unravel(2 * flat)["z"], 2 * Z)


@pytest.mark.parametrize("label", BACKENDS)
def test_sparse_matrices_and_operators(label):
    expected = pushed(Z, DIRECTIONS).T
    for sparse in True, np.kron(np.eye(2), [1, 1]):
        found = di.jacobian(model(np), Z, C, backend=backend(label), sparse=sparse)
        assert found.nnz == 4
        assert_allclose(found.toarray(), expected)
    operator = di.prepare(model(np), START, C, backend=backend(label), ops="linearize").linearize(Z, C)[1]
    assert_allclose(operator @ V.view(float), pushed(Z, V))
    found = di.hessian(loss(np), Z, C, backend=backend(label), sparse=True)
    assert_allclose(found.toarray(), hvp_at(Z, DIRECTIONS).view(float))


def test_out():
    out = np.empty(2, complex)
    assert di.prepare(loss(np), START, C).gradient(Z, C, out=out) is out
    assert_allclose(out, gradient_at(Z))
    out = np.empty((2, 4), complex)
    assert di.prepare(model(np), START, C, ops="jacobian").jacobian(Z, C, out=out) is out
    assert_allclose(out, pushed(Z, DIRECTIONS).T)
    with pytest.raises(di.InputError):
        di.prepare(loss(np), START, C).gradient(Z, C, out=np.empty(2))


def square_sum(z):
    return np.sum(abs(z) ** 2)


def test_pickles_and_other_dtypes():
    prep = pickle.loads(pickle.dumps(di.prepare(square_sum, START)))
    assert_allclose(prep.gradient(Z), 2 * Z)
    assert_allclose(prep.gradient(np.repeat(Z, 2)[::2]), 2 * Z)
    with pytest.raises(di.DiffifaceError, match="complex128"):
        di.prepare(square_sum, START.real).gradient(Z)


def test_nested_derivatives():
    def f(z):
        return np.sum(np.real(np.conj(V) * di.gradient(loss(np), z, C)))

    assert_allclose(di.prepare(f, START).gradient(Z), hvp_at(Z, V))


def test_checks():
    ops = ["jacobian", "jvp", "vjp"]
    check_derivatives(model(np), Z, C, ops=ops)
    check_derivatives(model(np), Z, C, ops="jacobian", sparse=True)
    check_derivatives(loss(np), Z, C, ops=["gradient", "hvp", "hessian"])
    di.prepare(model(np), START, C, ops=ops).check(Z, C)
    with pytest.raises(AssertionError, match=r"gradient at x\[0\]\.imag"):
        check_derivatives(square_sum, Z[:1], by_hand=lambda z: 2 * z.conj())
    with pytest.raises(AssertionError, match=r"at \[0, 0\], for y\.imag and x,"):
        check_derivatives(lambda t: 1j * t, 1.0, ops="jacobian", by_hand=lambda t: [[-1j]])


def stored(z):
    buffer = np.zeros(2)
    buffer[:] = z
    return buffer.sum()


def stored_one(z):
    buffer = np.zeros(2)
    buffer[0] = z[0]
    return buffer.sum()


@pytest.mark.parametrize(
    "f",
    [
        stored,
        stored_one,
        lambda z: z.astype(float).sum(),
        lambda z: np.array(z, float).sum(),
        lambda z: float(z[0]),
        lambda z: np.float64(z[0]),
        lambda z: np.sum(z, dtype=float),
    ],
)
def test_an_imaginary_part_is_dropped_as_loudly_as_by_numpy(f):
    with pytest.raises(np.exceptions.ComplexWarning):
        f(Z)
    with pytest.raises(np.exceptions.ComplexWarning):
        di.gradient(f, Z)
    with pytest.warns(np.exceptions.ComplexWarning):
        found = di.prepare(f, START).gradient(Z)
    with warnings.catch_warnings(action="ignore"):
        assert_array_equal(found, [f(np.array([1 + 0j, 0])), f(np.array([0, 1 + 0j]))])


@pytest.mark.parametrize("f", [lambda z: float(complex(z[0])), lambda z: np.add(z, 1, out=np.zeros(2)).sum()])
def test_what_numpy_or_python_refuses_is_refused(f):
    with pytest.raises(TypeError):
        di.gradient(f, Z)


@pytest.mark.parametrize("label", BACKENDS)
@pytest.mark.parametrize(
    "f", [np.sqrt, np.log, np.arcsin, np.arccosh, np.arctanh, np.angle, lambda z: z**0.3]
)
def test_the_sign_of_a_zero_decides_the_side_of_a_cut(f, label):
    def both_sides(x):
        z = x + 0j
        return np.stack([f(z), f(np.conj(z)), f(-(-x + 0j)), f(np.conj(z) + 0)])

    x = np.array([-2.0, -3.5])
    value, slope = di.prepare(both_sides, x - 1, ops="jvp", backend=backend(label)).value_and_jvp(
        x, np.ones(2)
    )
    assert_allclose(value, both_sides(x))
    assert_allclose(slope, (both_sides(x + 1e-6) - both_sides(x - 1e-6)) / 2e-6, atol=1e-8)


@pytest.mark.parametrize("label", BACKENDS)
@pytest.mark.parametrize(
    ("f", "slope", "z"),
    [
        (abs, lambda z: z.real / abs(z), 3e200 + 4e200j),
        (abs, lambda z: z.real / abs(z), 3e-200 + 4e-200j),
        (np.sqrt, lambda z: 0.5 / np.sqrt(z), 3e300 + 4e300j),
        (np.log, lambda z: 1 / z, 3e200 - 4e200j),
        (np.log, lambda z: 1 / z, 3e-200 - 4e-200j),
        (np.log1p, lambda z: 1 / (1 + z), 1e-20j),
        (np.tanh, lambda z: 0, 800 + 1j),
        (np.tan, lambda z: 0, 1 - 800j),
        (np.arcsinh, lambda z: 1 / z, 3e200 + 4e200j),
        (lambda z: (1e200 + 2e200j) / z, lambda z: -(1e200 + 2e200j) / z / z, 3e200 + 4e200j),
        (np.sign, lambda z: 1j * np.sign(z) * (1 / z).imag, 3e200 + 4e200j),
    ],
)
def test_no_needless_overflow(f, slope, z, label):
    z = np.complex128(z)
    found = di.prepare(f, np.complex128(1 + 1j), ops="jvp", backend=backend(label)).value_and_jvp(z, 1 + 0j)
    assert_allclose(found, [f(z), slope(z)], rtol=1e-13, atol=1e-320)
