"""What a call does about the hints that it has met, and about NaN in its derivative."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np

from ...ir.hints import Kind
from ..path import Path
from ..verify import Verifier
from .beside import Beside, Results, answer_of
from .findings import Finding, Findings, Verdict
from .inquiry import audit
from .nan import NAN, freeze_for_a_while, without_nan
from .schedule import Schedule

_SPARE = 8
_SAMPLE = 64  # entries of an array, by which two points are told apart


class Auditor:
    """Audits the results of one operator."""

    def __init__(self, verify: Verifier, findings: Findings) -> None:
        self.verify, self.findings, self.schedule = verify, findings, Schedule()
        #: The paths beside a point that is mended again and again.
        self._spare: list[Path] = []
        #: The last path, counts of hints and number of zeros that need no audit until one is due.
        self.settled: tuple[Path, bytes, int] | None = None

    def __call__(
        self, path: Path, results: Results, leaves: Sequence[Any], seed: Sequence[Any], others: Sequence[Path]
    ) -> Results:
        """Return the results that a path has given, mended if need be. The `others` may hold beside x."""
        name, given, n_nan = path.name, results, 0
        if path.checks_nan and (not path.flags_nan or results[-2]):
            results, n_nan = without_nan(path, name, results, leaves, seed)
        pattern = results[path.at_counts].tobytes() if path.hints else b""
        if pattern == path.no_hints and not n_nan:
            return results
        is_frozen = results is not given
        # A factor that is zero hides a wrong slope for as long as it stays so.
        n_x = path.target.n_x
        numbers = [leaf for k, leaf in enumerate(leaves) if k < n_x or type(leaf) is not np.ndarray]
        zeros = sum(map(_count_zeros, numbers))
        key = path.form, pattern, zeros, n_nan > 0

        def counts() -> dict[Hashable, int]:
            context = (NAN, n_nan > 0), ("zeros", zeros), ("guards", path.n_guards)
            return dict([*path.counts(results).items(), *context])

        finding, is_due = self.schedule.consult(key, counts, lambda: tuple(map(_sample_of, leaves)))
        if is_due:
            may_call = finding is None or _is_worth_a_call(finding)
            paths = [path, *[other for other in others if other is not path], *self._spare]
            beside = Beside(paths, leaves, self.verify, may_call)
            beside.kept = [] if finding and path.reused else None
            new, mended = audit(beside, answer_of(path, results, n_nan), seed, finding)
            self._spare = [*(beside.kept or []), *self._spare][:_SPARE]
            finding, results = self.schedule.learn(key, counts(), new), mended
        assert finding is not None
        self.findings.note(finding, name)
        is_settled = (
            finding.verdict is not Verdict.MENDED and not n_nan and not self.schedule.is_on_trial(key)
        )
        self.settled = (path, pattern, zeros) if is_settled and path.reused else None
        if is_frozen and path.reused and finding.verdict is Verdict.SOUND:
            freeze_for_a_while(path, leaves)
        return results


def _count_zeros(leaf: Any) -> int:
    return int(leaf.size - np.count_nonzero(leaf) if type(leaf) is np.ndarray else leaf == 0)


def _sample_of(leaf: Any) -> bytes:
    entries = np.asarray(leaf)
    return entries.flat[:: 1 + entries.size // _SAMPLE].tobytes()


def _is_worth_a_call(finding: Finding) -> bool:
    """Tell whether to run the function for another audit. The paths beside a shortcut are few."""
    return finding.verdict is Verdict.MENDED or any(hint.kind is Kind.SHORTCUT for hint in finding.hints)
