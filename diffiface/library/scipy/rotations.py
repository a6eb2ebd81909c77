"""`Rotation` and `RigidTransform`. SciPy has them both compiled and in Python, and the Python is followed."""

from __future__ import annotations

import sys
from functools import partial
from types import FunctionType

from ...trace.hooks.calls import SPECIAL, followed
from ...trace.hooks.compiled import Args, Function, Options, Thunk
from ...trace.hooks.operands import Search
from ...trace.recording import Recording


def _route(twin: Function, recording: Recording, compiled: Function, args: Args, options: Options) -> Thunk:
    found = Search(recording, (*args, *options.values()))
    if found.may_be_traced:
        recording.bypassed_dispatch = True
        return followed(recording, twin, args, options)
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
