"""A function that the backend calls itself: code for JAX, torch or autograd, or any code for `finite`."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from ..errors import BackendError, DiffifaceError
from ..ir.core import FLOAT64, DType
from ..protocol import Backend, Function, NotNative
from ..protocol.fallbacks import matrix_dtype
from ..trace.accesses import Accesses
from ..trace.leftovers import Leftovers
from ..trace.recording import WITHIN
from ..trace.visits import Via
from ..trace.walk import Walk
from ..trees import foreign
from ..trees.signature import Signature
from .operations import LAYOUTS, Operation, warm_up
from .request import Answer, Effort, Request, Started, converting, require_same_library
from .results import LEAF, Returns, count, flatten_result, y_of
from .watch import Watch
from .watch.probes import Probes
from .watch.selection import probes_of


class MixedCodeError(BackendError, NotNative):
    """What the user sees of `NotNative`, where recording is no way out."""


class NativeFunction:
    """Hands the function at one signature to a backend."""

    def __init__(self, request: Request, signature: Signature, returns: Returns) -> None:
        self.request, self.signature, self.returns = request, signature, returns
        #: The watch on captured data. Only a backend that freezes such data, by compiling, needs one.
        self.watch: Watch | None = None

    def _flat(self, library: str | None) -> Callable[..., Sequence[Any]]:
        """Build the function of the leaves. `library` is the one that differentiates its calls, if any."""
        f, has_aux, build, returns = self.request.f, self.request.has_aux, self.signature.build, self.returns

        def call(*leaves: Any) -> Sequence[Any]:
            arrays, out_tree = flatten_result(f(*build(leaves)), has_aux, returns)
            return *arrays, out_tree

        def within_library(*leaves: Any) -> Sequence[Any]:
            token = WITHIN.set(library)
            try:
                return call(*leaves)
            finally:
                WITHIN.reset(token)

        return within_library if library else call

    def start(
        self, backend: Backend, operation: Operation, leaves: list[Any], effort: Effort, seed: Sequence[Any]
    ) -> Started:
        """Have the backend set an operator up."""
        signature = self.signature
        own = backend.wraps_library and all(a.library in (None, backend.name) for a in signature.arrays)
        nested, matrix = own and WITHIN.get() == backend.name, "m" in LAYOUTS[operation.name]
        if nested and matrix:
            raise BackendError(
                f"{operation.name} is called inside {backend.name} code that is being differentiated, and a "
                "matrix cannot carry that derivative. Take products there, with jvp, vjp and hvp, or write "
                "it in NumPy."
            )
        function = Function(
            leaves if own else [foreign.to_numpy(leaf) for leaf in leaves],
            signature.n_x,
            1,
            effort != "once",
            call=self._flat(backend.name if backend.wraps_library else None),
            native_results=nested or (own and signature.foreign is not None and not matrix),
            nested=nested,
        )
        before = self._probes() if backend.freezes_captures and effort != "once" else None
        with _as_mixed_code(backend):
            y = LEAF
            if self.returns == "arrays":  # only a call shows how many arrays y has
                *arrays, out_tree = backend.value(replace(function, reused=False))(*function.examples)
                y = y_of(out_tree, self.request.has_aux)
                forms = [(tuple(a.shape), _differentiated(foreign.dtype_of(a))) for a in arrays[: count(y)]]
                function = replace(function, n_y=len(forms), y_forms=forms)
            elif operation.name not in ("value", "gradient"):
                function = replace(function, y_forms=[((), matrix_dtype(function))])
            run = operation.build(backend, function, y)

        def engine(leaves: Sequence[Any], out: object = None, seed: Sequence[Any] = ()) -> Answer:
            try:
                results = run(*leaves, *seed)
            except NotNative:
                with _as_mixed_code(backend):
                    raise
            return results, results[-1]

        if matrix or not own:
            require_same_library(signature, operation.name)
        adapted = engine if own and not matrix else converting(engine, signature, own)
        answer = adapted(leaves, None, seed)
        if effort == "prepare":
            warm_up(answer[0])
        if before is not None:
            self.watch = self.watch or Watch()
            self.watch.add(before)
            self.watch.add(self._probes())  # with what the first call has filled
        return Started(answer, adapted, lambda: run)

    def _probes(self) -> Probes:
        """Return a probe of all that the function's code mentions, since it runs without hooks."""
        return probes_of(Walk(Accesses(), self.request.roots(self.signature), Via.OPAQUE), Leftovers())


def _differentiated(dtype: DType | None) -> DType:
    return dtype if dtype is not None and dtype.kind == "f" else FLOAT64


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
