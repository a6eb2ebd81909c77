"""SciPy's solvers inside a recorded function. Their steps do not have the derivative of their solution.

| File           | Job                                                                   |
|----------------|-----------------------------------------------------------------------|
| `routing.py`   | Whether a call is recorded, made on plain values, followed or refused |
| `call.py`      | One call: its callbacks, its options, and its node                    |
| `results.py`   | SciPy's result objects, with traced fields                            |
| `ode.py`       | `solve_ivp` and `odeint`                                              |
| `ode_runs.py`  | The calls of those that give a node's value                           |
| `solutions.py` | The steps and the dense output, which are computed only if read       |
| `integrals.py` | `quad` and its kin                                                    |
| `search.py`    | What root finders and minimisers share                                |
| `roots.py`     | The root finders                                                      |
| `minima.py`    | The minimisers, and least squares                                     |
| `limits.py`    | Their bounds and constraints                                          |
"""

from ....trace.dispatch import OPTIONAL
from . import routing

__all__ = ["routing"]

OPTIONAL[f"{__name__}.integrals"] = "scipy.integrate"
OPTIONAL[f"{__name__}.ode"] = "scipy.integrate._ivp"
OPTIONAL[f"{__name__}.roots"] = "scipy.optimize"
OPTIONAL[f"{__name__}.minima"] = "scipy.optimize._minimize"
