"""Connections: the order of their requests, and their deadlines."""

import asyncio
import json
from contextlib import asynccontextmanager

import pytest

from kubette.cluster.wiring.services import ServiceMap
from kubette.server.server import Server
from tests.support.wire import CONFIG_MAPS, config_map, until


def request(wire, method, path, body=None, *headers):
    data = b"" if body is None else json.dumps(body).encode()
    token = f"Authorization: Bearer {wire.credentials.admin_token}"
    head = (f"{method} {path} HTTP/1.1", "Host: test", token, f"Content-Length: {len(data)}", *headers, "", "")
    return "\r\n".join(head).encode() + data


async def answer(reader):
    line, *fields = (await reader.readuntil(b"\r\n\r\n")).decode().split("\r\n")[:-2]
    headers = dict(field.split(": ", 1) for field in fields)
    return line, headers, json.loads(await reader.readexactly(int(headers["Content-Length"])))


@asynccontextmanager
async def connection(wire):
    reader, writer = await asyncio.open_connection("127.0.0.1", wire.server.port, ssl=wire.tls)
    try:
        yield reader, writer
    finally:
        writer.transport.abort()


async def test_requests_sent_ahead_of_a_held_one_are_answered_in_order(wire):
    held = wire.plane.hold(verb="create")
    async with connection(wire) as (reader, writer):
        writer.write(request(wire, "POST", CONFIG_MAPS, config_map("a")))
        await until(lambda: held.caught)
        writer.write(request(wire, "GET", f"{CONFIG_MAPS}/a") + request(wire, "GET", f"{CONFIG_MAPS}/b"))
        await wire.get("/version")  # by now the server has read them
        held.release()
        assert [(await answer(reader))[0].split()[1] for _ in range(3)] == ["201", "200", "404"]


async def test_a_body_that_looks_like_a_request_stays_a_body(wire):
    await wire.plane.create(config_map("a"))
    inner = request(wire, "DELETE", f"{CONFIG_MAPS}/a")
    async with connection(wire) as (reader, writer):
        writer.write(request(wire, "POST", CONFIG_MAPS).replace(b"Length: 0", b"Length: %d" % len(inner)))
        await wire.get("/version")
        writer.write(inner)
        assert (await answer(reader))[0].split()[1] == "400"
    assert await wire.plane.current(config_map("a"))


class MemoryTransport(asyncio.Transport):
    def __init__(self, protocol):
        super().__init__()
        self.protocol, self.written, self.closed = protocol, b"", False
        protocol.connection_made(self)

    def write(self, data):
        self.written += data

    def writelines(self, pieces):
        self.write(b"".join(pieces))

    def is_closing(self):
        return self.closed

    def close(self):
        if not self.closed:
            self.closed = True
            asyncio.get_running_loop().call_soon(self.protocol.connection_lost, None)

    abort = close


@pytest.fixture
async def in_memory(plane, monkeypatch):
    """A connection with no socket, and a function that lets seconds of the loop's time pass."""
    loop, skipped = asyncio.get_running_loop(), [0]
    monkeypatch.setattr(loop, "time", lambda real=loop.time: real() + skipped[0])

    async def wait(seconds):
        for _ in range(seconds):
            skipped[0] += 1
            for _ in range(5):
                await asyncio.sleep(0)

    server = Server(plane.registry, plane.scope, plane.identity.credentials, resolver=ServiceMap({}), streams=None)
    yield MemoryTransport(server.start_without_socket("http://memory").new()), wait
    await server.stop()


VERSION = b"GET /version HTTP/1.1\r\nHost: test\r\n\r\n"


@pytest.mark.parametrize(
    ("sent", "seconds"),
    [([], 32), ([VERSION[:20]], 32), ([VERSION], 90), ([VERSION, VERSION[:20]], 32)],
    ids=["silent", "half a request", "idle", "half a second request"],
)
async def test_a_connection_that_asks_nothing_is_closed(in_memory, sent, seconds):
    transport, wait = in_memory
    for data in sent:
        transport.protocol.data_received(data)
        await until(lambda data=data: data != VERSION or b"gitVersion" in transport.written)
    await wait(seconds - 4)
    assert not transport.closed
    await wait(5)
    assert transport.closed


async def test_headers_that_trickle_in_do_not_move_the_deadline(in_memory):
    transport, wait = in_memory
    for byte in VERSION[:4]:
        transport.protocol.data_received(bytes([byte]))
        await wait(9)
    assert transport.closed


async def test_a_quiet_watch_stays_open(in_memory, plane):
    transport, wait = in_memory
    transport.protocol.data_received(request(plane.identity, "GET", f"{CONFIG_MAPS}?watch=1"))
    await wait(200)
    assert transport.written.startswith(b"HTTP/1.1 200") and not transport.closed
