"""SciPy's functions. Each module here is loaded once the part of SciPy that it defines has been."""

from ..dispatch import OPTIONAL

OPTIONAL["scipy.special"] = f"{__name__}.special"
OPTIONAL["scipy.stats"] = f"{__name__}.stats"
OPTIONAL["scipy.sparse"] = f"{__name__}.sparse"
OPTIONAL["scipy.sparse.linalg"] = f"{__name__}.sparse_linalg"
OPTIONAL["scipy.optimize"] = f"{__name__}.optimize"
OPTIONAL["scipy.integrate"] = f"{__name__}.integrate"
OPTIONAL["scipy.spatial.distance"] = f"{__name__}.distance"
OPTIONAL["scipy.linalg"] = f"{__name__}.linalg"
OPTIONAL["scipy.signal"] = f"{__name__}.signal"
