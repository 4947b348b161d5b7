"""StatefulSets and DaemonSets, whose pods each have a place of their own."""

from kubette.api.objects import name_of
from kubette.api.resources import PERSISTENT_VOLUME_CLAIMS
from kubette.controllers.workloads.daemon_plan import target_node
from tests.controllers.workloads import manifests as m


async def test_ordinals_go_down_one_at_a_time(stage):
    app = await stage.settled(m.stateful_set(3))
    await stage.converge()
    await stage.change(app, {"spec": {"replicas": 0}})
    assert list(map(name_of, await stage.pods())) == ["app-0", "app-1"]
    await stage.converge()
    assert [request.name for request in stage.writes("delete")] == ["app-2", "app-1", "app-0"]


async def test_the_next_ordinal_waits_for_min_ready_seconds(stage):
    await stage.settled(m.stateful_set(2, minReadySeconds=20))
    await stage.converge()
    await stage.advance(19)
    assert len(await stage.pods()) == 1
    await stage.advance(1)
    assert len(await stage.pods()) == 2


async def test_a_pod_does_not_take_a_claim_that_is_to_be_collected(stage):
    policy = {"whenScaled": "Delete"}
    app = await stage.settled(
        m.stateful_set(1, volumeClaimTemplates=m.CLAIMS, persistentVolumeClaimRetentionPolicy=policy)
    )
    for replicas in (0, 1):
        await stage.change(app, {"spec": {"replicas": replicas}})
    assert await stage.pods() == []
    [claim] = await stage.list(PERSISTENT_VOLUME_CLAIMS)
    await stage.patch(claim, {"metadata": {"finalizers": None}})
    await stage.delete(claim)
    await stage.settle()
    assert len(await stage.pods()) == len(await stage.list(PERSISTENT_VOLUME_CLAIMS)) == 1


async def test_claims_follow_a_change_of_the_retention_policy(stage):
    app = await stage.settled(m.stateful_set(1, volumeClaimTemplates=m.CLAIMS))
    for policy, owners in (("Delete", ["StatefulSet"]), ("Retain", [])):
        await stage.change(app, {"spec": {"persistentVolumeClaimRetentionPolicy": {"whenDeleted": policy}}})
        [claim] = await stage.list(PERSISTENT_VOLUME_CLAIMS)
        assert [owner["kind"] for owner in claim["metadata"].get("ownerReferences", ())] == owners


async def test_daemons_follow_nodes_as_they_come_change_and_go(stage):
    await stage.settled(m.daemon_set(template=m.template(nodeSelector={"gpu": "yes"})))
    first, second = await m.add_node(stage, "a", {"gpu": "yes"}), await m.add_node(stage, "b")
    await stage.settle()
    assert list(map(target_node, await stage.pods())) == ["a"]
    await stage.delete(first)
    await stage.change(second, {"metadata": {"labels": {"gpu": "yes"}}})
    assert list(map(target_node, await stage.pods())) == ["b"]


async def test_a_rolling_update_keeps_to_its_limits(stage):
    for name in "abcde":
        await m.add_node(stage, name)
    app = await stage.settled(m.daemon_set(updateStrategy=m.rolling(maxUnavailable="30%")))
    await stage.converge()
    await stage.change(app, m.with_image("two"))
    assert len(await stage.pods()) == 3
    await stage.converge()
    surging = {"template": m.template("three"), "updateStrategy": m.rolling(maxUnavailable=0, maxSurge=2)}
    await stage.change(app, {"spec": surging})
    assert len(await stage.pods()) == 7
    await stage.converge()
    assert [pod["spec"]["containers"][0]["image"] for pod in await stage.pods()] == ["three"] * 5


async def test_a_node_that_keeps_failing_its_daemon_waits_ever_longer(stage):
    await m.add_node(stage, "a")
    await stage.settled(m.daemon_set())
    waits = []
    for _ in range(4):
        await stage.end(*await stage.pods(), code=1)
        await stage.settle()
        waits.append(0)
        while not await stage.pods():
            await stage.advance(1)
            waits[-1] += 1
    assert waits == [0, 1, 2, 4]
