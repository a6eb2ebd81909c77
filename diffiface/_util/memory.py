"""Memory that compiled code owns, as an array."""

from __future__ import annotations

import ctypes

import numpy as np


def bytes_at(address: int, size: int) -> np.ndarray:
    """Return a view of some memory, which must outlast it. Without a size the address may be null."""
    return np.frombuffer(
        memoryview((ctypes.c_char * size).from_address(address) if size else bytearray()), np.uint8
    )
