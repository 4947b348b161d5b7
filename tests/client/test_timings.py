"""Each phase of a request moves the frozen clock by its own amount."""

import asyncio
import io
import json
import socket
import ssl

import aiohappyeyeballs
import aiohttp
import pytest

from kubette.api.errors import ApiError
from kubette.api.requests import Request
from kubette.client.kubeconfig import Connection
from kubette.client.tls import load_identity
from kubette.server.auth.credentials import issue, new_credentials
from kubette.tasks import Clock, Scope
from kubette.telemetry import logs
from tests.support.wire import backend, connected, until
from tools.upstream import free_port

CREDENTIALS = new_credentials()
TOKEN = "a-secret-token"
OK = b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nok"


class Rig:
    def __init__(self):
        self.scope, self.output = Scope(Clock(0)), io.StringIO()
        self.may_answer = asyncio.Event()
        self.may_answer.set()
        self.tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        pair = issue(CREDENTIALS.ca, "api", hosts=["localhost"])
        load_identity(self.tls, pair.certificate + pair.key)
        self.tls.sni_callback = lambda *_: self.take(30)

    def take(self, milliseconds):
        self.scope.clock.jump_to(self.scope.now() + milliseconds / 1000)

    async def answer(self, request, reader, writer):
        await self.may_answer.wait()
        self.take(40)
        writer.write(OK)
        await reader.readuntil(b"\r\n\r\n")
        return OK

    def client(self, port, verbosity):
        logs.configure(verbosity, json=True, stream=self.output)
        connection = Connection(f"https://localhost:{port}", CREDENTIALS.ca_certificate, TOKEN)
        return connected(connection, self.scope, pool_size=1)

    def records(self, message):
        return [record for record in map(json.loads, self.output.getvalue().splitlines()) if record["msg"] == message]

    def timings(self):
        responses = self.records("Response")
        return [{key: value for key, value in each.items() if key.endswith("illiseconds")} for each in responses]


@pytest.fixture
async def rig(monkeypatch):
    rig, start_connection = Rig(), aiohappyeyeballs.start_connection

    async def resolve(resolver, host, port, family):
        rig.take(10)
        return [{"hostname": host, "host": "127.0.0.1", "port": port, "family": socket.AF_INET, "proto": 0, "flags": 0}]

    async def dial(*arguments, **options):
        rig.take(20)
        return await start_connection(*arguments, **options)

    monkeypatch.setattr(aiohttp.DefaultResolver, "resolve", resolve)
    monkeypatch.setattr(aiohappyeyeballs, "start_connection", dial)
    yield rig
    logs.configure()
    assert TOKEN not in rig.output.getvalue()


def get(client):
    return client.send(Request("get", path="/readyz"))


async def test_a_new_connection_reports_each_phase(rig):
    """A slow request can be traced to its lookup, dial, handshake or server (kubernetes/kubernetes#105156)."""
    async with backend(rig.answer, tls=rig.tls) as (address, _), rig.client(address.split(":")[1], 9) as client:
        await get(client)
    phases = {"dnsLookup": 10, "dial": 20, "tlsHandshake": 30, "serverProcessing": 40}
    assert rig.timings() == [{"milliseconds": 100} | {f"{name}Milliseconds": each for name, each in phases.items()}]
    assert "Authorization: <masked>" in rig.records("Request")[0]["headers"]


async def test_a_reused_connection_reports_the_wait_for_it(rig):
    """The wait for the pool is not counted as the server's time (kubernetes/kubernetes#105156)."""
    rig.may_answer.clear()
    async with backend(rig.answer, tls=rig.tls) as (address, received), rig.client(address.split(":")[1], 9) as client:
        first = asyncio.create_task(get(client))
        await until(lambda: received)
        second = asyncio.create_task(get(client))
        await until(lambda: len(rig.records("Request")) == 2)
        rig.take(10)
        rig.may_answer.set()
        await asyncio.gather(first, second)
    assert rig.timings()[1] == {"milliseconds": 50, "getConnectionMilliseconds": 50, "serverProcessingMilliseconds": 0}


async def test_level_8_has_no_phases(rig):
    """Below verbosity 9 a response has only its total time (kubernetes/kubernetes#105156)."""
    async with backend(rig.answer, tls=rig.tls) as (address, _), rig.client(address.split(":")[1], 8) as client:
        await get(client)
    assert rig.timings() == [{"milliseconds": 100}]


async def test_a_failed_dial_names_its_address(rig):
    """A dial that fails has a record of its own, since no response follows (kubernetes/kubernetes#105156)."""
    async with rig.client(port := free_port(), 9) as client:
        with pytest.raises(ApiError):
            await get(client)
    (record,) = rig.records("Dial failed")
    assert record["address"] == f"localhost:{port}" and "Connect call failed" in record["err"]
