"""Models for the tests of bridges: each in plain NumPy, and rewritten for any library as the reference."""

import sys
import threading
from contextlib import contextmanager

import numpy as np

X, W = np.array([0.3, -0.7, 1.1]), np.array([1.0, 2.0, 3.0])
BATCH = np.array([X, -X, 2 * X, X + 1])


def energy(x, w):
    y = np.zeros(3)
    for i in range(3):
        y[i] = x[i] ** 3 if x[i] > 0 else x[i] ** 2
    return np.sin(w @ y)


def energy_in(xp):
    return lambda x, w: xp.sin((w * xp.where(x > 0, x**3, x**2)).sum())


def field(x, w):
    y = np.zeros(2)
    y[0] = x[0] * x[1] * w[0] ** 2
    y[1] = np.exp(x[2] * w[1]) if x[0] > 0 else x[1] ** 3 * w[2]
    return y


def field_in(xp):
    return lambda x, w: xp.stack(
        [x[0] * x[1] * w[0] ** 2, xp.where(x[0] > 0, xp.exp(x[2] * w[1]), x[1] ** 3 * w[2])]
    )


def guarded(x):
    """Its branch cannot be merged. The factor is 4 where x[0] is positive, and else 5."""
    return len(str(bool(x[0] > 0))) * np.sum(x**2)


@contextmanager
def python_calls():
    """Collect the names of diffiface's functions that are entered meanwhile, on any of Python's threads."""
    names = []

    def note(frame, event, _):
        if event == "call" and frame.f_globals.get("__name__", "").startswith("diffiface"):
            names.append(frame.f_code.co_name)

    threading.setprofile(note)
    sys.setprofile(note)
    try:
        yield names
    finally:
        sys.setprofile(None)
        threading.setprofile(None)
