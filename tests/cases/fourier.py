"""The options of the transforms are swept in `test_fourier.py`."""

import numpy as np
from scipy import fft, fftpack

from checker import case, cplx
from diffiface.trace.dispatch import load_definitions

from .scipy_stats import in_doubles

load_definitions()
M = (2, 3)


def family(module, names, given, endings=("", "2", "n")):
    """Make a case that adds up the variants of each transform, so that it has few results."""
    named = [[getattr(module, n + end) for end in endings if hasattr(module, n + end)] for n in names.split()]
    covers = [function for variants in named for function in variants]
    return case(covers, lambda x: [sum(f(x) for f in variants) for variants in named], given)


CASES = [
    family(np.fft, "fft ifft irfft hfft", cplx(M)),
    family(np.fft, "rfft ihfft", M),
    family(fft, "fft ifft irfft hfft", cplx(M)),
    family(fft, "rfft ihfft", M),
    family(fft, "dct idct dst idst", M),
    family(fftpack, "fft ifft rfft irfft", M),
    family(fftpack, "dct idct dst idst", M),
    case([fft.fht, fft.ifht], in_doubles(lambda x: fft.fht(x, 0.3, 0.5) + fft.ifht(x, 0.2, 1, 0.1)), (4,)),
    case(
        [fftpack.convolve.convolve, fftpack.convolve.convolve_z],
        lambda x: fftpack.diff(x, period=3) + fftpack.shift(x, 0.4),
        (4,),
    ),
]
