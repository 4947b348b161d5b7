"""Processes that die: the only server, one of three, a member of etcd, a leader."""

import asyncio
import signal
import time
from pathlib import Path
from random import Random
from typing import Any

from tools.etcd import etcd
from tools.faults.servers import Server, require, servers_on, until
from tools.faults.workload import Workload

LEASES = "/apis/coordination.k8s.io/v1/namespaces/kube-system/leases"
JOBS, PODS = "/apis/batch/v1/namespaces/default/jobs", "/api/v1/namespaces/default/pods"
ELECTED = 3  # the scheduler, the controllers and the node agent


async def kill_in_mid_write(folder: Path, random: Random, *, kills: int) -> dict[str, Any]:
    async with Server(folder, "--data-dir", folder / "data", "--disable=controllers,node") as server:
        await server.start()
        workload = Workload([server], random)
        async with workload.running():
            for _ in range(kills):
                await workload.progress(random.randint(20, 200))
                await server.stop(signal.SIGKILL)
                await server.start()
            await workload.progress(20)
    return {"kills": kills, **workload.history.counts()}


async def lose_one_of_three(folder: Path, random: Random, *, rounds: int, writes: int) -> dict[str, Any]:
    """Each round kills a server and etcd's leader. Every third freezes the leader first, so that calls hang."""
    with etcd(folder, 3) as members:
        async with servers_on(folder, members.urls, 3) as servers:
            await asyncio.gather(*(server.start() for server in servers))
            workload = Workload(servers, random)
            async with workload.running():
                for number in range(rounds):
                    await workload.progress(writes)
                    leader, victim = await asyncio.to_thread(members.leader), servers[number % 3]
                    members.processes[leader].send_signal(signal.SIGSTOP if number % 3 == 2 else signal.SIGKILL)
                    await victim.stop(signal.SIGKILL)
                    await workload.progress(writes)
                    members.kill(leader)
                    members.start(leader)
                    await victim.start()
                await workload.progress(writes)
    return {"servers killed": rounds, "etcd leaders killed": rounds, **workload.history.counts()}


async def lose_the_quorum(folder: Path, random: Random, *, writes: int) -> dict[str, Any]:
    """Two of three members die, and stay away until the leaders have given up their leases."""
    with etcd(folder, 3) as members:
        async with servers_on(folder, members.urls, 2) as servers:
            await asyncio.gather(*(server.start() for server in servers))
            workload = Workload(servers, random)
            async with workload.running():
                await workload.progress(writes)
                for index in (lost := random.sample(range(3), 2)):
                    members.kill(index)
                await until(
                    lambda: sum(server.log.read_text().count("Stopped a component") for server in servers) >= ELECTED,
                    "the components to stop",
                )
                for index in lost:
                    members.start(index)
                await workload.progress(writes)
                await _run_a_pod(*servers)
    return workload.history.counts()


async def hand_over(folder: Path, random: Random, *, graceful: int, crashes: int) -> dict[str, Any]:
    """Seconds from the signal until the other server holds every lease."""
    seconds: dict[signal.Signals, list[float]] = {signal.SIGTERM: [], signal.SIGKILL: []}
    with etcd(folder) as members:
        async with servers_on(folder, members.urls, 2) as (leader, standby):
            await leader.start()
            await _run_a_pod(leader)
            for how in [signal.SIGTERM] * graceful + [signal.SIGKILL] * crashes:
                await standby.start()
                await asyncio.sleep(2 * random.random())  # anywhere between two renewals
                seconds[how].append(await _seconds_to_take_over(leader, standby, how))
                leader, standby = standby, leader
                await _run_a_pod(leader)
    return {f"seconds after {how.name}": sorted(each) for how, each in seconds.items()}


async def _run_a_pod(*servers: Server) -> None:
    """It takes all three components. The earlier pods must run on, and no two may have the same address."""
    spec = {"template": {"spec": {"containers": [{"name": "main", "image": "app:1"}], "restartPolicy": "Never"}}}
    spec["template"]["metadata"] = {"annotations": {"kubette.dev/script": "seconds: 86400"}}
    await servers[0].must("POST", JOBS, {"metadata": {"generateName": "job-"}, "spec": spec})
    count = len((await servers[0].must("GET", JOBS))["items"])

    async def running() -> list[Any] | None:
        pods = (await servers[0].must("GET", PODS))["items"]
        return pods if [pod["status"]["phase"] for pod in pods] == ["Running"] * count else None

    pods = await until(running, f"{count} running pods")
    require(len({pod["status"]["podIP"] for pod in pods}) == count, "two pods have the same address")
    for server in servers:
        await server.until(200, f"{PODS}/{pods[0]['metadata']['name']}/log")


async def _holders(server: Server) -> set[str]:
    return {lease["spec"].get("holderIdentity", "") for lease in (await server.must("GET", LEASES))["items"]} - {""}


async def _seconds_to_take_over(leader: Server, standby: Server, how: signal.Signals) -> float:
    async def taken_over() -> bool:
        return len(await _holders(standby) - before) == ELECTED

    before, began = await _holders(standby), time.monotonic()
    require(len(before) == ELECTED, f"the leases are held by {before}")
    stopping = asyncio.create_task(leader.stop(how))
    await until(taken_over, "the other server to lead")
    seconds = time.monotonic() - began
    await stopping
    return round(seconds, 3)
