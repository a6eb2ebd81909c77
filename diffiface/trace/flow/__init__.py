"""Branches and loops that stay in the program. These are the hooks of the code that `structure.py` writes.

| File             | Job                                                                        |
|------------------|----------------------------------------------------------------------------|
| `frame.py`       | The open branches and loops of a running function                          |
| `variables.py`   | Its variables, and the flags for its early exits                           |
| `stretch.py`     | One run of an arm or a body, which can be undone                           |
| `forms.py`       | What two values have in common, and the numbers in which they differ       |
| `fork.py`        | A branch: both arms in turn, or else a guard                               |
| `merging.py`     | The state after a branch, from the states after its arms                   |
| `expressions.py` | Branches within an expression, and comprehensions                          |
| `sources.py`     | What a loop goes through, as a function of its counter                     |
| `loop.py`        | A loop: when to record it once, and when to run an iteration as it is      |
| `body.py`        | Recording a body until the state that it carries is known                  |
| `carried.py`     | A place that a loop carries                                                |
| `growth.py`      | A list that a loop appends to                                              |
| `closing.py`     | From a recorded body to a `scan`, and its values                           |
| `results.py`     | The state after a loop                                                     |
| `aliases.py`     | The arrays and containers that a merged or a carried one may really be     |
| `lists.py`       | A list whose length depends on x or args                                   |
| `sequences.py`   | Lists and tuples at a traced index                                         |
| `builtin.py`     | `int`, `min`, `sum` and their like, without a guard                        |
| `reductions.py`  | Those that go through items, as Python for the recorder to follow          |
"""

from . import builtin, expressions, frame, sequences

__all__ = ["builtin", "expressions", "frame", "sequences"]
