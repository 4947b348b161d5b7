"""Durations in Go's form, such as "1h30m". Errors have Go's wording, which upstream passes on."""

import re
from fractions import Fraction

SECOND = 10**9
UNITS = {"ns": 1, "us": 10**3, "\u00b5s": 10**3, "\u03bcs": 10**3, "ms": 10**6, "s": SECOND}
UNITS |= {"m": 60 * SECOND, "h": 3600 * SECOND}
_TERM = re.compile(r"((?>[0-9]{1,30}(?:\.[0-9]{0,30})?|\.[0-9]{1,30}))(?![0-9])([^0-9.]*)")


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
