"""Checks each kind of scalar in a request, and gives it its canonical form."""

import base64
import re
from collections.abc import Callable
from datetime import UTC, datetime
from typing import Any

from kubette.api import quantities, times
from kubette.api.schema import Type

_JSON_NAMES = {str: "string", bool: "bool", dict: "object", list: "array", int: "number", float: "number"}
_GO_KINDS = {str: "string", bool: "bool", dict: "map", list: "slice", int: "int64", float: "float64"}
_INT64 = 1 << 63
_ZERO_TIME = "0001-01-01T00:00:00"


class Mismatch(Exception):
    """A value does not fit its field. Each enclosing decoder adds its step to `path`."""

    def __init__(self, problem: str, expected: str = "") -> None:
        self.problem, self.expected = problem, expected
        self.found = ""  # Go's kind of the value
        self.path: list[str] = []
        self.struct = ""  # the name of the type that has the field
        self.outer_path = ""  # in a custom resource, the way to the metadata that `path` starts in

    @classmethod
    def of_type(cls, value: object, expected: str) -> "Mismatch":
        found = _JSON_NAMES.get(type(value), type(value).__name__)
        shown = f" {value}" if found == "number" and expected.startswith("int") else ""
        mismatch = cls(f"json: cannot unmarshal {found}{shown}", expected)
        mismatch.found = _GO_KINDS.get(type(value), "")
        return mismatch

    def as_converted(self) -> str:
        """Upstream does not decode the result of a strategic merge patch but converts it, in other words."""
        found, expected = self.found, self.expected
        if not found:
            return self.problem
        if expected.startswith(("[]", "map[")):
            return f"cannot restore {'map' if expected.startswith('map') else 'slice'} from {found}"
        if "." in expected:
            return f"cannot restore struct from: {found}"
        if (found, expected) == ("int64", "string") or (found in ("int64", "float64") and expected.startswith("int")):
            return f"cannot convert {found} to {expected}"
        return f"unrecognized type: {expected}"

    def as_upstream(self) -> str:
        """Upstream says where only for a wrong type."""
        if not self.expected:
            return self.problem
        place = f"struct field {'.'.join([self.struct, *reversed(self.path)])}" if self.path else "value"
        return f"{self.problem} into Go {place} of type {self.expected}"

    def __str__(self) -> str:
        path = ".".join(filter(None, [self.outer_path, *reversed(self.path)]))
        if self.expected:
            return f"{self.problem} into Go struct field {path} of type {self.expected}"
        return f"{path}: {self.problem}" if path else self.problem


def _string(value: Any) -> Any:
    if type(value) is not str:
        raise Mismatch.of_type(value, "string")
    return value


def _boolean(value: Any) -> Any:
    if type(value) is not bool:
        raise Mismatch.of_type(value, "bool")
    return value


def _integer(bits: int) -> Callable[[Any], Any]:
    bound = 1 << (bits - 1)

    def check(value: Any) -> Any:
        if type(value) is not int or not -bound <= value < bound:
            raise Mismatch.of_type(value, f"int{bits}")
        return value

    return check


_int32 = _integer(32)


def _number(value: Any) -> Any:
    if type(value) not in (int, float):
        raise Mismatch.of_type(value, "float64")
    return int(value) if abs(value) < 1e21 and value == int(value) else value


def _bytes(value: Any) -> str:
    if type(value) not in (str, list):
        raise Mismatch.of_type(value, "[]uint8")
    try:
        if type(value) is list:
            return base64.b64encode(bytes(value)).decode()
        text = value.replace("\n", "").replace("\r", "")
        return base64.b64encode(base64.b64decode(text, validate=True)).decode()
    except (ValueError, TypeError):
        text = str(value)
        stray = re.search(r"[^A-Za-z0-9+/\r\n]", text)
        at = stray.start() if stray else len(text) - len(text) % 4
        raise Mismatch(f"illegal base64 data at input byte {at}") from None


def _quantity(value: Any) -> str:
    try:
        return quantities.parse(str(value).strip() if type(value) in (str, int, float) else "").text
    except ValueError as error:
        raise Mismatch(str(error)) from None


def _time(value: Any, precision: str = "seconds") -> str | None:
    try:
        times.parse_time(_string(value))
        if len(value) == len(_ZERO_TIME) + 1 and precision == "seconds" and not value.startswith(_ZERO_TIME):
            return str(value)
        text = datetime.fromisoformat(value).astimezone(UTC).replace(tzinfo=None).isoformat(timespec=precision)
    except (ValueError, OverflowError) as error:
        raise Mismatch(str(error)) from None
    return None if text.removesuffix(".000000") == _ZERO_TIME else text + "Z"


def _microtime(value: Any) -> str | None:
    fraction = _string(value)[20:27]
    if not fraction[:6].isdigit() or len(fraction) < 7 or fraction.isdigit() or value[19] not in ".,":
        raise Mismatch(f'parsing time "{value}" as "2006-01-02T15:04:05.000000Z07:00": cannot parse')
    return _time(value, "microseconds")


SCALARS: dict[Type, Callable[[Any], Any]] = {
    "string": _string,
    "boolean": _boolean,
    "int32": _int32,
    "int64": _integer(64),
    "number": _number,
    "bytes": _bytes,
    "int-or-string": lambda value: value if type(value) is str else _int32(value),
    "quantity": _quantity,
    "time": _time,
    "microtime": _microtime,
    "any": lambda value: value,
}


def plain_numbers(value: Any) -> Any:
    """With numbers as they come back from upstream: 1.0 is 1, and an integer past 64 bits is a float."""
    kind = type(value)
    if kind is dict:
        return {key: plain_numbers(item) for key, item in value.items()}
    if kind is list:
        return [plain_numbers(item) for item in value]
    if kind is float and value.is_integer() and -_INT64 <= value < _INT64:
        return int(value)
    if kind is int and not -_INT64 <= value < _INT64:
        try:
            return float(value)
        except OverflowError:
            raise Mismatch.of_type(value, "float64") from None
    return value
