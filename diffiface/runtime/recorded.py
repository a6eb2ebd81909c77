"""A function that is written for NumPy, which the backends get as a recorded program."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from ..protocol import Backend
from ..protocol.stages import Stage
from ..trace import NativeCode, Recorder, Trace
from ..trace.interception import with_stand_ins
from ..trees import foreign
from ..trees.signature import Signature
from .captures import Watch
from .operations import Operation, any_seed, warm_up
from .request import Answer, Effort, Request, Started, converting, like_x, require_same_library
from .results import Returns, count, flatten_result, y_of
from .trace_cache import TraceCache
from .verify import Verifier


class RecordedFunction:
    """Records the function at one signature, and keeps a watch on what the recordings have read."""

    def __init__(self, request: Request, signature: Signature, returns: Returns) -> None:
        self.request, self.signature = request, signature
        #: The recording that the operators of one `prepare` share.
        self.trace: Trace | None = None
        #: A one-off call has none.
        self.watch: Watch | None = None
        f, has_aux, build = request.f, request.has_aux, signature.build

        def call(*leaves: Any) -> Sequence[Any]:
            function, *given = with_stand_ins((f, *build(leaves)))
            arrays, out_tree = flatten_result(function(*given), has_aux, returns)
            return *arrays, out_tree

        self.record = Recorder(
            call,
            (f, *signature.settings),
            signature.n_x,
            lambda out_tree: count(y_of(out_tree, has_aux)) if returns != "anything" else 0,
            request.limit,
        )
        self.verify = Verifier(self.record, [("f", f), *signature.named_settings()])

    def start(
        self, backend: Backend, operation: Operation, leaves: list[Any], effort: Effort, seed: Sequence[Any]
    ) -> Started:
        """Record the function if need be, and set an operator up."""
        require_same_library(self.signature, operation.name)
        leaves = list(map(foreign.to_numpy, leaves))
        cache = TraceCache(self.verify, backend, operation, self.request.has_aux)
        if (trace := self.trace) is None:
            if effort == "once":  # each call may be meant to take the next draw
                self.record.may_repeat = lambda: not Watch(self.verify.roots).streams
            elif self.watch is None and effort == "lazy":
                self._start_watching()
            elif self.watch is None:  # what only a first call fills is worth watching
                self.record.afterwards = self._start_watching
            trace = self.verify(self.record(leaves), leaves, effort == "prepare")
        if effort == "prepare":
            self.trace = trace
            cache.compile(trace, leaves)
            answer: Answer = (), trace.out_tree
        else:
            cache.seen = [] if trace.path is None else [trace.path]
            answer = like_x(cache.answer(trace, leaves, seed), self.signature)
        return Started(answer, converting(cache, self.signature), cache.latest)

    def _start_watching(self) -> None:
        self.watch = Watch(self.verify.roots)
        self.record.afterwards = self.watch.renew

    def takes_plain_numbers(self, leaves: list[Any]) -> bool:
        """Tell whether it is NumPy code that converts values as `math` does, which cuts torch's graph."""
        try:
            self.record([foreign.to_numpy(leaf) for leaf in leaves])
        except (NativeCode, Exception):  # it has just run as torch code, so that is what it is
            return False
        return self.record.reach.intercepts

    def stages(
        self, backend: Backend, operation: Operation, trace: Trace, leaves: Sequence[Any]
    ) -> tuple[list[Stage], Callable[[], object] | None]:
        """Return how the backend runs a recording and, if it can time that, the call that does."""
        cache = TraceCache(self.verify, backend, operation, self.request.has_aux)
        function, y = cache.function(trace, leaves, True)
        stages, run = backend._stages(function, lambda backend: operation.build(backend, function, y))
        return stages, run and (lambda: warm_up(run(*leaves, *any_seed(operation.name))))
