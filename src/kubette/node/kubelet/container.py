"""One container's lifecycle: pull, start, hooks, probes, stop, and restart with backoff."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from kubette.api import types
from kubette.api.objects import EMPTY, Obj, dig
from kubette.api.times import parse_time, timestamp
from kubette.node.kubelet.image_pull import ImagePull
from kubette.node.kubelet.runtime import Exit, Instance, ProbeKind, Role, backoff_seconds
from kubette.node.kubelet.security import check_non_root, describe
from kubette.node.runtimes.cri import ContainerWaiting

if TYPE_CHECKING:
    from kubette.node.kubelet.pod_worker import PodWorker

BACKOFF_RESET = 600  # a run this long forgives earlier crashes
SHORTEST_GRACE = 2  # between SIGTERM and SIGKILL, when a preStop hook has used up the period


class Container:
    # Defaults live on the class, so that a container holds only what has happened to it.
    attempt = -1  # the restart count of the latest instance
    container_id = ""
    image_id = ""  # of a real image
    instance: Instance | None = None
    waiting: Obj | None = None  # why it does not run yet, or again
    ended: Obj | None = None  # the terminated state of the latest instance
    previous: Obj | None = None  # that of the instance before
    started = False
    ready = False
    as_found: Obj | None = None  # the status of a container that something else started
    awaits_turn = False  # it ran in a sandbox that is gone, and starts again in the order of init containers
    _crashes = 0
    _ended_at = 0.0
    _pull: ImagePull | None = None
    _pulling = False
    _post_start_done = False
    _stop_began = 0.0
    _kill_at: float | None = None
    _signalled = False
    _replace = False  # whatever its exit code

    def __init__(self, worker: PodWorker, spec: types.Container, role: Role) -> None:
        self._worker, self.spec, self.role = worker, spec, role
        self.name: str = spec["name"]
        self.image: str = spec.get("image", "")  # of the latest instance
        self.resources = spec.get("resources", {})  # as allocated

    def restore(self, status: Obj, now: float) -> None:
        """Carry on from a status that was written earlier."""
        state, last = status.get("state", EMPTY), dig(status, "lastState", "terminated")
        if "running" not in state and "terminated" not in state and not last:
            return
        sandbox = self._worker.sandbox
        self.attempt = status.get("restartCount", 0)
        self._crashes = self.attempt if sandbox.stateless else 0  # a kubelet's back-off ends with the kubelet
        self.container_id = status.get("containerID", "")
        self.image, self.image_id = status.get("image") or self.image, status.get("imageID", "")
        self.started, self.ready = status.get("started", "running" in state), status.get("ready", False)
        self.resources = status.get("resources", self.resources)
        self.waiting, self._post_start_done = state.get("waiting"), True
        self.ended, self.previous = (last, None) if "waiting" in state else (state.get("terminated"), last)
        if self.ended:
            self._ended_at = _seconds(self.ended.get("finishedAt"), now)
        if "running" in state:
            started_at = _seconds(state["running"].get("startedAt"), now)
            self.instance = sandbox.adopt(self.spec, self.role, self.attempt, self.container_id, started_at)
        if not sandbox.manages(self.spec, self.role, self.container_id):
            self.as_found = status

    @property
    def is_done(self) -> bool:
        """Whether it has ended for good."""
        if self.ended is None or self._replace or self.awaits_turn:
            return False
        policy, failed = self._worker.pod["spec"].get("restartPolicy", "Always"), self.ended["exitCode"] != 0
        if self.role == "sidecar" or (self.role == "main" and policy == "Always"):
            return False
        return self.role == "ephemeral" or policy == "Never" or not failed

    @property
    def has_succeeded(self) -> bool:
        return self.ended is not None and self.ended["exitCode"] == 0

    @property
    def holds_up_later_ones(self) -> bool:
        """A kubelet starts no further container until a postStart hook has returned, which service meshes rely on."""
        if dig(self.spec, "lifecycle", "postStart") is None:
            return False
        return not self._post_start_done if self.instance else self._pulling

    def update(self, spec: types.Container, now: float) -> None:
        image_changed, self.spec = spec.get("image") != self.spec.get("image"), spec
        if image_changed and not self.is_done:
            self.as_found, self._crashes, self._pull = None, 0, None
            self.replace(f"Container {self.name} definition changed, will be restarted", now)
        elif self.as_found and self._worker.sandbox.manages(spec, self.role, self.container_id):
            self.as_found = None

    def resize(self, now: float) -> None:
        old, self.resources = self.resources, self.spec.get("resources", {})
        if self.as_found and old != self.resources:
            self.as_found = None
        if self.instance:
            self.instance.resize(self.resources)
        for policy in self.spec.get("resizePolicy", ()):
            name = policy["resourceName"]
            changed = any(dig(old, part, name) != dig(self.resources, part, name) for part in ("requests", "limits"))
            if changed and policy["restartPolicy"] == "RestartContainer":
                self.replace(f"Container {self.name} resize requires restart", now)

    def replace(self, why: str, now: float, grace: float | None = None) -> None:
        if self.instance:
            self._replace = True
            self.stop(now + (grace or self._worker.grace_seconds), now, why)

    async def advance(self, now: float, *, may_start: bool) -> None:
        """Do all that is due. Restarts end by themselves, since the second one backs off."""
        while not self.as_found:
            self.supervise(now)
            if self.instance or self.is_done or not may_start or not await self._start(now):
                return

    def stop(self, kill_at: float, now: float, why: str = "") -> None:
        """Begin to stop the running instance. A later call can only bring the deadline forward."""
        if not self.instance:
            return
        self.as_found = None
        if self._kill_at is None:
            self._stop_began, self._kill_at = now, kill_at
            self._record("Normal", "Killing", why or f"Stopping container {self.name}")
        elif not self._signalled or kill_at > now:
            self._kill_at = min(self._kill_at, kill_at)

    def supervise(self, now: float) -> None:
        if not (instance := self.instance) or self.as_found:
            return
        if (outcome := instance.exit(now)) is None:
            if self._kill_at is None:
                self._examine(instance, now)
            if self._kill_at is not None:
                self._wind_down(instance, self._kill_at, now)
                outcome = instance.exit(now)
        if outcome is not None:
            self._note_exit(instance, outcome, now)

    async def _start(self, now: float) -> bool:
        worker = self._worker
        if self.ended and self._crashes:
            delay = backoff_seconds(self._crashes)
            if now < self._ended_at + delay:
                self._back_off(delay)
                return False
        if not await self._has_image(now):
            return False
        try:
            check_non_root(worker.pod, self.spec)
            await worker.check_environment(self.spec)
            instance = await worker.sandbox.start(self.spec, self.role, self.attempt + 1, now)
        except ContainerWaiting as waiting:
            worker.sources.follow()
            if self._wait(waiting.reason, waiting.message):
                self._record("Warning", "Failed", f"Error: {waiting.message}")
            return False
        self._record("Normal", "Created", f"Created container: {self.name}")
        if instance.start_error:
            self._record("Warning", "Failed", f"Error: {instance.start_error}")
        else:
            self._record("Normal", "Started", f"Started container {self.name}")
        if self.ended:
            self._crashes += 1
            self.previous, self.ended, self._replace = self.ended, None, False
        self.instance, self.container_id, self.image = instance, instance.id, self.spec.get("image", "")
        self.image_id = ""
        if instance.image:
            self.image, self.image_id = instance.image.name or self.image, instance.image.id
        self.attempt += 1
        self.waiting, self._pull, self._post_start_done, self.awaits_turn = None, None, False, False
        return True

    def _back_off(self, delay: int) -> None:
        described = describe(self._worker.pod)
        duration = f"{delay // 60}m{delay % 60}s" if delay >= 60 else f"{delay}s"
        message = f"back-off {duration} restarting failed container={self.name} pod={described}"
        if self._wait("CrashLoopBackOff", message):
            self._record("Warning", "BackOff", f"Back-off restarting failed container {self.name} in pod {described}")
        self._worker.wake_at(self._ended_at + delay)

    async def _has_image(self, now: float) -> bool:
        self._pull = self._pull or ImagePull(self._worker, self.spec, self.role)
        self._pulling = False
        try:
            if await self._pull.ensure(self._worker.sandbox, now):
                return True
            self._pulling = True
            self.waiting = self.waiting or {"reason": self._worker.starting_reason}
        except ContainerWaiting as waiting:
            self._wait(waiting.reason, waiting.message)
        return False

    def _wait(self, reason: str, message: str = "") -> bool:
        """True if this is news."""
        before, self.waiting = self.waiting, {"reason": reason, "message": message} if message else {"reason": reason}
        return before != self.waiting

    def _examine(self, instance: Instance, now: float) -> None:
        if not self._post_start_done:
            failure = self._run_hook(instance, "postStart", instance.started_at, now)
            if failure is None:
                self._wait("ContainerCreating")
                return
            self.waiting, self._post_start_done = None, True
            if failure:
                self._record("Warning", "FailedPostStartHook", f"PostStartHook failed: {failure}")
                self._restart_unhealthy("FailedPostStartHook", {}, now)
                return
        self.started = self.started or bool(self._probe(instance, "startup", now))
        if self.started and self._probe(instance, "liveness", now) is not False and self.role in ("main", "sidecar"):
            verdict = instance.probe("readiness", self.spec.get("readinessProbe"), now)
            self.ready = self.ready if verdict is None else verdict

    def _probe(self, instance: Instance, kind: ProbeKind, now: float) -> bool | None:
        if (probe := dig(self.spec, f"{kind}Probe")) is None:
            return True
        if (verdict := instance.probe(kind, probe, now)) is False:
            self._restart_unhealthy(f"Container {self.name} failed {kind} probe", probe, now)
        return verdict

    def _restart_unhealthy(self, why: str, probe: types.Probe, now: float) -> None:
        grace = probe.get("terminationGracePeriodSeconds") or self._worker.grace_seconds
        if self.role == "sidecar" or self._worker.pod["spec"].get("restartPolicy") != "Never":
            self.replace(f"{why}, will be restarted" if probe else why, now, grace)
        else:
            self.stop(now + grace, now, why)

    def _run_hook(self, instance: Instance, name: str, since: float, now: float) -> str | None:
        if (handler := dig(self.spec, "lifecycle", name)) is None:
            return ""
        if "sleep" not in handler:
            return instance.hook(name, handler)
        if now < (until := since + handler["sleep"].get("seconds", 0)):
            self._worker.wake_at(until)
            return None
        return ""

    def _wind_down(self, instance: Instance, kill_at: float, now: float) -> None:
        if not self._signalled:
            failure = self._run_hook(instance, "preStop", self._stop_began, now)
            if failure:
                self._record("Warning", "FailedPreStopHook", f"PreStopHook failed: {failure}")
            if failure is not None or now >= kill_at:
                self._signalled = True
                kill_at = self._kill_at = max(kill_at, now + SHORTEST_GRACE)
                instance.terminate(now)
        if now >= kill_at:
            instance.kill()
        else:
            self._worker.wake_at(kill_at)

    def _note_exit(self, instance: Instance, outcome: Exit, now: float) -> None:
        ended: dict[str, Any] = {"exitCode": outcome.code}
        ended["reason"] = outcome.reason or ("Error" if outcome.code else "Completed")
        if outcome.message:
            ended["message"] = outcome.message
        ended |= {"startedAt": timestamp(instance.started_at), "finishedAt": timestamp(now)}
        self.ended, self._ended_at = ended | ({"containerID": instance.id} if instance.id else {}), now
        if now - instance.started_at >= BACKOFF_RESET:
            self._crashes = 0
        self.instance = self.waiting = self._kill_at = None
        self.started = self.ready = self._signalled = False

    def _record(self, event_type: str, reason: str, message: str) -> None:
        self._worker.record(event_type, reason, message, self.name)


def _seconds(time: str | None, default: float) -> float:
    return parse_time(time) if time else default
