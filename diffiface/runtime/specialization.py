"""A function at one signature: deciding whether it is NumPy code or native code, and setting it up."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

from ..errors import BackendError
from ..protocol import Backend, NotNative, Run
from ..protocol.stages import Stage
from ..trace import NativeCode, Trace
from ..trace.recording import WITHIN
from ..trees.signature import Signature
from . import registry
from .matrices import require_room
from .native import NativeFunction
from .operations import Operation, require_scalar_x
from .recorded import RecordedFunction
from .request import Answer, Effort, Engine, Request, Started
from .results import Returns
from .watch import Watch


class Specialization:
    """The engines of a function's operators, for one form of x and args."""

    def __init__(self, request: Request, signature: Signature, returns: Returns, is_numpy: bool) -> None:
        """`is_numpy` says that the function has been recorded for other arguments."""
        self.request, self.signature, self._is_numpy = request, signature, is_numpy
        self.x, self.args, self.gradient = signature.x, signature.args, signature.gradient
        self.no_args = signature.args.read((), [])
        self.is_plain = signature.is_plain
        self.recorded = RecordedFunction(request, signature, returns)
        self.native = NativeFunction(request, signature, returns)
        self.engines: dict[str, Engine] = {}
        #: For each operator, the `Run` that it would use first.
        self.latest: dict[str, Callable[[], Run | None]] = {}
        self.backend = request.backend
        #: Whether the backend calls the function itself, once that is known.
        self.is_native: bool | None = None
        #: The watch on the data that the engines have captured, if they have captured any.
        self.watch: Watch | None = None

    def is_stale(self) -> bool:
        """Tell whether data that the engines have captured has changed."""
        return bool(self.watch and self.watch.changed())

    def start(self, operator: str, leaves: list[Any], effort: Effort, seed: Sequence[Any]) -> Answer:
        """Set an operator up, and return its answer at `leaves`."""
        self._require_fitting_x(operator, leaves[: self.signature.n_x])
        chosen, call = self.request.backend, (self.operation(operator), leaves, effort, seed)
        if self.backend and (self.is_native or runs_natively(self.backend)):
            return self._keep(operator, self.backend, True, self.native.start(self.backend, *call))
        if (answer := self._try_library_of_x(*call)) is not None:
            return answer
        backend = chosen or registry.backend("tape")
        try:
            return self._keep(operator, backend, False, self.recorded.start(backend, *call))
        except NativeCode as code:
            backend = _backend_for(code, chosen)
        return self._keep(operator, backend, True, self.native.start(backend, *call))

    def _try_library_of_x(
        self, operation: Operation, leaves: list[Any], effort: Effort, seed: Sequence[Any]
    ) -> Answer | None:
        """Run code that is given a library's arrays as that library's: `x.std()` is not `np.std(x)`."""
        chosen, library = self.request.backend, getattr(self.signature.foreign, "library", None)
        if (
            self.is_native is False
            or not library
            or (chosen and (chosen.name, chosen.native) != (library, None))
        ):
            return None
        backend, is_nested = chosen or registry.backend(library), WITHIN.get() == library
        may_be_recorded = (
            library == "torch" and not is_nested and (operation.name != "value" or self._is_numpy)
        )
        if may_be_recorded and self.recorded.takes_plain_numbers(leaves):
            return None
        try:
            started = self.native.start(backend, operation, leaves, effort, seed)
        except NotNative:
            if is_nested:
                raise
            return None
        # NumPy takes their arrays while they carry no derivative, so a value does not tell what the code is.
        return self._keep(operation.name, backend, None if operation.name == "value" else True, started)

    def _keep(self, operator: str, backend: Backend, is_native: bool | None, started: Started) -> Answer:
        self.backend, self.is_native = backend, is_native
        self.watch = self.recorded.watch if is_native is False else self.native.watch
        answer, self.engines[operator], self.latest[operator] = started
        return answer

    def _require_fitting_x(self, operator: str, x: Sequence[Any]) -> None:
        if operator.endswith("derivative"):
            require_scalar_x(operator, self.x, x[0].shape)
        elif operator == "hessian" and self.request.sparse is False:
            size = sum(math.prod(leaf.shape) for leaf in x)
            require_room(operator, size, size, max(leaf.dtype.itemsize for leaf in x))

    def operation(self, operator: str) -> Operation:
        return Operation(operator, self.x, self.request.mode, self.request.sparse)

    def stages(
        self, operator: str, trace: Trace, leaves: Sequence[Any]
    ) -> tuple[list[Stage], Callable[[], object] | None]:
        """Return how the backend runs a recording and, if it can time that, the call that does."""
        assert self.backend is not None
        return self.recorded.stages(self.backend, self.operation(operator), trace, leaves)


def runs_natively(backend: Backend) -> bool:
    """Tell whether such a backend calls the function itself, which therefore cannot be recorded."""
    return bool(backend.native or not backend.records)


def _backend_for(code: NativeCode, chosen: Backend | None) -> Backend:
    if chosen is None:
        return registry.backend(code.library)
    if chosen.name == code.library and chosen.wraps_library and chosen.native is None:
        return chosen
    raise BackendError(
        f"{code.site or 'The function'} is written for {code.library}, so the backend {chosen.name!r} "
        f"cannot record it as NumPy code. Use backend={code.library!r}, or leave backend out."
    ) from None
