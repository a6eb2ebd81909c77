"""x and args of any library, brought to the form that was prepared."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from types import SimpleNamespace
from typing import cast

import numpy as np

from ..errors import InputError
from ..ir.core import FLOAT32, FLOAT64, INEXACT, INT, DType, real_dtype
from ..trace import as_array
from ..trace.hooks.operands import Search
from ..trace.recording import CURRENT
from ..trace.values import holds_tracers, is_traced, lift_all, static
from ..trees import foreign
from ..trees.pairs import ComplexLeaf, as_pairs
from ..trees.signature import Array, Signature, is_number
from ..trees.tree import Branch, Setting, Tree, branch_of


def _is_foreign(value: object) -> bool:
    return is_traced(value) or foreign.library_of(value) is not None


def _prepared_dtype(like: Tree | None) -> DType | None:
    if isinstance(like, Array):
        return np.dtype(like.kind) if like.dtype is None else foreign.dtype_of(like)
    return None


def _working_dtype(given: DType, like: Tree | None) -> DType:
    """Return the dtype that was prepared, unless that would lose something."""
    prepared = _prepared_dtype(like)
    if prepared is None or (given.kind != prepared.kind and given.kind not in "iu"):
        return given
    if given.kind != prepared.kind and prepared.kind == "f":
        return prepared
    return np.promote_types(given, prepared) if prepared.kind in "iufc" else given


class Arguments:
    """The signature of a call in NumPy's terms, with the arrays that the caller gave for its leaves."""

    def __init__(self, prepared: Mapping[str, Tree], x: object, args: tuple[object, ...]) -> None:
        """`prepared` has the form of each part of the example by its path."""
        self._prepared = prepared
        #: The arrays of other libraries and of a recording, and the dtypes that all arrays came in, by path.
        self._foreign: dict[str, object] = {}
        self._dtypes: dict[str, DType] = {}
        #: The type of each of Python's ints and bools that a library has made an array of, by path.
        self.settings: dict[str, type] = {}
        #: The leaves for NumPy. Those of other libraries are stand-ins, with only a shape and a dtype.
        self.plain: list[object] = []
        self.signature = Signature(x, args, self.plain, self._converted)
        self.paths = self.signature.leaf_paths()
        if self._foreign and len({leaf.path for leaf in self.signature.arrays}) < len(self.signature.arrays):
            raise InputError(
                "Two keys of a dict are printed alike, so their arrays cannot be told apart. "
                "Use strings as keys."
            )
        pairs = {leaf.path for leaf in self.signature.arrays if isinstance(leaf, ComplexLeaf)}
        given = {path: as_pairs(array) if path in pairs else array for path, array in self._foreign.items()}
        #: The leaves with the arrays of other libraries as they were given.
        self.leaves = [given.get(path, leaf) for path, leaf in zip(self.paths, self.plain)]

    def _converted(self, value: object, path: str) -> object:
        like, in_x = self._prepared.get(path), path[0] == "x"
        value = _opened(value)
        if type(value) is dict and isinstance(like, Branch):
            return _in_order(value, like)
        if in_x and type(value) in (list, tuple) and not isinstance(like, Branch):
            value = _stacked(cast("list[object]", value))
        if in_x and is_traced(value) and isinstance(like, Setting):
            return static(value)
        if _is_foreign(value):
            return self._stand_in(cast(np.ndarray, value), path, like)
        if type(value) is np.ndarray or isinstance(value, np.inexact):
            self._dtypes[path] = value.dtype
            is_numeric = isinstance(like, Array) and value.dtype.kind in "iufc"
            return value.astype(_working_dtype(value.dtype, like), copy=False) if is_numeric else value
        return value

    def _stand_in(self, array: np.ndarray, path: str, like: Tree | None) -> object:
        dtype = foreign.dtype_of(array)
        if dtype is None or not (dtype.kind in "biu" or dtype in INEXACT):
            if path[0] == "x" or "float" in str(array.dtype) or "complex" in str(array.dtype):
                raise InputError(
                    f"{path} has dtype {array.dtype}, but only float32, float64, complex64 and complex128 "
                    "can be differentiated: convert it to one."
                )
            return array
        self._foreign[path], self._dtypes[path] = array, dtype
        shape, working = tuple(array.shape), _working_dtype(dtype, like)
        is_setting = isinstance(like, Setting) and isinstance(like.value, int | np.integer | np.bool_)
        if is_setting and not shape and dtype.kind in "biu" and not is_traced(array):
            self.settings[path] = type(cast(Setting, like).value)
            return np.float64(0) if path[0] == "x" else np.zeros((), INT)  # since x has only floats
        is_python = isinstance(array, float) and not isinstance(array, np.generic)  # as a tracer may say
        if not shape and working.kind == "f" and (is_python or getattr(like, "kind", None) is float):
            return 0.0
        return np.empty(shape, working) if working.kind in "fc" else np.zeros(shape, working)

    def tolerates(self, prepared: Tree, given: Tree) -> bool:
        """Tell whether a part differs from the example's only in its precision, or by being traced."""
        if not isinstance(given, Array) or not isinstance(prepared, Array):
            return isinstance(given, Array) and given.path in self.settings
        kinds = {(_prepared_dtype(tree) or FLOAT64).kind.replace("u", "i") for tree in (prepared, given)}
        return tuple(prepared.shape) == tuple(given.shape) and len(kinds) == 1

    @property
    def is_float32(self) -> bool:
        """Whether x has single precision. If only args have arrays of a library, those decide."""
        of_x = [
            leaf.path
            for leaf in self.signature.arrays[: self.signature.n_x]
            if leaf.path not in self.settings
        ]
        is_inexact = {path: dtype.kind in "fc" for path, dtype in self._dtypes.items()}
        of_library = [
            path for path, array in self._foreign.items() if is_inexact[path] and not is_traced(array)
        ]
        deciding = [path for path in of_x if path in of_library] or of_library or of_x
        return all(path in self._dtypes and real_dtype(self._dtypes[path]) == FLOAT32 for path in deciding)

    def narrowed(self, results: Sequence[np.ndarray]) -> Iterator[np.ndarray]:
        """Yield results in single precision, if x has come so for a preparation in double precision."""
        leaves = cast("list[np.ndarray]", self.plain[: self.signature.n_x])
        is_widened = self.is_float32 and any(leaf.dtype != FLOAT32 for leaf in leaves)
        for result in results:
            yield (
                result.astype(FLOAT32) if is_widened and getattr(result, "dtype", None) == FLOAT64 else result
            )


def _opened(value: object) -> object:
    """Return the array or the plain container that a value stands for, and let a recording note the read."""
    if type(value) in (np.ndarray, list, tuple, dict):
        return as_array(value)
    if foreign.library_of(value) == "autograd" and not hasattr(value, "dtype"):
        items, plain = cast("dict[object, object]", value), foreign.to_numpy(value)
        return {key: items[key] for key in plain} if type(plain) is dict else type(plain)(items)
    if (recording := CURRENT.get()) and (type(value) is SimpleNamespace or branch_of(value)):
        Search(recording, [value]).note_reads()
    return value


def _in_order(items: dict[object, object], like: Branch) -> dict[object, object]:
    """JAX sorts the keys of a dict, and the function may go through them in the order that was prepared."""
    if tuple(items) == like.keys or items.keys() != set(like.keys):
        return items
    is_of_jax = "jax" in map(foreign.library_of, foreign.arrays_in(items))
    return {key: items[key] for key in like.keys} if is_of_jax else items


def _stacked(items: list[object]) -> object:
    """A list of numbers in x is an array, also if some of them belong to a library."""
    if not any(map(_is_foreign, items)):
        return items
    if not all(is_number(item) or (_is_foreign(item) and not cast(np.ndarray, item).shape) for item in items):
        return items
    return lift_all(items)[0] if holds_tracers(items) else foreign.stack(items)
