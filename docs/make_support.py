"""Write numpy.md from the recorder's tables. Run it after adding a function."""

from __future__ import annotations

import importlib
import re
import sys
import textwrap
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import scipy

from diffiface.library.scipy.solvers.routing import DEFINITIONS
from diffiface.trace import dispatch
from diffiface.trace.tracer import ArrayTracer

PAGE = Path(__file__).with_name("numpy.md")
VERSIONS = "Python {}.{}, NumPy {}.{} and SciPy {}.{}".format(
    *sys.version_info[:2], *np.__version__.split(".")[:2], *scipy.__version__.split(".")
)
_HEAD = f"""\
# Supported NumPy and SciPy

The recorder has a definition of each function on this page, which serves every backend that records.

Any other function that is written in Python is followed through its own code, down to these. That covers
much of the rest of NumPy, such as `polyfit`, `corrcoef`, `nansum`, `trapezoid`, `piecewise` and
`linalg.multi_dot`. It also covers the Python parts of SciPy, such as `integrate.simpson`, `stats.zscore` and
further distributions, and [other packages](recording.md#other-peoples-packages). Splines, filters and sparse
matrices have [a page of their own](scipy.md).

Compiled code without a definition still works on values that depend only on `args`. Where it would lose a
derivative, it raises `UntraceableError`; wrap that step in `di.differentiate_with`, or give it a rule with
`di.custom_rule`.

`python docs/make_support.py` generates this page from the code, here with {VERSIONS}.
"""
#: The public modules in which users find the functions.
_MODULES = [
    *["math", "numpy", "numpy.lib.stride_tricks", "numpy.linalg", "numpy.polynomial.polynomial"],
    *["scipy.fft", "scipy.linalg", "scipy.spatial.distance", "scipy.special"],
]
#: SciPy's other definitions are of private kernels, whose names tell the reader nothing.
_UNLISTED = "diffiface", "scipy"
_DISTRIBUTIONS = "diffiface.library.scipy.stats"
#: Classes that users know by another name.
_KNOWN_AS = {"AxisConcatenator": "numpy.r_`, `numpy.c_", "MultiUFunc": "legendre_p`, `sph_harm_y"}


def _load() -> None:
    while dispatch.OPTIONAL:
        for served in list(dispatch.OPTIONAL.values()):
            importlib.import_module(served)
        dispatch.load_definitions()


def _public_module(thing: Any) -> str:
    return re.sub(r"\._.*", "", thing.__module__)


def _entries() -> Iterator[tuple[str, str]]:
    """A heading and a name for all that is defined."""
    defined = {*dispatch.FUNCTIONS, *dispatch.ELEMENTWISE, np.greater, np.greater_equal}
    identities, named = set(map(id, defined)), set(dispatch.METHODS.values())
    for module in _MODULES:
        namespace = vars(sys.modules[module])
        for name, value in namespace.items():
            if id(value) in identities and name in namespace.get("__all__", namespace):
                named.add(value)
                yield module, name
    for function in defined - named:
        owner = getattr(function, "__self__", None)
        if isinstance(owner, np.ufunc):
            yield f"ufunc.{function.__name__}", owner.__name__
        elif not isinstance(function, np.ufunc) and not function.__module__.startswith(_UNLISTED):
            yield _public_module(function), function.__name__
    for solver in DEFINITIONS:
        module, _, name = solver.rpartition(".")
        yield module, name
    stats = sys.modules[_DISTRIBUTIONS]
    for name in stats.CONTINUOUS | stats.DISCRETE:
        yield "scipy.stats distributions", name
    for name in dir(ArrayTracer):
        if hasattr(np.ndarray, name) and not name.startswith("_"):
            yield "Methods and attributes of arrays", name


def _methods() -> Iterator[str]:
    """One row for the classes of a module that have the same methods."""
    methods, classes = defaultdict(set), defaultdict(set)
    for kind, name in dispatch.METHODS:
        if isinstance(kind, type):  # a helper inside a module is of no use to the reader
            methods[kind].add(name)
    for kind, names in methods.items():
        name = _KNOWN_AS.get(kind.__name__, kind.__name__.removesuffix("_gen"))
        classes[_public_module(kind), *sorted(names)].add(name)
    for (module, *shared), kinds in sorted(classes.items()):
        yield f"| {module} | {_listed(kinds)} | {_listed(shared)} |"


def _listed(names: Any) -> str:
    return ", ".join(f"`{name}`" for name in sorted(names, key=lambda name: (name.lower(), name)))


def page() -> str:
    _load()
    groups = defaultdict(set)
    for heading, name in _entries():
        groups[heading].add(name)
    order = sorted(groups, key=lambda heading: (heading.startswith("scipy"), "numpy" not in heading, heading))
    sections = [f"## {heading}\n\n{textwrap.fill(_listed(groups[heading]), 110)}\n" for heading in order]
    table = [
        "## Methods of other classes",
        "",
        "| Module | Classes | Methods |",
        "|---|---|---|",
        *_methods(),
    ]
    return "\n".join([_HEAD, *sections, *table, ""])


if __name__ == "__main__":
    PAGE.write_text(page())
