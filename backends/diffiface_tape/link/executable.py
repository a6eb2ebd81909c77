"""A program as one built-in function: it checks the inputs, makes the results, and runs the steps."""

from __future__ import annotations

import functools
import weakref
from collections.abc import Callable, MutableSequence, Sequence
from typing import Any

import numpy as np

from diffiface._util.cleanup import isolated
from diffiface.ir.core import FLOAT64, Node, Program, uniform
from diffiface.protocol import Run
from diffiface.protocol.stages import Stage

from .. import host
from ..emit.assembly import Builder, Module
from ..emit.tuning import tune
from ..fuse.fusion import fuse
from ..fuse.layout import aligned, plan_scratch
from ..kernels import Buffer, Call, Step
from . import cpython
from .calls import numpy_step
from .driver import Driver
from .stages import Clock


class _Entry:
    """`entry(*inputs, *arrays)`: results go into the arrays that are given, and not `None`."""

    def __init__(self, program: Program, target: host.Target, threads: int) -> None:
        self.program, self.threads = program, threads
        self.module = Module(target)
        self.builder = Builder(self.module)
        self.objects = cpython.Objects(self.builder)
        self.inputs = [Buffer(x.dtype, x.size, "input", k) for k, x in enumerate(program.inputs)]
        self.outputs = [_buffer_for(y, k) for k, y in enumerate(program.outputs)]
        self.steps: list[Step] = tune(fuse(program, self.inputs, self.outputs), target)
        self.scratch_bytes = plan_scratch(self.steps, [b for b in self.outputs if b and b.home == "scratch"])
        self.addresses: dict[Buffer, str] = {}
        self.held: list[str] = []  # references to drop on the way out
        #: Spare scratch memory. A call has its own, so threads can share the function.
        self.pool: list[np.ndarray] = []

    def write(self, restage: Callable[..., Any], clock: Clock | None) -> str:
        builder, objects = self.builder, self.objects
        self._take_inputs(restage)
        self.scratch = self._take_scratch(pool := self.pool)
        base = objects.field(self.scratch, cpython.DATA)
        self.results = self._hold(builder.call("ptr", "PyList_New", f"i64 {len(self.outputs)}"))
        self._make_arrays()
        driver = Driver(objects, self.addresses, base, self._call, self.threads, self.steps)
        if clock:
            clock.write(driver, self.steps, self._call_back)
        else:
            driver.run(self.steps)
        driver.interpreter.finish()
        for k, (node, buffer) in enumerate(zip(self.program.outputs, self.outputs)):
            if buffer and not node.shape:
                self._set_result(k, objects.scalar(driver.address(buffer), node.dtype, self._checked))
        builder.call("i32", "PyList_Append", f"ptr {objects.reference(pool)}", f"ptr {self.scratch}")
        objects.drop(self.scratch)
        builder.do(f"ret ptr {self.results}")
        return self.module.define("ptr %self, ptr %args", builder.body(), returns="ptr")

    def _take_scratch(self, pool: list[Any]) -> str:
        """Pop spare memory, or else make some. Without a GIL, a size that was read first could be stale."""
        builder, objects = self.builder, self.objects
        variable, spare = builder.variable("ptr"), objects.call(objects.reference(pool.pop))
        builder.do(f"store ptr {spare}, ptr {variable}")
        with builder.rarely(builder.get(f"icmp eq ptr {spare}, null")):
            builder.call("void", "PyErr_Clear")
            new = objects.reference(functools.partial(aligned, self.scratch_bytes, np.dtype(np.uint8)))
            builder.do(f"store ptr {objects.call(new)}, ptr {variable}")
        return self._hold(builder.get(f"load ptr, ptr {variable}"))

    def _checked(self, pointer: str) -> str:
        """Pass on the exception that a null pointer stands for."""
        with self.builder.rarely(self.builder.get(f"icmp eq ptr {pointer}, null"), falls_through=False):
            for held in self.held:
                self.objects.drop(held)
            self.builder.do("ret ptr null")
        return pointer

    def _hold(self, pointer: str) -> str:
        self.held.append(self._checked(pointer))
        return pointer

    def _set_result(self, k: int, pointer: str) -> None:
        self.builder.call("i32", "PyList_SetItem", f"ptr {self.results}", f"i64 {k}", f"ptr {pointer}")

    def _take_inputs(self, restage: Callable[..., Any]) -> None:
        """Whatever is not exactly what the kernels were made for goes to `restage`."""
        builder, objects = self.builder, self.objects

        def require(condition: str) -> None:
            holds, following = builder.get(condition), builder.name()
            builder.do(f"br i1 {holds}, label %{following}, label %restage")
            builder.begin(following)

        self.count = objects.field("%args", cpython.LENGTH, "i64")
        require(f"icmp sge i64 {self.count}, {len(self.inputs)}")
        for k, (node, buffer) in enumerate(zip(self.program.inputs, self.inputs)):
            given = objects.item("%args", k)
            kind = objects.field(given, cpython.TYPE)
            if not node.shape:
                own, other = node.dtype.type, float if node.dtype == FLOAT64 else node.dtype.type
                either = [builder.get(f"icmp eq ptr {kind}, {objects.reference(t)}") for t in (own, other)]
                require(f"or i1 {either[0]}, {either[1]}")
                self.addresses[buffer] = objects.at(given, cpython.VALUE)
                continue
            require(f"icmp eq ptr {kind}, {objects.reference(np.ndarray)}")
            require(
                f"icmp eq ptr {objects.field(given, cpython.DTYPE)}, {objects.reference(_canonical(node))}"
            )
            require(f"icmp eq i32 {objects.field(given, cpython.NDIM, 'i32')}, {node.ndim}")
            wanted = cpython.C_CONTIGUOUS_AND_ALIGNED
            flags = builder.get(f"and i32 {objects.field(given, cpython.FLAGS, 'i32')}, {wanted}")
            require(f"icmp eq i32 {flags}, {wanted}")
            dimensions = objects.field(given, cpython.DIMENSIONS)
            for axis, n in enumerate(node.shape):
                require(f"icmp eq i64 {objects.field(dimensions, 8 * axis, 'i64')}, {n}")
            self.addresses[buffer] = objects.field(given, cpython.DATA)
        builder.do("br label %start")
        builder.begin("restage")
        results = builder.call("ptr", "PyObject_CallObject", f"ptr {objects.reference(restage)}", "ptr %args")
        builder.do(f"ret ptr {results}")
        builder.begin("start")

    def _make_arrays(self) -> None:
        builder, objects = self.builder, self.objects
        for k, (node, buffer) in enumerate(zip(self.program.outputs, self.outputs)):
            if buffer is None:
                objects.keep(pointer := objects.reference(node.params))
                self._set_result(k, pointer)
            elif node.shape:
                variable, place = builder.variable("ptr"), len(self.inputs) + k
                builder.do(f"store ptr {objects.reference(None)}, ptr {variable}")
                with builder.rarely(builder.get(f"icmp sgt i64 {self.count}, {place}")):
                    builder.do(f"store ptr {objects.item('%args', place)}, ptr {variable}")
                given = builder.get(f"load ptr, ptr {variable}")
                fresh = builder.get(f"icmp eq ptr {given}, {objects.reference(None)}")
                # np.asarray hands back the array that it is given, so one call serves both cases.
                empty, asarray = objects.reference(np.empty), objects.reference(np.asarray)
                make = builder.get(f"select i1 {fresh}, ptr {empty}, ptr {asarray}")
                first = builder.get(f"select i1 {fresh}, ptr {objects.reference(node.shape)}, ptr {given}")
                array = self._checked(objects.call(make, first, objects.reference(node.dtype)))
                self._set_result(k, array)
                self.addresses[buffer] = objects.field(array, cpython.DATA)

    def _call(self, calls: Sequence[Call]) -> None:
        self._call_back(isolated(numpy_step(calls)), "%args", self.results, self.scratch)

    def _call_back(self, function: Callable[..., Any], *args: str) -> None:
        self.objects.drop(self._checked(self.objects.call(self.objects.reference(function), *args)))


def _buffer_for(output: Node, k: int) -> Buffer | None:
    """An array is computed in its place and a scalar in scratch memory. A constant scalar needs neither."""
    if output.shape:
        return Buffer(output.dtype, output.size, "output", k)
    return Buffer(output.dtype, 1) if uniform(output) is None else None


def _canonical(node: Node) -> np.dtype[Any]:
    """The one object that NumPy uses for a dtype. An unpickled array has an equal one of its own."""
    return np.dtype(node.dtype.str)


class _Restage:
    """Copies the inputs that are strided or unaligned into arrays that it keeps, and calls again."""

    def __init__(self, inputs: Sequence[Node]) -> None:
        self.forms = [(x.shape, _canonical(x)) for x in inputs]
        self.pool: list[dict[int, Any]] = []
        #: Weak, since a cycle would keep the constants and the scratch memory until a full collection.
        self.entry: Callable[[], Any]

    def __call__(self, *args: Any) -> Any:
        if len(args) < len(self.forms):
            raise TypeError(f"The program takes {len(self.forms)} inputs, not {len(args)}.")
        try:
            spare = self.pool.pop()
        except IndexError:
            spare = {}
        staged = list(args)
        for k, (shape, dtype) in enumerate(self.forms):
            array = np.asarray(args[k])
            if (array.shape, array.dtype) != (shape, dtype):
                raise TypeError(
                    f"Input {k} is {array.dtype} of shape {array.shape}, not {dtype} of shape {shape}."
                )
            if not (array.flags.c_contiguous and array.flags.aligned):
                spare[k] = spare[k] if k in spare else np.empty(shape, dtype)
                spare[k][...], array = array, spare[k]
            staged[k] = array.view(dtype)[()]
        results = self.entry()(*staged)
        self.pool.append(spare)
        return results


def _clear(*pools: MutableSequence[Any]) -> None:
    for pool in pools:
        pool.clear()


def compile_program(program: Program, cpu: str, threads: int, timed: list[Stage] | None) -> Run:
    """For a program that has been lowered. With `timed`, each call adds its times to stages that go there."""
    target, restage = host.target(cpu), _Restage(program.inputs)
    entry = _Entry(program, target, threads)
    clock = None if timed is None else Clock(program, entry.steps)
    name = entry.write(restage, clock)
    code = host.load(entry.module.text([name]), target)
    function = cpython.builtin(code.address(name), (code, entry.objects.owned))
    restage.entry = weakref.ref(function)
    if clock and timed is not None:
        timed += clock.stages
        return clock.timing(function)
    run: Any = functools.partial(function)  # unlike a built-in function, it can have an attribute
    run.into = lambda arrays, *inputs: function(*inputs, *arrays)
    run.free_memory = functools.partial(_clear, entry.pool, restage.pool)
    return run  # type: ignore[no-any-return]
