"""What is measured on kubette alone: a test's cluster, virtual time, placement, scale, the planner and the network."""

import asyncio
import gc
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path

import kubette
from kubette.api.objects import with_metadata
from kubette.api.resources import PODS as POD_RESOURCE
from kubette.cluster.options import Options
from kubette.cluster.wiring.parts import Parts
from kubette.tasks import new_loop
from tools import dumps
from tools.bench import objects
from tools.bench.driver import PODS, Driver, decode, driving, verify
from tools.bench.sides import COMPONENTS, Side, kubette_side
from tools.bench.workloads import DEPLOYMENTS, Size

Figure = tuple[str, str]  # what was measured, and the result
PODS_PER_NODE = 30


def fresh_cluster(size: Size) -> Iterator[Figure]:
    seconds = []
    for _ in range(21):
        started = time.perf_counter()
        with kubette.Cluster() as cluster:
            seconds.append(time.perf_counter() - started)
            verify(len(cluster.list("nodes")) == 3, "it has three nodes")
    yield (
        "a fresh three-node `Cluster` in a warm process (median of 20)",
        f"{1000 * statistics.median(seconds[1:]):.0f} ms",
    )


def virtual_day(size: Size) -> Iterator[Figure]:
    template = {"spec": {"template": {"spec": objects.small_pod("", restartPolicy="Never")["spec"]}}}
    spec = {"schedule": "@hourly", "successfulJobsHistoryLimit": 30, "jobTemplate": template}
    with kubette.Cluster() as cluster:
        cluster.apply({"apiVersion": "batch/v1", "kind": "CronJob", "metadata": {"name": "hourly"}, "spec": spec})
        started = time.perf_counter()
        cluster.advance(86400)
        seconds = time.perf_counter() - started
        verify(len(cluster.list("jobs")) == 24, "24 Jobs ran")
    yield "a virtual day of an hourly CronJob", f"{seconds:.2f} s"


def placement(size: Size) -> Iterator[Figure]:
    """The pods wait in the store, and the time runs from the scheduler's start to the last binding and Event."""
    nodes, count = 5 * size.nodes, 10 * size.pods

    async def place() -> float:
        async with Parts(Options(nodes=nodes, disable=("scheduler", "node"), serve=False)).running() as parts:
            await parts.stop("controllers")
            for number in range(count):
                await parts.client.create(
                    POD_RESOURCE, with_metadata(objects.small_pod(f"p{number}"), namespace="default")
                )
            gc.freeze()
            started = time.perf_counter()
            parts.start("scheduler")
            await parts.scope.settle(None)
            seconds = time.perf_counter() - started
            verify(all("nodeName" in pod["spec"] for pod in parts.store.cache.list("pods")), "every pod is bound")
            return seconds

    with asyncio.Runner(loop_factory=new_loop) as runner:
        rate = count / runner.run(place())
    yield f"placing {count:,} pods on {nodes:,} nodes in process, with bindings and Events", f"{rate:,.0f} pods/s"


def scale(size: Size) -> Iterator[Figure]:
    for nodes in (size.nodes // 2, 5 * size.nodes):
        pods = nodes * PODS_PER_NODE
        with kubette_side(COMPONENTS, nodes) as side:
            cpu_seconds, latencies = asyncio.run(_fill(side, nodes))
            mib = _peak_mib(side.processes[0].pid)
        p99 = statistics.quantiles(latencies, n=100)[-1]
        cost = f"{1000 * cpu_seconds / pods:.2f} ms of CPU a pod"
        result = f"{cost}, {mib:,.0f} MiB at the peak, p99 of a GET {1000 * p99:.0f} ms"
        yield f"{nodes:,} nodes filled with {pods:,} Ready pods, through Deployments", result


async def _fill(side: Side, nodes: int) -> tuple[float, list[float]]:
    """One Deployment for each node, all created in one burst, while single objects are read."""
    latencies: list[float] = []
    async with driving(side) as driver:
        apps = (objects.deployment(f"app-{n}", PODS_PER_NODE, objects.service_pod(n)) for n in range(nodes))
        await driver.call("POST", PODS.replace("pods", "configmaps"), {"metadata": {"name": "api"}})
        secret = {"metadata": {"name": "api"}, "stringData": {"password": "example"}}
        await driver.call("POST", PODS.replace("pods", "secrets"), secret)
        with driver.timed(nodes) as timing:
            reader = asyncio.create_task(_keep_reading(driver, latencies))
            await driver.create_all(DEPLOYMENTS, apps)
            for number in reversed(range(nodes)):
                while await _ready_replicas(driver, number) < PODS_PER_NODE:
                    await asyncio.sleep(0.5)
            reader.cancel()
    return timing.server_cpu_seconds, latencies


async def _ready_replicas(driver: Driver, number: int) -> int:
    return decode(await driver.call("GET", f"{DEPLOYMENTS}/app-{number}"))["status"].get("readyReplicas", 0)


async def _keep_reading(driver: Driver, latencies: list[float]) -> None:
    """At a fixed rate, so that a stall counts for every call that it would have delayed."""

    async def read() -> None:
        started = time.perf_counter()
        await driver.call("GET", "/api/v1/nodes/node-1")
        latencies.append(time.perf_counter() - started)

    async with asyncio.TaskGroup() as calls:
        while True:
            calls.create_task(read())
            await asyncio.sleep(0.1)


def planner(size: Size) -> Iterator[Figure]:
    for nodes in (size.nodes // 2, 5 * size.nodes):
        pods = nodes * PODS_PER_NODE
        with tempfile.TemporaryDirectory() as folder, Path(folder, "report.json").open("w+b") as report:
            dumps.write_dump(dump := Path(folder, "dump.json"), nodes=nodes, pods=pods)
            command = [sys.executable, "-m", "kubette", "plan", "-f", dump, "--fail", dumps.ONE_ZONE, "-o", "json"]
            started = time.perf_counter()
            with subprocess.Popen(command, stdout=report) as process:
                usage = os.wait4(process.pid, 0)[2]
            seconds, megabytes = time.perf_counter() - started, dump.stat().st_size / 1e6
            report.seek(0)
            outcomes = Counter(pod["outcome"] for pod in decode(report.read())["pods"])
        verify(outcomes["lost"] > pods / 4 and outcomes["placed"] > 0.8 * outcomes["lost"], "the zone's pods moved")
        what = (
            f"`kubette plan` of a zone's failure: {nodes:,} nodes and {pods:,} pods, from {megabytes:,.0f} MB of JSON"
        )
        yield what, f"{seconds:.0f} s, {usage.ru_maxrss / 1024:,.0f} MiB at the peak"


def network(size: Size) -> Iterator[Figure]:
    from tools.bench.network import figures  # it builds its image with the tests' helpers, which need pytest

    return figures()


def _peak_mib(pid: int) -> float:
    return int(Path(f"/proc/{pid}/status").read_text().partition("VmHWM:")[2].split()[0]) / 1024


MEASURES: dict[str, Callable[[Size], Iterator[Figure]]] = {
    "fresh": fresh_cluster,
    "day": virtual_day,
    "placement": placement,
    "scale": scale,
    "planner": planner,
    "network": network,
}


def measure(name: str, size: Size) -> list[Figure]:
    return list(MEASURES[name](size))
