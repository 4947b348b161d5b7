"""Plain requests skip aiohttp. No client may be able to tell."""

import asyncio
import json
from contextlib import asynccontextmanager

import pytest
from aiohttp.base_protocol import BaseProtocol
from aiohttp.http import HttpRequestParser
from hypothesis import given
from hypothesis import strategies as st

from kubette.server.shortcut import whole_request
from tests.server.wire import CONFIG_MAPS, config_map, until


def request(wire, method, path, body=None, *headers):
    data = b"" if body is None else json.dumps(body).encode()
    token = f"Authorization: Bearer {wire.credentials.admin_token}"
    head = (f"{method} {path} HTTP/1.1", "Host: test", token, f"Content-Length: {len(data)}", *headers, "", "")
    return "\r\n".join(head).encode() + data


async def answer(reader):
    line, *fields = (await reader.readuntil(b"\r\n\r\n")).decode().split("\r\n")[:-2]
    headers = dict(field.split(": ", 1) for field in fields)
    return line, headers, json.loads(await reader.readexactly(int(headers["Content-Length"])))


def took_shortcut(headers):
    return "Server" not in headers


@asynccontextmanager
async def connection(wire):
    reader, writer = await asyncio.open_connection("127.0.0.1", wire.server.port, ssl=wire.tls)
    try:
        yield reader, writer
    finally:
        writer.transport.abort()


@pytest.mark.parametrize(
    ("method", "path", "body"),
    [
        ("GET", f"{CONFIG_MAPS}/a", None),
        ("GET", f"{CONFIG_MAPS}/absent", None),
        ("POST", CONFIG_MAPS, config_map("a")),
        ("PUT", f"{CONFIG_MAPS}/a?dryRun=All", config_map("a", key="é") | {"unknöwn": 1}),
        ("DELETE", f"{CONFIG_MAPS}/a?dryRun=All", None),
    ],
)
async def test_both_ways_give_the_same_answer(wire, method, path, body):
    await wire.plane.create(config_map("a"))
    answers = []
    for headers in ((), ("Connection: close",)):
        async with connection(wire) as (reader, writer):
            writer.write(request(wire, method, path, body, "Audit-Id: same", *headers))
            answers.append(await answer(reader))
    assert [took_shortcut(headers) for _, headers, _ in answers] == [True, False]
    for _, headers, _ in answers:
        assert headers.pop("Date").endswith(" GMT")
        for name in ("Server", "Connection"):
            headers.pop(name, None)
    assert answers[0] == answers[1]


async def test_a_connection_returns_to_the_shortcut_after_a_list(wire):
    async with connection(wire) as (reader, writer):
        ways = []
        for sent in (("POST", CONFIG_MAPS, config_map("a")), ("GET", CONFIG_MAPS), ("GET", f"{CONFIG_MAPS}/a")):
            writer.write(request(wire, *sent))
            ways.append(took_shortcut((await answer(reader))[1]))
    assert ways == [True, False, True]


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


LINES = [b"Content-Length: 2", b"content-length: 2", b"Content-Length: +2", b"Content-Length: 0", b"Content-Length : 2"]
LINES += [b"Transfer-Encoding: chunked", b"Connection: close", b"Connection: Keep-Alive", b"Upgrade: h2c", b" folded"]
LINES += [b"A: b", b"A:b", b"B: c d", b"C: d ", b"D: e\nE: f", b"F: \xe9", b"G:", b""]


@given(
    st.sampled_from([b"/", b"/a?b=%20c", b"/a#b", b"//a", b"/\xff", b"/a b"]),
    st.lists(st.sampled_from(LINES), max_size=3),
    st.sampled_from([b"", b"{}", b"{} "]),
)
def test_what_the_shortcut_takes_it_reads_as_aiohttp_does(target, lines, body):
    data = b"\r\n".join([b"POST %b HTTP/1.1" % target, b"Host: test", *lines, b"", body])
    if (ours := whole_request(None, data)) is None:
        assert (target, lines, body) != (b"/", [], b"")
        return
    loop = asyncio.new_event_loop()
    try:
        [(theirs, content)], upgraded, rest = HttpRequestParser(BaseProtocol(loop), loop, 1 << 16).feed_data(data)
        assert (content.is_eof(), theirs.should_close, upgraded, rest) == (True, False, False, b"")
        assert (ours.raw_path, ours.headers, ours.content.read_nowait()) == (
            theirs.path,
            theirs.headers,
            content.read_nowait(),
        )
    finally:
        loop.close()
