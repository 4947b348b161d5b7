"""Exec and attach: joins a client's channels to a session on the node."""

from __future__ import annotations

import functools
import json
import re
from collections.abc import Awaitable, Callable, Sequence

from aiohttp import web
from msgspec.json import encode

from kubette.api.errors import ApiError, bad_request
from kubette.api.objects import Obj
from kubette.api.streams import NodeStreams, Session, StreamOptions
from kubette.api.types import Pod
from kubette.streaming.channels import (
    ERROR,
    RESIZE,
    STDERR,
    STDIN,
    STDOUT,
    Channels,
    SpdyChannels,
    WebSocketChannels,
)
from kubette.streaming.directions import first_to_end
from kubette.streaming.upgrades import Upgradable

_SIZE = re.compile(rb"\{[^{}]{0,200}\}")  # several may come in one message
_MAX_TERMINAL_SIDE = 0xFFFF


def _wanted(options: StreamOptions) -> list[int]:
    flags = {STDIN: options.stdin, STDOUT: options.stdout, STDERR: options.stderr, ERROR: True, RESIZE: options.tty}
    return [channel for channel, wanted in flags.items() if wanted]


async def start(
    exchange: Upgradable,
    node: NodeStreams,
    pod: Pod,
    container: str,
    command: Sequence[str] | None,
    options: StreamOptions,
) -> Callable[[], Awaitable[web.StreamResponse]]:
    """Runs the command, or with None attaches. The result upgrades the connection and serves it."""
    # The protocol is agreed first, or a client that falls back to another would run its command twice.
    channels = WebSocketChannels(exchange) if exchange.wants_websocket else SpdyChannels(exchange, _wanted(options))
    if not (options.stdin or options.stdout or options.stderr):
        raise bad_request("you must specify at least 1 of stdin, stdout, stderr")
    if command is None:
        session = await node.attach(pod, container, options)
    elif command:
        session = await node.exec(pod, container, command, options)
    else:
        raise bad_request("you must specify at least one command for the container")
    exchange.cleanups.append(session.close)
    return functools.partial(_join, channels, session, options)


async def _join(channels: Channels, session: Session, options: StreamOptions) -> web.StreamResponse:
    response, wanted = await channels.open(), _wanted(options)
    await channels.send(min(set(wanted) - {STDIN}), b"")  # tells a WebSocket's client that the session has begun

    async def inwards() -> None:
        while message := await channels.receive():
            channel, data = message
            if channel == STDIN and options.stdin:
                await (session.close_stdin() if data is None else session.write(data))
            elif channel == RESIZE and data and options.tty and (size := _last_size(data)):
                await session.resize(*size)

    async def outwards() -> None:
        try:
            while output := await session.read():
                if output[0] in wanted:
                    await channels.send(*output)
            status = _outcome(await session.wait())
        except ApiError as error:
            status = error.status
        if channels.protocol.startswith("v"):
            await channels.send(ERROR, encode(status))
        elif "message" in status:  # before v4 only a failure is reported, and as text
            await channels.send(ERROR, status["message"].encode())

    await first_to_end(inwards(), outwards())
    await channels.close()
    return response


def _last_size(data: bytes) -> tuple[int, int] | None:
    try:
        fields = {name.lower(): value for name, value in json.loads(_SIZE.findall(data)[-1]).items()}
    except (ValueError, IndexError):
        return None
    size = fields.get("width", 0), fields.get("height", 0)
    return size if all(type(side) is int and 0 <= side <= _MAX_TERMINAL_SIDE for side in size) else None


def _outcome(exit_code: int) -> Obj:
    if exit_code == 0:
        return {"metadata": {}, "status": "Success"}
    return {
        "metadata": {},
        "status": "Failure",
        "message": f"command terminated with non-zero exit code: exit code {exit_code}",
        "reason": "NonZeroExitCode",
        "details": {"causes": [{"reason": "ExitCode", "message": str(exit_code)}]},
    }
