"""What the tape needs from the C library, Python, NumPy and llvmlite, and what happens when it is missing."""

import _thread
import ctypes
import itertools
import os
import re
import subprocess
import sys

import llvmlite.binding as llvm
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special

import diffiface as di
import diffiface_tape
from diffiface_tape import host, symbols
from diffiface_tape.emit import scalar_ops, tuning
from diffiface_tape.link import cpython, threads

X = np.array([0.3, 0.7, 0.9])
LARGE = np.linspace(0, 1, 200_000)


def check_a_gradient():
    prep = di.prepare(lambda x: np.sum(np.sin(x)), X + 1)
    assert_allclose(np.hstack(prep.value_and_gradient(X)), [np.sum(np.sin(X)), *np.cos(X)], rtol=1e-14)
    return prep


def every_c_function(x):
    """Each function for which a kernel may call the C library, itself or through an LLVM intrinsic."""
    names = [*scalar_ops.LIBM, "floor", "ceil", "trunc", "rint", "sqrt", "copysign", "sin", "cos"]
    ufuncs = [getattr(np, name, None) or getattr(special, name) for name in names]
    results = [f(x + 1) if f is np.arccosh else f(*[x, x[::-1] / 3][: f.nin]) for f in ufuncs]
    return *results, np.sin(x * 2.0**70), np.cos(x * 2.0**70), 2**x, 10**x


@pytest.mark.parametrize("bytecode", [False, True])
@pytest.mark.parametrize("cpu", ["host", "baseline"])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_every_c_function_is_found(dtype, cpu, bytecode, monkeypatch):
    if bytecode:
        monkeypatch.setattr(tuning, "_MOST_COMPILED", 0)
    x = X.astype(dtype)
    prep = di.prepare(every_c_function, x / 2, ops="value", backend=di.backend("tape", cpu=cpu))
    for found, expected in zip(prep.value(x), every_c_function(x), strict=True):
        assert_allclose(found, expected, rtol=8 * np.finfo(dtype).eps, strict=True)


def test_a_missing_function_is_named(monkeypatch):
    monkeypatch.setitem(scalar_ops.LIBM, "tan", "no_such_function")
    with pytest.raises(di.BackendError, match=r"needs no_such_function, .* compile=False"):
        di.prepare(lambda x: np.sum(np.tan(x)), X)
    uncompiled = di.prepare(lambda x: np.sum(np.tan(x)), X + 1, backend=di.backend("tape", compile=False))
    assert_allclose(uncompiled.gradient(X), np.cos(X) ** -2)
    check_a_gradient()


def hide(monkeypatch, *names):
    address = symbols.address
    monkeypatch.setattr(symbols, "address", lambda name: None if name in names else address(name))


def test_a_missing_function_of_python_is_named(monkeypatch):
    hide(monkeypatch, "PyList_New")
    with pytest.raises(di.BackendError, match="needs PyList_New"):
        check_a_gradient()


def test_a_missing_function_that_only_llvm_calls_is_named(monkeypatch):
    hide(monkeypatch, "fmod")
    text = "define double @f(double %x, double %y) {\n%z = frem double %x, %y\nret double %z\n}"
    with pytest.raises(di.BackendError, match="needs fmod"):
        host.load(text, host.target())


def test_without_native_threads_the_caller_does_all(monkeypatch):
    hide(monkeypatch, "pthread_create", "CreateThread")
    monkeypatch.setattr(threads, "share", host.in_turn(threads._load_pool))
    assert threads.share() is None
    prep = di.prepare(lambda x: np.sum(np.sin(x)), LARGE + 1, backend=di.backend("tape", threads=2))
    assert_allclose(prep.gradient(LARGE), np.cos(LARGE), rtol=1e-14)


def test_a_large_stack_frame():
    """Windows probes the stack through `__chkstk`, a page at a time."""
    text = """
        define i64 @f(i64 %n) {
          %array = alloca i64, i64 %n
          store volatile i64 %n, ptr %array
          %found = load volatile i64, ptr %array
          ret i64 %found
        }
    """
    code = host.load(text, host.target())
    assert ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_int64)(code.address("f"))(20_000) == 20_000


@host.in_turn
def needed_on(triple, text):
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    machine = llvm.Target.from_triple(triple).create_target_machine(cpu="generic", jit=True)
    with llvm.parse_assembly(text) as module:
        return symbols.undefined(machine.emit_object(module))


@pytest.mark.parametrize(
    ("triple", "system"),
    [
        ("arm64-apple-darwin", "posix"),
        ("x86_64-apple-darwin", "posix"),
        ("aarch64-unknown-linux-gnu", "posix"),
        ("x86_64-unknown-linux-gnu", "posix"),
        ("x86_64-pc-windows-msvc-elf", "nt"),
    ],
)
def test_the_pool_compiles_for_each_platform_and_its_symbols_are_read(triple, system):
    if os.name == "nt" and system != "nt":
        pytest.skip("on Windows, llvmlite changes the object format of every triple")
    text = threads.source(system, triple, 2**20)
    declared = set(re.findall(r"^declare \w+ @(\w+)\(", text, re.MULTILINE))
    assert len(declared) > 5 and needed_on(triple, text) == declared


def test_an_unknown_object_format_is_refused():
    with pytest.raises(di.BackendError, match="compile=False"):
        symbols.undefined(b"\x64\x86" + bytes(100))


@pytest.mark.parametrize(
    ("owner", "name"),
    [
        (llvm.NewPassManager, "_dispose"),
        (llvm, "NewPassManager"),
        (np._core.multiarray, "_ARRAY_API"),
        (_thread, "start_new_thread"),
    ],
)
def test_machine_code_is_made_without_a_private_name(owner, name, monkeypatch):
    monkeypatch.delattr(owner, name, raising=False)
    assert "kernel" in str(check_a_gradient().profile(X))


@pytest.fixture
def asked_again():
    diffiface_tape._obstacle.cache_clear()
    yield
    diffiface_tape._obstacle.cache_clear()


@pytest.mark.parametrize(
    ("field", "shift"),
    [
        *itertools.product(["TYPE", "VALUE", "DATA", "NDIM", "DTYPE", "FLAGS", "ITEMS", "LENGTH"], [-8, 8]),
        ("DIMENSIONS", 8),
        ("DIMENSIONS", 16),
    ],
)
def test_with_another_layout_of_objects_it_runs_on_numpy(field, shift, monkeypatch, asked_again):
    monkeypatch.setattr(cpython, field, getattr(cpython, field) + shift)
    with pytest.warns(RuntimeWarning, match="lays its objects out"):
        prep = check_a_gradient()
    assert "lays its objects out" in str(prep.explain())


def run(script):
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stderr
    return done


def test_without_llvmlite_it_runs_on_numpy_and_warns_once():
    done = run("""
import sys
sys.modules["llvmlite"] = None
import diffiface as di
print(di.prepare(lambda x: x * x, 1.0).gradient(2.0), di.prepare(lambda x: x**3, 1.0).gradient(2.0))
""")
    assert done.stdout.split() == ["4.0", "12.0"]
    assert done.stderr.count("llvmlite is not installed") == 1


def test_the_first_compilation_may_come_during_a_recording():
    done = run("""
import numpy as np, diffiface as di
def f(x):
    y = np.zeros(1)
    print(di.prepare(lambda t: t * t, 1.0).gradient(2.0))
    y[0] = x
    return y[0]
di.gradient(f, 1.0)
""")
    assert (set(done.stdout.split()), done.stderr) == ({"4.0"}, "")


@pytest.mark.parametrize("dtype", "?bBhHiIlLqQfd")
def test_scalar_results_are_those_of_numpy(dtype):
    def f(x, a):
        return np.sum(x), (a[0], a[1], a[2])

    a = np.array([0, 1, -101]).astype(dtype)
    prep = di.prepare(f, X, np.ones_like(a), has_aux=True)
    for found, expected in zip(prep.value_and_gradient(X, a)[0][1], a, strict=True):
        assert isinstance(found, np.generic)
        assert (found.dtype, found, hash(found)) == (expected.dtype, expected, hash(expected))
