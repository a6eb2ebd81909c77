"""Draw the speed-ups that the benchmarks have saved as bars: gains to the right, and losses to the left."""

from __future__ import annotations

import argparse
import math
from collections.abc import Sequence
from pathlib import Path

import matplotlib
import speedups
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.transforms import blended_transform_factory
from speedups import Group, Speedup

#: Readers who confuse red and green can tell these apart.
_GAIN, _LOSS, _INK = "#0072b2", "#c44e00", "#1f2328"
_LINE = 0.25  # inches for each bar and each title


def _label(ratio: float) -> str:
    factor = max(ratio, 1 / ratio)
    digits = f"{factor:,.0f}" if factor >= 9.95 else f"{factor:.1f}"
    return (
        "level"
        if digits == "1.0"
        else f"{digits}\N{MULTIPLICATION SIGN} {'faster' if ratio > 1 else 'slower'}"
    )


def _bar(axes: Axes, place: int, row: Speedup) -> None:
    """Draw a bar from 1, so that a loss by some factor is as long as a gain by that factor."""
    colour, side = (_GAIN, 1) if row.ratio >= 1 else (_LOSS, -1)
    axes.barh(place, row.ratio - 1, left=1, height=0.68, color=colour)
    axes.annotate(
        _label(row.ratio),
        (row.ratio, place),
        (4 * side, 0),
        textcoords="offset points",
        ha="left" if side > 0 else "right",
        va="center_baseline",
        color=colour,
    )


def draw(groups: Sequence[Group]) -> Figure:
    lines: list[str | Speedup] = []
    for group in groups:
        lines += [group.title, *group.speedups]
    figure = Figure((8.5, _LINE * len(lines) + 0.7), layout="constrained")
    axes = figure.add_subplot(xscale="log")
    across = blended_transform_factory(figure.transFigure, axes.transData)
    for place, line in enumerate(lines):
        if isinstance(line, Speedup):
            _bar(axes, place, line)
        else:
            backing = {"color": "white", "pad": 2}
            title = axes.text(0.01, place, line, transform=across, weight="bold", va="center", bbox=backing)
            title.set_in_layout(False)
    rows = {place: line for place, line in enumerate(lines) if isinstance(line, Speedup)}
    decades = [0, *(math.log10(row.ratio) for row in rows.values())]
    room = 0.3 * max(max(decades) - min(decades), 1)  # for the labels
    low, high = min(decades) - room, max(decades) + room
    ticks = [10.0**power for power in range(math.ceil(low), math.floor(high) + 1)]
    axes.set_xticks(ticks, [f"{tick:,.0f}" if tick >= 1 else f"1/{1 / tick:,.0f}" for tick in ticks])
    axes.set_yticks(list(rows), [row.name.replace("`", "") for row in rows.values()])
    axes.set(xlim=(10**low, 10**high), ylim=(len(lines) - 0.4, -0.6), axisbelow=True)
    axes.set_xlabel("Speed-up with diffiface (logarithmic scale)")
    axes.axvline(1, color=_INK, linewidth=0.8)
    axes.grid(axis="x", color="#e1e4e8")
    axes.minorticks_off()
    axes.tick_params(length=0)
    axes.spines[:].set_visible(False)
    return figure


def write(groups: Sequence[Group], path: Path) -> None:
    """Write an SVG file, whose bytes depend only on the groups and on the version of matplotlib."""
    with matplotlib.rc_context():
        matplotlib.rcdefaults()
        matplotlib.rcParams.update({"svg.hashsalt": "diffiface", "font.size": 9.5, "text.color": _INK})
        # A background of its own keeps the text readable on a dark page.
        draw(groups).savefig(path, format="svg", facecolor="white", metadata={"Date": None, "Creator": None})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", type=Path, metavar="FILE.json", help="what the benchmarks' --save wrote")
    parser.add_argument("target", type=Path, metavar="PLOT.svg")
    parser.add_argument("--groups", nargs="+", metavar="NAME", help="those to draw, in order (default: all)")
    options = parser.parse_args()
    groups = speedups.load(options.source)
    if unknown := [name for name in options.groups or () if name not in groups]:
        parser.error(f"{options.source} has no group {unknown[0]!r}. Choose among: {', '.join(groups)}.")
    write([groups[name] for name in options.groups or groups], options.target)


if __name__ == "__main__":
    main()
