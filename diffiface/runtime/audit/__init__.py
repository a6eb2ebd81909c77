"""Making sure that a derivative is the slope of the function's values, where a hint says that it may not be.

| File           | Job                                                                          |
|----------------|------------------------------------------------------------------------------|
| `auditor.py`   | What a call does about the hints that it has met                             |
| `schedule.py`  | Which of those calls are audited                                             |
| `inquiry.py`   | One audit: the directions that are tried, and the tests along them           |
| `beside.py`    | Running an operator at points beside x                                       |
| `samples.py`   | Its results along a line through x                                           |
| `limits.py`    | Their limit at x                                                             |
| `approach.py`  | The limits of the values and the derivatives, and what they say of x         |
| `shortcuts.py` | Whether the derivative at x is that limit                                    |
| `mending.py`   | Putting the limit in its place                                               |
| `recipe.py`    | Doing that again at later calls, without an audit                            |
| `values.py`    | Whether the values have a slope that the derivative lacks, also beside x     |
| `nan.py`       | NaN from entries that do not move with x                                     |
| `caches.py`    | Recording a function that remembers its last point                           |
| `findings.py`  | The verdicts, and the warning                                                |
"""
