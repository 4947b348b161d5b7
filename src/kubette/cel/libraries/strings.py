"""Strings: searching, regular expressions, editing and `format`."""

import itertools
import math
import re
import string
from typing import Any

from kubette.api.errors import quote
from kubette.cel import regex
from kubette.cel.functions import MAX_RESULT_SIZE, define, defines, first, regex_cost, scan, scan_second, scan_twice
from kubette.cel.libraries.operators import double_text
from kubette.cel.libraries.times import duration_text, timestamp_text
from kubette.cel.values import CostExceeded, Duration, EvalError, Timestamp, TypeValue, type_name

_LOWER = str.maketrans(string.ascii_uppercase, string.ascii_lowercase)
_UPPER = str.maketrans(string.ascii_lowercase, string.ascii_uppercase)
_QUOTED = str.maketrans({raw: f"\\{letter}" for raw, letter in zip('\a\b\f\n\r\t\v\\"', 'abfnrtv\\"', strict=True)})
_SUPERSCRIPTS = str.maketrans("-0123456789", "⁻⁰¹²³⁴⁵⁶⁷⁸⁹", "+")
_CLAUSE = re.compile(r"%(?:\.([0-9]{1,3}))?(.?)", re.DOTALL)
# The types that each verb of `format` takes. %s takes any that it can print.
VERB_TYPES = {
    **dict.fromkeys("do", ("int", "uint")),
    **dict.fromkeys("fe", ("double", "string")),
    **dict.fromkeys("xX", ("int", "uint", "string", "bytes")),
    "b": ("int", "uint", "bool"),
}

define("string .contains(string) bool", str.__contains__, lambda text, part: scan(text) * scan(part))
define("string .startsWith(string) bool", str.startswith, scan_second)
define("string .endsWith(string) bool", str.endswith, scan_second)
define("string .lowerAscii() string", lambda text: text.translate(_LOWER), scan, first)
define("string .upperAscii() string", lambda text: text.translate(_UPPER), scan, first)
define("string .trim() string", str.strip, scan, first)
define("strings.quote(string) string", lambda text: f'"{text.translate(_QUOTED)}"', scan, lambda size: 2 * size + 2)


def _compiled(pattern: str) -> regex.Pattern:
    try:
        return regex.compiled(pattern)
    except ValueError as error:
        raise EvalError(str(error)) from None


@defines("string .matches(string) bool", "matches(string, string) bool", cost=regex_cost)
def _matches(text: str, pattern: str) -> bool:
    return _compiled(pattern).search(text)


@defines(
    "string .findAll(string) list<string>", "string .findAll(string, int) list<string>", cost=regex_cost, size=first
)
def _find_all(text: str, pattern: str, limit: int = -1) -> list[str]:
    found: list[str] = []
    end = -1
    for start, stop in itertools.takewhile(lambda _: len(found) != limit, _compiled(pattern).spans(text)):
        if stop > end:  # an empty match may not touch the one before it
            found.append(text[start:stop])
        end = stop
    return found


@defines("string .find(string) string", cost=regex_cost, size=first)
def _find(text: str, pattern: str) -> str:
    return "".join(_find_all(text, pattern, 1))


def _inside(text: str, index: int) -> int:
    if not 0 <= index <= len(text):
        raise EvalError(f"index out of range: {index}")
    return index


@defines("string .charAt(int) string")
def _character(text: str, index: int) -> str:
    return text[_inside(text, index) : index + 1]


@defines("string .indexOf(string) int", "string .indexOf(string, int) int", cost=scan)
def _index(text: str, part: str, start: int = 0) -> int:
    return start if not part else text.find(part, _inside(text, min(start, len(text))))


@defines("string .lastIndexOf(string) int", "string .lastIndexOf(string, int) int", cost=scan)
def _last_index(text: str, part: str, start: int | None = None) -> int:
    if start is None:
        return text.rfind(part)
    if not part or start >= len(text):
        return -1 if part else start
    return text.rfind(part, 0, _inside(text, start) + len(part))


@defines("string .substring(int) string", "string .substring(int, int) string", cost=scan, size=first)
def _substring(text: str, start: int, end: int | None = None) -> str:
    if end is not None and start > end:
        raise EvalError(f"invalid substring range. start: {start}, end: {end}")
    return text[_inside(text, start) : None if end is None else _inside(text, end)]


@defines("string .replace(string, string) string", "string .replace(string, string, int) string", cost=scan_twice)
def _replace(text: str, old: str, new: str, limit: int = -1) -> str:
    if len(new) * (text.count(old) if limit < 0 else min(limit, text.count(old))) > MAX_RESULT_SIZE:
        raise CostExceeded
    return text.replace(old, new, limit)


@defines("string .split(string) list<string>", "string .split(string, int) list<string>", cost=scan_twice, size=first)
def _split(text: str, separator: str, limit: int = -1) -> list[str]:
    if limit == 0:
        return []
    if separator:
        return text.split(separator, limit - 1 if limit > 0 else -1)
    return [*text[: limit - 1], text[limit - 1 :]] if 0 < limit < len(text) else list(text)


@defines("list<string> .join() string", "list<string> .join(string) string", cost=first)
def _join(parts: list[str], separator: str = "") -> str:
    if sum(map(len, parts)) + len(separator) * len(parts) > MAX_RESULT_SIZE:
        raise CostExceeded
    return separator.join(parts)


def format_verbs(template: str) -> list[str]:
    return [clause[2] for clause in _CLAUSE.finditer(template) if clause[0] != "%%"]


@defines("string .format(list<dyn>) string", cost=scan)
def _format(template: str, arguments: list[Any]) -> str:
    used = size = 0

    def filled(clause: re.Match[str]) -> str:
        nonlocal used, size
        if clause[0] == "%%":
            return "%"
        if used == len(arguments):
            raise EvalError(f"index {used} out of range")
        text = _formatted(clause[2], int(clause[1] or 6), arguments[used])
        used, size = used + 1, size + len(text)
        if size > MAX_RESULT_SIZE:
            raise CostExceeded
        return text

    return _CLAUSE.sub(filled, template)


def _formatted(verb: str, precision: int, value: Any) -> str:
    if verb == "s":
        return _printed(value)
    if type_name(type(value)) not in VERB_TYPES.get(verb, ()):
        raise EvalError(f"error during formatting: %{verb} cannot be used on {type_name(type(value))}")
    if verb in "fe":
        if type(value) is str and value not in ("NaN", "Infinity", "-Infinity"):
            raise EvalError(f"error during formatting: %{verb} can only be used on doubles")
        if not math.isfinite(number := float(value)):
            return "NaN" if math.isnan(number) else "∞" if number > 0 else "-∞"
        if verb == "f":
            return f"{number:,.{precision}f}"
        mantissa, _, exponent = f"{number:e}".partition("e")
        return f"{mantissa}\u00d710{exponent.translate(_SUPERSCRIPTS)}"
    if isinstance(value, int):
        return format(int(value), verb)
    digits: str = (value.encode() if type(value) is str else value).hex()
    return digits.upper() if verb == "X" else digits


def _printed(value: Any, *, nested: bool = False) -> str:
    """Inside a list or map, a value is written as its literal."""
    match value:
        case bool() | None:
            return "null" if value is None else str(value).lower()
        case int():
            return str(int(value))
        case float():
            return f"{value:.6f}" if nested and math.isfinite(value) else double_text(value)
        case str():
            return quote(value) if nested else value
        case bytes():
            return f"b{quote(value.decode(errors='replace'))}" if nested else value.decode(errors="replace")
        case Duration():
            return f'duration("{duration_text(value)}")' if nested else duration_text(value)
        case Timestamp():
            return f'timestamp("{timestamp_text(value)}")' if nested else timestamp_text(value)
        case TypeValue():
            return value.name
        case list():
            return f"[{', '.join(_printed(item, nested=True) for item in value)}]"
        case dict():
            pairs = sorted((_printed(key, nested=True), _printed(item, nested=True)) for key, item in value.items())
            return f"{{{', '.join(map(':'.join, pairs))}}}"
    raise EvalError(f"error during formatting: %s cannot be used on {type_name(type(value))}")
