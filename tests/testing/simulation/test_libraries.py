"""Each program has pools, tasks and signals of its own."""

import asyncio
import multiprocessing.pool
import signal
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from kubette.testing import explore, simulate

POOL = ThreadPoolExecutor(2)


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
async def test_a_program_sees_only_its_own_tasks(sim):
    async def program():
        assert asyncio.all_tasks() == {asyncio.current_task()}
        seen.append(True)

    seen = []
    sim.spawn(program)
    await sim.settle()
    assert seen and asyncio.all_tasks() == {asyncio.current_task()}


@simulate
def test_a_programs_signal_handler_is_accepted_and_not_installed(sim):
    before = signal.getsignal(signal.SIGTERM)
    sim.spawn(signal.signal, signal.SIGTERM, signal.SIG_IGN)
    sim.settle()
    assert signal.getsignal(signal.SIGTERM) == before
