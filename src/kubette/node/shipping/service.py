"""Runs the shipper as a program: until it is cancelled, and then until it has drained."""

from __future__ import annotations

import asyncio
import contextlib
import os
from collections.abc import Callable
from pathlib import Path

from kubette.api.client import Client
from kubette.api.errors import InputError
from kubette.node.shipping.shipper import Shipper, log, log_sink
from kubette.tasks import Scope

EXIT_SECONDS = 1  # of the grace period, left for ending by ourselves
Observe = Callable[[Scope, Client | None], contextlib.AbstractAsyncContextManager[None]]  # serves health and metrics


async def ship_logs(
    logs: Path, positions: Path, target: str, kubeconfig: Path | None, grace: float, observe: Observe
) -> bool:
    """Whether everything was delivered."""
    scope = Scope(on_crash=log.crash)
    async with contextlib.AsyncExitStack() as stack:
        sink = log_sink(target)
        stack.push_async_callback(sink.close)
        client = _client(kubeconfig, scope, stack)
        await stack.enter_async_context(observe(scope, client))
        stack.push_async_callback(scope.stop)
        shipper = Shipper(scope, logs, positions, sink, client)
        with contextlib.suppress(asyncio.CancelledError):
            await asyncio.wait([scope.spawn(shipper.run(), "shipping logs")])
        return await shipper.drain(max(grace - EXIT_SECONDS, 0))


def _client(kubeconfig: Path | None, scope: Scope, stack: contextlib.AsyncExitStack) -> Client | None:
    if kubeconfig is None and "KUBERNETES_SERVICE_HOST" not in os.environ:
        return None
    from kubette.client.http import HttpClient
    from kubette.client.kubeconfig import load_connection

    try:
        client = HttpClient(load_connection(kubeconfig), scope)
    except InputError as error:
        if kubeconfig:
            raise
        log.error("Records will lack their pod's labels", error)
        return None
    stack.push_async_callback(client.close)
    return client.named("kubette-ship-logs")
