"""NumPy's functions, each defined in terms of others or of primitives."""

import pkgutil

from ...trace.dispatch import load_file

for _module in pkgutil.iter_modules(__path__):
    if _module.name != "series":  # which waits until numpy.polynomial is imported
        load_file(f"{__name__}.{_module.name}")
