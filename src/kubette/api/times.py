"""Timestamps as objects hold them (RFC 3339, UTC) and as logic holds them (seconds since the epoch), and durations.

A duration has Go's form, such as "1h30m". Its errors have Go's wording, which upstream passes on.
"""

import functools
import re
from datetime import UTC, datetime, timedelta
from fractions import Fraction

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_RFC3339 = re.compile(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d([.,]\d+)?(Z|[+-]\d\d:\d\d)", re.ASCII)
SECOND = 10**9
UNITS = {"ns": 1, "us": 10**3, "\u00b5s": 10**3, "\u03bcs": 10**3, "ms": 10**6, "s": SECOND}
UNITS |= {"m": 60 * SECOND, "h": 3600 * SECOND}
_TERM = re.compile(r"((?>[0-9]{1,30}(?:\.[0-9]{0,30})?|\.[0-9]{1,30}))(?![0-9])([^0-9.]*)")


@functools.lru_cache(maxsize=256)
def _whole_second(seconds: int) -> str:
    return (_EPOCH + timedelta(seconds=seconds)).isoformat()[:19] + "Z"


def timestamp(seconds: float) -> str:
    return _whole_second(int(seconds // 1))


def micro_timestamp(seconds: float) -> str:
    whole, micros = divmod(round(seconds * 1_000_000), 1_000_000)
    return f"{_whole_second(whole)[:-1]}.{micros:06}Z"


@functools.lru_cache(maxsize=4096)
def parse_time(text: str) -> float:
    """Raises ValueError if the text is not RFC 3339."""
    if not _RFC3339.fullmatch(text):
        raise ValueError(f'parsing time "{text}" as "2006-01-02T15:04:05Z07:00": cannot parse')
    return (datetime.fromisoformat(text) - _EPOCH).total_seconds()


def age(seconds: float) -> str:
    """A duration as kubectl's AGE column has it: two or three significant digits."""
    total = int(seconds)
    if total < -1:
        return "<invalid>"
    minutes, hours, days = total // 60, total // 3600, total // 86400
    if total < 120:
        return f"{max(total, 0)}s"
    if minutes < 180:
        return f"{minutes}m" + _remainder(total % 60, "s", minutes < 10)
    if hours < 48:
        return f"{hours}h" + _remainder(minutes % 60, "m", hours < 8)
    if days < 730:
        return f"{days}d" + _remainder(hours % 24, "h", days < 8)
    return f"{days // 365}y" + _remainder(days % 365, "d", days < 8 * 365)


def _remainder(amount: int, unit: str, shown: bool) -> str:
    return f"{amount}{unit}" if amount and shown else ""


def nanoseconds(text: str) -> int:
    """Raises ValueError."""
    terms = text[1:] if text.startswith(("+", "-")) else text
    if terms == "0":
        return 0
    total = position = 0
    while term := _TERM.match(terms, position):
        if (unit := term[2]) not in UNITS:
            problem = f'unknown unit "{unit}"' if unit else "missing unit"
            raise ValueError(f'time: {problem} in duration "{text}"')
        total, position = total + int(Fraction(term[1]) * UNITS[unit]), term.end()
    if not terms or position < len(terms) or total >= 1 << 63:
        raise ValueError(f'time: invalid duration "{text}"')
    return -total if text.startswith("-") else total


def parse_duration(text: str) -> float:
    """Seconds. Raises ValueError."""
    return nanoseconds(text) / SECOND
