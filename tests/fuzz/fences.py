"""Guard zones: memory that ends, or starts, at a page which kills the process that touches it."""

import ctypes
import mmap
import sys
from contextlib import contextmanager
from types import SimpleNamespace

import numpy as np
import pytest

from diffiface_tape.fuse import layout
from diffiface_tape.link import executable

PAGE = mmap.PAGESIZE


def _forbid(page):
    address, size = ctypes.c_void_p(page), ctypes.c_size_t(PAGE)
    if sys.platform == "win32":
        no_access, before = 1, ctypes.c_ulong()
        assert ctypes.windll.kernel32.VirtualProtect(address, size, no_access, ctypes.byref(before))
    else:
        assert ctypes.CDLL(None).mprotect(address, size, 0) == 0


def _pages(size):
    return -(-size // PAGE) * PAGE


class Fences:
    """A buffer can touch only one of its two fences, so `at_end` says which."""

    def __init__(self, at_end):
        self.at_end = at_end

    def plan(self, sizes):
        """The offsets of buffers of these sizes, those of the fences, and the total size."""
        places, fences = [], [0]
        for size in sizes:
            fences.append(fences[-1] + PAGE + _pages(size))
            places.append(fences[-1] - (size if self.at_end else _pages(size)))
        return places, fences, fences[-1] + PAGE

    def memory(self, fences, total):
        whole = np.frombuffer(mmap.mmap(-1, total), np.uint8)
        whole[:] = 255  # which is NaN, to show up a read of what was never written
        for fence in fences:
            _forbid(whole.ctypes.data + fence)
        return whole

    def empty(self, shape, dtype):
        size = int(np.prod(shape)) * np.dtype(dtype).itemsize
        (place,), *rest = self.plan([size])
        return self.memory(*rest)[place : place + size].view(dtype).reshape(shape)

    def copy(self, a):
        if type(a) is not np.ndarray:
            return a
        fenced = self.empty(a.shape, a.dtype)
        fenced[...] = a
        return fenced

    @contextmanager
    def compiling(self):
        """Every constant, result and scratch buffer of what is compiled meanwhile lies between fences."""
        plans = {}

        def plan_scratch(steps, kept):
            touched = [b for step in steps for b in (*step.writes(), *step.reads()) if b.home == "scratch"]
            buffers = list(dict.fromkeys([*touched, *kept]))
            places, fences, total = self.plan([b.nbytes for b in buffers])
            for buffer, place in zip(buffers, places):
                buffer.place = place
            while total in plans:  # the size is all that the allocation is told
                total += PAGE
            plans[total] = fences
            return total

        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(executable, "plan_scratch", plan_scratch)
            patch.setattr(executable, "aligned", lambda total, dtype: self.memory(plans[total], total))
            patch.setattr(executable, "np", SimpleNamespace(**vars(np) | {"empty": self.empty}))
            patch.setattr(layout, "aligned", self.empty)
            yield
