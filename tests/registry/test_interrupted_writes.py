"""A server can stop, or a write can fail, between two writes that belong together."""

import pytest

from kubette.api import errors
from kubette.api.objects import with_metadata
from kubette.api.resources import API_SERVICES
from kubette.kinds.core.service.allocator import IPS, REPAIR_SECONDS, Allocation, Allocator
from kubette.store import Store
from tests.support.definitions import definition
from tests.support.objects import pod
from tests.support.plane import running_plane

MARK = {"deletionTimestamp": "2026-01-01T00:00:00Z", "deletionGracePeriodSeconds": 0}


def restarted_on(snapshot, *, shared=False):
    class Stored(Store):
        is_shared = shared

        async def open(self):
            await self.load(snapshot)

    return running_plane(make_store=lambda scope: Stored())


async def test_a_restart_finishes_only_the_deletions_that_wait_for_nothing(plane):
    created = await plane.create(pod())
    pods = [
        with_metadata(created, name="stranded", **MARK),
        with_metadata(created, name="finalizing", finalizers=["example.com/hold"], **MARK),
        with_metadata(created, name="stopping", **MARK | {"deletionGracePeriodSeconds": 30}),
    ]
    async with restarted_on({**plane.store.snapshot(), "pods": pods}) as restarted:
        await restarted.settle()
        assert sorted(restarted.store.cache.in_namespace("pods", "default")) == ["finalizing", "stopping"]


async def test_a_deletion_whose_second_write_fails_is_finished_later(plane, monkeypatch):
    created, remove, failures = await plane.create(pod()), plane.store.remove, [errors.unavailable("no quorum")] * 3

    async def failing(*arguments):
        if failures:
            raise failures.pop()
        return await remove(*arguments)

    monkeypatch.setattr(plane.store, "remove", failing)
    with pytest.raises(errors.ApiError, match="no quorum"):
        await plane.delete(created)
    assert (await plane.current(created))["metadata"]["deletionGracePeriodSeconds"] == 0
    await plane.settle()
    assert await plane.current(created) is None


async def test_an_ordinary_deletion_leaves_no_timer(plane):
    await plane.delete(await plane.create(pod()))
    before = plane.scope.now()
    await plane.settle()
    assert plane.scope.now() == before


async def test_a_restart_removes_the_api_service_that_a_deleted_crd_left(plane):
    await plane.create(definition())
    await plane.settle()
    snapshot = {name: objects for name, objects in plane.store.snapshot().items() if "customresource" not in name}
    async with restarted_on(snapshot) as restarted:
        await restarted.settle()
        assert await restarted.client.find(API_SERVICES, "", "v1.example.com") is None
    assert await plane.client.find(API_SERVICES, "", "v1.example.com")


async def test_an_address_that_another_server_leaked_is_freed_without_a_restart():
    async with restarted_on({}, shared=True) as plane:
        await Allocator(plane.store, plane.scope, plane.registry.random).take(Allocation(IPS, "10.96.0.9"), ("a", "b"))
        await plane.advance(REPAIR_SECONDS + 1)
        assert list(plane.store.cache.in_namespace(IPS)) == ["10.96.0.1"]
