"""Reads JSON as upstream does: invalid UTF-8 is replaced, and repeated keys are noticed."""

import json
import math
import re
from collections.abc import Iterator
from typing import Any, NoReturn

import msgspec

from kubette.api.requests import Duplicate

MAX_DEPTH = 200
TOO_DEEP = f"exceeded max depth of {MAX_DEPTH}"
_decode, _encode = msgspec.json.Decoder().decode, msgspec.json.Encoder().encode
_SURROGATE = re.compile("[\ud800-\udfff]")


class _Pairs(list[tuple[str, Any]]):
    pass


def parse_json(data: bytes, duplicates: list[Duplicate] | None = None) -> Any:
    """Raises ValueError. Repeated keys are added to `duplicates`."""
    try:
        try:
            value = _decode(data)
        except ValueError:
            data = _repaired(data)
            value = _decode(data)
        if data.count(b"{") + data.count(b"[") > MAX_DEPTH:
            check_depth(value)
        # A repeated key is dropped with its colon, so counting them spares the slow parse.
        if duplicates is not None and data.count(b":") != _encode(value).count(b":"):
            # A hook in Python lets other threads run during the parse.
            duplicates += _repeated_keys(json.loads(data, object_pairs_hook=lambda pairs: _Pairs(pairs)), "", set())
    except RecursionError:
        raise ValueError(TOO_DEEP) from None
    return value


def check_depth(value: Any) -> None:
    level = [value]
    for _ in range(MAX_DEPTH + 1):
        containers = [item for item in level if isinstance(item, dict | list)]
        if not containers:
            return
        level = [child for item in containers for child in (item.values() if isinstance(item, dict) else item)]
    raise ValueError(TOO_DEEP)


def _repaired(data: bytes) -> bytes:
    """With U+FFFD for each invalid byte and lone surrogate. The standard parser also says where an error is."""

    def refuse(text: str) -> NoReturn:
        raise ValueError(f"invalid number {text}")

    def finite(text: str) -> float:
        return float(text) if math.isfinite(float(text)) else refuse(text)

    text = _SURROGATE.sub("\ufffd", data.decode(errors="surrogateescape"))
    value = json.loads(text, parse_constant=refuse, parse_float=finite)
    return _SURROGATE.sub("\ufffd", json.dumps(value, ensure_ascii=False)).encode()


def _repeated_keys(value: Any, path: str, paths: set[str]) -> Iterator[Duplicate]:
    if isinstance(value, _Pairs):
        seen = set()
        for key, item in value:
            child = f"{path}.{key}" if path else key
            if key in seen:
                yield Duplicate(child, len(paths))
            seen.add(key)
            paths.add(child)
            yield from _repeated_keys(item, child, paths)
    elif isinstance(value, list):
        for index, item in enumerate(value):
            yield from _repeated_keys(item, f"{path}[{index}]", paths)
