"""Recording: running the user's function once on tracers, which leaves a program."""

from . import assignment, indexing, methods
from .recording import NativeCode
from .run import Recorder, Trace

__all__ = ["NativeCode", "Recorder", "Trace", "assignment", "indexing", "methods"]
