"""`Rotation` and `RigidTransform`. SciPy has them both compiled and in Python, and the Python is followed."""

from __future__ import annotations

import sys
from functools import partial
from types import FunctionType

from ..._util.libraries import np
from ...trace.hooks.calls import SPECIAL, followed
from ...trace.hooks.compiled import Args, Function, Options, Thunk
from ...trace.hooks.operands import Search
from ...trace.recording import Recording


def _with_both_groups(options: Options) -> Options:
    """SciPy's Python `reduce` puts a quaternion of ones in place of a missing group, and not the identity."""
    identity = np.array([[0.0, 0, 0, 1]])
    missing = [side for side in ("left", "right") if side in options and options[side] is None]
    return {**options, missing[0]: identity} if len(missing) == 1 else options


def _route(twin: Function, recording: Recording, compiled: Function, args: Args, options: Options) -> Thunk:
    found = Search(recording, (*args, *options.values()))
    if found.may_be_traced:
        recording.bypassed_dispatch = True
        return followed(recording, twin, args, _with_both_groups(options))
    found.hand_over()
    return partial(compiled, *args, **options)


for _name in "rotation", "rigid_transform":
    _compiled, _in_python = (
        sys.modules.get(f"scipy.spatial.transform._{_name}_{kind}") for kind in ("cy", "xp")
    )
    for _member, _function in vars(_compiled).items() if _compiled else ():
        _twin = getattr(_in_python, _member, None)
        if type(_twin) is FunctionType and type(_function) is not FunctionType:
            SPECIAL[id(_function)] = partial(_route, _twin)
