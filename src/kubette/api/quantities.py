"""Resource quantities such as "500m" and "1.5Gi", exactly: an amount is an integer count of billionths."""

import functools
import re
from typing import Literal, NamedTuple

Format = Literal["decimal", "binary", "exponent"]
NANO = 10**9
MAX_LENGTH, MAX_EXPONENT = 256, 1000
_MAX_BINARY = (2**63 - 1) * NANO
_DECIMAL = {"n": -9, "u": -6, "m": -3, "": 0, "k": 3, "M": 6, "G": 9, "T": 12, "P": 15, "E": 18}
_BINARY = {"Ki": 10, "Mi": 20, "Gi": 30, "Ti": 40, "Pi": 50, "Ei": 60}
_DECIMAL_SUFFIXES = {power: suffix for suffix, power in _DECIMAL.items()}
_SYNTAX = re.compile(r"([+-]?)([0-9]*)(?:\.([0-9]*))?([eEinumkKMGTP]*[-+]?[0-9]*)")


class Quantity(NamedTuple):
    nanos: int
    format: Format
    text: str  # the canonical spelling


@functools.lru_cache(maxsize=1 << 14)
def parse(text: str) -> Quantity:
    """Raises ValueError, with upstream's message, if the text is no quantity."""
    match = _SYNTAX.fullmatch(text) if 0 < len(text) <= MAX_LENGTH else None
    if not match:
        raise ValueError("quantities must match the regular expression '^([+-]?[0-9.]+)([eEinumkKMGTP]*[-+]?[0-9]*)$'")
    sign, whole, fraction, suffix = match[1], match[2].lstrip("0") or "0", match[3] or "", match[4]
    digits = whole + fraction
    form: Format
    if suffix in _BINARY:
        bits = _BINARY[suffix]
        nanos = min(_scaled(int(digits) << bits, 9 - len(fraction)), _MAX_BINARY)
        form = "decimal" if 0 < nanos < NANO else "binary"
        as_written = not fraction and len(whole) + bits * 3 // 10 <= 14 and int(whole) % 8 != 0
    else:
        form, exponent = ("decimal", _DECIMAL[suffix]) if suffix in _DECIMAL else ("exponent", _exponent(suffix))
        scale = exponent - len(fraction)
        nanos = _scaled(int(digits), scale + 9)
        plain_digits = len(digits) <= 18 and digits[0] != "0" and not digits.endswith("000")
        as_written = plain_digits and scale >= -9 and scale % 3 == 0
    if sign == "-":
        nanos = -nanos
    # Upstream keeps the spelling of anything that looks canonical at a glance, such as "+2" and "1.500".
    return Quantity(nanos, form, text if as_written else render(nanos, form))


def _exponent(suffix: str) -> int:
    if not re.fullmatch(r"[eE][-+]?[0-9]+", suffix) or abs(int(suffix[1:])) > MAX_EXPONENT:
        raise ValueError("unable to parse quantity's suffix")
    return int(suffix[1:])


def _scaled(amount: int, power: int) -> int:
    """amount * 10**power, rounded up."""
    factor: int = 10 ** abs(power)
    return amount * factor if power >= 0 else -(-amount // factor)


def render(nanos: int, form: Format = "decimal") -> str:
    if nanos == 0:
        return "0"
    if form == "binary" and abs(nanos) >= 1024 * NANO and nanos % NANO == 0:
        amount, suffix = nanos // NANO, ""
        for larger in _BINARY:
            if amount % 1024:
                break
            amount, suffix = amount // 1024, larger
        return f"{amount}{suffix}"
    amount, power = nanos, -9
    while amount % 1000 == 0:
        amount, power = amount // 1000, power + 3
    if form == "exponent":
        return f"{amount}e{power}" if power else str(amount)
    return f"{amount}{_DECIMAL_SUFFIXES.get(power, '')}"


def _away_from_zero(nanos: int, unit: int) -> int:
    return -(-nanos // unit) if nanos > 0 else nanos // unit


def nanos(text: str) -> int:
    """The exact amount, for comparisons."""
    return parse(text).nanos


@functools.lru_cache(maxsize=1 << 14)
def value(text: str) -> int:
    """In whole units, rounded up."""
    return _away_from_zero(parse(text).nanos, NANO)


@functools.lru_cache(maxsize=1 << 14)
def millis(text: str) -> int:
    """In thousandths, rounded up."""
    return _away_from_zero(parse(text).nanos, 10**6)


def rounded_to_millis(text: str) -> str:
    quantity = parse(text)
    return render(millis(text) * 10**6, quantity.format) if quantity.nanos % 10**6 else quantity.text


def add(left: str, right: str, *, sign: int = 1) -> str:
    """The sum (or difference), in the format of the first operand that is not zero."""
    first, second = parse(left), parse(right)
    return render(first.nanos + sign * second.nanos, first.format if first.nanos else second.format)
