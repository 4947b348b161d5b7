import json

import pytest

from kubette.server.wire import encoding, watching
from kubette.store import history, watcher
from tests.support.wire import CONFIG_MAPS, TABLE, config_map, until


async def next_event(response):
    return json.loads(await response.content.readline())


def open_watches(wire):
    return wire.plane.registry.catalog.find("", "v1", "configmaps").watches


async def test_an_open_watch_lets_the_cluster_settle_and_ends_with_its_client(wire):
    async with wire.open("GET", f"{CONFIG_MAPS}?watch=1") as response:
        await wire.plane.create(config_map("a"))
        await wire.plane.advance(7200)
        assert (await next_event(response))["object"]["kind"] == "ConfigMap"
        assert len(open_watches(wire)) == 1
    await until(lambda: not open_watches(wire))


async def test_an_event_is_encoded_once_for_all_watchers(wire, monkeypatch):
    encoded, event_message = [], encoding.event_message
    monkeypatch.setattr(encoding, "event_message", lambda *event: encoded.append(event) or event_message(*event))
    responses = [await wire.open("GET", "/api/v1/watch/namespaces/default/configmaps") for _ in range(5)]
    await wire.plane.create(config_map("a"))
    assert [(await next_event(response))["type"] for response in responses] == ["ADDED"] * 5
    assert len(encoded) == 1
    for response in responses:
        response.close()


async def test_a_timeout_ends_the_stream_with_a_bookmark(wire):
    answer = await wire.get(f"{CONFIG_MAPS}?watch=1&allowWatchBookmarks=true&timeoutSeconds=1")
    assert answer.json["type"] == "BOOKMARK"
    assert answer.json["object"]["metadata"]["resourceVersion"] == str(wire.plane.store.cache.revision)


async def test_bookmarks_come_again_and_again(wire, monkeypatch):
    monkeypatch.setattr(watching, "BOOKMARK_SECONDS", 0.001)
    async with wire.open("GET", f"{CONFIG_MAPS}?watch=1&allowWatchBookmarks=true") as response:
        assert [(await next_event(response))["type"] for _ in range(3)] == ["BOOKMARK"] * 3


async def test_a_forgotten_revision_is_an_error_event(wire, monkeypatch):
    monkeypatch.setattr(history, "HISTORY_BYTES", 0)
    monkeypatch.setattr(history, "UNPACKED_BYTES", 0)
    for name in "abc":
        await wire.plane.create(config_map(name, key="x" * 500_000))
    event = (await wire.get(f"{CONFIG_MAPS}?watch=1&resourceVersion=1")).json
    assert (event["type"], event["object"]["code"]) == ("ERROR", 410)


async def test_tables_name_their_columns_once(wire):
    for name in "ab":
        await wire.plane.create(config_map(name))
    query = "watch=1&sendInitialEvents=true&resourceVersionMatch=NotOlderThan&allowWatchBookmarks=true"
    async with wire.open("GET", f"{CONFIG_MAPS}?{query}", headers={"Accept": TABLE}) as response:
        first, second, bookmark = [(await next_event(response))["object"] for _ in range(3)]
    assert first["columnDefinitions"] and not second["columnDefinitions"]
    assert second["rows"][0]["cells"][0] == "b"
    assert bookmark["rows"][0]["object"]["metadata"]["annotations"] == {"k8s.io/initial-events-end": "true"}


async def test_a_websocket_gets_one_message_for_each_event(wire):
    async with wire.websocket(f"{CONFIG_MAPS}?watch=1") as socket:
        await wire.plane.delete(await wire.plane.create(config_map("a")))
        assert [(await socket.receive_json())["type"] for _ in range(2)] == ["ADDED", "DELETED"]
    await until(lambda: not open_watches(wire))


async def test_a_watcher_that_stops_reading_is_dropped_and_stalls_nobody(wire, monkeypatch):
    monkeypatch.setattr(watcher, "MAX_BACKLOG_BYTES", 2 << 20)
    obj = await wire.plane.create(config_map("a"))
    async with wire.raw(f"GET {CONFIG_MAPS}?watch=1") as (stalled, _):
        await stalled.readline()
        for turn in range(200):
            await wire.plane.patch(obj, {"data": {"key": f"{turn:<900000}"}})
            await wire.plane.settle()
            if not open_watches(wire):
                break
        else:
            pytest.fail("the watcher was never dropped")
    assert (await wire.get("/readyz")).text == "ok"


async def test_stopping_the_server_ends_watches_cleanly(wire):
    async with wire.open("GET", f"{CONFIG_MAPS}?watch=1&allowWatchBookmarks=true") as response:
        await wire.server.stop()
        assert json.loads(await response.read())["type"] == "BOOKMARK"
