"""What importing loads, and what happens without an optional library. Each needs a fresh interpreter."""

import subprocess
import sys

import diffiface as di


def run(code):
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout.splitlines()


def test_libraries_are_loaded_only_when_needed():
    assert run("""
import sys
import diffiface as di
di.prepare, di.Scenario
print([name for name in ("jax", "torch", "autograd", "llvmlite", "scipy") if name in sys.modules])
di.prepare(lambda x: x * x, 1.0).gradient(2.0)
print([name for name in ("jax", "torch", "autograd") if name in sys.modules])
""") == ["[]", "[]"]


def test_a_missing_library_gives_the_install_command():
    *messages, available, gradient = run("""
import sys
sys.modules.update(jax=None, torch=None, autograd=None)  # importing them now fails
import diffiface as di
for name in "jax", "torch", "autograd":
    try:
        di.prepare(lambda x: x * x, 1.0, backend=name)
    except di.BackendError as error:
        print(error)
print(sorted(di.available_backends()))
print(di.gradient(lambda x: x * x, 2.0))
""")
    for name, message in zip(["jax", "torch", "autograd"], messages, strict=True):
        assert f"pip install {name}" in message
    assert (available, gradient) == ("['finite', 'tape']", "4.0")


def test_every_public_name_is_documented():
    for name in di.__all__:
        assert getattr(di, name).__doc__ and getattr(di, name).__name__ == name
    assert di.optimize.minimize and not hasattr(di, "prepair")
