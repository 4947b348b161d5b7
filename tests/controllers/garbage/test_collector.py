import pytest

from kubette.api import errors
from kubette.api.objects import finalizers_of, is_terminating, uid_of, with_metadata
from kubette.api.resources import CONFIG_MAPS
from tests.controllers.stage import HOLD, add, config_map, core, node, owned_by, reasons, settled, start, widget, writes
from tests.support.objects import crd

GC = "garbagecollector"
ABSENT = core("Secret", "absent", uid="00000000-0000-4000-8000-000000000000")


async def names(plane):
    await plane.settle()
    return [each["metadata"]["name"] for each in await plane.client.list(CONFIG_MAPS, "default")]


@pytest.fixture
async def owner(plane):
    await start(plane, GC)
    return await add(plane, core("Secret", "owner"))


async def test_background_deletion_cascades(plane, owner):
    await add(plane, config_map("grandchild", await add(plane, config_map("child", owner))))
    await add(plane, config_map("bystander"))
    await plane.delete(owner)
    assert await names(plane) == ["bystander"]


async def test_foreground_deletion_waits_for_blocking_dependents_only(plane, owner):
    child = await add(plane, config_map("child", owner, block=True))
    held = await add(plane, config_map("held", child, block=True, finalizers=[HOLD]))
    await add(plane, config_map("loose", owner, finalizers=[HOLD]))
    await plane.delete(owner, propagation="Foreground")
    assert (
        finalizers_of(await settled(plane, owner))
        == finalizers_of(await plane.current(child))
        == ["foregroundDeletion"]
    )
    await plane.patch(held, {"metadata": {"finalizers": None}})
    assert await names(plane) == ["loose"]
    assert await plane.current(owner) is None


async def test_a_cycle_does_not_block_foreground_deletion(plane, owner):
    child = await add(plane, config_map("child", owner, block=True))
    await plane.patch(owner, {"metadata": {"ownerReferences": owned_by(child, blockOwnerDeletion=True)}})
    await plane.delete(owner, propagation="Foreground")
    assert await names(plane) == []
    assert await plane.current(owner) is None


async def test_orphaning_spares_a_dependent_that_the_cache_has_not_seen(plane, owner):
    plane.pause_watches("configmaps")
    child = await add(plane, config_map("child", owner))
    await plane.delete(owner, propagation="Orphan")
    assert await settled(plane, owner) is None
    plane.resume_watches("configmaps")
    assert "ownerReferences" not in (await settled(plane, child))["metadata"]


async def test_a_dependent_lives_until_its_last_owner_goes(plane, owner):
    other = await add(plane, node("other"))
    child = await add(plane, config_map("child", owner, other))
    await plane.delete(owner)
    assert [each["name"] for each in (await settled(plane, child))["metadata"]["ownerReferences"]] == ["other"]
    await plane.delete(other)
    assert await names(plane) == []


async def test_an_owner_missing_only_from_the_cache_is_alive(plane, owner):
    plane.pause_watches("secrets")
    late = await add(plane, core("Secret", "late"))
    assert await add(plane, config_map("child", late))
    await plane.delete(late)
    plane.resume_watches("secrets")
    assert await names(plane) == []


async def test_a_namesake_is_not_the_owner(plane, owner):
    assert await add(plane, config_map("child", with_metadata(owner, uid=uid_of(ABSENT)))) is None


async def test_an_owner_in_another_namespace_is_absent(plane, owner):
    stray = await plane.create(config_map("stray", owner, namespace="kube-public"))
    assert await settled(plane, stray) is None
    assert await reasons(plane, stray) == ["OwnerRefInvalidNamespace"]


async def test_a_cluster_scoped_object_with_a_namespaced_owner_stays(plane, owner):
    machine = await add(plane, node("machine", ownerReferences=owned_by(ABSENT)))
    assert await reasons(plane, machine) == ["OwnerRefInvalidNamespace"]


async def test_assumed_owners_count_as_alive(plane):
    await plane.create(config_map("kept", ABSENT))
    await plane.create(config_map("lost", with_metadata(ABSENT, uid="1")))
    await start(plane, GC, assumed_owners={uid_of(ABSENT)})
    assert await names(plane) == ["kept"]


@pytest.mark.parametrize("after", [False, True])
async def test_a_failed_delete_is_tried_again(plane, owner, after):
    await add(plane, config_map("child", owner))
    plane.fail(errors.unavailable("down"), times=2, after=after, verb="delete", plural="configmaps")
    await plane.delete(owner)
    assert await names(plane) == []


@pytest.mark.parametrize("lagging", [False, True])
async def test_custom_resources_come_and_go(plane, owner, lagging):
    definition = await add(plane, crd())
    owned = await add(plane, widget("owned", ownerReferences=owned_by(owner)))
    await add(plane, config_map("child", await add(plane, widget("parent"))))
    await plane.delete(owner)
    assert await settled(plane, owned) is None
    if lagging:
        plane.pause_watches("widgets")
    await plane.delete(definition)
    assert await names(plane) == []
    plane.requests.clear()
    await plane.advance(3600)
    assert plane.requests == []


async def test_an_owner_of_an_unknown_kind_is_judged_once_it_is_served(plane, owner):
    assert await add(plane, config_map("child", widget("nobody", uid="1")))
    await add(plane, crd())
    assert await names(plane) == []


class TestOnlyTheJudgedVersionIsDeleted:
    """An object that gained an owner between the read and the delete was collected (Kubernetes #132632)."""

    @pytest.fixture
    async def race(self, plane, owner):
        child = await add(plane, config_map("child", owner))
        trap = plane.hold(verb="delete", plural="configmaps")
        await plane.delete(owner)
        await plane.settle()
        assert len(trap.caught) == 1
        return child, trap

    @pytest.mark.parametrize("adopted", [True, False])
    async def test_changed_owners_save_the_dependent(self, plane, race, adopted):
        """A dependent that is adopted or orphaned while its deletion is on the way survives (kubernetes#132632)."""
        child, trap = race
        owners = owned_by(await plane.create(core("Secret", "adopter"))) if adopted else None
        await plane.patch(child, {"metadata": {"ownerReferences": owners}})
        trap.release()
        assert not is_terminating(await settled(plane, child))

    async def test_unrelated_writes_do_not_starve_it(self, plane, race):
        """A dependent that keeps being written to is still deleted (kubernetes#132632)."""
        child, first = race
        await plane.patch(child, {"metadata": {"labels": {"round": "1"}}})
        first.release()
        second = plane.hold(verb="delete", plural="configmaps")
        await plane.settle()
        await plane.patch(child, {"metadata": {"labels": {"round": "2"}}})
        second.release()
        assert await names(plane) == []
        assert [sorted(each.body["preconditions"]) for each in writes(plane, "configmaps")] == [
            ["resourceVersion", "uid"],
            ["uid"],
        ]

    async def test_a_recreated_namesake_survives(self, plane, race):
        """A new object that took the dependent's name is not deleted in its place (kubernetes#132632)."""
        child, trap = race
        await plane.delete(child)
        await plane.create(config_map("child"))
        trap.release()
        assert await names(plane) == ["child"]
