"""Limits how many local calls run in one turn of the loop.

A local call need not suspend, and a request from the network waits two or three turns for its answer. So when the
controllers create thousands of pods, the length of a turn is everybody's latency. Calls past the limit wait for a later
turn. They are counted and not timed, so that a run can be replayed.

Short turns cost about a sixth of the throughput, so the limit is low only while clients are making requests.
"""

from __future__ import annotations

import asyncio
from collections import deque
from collections.abc import Hashable
from contextvars import Context

CALLS_PER_TURN, CALLS_PER_SHORT_TURN = 128, 16
SHORT_TURNS = 64  # after each request of a client


class Pacer:
    """Flows take turns, so that a lease's renewal does not wait behind a burst of pods."""

    def __init__(self) -> None:
        self._calls = 0  # in this turn
        self._short_turns = 0
        self._waiting: dict[Hashable, deque[asyncio.Future[None]]] = {}  # the next flow to be served comes first

    def note_client(self) -> None:
        self._short_turns = SHORT_TURNS

    @property
    def _has_room(self) -> bool:
        return self._calls < (CALLS_PER_SHORT_TURN if self._short_turns else CALLS_PER_TURN)

    def wait_for_turn(self, flow: Hashable) -> asyncio.Future[None] | None:
        """None if the call may go ahead now."""
        if not self._calls:  # in a context of its own, since it serves all callers
            asyncio.get_running_loop().call_soon(self._next_turn, context=Context())
        if self._has_room:
            self._calls += 1
            return None
        turn = asyncio.get_running_loop().create_future()
        self._waiting.setdefault(flow, deque()).append(turn)
        return turn

    def _next_turn(self) -> None:
        self._calls, self._short_turns = 0, max(self._short_turns - 1, 0)
        while self._has_room and self._waiting:
            turns = self._waiting.pop(flow := next(iter(self._waiting)))
            if not (turn := turns.popleft()).cancelled():
                turn.set_result(None)
                self._calls += 1
            if turns:
                self._waiting[flow] = turns
        if self._calls:
            asyncio.get_running_loop().call_soon(self._next_turn)
