import pytest

from kubette.api.objects import dig
from kubette.api.resources import VOLUME_ATTACHMENTS
from kubette.controllers.storage.attachments import MANAGED_ANNOTATION
from kubette.controllers.storage.matching import DRIVER
from tests.controllers.stage import add, claim, csi, node, readiness, reasons, settled, start, user, volume
from tests.controllers.storage.support import BINDER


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
    """A volume that was detached outside the API stayed recorded as attached (Kubernetes #34859)."""
    _, machine = await attach(plane, disks, "abcde", attachment_check_seconds=period)
    disks.calls.clear()
    disks.mounts.remove(("c", "n1"))
    await plane.advance(60)
    assert disks.calls == calls
    assert len(await attached(plane, machine)) == 5


async def test_a_failed_check_changes_nothing(plane, disks):
    """An error from the backend says nothing about what is attached (Kubernetes #34859)."""
    await attach(plane, disks)
    before, disks.broken = await plane.client.list(VOLUME_ATTACHMENTS), True
    await plane.advance(120)
    assert (disks.calls, await plane.client.list(VOLUME_ATTACHMENTS)) == (["attach", "check", "check"], before)


async def test_an_answer_older_than_the_latest_attach_is_ignored(plane, disks):
    """A slow check must not undo an attach that came after it (Kubernetes #34859)."""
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
