"""Time the tape beside each library used directly, and print a Markdown table in microseconds."""

import sys
from pathlib import Path

import speedups
import tables
from peers import PEERS
from speedups import Group, Speedup

from diffiface import DiffifaceError, bench


def _cell(seconds: float | None) -> str:
    return f"{seconds * 1e6:,.1f}" if seconds else ""


def _peers(ours: bench.Row, rows: tuple[bench.Row, ...]) -> dict[str, bench.Row]:
    return {row.backend: row for row in rows if row.baseline and row.scenario == ours.scenario}


def _speedup(ours: bench.Row, rows: tuple[bench.Row, ...]) -> Speedup | None:
    """Return the lead over the fastest peer, if both were timed."""
    times = [(row.time, name) for name, row in _peers(ours, rows).items() if row.time]
    if not (times and ours.time):
        return None
    best, peer = min(times)
    return Speedup(f"{ours.scenario} ({peer})", ours.time, best)


def table(rows: tuple[bench.Row, ...]) -> str:
    """Return the table of a run. A row that was not timed shows why."""
    lines = [
        tables.head("Workload", "diffiface", "one-off", *PEERS, "Lead", "prepare (ms)", "Recorded again")
    ]
    for ours in (row for row in rows if not row.baseline):
        peers, lead = _peers(ours, rows), _speedup(ours, rows)
        lines.append(
            tables.line(
                ours.scenario,
                _cell(ours.time) or ours.status,
                _cell(ours.one_off_time),
                *(_cell(peers[name].time) or peers[name].status if name in peers else "" for name in PEERS),
                f"{lead.ratio:.1f}" if lead else "",
                f"{ours.prepare_time * 1e3:.0f}" if ours.prepare_time else "",
                f"{ours.recordings} in {ours.calls:,}" if ours.calls else "",
            )
        )
    return "\n".join(lines)


def main() -> None:
    parser = speedups.options(__doc__)
    parser.add_argument("--thorough", action="store_true", help="three processes for each cell, not one")
    options = parser.parse_args()
    workloads = Path(__file__).with_name("workloads.py")
    try:
        results = bench.run(workloads, backends="tape", quick=not options.thorough, only=options.only)
    except DiffifaceError as error:
        sys.exit(str(error))
    print(table(results.rows))
    # A row that was timed has a message if its points could not all move, or if a later stage has failed.
    faults = [f"{row.scenario}, {row.backend}: {row.message}" for row in results.rows if row.message]
    if faults or results.interrupted:
        sys.exit("\n".join(faults) or "Interrupted.")
    leads = [lead for row in results.rows if not row.baseline and (lead := _speedup(row, results.rows))]
    title = "Derivatives, against the fastest other library that was timed"
    speedups.save(options.save, "workloads", Group(title, leads))


if __name__ == "__main__":
    main()
