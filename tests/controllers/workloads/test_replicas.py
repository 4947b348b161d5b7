"""ReplicaSets and Deployments, where a comparison with upstream cannot reach: stale caches, failures and time."""

from hypothesis import given
from hypothesis import strategies as st

from kubette.api import errors
from kubette.api.objects import annotations_of, condition_of, controller_of, name_of, with_metadata
from kubette.api.resources import PODS, REPLICA_SETS
from kubette.controllers.workloads import deployment_sizes as sizes
from kubette.controllers.workloads.base import PATIENCE
from tests.controllers.workloads import manifests as m


async def test_pods_are_not_made_twice_while_the_cache_stalls(stage, plane):
    plane.pause_watches("pods")
    app = await stage.settled(m.replica_set(3))
    await stage.change(app, {"metadata": {"labels": {"poke": "1"}}})
    await stage.advance(100 * PATIENCE)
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


async def test_a_taken_name_raises_the_collision_count(stage):
    app = await stage.settled(m.deployment(1))
    [first] = await stage.list(REPLICA_SETS)
    await stage.change(first, m.with_image("meddled"))
    assert (await stage.status(app))["collisionCount"] == 1
    assert len({name_of(each) for each in await stage.list(REPLICA_SETS)}) == 2


async def test_min_ready_seconds_pace_a_rollout(stage):
    app = await stage.settled(m.deployment(1, minReadySeconds=30))
    await stage.converge()
    await stage.advance(30)
    await stage.change(app, m.with_image("two"))
    await stage.converge()
    await stage.advance(29)
    assert len(await stage.pods()) == 2
    await stage.advance(1)
    assert [pod["spec"]["containers"][0]["image"] for pod in await stage.pods()] == ["two"]


async def test_a_pause_does_not_count_towards_the_deadline(stage):
    app = await stage.settled(m.deployment(1))
    await stage.change(app, {"spec": {"paused": True}})
    await stage.advance(3600)
    await stage.change(app, {"spec": {"paused": False}})
    await stage.advance(599)
    assert condition_of(await stage.current(app), "Progressing")["reason"] == "DeploymentResumed"
    await stage.advance(1)
    assert condition_of(await stage.current(app), "Progressing")["reason"] == "ProgressDeadlineExceeded"


async def test_a_refused_replica_set_is_reported(stage, plane):
    plane.fail(errors.forbidden(REPLICA_SETS, "", "no"), times=-1, verb="create", plural="replicasets")
    app = await stage.settled(m.deployment(1))
    assert condition_of(await stage.current(app), "Progressing")["reason"] == "ReplicaSetCreateError"


async def test_a_deployment_at_rest_costs_nothing(stage, plane):
    app = await stage.settled(m.deployment(3))
    await stage.converge()
    plane.requests.clear()
    await stage.restart()
    assert stage.writes() == []
    assert plane.scope.clock.next_due() is None
    assert annotations_of(await stage.current(app))[sizes.REVISION] == "1"


def sized(number, replicas, available, allowed=0):
    annotations = {sizes.MAX_REPLICAS: str(allowed)}
    metadata = {"name": str(number), "creationTimestamp": str(number), "annotations": annotations}
    return {"metadata": metadata, "spec": {"replicas": replicas}, "status": {"availableReplicas": available}}


counts = st.integers(0, 20)


@given(counts, counts, counts, st.lists(st.tuples(counts, counts), min_size=2, max_size=5))
def test_a_rolling_step_never_takes_a_pod_that_is_needed(desired, surge, unavailable, shapes):
    app = m.deployment(desired, strategy=m.rolling(maxSurge=surge, maxUnavailable=unavailable))
    *old, new = sets = [sized(number, *shape) for number, shape in enumerate(shapes)]
    after = {name_of(each): size for each, size in sizes.shrink_old(app, new, old)}
    before = sum(min(shape) for shape in shapes)
    left = sum(min(*shape, after.get(name_of(each), shape[0])) for each, shape in zip(sets, shapes, strict=True))
    assert left >= min(before, desired - sizes.leeway(app)[1])


@given(st.integers(1, 60), counts, st.lists(st.integers(1, 20), min_size=2, max_size=2))
def test_rescaling_in_proportion_fills_the_allowance(desired, surge, present):
    app = m.deployment(desired, strategy=m.rolling(maxSurge=surge, maxUnavailable=1))
    old, new = (sized(number, size, 0, sum(present)) for number, size in enumerate(present))
    assert sum(size for _, size in sizes.rescale(app, new, [old])) == desired + surge
