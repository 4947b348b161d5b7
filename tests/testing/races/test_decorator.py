"""The race finder itself: replay, shrinking and crashes."""

import asyncio
import hashlib
import itertools
import os
import socket
import subprocess
import sys

import pytest

import kubette
from kubette.cluster.options import Options
from kubette.testing import Informer, explore
from kubette.testing.races.fault_plan import KINDS, Replay
from kubette.testing.races.run import Scenario, run_once
from tests.support.objects import config_map, deployment, job, pod
from tests.support.races import failure_of


async def make_pod_once(client):
    """Its bug: a crash between the two writes makes a second pod."""
    if not await client.list("configmaps", fields="metadata.name=done"):
        await client.create({**pod(), "metadata": {"generateName": "a-"}})
        await client.create(config_map("done"))


async def one_pod(sim):
    sim.spawn(make_pod_once, sim.client(user="me"))
    await sim.apply(deployment())
    await sim.settle()
    assert len(await sim.list("pods", labels="!app")) == 1


def test_a_failure_shrinks_to_its_one_fault_and_replays(monkeypatch):
    found = failure_of(one_pod)
    assert isinstance(found.__cause__, AssertionError)
    faults = [line for line in found.timeline.splitlines() if line.startswith(">>")]
    assert len(faults) == 1
    assert not hasattr(found, "__notes__")
    assert "create pods a- lands, and the controller crashes" in faults[0]
    assert f"KUBETTE_REPLAY={found.replay} pytest tests/testing/races/test_decorator.py::" in str(found)
    monkeypatch.setenv("KUBETTE_REPLAY", found.replay)
    assert failure_of(one_pod, seeds=1).timeline == found.timeline


@pytest.mark.parametrize("replay", [Replay(-7), Replay(7, ("15f76b", "a28122")), Replay(0, ("15f76b",), 3)])
def test_what_a_failure_prints_reads_back_as_the_same_run(replay):
    assert Replay.parse(str(replay)) == replay


@pytest.mark.parametrize("variable", ["KUBETTE_REPLAY", "KUBETTE_SEEDS"])
def test_a_mistyped_variable_is_refused(monkeypatch, variable):
    monkeypatch.setenv(variable, "seven")
    with pytest.raises(kubette.InputError, match=f"{variable} must be .* not 'seven'"):
        explore()(one_pod)()


def history_digest(seeds):
    digest = hashlib.sha256()

    async def mixed(sim):
        await sim.apply([deployment(replicas=4), job()])
        await sim.apply(deployment(replicas=3, image="app:2"))
        await sim.fail_node("node-1")
        await sim.advance(400)
        for kind in ("pods", "events", "replicasets", "jobs", "configmaps"):
            digest.update(repr(await sim.list(kind)).encode())

    for seed in seeds:
        digest = hashlib.sha256()
        outcome = run_once(Scenario(mixed, Options(), KINDS), Replay(seed))
        if outcome.failure:
            raise outcome.failure
        digest.update(outcome.timeline.whole().encode())
    return digest.hexdigest()


@pytest.mark.parametrize("hash_seed", ["1", "2"])
def test_a_seed_gives_one_history_in_any_process_whatever_ran_before(hash_seed):
    command = [sys.executable, "-c", "from tests.testing.races.test_decorator import *; print(history_digest([5]))"]
    printed = subprocess.check_output(command, env=os.environ | {"PYTHONHASHSEED": hash_seed}, text=True)
    assert printed.strip() == history_digest([3, 4, 5]) != history_digest([4])


@explore(seeds=3)
async def test_other_fixtures_pass_through_and_asyncio_runs_on_the_clusters_clock(tmp_path, sim):
    start, queue = sim.now, asyncio.Queue()

    async def controller():
        await asyncio.sleep(3600)
        await queue.put(await asyncio.to_thread(tmp_path.exists))

    sim.spawn(controller)
    await sim.advance(3599)
    assert queue.empty()
    assert await queue.get() is True
    assert sim.now == start + 3600


@explore(seeds=10, faults=["crash"])
async def test_a_crash_ends_the_controllers_tasks_and_runs_no_cleanup(sim):
    tasks = []

    async def controller(client):
        tasks.append(asyncio.create_task(asyncio.Event().wait()))
        try:
            for number in range(5):
                await client.apply(config_map(f"step-{number}"))
        except asyncio.CancelledError:
            await client.apply(config_map("cleanup"))

    sim.spawn(controller, sim.client())
    await sim.settle()
    assert [task.cancelled() for task in tasks] == [True] * (len(tasks) - 1) + [False]
    assert await sim.list("configmaps", fields="metadata.name=cleanup") == []


def test_a_controllers_exception_fails_the_run():
    async def story(sim):
        sim.spawn(lambda client: client.get("pod", "absent"), sim.client())

    found = failure_of(story)
    assert isinstance(found.__cause__, kubette.NotFound)
    assert "seed 0 fails because lambda died" in str(found)


def test_a_test_that_depends_on_more_than_its_seed_is_told_so():
    runs = itertools.count()

    async def story(sim):
        await sim.apply(config_map(f"run-{next(runs)}"))
        raise AssertionError

    assert "went differently" in failure_of(story, faults=[]).__notes__[0]


def test_a_blocking_client_cannot_leave_an_explored_test():
    with socket.create_server(("127.0.0.1", 0)) as decoy:

        async def story(sim):
            with socket.socket() as connection:
                connection.connect(decoy.getsockname())

        assert "reaches only its own cluster" in str(failure_of(story, faults=[]))
        socket.create_connection(decoy.getsockname()).close()


def test_an_informer_of_a_kind_that_never_comes_fails_the_run():
    async def story(sim):
        sim.spawn(lambda client: Informer(client, "podz").start(), sim.client())

    assert "did you mean pods?" in str(failure_of(story, faults=[]))


def test_bad_options_are_refused():
    with pytest.raises(kubette.InputError, match="no fault 'fire'"):
        explore(faults=["fire"])
    with pytest.raises(kubette.InputError, match="takes the cluster as an argument"):
        explore()(lambda: None)
