from kubette.api.objects import name_of
from kubette.api.resources import EVENTS
from tests.controllers.stage import add, core, start


def event(name, message=""):
    return core("Event", name, {"involvedObject": {"kind": "Pod", "namespace": "default"}, "message": message})


async def event_names(plane):
    return [name_of(each) for each in await plane.client.list(EVENTS)]


async def test_an_event_expires_an_hour_after_its_last_write(plane):
    await plane.create(event("from-before"))
    await plane.advance(600)
    await start(plane, "event-expiry")
    repeated = await add(plane, event("repeated"))
    await add(plane, event("single"))
    await plane.advance(2999)
    assert len(await event_names(plane)) == 3
    await plane.patch(repeated, {"count": 2})
    await plane.advance(1)
    assert await event_names(plane) == ["repeated", "single"]
    await plane.advance(600)
    assert await event_names(plane) == ["repeated"]
    await plane.advance(3000)
    assert await event_names(plane) == []
    assert plane.scope.clock.next_due() is None


async def test_events_beyond_the_size_limit_go_oldest_first(plane):
    await start(plane, "event-expiry", event_bytes=35_000)
    for name in "edcba":
        await add(plane, event(name, "x" * 10_000))
    assert await event_names(plane) == ["a", "b", "c"]
