"""Sends a watch to its client, as JSON or protobuf, in one long response or as WebSocket messages."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable, Iterator, Sequence

from aiohttp import WSMsgType, web

from kubette.api.errors import ApiError
from kubette.api.requests import WatchEvent
from kubette.registry import tables
from kubette.registry.call import integer_option, is_true
from kubette.registry.verbs.watches import ServedWatch
from kubette.server.wire import encoding
from kubette.server.wire.exchange import Exchange
from kubette.server.wire.listing import viewed
from kubette.server.wire.negotiation import JSON, PROTOBUF, YAML, not_acceptable
from kubette.streaming.directions import discard_input, first_to_end
from kubette.tasks import Scope

# In real time, as a socket's timers are: advancing the cluster's clock does not end anyone's watch.
DEFAULT_SECONDS, MAX_SECONDS = 3600, 1 << 31
BOOKMARK_SECONDS = 60
DRAIN_SECONDS = 30  # for a client to read what is left once its time is up


def check_watch(exchange: Exchange) -> None:
    """What can be refused before the watch is opened."""
    integer_option(exchange.request, "timeoutSeconds")
    if exchange.form.media == YAML:
        raise not_acceptable(f"{JSON};stream=watch", f"{PROTOBUF};stream=watch")


class WatchStream:
    def __init__(self, exchange: Exchange, watch: ServedWatch, scope: Scope, cache: encoding.EventCache) -> None:
        self._exchange, self._watch, self._scope, self._cache = exchange, watch, scope, cache
        self._media, self._sent_columns = exchange.form.media, False
        self._timers: dict[str, asyncio.TimerHandle] = {}

    async def send(self) -> web.StreamResponse:
        exchange = self._exchange
        exchange.cancel_when_abandoned()
        self._watch.watcher.on_dropped = exchange.connection.abort
        seconds = integer_option(exchange.request, "timeoutSeconds") or DEFAULT_SECONDS
        self._later("timeout", min(seconds, MAX_SECONDS), self.finish)
        if is_true(exchange.request.options.get("allowWatchBookmarks")):
            self._later("bookmark", BOOKMARK_SECONDS, self._bookmark)
        try:
            return await (self._over_websocket() if exchange.wants_websocket else self._over_http())
        finally:
            self._watch.close()
            for timer in self._timers.values():
                timer.cancel()

    def finish(self) -> None:
        """End cleanly, with a bookmark from which the client can go on."""
        self._watch.bookmark()
        self._watch.close()
        self._later("drain", DRAIN_SECONDS, self._exchange.connection.abort)

    def _bookmark(self) -> None:
        self._watch.bookmark()
        self._later("bookmark", BOOKMARK_SECONDS, self._bookmark)

    def _later(self, name: str, seconds: float, callback: Callable[[], object]) -> None:
        if earlier := self._timers.get(name):
            earlier.cancel()
        self._timers[name] = asyncio.get_running_loop().call_later(seconds, callback)

    async def _over_http(self) -> web.StreamResponse:
        content_type = JSON if self._media == JSON else f"{PROTOBUF};stream=watch"
        await self._exchange.start(response := web.StreamResponse(headers=self._exchange.headers(content_type)))
        await self._pump(lambda messages: response.write(b"".join(messages)))
        await response.write_eof()
        return response

    async def _over_websocket(self) -> web.StreamResponse:
        socket, _ = self._exchange.websocket()
        await self._exchange.start(socket)

        async def write(messages: list[bytes]) -> None:
            for message in messages:
                if self._media == JSON:
                    await socket.send_frame(message, WSMsgType.TEXT)
                else:
                    await socket.send_frame(message[4:], WSMsgType.BINARY)  # a frame has a length of its own

        await first_to_end(self._pump(write), discard_input(socket))
        await socket.close()
        return socket

    async def _pump(self, write: Callable[[list[bytes]], Awaitable[None]]) -> None:
        """An event is outstanding work until it is written, but a client that does not read is not."""
        scope, task = self._scope, asyncio.current_task()
        scope.activity.begin(task, self._exchange.request)
        try:
            while events := await self._watch.next_events():
                for number, messages in enumerate(encoding.batches(self._messages(events))):
                    if number:
                        await asyncio.sleep(0)
                    await scope.outside(write(messages))
        except ApiError as error:
            await scope.outside(write([encoding.event_message(self._media, "ERROR", error.status)]))
        finally:
            scope.activity.end(task)

    def _messages(self, events: Sequence[WatchEvent]) -> Iterator[bytes]:
        if not self._exchange.form.view:
            return self._cache.encode(events)
        return map(self._viewed_message, events)

    def _viewed_message(self, event: WatchEvent) -> bytes:
        form = self._exchange.form
        if event.type == "BOOKMARK" and form.view == "Table":
            # A bookmark has no cells to print, but its annotations must reach the client.
            metadata = {"resourceVersion": event.object["metadata"]["resourceVersion"]}
            empty = tables.table(
                self._watch.strategy,
                self._exchange.request,
                [],
                metadata,
                self._exchange.scope.now(),
                version=form.version,
                headers=not self._sent_columns,
            )
            row = {"cells": [""] * len(self._watch.strategy.columns), "object": tables.partial_metadata(event.object)}
            self._sent_columns = True
            return encoding.event_message(self._media, event.type, {**empty, "rows": [row]})
        shown = viewed(self._exchange, self._watch.strategy, event.object, headers=not self._sent_columns)
        self._sent_columns = True
        return encoding.event_message(self._media, event.type, shown)
