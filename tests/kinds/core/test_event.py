from kubette.api.resources import EVENTS, EVENTS_EVENTS
from tests.support.refusals import causes, cells, manifest


async def test_an_event_is_one_object_in_both_groups(plane):
    watch = await plane.client.watch(EVENTS_EVENTS, "default")
    about = {"kind": "Pod", "namespace": "default", "name": "web"}
    core = await plane.create(manifest("Event", involvedObject=about, message="Pulled", count=2, reason="Pulled"))
    (added,) = await watch.next_events()
    watch.close()
    assert [added.object] == await plane.client.list(EVENTS_EVENTS, fields="regarding.name=web")
    assert (added.object["note"], added.object["deprecatedCount"]) == ("Pulled", 2)
    assert cells(plane, added.object) == cells(plane, core)
    assert await causes(plane.patch(added.object, {"note": "Other"})) == {"Invalid message"}
    await plane.patch(added.object, {"series": {"count": 3, "lastObservedTime": "2026-01-01T00:00:00.000000Z"}})
    (stored,) = await plane.client.list(EVENTS, fields="involvedObject.name=web,reason=Pulled")
    assert {**stored, "metadata": None} == {**core, "metadata": None, "series": stored["series"]}


async def test_an_old_style_event_lives_in_the_namespace_of_its_subject(plane):
    await plane.create(manifest("Event", involvedObject={"kind": "Node", "name": "a"}))
    misplaced = manifest("Event", "b", involvedObject={"namespace": "kube-system"})
    assert await causes(plane.create(misplaced)) == {"Invalid involvedObject.namespace"}
