"""Run the calls of each package in a process of its own, and count the verdicts."""

from __future__ import annotations

import argparse
import importlib
import importlib.metadata
import json
import os
import pkgutil
import queue
import subprocess
import sys
import threading
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict
from pathlib import Path

from survey import fields
from survey.judge import Outcome, judge, vet
from survey.registry import CALLS, Call

TIME_LIMIT = 120.0
REQUIRED_SHARE = 0.95
VERDICTS = {
    "right": "the value and the gradient agree with plain calls",
    "refused": "diffiface raised an exception",
    "loud": "they disagree, with a DerivativeWarning or a NaN",
    "wrong": "they disagree, and nothing said so",
    "timeout": f"the call took more than {TIME_LIMIT:.0f} s",
    "crashed": "the process died",
    "broken": "the call fails without diffiface",
}


def parser() -> argparse.ArgumentParser:
    result = argparse.ArgumentParser(
        prog="python benchmarks/survey",
        description="Differentiate typical calls of published packages, and compare with differences.\n"
        "Install them with: pip install -r benchmarks/survey/requirements.txt",
        epilog="verdicts:\n"
        + "".join(f"  {verdict:9}{meaning}\n" for verdict, meaning in VERDICTS.items())
        + f"\nThe exit status is 1 if any call is wrong, or under {REQUIRED_SHARE:.0%} are right.",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    result.add_argument(
        "names", nargs="*", metavar="PACKAGE[:CALL]", help="what to run; a single call runs in this process"
    )
    result.add_argument("-v", "--verbose", action="store_true", help="print every call, and tracebacks")
    result.add_argument("--plain", action="store_true", help="only check and time the calls themselves")
    result.add_argument("--worker", action="store_true", help=argparse.SUPPRESS)
    return result


def installed(package: str) -> bool:
    try:
        importlib.metadata.version(package)
    except importlib.metadata.PackageNotFoundError:
        return False
    return True


def work(calls: Iterable[Call], plain: bool) -> None:
    """Write a line of JSON for each call, and discard whatever the packages print."""
    with os.fdopen(os.dup(1), "w") as channel, open(os.devnull, "w") as sink:
        os.dup2(sink.fileno(), 1)
        for entry in calls:
            print(json.dumps(asdict(vet(entry) if plain else judge(entry))), file=channel, flush=True)


def forward(stream: Iterable[str], lines: queue.Queue[str]) -> None:
    """Pass a worker's lines to a queue, which can be read with a time limit. An empty string ends them."""
    for line in stream:
        lines.put(line)
    lines.put("")


def from_worker(calls: Sequence[Call], plain: bool) -> Iterator[Outcome]:
    """Yield the outcomes of one process, up to and including the call on which it hangs or dies."""
    command = [sys.executable, str(Path(__file__).parent), "--worker", *(entry.label for entry in calls)]
    lines: queue.Queue[str] = queue.Queue()
    process = subprocess.Popen(command + ["--plain"] * plain, stdout=subprocess.PIPE, text=True)
    threading.Thread(target=forward, args=(process.stdout, lines), daemon=True).start()
    try:
        for _ in calls:
            line = lines.get(timeout=TIME_LIMIT)
            if not line:
                yield Outcome("crashed", f"exit status {process.wait()}")
                return
            yield Outcome(**json.loads(line))
    except queue.Empty:
        yield Outcome("timeout", f"no answer in {TIME_LIMIT:.0f} s")
    finally:
        process.kill()
        process.wait()


def isolated(calls: Sequence[Call], plain: bool) -> Iterator[Outcome]:
    """Yield an outcome for every call, starting a new process after each hang or crash."""
    done = 0
    while done < len(calls):
        for outcome in from_worker(calls[done:], plain):
            done += 1
            yield outcome


def show(entry: Call, outcome: Outcome, verbose: bool) -> None:
    if outcome.verdict == "right" and not outcome.warning and not verbose:
        return
    seconds = "" if outcome.seconds is None else f" ({outcome.seconds:.2f} s)"
    warning = outcome.warning and f"[warned] {outcome.warning}"
    print(f"  {outcome.verdict:8}{entry.label}{seconds}  {outcome.detail} {warning}".rstrip(), flush=True)
    if verbose and outcome.trace:
        print(outcome.trace, flush=True)


def summary(outcomes: Sequence[Outcome], plain: bool) -> str:
    counts = Counter(outcome.verdict for outcome in outcomes)
    parts = [f"{counts['right']} of {len(outcomes)} right"]
    if warned := sum(outcome.verdict == "right" and bool(outcome.warning) for outcome in outcomes):
        parts[0] += f" ({warned} with a warning)"
    parts += [
        f"{counts[verdict]} {verdict}" for verdict in VERDICTS if verdict != "right" and counts[verdict]
    ]
    text = ", ".join(parts)
    if times := sorted(outcome.seconds for outcome in outcomes if outcome.seconds is not None):
        what = "a plain call" if plain else "prepare"
        text += f"; {what} takes {times[len(times) // 2]:.2f} s in the median, {times[-1]:.2f} s at most"
    return text


def main() -> int:
    options = parser().parse_args()
    for module in pkgutil.iter_modules(fields.__path__):
        importlib.import_module(f"{fields.__name__}.{module.name}")
    packages: dict[str, list[Call]] = {}
    for entry in CALLS.values():
        packages.setdefault(entry.package, []).append(entry)
    for name in options.names:
        if name not in packages and name not in CALLS:
            near = [entry.label for entry in packages.get(name.partition(":")[0], [])]
            parser().error(f"{name} is not one of {', '.join(near or packages)}")
    if options.worker:
        work([CALLS[name] for name in options.names], options.plain)
        return 0

    total: list[Outcome] = []
    for name in options.names or packages:
        single = name in CALLS
        calls = [CALLS[name]] if single else packages[name]
        if not installed(calls[0].package):
            print(f"{name}: skipped, because it is not installed")
            continue
        results = map(vet if options.plain else judge, calls) if single else isolated(calls, options.plain)
        outcomes = []
        for outcome, entry in zip(results, calls):
            show(entry, outcome, options.verbose or single)
            outcomes.append(outcome)
        if not single:
            print(f"{name}: {summary(outcomes, options.plain)}", flush=True)
        total += outcomes

    print(f"\nTotal: {summary(total, options.plain)}")
    counts = Counter(outcome.verdict for outcome in total)
    return int(not total or counts["wrong"] > 0 or counts["right"] < REQUIRED_SHARE * len(total))
