"""CronJob schedules, in upstream's dialect: five fields, a descriptor such as @daily, or `@every DURATION`.

A time that daylight saving skips does not occur, and one that it repeats occurs twice.
"""

from __future__ import annotations

import functools
import re
from dataclasses import dataclass
from datetime import UTC, datetime, tzinfo
from typing import NamedTuple

from kubette.api.times import parse_duration

HORIZON = 6 * 366 * 86400  # a schedule with no time this near, such as February 30, has none
_DESCRIPTORS = {
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
    "@monthly": "0 0 1 * *",
    "@weekly": "0 0 * * 0",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@hourly": "0 * * * *",
}


class _Bounds(NamedTuple):
    low: int
    high: int
    names: tuple[str, ...] = ()


_BOUNDS = (
    _Bounds(0, 59),
    _Bounds(0, 23),
    _Bounds(1, 31),
    _Bounds(1, 12, ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")),
    _Bounds(0, 6, ("sun", "mon", "tue", "wed", "thu", "fri", "sat")),
)


class _Field(NamedTuple):
    values: frozenset[int]
    starred: bool


@dataclass(frozen=True)
class Interval:
    seconds: int

    def next_after(self, moment: float) -> float | None:
        return moment // 1 + self.seconds

    def latest(self, after: float, until: float) -> float | None:
        """The last time that is later than `after` and no later than `until`."""
        steps = (until - after // 1) // self.seconds
        return after // 1 + steps * self.seconds if steps > 0 else None


@dataclass(frozen=True)
class Calendar:
    fields: tuple[_Field, ...]
    zone: tzinfo

    def next_after(self, moment: float) -> float | None:
        minutes, hours = self.fields[0].values, self.fields[1].values
        when = (moment // 60 + 1) * 60
        while minutes and hours and when < moment + HORIZON:
            local = datetime.fromtimestamp(when, self.zone)
            if not self._has_day(local):
                # Short of midnight, since the day may have only 23 hours.
                when += max(22 - local.hour, 1) * 3600 - local.minute * 60
            elif local.hour not in hours:
                when += (60 - local.minute) * 60
            elif local.minute not in minutes:
                when += (min((minute for minute in minutes if minute > local.minute), default=60) - local.minute) * 60
            else:
                return when
        return None

    def latest(self, after: float, until: float) -> float | None:
        """The last time that is later than `after` and no later than `until`."""
        found = self.next_after(after)
        if found is None or found > until:
            return None
        # Bisect, as millions of times may have been missed. None lies between `high` and `until`.
        high, probe = until, found
        while high - found >= 60:
            later = self.next_after(probe)
            if later is not None and later <= until:
                found = later
            else:
                high = probe
            probe = (found + high) / 2
        return found

    def _has_day(self, local: datetime) -> bool:
        _, _, days, months, weekdays = self.fields
        either = (local.day in days.values, local.isoweekday() % 7 in weekdays.values)
        return local.month in months.values and (all(either) if days.starred or weekdays.starred else any(either))


Schedule = Interval | Calendar


def time_zone(name: str) -> tzinfo:
    """Raises ValueError. The cluster's local time is UTC."""
    if name in ("", "UTC", "Local"):
        return UTC
    import zoneinfo

    try:
        return zoneinfo.ZoneInfo(name)
    except (KeyError, ValueError, OSError):
        raise ValueError(f"unknown time zone {name}") from None


@functools.lru_cache(maxsize=1024)
def parse_schedule(text: str, zone_name: str = "") -> Schedule:
    """Raises ValueError, with upstream's message. A TZ= or CRON_TZ= prefix overrides `zone_name`."""
    if not text:
        raise ValueError("empty spec string")
    if text.startswith(("TZ=", "CRON_TZ=")):
        prefix, space, text = text.partition(" ")
        if not space:
            raise ValueError("invalid schedule format: a time zone with no schedule")
        zone_name, text = prefix.partition("=")[2], text.strip()
    try:
        zone = time_zone(zone_name)
    except ValueError as error:
        raise ValueError(f"provided bad location {zone_name}: {error}") from None
    if text.startswith("@every "):
        try:
            return Interval(max(int(parse_duration(text.removeprefix("@every "))), 1))
        except ValueError as error:
            raise ValueError(f"failed to parse duration {text}: {error}") from None
    if text.startswith("@") and text not in _DESCRIPTORS:
        raise ValueError(f"unrecognized descriptor: {text}")
    parts = _DESCRIPTORS.get(text, text).split()
    if len(parts) != len(_BOUNDS):
        raise ValueError(f"expected exactly 5 fields, found {len(parts)}: [{' '.join(parts)}]")
    return Calendar(tuple(map(_field, parts, _BOUNDS)), zone)


def _field(text: str, bounds: _Bounds) -> _Field:
    ranges = [_range(part, bounds) for part in text.split(",") if part]
    return _Field(frozenset().union(*(each.values for each in ranges)), any(each.starred for each in ranges))


def _range(text: str, bounds: _Bounds) -> _Field:
    span, *steps = text.split("/")
    ends = span.split("-")
    starred = ends[0] in ("*", "?")
    if starred:
        first, last = bounds.low, bounds.high
    else:
        first = _number(ends[0], bounds)
        if len(ends) > 2:
            raise ValueError(f"too many hyphens: {text}")
        last = _number(ends[1], bounds) if len(ends) == 2 else first
    if len(steps) > 1:
        raise ValueError(f"too many slashes: {text}")
    step = _integer(steps[0]) if steps else 1
    if steps and len(ends) == 1:
        last = bounds.high
    if first < bounds.low:
        raise ValueError(f"beginning of range ({first}) below minimum ({bounds.low}): {text}")
    if last > bounds.high:
        raise ValueError(f"end of range ({last}) above maximum ({bounds.high}): {text}")
    if first > last:
        raise ValueError(f"beginning of range ({first}) beyond end of range ({last}): {text}")
    if step == 0:
        raise ValueError(f"step of range should be a positive number: {text}")
    return _Field(frozenset(range(first, last + 1, step)), starred and step == 1)


def _number(text: str, bounds: _Bounds) -> int:
    return bounds.low + bounds.names.index(text.lower()) if text.lower() in bounds.names else _integer(text)


def _integer(text: str) -> int:
    if not re.fullmatch(r"[+-]?[0-9]{1,18}", text):
        problem = "value out of range" if re.fullmatch(r"[+-]?[0-9]+", text) else "invalid syntax"
        raise ValueError(f'failed to parse int from {text}: strconv.Atoi: parsing "{text}": {problem}')
    if int(text) < 0:
        raise ValueError(f"negative number ({int(text)}) not allowed: {text}")
    return int(text)
