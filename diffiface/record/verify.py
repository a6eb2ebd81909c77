"""Comparing a recording with a plain call."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from ..cleanup import isolated
from ..errors import UntraceableError
from ..ir.core import FLOAT32, constant
from ..ir.interpret import evaluate
from ..structures.trees import Branch, Setting, Tree
from .recording import WAY_OUT
from .run import Recorder, Trace, private, quiet


@isolated
def verify(record: Recorder, trace: Trace, leaves: Sequence[Any], reused: bool) -> None:
    """Refuse a recording that does not stand for the function. One that is used once may be a random draw."""
    if reused or trace.delicate:
        _compare(record, trace, leaves, reused)
    if trace.labelled:  # a start of zeros or ones hides which entries were matched with which
        rng = np.random.default_rng(0)
        moved = [(x + rng.uniform(0.01, 0.02, np.shape(x))).astype(x.dtype)[()] for x in leaves[: record.n_x]]
        moved += leaves[record.n_x :]
        try:
            with np.errstate(all="ignore"):
                _compare(record, record(moved), moved, False)
        except Exception as error:  # which may be the function's own, at a point that nobody asked for
            if isinstance(error, UntraceableError):
                raise


def _compare(record: Recorder, trace: Trace, leaves: Sequence[Any], reused: bool) -> None:
    def plain_call() -> list[Any]:
        *arrays, form = record.call(*map(private, leaves))
        return _numbers(arrays, form)

    recorded = _numbers(evaluate(trace.program.outputs[:-1], trace.values), trace.note)
    with quiet():
        plain = plain_call()
        if not all_agree(plain, recorded) and not (
            _has_float32(trace) and all_agree(plain, recorded, FLOAT32)
        ):
            what = f"returned {_brief(recorded)} while it was recorded and {_brief(plain)} in a plain call"
            if all_agree(plain_call(), [np.asarray(value) for value in plain]):
                raise trace.doubt or UntraceableError(
                    f"The function {what} at the same point, so it keeps state, or tells traced values from "
                    f"plain ones (by type(), or by catching an error). {WAY_OUT}"
                )
            if reused:
                raise _unsteady(what)
        # Zeros are a common start, and there the value of `x @ noise` shows nothing of the noise.
        zeros = reused and any(np.size(x) and not np.any(x) for x in leaves[: record.n_x])
        if zeros and not all_agree(_constants(record(leaves)), _constants(trace)):
            raise _unsteady("computed with different numbers in two calls")


def _unsteady(what: str) -> UntraceableError:
    return UntraceableError(
        f"The function {what} at the same point, so it draws random numbers or keeps state, and a "
        "preparation would freeze them. Pass what changes through args, or use a one-off call."
    )


def _numbers(arrays: Sequence[Any], form: Tree) -> list[Any]:
    """All numbers in a result. A Python float is a setting in a plain call, and may be a leaf if traced."""
    remaining, found = iter(arrays), []
    for _, tree in form.walk(""):
        if not isinstance(tree, Branch | Setting):
            found.append(next(remaining))
        elif isinstance(tree, Setting) and type(tree.value) in (bool, int, float):
            found.append(np.asarray(tree.value))
    return found


def _constants(trace: Trace) -> list[Any]:
    return [node.params for node in trace.program.nodes if node.prim is constant]


def _has_float32(trace: Trace) -> bool:
    return any(node.dtype == FLOAT32 for node in trace.program.nodes)


def all_agree(these: Sequence[Any], those: Sequence[Any], precision: Any = None) -> bool:
    """`precision` is the dtype of the work behind them, if that is narrower than their own."""
    return len(these) == len(those) and all(_agree(a, b, precision) for a, b in zip(these, those))


def _agree(plain: Any, recorded: Any, precision: Any) -> bool:
    # NumPy computed both, so they differ at most by how it treats memory that is laid out differently.
    if np.shape(plain) != recorded.shape:
        return False
    if (same := np.array_equal(plain, recorded)) or recorded.dtype.kind != "f":
        return same
    tolerance = np.finfo(recorded.dtype if precision is None else precision).eps ** 0.7
    scale = np.max(np.abs(recorded), where=np.isfinite(recorded), initial=0)
    return np.allclose(plain, recorded, rtol=0, atol=tolerance * scale, equal_nan=True)


def _brief(results: Sequence[Any]) -> str:
    return ", ".join(np.array2string(np.asarray(r), precision=17, threshold=4) for r in results[:3])
