"""A long queue of pods that wait for room."""

from kubette.scheduler.queue import LONG_QUEUE
from tests.scheduler.objects import node, pod

QUEUED = [f"p{number}" for number in range(LONG_QUEUE + 20)]


async def placed(world):
    return [name for name, on in (await world.placement()).items() if on]


async def attempts(world):
    return sum(entry.attempts for entry in world.parts.queue.entries.values())


async def test_a_freed_place_is_offered_in_order_and_to_few_pods(world):
    await world.add(node("a"), pod("first", "4", on="a"))
    for name in QUEUED:  # the one that asks for something else must keep its turn
        await world.add(pod(name, "3" if name == "p5" else "4", labels={"job": name}))
    await world.delete("first")
    for name in QUEUED[:10]:
        assert await placed(world) == [name]
        before = await attempts(world)
        await world.delete(name)
        assert await attempts(world) - before <= 2


async def test_every_waiting_pod_gets_a_new_answer_or_a_place(world):
    await world.add(node("a", "1"), *(pod(name, "2") for name in QUEUED))
    await world.add(node("b", "2"))
    assert {(await world.refusal(name))[:9] for name in QUEUED[1:]} == {"0/2 nodes"}
    await world.delete(QUEUED[1])  # the first of those that wait
    await world.add(node("c", "200"))
    assert len(await placed(world)) == len(QUEUED) - 1
