"""A watch over HTTP: lines of JSON, which may arrive cut anywhere."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import aiohttp
import msgspec

from kubette.api import errors
from kubette.api.errors import ApiError
from kubette.api.requests import WatchEvent
from kubette.client.dialing import describe_failure
from kubette.tasks import Scope

MAX_EVENT_BYTES = 16 << 20


class _Line(msgspec.Struct):
    type: str
    object: dict[str, Any]


_decode = msgspec.json.Decoder(_Line).decode


class EventDecoder:
    def __init__(self) -> None:
        self._unfinished = bytearray()
        self.failure: ApiError | None = None  # it follows the events that were returned

    def feed(self, data: bytes) -> list[WatchEvent]:
        """The events that these bytes complete. No bytes mean the end of the stream."""
        events: list[WatchEvent] = []
        *lines, rest = (data or b"\n").split(b"\n")
        if lines:
            lines[0], self._unfinished = bytes(self._unfinished) + lines[0], bytearray()
        self._unfinished += rest
        try:
            for line in filter(bytes.strip, lines):
                events.append(_event(line))
            _check_size(self._unfinished)
        except ApiError as error:
            self.failure = error
        return events


def _check_size(line: bytes | bytearray) -> None:
    if len(line) > MAX_EVENT_BYTES:
        raise errors.internal(f"a watch event is longer than {MAX_EVENT_BYTES} bytes")


def _event(line: bytes) -> WatchEvent:
    _check_size(line)
    try:
        event = _decode(line)
    except ValueError as error:
        raise errors.internal(f"unable to decode an event from the watch stream: {error}") from None
    if event.type == "ERROR":
        raise errors.from_status(event.object)
    return WatchEvent(event.type, event.object)


class HttpWatch:
    def __init__(self, response: aiohttp.ClientResponse, scope: Scope) -> None:
        self._response, self._scope = response, scope
        self._decoder = EventDecoder()
        self._ended = False

    async def next_events(self) -> Sequence[WatchEvent]:
        while not self._ended and not self._decoder.failure:
            try:
                data = await self._scope.outside(self._response.content.readany())
            except (aiohttp.ClientError, OSError) as error:
                if not self._ended:
                    self._decoder.failure = errors.unavailable(f"the watch broke off: {describe_failure(error)}")
                break
            self._ended = self._ended or not data
            if events := self._decoder.feed(data):
                return events
        self.close()
        if self._decoder.failure:
            raise self._decoder.failure
        return ()

    def close(self) -> None:
        self._ended = True
        self._response.close()
