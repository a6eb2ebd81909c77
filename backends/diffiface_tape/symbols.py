"""Finds the C functions that machine code calls, before the code is linked.

LLVM links a call of an unknown function to address zero, so the process would crash when the kernel ran. The
names are read from the object file, because LLVM adds calls that the IR does not show: `memset` for a loop,
`floor` for an instruction that the processor lacks, and `__chkstk` for a large stack frame on Windows.
"""

from __future__ import annotations

import ctypes
import functools
import struct
import sys
from collections.abc import Iterator

import llvmlite.binding as llvm

from diffiface import BackendError

_ELF, _MACH_O = b"\x7fELF\x02\x01", b"\xcf\xfa\xed\xfe"  # each for 64 bits, little-endian
_SHT_SYMTAB = _LC_SYMTAB = 2
_UNDEFINED_EXTERNAL = 1  # N_UNDF | N_EXT


def _string(data: bytes, start: int) -> str:
    return data[start : data.index(0, start)].decode()


def _undefined_in_elf(data: bytes) -> Iterator[str]:
    start, size, count = struct.unpack_from("<40xQ10xHH", data)
    sections = [struct.unpack_from("<4xI16xQQI", data, start + k * size) for k in range(count)]
    for kind, offset, length, link in sections:
        if kind == _SHT_SYMTAB:
            for name, section in struct.iter_unpack("<I2xH16x", data[offset : offset + length]):
                if name and not section:
                    yield _string(data, sections[link][1] + name)


def _undefined_in_mach_o(data: bytes) -> Iterator[str]:
    (commands,), position = struct.unpack_from("<16xI", data), 32
    for _ in range(commands):
        kind, size = struct.unpack_from("<II", data, position)
        if kind == _LC_SYMTAB:
            offset, count, strings = struct.unpack_from("<8xIII", data, position)
            for name, flags in struct.iter_unpack("<IB11x", data[offset : offset + 16 * count]):
                if flags == _UNDEFINED_EXTERNAL:
                    yield _string(data, strings + name).removeprefix("_")
        position += size


def undefined(object_file: bytes) -> set[str]:
    """Return the C names that an object file uses and does not define. On Windows too the JIT uses ELF."""
    if object_file.startswith(_ELF):
        return set(_undefined_in_elf(object_file)) - {"_GLOBAL_OFFSET_TABLE_"}  # which the linker makes
    if object_file.startswith(_MACH_O):
        return set(_undefined_in_mach_o(object_file))
    raise BackendError(
        "The tape cannot link machine code on this platform, whose object files are neither 64-bit ELF nor "
        "Mach-O. Use backend=di.backend('tape', compile=False), which runs on NumPy."
    )


@functools.cache
def _libraries() -> list[ctypes.CDLL]:
    if sys.platform == "win32":
        # LLVM would search every loaded DLL, and may find `sin` or `pow` in the outdated msvcrt first.
        return [ctypes.pythonapi, *map(ctypes.CDLL, ("ucrtbase", "kernel32", "ntdll"))]
    return [ctypes.pythonapi, ctypes.CDLL(None)]


def address(name: str) -> int | None:
    """Return the address of a C function in this process, or `None` if there is none."""
    # Microsoft exports some standard functions, such as `hypotf`, only with an underscore.
    for spelling in [name, "_" + name] if sys.platform == "win32" else [name]:
        for library in _libraries():
            try:
                return ctypes.cast(library[spelling], ctypes.c_void_p).value
            except AttributeError:
                continue
    found: int | None = llvm.address_of_symbol(name)
    return found


def resolve(object_file: bytes) -> None:
    """Give LLVM the address of every function that an object file needs, or raise `BackendError`."""
    addresses = {name: address(name) for name in undefined(object_file)}
    if missing := sorted(name for name, found in addresses.items() if not found):
        raise BackendError(
            f"The tape's machine code needs {', '.join(missing)}, which neither Python nor the C library of "
            "this system provides. Use backend=di.backend('tape', compile=False), which runs on NumPy."
        )
    for name, found in addresses.items():
        llvm.add_symbol(name, found)
