"""Compiled code that only picks entries, such as a search for neighbours or peaks. It runs at each call."""

from __future__ import annotations

import hashlib
from collections.abc import Callable
from functools import partial
from typing import cast

from ..._util.libraries import np
from ...ir.core import INT, Node
from ...ir.primitives.opaque import opaque
from ...trace.hooks.compiled import Args, Function, Options
from ...trace.values import Composite, apply, replace_tracers, static, tracers_in, values_of
from .kernels import Array


class Built(Composite):
    """An object that `make` builds from the values of its traced `data`."""

    data: Array
    make: Callable[[object], object]


class _Place(int):
    """Stands for the value of a tracer."""


def _filled(form: object, values: Args) -> object:
    if type(form) in (list, tuple):
        return [_filled(own, values) for own in cast("list[object]", form)]
    return values[form] if type(form) is _Place else form


class Search:
    """A call that can be repeated with other values for the tracers in it."""

    def __init__(self, function: Function, args: Args, options: Options) -> None:
        self._tracers = list(tracers_in((args, options)))
        places = {id(tracer): k for k, tracer in enumerate(self._tracers)}

        def without_tracers(value: object) -> Callable[[Args], object]:
            if isinstance(value, Built):
                make, data = value.make, without_tracers(value.data)
                return lambda values: make(data(values))
            form = replace_tracers(value, lambda tracer: _Place(places[id(tracer)]))
            return partial(_filled, form.copy() if type(form) is np.ndarray else form)

        given = list(map(without_tracers, args))
        named = {key: without_tracers(value) for key, value in options.items()}
        self._run: Callable[[Args], object] = lambda values: function(
            *[make(values) for make in given], **{key: make(values) for key, make in named.items()}
        )
        #: The result at the point of the recording.
        self.found = self._run(tuple(values_of(self._tracers)))

    def traced(self, integers: Callable[[object], Array]) -> Array:
        """Return a tracer for some integers in the result. They are -1 where the search raises."""
        value, search = integers(self.found), self._run

        def run(*values: object) -> Array:
            try:
                return integers(search(values))
            except ValueError:
                return np.full_like(value, -1)

        def build(*nodes: Node) -> Node:
            return opaque(run, nodes, value.shape, INT)

        return cast(Array, apply(build, *self._tracers, value=value))


def _as_lists(found: object) -> object:
    if type(found) is tuple:
        return list(map(_as_lists, found))
    return found.tolist() if isinstance(found, np.ndarray) else found


def _checksum(found: object) -> Array:
    """The order in a list counts too, since the user's code may depend on it."""
    digest = hashlib.blake2b(repr(_as_lists(found)).encode(), digest_size=7).digest()
    return cast(Array, np.int64(int.from_bytes(digest)))


def guarded_search(function: Function, /, *args: object, **options: object) -> object:
    """Return a result whose size may vary. The function is recorded again when it changes."""
    search = Search(function, args, options)
    static(search.traced(_checksum))
    return search.found
