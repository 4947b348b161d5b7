"""What a kubelet refuses before it runs anything, and the order of a pod's events."""

import pytest

from kubette.api.objects import name_of, revision_of
from kubette.api.resources import PODS
from tests.node.support import container, core, pod, state, status
from tests.support.served import served


@pytest.mark.parametrize("image", ["App:1", "app:", "${IMAGE}", "app@sha256:short", "https://example.com/app"])
async def test_an_invalid_image_name(rig, image):
    assert state(await rig.run(pod("p", container(image=image)))) == "InvalidImageName"
    assert [reason for reason, _ in await rig.events()] == ["InspectFailed", "Failed"]


async def test_run_as_non_root_with_user_zero(rig):
    users = (container(securityContext={"runAsUser": 0}), container("other"))
    held = await rig.run(pod("p", *users, securityContext={"runAsNonRoot": True}))
    assert (state(held), state(held, "other")) == ("CreateContainerConfigError", "running")
    assert "runAsUser breaks non-root policy" in status(held)["state"]["waiting"]["message"]


@pytest.mark.parametrize(("value", "problem"), [("a/..", "'..'"), ("/tmp", "absolute"), ("", "missing value for PART")])
async def test_a_bad_sub_path_expression_holds_the_container_until_it_is_mended(rig, value, problem):
    env = [{"name": "PART", "valueFrom": {"fieldRef": {"fieldPath": "metadata.annotations['part']"}}}]
    main = container(env=env, volumeMounts=[{"name": "v", "mountPath": "/v", "subPathExpr": "$(PART)"}])
    held = await rig.run(pod("p", main, annotations={"part": value}, volumes=[{"name": "v", "emptyDir": {}}]))
    assert problem in status(held)["state"]["waiting"]["message"]
    await rig.plane.client.patch(PODS, "default", "p", {"metadata": {"annotations": {"part": "good"}}})
    assert state(await rig.after(0, held)) == "running"


async def test_a_variable_cannot_come_from_binary_data(rig, plane):
    await plane.create(core("ConfigMap", "c", binaryData={"k": "eA=="}))
    env = [{"name": "K", "valueFrom": {"configMapKeyRef": {"name": "c", "key": "k"}}}]
    waiting = status(await rig.run(pod("p", container(env=env))))["state"]["waiting"]
    assert waiting["message"] == "couldn't find key k in ConfigMap default/c"


@pytest.mark.parametrize(("kind", "ready"), [("readiness", False), ("startup", False), ("liveness", True)])
async def test_a_probe_of_an_undeclared_port_neither_passes_nor_fails(rig, kind, ready):
    main = container(ports=[{"name": "web", "containerPort": 80}], **{f"{kind}Probe": {"httpGet": {"port": "http"}}})
    probed = status(await rig.after(600, await rig.run(pod("p", main))))
    assert (probed["ready"], probed["restartCount"]) == (ready, 0)
    assert 'no port named "http"' in (await rig.events("Unhealthy"))[0][1]


async def test_an_unsafe_sysctl(rig):
    refused = await rig.run(pod(securityContext={"sysctls": [{"name": "kernel.msgmax", "value": "1"}]}))
    assert (refused["status"]["phase"], refused["status"]["reason"]) == ("Failed", "SysctlForbidden")


@pytest.mark.parametrize("durable", [False, True])
def test_a_pods_events_are_stored_and_named_in_order(durable, tmp_path):
    with served(data_dir=tmp_path if durable else None) as cluster:
        cluster.apply([pod(f"p{number}", nodeName=None) for number in range(10)])
        cluster.settle()
        events = cluster.list("events")
    for number in range(10):
        own = [event for event in events if event["involvedObject"]["name"] == f"p{number}"]
        for key in (revision_of, name_of):
            assert [event["reason"] for event in sorted(own, key=key)] == ["Scheduled", "Pulled", "Created", "Started"]


async def test_a_pod_starts_only_once_its_resource_claim_is_reserved_for_it(rig, plane):
    waiting = await rig.run(pod(resourceClaims=[{"name": "gpu", "resourceClaimName": "c"}]))
    assert state(waiting) == "ContainerCreating"
    request = {"devices": {"requests": [{"name": "r", "exactly": {"deviceClassName": "gpu"}}]}}
    claim = await plane.create(core("ResourceClaim", "c", apiVersion="resource.k8s.io/v1", spec=request))
    allocation = {"devices": {"results": [{"request": "r", "driver": "d.example.com", "pool": "p", "device": "a"}]}}
    for uid, expected in (("another", "ContainerCreating"), (waiting["metadata"]["uid"], "running")):
        reserved = {"allocation": allocation, "reservedFor": [{"resource": "pods", "name": "p", "uid": uid}]}
        await plane.patch(claim, {"status": reserved}, subresource="status")
        assert state(await rig.after(0, waiting)) == expected
    (_, absent), (_, unreserved) = await rig.events("FailedPrepareDynamicResources")
    assert "could not find ResourceClaim" in absent and "is not allowed to use ResourceClaim c" in unreserved
