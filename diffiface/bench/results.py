"""The results of a run, and the forms that they can take."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from . import plots, report, storage
from .growth import Growth, fitted
from .pages import Page, Section
from .row import Row
from .sources import File

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(frozen=True, repr=False)
class Results(Page):
    """What `run` measured. It prints as tables, in a notebook too, and ends with the backend to use."""

    rows: tuple[Row, ...]
    #: The date, the kind of machine and the versions of the libraries.
    about: Mapping[str, Any] = field(default_factory=dict)
    #: Whether Ctrl-C cut the run short.
    interrupted: bool = False

    @property
    def growth(self) -> tuple[Growth, ...]:
        """For each family and backend with two sizes: `exponent`, `function_exponent` and `flagged`."""
        return fitted(self.rows)

    def to_json(self, path: File) -> None:
        """Write pyperf's format, which `load` and `compare` read back whole."""
        storage.write(path, storage.as_json(self.rows, self.about, self.interrupted))

    def to_csv(self, path: File) -> None:
        """Write a line for each row, in seconds and bytes."""
        storage.write(path, storage.as_csv(self.rows))

    def plot(self, path: File | None = None) -> Figure:
        """A matplotlib figure with a panel for each scenario. It is saved to `path`, if there is one."""
        return plots.plot(self.rows, path)

    def _sections(self) -> list[Section]:
        return list(report.sections(self.rows, self.interrupted))


def load(path: File) -> Results:
    """Read what `Results.to_json` or `diffiface bench --json` wrote."""
    return Results(*storage.from_json(path))
