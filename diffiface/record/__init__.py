"""Recording: running the user's function once on tracers, which leaves a program."""

from . import functions, indexing
from .recording import NativeCode
from .run import Trace, record

__all__ = ["NativeCode", "Trace", "functions", "indexing", "record"]
