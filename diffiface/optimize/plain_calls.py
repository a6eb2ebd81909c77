"""Calling a function itself, on arrays of the library that it is written for."""

from __future__ import annotations

import sys
from collections.abc import Callable, Sequence
from contextlib import nullcontext

import numpy as np

from ..ir.core import FLOAT64
from ..prep import Prep
from ..trees import foreign
from ..trees.signature import signature_of


def call_as_prepared(
    f: Callable[..., object], x: np.ndarray, args: tuple[object, ...], preps: Sequence[Prep[object]]
) -> None:
    """Call a function as its preparations do. As in a recording, it gets copies that it may write into."""
    library, (signature, leaves) = _native_library(preps), signature_of(x, args)
    with sys.modules["jax"].enable_x64(True) if library == "jax" and x.dtype == FLOAT64 else nullcontext():
        convert = foreign.converter(library, None) if library else np.asarray
        f(*signature.build([convert(a.copy()) if type(a) is np.ndarray else a for a in leaves]))


def _native_library(preps: Sequence[Prep[object]]) -> str | None:
    """Name the library for whose arrays the function is written, if it is JAX or torch."""
    for prep in preps:
        if prep.backend in ("jax", "torch") and any(spec.is_native for spec in prep._specializations):
            return prep.backend
    return None
