from kubette.api.objects import name_of
from kubette.api.resources import PERSISTENT_VOLUME_CLAIMS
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


async def test_a_pod_does_not_take_a_pvc_that_is_to_be_collected(stage):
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
