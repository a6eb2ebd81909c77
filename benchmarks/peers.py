"""Each library used directly, as a baseline.

All take x as a NumPy array and return NumPy results in float64, as an optimiser needs. The libraries get
their args converted once, at the first call.
"""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

Call = Callable[..., Any]


def _jax_jit(f: Call, op: str, x: Any, args: tuple[Any, ...]) -> Call:
    import jax

    jax.config.update("jax_enable_x64", True)  # type: ignore[no-untyped-call]
    own = functools.partial(f, jax.numpy)
    if op == "hvp":
        product = jax.jit(lambda x, v: jax.jvp(jax.grad(own), (x,), (v,))[1])
        return lambda x, v: np.asarray(product(x, v))
    modes: Any = {"gradient": jax.grad, "jacobian": jax.jacfwd, "hessian": jax.hessian}
    compiled, held = jax.jit(modes[op](own)), jax.device_put(args)
    return lambda x, *_: np.asarray(compiled(x, *held))


def _torch(f: Call, op: str, x: Any, args: tuple[Any, ...]) -> Call:
    import torch

    held = [torch.from_numpy(a) for a in args]

    def call(x: Any, *_: Any) -> Any:
        leaf = torch.from_numpy(x).requires_grad_()
        return torch.autograd.grad(f(torch, leaf, *held), leaf)[0].numpy()

    return call


def _autograd(f: Call, op: str, x: Any, args: tuple[Any, ...]) -> Call:
    import autograd.numpy

    gradient: Call = autograd.grad(functools.partial(f, autograd.numpy))
    return gradient


def _casadi(f: Call, op: str, x: Any, args: tuple[Any, ...]) -> Call:
    import casadi

    symbols = casadi.SX.sym("x", x.size)
    y = f(casadi, casadi.vertsplit(symbols), *args)
    function = casadi.Function("f", [symbols], [casadi.densify(casadi.gradient(y, symbols))])
    memory: Any
    result: Any = np.zeros(x.size)
    memory, run = function.buffer()
    memory.set_res(0, memoryview(result))

    def call(x: Any, *_: Any, owner: Any = function) -> Any:
        memory.set_arg(0, memoryview(x))
        run()
        return result.copy()

    return call


PEERS = {"jax.jit": _jax_jit, "torch": _torch, "autograd": _autograd, "CasADi": _casadi}


def baseline(peer: str, f: Call, op: str) -> Call:
    """It sets itself up at its first call, which the runner counts as preparation."""
    ready: Call | None = None

    def call(x: Any, *args: Any) -> Any:
        nonlocal ready
        if ready is None:
            ready = PEERS[peer](f, op, x, args)
        return ready(x, *args)

    return call
