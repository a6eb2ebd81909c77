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

This page lists the functions whose derivatives diffiface knows. They work on the tape, JAX, torch and
autograd alike.

**A function that is not listed usually works too.** If it is written in Python, diffiface
[follows its code](recording.md#which-calls-are-followed) until it reaches functions that are listed. That
covers much of the rest of NumPy, such as `polyfit`, `corrcoef`, `nansum`, `trapezoid`, `piecewise` and
`linalg.multi_dot`. It also covers the parts of SciPy that are written in Python, such as `integrate.simpson`,
`stats.zscore` and further distributions, and [other packages](recording.md#other-peoples-packages). The
quickest way to find out is to try:

```pycon
>>> import numpy as np
>>> import diffiface as di
>>> di.gradient(np.trapezoid, np.array([1.0, 4.0, 9.0]))
array([0.5, 1. , 0.5])
```

A compiled function that is not listed still works on values that do not depend on x, the argument that you
differentiate with respect to. If a derivative would have to pass through it, you get an `UntraceableError`.
You can then [wrap that step](recording.md#ways-out) in `di.differentiate_with` or `di.custom_rule`. A few
options of the listed functions, such as `pivoting=True` in `scipy.linalg.qr`, raise the same error, which
names the option.

SciPy's [splines, filters and sparse matrices](scipy.md) and its [solvers](solvers.md) have their own pages.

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
#: What a reader has to know about a section whose heading is not simply a module.
_INTRODUCTIONS = {
    **{
        f"ufunc.{method}": f"The method `{method}`, as in `np.add.{method}`, works for these functions:"
        for method in ("accumulate", "outer", "reduce", "reduceat")
    },
    "scipy.stats distributions": (
        "The methods of these distributions are listed under `rv_continuous` and `rv_discrete` in the\n"
        "[last section](#methods-of-other-classes)."
    ),
}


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


def _section(heading: str, names: set[str]) -> str:
    paragraphs = [f"## {heading}", _INTRODUCTIONS.get(heading), textwrap.fill(_listed(names), 110)]
    return "\n\n".join(filter(None, paragraphs)) + "\n"


def page() -> str:
    _load()
    groups = defaultdict(set)
    for heading, name in _entries():
        groups[heading].add(name)
    order = sorted(groups, key=lambda heading: (heading.startswith("scipy"), "numpy" not in heading, heading))
    sections = [_section(heading, groups[heading]) for heading in order]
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
