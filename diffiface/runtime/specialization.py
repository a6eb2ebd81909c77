"""A function at one signature: deciding whether it is NumPy code or native code, and running it."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any, Literal, TypeAlias

import numpy as np

from ..errors import BackendError, DiffifaceError
from ..protocol import Backend, Function, NotNative, Run
from ..protocol.fallbacks import matrix_dtype
from ..protocol.stages import Stage
from ..trace import NativeCode, Recorder, Trace
from ..trace.interception import with_stand_ins
from ..trace.limit import LIMIT
from ..trace.recording import WITHIN
from ..trees import foreign
from ..trees.signature import Signature
from ..trees.tree import Tree
from . import registry
from .captures import Watch
from .operations import LAYOUTS, Operation, any_seed, require_room, require_scalar_x, warm_up
from .results import LEAF, Returns, count, flatten_result, y_of
from .trace_cache import Paths
from .verify import Verifier

Answer: TypeAlias = tuple[Sequence[Any], Tree]
#: `(leaves, out, seed) -> (results, form)`. The results are the derivatives' leaves, then those of the form.
Engine: TypeAlias = Callable[..., Answer]
#: Compile at once, compile what recurs, or never compile.
Effort: TypeAlias = Literal["prepare", "lazy", "once"]


@dataclass(frozen=True)
class Request:
    f: Callable[..., Any]
    backend: Backend | None
    has_aux: bool
    mode: str | None = None
    sparse: Any = False
    limit: int = field(default_factory=LIMIT.get)


class MixedCodeError(BackendError, NotNative):
    """What the user sees of `NotNative`, where recording is no way out."""


class Case:
    def __init__(self, request: Request, signature: Signature, returns: Returns) -> None:
        self.request, self.signature, self.returns = request, signature, returns
        self.x, self.args, self.gradient = signature.x, signature.args, signature.gradient
        self.no_args = signature.args.read((), [])
        self.engines: dict[str, Engine] = {}
        #: For each operator, the `Run` that it would use first.
        self.latest: dict[str, Callable[[], Run | None]] = {}
        self.backend = request.backend
        #: Whether the backend calls the function itself, once that is known.
        self.direct: bool | None = None
        #: The recording that the operators of one `prepare` share.
        self.trace: Trace | None = None
        #: On what the recordings have captured. A one-off call has none.
        self.watch: Watch | None = None
        roots, has_aux = (request.f, *signature.settings), request.has_aux
        self.record = Recorder(
            self._flat(None),
            roots,
            signature.n_x,
            lambda form: count(y_of(form, has_aux)) if returns != "anything" else 0,
            request.limit,
        )
        self.verify = Verifier(self.record, [("f", request.f), *signature.named_settings()])

    def start(self, operator: str, leaves: list[Any], effort: Effort, seed: Sequence[Any]) -> Answer:
        """Set an operator up, and give its results at `leaves`."""
        request, library = self.request, getattr(self.signature.foreign, "library", None)
        chosen, x = request.backend, leaves[: self.signature.n_x]
        if operator.endswith("derivative"):
            require_scalar_x(operator, self.x, x[0].shape)
        elif operator == "hessian" and request.sparse is False:
            size = sum(math.prod(leaf.shape) for leaf in x)
            require_room(operator, size, size, max(leaf.dtype.itemsize for leaf in x))
        call = self._operation(operator), leaves, effort, seed
        if self.direct or (chosen and (chosen.native or not chosen.records)):
            return self._start_direct(*call)
        if (
            self.direct is None
            and library
            and (not chosen or (chosen.name, chosen.native) == (library, None))
        ):
            # Code that is given a library's arrays means that library's methods: x.std() is not np.std(x).
            self.backend = chosen or registry.backend(library)
            try:
                found = self._start_direct(*call)
            except NotNative:
                if WITHIN.get() == library:
                    raise
            else:
                if operator == "value":
                    self.direct = None  # NumPy takes their arrays while they carry no derivative
                if WITHIN.get() == library or not self._is_followed_further(operator, leaves):
                    return found
            self.backend = chosen
        try:
            return self._start_recorded(*call)
        except NativeCode as code:
            if chosen and not (
                chosen.name == code.library and chosen.wraps_library and chosen.native is None
            ):
                raise _foreign_code(code, chosen) from None
            self.backend = chosen or registry.backend(code.library)
        return self._start_direct(*call)

    def _start_watching(self) -> None:
        self.watch = Watch(self.verify.roots)
        self.record.afterwards = self.watch.renew

    def _operation(self, operator: str) -> Operation:
        return Operation(operator, self.x, self.request.mode, self.request.sparse)

    def stages(
        self, operator: str, trace: Trace, leaves: Sequence[Any]
    ) -> tuple[list[Stage], Callable[[], Any] | None]:
        """How the backend runs a recording, and if it can time that, the call that does."""
        assert self.backend is not None
        operation = self._operation(operator)
        function, y = Paths(self.verify, self.backend, operation, self.request.has_aux).function(
            trace, leaves, True
        )
        stages, run = self.backend._stages(function, lambda backend: operation.build(backend, function, y))
        return stages, run and (lambda: warm_up(run(*leaves, *any_seed(operator))))

    def _is_followed_further(self, operator: str, leaves: list[Any]) -> bool:
        """Whether it is NumPy code that takes plain numbers, as `math` does, which cuts torch's graph."""
        if getattr(self.signature.foreign, "library", None) != "torch" or operator == "value":
            return False
        try:
            self.record([foreign.to_numpy(leaf) for leaf in leaves])
        except (NativeCode, Exception):  # it has just run as torch code, so that is what it is
            return False
        return self.record.reach.intercepts

    def _flat(self, library: str | None) -> Callable[..., Sequence[Any]]:
        """`library` is the one that differentiates the calls, if it is native code."""
        f, has_aux, build, returns = self.request.f, self.request.has_aux, self.signature.build, self.returns

        def call(*leaves: Any) -> Sequence[Any]:
            function, *given = with_stand_ins((f, *build(leaves)))
            arrays, form = flatten_result(function(*given), has_aux, returns)
            return *arrays, form

        def native(*leaves: Any) -> Sequence[Any]:
            token = WITHIN.set(library)
            try:
                arrays, form = flatten_result(f(*build(leaves)), has_aux, returns)
            finally:
                WITHIN.reset(token)
            return *arrays, form

        return native if library else call

    def _start_recorded(
        self, operation: Operation, leaves: list[Any], effort: Effort, seed: Sequence[Any]
    ) -> Answer:
        backend = self.request.backend or registry.backend("tape")
        paths = Paths(self.verify, backend, operation, self.request.has_aux)

        def first(leaves: Sequence[Any], out: None, seed: Sequence[Any]) -> Answer:
            trace = self.trace
            if trace is None:
                unwatched = self.direct is None and effort != "once"
                if unwatched and effort == "lazy":
                    self._start_watching()
                elif unwatched:  # what only a first call fills is worth watching
                    self.record.afterwards = self._start_watching
                elif effort == "once":  # each call may be meant to take the next draw
                    self.record.may_repeat = lambda: not Watch(self.verify.roots).streams
                trace = self.record(leaves)
                trace = self.verify(trace, leaves, effort == "prepare")
            if effort == "prepare":
                self.trace = trace
                paths.compile(trace, leaves)
                return (), trace.note
            paths.seen = [] if trace.path is None else [trace.path]
            return paths.answer(trace, leaves, seed)

        found = self._on_numpy(first, operation)(leaves, None, seed)
        self.engines[operation.name], self.backend, self.direct = (
            self._on_numpy(paths, operation),
            backend,
            False,
        )
        self.latest[operation.name] = lambda: paths.compiled[0].run if paths.compiled else None
        return found

    def _start_direct(
        self, operation: Operation, leaves: list[Any], effort: Effort, seed: Sequence[Any]
    ) -> Answer:
        backend, first = self.backend, self.signature.foreign
        assert backend is not None
        own = backend.wraps_library and all(a.library in (None, backend.name) for a in self.signature.arrays)
        nested, matrix = own and WITHIN.get() == backend.name, "m" in LAYOUTS[operation.name]
        if nested and matrix:
            raise BackendError(
                f"{operation.name} is called inside {backend.name} code that is being differentiated, and a "
                "matrix cannot carry that derivative. Take products there, with jvp, vjp and hvp, or write "
                "it in NumPy."
            )
        function = Function(
            leaves if own else [foreign.to_numpy(leaf) for leaf in leaves],
            self.signature.n_x,
            1,
            effort != "once",
            call=self._flat(backend.name if backend.wraps_library else None),
            native_results=nested or (own and first is not None and not matrix),
            nested=nested,
        )
        if self.direct is None:
            self.watch = None
            if backend.freezes_captures and effort != "once":
                self._start_watching()
        with _as_mixed_code(backend):
            y = LEAF
            if self.returns == "arrays":  # only a call shows how many arrays y has
                *arrays, form = backend.value(replace(function, reused=False))(*function.examples)
                y = y_of(form, self.request.has_aux)
                forms = [(tuple(a.shape), _differentiated(foreign.dtype_of(a))) for a in arrays[: count(y)]]
                function = replace(function, n_y=len(forms), y_forms=forms)
            elif operation.name not in ("value", "gradient"):
                function = replace(function, y_forms=[((), matrix_dtype(function))])
            run = operation.build(backend, function, y)

        def engine(leaves: Sequence[Any], out: Any = None, seed: Sequence[Any] = ()) -> Answer:
            try:
                results = run(*leaves, *seed)
            except NotNative:
                with _as_mixed_code(backend):
                    raise
            return results, results[-1]

        adapted = engine if own and not matrix else self._on_numpy(engine, operation, own)
        found = adapted(leaves, None, seed)
        if effort == "prepare":
            warm_up(found[0])
        self.record.afterwards()
        self.engines[operation.name], self.latest[operation.name], self.direct = adapted, lambda: run, True
        return found

    def _on_numpy(self, engine: Engine, operation: Operation, takes_own: bool = False) -> Engine:
        """Make an engine that gives NumPy's arrays serve those of other libraries."""
        if not any(leaf.library for leaf in self.signature.arrays):
            return engine
        if (within := WITHIN.get()) in [leaf.library for leaf in self.signature.arrays if leaf.library]:
            raise BackendError(
                f"{operation.name} is called on {within}'s arrays inside {within} code that is being "
                "differentiated, so another backend would cut that derivative. Write the inner function for "
                f"{within} too."
            )
        first = self.signature.foreign
        convert = foreign.converter(first.library, first.device) if first and first.library else None

        def converting(leaves: Sequence[Any], out: Any = None, seed: Sequence[Any] = ()) -> Answer:
            results, form = engine(
                leaves if takes_own else [foreign.to_numpy(leaf) for leaf in leaves], None, seed
            )
            if convert:
                results = [convert(r) if isinstance(r, np.ndarray | np.generic) else r for r in results]
            return results, form

        return converting


def _differentiated(dtype: Any) -> Any:
    return dtype if dtype is not None and dtype.kind == "f" else np.dtype(float)


@contextmanager
def _as_mixed_code(backend: Backend) -> Iterator[None]:
    try:
        yield
    except NotNative as error:
        if isinstance(error, DiffifaceError):
            raise
        raise MixedCodeError(
            f"The function is run as {backend.name} code, but it also treats that library's arrays "
            f"as NumPy's ({error}). Write all of it for one of the two."
        ) from error


def _foreign_code(found: NativeCode, backend: Backend) -> BackendError:
    return BackendError(
        f"{found.site or 'The function'} is written for {found.library}, so the backend {backend.name!r} "
        f"cannot record it as NumPy code. Use backend={found.library!r}, or leave backend out."
    )
