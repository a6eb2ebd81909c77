"""What `prep.sparsity` gives."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..errors import DiffifaceError
from .colouring import count
from .graph import Pattern, rows_of


@dataclass(frozen=True, eq=False)
class Sparsity:
    """Where a matrix may have entries, and the products that compute them: one for each colour."""

    pattern: Pattern
    #: The colour of each column, or -1 if no forward product (or product with the Hessian) moves it.
    column_colours: NDArray[np.int64]
    #: The colour of each row, or -1 if no reverse product asks for it.
    row_colours: NDArray[np.int64]

    @property
    def colours(self) -> int:
        return count(self.column_colours) + count(self.row_colours)

    def __repr__(self) -> str:
        (m, n), entries = self.pattern.shape, self.pattern.nnz
        return f"Sparsity(shape=({m}, {n}), entries={entries}, colours={self.colours})"

    def plot(self, ax: Any = None) -> Any:
        """Draw each entry in the colour of its column or row, on Matplotlib axes, which it returns."""
        try:
            from matplotlib import colormaps
        except ImportError as error:
            raise DiffifaceError(
                "Plotting a pattern needs Matplotlib. Install it with: pip install matplotlib"
            ) from error
        if ax is None:
            from matplotlib import pyplot

            ax = pyplot.subplots()[1]
        (m, n), rows, columns = self.pattern.shape, rows_of(self.pattern), self.pattern.indices
        of_column, of_row = self.column_colours[columns], self.row_colours[rows]
        # Where both have a colour, the entry belongs to the longer of the two.
        longer = np.diff(self.pattern.indptr)[rows] > np.bincount(columns, minlength=n)[columns]
        by_row = (of_row >= 0) & ((of_column < 0) | longer)
        colours = np.where(by_row, count(self.column_colours) + of_row, of_column)
        palette = colormaps["tab10" if self.colours <= 10 else "tab20"]
        shades = np.where(colours[:, None] < 0, (0.8, 0.8, 0.8, 1), palette(colours % palette.N))
        side = max(0.9 * 72 * min(ax.bbox.size) / ax.figure.dpi / max(m, n, 1), 1)
        ax.scatter(columns, rows, side**2, shades, marker="s", linewidths=0, rasterized=len(rows) > 10**4)
        ax.set(xlim=(-0.5, max(n, 1) - 0.5), ylim=(max(m, 1) - 0.5, -0.5), xlabel="column", ylabel="row")
        ax.set(aspect="equal", title=f"{len(rows):,} entries, {self.colours} colours")
        return ax
