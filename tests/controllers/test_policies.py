"""Disruption budgets and quotas."""

import pytest

from kubette.api.objects import condition_of
from kubette.api.quota import in_scope, quota_names_for, usage_of
from kubette.api.resources import PERSISTENT_VOLUME_CLAIMS, PODS, SERVICES
from kubette.api.times import timestamp
from tests.controllers.stage import (
    WEB,
    add,
    budget,
    config_map,
    core,
    owned_by,
    pod,
    quota,
    reasons,
    replica_set,
    service,
    settled,
    sized,
    start,
    widget,
)
from tests.support.objects import crd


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
async def test_a_budget_counts_pods(plane, spec, expected):
    await start(plane, "disruption")
    web, owners = await add(plane, budget(**spec)), owned_by(await add(plane, replica_set(5)), controller=True)
    for index in range(4):
        await add(plane, pod(f"web-{index}", ready=index > 0, labels=WEB, ownerReferences=owners))
    assert await counts(plane, web) == expected


async def test_a_budget_follows_its_workload(plane):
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


async def used(plane, obj):
    return (await settled(plane, obj))["status"]["used"]


async def test_a_quota_follows_its_objects(plane):
    first = await plane.create(sized("first", cpu="250m", memory="512Mi"))
    await start(plane, "resourcequota")
    limits = await add(plane, quota({"pods": "5", "count/pods": "5", "cpu": "2", "requests.memory": "4Gi"}))
    second = await add(plane, sized("second", "n1", cpu="250m", memory="512Mi"))
    assert await used(plane, limits) == {"pods": "2", "count/pods": "2", "cpu": "500m", "requests.memory": "1Gi"}
    await plane.patch(first, {"status": {"phase": "Succeeded"}}, subresource="status")
    await plane.delete(second)
    assert await used(plane, limits) == {"pods": "1", "count/pods": "2", "cpu": "250m", "requests.memory": "512Mi"}
    await plane.advance(61)
    assert await used(plane, limits) == {"pods": "0", "count/pods": "2", "cpu": "0", "requests.memory": "0"}


async def test_a_quota_counts_a_custom_resource_once_it_is_served(plane):
    await start(plane, "resourcequota")
    limits = await add(plane, quota({"count/widgets.example.com": "2"}))
    await add(plane, crd())
    only = await add(plane, widget("only"))
    assert await used(plane, limits) == {"count/widgets.example.com": "1"}
    await plane.delete(only)
    assert await used(plane, limits) == {"count/widgets.example.com": "0"}


async def test_a_charge_stands_until_its_object_cannot_be_on_its_way(plane):
    await start(plane, "resourcequota")
    limits = await add(plane, quota({"configmaps": "9"}))
    await plane.patch(limits, {"status": {"used": {"configmaps": "3"}}}, subresource="status")
    await add(plane, config_map("seen"))
    plane.pause_watches("configmaps")
    await add(plane, config_map("unseen"))
    assert int((await used(plane, limits))["configmaps"]) >= 3
    await plane.advance(30)
    assert await used(plane, limits) == {"configmaps": "2"}


def test_a_pod_uses_the_most_that_it_needs_at_once():
    def container(cpu, **fields):
        return {
            "name": cpu,
            "resources": {"requests": {"cpu": cpu, "example.com/gpu": "1"}, "limits": {"cpu": cpu}},
            **fields,
        }

    spec = {
        "containers": [container("1")],
        "initContainers": [container("500m", restartPolicy="Always"), container("2")],
    }
    usage = usage_of(PODS, core("Pod", "a", {"spec": spec | {"overhead": {"cpu": "100m"}}}), 0)
    assert usage == {"count/pods": "1", "pods": "1", "requests.example.com/gpu": "2"} | dict.fromkeys(
        ("cpu", "requests.cpu", "limits.cpu"), "2600m"
    )


def test_services_and_claims_have_entries_of_their_own():
    balanced = usage_of(SERVICES, service("a", type="LoadBalancer"), 0)
    assert (balanced["services.loadbalancers"], balanced["services.nodeports"]) == ("1", "1")
    claim = core(
        "PersistentVolumeClaim",
        "a",
        {"spec": {"storageClassName": "gold", "resources": {"requests": {"storage": "1Gi"}}}},
    )
    usage = usage_of(PERSISTENT_VOLUME_CLAIMS, claim, 0)
    assert usage["gold.storageclass.storage.k8s.io/requests.storage"] == "1Gi"
    assert quota_names_for(PERSISTENT_VOLUME_CLAIMS, [*usage, "cpu", "count/pods"]) == list(usage)


@pytest.mark.parametrize(
    ("scope", "expected"),
    [
        ({"scopeName": "BestEffort"}, False),
        ({"scopeName": "NotBestEffort"}, True),
        ({"scopeName": "Terminating"}, False),
        ({"scopeName": "NotTerminating"}, True),
        ({"scopeName": "CrossNamespacePodAffinity"}, False),
        ({"scopeName": "PriorityClass"}, False),
        ({"scopeName": "PriorityClass", "operator": "NotIn", "values": ["high"]}, True),
    ],
)
def test_scopes(scope, expected):
    scoped = quota({}, scopeSelector={"matchExpressions": [{"operator": "Exists", **scope}]})
    assert in_scope(scoped, PODS, sized("a", cpu="1")) is expected
    assert not in_scope(scoped, SERVICES, service("a"))
