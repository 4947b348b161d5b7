import asyncio

import pytest

from kubette.api import errors
from kubette.api.resources import CONFIG_MAPS
from kubette.client.events import BURST, MAX_SIMILAR, EventRecorder
from kubette.client.informer import Informer
from kubette.client.workqueue import Retry, WorkQueue
from kubette.tasks import Clock, NotSettled, Scope
from tests.support.objects import config_map


@pytest.fixture
async def scope():
    yield (running := Scope(Clock(0), seed=1))
    await running.stop()


async def test_advance_fires_timers_in_order_and_settles_between_them(scope):
    seen = []

    async def chain():
        await scope.sleep(10)
        await asyncio.sleep(0)
        scope.call_later(1, lambda: seen.append(scope.now()))

    scope.spawn(chain(), "chain")
    for when in (12, 5, 100):
        scope.call_at(when, lambda: seen.append(scope.now()))
    await scope.advance(20)
    assert (seen, scope.now()) == ([5, 11, 12], 20)


async def test_settle_fires_retries_but_no_deadline_and_leaves_the_clock(scope):
    fired = []
    for kind in ("retry", "deadline", "periodic"):
        scope.call_later(1, lambda kind=kind: fired.append(kind), kind)
    await scope.settle()
    assert (fired, scope.now()) == (["retry"], 0)


async def test_settle_names_what_stays_busy(scope):
    scope.spawn(asyncio.Event().wait(), "a stuck call")
    with pytest.raises(NotSettled, match="a stuck call"):
        await scope.settle(timeout=0.01)


async def test_a_random_stream_depends_only_on_the_seed_and_its_name(scope):
    scope.child("other").random().random()
    assert scope.child("a").random().random() == Scope(seed=1).child("a").random().random()
    assert scope.child("a").random().random() != scope.child("b").random().random()


async def test_a_key_runs_again_if_it_was_added_while_running_and_never_twice_at_once(scope):
    running, gate, runs = set(), scope.signal(), []

    async def reconcile(key):
        runs.append((key, key in running))
        running.add(key)
        await gate.wait()
        running.remove(key)

    (queue := WorkQueue(scope, "test", reconcile)).start()
    for key in "aaab":
        queue.add(key)
        await scope.settle()
    gate.set()
    await scope.settle()
    assert runs == [("a", False), ("b", False), ("a", False)]


async def test_a_key_that_keeps_failing_backs_off_until_the_cluster_is_quiet(scope):
    attempts = []

    async def reconcile(key):
        attempts.append(scope.now())
        raise Retry

    (queue := WorkQueue(scope, "test", reconcile)).start()
    queue.add("a")
    await scope.advance(3600)
    assert attempts[-1] - attempts[-2] == pytest.approx(1000)


async def test_an_informer_that_lists_again_reports_what_changed_meanwhile(plane):
    first, gone, replaced = [await plane.create(config_map(name)) for name in ("same", "gone", "replaced")]
    plane.fail(errors.expired("too old"), verb="watch")
    seen = []
    informer = Informer(plane.client, plane.scope, CONFIG_MAPS)
    await informer.synced()
    relist = plane.hold(verb="list")
    informer.subscribe(lambda old, new: seen.append(((new or old)["metadata"]["name"], bool(old), bool(new))))
    seen.clear()
    await plane.delete(gone)
    await plane.delete(replaced)
    await plane.create(config_map("replaced"))
    relist.release()
    await plane.settle()
    assert seen == [("gone", True, False), ("replaced", True, False), ("replaced", False, True)]
    assert informer.get("default", "same") == first


async def test_repeated_events_raise_a_count_and_a_noisy_object_is_throttled(plane):
    subject, recorder = await plane.create(config_map()), EventRecorder(plane.client, plane.scope, "test")
    for number in range(100):
        recorder.warning(subject, "Same", "again")
        recorder.normal(subject, "Different", f"number {number}")
        await plane.settle()
    events = plane.store.cache.list("events")
    assert [event["count"] for event in events if event["reason"] == "Same"] == [BURST]
    different = [event["count"] for event in events if event["reason"] == "Different"]
    assert (len(different), sum(different)) == (MAX_SIMILAR, BURST)
