"""The compiled parts of pandas' classes that only hold an array, or only pass a call on."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

from ..._util.libraries import tolerant
from ...trace import invoke
from ...trace.hooks.calls import METHODS_BY_CLASS, SPECIAL, other_method
from ...trace.hooks.compiled import Args, Function, Options, Thunk, as_it_is, compiled
from ...trace.instrument import HOOKS
from ...trace.recording import Recording
from ...trace.shadows import is_shadowed, real_array
from ...trace.tracer import ArrayTracer
from .kernels import Array

Backed = tolerant("pandas._libs.arrays").NDArrayBacked
Indexer = tolerant("pandas._libs.indexing").NDFrameIndexerBase
dispatch = tolerant("pandas._libs.ops_dispatch")


def _holding(recording: Recording, method: Function, args: Args, options: Options) -> Thunk:
    """Route a method that puts an array into a field, which takes only a real one."""
    return partial(method, *[real_array(a) if type(a) is ArrayTracer else a for a in args], **options)


def _slot(recording: Recording, method: Function, holder: object, args: Args, options: Options) -> Thunk:
    if method.__name__ in ("__init__", "__len__"):
        return _holding(recording, method, args, options)
    return other_method(recording, method, holder, args, options)


def _of_the_array(recording: Recording, method: Function, args: Args, options: Options) -> Thunk:
    """Route a method that applies NumPy's function of the same name to the array that is held."""
    holder: Array = args[0]
    if not is_shadowed(recording, holder._ndarray):
        return compiled(recording, method, args, options)
    found = invoke(HOOKS.attribute(holder._ndarray, method.__name__), *args[1:], **options)
    return partial(invoke, holder._from_backing_data, found)


class _Asked:
    """Stands in for an operand, to learn which of its methods the compiled dispatch would call."""

    def __init__(self, operand: object) -> None:
        self._operand = operand

    def __getattr__(self, name: str) -> Callable[[object], object]:
        method = HOOKS.attribute(self._operand, name)
        return lambda *others: invoke(method, *[self._operand if a is self else a for a in others])


def _as_operator(recording: Recording, kernel: Function, args: Args, options: Options) -> Thunk:
    """Route the dispatch by which `np.add(a, series)` becomes `series.__radd__(a)`."""
    asked = _Asked(args[0])
    return partial(kernel, *[asked if a is args[0] else a for a in args], **options)


def _with_subclasses(kind: type) -> list[type]:
    children: list[type] = kind.__subclasses__()
    return [kind, *[found for child in children for found in _with_subclasses(child)]]


SPECIAL[id(dispatch.maybe_dispatch_ufunc_to_dunder_op)] = _as_operator
if isinstance(Backed, type):
    METHODS_BY_CLASS.append(((Backed,), _slot))
    for _name, _member in vars(Backed).items():
        if _name in ("_from_backing_data", "_simple_new"):
            SPECIAL[id(getattr(_member, "__func__", _member))] = _holding
        elif _name in ("copy", "ravel", "repeat", "reshape", "swapaxes"):
            SPECIAL[id(_member)] = _of_the_array
if isinstance(Indexer, type):  # `frame.loc` and its kin, which only hold the frame
    for _kind in _with_subclasses(Indexer):
        SPECIAL[id(_kind)] = as_it_is
