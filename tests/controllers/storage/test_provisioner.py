from kubette.api.objects import name_of, with_metadata
from kubette.api.resources import PERSISTENT_VOLUMES, STORAGE_CLASSES
from kubette.api.volumes import SELECTED_NODE
from kubette.controllers.storage.provisioner import DEFAULT_CLASS
from tests.controllers.stage import claim, settled, start
from tests.controllers.storage.support import BINDING, phase


async def test_a_volume_is_provisioned_expanded_and_deleted(plane, disks):
    early = await plane.create(claim("data"))
    await start(plane, *BINDING, "provisioner", "persistentvolume-expander", volumes=disks)
    assert (await plane.current(early))["spec"]["storageClassName"] == "standard"
    assert await phase(plane, early) == "Pending"
    await plane.patch(early, {"metadata": {"annotations": {SELECTED_NODE: "n1"}}})
    data = await settled(plane, early)
    assert (data["status"]["phase"], disks.stored) == ("Bound", {data["spec"]["volumeName"]})
    await plane.patch(data, {"spec": {"resources": {"requests": {"storage": "5Gi"}}}})
    assert (await settled(plane, data))["status"]["capacity"] == {"storage": "5Gi"}
    await plane.delete(data)
    await plane.settle()
    assert (await plane.client.list(PERSISTENT_VOLUMES), disks.stored) == ([], set())


async def test_a_cluster_with_a_default_class_gets_no_other(plane):
    await plane.create(with_metadata(DEFAULT_CLASS, name="mine"))
    await start(plane, "provisioner")
    assert [name_of(each) for each in await plane.client.list(STORAGE_CLASSES)] == ["mine"]
