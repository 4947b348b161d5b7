"""Stores to test, a direct line to etcd, and a line to it that can be cut."""

import asyncio
from contextlib import asynccontextmanager, contextmanager, suppress
from urllib.parse import urlsplit

import grpc
from aetcd import rpc

from kubette.cluster.wiring.storage import opened
from kubette.store.etcd.settings import EtcdSettings
from kubette.tasks import Scope

EVERYTHING = {"key": b"\0", "range_end": b"\0"}


def thing(name, namespace="default", **fields):
    return {"metadata": {"name": name, "namespace": namespace}, **fields}


def store_at(place):
    """`place` is None, a folder or the URL of an etcd."""
    return opened(EtcdSettings([place]) if isinstance(place, str) else place, Scope())


def contents(store):
    """Every object by its place, without its revision."""
    return {
        (collection, obj["metadata"].get("namespace", ""), obj["metadata"]["name"]): {
            **obj,
            "metadata": {key: value for key, value in obj["metadata"].items() if key != "resourceVersion"},
        }
        for collection, objects in store.snapshot().items()
        for obj in objects
    }


@contextmanager
def keys_of(url):
    """etcd's own KV service."""
    with grpc.insecure_channel(urlsplit(url).netloc, [("grpc.enable_http_proxy", 0)]) as channel:
        yield rpc.KVStub(channel)


def wipe(url):
    with keys_of(url) as kv:
        kv.DeleteRange(rpc.DeleteRangeRequest(**EVERYTHING))


class Line:
    """A TCP relay. Clear `answering` to hold back what etcd sends, and set `bytes_per_second` to slow each stream."""

    bytes_per_second = float("inf")

    def __init__(self, url):
        self._port, self._writers, self._is_cut = urlsplit(url).port, [], False
        self.answering = asyncio.Event()
        self.answering.set()

    def cut(self):
        self._is_cut = True
        while self._writers:
            self._writers.pop().transport.abort()
        self.answering.set()

    def mend(self):
        self._is_cut = False

    async def carry(self, reader, writer):
        far_reader, far_writer = await asyncio.open_connection("127.0.0.1", self._port)
        self._writers += [writer, far_writer]
        if self._is_cut:
            self.cut()
        await asyncio.gather(self._copy(reader, far_writer, None), self._copy(far_reader, writer, self.answering))

    async def _copy(self, reader, writer, gate):
        with suppress(OSError):
            while (data := await reader.read(1 << 16)) and (not gate or await gate.wait()) and not writer.is_closing():
                writer.write(data)
                await asyncio.sleep(len(data) / self.bytes_per_second)
        writer.close()


@asynccontextmanager
async def line_to(url):
    line = Line(url)
    async with await asyncio.start_server(line.carry, "127.0.0.1", 0) as server:
        line.url = f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}"
        try:
            yield line
        finally:
            line.cut()
