"""Run the survey as `python benchmarks/survey`, with the packages in `requirements.txt` installed."""

import os
import sys
from pathlib import Path

if __name__ == "__main__":
    os.environ.setdefault("MPLBACKEND", "agg")
    os.environ.setdefault("OMP_NUM_THREADS", "1")
    # Python puts this folder on the path, but its modules import each other as a package.
    sys.path[0] = str(Path(__file__).resolve().parent.parent)

    from survey.harness import main

    sys.exit(main())
