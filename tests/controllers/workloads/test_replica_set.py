from kubette.api import errors
from kubette.api.objects import condition_of, controller_of, with_metadata
from kubette.api.resources import PODS
from kubette.controllers.workloads.base import EXPECTATIONS_TIMEOUT
from tests.controllers.workloads import manifests as m


async def test_pods_are_not_made_twice_while_the_cache_stalls(stage, plane):
    plane.pause_watches("pods")
    app = await stage.settled(m.replica_set(3))
    await stage.change(app, {"metadata": {"labels": {"poke": "1"}}})
    await stage.advance(100 * EXPECTATIONS_TIMEOUT)
    assert len(await stage.pods()) == 3
    plane.resume_watches("pods")
    await stage.change(app, {"spec": {"replicas": 4}})
    assert len(await stage.pods()) == 4


async def test_a_deletion_with_a_lost_reply_takes_no_second_pod(stage, plane):
    app = await stage.settled(m.replica_set(2))
    plane.pause_watches("pods")
    plane.fail(errors.ReplyLost(), after=True, verb="delete", plural="pods")
    await stage.change(app, {"spec": {"replicas": 1}})
    assert len(stage.writes("delete")) == 1
    plane.resume_watches("pods")
    await stage.settle()
    assert (await stage.status(app))["replicas"] == len(await stage.pods()) == 1


async def test_an_owner_that_is_already_deleted_adopts_nothing(stage, plane):
    app = await stage.settled(m.replica_set(0))
    plane.pause_watches("replicasets")
    await stage.delete(app)
    orphan = await stage.settled(m.pod("orphan"))
    assert controller_of(await stage.current(orphan)) is None


async def test_a_refusal_stops_the_slow_start(stage, plane):
    refused = plane.fail(errors.forbidden(PODS, "", "exceeded quota"), times=-1, verb="create", plural="pods")
    app = await stage.settled(m.replica_set(400))
    assert len(refused.caught) < 20
    assert condition_of(await stage.current(app), "ReplicaFailure")["reason"] == "FailedCreate"
    await stage.patch(app, {"spec": {"replicas": 2}})
    refused.release()
    await stage.advance(60)
    assert "conditions" not in await stage.status(app)


async def test_pods_go_in_upstreams_order(stage):
    names = ["unbound", "pending", "unready", "cheap", "crowded", "young", "old"]
    pods = {name: await stage.create(m.pod(name)) for name in names}
    await stage.patch(
        pods["cheap"], {"metadata": {"annotations": {"controller.kubernetes.io/pod-deletion-cost": "-1"}}}
    )
    await stage.run(pods["old"], node="a")
    await stage.run(pods["cheap"], node="b")
    await stage.run(pods["crowded"], node="c")
    await stage.advance(3600)
    await stage.run(pods["young"], node="d")
    await stage.run(pods["unready"], ready=False)
    await stage.bind(pods["pending"])
    parent = [{"apiVersion": "example.com/v1", "kind": "Rollout", "name": "app", "uid": "1", "controller": True}]
    app = await stage.settled(with_metadata(m.replica_set(len(names)), ownerReferences=parent))
    other = {
        "selector": {"matchLabels": {"app": "other"}},
        "template": m.template(nodeName="c") | {"metadata": {"labels": {"app": "other"}}},
    }
    await stage.settled(with_metadata(m.replica_set(1, **other), name="other", ownerReferences=parent))
    for replicas in reversed(range(len(names))):
        await stage.change(app, {"spec": {"replicas": replicas}})
    assert [request.name for request in stage.writes("delete")] == names
