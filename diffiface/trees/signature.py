"""What counts as a number to differentiate, a run-time input or a setting, in x, args and results."""

from __future__ import annotations

import copy
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from types import FunctionType, MethodType, ModuleType, SimpleNamespace
from typing import Any, TypeAlias, cast

import numpy as np

from ..errors import InputError, PrepMismatchError
from ..ir.core import FLOAT64, INEXACT
from . import foreign
from .pairs import ComplexLeaf, as_pairs, from_pairs, is_complex
from .subclasses import computed_at_construction
from .tree import Branch, Classifier, Record, Setting, Subclass, Tree, branch_of, flatten

Converter: TypeAlias = Callable[[object, str], object]

_NUMPY_ARRAYS = (np.ndarray, np.memmap)
_COPIED = {np.ndarray, np.void, np.record, np.datetime64, np.timedelta64, range, set, bytearray, deque}
_HOLD_NOTHING = {str, int, bool, type(None)}


def is_number(value: Any) -> bool:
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
    if type(value) in (list, tuple) and value and all(map(is_number, value)):
        value = np.array(value)
    elif path == "x" and is_number(value) and isinstance(value, int | np.integer):
        value = np.float64(value)
    if type(value) in _NUMPY_ARRAYS or isinstance(value, float | complex | np.inexact):
        value = _numpy_leaf(value)
    elif not foreign.library_of(value):
        return None
    dtype = foreign.dtype_of(value)
    if dtype is None or (dtype.kind in "fcV" and dtype not in INEXACT):
        raise InputError(
            f"{path} has dtype {value.dtype}, but only float32, float64, complex64 and complex128 can be "
            "differentiated: convert it to one."
        )
    if dtype.kind not in "iu":
        return value if dtype.kind in "fc" else None
    floats = foreign.to_numpy(value).astype(FLOAT64)
    library = foreign.library_of(value)
    return foreign.converter(library, value.device)(floats) if library else floats


def _arg_leaf(value: Any, path: str) -> Any:
    """`value` as a run-time input, or `None` if it is not one."""
    if type(value) is float:
        return value
    if type(value) in _NUMPY_ARRAYS or isinstance(value, np.inexact):
        value = _numpy_leaf(value)
    elif not foreign.library_of(value):
        return None
    dtype = foreign.dtype_of(value)
    return value if dtype is not None and (dtype.kind in "biu" or dtype in INEXACT) else None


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
            return value.shape == self.shape
        if type(value) is not self.kind or self.kind is np.ndarray:
            value = (_x_leaf if self.path[0] == "x" else _arg_leaf)(value, self.path)
        leaves.append(value)
        if type(value) is not self.kind or (self.library and getattr(value, "device", None) != self.device):
            return False
        return self.dtype is None or bool(value.shape == self.shape and value.dtype == self.dtype)

    @property
    def real_shape(self) -> tuple[int, ...]:
        """The shape of its real numbers, of which a complex entry has two."""
        return (*self.shape, 2) if isinstance(self, ComplexLeaf) else tuple(self.shape)

    def __str__(self) -> str:
        dtype = FLOAT64 if self.dtype is None else foreign.dtype_of(self)
        return f"{dtype} of shape {tuple(self.shape)}"


class ComplexArray(Array, ComplexLeaf):
    def read(self, value: object, leaves: list[object]) -> bool:
        if fits := super().read(value, leaves):
            leaves[-1] = as_pairs(leaves[-1])
        return fits


class _PythonComplex(Array):
    """In args it is two Python floats, so that it does not widen the arrays that it meets."""

    n_leaves = 2

    def read(self, value: object, leaves: list[object]) -> bool:
        leaves += [value.real, value.imag] if type(value) is complex else []
        return type(value) is complex

    def build(self, leaves: Iterator[float]) -> complex:
        real, imag = next(leaves), next(leaves)
        if type(real) is type(imag) is float:
            return complex(real, imag)
        if foreign.library_of(real):
            return real + 1j * imag
        return cast(complex, from_pairs(np.stack([real, imag])).item())  # which keeps the sign of a zero

    def __str__(self) -> str:
        return "complex128 of shape ()"


def _array(leaf: object, path: str, leaves: list[object]) -> Array:
    tree = _PythonComplex if type(leaf) is complex else ComplexArray if is_complex(leaf) else Array
    (found := tree(leaf, path)).read(leaf, leaves)
    return found


class _Snapshot(Setting):
    """A setting that can change in place, or that equals others with another unit. A copy is compared."""

    def __init__(self, value: Any) -> None:
        super().__init__(copy.copy(value))

    def read(self, value: Any, leaves: list[Any]) -> bool:
        own = self.value
        if type(value) is not type(own):
            return False
        if not isinstance(own, np.ndarray | np.generic):
            return repr(value) == repr(own) if type(own) is range else bool(value == own)
        return (value.shape, value.dtype, value.tobytes()) == (own.shape, own.dtype, own.tobytes())

    def build(self, leaves: Iterator[Any]) -> Any:
        return copy.copy(self.value)


def setting(value: Any) -> Setting:
    return _Snapshot(value) if type(value) in _COPIED else Setting(value)


def container_or_setting(value: object) -> Tree:
    """Classify a part of args or of a result that is no array. Unlike in x, a namespace is a container."""
    return Record(value) if type(value) is SimpleNamespace else branch_of(value) or setting(value)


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


def _require_plain_attributes(example: object, branch: Subclass, path: str) -> None:
    """Refuse an attribute that looks like a number to differentiate, since attributes are settings."""
    template = branch.template
    computed = computed_at_construction(example, template)
    for name, value in template.attributes.items():
        is_field = (
            name in getattr(branch.kind, "__dataclass_fields__", ()) and _x_leaf(value, name) is not None
        )
        is_item = name in template.ambiguous and isinstance(value, float) and template.base in (list, tuple)
        if is_field or is_item or name in computed:
            raise InputError(
                f"{path}.{name} is an attribute of a {branch.kind.__name__}, of which only the items are "
                "differentiated, so its derivative would be lost. Let a property compute it, pass the "
                "attribute through args, or use a plain dataclass."
            )


def classify_x(value: Any, path: str, leaves: list[Any]) -> Tree:
    if (leaf := _x_leaf(value, path)) is not None:
        return _array(leaf, path, leaves)
    if branch := branch_of(value):
        for name in branch.others if isinstance(branch, Record) else ():
            if isinstance(getattr(value, name), float | complex | np.inexact) or _holds_arrays(
                getattr(value, name)
            ):
                raise InputError(
                    f"{path}.{name} is not a field of {type(value).__name__}, so it is unknown whether it is "
                    "free or follows from the fields. Declare it as a field, or compute it in a property."
                )
        if isinstance(branch, Subclass):
            _require_plain_attributes(value, branch, path)
        return branch
    is_array = type(value) is np.ndarray or foreign.library_of(value)
    if value.dtype == object if is_array else _holds_arrays(value):
        raise InputError(
            f"{path} is {'an array of objects' if is_array else 'a ' + type(value).__name__}, which cannot "
            "be taken apart, so the derivative of the numbers in it would be lost. Use plain arrays, nested "
            "in tuples, lists, dicts, named tuples or dataclasses, or move it to args."
        )
    return setting(value)


def _classify_arg(value: Any, path: str, leaves: list[Any]) -> Tree:
    if (leaf := value if type(value) is complex else _arg_leaf(value, path)) is not None:
        return _array(leaf, path, leaves)
    return container_or_setting(value)


def _converting(classify: Classifier, convert: Converter | None) -> Classifier:
    return (lambda value, path, leaves: classify(convert(value, path), path, leaves)) if convert else classify


_NO_ARGS = flatten((), "args", _classify_arg, [])


def name_of(value: Any) -> str:
    if hasattr(type(value), "shape") and hasattr(value, "dtype"):
        return f"{value.dtype} of shape {tuple(value.shape)}"
    return "None" if value is None else f"a {type(value).__name__}"


class Signature:
    """The form of x and args. Its leaves are those of x, then the run-time inputs in args."""

    def __init__(
        self, x: Any, args: tuple[Any, ...], leaves: list[Any], convert: Converter | None = None
    ) -> None:
        """With `convert`, each part is taken to be what that makes of it and its path."""
        self.x = flatten(x, "x", _converting(classify_x, convert), leaves)
        self.n_x = len(leaves)
        if not self.n_x:
            raise InputError(
                f"x is {name_of(x)} with nothing to differentiate: int and bool fields, strings and other "
                "objects are settings. Give it a float or an array."
            )
        self.args = flatten(args, "args", _converting(_classify_arg, convert), leaves) if args else _NO_ARGS
        self.gradient = self.x.derivative()
        trees = [self.x] if isinstance(self.x, Array) and not args else [tree for _, tree in self.walk()]
        self.arrays = [tree for tree in trees if isinstance(tree, Array)]
        self.settings = [tree.value for tree in trees if isinstance(tree, Setting)]
        self.settings += [tree.template.attributes for tree in trees if isinstance(tree, Subclass)]
        #: The leaf of x that decides which library's arrays the results are, if they are not NumPy's.
        self.foreign = next((leaf for leaf in self.arrays[: self.n_x] if leaf.library), None)

    @property
    def is_plain(self) -> bool:
        """Whether all its arrays are NumPy's."""
        return not any([leaf.library for leaf in self.arrays])

    @property
    def has_tensors(self) -> bool:
        return any(leaf.library == "torch" for leaf in self.arrays)

    def fits(self, x: object, args: tuple[object, ...]) -> bool:
        """Tell whether a call has this form."""
        return self.x.read(x, []) and self.args.read(args, [])

    def leaf_paths(self) -> list[str]:
        """Return the path of each leaf. One of Python's complex numbers in args is two leaves."""
        return [leaf.path for leaf in self.arrays for _ in range(leaf.n_leaves)]

    def named_settings(self) -> list[tuple[str, Any]]:
        """Return the settings with their paths, so that what they hold can be watched as captured data."""
        found = []
        for path, tree in self.walk():
            if type(tree) is Setting:
                found.append((path, tree.value))
            elif type(tree) is Subclass:
                found += [(f"{path}.{name}", value) for name, value in tree.template.attributes.items()]
            if isinstance(tree, Branch) and not _HOLD_NOTHING.issuperset(map(type, tree.keys)):
                found += [(f"{path}.keys()[{k}]", key) for k, key in enumerate(tree.keys)]
        return found

    def walk(self) -> Iterator[tuple[str, Tree]]:
        yield from self.x.walk("x")
        yield from self.args.walk("args")

    def build(self, leaves: Sequence[Any]) -> tuple[Any, ...]:
        """The arguments of the function."""
        remaining = iter(leaves)
        return self.x.build(remaining), *self.args.build(remaining)

    def require_same_form(
        self, other: Signature, tolerates: Callable[[Tree, Tree], bool] | None = None
    ) -> None:
        """Raise `PrepMismatchError` if another signature has other shapes, dtypes or containers.

        Settings, the order of keys and the library of an array may differ. So may any two parts for which
        `tolerates` returns true.
        """
        given = dict(other.walk())
        for path, tree in self.walk():
            both = tree, given[path]
            loose = path[0] == "a" and all(isinstance(t, Setting) or _is_scalar(t) for t in both)
            settings = sum(isinstance(t, Setting) for t in both)
            if tolerates and tolerates(*both):
                continue
            if str(tree) != str(given[path]) and settings < (1 if loose else 2):
                raise PrepMismatchError(
                    f"{path} is {given[path]}, but this preparation was made for {tree}. Prepare again, or "
                    "pass strict=False to prepare, which then keeps a preparation for each form."
                )


def _is_scalar(tree: Tree) -> bool:
    return isinstance(tree, Array) and not tree.shape


_recent: list[Signature] = []


def signature_of(x: Any, args: tuple[Any, ...]) -> tuple[Signature, list[Any]]:
    """Return the signature of a call, and its leaves.

    The last signature is tried first, since one-off calls tend to repeat it and matching it is faster than
    making another.
    """
    for signature in _recent:
        leaves: list[Any] = []
        if signature.x.read(x, leaves) and signature.args.read(args, leaves):
            return signature, leaves
    signature = Signature(x, args, leaves := [])
    # Any other setting, key or class could keep the user's data alive.
    branches = [tree for _, tree in signature.walk() if isinstance(tree, Branch)]
    held = [*signature.settings, *[key for branch in branches for key in branch.keys]]
    if _HOLD_NOTHING.issuperset(map(type, held)) and not any(branch.is_local for branch in branches):
        _recent[:] = [signature]
    return signature, leaves
