"""Pickling a user's function for a process that cannot import it."""

from __future__ import annotations

import io
import linecache
import marshal
import os
from types import CodeType
from typing import Any

import cloudpickle

from .lines import lines_of


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    """Sends code with its file name, which cloudpickle blanks, and with its source.

    Messages need the name to show the user's line, and the recorder instruments the source.
    """

    def reducer_override(self, value: Any) -> Any:
        if type(value) is CodeType:
            return _load_code, (marshal.dumps(value), lines_of(value))
        return super().reducer_override(value)


def _load_code(data: bytes, lines: list[str]) -> CodeType:
    code: CodeType = marshal.loads(data)
    if lines and not os.path.exists(name := code.co_filename):  # a notebook's cell, or another machine's file
        linecache.cache[name] = sum(map(len, lines)), None, lines, name
    return code


def dumps(value: Any) -> bytes:
    _Pickler(file := io.BytesIO()).dump(value)
    return file.getvalue()
