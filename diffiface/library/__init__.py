"""The catalogue, which says how the result of each NumPy or SciPy function depends on its arguments.

A module of definitions is loaded once the library that it serves has been imported.
"""

from ..trace.dispatch import OPTIONAL

#: Each module of definitions, with the module that it serves.
_SERVED = {
    "numpy": "numpy",
    "pandas": "pandas",
    "scipy.solvers": "scipy",
    "scipy.distance": "scipy.spatial.distance",
    "scipy.neighbours": "scipy.spatial",
    "scipy.fft": "scipy.fft",
    "scipy.fftpack": "scipy.fftpack",
    "scipy.linalg": "scipy.linalg",
    "scipy.signal": "scipy.signal",
    "scipy.peaks": "scipy.signal",
    "scipy.sparse": "scipy.sparse",
    "scipy.sparse.solves": "scipy.sparse.linalg",
    "scipy.special": "scipy.special",
    "scipy.orthogonal": "scipy.special",
    "scipy.physics": "scipy.special",
    "scipy.interpolate": "scipy.interpolate",
    "scipy.filters": "scipy.ndimage",
    "scipy.resampling": "scipy.ndimage",
    "scipy.rotations": "scipy.spatial.transform",
    "scipy.kde": "scipy.stats",
    "scipy.stats": "scipy.stats",
}
OPTIONAL.update({f"{__name__}.{module}": served for module, served in _SERVED.items()})
