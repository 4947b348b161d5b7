"""One store on a real etcd, whose line to it breaks at chosen moments."""

import asyncio

import grpc
import pytest
from aetcd import rpc

from kubette.api.errors import ApiError
from kubette.api.objects import name_of, revision_of
from kubette.store import Watcher, WriteInDoubt
from kubette.store.etcd import follower, members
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


async def test_a_full_etcd_is_not_ready_but_can_be_read_and_deleted_from(tmp_path, monkeypatch):
    monkeypatch.setattr(etcd_store, "PROBE_SECONDS", 0.05)
    with etcd(tmp_path, flags=["--quota-backend-bytes=1000000"]) as full:
        acknowledged = {}
        async with line_to(full.urls[0]) as line, store_at(line.url) as other, store_at(full.urls[0]) as store:
            with pytest.raises(ApiError, match="database space exceeded") as refusal:
                for number in range(1000):
                    acknowledged[f"p{number}"] = await store.put("pods", thing(f"p{number}", text="x" * 100_000), 0)
            assert refusal.value.code == 500
            await until(other.readiness, "the other server to notice")
            assert "over its quota" in store.readiness() and store.health() is None
            line.cut()
            gone = await store.remove("pods", acknowledged.pop("p0"))
            line.mend()
            assert await other.latest("pods", ("default", "p0")) is None
        async with store_at(full.urls[0]) as store:
            assert acknowledged and set(acknowledged) == set(store.cache.in_namespace("pods", "default"))
            assert store.cache.revision == revision_of(gone)


async def test_large_objects_cross_a_slow_line_in_small_pages(line, near, monkeypatch):
    """A page or a write that takes longer than a small call may is no sign of a lost quorum."""
    await near.load({"pods": [thing(f"p{number:02}", text="x" * 200_000) for number in range(20)]})
    call, pages = members.Members.call, []

    async def measured(self, method, request, **options):
        reply = await call(self, method, request, **options)
        pages.append(reply.ByteSize())
        return reply

    monkeypatch.setattr(members.Members, "call", measured)
    monkeypatch.setattr(members, "ATTEMPT_SECONDS", 0.3)
    monkeypatch.setattr(follower, "PAGE_BYTES", 500_000)
    line.bytes_per_second = 3_000_000
    async with store_at(line.url) as far:
        assert contents(far) == contents(near)
        assert await far.put("pods", thing("large", text="x" * 1_400_000), 0) == far.cache.get(
            "pods", "default", "large"
        )
    assert sorted(pages)[-2] <= 500_000


async def test_a_refused_compaction_is_logged_as_an_error(etcd_url, monkeypatch):
    call, logged = members.Members.call, []

    async def refuse_compaction(self, method, request, **options):
        if isinstance(request, rpc.CompactionRequest):
            raise members._final_error(grpc.StatusCode.PERMISSION_DENIED, "etcdserver: permission denied")
        return await call(self, method, request, **options)

    monkeypatch.setattr(members.Members, "call", refuse_compaction)
    monkeypatch.setattr(etcd_store, "COMPACT_SECONDS", 0.01)
    monkeypatch.setattr(type(etcd_store.log), "error", lambda _, *words, **fields: logged.append(f"{words} {fields}"))
    async with store_at(etcd_url):
        await until(lambda: logged, "an error")
    assert "permission denied" in logged[0] and "root role" in logged[0]
