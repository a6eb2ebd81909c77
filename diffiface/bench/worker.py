"""A fresh process for each measurement, so that a crash, a hang or native memory touches no other.

The job and the findings travel in files of a temporary folder, where nothing that is printed can get at them.
"""

from __future__ import annotations

import contextlib
import json
import os
import pickle
import signal
import subprocess
import sys
import tempfile
import threading
import time
from importlib.machinery import PathFinder
from pathlib import Path
from typing import Any

import cloudpickle
import psutil

from .._util.pickling import dumps
from .measure import Job, measure
from .scenario import Scenario
from .text import anonymous, described

_START_UP = 120.0  # seconds for imports, which a shorter timeout is not meant to limit
_LONGEST_MESSAGE = 600
_PROGRAM = "import sys; sys.path[:] = sys.argv[2:]; from diffiface.bench.worker import serve; serve()"


def findings(job: Job, timeout: float) -> dict[str, Any]:
    """What `measure` found. There is a `status`, or else the `imports` to make before another try."""
    try:
        pickled = _pickled(job)
    except Exception as error:
        message = f"The scenario cannot be sent to a worker ({described(error)}). Pass the path of its file."
        return {"status": "failed", "message": anonymous(message)}
    with tempfile.TemporaryDirectory(prefix="diffiface-", ignore_cleanup_errors=True) as name:
        folder = Path(name)
        (folder / "job").write_bytes(pickled)
        code = _supervised(folder, timeout)
        found: dict[str, Any] = {"stage": "starting"}
        with contextlib.suppress(FileNotFoundError):
            found |= json.loads((folder / "findings").read_text())
        if code is None and "done" not in found:
            found = {
                "status": "timeout",
                **found,
                "message": f"Stopped after {timeout:g} s, while {found['stage']}.",
            }
        elif "done" not in found:
            message = (
                f"The process ended with {_ending(code or 0)} while {found['stage']}. {_last_words(folder)}"
            )
            found = {"status": "crashed", **found, "message": message.strip()}
    message = anonymous(found.get("message", ""))
    return found | {"message": message[:_LONGEST_MESSAGE] + "..." * (len(message) > _LONGEST_MESSAGE)}


def _pickled(job: Job) -> bytes:
    """Code from a module that a worker could not import by its name goes by value, as a notebook's does."""
    parts: list[Any] = [job.backend]
    if isinstance(scenario := job.scenario, Scenario):
        parts += [
            scenario.f,
            scenario.x,
            scenario.args,
            scenario.expected,
            scenario.move,
            *(scenario.baselines or {}).values(),
        ]
    names = {getattr(part, "__module__", None) or "" for part in parts}
    with contextlib.ExitStack() as stack:
        for name in names - cloudpickle.list_registry_pickle_by_value():
            module = sys.modules.get(name)
            if getattr(module, "__file__", None) and not PathFinder.find_spec(name.partition(".")[0]):
                cloudpickle.register_pickle_by_value(module)
                stack.callback(cloudpickle.unregister_pickle_by_value, module)
        return dumps(job)


def _supervised(folder: Path, timeout: float) -> int | None:
    """The worker's exit code, or `None` if its time ran out. Nothing that it started outlives this."""
    command = [sys.executable, "-c", _PROGRAM, str(folder), *map(str, sys.path)]
    with (
        (folder / "errors").open("wb") as errors,
        subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.DEVNULL, stderr=errors, start_new_session=True
        ) as process,
    ):
        try:
            deadline, started = time.monotonic() + max(timeout, _START_UP), False
            while process.poll() is None and time.monotonic() < deadline:
                time.sleep(0.05)
                if not started and (started := (folder / "started").exists()):
                    deadline = time.monotonic() + timeout
            return process.returncode
        finally:
            _kill_family(process.pid, process.returncode is None)
            process.wait()


def _kill_family(leader: int, running: bool) -> None:
    with contextlib.suppress(psutil.Error):
        family = [*psutil.Process(leader).children(recursive=True), psutil.Process(leader)] if running else []
        for member in family:  # some may have left the group, and Windows has no groups
            with contextlib.suppress(psutil.Error):
                member.kill()
    if sys.platform != "win32":
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(leader, signal.SIGKILL)


def _ending(code: int) -> str:
    if -code not in list(signal.Signals):
        return f"exit status {code}"
    name = signal.Signals(-code).name
    return name + " (out of memory?)" * (name == "SIGKILL")


def _last_words(folder: Path) -> str:
    with (folder / "errors").open("rb") as errors:
        errors.seek(max(0, errors.seek(0, os.SEEK_END) - 4096))
        return errors.read().decode(errors="replace").strip().rpartition("\n")[2]


def serve() -> None:
    """The worker's side."""
    folder, found = Path(sys.argv[1]), dict[str, Any]()
    del sys.argv[1:]
    threading.Thread(target=_end_with_parent, args=(os.dup(0),), daemon=True).start()
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)

    def report(news: dict[str, Any]) -> None:
        found.update(news)
        (folder / "next").write_text(json.dumps(found))
        (folder / "next").replace(folder / "findings")
        (folder / "started").touch()  # Windows could not replace `findings` while the parent looked at it

    job = None
    try:
        for news in measure(job := pickle.loads((folder / "job").read_bytes())):
            report(news)
    except (Exception, SystemExit) as error:
        message = f"While {found.get('stage', 'starting')}: {described(error)}"
        absent = isinstance(error, ModuleNotFoundError) and job is not None and job.baseline
        report({"status": found.get("status", "missing" if absent else "failed"), "message": message})
    report({"done": True})
    os._exit(0)  # the scenario's threads must not keep the process alive


def _end_with_parent(pipe: int) -> None:
    """The pipe closes when the parent ends, even if it is killed."""
    os.read(pipe, 1)
    if sys.platform != "win32":
        os.killpg(0, signal.SIGKILL)
    os._exit(1)
