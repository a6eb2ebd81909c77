"""Time derivatives, on the tape and on each library used directly, and print a table in microseconds.

Every contender takes x as a NumPy array and returns NumPy results, in float64, as an optimiser needs. The
libraries get their args converted beforehand. Takes pyperf's options, and --only TEXT to pick workloads.
"""

import functools
import time
from collections.abc import Callable
from typing import Any

import numpy as np
import pyperf
from workloads import WORKLOADS

import diffiface as di

Call = Callable[[], Any]
Maker = Callable[..., Call]


def tape() -> Maker:
    backend = di.backend("tape")

    def make(f: Any, x: Any, *args: Any) -> Call:
        prep = di.prepare(functools.partial(f, np), x, *args, backend=backend)
        return lambda: prep.value_and_gradient(x, *args)

    return make


def jax_jit() -> Maker:
    import jax

    jax.config.update("jax_enable_x64", True)  # type: ignore[no-untyped-call]

    def make(f: Any, x: Any, *args: Any) -> Call:
        compiled, held = jax.jit(jax.value_and_grad(functools.partial(f, jax.numpy))), jax.device_put(args)
        return lambda: [np.asarray(result) for result in compiled(x, *held)]

    return make


def torch_eager() -> Maker:
    import torch

    def make(f: Any, x: Any, *args: Any) -> Call:
        held = [torch.from_numpy(a) for a in args]

        def call() -> Any:
            leaf = torch.from_numpy(x).requires_grad_()
            y = f(torch, leaf, *held)
            return y.item(), torch.autograd.grad(y, leaf)[0].numpy()

        return call

    return make


def hips_autograd() -> Maker:
    import autograd.numpy

    def make(f: Any, x: Any, *args: Any) -> Call:
        both = autograd.value_and_grad(functools.partial(f, autograd.numpy))
        return lambda: both(x, *args)

    return make


def casadi_scalars() -> Maker:
    import casadi

    def make(f: Any, x: Any, *args: Any) -> Call:
        symbols = casadi.SX.sym("x", x.size)
        y = f(casadi, casadi.vertsplit(symbols), *args)
        function = casadi.Function("f", [symbols], [y, casadi.densify(casadi.gradient(y, symbols))])
        memory: Any
        results: Any = np.zeros(1), np.zeros(x.size)
        memory, run = function.buffer()
        memory.set_arg(0, memoryview(x))
        for k, result in enumerate(results):
            memory.set_res(k, memoryview(result))

        def call(owners: Any = (function, memory)) -> Any:
            run()
            return results[0][0], results[1].copy()

        return call

    return make


def one_off() -> Maker:
    return lambda f, x, *args: functools.partial(di.value_and_gradient, functools.partial(f, np), x, *args)


OURS = {"diffiface": tape, "one-off": one_off}
PEERS = {"jax.jit": jax_jit, "torch": torch_eager, "autograd": hips_autograd, "CasADi": casadi_scalars}
CONTENDERS = OURS | PEERS


def set_up_matrix(f: Any, x: Any, op: str, contender: str) -> tuple[Call, float]:
    """For a Jacobian, a Hessian or an HVP, which are checked against autograd's."""
    import autograd.numpy

    v = np.cos(x)
    given = (x, v) if op == "hvp" else (x,)
    began = time.perf_counter()
    if contender == "diffiface":
        run = getattr(di.prepare(functools.partial(f, np), x, ops=op), op)
    else:
        import jax

        jax_jit()
        own = functools.partial(f, jax.numpy)
        modes: Any = {"jacobian": jax.jacfwd(own), "hessian": jax.hessian(own)}
        run = jax.jit(modes.get(op) or (lambda x, v: jax.jvp(jax.grad(own), (x,), (v,))[1]))
    found, preparing = np.asarray(run(*given)), time.perf_counter() - began
    plain = functools.partial(f, autograd.numpy)
    product = autograd.make_jvp(plain if op == "jacobian" else autograd.grad(plain))(x)(v)[1]
    np.testing.assert_allclose(found if op == "hvp" else found @ v, product, rtol=1e-9, atol=1e-9)
    return lambda: np.asarray(run(*given)), preparing


@functools.cache
def set_up(workload: str, contender: str) -> tuple[Call, float]:
    """A call that is warm and right, and the seconds from the function to its first answer."""
    f, inputs, _, op = WORKLOADS[workload]
    rng = np.random.default_rng(0)
    x, *args = inputs(rng)
    if op != "gradient":
        return set_up_matrix(f, x, op, contender)
    make = CONTENDERS[contender]()
    began = time.perf_counter()
    call = make(f, x, *args)
    y, gradient = call()
    preparing = time.perf_counter() - began

    np.testing.assert_allclose(y, f(np, x, *args), rtol=1e-11)
    for direction in rng.normal(size=(3, *x.shape)):
        complex_step = f(np, x + 1e-30j * direction, *args).imag * 1e30
        np.testing.assert_allclose(np.vdot(gradient, direction), complex_step, rtol=1e-9)
    return call, preparing


def time_calls(loops: int, workload: str, contender: str) -> float:
    call, _ = set_up(workload, contender)
    began = time.perf_counter()
    for _ in range(loops):
        call()
    return time.perf_counter() - began


def table(seconds: dict[str, dict[str, float]]) -> str:
    headings = ["Workload", *CONTENDERS, "Lead", "prepare (ms)"]
    rows = [headings, ["---"] + ["---:"] * (len(headings) - 1)]
    for workload, times in seconds.items():
        lead = min(times[name] for name in PEERS if name in times) / times["diffiface"]
        per_call = [f"{times[name] * 1e6:,.1f}" if name in times else "" for name in CONTENDERS]
        rows.append([workload, *per_call, f"{lead:.1f}", f"{set_up(workload, 'diffiface')[1] * 1e3:.0f}"])
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def main() -> None:
    runner = pyperf.Runner(
        processes=2, values=5, add_cmdline_args=lambda command, args: command.extend(["--only", args.only])
    )
    runner.argparser.add_argument("--only", default="", help="run the workloads whose name has this text")
    runner.argparser.set_defaults(copy_env=True, quiet=True)  # workers would lose the thread settings
    options = runner.parse_args()
    pairs = [
        (name, contender)
        for name, workload in WORKLOADS.items()
        if options.only in name
        for contender in (*(OURS if workload.op == "gradient" else ["diffiface"]), *workload.peers)
    ]
    if not options.worker:
        for pair in pairs:  # so that a wrong answer stops the run before anything is timed
            set_up(*pair)
    seconds: dict[str, dict[str, float]] = {}
    for workload, contender in pairs:
        timed = runner.bench_time_func(f"{workload}: {contender}", time_calls, workload, contender)
        if not options.worker:
            seconds.setdefault(workload, {})[contender] = timed.median()
    if not options.worker:
        print("\n" + table(seconds))


if __name__ == "__main__":
    main()
