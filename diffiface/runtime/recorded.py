"""A function that is written for NumPy, which the backends get as a recorded program."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from ..ir.hints import Hint
from ..protocol import Backend
from ..protocol.stages import Stage
from ..trace import NativeCode, Recorder, Trace, call
from ..trees import foreign
from ..trees.signature import Signature
from . import registry
from .audit.beside import Beside, answer_of
from .audit.caches import ColdRecorder
from .audit.findings import Finding
from .audit.inquiry import audit
from .audit.nan import without_nan
from .operations import Operation, any_seed, warm_up
from .path import Path, Target
from .request import Answer, Effort, Request, Started, converting, like_x, require_same_library
from .results import Returns, count, flatten_result, y_of
from .trace_cache import TraceCache
from .verify import Verifier
from .watch import Watch


class RecordedFunction:
    """Records the function at one signature, and keeps a watch on what the recordings have read."""

    def __init__(self, request: Request, signature: Signature, returns: Returns) -> None:
        self.request, self.signature = request, signature
        #: The recording that the operators of one `prepare` share.
        self.trace: Trace | None = None
        self.watch = Watch()
        f, has_aux, build = request.f, request.has_aux, signature.build

        def flat(*leaves: Any) -> Sequence[Any]:
            arrays, out_tree = flatten_result(call(f, *build(leaves))(), has_aux, returns)
            return *arrays, out_tree

        self.record = Recorder(
            flat,
            request.roots(signature),
            signature.n_x,
            lambda out_tree: count(y_of(out_tree, has_aux)) if returns != "anything" else 0,
            request.limit,
            registry.compiler(request.backend),
            request.tally,
            request.keep is not None,
        )
        self.record_cold, self.verify = ColdRecorder(self.record), Verifier(self.record, self.watch)

    def target(self, backend: Backend, operation: Operation) -> Target:
        request, n_x = self.request, self.signature.n_x
        return Target(backend, operation, n_x, request.has_aux, request.sees_kinks, request.expected_calls)

    def start(
        self, backend: Backend, operation: Operation, leaves: list[Any], effort: Effort, seed: Sequence[Any]
    ) -> Started:
        """Record the function if need be, and set an operator up."""
        require_same_library(self.signature, operation.name)
        leaves = list(map(foreign.to_numpy, leaves))
        keep = self.request.keep and partial(self.request.keep, self.signature, operation.name)
        cache = TraceCache(
            self.target(backend, operation), self.record_cold, self.verify, self.request.findings, keep
        )
        if (trace := self.trace) is None:
            trace = self.verify(self.record_cold(leaves), leaves, effort == "prepare")
        if effort == "prepare":
            self.trace = trace
            cache.compile(trace, leaves)
            answer: Answer = (), trace.out_tree
        else:
            cache.seen = [] if trace.path is None else [trace.path]
            answer = like_x(cache.answer(trace, leaves, seed), self.signature)
            if effort == "once":
                cache.offer(trace, leaves)
        return Started(answer, converting(cache, self.signature), cache.latest)

    def takes_plain_numbers(self, leaves: list[Any]) -> bool:
        """Tell whether it is NumPy code that converts values as `math` does, which cuts torch's graph."""
        try:
            trace = self.record([foreign.to_numpy(leaf) for leaf in leaves])
        except (NativeCode, Exception):  # then torch is the one to try it
            return False
        return trace.bypassed_dispatch

    def examine(self, operation: Operation, trace: Trace, leaves: Sequence[Any]) -> tuple[set[Hint], Finding]:
        """Return the hints that are met where a recording was made, and what an audit finds there."""
        target = replace(self.target(registry.backend("tape"), operation), sees_kinks=True)
        path, seed = Path(target, trace, reused=False), any_seed(operation.name)
        results = path.build(leaves)(*leaves, *seed)
        own = answer_of(path, *without_nan(path, path.name, results, leaves, seed))
        return set(own.counts), audit(Beside([path], leaves, self.verify, may_call=True), own, seed)[0]

    def stages(
        self, backend: Backend, operation: Operation, trace: Trace, leaves: Sequence[Any]
    ) -> tuple[list[Stage], Callable[[], object] | None]:
        """Return how the backend runs a recording and, if it can time that, the call that does."""
        path = Path(replace(self.target(backend, operation), expected_calls=None), trace, reused=True)
        function = path.function(leaves)
        stages, run = backend._stages(function, lambda backend: operation.build(backend, function, path.y))
        return stages, run and (lambda: warm_up(run(*leaves, *any_seed(operation.name))))
