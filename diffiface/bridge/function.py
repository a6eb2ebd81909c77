"""A prepared function at one signature, as a map from arrays to arrays."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from enum import Enum
from functools import cached_property
from typing import cast

import numpy as np

from ..errors import InputError
from ..ir.core import FLOAT64
from ..protocol import Form
from ..runtime.request import Request
from ..runtime.results import LEAF, Returns, are_complex, count, flatten_result, y_of
from ..trace import invoke
from ..trees import foreign
from ..trees.signature import Signature, name_of
from ..trees.tree import Branch, Setting, Tree


class Layout:
    """What a function returns: the tree of it, and the shape and dtype of each array, those of y first."""

    def __init__(self, tree: Tree, forms: Sequence[Form], n_y: int) -> None:
        self.tree, self.forms = tree, forms
        #: The places of the arrays that are differentiated.
        self.differentiated = tuple([k for k in range(n_y) if forms[k][1].kind == "f"])
        self.is_scalar = self.differentiated == (0,) and not forms[0][0]

    @cached_property
    def parts(self) -> dict[str, str]:
        """A description of each part by its path, without the precision, which may differ by derivative."""
        kinds = (
            f"{'complex' if is_pair else 'real' if dtype.kind == 'f' else dtype} of shape "
            f"{shape[:-1] if is_pair else shape}"
            for (shape, dtype), is_pair in zip(self.forms, are_complex(self.tree))
        )
        return {path: _described(part, path) or next(kinds) for path, part in self.tree.walk("result")}

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Layout) and (self.parts is other.parts or self.parts == other.parts)

    def __hash__(self) -> int:
        return hash(frozenset(self.parts.items()))


def _described(part: Tree, path: str) -> str | None:
    """Describe a part of a result that is no array. An object might hold the numbers of another point."""
    if not isinstance(part, Setting):
        return f"{part.kind.__name__} of {list(part.keys)}" if isinstance(part, Branch) else None
    if not isinstance(part.value, str | Enum | None):
        raise InputError(
            f"{path} is {name_of(part.value)}, which another library cannot take. Return numbers and arrays, "
            "alone or in tuples, lists, dicts and dataclasses."
        )
    return repr(part.value)


SCALAR = Layout(LEAF, [((), FLOAT64)], 1)


class OtherLayout(InputError):
    """The function has returned another form than the caller has made room for."""

    def __init__(self, found: Layout, expected: Layout) -> None:
        path = next(path for path, part in found.parts.items() if part != expected.parts.get(path))
        super().__init__(
            f"At this point the function's {path} is {found.parts[path]}, but at another it was "
            f"{expected.parts[path]}. Compiled and batched code needs one form at all points. Return arrays "
            "of fixed shapes, for example with zeros or NaN for the entries that are left out."
        )
        self.found = found


class FlatFunction:
    """The function of the leaves of one signature."""

    def __init__(
        self,
        request: Request,
        returns: Returns,
        signature: Signature,
        leaves: Sequence[object],
        settings: Mapping[str, type],
    ) -> None:
        """`settings` has the types of the leaves that the function is to get as ints and bools, by path."""
        self.settings = settings
        self._types = [settings.get(path) for path in signature.leaf_paths()]
        self.request, self.returns, self.signature = request, returns, signature
        self.forms: list[Form] = [
            (np.shape(leaf), np.result_type(leaf)) for leaf in cast("list[float]", leaves)
        ]
        #: The places of the leaves that are Python's own floats.
        self.floats = {k for k, leaf in enumerate(leaves) if type(leaf) is float}

    def takes(self, x: object, args: tuple[object, ...], settings: Mapping[str, type]) -> bool:
        return self.signature.fits(x, args) and settings == self.settings

    def __call__(self, leaves: Sequence[object]) -> tuple[list[np.ndarray], Layout]:
        """Call the function so that a recording follows it."""
        leaves = [invoke(kind, leaf) if kind else leaf for kind, leaf in zip(self._types, leaves)]
        return self.flattened(invoke(self.request.f, *self.signature.build(leaves)))

    def flattened(self, result: object) -> tuple[list[np.ndarray], Layout]:
        """Return the arrays in a result, with each of Python's numbers as one."""
        arrays, tree = flatten_result(result, self.request.has_aux, self.returns, all_numbers=True)
        n_y = count(y_of(tree, self.request.has_aux))
        dtypes = [foreign.dtype_of(array) or FLOAT64 for array in arrays]
        for k in range(n_y) if self.returns != "anything" else ():
            if dtypes[k].kind != "f" and not foreign.library_of(arrays[k]):
                arrays[k], dtypes[k] = arrays[k].astype(FLOAT64), FLOAT64
        return arrays, Layout(tree, [(tuple(a.shape), dtype) for a, dtype in zip(arrays, dtypes)], n_y)
