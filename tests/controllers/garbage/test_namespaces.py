import pytest

from kubette.api import errors
from kubette.api.objects import condition_of, is_terminating
from tests.controllers.stage import HOLD, add, config_map, core, pod, settled, start, widget
from tests.support.objects import crd


@pytest.fixture
async def doomed(plane):
    await start(plane, "namespace", "serviceaccount")
    return await add(plane, core("Namespace", "doomed"))


async def test_a_namespace_is_emptied_and_removed(plane, doomed):
    await add(plane, crd())
    inside = [await add(plane, each("a", namespace="doomed")) for each in (config_map, pod, widget)]
    outside = await add(plane, config_map("a"))
    await plane.delete(doomed)
    assert await settled(plane, doomed) is None
    assert [await plane.current(each) for each in (*inside, outside)] == [None, None, None, outside]


async def test_pods_go_first_and_what_remains_is_reported(plane, doomed):
    running = await add(plane, pod("running", "n1", namespace="doomed"))
    held = await add(plane, config_map("held", namespace="doomed", finalizers=[HOLD]))
    await plane.delete(doomed)
    remaining = condition_of(await settled(plane, doomed), "NamespaceContentRemaining")
    assert remaining["message"] == "Some resources are remaining: pods. has 1 resource instances"
    assert not is_terminating(await plane.current(held))
    await plane.delete(running, grace_seconds=0)
    finalizers = condition_of(await settled(plane, doomed), "NamespaceFinalizersRemaining")
    assert finalizers["message"].endswith(f"{HOLD} in 1 resource instances")
    await plane.patch(held, {"metadata": {"finalizers": None}})
    assert await settled(plane, doomed) is None


async def test_a_namespace_stays_while_its_content_cannot_be_deleted(plane, doomed):
    await add(plane, config_map("a", namespace="doomed"))
    trap = plane.fail(errors.unavailable("down"), times=-1, verb="deletecollection", plural="configmaps")
    await plane.delete(doomed)
    assert condition_of(await settled(plane, doomed), "NamespaceDeletionContentFailure")["status"] == "True"
    trap.release()
    await plane.advance(30)
    assert await plane.current(doomed) is None


async def test_the_contents_stay_for_five_seconds(plane, doomed):
    """`kubectl delete -f` of a file that starts with the Namespace must still find the objects in it."""
    inside = await add(plane, config_map("a", namespace="doomed"))
    await plane.delete(doomed)
    for seconds, expected in ((0, inside), (4.9, inside), (0.2, None)):
        plane.scope.clock.jump_to(plane.scope.now() + seconds)
        await plane.scope.activity.idle()
        assert await plane.current(inside) == expected
