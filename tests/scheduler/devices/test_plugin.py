"""The DynamicResources plugin over time: waking pods, failed and slow writes, restarts, and the bound on a search."""

import pytest

from kubette.api.errors import ApiError
from kubette.api.resources import RESOURCE_CLAIMS, RESOURCE_SLICES
from tests.scheduler.devices.objects import (
    DRIVER,
    claiming,
    device,
    device_class,
    resource_claim,
    resource_slice,
    wanting,
)
from tests.scheduler.objects import among, node

CLAIM_STATUS = {"plural": "resourceclaims", "subresource": "status", "user_agent": "scheduler"}


async def status_of(world, name):
    return (await world.client.get(RESOURCE_CLAIMS, "default", name)).get("status", {})


async def devices_of(world, name):
    results = (await status_of(world, name)).get("allocation", {}).get("devices", {}).get("results", ())
    return [f"{each['pool']}/{each['device']}" for each in results]


def with_claim(name, *wanted, **more):
    return resource_claim(name, *wanted, **more), claiming(name, name)


@pytest.mark.parametrize("last", range(4))
async def test_a_pod_is_woken_by_whichever_object_comes_last(world, last):
    needed = [node("a"), device_class(), resource_slice("a", 1), resource_claim("one")]
    missing = needed.pop(last)
    await world.add(node("bare"), *needed, claiming("one", "one"))
    assert await world.node_of("one") is None
    await world.add(missing)
    await world.advance(10)
    assert await world.node_of("one") == "a"


async def test_a_freed_device_goes_to_the_pod_that_waits(world):
    await world.add(node("a"), device_class(), resource_slice("a", 1), *with_claim("one"), *with_claim("two"))
    assert "1 cannot allocate all claims" in await world.refusal("two")
    await world.patch(
        "one", {"status": {"allocation": None, "reservedFor": None}}, RESOURCE_CLAIMS, subresource="status"
    )
    assert await devices_of(world, "two") == ["a/gpu-0"]


async def test_only_a_pools_newest_generation_counts(world):
    await world.add(node("a"), device_class(), resource_slice("a", 4))
    await world.add(resource_slice("new", [device("only")], pool="a", generation=2, nodeName="a"))
    await world.add(*with_claim("one", wanting(2)))
    assert await world.node_of("one") is None
    await world.delete("new", resource=RESOURCE_SLICES)
    assert await devices_of(world, "one") == ["a/gpu-0", "a/gpu-1"]


async def test_pods_that_share_a_claim_go_where_its_devices_reach(world):
    racks = [node(f"n{n}", labels={"rack": str(n // 2)}) for n in range(6)]
    await world.add(*racks, device_class(), resource_slice("fabric", 1, nodeSelector=among("rack", "1")))
    await world.add(resource_claim("shared"), *(claiming(f"p{n}", "shared") for n in range(5)))
    assert set((await world.placement()).values()) <= {"n2", "n3"}
    assert len((await status_of(world, "shared"))["reservedFor"]) == 5


async def test_devices_that_all_nodes_reach_are_given_once(world):
    await world.add(node("a"), node("b"), device_class(), resource_slice("fabric", 2, allNodes=True))
    await world.add(*with_claim("one"), *with_claim("two"), *with_claim("three"))
    given = [await devices_of(world, name) for name in ("one", "two", "three")]
    assert given == [["fabric/gpu-0"], ["fabric/gpu-1"], []]


async def test_a_device_stays_taken_while_its_write_or_its_event_is_slow(world):
    await world.add(node("a"), device_class(), resource_slice("a", 1), *with_claim("starts-tracking", wanting(2)))
    await world.add(resource_claim("one"), resource_claim("two"))
    world.plane.pause_watches("resourceclaims")
    held = world.plane.hold(**CLAIM_STATUS)
    await world.add(claiming("one", "one"), claiming("two", "two"))
    held.release()
    await world.advance(400)
    assert (await world.node_of("one"), await world.node_of("two")) == ("a", None)
    world.plane.resume_watches("resourceclaims")
    await world.advance(400)
    assert (await devices_of(world, "one"), await devices_of(world, "two")) == (["a/gpu-0"], [])


@pytest.mark.parametrize("landed", [False, True])
async def test_a_failed_write_gives_no_device_twice(world, landed):
    await world.add(node("a"), device_class(), resource_slice("a", 2))
    world.plane.fail(ApiError(503, "ServiceUnavailable", "down"), after=landed, times=3, **CLAIM_STATUS)
    await world.add(*with_claim("one"), *with_claim("two"), *with_claim("three"))
    await world.advance(30)
    given = [each for name in ("one", "two", "three") for each in await devices_of(world, name)]
    assert sorted(given) == ["a/gpu-0", "a/gpu-1"]


async def test_a_failed_binding_ends_the_reservation(world):
    await world.add(node("a"), device_class(), resource_slice("a", 1))
    refusing = world.plane.fail(ApiError(403, "Forbidden", "no"), times=-1, subresource="binding")
    await world.add(*with_claim("one"))
    assert "reservedFor" not in await status_of(world, "one")
    refusing.release()
    await world.advance(30)
    assert await world.node_of("one") == "a"


async def test_a_new_scheduler_knows_what_is_taken(world):
    await world.add(node("a"), device_class(), resource_slice("a", 2), *with_claim("one"))
    await world.start()
    await world.add(*with_claim("two"))
    assert await devices_of(world, "two") == ["a/gpu-1"]


async def test_an_allocation_out_of_reach_is_given_up(world):
    await world.add(node("a"), node("b"), device_class(), resource_slice("a", 1), resource_slice("b", 1))
    await world.add(resource_claim("one"), claiming("first", "one", nodeSelector={"kubernetes.io/hostname": "a"}))
    await world.delete("first")
    await world.patch("one", {"status": {"reservedFor": None}}, RESOURCE_CLAIMS, subresource="status")
    await world.add(claiming("second", "one", nodeSelector={"kubernetes.io/hostname": "b"}))
    await world.advance(10)
    assert (await world.node_of("second"), await devices_of(world, "one")) == ("b", ["b/gpu-0"])


async def test_a_hopeless_claim_among_alike_devices_is_refused_without_a_long_search(world):
    await world.add(node("a"), device_class(), resource_slice("a", 31), *with_claim("big", wanting(16), wanting(16)))
    assert "1 cannot allocate all claims" in await world.refusal("big")


async def test_a_search_that_explodes_is_cut_off_and_other_pods_go_on(world):
    distinct = [device(f"gpu-{n}", serial=n) for n in range(20)]
    own_serial = [{"matchAttribute": f"{DRIVER}/serial", "requests": [f"r{n}"]} for n in range(21)]
    await world.add(node("a"), device_class(), resource_slice("a", distinct))
    await world.add(*with_claim("big", *[wanting()] * 21, constraints=own_serial), *with_claim("small"))
    assert "1 timed out trying to allocate devices" in await world.refusal("big")
    assert await world.node_of("small") == "a"
