"""When a call that meets hints is audited: if they are new, and ever more seldom if they are not."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping

from .findings import Finding, Verdict

#: The patterns of counts that are each audited. After that, one is only if it lies outside all of those.
_DISTINCT = 12
#: The points at which a pattern is audited before it is trusted, since a factor may be zero at the first. The
#: second number limits such further audits in all.
_POINTS, _MOST_TRIALS = 3, 8
_REMEMBERED = 4096
_BACKOFF, _MARGIN = 8, 1.5


class Schedule:
    """What the audits of one operator have found, by how often the call met each hint."""

    def __init__(self) -> None:
        self._known: dict[Hashable, Finding] = {}
        self._points: dict[Hashable, set[Hashable]] = {}
        self._calls, self._due, self._trials = 0, _BACKOFF, 0
        #: The last finding that left the derivative as it was, and how many patterns have had such a one.
        self._usual: Finding | None = None
        self._n_usual = 0
        #: The least and the greatest count of each hint among those patterns.
        self._ranges: dict[Hashable, tuple[int, int]] = {}
        #: How often a pattern that was trusted has turned out to need mending.
        self.revisions = 0

    @property
    def calls_left(self) -> int:
        """How many calls with known patterns may pass before one is audited."""
        return self._due - self._calls - 1

    def count(self, calls: int) -> None:
        """Note calls with known patterns that have passed without asking."""
        self._calls += calls

    def is_on_trial(self, key: Hashable) -> bool:
        """Tell whether a pattern that has been consulted is still audited at each new point."""
        return key in self._points and self._trials < _MOST_TRIALS and len(self._points[key]) < _POINTS

    def consult(
        self, key: Hashable, counts: Callable[[], Mapping[Hashable, int]], point: Callable[[], Hashable]
    ) -> tuple[Finding | None, bool]:
        """Return what has been found for calls like this one, and whether it is to be audited."""
        known = self._known.get(key)
        if known is None and self._n_usual >= _DISTINCT and self._is_within_ranges(counts()):
            known = self._usual
            if known and len(self._known) < _REMEMBERED:
                self._known[key] = known
        elif (known is None or key in self._points) and self._is_new_trial(key, point):
            return known, True
        self._calls += 1
        if self._calls >= self._due:
            self._due *= _BACKOFF
            return known, True
        return known, known is None or known.verdict is Verdict.MENDED

    def _is_new_trial(self, key: Hashable, point: Callable[[], Hashable]) -> bool:
        points = self._points.setdefault(key, set())
        if not self.is_on_trial(key) or (here := point()) in points:
            return False
        self._trials += bool(points)
        points.add(here)
        return True

    def _is_within_ranges(self, counts: Mapping[Hashable, int]) -> bool:
        for hint in {*counts, *self._ranges}:
            low, high = self._ranges.get(hint, (0, 0))
            margin = 1 if low == high else _MARGIN
            if not low / margin <= counts.get(hint, 0) <= high * margin:
                return False
        return True

    def learn(self, key: Hashable, counts: Mapping[Hashable, int], finding: Finding) -> Finding:
        """Keep the graver of a finding and the one before, since a fault may show at some points only."""
        known = self._known.get(key)
        if known is None and finding.verdict is not Verdict.MENDED:
            ranges = dict(self._ranges)  # which is replaced whole, for threads' sake
            for hint in {*counts, *ranges}:
                n = counts.get(hint, 0)
                low, high = ranges.get(hint, (0, 0) if self._usual else (n, n))
                ranges[hint] = min(low, n), max(high, n)
            self._ranges, self._usual, self._n_usual = ranges, finding, self._n_usual + 1
        kept = known if known and known.verdict > finding.verdict and not finding.shortfall else finding
        self.revisions += known is not None and known.verdict < kept.verdict is Verdict.MENDED
        self._known[key] = kept
        return kept
