"""SciPy's optimisers with exact derivatives, and the same derivatives for any other optimiser."""

from . import inside  # noqa: F401
from .equations import least_squares, root
from .fitting import curve_fit
from .ipopt import ConstrainedProblem
from .minimizing import minimize
from .objective import Objective

__all__ = ["ConstrainedProblem", "Objective", "curve_fit", "least_squares", "minimize", "root"]
