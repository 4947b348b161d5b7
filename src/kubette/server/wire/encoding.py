"""Objects as JSON or YAML, and the caches that spare encoding one twice."""

from __future__ import annotations

import asyncio
import functools
import re
from collections.abc import Sequence
from typing import Any

import msgspec

from kubette.api.objects import Obj, deep_copy
from kubette.api.requests import WatchEvent

ITEM_CACHE_BYTES = 96 << 20
ITEM_CACHE_SECONDS = 120
EVENT_CACHE_BYTES = 8 << 20
encode = msgspec.json.Encoder().encode


def pretty(data: bytes) -> bytes:
    return msgspec.json.format(data, indent=2)


def to_yaml(value: Any) -> bytes:
    import yaml

    # The copy shares nothing, so the text has no anchors.
    return yaml.dump(deep_copy(value), Dumper=_yaml_dumper(), allow_unicode=True, encoding="utf-8")


@functools.cache
def _yaml_dumper() -> Any:
    import yaml

    dumper: Any = type("Dumper", (getattr(yaml, "CSafeDumper", yaml.SafeDumper),), {})
    # Go reads these as booleans and numbers, and PyYAML does not. Calling them so gets such strings quoted.
    ambiguous = re.compile(r"([yYnN]|[-+]?(0[oOXB]\w+|[0-9_.]+([eE][-+]?[0-9]+)?))$")
    dumper.add_implicit_resolver("tag:yaml.org,2002:float", ambiguous, list("yYnN+-.0123456789"))
    return dumper


def without_header(obj: Obj) -> Obj:
    """As an item of a built-in kind's list."""
    item = dict(obj)
    item.pop("kind", None)
    item.pop("apiVersion", None)
    return item


class ItemCache:
    """Recently listed objects, encoded. Objects are never mutated, so identity stands for content."""

    def __init__(self) -> None:
        self._encoded: dict[int, bytes] = {}
        self._objects: list[Obj] = []  # holding them keeps their ids from being reused
        self._size = 0
        self._expiry: asyncio.TimerHandle | None = None

    def encode(self, objects: Sequence[Obj], *, headers: bool) -> list[bytes]:
        known = self._encoded.get
        return [known(id(obj)) or self._add(obj, headers) for obj in objects]

    def _add(self, obj: Obj, headers: bool) -> bytes:
        if self._size > ITEM_CACHE_BYTES:
            self.clear()
        if self._expiry is None:
            self._expiry = asyncio.get_running_loop().call_later(ITEM_CACHE_SECONDS, self.clear)
        data = self._encoded[id(obj)] = encode(obj if headers else without_header(obj))
        self._objects.append(obj)
        self._size += len(data)
        return data

    def clear(self) -> None:
        self._encoded.clear()
        self._objects.clear()
        self._size = 0
        if self._expiry:
            self._expiry.cancel()
            self._expiry = None


def event_line(event_type: str, obj: Obj) -> bytes:
    return b'{"type":"%b","object":%b}\n' % (event_type.encode(), encode(obj))


class EventCache:
    """Recent watch events, encoded. All watchers of a collection are handed the same event."""

    def __init__(self) -> None:
        self._lines: dict[WatchEvent, bytes] = {}
        self._size = 0

    def encode(self, events: Sequence[WatchEvent]) -> list[bytes]:
        known = self._lines.get
        return [known(event) or self._add(event) for event in events]

    def _add(self, event: WatchEvent) -> bytes:
        if self._size > EVENT_CACHE_BYTES:
            self._lines.clear()
            self._size = 0
        line = self._lines[event] = event_line(event.type, event.object)
        self._size += len(line)
        return line
