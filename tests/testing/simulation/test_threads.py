"""Blocking code in a simulated test: one thread at a time, and none left afterwards."""

import asyncio
import multiprocessing.pool
import queue
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

import kubette
from kubette.testing import explore, simulate
from tests.support.objects import config_map, job

POOL = ThreadPoolExecutor(2)


@pytest.fixture(autouse=True)
def no_thread_is_left():
    before = set(threading.enumerate())
    yield
    assert set(threading.enumerate()) <= before


@pytest.mark.parametrize("lock", [threading.Lock(), threading.RLock(), threading.Semaphore(), threading.Condition()])
@simulate
def test_a_lock_from_before_the_run_may_be_held_across_a_sleep(sim, lock):
    began, ended = sim.now, []

    def work():
        with lock:
            time.sleep(60)
            ended.append(sim.now - began)

    threads = [threading.Thread(target=work) for _ in range(3)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert ended == [60, 120, 180]


@pytest.mark.parametrize("kind", [queue.Queue, queue.SimpleQueue])
@simulate
def test_a_queue_waits_in_the_clusters_time(sim, kind):
    began, items = sim.now, kind()
    threading.Timer(90, items.put, ["late"]).start()
    with pytest.raises(queue.Empty):
        items.get(timeout=60)
    assert (items.get(), sim.now - began) == ("late", 90)


@explore(seeds=3)
def test_a_modules_pool_works_in_every_run(sim):
    began = sim.now
    list(POOL.map(time.sleep, [60] * 4))
    assert sim.now == began + 120


@simulate
def test_the_pool_of_the_official_clients_async_requests(sim):
    began = sim.now
    with multiprocessing.pool.ThreadPool(2) as pool:
        pool.map(time.sleep, [60, 60])
    assert sim.now - began == pytest.approx(60, abs=1)


@simulate
async def test_the_cluster_goes_on_while_a_coroutine_blocks_but_other_coroutines_wait(sim):
    sim.script(seconds=30)
    await sim.apply(job())
    other = asyncio.create_task(asyncio.sleep(1))
    time.sleep(60)
    assert not other.done()
    assert (await sim.get("job", job()["metadata"]["name"]))["status"]["succeeded"] == 1
    await other


@simulate
def test_a_plain_test_spawns_plain_and_async_functions(sim):
    async def later(client):
        await asyncio.sleep(20)
        await client.apply(config_map("async"))

    sim.spawn(lambda: (time.sleep(10), sim.apply(config_map("plain"))))
    sim.spawn(later, sim.client())
    sim.wait("configmap", "async")
    created = [sim.get("configmap", name)["metadata"]["creationTimestamp"] for name in ("plain", "async")]
    assert created == ["2026-01-01T00:00:10Z", "2026-01-01T00:00:20Z"]


@simulate
async def test_a_program_sees_only_its_own_tasks(sim):
    async def program():
        assert asyncio.all_tasks() == {asyncio.current_task()}
        seen.append(True)

    seen = []
    sim.spawn(program)
    await sim.settle()
    assert seen and asyncio.all_tasks() == {asyncio.current_task()}


def test_an_exception_in_a_programs_thread_says_which_program_died():
    def worker():
        threading.Thread(target=lambda: 1 / 0).start()
        time.sleep(60)

    with pytest.raises(ZeroDivisionError) as raised:
        simulate(lambda sim: (sim.spawn(worker), time.sleep(30)))()
    assert "because worker died" in raised.value.__notes__[0]


def test_a_deadlock_fails_at_once():
    with pytest.raises(kubette.NotSettled, match="never happens"):
        simulate(lambda sim: threading.Event().wait())()


def test_polling_for_what_never_comes_fails():
    @simulate
    def story(sim):
        while True:
            time.sleep(600)

    with pytest.raises(kubette.NotSettled, match="never happens"):
        story()


def test_ctrl_c_ends_the_run_and_its_threads():
    @simulate
    def story(sim):
        sim.spawn(time.sleep, 60)
        time.sleep(1)
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        story()


def test_a_forgotten_await_is_still_reported():
    @simulate
    async def story(sim):
        sim.advance(60)

    with pytest.warns(RuntimeWarning, match="never awaited"):
        story()
