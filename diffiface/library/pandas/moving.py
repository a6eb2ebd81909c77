"""The kernels of pandas that move numbers: for indexing, merging, reshaping, filling and `diff`."""

from __future__ import annotations

from functools import partial

from ..._util.libraries import np, tolerant
from ...trace.recording import Unsupported
from ...trace.values import values_of
from .kernels import Array, Call, kernel

algos, reshape = tolerant("pandas._libs.algos"), tolerant("pandas._libs.reshape")
groupby, window = tolerant("pandas._libs.groupby"), tolerant("pandas._libs.window.aggregations")


def _moved(target: str, skips_nan: bool, call: Call) -> object:
    """Record a kernel that only picks entries, by running it on their positions. Those count from 1."""
    values = call.values
    fill: Array = call.given.get("fill_value", np.nan)
    if values.size >= 1 / np.finfo(values.dtype).eps:
        raise Unsupported
    positions = np.zeros_like(values.value)
    positions[...] = np.arange(1, values.size + 1).reshape(values.shape)
    if skips_nan:
        positions[call.missing()] = np.nan
    probe = call.copied()
    if "fill_value" in probe.given:
        probe.given["fill_value"] = np.nan
    if target and target != "values":  # a 0 then shows an entry that the kernel leaves as it is
        probe.given[target] = np.zeros_like(values_of(probe.given[target]))
    picked = probe.run(target, positions)
    expected = call.run(target)
    found = np.concatenate([values.ravel(), np.ravel(fill)])[np.nan_to_num(picked).astype(int) - 1]
    found = np.where(picked == 0, expected, found) if np.any(picked == 0) else found
    if not target:
        return call.checked(found, expected)
    call.write(target, found, expected)
    return None


_TAKES = [
    getattr(algos, f"take_{layout}_{dtypes}")
    for layout in ("1d", "2d_axis0", "2d_axis1", "2d_multi")
    for dtypes in ("float32_float32", "float32_float64", "float64_float64")
]
_FILLS = algos.pad_inplace, algos.pad_2d_inplace, algos.backfill_inplace, algos.backfill_2d_inplace

kernel(*_TAKES)(partial(_moved, "out", False))
kernel(*_FILLS)(partial(_moved, "values", False))
kernel(reshape.unstack)(partial(_moved, "new_values", False))
kernel(groupby.group_nth, groupby.group_last)(partial(_moved, "out", True))
kernel(window.roll_first, window.roll_last)(partial(_moved, "", True))


@kernel(algos.diff_2d, data="arr")
def _diff(call: Call) -> None:
    periods, axis, expected = call.option("periods"), call.option("axis"), call.run("out")
    lines, found = np.moveaxis(call.values, axis, 0), np.moveaxis(expected, axis, 0)
    gap = min(abs(periods), len(lines))
    early, late = lines[: len(lines) - gap], lines[gap:]
    parts = [found[:gap], late - early] if periods >= 0 else [early - late, found[len(lines) - gap :]]
    call.write("out", np.moveaxis(np.concatenate(parts), 0, axis), expected)
