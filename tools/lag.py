"""A proxy before etcd that holds watch events back, so that upstream's caches lag as they can on a busy machine."""

import asyncio
import random
import threading
from collections.abc import AsyncIterator, Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from typing import Any

import grpc

_WATCH = "/etcdserverpb.Watch/Watch"
_ANY_SIZE = [("grpc.max_send_message_length", -1), ("grpc.max_receive_message_length", -1)]
# The API server pings more often than gRPC's default allows.
_ANY_PINGS = [("grpc.http2.max_ping_strikes", 0)]


class _Relay(grpc.GenericRpcHandler):
    def __init__(self, etcd: grpc.aio.Channel, seconds: float) -> None:
        self._etcd, self._seconds = etcd, seconds

    def service(self, call: grpc.HandlerCallDetails) -> Any:
        async def relay(requests: AsyncIterator[bytes], context: Any) -> AsyncIterator[bytes]:
            replies = self._etcd.stream_stream(call.method)(requests)
            # The API server opens a stream for each resource, so this lets one informer overtake another.
            seconds = random.Random().uniform(0, self._seconds)
            try:
                async for reply in _delayed(replies, seconds) if call.method == _WATCH else replies:
                    yield reply
            except grpc.aio.AioRpcError as error:
                await context.abort(error.code(), error.details())
            finally:
                replies.cancel()

        return grpc.stream_stream_rpc_method_handler(relay)


async def _delayed(replies: Any, seconds: float) -> AsyncIterator[bytes]:
    """Each reply `seconds` after it came, so that a burst does not add up."""
    loop, waiting = asyncio.get_running_loop(), asyncio.Queue[tuple[float, bytes] | None]()

    async def read() -> None:
        try:
            async for reply in replies:
                waiting.put_nowait((loop.time() + seconds, reply))
        finally:
            waiting.put_nowait(None)

    reading = asyncio.create_task(read())
    try:
        while next_up := await waiting.get():
            due, reply = next_up
            await asyncio.sleep(due - loop.time())
            yield reply
        await reading
    finally:
        reading.cancel()


@contextmanager
def lagging(etcd_url: str, seconds: float) -> Iterator[str]:
    """The URL to use in place of etcd's. Each stream of watch events lags by up to `seconds`."""
    port, done = Future[int](), Future[None]()

    async def serve() -> None:
        async with grpc.aio.insecure_channel(etcd_url.removeprefix("http://"), _ANY_SIZE) as etcd:
            server = grpc.aio.server(handlers=[_Relay(etcd, seconds)], options=_ANY_SIZE + _ANY_PINGS)
            bound = server.add_insecure_port("127.0.0.1:0")
            await server.start()
            await etcd.channel_ready()
            port.set_result(bound)
            await asyncio.wrap_future(done)
            await server.stop(None)

    thread = threading.Thread(target=lambda: asyncio.run(serve()), daemon=True)
    thread.start()
    try:
        yield f"http://127.0.0.1:{port.result(60)}"
    finally:
        done.set_result(None)
        thread.join(5)
