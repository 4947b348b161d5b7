"""The simulated runtime. Logs, replies and usage come from a pod's status and script, so it keeps nothing per pod."""

from __future__ import annotations

import contextlib
from asyncio import StreamReader, StreamWriter
from collections import Counter
from collections.abc import AsyncGenerator, Awaitable, Callable, Collection, Sequence

from kubette.api import quantities
from kubette.api.client import Client
from kubette.api.errors import InputError, unavailable
from kubette.api.objects import Obj, annotations_of, controller_of, dig, key_of, key_text, uid_of
from kubette.api.resources import PODS
from kubette.api.streams import STDERR, STDOUT, LogOptions, Session, StreamOptions
from kubette.api.times import micro_timestamp, parse_time
from kubette.api.types import Pod
from kubette.node.kubelet.runtime import ContainerRuntime, PodHost, Sandbox, Usage, containers_of, statuses_of
from kubette.node.runtimes.simulated.sandbox import ID_PREFIX, SimulatedSandbox
from kubette.node.runtimes.simulated.script import ANNOTATION, UNSCRIPTED, Reply, Script, read_rules, script_for
from kubette.node.settings import NodeSettings
from kubette.tasks import Scope

WINDOW_SECONDS = 15
NOT_FOUND = 127
_COMPLETION_INDEX = "batch.kubernetes.io/job-completion-index"


class SimulatedRuntime(ContainerRuntime):
    def __init__(self, client: Client, scope: Scope, settings: NodeSettings) -> None:
        self._client = client
        self.rules = read_rules(settings.rules_file) if settings.rules_file else []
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

    def sandbox(self, host: PodHost) -> Sandbox:
        return SimulatedSandbox(self, host)

    def leaves_alone(self, pod: Pod) -> bool:
        runs_on = not self.pods_finish or pod["spec"].get("restartPolicy", "Always") == "Always"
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
        text = self._script(pod, container).logs
        lines = text.encode().splitlines(keepends=True) if isinstance(text, str) else [f"{x}\n".encode() for x in text]
        written_at = parse_time(state["startedAt"]) if state.get("startedAt") else self._scope.now()
        if options.tail_lines is not None:
            lines = lines[max(len(lines) - options.tail_lines, 0) :]
        if lines and (options.since_time is None or written_at >= options.since_time):
            prefix = f"{micro_timestamp(written_at)[:-1]}000Z ".encode() if options.timestamps else b""
            yield b"".join(prefix + line for line in lines)
        if options.follow and "exitCode" not in state:
            await self._until_it_ends(pod, container)

    async def _until_it_ends(self, pod: Pod, container: str) -> None:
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
            await ended.wait()
        finally:
            followers.remove(check)
            if not followers:
                del self._followers[uid_of(pod)]

    async def exec(self, pod: Pod, container: str, command: Sequence[str], options: StreamOptions) -> Session:
        advice = f"this container is simulated, and its script has no `exec` reply to: {' '.join(command)}\n"
        reply = self._script(pod, container).reply_to(command) or Reply("", advice, NOT_FOUND)
        return _ScriptedSession(reply, options)

    def attach(self, pod: Pod, container: str, options: StreamOptions) -> Session:
        return _ScriptedSession(Reply(), options, lambda: self._until_it_ends(pod, container))

    async def connect(self, pod: Pod, port: int) -> tuple[StreamReader, StreamWriter]:
        raise unavailable(
            f"pod {key_text(key_of(pod))} is simulated, so nothing listens on its port {port}: "
            "the process runtime (--runtime process) runs real servers"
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


class _ScriptedSession:
    def __init__(self, reply: Reply, options: StreamOptions, end: Callable[[], Awaitable[None]] | None = None) -> None:
        self._exit_code, self._end = reply.exit_code, end
        output = ((STDOUT, reply.stdout), (STDOUT if options.tty else STDERR, reply.stderr))
        wanted = {STDOUT: options.stdout, STDERR: options.stderr}
        self._output = [(channel, text.encode()) for channel, text in output if text and wanted[channel]]

    async def read(self) -> tuple[int, bytes] | None:
        if self._output:
            return self._output.pop(0)
        if self._end:
            await self._end()
        return None

    async def write(self, data: bytes) -> None:
        pass

    async def close_stdin(self) -> None:
        pass

    async def resize(self, width: int, height: int) -> None:
        pass

    async def wait(self) -> int:
        return self._exit_code

    async def close(self) -> None:
        pass
