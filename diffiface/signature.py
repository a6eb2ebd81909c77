"""What counts as a number to differentiate, a run-time input or a setting, in x, args and results."""

from __future__ import annotations

import copy
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from types import FunctionType, MethodType, ModuleType, SimpleNamespace
from typing import Any

import numpy as np

from . import foreign
from .errors import InputError, PrepMismatchError
from .ir.core import FLOAT32, FLOAT64
from .record.values import holds_tracers, lift_all
from .trees import Branch, Record, Setting, Tree, branch_of, flatten

_NUMPY_ARRAYS = (np.ndarray, np.memmap)


def _is_number(value: Any) -> bool:
    return isinstance(value, int | float | complex | np.number) and not isinstance(value, bool)


def _numpy_leaf(value: Any) -> Any:
    """An array in native byte order, or a NumPy scalar if it has no axes."""
    array = np.asarray(value)
    array = array.astype(array.dtype.newbyteorder("="), copy=False)
    return array if array.ndim else array[()]


def _x_leaf(value: Any, path: str) -> Any:
    """`value` as an array to differentiate, or `None` if it is not one."""
    if type(value) is np.ndarray and value.dtype is FLOAT64 and value.shape:
        return value
    if type(value) in (list, tuple) and value and all(map(_is_number, value)):
        value = np.array(value)
    elif path == "x" and _is_number(value) and isinstance(value, int | np.integer):
        value = np.float64(value)
    if type(value) in _NUMPY_ARRAYS or isinstance(value, float | complex | np.inexact):
        value = _numpy_leaf(value)
    elif not foreign.library_of(value):
        return None
    dtype = foreign.dtype_of(value)
    if dtype is None or (dtype.kind in "fcV" and dtype not in (FLOAT32, FLOAT64)):
        remedy = "pass its real and imaginary parts" if "complex" in str(value.dtype) else "convert it to one"
        raise InputError(
            f"{path} has dtype {value.dtype}, but only float32 and float64 can be differentiated: {remedy}."
        )
    if dtype.kind not in "iu":
        return value if dtype.kind == "f" else None
    floats = foreign.to_numpy(value).astype(FLOAT64)
    library = foreign.library_of(value)
    return foreign.converter(library, value.device)(floats) if library else floats


def _arg_leaf(value: Any, path: str) -> Any:
    """`value` as a run-time input, or `None` if it is not one."""
    if type(value) is float:
        return value
    if type(value) in _NUMPY_ARRAYS or isinstance(value, np.floating):
        value = _numpy_leaf(value)
    elif not foreign.library_of(value):
        return None
    dtype = foreign.dtype_of(value)
    return value if dtype is not None and (dtype.kind in "biu" or dtype in (FLOAT32, FLOAT64)) else None


class Array(Tree):
    """A leaf with numbers: an array of any library, a NumPy scalar or, in args, a Python float."""

    def __init__(self, example: Any, path: str) -> None:
        self.path, self.kind = path, type(example)
        self.shape, self.dtype = getattr(example, "shape", ()), getattr(example, "dtype", None)
        self.library = foreign.library_of(example)
        self.device = getattr(example, "device", None) if self.library else None

    def read(self, value: Any, leaves: list[Any]) -> bool:
        if type(value) is np.ndarray is self.kind and value.dtype is self.dtype:
            leaves.append(value)
            return value.shape == self.shape  # type: ignore[no-any-return]
        if type(value) is not self.kind or self.kind is np.ndarray:
            value = (_x_leaf if self.path[0] == "x" else _arg_leaf)(value, self.path)
        leaves.append(value)
        if type(value) is not self.kind or (self.library and getattr(value, "device", None) != self.device):
            return False
        return self.dtype is None or bool(value.shape == self.shape and value.dtype == self.dtype)

    def __str__(self) -> str:
        dtype = FLOAT64 if self.dtype is None else foreign.dtype_of(self)
        return f"{dtype} of shape {tuple(self.shape)}"


class _Snapshot(Setting):
    """A setting that can change in place, and is compared with a copy."""

    def __init__(self, value: Any) -> None:
        super().__init__(copy.copy(value))

    def read(self, value: Any, leaves: list[Any]) -> bool:
        own = self.value
        if type(value) is not type(own):
            return False
        if type(own) is not np.ndarray:
            return bool(value == own)
        return (value.shape, value.dtype, value.tobytes()) == (own.shape, own.dtype, own.tobytes())

    def build(self, leaves: Iterator[Any]) -> Any:
        return copy.copy(self.value)


def _setting(value: Any) -> Setting:
    return _Snapshot(value) if type(value) in (np.ndarray, set, bytearray, deque) else Setting(value)


def _holds_arrays(value: Any, depth: int = 4) -> bool:
    if isinstance(value, type | ModuleType | FunctionType | MethodType | str | bytes | range | np.generic):
        return False
    if hasattr(value, "__array__") or hasattr(value, "toarray"):
        return True
    slots = [name for kind in type(value).__mro__ for name in getattr(kind, "__slots__", ())]
    inside = [*getattr(value, "__dict__", {}).values(), *(getattr(value, name, None) for name in slots)]
    if isinstance(value, Mapping | Sequence):
        inside += value.values() if isinstance(value, Mapping) else value
    return depth > 0 and any(_holds_arrays(item, depth - 1) for item in inside)


def _classify_x(value: Any, path: str, leaves: list[Any]) -> Tree:
    if (leaf := _x_leaf(value, path)) is not None:
        leaves.append(leaf)
        return Array(leaf, path)
    if branch := branch_of(value):
        for name in branch.others if isinstance(branch, Record) else ():
            if isinstance(getattr(value, name), float | np.floating) or _holds_arrays(getattr(value, name)):
                raise InputError(
                    f"{path}.{name} is not a field of {type(value).__name__}, so it is unknown whether it is "
                    "free or follows from the fields. Declare it as a field, or compute it in a property."
                )
        return branch
    is_array = type(value) is np.ndarray or foreign.library_of(value)
    if value.dtype == object if is_array else _holds_arrays(value):
        raise InputError(
            f"{path} is {'an array of objects' if is_array else 'a ' + type(value).__name__}, which cannot "
            "be taken apart, so the derivative of the numbers in it would be lost. Use plain arrays, nested "
            "in tuples, lists, dicts, named tuples or dataclasses, or move it to args."
        )
    return _setting(value)


def _classify_arg(value: Any, path: str, leaves: list[Any]) -> Tree:
    if (leaf := _arg_leaf(value, path)) is not None:
        leaves.append(leaf)
        return Array(leaf, path)
    return Record(value) if type(value) is SimpleNamespace else branch_of(value) or _setting(value)


def _classify_result(value: Any, path: str, leaves: list[Any]) -> Tree:
    if type(value) is np.ndarray and holds_tracers(value):
        value = lift_all(value)[0]
    if type(value) is not np.ndarray or value.dtype.kind in "biuf":
        dtype = getattr(value, "dtype", None)
        numeric = dtype is not None and getattr(dtype, "kind", "f") in "biuf"
        array = hasattr(value, "shape") and not hasattr(value, "index") and not hasattr(value, "nnz")
        if numeric and (array or foreign.library_of(value)):  # a tensor has `index` too
            leaves.append(value)
            return _RESULT
    return Record(value) if type(value) is SimpleNamespace else branch_of(value) or _setting(value)


_RESULT = Tree()
_NO_ARGS = flatten((), "args", _classify_arg, [])


def flatten_result(result: Any, has_aux: bool, scalar: bool) -> tuple[list[Any], Tree]:
    """The arrays in what a function returned, the value first, and how to put them back."""
    if has_aux and not (isinstance(result, tuple | list) and len(result) == 2):
        raise InputError(
            f"With has_aux=True the function must return a pair (y, aux), but it returned {_name(result)}. "
            "Return a pair, or drop has_aux."
        )
    y = result[0] if has_aux else result
    if type(y) in (int, float, bool):
        y = np.float64(y)
    elif type(y) is np.ndarray and holds_tracers(y):
        (y,) = lift_all(y)
    if scalar and (getattr(y, "shape", None) != () or getattr(y.dtype, "kind", "f") not in "biuf"):
        pair = not has_aux and isinstance(y, tuple) and len(y) == 2
        raise InputError(
            f"A gradient needs a function that returns one real number, but it returned {_name(y)}. "
            + ("Pass has_aux=True if that is (y, aux)." if pair else "Reduce it to one, with np.sum or y[0].")
        )
    if scalar and not has_aux:
        return [y], _RESULT
    leaves: list[Any] = []
    return leaves, flatten((y, result[1]) if has_aux else y, "the result", _classify_result, leaves)


def _name(value: Any) -> str:
    if hasattr(value, "shape") and hasattr(value, "dtype"):
        return f"{value.dtype} of shape {tuple(value.shape)}"
    return "None" if value is None else f"a {type(value).__name__}"


class Signature:
    """The form of x and args. Its leaves are those of x, then the run-time inputs in args."""

    def __init__(self, x: Any, args: tuple[Any, ...], leaves: list[Any]) -> None:
        self.x = flatten(x, "x", _classify_x, leaves)
        self.n_x = len(leaves)
        if not self.n_x:
            raise InputError(
                f"x is {_name(x)} with nothing to differentiate: int and bool fields, strings and other "
                "objects are settings. Give it a float or an array."
            )
        self.args = flatten(args, "args", _classify_arg, leaves) if args else _NO_ARGS
        self.gradient = self.x.derivative()
        trees = [self.x] if isinstance(self.x, Array) and not args else [tree for _, tree in self._walk()]
        self.arrays = [tree for tree in trees if isinstance(tree, Array)]
        self.settings = [tree.value for tree in trees if isinstance(tree, Setting)]
        #: The leaf of x that decides which library's arrays the results are, if they are not NumPy's.
        self.foreign = next((leaf for leaf in self.arrays[: self.n_x] if leaf.library), None)

    def _walk(self) -> Iterator[tuple[str, Tree]]:
        yield from self.x.walk("x")
        yield from self.args.walk("args")

    def build(self, leaves: Sequence[Any]) -> tuple[Any, ...]:
        """The arguments of the function."""
        remaining = iter(leaves)
        return self.x.build(remaining), *self.args.build(remaining)

    def require_same_form(self, other: Signature) -> None:
        """Settings, the order of keys and the library of an array may differ."""
        given = dict(other._walk())
        for path, tree in self._walk():
            both = tree, given[path]
            loose = path[0] == "a" and all(isinstance(t, Setting) or _is_scalar(t) for t in both)
            settings = sum(isinstance(t, Setting) for t in both)
            if str(tree) != str(given[path]) and settings < (1 if loose else 2):
                raise PrepMismatchError(
                    f"{path} is {given[path]}, but this preparation was made for {tree}. Prepare again, or "
                    "pass strict=False to prepare, which then keeps a preparation for each form."
                )

    def outputs(self, out: Any) -> list[Any]:
        """The array in `out` for each leaf of x. A scalar in a structure has `None`."""
        found: list[Any] = []
        stack = [("out", self.x, out)]
        while stack:
            path, tree, value = stack.pop()
            if isinstance(tree, Array):
                found.append(None if path != "out" and _is_number(value) and not tree.shape else value)
                if found[-1] is not None or value is None:
                    _require_writable(path, tree, value)
            elif isinstance(tree, Branch):
                branch = branch_of(value)
                if branch is None or set(branch.keys) != set(tree.keys):
                    raise InputError(f"{path} is {branch or _name(value)}, but it must be {tree}, as in x.")
                for key, child in zip(tree.keys[::-1], tree.children[::-1]):
                    stack.append((path + tree.step.format(key), child, branch.child(value, key)))
        return found


def _is_scalar(tree: Tree) -> bool:
    return isinstance(tree, Array) and not tree.shape


def _require_writable(path: str, leaf: Array, array: Any) -> None:
    if isinstance(array, np.ndarray):
        writable = array.flags.writeable and not leaf.library
    else:
        writable = foreign.library_of(array) == leaf.library == "torch"
    if not (writable and array.shape == leaf.shape and array.dtype == leaf.dtype):
        kind = {None: "NumPy array", "torch": "tensor"}.get(leaf.library)
        if kind is None:
            raise InputError("JAX arrays cannot be written to, so out= cannot take the result. Drop out=.")
        readonly = "read-only " if isinstance(array, np.ndarray) and not array.flags.writeable else ""
        raise InputError(
            f"{path} is {readonly}{_name(array)}, but it must be a writable {kind}: {leaf}, as in x."
        )


_recent: list[Signature] = []


def signature_of(x: Any, args: tuple[Any, ...]) -> tuple[Signature, list[Any]]:
    """With the leaves. One-off calls repeat a form, and recognising it is faster than describing it."""
    for signature in _recent:
        leaves: list[Any] = []
        if signature.x.read(x, leaves) and signature.args.read(args, leaves):
            return signature, leaves
    signature = Signature(x, args, leaves := [])
    if all(
        type(setting) in (str, int, bool, type(None)) for setting in signature.settings
    ):  # they hold nothing
        _recent[:] = [signature]
    return signature, leaves
