"""Removes faults from a failing run, and then shortens its delays, for as long as it still fails in the same way."""

from __future__ import annotations

import traceback
from collections.abc import Sequence
from dataclasses import replace
from operator import attrgetter

from kubette.testing.races.fault_plan import SHORT_DELAYS, Fate, Strike
from kubette.testing.races.trial import Experiment, Outcome, run_trial

# Effort is counted, not timed, so that every machine arrives at the same faults.
MAX_TRIALS, MAX_TIMELINE_LINES = 200, 30_000
READABLE_LINES = 50


def shrink(experiment: Experiment, failed: Outcome) -> Outcome:
    best = _Shrinker(experiment, failed).run()
    fate = Fate(best.fate.seed, tuple(strike.id for strike in best.strikes))
    slowest = max((strike.steps for strike in best.strikes), default=0)
    if len(best.timeline) > READABLE_LINES:
        for longest in (steps for steps in SHORT_DELAYS if steps < slowest):
            outcome = run_trial(experiment, replace(fate, longest=longest))
            if _symptom(outcome) == _symptom(best) and len(outcome.timeline) < len(best.timeline):
                return outcome
    return replace(best, fate=fate)


class _Shrinker:
    def __init__(self, experiment: Experiment, failed: Outcome) -> None:
        self._experiment, self._best = experiment, failed
        self._tried: set[frozenset[str]] = set()
        self._lines = 0

    def run(self) -> Outcome:
        # Most failures need no fault at all, or faults of few components and few effects.
        if not self._fails_with([]):
            for trait in (attrgetter("actor"), attrgetter("effect")):
                for value in dict.fromkeys(map(trait, self._best.strikes)):
                    self._fails_with([strike for strike in self._best.strikes if trait(strike) != value])
        size = max(len(self._best.strikes) // 2, 1)
        while size:
            start, before = 0, len(self._best.strikes)
            while start < len(strikes := self._best.strikes):
                if not self._fails_with([*strikes[:start], *strikes[start + size :]]):
                    start += size
            # Single faults get another pass for as long as one of them goes.
            size = min(size // 2, len(strikes)) or int(len(strikes) < before)
        return self._best

    def _fails_with(self, strikes: Sequence[Strike]) -> bool:
        kept = frozenset(strike.id for strike in strikes)
        is_spent = len(self._tried) >= MAX_TRIALS or self._lines >= MAX_TIMELINE_LINES
        if is_spent or kept in self._tried or len(strikes) == len(self._best.strikes):
            return False
        self._tried.add(kept)
        outcome = run_trial(self._experiment, Fate(self._best.fate.seed, tuple(kept)))
        self._lines += len(outcome.timeline)
        if _symptom(outcome) != _symptom(self._best) or len(outcome.strikes) >= len(self._best.strikes):
            return False
        self._best = outcome
        return True


def _symptom(outcome: Outcome) -> object:
    """The exception's type and the line that raised it. Its message may well hold generated names."""
    if (failure := outcome.failure) is None:
        return None
    return type(failure), [(frame.f_code, line) for frame, line in traceback.walk_tb(failure.__traceback__)][-1:]
