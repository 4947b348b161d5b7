"""Tells a run that will never come to rest from one that is only busy, by counting and never by the wall clock."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable

from kubette.api.requests import Request
from kubette.cluster.faults.matching import target_of
from kubette.cluster.faults.spec import WRITES
from kubette.tasks import Clock, NotSettled
from kubette.testing.races.timeline import actor_of, call_text, is_built_in
from kubette.testing.simulation.programs import TEST

# Each limit holds between two moments of rest.
MAX_WRITES = 500  # by one controller under test, of one verb to one resource
MAX_CALLS = 5_000  # the same for reads and the test's own calls, and for a built-in component to one object
CALLS_PER_TEST_WRITE = 10  # each write of the test raises the limits by this
MAX_TURNS = 200_000
# A little time passes for a task that spins, since it may only be waiting for the clock to pass a deadline.
TURNS_PER_TICK, TICK_SECONDS = 2_000, 0.001
# While the test waits, the clock may jump this often. After a month, fewer jumps are enough to give up.
MAX_JUMPS, MAX_JUMPS_IN_LONG_WAIT, LONG_WAIT_SECONDS = 1_000_000, 20_000, 30 * 86_400


class LivelockDetector:
    def __init__(self, fail: Callable[[Exception], None], clock: Clock) -> None:
        self._fail, self._clock = fail, clock
        self._jumps, self._settled_at = 0, clock.now()
        self._calls: Counter[str] = Counter()
        self._allowance = self._turns = self._turns_since_call = 0

    def note_rest(self) -> None:
        self._calls.clear()
        self._turns = self._turns_since_call = 0

    def note_settled(self) -> None:
        self._jumps, self._settled_at = 0, self._clock.now()

    def note_jump(self) -> None:
        self._jumps += 1
        waited = self._clock.now() - self._settled_at
        if self._jumps > (MAX_JUMPS_IN_LONG_WAIT if waited > LONG_WAIT_SECONDS else MAX_JUMPS):
            self._fail(NotSettled(f"the test waits for something that never happens: {waited:.0f} s have passed"))

    def note_turn(self) -> None:
        self._turns += 1
        self._turns_since_call += 1
        if not self._turns_since_call % TURNS_PER_TICK:
            self._clock.jump_to(self._clock.now() + TICK_SECONDS)
        if self._turns == MAX_TURNS:
            self._give_up("a task spins without ever waiting")

    def note_call(self, request: Request) -> None:
        self._turns_since_call = 0
        actor, is_write = actor_of(request), request.verb in WRITES
        if actor == TEST and is_write:
            self._allowance += CALLS_PER_TEST_WRITE
        if is_built_in(request):
            what, limit = call_text(request), MAX_CALLS
        else:
            what, limit = f"{request.verb} {target_of(request)}", MAX_WRITES if is_write else MAX_CALLS
        self._calls[key := f"{actor}: {what}"] += 1
        if self._calls[key] > (MAX_CALLS if actor == TEST else limit + self._allowance):
            self._give_up("; ".join(f"{call} ({count} times)" for call, count in self._calls.most_common(3)))

    def _give_up(self, doing: str) -> None:
        self._fail(NotSettled(f"the cluster never comes to rest: {doing}"))
