"""One store on a real etcd, whose line to it breaks at chosen moments."""

import asyncio

import pytest
from aetcd import rpc

from kubette.api.errors import ApiError
from kubette.api.objects import name_of, revision_of
from kubette.store import Watcher, WriteInDoubt
from kubette.store.etcd import members
from kubette.store.etcd import store as etcd_store
from kubette.tasks import Scope
from tests.support.stores import EVERYTHING, contents, keys_of, line_to, store_at, thing, wipe
from tools.etcd import etcd
from tools.faults.servers import until


@pytest.fixture
async def line(etcd_url):
    async with line_to(etcd_url) as line:
        yield line


@pytest.fixture
async def far(line):
    """The store behind the line."""
    async with store_at(line.url) as store:
        yield store


@pytest.fixture
async def near(etcd_url):
    async with store_at(etcd_url) as store:
        yield store


def watch(store):
    return Watcher(store.cache, "pods", Scope().signal(), since=store.cache.revision)


def summary(events):
    return [(event.type, name_of(event.object)) for event in events]


async def write_whose_answer_is_lost(line, far, near):
    """Returns once etcd has stored it, with the line cut."""
    await far.barrier()
    line.answering.clear()
    writing = asyncio.create_task(far.put("pods", thing("a"), 0))
    await until(lambda: near.cache.get("pods", "default", "a"), "the write to land")
    line.cut()
    return writing


async def test_a_watch_misses_nothing_over_a_reconnect(line, far, near):
    watcher = watch(far)
    line.cut()
    await near.remove("pods", await near.put("pods", thing("a"), 0))
    await near.put("pods", thing("b"), 0)
    line.mend()
    await far.barrier()
    assert summary(await watcher.next_events()) == [("ADDED", "a"), ("DELETED", "a"), ("ADDED", "b")]


async def test_a_server_that_was_compacted_past_lists_again_and_ends_its_watches(line, far, near, etcd_url):
    gone, changed, _ = [await near.put("pods", thing(name), 0) for name in ("gone", "changed", "same")]
    await far.barrier()
    watcher, observed = watch(far), []
    far.cache.observe("pods", observed.append)
    line.cut()
    await near.remove("pods", gone)
    await near.put("pods", thing("changed", value=1), revision_of(changed))
    last = await near.put("pods", thing("new"), 0)
    with keys_of(etcd_url) as kv:
        kv.Compact(rpc.CompactionRequest(revision=revision_of(last)))
    line.mend()
    await far.barrier()
    assert contents(far) == contents(near)
    assert summary(observed) == [("DELETED", "gone"), ("MODIFIED", "changed"), ("ADDED", "new")]
    with pytest.raises(ApiError) as ending:
        await watcher.next_events()
    assert ending.value.code == 410


async def test_a_server_compacts_etcd_and_still_serves_the_history_itself(etcd_url, lone_etcd, monkeypatch):
    monkeypatch.setattr(etcd_store, "COMPACT_SECONDS", 0.02)
    async with store_at(etcd_url) as store:
        first, second = [await store.put("pods", thing(name), 0) for name in "ab"]
        compacted = "etcd_debugging_mvcc_compact_revision"
        await until(lambda: lone_etcd.metric(0, compacted) >= revision_of(second), "a compaction")
        assert summary(store.cache.changes_since("pods", revision_of(first))) == [("ADDED", "b")]


async def test_a_write_whose_answer_is_lost_is_acknowledged_and_not_repeated(line, far, near):
    watcher = watch(near)
    writing = await write_whose_answer_is_lost(line, far, near)
    line.mend()
    assert await writing == await near.latest("pods", ("default", "a"))
    assert summary(await watcher.next_events()) == [("ADDED", "a")]


async def test_a_write_whose_fate_cannot_be_learnt_says_so(line, far, near, monkeypatch):
    monkeypatch.setattr(members, "CALL_SECONDS", 0)
    with pytest.raises(WriteInDoubt) as doubt:
        await (await write_whose_answer_is_lost(line, far, near))
    assert doubt.value.code == 504
    assert "retryAfterSeconds" not in doubt.value.status.get("details", {})


async def test_an_attempt_that_was_given_up_can_never_land_later(near, etcd_url, monkeypatch):
    call, delayed = members.Members.call, []

    async def delay_the_first_write(self, method, request, *, repeatable=True):
        if not repeatable and not delayed:
            delayed.append(request)
            raise members.Uncertain("no answer")
        return await call(self, method, request, repeatable=repeatable)

    monkeypatch.setattr(members.Members, "call", delay_the_first_write)
    await near.remove("pods", await near.put("pods", thing("a"), 0))
    with keys_of(etcd_url) as kv:
        assert not kv.Txn(delayed[0]).succeeded


async def test_a_server_that_is_cut_off_refuses_to_read_from_its_cache(line, far, monkeypatch):
    monkeypatch.setattr(members, "CALL_SECONDS", 0)
    line.cut()
    with pytest.raises(ApiError) as refusal:
        await far.barrier()
    assert (refusal.value.code, refusal.value.status["details"]) == (503, {"retryAfterSeconds": 1})


async def test_a_server_stops_serving_when_etcd_has_lost_its_cluster(near, etcd_url):
    await near.put("pods", thing("a"), 0)
    wipe(etcd_url)
    for attempt in (near.barrier(), near.put("pods", thing("b"), 0)):
        with pytest.raises(ApiError, match="restart this server"):
            await attempt
    assert "no longer has revision" in near.health()


async def test_other_users_of_the_etcd_are_left_alone_and_delay_no_read(near, etcd_url):
    await near.put("pods", thing("a"), 0)
    with keys_of(etcd_url) as kv:
        kv.Put(rpc.PutRequest(key=b"/kubettes", value=b"not JSON"))
        await near.barrier()
        others = [pair.key for pair in kv.Range(rpc.RangeRequest(**EVERYTHING)).kvs]
    assert [key for key in others if not key.startswith(b"/kubette/")] == [b"/kubettes"]
    assert list(contents(near)) == [("pods", "default", "a")]


async def test_a_full_etcd_names_the_cause_and_can_still_be_read(tmp_path):
    with etcd(tmp_path, flags=["--quota-backend-bytes=1000000"]) as full:
        acknowledged = set()
        async with store_at(full.urls[0]) as store:
            with pytest.raises(ApiError, match="database space exceeded"):
                for number in range(1000):
                    acknowledged.add(name_of(await store.put("pods", thing(f"p{number}", text="x" * 100_000), 0)))
        async with store_at(full.urls[0]) as store:
            assert acknowledged and acknowledged <= set(store.cache.in_namespace("pods", "default"))
