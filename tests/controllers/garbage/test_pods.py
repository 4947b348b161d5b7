from kubette.api.objects import condition_of, name_of
from kubette.api.resources import PODS
from tests.controllers.stage import HOLD, add, node, pod, settled, start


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
