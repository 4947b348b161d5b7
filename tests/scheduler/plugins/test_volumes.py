import pytest

from kubette.api.errors import conflict
from kubette.api.objects import annotations_of, name_of, with_metadata
from kubette.api.resources import NODES, PERSISTENT_VOLUME_CLAIMS, PERSISTENT_VOLUMES, PODS
from tests.scheduler.objects import (
    SELECTED_NODE,
    ZONE,
    claim,
    csi_node,
    manifest,
    node,
    pod,
    profile,
    storage_class,
    volume,
)

CLAIMS, VOLUMES = PERSISTENT_VOLUME_CLAIMS, PERSISTENT_VOLUMES
DRIVER = "csi.example.com"


@pytest.fixture(autouse=True)
async def two_nodes(world):
    await world.add(node("a", labels={ZONE: "east"}), node("b", "64", labels={ZONE: "west"}))
    await world.add(storage_class(), storage_class("dynamic", DRIVER))


async def reservations(world):
    volumes = await world.client.list(VOLUMES)
    return {name_of(each): each["spec"]["claimRef"]["name"] for each in volumes if "claimRef" in each["spec"]}


async def complete(world, claim_name, volume_name):
    """As the volume controller does."""
    bound = claim(claim_name, bound_to=volume_name)
    await world.patch(claim_name, {"metadata": bound["metadata"], "spec": {"volumeName": volume_name}}, CLAIMS)


async def selected_node(world, name):
    return annotations_of(await world.client.get(CLAIMS, "default", name)).get(SELECTED_NODE)


async def test_a_claim_gets_the_smallest_volume_and_its_pod_waits_for_the_controller(world):
    await world.add(volume("large", "a", size="9Gi"), volume("fitting", "a", size="3Gi"), volume("small", "a"))
    await world.add(claim("data", size="2Gi"), pod("p", claims=["data"]))
    assert (await reservations(world), await world.node_of("p")) == ({"fitting": "data"}, None)
    await complete(world, "data", "fitting")
    assert await world.node_of("p") == "a"


async def test_a_pod_waits_for_its_claim_and_then_for_a_volume(world):
    await world.add(pod("p", claims=["data"]))
    assert await world.refusal("p") == '0/2 nodes are available: persistentvolumeclaim "data" not found. not found'
    await world.add(claim("data"))
    assert "2 node(s) didn't find available persistent volumes to bind" in await world.refusal("p")
    await world.add(volume("disk", "a"))
    assert await reservations(world) == {"disk": "data"}


async def test_provisioning_goes_where_the_driver_reports_capacity(world):
    await world.add(manifest("storage.k8s.io/v1", "CSIDriver", DRIVER, spec={"storageCapacity": True}))
    await world.add(claim("data", "dynamic"), pod("p", claims=["data"]))
    assert "2 node(s) did not have enough free storage" in await world.refusal("p")
    room = {"storageClassName": "dynamic", "nodeTopology": {"matchLabels": {ZONE: "east"}}, "capacity": "5Gi"}
    await world.add(manifest("storage.k8s.io/v1", "CSIStorageCapacity", "east", **room))
    assert await selected_node(world, "data") == "a"
    await complete(world, "data", "made")
    assert await world.node_of("p") is None
    await world.add(volume("made", "a"))
    assert await world.node_of("p") == "a"


async def test_a_claim_with_a_selected_node_fits_no_other(world):
    """Volume choices belong to one attempt, so no later cycle or stale cache may disturb them (kubernetes#72045)."""
    await world.add(with_metadata(claim("data", "dynamic"), annotations={SELECTED_NODE: "a"}))
    explanation = await world.scheduler.explain(pod("p", claims=["data"]))
    assert [each.name for each in explanation.nodes if each.feasible] == ["a"]


async def test_a_volumes_zone_label_confines_its_pod(world):
    await world.add(volume("disk", labels={ZONE: "east__north"}), claim("data", bound_to="disk"))
    await world.add(pod("p", claims=["data"]))
    assert await world.node_of("p") == "a"


async def test_attach_limits_count_a_shared_volume_once_and_free_up(world):
    await world.add(csi_node("a", 1), csi_node("b", 0))
    await world.add(*(each for name in "xy" for each in (volume(name), claim(name, bound_to=name))))
    await world.add(pod("first", claims=["x"]), pod("sharer", claims=["x"]), pod("other", claims=["y"]))
    assert await world.placement() == {"first": "a", "sharer": "a", "other": None}
    assert "2 node(s) exceed max volume count" in await world.refusal("other")
    await world.delete("first", "sharer")
    assert await world.node_of("other") == "a"


async def test_a_volume_that_is_still_attached_counts_against_the_limit(world):
    spec = {"attacher": DRIVER, "nodeName": "a", "source": {"persistentVolumeName": "old"}}
    attachment = manifest("storage.k8s.io/v1", "VolumeAttachment", "old", spec=spec)
    await world.add(
        csi_node("a", 1), csi_node("b", 0), volume("old"), attachment, volume("x"), claim("x", bound_to="x")
    )
    await world.add(pod("p", claims=["x"]))
    assert await world.node_of("p") is None
    await world.plane.delete(attachment)
    await world.settle()
    assert await world.node_of("p") == "a"


async def test_the_user_of_a_read_write_once_pod_claim_can_be_preempted(world):
    await world.add(volume("disk"), claim("data", mode="ReadWriteOncePod", bound_to="disk"))
    await world.add(pod("first", on="a", claims=["data"]), pod("second", claims=["data"]))
    assert "ReadWriteOncePod access mode already in-use" in await world.refusal("second")
    await world.add(pod("urgent", priority=10, claims=["data"]))
    assert await world.pod("first") is None


async def test_a_pod_updated_during_pre_bind_keeps_its_choices_and_is_bound_once(world):
    """Volume choices belong to one attempt, so no later cycle or stale cache may disturb them (kubernetes#72045)."""
    await world.add(volume("one", "a"), volume("two", "b"), claim("data"))
    write = world.plane.hold(verb="update", plural="persistentvolumes")
    await world.add(pod("p", claims=["data"]))
    await world.patch("p", {"metadata": {"labels": {"touched": "yes"}}})
    write.release()
    await world.settle()
    await complete(world, "data", "two")
    assert (await reservations(world), await world.node_of("p")) == ({"two": "data"}, "b")
    assert (len(world.calls("update", "persistentvolumes")), len(world.calls("create", subresource="binding"))) == (
        1,
        1,
    )


async def test_a_volume_whose_write_is_held_is_not_given_to_a_second_pod(world):
    """Volume choices belong to one attempt, so no later cycle or stale cache may disturb them (kubernetes#72045)."""
    await world.add(volume("only", "a"), claim("first"), claim("second"))
    world.plane.hold(verb="update", plural="persistentvolumes")
    await world.add(pod("first", claims=["first"]))
    informer = world.parts.informers[VOLUMES]
    informer._change(("", "only"), dict(informer.get("", "only")), deleted=False)  # a resync
    await world.add(pod("second", claims=["second"]))
    assert "2 node(s) didn't find available persistent volumes to bind" in await world.refusal("second")


async def test_a_stale_copy_of_the_volume_is_not_taken_for_a_failure(world):
    """Volume choices belong to one attempt, so no later cycle or stale cache may disturb them (kubernetes#72045)."""
    await world.add(volume("disk", "a"), claim("data"))
    world.plane.pause_watches("persistentvolumes")
    await world.add(pod("p", claims=["data"]))
    await complete(world, "data", "disk")
    await world.advance(30)
    assert (await world.failures("p"), await world.node_of("p")) == (0, None)
    world.plane.resume_watches("persistentvolumes")
    await world.settle()
    assert await world.node_of("p") == "a"


async def test_the_pod_is_requeued_when_the_provisioner_gives_up(world):
    """Volume choices belong to one attempt, so no later cycle or stale cache may disturb them (kubernetes#72045)."""
    await world.add(claim("data", "dynamic"), pod("p", claims=["data"]))
    await world.patch("data", {"metadata": {"annotations": {SELECTED_NODE: None}}}, CLAIMS)
    assert (await world.refusal("p")).endswith('binding volumes: provisioning failed for PVC "data"')
    assert (await selected_node(world, "data"), world.calls("create", subresource="binding")) == ("b", [])


@pytest.mark.parametrize(("name", "resource"), [("p", PODS), ("b", NODES)])
async def test_the_wait_ends_without_a_binding_when_the_pod_or_its_node_goes(world, name, resource):
    """Volume choices belong to one attempt, so no later cycle or stale cache may disturb them (kubernetes#72045)."""
    await world.add(claim("data", "dynamic"), pod("p", claims=["data"]))
    await world.delete(name, resource=resource)
    await world.add(volume("made"))
    assert (world.parts.cache.assumed, world.calls("create", subresource="binding")) == (set(), [])
    if resource is NODES:
        assert "1 node(s) didn't find available persistent volumes to bind" in await world.refusal("p")


async def test_after_a_conflict_the_written_volume_is_reused_and_the_other_is_free(world):
    """Volume choices belong to one attempt, so no later cycle or stale cache may disturb them (kubernetes#72045)."""
    await world.add(volume("one", "a"), volume("two", "a", size="2Gi"), claim("small"), claim("large", size="2Gi"))
    world.plane.pause_watches("persistentvolumes")
    writes = world.plane.fail(conflict(VOLUMES, "two"), verb="update", name="two", times=-1)
    await world.add(pod("p", claims=["small", "large"]))
    await world.add(claim("rival-small", size="1Mi"), claim("rival-large", size="2Gi"))
    assert (await world.scheduler.explain(pod("rival", claims=["rival-large"]))).best == ["a"]
    assert not (await world.scheduler.explain(pod("rival", claims=["rival-small", "rival-large"]))).best
    writes.release()
    await world.advance(11)
    assert await reservations(world) == {"one": "small", "two": "large"}


async def test_the_wait_for_volumes_times_out(world):
    await world.start(profile(args={"VolumeBinding": {"bindTimeoutSeconds": 20}}))
    await world.add(claim("data", "dynamic"), pod("p", claims=["data"]))
    await world.advance(19)
    assert await world.failures("p") == 0
    await world.advance(1)
    assert (await world.refusal("p")).endswith("binding volumes: context deadline exceeded")
