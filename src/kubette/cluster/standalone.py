"""Runs one component against another cluster."""

from __future__ import annotations

import asyncio
import contextlib
import inspect
from collections.abc import Awaitable, Callable
from pathlib import Path

from kubette.api.client import Client
from kubette.client.election import LeaseOptions, run_as_leader
from kubette.client.http import HttpClient
from kubette.client.kubeconfig import load_connection
from kubette.runtime import Runtime
from kubette.telemetry.logs import Logger

Start = Callable[[Client, Runtime], Awaitable[object] | object]


async def join(
    name: str, kubeconfig: Path | None, context: str | None, start: Start, lease: LeaseOptions | None
) -> None:
    """Until it is cancelled. Without a kubeconfig it uses the credentials of the pod that it runs in."""
    runtime = Runtime(on_crash=Logger(name).crash)
    async with contextlib.AsyncExitStack() as stack:
        connection = HttpClient(load_connection(kubeconfig, context), runtime)
        stack.push_async_callback(connection.close)
        stack.push_async_callback(runtime.stop)
        client = connection.named(name)

        async def work(scope: Runtime) -> None:
            if inspect.isawaitable(started := start(client, scope)):
                await started
            await scope.outside(asyncio.Event().wait())

        await (run_as_leader(client, runtime, lease, work) if lease else work(runtime.child(name)))
