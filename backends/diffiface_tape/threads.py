"""One pool of native threads for the process, which shares the chunks of a kernel out.

The caller works too, from the first chunk up, while helpers take chunks from the last down. So it never waits
for a helper to wake, and each core tends to meet the same data in the next kernel. If the pool is busy with
another caller, or has no threads, the caller simply does all.
"""

from __future__ import annotations

import ctypes
import functools
import os
import platform
from typing import Any

from . import host

_SPINS = 4000  # pauses before an idle helper sleeps: long enough to last to the next call of an optimiser

# Each field has a cache line to itself. `range` holds the first chunk that is left and, above it, the end.
_FIELDS = (
    "busy",
    "range",
    "pending",
    "task",
    "table",
    "helpers",
    "started",
    "asleep",
    "mutex",
    "_",
    "condition",
    "_",
)
_LINE = 64

_SOURCE = """
declare i32 @pthread_create(ptr, ptr, ptr, ptr)
declare i32 @pthread_detach(ptr)
declare i32 @pthread_mutex_lock(ptr)
declare i32 @pthread_mutex_unlock(ptr)
declare i32 @pthread_cond_wait(ptr, ptr)
declare i32 @pthread_cond_broadcast(ptr)
declare i32 @sched_yield()
{declare_pause}

; Claims one chunk and does it. The task cannot change while a chunk of it is claimed.
define internal i1 @work(i1 %from_end) {{
entry:
  br label %claim
claim:
  %range = load atomic i64, ptr {range} seq_cst, align 8
  %first = and i64 %range, 4294967295
  %end = lshr i64 %range, 32
  %any = icmp ult i64 %first, %end
  br i1 %any, label %try, label %none
try:
  %change = select i1 %from_end, i64 -4294967296, i64 1
  %rest = add i64 %range, %change
  %swap = cmpxchg ptr {range}, i64 %range, i64 %rest seq_cst seq_cst
  %won = extractvalue {{i64, i1}} %swap, 1
  br i1 %won, label %do, label %claim
do:
  %last = sub i64 %end, 1
  %chunk = select i1 %from_end, i64 %last, i64 %first
  %task = load ptr, ptr {task}
  %table = load ptr, ptr {table}
  call void %task(ptr %table, i64 %chunk)
  atomicrmw sub ptr {pending}, i64 1 seq_cst
  ret i1 true
none:
  ret i1 false
}}

define internal i1 @is_wanted(i64 %number) {{
  %range = load atomic i64, ptr {range} seq_cst, align 8
  %helpers = load atomic i64, ptr {helpers} seq_cst, align 8
  %first = and i64 %range, 4294967295
  %end = lshr i64 %range, 32
  %any = icmp ult i64 %first, %end
  %allowed = icmp ult i64 %number, %helpers
  %wanted = and i1 %any, %allowed
  ret i1 %wanted
}}

define internal ptr @helper(ptr %argument) {{
entry:
  %number = ptrtoint ptr %argument to i64
  br label %look
look:
  %idle = phi i64 [0, %entry], [0, %do], [%longer, %spin], [0, %wake]
  %wanted = call i1 @is_wanted(i64 %number)
  br i1 %wanted, label %do, label %spin
do:
  call i1 @work(i1 true)
  br label %look
spin:
  {pause}
  %longer = add i64 %idle, 1
  %tired = icmp eq i64 %longer, {spins}
  br i1 %tired, label %rest, label %look
rest:
  call i32 @pthread_mutex_lock(ptr {mutex})
  atomicrmw add ptr {asleep}, i64 1 seq_cst
  %missed = call i1 @is_wanted(i64 %number)
  br i1 %missed, label %wake, label %sleep
sleep:
  call i32 @pthread_cond_wait(ptr {condition}, ptr {mutex})
  br label %wake
wake:
  atomicrmw sub ptr {asleep}, i64 1 seq_cst
  call i32 @pthread_mutex_unlock(ptr {mutex})
  br label %look
}}

define void @share(ptr %task, ptr %table, i64 %chunks, i64 %threads) {{
entry:
  %thread = alloca ptr
  %helpers = sub i64 %threads, 1
  %was = atomicrmw xchg ptr {busy}, i64 1 seq_cst
  %free = icmp eq i64 %was, 0
  br i1 %free, label %count, label %alone
alone:
  %chunk = phi i64 [0, %entry], [%next, %alone]
  call void %task(ptr %table, i64 %chunk)
  %next = add i64 %chunk, 1
  %all = icmp eq i64 %next, %chunks
  br i1 %all, label %leave, label %alone
count:
  %started = load i64, ptr {started}
  %enough = icmp uge i64 %started, %helpers
  br i1 %enough, label %offer, label %start
start:
  %more = add i64 %started, 1
  store i64 %more, ptr {started}
  %argument = inttoptr i64 %started to ptr
  %error = call i32 @pthread_create(ptr %thread, ptr null, ptr @helper, ptr %argument)
  %made = icmp eq i32 %error, 0
  br i1 %made, label %detach, label %count
detach:
  %handle = load ptr, ptr %thread
  call i32 @pthread_detach(ptr %handle)
  br label %count
offer:
  store ptr %task, ptr {task}
  store ptr %table, ptr {table}
  store atomic i64 %helpers, ptr {helpers} seq_cst, align 8
  store atomic i64 %chunks, ptr {pending} seq_cst, align 8
  %range = shl i64 %chunks, 32
  store atomic i64 %range, ptr {range} seq_cst, align 8
  %asleep = load atomic i64, ptr {asleep} seq_cst, align 8
  %nobody = icmp eq i64 %asleep, 0
  br i1 %nobody, label %work, label %wake
wake:
  call i32 @pthread_mutex_lock(ptr {mutex})
  call i32 @pthread_mutex_unlock(ptr {mutex})
  call i32 @pthread_cond_broadcast(ptr {condition})
  br label %work
work:
  %did = call i1 @work(i1 false)
  br i1 %did, label %work, label %wait
wait:
  %waited = phi i64 [0, %work], [%longer, %pause], [%longer, %yield]
  %pending = load atomic i64, ptr {pending} seq_cst, align 8
  %done = icmp eq i64 %pending, 0
  br i1 %done, label %release, label %pause
pause:
  {pause}
  %longer = add i64 %waited, 1
  %stuck = icmp ugt i64 %longer, {spins}
  br i1 %stuck, label %yield, label %wait
yield:
  call i32 @sched_yield()
  br label %wait
release:
  store atomic i64 0, ptr {busy} seq_cst, align 8
  br label %leave
leave:
  ret void
}}
"""


def default_count() -> int:
    """`OMP_NUM_THREADS` if it holds a number, else the cores that this process may use."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    asked = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    return min(int(asked), cores) if asked.isdecimal() and int(asked) else cores


@host.in_turn
@functools.cache
def _load() -> int:
    libc = ctypes.CDLL(None)
    state = ctypes.create_string_buffer(_LINE * (len(_FIELDS) + 1))
    start = ctypes.addressof(state) + -ctypes.addressof(state) % _LINE
    places = {name: start + _LINE * k for k, name in enumerate(_FIELDS)}

    def reset() -> None:
        """A forked child has none of the helpers, and starts its own."""
        ctypes.memset(state, 0, len(state))
        libc.pthread_mutex_init(ctypes.c_void_p(places["mutex"]), None)
        libc.pthread_cond_init(ctypes.c_void_p(places["condition"]), None)

    reset()
    os.register_at_fork(after_in_child=reset)
    x86 = platform.machine().lower() in ("x86_64", "amd64")
    text = _SOURCE.format(
        spins=_SPINS,
        pause="call void @llvm.x86.sse2.pause()" if x86 else "",
        declare_pause="declare void @llvm.x86.sse2.pause()" if x86 else "",
        **{name: f"inttoptr (i64 {place} to ptr)" for name, place in places.items()},
    )
    code = host.load(text, host.target("baseline"))
    immortal: Any = ctypes.py_object((state, code))  # helpers run on while the interpreter shuts down
    ctypes.pythonapi.Py_IncRef(immortal)
    return code.address("share")


@functools.cache
def share() -> int | None:
    """The address of `share(task, table, chunks, threads)`, or `None` where there are no POSIX threads."""
    return _load() if os.name == "posix" else None
