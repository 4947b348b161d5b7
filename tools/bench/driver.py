"""The load generator's client. It shares the cores with the servers, so it parses as little as it can."""

import asyncio
import ssl
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Iterator
from contextlib import asynccontextmanager, contextmanager
from dataclasses import dataclass
from typing import Any

import aiohttp
import msgspec

from kubette.api.requests import MERGE_PATCH
from kubette.client.kubeconfig import load_connection
from tools.bench.sides import Side

IN_FLIGHT = 32
NAMESPACE = "bench"
PODS = f"/api/v1/namespaces/{NAMESPACE}/pods"
encode, decode = msgspec.json.encode, msgspec.json.decode


class WrongOutcome(Exception):
    pass


def verify(holds: object, claim: str) -> None:
    if not holds:
        raise WrongOutcome(f"it is not true that {claim}")


@dataclass
class Timing:
    count: int
    seconds: float = 0
    server_cpu_seconds: float = 0


class Driver:
    def __init__(self, session: aiohttp.ClientSession, side: Side) -> None:
        self._session, self.side = session, side

    @contextmanager
    def timed(self, count: int) -> Iterator[Timing]:
        timing, cpu, started = Timing(count), self.side.cpu_seconds(), time.perf_counter()
        yield timing
        timing.seconds, timing.server_cpu_seconds = time.perf_counter() - started, self.side.cpu_seconds() - cpu

    async def call(
        self, method: str, path: str, body: Any = None, media: str = "application/json", **query: str
    ) -> bytes:
        data = body if body is None or isinstance(body, bytes) else encode(body)
        async with self._session.request(
            method, path, data=data, params=query, headers={"Content-Type": media}
        ) as reply:
            text = await reply.read()
        verify(
            reply.status < 300 or (reply.status == 409 and "serviceaccounts" in path), f"{path} works: {text[:300]!r}"
        )
        return text

    async def patch(self, path: str, patch: Any) -> Any:
        return decode(await self.call("PATCH", path, patch, MERGE_PATCH))

    async def items(self, path: str = PODS, **query: str) -> list[Any]:
        return decode(await self.call("GET", path, **query))["items"]

    async def revision(self) -> str:
        return decode(await self.call("GET", PODS, limit="1"))["metadata"]["resourceVersion"]

    async def create_all(self, path: str, bodies: Iterable[Any]) -> None:
        await for_each(bodies, lambda body: self.call("POST", path, body))

    async def count_events(self, count: int, since: str, event_type: str = "ADDED", **query: str) -> None:
        """Watch the pods until so many events of this type have come. A server may end a watch that lags."""
        mark = b'{"type":"%s"' % event_type.encode()
        while count > 0:
            async with self._session.get(PODS, params={"watch": "true", "resourceVersion": since, **query}) as reply:
                rest = last = b""
                async for chunk in reply.content.iter_any():
                    lines, _, rest = (rest + chunk).rpartition(b"\n")
                    count, last = count - lines.count(mark), lines or last
                    if count <= 0:
                        break
            if last and count > 0:
                since = decode(last.rpartition(b"\n")[2])["object"]["metadata"]["resourceVersion"]
        verify(count == 0, "no event came twice")


async def for_each(items: Iterable[Any], call: Callable[[Any], Awaitable[object]]) -> None:
    remaining = iter(items)

    async def work() -> None:
        for item in remaining:
            await call(item)

    await asyncio.gather(*(work() for _ in range(IN_FLIGHT)))


@asynccontextmanager
async def driving(side: Side) -> AsyncIterator[Driver]:
    connection = load_connection(side.kubeconfig)
    connector = aiohttp.TCPConnector(ssl=ssl.create_default_context(cadata=connection.ca), limit=0)
    headers = {"Authorization": f"Bearer {connection.token}", "Accept-Encoding": "identity"}
    timeout = aiohttp.ClientTimeout(total=1800)
    async with aiohttp.ClientSession(
        connection.server, connector=connector, headers=headers, timeout=timeout
    ) as session:
        driver = Driver(session, side)
        await driver.call("POST", "/api/v1/namespaces", {"metadata": {"name": NAMESPACE}})
        await driver.call("POST", f"/api/v1/namespaces/{NAMESPACE}/serviceaccounts", {"metadata": {"name": "default"}})
        await for_each(range(IN_FLIGHT), lambda _: driver.call("GET", "/version"))  # opens the connections
        yield driver
