"""The machine code that XLA calls for a preparation on the CPU, through its foreign function interface.

One handler serves all calls, each of which names its site. It runs the tape's machine code for every member
of the batch, and turns to Python only for what that refuses.
"""

# mypy: allow-untyped-calls

from __future__ import annotations

import ctypes
import functools
import string
from typing import NamedTuple, cast

import jax

import diffiface
from diffiface.backend_kit.deriving import INTERRUPTED, DerivingBackend
from diffiface.bridge import dispatch

TARGET = "diffiface"
RUNS = 16  # that may be under way at once and each be recognised
_INTERRUPT = ctypes.create_string_buffer(b"KeyboardInterrupt")

# The offsets are those of `xla/ffi/api/c_api.h`. They are the same in versions 0.1 to 0.6 of that interface,
# and XLA refuses the handler once it no longer supports the last of these.
_HANDLER = """
define internal ptr @pointer(ptr %base, i64 %offset) {
  %place = getelementptr i8, ptr %base, i64 %offset
  %value = load ptr, ptr %place
  ret ptr %value
}

define internal i64 @word(ptr %base, i64 %index) {
  %place = getelementptr i64, ptr %base, i64 %index
  %value = load atomic i64, ptr %place monotonic, align 8
  ret i64 %value
}

; XLA asks for this when the handler is registered. Version 0.1 does not tell its own then.
define internal void @give_version(ptr %api, ptr %metadata) {
entry:
  %is_first = icmp eq ptr %api, null
  br i1 %is_first, label %give, label %ask
ask:
  %theirs.place = getelementptr i8, ptr %api, i64 36
  %theirs = load i32, ptr %theirs.place
  %is_older = icmp ult i32 %theirs, 6
  %common = select i1 %is_older, i32 %theirs, i32 6
  br label %give
give:
  %minor = phi i32 [1, %entry], [%common, %ask]
  %place = getelementptr i8, ptr %metadata, i64 8
  %version = insertvalue {i64, ptr, i32, i32} {i64 24, ptr null, i32 0, i32 0}, i32 %minor, 3
  store {i64, ptr, i32, i32} %version, ptr %place
  %traits = getelementptr i8, ptr %metadata, i64 32
  store i32 0, ptr %traits
  ret void
}

; JAX raises an error of its own for any message. So Ctrl-C is passed on, for Python to raise it once more.
declare void @PyErr_SetInterrupt()
define internal ptr @error(ptr %api, ptr %message) {
entry:
  %args = alloca {i64, ptr, ptr, i32}
  %is_interrupt = icmp eq ptr %message, $interrupt
  br i1 %is_interrupt, label %interrupt, label %make
interrupt:
  call void @PyErr_SetInterrupt()
  br label %make
make:
  %filled = insertvalue {i64, ptr, ptr, i32} {i64 28, ptr null, ptr null, i32 2}, ptr %message, 2
  store {i64, ptr, ptr, i32} %filled, ptr %args
  %create = call ptr @pointer(ptr %api, i64 48)
  %error = call ptr %create(ptr %args)
  ret ptr %error
}

; Returns the text of an exception, or null. Python takes a table of null for the beginning of a run.
define internal ptr @in_python(ptr %site, ptr %table) {
  %message = alloca ptr
  store ptr $interrupt, ptr %message
  %python = call ptr @pointer(ptr %site, i64 $python)
  call void %python(ptr %table, ptr %message)
  %text = load ptr, ptr %message
  ret ptr %text
}

; Has Python look at the captured data, at the first call in each run of a compiled function.
define internal ptr @begin_run(ptr %site, ptr %api, ptr %context) {
entry:
  %args = alloca {i64, ptr, ptr, i64}
  %filled = insertvalue {i64, ptr, ptr, i64} {i64 32, ptr null, ptr null, i64 0}, ptr %context, 2
  store {i64, ptr, ptr, i64} %filled, ptr %args
  %get = call ptr @pointer(ptr %api, i64 176)
  call ptr %get(ptr %args)
  %run = call i64 @word(ptr %args, i64 3)
  %runs = call ptr @pointer(ptr %site, i64 $runs)
  %slot = urem i64 %run, $n_runs
  %seen = call i64 @word(ptr %runs, i64 %slot)
  %is_known = icmp eq i64 %seen, %run
  br i1 %is_known, label %known, label %new
known:
  ret ptr null
new:
  %message = call ptr @in_python(ptr %site, ptr null)
  %place = getelementptr i64, ptr %runs, i64 %slot
  store atomic i64 %run, ptr %place monotonic, align 8
  ret ptr %message
}

define internal i1 @is_settled(ptr %state, i64 %pattern) {
entry:
  %slot = urem i64 %pattern, $table_size
  %index = add i64 %slot, $settled
  %known = call i64 @word(ptr %state, i64 %index)
  %is_known = icmp eq i64 %known, %pattern
  br i1 %is_known, label %count, label %no
count:
  %place = getelementptr i64, ptr %state, i64 $remaining
  %remaining = atomicrmw sub ptr %place, i64 1 monotonic
  %may_pass = icmp sgt i64 %remaining, 0
  ret i1 %may_pass
no:
  ret i1 false
}

; Tries each path. Returns 0 if one has given the results.
define internal i64 @in_machine_code(ptr %state, ptr %table) {
entry:
  br label %next
next:
  %k = phi i64 [$paths, %entry], [%following, %failed]
  %place = getelementptr i64, ptr %state, i64 %k
  %path = load atomic ptr, ptr %place seq_cst, align 8
  %is_last = icmp eq ptr %path, null
  br i1 %is_last, label %refuse, label %try
try:
  %status = call i64 %path(ptr %table)
  switch i64 %status, label %hinted [
    i64 0, label %done
    i64 $interrupted, label %done
    i64 $refused, label %failed
  ]
failed:
  %following = add i64 %k, 1
  br label %next
hinted:
  %is_settled = call i1 @is_settled(ptr %state, i64 %status)
  %verdict = select i1 %is_settled, i64 0, i64 $refused
  ret i64 %verdict
done:
  ret i64 %status
refuse:
  ret i64 $refused
}

define internal ptr @serve(ptr %site, ptr %table) {
entry:
  %state = call ptr @pointer(ptr %site, i64 $state)
  %active = getelementptr i64, ptr %state, i64 $active
  atomicrmw add ptr %active, i64 1 seq_cst
  %status = call i64 @in_machine_code(ptr %state, ptr %table)
  atomicrmw sub ptr %active, i64 1 seq_cst
  switch i64 %status, label %python [
    i64 0, label %done
    i64 $interrupted, label %interrupted
  ]
done:
  ret ptr null
interrupted:
  ret ptr $interrupt
python:
  %message = call ptr @in_python(ptr %site, ptr %table)
  ret ptr %message
}

; Fills a part of the table with the data of some of XLA's buffers, each moved by its offset.
define internal void @locate(ptr %table, ptr %buffers, ptr %offsets, i64 %count) {
entry:
  br label %next
next:
  %k = phi i64 [0, %entry], [%following, %next]
  %at = mul i64 %k, 8
  %buffer = call ptr @pointer(ptr %buffers, i64 %at)
  %data = call ptr @pointer(ptr %buffer, i64 24)
  %offset = call i64 @word(ptr %offsets, i64 %k)
  %moved = getelementptr i8, ptr %data, i64 %offset
  %place = getelementptr ptr, ptr %table, i64 %k
  store ptr %moved, ptr %place
  %following = add i64 %k, 1
  %is_done = icmp eq i64 %following, %count
  br i1 %is_done, label %done, label %next
done:
  ret void
}

define internal ptr @serve_batch(ptr %site, ptr %frame) {
entry:
  %n_operands = call i64 @word(ptr %frame, i64 7)
  %operands = call ptr @pointer(ptr %frame, i64 72)
  %n_results = call i64 @word(ptr %frame, i64 12)
  %results = call ptr @pointer(ptr %frame, i64 112)
  %n = add i64 %n_operands, %n_results
  %table = alloca ptr, i64 %n
  %rest = getelementptr ptr, ptr %table, i64 %n_operands
  %first = call ptr @pointer(ptr %site, i64 $offsets)
  %end = call ptr @pointer(ptr %site, i64 $end)
  br label %next
next:
  %offsets = phi ptr [%first, %entry], [%following, %member]
  %is_done = icmp eq ptr %offsets, %end
  br i1 %is_done, label %done, label %member
member:
  %others = getelementptr i64, ptr %offsets, i64 %n_operands
  %following = getelementptr i64, ptr %offsets, i64 %n
  call void @locate(ptr %table, ptr %operands, ptr %offsets, i64 %n_operands)
  call void @locate(ptr %rest, ptr %results, ptr %others, i64 %n_results)
  %message = call ptr @serve(ptr %site, ptr %table)
  %is_served = icmp eq ptr %message, null
  br i1 %is_served, label %next, label %done
done:
  %found = phi ptr [null, %next], [%message, %member]
  ret ptr %found
}

define ptr @handler(ptr %frame) {
entry:
  %api = call ptr @pointer(ptr %frame, i64 16)
  %extension = call ptr @pointer(ptr %frame, i64 8)
  %is_plain = icmp eq ptr %extension, null
  br i1 %is_plain, label %call, label %extended
extended:
  %kind.place = getelementptr i8, ptr %extension, i64 8
  %kind = load i32, ptr %kind.place
  %asks = icmp eq i32 %kind, 1
  br i1 %asks, label %version, label %call
version:
  %metadata = call ptr @pointer(ptr %extension, i64 24)
  call void @give_version(ptr %api, ptr %metadata)
  ret ptr null
call:
  %attributes = call ptr @pointer(ptr %frame, i64 160)
  %attribute = call ptr @pointer(ptr %attributes, i64 0)
  %value = call ptr @pointer(ptr %attribute, i64 8)
  %site = call ptr @pointer(ptr %value, i64 0)
  %context = call ptr @pointer(ptr %frame, i64 24)
  %mode = call i64 @use_ieee()
  %early = call ptr @begin_run(ptr %site, ptr %api, ptr %context)
  %has_begun = icmp eq ptr %early, null
  br i1 %has_begun, label %serve, label %end
serve:
  %late = call ptr @serve_batch(ptr %site, ptr %frame)
  br label %end
end:
  %message = phi ptr [%early, %call], [%late, %serve]
  call void @restore_mode(i64 %mode)
  %is_served = icmp eq ptr %message, null
  br i1 %is_served, label %done, label %fail
done:
  ret ptr null
fail:
  %error = call ptr @error(ptr %api, ptr %message)
  ret ptr %error
}
"""


class Fields(NamedTuple):
    """The addresses that the handler finds at a site, one word each."""

    #: The state of a `Dispatch`.
    state: int
    #: `void python(void **arrays, char **message)`
    python: int
    #: For each member of the batch, where it lies in each array.
    offsets: int
    end: int
    #: The identities of the latest runs.
    runs: int


@functools.cache
def is_registered() -> bool:
    """Register the handler, unless this process cannot make machine code or XLA refuses it."""
    text = string.Template(_HANDLER).substitute(
        {name: 8 * k for k, name in enumerate(Fields._fields)},
        interrupt=f"inttoptr (i64 {ctypes.addressof(_INTERRUPT)} to ptr)",
        n_runs=RUNS,
        active=dispatch.ACTIVE,
        remaining=dispatch.REMAINING,
        paths=dispatch.PATHS,
        settled=dispatch.SETTLED,
        table_size=dispatch.TABLE_SIZE,
        refused=dispatch.REFUSED,
        interrupted=INTERRUPTED,
    )
    if not (code := cast(DerivingBackend, diffiface.backend("tape")).assembled(text, "handler")):
        return False
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(code))  # XLA never forgets a handler
    try:
        jax.ffi.register_ffi_target(TARGET, jax.ffi.pycapsule(ctypes.c_void_p(code.address)), platform="cpu")
    except jax.errors.JaxRuntimeError:
        return False
    return True
