"""Removes faults from a failing run, and then shortens its delays, for as long as it still fails in the same way."""

from __future__ import annotations

import traceback
from collections.abc import Sequence
from dataclasses import replace
from operator import attrgetter

from kubette.testing.races.fault_plan import SHORT_DELAYS, PlannedFault, Replay
from kubette.testing.races.run import Outcome, Scenario, run_once

# Effort is counted, not timed, so that every machine arrives at the same faults.
MAX_RUNS, MAX_TIMELINE_LINES = 200, 30_000
READABLE_LINES = 50


def shrink(scenario: Scenario, failed: Outcome) -> Outcome:
    best = _Shrinker(scenario, failed).run()
    replay = Replay(best.replay.seed, tuple(fault.id for fault in best.faults))
    slowest = max((fault.steps for fault in best.faults), default=0)
    if len(best.timeline) > READABLE_LINES:
        for longest in (steps for steps in SHORT_DELAYS if steps < slowest):
            outcome = run_once(scenario, replace(replay, longest=longest))
            if _failure_key(outcome) == _failure_key(best) and len(outcome.timeline) < len(best.timeline):
                return outcome
    return replace(best, replay=replay)


class _Shrinker:
    def __init__(self, scenario: Scenario, failed: Outcome) -> None:
        self._scenario, self._best = scenario, failed
        self._tried: set[frozenset[str]] = set()
        self._lines = 0

    def run(self) -> Outcome:
        # Most failures need no fault at all, or faults of few components and few effects.
        if not self._fails_with([]):
            for trait in (attrgetter("actor"), attrgetter("effect")):
                for value in dict.fromkeys(map(trait, self._best.faults)):
                    self._fails_with([fault for fault in self._best.faults if trait(fault) != value])
        size = max(len(self._best.faults) // 2, 1)
        while size:
            start, before = 0, len(self._best.faults)
            while start < len(faults := self._best.faults):
                if not self._fails_with([*faults[:start], *faults[start + size :]]):
                    start += size
            # Single faults get another pass for as long as one of them goes.
            size = min(size // 2, len(faults)) or (1 if len(faults) < before else 0)
        return self._best

    def _fails_with(self, faults: Sequence[PlannedFault]) -> bool:
        kept = frozenset(fault.id for fault in faults)
        is_spent = len(self._tried) >= MAX_RUNS or self._lines >= MAX_TIMELINE_LINES
        if is_spent or kept in self._tried or len(faults) == len(self._best.faults):
            return False
        self._tried.add(kept)
        outcome = run_once(self._scenario, Replay(self._best.replay.seed, tuple(kept)))
        self._lines += len(outcome.timeline)
        if _failure_key(outcome) != _failure_key(self._best) or len(outcome.faults) >= len(self._best.faults):
            return False
        self._best = outcome
        return True


def _failure_key(outcome: Outcome) -> object:
    """The exception's type and the line that raised it. Its message may well hold generated names."""
    if (failure := outcome.failure) is None:
        return None
    return type(failure), [(frame.f_code, line) for frame, line in traceback.walk_tb(failure.__traceback__)][-1:]
