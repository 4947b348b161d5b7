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


async def hand_over(folder: Path, random: Random, *, graceful: int, crashes: int) -> dict[str, Any]:
    """Seconds from the signal until the other server holds every lease."""
    seconds: dict[signal.Signals, list[float]] = {signal.SIGTERM: [], signal.SIGKILL: []}
    with etcd(folder) as members:
        async with servers_on(folder, members.urls, 2) as (leader, standby):
            await leader.start()
            for how in [signal.SIGTERM] * graceful + [signal.SIGKILL] * crashes:
                await standby.start()
                await asyncio.sleep(2 * random.random())  # anywhere between two renewals
                seconds[how].append(await _seconds_to_take_over(leader, standby, how))
                leader, standby = standby, leader
    return {f"seconds after {how.name}": sorted(each) for how, each in seconds.items()}


async def holders(server: Server) -> set[str]:
    return {lease["spec"].get("holderIdentity", "") for lease in (await server.must("GET", LEASES))["items"]} - {""}


async def _seconds_to_take_over(leader: Server, standby: Server, how: signal.Signals) -> float:
    async def taken_over() -> bool:
        return len(await holders(standby) - before) == ELECTED

    before, began = await holders(standby), time.monotonic()
    require(len(before) == ELECTED, f"the leases are held by {before}")
    stopping = asyncio.create_task(leader.stop(how))
    await until(taken_over, "the other server to lead")
    seconds = time.monotonic() - began
    await stopping
    return round(seconds, 3)
