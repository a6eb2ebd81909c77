"""Passes that turn one program into another.

| File               | Job                                                                     |
|--------------------|-------------------------------------------------------------------------|
| `simplify.py`      | Merging equal nodes, folding constants, and small rewrites              |
| `trim.py`          | Dropping the results of loops that nothing reads                        |
| `stability.py`     | Rewrites that keep a value and improve its derivative                   |
| `precision.py`     | Adding long float32 sums in float64                                     |
| `batching.py`      | Computing for many sets of arguments at once                            |
| `directions.py`    | A JVP, a VJP or an HVP in many directions at once                       |
| `branches.py`      | Joining the values of the two arms of a branch                          |
| `vectorising.py`   | Taking the work that need not wait out of a loop that was recorded once |
| `buffers.py`       | Taking the buffers out of such a loop                                   |
| `bounds.py`        | The bounds of the loops that stop by themselves                         |
| `checkpointing.py` | Keeping reverse mode within a budget of memory                          |
| `freezing.py`      | Keeping entries that do not move with x away from infinite slopes       |
| `mask_unused.py`   | The same for unused entries, for a library that has no masks            |
| `fingerprints.py`  | Recognising programs that are the same, or differ only in constants     |
"""
