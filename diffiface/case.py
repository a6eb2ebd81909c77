"""A function at one signature: deciding whether it is NumPy code or native code, and running it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, TypeAlias

import numpy as np

from . import foreign, registry
from .errors import BackendError, DiffifaceError
from .paths import Paths
from .protocol import Backend, Function, NotNative
from .record import NativeCode, Recorder
from .record.interception import with_stand_ins
from .record.limit import LIMIT
from .record.verify import verify
from .signature import Signature, flatten_result
from .trees import Tree

#: `(leaves, out) -> (results, form)`. The results are the derivative's leaves, then those of the form.
Engine: TypeAlias = Callable[..., tuple[Sequence[Any], Tree]]
#: Compile at once, compile what recurs, or never compile.
Effort: TypeAlias = Literal["prepare", "lazy", "once"]


@dataclass(frozen=True)
class Request:
    f: Callable[..., Any]
    backend: Backend | None
    has_aux: bool
    limit: int = field(default_factory=LIMIT.get)


class MixedCodeError(BackendError, NotNative):
    """What the user sees of `NotNative`, where recording is no way out."""


class Case:
    def __init__(self, request: Request, signature: Signature) -> None:
        self.request, self.signature = request, signature
        self.x, self.args, self.gradient = signature.x, signature.args, signature.gradient
        self.no_args = signature.args.read((), [])
        self.engines: dict[str, Engine] = {}
        self.backend = request.backend
        #: Whether the backend calls the function itself, once that is known.
        self.direct: bool | None = None

    def start(self, operator: str, leaves: list[Any], effort: Effort) -> tuple[Sequence[Any], Tree]:
        """Set an operator up, and give its results at `leaves`."""
        chosen, library = self.request.backend, getattr(self.signature.foreign, "library", None)
        if self.direct or (chosen and (chosen.native or not chosen.records)):
            return self._start_direct(operator, leaves, effort)
        if (
            self.direct is None
            and library
            and (not chosen or (chosen.name, chosen.native) == (library, None))
        ):
            # Code that is given a library's arrays means that library's methods: x.std() is not np.std(x).
            self.backend = chosen or registry.backend(library)
            try:
                found = self._start_direct(operator, leaves, effort)
            except NotNative:
                pass
            else:
                if operator == "value":
                    self.direct = None  # NumPy takes their arrays while they carry no derivative
                if not self._is_followed_further(operator, leaves):
                    return found
            self.backend = chosen
        try:
            return self._start_recorded(operator, leaves, effort)
        except NativeCode as code:
            if chosen and not (
                chosen.name == code.library and chosen.wraps_library and chosen.native is None
            ):
                raise _foreign_code(code, chosen) from None
            self.backend = chosen or registry.backend(code.library)
        return self._start_direct(operator, leaves, effort)

    def _is_followed_further(self, operator: str, leaves: list[Any]) -> bool:
        """Whether it is NumPy code that takes plain numbers, as `math` does, which cuts torch's graph."""
        if getattr(self.signature.foreign, "library", None) != "torch" or operator == "value":
            return False
        record = self._recorder(operator)
        try:
            record([foreign.to_numpy(leaf) for leaf in leaves])
        except (NativeCode, Exception):  # it has just run as torch code, so that is what it is
            return False
        return record.reach.intercepts

    def _recorder(self, operator: str) -> Recorder:
        roots = self.request.f, *self.signature.settings
        return Recorder(
            self._flat(operator), roots, self.signature.n_x, int(operator != "value"), self.request.limit
        )

    def _flat(self, operator: str) -> Callable[..., Sequence[Any]]:
        f, has_aux, build, scalar = (
            self.request.f,
            self.request.has_aux,
            self.signature.build,
            operator != "value",
        )

        def call(*leaves: Any) -> Sequence[Any]:
            function, *given = with_stand_ins((f, *build(leaves)))
            arrays, form = flatten_result(function(*given), has_aux, scalar)
            return *arrays, form

        return call

    def _start_recorded(self, operator: str, leaves: list[Any], effort: Effort) -> tuple[Sequence[Any], Tree]:
        backend = self.request.backend or registry.backend("tape")
        record = self._recorder(operator)
        paths = Paths(record, backend, operator)

        def first(leaves: Sequence[Any], out: None = None) -> tuple[Sequence[Any], Tree]:
            trace = record(leaves)
            verify(record, trace, leaves, effort == "prepare")
            if effort == "prepare":
                paths.compile(trace, leaves)
                return (), trace.note
            paths.seen = [] if trace.path is None else [trace.path]
            return paths.answer(trace, leaves)

        found = self._on_numpy(first)(leaves)
        self.engines[operator], self.backend, self.direct = self._on_numpy(paths), backend, False
        return found

    def _start_direct(self, operator: str, leaves: list[Any], effort: Effort) -> tuple[Sequence[Any], Tree]:
        backend, first = self.backend, self.signature.foreign
        assert backend is not None
        own = backend.wraps_library and all(a.library in (None, backend.name) for a in self.signature.arrays)
        examples = leaves if own else [foreign.to_numpy(leaf) for leaf in leaves]
        function = Function(
            examples,
            self.signature.n_x,
            1,
            effort != "once",
            call=self._flat(operator),
            native_results=own and first is not None,
        )
        run = getattr(backend, operator)(function)

        def engine(leaves: Sequence[Any], out: Any = None) -> tuple[Sequence[Any], Tree]:
            try:
                results = run(*leaves)
            except NotNative as error:
                if isinstance(error, DiffifaceError):
                    raise
                raise MixedCodeError(
                    f"The function is run as {backend.name} code, but it also treats that library's arrays "
                    f"as NumPy's ({error}). Write all of it for one of the two."
                ) from error
            return results, results[-1]

        adapted = engine if own else self._on_numpy(engine)
        found = adapted(leaves)
        self.engines[operator], self.direct = adapted, True
        return found

    def _on_numpy(self, engine: Engine) -> Engine:
        """Make an engine that knows only NumPy take and give the arrays of other libraries."""
        if not any(leaf.library for leaf in self.signature.arrays):
            return engine
        first = self.signature.foreign
        convert = foreign.converter(first.library, first.device) if first and first.library else None

        def converting(leaves: Sequence[Any], out: Any = None) -> tuple[Sequence[Any], Tree]:
            results, form = engine([foreign.to_numpy(leaf) for leaf in leaves])
            if convert:
                results = [convert(r) if isinstance(r, np.ndarray | np.generic) else r for r in results]
            return results, form

        return converting


def _foreign_code(found: NativeCode, backend: Backend) -> BackendError:
    return BackendError(
        f"{found.site or 'The function'} is written for {found.library}, so the backend {backend.name!r} "
        f"cannot record it as NumPy code. Use backend={found.library!r}, or leave backend out."
    )
