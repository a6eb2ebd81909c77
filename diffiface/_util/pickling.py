"""Pickling a user's function for a process that cannot import it."""

from __future__ import annotations

import io
import marshal
from types import CodeType
from typing import Any

import cloudpickle


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    """cloudpickle blanks the file names of code, and messages need them to name the user's line."""

    def reducer_override(self, value: Any) -> Any:
        if type(value) is CodeType:
            return marshal.loads, (marshal.dumps(value),)
        return super().reducer_override(value)


def dumps(value: Any) -> bytes:
    _Pickler(file := io.BytesIO()).dump(value)
    return file.getvalue()
