from kubette.scheduler import Hint, Plugin, PodInfo, Status
from kubette.scheduler.queue import Change, Queue
from kubette.tasks import Clock, Scope
from tests.scheduler.objects import node, pod, profile

NODE_ADDED = Change("nodes", "add", None, {})


class OpenPolicy:
    def sort_key(self, pod):
        return -pod.priority

    def gate(self, pod):
        return None

    def listens(self, plugin, change):
        return plugin == "Interested"

    def helps(self, plugin, pod, change):
        return self.listens(plugin, change)


def queue_of(*names):
    scope = Scope(Clock(1000.5))
    queue = Queue(scope, 1, 10)
    for name in names:
        add(queue, name)
    return scope, queue


def add(queue, name, priority=0):
    obj = pod(name, priority=priority)
    queue.add(PodInfo({**obj, "metadata": {"name": name, "uid": name}}), OpenPolicy())


def drain(queue):
    return [entry.pod.name for entry in iter(queue.pop, None)]


def test_higher_priority_goes_first_and_equals_in_order_of_arrival():
    _, queue = queue_of("z", "a")
    add(queue, "urgent", 5)
    assert drain(queue) == ["urgent", "z", "a"]


def test_errors_back_off_for_doubling_whole_seconds_and_are_never_popped_early():
    scope, queue = queue_of("p")
    waits = []
    for _ in range(6):
        queue.requeue(queue.pop(), {})
        assert queue.pop() is None
        waits.append(scope.clock.next_due() - scope.now())
        scope.clock.jump_to(scope.clock.next_due())
    assert waits == [1.5, 3, 5, 9, 11, 11]


def test_a_woken_pod_yields_to_active_ones_only_during_its_backoff():
    for elapsed, expected in ((0, ["other", "woken"]), (2, ["woken", "other"])):
        scope, queue = queue_of()
        add(queue, "woken", 5)
        queue.requeue(queue.pop(), {"Interested": False})
        queue.notify(NODE_ADDED)
        add(queue, "other")
        scope.clock.jump_to(scope.now() + elapsed)
        assert drain(queue) == expected


def test_a_pod_refused_as_pending_serves_no_backoff():
    _, queue = queue_of("woken")
    queue.requeue(queue.pop(), {"Interested": True})
    add(queue, "other")
    queue.notify(NODE_ADDED)
    assert drain(queue) == ["woken", "other"]


def test_only_the_plugins_that_refused_a_pod_can_wake_it():
    _, queue = queue_of("a", "b")
    queue.requeue(queue.pop(), {"Indifferent": False})
    queue.requeue(queue.pop(), {"Indifferent": False, "Interested": False})
    queue.notify(NODE_ADDED)
    assert drain(queue) == ["b"]


def test_a_pod_activated_during_its_own_attempt_is_retried_once_that_fails():
    """A preemptor must be requeued however its victims go (kubernetes#133167)."""
    _, queue = queue_of("p")
    entry = queue.pop()
    queue.activate("p")
    assert queue.pop() is None
    queue.requeue(entry, {"Indifferent": False})
    assert drain(queue) == ["p"]


def test_an_attempt_looks_back_only_on_changes_since_it_began():
    _, queue = queue_of("early", "late")
    early, late = queue.pop(), queue.pop()
    queue.record_changes_for(early)
    queue.notify(NODE_ADDED)
    queue.record_changes_for(late)
    queue.requeue(early, {"Interested": False})
    queue.requeue(late, {"Interested": False})
    assert drain(queue) == ["early"]


async def test_a_change_while_a_pod_waits_at_permit_is_not_lost(world, named):
    class WantsTwoNodes(Plugin):
        def permit(self, state, pod, node_name):
            return None if len(self.handle.nodes()) > 1 else Status.wait(5)

        def hints(self):
            return [Hint("nodes", ("add",))]

    await world.start(profile(named(WantsTwoNodes)))
    await world.add(node("a"), pod("p"))
    await world.add(node("b"))
    assert await world.node_of("p") is None
    await world.advance(5)
    assert await world.node_of("p")


async def test_a_parked_pod_is_retried_after_five_minutes_and_no_timer_outlives_it(world):
    await world.add(node("a"))
    await world.add(pod("p", "8"))
    await world.advance(300)
    assert await world.failures("p") == 1
    await world.advance(30)
    assert await world.failures("p") == 2
    await world.delete("p")
    assert not [
        timer for _, _, timer in world.plane.scope.clock._heap if timer.pending and "schedul" in str(timer.label)
    ]


async def test_a_gated_pod_is_not_tried_until_its_last_gate_goes(world):
    await world.add(node("a"), pod("p", schedulingGates=[{"name": "example.com/a"}, {"name": "example.com/b"}]))
    await world.patch("p", {"spec": {"schedulingGates": [{"name": "example.com/b"}]}})
    assert (await world.node_of("p"), await world.failures("p")) == (None, 0)
    await world.patch("p", {"spec": {"schedulingGates": None}})
    assert await world.node_of("p") == "a"
