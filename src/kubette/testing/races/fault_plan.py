"""What befalls each call and delivery: a pure function of the seed and of which one it is.

So a run can be repeated with only some of its faults, and those still strike the same calls.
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
# Each seed picks one rate of each kind, so that some runs are calm and some stormy.
_RATES = {
    "delay": (0.05, 0.2, 0.5, 0.9),
    "crash": (0, 0.15, 0.4),
    "expire": (0, 0.05, 0.25),
    "error": (0, 0.03, 0.12),
    "restart": (0, 0.005, 0.02, 0.1),
}
_SLOW_SHARES = (0, 0.1, 0.3)  # of the kinds of call that are late nearly every time
_SLOW_RATE, _TEST_RATE = 0.8, 0.5
# For each write of the test. Faults must end, for the cluster to come to rest.
_BUDGETS = {"crash": 3, "expire": 4, "error": 6, "restart": 1}
SHORT_DELAYS = (1, 2, 3, 5, 8, 16, 40)
_STEPS = (*SHORT_DELAYS, UNTIL_QUIET, UNTIL_QUIET, UNTIL_QUIET)
_PATIENCE = (0, 0, 2, 8)


@dataclass(frozen=True)
class Strike:
    id: str
    effect: Effect
    steps: int = 0  # how long it lasts
    patience: int = 0  # how many retries may overtake the delay
    status: int = 0
    actor: str = ""


@dataclass(frozen=True)
class Fate:
    """All that decides a run. As text, it is what replays one: "7", or "7:15f76b,a28122/3" once shrunk."""

    seed: int
    only: tuple[str, ...] | None = None  # the ids of the faults that strike, if not all do
    longest: int | None = None  # in steps, for any delay

    def __str__(self) -> str:
        only = "" if self.only is None else f":{','.join(self.only)}"
        return f"{self.seed}{only}{f'/{self.longest}' if self.longest else ''}"

    @staticmethod
    def parse(text: str) -> Fate | None:
        if not (match := re.fullmatch(r"(-?[0-9]{1,99})(?::([0-9a-f,]*)(?:/([1-9][0-9]?))?)?", text)):
            return None
        seed, only, longest = match.groups()
        return Fate(int(seed), None if only is None else tuple(only.split(",")), int(longest) if longest else None)


class _Dice:
    def __init__(self, text: str) -> None:
        digest = hashlib.blake2b(text.encode(), digest_size=32).digest()
        self.id, self._rest = digest[:3].hex(), int.from_bytes(digest[3:])

    def below(self, count: int) -> int:
        self._rest, number = divmod(self._rest, count)
        return number

    def chance(self, rate: float) -> bool:
        return self.below(1000) < rate * 1000

    def pick(self, *choices: T) -> T:
        return choices[self.below(len(choices))]


class Chance:
    def __init__(self, fate: Fate, kinds: Collection[str]) -> None:
        random = Random(fate.seed)
        self._seed, self._longest = fate.seed, fate.longest
        self._only = None if fate.only is None else frozenset(fate.only)
        self._rates = {kind: random.choice(rates) * (kind in kinds) for kind, rates in _RATES.items()}
        self._slow_share = random.choice(_SLOW_SHARES)
        self._seen: Counter[str] = Counter()
        self._left = dict(_BUDGETS)
        self.struck: list[Strike] = []

    def draw(
        self, actor: str, call: str, possible: Collection[str], *, is_write: bool = False, is_test: bool = False
    ) -> Strike | None:
        """`call` names the kind of call, and `possible` the kinds of fault that can befall it, besides a delay."""
        self._seen[what := f"{actor} {call}"] += 1
        dice = _Dice(f"{self._seed} {what} {self._seen[what]}")
        if is_test and is_write:
            self._left = dict(_BUDGETS)
        if self._only is not None and dice.id not in self._only:
            return None
        kind = next((kind for kind in _BUDGETS if dice.chance(self._rates[kind]) and kind in possible), None)
        if kind is None:
            strike = self._delay(dice, what, possible, is_test=is_test)
        elif self._left[kind]:
            self._left[kind] -= 1
            strike = _fault(dice, kind, is_write=is_write)
        else:
            return None
        if strike and self._longest and strike.steps > self._longest:
            strike = replace(strike, steps=self._longest, patience=0)
        if strike:
            self.struck.append(replace(strike, actor=actor))
        return strike

    def _delay(self, dice: _Dice, what: str, possible: Collection[str], *, is_test: bool) -> Strike | None:
        if not (rate := self._rates["delay"]):
            return None
        is_slow = self._slow_share and _Dice(f"{self._seed} {what}").chance(self._slow_share)
        if not dice.chance(_TEST_RATE if is_test else _SLOW_RATE if is_slow else rate):
            return None
        if "stale" in possible and dice.chance(0.5):
            return Strike(dice.id, "stale")
        return _late(dice, "late reply" if "late reply" in possible and dice.chance(0.4) else "delay")


def _late(dice: _Dice, effect: Effect) -> Strike:
    steps = dice.pick(*_STEPS)
    if steps < UNTIL_QUIET:
        return Strike(dice.id, effect, steps)
    return Strike(dice.id, effect, steps + dice.below(100), dice.pick(*_PATIENCE))


def _fault(dice: _Dice, kind: str, *, is_write: bool) -> Strike:
    if kind == "expire":
        return _late(dice, "expire" if dice.chance(0.5) else "coalesce")
    if kind != "error":
        effect: Effect = "crash" if kind == "crash" else "restart"
        return _late(dice, effect) if dice.chance(0.6) else Strike(dice.id, effect)  # how long it stays down
    if is_write and dice.chance(0.4):
        return Strike(dice.id, "lose reply")
    return Strike(dice.id, "refuse", status=dice.pick(409, 429, 500) if is_write else dice.pick(429, 500))
