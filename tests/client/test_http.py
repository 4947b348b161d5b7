"""`HttpClient` against our server, a real kube-apiserver, and servers that misbehave."""

import asyncio
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from kubette.api import errors
from kubette.api.errors import ApiError, Conflict
from kubette.api.objects import name_of, revision_of
from kubette.api.requests import Request
from kubette.api.resource import built_ins
from kubette.api.resources import CONFIG_MAPS, PODS
from kubette.client import discovery, http, watches
from kubette.client.kubeconfig import Connection, load_connection
from kubette.client.watches import EventDecoder
from tests.support.wire import always, backend, config_map, connected, http_answer, pod, until


@pytest.fixture
async def client(wire):
    async with connected(load_connection(wire.kubeconfig), wire.plane.scope) as client:
        yield client


async def events_of(watch, count):
    events = []
    while len(events) < count:
        events += await watch.next_events()
    return events


async def every_verb(client):
    created = await client.named("mine").create(CONFIG_MAPS, config_map("verbs", key="1"))
    assert created["metadata"]["managedFields"][0]["manager"] == "mine"
    only = {"fieldSelector": "metadata.name=verbs", "resourceVersion": str(revision_of(created))}
    watch = await client.watch(CONFIG_MAPS, "default", only)
    applied = await client.apply(CONFIG_MAPS, config_map("verbs", other="2"), manager="applier")
    assert await client.list(CONFIG_MAPS, "default", fields="metadata.name=verbs") == [applied]
    with pytest.raises(Conflict):
        await client.update(CONFIG_MAPS, created)
    patch = Request("patch", "", "v1", "configmaps", "default", "verbs", body={"typo": 1})
    patch.patch_type = "application/merge-patch+json"
    await client.send(patch)
    assert patch.warnings == ['unknown field "typo"']
    await client.delete(CONFIG_MAPS, "default", "verbs", uid=created["metadata"]["uid"])
    assert await client.find(CONFIG_MAPS, "default", "verbs") is None
    assert [event.type for event in await events_of(watch, 2)] == ["MODIFIED", "DELETED"]
    watch.close()
    assert (await client.send(Request("get", path="/readyz"))).body == "ok"


async def test_every_verb(client):
    await every_verb(client)


async def test_every_verb_against_upstream(upstream_api, plane):
    async with connected(load_connection(upstream_api.kubeconfig), plane.scope) as client:
        await every_verb(client)


@pytest.mark.parametrize("accept", [discovery.AGGREGATED, "application/json"])
async def test_either_form_of_discovery_gives_every_resource(client, monkeypatch, accept):
    def facts(resource):
        return resource, resource.kind, resource.namespaced, resource.verbs, resource.short_names, resource.subresources

    monkeypatch.setattr(discovery, "AGGREGATED", accept)
    assert list(map(facts, await client.discover())) == list(map(facts, built_ins().values()))


async def test_a_long_list_comes_in_pages_or_whole_if_they_expire(client, plane, monkeypatch):
    monkeypatch.setattr(http, "PAGE_SIZE", 2)
    for name in "abcde":
        await plane.create(config_map(name))
    plane.requests.clear()
    assert "".join(map(name_of, await client.list(CONFIG_MAPS, "default"))) == "abcde"
    assert len(plane.requests) == 3

    async def expire(request, proceed):
        if "continue" in request.options:
            raise errors.expired("too old")
        return await proceed(request)

    plane.registry.interceptors.append(expire)
    assert "".join(map(name_of, await client.list(CONFIG_MAPS, "default"))) == "abcde"


@pytest.mark.parametrize("name", ["", "..", "a/status"])
async def test_a_name_cannot_lead_to_another_path(client, plane, name):
    with pytest.raises(ApiError):
        await client.delete(CONFIG_MAPS, "default", name)
    assert not plane.requests


@pytest.mark.parametrize("code", [429, 503])
async def test_retry_after_is_honoured(client, plane, code):
    plane.fail(errors.from_status({"code": code, "details": {"retryAfterSeconds": 20}}), verb="create")
    creating = asyncio.create_task(client.create(CONFIG_MAPS, config_map("a")))
    await until(lambda: plane.scope.clock.retries_within(20))
    await plane.advance(9)
    assert len(plane.requests) == 1
    await plane.advance(11)
    assert name_of(await creating) == "a"


async def test_a_server_that_is_gone_is_a_503(client, wire):
    await wire.server.stop()
    with pytest.raises(ApiError, match="connection refused") as raised:
        await client.list(CONFIG_MAPS)
    assert raised.value.code == 503


async def test_an_error_that_is_no_status_keeps_its_code_and_text(plane):
    answer = always(http_answer(b"no upstream", 502))
    async with backend(answer) as (address, _), connected(Connection(f"http://{address}"), plane.scope) as client:
        with pytest.raises(ApiError, match="502: no upstream"):
            await client.list(CONFIG_MAPS)


async def test_waiting_on_a_watch_is_not_work_and_closing_ends_the_wait(client, plane):
    watch = await client.watch(CONFIG_MAPS, "default")
    waiting = plane.scope.spawn(watch.next_events(), "waiting")
    await plane.settle()
    watch.close()
    assert not await waiting


async def test_the_largest_objects_can_be_watched_live_and_replayed(client):
    """No layer caps an event below what the store takes (kubernetes/kubernetes#72053)."""

    def sized(name, size):
        return pod(
            name, containers=[{"name": "main", "image": "app", "env": [{"name": "A", "value": "é" * (size // 2)}]}]
        )

    since = {"resourceVersion": (await client.call("list", PODS))["metadata"]["resourceVersion"]}
    live = await client.watch(PODS, "default", since)
    large = await client.create(PODS, sized("large", 1_468_000))
    await client.patch(PODS, "default", "large", {"metadata": {"labels": {"a": "b"}}})
    await client.delete(PODS, "default", "large")
    with pytest.raises(ApiError, match="too large"):
        await client.create(PODS, sized("too-large", 2 << 20))
    await client.create(PODS, pod("small"))
    for watch in (live, await client.watch(PODS, "default", since)):
        events = []
        while not events or name_of(events[-1].object) != "small":
            events += await watch.next_events()
        assert [event.type for event in (*events[:2], *events[-2:])] == ["ADDED", "MODIFIED", "DELETED", "ADDED"]
        assert all(event.object["spec"] == large["spec"] for event in events[:-1])
        watch.close()


@given(st.lists(st.text('aé€😀\n"\u2028'), max_size=4), st.integers(1, 9))
def test_events_survive_any_cut(texts, size):
    """An event is decoded even when it is cut inside a character (kubernetes/kubernetes#72053)."""
    lines = (json.dumps({"type": "ADDED", "object": {"text": text}}, ensure_ascii=False) + "\n" for text in texts)
    data, decoder = "".join(lines).encode(), EventDecoder()
    events = [event for start in range(0, len(data), size) for event in decoder.feed(data[start : start + size])]
    assert ([event.object["text"] for event in events], decoder.failure) == (texts, None)


@pytest.mark.parametrize(
    ("rest", "problem"),
    [
        (b'{"type":"ADDED","object":{"text":"' + b"x" * 200, "longer than 100 bytes"),
        (b'{"type":"ADDED","object":{', "unable to decode"),
        (b'{"type":"ERROR","object":{"code":410,"message":"too old"}}\n', "too old"),
    ],
)
async def test_a_bad_event_is_an_error_after_the_good_ones(plane, monkeypatch, rest, problem):
    """An event past the limit is never handed over cut short (kubernetes/kubernetes#72053)."""
    monkeypatch.setattr(watches, "MAX_EVENT_BYTES", 100)
    answer = always(http_answer(b'{"type":"ADDED","object":{}}\n' + rest))
    async with backend(answer) as (address, _), connected(Connection(f"http://{address}"), plane.scope) as client:
        watch = await client.watch(PODS)
        assert len(await watch.next_events()) == 1
        with pytest.raises(ApiError, match=problem):
            await watch.next_events()
