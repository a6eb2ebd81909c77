"""The limit on the length of a recording, which stops a runaway loop before it exhausts the memory."""

from __future__ import annotations

import contextvars
import dis
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from numbers import Integral
from types import FrameType

from ..errors import InputError, UntraceableError

_DEFAULT = 10_000_000

LIMIT = contextvars.ContextVar("operation_limit", default=_DEFAULT)


class TooLong(UntraceableError):
    """No other way of recording would help."""


@contextmanager
def operation_limit(operations: int) -> Iterator[None]:
    """Set how many operations a recording may have, within a `with` block.

    A function that needs more raises `UntraceableError`, so that a runaway loop cannot use up the memory. The
    default limit is ten million operations, which take about 3 GB while they are being recorded. The body of
    a loop that is recorded as a loop counts once, however often it runs.

    The limit applies to the preparations and the one-off calls that are made in the block. A preparation
    keeps its limit after the block has ended.

    A limit below the default also caps the number of iterations of a `while` loop. Use one to turn a loop
    that never ends into an error.

    Args:
        operations: The largest number of operations, as a positive integer.

    >>> import diffiface as di
    >>> with di.operation_limit(50_000_000):
    ...     di.gradient(lambda x: x * x, 3.0)
    np.float64(6.0)
    """
    if not isinstance(operations, Integral) or operations < 1:
        raise InputError(f"The limit is {operations!r}, but it must be a positive integer.")
    token = LIMIT.set(int(operations))
    try:
        yield
    finally:
        LIMIT.reset(token)


def most_iterations(limit: int) -> int:
    return limit if limit < _DEFAULT else sys.maxsize


def _loop_line(frame: FrameType) -> int | None:
    """The first line of the outermost loop that the frame is in."""
    instructions = list(dis.get_instructions(frame.f_code))
    jumps = [i for i in instructions if "BACKWARD" in i.opname and i.argval <= frame.f_lasti <= i.offset]
    if not jumps:
        return None
    first, last = min(i.argval for i in jumps), max(i.offset for i in jumps)
    lines = [i.positions and i.positions.lineno for i in instructions if first <= i.offset <= last]
    return min(filter(None, lines))


def too_long(limit: int, frames: Sequence[FrameType]) -> TooLong:
    """`frames` are the user's, innermost first."""
    loops = [f"{frame.f_code.co_filename}:{line}" for frame in frames if (line := _loop_line(frame))]
    inner = f" (and within it that at {loops[0]})" if len(loops) > 1 else ""
    where = f"{frames[0].f_code.co_filename}:{frames[0].f_lineno}" if frames else "The function"
    return past_the_limit(f"The loop at {loops[-1]}{inner}" if loops else where, limit)


def past_the_limit(what: str, limit: int) -> TooLong:
    return TooLong(
        f"{what} takes the recording past {limit:,} "
        "operations. Check that it ends, write it with array operations, or allow more within "
        "`with di.operation_limit(n):`."
    )
