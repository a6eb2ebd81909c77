"""Finding scenarios: in a list, in a user's file, or in the built-in suite."""

from __future__ import annotations

import os
import sys
import traceback
from collections.abc import Iterable
from dataclasses import dataclass
from importlib import import_module
from importlib.machinery import ModuleSpec, SourceFileLoader
from importlib.util import module_from_spec
from pathlib import Path
from types import ModuleType
from typing import Any, TypeAlias

from ..errors import InputError
from .scenario import Scenario
from .text import described, printable, unused

File: TypeAlias = str | os.PathLike[str]
Scenarios: TypeAlias = Scenario | Iterable[Scenario] | File | None

#: A name that began with ours would make the recorder take the functions of the file for our own.
_MODULE = "__scenarios__"


@dataclass(frozen=True)
class Place:
    """Where a worker finds a scenario for itself, so that nothing in it has to be pickled."""

    #: `None` for the built-in suite.
    file: Path | None
    index: int


@dataclass(frozen=True)
class Entry:
    #: No other entry with the same operator has it.
    name: str
    scenario: Scenario
    place: Place | None


def entries(scenarios: Scenarios, only: str | None = None) -> list[Entry]:
    """Those whose names contain `only`."""
    places: list[Any]
    if scenarios is None or isinstance(scenarios, str | os.PathLike):
        file = None if scenarios is None else Path(scenarios)
        given = defined_in(file)
        places = [Place(file and file.absolute(), index) for index in range(len(given))]
    else:
        given = _checked(scenarios, "scenarios")
        places = [None] * len(given)
    found: list[Entry] = []
    for scenario, place in zip(given, places):
        taken = {entry.name for entry in found if entry.scenario.op == scenario.op}
        found.append(Entry(unused(printable(str(scenario.name)), taken), scenario, place))
    chosen = [entry for entry in found if (only or "").casefold() in entry.name.casefold()]
    if not chosen:
        names = ", ".join(dict.fromkeys(entry.name for entry in found))
        raise InputError(f"No scenario has {only!r} in its name. The names are: {names}.")
    return chosen


def defined_in(file: Path | None) -> list[Scenario]:
    module = import_module("diffiface.bench.suite") if file is None else _executed(file)
    if not hasattr(module, "scenarios"):
        raise InputError(f"{file} defines no `scenarios`. Add: scenarios = [di.Scenario(f, x)]")
    return _checked(module.scenarios, f"`scenarios` in {file}")


def _executed(file: Path) -> ModuleType:
    """As Python runs a script, with its folder on the path, but not as `__main__`."""
    try:
        source = file.read_bytes()
    except OSError as error:
        raise InputError(f"Cannot read {file}: {error.strerror}.") from None
    name = str(file.absolute())
    spec = ModuleSpec(_MODULE, SourceFileLoader(_MODULE, name))
    module = sys.modules[spec.name] = module_from_spec(spec)
    module.__file__ = name
    if (folder := str(file.resolve().parent)) not in sys.path:
        sys.path.insert(0, folder)
    try:
        exec(compile(source, name, "exec", dont_inherit=True), vars(module))
    except (Exception, SystemExit) as error:
        lines = [
            frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == name
        ]
        raise InputError(f"{file}{f':{lines[-1]}' if lines else ''} raised {described(error)}") from error
    return module


def _checked(scenarios: Any, what: str) -> list[Scenario]:
    given = list(scenarios) if isinstance(scenarios, Iterable) else [scenarios]
    if not given:
        raise InputError(f"{what} is empty. Put a di.Scenario(f, x) in it.")
    for scenario in given:
        if not isinstance(scenario, Scenario):
            raise InputError(
                f"{what} holds a {type(scenario).__name__}, but each must be a di.Scenario(f, x)."
            )
    return given
