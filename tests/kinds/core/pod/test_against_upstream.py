"""The requests about pods that are no dry runs, sent to upstream and to our registry in the same order."""

import pytest

from kubette.api.requests import MERGE_PATCH, STRATEGIC_PATCH
from kubette.api.resources import (
    BINDINGS,
    JOBS,
    NAMESPACES,
    POD_DISRUPTION_BUDGETS,
    PODS,
    REPLICA_SETS,
    REPLICATION_CONTROLLERS,
)
from tests.support.both_servers import Both

READY = {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}
SECURITY = "pod-security.kubernetes.io/"


class Pods(Both):
    async def pod(self, name, status=None, **spec):
        body = {
            "metadata": {"name": name, "labels": {"app": "a"}},
            "spec": {"containers": [{"name": "c", "image": "a"}], **spec},
        }
        created = await self("create", PODS, body=body)
        return await self("patch", PODS, name, "status", {"status": status}) if status else created

    async def budget(self, name, status, **spec):
        body = {"metadata": {"name": name}, "spec": {"selector": {"matchLabels": {"app": "a"}}, **spec}}
        await self("create", POD_DISRUPTION_BUDGETS, body=body)
        await self("patch", POD_DISRUPTION_BUDGETS, name, "status", {"status": status})

    async def evict(self, name, options=None, **query):
        body = {"metadata": {"name": name}, "deleteOptions": options}
        code = (await self("create", PODS, name, "eviction", body, **query)).code
        await self("get", PODS, name)
        return code

    async def bind(self, name, target, **metadata):
        return (
            await self("create", PODS, name, "binding", {"metadata": {"name": name, **metadata}, "target": target})
        ).code


@pytest.fixture
def both(both):
    return Pods(both.running)


async def test_binding(both):
    await both.pod("a")
    await both.pod("gated", schedulingGates=[{"name": "wait"}])
    assert await both.bind("a", {}) == 500
    assert await both.bind("a", {"kind": "Pod"}) == 500
    assert await both.bind("gated", {"name": "n"}) == 409
    assert await both.bind("a", {"name": "n"}, annotations={"by": "me"}, labels={"zone": "z"}) == 201
    assert (await both("get", PODS, "a")).body["metadata"]["annotations"] == {"by": "me"}
    assert await both.bind("a", {"name": "n"}) == 409
    await both("delete", PODS, "a")
    assert await both.bind("a", {"name": "n"}) == 409
    await both.pod("b")
    assert (
        await both("create", PODS, "b", "binding", {"metadata": {"name": "c"}, "target": {"name": "n"}})
    ).code == 400
    assert (await both("create", BINDINGS, body={"metadata": {"name": "b"}, "target": {"name": "n"}})).code == 201
    assert (await both("get", PODS, "b")).body["spec"]["nodeName"] == "n"


async def test_eviction_spends_the_budget(both):
    for name in "ab":
        await both.pod(name, READY, nodeName="n")
    await both.budget(
        "one", {"observedGeneration": 1, "disruptionsAllowed": 1, "currentHealthy": 2, "desiredHealthy": 1}
    )
    assert await both.evict("a", dryRun="All") == 201
    assert await both.evict("a", {"dryRun": ["All"]}) == 201
    assert await both.evict("a", {"gracePeriodSeconds": 7}) == 201
    assert (await both("get", POD_DISRUPTION_BUDGETS, "one")).body["status"]["disruptionsAllowed"] == 0
    assert await both.evict("b") == 429
    assert await both.evict("a") == 201
    await both.budget("two", {"observedGeneration": 1})
    assert await both.evict("b") == 500


@pytest.mark.parametrize(
    ("phase", "healthy", "spec", "code"),
    [
        ("Pending", 0, {}, 201),
        ("Succeeded", 0, {}, 201),
        ("Running", 0, {}, 429),
        ("Running", 1, {}, 201),
        ("Running", 0, {"unhealthyPodEvictionPolicy": "AlwaysAllow"}, 201),
    ],
)
async def test_eviction_of_a_pod_that_is_not_ready(both, phase, healthy, spec, code):
    await both.pod("a", {"phase": phase}, nodeName="n")
    await both.budget("one", {"observedGeneration": 1, "currentHealthy": healthy, "desiredHealthy": 1}, **spec)
    assert await both.evict("a") == code


async def test_ephemeral_containers_are_only_added(both):
    async def patch(containers, patch_type):
        return await both(
            "patch", PODS, "a", "ephemeralcontainers", {"spec": {"ephemeralContainers": containers}}, patch_type
        )

    await both.pod("a")
    debug = {"name": "debug", "image": "shell", "targetContainerName": "c"}
    assert (await patch([debug], STRATEGIC_PATCH)).body["metadata"]["generation"] == 2
    assert (await patch([{**debug, "image": "other"}], STRATEGIC_PATCH)).code == 422
    assert (await patch([{**debug, "name": "second"}], MERGE_PATCH)).code == 422


async def test_field_selectors(both):
    await both.pod(
        "a", {"phase": "Running", "podIP": "192.0.2.1", "nominatedNodeName": "m"}, nodeName="n", hostNetwork=True
    )
    await both.pod("b", restartPolicy="Never", schedulerName="mine")
    on_pods = ["spec.nodeName=n", "spec.nodeName=", "spec.host=n", "spec.hostNetwork=false", "spec.restartPolicy=Never"]
    on_pods += [
        "spec.schedulerName=mine",
        "spec.serviceAccountName=default",
        "status.phase!=Running",
        "spec.priority=0",
    ]
    on_pods += ["status.podIP=192.0.2.1", "status.podIPs=192.0.2.1", "status.nominatedNodeName=m"]
    on_others = [
        (JOBS, "status.successful=0"),
        (REPLICA_SETS, "status.replicas=0"),
        (REPLICATION_CONTROLLERS, "status.replicas=0"),
    ]
    for resource, selector in [*((PODS, selector) for selector in on_pods), *on_others]:
        theirs, ours = await both.ask("list", resource, fieldSelector=selector)
        found = [
            (each.code, [item["metadata"]["name"] for item in each.body.get("items", ())]) for each in (theirs, ours)
        ]
        assert found[0] == found[1], selector


async def test_pod_security_labels(both):
    def labelled(**labels):
        return {"metadata": {"labels": {SECURITY + key.replace("_", "-"): value for key, value in labels.items()}}}

    async def label(**labels):
        theirs, ours = await both.ask("patch", NAMESPACES, both.namespace, body=labelled(**labels))
        assert (ours.code, ours.warnings) == (theirs.code, theirs.warnings)
        assert ours.causes(messages=True) == theirs.causes(messages=True)
        return theirs

    for name in "abc":
        await both.pod(name, hostPID=name != "c")
    await both.until_agreed("patch", NAMESPACES, both.namespace, body=labelled(enforce="restricted"))
    assert (await label(enforce="strict", warn_version="1.2")).code == 422
    assert len((await label(enforce="restricted")).warnings) == 3
    assert not (await label(enforce="baseline")).warnings
    assert len((await label(enforce_version="v1.20")).warnings) == 2
    refused = {"metadata": {"name": "d"}, "spec": {"hostPID": True, "containers": [{"name": "c", "image": "a"}]}}
    await both.until_agreed("create", PODS, body=refused)
    assert (await both("create", PODS, body=refused)).code == 403
    assert (await both("patch", PODS, "a", body={"metadata": {"labels": {"still": "allowed"}}})).code == 200
    new_image = {"spec": {"containers": [{"name": "c", "image": "b"}]}}
    assert (await both("patch", PODS, "a", "", new_image, STRATEGIC_PATCH)).code == 403
