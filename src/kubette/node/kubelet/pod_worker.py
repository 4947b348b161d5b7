"""One pod's lifecycle on its node: volumes, containers in their order, deadlines and termination. It writes nothing."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass

from kubette.api import types
from kubette.api.memo import by_identity
from kubette.api.objects import EMPTY, Obj, dig, has_condition, is_terminating, name_of, namespace_of
from kubette.api.pods import is_finished, is_ready
from kubette.api.times import parse_time
from kubette.api.types import Node, Pod
from kubette.client.events import EventRecorder
from kubette.node.kubelet import environment, sources
from kubette.node.kubelet.container import Container
from kubette.node.kubelet.node_templates import addresses_of
from kubette.node.kubelet.runtime import ContainerRuntime, containers_of, statuses_of
from kubette.node.runtimes.cri import ContainerWaiting
from kubette.node.settings import NodeSettings
from kubette.tasks import Timer

ATTACH_TIMEOUT = 123
EVICTED, EVICTION_GRACE = "Evicted", 1
_SPEC_FIELDS = {"init": "initContainers", "sidecar": "initContainers", "ephemeral": "ephemeralContainers"}
PodKey = tuple[str, str, str]  # namespace, name and UID


@dataclass(frozen=True)
class WorkerContext:
    """What all workers of an agent share."""

    settings: NodeSettings
    containers: ContainerRuntime
    watcher: sources.ObjectWatcher
    events: EventRecorder | None
    enqueue: Callable[[PodKey], None]


class PodWorker:
    ip = ""
    mounted = False
    gone = False  # from the API
    failure: tuple[str, str] | None = None  # a reason and message that fail the pod, whatever its containers do
    resize_pending: tuple[str, str] | None = None
    stop_by: float | None = None
    stopped = False
    next_wake = math.inf
    timer: Timer | None = None
    stepping = False
    reported = False  # whether the API has all that the last step found
    _grace: float = math.inf
    _mount_problem = ""
    _initializing_again = False

    def __init__(self, key: PodKey, pod: Pod, node: Node, context: WorkerContext, now: float) -> None:
        """Carries on from the pod's status, if it has been started before."""
        self.key, self.pod, self.node, self._context = key, pod, node, context
        self.sources = sources.Sources(context.watcher, namespace_of(pod), self.wake)
        self.sandbox = context.containers.sandbox(self)
        self.containers = {spec["name"]: Container(self, spec, role) for spec, role in containers_of(pod)}
        self.initialized = not pod["spec"].get("initContainers")
        status = pod.get("status", EMPTY)
        self.start_time = parse_time(status["startTime"]) if status.get("startTime") else now
        self.admitted, self.was_ready = was_admitted(pod), is_ready(pod)
        if self.admitted:
            self._restore(status, now)

    def _restore(self, status: Obj, now: float) -> None:
        self.ip = status.get("podIP", "")
        self.initialized = (
            self.initialized or status.get("phase") != "Pending" or has_condition(self.pod, "Initialized")
        )
        known = statuses_of(self.pod)
        for name, container in self.containers.items():
            if name in known:
                container.restore(known[name], now)
            elif status.get("phase") == "Running" and container.role != "ephemeral":
                container.restore(_presumed_status(container), now)
        begun = [container for container in self.containers.values() if container.attempt >= 0]
        self.mounted = bool(begun) and (self.sandbox.stateless or all(each.as_found for each in begun))
        if not (self.sandbox.stateless or self.is_foreign or self.pod["spec"].get("restartPolicy") == "Never"):
            # What init containers left in the pod's memory and network went with the earlier agent's sandbox.
            for container in self.with_role("init", "sidecar"):
                container.awaits_turn = self._initializing_again = True

    @property
    def host_ip(self) -> str:
        return host_addresses(self.node)[0]

    @property
    def grace_seconds(self) -> int:
        seconds: int = self.pod["spec"].get("terminationGracePeriodSeconds", 30)
        return seconds

    @property
    def starting_reason(self) -> str:
        """Why a container waits that has nothing wrong with it."""
        return "PodInitializing" if self.pod["spec"].get("initContainers") else "ContainerCreating"

    @property
    def is_settled(self) -> bool:
        """Whether it just runs, with no backoff or wait to remember."""
        untroubled = all(each.attempt == 0 and not each.waiting for each in self.containers.values())
        return untroubled and is_ready(self.pod) and self.stop_by is None and self.resize_pending is None

    @property
    def is_foreign(self) -> bool:
        return any(container.as_found for container in self.containers.values())

    def dispose(self) -> None:
        self.sources.forget()
        if self.timer:
            self.timer.cancel()
        self.containers = {}  # they point back at this worker

    def with_role(self, *roles: str) -> list[Container]:
        return [container for container in self.containers.values() if container.role in roles]

    def wake(self) -> None:
        self._context.enqueue(self.key)

    def wake_at(self, when: float) -> None:
        self.next_wake = min(self.next_wake, when)

    def record(self, event_type: str, reason: str, message: str, container: str = "") -> None:
        if events := self._context.events:
            path = ""
            if container:
                path = f"spec.{_SPEC_FIELDS.get(self.containers[container].role, 'containers')}{{{container}}}"
            events.record(self.pod, event_type, reason, message, field_path=path, host=self.pod["spec"]["nodeName"])

    def evict(self, why: str) -> None:
        if self.stop_by is None and not self.failure:
            self.failure = EVICTED, why
            self.record("Warning", *self.failure)
            self.wake()

    async def check_environment(self, container: types.Container) -> None:
        if self._context.settings.check_prerequisites:
            await environment.check_environment(container, self)

    def follow_spec(self, now: float) -> None:
        for spec, role in containers_of(self.pod):
            if container := self.containers.get(spec["name"]):
                container.update(spec, now)
            else:
                self.containers[spec["name"]] = Container(self, spec, role)

    async def step(self, now: float) -> None:
        """Do all that is due, and leave in `next_wake` when more will be."""
        self.next_wake = math.inf
        self.sources.forget()
        self._check_deadlines(now)
        if self.stop_by is None:
            await self._follow_runtime()
            await self._mount(now)
            if self.mounted:
                await self._run(now)
                if self._has_run_its_course():
                    self._stop_within(self.grace_seconds, now)
            else:
                for container in self.containers.values():
                    container.supervise(now)
        if self.stop_by is not None and not self.stopped:
            await self._stop(self.stop_by, now)
        if self.stopped:
            self.next_wake = math.inf

    def _check_deadlines(self, now: float) -> None:
        if is_terminating(self.pod) or self.gone:
            self._stop_within(dig(self.pod, "metadata", "deletionGracePeriodSeconds") or 0, now)
        elif self.failure and self.failure[0] == EVICTED:
            self._stop_within(EVICTION_GRACE, now)
        elif self.failure or is_finished(self.pod):
            self._stop_within(self.grace_seconds, now)
        elif (allowed := self.pod["spec"].get("activeDeadlineSeconds")) and self._context.settings.pods_finish:
            if now < self.start_time + allowed:
                self.wake_at(self.start_time + allowed)
            elif self.stop_by is None:
                self.failure = "DeadlineExceeded", "Pod was active on the node longer than the specified deadline"
                self.record("Normal", *self.failure)
                self._stop_within(self.grace_seconds, now)

    def _stop_within(self, grace: float, now: float) -> None:
        if grace < self._grace:
            self._grace, self.stop_by = grace, min(self.stop_by or math.inf, now + grace)

    async def _follow_runtime(self) -> None:
        """A new script takes over a real pod that has not started, such as one whose image cannot be pulled."""
        if any(container.attempt >= 0 for container in self.containers.values()):
            return
        if self._context.containers.simulates(self.pod) != self.sandbox.stateless:
            await self.sandbox.stop()
            self.sandbox, self.mounted = self._context.containers.sandbox(self), False
            self.containers = {spec["name"]: Container(self, spec, role) for spec, role in containers_of(self.pod)}

    async def _mount(self, now: float) -> None:
        if self.mounted and all(container.as_found for container in self.containers.values()):
            return
        try:
            if not self.mounted and self._context.settings.check_prerequisites:
                await sources.check_volumes(self.pod, self.sources)
                if "resourceClaims" in self.pod["spec"]:
                    await sources.check_resource_claims(self.pod, self.sources)
            await self.sandbox.set_up(now)
        except ContainerWaiting as waiting:
            self.sources.follow()
            if waiting.reason == sources.UNATTACHED and now < self.start_time + ATTACH_TIMEOUT:
                self.wake_at(self.start_time + ATTACH_TIMEOUT)
            elif waiting.message != self._mount_problem:
                self._mount_problem = waiting.message
                self.record(
                    "Warning",
                    "FailedMount" if waiting.reason == sources.UNATTACHED else waiting.reason,
                    waiting.message,
                )
        else:
            self.mounted, self._mount_problem = True, ""

    async def _run(self, now: float) -> None:
        initializing = not self.initialized or self._initializing_again
        clear = True  # whether all containers so far let the next one start
        for container in self.with_role("init", "sidecar"):
            has_had_turn = container.attempt >= 0 and not container.awaits_turn
            await container.advance(now, may_start=has_had_turn or (clear and initializing))
            passed = container.started if container.role == "sidecar" else container.has_succeeded
            clear = clear and passed and not container.awaits_turn
        if clear := clear or not initializing:
            self.initialized, self._initializing_again = True, False
        for container in self.with_role("main"):
            await container.advance(now, may_start=clear)
            clear = clear and not container.holds_up_later_ones
        for container in self.with_role("ephemeral"):
            await container.advance(now, may_start=True)

    def _has_run_its_course(self) -> bool:
        if not self.initialized:
            return any(each.is_done and not each.has_succeeded for each in self.with_role("init"))
        return all(container.is_done for container in self.with_role("main"))

    async def _stop(self, kill_at: float, now: float) -> None:
        """Sidecars stop last, one by one, in the reverse of their order."""
        waves = [self.with_role("init", "main", "ephemeral"), *([each] for each in self.with_role("sidecar")[::-1])]
        running = False
        for wave in waves:
            for container in wave:
                if not running or now >= kill_at:
                    container.stop(kill_at, now)
                    container.supervise(now)
            running = running or any(container.instance for container in wave)
        if not running:
            await self.sandbox.stop()
            self.stopped = True
        elif now < kill_at:
            self.wake_at(kill_at)


@by_identity
def host_addresses(node: Node) -> tuple[str, list[Obj]]:
    """For hostIP and hostIPs in the status of its pods."""
    addresses = (*(dig(node, "status", "addresses") or ()), *addresses_of(name_of(node)))
    address = next(each["address"] for each in addresses if each["type"] == "InternalIP")
    return address, [{"ip": address}]


def was_admitted(pod: Pod) -> bool:
    status = pod.get("status", EMPTY)
    return "startTime" in status or status.get("phase", "Pending") != "Pending"


def _presumed_status(container: Container) -> Obj:
    """For a pod that is Running by a status that someone wrote by hand."""
    state: Obj = {"terminated": {"exitCode": 0, "reason": "Completed"}} if container.role == "init" else {"running": {}}
    image = {"image": container.image, "imageID": ""}
    return {"name": container.name, "state": state, "lastState": {}, "ready": True, "restartCount": 0, **image}
