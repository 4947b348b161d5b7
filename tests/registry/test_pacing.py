import asyncio

import pytest

from kubette.api.objects import revision_of
from kubette.registry.pacing import CALLS_PER_SHORT_TURN, CALLS_PER_TURN
from tests.support.objects import config_map


@pytest.mark.parametrize(("has_client", "limit"), [(False, CALLS_PER_TURN), (True, CALLS_PER_SHORT_TURN)])
async def test_a_burst_of_local_calls_is_spread_over_turns_and_keeps_its_order(plane, wire, has_client, limit):
    if has_client:
        await wire.get("/livez")
    burst = [asyncio.create_task(plane.create(config_map(f"c{number}"))) for number in range(5 * limit)]
    await asyncio.sleep(0)
    burst.pop(3 * limit).cancel()
    most = 0
    while not all(each.done() for each in burst):
        before = plane.store.cache.revision
        await asyncio.sleep(0)
        most = max(most, plane.store.cache.revision - before)
    assert most == limit
    revisions = [revision_of(each.result()) for each in burst]
    assert revisions == sorted(revisions)


async def test_a_call_for_another_resource_does_not_wait_for_the_burst(plane):
    start = plane.store.cache.revision
    burst = [plane.create(config_map(f"c{number}")) for number in range(4 * CALLS_PER_TURN)]
    lease = {"apiVersion": "coordination.k8s.io/v1", "kind": "Lease", "metadata": {"name": "a"}}
    *_, written = await asyncio.gather(*burst, plane.create(lease))
    assert revision_of(written) - start <= 2 * CALLS_PER_TURN
