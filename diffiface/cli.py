"""The `diffiface` command."""

from __future__ import annotations

import argparse
import io
import os
import sys
from collections.abc import Sequence
from pathlib import Path

from .bench import comparison, plots, runner, storage
from .bench.scenario import checked_sizes
from .bench.sources import entries
from .bench.text import described, printable
from .errors import DiffifaceError, InputError
from .prep import prepare

_INTERRUPTED = 130


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command, and return its exit status: 1 for a bad outcome, 2 for bad input, 130 after Ctrl-C."""
    options = _parser().parse_args(arguments)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")
    try:
        return int(options.action(options))
    except DiffifaceError as error:
        _complain(str(error))
        return 2
    except KeyboardInterrupt:
        return _INTERRUPTED
    except BrokenPipeError:  # as after `| head`; Python would fail again when it flushes at exit
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1


def _complain(message: str) -> None:
    print(f"diffiface: {printable(message)}", file=sys.stderr)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="diffiface", description="Time derivatives, and see why one is slow."
    )
    commands = parser.add_subparsers(required=True, dest="command")

    def command(name: str, action: object, summary: str) -> argparse.ArgumentParser:
        made = commands.add_parser(name, help=summary, description=summary.capitalize() + ".")
        made.set_defaults(action=action)
        if name != "compare":
            text = "a Python file that defines the list `scenarios` (default: the built-in suite)"
            made.add_argument("file", nargs="?", metavar="FILE.py", help=text)
            made.add_argument("--only", metavar="TEXT", help="keep the scenarios with TEXT in their names")
            made.add_argument(
                "--sizes", nargs="+", metavar="N", help="the sizes for scenarios that are families"
            )
        return made

    bench = command("bench", _bench, "check and time scenarios on each backend")
    bench.add_argument("--backends", nargs="+", metavar="NAME", help=f"default: {' '.join(runner.BACKENDS)}")
    bench.add_argument("--quick", action="store_true", help="one short process for each row, and not three")
    text = "the limit for one process (default: %(default)g)"
    bench.add_argument("--timeout", type=float, default=runner.TIMEOUT, metavar="SECONDS", help=text)
    text = (
        "how far the timed points lie from x, as 0.05 or 5%%; 0 repeats x (default: the scenario's, or 5%%)"
    )
    bench.add_argument("--move", type=fraction, metavar="FRACTION", help=text)
    bench.add_argument("--json", metavar="F", help="write pyperf's format, which `compare` reads")
    bench.add_argument("--csv", metavar="F", help="write a line for each row")
    bench.add_argument("--plot", metavar="F", help="draw a .png, .svg or .pdf")
    compare = command("compare", _compare, "exit with 1 if a row is slower, is wrong or cannot be compared")
    compare.add_argument("old", metavar="OLD.json")
    compare.add_argument("new", metavar="NEW.json")
    text = "the slowdown to tolerate, as 0.25 or 25%% (default: %(default)g)"
    compare.add_argument("--threshold", type=fraction, default=comparison.THRESHOLD, help=text)
    command("explain", _inspect, "show the program that each scenario becomes")
    command("profile", _inspect, "show the tape's time for each kernel, with its source lines")
    return parser


def fraction(text: str) -> float:
    return float(text[:-1]) / 100 if text.endswith("%") else float(text)


def _words(given: list[str] | None) -> list[str] | None:
    """Commas separate as spaces do."""
    if given and (files := [word for word in given if word.endswith(".py")]):
        raise InputError(f"Put {files[0]} before the options.")
    return given and [word for text in given for word in text.split(",") if word]


def _sizes(given: list[str] | None) -> tuple[int, ...]:
    return checked_sizes(int(word) if word.isdecimal() else word for word in _words(given) or ())


def _bench(options: argparse.Namespace) -> int:
    outputs = {kind: path for kind in ("json", "csv", "plot") if (path := getattr(options, kind)) is not None}
    if "plot" in outputs:
        plots.checked_format(options.plot)
    _require_writable(list(outputs.values()), options.file)
    results = runner.run(
        options.file,
        backends=_words(options.backends),
        quick=options.quick,
        sizes=_sizes(options.sizes),
        timeout=options.timeout,
        only=options.only,
        move=options.move,
    )
    status = _INTERRUPTED if results.interrupted else 0 if any(row.runs for row in results.rows) else 1
    writers = {"json": results.to_json, "csv": results.to_csv, "plot": results.plot}
    for kind, path in outputs.items() if results.rows else ():
        try:
            writers[kind](path)
        except InputError as error:  # the other forms may still save the run
            _complain(str(error))
            status = 2
    print(results, flush=True)
    return status


def _require_writable(paths: list[str], source: str | None) -> None:
    taken = {os.path.realpath(source)} if source else set()
    for path in paths:
        if (real := os.path.realpath(path)) in taken:
            raise InputError(
                f"{path} is named twice, so it would be overwritten. Give each output its own file."
            )
        taken.add(real)
        existed = os.path.exists(path)
        storage.write(path, b"", "ab")
        if not existed:
            Path(real).unlink()


def _compare(options: argparse.Namespace) -> int:
    found = comparison.compare(options.old, options.new, options.threshold)
    print(found, flush=True)
    return 1 if found.regressions else 0


def _inspect(options: argparse.Namespace) -> int:
    """A family is shown at the largest of its own sizes, where its costs are clearest."""
    asked, status = _sizes(options.sizes), 0
    for entry, sizes in [(e, runner.sizes_for(e, asked)) for e in entries(options.file, options.only)]:
        for size in sizes if asked else sizes[-1:]:
            print(f"== {entry.name}: {entry.scenario.op}" + (f", n={size:,}" if size else ""), flush=True)
            try:
                case = entry.scenario.at(size)
                prep = prepare(case.f, case.x, *case.args, ops=case.op, sparse=case.sparse)
                report = prep.explain() if options.command == "explain" else prep.profile(case.x, *case.args)
            except Exception as error:
                _complain(f"{entry.name} failed with {described(error)}")
                status = 1
            else:
                print(report, end="\n\n", flush=True)
    return status
