"""Removes faults from a failing run for as long as it still fails in the same way."""

from __future__ import annotations

from kubette.testing.races.trial import Experiment, Outcome, run_trial

MAX_TRIALS = 200


def shrink(experiment: Experiment, failed: Outcome) -> Outcome:
    best, trials = failed, 0
    size = len(best.strikes)  # all at once first, since a test that fails anyway needs none
    while size and best.strikes:
        start, before = 0, len(best.strikes)
        while start < len(best.strikes) and (trials := trials + 1) <= MAX_TRIALS:
            kept = {strike.id for strike in (*best.strikes[:start], *best.strikes[start + size :])}
            outcome = run_trial(experiment, failed.seed, kept)
            if type(outcome.failure) is type(failed.failure) and len(outcome.strikes) < len(best.strikes):
                best = outcome
            else:
                start += size
        # Single faults get another pass for as long as one of them goes.
        size = min(size // 2, len(best.strikes)) or int(len(best.strikes) < before)
    return best
