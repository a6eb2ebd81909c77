"""A user's function as one from a flat vector to a flat vector, by plain calls that record nothing."""

from __future__ import annotations

import copy
import sys
import warnings
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from typing import Any

import numpy as np

from ...errors import InputError
from ...protocol.fallbacks import split
from ...trees import foreign
from ...trees.pairs import as_pairs
from ...trees.signature import Signature, name_of
from ...trees.tree import Branch, Setting, Tree
from ..arguments import matching
from ..results import are_complex, flatten_result


class Layout:
    """Where the numbers of x or y lie in their flat vector."""

    def __init__(self, name: str, tree: Tree, leaves: Sequence[Any]) -> None:
        self.name, self.tree = name, tree
        parts = [(path, part) for path, part in tree.walk(name) if not isinstance(part, Branch | Setting)]
        self.paths, self.are_complex = [path for path, _ in parts], are_complex(tree)
        self.forms = [(np.shape(leaf), leaf.dtype) for leaf in leaves]
        self.flat = _joined(leaves)

    def entry(self, index: int) -> str:
        """The expression that reaches an entry of the flat vector."""
        ends = np.cumsum([np.prod(shape, dtype=int) for shape, _ in self.forms])
        k = int(np.searchsorted(ends, index, side="right"))
        place = np.unravel_index(index - (ends[k - 1] if k else 0), self.forms[k][0])
        place, part = (place[:-1], (".real", ".imag")[place[-1]]) if self.are_complex[k] else (place, "")
        return self.paths[k] + (f"[{', '.join(map(str, place))}]" if place else "") + part

    def read(self, value: Any, name: str) -> Any:
        """The flat vector of a value that must have this layout."""
        given = zip(matching(self.tree, value, name, self.name), self.forms, self.are_complex)
        return _joined(
            [
                real(as_pairs(np.asarray(foreign.to_numpy(leaf), complex)) if two else leaf, path, shape)
                for (path, leaf), (shape, _), two in given
            ]
        )

    def build(self, flat: Any) -> Any:
        return self.tree.build(iter(split(flat, [(shape, np.dtype(float)) for shape, _ in self.forms])))


def real(value: Any, path: str, shape: tuple[int, ...]) -> Any:
    """A NumPy array or a sparse matrix, which must have this shape."""
    try:
        array = value.tocsr() if hasattr(value, "tocsr") else np.asarray(foreign.to_numpy(value))
    except ValueError:  # a ragged list
        array = np.array(None)
    if array.shape != shape or array.dtype.kind not in "biuf":
        given = value if array.dtype == object else array
        raise InputError(f"{path} is {name_of(given)}, but it must be real and of shape {shape}.")
    return array.astype(float, copy=False)


def _joined(leaves: Sequence[Any]) -> Any:
    return np.concatenate([np.ravel(leaf) for leaf in leaves], dtype=float)


class Plain:
    """Calls the function itself on flat vectors, and holds the layouts of its x and y."""

    def __init__(self, f: Callable[..., Any], x: Any, args: Sequence[Any]) -> None:
        leaves: list[Any] = []
        self.f, self.signature = f, Signature(x, tuple(args), leaves)
        leaves, n_x = list(map(foreign.to_numpy, leaves)), self.signature.n_x
        self.x, self.args = Layout("x", self.signature.gradient, leaves[:n_x]), leaves[n_x:]
        y, form = self._first_call()
        self.y = Layout("y", form.derivative(), y)
        dtypes = [dtype for _, dtype in (*self.x.forms, *self.y.forms) if dtype.kind == "f"]
        self.eps = max(float(np.finfo(dtype).eps) for dtype in dtypes)

    def _first_call(self) -> tuple[list[Any], Tree]:
        """Finds out whose arrays the function needs."""
        own = getattr(self.signature.foreign, "library", None)
        errors = []
        for self.library in dict.fromkeys([own, None, "torch", "jax"]):
            if self.library is None or sys.modules.get(self.library):
                try:
                    self._call(self.x.flat)  # it may import JAX, whose float64 the next call turns on
                    return self._call(self.x.flat)
                except InputError:
                    raise
                except Exception as error:
                    errors.append(error)
        raise errors[0]

    def arguments(self, flat: Any) -> tuple[Any, ...]:
        """Fresh copies of x, with these numbers, and of args."""
        leaves = [*split(flat, self.x.forms), *map(copy.copy, self.args)]
        if self.library:
            convert = foreign.converter(self.library, getattr(self.signature.foreign, "device", None))
            leaves = [leaf if type(leaf) is float else convert(leaf) for leaf in leaves]
        return self.signature.build(leaves)

    def _call(self, flat: Any) -> tuple[list[Any], Tree]:
        jax = sys.modules.get("jax")
        with jax.enable_x64(True) if jax else nullcontext(), np.errstate(all="ignore"):
            y, form = flatten_result(self.f(*self.arguments(flat)), False, "arrays")
        return list(map(foreign.to_numpy, y)), form

    def change(self, step: Any) -> Any:
        """How far y moves when x moves by `step`. It is NaN outside the function's domain."""
        try:
            with warnings.catch_warnings(action="ignore"):
                return _joined(self._call(self.x.flat + step)[0]).reshape(self.y.flat.shape) - self.y.flat
        except Exception:  # such as the ValueError of math.log, or the function's own check of its input
            return np.full(self.y.flat.shape, np.nan)
