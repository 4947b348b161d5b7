"""More requests than a server takes, and more objects coming and going than it could keep."""

import asyncio
import contextlib
import resource
from collections import Counter
from collections.abc import Awaitable, Callable
from pathlib import Path
from random import Random
from typing import Any

import psutil

from tools.etcd import etcd
from tools.faults.disks import API_ONLY
from tools.faults.servers import Server, require, until

DEFAULT = "/api/v1/namespaces/default"
REVIEWS = "/apis/authentication.k8s.io/v1/selfsubjectreviews"  # any user may create one
GROWTH_ALLOWED = 1.1
PODS_PER_ROUND = 10
Round = Callable[[Server, str], Awaitable[None]]


async def overload(folder: Path, random: Random, *, requests: int, body_bytes: int) -> dict[str, Any]:
    """One user's requests pile up, since their bodies are held back until some have been refused."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, requests + 500), hard))
    body, refused, release = b"{}".ljust(body_bytes), asyncio.Event(), asyncio.Event()

    async def send(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> int:
        writer.write(head.encode())
        answer = asyncio.create_task(reader.readuntil(b"\r\n\r\n"))
        answer.add_done_callback(lambda _: refused.set())
        await release.wait()
        if not answer.done():
            writer.write(body)
        code = int((await answer).split()[1])
        require(code != 429 or b"Retry-After: 1\r\n" in answer.result(), "a 429 had no Retry-After")
        return code

    async with Server(folder, "--data-dir", folder / "data", API_ONLY) as server, contextlib.AsyncExitStack() as stack:
        await server.start()
        await server.must("POST", f"{DEFAULT}/serviceaccounts", {"metadata": {"name": "greedy"}})
        token = (await server.must("POST", f"{DEFAULT}/serviceaccounts/greedy/token", {}))["status"]["token"]
        head = (
            f"POST {REVIEWS} HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer {token}\r\n"
            f"Content-Type: application/json\r\nContent-Length: {len(body)}\r\n\r\n"
        )
        connections = [await asyncio.open_connection("127.0.0.1", server.port, ssl=server.tls) for _ in range(requests)]
        for _, writer in connections:
            stack.callback(writer.transport.abort)
        flood = asyncio.gather(*(send(*connection) for connection in connections))
        stack.callback(flood.cancel)
        await until(refused.is_set, "a request to be refused")
        await server.must("GET", "/readyz")
        await server.must("POST", f"{DEFAULT}/configmaps", {"metadata": {"name": "during"}})
        release.set()
        codes = Counter(await flood)
        require(codes.keys() == {201, 429}, f"the answers were {codes}")
        require((await server.ask("POST", REVIEWS, {}, token=token)).code == 201, "the user was still refused")
    return {"served": codes[201], "refused with 429": codes[429]}


async def churn_on_sqlite(folder: Path, random: Random, *, rounds: int, step: Round) -> dict[str, Any]:
    data = folder / "data"
    async with Server(folder, "--data-dir", data) as server:
        return await _churn(server, lambda: sum(path.stat().st_size for path in data.glob("kubette.db*")), rounds, step)


async def churn_on_etcd(folder: Path, random: Random, *, rounds: int, step: Round) -> dict[str, Any]:
    """etcd keeps up to two minutes of history, so its size follows the rate of writes: a round gets a second."""

    async def paced(server: Server, name: str) -> None:
        await asyncio.gather(step(server, name), asyncio.sleep(1))

    with etcd(folder) as members:
        async with Server(folder, "--etcd", members.urls[0]) as server:
            return await _churn(server, lambda: members.metric(0, "etcd_mvcc_db_total_size_in_bytes"), rounds, paced)


async def _churn(server: Server, stored_bytes: Callable[[], float], rounds: int, step: Round) -> dict[str, Any]:
    """The first half may fill the watch history and the other bounded caches."""
    await server.start()
    process, memory, database = psutil.Process(server.process.pid), [], []
    for number in range(rounds):
        await step(server, f"churn-{number}")
        memory.append(process.memory_info().rss)
        database.append(stored_bytes())
    revision = (await server.must("GET", "/api/v1/namespaces"))["metadata"]["resourceVersion"]
    peaks = {"peak MiB of memory by quarter": _peaks(memory), "peak MiB of database by quarter": _peaks(database)}
    require(all(each[3] <= GROWTH_ALLOWED * max(each[:2]) for each in peaks.values()), f"it grew: {peaks}")
    return {"rounds": rounds, "writes": int(revision), **peaks}


def _peaks(samples: list[float]) -> list[float]:
    quarters = (samples[len(samples) * index // 4 : len(samples) * (index + 1) // 4] for index in range(4))
    return [round(max(quarter) / 2**20, 1) for quarter in quarters]


async def a_large_object(server: Server, name: str) -> None:
    """It comes and goes, and fills the watch history in about 64 rounds."""
    await server.must("POST", f"{DEFAULT}/configmaps", {"metadata": {"name": name}, "data": {"a": "x" * (1 << 19)}})
    await server.must("DELETE", f"{DEFAULT}/configmaps/{name}")


async def an_application(server: Server, name: str) -> None:
    """A namespace with a Service and a Deployment comes, gets ready and goes."""
    deployments, labels = f"/apis/apps/v1/namespaces/{name}/deployments", {"app": name}
    template = {"metadata": {"labels": labels}, "spec": {"containers": [{"name": "main", "image": "app:1"}]}}
    spec = {"replicas": PODS_PER_ROUND, "selector": {"matchLabels": labels}, "template": template}
    service = {"type": "NodePort", "selector": labels, "ports": [{"port": 80}]}

    async def is_available() -> bool:
        status = (await server.must("GET", f"{deployments}/{name}"))["status"]
        return status.get("availableReplicas") == PODS_PER_ROUND

    await server.must("POST", "/api/v1/namespaces", {"metadata": {"name": name}})
    await server.must("POST", f"/api/v1/namespaces/{name}/services", {"metadata": {"name": name}, "spec": service})
    await server.must("POST", deployments, {"metadata": {"name": name}, "spec": spec})
    await until(is_available, f"the pods of {name}")
    await server.must("DELETE", f"/api/v1/namespaces/{name}")
    await server.until(404, f"/api/v1/namespaces/{name}")
