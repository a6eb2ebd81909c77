"""What the example of a preparation tells: whose code the function is, and where it can be called."""

from __future__ import annotations

import copy
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import cast

import numpy as np

from .._util.cleanup import isolated
from ..errors import DiffifaceError
from ..protocol import Backend
from ..runtime.calls import Calls
from ..runtime.operations import any_seed
from ..runtime.specialization import Specialization
from ..trace.run import hush
from ..trees import foreign
from ..trees.signature import Signature, signature_of
from ..trees.tree import Setting, Tree
from .arguments import Arguments
from .engine import leave_caller


def prepared_signature(prep: Calls) -> Signature | None:
    """Return the form of the example. A preparation that was made inside a recording has none."""
    example = prep._example
    return prep._first or (signature_of(example[0], example[1:])[0] if example else None)


def specialization_for(prep: Calls, x: object, args: tuple[object, ...]) -> Specialization | None:
    return next((s for s in prep._specializations if s.signature.fits(x, args)), None)


@isolated
def _deciding(prep: Calls) -> Specialization | None:
    """Return a specialization for the example. On a library's arrays, only a derivative is decisive."""
    leave_caller()
    prep._wake()
    x, args = prep._example[0], prep._example[1:]
    if (spec := specialization_for(prep, x, args)) and spec.is_native is not None:
        return spec
    hush()
    with suppress(DiffifaceError):  # it has no derivative, which is told when one is asked for
        trial = Calls(prep._request, ("vjp",), True, "once")
        trial._run("vjp", x, args, None, any_seed("vjp"))
        return trial._specializations[0]
    return spec


def backend_of(prep: Calls) -> Backend | None:
    """Return the backend that the example has led to, set so that it takes the code for the same kind."""
    spec = _deciding(prep) if prep._example else None
    if not (spec and spec.backend and spec.is_native is not None):
        return prep._request.backend
    backend = copy.copy(spec.backend)
    if backend.wraps_library:
        backend.native = spec.is_native
    return backend


def point_for(
    prep: Calls, prepared: Mapping[str, Tree], given: Arguments, known: Sequence[object]
) -> list[object]:
    """Return leaves at which to call the function: the known ones, and else the example's, made to fit."""
    examples: dict[str, object] = {}
    if prep._example and any(leaf is None for leaf in known):
        example = Arguments(prepared, prep._example[0], prep._example[1:])
        examples = {path: part.value for path, part in prepared.items() if isinstance(part, Setting)}
        examples |= dict(zip(example.paths, map(foreign.to_numpy, example.leaves)))
    point: list[object] = []
    for leaf, path, form in zip(known, given.paths, cast("list[np.ndarray | float]", given.plain)):
        numbers = np.asarray(examples.get(path, 1) if leaf is None else leaf)
        if numbers.shape != np.shape(form) or numbers.dtype.kind not in "biuf":
            numbers = np.resize(
                numbers if numbers.size and numbers.dtype.kind in "biuf" else 1, np.shape(form)
            )
        array = np.asarray(numbers, np.result_type(form))
        point.append(float(array) if type(form) is float else array)
    return point
