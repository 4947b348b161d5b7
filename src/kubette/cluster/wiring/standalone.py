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
from kubette.cluster.wiring.observing import Observing, observing_component
from kubette.tasks import Scope
from kubette.telemetry.logs import Logger

Start = Callable[[Client, Scope], Awaitable[object] | object]


async def join(
    name: str,
    kubeconfig: Path | None,
    context: str | None,
    start: Start,
    lease: LeaseOptions | None,
    observing: Observing,
) -> None:
    """Runs until it is cancelled. Without a kubeconfig it uses the credentials of the pod that it runs in."""
    scope = Scope(on_crash=Logger(name).crash)
    async with contextlib.AsyncExitStack() as stack:
        connection = HttpClient(load_connection(kubeconfig, context), scope)
        stack.push_async_callback(connection.close)
        client = connection.named(name)
        starting = False  # one that stands by for the lease is ready, as upstream's are

        def started() -> str | None:
            return "the component is still loading the cluster" if starting else None

        await stack.enter_async_context(observing_component(name, observing, scope, client, started=started))
        stack.push_async_callback(scope.stop)

        async def work(scope: Scope) -> None:
            nonlocal starting
            starting = True
            if inspect.isawaitable(loading := start(client, scope)):
                await loading
            starting = False
            await scope.outside(asyncio.Event().wait())

        await (run_as_leader(client, scope, lease, work) if lease else work(scope.child(name)))
