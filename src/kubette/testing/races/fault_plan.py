"""Decides which fault each call and delivery gets.

The answer is a hash of the seed, the caller, the kind of call and its count, not the next number of one random stream.
So a run can be repeated with only some of its faults, and those still hit the same calls.
"""

from __future__ import annotations

import hashlib
import re
from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass, replace
from random import Random
from typing import Literal, TypeVar

T = TypeVar("T")
KINDS = ("delay", "crash", "expire", "error", "restart")
DEFAULT_KINDS = ("delay", "crash", "expire")
Effect = Literal["delay", "late reply", "stale", "crash", "expire", "coalesce", "refuse", "lose reply", "restart"]
UNTIL_QUIET = 1 << 30  # a delay, in steps, that ends only when nothing else can happen
# Each seed picks one rate of each kind, so that some runs have few faults and others many.
_RATES = {
    "delay": (0.05, 0.2, 0.5, 0.9),
    "crash": (0, 0.15, 0.4),
    "expire": (0, 0.05, 0.25),
    "error": (0, 0.03, 0.12),
    "restart": (0, 0.005, 0.02, 0.1),
}
_SLOW_SHARES = (0, 0.1, 0.3)  # of the kinds of call that are late nearly every time
_SLOW_RATE, _TEST_RATE = 0.8, 0.5
# How many faults of each kind may follow one write of the test. Without a limit the cluster would never settle.
_LIMITS = {"crash": 3, "expire": 4, "error": 6, "restart": 1}
SHORT_DELAYS = (1, 2, 3, 5, 8, 16, 40)
_STEPS = (*SHORT_DELAYS, UNTIL_QUIET, UNTIL_QUIET, UNTIL_QUIET)
_RETRIES = (0, 0, 2, 8)


@dataclass(frozen=True)
class PlannedFault:
    id: str
    effect: Effect
    steps: int = 0  # how long it lasts
    retries: int = 0  # how many retries may overtake the delay
    status: int = 0
    actor: str = ""


@dataclass(frozen=True)
class Replay:
    """All that decides a run. As text, it is what replays one: "7", or "7:15f76b,a28122/3" once shrunk."""

    seed: int
    only: tuple[str, ...] | None = None  # the ids of the faults to inject, if not all
    longest: int | None = None  # in steps, for any delay

    def __str__(self) -> str:
        only = "" if self.only is None else f":{','.join(self.only)}"
        return f"{self.seed}{only}{f'/{self.longest}' if self.longest else ''}"

    @staticmethod
    def parse(text: str) -> Replay | None:
        if not (match := re.fullmatch(r"(-?[0-9]{1,99})(?::([0-9a-f,]*)(?:/([1-9][0-9]?))?)?", text)):
            return None
        seed, only, longest = match.groups()
        return Replay(int(seed), None if only is None else tuple(only.split(",")), int(longest) if longest else None)


class _Draws:
    def __init__(self, text: str) -> None:
        digest = hashlib.blake2b(text.encode(), digest_size=32).digest()
        self.id, self._rest = digest[:3].hex(), int.from_bytes(digest[3:])

    def below(self, count: int) -> int:
        self._rest, number = divmod(self._rest, count)
        return number

    def hits(self, rate: float) -> bool:
        return self.below(1000) < rate * 1000

    def pick(self, *choices: T) -> T:
        return choices[self.below(len(choices))]


class FaultPlan:
    def __init__(self, replay: Replay, kinds: Collection[str]) -> None:
        random = Random(replay.seed)
        self._seed, self._longest = replay.seed, replay.longest
        self._only = None if replay.only is None else frozenset(replay.only)
        self._rates = {kind: random.choice(rates) for kind, rates in _RATES.items()}
        self._rates |= {kind: 0 for kind in KINDS if kind not in kinds}
        self._slow_share = random.choice(_SLOW_SHARES)
        self._seen: Counter[str] = Counter()
        self._left = dict(_LIMITS)
        self.injected: list[PlannedFault] = []

    def draw(
        self, actor: str, call: str, possible: Collection[str], *, is_write: bool = False, is_test: bool = False
    ) -> PlannedFault | None:
        """`call` names the kind of call, and `possible` the kinds of fault that can hit it, besides a delay."""
        self._seen[what := f"{actor} {call}"] += 1
        draws = _Draws(f"{self._seed} {what} {self._seen[what]}")
        if is_test and is_write:
            self._left = dict(_LIMITS)
        if self._only is not None and draws.id not in self._only:
            return None
        kind = next((kind for kind in _LIMITS if draws.hits(self._rates[kind]) and kind in possible), None)
        if kind is None:
            fault = self._delay(draws, what, possible, is_test=is_test)
        elif self._left[kind]:
            self._left[kind] -= 1
            fault = _other_fault(draws, kind, is_write=is_write)
        else:
            return None
        if fault and self._longest and fault.steps > self._longest:
            fault = replace(fault, steps=self._longest, retries=0)
        if fault:
            self.injected.append(replace(fault, actor=actor))
        return fault

    def _delay(self, draws: _Draws, what: str, possible: Collection[str], *, is_test: bool) -> PlannedFault | None:
        if not (rate := self._rates["delay"]):
            return None
        is_slow = self._slow_share and _Draws(f"{self._seed} {what}").hits(self._slow_share)
        if not draws.hits(_TEST_RATE if is_test else _SLOW_RATE if is_slow else rate):
            return None
        if "stale" in possible and draws.hits(0.5):
            return PlannedFault(draws.id, "stale")
        return _late(draws, "late reply" if "late reply" in possible and draws.hits(0.4) else "delay")


def _late(draws: _Draws, effect: Effect) -> PlannedFault:
    steps = draws.pick(*_STEPS)
    if steps < UNTIL_QUIET:
        return PlannedFault(draws.id, effect, steps)
    return PlannedFault(draws.id, effect, steps + draws.below(100), draws.pick(*_RETRIES))


def _other_fault(draws: _Draws, kind: str, *, is_write: bool) -> PlannedFault:
    if kind == "expire":
        return _late(draws, "expire" if draws.hits(0.5) else "coalesce")
    if kind != "error":
        effect: Effect = "crash" if kind == "crash" else "restart"
        return _late(draws, effect) if draws.hits(0.6) else PlannedFault(draws.id, effect)  # how long it stays down
    if is_write and draws.hits(0.4):
        return PlannedFault(draws.id, "lose reply")
    return PlannedFault(draws.id, "refuse", status=draws.pick(409, 429, 500) if is_write else draws.pick(429, 500))
