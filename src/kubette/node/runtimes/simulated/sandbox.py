"""Simulated containers. What one does is computed from its script and the time, so a new script applies at once."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

from kubette.api import quantities, types
from kubette.api.errors import InputError, quote
from kubette.api.objects import EMPTY, Obj, dig
from kubette.node.kubelet.runtime import KILLED, TERMINATED, Exit, Instance, PodHost, ProbeKind, Role, Sandbox
from kubette.node.runtimes.cri import ContainerWaiting, Image
from kubette.node.runtimes.simulated.script import UNSCRIPTED, Script, duration, script_for

if TYPE_CHECKING:
    from kubette.node.runtimes.simulated.runtime import SimulatedRuntime

ID_PREFIX = "simulated://"
DEFAULT_SECONDS = 1
_IMAGE = Image()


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
        return self.adopt(container, role, attempt, self.runtime.new_id(), now)

    async def stop(self) -> None:
        pass


class SimulatedInstance(Instance):
    _terminated_at: float | None = None
    _killed = False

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
        """Whether it is meant to run until it is stopped."""
        if self._role == "main":
            return bool(self._sandbox.host.pod["spec"].get("restartPolicy", "Always") == "Always")
        return self._role == "sidecar" or (self._role == "ephemeral" and bool(self._container.get("stdin")))

    def exit(self, now: float) -> Exit | None:
        if self._killed:
            return Exit(KILLED)
        script = self._script
        oom = script.oom or self._exceeds_memory_limit(script)
        if self._sandbox.has_come(self.started_at + self._run_time(script, oom), now):
            codes = script.exit_code if isinstance(script.exit_code, list) else [script.exit_code or 0]
            return Exit(KILLED, "OOMKilled") if oom else Exit(codes[min(self._attempt, len(codes) - 1)])
        if self._terminated_at is not None and self._sandbox.has_come(
            self._terminated_at + duration(script.stop_delay), now
        ):
            return Exit(0 if self._is_server else TERMINATED)
        return None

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
        if self._is_server or not self.id.startswith(ID_PREFIX):
            return math.inf
        return 0 if self._role == "init" else DEFAULT_SECONDS

    def terminate(self, now: float) -> None:
        self._terminated_at = now

    def kill(self) -> None:
        self._killed = True

    def probe(self, kind: ProbeKind, probe: types.Probe | None, now: float) -> bool | None:
        script, settings = self._script, probe or EMPTY
        first, period = self.started_at + settings.get("initialDelaySeconds", 0), settings.get("periodSeconds", 10)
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
        if kind not in self._failing_since:
            self._failing_since[kind] = now
            if probe:
                message = f"{kind.capitalize()} probe failed: {failure}"
                self._sandbox.host.record("Warning", "Unhealthy", message, self._container["name"])
        patience = 0 if kind == "readiness" else (settings.get("failureThreshold", 3) - 1) * period
        return False if self._sandbox.has_come(self._failing_since[kind] + patience, now) else None

    def hook(self, name: str, handler: Obj) -> str | None:
        return self._failure(handler)

    def resize(self, resources: types.ResourceRequirements) -> None:
        self._container = {**self._container, "resources": resources}

    def _failure(self, handler: Obj) -> str:
        """A command fails only if its scripted reply does."""
        reply = self._script.reply_to(handler["exec"].get("command", ())) if "exec" in handler else None
        if reply and reply.exit_code:
            return reply.stderr or reply.stdout or f"command exited with {reply.exit_code}"
        return ""
