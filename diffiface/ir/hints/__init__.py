"""Hints that the slope of a program's operations may not be the slope of its values.

A program gets one more output, which counts how often each hint is met. So a call notices a special point on
any backend, and pays only a comparison for each decision that depends on x.

| File           | Job                                                                   |
|----------------|-----------------------------------------------------------------------|
| `kinds.py`     | The kinds of hint, and the test by which a single operation meets one |
| `survey.py`    | Finding the hints of a whole program                                  |
| `counting.py`  | Adding their counts to it                                             |
| `clearance.py` | Doing without all that for one call, whose values are known           |
"""

from .counting import Counted, counted
from .kinds import TINY, Hint, Kind

__all__ = ["TINY", "Counted", "Hint", "Kind", "counted"]
