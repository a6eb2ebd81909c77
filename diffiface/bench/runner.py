"""Going through scenarios, sizes and backends."""

from __future__ import annotations

import contextlib
import shutil
import statistics
import sys
import time
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from importlib import metadata
from numbers import Real
from typing import Any

from .._util.libraries import signature
from ..errors import InputError
from ..protocol import Backend
from ..runtime import registry
from .measure import Job
from .results import Results
from .row import Row, grouped, title
from .scenario import checked_move, checked_sizes
from .sources import Entry, Scenarios, entries
from .text import anonymous, printable, unused
from .worker import findings

BACKENDS = ("tape", "jax", "torch", "autograd")
TIMEOUT = 120.0
_PROCESSES = 3
_QUIET = 3.0  # seconds before a run counts as long


def run(
    scenarios: Scenarios = None,
    *,
    backends: str | Backend | Iterable[str | Backend] | None = None,
    quick: bool = False,
    sizes: Iterable[int] | None = None,
    timeout: float = TIMEOUT,
    progress: bool | None = None,
    only: str | None = None,
    move: float | None = None,
) -> Results:
    """Check and time each scenario on each backend, and on its own baselines.

    Ctrl-C stops the run and returns what has been measured so far, with `interrupted` set.

    Args:
        scenarios: A `Scenario`, a list of them, or the path of a file that defines a list named `scenarios`.
            The default is the built-in suite.
        backends: The backends to compare, as names or as results of `diffiface.backend`.
        quick: Whether each measurement is made in one fresh process, rather than in three.
        sizes: The sizes at which families are run, in place of their own.
        timeout: The number of seconds that each process may take.
        progress: Whether progress is written to stderr. By default it appears once the run has lasted a few
            seconds.
        only: A piece of text. Only the scenarios that have it in their names are run.
        move: The fraction by which the timed points may differ from x, in place of each scenario's own. With
            0, every call is timed at x.

    >>> import diffiface as di
    >>> [row.status for row in run(di.Scenario(lambda x: x**3, 2.0), backends=["finite"], quick=True).rows]
    ['ok']
    """
    if not isinstance(timeout, Real) or not timeout > 0:
        raise InputError(f"timeout is {timeout!r}, but it must be a positive number of seconds.")
    move = None if move is None else checked_move(move)
    slots = list(_slots(entries(scenarios, only), _labelled(backends), sizes, quick, move))
    meter, about = _Meter(progress, sum(map(len, slots))), _versions()
    interrupted, processes = False, 1 if quick else _PROCESSES
    try:
        for rivals in slots:
            # Rivals take turns, so that a busy spell of the machine does not fall on one alone.
            for turn in range(processes):
                for slot in rivals:
                    if turn and slot.row.status != "ok":
                        continue
                    meter.show(slot.row, turn, processes)
                    about |= slot.take(_foregone(slot, slots) or slot.measure(timeout))
    except KeyboardInterrupt:
        interrupted = True
    finally:
        meter.clear()
    rows = [slot.row for rivals in slots for slot in rivals if slot.row.status]
    return Results(tuple(_with_one_function_time(rows)), about, interrupted)


@dataclass
class _Slot:
    """A row that is being filled. Its status is empty until a process has reported."""

    job: Job
    row: Row
    prepare_times: tuple[float, ...] = ()

    def measure(self, timeout: float) -> dict[str, Any]:
        while "imports" in (found := findings(replace(self.job, repeated=bool(self.row.runs)), timeout)):
            self.job = replace(self.job, imports=found["imports"])
        return found

    def take(self, found: dict[str, Any]) -> dict[str, Any]:
        """Add one process's findings, and return those about the machine."""
        row = self.row
        if found["status"] != "ok":
            self.row = Row(
                row.scenario, row.op, row.size, row.backend, found["status"], found["message"], row.baseline
            )
            return {}
        self.prepare_times += (found["prepare_time"],)
        recordings = found["recordings"]
        self.row = replace(
            row,
            status="ok",
            message=row.message or found["message"],
            runs=(*row.runs, tuple(found["values"])),
            loops=(*row.loops, found["loops"]),
            prepare_time=statistics.median(self.prepare_times),
            one_off_time=row.one_off_time or found.get("one_off_time"),
            function_time=row.function_time or found.get("function_time"),
            peak_memory=max(row.peak_memory or 0, found["peak_memory"]),
            move=found["move"],
            calls=(row.calls or 0) + found["calls"],
            recordings=None if recordings is None else (row.recordings or 0) + recordings,
        )
        return dict(found["machine"])


def _slots(
    chosen: list[Entry],
    backends: dict[str, str | Backend],
    sizes: Iterable[int] | None,
    quick: bool,
    move: float | None,
) -> Iterator[list[_Slot]]:
    """For each scenario and size, its rivals."""
    asked = () if sizes is None else checked_sizes(sizes)
    if asked and not any(entry.scenario.is_family for entry in chosen):
        raise InputError(
            "Sizes need a scenario whose x is a function of the size, such as x=lambda n: np.ones(n)."
        )
    for entry in chosen:
        scenario, baselines = entry.scenario, entry.scenario.baselines or {}
        if not backends and not baselines:
            raise InputError(f"There is nothing to time for {entry.name}. Name a backend, such as 'tape'.")
        # A worker gets no baseline but its own, since unpickling another may import a whole library.
        rivals = {
            label: Job(entry.place or replace(scenario, baselines=None), None, backend, False, quick, False)
            for label, backend in backends.items()
        }
        for name, call in baselines.items():
            label = unused(printable(name) + " (baseline)" * (name in rivals), rivals)
            rivals[label] = Job(
                entry.place or replace(scenario, baselines={name: call}), None, name, True, quick, False
            )
        for size in sizes_for(entry, asked):
            yield [
                _Slot(
                    replace(job, size=size, move=move),
                    Row(entry.name, scenario.op, size, label, "", baseline=job.baseline),
                )
                for label, job in rivals.items()
            ]


def sizes_for(entry: Entry, asked: Sequence[int]) -> Sequence[int | None]:
    sizes = (asked or entry.scenario.sizes) if entry.scenario.is_family else [None]
    if not sizes:
        raise InputError(
            f"{entry.name} is a family without sizes. Give it sizes=(100, 1000), or pass --sizes."
        )
    return sizes


def _labelled(backends: str | Backend | Iterable[str | Backend] | None) -> dict[str, str | Backend]:
    labelled: dict[str, str | Backend] = {}
    given = BACKENDS if backends is None else backends
    for choice in [given] if isinstance(given, str) or not isinstance(given, Iterable) else given:
        if isinstance(choice, str) and choice in registry._entry_points():
            labelled[choice] = choice  # resolving it would import its library here
            continue
        backend = registry.resolve(choice)
        options = ", ".join(
            f"{name}={value!r}"
            for name, parameter in signature(type(backend)).parameters.items()
            if repr(value := getattr(backend, name, parameter.default)) != repr(parameter.default)
        )
        label = f"{backend.name} ({anonymous(options)})" if options else backend.name
        labelled[unused(printable(label), labelled)] = choice
    return labelled


def _foregone(slot: _Slot, slots: list[list[_Slot]]) -> dict[str, Any] | None:
    """Findings that need no process."""
    row = slot.row
    for other in (other.row for rivals in slots for other in rivals if other.row.backend == row.backend):
        if other.status == "missing" and not row.baseline:
            return {"status": "missing", "message": other.message}
        if other.status == "timeout" and (other.scenario, other.op) == (row.scenario, row.op):
            return {"status": "skipped", "message": f"It timed out at n={other.size:,} already."}
    return None


def _with_one_function_time(rows: list[Row]) -> Iterator[Row]:
    """Rivals' ratios are in the order of their times only if they share a denominator."""
    for rivals in grouped(rows, lambda row: (row.scenario, row.op, row.size)).values():
        times = [row.function_time for row in rivals if row.function_time]
        for row in rivals:
            yield replace(row, function_time=statistics.median(times)) if times and row.runs else row


def _versions() -> dict[str, Any]:
    about = {"date": datetime.now(UTC).strftime("%Y-%m-%d %H:%M:%S")}
    for package in ("diffiface", "numpy", "scipy", "llvmlite", "jax", "torch", "autograd"):
        with contextlib.suppress(metadata.PackageNotFoundError):
            about[f"{package}_version"] = metadata.version(package)
    return about


class _Meter:
    """One line that is rewritten on a terminal or in a notebook, and a line for each row in a log."""

    def __init__(self, wanted: bool | None, total: int) -> None:
        self.wanted, self.total, self.begun, self.shown, self.start = wanted, total, 0, 0, time.monotonic()
        self.live = sys.stderr.isatty() or "ipykernel" in sys.modules

    def show(self, row: Row, turn: int, turns: int) -> None:
        self.begun += not turn
        elapsed = time.monotonic() - self.start
        if not (self.live or elapsed > _QUIET if self.wanted is None else self.wanted):
            return
        minutes, seconds = divmod(int(elapsed), 60)
        line = f"[{self.begun}/{self.total}, {minutes}:{seconds:02}] {row.backend} on {title(row)}"
        if self.live:
            self.clear()
            line = (line + f", process {turn + 1} of {turns}" * (turns > 1))[
                : shutil.get_terminal_size().columns - 1
            ]
            self.shown = len(line)
            print(line, end="", file=sys.stderr, flush=True)
        elif not turn:
            print(line, file=sys.stderr, flush=True)

    def clear(self) -> None:
        if self.shown:
            print("\r" + " " * self.shown, end="\r", file=sys.stderr, flush=True)
