import asyncio
import json
import os
import shutil
import sys
from pathlib import Path

import pytest

from kubette.api.errors import InputError
from kubette.node.kubelet.cpu_manager import CpuManager
from kubette.node.runtimes.cri import ContainerWaiting
from tests.node.support import output_of, pod, shell

CPUS = list(range(6))


def manager_in(folder, cpus=CPUS):
    return CpuManager(cpus, 1, folder / "state.json", lambda: None)


def check_partition(manager, folder):
    stored = json.loads((folder / "state.json").read_text())
    assert (stored["shared"], stored["assignments"]) == (manager.shared, manager.assignments)
    exclusive = [cpu for containers in manager.assignments.values() for cpus in containers.values() for cpu in cpus]
    assert sorted(manager.shared + exclusive) == CPUS


async def test_containers_come_and_go_while_stale_state_is_removed(tmp_path):
    """Removing stale state must not race with containers that start and stop (kubernetes#97427)."""
    manager = manager_in(tmp_path)
    for name in ("stale", "leaving", "staying"):
        manager.allocate(name, {"main": 1})
        manager.add_container(f"id-{name}", name, "main")
    midway, resumed = asyncio.Event(), asyncio.Event()

    async def is_active(uid):
        if uid == "leaving":
            midway.set()
            await resumed.wait()
        return uid == "staying"

    cleaning = asyncio.create_task(manager.remove_stale(is_active))
    await midway.wait()
    manager.remove_container("id-leaving")
    manager.allocate("new", {"main": 2})
    manager.add_container("id-new", "new", "main")
    resumed.set()
    await cleaning
    assert manager.assignments == {"staying": {"main": [3]}, "new": {"main": [1, 2]}}
    check_partition(manager, tmp_path)


def test_an_unknown_or_replaced_container_frees_nothing(tmp_path):
    """Only the container that has the CPUs may give them back (kubernetes#97427)."""
    manager = manager_in(tmp_path)
    manager.allocate("p", {"main": 2})
    for container_id in ("first", "second"):
        manager.add_container(container_id, "p", "main")
    for container_id in ("unknown", "first"):
        manager.remove_container(container_id)
    assert manager.cpus_of("p", "main") == [1, 2]
    check_partition(manager, tmp_path)


def test_a_pod_gets_all_its_cpus_or_none(tmp_path):
    manager = manager_in(tmp_path)
    with pytest.raises(ContainerWaiting, match="requested=6, available=5"):
        manager.allocate("p", {"a": 3, "b": 3})
    assert manager.shared == CPUS


def test_a_version_1_checkpoint_is_restored(tmp_path):
    shutil.copy(Path(__file__).parents[1] / "fixtures/cpu-checkpoint-v1.json", tmp_path / "state.json")
    manager = manager_in(tmp_path, range(4))
    assert (manager.cpus_of("pod-uid", "main"), manager.shared) == ([1, 2], [0, 3])
    with pytest.raises(InputError, match="does not fit this machine"):
        manager_in(tmp_path, range(2))


@pytest.mark.parametrize(("text", "complaint"), [('{"version": 2}', "newer kubette"), ("{", "cannot read")])
def test_an_unusable_checkpoint_is_refused(tmp_path, text, complaint):
    (tmp_path / "state.json").write_text(text)
    with pytest.raises(InputError, match=complaint):
        manager_in(tmp_path)


async def test_affinity_is_real(either):
    await either.start(runtime="process", cpu_policy="static")
    cpus = sorted(os.sched_getaffinity(0))
    script = f"read go; exec {sys.executable} -S -c 'import os; print(sorted(os.sched_getaffinity(0)))'"
    shared = await either.run(pod("shared", shell("echo up; exec sleep 600")))
    await either.printed(shared, "up")
    waiting = await either.exec(shared, "sh", "-c", f"echo up; {script}", stdin=True)
    await waiting.read()
    pinned = await either.run(
        pod("pinned", shell(f"{script}", resources={"limits": {"cpu": "1", "memory": "1Gi"}}, stdin=True))
    )
    await waiting.close_stdin()
    if len(cpus) == 1:  # the only one is reserved
        assert pinned["status"]["reason"] == "UnexpectedAdmissionError"
    else:
        assert (await output_of(await either.exec(pinned, "sh", "-c", script)))[0] == f"{cpus[1:2]}\n"
    assert (await output_of(waiting))[0] == f"{cpus[:1] + cpus[2:]}\n"
