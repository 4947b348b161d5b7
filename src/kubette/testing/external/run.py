"""One run: a fresh cluster, the program, the steps, and at most one fault.

From outside, nobody can know that a program has finished its work. It counts as quiet when the cluster is idle, and the
program has made no request and used next to no CPU for a while. Since it may only be waiting to retry, a run that ends
with the wrong objects gets more time before it counts as a finding.
"""

from __future__ import annotations

import asyncio
import contextlib
import time
from collections import deque
from collections.abc import AsyncIterator, Callable, Sequence
from dataclasses import dataclass
from typing import Any

from kubette.api.errors import ApiError, InputError, NotFound
from kubette.api.objects import Obj, name_of, namespace_of
from kubette.api.resource import Resource
from kubette.api.resources import LEASES
from kubette.cluster.api.lookup import resource_of
from kubette.cluster.api.manifests import apply_documents
from kubette.cluster.options import Options
from kubette.cluster.wiring.parts import Parts
from kubette.cluster.wiring.serving import serving
from kubette.formats.files import Document
from kubette.tasks import NotSettled
from kubette.testing.external.cases import Case, Step
from kubette.testing.external.comparison import final_objects
from kubette.testing.external.interceptor import PROGRAM, Interceptor
from kubette.testing.external.program import Program
from kubette.testing.races.timeline import Timeline

POLL_SECONDS = 0.1
IDLE_CPU_SHARE = 0.05
POLLER_FACTOR = 4  # a program that polls never stops reading, so it is quiet after this much longer with no write
CLUSTER_TIMER_SECONDS = 6.0  # a pod that is about to start or end, or a namespace about to be emptied, is waited for
PATIENCE_SECONDS = 10.0
PATIENCE_AFTER_AN_ERROR_SECONDS = 70.0  # kopf tries a failed handler again after 60 s


@dataclass(frozen=True)
class Experiment:
    command: Sequence[str]
    steps: Sequence[Step]
    cluster: Options
    quiet_seconds: float
    timeout: float
    patience: float | None

    def patience_for(self, case: Case | None) -> float:
        if self.patience is not None:
            return self.patience
        return PATIENCE_AFTER_AN_ERROR_SECONDS if case and case.fault == "lose-reply" else PATIENCE_SECONDS


class RunFailed(Exception):
    """The run could not be taken to its end. The message says why."""


class Run:
    def __init__(self, experiment: Experiment, case: Case | None) -> None:
        self._experiment, self.case = experiment, case
        self._parts = Parts(experiment.cluster)
        self.timeline = Timeline(self._parts.scope.clock)
        self._killed = False

    @contextlib.asynccontextmanager
    async def started(self) -> AsyncIterator[Run]:
        def prepare(parts: Parts) -> None:
            self.interceptor = Interceptor(parts.scope, parts.store.cache, self.timeline, self.case, self._kill)
            parts.registry.interceptors.append(self.interceptor)

        async with serving(self._parts, None, prepare) as kubeconfig:
            self.program = Program(self._experiment.command, kubeconfig)
            self.program.start()
            try:
                yield self
            finally:
                self.program.kill()
                self.interceptor.reconnect()

    def objects(self) -> list[Obj]:
        return final_objects(self._parts.store.cache, self.interceptor.written)

    async def take_steps(self) -> None:
        """Raises `RunFailed`, or `InputError` if the program or a step does not work even with no fault."""
        await self.quiet()
        merged = self.case.step if self.case else 0
        for number, step in enumerate(self._experiment.steps, 1):
            if number == merged:
                self.interceptor.disconnect()
            self.timeline.add(f"step {number}", str(step))
            await self._take(step)
            await self._settle()
            # A deletion that waits for a finalizer needs the program, so it cannot be hidden from it.
            if number != merged or await self._still_deleting(step):
                self.interceptor.reconnect()
                await self.quiet()
                deadline = time.monotonic() + self._experiment.patience_for(self.case)
                while await self._still_deleting(step) and time.monotonic() < deadline:
                    await self.quiet()

    async def wait_until(self, holds: Callable[[], bool]) -> bool:
        """Whether the program comes to rest in such a state before the patience for this case runs out."""
        deadline = time.monotonic() + self._experiment.patience_for(self.case)
        while time.monotonic() < deadline:
            seen = self.interceptor.last_change
            await self.quiet()
            if self.interceptor.last_change != seen and holds():
                return True
        return holds()

    async def quiet(self) -> None:
        interceptor, seconds = self.interceptor, self._experiment.quiet_seconds
        began, cpu = time.monotonic(), deque[tuple[float, float]]()
        while (now := time.monotonic()) < began + self._experiment.timeout:
            if await self._restart_if_ended() or not interceptor.connected:
                cpu.clear()
            else:
                cpu.append((now, self.program.cpu_seconds()))
                while len(cpu) > 1 and cpu[1][0] <= now - seconds:
                    cpu.popleft()
                is_idle = (
                    cpu[-1][1] - cpu[0][1] <= IDLE_CPU_SHARE * seconds and now - interceptor.last_request >= seconds
                )
                unchanged = now - max(interceptor.last_change, began)
                is_quiet = now - cpu[0][0] >= seconds and unchanged >= seconds * (1 if is_idle else POLLER_FACTOR)
                if is_quiet and not self._cluster_has_work() and not interceptor.catch_up():
                    return
            await asyncio.sleep(POLL_SECONDS)
        if not interceptor.connected:
            raise self._broken(f"the program asked for no resource within {self._experiment.timeout:g} s")
        raise RunFailed(f"it never rests: objects still change after {self._experiment.timeout:g} s")

    def _cluster_has_work(self) -> bool:
        scope = self._parts.scope
        return bool(scope.activity.describe()) or scope.clock.awaits_more_than_routine(CLUSTER_TIMER_SECONDS)

    async def _settle(self) -> None:
        try:
            await self._parts.scope.settle(self._experiment.timeout)
        except NotSettled as error:
            raise RunFailed(f"it never rests: {error}") from None

    def _kill(self) -> None:
        self.program.kill()
        self._killed = True

    async def _restart_if_ended(self) -> bool:
        """As a kubelet restarts a container. With no fault to blame, a program that exits is not an operator."""
        if (code := self.program.exit_code()) is not None:
            if not self.interceptor.injected:
                raise self._broken(f"the program exited with code {code}, with no fault injected")
            self.timeline.add(PROGRAM, f"exits with code {code}")
        elif not self._killed:
            return False
        self.program.kill()
        # Its Leases would expire anyway, and waiting for that would only make every case slower.
        for key in self.interceptor.leases:
            with contextlib.suppress(NotFound):
                await self._parts.client.delete(LEASES, *key)
        self._killed = self.interceptor.connected = False
        self.timeline.add(PROGRAM, "starts again")
        self.program.start()
        return True

    def _broken(self, problem: str) -> Exception:
        if self.interceptor.injected:
            return RunFailed(problem)
        return InputError(f"{problem}. Its last output:\n{self.program.last_output() or '(none)'}")

    async def _take(self, step: Step) -> None:
        client = self._parts.client
        try:
            if step.verb == "apply":
                await apply_documents(client, step.documents, rest=self._parts.rest, locate=True)
                return
            for document in step.documents:
                try:
                    await client.delete(*await self._locate(document), propagation="Background")
                except ApiError as error:
                    raise document.error(error) from None
        except InputError as error:
            if self.interceptor.injected:
                raise RunFailed(f"the step {step} fails: {error}") from None
            raise

    async def _still_deleting(self, step: Step) -> bool:
        for document in step.documents if step.verb == "delete" else ():
            with contextlib.suppress(InputError):  # its CRD has gone too
                if await self._parts.client.find(*await self._locate(document)):
                    return True
        return False

    async def _locate(self, document: Document) -> tuple[Resource[Any], str, str]:
        try:
            resource = resource_of(await self._parts.client.discover(), obj := document.value)
        except InputError as error:
            raise document.error(error) from None
        return resource, (namespace_of(obj) or "default") if resource.namespaced else "", name_of(obj)
