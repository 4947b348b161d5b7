"""Objects as JSON, YAML or protobuf, and the caches that spare encoding one twice."""

from __future__ import annotations

import asyncio
import functools
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import msgspec

from kubette.api.objects import Obj, deep_copy
from kubette.api.requests import WatchEvent
from kubette.server.wire.negotiation import PROTOBUF
from kubette.store import Change
from kubette.tasks.threads import charge_for

CHUNK_BYTES = 256 << 10  # of a long answer, between two turns of the loop
ITEM_CACHE_BYTES = 96 << 20
ITEM_CACHE_SECONDS = 120
MAX_CACHED_ITEM_BYTES = 64 << 10  # a larger object is mostly text, which encodes about as fast as it is copied
EVENT_CACHE_BYTES = 16 << 20
_ENTRY_BYTES = 200  # what a cache's entry takes beside its data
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


def to_protobuf(obj: Obj) -> bytes:
    from kubette.server.wire import protobuf_replies

    charge_for(obj)
    return protobuf_replies.encode(obj)


def event_message(media: str, event_type: str, obj: Obj) -> bytes:
    """As a watch sends it: a line of JSON, or a protobuf message after its length in four bytes."""
    if media != PROTOBUF:
        return b'{"type":"%b","object":%b}\n' % (event_type.encode(), encode(obj))
    from kubette.server.wire import protobuf_replies

    message = protobuf_replies.watch_event(event_type, obj)
    return len(message).to_bytes(4) + message


def batches(pieces: Iterable[bytes]) -> Iterator[list[bytes]]:
    """Every batch but the last has at least `CHUNK_BYTES`."""
    batch, size = [], 0
    for piece in pieces:
        batch.append(piece)
        size += len(piece)
        if size >= CHUNK_BYTES:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch


class ItemCache:
    """Recently listed objects, encoded. Objects are never mutated, so identity stands for content."""

    def __init__(self) -> None:
        self._encoded: defaultdict[str, dict[int, bytes]] = defaultdict(dict)  # by media type
        self._objects: dict[int, Obj] = {}  # holding them keeps their ids from being reused
        self._size = 0
        self._expiry: asyncio.TimerHandle | None = None

    def encode(self, objects: Iterable[Obj], media: str, encode_item: Callable[[Obj], bytes]) -> Iterator[bytes]:
        known = self._encoded[media]
        return (known.get(id(obj)) or self._add(known, obj, encode_item(obj)) for obj in objects)

    def _add(self, known: dict[int, bytes], obj: Obj, data: bytes) -> bytes:
        if len(data) <= MAX_CACHED_ITEM_BYTES and self._size < ITEM_CACHE_BYTES:
            if self._expiry is None:
                self._expiry = asyncio.get_running_loop().call_later(ITEM_CACHE_SECONDS, self.clear)
            known[id(obj)], self._objects[id(obj)] = data, obj
            self._size += len(data) + _ENTRY_BYTES
        return data

    def forget(self, change: Change) -> None:
        """A replaced object takes many times the room of its encoding, so it must not stay alive for this cache."""
        if self._objects.pop(id(change.previous), None) is not None:
            for known in self._encoded.values():
                if data := known.pop(id(change.previous), None):
                    self._size -= len(data) + _ENTRY_BYTES

    def clear(self) -> None:
        for known in self._encoded.values():
            known.clear()
        self._objects.clear()
        self._size = 0
        if self._expiry:
            self._expiry.cancel()
            self._expiry = None


class EventCache:
    """Recent watch events, encoded. All watchers of a collection are handed the same `Change`."""

    def __init__(self, media: str) -> None:
        self._media = media
        self._messages: dict[WatchEvent, bytes] = {}
        self._size = 0

    def encode(self, events: Iterable[WatchEvent]) -> Iterator[bytes]:
        known = self._messages.get
        return (known(event) or self._add(event) for event in events)

    def _add(self, event: WatchEvent) -> bytes:
        message = event_message(self._media, event.type, event.object)
        if isinstance(event, Change):
            if self._size > EVENT_CACHE_BYTES:
                self._messages.clear()
                self._size = 0
            self._messages[event] = message
            self._size += len(message) + event.size
        return message
