"""Namespace deletion, pod collection and the expiry of Events."""

import pytest

from kubette.api import errors
from kubette.api.objects import condition_of, is_terminating, name_of
from kubette.api.resources import EVENTS, PODS
from tests.controllers.stage import HOLD, add, config_map, core, node, pod, settled, start, widget
from tests.support.objects import crd


@pytest.fixture
async def doomed(plane):
    await start(plane, "namespace", "serviceaccount")
    return await add(plane, core("Namespace", "doomed"))


async def test_a_namespace_is_emptied_and_removed(plane, doomed):
    await add(plane, crd())
    inside = [await add(plane, each("a", namespace="doomed")) for each in (config_map, pod, widget)]
    outside = await add(plane, config_map("a"))
    await plane.delete(doomed)
    assert await settled(plane, doomed) is None
    assert [await plane.current(each) for each in (*inside, outside)] == [None, None, None, outside]


async def test_pods_go_first_and_what_remains_is_reported(plane, doomed):
    running = await add(plane, pod("running", "n1", namespace="doomed"))
    held = await add(plane, config_map("held", namespace="doomed", finalizers=[HOLD]))
    await plane.delete(doomed)
    remaining = condition_of(await settled(plane, doomed), "NamespaceContentRemaining")
    assert remaining["message"] == "Some resources are remaining: pods. has 1 resource instances"
    assert not is_terminating(await plane.current(held))
    await plane.delete(running, grace_seconds=0)
    finalizers = condition_of(await settled(plane, doomed), "NamespaceFinalizersRemaining")
    assert finalizers["message"].endswith(f"{HOLD} in 1 resource instances")
    await plane.patch(held, {"metadata": {"finalizers": None}})
    assert await settled(plane, doomed) is None


async def test_a_namespace_stays_while_its_content_cannot_be_deleted(plane, doomed):
    await add(plane, config_map("a", namespace="doomed"))
    trap = plane.fail(errors.unavailable("down"), times=-1, verb="deletecollection", plural="configmaps")
    await plane.delete(doomed)
    assert condition_of(await settled(plane, doomed), "NamespaceDeletionContentFailure")["status"] == "True"
    trap.release()
    await plane.advance(30)
    assert await plane.current(doomed) is None


async def test_pods_of_a_deleted_node_fail_after_a_quarantine(plane):
    gone, back = await plane.create(node("gone")), await plane.create(node("back"))
    await start(plane, "podgc")
    lost, kept = await add(plane, pod("lost", "gone", finalizers=[HOLD])), await add(plane, pod("kept", "back"))
    await plane.delete(gone)
    await plane.delete(back)
    await plane.advance(39)
    assert await plane.current(lost) == lost
    plane.pause_watches("nodes")
    await plane.create(node("back"))
    await plane.advance(1)
    lost = await plane.current(lost)
    assert (lost["status"]["phase"], condition_of(lost, "DisruptionTarget")["reason"]) == ("Failed", "DeletionByPodGC")
    assert lost["metadata"]["deletionGracePeriodSeconds"] == 0
    assert await plane.current(kept) == kept


async def test_terminating_pods_of_a_node_that_is_out_of_service_are_removed(plane):
    await start(plane, "podgc")
    down = await add(plane, node("down", ready="Unknown"))
    stuck = await add(plane, pod("stuck", "down"))
    await plane.delete(stuck)
    assert await settled(plane, stuck)
    await plane.patch(down, {"spec": {"taints": [{"key": "node.kubernetes.io/out-of-service", "effect": "NoExecute"}]}})
    assert await settled(plane, stuck) is None


async def test_the_oldest_finished_pods_beyond_the_limit_are_removed(plane):
    await start(plane, "podgc", terminated_pod_limit=2)
    for name in "dcba":
        await plane.create(pod(name) | {"status": {"phase": "Succeeded"}})
        await plane.advance(1)
    await plane.advance(20)
    assert [name_of(each) for each in await plane.client.list(PODS)] == ["a", "b"]


def event(name, message=""):
    return core("Event", name, {"involvedObject": {"kind": "Pod", "namespace": "default"}, "message": message})


async def event_names(plane):
    return [name_of(each) for each in await plane.client.list(EVENTS)]


async def test_an_event_expires_an_hour_after_its_last_write(plane):
    await plane.create(event("from-before"))
    await plane.advance(600)
    await start(plane, "event-expiry")
    repeated = await add(plane, event("repeated"))
    await add(plane, event("single"))
    await plane.advance(2999)
    assert len(await event_names(plane)) == 3
    await plane.patch(repeated, {"count": 2})
    await plane.advance(1)
    assert await event_names(plane) == ["repeated", "single"]
    await plane.advance(600)
    assert await event_names(plane) == ["repeated"]
    await plane.advance(3000)
    assert await event_names(plane) == []
    assert plane.scope.clock.next_due() is None


async def test_events_beyond_the_budget_go_oldest_first(plane):
    await start(plane, "event-expiry", event_bytes=35_000)
    for name in "edcba":
        await add(plane, event(name, "x" * 10_000))
    assert await event_names(plane) == ["a", "b", "c"]
