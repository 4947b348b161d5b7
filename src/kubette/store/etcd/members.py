"""Calls an etcd cluster over gRPC, moving on to the next member when one fails.

Each member has two connections. Small calls take one, and must be answered within seconds. Pages of a list, large
writes and the watch take the other, and may take as long as the network needs while small calls are still answered.
"""

from __future__ import annotations

import asyncio
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import grpc
from aetcd import rpc

from kubette.api import errors
from kubette.api.errors import ApiError
from kubette.formats.files import read_text
from kubette.store.etcd import layout
from kubette.store.etcd.settings import EtcdSettings, address_of

CALL_SECONDS, ATTEMPT_SECONDS, PAUSE_SECONDS = 7.0, 3.0, 0.05  # an election takes one or two seconds
BULK_BYTES, BULK_SECONDS = 32 << 10, 600.0
# A member that is cut off from its leader then refuses calls and ends watches, where it would hang.
REQUIRE_LEADER = (("hasleader", "true"),)
_OPTIONS = [
    ("grpc.max_receive_message_length", -1),
    ("grpc.enable_http_proxy", 0),
    ("grpc.use_local_subchannel_pool", 1),
    ("grpc.initial_reconnect_backoff_ms", 100),
    ("grpc.max_reconnect_backoff_ms", 1000),
]
_Code = grpc.StatusCode
_PASSING = (_Code.UNAVAILABLE, _Code.DEADLINE_EXCEEDED, _Code.CANCELLED, _Code.UNKNOWN, _Code.INTERNAL)
_NEVER_PROPOSED = ("etcdserver: no leader", "etcdserver: too many requests", "failed to connect to all addresses")
_NO_SPACE = "etcdserver: mvcc: database space exceeded"


class Compacted(Exception):
    """etcd no longer has the revision that was asked for."""


class Uncertain(Exception):
    """A write may have been carried out, or may yet be."""


class NoSpace(ApiError):
    """etcd is over its quota. It says so even of the write that filled it, which is stored."""

    def __init__(self) -> None:
        super().__init__(500, "InternalError", _NO_SPACE, {})


@dataclass(frozen=True)
class Member:
    url: str
    channels: tuple[grpc.aio.Channel, ...]
    kv: Any
    bulk_kv: Any
    watch: Any


class Members:
    def __init__(self, settings: EtcdSettings) -> None:
        files = (settings.ca, settings.key, settings.certificate)
        credentials = grpc.ssl_channel_credentials(*map(_pem, files))
        self._members = [_member(url, credentials) for url in settings.urls]
        self.current = self._members[0]

    async def close(self) -> None:
        for member in self._members:
            for channel in member.channels:
                await channel.close()

    def pass_over(self, failed: Member) -> None:
        if failed is self.current:
            self.current = self._members[(self._members.index(failed) + 1) % len(self._members)]

    async def call(self, method: Callable[[Any], Any], request: Any, *, repeatable: bool = True) -> Any:
        """`method` picks one from a KV stub. A call that is not `repeatable` raises `Uncertain` rather than repeat."""
        loop = asyncio.get_running_loop()
        deadline = loop.time() + CALL_SECONDS
        while True:
            member = self.current
            try:
                if _is_bulk(request):
                    return await _bulk_call(member, method, request)
                return await method(member.kv)(request, timeout=ATTEMPT_SECONDS, metadata=REQUIRE_LEADER)
            except grpc.aio.AioRpcError as error:
                why = error.details() or error.code().name
                refused = why.startswith(_NEVER_PROPOSED)
                if why == _NO_SPACE:
                    raise NoSpace from None
                if not refused and error.code() not in _PASSING:
                    raise _final_error(error.code(), why) from None
                self.pass_over(member)
                if not refused and not repeatable:
                    raise Uncertain(why) from None
                if loop.time() >= deadline:
                    raise unavailable(f"etcd is unavailable or has no quorum: {member.url}: {why}") from None
            await asyncio.sleep(PAUSE_SECONDS)


def _is_bulk(request: Any) -> bool:
    is_page = isinstance(request, rpc.RangeRequest) and request.limit > 0
    return bool(is_page or request.ByteSize() > BULK_BYTES)


async def _bulk_call(member: Member, method: Callable[[Any], Any], request: object) -> Any:
    call = asyncio.ensure_future(method(member.bulk_kv)(request, timeout=BULK_SECONDS, metadata=REQUIRE_LEADER))
    try:
        while not (await asyncio.wait([call], timeout=ATTEMPT_SECONDS / 3))[0]:
            try:
                await member.kv.Range(
                    rpc.RangeRequest(key=layout.HEAD), timeout=ATTEMPT_SECONDS, metadata=REQUIRE_LEADER
                )
            except grpc.aio.AioRpcError as error:
                if not call.done():
                    # Whatever refused the probe, the call itself may have got through.
                    nothing = grpc.aio.Metadata()
                    why = f"it stopped answering ({error.details()})"
                    raise grpc.aio.AioRpcError(_Code.DEADLINE_EXCEEDED, nothing, nothing, why) from None
        return call.result()
    finally:
        call.cancel()


def unavailable(why: str) -> ApiError:
    """Nothing was written, so the client may simply try again."""
    return ApiError(503, "ServiceUnavailable", why, {"retryAfterSeconds": 1})


def _final_error(code: grpc.StatusCode, why: str) -> Exception:
    if code == _Code.OUT_OF_RANGE:
        return Compacted(why)
    return errors.too_large(why) if "too large" in why or "larger than max" in why else errors.internal(why)


def _pem(path: Path | None) -> bytes | None:
    if path and "-----BEGIN " not in (text := read_text(path)):
        raise errors.InputError(f"{path} is not a PEM file")
    return text.encode() if path else None


def _member(url: str, credentials: grpc.ChannelCredentials) -> Member:
    target = f"dns:///{address_of(url)}"
    small, bulk = (
        grpc.aio.secure_channel(target, credentials, _OPTIONS)
        if url.startswith("https:")
        else grpc.aio.insecure_channel(target, _OPTIONS)
        for _ in range(2)
    )
    return Member(url, (small, bulk), rpc.KVStub(small), rpc.KVStub(bulk), rpc.WatchStub(bulk))
