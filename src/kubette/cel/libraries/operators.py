"""Arithmetic, comparison and conversion between the basic types."""

import functools
import itertools
import math
import operator
import re
from collections.abc import Callable
from decimal import Decimal
from typing import Any

from kubette.cel.functions import define, defines, first, scan, scan_shorter
from kubette.cel.values import EvalError, TypeValue, checked_int, checked_uint, equal, type_name

NUMBERS = ("int", "uint", "double")
ORDERED = (*NUMBERS, "bool", "string", "bytes", "duration", "timestamp")
_BOOLEANS = dict.fromkeys(("1", "t", "T", "true", "TRUE", "True"), True)
_BOOLEANS |= dict.fromkeys(("0", "f", "F", "false", "FALSE", "False"), False)


def quotient(left: int, right: int) -> int:
    """Rounded toward zero."""
    if right == 0:
        raise EvalError("division by zero")
    return abs(left) // abs(right) * (1 if (left < 0) == (right < 0) else -1)


def _remainder(left: int, right: int) -> int:
    if right == 0:
        raise EvalError("modulus by zero")
    return left - right * checked_int(quotient(left, right)) if left < 0 else left % abs(right)


def _within(check: Callable[[int], int], function: Callable[[int, int], int], left: int, right: int) -> int:
    return check(function(left, right))


@defines("_/_(double, double) double")
def _divided(left: float, right: float) -> float:
    if right:
        return left / right
    return math.copysign(math.inf, right) * left if left else math.nan


def _define_operators() -> None:
    exact = {"+": operator.add, "-": operator.sub, "*": operator.mul}
    for symbol, function in {**exact, "/": quotient, "%": _remainder}.items():
        for kind, check in (("int", checked_int), ("uint", checked_uint)):
            define(f"_{symbol}_({kind}, {kind}) {kind}", functools.partial(_within, check, function))
        if symbol in exact:
            define(f"_{symbol}_(double, double) double", function)
    for symbol, compare in (("<", operator.lt), ("<=", operator.le), (">", operator.gt), (">=", operator.ge)):
        for left, right in (*zip(ORDERED, ORDERED, strict=True), *itertools.permutations(NUMBERS, 2)):
            define(f"_{symbol}_({left}, {right}) bool", compare, scan_shorter if left in ("string", "bytes") else None)
    for kind in ("string", "bytes"):
        define(f"_+_({kind}, {kind}) {kind}", operator.add, lambda left, right: scan(left + right), operator.add)
    for kind in ORDERED:
        define(f"{kind}({kind}) {kind}", lambda value: value)


_define_operators()
define("!_(bool) bool", operator.not_)
define("-_(int) int", lambda number: checked_int(-number))
define("-_(double) double", operator.neg)
define("_==_(T, T) bool", equal, scan_shorter)
define("_!=_(T, T) bool", lambda left, right: not equal(left, right), scan_shorter)
define("dyn(T) dyn", lambda value: value, size=first)
define("type(T) type", lambda value: TypeValue(type_name(type(value))))
define("bytes(string) bytes", str.encode, scan, lambda size: 4 * size)
define("string(bool) string", lambda value: str(value).lower())
define("string(int) string", str)
define("string(uint) string", str)
define("double(int) double", float)
define("double(uint) double", float)


def _unconvertible(target: str) -> EvalError:
    return EvalError(f"type conversion error from 'string' to '{target}'")


@defines("int(uint) int", "int(double) int", "int(string) int")
def _int(value: Any) -> int:
    if type(value) is str and not (re.fullmatch("[-+]?0*[0-9]{1,19}", value[:99]) and -(2**63) <= int(value) < 2**63):
        raise _unconvertible("int")
    if type(value) is float and not abs(value) < 2**63:
        raise EvalError("integer overflow")
    return checked_int(int(value))


@defines("uint(int) uint", "uint(double) uint", "uint(string) uint")
def _uint(value: Any) -> int:
    if type(value) is str and not (re.fullmatch("[0-9]{1,99}", value) and int(value) < 2**64):
        raise _unconvertible("uint")
    return checked_uint(-1 if type(value) is float and not 0 <= value < 2**64 else int(value))


@defines("double(string) double")
def _double(text: str) -> float:
    if not re.fullmatch(r"(?i)[-+]?(([0-9]++\.?[0-9]*|\.[0-9]+)(e[-+]?[0-9]+)?|inf|infinity)|nan", text):
        raise _unconvertible("double")
    return float(text)


@defines("bool(string) bool")
def _bool(text: str) -> bool:
    if text not in _BOOLEANS:
        raise _unconvertible("bool")
    return _BOOLEANS[text]


@defines("string(bytes) string", cost=scan, size=first)
def _decoded(data: bytes) -> str:
    try:
        return data.decode()
    except UnicodeDecodeError:
        raise EvalError("invalid UTF-8 in bytes, cannot convert to string") from None


@defines("string(double) string")
def double_text(number: float) -> str:
    """As Go's %g."""
    if not math.isfinite(number):
        return "NaN" if math.isnan(number) else "+Inf" if number > 0 else "-Inf"
    exact = Decimal(repr(number)).normalize()
    if -4 <= exact.adjusted() < 6:
        return f"{exact:f}"
    return f"{number:.{len(exact.as_tuple().digits) - 1}e}"
