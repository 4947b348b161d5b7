"""Timestamps and durations, both to the nanosecond."""

import functools
import re
from collections.abc import Callable
from datetime import UTC, datetime, timedelta, timezone, tzinfo
from decimal import Decimal
from zoneinfo import ZoneInfo

from kubette.api.times import SECOND
from kubette.cel.formats import go_duration
from kubette.cel.functions import define, defines
from kubette.cel.libraries.operators import quotient
from kubette.cel.values import Duration, EvalError, Timestamp, checked_int

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_FIRST_SECOND, _LAST_SECOND = -62135596800, 253402300799
_RFC3339 = re.compile(r"(\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d)(?:[.,](\d+))?(Z|[+-]\d\d:\d\d)", re.ASCII)
_PARTS: dict[str, Callable[[datetime], int]] = {
    "FullYear": lambda moment: moment.year,
    "Month": lambda moment: moment.month - 1,
    "DayOfYear": lambda moment: moment.timetuple().tm_yday - 1,
    "DayOfMonth": lambda moment: moment.day - 1,
    "Date": lambda moment: moment.day,
    "DayOfWeek": lambda moment: moment.isoweekday() % 7,
    "Hours": lambda moment: moment.hour,
    "Minutes": lambda moment: moment.minute,
    "Seconds": lambda moment: moment.second,
    "Milliseconds": lambda moment: moment.microsecond // 1000,
}
_UNITS = {"Hours": 3600 * SECOND, "Minutes": 60 * SECOND, "Seconds": SECOND, "Milliseconds": 10**6}


def _at(nanos: int, offset_minutes: int = 0) -> Timestamp:
    if not _FIRST_SECOND <= nanos // SECOND <= _LAST_SECOND:
        raise EvalError("timestamp overflow")
    return Timestamp(nanos, offset_minutes)


@defines("timestamp(string) timestamp")
def parse_timestamp(text: str) -> Timestamp:
    try:
        if parts := _RFC3339.fullmatch(text):
            moment = datetime.fromisoformat(parts[1] + parts[3])
            seconds, offset = (moment - _EPOCH) // timedelta(seconds=1), moment.utcoffset() or timedelta()
            return _at(seconds * SECOND + int((parts[2] or "")[:9].ljust(9, "0")), offset // timedelta(minutes=1))
    except ValueError:
        pass
    raise EvalError("type conversion error from 'string' to 'google.protobuf.Timestamp'")


@defines("duration(string) duration")
def _parse_duration(text: str) -> Duration:
    if (nanos := go_duration(text)) is None:
        raise EvalError("type conversion error from 'string' to 'google.protobuf.Duration'")
    return Duration(nanos)


def _moment(timestamp: Timestamp) -> datetime:
    return _EPOCH + timedelta(microseconds=timestamp.nanos // 1000)


@defines("string(timestamp) string")
def timestamp_text(timestamp: Timestamp) -> str:
    fraction = f".{timestamp.nanos % SECOND:09}".rstrip(".0")
    try:
        text = _moment(timestamp).astimezone(timezone(timedelta(minutes=timestamp.offset_minutes))).isoformat()
    except OverflowError:
        raise EvalError("timestamp overflow") from None
    return f"{text[:19]}{fraction}{text[-6:] if timestamp.offset_minutes else 'Z'}"


@defines("string(duration) string")
def duration_text(duration: Duration) -> str:
    return f"{(Decimal(duration.nanos) / SECOND).normalize():f}s"


def _zone(name: str) -> tzinfo:
    if offset := re.fullmatch(r"([-+]?)([0-9]{1,2}):([0-9]{1,2})", name):
        return timezone(timedelta(hours=int(offset[2]), minutes=int(offset[3])) * (-1 if offset[1] == "-" else 1))
    return ZoneInfo(name) if name else UTC


def _part(read: Callable[[datetime], int], timestamp: Timestamp, zone: str = "") -> int:
    try:
        return read(_moment(timestamp).astimezone(_zone(zone)))
    except (KeyError, ValueError, OSError, OverflowError):
        raise EvalError(f"unknown time zone {zone}") from None


def _define_parts() -> None:
    for name, read in _PARTS.items():
        define(f"timestamp .get{name}() int", functools.partial(_part, read))
        define(f"timestamp .get{name}(string) int", functools.partial(_part, read))
    for name, unit in _UNITS.items():
        define(f"duration .get{name}() int", lambda duration, unit=unit: quotient(duration.nanos, unit))


_define_parts()
define("timestamp(int) timestamp", lambda seconds: _at(seconds * SECOND))
define("int(timestamp) int", lambda timestamp: timestamp.nanos // SECOND)
define("int(duration) int", lambda duration: duration.nanos)
define("_+_(timestamp, duration) timestamp", lambda left, right: _at(left.nanos + right.nanos, left.offset_minutes))
define("_+_(duration, timestamp) timestamp", lambda left, right: _at(left.nanos + right.nanos, right.offset_minutes))
define("_-_(timestamp, duration) timestamp", lambda left, right: _at(left.nanos - right.nanos, left.offset_minutes))
define("_+_(duration, duration) duration", lambda left, right: Duration(checked_int(left.nanos + right.nanos)))
define("_-_(duration, duration) duration", lambda left, right: Duration(checked_int(left.nanos - right.nanos)))
define("_-_(timestamp, timestamp) duration", lambda left, right: Duration(checked_int(left.nanos - right.nanos)))
