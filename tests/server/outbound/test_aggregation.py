import asyncio
import gc
import ssl
from contextlib import asynccontextmanager

import aiohttp
import pytest

from kubette.api.objects import condition_of
from kubette.client.discovery import AGGREGATED
from kubette.client.tls import load_identity
from kubette.server.auth.credentials import issue
from tests.support.wire import always, backend, encoded, http_answer, until

GROUP = "/apis/things.example.com/v1"
THINGS = f"{GROUP}/things"
RESOURCES = {
    "groupVersion": "things.example.com/v1",
    "resources": [{"name": "things", "kind": "Thing", "namespaced": False, "verbs": ["list"]}],
}
ONE_CHUNK = b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n5\r\nfirst\r\n"


async def register(wire):
    spec = {
        "group": "things.example.com",
        "version": "v1",
        "groupPriorityMinimum": 100,
        "versionPriority": 10,
        "service": {"namespace": "team", "name": "things", "port": 443},
        "caBundle": encoded(wire.credentials.ca_certificate),
    }
    header = {"apiVersion": "apiregistration.k8s.io/v1", "kind": "APIService"}
    created = await wire.plane.create({**header, "metadata": {"name": "v1.things.example.com"}, "spec": spec})
    await wire.plane.settle()
    return created


@asynccontextmanager
async def extension(wire, answer):
    """Like a real one, it trusts the front proxy that the cluster's ConfigMap names."""
    trust = wire.plane.store.cache.get("configmaps", "kube-system", "extension-apiserver-authentication")["data"]
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.verify_mode = ssl.CERT_REQUIRED
    tls.load_verify_locations(cadata=trust["requestheader-client-ca-file"])
    pair = issue(wire.credentials.ca, "things", hosts=["things.team.svc"])
    load_identity(tls, pair.certificate + pair.key)

    async def serve(request, reader, writer):
        return http_answer(RESOURCES) if f" {GROUP} " in request.line else await answer(request, reader, writer)

    async with backend(serve, tls=tls) as (address, received):
        wire.services.add("team/things", address)
        yield await register(wire), received


async def availability(wire, service):
    condition = condition_of(await wire.plane.current(service), "Available")
    version = (await wire.get("/apis", AGGREGATED)).json["items"][-1]["versions"][0]
    return condition["status"], condition["reason"], version["freshness"]


async def test_a_request_arrives_with_its_user_and_without_its_credentials(wire):
    async with extension(wire, always(http_answer({"items": []}, 201))) as (_, received):
        await wire.grant("ann", verbs=["create"], resources=["things"], apiGroups=["things.example.com"])
        headers = {"Impersonate-User": "ann", "Impersonate-Extra-Scope": "a", "X-Remote-Group": "system:masters"}
        answer = await wire("POST", f"{THINGS}?a=b%20c", headers=headers, data=b"body")
        assert (await wire("GET", THINGS, headers=headers)).status == 403
    assert (answer.status, answer.json) == (201, {"items": []})
    request = received[-1]
    assert (request.line, request.body) == (f"POST {THINGS}?a=b%20c HTTP/1.1", b"body")
    assert request.certificate["subject"] == ((("commonName", "front-proxy-client"),),)
    identity = [request.all(f"X-Remote-{name}") for name in ("User", "Group", "Extra-scope")]
    assert identity == [["ann"], ["system:authenticated"], ["a"]]
    assert not request.all("Authorization") and not request.all("Impersonate-User")


async def test_availability_and_discovery_follow_the_backend(wire):
    async with extension(wire, always(b"")) as (service, _):
        assert await availability(wire, service) == ("True", "Passed", "Current")
        assert "things" in await wire.kubectl("api-resources", "--api-group=things.example.com")
    await wire.plane.advance(30)
    assert await availability(wire, service) == ("False", "FailedDiscoveryCheck", "Stale")
    assert (await wire.get(THINGS)).status == 503
    await wire.plane.settle()
    await wire.plane.delete(service)
    assert (await wire.get(THINGS)).status == (await wire.get("/apis/things.example.com")).status == 404


async def test_a_service_that_is_not_mapped_is_unavailable_at_once(wire):
    assert await availability(wire, await register(wire)) == ("False", "ServiceNotFound", "Stale")
    assert (await wire.get(GROUP)).status == 503


async def test_a_backend_that_hangs_up_breaks_its_streams_quietly(wire, caplog):
    """Each client gets what was sent and then a broken stream, with no traceback (kubernetes/kubernetes#82588)."""
    exiting = asyncio.Event()

    async def one_chunk(request, reader, writer):
        writer.write(ONE_CHUNK)
        await exiting.wait()

    async with extension(wire, one_chunk):
        watches = [await wire.open("GET", f"{THINGS}?watch=1") for _ in range(100)]
        await wire.plane.settle()
        assert [await watch.content.readexactly(5) for watch in watches] == [b"first"] * 100
        exiting.set()
        for watch in watches:
            with pytest.raises(aiohttp.ClientPayloadError):
                await watch.content.readany()
        await until(lambda: not wire.server._running[0].open)
        assert (await wire.get(GROUP)).json == RESOURCES
    gc.collect()
    assert not caplog.records


async def test_a_backend_that_hangs_up_before_its_headers_gives_503(wire, caplog):
    """A backend that hangs up is no bug of the server's, so nothing is logged (kubernetes/kubernetes#82588)."""
    async with extension(wire, always(b"")):
        assert (await wire.get(THINGS)).json["message"] == "error trying to reach service: EOF"
    assert not caplog.records


async def test_a_client_that_leaves_closes_the_backends_connection(wire):
    closed = asyncio.Event()

    async def wait_for_the_end(request, reader, writer):
        writer.write(ONE_CHUNK)
        await reader.read()
        closed.set()

    async with extension(wire, wait_for_the_end):
        (await wire.open("GET", f"{THINGS}?watch=1")).close()
        await closed.wait()


async def test_a_bug_is_reported_exactly_once(wire, caplog):
    """Only a hang-up goes unlogged (kubernetes/kubernetes#82588)."""
    crashes = []
    wire.server._scope.on_crash = lambda where, error: crashes.append(error)
    wire.plane.fail(bug := KeyError("bug"), plural="namespaces")
    assert (await wire.get("/api/v1/namespaces")).json["reason"] == "InternalError"
    assert crashes == [bug] and not caplog.records
