"""A loop as it runs: its iterations as they are, or all that are left as one recorded body.

A short loop is unrolled, which is quick. So is an iteration that differs from the others, such as a first one
that sets things up. The rest is then tried again.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from ..instrument import HOOKS
from ..journal import Abandon, Key, Restart
from ..liveness import BREAK, CONTINUE, RETURN
from ..recording import Recording
from ..structure import Plan
from ..tracer import Tracer
from ..values import is_traced
from .body import Body
from .closing import Pointless, cause_of, close
from .fork import negation
from .sources import SHORTEST, Source, made, source_of
from .variables import Flag, StatementFork, Variables

_FEW = 8  # iterations, from which a loop inside a recorded one, or one that may stop, is recorded once
_MOST_UNROLLED = 3000  # operations
_WEIGHT = 500  # of a recorded loop, in operations
_WAITS = 1, 2, 5, 24  # iterations before each further attempt
_LONG = 600  # iterations, from which a loop is tried even though it was plain before
_MOST_CUTS = 20
_MOST_LENGTHS = 4
_MOST_FAILURES = 12  # of one loop in all its runs
_OF_AN_ITERATOR = "unrolled, since it goes through an iterator, whose items only running it can tell"
_END = object()
_ENDLESS = Source(None, lambda k: None)


def _work(recording: Recording) -> int:
    return recording.count + _WEIGHT * recording.flow.n_loops


class LoopRun:
    """The code calls `advance` before each iteration, and `fails` if one raises."""

    def __init__(self, recording: Recording | None, plan: Plan, own: Variables, items: object) -> None:
        self.recording = recording if recording and recording.follows_flow else None
        self.plan, self.own, self.items, self.is_while = plan, own, items, items is None
        self.item: object = None
        self._stops = plan.exits & {BREAK, RETURN}
        #: The iterations that are done, the next at which to try recording the rest, and the failures so far.
        self._position, self._next_attempt, self._failures, self._cuts = 0, 0.0, 0, 0
        self._work, self._cost = _work(self.recording) if self.recording else 0, 0
        self._body: Body | None = None
        self._fork: StatementFork | None = None
        self._is_over = False
        #: What has ended the last pass over the body.
        self._error: BaseException | None = None
        self._source = source = _ENDLESS if items is None else None
        if self.recording and not source:
            self._source = source = source_of(self.recording, items)
        #: It is dropped once some iterations have been skipped.
        self._iterator: Iterator[object] | None = None
        if not (self.is_while or (source and is_traced(source.length))):
            self._iterator = iter(HOOKS.iterable(made(items)))

    def advance(self) -> bool:
        """End an iteration or a pass over the body, and tell whether there is another."""
        recording = self.recording
        if self._body:
            if self._after_pass():
                return True
        elif self._fork:
            self.own.stay(self.plan.exits & {CONTINUE})
            fork, self._fork = self._fork, None
            fork.join()
        elif CONTINUE in self.plan.exits:
            self.own.stay([CONTINUE])
        left = self.own.left(self._stops) if self._stops else False
        if left is True or self._is_over:
            return False
        if recording is None:
            return self._fetch()
        recording.journal.step()
        self._cost, self._work = _work(recording) - self._work, _work(recording)
        if self._source is None and self._position == SHORTEST:
            recording.flow.loops.setdefault(recording.key("loop"), _OF_AN_ITERATOR)
        if self._source and self._position >= self._next_attempt and self._attempt(recording, left):
            return True
        return self._fetch() if left is False else self._fetch_unless(recording, left)

    def fails(self, error: BaseException) -> bool:
        if self._body:
            self._error = error
            if isinstance(error, KeyboardInterrupt) or (
                isinstance(error, Restart) and error.key != self._body.key
            ):
                self._body.drop(error)
                return True
            return False
        return self._fork.fails(error) if self._fork else True

    # An iteration as it is

    def _fetch(self) -> bool:
        if self._iterator:
            self.item = next(self._iterator, _END)
        elif self._source:
            length = self._source.length
            if is_traced(length) and self.recording:
                inside: Tracer = self._position < length  # type: ignore[operator,assignment]
                self.recording.pin(inside.node, inside.value, self._why_unrolled(self.recording))
            is_inside = length is None or self._position < (length.value if is_traced(length) else length)  # type: ignore[attr-defined]
            self.item = self._source.at(self._position) if is_inside else _END
        self._position += 1
        return self.item is not _END

    def _fetch_unless(self, recording: Recording, left: Flag) -> bool:
        """Go on with a loop that may have been left: as the arm of a branch if it is short, or by a guard."""
        length = self._source.length if self._source else None
        if type(length) is int and length - self._position <= SHORTEST:
            if not self._fetch():
                return False
            live = self.plan.live
            going_on = live.after | self.plan.head
            plan = replace(
                self.plan,
                live=live._replace(after=going_on, exits=(going_on, live.after, live.exits[RETURN])),
                can_end=(True, False),
            )
            self._fork = StatementFork(recording, negation(left), plan, self.own, self._stops)  # type: ignore[arg-type]
            self._fork.start()
            return self._fork.go or self.advance()
        for kind in self._stops:
            if type(value := self.own.flag(kind)) is Tracer:
                recording.pin(value.node, value.value, self._why_unrolled(recording))
                self.own.flags[kind].cell_contents = value.value
        if self.own.left(self._stops):
            return False
        self.own.stay(self._stops)
        return self._fetch()

    def _why_unrolled(self, recording: Recording) -> str:
        fate = recording.flow.loops.get(recording.key("loop"), _OF_AN_ITERATOR)
        return f"is a loop whose length depends on x or args, and which is {fate}"

    # The rest as one body

    def _attempt(self, recording: Recording, left: Flag) -> bool:
        """Begin to record the rest of the loop once, if that is worth trying."""
        assert self._source is not None
        length, position = self._source.length, self._position
        if type(length) is int:
            remaining, is_inner = length - position, recording.journal.in_loop
            is_costly = position and remaining > 2 and remaining * self._cost >= _MOST_UNROLLED
            is_due = is_costly or remaining >= (_FEW if is_inner or left is not False else SHORTEST)
        else:
            is_due = length is not None or left is not False or position >= _FEW
        if not is_due:
            return False
        key = recording.key("loop")
        if reason := recording.flow.avoided.get(key):
            recording.flow.loops[key] = f"unrolled, since it {reason}"
        if (
            reason
            or recording.flow.failures[key] >= _MOST_FAILURES
            or self._is_better_unrolled(recording, key)
        ):
            self._next_attempt = float("inf")
            return False
        # A list may have changed since the loop began.
        source = source_of(recording, self.items) if type(length) is int else self._source
        if source is None or (type(source.length) is int and source.length <= position):
            return False
        self._source, self._body = source, Body(recording, key, self.plan, self.own, source, position, left)
        return self._begin_pass(self._body)

    def _is_better_unrolled(self, recording: Recording, key: Key) -> bool:
        """Judge a short loop by its earlier runs. Each new length would be compiled by itself."""
        length = self._source and self._source.length
        if type(length) is not int or length >= _LONG:
            return False
        lengths = recording.flow.lengths[key]
        if not (self._stops or recording.journal.in_loop) and len(lengths) >= _MOST_LENGTHS:
            recording.flow.loops[key] = "unrolled, since it is short, and has many different lengths"
            return True
        lengths.add(length)
        return key in recording.flow.constant_loops

    def _begin_pass(self, body: Body) -> bool:
        self._error = None
        try:
            self.item = body.begin()
        except BaseException as error:
            if self.fails(error):
                raise
            return self._after_pass()
        return True

    def _after_pass(self) -> bool:
        """Tell whether there is another pass. If not, the loop is recorded, wholly or in part, or is not."""
        body, recording = self._body, self.recording
        assert body is not None and recording is not None
        try:
            error, self._error = self._error, None
            if not body.end(error):
                return self._begin_pass(body)
            self._body = None
            cut = close(body, may_cut=self._cuts < _MOST_CUTS)
        except Abandon as failure:
            self._body = None
            self._failed(recording, body, failure)
            return False
        finally:
            recording.journal.forget_births()
        recording.count += body.cost
        recording.flow.n_loops += 1
        recording.flow.failures[body.key] = 0
        self._work = _work(recording)
        if cut is None:
            self._is_over = True
        else:
            self._cuts, self._position, self._iterator = self._cuts + 1, self._position + cut, None
            self._next_attempt = self._position + 1
        return False

    def _failed(self, recording: Recording, body: Body, failure: Abandon) -> None:
        self._work = _work(recording)
        if isinstance(failure, Pointless):
            self._next_attempt = float("inf")
            return
        if not recording.flow.loops.get(body.key, "").startswith("recorded in parts"):
            recording.flow.loops[body.key] = f"unrolled, since {cause_of(failure, body.key)}"
        recording.flow.failures[body.key] += 1
        wait = _WAITS[self._failures] if self._failures < len(_WAITS) else float("inf")
        self._next_attempt = self._position + max(wait, failure.wait)
        self._failures += 1
