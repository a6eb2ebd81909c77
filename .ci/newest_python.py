"""Print the path of the newest Python on the PATH or in pyenv. It fails if none is later than 3.11."""

import os
import re
import subprocess
import sys
from pathlib import Path


def release_of(python: Path) -> tuple[int, ...]:
    """Return the version, or nothing for a pre-release or for a shim that does not run."""
    answer = subprocess.run([python, "--version"], capture_output=True, text=True).stdout
    found = re.fullmatch(r"Python (\d+)\.(\d+)\.(\d+)\s*", answer)
    return tuple(map(int, found.groups())) if found else ()


pyenv = Path(os.environ.get("PYENV_ROOT", Path.home() / ".pyenv"))
folders = [*map(Path, os.get_exec_path()), *pyenv.glob("versions/*/bin")]
pythons = [path for folder in folders for path in folder.glob("python3.*") if path.suffix[1:].isdigit()]
release, newest = max([(release_of(path), path) for path in pythons if path.exists()], default=((), None))
if release < (3, 12):
    sys.exit("No Python later than 3.11 is on the PATH or in pyenv. Install one, or set NEWEST to its path.")
print(newest)
