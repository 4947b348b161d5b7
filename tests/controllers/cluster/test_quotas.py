import pytest

from kubette.api.quota import in_scope, quota_names_for, usage_of
from kubette.api.resources import PERSISTENT_VOLUME_CLAIMS, PODS, SERVICES
from tests.controllers.stage import add, config_map, core, quota, service, settled, sized, start, widget
from tests.support.objects import crd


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


def test_services_and_pvcs_have_entries_of_their_own():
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
