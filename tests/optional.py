"""Libraries that have no build for some Pythons or platforms. A test that uses an absent one is skipped.

Tests import them from here, or inside the test. `make test` installs them all, so nothing is skipped there.
"""

import importlib
import importlib.util

ABSENT = {
    name for name in ("torch", "jax", "numpyro", "iminuit", "nlopt") if not importlib.util.find_spec(name)
}


class _Absent:
    def __init__(self, name):
        self._name = name

    def __getattr__(self, attribute):
        if attribute.startswith("_"):
            raise AttributeError(attribute)
        return self

    def __call__(self, *args, **options):
        raise ModuleNotFoundError(f"No module named {self._name!r}", name=self._name)

    __bool__ = __mro_entries__ = __instancecheck__ = __call__


def library(name):
    """The module, or a placeholder that skips the test which uses it."""
    package = name.partition(".")[0]
    return _Absent(package) if package in ABSENT else importlib.import_module(name)


def absent_library_behind(error):
    """The absent library whose import caused this error, if one did."""
    while error is not None:
        error = getattr(error, "exc_info", [None, error])[1]  # as doctest wraps it
        if isinstance(error, ModuleNotFoundError) and error.name in ABSENT:
            return error.name
        error = error.__cause__ or error.__context__
    return None
