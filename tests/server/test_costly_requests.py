"""Work that would hold the loop runs on a thread, and gives the same answers there."""

import asyncio
import threading

import pytest

from kubette.api.requests import APPLY_PATCH, MERGE_PATCH
from kubette.api.selectors import Selector
from kubette.crds import cel_rules, pruning
from tests.support.definitions import definition, object_of, version, widget
from tests.support.plane import running_plane
from tests.support.wire import CONFIG_MAPS, wired

WIDGETS = "/apis/example.com/v1/widgets"


@pytest.fixture
async def wire(tmp_path):
    async with running_plane(frozen=False) as plane, wired(plane, tmp_path) as running:
        yield running


async def beside_a_health_check(wire, request, monkeypatch, owner, name):
    """The request's answer. Its call of `owner.name` on a thread is held until /livez has answered."""
    loop, entered, answered, original = (
        asyncio.get_running_loop(),
        asyncio.Event(),
        threading.Event(),
        getattr(owner, name),
    )

    def held(*arguments, **options):
        if threading.current_thread() is not threading.main_thread():
            loop.call_soon_threadsafe(entered.set)
            assert answered.wait(30)
        return original(*arguments, **options)

    with monkeypatch.context() as patch:
        patch.setattr(owner, name, held)
        answer = asyncio.create_task(request)
        answer.add_done_callback(lambda _: entered.set())
        await entered.wait()
        assert (await wire.get("/livez")).status == 200
        assert not answer.done()
        answered.set()
        return await answer


@pytest.mark.parametrize(("last", "code"), [(299, 201), (298, 422)])
async def test_a_small_object_under_a_costly_rule_stalls_nobody(wire, monkeypatch, last, code):
    unique = [{"rule": "self.all(a, self.exists_one(b, a == b))"}]
    ports = {"type": "array", "maxItems": 300, "items": {"type": "integer"}, "x-kubernetes-validations": unique}
    await wire.plane.create(definition(version(schema=object_of(ports=ports))))
    await wire.plane.settle()
    request = wire("POST", WIDGETS, json=widget(ports=[*range(299), last]))
    assert (await beside_a_health_check(wire, request, monkeypatch, cel_rules, "broken_rules")).status == code


async def test_a_large_object_stalls_nobody_when_it_is_applied_patched_or_read_in_another_version(wire, monkeypatch):
    await wire.plane.create(definition(version("v1"), version("v2", storage=False)))
    await wire.plane.settle()
    items = [{"n": number} for number in range(8000)]
    requests = [
        ("PATCH", f"{WIDGETS}/a?fieldManager=one", APPLY_PATCH, widget(items=items)),
        ("PATCH", f"{WIDGETS.replace('v1', 'v2')}/a", MERGE_PATCH, {"note": "small"}),
        ("GET", f"{WIDGETS.replace('v1', 'v2')}/a", "", None),
    ]
    for method, path, media, body in requests:
        request = wire(method, path, json=body, headers={"Content-Type": media})
        answer = await beside_a_health_check(wire, request, monkeypatch, pruning.Pruner, "prune")
        assert answer.json["items"] == items
    assert [entry["apiVersion"][-2:] for entry in answer.json["metadata"]["managedFields"]] == ["v1", "v2"]


@pytest.mark.parametrize("encoding", ["identity", "gzip"])
async def test_a_very_long_refusal_arrives_whole(wire, encoding):
    body = {"metadata": {"name": "a"}, "data": {f"bad key {number}": "" for number in range(10_000)}}
    answer = await wire("POST", CONFIG_MAPS, json=body, headers={"Accept-Encoding": encoding})
    assert (answer.status, len(answer.json["details"]["causes"])) == (422, 10_000)
    assert len(answer.data) > 4 << 20


async def test_a_list_with_a_very_long_selector_stalls_nobody(wire, monkeypatch):
    for number in range(30):
        metadata = {"name": f"c{number}", "labels": {"n": str(number)}}
        await wire.plane.create({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata})
    request = wire("GET", CONFIG_MAPS, params={"labelSelector": f"n,n notin ({','.join(map(str, range(1, 3000)))})"})
    answer = await beside_a_health_check(wire, request, monkeypatch, Selector, "matches")
    assert [item["metadata"]["name"] for item in answer.json["items"]] == ["c0"]


async def test_a_large_object_from_this_process_stalls_nobody(wire, monkeypatch):
    await wire.plane.create(definition())
    await wire.plane.settle()
    request = wire.plane.create(widget(items=list(range(10_000))))
    assert len((await beside_a_health_check(wire, request, monkeypatch, pruning.Pruner, "prune"))["items"]) == 10_000
