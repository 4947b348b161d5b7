import asyncio
import socket
from contextlib import asynccontextmanager
from dataclasses import replace

import pytest

from kubette.api.errors import ApiError, InputError
from kubette.api.resources import CONFIG_MAPS
from kubette.client.dialing import proxy_for
from kubette.client.http import HttpClient
from kubette.client.kubeconfig import Connection
from tests.support.wire import connected


@pytest.fixture(autouse=True)
def no_proxy_variables(monkeypatch):
    for name in ("https_proxy", "http_proxy", "no_proxy"):
        monkeypatch.delenv(name, raising=False)
        monkeypatch.delenv(name.upper(), raising=False)


@pytest.mark.parametrize(
    ("server", "no_proxy", "proxied"),
    [
        ("https://api.example.test", "", True),
        ("http://api.example.test", "", False),
        ("https://localhost", "", False),
        ("https://[::1]:6443", "", False),
        ("https://api.example.test", "*", False),
        ("https://api.example.test", "other, Example.test", False),
        ("https://api.example.test", "ample.test,", True),
        ("https://example.test", ".example.test", True),
        ("https://api.example.test", "*.example.test", False),
        ("https://api.example.test", "example.test:443", False),
        ("https://api.example.test:6443", "example.test:443", True),
        ("https://192.0.2.7", "192.0.2.0/24", False),
        ("https://192.0.2.7:6443", "192.0.2.7:6443", False),
        ("https://192.0.2.7", "2.7,198.51.100.0/24", True),
        ("https://[2001:db8::1]", "2001:db8::/32", False),
    ],
)
def test_the_environment_chooses_the_proxy_as_it_does_for_kubectl(monkeypatch, server, no_proxy, proxied):
    monkeypatch.setenv("HTTPS_PROXY", "proxy.test:3128")
    monkeypatch.setenv("no_proxy", no_proxy)
    assert str(proxy_for(server)) == ("http://proxy.test:3128" if proxied else "None")
    assert proxy_for(server, "socks5://named.test").host == "named.test"


async def test_a_proxy_of_an_unknown_kind_is_refused(plane):
    with pytest.raises(InputError, match="http, https or socks5"):
        HttpClient(Connection("https://127.0.0.1:1", proxy="ftp://127.0.0.1"), plane.scope)


async def http_handshake(reader, writer):
    line = (await reader.readuntil(b"\r\n\r\n")).decode()
    writer.write(b"HTTP/1.1 200 OK\r\n\r\n")
    return line.split()[1]


async def socks_handshake(reader, writer):
    await reader.readexactly((await reader.readexactly(2))[1])
    writer.write(b"\x05\x00")
    host = await reader.readexactly((await reader.readexactly(5))[4])
    port = int.from_bytes(await reader.readexactly(2))
    writer.write(b"\x05\x00\x00\x01" + bytes(6))
    return f"{host.decode()}:{port}"


@asynccontextmanager
async def proxy_to(port, handshake):
    """It joins every client to this port of loopback. Gives its address, and the targets that were asked for."""
    targets, tasks = [], []

    async def copy(reader, writer):
        try:
            while data := await reader.read(1 << 16):
                writer.write(data)
        finally:
            writer.transport.abort()

    async def serve(reader, writer):
        targets.append(await handshake(reader, writer))
        answers, requests = await asyncio.open_connection("127.0.0.1", port)
        tasks.extend((asyncio.create_task(copy(reader, requests)), asyncio.create_task(copy(answers, writer))))

    async with await asyncio.start_server(serve, "127.0.0.1", 0) as server:
        yield f"127.0.0.1:{server.sockets[0].getsockname()[1]}", targets
        await asyncio.gather(*tasks, return_exceptions=True)


@pytest.mark.parametrize(("scheme", "handshake"), [("http", http_handshake), ("socks5", socks_handshake)])
async def test_a_cluster_is_reached_through_a_proxy_that_resolves_its_name(wire, monkeypatch, scheme, handshake):
    connection = replace(wire.connection, server="https://cluster.test:6443", server_name="kubernetes")
    async with proxy_to(wire.server.port, handshake) as (address, targets):
        monkeypatch.setenv("HTTPS_PROXY", f"{scheme}://{address}")
        async with connected(connection, wire.plane.scope) as client:
            watch = await client.watch(CONFIG_MAPS, "default")
            sock = watch._response.connection.transport.get_extra_info("socket")
            assert sock.getsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE)
            watch.close()
    assert targets == ["cluster.test:6443"]


async def test_a_socks_proxy_that_is_down_is_a_503(wire):
    await wire.server.stop()
    async with connected(
        replace(wire.connection, proxy=f"socks5://127.0.0.1:{wire.server.port}"), wire.plane.scope
    ) as client:
        with pytest.raises(ApiError, match="cannot reach"):
            await client.list(CONFIG_MAPS)
