from hypothesis import given
from hypothesis import strategies as st

from kubette.api import errors
from kubette.api.objects import annotations_of, condition_of, name_of
from kubette.api.resources import REPLICA_SETS
from kubette.controllers.workloads import deployment_sizes as sizes
from tests.controllers.workloads import manifests as m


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
    assert left >= min(before, desired - sizes.surge_and_unavailable(app)[1])


@given(st.integers(1, 60), counts, st.lists(st.integers(1, 20), min_size=2, max_size=2))
def test_rescaling_in_proportion_fills_the_allowance(desired, surge, present):
    app = m.deployment(desired, strategy=m.rolling(maxSurge=surge, maxUnavailable=1))
    old, new = (sized(number, size, 0, sum(present)) for number, size in enumerate(present))
    assert sum(size for _, size in sizes.rescale(app, new, [old])) == desired + surge
