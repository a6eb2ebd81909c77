"""The functions that are followed, and the options of these, are swept in `test_signal.py`."""

import numpy as np
from scipy import signal

from checker import case, real
from diffiface.trace.dispatch import load_definitions

load_definitions()
LONG = np.cos(np.arange(140.0))


def sections(entries, x, state):
    return signal.sosfilt(np.insert(entries, 3, 1, axis=1), x, zi=state)


def planar(x, weights):
    return signal.convolve2d(x, weights, "same", "symm") + signal.correlate2d(x, weights, "same", "wrap")


def with_many_weights(x):
    """Neither the weights nor the results are so few that each is a term of its own."""
    return signal.convolve(x[0] + LONG.astype(x.dtype), np.tile(x, 35) / 70, "valid")


CASES = [
    case(signal.sosfilt, sections, real((2, 5), -0.7, 0.7), (4,), (2, 2)),
    case(signal.upfirdn, lambda h, x: signal.upfirdn(h, x, 2, 3, mode="line"), (3,), (4,)),
    case([signal.convolve2d, signal.correlate2d], planar, (2, 3), (2, 2)),
    case(signal.convolve, with_many_weights, (2,)),
    case(signal.medfilt2d, lambda x: signal.medfilt2d(x, (1, 3)), (2, 3)),
    case(signal.sepfir2d, (3, 3), (3,), (1,)),
]
