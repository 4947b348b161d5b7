"""Simulated containers. What one does is computed from its script and the time, so a new script applies at once."""

from __future__ import annotations

import asyncio
import math
from typing import TYPE_CHECKING

from kubette.api import quantities, types
from kubette.api.errors import InputError, quote
from kubette.api.objects import EMPTY, Obj, dig, namespace_of
from kubette.api.types import Pod
from kubette.node.kubelet.runtime import (
    KILLED,
    TERMINATED,
    Exit,
    Instance,
    PodHost,
    ProbeKind,
    Role,
    Sandbox,
    errored_probe,
    port_of,
)
from kubette.node.runtimes.cri import ContainerWaiting, Image
from kubette.node.runtimes.simulated.commands import Outcome, outcome_of, read_command
from kubette.node.runtimes.simulated.script import ID_PREFIX, UNSCRIPTED, Reply, Script, duration, script_for

if TYPE_CHECKING:
    from kubette.node.runtimes.simulated.runtime import SimulatedRuntime

DEFAULT_SECONDS = 1
_IMAGE = Image()


def is_server(pod: Pod, container: types.Container, role: Role) -> bool:
    """Whether the container is meant to run until it is stopped."""
    if role == "main":
        return pod["spec"].get("restartPolicy", "Always") == "Always"
    return role == "sidecar" or (role == "ephemeral" and container.get("stdin", False))


def command_outcome(pod: Pod, container: types.Container, role: Role) -> Outcome:
    return outcome_of(container, is_server(pod, container, role))


class SimulatedSandbox(Sandbox):
    stateless = True
    retries_pulls = False

    def __init__(self, runtime: SimulatedRuntime, host: PodHost) -> None:
        self.runtime, self.host = runtime, host
        self._complaint = ""

    def script(self, container: types.Container, role: Role) -> Script:
        """A running container ignores an annotation that cannot be read."""
        try:
            return script_for(self.runtime.rules, self.host.pod, container, role)
        except InputError as error:
            if str(error) != self._complaint:
                self._complaint = str(error)
                self.host.record("Warning", "InvalidScript", self._complaint)
            return UNSCRIPTED

    def manages(self, container: types.Container, role: Role, container_id: str) -> bool:
        return container_id.startswith(ID_PREFIX) or self.script(container, role) is not UNSCRIPTED

    def adopt(
        self, container: types.Container, role: Role, attempt: int, container_id: str, started_at: float
    ) -> Instance:
        return SimulatedInstance(self, container, role, attempt, container_id, started_at)

    def admit(self) -> None:
        pass

    async def set_up(self, now: float) -> None:
        pass

    async def needs_pull(self, container: types.Container, role: Role) -> bool:
        script = self.script(container, role)
        return bool(script.pull_error or script.start_delay or container.get("imagePullPolicy") == "Always")

    def pull(self, container: types.Container, role: Role, began: float, now: float) -> Image | None:
        script = self.script(container, role)
        if script.pull_error is True:
            image = quote(container.get("image", ""))
            raise ContainerWaiting("ErrImagePull", f"failed to pull and unpack image {image}: not found")
        if script.pull_error:
            raise ContainerWaiting("ErrImagePull", script.pull_error)
        return _IMAGE if self.has_come(began + duration(script.start_delay), now) else None

    def has_come(self, when: float, now: float) -> bool:
        if now < when:
            self.host.wake_at(when)
        return now >= when

    async def start(self, container: types.Container, role: Role, attempt: int, now: float) -> Instance:
        try:
            script = script_for(self.runtime.rules, self.host.pod, container, role)
        except InputError as error:
            raise ContainerWaiting("CreateContainerConfigError", str(error)) from None
        if isinstance(script.exit_code, list):
            attempt += self.runtime.earlier_attempts(self.host.pod, container["name"])
        instance = SimulatedInstance(self, container, role, attempt, self.runtime.new_id(), now)
        if script.objects and instance.runs_on and (problem := await self.create_objects(script)):
            raise ContainerWaiting("CreateContainerError", problem)
        return instance

    async def create_objects(self, script: Script) -> str:
        """Why it failed, or "" if it did not."""
        return await self.runtime.create(script.objects, namespace_of(self.host.pod))

    async def stop(self) -> None:
        pass


class SimulatedInstance(Instance):
    _terminated_at: float | None = None
    _killed = False
    _creating: asyncio.Task[str] | None = None

    def __init__(
        self,
        sandbox: SimulatedSandbox,
        container: types.Container,
        role: Role,
        attempt: int,
        container_id: str,
        started_at: float,
    ) -> None:
        self._sandbox, self._container, self._role, self._attempt = sandbox, container, role, attempt
        self.id, self.started_at = container_id, started_at
        self._failing_since: dict[str, float] = {}

    @property
    def _script(self) -> Script:
        return self._sandbox.script(self._container, self._role)

    @property
    def _is_server(self) -> bool:
        return is_server(self._sandbox.host.pod, self._container, self._role)

    @property
    def _command(self) -> Outcome:
        return command_outcome(self._sandbox.host.pod, self._container, self._role)

    @property
    def runs_on(self) -> bool:
        return self._run_time(self._script, oom=False) == math.inf

    def exit(self, now: float) -> Exit | None:
        if self._killed:
            return Exit(KILLED)
        script = self._script
        oom = script.oom or self._exceeds_memory_limit(script)
        if self._sandbox.has_come(self.started_at + self._run_time(script, oom), now):
            return Exit(KILLED, "OOMKilled") if oom else self._finish(script, now)
        if self._terminated_at is not None and self._sandbox.has_come(
            self._terminated_at + duration(script.stop_delay), now
        ):
            return Exit(0 if self._is_server else TERMINATED)
        return None

    def _finish(self, script: Script, now: float) -> Exit | None:
        """None while it creates its objects."""
        if isinstance(script.exit_code, list):
            code = script.exit_code[min(self._attempt, len(script.exit_code) - 1)]
        else:
            code = (script.exit_code or 0) if script.decides_the_end else self._command.exit_code
        if code or not script.objects:
            return Exit(code)
        if self._creating is None:
            work = self._sandbox.create_objects(script)
            self._creating = self._sandbox.runtime.spawn(work, then=self._sandbox.host.wake)
        if not self._creating.done():
            self._sandbox.host.wake_at(now + DEFAULT_SECONDS)  # a pod with no timer loses its worker, and this task
            return None
        problem = self._creating.result()
        return Exit(1, message=problem) if problem else Exit(0)

    def _exceeds_memory_limit(self, script: Script) -> bool:
        limit = dig(self._container, "resources", "limits", "memory") if script.memory != UNSCRIPTED.memory else None
        return limit is not None and 0 < quantities.value(limit) < quantities.value(str(script.memory))

    def _run_time(self, script: Script, oom: bool) -> float:
        if self._role != "init" and not self._sandbox.runtime.pods_finish:
            return math.inf
        if script.seconds is not None:
            return duration(script.seconds)
        codes = script.exit_code if isinstance(script.exit_code, list) else []
        # A server's list of codes that ends in 0 means "crash so often, then stay up".
        recovered = bool(codes) and codes[-1] == 0 and self._attempt >= len(codes) - 1
        if oom or (script.exit_code is not None and not (recovered and self._is_server)):
            return DEFAULT_SECONDS
        if not self.id.startswith(ID_PREFIX) or (self._is_server and script.decides_the_end):
            return math.inf
        if self._sandbox.runtime.pods_finish and self._command.seconds:
            return self._command.seconds
        return 0 if self._role == "init" else DEFAULT_SECONDS

    def terminate(self, now: float) -> None:
        self._terminated_at = now

    def kill(self) -> None:
        self._killed = True

    def probe(self, kind: ProbeKind, probe: types.Probe | None, now: float) -> bool | None:
        script, settings = self._script, probe or EMPTY
        first, period = self.started_at + settings.get("initialDelaySeconds", 0), settings.get("periodSeconds", 10)
        try:
            port_of(settings, self._container)
        except LookupError as error:
            self._complain(kind, errored_probe(kind, error), now)
            return None
        failure = self._failure(settings)
        if not (script.ready if kind == "readiness" else script.healthy):
            failure = f"the script says that it is not {'ready' if kind == 'readiness' else 'healthy'}"
        if not failure:
            self._failing_since.pop(kind, None)
            if kind == "liveness":
                return True
            if kind == "readiness":
                first = max(first, self.started_at + duration(script.ready_delay))
            return self._sandbox.has_come(first + (settings.get("successThreshold", 1) - 1) * period, now) or None
        if not self._sandbox.has_come(first, now):
            return None
        self._complain(kind, f"{kind.capitalize()} probe failed: {failure}" if probe else "", now)
        patience = 0 if kind == "readiness" else (settings.get("failureThreshold", 3) - 1) * period
        return False if self._sandbox.has_come(self._failing_since[kind] + patience, now) else None

    def _complain(self, kind: ProbeKind, message: str, now: float) -> None:
        if kind not in self._failing_since:
            self._failing_since[kind] = now
            if message:
                self._sandbox.host.record("Warning", "Unhealthy", message, self._container["name"])

    def hook(self, name: str, handler: Obj) -> str | None:
        return self._failure(handler)

    def resize(self, resources: types.ResourceRequirements) -> None:
        self._container = {**self._container, "resources": resources}

    def _failure(self, handler: Obj) -> str:
        """A command fails only if its scripted reply does, or if it plainly would."""
        if "exec" not in handler:
            return ""
        command = handler["exec"].get("command", ())
        reply = self._script.reply_to(command) or Reply(exit_code=read_command(command, {}).exit_code)
        if reply.exit_code:
            return reply.stderr or reply.stdout or f"command exited with {reply.exit_code}"
        return ""
