import random
import tracemalloc

import pytest

from kubette.api.objects import key_of, labels_of, revision_of, with_metadata
from kubette.store import Store, Watcher, history, labels, watcher
from kubette.tasks import Scope
from tests.support.stores import thing


async def random_writes(store, seed, count):
    """Yields each event that a watch should see, with the object that it replaced."""
    draw = random.Random(seed)
    for number in range(count):
        obj = thing(draw.choice("xyz"), draw.choice(("a", "a-b")), value=number)
        obj = with_metadata(obj, labels={key: draw.choice("12") for key in draw.sample("klm", draw.randrange(3))})
        old = store.cache.get("pods", *key_of(obj))
        if old and draw.random() < 0.3:
            yield "DELETED", await store.remove("pods", old), old
        else:
            yield "MODIFIED" if old else "ADDED", await store.put("pods", obj, revision_of(old) if old else 0), old


async def drained(watch):
    watch.close()
    events = []
    while batch := await watch.next_events():
        events += [(event.type, event.object) for event in batch]
    return events


@pytest.mark.parametrize("selects", [None, lambda obj: labels_of(obj).get("k") == "1"], ids=["all", "selected"])
async def test_a_late_or_slow_watch_sees_the_same_as_a_prompt_one(monkeypatch, selects):
    monkeypatch.setattr(history, "UNPACKED_BYTES", 500)
    monkeypatch.setattr(watcher, "BATCH_BYTES", 300)
    store, written, seen = Store(), [], []

    def watch():
        return Watcher(store.cache, "pods", Scope().signal(), since=1, selects=selects)

    prompt, slow = watch(), watch()
    async for change in random_writes(store, 1, 200):
        written.append(change)
        if prompt.has_events:
            seen += [(event.type, event.object) for event in await prompt.next_events()]
    assert [(each.type, each.object, each.previous) for each in store.cache.changes_since("pods", 1)] == written
    assert len(seen) > 20
    assert await drained(slow) == seen
    assert await drained(watch()) == seen


async def test_no_bookmark_overtakes_the_changes_that_wait(monkeypatch):
    monkeypatch.setattr(watcher, "BATCH_BYTES", 1)
    store = Store()
    watch = Watcher(store.cache, "pods", Scope().signal(), since=1)
    for name in "abc":
        await store.put("pods", thing(name), 0)
    watch.bookmark({})
    assert [revision_of(obj) for _, obj in await drained(watch)] == [2, 3, 4]


async def test_the_history_holds_about_its_budget_whatever_the_shape_of_the_objects(monkeypatch):
    """Small nested values once took thirteen times the budget."""
    monkeypatch.setattr(history, "HISTORY_BYTES", 1 << 20)
    monkeypatch.setattr(history, "UNPACKED_BYTES", 32 << 10)
    store, revision = Store(), 0
    tracemalloc.start()
    try:
        for turn in range(400):
            report = thing("a", items=[{"at": {"n": turn + index}, "ok": {}} for index in range(200)])
            revision = revision_of(await store.put("reports", report, revision))
        held = tracemalloc.get_traced_memory()[0]
    finally:
        tracemalloc.stop()
    assert 1 << 20 < held < 2 << 20


async def test_the_label_index_finds_what_a_scan_finds(monkeypatch):
    monkeypatch.setattr(labels, "MAX_INDEXED_LABELS", 2)
    store, draw, found = Store(), random.Random(2), 0
    async for _ in random_writes(store, 2, 500):
        label, values, namespace = draw.choice("kkkllm"), draw.choice(("1", "2", "12")), draw.choice((None, "a"))
        everything = store.cache.sorted_at("pods", namespace, store.cache.revision)
        expected = [obj for obj in everything if labels_of(obj).get(label) in tuple(values)]
        assert store.cache.sorted_with_label("pods", namespace, label, values) == expected
        found += len(expected)
    assert found > 100
