"""Starts a scheduler. Until the first pod needs one it only watches pods, so that an idle cluster pays for no more."""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING

from kubette.api.client import Client
from kubette.api.resources import PODS
from kubette.api.types import Pod
from kubette.client.informer import Informers
from kubette.scheduler.config.loading import SchedulerConfig, default_config
from kubette.scheduler.metrics import SchedulerMetrics
from kubette.tasks import Scope

if TYPE_CHECKING:
    from kubette.scheduler.cycle.explanation import Explanation
    from kubette.scheduler.engine import Engine


class Scheduler:
    def __init__(self, client: Client, scope: Scope, config: SchedulerConfig) -> None:
        self.config = config
        self._client, self._scope = client, scope
        self._informers = Informers(client, scope)
        self._names = [profile.name for profile in config.profiles]
        self._engine: Engine | None = None
        scope.metrics.get(SchedulerMetrics)  # so that an idle scheduler reports zeros
        self._first_pod = scope.signal()
        self._informers[PODS].subscribe(self._on_pod)
        scope.spawn(self._start_with_first_pod(), "starting the scheduler")
        if config.has_python_plugins or config.extenders:
            self.engine()  # a plugin that cannot start, or an unreadable certificate, should say so now

    async def ready(self) -> Engine:
        """Load the cluster now, if no pod has made that necessary yet, and wait until it is loaded."""
        engine = self.engine()
        await engine.ready.wait()
        return engine

    async def explain(self, pod: Pod) -> Explanation:
        """What would happen to the pod if it were tried now, and why. Nothing changes.

        The pod may be pending, bound (it is then judged as if it had left its node) or not in the cluster at all.
        """
        from kubette.scheduler.cycle.explanation import explain

        engine = await self.ready()
        if pod["spec"].get("resourceClaims"):
            await engine.parts.devices.ready.wait()
        return explain(engine.profiles, pod)

    def _on_pod(self, old: Pod | None, new: Pod | None) -> None:
        if new is not None and "nodeName" not in new["spec"] and new["spec"].get("schedulerName") in self._names:
            self._first_pod.set()

    async def _start_with_first_pod(self) -> None:
        await self._first_pod.wait()
        # Importing NumPy on the loop would hold up every request for a fifth of a second.
        await self._scope.compute(importlib.import_module, "kubette.scheduler.engine")
        self.engine()

    def engine(self) -> Engine:
        """Started now, if it has not been."""
        if self._engine is None:
            from kubette.scheduler.engine import Engine

            self._informers[PODS].unsubscribe(self._on_pod)
            self._engine = Engine(self._client, self._scope, self._informers, self.config)
        return self._engine


def start_scheduler(client: Client, scope: Scope, config: SchedulerConfig | None = None) -> Scheduler:
    """It stops with the scope. Raises `InputError` if a Python plugin cannot start."""
    return Scheduler(client, scope, config or default_config())
