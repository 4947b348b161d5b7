"""The string formats that a CRD's schema can ask for. CEL's format library shares some of them."""

import base64
import ipaddress
import re
from collections.abc import Callable, Mapping
from datetime import date
from typing import NamedTuple
from urllib.parse import parse_qs

from kubette.api.times import SECOND, UNITS, nanoseconds

_LOOSE_UNITS = UNITS | {"hr": UNITS["h"], "d": 86400 * SECOND, "w": 604800 * SECOND, "wk": 604800 * SECOND}
_UNIT_WORDS = {"nano": "ns", "micro": "us", "milli": "ms", "sec": "s", "min": "m", "hour": "h", "day": "d", "week": "w"}
_LOOSE_TERM = re.compile(r"(?<![0-9])([0-9]{1,19})\s*+([A-Za-z\u00b5]+)")
_CLOCK = re.compile(r"([01][0-9]|2[0-3]):[0-5][0-9]:[0-5][0-9](.[0-9]+)?(z|[+-][0-9]{2}:[0-9]{2})")
_SCHEME = re.compile(r"([A-Za-z][A-Za-z0-9+.-]*):")
_BAD_ESCAPE = re.compile(r"%(?![0-9A-Fa-f]{2})")
_HOST = re.compile(r"(\[[^\]]*\]|[^\s\[\]\\^`{|}]*?)(:[0-9]*)?")


def go_duration(text: str) -> int | None:
    """In nanoseconds, from text such as "1h30m"."""
    try:
        return nanoseconds(text)
    except ValueError:
        return None


def loose_duration(text: str) -> int | None:
    """A schema's duration may also read "3 days"."""
    if (exact := go_duration(text)) is not None:
        return exact
    amounts = []
    for amount, word in _LOOSE_TERM.findall(text):
        word = word.lower()
        unit = next((unit for prefix, unit in _UNIT_WORDS.items() if word.startswith(prefix)), word)
        if unit in _LOOSE_UNITS:
            amounts.append(int(amount) * _LOOSE_UNITS[unit])
    return sum(amounts) if amounts else None


class Url(NamedTuple):
    scheme: str
    user: str
    host: str  # with its port
    path: str
    query: str
    fragment: str

    def query_values(self) -> dict[str, list[str]]:
        """Go drops a pair that has a semicolon or a bad escape."""
        pairs = (pair for pair in self.query.split("&") if ";" not in pair and not _BAD_ESCAPE.search(pair))
        return parse_qs("&".join(pairs), keep_blank_values=True)


def parse_url(text: str) -> Url:
    """Raises ValueError where Go's parser fails."""
    if re.search(r"[\x00-\x1f\x7f]", text):
        raise ValueError("net/url: invalid control character in URL")
    rest, _, fragment = text.partition("#")
    rest, _, query = rest.partition("?")
    scheme = user = host = ""
    if found := _SCHEME.match(rest):
        scheme, rest = found[1].lower(), rest[found.end() :]
        if not rest.startswith("/"):
            return Url(scheme, "", "", "", query, fragment)
    elif ":" in rest.partition("/")[0]:
        raise ValueError("missing protocol scheme")
    if rest.startswith("//"):
        authority, slash, rest = rest[2:].partition("/")
        user, _, host = authority.rpartition("@")
        rest = slash + rest
        if not (parts := _HOST.fullmatch(host)) or (":" in host and host[0] != "[" and parts[2] is None):
            raise ValueError("invalid host or port")
    if _BAD_ESCAPE.search(user + host + rest):
        raise ValueError("invalid URL escape")
    return Url(scheme, user, host, rest, query, fragment)


def request_url(text: str) -> Url:
    """An absolute URL or an absolute path. Raises ValueError."""
    url = parse_url(text)
    if not url.scheme and not text.startswith("/"):
        raise ValueError("invalid URI for request" if text else "empty url")
    return url


def parses(parse: Callable[[str], object]) -> Callable[[str], bool]:
    def check(text: str) -> bool:
        try:
            parse(text)
        except ValueError:
            return False
        return True

    return check


def _like(pattern: str) -> Callable[[str], bool]:
    return lambda text: re.fullmatch(pattern, text, re.ASCII | re.IGNORECASE) is not None


def _is_date(text: str) -> bool:
    return _like(r"\d{4}-\d\d-\d\d")(text) and parses(date.fromisoformat)(text.replace("0000", "2000", 1))


def _is_date_time(text: str) -> bool:
    parts = text.lower().split("t")
    return len(parts) > 1 and _is_date(parts[0]) and _CLOCK.fullmatch(parts[1]) is not None


def _is_address(text: str) -> bool:
    """Leading zeros are tolerated, and zones are not."""
    return "%" not in text and parses(ipaddress.ip_address)(re.sub(r"\b0+(?=\d)", "", text))


def _is_cidr(text: str) -> bool:
    address, _, bits = text.partition("/")
    return _is_address(address) and _like(r"\d{1,9}")(bits) and int(bits) <= (128 if ":" in address else 32)


def _is_hostname(text: str) -> bool:
    if len(text.encode()) > 255 or any(len(label.encode()) > 63 for label in text.split(".")):
        return False
    letter = r"(?:[^\W_]|[$+<=>^`|~])"
    *labels, last = text.split(".")
    if not labels:
        return re.fullmatch(rf"{letter}-?{letter}*", last) is not None
    inner = all(re.fullmatch(rf"{letter}(?:(?:{letter}|-)*{letter})?", label) for label in labels)
    return inner and len(last) > 1 and last.isalpha()


def _is_email(text: str) -> bool:
    address = found[1] if (found := re.fullmatch(r"[^<>]*<([^<>]*)>\s*", text)) else text.strip()
    atoms = r'[^\s()<>\[\]:;@\\,".]++(?:\.[^\s()<>\[\]:;@\\,".]++)*+'
    return re.fullmatch(rf'(?:{atoms}|"[^"]+")@{atoms}', address) is not None


def _is_isbn(text: str, length: int) -> bool:
    digits = re.sub(r"[\s-]", "", text)
    if not re.fullmatch(r"[0-9]{9}[0-9X]" if length == 10 else "[0-9]{13}", digits):
        return False
    values = [10 if digit == "X" else int(digit) for digit in digits]
    if length == 10:
        return sum(place * value for place, value in enumerate(values, 1)) % 11 == 0
    return (sum(values[::2]) + 3 * sum(values[1::2])) % 10 == 0


def _is_card(text: str) -> bool:
    digits = re.sub(r"[^0-9]", "", text)
    issuers = r"4\d{12}(\d{3})?|5[1-5]\d{14}|6(011|5\d\d)\d{12}|3[47]\d{13}|3(0[0-5]|[68]\d)\d{11}"
    if not _like(rf"{issuers}|(2131|1800|35\d{{3}})\d{{11}}")(digits):
        return False
    return sum(sum(divmod(int(digit) * (1 + place % 2), 10)) for place, digit in enumerate(digits[::-1])) % 10 == 0


def _uuid(version: str, variant: str) -> Callable[[str], bool]:
    digit = "[0-9a-f]"
    return _like(f"{digit}{{8}}-?{digit}{{4}}-?{version}{digit}{{3}}-?{variant}{digit}{{3}}-?{digit}{{12}}")


def _is_base64(text: str) -> bool:
    return len(text) % 4 == 0 and _like("[a-z0-9+/]+={0,2}")(text) and parses(base64.b64decode)(text)


_OCTETS = r"(\2[0-9a-f]{2})"
_SHADE = r"\s*(0|[1-9]\d?|1\d\d|2[0-4]\d|25[0-5])\s*"
# By name without dashes. A format that is not here is not checked.
FORMATS: Mapping[str, Callable[[str], bool]] = {
    "bsonobjectid": _like("[0-9a-f]{24}"),
    "uri": parses(request_url),
    "email": _is_email,
    "hostname": _is_hostname,
    "ipv4": lambda text: "." in text and _is_address(text),
    "ipv6": lambda text: ":" in text and _is_address(text),
    "cidr": _is_cidr,
    "mac": _like(
        rf"([0-9a-f]{{2}})(?=([:-]))({_OCTETS}{{5}}|{_OCTETS}{{7}}|{_OCTETS}{{19}})"
        r"|[0-9a-f]{4}((\.[0-9a-f]{4}){2,3}|(\.[0-9a-f]{4}){9})"
    ),
    "uuid": _uuid("[0-9a-f]", "[0-9a-f]"),
    "uuid3": _uuid("3", "[0-9a-f]"),
    "uuid4": _uuid("4", "[89ab]"),
    "uuid5": _uuid("5", "[89ab]"),
    "isbn": lambda text: _is_isbn(text, 10) or _is_isbn(text, 13),
    "isbn10": lambda text: _is_isbn(text, 10),
    "isbn13": lambda text: _is_isbn(text, 13),
    "creditcard": _is_card,
    "ssn": _like(r"\d{3}[- ]\d\d[- ]\d{4}"),
    "hexcolor": _like("#?([0-9a-f]{3}|[0-9a-f]{6})"),
    "rgbcolor": _like(rf"(?-i:rgb)\({_SHADE},{_SHADE},{_SHADE}\)"),
    "byte": _is_base64,
    "date": _is_date,
    "duration": lambda text: loose_duration(text) is not None,
    "datetime": _is_date_time,
}
