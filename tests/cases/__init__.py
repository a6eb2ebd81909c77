"""The cases, as data. Each module here has a list `CASES`; `checker.py` says how to write one."""

import importlib
import pkgutil

ALL = [
    case
    for module in pkgutil.iter_modules(__path__)
    for case in importlib.import_module(f"{__name__}.{module.name}").CASES
]
