"""The simulated runtime. Logs, replies and usage come from a pod's status and script, so it keeps nothing per pod."""

from __future__ import annotations

import asyncio
import contextlib
import itertools
import math
import socket
from collections import Counter
from collections.abc import AsyncGenerator, Callable, Collection, Coroutine, Sequence
from typing import Any

from kubette.api import quantities
from kubette.api.client import Client
from kubette.api.errors import ApiError, InputError, unavailable
from kubette.api.objects import (
    Obj,
    annotations_of,
    controller_of,
    dig,
    key_of,
    key_text,
    name_of,
    uid_of,
    with_metadata,
)
from kubette.api.resources import PODS
from kubette.api.streams import STDERR, STDOUT, LogOptions, Session, StreamOptions
from kubette.api.times import parse_time
from kubette.api.types import Pod
from kubette.api.usage import Usage
from kubette.node.kubelet.log_files import log_time
from kubette.node.kubelet.runtime import ContainerRuntime, PodHost, Sandbox, containers_of, statuses_of
from kubette.node.runtimes.simulated.sandbox import SimulatedSandbox, command_outcome
from kubette.node.runtimes.simulated.script import ANNOTATION, ID_PREFIX, UNSCRIPTED, Reply, Rule, Script, script_for
from kubette.node.settings import NodeSettings
from kubette.tasks import Scope

WINDOW_SECONDS = 15
NOT_FOUND = 127
_COMPLETION_INDEX = "batch.kubernetes.io/job-completion-index"


class SimulatedRuntime(ContainerRuntime):
    def __init__(self, client: Client, scope: Scope, settings: NodeSettings, rules: Sequence[Rule]) -> None:
        self._client = client
        self.rules = rules
        self.pods_finish = settings.pods_finish
        self._scope, self._random = scope, scope.random("containers")
        self._job_attempts: Counter[tuple[str, str, str]] = Counter()
        self._followers: dict[str, list[Callable[[Pod | None], None]]] = {}

    def new_id(self) -> str:
        return f"{ID_PREFIX}{self._random.getrandbits(256):064x}"

    def earlier_attempts(self, pod: Pod, container: str) -> int:
        """A Job that does not restart containers makes its attempts in new pods. Counts this one."""
        owner = controller_of(pod)
        if not owner or owner["kind"] != "Job" or pod["spec"].get("restartPolicy") != "Never":
            return 0
        key = owner["uid"], annotations_of(pod).get(_COMPLETION_INDEX, ""), container
        self._job_attempts[key] += 1
        return self._job_attempts[key] - 1

    def spawn(self, work: Coroutine[Any, Any, str], then: Callable[[], None]) -> asyncio.Task[str]:
        async def run() -> str:
            try:
                return await work
            finally:
                then()

        return self._scope.spawn(run(), "a script's objects")

    async def create(self, objects: Sequence[Obj], namespace: str) -> str:
        """One that exists is left as it is. Returns why it failed, or "" if it did not."""
        for obj in objects:
            problem = f"the script cannot create the {obj['kind']} {name_of(obj)}"
            try:
                served = {(each.api_version, each.kind): each for each in await self._client.discover()}
                if (resource := served.get((obj["apiVersion"], obj["kind"]))) is None:
                    return f"{problem}: {obj['apiVersion']} has no such kind"
                own = obj["metadata"].get("namespace", namespace) if resource.namespaced else ""
                await self._client.create(resource, with_metadata(obj, namespace=own))
            except ApiError as error:
                if error.reason != "AlreadyExists":
                    return f"{problem}: {error.message}"
        return ""

    def simulates(self, pod: Pod) -> bool:
        return True

    def sandbox(self, host: PodHost) -> Sandbox:
        return SimulatedSandbox(self, host)

    def leaves_alone(self, pod: Pod) -> bool:
        runs_on = not self.pods_finish or all(
            command_outcome(pod, container, role).seconds == math.inf
            for container, role in containers_of(pod)
            if role != "init"
        )
        scripted = ANNOTATION in annotations_of(pod) or any(rule.affects(pod) for rule in self.rules)
        return runs_on and not scripted and "ephemeralContainers" not in pod["spec"]

    def changed(self, pod: Pod, *, deleted: bool) -> None:
        for follower in self._followers.get(uid_of(pod), ()):
            follower(None if deleted else pod)

    async def prune(self, pod_uids: Collection[str]) -> None:
        pass

    async def logs(
        self, pod: Pod, container: str, attempt: int, state: Obj, options: LogOptions
    ) -> AsyncGenerator[bytes, None]:
        started_at = parse_time(state["startedAt"]) if state.get("startedAt") else self._scope.now()
        lines = [(started_at + delay, line) for delay, line in self._output(pod, container)]
        until = parse_time(state["finishedAt"]) + 1 if state.get("finishedAt") else self._scope.now()
        written = [line for line in lines if line[0] <= until]
        later = lines[len(written) :]
        if options.tail_lines is not None:
            written = written[max(len(written) - options.tail_lines, 0) :]
        if text := _render(written, options):
            yield text
        if options.follow and "exitCode" not in state:
            for when, group in itertools.groupby(later, key=lambda line: line[0]):
                if await self._until_it_ends(pod, container, when) and self._scope.now() < when:
                    return
                yield _render(list(group), options)
            await self._until_it_ends(pod, container)

    def _output(self, pod: Pod, name: str) -> list[tuple[float, bytes]]:
        """Each line, with the seconds from the container's start."""
        script = self._script(pod, name)
        if isinstance(script.logs, list):
            return [(0, f"{line}\n".encode()) for line in script.logs]
        pieces: Sequence[tuple[float, str]] = [(0, script.logs or "")]
        for container, role in containers_of(pod):
            if container["name"] == name and script.logs is None and not script.decides_the_end:
                pieces = command_outcome(pod, container, role).output
        return [(delay, line) for delay, text in pieces for line in text.encode().splitlines(keepends=True)]

    async def _until_it_ends(self, pod: Pod, container: str, deadline: float | None = None) -> bool:
        """False if the deadline came first."""
        ended, attempt = self._scope.signal(), statuses_of(pod)[container].get("restartCount", 0)

        def check(latest: Pod | None) -> None:
            status = statuses_of(latest).get(container, {}) if latest else {}
            count = status.get("restartCount", 0)
            finished = dig(status, "state", "terminated") or (
                dig(status, "state", "waiting") and dig(status, "lastState", "terminated")
            )
            if latest is None or count > attempt or (count == attempt and finished):
                ended.set()

        followers = self._followers.setdefault(uid_of(pod), [])
        followers.append(check)
        try:
            found = await self._client.find(PODS, *key_of(pod))
            check(found if found and uid_of(found) == uid_of(pod) else None)
            if deadline is not None:
                return await self._scope.wait(ended, deadline - self._scope.now())
            await ended.wait()
            return True
        finally:
            followers.remove(check)
            if not followers:
                del self._followers[uid_of(pod)]

    async def exec(self, pod: Pod, container: str, command: Sequence[str], options: StreamOptions) -> Session:
        advice = f"this container is simulated, and its script has no `exec` reply to: {' '.join(command)}\n"
        reply = self._script(pod, container).reply_to(command) or Reply("", advice, NOT_FOUND)
        return _ScriptedSession(reply, options)

    def attach(self, pod: Pod, container: str, options: StreamOptions) -> Session:
        # A real command that only prints has ended before anyone attaches, and `kubectl run -i` then shows its log.
        tail = 0 if pod["spec"].get("restartPolicy", "Always") == "Always" else None
        state = dig(statuses_of(pod), container, "state", "running")
        chunks = self.logs(pod, container, 0, state, LogOptions(follow=True, tail_lines=tail))
        return _ScriptedSession(Reply(), options, chunks)

    async def dial(self, pod: Pod, port: int, *, loopback: bool) -> socket.socket:
        raise unavailable(
            f"pod {key_text(key_of(pod))} is simulated, so nothing listens on its port {port}: "
            "--runtime container and --runtime process run real servers"
        )

    def usage(self, pod: Pod, container: str) -> Usage | None:
        script = self._script(pod, container)
        cpu, memory = quantities.parse(str(script.cpu)).nanos, quantities.value(str(script.memory))
        return Usage(cpu, memory, self._scope.now(), WINDOW_SECONDS)

    def resolve(self, namespace: str, name: str, port: int) -> tuple[str, int] | None:
        return None

    def _script(self, pod: Pod, name: str) -> Script:
        for container, role in containers_of(pod):
            if container["name"] == name:
                with contextlib.suppress(InputError):  # the pod's events tell of it
                    return script_for(self.rules, pod, container, role)
        return UNSCRIPTED


def _render(lines: Sequence[tuple[float, bytes]], options: LogOptions) -> bytes:
    return b"".join(
        log_time(when) + b" " + line if options.timestamps else line
        for when, line in lines
        if options.since_time is None or when >= options.since_time
    )


class _ScriptedSession:
    def __init__(self, reply: Reply, options: StreamOptions, log: AsyncGenerator[bytes, None] | None = None) -> None:
        self._exit_code, self._log = reply.exit_code, log
        output = ((STDOUT, reply.stdout), (STDOUT if options.tty else STDERR, reply.stderr))
        wanted = {STDOUT: options.stdout, STDERR: options.stderr}
        self._output = [(channel, text.encode()) for channel, text in output if text and wanted[channel]]

    async def read(self) -> tuple[int, bytes] | None:
        if self._output:
            return self._output.pop(0)
        chunk = await anext(self._log, None) if self._log else None
        return None if chunk is None else (STDOUT, chunk)

    async def write(self, data: bytes) -> None:
        pass

    async def close_stdin(self) -> None:
        pass

    async def resize(self, width: int, height: int) -> None:
        pass

    async def wait(self) -> int:
        return self._exit_code

    async def close(self) -> None:
        if self._log:
            await self._log.aclose()
