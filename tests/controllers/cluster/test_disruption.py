import pytest

from kubette.api.objects import condition_of
from kubette.api.times import timestamp
from tests.controllers.stage import WEB, add, budget, owned_by, pod, reasons, replica_set, settled, start


async def counts(plane, obj):
    status = (await settled(plane, obj))["status"]
    return [status[name] for name in ("expectedPods", "desiredHealthy", "currentHealthy", "disruptionsAllowed")]


@pytest.mark.parametrize(
    ("spec", "expected"),
    [
        ({"minAvailable": 1}, [4, 1, 3, 2]),
        ({"minAvailable": "30%"}, [5, 2, 3, 1]),
        ({"maxUnavailable": 1}, [5, 4, 3, 0]),
        ({"maxUnavailable": "50%"}, [5, 2, 3, 1]),
        ({"minAvailable": 1, "selector": {"matchExpressions": [{"key": "app", "operator": "Exists"}]}}, [4, 1, 3, 2]),
        ({"minAvailable": 1, "selector": None}, [0, 1, 0, 0]),
    ],
)
async def test_a_pdb_counts_pods(plane, spec, expected):
    await start(plane, "disruption")
    web, owners = await add(plane, budget(**spec)), owned_by(await add(plane, replica_set(5)), controller=True)
    for index in range(4):
        await add(plane, pod(f"web-{index}", ready=index > 0, labels=WEB, ownerReferences=owners))
    assert await counts(plane, web) == expected


async def test_a_pdb_follows_its_workload(plane):
    await start(plane, "disruption")
    web, workload = await add(plane, budget(maxUnavailable=1)), await add(plane, replica_set(2))
    await add(plane, pod("web", ready=True, labels=WEB, ownerReferences=owned_by(workload, controller=True)))
    await plane.patch(workload, {"spec": {"replicas": 1}})
    assert await counts(plane, web) == [1, 0, 1, 1]
    await plane.delete(workload)
    assert (await counts(plane, web))[3] == 0
    assert condition_of(await plane.current(web), "DisruptionAllowed")["reason"] == "SyncFailed"


async def test_a_disruption_that_never_happens_is_forgotten(plane):
    await start(plane, "disruption")
    target, web = await add(plane, pod("web", ready=True, labels=WEB)), await add(plane, budget(minAvailable=0))
    now = timestamp(plane.scope.now())
    await plane.patch(web, {"status": {"disruptedPods": {"web": now}, "disruptionsAllowed": 0}}, subresource="status")
    conditions = [
        *target["status"]["conditions"],
        {"type": "DisruptionTarget", "status": "True", "lastTransitionTime": now},
    ]
    await plane.patch(target, {"status": {"conditions": conditions}}, subresource="status")
    await plane.advance(119)
    assert await counts(plane, web) == [1, 0, 0, 0]
    await plane.advance(1)
    assert await counts(plane, web) == [1, 0, 1, 1]
    assert await reasons(plane, target) == ["NotDeleted"]
    assert condition_of(await plane.current(target), "DisruptionTarget")["status"] == "False"
