"""The two libraries of comparable values: quantities and semantic versions."""

import operator
import re
from dataclasses import dataclass, field

from kubette.api import quantities
from kubette.api.quantities import NANO
from kubette.cel.functions import define, defines, scan
from kubette.cel.libraries.network import succeeds
from kubette.cel.values import MAX_INT, EvalError

_NUMBER = "0|[1-9][0-9]{0,18}"
_NAME = rf"(?:{_NUMBER}|[0-9]*+[A-Za-z-][0-9A-Za-z-]*+)"
_SEMVER = re.compile(
    rf"({_NUMBER})\.({_NUMBER})\.({_NUMBER})(?:-({_NAME}(?:\.{_NAME})*))?(?:\+[0-9A-Za-z-]+(?:\.[0-9A-Za-z-]+)*)?"
)


@dataclass(frozen=True, order=True)
class Quantity:
    cel_type = "kubernetes.Quantity"
    nanos: int
    whole: bool = field(compare=False)  # written without a fraction: "1000m" is not an integer, to upstream

    def is_integer(self) -> bool:
        return self.whole and abs(self.nanos) // NANO <= MAX_INT


@defines("quantity(string) Quantity", cost=scan)
def parse_quantity(text: str) -> Quantity:
    try:
        parsed = quantities.parse(text)
    except ValueError as error:
        raise EvalError(str(error)) from None
    digits = re.match(r"[^.]*\.([0-9]*)", text)
    unit = quantities.parse("1" + text.lstrip("+-.0123456789")).nanos
    return Quantity(parsed.nanos, unit % (NANO * 10 ** len(digits[1] if digits else "")) == 0)


@defines("Quantity .asInteger() int")
def _as_integer(quantity: Quantity) -> int:
    if not quantity.is_integer():
        raise EvalError("cannot convert value to integer")
    return quantity.nanos // NANO


@defines("Quantity .add(Quantity) Quantity", "Quantity .add(int) Quantity")
def _add(left: Quantity, right: Quantity | int, sign: int = 1) -> Quantity:
    other = right if isinstance(right, Quantity) else Quantity(right * NANO, True)
    return Quantity(left.nanos + sign * other.nanos, left.whole and other.whole)


@defines("Quantity .sub(Quantity) Quantity", "Quantity .sub(int) Quantity")
def _subtract(left: Quantity, right: Quantity | int) -> Quantity:
    return _add(left, right, -1)


define("isQuantity(string) bool", succeeds(parse_quantity), scan)
define("sign(Quantity) int", lambda quantity: (quantity.nanos > 0) - (quantity.nanos < 0))
define("Quantity .isInteger() bool", Quantity.is_integer)
define("Quantity .asApproximateFloat() double", lambda quantity: float(f"{quantity.nanos}e-9"))


@dataclass(frozen=True, order=True)
class Semver:
    cel_type = "kubernetes.Semver"
    major: int
    minor: int
    patch: int
    is_release: bool
    prerelease: tuple[tuple[bool, int, str], ...]  # numbers sort before words


@defines("semver(string) Semver", "semver(string, bool) Semver", cost=scan)
def parse_semver(text: str, normalize: bool = False) -> Semver:
    if normalize:
        parts = [re.sub("^0+(?=[0-9])", "", part) for part in text.removeprefix("v").split(".", 2)]
        text = ".".join([*parts, "0", "0"][:3])
    if not (found := _SEMVER.fullmatch(text)):
        raise EvalError(f"invalid semantic version: {text}")
    words = found[4].split(".") if found[4] else ()
    prerelease = tuple((False, int(word), "") if word.isdigit() else (True, 0, word) for word in words)
    return Semver(int(found[1]), int(found[2]), int(found[3]), not words, prerelease)


define("isSemver(string) bool", succeeds(parse_semver), scan)
define("isSemver(string, bool) bool", succeeds(parse_semver), scan)
for _part in ("major", "minor", "patch"):
    define(f"Semver .{_part}() int", operator.attrgetter(_part))
for _kind in ("Quantity", "Semver"):
    define(f"{_kind} .isLessThan({_kind}) bool", operator.lt)
    define(f"{_kind} .isGreaterThan({_kind}) bool", operator.gt)
    define(f"{_kind} .compareTo({_kind}) int", lambda left, right: (left > right) - (left < right))
