"""Time the tape beside each library used directly, and print a Markdown table in microseconds."""

import argparse
import sys
from pathlib import Path

from peers import PEERS

from diffiface import DiffifaceError, bench


def _cell(seconds: float | None) -> str:
    return f"{seconds * 1e6:,.1f}" if seconds else ""


def table(rows: tuple[bench.Row, ...]) -> str:
    """The lead is over the fastest peer. A row that was not timed shows why."""
    head = ["Workload", "diffiface", "one-off", *PEERS, "Lead", "prepare (ms)"]
    lines = [head, ["---"] + ["---:"] * (len(head) - 1)]
    for ours in (row for row in rows if not row.baseline):
        peers = {row.backend: row for row in rows if row.baseline and row.scenario == ours.scenario}
        best = min((row.time for row in peers.values() if row.time), default=None)
        lines.append(
            [
                ours.scenario,
                _cell(ours.time) or ours.status,
                _cell(ours.one_off_time),
                *(_cell(peers[name].time) or peers[name].status if name in peers else "" for name in PEERS),
                f"{best / ours.time:.1f}" if best and ours.time else "",
                f"{ours.prepare_time * 1e3:.0f}" if ours.prepare_time else "",
            ]
        )
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", help="run the workloads whose name has this text")
    parser.add_argument("--thorough", action="store_true", help="three processes for each cell, not one")
    options = parser.parse_args()
    workloads = Path(__file__).with_name("workloads.py")
    try:
        results = bench.run(workloads, backends="tape", quick=not options.thorough, only=options.only)
    except DiffifaceError as error:
        sys.exit(str(error))
    print(table(results.rows))
    faults = [f"{row.scenario}, {row.backend}: {row.message}" for row in results.rows if row.status != "ok"]
    if faults or results.interrupted:
        sys.exit("\n".join(faults) or "Interrupted.")


if __name__ == "__main__":
    main()
