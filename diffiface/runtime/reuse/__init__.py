"""Using a recording again in a later fit or one-off call, for which nobody holds a preparation.

- `eligibility.py` tells whether all that a function has read can be compared later.
- `captures.py` describes those values, with the tests in `comparisons.py`.
- `cache.py` keeps the recordings, and finds those that hold for a call.
"""
