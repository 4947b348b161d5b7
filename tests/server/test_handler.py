"""Bodies, forms of answer, headers and limits."""

import asyncio
import gzip
import json
import socket

import aiohttp
import pytest
import yaml

from kubette.api.errors import InputError, ReplyLost
from kubette.api.requests import MERGE_PATCH
from kubette.cluster.wiring.services import ServiceMap
from kubette.server.server import Server
from kubette.server.wire import bodies, encoding, listing, protobuf
from kubette.server.wire.negotiation import PROTOBUF
from kubette.server.wire.paths import parse_target
from tests.support.wire import CONFIG_MAPS, TABLE, config_map, pod, until

JSON = {"Content-Type": "application/json"}


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("GET /api/v1/pods", "list  v1 pods   "),
        ("GET /api/v1/pods?watch=True", "watch  v1 pods   "),
        ("GET /api/v1/pods?watch=0&watch=1", "list  v1 pods   "),
        ("GET /api/v1/pods?fieldSelector=metadata.name%3Da", "list  v1 pods  a "),
        ("GET /api/v1/watch/namespaces/n/pods/a", "watch  v1 pods n a "),
        ("GET /api/v1/namespaces/n/", "get  v1 namespaces  n "),
        ("PUT /api/v1/namespaces/n/finalize", "update  v1 namespaces  n finalize"),
        ("DELETE /apis/apps/v1/namespaces/n/deployments", "deletecollection apps v1 deployments n  "),
        ("PATCH /apis/apps/v1/namespaces/n/deployments/a%3Ab/scale", "patch apps v1 deployments n a:b scale"),
        ("POST /apis/apps/v1", "post      "),
    ],
)
def test_a_url_names_a_request(line, expected):
    request, _ = parse_target(*line.split())
    fields = ("verb", "group", "version", "plural", "namespace", "name", "subresource")
    assert " ".join(getattr(request, field) for field in fields) == expected


async def test_verbs_round_trip(wire):
    created = await wire("POST", CONFIG_MAPS, data=json.dumps(config_map("a")), skip_auto_headers=["Content-Type"])
    assert created.status == 201
    patch = {"data": '{"data":{"k":"v"}}', "headers": {"Content-Type": MERGE_PATCH}}
    assert (await wire("PATCH", f"{CONFIG_MAPS}/a", **patch)).json["data"] == {"k": "v"}
    assert (await wire("PUT", f"{CONFIG_MAPS}/a", json=created.json)).json["reason"] == "Conflict"
    assert (await wire("DELETE", f"{CONFIG_MAPS}/a")).json["status"] == "Success"
    assert (await wire.get(CONFIG_MAPS)).json["items"] == []


async def test_yaml_both_ways_keeps_strings_as_strings(wire):
    text = "metadata: {name: a}\ndata: {a: 'y', b: '1e3', c: '0o7', d: 'on'}"
    headers = {"Content-Type": "application/yaml", "Accept": "application/yaml"}
    answer = await wire("POST", CONFIG_MAPS, data=text, headers=headers)
    assert answer.headers["Content-Type"] == "application/yaml"
    assert "data:\n  a: 'y'\n  b: '1e3'\n  c: '0o7'\n  d: 'on'\n" in answer.text


@pytest.mark.parametrize(
    ("method", "path", "options", "code"),
    [
        ("POST", CONFIG_MAPS, {"data": '{"metadata":', "headers": JSON}, 400),
        ("POST", CONFIG_MAPS, {"data": "", "headers": JSON}, 400),
        ("POST", CONFIG_MAPS, {"data": "[" * 20_000, "headers": JSON}, 400),
        ("POST", CONFIG_MAPS, {"data": "{}", "headers": {"Content-Type": "text/plain"}}, 415),
        ("PATCH", f"{CONFIG_MAPS}/a", {"data": "{}", "headers": JSON}, 415),
        ("POST", "/api/v1/absent", {"data": "{", "headers": JSON}, 404),
        ("GET", CONFIG_MAPS, {"headers": {"Accept": "text/html"}}, 406),
        ("GET", f"{CONFIG_MAPS}?watch=1", {"headers": {"Accept": "application/yaml"}}, 406),
        ("GET", f"{CONFIG_MAPS}?watch=1&timeoutSeconds=x", {}, 400),
        ("GET", f"{CONFIG_MAPS}?timeout=soon", {}, 400),
        ("GET", f"{CONFIG_MAPS}/a%25b", {}, 400),
        ("GET", f"{CONFIG_MAPS}/a/b/c", {}, 404),
        ("OPTIONS", CONFIG_MAPS, {}, 405),
        ("POST", "/version", {}, 405),
    ],
)
async def test_bad_requests_get_a_status(wire, method, path, options, code):
    answer = await wire(method, path, **options)
    assert (answer.status, yaml.safe_load(answer.data)["code"]) == (code, code)


async def test_malformed_http_is_refused_without_a_traceback(wire, caplog):
    async with wire.raw("GET /version", "a header with no colon") as (reader, _):
        assert b" 400 " in await reader.readline()
    assert not caplog.records


async def test_a_body_past_the_limit_is_refused_with_or_without_a_length(wire):
    async def pieces():
        for _ in range(4):
            yield b" " * (1 << 20)

    async with wire.raw(f"POST {CONFIG_MAPS}", f"Content-Length: {bodies.MAX_BODY_BYTES + 1}") as (reader, _):
        assert b" 413 " in await reader.readline()
    assert (await wire("POST", CONFIG_MAPS, data=pieces(), headers=JSON)).json["reason"] == "RequestEntityTooLarge"


async def test_expect_continue_is_answered(wire):
    assert (await wire("POST", CONFIG_MAPS, json=config_map("a"), expect100=True)).status == 201


async def test_warnings_and_audit_ids_are_headers(wire):
    answer = await wire("POST", CONFIG_MAPS, json=config_map("a") | {"one": 1, "two\r\n": 2})
    assert answer.headers.getall("Warning") == [
        r'299 - "unknown field \"one\""',
        r'299 - "unknown field \"two\\r\\n\""',
    ]
    assert len(answer.headers["Audit-Id"]) == 36
    assert (await wire("GET", "/version", headers={"Audit-Id": "mine"})).headers["Audit-Id"] == "mine"


@pytest.mark.parametrize("count", [0, 3, 130])
async def test_every_form_of_a_list_has_the_same_objects(wire, count, monkeypatch):
    monkeypatch.setattr(encoding, "CHUNK_BYTES", 5000)
    monkeypatch.setattr(listing, "MAX_KEPT_BYTES", 5000)
    names = [f"item-{number:03}" for number in range(count)]
    for name in names:
        await wire.plane.create(config_map(name, key="välue"))
    plain = (await wire.get(CONFIG_MAPS)).json
    assert [item["metadata"]["name"] for item in plain["items"]] == names
    assert not any("kind" in item or "apiVersion" in item for item in plain["items"])
    assert (await wire.get(CONFIG_MAPS)).json == plain
    assert (await wire.get(f"{CONFIG_MAPS}?pretty=true")).text == json.dumps(plain, indent=2, ensure_ascii=False)
    assert yaml.load((await wire.get(CONFIG_MAPS, "application/yaml")).data, yaml.CSafeLoader) == plain
    assert [row["cells"][0] for row in (await wire.get(CONFIG_MAPS, TABLE)).json["rows"]] == names
    assert protobuf.decode((await wire.get(CONFIG_MAPS, PROTOBUF)).data).get("items", []) == plain["items"]
    partial = await wire.get(CONFIG_MAPS, TABLE.replace("Table", "PartialObjectMetadataList"))
    assert [item["metadata"] for item in partial.json["items"]] == [item["metadata"] for item in plain["items"]]


async def test_a_repeated_list_shows_a_change(wire):
    created = await wire.plane.create(config_map("a", key="old"))
    await wire.get(CONFIG_MAPS)
    await wire.plane.patch(created, {"data": {"key": "new"}})
    assert (await wire.get(CONFIG_MAPS)).json["items"][0]["data"] == {"key": "new"}


async def test_only_large_answers_are_compressed(wire):
    await wire.plane.create(config_map("large", key="x" * 200_000))
    await wire.plane.create(config_map("small"))
    options = {"headers": {"Accept-Encoding": "gzip"}, "auto_decompress": False}
    assert len(gzip.decompress((await wire("GET", f"{CONFIG_MAPS}/large", **options)).data)) > 200_000
    assert (await wire("GET", f"{CONFIG_MAPS}/small", **options)).json["kind"] == "ConfigMap"


async def test_a_request_that_outlasts_its_timeout_gets_504_and_stores_nothing(wire):
    held = wire.plane.hold(verb="create")
    answer = await wire("POST", f"{CONFIG_MAPS}?timeout=10ms", json=config_map("late"))
    held.release()
    assert (answer.status, answer.json["reason"]) == (504, "Timeout")
    await wire.plane.settle()
    assert (await wire.get(f"{CONFIG_MAPS}/late?timeout=0s")).status == 404


async def test_a_client_that_leaves_does_not_cancel_its_write(wire):
    held, body = wire.plane.hold(verb="create"), json.dumps(config_map("a")).encode()
    async with wire.raw(f"POST {CONFIG_MAPS}", f"Content-Length: {len(body)}") as (_, writer):
        writer.write(body)
        await until(lambda: held.caught)
    await until(lambda: not wire.server._running[0].open)
    held.release()
    await wire.plane.settle()
    assert await wire.plane.current(config_map("a"))


async def test_a_lost_reply_drops_the_connection_and_leaves_no_watch_open(wire):
    wire.plane.fail(ReplyLost(), after=True, times=-1, plural="configmaps")
    for method, path in (("POST", CONFIG_MAPS), ("GET", f"{CONFIG_MAPS}?watch=1")):
        with pytest.raises(aiohttp.ServerDisconnectedError):
            await wire(method, path, json=config_map("a"))
    assert wire.plane.store.cache.get("configmaps", "default", "a")
    assert not wire.plane.registry.catalog.find("", "v1", "configmaps").watches


@pytest.mark.parametrize("is_admin", [False, True])
async def test_too_many_requests_in_flight_get_429_and_spare_other_users_and_health(wire, is_admin):
    wire.server._running[1]._allowances[is_admin].requests = 1
    await wire.grant("ann", verbs=["list"], resources=["configmaps"])
    held, users = wire.plane.hold(verb="list"), ({"Impersonate-User": "ann"}, {})
    crowd, other = users[is_admin], users[not is_admin]
    first = asyncio.create_task(wire("GET", CONFIG_MAPS, headers=crowd))
    await until(lambda: held.caught)
    refused = await wire("GET", CONFIG_MAPS, headers=crowd)
    assert (refused.status, refused.headers["Retry-After"]) == (429, "1")
    assert (await wire("GET", CONFIG_MAPS, headers=other)).status == 200
    assert (await wire("GET", "/readyz", headers=crowd)).status == 200
    held.release()
    assert (await first).status == (await wire("GET", CONFIG_MAPS, headers=crowd)).status == 200


async def test_too_many_bytes_in_flight_get_429_until_their_senders_leave(wire):
    allowance = wire.server._running[1]._allowances[True]
    allowance.body_bytes = 1000
    async with wire.raw(f"POST {CONFIG_MAPS}", "Content-Length: 1000"):
        await until(lambda: not allowance.body_bytes)
        assert (await wire("POST", CONFIG_MAPS, json=config_map("a"))).status == 429
        assert (await wire.get(CONFIG_MAPS)).status == 200
    await until(lambda: allowance.body_bytes)
    assert (await wire("POST", CONFIG_MAPS, json=config_map("a"))).status == 201


async def test_a_port_in_use_is_named(plane):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port, credentials = taken.getsockname()[1], plane.identity.credentials
        server = Server(plane.registry, plane.scope, credentials, port=port, resolver=ServiceMap({}), streams=None)
        with pytest.raises(InputError, match=rf"port {port} of 127\.0\.0\.1: address already in use"):
            await server.start()
        await server.stop()


async def test_a_scale_has_its_own_table_and_a_token_has_none(wire):
    template = {"metadata": {"labels": {"a": "b"}}, "spec": pod("")["spec"]}
    header = {"apiVersion": "v1", "kind": "ReplicationController", "metadata": {"name": "a"}}
    await wire.plane.create(header | {"spec": {"replicas": 3, "template": template}})
    scale = await wire.get("/api/v1/namespaces/default/replicationcontrollers/a/scale", TABLE)
    assert scale.json["rows"][0]["cells"] == ["a", 3, 0, "0s"]
    for accept, kind in ((TABLE, "Status"), (f"{TABLE},application/json", "TokenRequest")):
        path = "/api/v1/namespaces/default/serviceaccounts/default/token"
        assert (await wire("POST", path, json={}, headers={"Accept": accept})).json["kind"] == kind


async def test_clients_learn_that_the_server_does_the_rate_limiting(wire):
    exempt = (await wire.get("/apis/flowcontrol.apiserver.k8s.io/v1/flowschemas/exempt")).json["metadata"]["uid"]
    assert (await wire("HEAD", "/livez/ping")).headers["X-Kubernetes-PF-FlowSchema-UID"] == exempt
