import pytest

from kubette.api import errors
from kubette.api.objects import with_metadata
from kubette.controllers.storage.matching import DRIVER, MIGRATED_TO
from kubette.controllers.storage.provisioner import FINALIZER
from tests.controllers.stage import HOST_PATH, add, claim, csi, reasons, start, volume
from tests.controllers.storage.support import BINDER, BINDING, phase


async def test_a_pvc_gets_the_smallest_volume_that_suits_it(plane):
    await start(plane, *BINDING)
    for each in (
        volume("small"),
        volume("large", "9Gi"),
        volume("right", "3Gi"),
        volume("classy", "2Gi", storageClassName="x"),
    ):
        await add(plane, each)
    data = await add(plane, claim("data", "2Gi"))
    assert data["spec"]["volumeName"] == "right"
    assert data["status"] == {"phase": "Bound", "accessModes": ["ReadWriteOnce"], "capacity": {"storage": "3Gi"}}
    late = await add(plane, claim("late", "20Gi"))
    assert await reasons(plane, late) == ["FailedBinding"]
    await add(plane, volume("huge", "20Gi"))
    assert await phase(plane, late) == "Bound"


async def test_a_stale_cache_gives_no_volume_twice(plane):
    await start(plane, *BINDING)
    await add(plane, volume("only"))
    plane.pause_watches("persistentvolumes")
    claims = [await add(plane, claim(name)) for name in "ab"]
    plane.resume_watches("persistentvolumes")
    assert [await phase(plane, each) for each in claims] == ["Bound", "Pending"]


@pytest.mark.parametrize("after", [False, True])
@pytest.mark.parametrize("subresource", ["", "status"])
@pytest.mark.parametrize("plural", ["persistentvolumes", "persistentvolumeclaims"])
@pytest.mark.parametrize("restart", [False, True])
async def test_a_binding_that_is_cut_short_is_finished(plane, restart, plural, subresource, after):
    scope = await start(plane, BINDER)
    volumes = [await add(plane, volume(name)) for name in "ab"]
    write = {"after": after, "verb": "patch", "plural": plural, "subresource": subresource}
    trap = plane.hold(**write) if restart else plane.fail(errors.unavailable("lost"), **write)
    data = await add(plane, claim("data"))
    if restart:
        await scope.stop()
        await start(plane, BINDER)
    assert trap.caught
    assert await phase(plane, data) == "Bound"
    assert sorted([await phase(plane, each) for each in volumes]) == ["Available", "Bound"]


async def test_a_volume_is_not_released_because_its_pvc_is_not_cached(plane):
    await start(plane, BINDER)
    plane.pause_watches("persistentvolumeclaims")
    data = await add(plane, claim("data"))
    reference = {key: data["metadata"][key] for key in ("namespace", "name", "uid")}
    reserved = await add(plane, volume("reserved", claimRef=reference))
    plane.resume_watches("persistentvolumeclaims")
    assert await phase(plane, reserved) == await phase(plane, data) == "Bound"


async def test_a_pvc_whose_volume_vanishes_is_lost(plane):
    await start(plane, BINDER)
    disk, data = await add(plane, volume("disk")), await add(plane, claim("data"))
    await plane.patch(disk, {"metadata": {"finalizers": None}})
    await plane.delete(disk)
    assert await phase(plane, data) == "Lost"
    assert await reasons(plane, data) == ["ClaimLost"]


@pytest.mark.parametrize("volume_first", [False, True])
@pytest.mark.parametrize("migrated", [False, True])
async def test_an_externally_deleted_volume_stays_released(plane, disks, migrated, volume_first):
    """A PV that an external provisioner deletes was marked Failed, and kept its finalizer (Kubernetes #126044)."""
    await start(plane, *BINDING)
    wish = volume("disk", source=HOST_PATH if migrated else csi("disk"), persistentVolumeReclaimPolicy="Delete")
    disk = await add(
        plane, with_metadata(wish, finalizers=[FINALIZER], annotations={MIGRATED_TO: DRIVER} if migrated else None)
    )
    data = await add(plane, claim("data"))
    disks.stored.add("disk")
    for each in (disk, data) if volume_first else (data,):
        await plane.delete(each)
    for sync in "123":
        await plane.patch(disk, {"metadata": {"labels": {"sync": sync}}})
        assert await phase(plane, disk) == "Released"
    assert await reasons(plane, disk) == []
    await start(plane, "provisioner", volumes=disks)
    assert (await plane.current(disk), disks.stored) == (None, set())


async def test_a_volume_that_nobody_can_delete_fails(plane):
    """Only a PV with an external provisioner may wait in Released (Kubernetes #126044)."""
    await start(plane, *BINDING)
    disk = await add(plane, volume("disk", persistentVolumeReclaimPolicy="Delete"))
    await plane.delete(await add(plane, claim("data")))
    assert await phase(plane, disk) == "Failed"
    assert await reasons(plane, disk) == ["VolumeFailedDelete"]
