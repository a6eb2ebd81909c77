"""What a run's report says: the tables, the growth, and which backend to use."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence

from .growth import Growth, fitted
from .pages import Section
from .row import Row, beyond_noise, grouped, ranked, relative, title, where_timed
from .text import counted, duration, megabytes, number

_HEAD = ("backend", "answer", "per call", "x f", "prepare", "one-off", "pays at", "memory", "again")
_OFTEN = 0.01  # of the calls; a recording costs as much as a hundred prepared calls or more
_KEY = (
    "per call: a prepared call. x f: that over a plain call of f. pays at: the number of calls from which "
    "preparing beats one-off calls. memory: the peak while preparing and calling. again: how often the timed "
    "calls recorded f again."
)


def sections(rows: Sequence[Row], interrupted: bool) -> Iterator[Section]:
    families = grouped(rows, lambda row: (row.scenario, row.op))
    advice = []
    for (name, op), family in families.items():
        by_size = list(grouped(family, lambda row: row.size).values())
        yield from map(_table, by_size)
        if growth := fitted(family):
            yield _growth(f"{name}: {op}, growth with n", growth)
        backends = [ranked(row for row in rivals if not row.baseline) for rivals in by_size]
        largest = next((rivals for rivals, b in zip(by_size[::-1], backends[::-1]) if b), by_size[-1])
        where = f"{title(largest[0])}. " * (len(families) > 1 or len(by_size) > 1)
        advice.append(" ".join([where + _advice(largest), *_cautions(family, backends, growth)]))
    if ranked(rows):
        yield Section("", notes=[_KEY, *_where(ranked(rows))])
    if interrupted:
        yield Section(
            "", notes=["Interrupted: " + ("this is what was measured." if rows else "nothing was measured.")]
        )
    if advice:
        yield Section("Which backend to use", notes=advice)


def _where(timed: Sequence[Row]) -> Iterator[str]:
    """Say at which points the calls were timed, with the scenarios' names if that differs among them."""
    by_move = grouped(timed, lambda row: row.move)
    for move, same in by_move.items():
        names = ", ".join(sorted({row.scenario for row in same}))
        if move is not None:
            yield f"Calls{f' of {names}' if len(by_move) > 1 else ''} were timed {where_timed(move)}."


def _table(rivals: list[Row]) -> Section:
    rows = ranked(rivals) + [row for row in rivals if not row.runs]
    plain = f" (f takes {duration(rows[0].function_time)})" if rows[0].function_time else ""
    notes = [
        f"{', '.join(row.backend for row in same)}: {message}"
        for message, same in grouped(rows, lambda row: row.message).items()
        if message
    ]
    notes += [
        f"{row.backend}: f was recorded again {_times(row.recordings)} in {row.calls:,} calls."
        for row in rows
        if row.recordings and row.calls
    ]
    return Section(title(rows[0]) + plain, [_HEAD, *map(_cells, rows)], notes)


def _times(count: int) -> str:
    return "once" if count == 1 else f"{count:,} times"


def _cells(row: Row) -> list[str]:
    if not row.time:
        return [row.backend, "WRONG" if row.status == "wrong" else row.status, *[""] * (len(_HEAD) - 2)]
    return [
        row.backend,
        "right",
        f"{duration(row.time)} ±{(row.spread or 0) / row.time:3.0%}",
        number(row.ratio) if row.ratio else "",
        duration(row.prepare_time),
        duration(row.one_off_time),
        f"{row.break_even:,}" if row.break_even else "never" if row.one_off_time else "",
        megabytes(row.peak_memory),
        counted(row.recordings),
    ]


def _growth(heading: str, growth: Sequence[Growth]) -> Section:
    lines = [
        [g.backend, "OUTGROWS f" * g.flagged, f"n^{g.exponent:z.1f}", f"n^{g.function_exponent:z.1f}"]
        for g in growth
    ]
    flat = all(g.function_exponent < 0.5 for g in growth)
    note = "f hardly grows at these sizes, so fixed costs may hide the growth. Try larger ones."
    return Section(heading, [("backend", "", "per call", "f"), *lines], [note] * flat)


def _advice(rivals: list[Row]) -> str:
    right = ranked(rivals)
    backends = [row for row in right if not row.baseline]
    if not backends:
        if all(row.baseline for row in rivals):
            return (
                f"Only baselines ran, and {right[0].backend} is the fastest."
                if right
                else "No baseline was right."
            )
        return "No backend gave a right answer. The notes under the table say why."
    best, *others = backends
    said = f"Use {best.backend}"
    if not others:
        said += ", the only backend that was timed."
    elif beyond_noise(best, others[0]):
        said += f": per call it is {_lead(best, others[0])}."
    else:
        said += f" or {others[0].backend}: their calls are level within the noise."
    said += _for_few_calls(best, backends)
    if right[0].baseline and beyond_noise(right[0], best):
        said += f" The baseline {right[0].backend} is {_lead(right[0], best)}."
    return said


def _cautions(family: list[Row], by_size: list[list[Row]], growth: Sequence[Growth]) -> Iterator[str]:
    """`by_size` ranks the backends at each size."""
    timed = [rivals for rivals in by_size if rivals]
    winner = timed[-1][0].backend if timed else None
    for first, *others in reversed(timed):
        if any(row.backend == winner and beyond_noise(first, row) for row in others):
            yield f"At n={first.size:,}, {first.backend} is faster."
            break
    if any(g.flagged and g.backend == winner for g in growth):
        yield f"The time on {winner} outgrows that of f, so try the size that you need."
    if any(
        row.backend == winner and (row.recordings or 0) > _OFTEN * (row.calls or math.inf) for row in family
    ):
        yield "f keeps being recorded again, which is slow. `diffiface explain` lists its guards."
    if wrong := dict.fromkeys(row.backend for row in family if row.status == "wrong"):
        yield f"WRONG answers came from {', '.join(wrong)}."


def _lead(row: Row, other: Row) -> str:
    return f"{number(relative(other, row))} times as fast as {other.backend}"


def _for_few_calls(best: Row, backends: list[Row]) -> str:
    """What costs less in all, for as long as the preparation of `best` has not paid."""
    time, start = best.time or 0, best.prepare_time or 0
    ways = [(f"{row.backend} costs", row.prepare_time or 0, row.time) for row in backends]
    ways += [
        (f"one-off calls{f' on {row.backend}' * (row is not best)} cost", 0, row.one_off_time)
        for row in backends
    ]
    crossings = [((start - setup) / (each - time), way) for way, setup, each in ways if each and each > time]
    calls, way = max(crossings, default=(0, ""))
    return f" Below {math.ceil(calls):,} calls, {way} less in all." if calls > 1 else ""
