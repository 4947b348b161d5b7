"""Blocking code in a simulated test: one thread at a time, and none left afterwards."""

import asyncio
import threading
import time

import pytest

from kubette.testing import simulate
from tests.support.objects import config_map, job


@pytest.fixture(autouse=True)
def no_thread_is_left():
    before = set(threading.enumerate())
    yield
    assert set(threading.enumerate()) <= before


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


def test_an_exception_in_a_programs_thread_says_which_program_died():
    def worker():
        threading.Thread(target=lambda: 1 / 0).start()
        time.sleep(60)

    with pytest.raises(ZeroDivisionError) as raised:
        simulate(lambda sim: (sim.spawn(worker), time.sleep(30)))()
    assert "because worker died" in raised.value.__notes__[0]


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
