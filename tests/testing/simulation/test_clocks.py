"""Time and randomness, as users' code sees them in a simulated test."""

import asyncio
import sched
import subprocess
import sys
import threading
import time
import uuid
from datetime import UTC, datetime
from time import monotonic, sleep

import pytest

import kubette
from kubette.testing import simulate


@simulate
def test_every_clock_follows_the_clusters(sim):
    began = time.monotonic()
    time.sleep(3600)
    sim.advance(1800)
    sleep(1800)
    assert time.monotonic() - began == monotonic() - began == 7200
    assert time.time() == sim.now == time.monotonic_ns() / 1e9
    assert datetime.now(UTC) == datetime(2026, 1, 1, 2, tzinfo=UTC)


@simulate
def test_a_clock_that_was_kept_as_a_default_argument_follows_too(sim):
    began, scheduler = sim.now, sched.scheduler()
    scheduler.enter(600, 0, lambda: None)
    scheduler.run()
    assert sim.now == began + 600


@simulate
def test_a_plain_test_may_run_a_loop_of_its_own(sim):
    began = sim.now
    asyncio.run(asyncio.sleep(86_400))
    assert sim.now == began + 86_400


@simulate
def test_the_smallest_sleep_moves_the_clock(sim):
    began = sim.now
    time.sleep(1e-12)
    assert sim.now > began


@simulate
def test_the_run_stands_still_for_a_subprocess(sim):
    began = sim.now
    assert subprocess.run([sys.executable, "-Sc", "print(1)"], capture_output=True, timeout=60).stdout == b"1\n"
    assert sim.now == began


def test_uuid4_follows_the_seed_and_is_random_again_afterwards():
    drawn = []
    for seed in (1, 1, 2):
        simulate(seed=seed)(lambda sim: drawn.append(uuid.uuid4()))()
    assert drawn[0] == drawn[1] != drawn[2]
    assert uuid.uuid4() not in drawn


def test_a_cluster_beside_the_run_keeps_real_time():
    with kubette.Cluster(nodes=0) as other:
        seen = []

        @simulate
        def story(sim):
            sim.advance(10 * 365 * 86_400)
            done = threading.Event()
            other.aio._bridge.loop.call_soon_threadsafe(lambda: (seen.append(other.now), done.set()))
            while not done.is_set():
                pass

        story()
        assert seen == [pytest.approx(time.time(), abs=600)]


@simulate
def test_time_passes_for_a_loop_that_watches_the_clock_and_never_sleeps(sim):
    began = sim.now
    while time.time() < began + 1:
        pass
    assert 1 <= sim.now - began < 3


@simulate
async def test_time_passes_for_a_backoff_that_has_reached_its_deadline_exactly(sim):
    deadline = (loop := asyncio.get_running_loop()).time() + 60
    while (remaining := deadline - loop.time()) >= 0:
        await asyncio.sleep(remaining)
    assert sim.now - deadline < 0.1
