"""Results as files: pyperf's JSON, and CSV."""

from __future__ import annotations

import csv
import io
import json
import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import pyperf

from ..errors import InputError
from .growth import fitted
from .row import Row, title
from .sources import File
from .text import described, unused

FORMAT = 2
_COLUMNS = (
    *("scenario", "op", "size", "backend", "baseline", "status", "time", "spread", "ratio", "function_time"),
    *("prepare_time", "one_off_time", "break_even", "peak_memory", "message"),
)
#: These follow the columns of the growth, so that a program which counts columns finds the others in place.
_LAST_COLUMNS = ("move", "calls", "recordings")
_NUMBERS = ("size", "prepare_time", "one_off_time", "function_time", "peak_memory", "calls", "recordings")


def write(path: File, content: bytes, mode: str = "wb") -> None:
    """The content is made first, so that no failure in making it costs an existing file."""
    try:
        with open(path, mode) as file:
            file.write(content)
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror}.") from None


def as_json(rows: Sequence[Row], about: Mapping[str, Any], interrupted: bool) -> bytes:
    """pyperf has no place for a row without values, so all rows are listed under a key that it ignores."""
    benchmarks: dict[str, Any] = {}
    listed = []

    def run(name: str, loops: int, values: Sequence[float], warmups: Any = None) -> Any:
        return pyperf.Run(values, warmups, {**about, "name": name, "unit": "second", "loops": loops}, False)

    for row in rows:
        listed.append({key: value for key, value in vars(row).items() if key not in ("runs", "loops")})
        if row.runs:
            name = listed[-1]["benchmark"] = unused(f"{title(row)} [{row.backend}]".strip(), benchmarks)
            benchmarks[name] = pyperf.Benchmark([run(name, *pair) for pair in zip(row.loops, row.runs)])
    if not benchmarks:  # pyperf refuses an empty suite
        benchmarks[""] = pyperf.Benchmark([run("nothing was timed", 1, (), [(1, 0.0)])])
    pyperf.BenchmarkSuite(list(benchmarks.values())).dump(file := io.StringIO())
    ours = {"format": FORMAT, "about": dict(about), "interrupted": interrupted, "rows": listed}
    return json.dumps(json.loads(file.getvalue()) | {"diffiface": ours}, indent=1).encode() + b"\n"


def from_json(path: File) -> tuple[tuple[Row, ...], dict[str, Any], bool]:
    try:
        text = Path(path).read_text(encoding="utf-8")
        ours = json.loads(text)["diffiface"]
        if ours["format"] <= FORMAT:
            suite = pyperf.BenchmarkSuite.loads(text)
            rows = map(_from_format_1, ours["rows"]) if ours["format"] == 1 else ours["rows"]
            return (
                tuple(_row(fields, suite) for fields in rows),
                dict(ours["about"]),
                ours["interrupted"],
            )
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        raise InputError(
            f"{path} is damaged, or was not written by `diffiface bench --json` ({described(error)})."
        ) from None
    raise InputError(
        f"{path} has format {ours['format']}, but the newest known here is {FORMAT}. Upgrade diffiface."
    )


def _from_format_1(fields: dict[str, Any]) -> dict[str, Any]:
    """Bring a row of format 1 up to date. Its calls were all at x, and their recordings were not counted."""
    return {**fields, "move": 0.0} if fields["status"] == "ok" else fields


def _row(fields: dict[str, Any], suite: Any) -> Row:
    runs = suite.get_benchmark(fields.pop("benchmark")).get_runs() if fields["status"] == "ok" else []
    row = Row(**fields, runs=tuple(run.values for run in runs), loops=tuple(run.get_loops() for run in runs))
    numbers = [*sum(row.runs, ()), *(getattr(row, name) or 0 for name in _NUMBERS)]
    numbers += [] if row.move == "custom" else [row.move or 0]
    if not all(row.runs) or not all(0 <= value < math.inf for value in numbers):
        raise ValueError(f"{title(row)} has a number that cannot be a measurement")
    return row


def as_csv(rows: Sequence[Row]) -> bytes:
    growth = {
        (g.scenario, g.op, g.backend): (g.exponent, g.function_exponent, g.flagged) for g in fitted(rows)
    }
    writer = csv.writer(file := io.StringIO())
    writer.writerow([*_COLUMNS, "exponent", "function_exponent", "flagged", *_LAST_COLUMNS])
    for row in rows:
        cells = [_inert(getattr(row, name)) for name in _COLUMNS]
        cells += growth.get((row.scenario, row.op, row.backend), [None] * 3)
        writer.writerow([*cells, *(getattr(row, name) for name in _LAST_COLUMNS)])
    return file.getvalue().encode()


def _inert(cell: Any) -> Any:
    """A spreadsheet would run text that starts as a formula does."""
    return f"'{cell}" if isinstance(cell, str) and cell.lstrip().startswith(tuple("=+-@")) else cell
