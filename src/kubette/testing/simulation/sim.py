"""The `sim` that a simulated test is given: awaitable for an async test, and blocking for a plain one."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Sequence
from typing import cast

from kubette.api.errors import InputError
from kubette.api.objects import Obj
from kubette.cluster.api.aio import AsyncCluster
from kubette.cluster.api.blocking import BlockingMethods
from kubette.cluster.api.bridge import LoopBridge
from kubette.cluster.api.objects import Client
from kubette.cluster.api.operators import Operator
from kubette.cluster.api.request_log import RequestLog
from kubette.cluster.wiring.parts import Parts
from kubette.registry.auth.tokens import user_of
from kubette.testing.guard.servers import placeholder
from kubette.testing.simulation.loops import ExactActivity
from kubette.testing.simulation.operators import run_kopf
from kubette.testing.simulation.programs import Programs


class AsyncSimulation(AsyncCluster):
    def __init__(
        self, bridge: LoopBridge, parts: Parts, log: RequestLog, programs: Programs, undo: contextlib.ExitStack
    ) -> None:
        super().__init__(bridge, parts, log, programs)
        self._programs, self._undo = programs, undo

    async def advance(self, seconds: float, *, timeout: float = 60) -> None:
        activity = cast(ExactActivity, self._scope.activity)
        activity.advancing_to = self.now + seconds
        try:
            await super().advance(seconds)
        finally:
            activity.advancing_to = 0

    async def forward(self, kind: str, name: str, port: int | str, *, namespace: str = "default") -> str:
        raise InputError("a simulated test has no ports to forward: use the `cluster` fixture")

    def _url(self) -> str:
        return placeholder().url

    def _real_seconds(self, timeout: float) -> None:
        """There are none. A run that never comes to rest is found by counting."""

    def _start_operator(self, operator: Operator, account: Obj | None) -> None:
        user = user_of(account, {}) if account else None
        self._bridge.call(lambda: self._programs.spawn(run_kopf, (operator, self._undo), operator.name, user))


class Simulation(BlockingMethods):
    """The `sim` of a plain test. It has the methods of `kubette.Cluster`."""

    def __init__(self, blocking: AsyncSimulation, aio: AsyncSimulation) -> None:
        self._blocking, self._aio = blocking, aio

    @property
    def aio(self) -> AsyncCluster:
        """The same methods, to await."""
        return self._aio

    def spawn(self, controller: Callable[..., object], *arguments: object) -> None:
        """Run `controller(*arguments)` until the test ends: a plain function in a thread, an async one on the loop."""
        self._aio.spawn(controller, *arguments)

    def client(self, *, user: str = "controller", groups: Sequence[str] | None = None) -> Client:
        """An async client, for a spawned controller."""
        return self._aio.client(user=user, groups=groups)

    def _methods(self) -> AsyncCluster:
        return self._blocking
