import pytest

from kubette.api import errors
from kubette.api.objects import dig, is_terminating, name_of, with_metadata
from kubette.api.resources import PERSISTENT_VOLUMES, STORAGE_CLASSES, VOLUME_ATTACHMENTS
from kubette.controllers.providers import ProviderError
from kubette.controllers.storage.attachments import MANAGED_ANNOTATION
from kubette.controllers.storage.matching import DRIVER, MIGRATED_TO, SELECTED_NODE
from kubette.controllers.storage.provisioner import DEFAULT_CLASS, FINALIZER
from tests.controllers.stage import (
    HOST_PATH,
    add,
    claim,
    csi,
    node,
    pod,
    readiness,
    reasons,
    settled,
    start,
    user,
    volume,
)

BINDER = "persistentvolume-binder"
BINDING = BINDER, "pv-protection", "pvc-protection"


async def phase(plane, obj):
    return dig(await settled(plane, obj), "status", "phase")


class Disks:
    def __init__(self, scope):
        self.stored, self.mounts, self.calls = set(), set(), []
        self.broken, self.answers = False, scope.signal()
        self.answers.set()

    async def create(self, volume):
        self.stored.add(volume)

    async def delete(self, volume):
        self.stored.discard(volume)

    async def attach(self, volume, node):
        self.calls.append("attach")
        self.mounts.add((volume, node))

    async def detach(self, volume, node):
        self.mounts.discard((volume, node))

    async def attached(self, volumes, node):
        self.calls.append("check")
        if self.broken:
            raise ProviderError("no answer")
        answer = [each for each in volumes if (each, node) in self.mounts]
        await self.answers.wait()
        return answer


@pytest.fixture
def disks(plane):
    return Disks(plane.scope)


async def test_a_claim_gets_the_smallest_volume_that_suits_it(plane):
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


async def test_a_volume_is_not_released_because_its_claim_is_not_cached(plane):
    await start(plane, BINDER)
    plane.pause_watches("persistentvolumeclaims")
    data = await add(plane, claim("data"))
    reference = {key: data["metadata"][key] for key in ("namespace", "name", "uid")}
    reserved = await add(plane, volume("reserved", claimRef=reference))
    plane.resume_watches("persistentvolumeclaims")
    assert await phase(plane, reserved) == await phase(plane, data) == "Bound"


async def test_what_is_in_use_is_protected(plane):
    await start(plane, *BINDING)
    disk, data = await add(plane, volume("disk")), await add(plane, claim("data"))
    plane.pause_watches("pods")
    tenant = await add(plane, user("tenant", "n1", "data"))
    await plane.delete(disk)
    await plane.delete(data)
    assert is_terminating(await settled(plane, disk)) and is_terminating(await plane.current(data))
    plane.resume_watches("pods")
    await plane.delete(tenant, grace_seconds=0)
    assert (await settled(plane, disk), await plane.current(data)) == (None, None)


async def test_a_claim_whose_volume_vanishes_is_lost(plane):
    await start(plane, BINDER)
    disk, data = await add(plane, volume("disk")), await add(plane, claim("data"))
    await plane.patch(disk, {"metadata": {"finalizers": None}})
    await plane.delete(disk)
    assert await phase(plane, data) == "Lost"
    assert await reasons(plane, data) == ["ClaimLost"]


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


@pytest.mark.parametrize("volume_first", [False, True])
@pytest.mark.parametrize("migrated", [False, True])
async def test_an_externally_deleted_volume_stays_released(plane, disks, migrated, volume_first):
    """kubernetes/kubernetes#126044"""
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
    """kubernetes/kubernetes#126044"""
    await start(plane, *BINDING)
    disk = await add(plane, volume("disk", persistentVolumeReclaimPolicy="Delete"))
    await plane.delete(await add(plane, claim("data")))
    assert await phase(plane, disk) == "Failed"
    assert await reasons(plane, disk) == ["VolumeFailedDelete"]


async def test_an_ephemeral_claim_belongs_to_its_pod(plane):
    await start(plane, "ephemeral-volume", "garbagecollector", "pvc-protection")
    spec = {"volumes": [{"name": "tmp", "ephemeral": {"volumeClaimTemplate": {"spec": claim("")["spec"]}}}]}
    await add(plane, claim("squatted-tmp"))
    assert await reasons(plane, await add(plane, pod("squatted", spec=spec))) == ["FailedBinding"]
    tenant, scratch = (
        await add(plane, pod("tenant", "n1", spec=spec)),
        with_metadata(claim("tenant-tmp"), namespace="default"),
    )
    assert await plane.current(scratch)
    await plane.delete(tenant, grace_seconds=0, propagation="Foreground")
    assert (await settled(plane, tenant), await plane.current(scratch)) == (None, None)


async def attach(plane, disks, names="a", **settings):
    """Runs a pod with these volumes on n1, and returns both."""
    await start(plane, BINDER, "attachdetach", volumes=disks, **settings)
    machine, _ = [await add(plane, node(name, annotations={MANAGED_ANNOTATION: "true"})) for name in ("n1", "n2")]
    for name in names:
        await add(plane, volume(name, source=csi(name)))
        await add(plane, claim(name, volumeName=name))
    return await add(plane, user("tenant", "n1", *names)), machine


async def attached(plane, machine):
    return [each["name"] for each in dig(await settled(plane, machine), "status", "volumesAttached") or ()]


async def test_a_volume_moves_only_once_it_is_unmounted(plane, disks):
    tenant, machine = await attach(plane, disks)
    in_use = await attached(plane, machine)
    assert in_use == [f"kubernetes.io/csi/{DRIVER}^a"]
    await plane.patch(machine, {"status": {"volumesInUse": in_use}}, subresource="status")
    heir = await add(plane, user("heir", "n2", "a"))
    await plane.delete(tenant, grace_seconds=0)
    await plane.advance(600)
    assert disks.mounts == {("a", "n1")}
    await plane.patch(machine, {"status": readiness("Unknown")}, subresource="status")
    assert (await attached(plane, machine), disks.mounts) == ([], {("a", "n2")})
    assert await reasons(plane, heir) == ["FailedAttachVolume", "SuccessfulAttachVolume"]


@pytest.mark.parametrize(("period", "calls"), [(60, ["check", "attach"]), (None, [])])
async def test_a_volume_that_came_off_is_attached_again(plane, disks, period, calls):
    """kubernetes/kubernetes#34859"""
    _, machine = await attach(plane, disks, "abcde", attachment_check_seconds=period)
    disks.calls.clear()
    disks.mounts.remove(("c", "n1"))
    await plane.advance(60)
    assert disks.calls == calls
    assert len(await attached(plane, machine)) == 5


async def test_a_failed_check_changes_nothing(plane, disks):
    """kubernetes/kubernetes#34859"""
    await attach(plane, disks)
    before, disks.broken = await plane.client.list(VOLUME_ATTACHMENTS), True
    await plane.advance(120)
    assert (disks.calls, await plane.client.list(VOLUME_ATTACHMENTS)) == (["attach", "check", "check"], before)


async def test_an_answer_older_than_the_latest_attach_is_ignored(plane, disks):
    """kubernetes/kubernetes#34859"""
    tenant, machine = await attach(plane, disks)
    disks.mounts.clear()
    disks.answers.clear()
    await plane.advance(60)
    await plane.delete(tenant, grace_seconds=0)
    await plane.settle()
    await add(plane, user("heir", "n1", "a"))
    disks.answers.set()
    assert len(await attached(plane, machine)) == 1
    assert disks.calls == ["attach", "check", "attach"]
