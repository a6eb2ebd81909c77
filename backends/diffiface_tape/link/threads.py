"""One pool of native threads for the process, which shares the chunks of a kernel out.

The caller works too, from the first chunk up, while helpers take chunks from the last down. So it never waits
for a helper to wake, and each core tends to meet the same data in the next kernel. If the pool is busy with
another caller, or has no threads, the caller simply does all.
"""

from __future__ import annotations

import ctypes
import functools
import os
import string

from diffiface import BackendError
from diffiface._util.cleanup import in_forked_child

from .. import host

_SPINS = 4000  # pauses before an idle helper sleeps: long enough to last to the next call of an optimiser

# Each field has a cache line to itself. `range` holds the first chunk that is left and, above it, the end.
_FIELDS = ("busy", "range", "pending", "task", "table", "helpers", "started", "asleep", "mutex", "condition")
_LINE = 128  # bytes, as on Apple's processors; also room for any system's mutex or condition variable

# What the pool asks of the operating system, by `os.name`. The pool's memory is zero before `initialise`.
_SYSTEMS = {
    "posix": """
declare i32 @pthread_create(ptr, ptr, ptr, ptr)
declare i32 @pthread_detach(ptr)
declare i32 @pthread_mutex_init(ptr, ptr)
declare i32 @pthread_mutex_lock(ptr)
declare i32 @pthread_mutex_unlock(ptr)
declare i32 @pthread_cond_init(ptr, ptr)
declare i32 @pthread_cond_wait(ptr, ptr)
declare i32 @pthread_cond_broadcast(ptr)
declare i32 @sched_yield()

define void @initialise() {
  call i32 @pthread_mutex_init(ptr $mutex, ptr null)
  call i32 @pthread_cond_init(ptr $condition, ptr null)
  ret void
}

define internal void @start_helper(ptr %argument) {
  %thread = alloca ptr
  %error = call i32 @pthread_create(ptr %thread, ptr null, ptr @helper, ptr %argument)
  %made = icmp eq i32 %error, 0
  br i1 %made, label %detach, label %leave
detach:
  %handle = load ptr, ptr %thread
  call i32 @pthread_detach(ptr %handle)
  br label %leave
leave:
  ret void
}

define internal void @lock() { call i32 @pthread_mutex_lock(ptr $mutex) ret void }
define internal void @unlock() { call i32 @pthread_mutex_unlock(ptr $mutex) ret void }
define internal void @await_work() { call i32 @pthread_cond_wait(ptr $condition, ptr $mutex) ret void }
define internal void @wake_all() { call i32 @pthread_cond_broadcast(ptr $condition) ret void }
define internal void @yield() { call i32 @sched_yield() ret void }
""",
    "nt": """
declare ptr @CreateThread(ptr, i64, ptr, ptr, i32, ptr)
declare i32 @CloseHandle(ptr)
declare void @AcquireSRWLockExclusive(ptr)
declare void @ReleaseSRWLockExclusive(ptr)
declare i32 @SleepConditionVariableSRW(ptr, ptr, i32, i32)
declare void @WakeAllConditionVariable(ptr)
declare i32 @SwitchToThread()

define void @initialise() { ret void }

define internal void @start_helper(ptr %argument) {
  %handle = call ptr @CreateThread(ptr null, i64 0, ptr @helper, ptr %argument, i32 0, ptr null)
  %made = icmp ne ptr %handle, null
  br i1 %made, label %detach, label %leave
detach:
  call i32 @CloseHandle(ptr %handle)
  br label %leave
leave:
  ret void
}

define internal void @lock() { call void @AcquireSRWLockExclusive(ptr $mutex) ret void }
define internal void @unlock() { call void @ReleaseSRWLockExclusive(ptr $mutex) ret void }
define internal void @await_work() {
  call i32 @SleepConditionVariableSRW(ptr $condition, ptr $mutex, i32 -1, i32 0)  ; without a time limit
  ret void
}
define internal void @wake_all() { call void @WakeAllConditionVariable(ptr $condition) ret void }
define internal void @yield() { call i32 @SwitchToThread() ret void }
""",
}

# What it asks of the processor: a pause in a spin, and to see code that another core has only just written.
_X86 = """
declare void @llvm.x86.sse2.pause()
define internal void @relax() { call void @llvm.x86.sse2.pause() ret void }
define internal void @see_new_code() { ret void }
"""
# Most ARM cores ignore `yield`, while an instruction barrier waits about as long as x86's `pause`.
_ARM = """
declare void @llvm.aarch64.isb(i32)
define internal void @relax() { call void @llvm.aarch64.isb(i32 15) ret void }
define internal void @see_new_code() { call void @llvm.aarch64.isb(i32 15) ret void }
"""
_OTHER = """
define internal void @relax() { ret void }
define internal void @see_new_code() { ret void }
"""

# Every atomic is sequentially consistent, and that orders the plain accesses on any processor:
# - `task`, `table` and the kernel's inputs are written before `range`, and read after a claim on `range`.
# - A chunk's results are written before `pending` falls, and read after it is seen to be zero.
# - `started` is touched only by the caller that holds `busy`.
# - The caller sets `range` and reads `asleep`, and a helper does the reverse, so no wake-up is lost.
_POOL = """
; Claims one chunk and does it. The task cannot change while a chunk of it is claimed.
define internal i1 @work(i1 %from_end) {
entry:
  br label %claim
claim:
  %range = load atomic i64, ptr $range seq_cst, align 8
  %first = and i64 %range, 4294967295
  %end = lshr i64 %range, 32
  %any = icmp ult i64 %first, %end
  br i1 %any, label %try, label %none
try:
  %change = select i1 %from_end, i64 -4294967296, i64 1
  %rest = add i64 %range, %change
  %swap = cmpxchg ptr $range, i64 %range, i64 %rest seq_cst seq_cst
  %won = extractvalue {i64, i1} %swap, 1
  br i1 %won, label %do, label %claim
do:
  %last = sub i64 %end, 1
  %chunk = select i1 %from_end, i64 %last, i64 %first
  %task = load ptr, ptr $task
  %table = load ptr, ptr $table
  call void @see_new_code()
  call void %task(ptr %table, i64 %chunk)
  atomicrmw sub ptr $pending, i64 1 seq_cst
  ret i1 true
none:
  ret i1 false
}

define internal i1 @is_wanted(i64 %number) {
  %range = load atomic i64, ptr $range seq_cst, align 8
  %helpers = load atomic i64, ptr $helpers seq_cst, align 8
  %first = and i64 %range, 4294967295
  %end = lshr i64 %range, 32
  %any = icmp ult i64 %first, %end
  %allowed = icmp ult i64 %number, %helpers
  %wanted = and i1 %any, %allowed
  ret i1 %wanted
}

define internal ptr @helper(ptr %argument) {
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
  call void @relax()
  %longer = add i64 %idle, 1
  %tired = icmp eq i64 %longer, $spins
  br i1 %tired, label %rest, label %look
rest:
  call void @lock()
  atomicrmw add ptr $asleep, i64 1 seq_cst
  %missed = call i1 @is_wanted(i64 %number)
  br i1 %missed, label %wake, label %sleep
sleep:
  call void @await_work()
  br label %wake
wake:
  atomicrmw sub ptr $asleep, i64 1 seq_cst
  call void @unlock()
  br label %look
}

define void @share(ptr %task, ptr %table, i64 %chunks, i64 %threads) {
entry:
  %helpers = sub i64 %threads, 1
  %was = atomicrmw xchg ptr $busy, i64 1 seq_cst
  %free = icmp eq i64 %was, 0
  br i1 %free, label %count, label %alone
alone:
  %chunk = phi i64 [0, %entry], [%next, %alone]
  call void %task(ptr %table, i64 %chunk)
  %next = add i64 %chunk, 1
  %all = icmp eq i64 %next, %chunks
  br i1 %all, label %leave, label %alone
count:
  %started = load i64, ptr $started
  %enough = icmp uge i64 %started, %helpers
  br i1 %enough, label %offer, label %start
start:
  %more = add i64 %started, 1
  store i64 %more, ptr $started
  %argument = inttoptr i64 %started to ptr
  call void @start_helper(ptr %argument)
  br label %count
offer:
  store ptr %task, ptr $task
  store ptr %table, ptr $table
  store atomic i64 %helpers, ptr $helpers seq_cst, align 8
  store atomic i64 %chunks, ptr $pending seq_cst, align 8
  %range = shl i64 %chunks, 32
  store atomic i64 %range, ptr $range seq_cst, align 8
  %asleep = load atomic i64, ptr $asleep seq_cst, align 8
  %nobody = icmp eq i64 %asleep, 0
  br i1 %nobody, label %work, label %wake
wake:
  call void @lock()
  call void @unlock()
  call void @wake_all()
  br label %work
work:
  %did = call i1 @work(i1 false)
  br i1 %did, label %work, label %wait
wait:
  %waited = phi i64 [0, %work], [%longer, %pause], [%longer, %yield]
  %pending = load atomic i64, ptr $pending seq_cst, align 8
  %done = icmp eq i64 %pending, 0
  br i1 %done, label %release, label %pause
pause:
  call void @relax()
  %longer = add i64 %waited, 1
  %stuck = icmp ugt i64 %longer, $spins
  br i1 %stuck, label %yield, label %wait
yield:
  call void @yield()
  br label %wait
release:
  store atomic i64 0, ptr $busy seq_cst, align 8
  br label %leave
leave:
  ret void
}
"""


def default_count() -> int:
    """`OMP_NUM_THREADS` if it holds a number, else the cores that this process may use."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    asked = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    return min(int(asked), cores) if asked.isdecimal() and int(asked) else cores


def source(system: str, triple: str, start: int) -> str:
    """Return the pool's LLVM IR for an operating system and a processor, with its fields at `start`."""
    processor = host.for_processor(triple, arm=_ARM, x86=_X86, other=_OTHER)
    places = {name: f"inttoptr (i64 {start + _LINE * k} to ptr)" for k, name in enumerate(_FIELDS)}
    return string.Template(_SYSTEMS[system] + processor + _POOL).substitute(places, spins=_SPINS)


def _load_pool() -> int | None:
    state = ctypes.create_string_buffer(_LINE * (len(_FIELDS) + 1))
    start = ctypes.addressof(state) + -ctypes.addressof(state) % _LINE
    target = host.target("baseline")
    try:
        code = host.load(source(os.name, target.triple, start), target)
    except BackendError:
        return None
    initialise = ctypes.PYFUNCTYPE(None)(code.address("initialise"))

    def reset() -> None:
        """A forked child has none of the helpers, and starts its own."""
        ctypes.memset(state, 0, len(state))
        initialise()

    reset()
    in_forked_child(reset)
    # Helpers run on while the interpreter shuts down, so their code and memory are never freed.
    ctypes.pythonapi.Py_IncRef(ctypes.py_object((state, code)))
    return code.address("share")


#: It runs under LLVM's lock, so that two threads cannot each load one.
_pool = host.in_turn(functools.cache(_load_pool))


@functools.cache
def share() -> int | None:
    """Return the address of `share(task, table, chunks, threads)`, or `None` if the system has no threads."""
    return _pool()
