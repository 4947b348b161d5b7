from kubette.api.objects import is_terminating
from tests.controllers.stage import add, claim, settled, start, user, volume
from tests.controllers.storage.support import BINDING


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
