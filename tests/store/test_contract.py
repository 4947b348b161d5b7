"""What the registry may expect of any store: memory, SQLite or etcd."""

import asyncio
import itertools
import shutil
from contextlib import AsyncExitStack
from pathlib import Path

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, precondition, rule, run_state_machine_as_test

from kubette.api.errors import ApiError
from kubette.api.objects import key_of, revision_of, with_metadata
from kubette.store import MAX_OBJECT_BYTES, StaleWrite, Watcher, history
from kubette.tasks import Scope
from tests.support.stores import contents, store_at, thing, wipe

# Each is a prefix of the next, which a careless range over keys would mix up.
COLLECTIONS, NAMESPACES, NAMES = ("pods", "pods.example.com"), ("a", "a-b"), ("x", "x:é")
slots = st.tuples(*map(st.sampled_from, (COLLECTIONS, NAMESPACES, NAMES)))
scopes = st.tuples(st.sampled_from(COLLECTIONS), st.sampled_from((None, *NAMESPACES)))
servers = st.sampled_from((0, -1))


class Model:
    """A list of changes, each a revision, a slot and the object, or None for a deletion."""

    def __init__(self):
        self.log = []

    def at(self, revision=float("inf")):
        state = {slot: obj for when, slot, obj in self.log if when <= revision}
        return {slot: obj for slot, obj in state.items() if obj}

    def events(self, scope, since):
        return [
            ("DELETED" if obj is None else "MODIFIED" if slot in self.at(when - 1) else "ADDED", slot[1:], when)
            for when, slot, obj in self.log
            if when > since and is_in(scope, slot)
        ]


def is_in(scope, slot):
    return slot[0] == scope[0] and scope[1] in (None, slot[1])


class Contract(RuleBasedStateMachine):
    """On etcd there are two servers, and each step goes to either."""

    def __init__(self, place):
        super().__init__()
        if isinstance(place, str):
            wipe(place)
        elif place:
            shutil.rmtree(place, ignore_errors=True)
        self.place, self.model, self.values = place, Model(), itertools.count()
        self.runner, self.stack = asyncio.Runner(), AsyncExitStack()
        self.run = self.runner.run
        self.run(self.open())

    async def open(self):
        count = 2 if isinstance(self.place, str) else 1
        self.stores = [await self.stack.enter_async_context(store_at(self.place)) for _ in range(count)]
        self.opened_at, self.watches = self.stores[0].cache.revision, []

    def teardown(self):
        with self.runner:
            self.run(self.stack.aclose())

    def current(self, slot):
        return revision_of(obj) if (obj := self.model.at().get(slot)) else 0

    def past(self):
        return st.sampled_from([self.opened_at, *(when for when, _, _ in self.model.log if when > self.opened_at)])

    async def write(self, server, slot, expected, deleting):
        """The change, or None if it was refused as stale."""
        store, obj = self.stores[server], thing(slot[2], slot[1], value=next(self.values))
        try:
            if deleting and expected:
                last = await store.remove(slot[0], with_metadata(obj, resourceVersion=str(expected)))
                return revision_of(last), slot, None
            stored = await store.put(slot[0], obj, expected)
        except StaleWrite:
            return None
        assert "resourceVersion" not in obj["metadata"]
        assert stored == with_metadata(obj, resourceVersion=str(revision_of(stored)))
        return revision_of(stored), slot, stored

    def record(self, changes):
        for change in sorted(changes, key=lambda change: change[0]):
            assert change[0] > (self.model.log[-1][0] if self.model.log else 1)
            self.model.log.append(change)

    @rule(writes=st.lists(st.tuples(servers, slots, st.booleans()), min_size=1, max_size=6))
    def of_writes_in_flight_together_one_wins_each_key(self, writes):
        async def race():
            return await asyncio.gather(*(self.write(by, slot, self.current(slot), how) for by, slot, how in writes))

        changes = list(filter(None, self.run(race())))
        assert sorted(slot for _, slot, _ in changes) == sorted({slot for _, slot, _ in writes})
        self.record(changes)

    @rule(server=servers, slot=slots, deleting=st.booleans(), data=st.data())
    def a_write_from_another_revision_is_refused(self, server, slot, deleting, data):
        wrong = {0, 1, 2**40, *(when for when, _, _ in self.model.log)} - {self.current(slot)}
        assert self.run(self.write(server, slot, data.draw(st.sampled_from(sorted(wrong))), deleting)) is None

    @rule(server=servers, slot=slots)
    def a_write_is_seen_at_once_through_any_server(self, server, slot):
        async def write_and_read():
            change = await self.write(server, slot, self.current(slot), False)
            assert await self.stores[~server].latest(slot[0], slot[1:]) == change[2]
            return [change]

        self.record(self.run(write_and_read()))

    @rule(server=servers, scope=scopes, data=st.data())
    def a_list_at_a_past_revision_is_exact_and_sorted(self, server, scope, data):
        state = self.model.at(revision := data.draw(self.past()))
        ordered = sorted((slot for slot in state if is_in(scope, slot)), key="/".join)
        assert self.stores[server].cache.sorted_at(*scope, revision) == [state[slot] for slot in ordered]

    @rule(server=servers, scope=scopes, data=st.data())
    def watch(self, server, scope, data):
        since = data.draw(self.past())
        watcher = Watcher(self.stores[server].cache, scope[0], Scope().signal(), since=since, namespace=scope[1])
        self.watches.append((watcher, scope, since, []))

    @precondition(lambda self: self.place and self.model.log)
    @rule(scope=scopes)
    def a_restart_keeps_the_objects_and_admits_that_history_is_gone(self, scope):
        self.run(self.stack.aclose())
        self.run(self.open())
        assert self.opened_at == self.model.log[-1][0]
        with pytest.raises(ApiError, match="too old resource version"):
            self.stores[0].cache.changes_since(scope[0], self.opened_at - 1)

    @invariant()
    def every_server_and_watch_agrees_with_the_model(self):
        for store in self.stores:
            self.run(store.barrier())
            found = {(name, *key_of(obj)): obj for name, objects in store.snapshot().items() for obj in objects}
            assert found == self.model.at()
        for watcher, scope, since, seen in self.watches:
            events = self.run(watcher.next_events()) if watcher.has_events else ()
            seen += [(event.type, key_of(event.object), revision_of(event.object)) for event in events]
            assert seen == self.model.events(scope, since)


def test_the_store_behaves_as_its_model(place, monkeypatch):
    monkeypatch.setattr(history, "UNPACKED_BYTES", 500)  # a few changes
    run_state_machine_as_test(lambda: Contract(place), settings=settings(max_examples=12, stateful_step_count=25))


async def test_an_object_may_fill_the_limit_but_not_pass_it(place):
    async with store_at(place) as store:
        room = MAX_OBJECT_BYTES - store.cache.size_of(thing("a", text=""))
        await store.put("pods", thing("a", text="x" * room), 0)
        with pytest.raises(ApiError) as refusal:
            await store.put("pods", thing("b", text="x" * (room + 1)), 0)
        assert refusal.value.code == 413
        assert list(contents(store)) == [("pods", "default", "a")]


async def test_a_load_keeps_each_object_as_it_is_under_a_revision_of_its_own(place):
    pods = [with_metadata(thing(f"p{n}", status={"n": n}), uid=f"u{n}", deletionTimestamp="then") for n in range(70)]
    async with store_at(place) as store:
        await store.load({"pods": [with_metadata(pod, resourceVersion="7") for pod in pods]})
        await store.barrier()
        assert contents(store) == {("pods", *key_of(pod)): pod for pod in pods}
        assert len(set(map(revision_of, store.cache.list("pods")))) == len(pods)


async def test_a_cancelled_write_happens_whole_or_not_at_all(place):
    async with store_at(place) as store:
        for turns in range(8):
            writing = asyncio.create_task(store.put("pods", thing(f"p{turns}"), 0))
            for _ in range(turns):
                await asyncio.sleep(0)
            writing.cancel()
            await asyncio.wait([writing])
            try:
                await store.put("pods", thing(f"p{turns}"), 0)
            except StaleWrite:
                assert await store.latest("pods", ("default", f"p{turns}"))
        assert [change.type for change in store.cache.changes_since("pods", 1)] == ["ADDED"] * 8
        written = store.snapshot()
    if isinstance(place, str | Path):
        async with store_at(place) as store:
            assert store.snapshot() == written
