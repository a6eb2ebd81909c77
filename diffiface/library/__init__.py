"""The catalogue, which says how the result of each NumPy or SciPy function depends on its arguments.

A module of definitions is loaded once the library that it serves has been imported.
"""

from ..trace.dispatch import OPTIONAL

OPTIONAL["numpy"] = f"{__name__}.numpy"
OPTIONAL["scipy"] = f"{__name__}.scipy.solvers"
OPTIONAL["scipy.special"] = f"{__name__}.scipy.special"
OPTIONAL["scipy.stats"] = f"{__name__}.scipy.stats"
OPTIONAL["scipy.sparse"] = f"{__name__}.scipy.sparse"
OPTIONAL["scipy.sparse.linalg"] = f"{__name__}.scipy.sparse_linalg"
OPTIONAL["scipy.spatial.distance"] = f"{__name__}.scipy.distance"
OPTIONAL["scipy.linalg"] = f"{__name__}.scipy.linalg"
OPTIONAL["scipy.interpolate"] = f"{__name__}.scipy.splines"
OPTIONAL["scipy.signal"] = f"{__name__}.scipy.signal"
OPTIONAL["pandas"] = f"{__name__}.pandas"
