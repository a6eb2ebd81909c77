"""`scipy.interpolate`, with derivatives in the values, the knots and the points that are asked for.

- `piecewise.py`: the kernels of `PPoly`, on which `CubicSpline`, PCHIP and Akima are built in Python
- `basis.py`: B-splines as arrays: their values, and the coefficients that fit data
- `b_splines.py`: `BSpline` and the functions that make one
- `fitpack.py`: the older interface, such as `splrep` and `UnivariateSpline`
- `grids.py`: `RegularGridInterpolator`, and splines in several dimensions
- `roots.py`, `routes.py`: what those share for finding roots, and for taking tuples
"""

import pkgutil

from ....trace.dispatch import load_file

for _module in pkgutil.iter_modules(__path__):
    load_file(f"{__name__}.{_module.name}")
