"""Recording: running an instrumented copy of the user's function on tracers, which leaves a program."""

from . import assignment, flow, indexing, methods
from .hooks import as_array, call, invoke
from .recording import NativeCode
from .result import Trace
from .run import Recorder

__all__ = [
    "NativeCode",
    "Recorder",
    "Trace",
    "as_array",
    "assignment",
    "call",
    "flow",
    "indexing",
    "invoke",
    "methods",
]
