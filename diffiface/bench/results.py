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
    """This holds what `run` has measured, with one `Row` for each scenario, size and backend.

    It prints as tables, also in a notebook, and the text ends with the backend to use.
    """

    rows: tuple[Row, ...]
    #: The date, the kind of machine and the versions of the libraries.
    about: Mapping[str, Any] = field(default_factory=dict)
    #: Whether Ctrl-C cut the run short.
    interrupted: bool = False

    @property
    def growth(self) -> tuple[Growth, ...]:
        """This tells how the time grows with the size, for each family and backend with two sizes or more.

        Each entry has the fields `exponent`, `function_exponent` and `flagged`.
        """
        return fitted(self.rows)

    def to_json(self, path: File) -> None:
        """Save the results in pyperf's JSON format, from which `load` and `compare` read all of them back."""
        storage.write(path, storage.as_json(self.rows, self.about, self.interrupted))

    def to_csv(self, path: File) -> None:
        """Save the results as CSV, with a line for each row. Times are in seconds, and memory in bytes."""
        storage.write(path, storage.as_csv(self.rows))

    def plot(self, path: File | None = None) -> Figure:
        """Return a matplotlib figure with a panel for each scenario, and save it if `path` is given."""
        return plots.plot(self.rows, path)

    def _sections(self) -> list[Section]:
        return list(report.sections(self.rows, self.interrupted))


def load(path: File) -> Results:
    """Read the results from a file that `Results.to_json` or `diffiface bench --json` has written."""
    return Results(*storage.from_json(path))
