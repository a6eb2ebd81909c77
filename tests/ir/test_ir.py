"""The IR: each primitive's rules against each other and against differences, and simplification."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import cases
import diffiface as di
from diffiface.ir import derivatives, pairs
from diffiface.ir.core import FLOAT64, INT, PRIMITIVES, Program, constant, full, placeholder
from diffiface.ir.primitives import densities, distributions, incomplete, special, structure, windows
from diffiface.ir.primitives import elementwise as e
from diffiface.ir.transforms.simplify import simplify
from programs import recorded, run


def check_modes_agree(program, inputs, n_x):
    """<w, J v> = <w J, v>. Gives v and J v."""
    rng = np.random.default_rng(0)
    v = [rng.normal(size=x.shape).astype(x.dtype)[()] for x in program.inputs[:n_x]]
    w = rng.normal(size=program.outputs[0].shape).astype(program.outputs[0].dtype)[()]
    pushed = run(derivatives.jvp(program, n_x, 1), *inputs, *v)[0]
    pulled = run(derivatives.vjp(program, n_x, 1), *inputs, w)[:n_x]
    assert_allclose(np.vdot(w, pushed), sum(map(np.vdot, pulled, v)), rtol=1e-11, atol=1e-12)
    return v, pushed


@pytest.mark.parametrize("case", cases.ALL, ids=str)
def test_modes_agree_and_simplification_changes_nothing(case):
    program, inputs, n_x = recorded(case)
    check_modes_agree(program, inputs, n_x)
    gradient = derivatives.gradient(program, n_x)
    expected = run(gradient, *inputs)
    for simpler in simplify(gradient), derivatives.gradient(simplify(program), n_x):
        assert simpler.inputs == program.inputs
        for one, other in zip(run(simpler, *inputs), expected, strict=True):
            assert_allclose(one, other, rtol=1e-12, atol=1e-13, strict=True)


ROWS = constant(np.array([2, 0, 2]))
#: Primitives that no NumPy function records by itself: how to apply each, and to how many vectors.
UNRECORDED = {
    "alias": (e.alias, 1),
    "logistic": (e.logistic, 1),
    "exp_share": (e.exp_share, 2),
    "over_exp": (e.over_exp, 3),
    "direction": (e.direction, 2),
    "one_minus_square": (e.one_minus_square, 1),
    "lorentzian": (e.lorentzian, 1),
    "sech_squared": (lambda a: e.sech_squared(a, e.tanh(a)), 1),
    "cosine": (lambda a, b: e.cosine(a, b, e.hypot(a, b)), 2),
    "cofactors": (lambda *rows: PRIMITIVES["cofactors"](structure.stack(rows)), 3),
    "expm_frechet": (
        lambda *rows: PRIMITIVES["expm_frechet"](-structure.stack(rows), structure.stack(rows[::-1])),
        3,
    ),
    "inverse_mills": (lambda a: PRIMITIVES["inverse_mills"](a), 1),
    "exprel_derivative": (lambda a: PRIMITIVES["exprel_derivative"](1, a), 1),
    "erfcx_derivative": (lambda a: PRIMITIVES["erfcx_derivative"](1, a), 1),
    "gammainc_derivative": (lambda *args: PRIMITIVES["gammainc_derivative"]((1,), *args), 2),
    "betainc_derivative": (lambda *args: PRIMITIVES["betainc_derivative"]((1, 0), *args), 3),
    "stdtr_derivative": (lambda *args: PRIMITIVES["stdtr_derivative"]((1,), *args), 2),
    "student_log_density": (lambda *args: densities.student(2, *args), 2),
    "gamma_log_density": (lambda a, x: incomplete._gamma_by_x(a + 400, x + 400), 2),
    "beta_log_density": (lambda a, b, x: incomplete._beta_by_x(a + 200, b + 200, 0.5 + x / 100), 3),
    "student_constant": (lambda n: densities.student_constant(1, n), 1),
    "student_quantile": (lambda n, q: distributions.student_quantile(n + 2, q / 3), 2),
    "stirling_error": (lambda a: densities.stirling_error(1, a), 1),
    "beta_quantile": (lambda a, b, q: distributions.beta_quantile(a, b, q / 3, -1), 3),
    "log_2cosh": (distributions.log_2cosh, 1),
    "with_value": (lambda a: distributions.with_value(e.square(a) - 1, (a - 1) * (a + 1)), 1),
    "polygamma_difference": (lambda a, step: special.polygamma_difference(1, a, step / 300), 2),
    "rgamma_derivative": (lambda a: PRIMITIVES["rgamma_derivative"](2, a - 1), 1),
    "pseudo_huber_slope": (lambda *args: PRIMITIVES["pseudo_huber_slope"](*args), 2),
    "scatter_add": (lambda a: structure.scatter_add(a, ROWS, 4), 1),
    "update": (lambda a, b: windows.update(a, full((), 1, INT), structure.along(b, 0, range(2)), (1,)), 2),
    "accumulate": (lambda a, b: windows.accumulate(a, ROWS, b, ()), 2),
    "embed": (lambda a, b: structure.embed([a, b], [(range(3),), (range(4, -1, -2),)], (5,)), 2),
}


@pytest.mark.parametrize("name", UNRECORDED)
def test_primitives_that_only_derivatives_use(name):
    build, count = UNRECORDED[name]
    nodes = tuple(placeholder((3,), FLOAT64) for _ in range(count))
    program = Program(nodes, (build(*nodes),))
    inputs = np.random.default_rng(1).uniform(0.5, 2, (count, 3))
    v, pushed = check_modes_agree(program, inputs, count)
    up, down = (run(program, *(inputs + step * np.array(v)))[0] for step in (1e-6, -1e-6))
    assert_allclose(pushed, (up - down) / 2e-6, atol=1e-8)
    expanded = program.rewrite(lambda node: node.prim.expand(node))
    assert_allclose(run(expanded, *inputs), run(program, *inputs), rtol=1e-15)


def test_every_primitive_with_a_derivative_is_checked():
    seen = {node.prim.name for case in cases.ALL for node in recorded(case)[0].nodes}
    ours = {name: prim for name, prim in PRIMITIVES.items() if type(prim).__module__.startswith("diffiface.")}
    needed = {name for name, prim in ours.items() if prim.differentiable}
    elsewhere = {"item", "scan", "external"}  # in test_loops.py and test_ways_out.py
    elsewhere |= {"ivp", "flow", "adjoint", "integral", "solution"}  # in solvers/, as are these marks
    elsewhere |= {"with_slope", "without_slope", "witnessed", "still_at_zero"}
    # Only second derivatives need the rules of these, in library/.
    elsewhere |= {"carlson_integral", "logm_frechet", "complex_polygamma_real", "complex_polygamma_imag"}
    elsewhere |= {f"complex_{name}" for name in ("cofactors", "expm_frechet", "logm_frechet", "sparse_eigh")}
    elsewhere |= {"real", "imag", "complex"}  # which are split into others, as are these
    elsewhere |= {prim.name for prim in pairs.splitting.RULES if prim.name.startswith("complex_")}
    assert needed - seen - elsewhere - {*UNRECORDED} == set()


def test_stop_gradient():
    x = placeholder((), FLOAT64)
    assert run(derivatives.gradient(Program((x,), (x * e.stop_gradient(x),)), 1), np.float64(3)) == [3, 9]


def test_simplification_merges_folds_and_drops():
    x = placeholder((3,), FLOAT64)
    one = e.exp(constant(np.zeros(3)))
    program = simplify(Program((x,), (e.sin(x) * one + e.sin(e.negative(-x)),)))
    assert [node.prim.name for node in program.nodes] == ["input", "sin", "add"]
    assert str(program).splitlines()[1] == "v1: float64[3] = sin(x0)"


def test_a_recurrence_of_100_000_steps():
    def f(x):
        for _ in range(100_000):
            x = x * 1.00001
        return x

    assert_allclose(di.prepare(f, 1.0).gradient(2.0), 1.00001**100_000, rtol=1e-10)


def test_a_loop_over_100_000_entries():
    x = np.random.default_rng(0).normal(size=100_000)
    assert_array_equal(di.gradient(lambda x: sum(x[k] ** 2 for k in range(len(x))), x), 2 * x)
