"""A figure of a run: times against the size for a family, and side by side otherwise."""

from __future__ import annotations

import io
import math
import textwrap
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ..errors import InputError
from .growth import fitted
from .row import Row, grouped, ranked, title
from .sources import File
from .storage import write
from .text import duration

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_MARKERS = "osD^vP*X"
_BACKING = {"color": "white", "pad": 0}


def checked_format(path: File | None) -> str:
    try:
        from matplotlib.backend_bases import FigureCanvasBase
    except ImportError:
        raise InputError("A plot needs matplotlib. Install it with: pip install matplotlib") from None
    kind = Path(path or "").suffix[1:].lower()
    if path is not None and kind not in FigureCanvasBase.get_supported_filetypes():
        raise InputError(f"{path} does not end as a picture's name does. Use .png, .svg or .pdf.")
    return kind


def plot(rows: Sequence[Row], path: File | None) -> Figure:
    kind = checked_format(path)
    import matplotlib
    from matplotlib.figure import Figure

    families = list(grouped(rows, lambda row: (row.scenario, row.op)).values())
    columns = min(math.isqrt(max(len(families) - 1, 0)) + 1, 3)
    lines = max(math.ceil(len(families) / columns), 1)
    order = {name: index for index, name in enumerate(grouped(rows, lambda row: row.backend))}
    with matplotlib.rc_context({"text.usetex": False}), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        figure = Figure((6.4 * columns, 4 * lines), layout="constrained")
        for index, family in enumerate(families, 1):
            axes = figure.add_subplot(lines, columns, index)
            several = len({row.size for row in ranked(family)}) > 1
            (_curves if several else _dots)(axes, family, order)
            axes.spines[["top", "right"]].set_visible(False)
        if path is not None:
            figure.savefig(file := io.BytesIO(), format=kind)
            write(path, file.getvalue())
    return figure


def _literal(text: str, width: int) -> str:
    """Two dollar signs would start mathtext."""
    return textwrap.fill(text, width, max_lines=3, placeholder="...").replace("$", r"\$")


def _as_times(axis: Any, times: Sequence[float]) -> tuple[float, float]:
    """Label a logarithmic axis, and return limits that take in whole decades."""
    axis.set_major_formatter(lambda value, _: duration(value).replace(".00", "").replace(".0", ""))
    axis.set_minor_formatter("")
    axis.grid(alpha=0.3)
    return 10 ** math.floor(math.log10(min(times) / 1.2)), 10 ** math.ceil(math.log10(max(times) * 1.2))


def _curves(axes: Axes, family: list[Row], order: dict[str, int]) -> None:
    growth = {g.backend: g for g in fitted(family)}
    plain = {row.size or 0: row.function_time for row in family if row.function_time}
    handles, labels = [], []
    for name, series in grouped(family, lambda row: row.backend).items():
        timed, index = [row for row in series if row.runs], order[name]
        sizes, times = [row.size or 0 for row in timed], [row.time or 0 for row in timed]
        style = "--" if series[0].baseline else "-"
        handles += axes.plot(sizes, times, style, color=f"C{index}", marker=_MARKERS[index % len(_MARKERS)])
        values = [sum(row.runs, ()) for row in timed]
        axes.vlines(sizes, list(map(min, values)), list(map(max, values)), color=f"C{index}")
        notes = [f"n^{g.exponent:z.1f}" + ", outgrows f" * g.flagged] if (g := growth.get(name)) else []
        notes += [row.status + f" at {row.size:,}" * bool(timed) for row in series if not row.runs][:1]
        labels.append(_literal(name + f": {', '.join(notes)}" * bool(notes), 26))
    handles += axes.plot(list(plain), list(plain.values()), ":", color="black")
    # Labels are set afterwards, since a legend drops those that start with an underscore.
    legend = axes.legend(
        handles, ["-"] * len(handles), loc="upper left", bbox_to_anchor=(1, 1), frameon=False
    )
    for text, label in zip(legend.get_texts(), [*labels, "f itself"]):
        text.set(text=label, fontsize="small")
    axes.set(xscale="log", yscale="log", xlabel="size n", ylabel="time of a prepared call")
    axes.set_xticks(ticks := sorted({row.size or 0 for row in family}), [f"{size:,}" for size in ticks])
    axes.set_xticks([], minor=True)
    axes.set_ylim(_as_times(axes.yaxis, [*plain.values(), *(row.time for row in family if row.time)]))
    axes.set_title(_literal(f"{family[0].scenario}: {family[0].op}", 50), loc="left")


def _dots(axes: Axes, family: list[Row], order: dict[str, int]) -> None:
    """Dots, since the length of a bar means nothing on a logarithmic axis."""
    timed = ranked(family)
    rows = timed + [row for row in family if not row.runs and row.size == (timed or family)[0].size]
    axes.set_title(_literal(title(rows[0]), 50), loc="left")
    axes.set_yticks(range(len(rows)), [_literal(row.backend, 22) for row in rows])
    axes.set(ylim=(len(rows) - 0.5, -0.7), xscale="log")
    for place, row in enumerate(rows[len(timed) :], len(timed)):
        axes.text(
            0.02,
            place,
            _literal(row.status, 22),
            color="C3",
            va="center",
            transform=axes.get_yaxis_transform(),
        )
    if not timed:
        axes.xaxis.set_visible(False)
        return
    times = []
    for field, label, marker, colour in (
        ("time", "prepared call", "o", "C0"),
        ("one_off_time", "one-off call", "x", "C1"),
        ("prepare_time", "preparation", "|", "C2"),
    ):
        if points := [(time, place) for place, row in enumerate(timed) if (time := getattr(row, field))]:
            axes.plot(*zip(*points), marker, color=colour, label=label, markersize=8, markeredgewidth=2)
            times += [time for time, _ in points]
    for place, row in enumerate(timed):
        axes.annotate(
            duration(row.time),
            (row.time or 0, place),
            (0, 8),
            textcoords="offset points",
            ha="center",
            bbox=_BACKING,
        )
    if plain := timed[0].function_time:
        axes.axvline(plain, linestyle=":", color="black", label="f itself")
        times.append(plain)
    axes.set_xlim(_as_times(axes.xaxis, times))
    axes.legend(loc="upper center", bbox_to_anchor=(0.5, -0.08), ncols=4, frameon=False, fontsize="small")
