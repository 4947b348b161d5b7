"""pods/log: its options, and its output as a plain stream or over a WebSocket."""

from __future__ import annotations

import base64
from collections.abc import AsyncIterator

from aiohttp import web

from kubette.api import errors
from kubette.api.errors import FieldError
from kubette.api.requests import Request
from kubette.api.streams import LogOptions
from kubette.api.times import parse_time
from kubette.registry.call import integer_option, is_true
from kubette.server.wire.exchange import Exchange
from kubette.streaming.directions import discard_input, first_to_end

_PROTOCOLS = ("binary.k8s.io", "base64.binary.k8s.io", "")


def log_options(request: Request) -> LogOptions:
    options = request.options
    tail, limit, seconds = (integer_option(request, name) for name in ("tailLines", "limitBytes", "sinceSeconds"))
    try:
        since = parse_time(options["sinceTime"]) if options.get("sinceTime") else None
    except ValueError as error:
        raise errors.bad_request(str(error)) from None
    problems = []
    if tail is not None and tail < 0:
        problems.append(FieldError.invalid("tailLines", tail, "must be greater than or equal to 0"))
    if limit is not None and limit < 1:
        problems.append(FieldError.invalid("limitBytes", limit, "must be greater than 0"))
    if seconds is not None and since is not None:
        problems.append(FieldError.forbidden("[]", "at most one of `sinceTime` or `sinceSeconds` may be specified"))
    elif seconds is not None and seconds < 1:
        problems.append(FieldError.invalid("sinceSeconds", seconds, "must be greater than 0"))
    if options.get("stream", "All") != "All":
        problems.append(FieldError.forbidden("stream", "may not be specified"))
    if problems:
        raise errors.invalid("", "PodLogOptions", request.name, problems)
    return LogOptions(
        follow=is_true(options.get("follow")),
        previous=is_true(options.get("previous")),
        timestamps=is_true(options.get("timestamps")),
        since_seconds=seconds,
        since_time=since,
        tail_lines=tail,
        limit_bytes=limit,
    )


async def send_log(exchange: Exchange, pieces: AsyncIterator[bytes]) -> web.StreamResponse:
    if exchange.wants_websocket:
        return await _over_websocket(exchange, pieces)
    headers = exchange.headers("text/plain")
    headers["X-Content-Type-Options"] = "nosniff"
    return await exchange.stream(web.StreamResponse(headers=headers), pieces)


async def _over_websocket(exchange: Exchange, pieces: AsyncIterator[bytes]) -> web.StreamResponse:
    socket, protocol = exchange.websocket(_PROTOCOLS)
    await exchange.start(socket)

    async def outwards() -> None:
        async for data in pieces:
            await (
                socket.send_str(base64.b64encode(data).decode()) if "base64" in protocol else socket.send_bytes(data)
            )

    await first_to_end(outwards(), discard_input(socket))
    await socket.close()
    return socket
