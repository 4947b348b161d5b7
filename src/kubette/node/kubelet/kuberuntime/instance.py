"""One run of a real container: its log, probes, hooks, attached clients, usage and termination message."""

from __future__ import annotations

import asyncio
import contextlib
import functools
import os
import signal
import time
from collections import deque
from collections.abc import Coroutine, Sequence
from pathlib import Path
from typing import Any

from kubette.api import quantities, types
from kubette.api.objects import Obj, dig
from kubette.api.streams import STDERR, STDOUT, Session, StreamOptions
from kubette.api.usage import Usage
from kubette.node.kubelet.kuberuntime.probes import Prober
from kubette.node.kubelet.logs import LogWriter
from kubette.node.kubelet.metrics import Sample, usage_between
from kubette.node.kubelet.runtime import Exit, Instance, PodHost, ProbeKind, containers_of
from kubette.node.runtimes import cri
from kubette.tasks import Scope

MESSAGE_BYTES, POD_MESSAGE_BYTES = 4096, 12 << 10
FALLBACK_MESSAGE_BYTES, FALLBACK_MESSAGE_LINES = 2048, 80
SHORTEST_WINDOW = 1.0
ATTACHED_BACKLOG = 256  # chunks; a reader further behind loses the oldest, rather than stall the container


class RealInstance(Instance):
    def __init__(
        self,
        scope: Scope,
        host: PodHost,
        sandbox: cri.PodSandbox,
        container: cri.Container,
        config: cri.ContainerConfig,
        spec: types.Container,
        log: LogWriter,
        message_file: Path,
    ) -> None:
        self._scope, self._host, self._message_file = scope, host, message_file
        self.container, self.spec, self.log = container, spec, log
        self.id, self.started_at, self._began = config.id, scope.now(), time.monotonic()
        self.image, self._resources = config.image, config.resources
        self._stop_signal = signal_number(config.image.stop_signal)
        self._prober = Prober(sandbox, container, spec, host.record)
        self._exit: Exit | None = None
        self._checks: dict[str, asyncio.Task[Any]] = {}  # probes and hooks
        self._verdicts: dict[str, bool] = {}
        self._hook_results: dict[str, str] = {}
        self._attached: list[Attachment] = []
        self._last_output = b""
        self._samples: tuple[Sample | None, Sample] = None, Sample(0, 0, 0)
        self._collector = scope.spawn_outside(self._collect(), f"output of container {self.id}")

    @property
    def is_running(self) -> bool:
        return self._exit is None

    def _check(self, name: str, work: Coroutine[Any, Any, None]) -> None:
        self._checks[name] = self._scope.spawn_outside(work, f"{name} of container {self.id}")

    async def _collect(self) -> None:
        code = await self._copy_output()
        self._exit = Exit(code, "OOMKilled" if self.container.oom_killed else "", self._message(failed=code != 0))
        self._host.wake()
        await self._remove()

    async def _copy_output(self) -> int:
        """Returns the exit code."""
        while chunk := await self.container.session.read():
            self.log.write(*chunk)
            self._last_output = (self._last_output + chunk[1])[-FALLBACK_MESSAGE_BYTES:]
            for attachment in self._attached:
                attachment.deliver(chunk)
        return await self.container.session.wait()

    async def _remove(self) -> None:
        self.log.close()
        self._cancel_checks(*self._checks)
        for attachment in self._attached:
            attachment.end()
        await self.container.remove()

    async def shut_down(self, grace: float) -> None:
        """For when the agent stops, which has cancelled the collector. The last words still belong in the log."""
        await asyncio.wait([self._collector])
        self.terminate(self._scope.now())
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(self._copy_output(), grace)
        await self._remove()

    def _message(self, *, failed: bool) -> str:
        message = b""
        with contextlib.suppress(OSError), open(self._message_file, "rb", opener=_open_plain_file) as file:
            file.seek(max(file.seek(0, os.SEEK_END) - MESSAGE_BYTES, 0))
            message = file.read(MESSAGE_BYTES)
        if not message and failed and self.spec.get("terminationMessagePolicy") == "FallbackToLogsOnError":
            message = b"".join(self._last_output.splitlines(keepends=True)[-FALLBACK_MESSAGE_LINES:])
        share = POD_MESSAGE_BYTES // len(containers_of(self._host.pod))
        return message[:share].decode(errors="replace")

    def _cancel_checks(self, *names: str) -> None:
        for name in names:
            if task := self._checks.get(name):
                task.cancel()

    def exit(self, now: float) -> Exit | None:
        return self._exit

    def terminate(self, now: float) -> None:
        self._cancel_checks("startup", "liveness")
        self.container.signal(self._stop_signal)

    def kill(self) -> None:
        self.container.signal(signal.SIGKILL)

    def probe(self, kind: ProbeKind, probe: types.Probe | None, now: float) -> bool | None:
        if probe is None:
            return True
        if kind not in self._checks:
            self._check(kind, self._prober.run(kind, probe, functools.partial(self._note_verdict, kind)))
        return self._verdicts.get(kind)

    def _note_verdict(self, kind: str, passed: bool) -> None:
        self._verdicts[kind] = passed
        self._host.wake()

    def hook(self, name: str, handler: Obj) -> str | None:
        async def run() -> None:
            self._hook_results[name] = await self._prober.run_handler(handler, is_hook=True)
            self._host.wake()

        if name not in self._checks:
            self._check(name, run())
        return self._hook_results.get(name)

    def resize(self, resources: types.ResourceRequirements) -> None:
        self._update(self._resources._replace(memory_limit=memory_limit_of(resources, self._host.pod)))

    def pin(self, cpus: Sequence[int]) -> None:
        self._update(self._resources._replace(cpus=cpus))

    def _update(self, resources: cri.Resources) -> None:
        self._resources = resources
        if self.is_running:
            self.container.update(resources)

    def attach(self, options: StreamOptions) -> Attachment:
        return Attachment(self.container.session, options, self.spec.get("stdinOnce", False), self._attached)

    def usage(self, now: float) -> Usage | None:
        age = time.monotonic() - self._began
        if age - self._samples[1].at >= SHORTEST_WINDOW:
            with contextlib.suppress(OSError):  # out of descriptors, say: the last samples will do
                self._samples = self._samples[1], Sample(age, *self.container.stats())
        usage = usage_between(*self._samples)
        return usage and usage._replace(at=now - (age - usage.at))


class Attachment:
    """A `Session` on a container's own streams."""

    def __init__(self, main: Session, options: StreamOptions, stdin_once: bool, attached: list[Attachment]) -> None:
        self._main, self._options, self._stdin_once, self._attached = main, options, stdin_once, attached
        self._chunks: deque[tuple[int, bytes]] = deque(maxlen=ATTACHED_BACKLOG)
        self._readable, self._ended = asyncio.Event(), False
        attached.append(self)

    def deliver(self, chunk: tuple[int, bytes]) -> None:
        if {STDOUT: self._options.stdout, STDERR: self._options.stderr}[chunk[0]]:
            self._chunks.append(chunk)
            self._readable.set()

    def end(self) -> None:
        self._ended = True
        self._readable.set()

    async def read(self) -> tuple[int, bytes] | None:
        while not self._chunks and not self._ended:
            self._readable.clear()
            await self._readable.wait()
        return self._chunks.popleft() if self._chunks else None

    async def write(self, data: bytes) -> None:
        await self._main.write(data)

    async def close_stdin(self) -> None:
        if self._stdin_once and self._options.stdin:
            self._stdin_once = False
            await self._main.close_stdin()

    async def resize(self, width: int, height: int) -> None:
        await self._main.resize(width, height)

    async def wait(self) -> int:
        return 0  # the container's exit code is in the pod's status

    async def close(self) -> None:
        if self in self._attached:
            self._attached.remove(self)
        self.end()
        await self.close_stdin()


class EndedInstance(Instance):
    """One that could not start, or that ran under an earlier agent."""

    def __init__(self, container_id: str, started_at: float, outcome: Exit, start_error: str = "") -> None:
        self.id, self.started_at, self._outcome, self.start_error = container_id, started_at, outcome, start_error

    def exit(self, now: float) -> Exit | None:
        return self._outcome

    def terminate(self, now: float) -> None:
        pass

    def kill(self) -> None:
        pass

    def probe(self, kind: ProbeKind, probe: types.Probe | None, now: float) -> bool | None:
        return None

    def hook(self, name: str, handler: Obj) -> str | None:
        return ""

    def resize(self, resources: types.ResourceRequirements) -> None:
        pass


def memory_limit_of(resources: types.ResourceRequirements, pod: types.Pod) -> int:
    """A container with no limit of its own has its pod's."""
    limit = dig(resources, "limits", "memory") or dig(pod, "spec", "resources", "limits", "memory")
    return quantities.value(limit or "0")


def signal_number(text: str) -> int:
    """Of an image's STOPSIGNAL, such as 3, QUIT, SIGQUIT or SIGRTMIN+3. SIGTERM if it names no signal."""
    name, _, offset = text.upper().removeprefix("SIG").partition("+")
    try:
        number = (int(name) if name.isdecimal() else signal.Signals[f"SIG{name}"]) + int(offset or 0)
    except (KeyError, ValueError):
        return signal.SIGTERM
    return number if 0 < number < signal.NSIG else signal.SIGTERM


def _open_plain_file(path: str, flags: int) -> int:
    """The container may have put a link or a FIFO in the file's place."""
    return os.open(path, flags | os.O_NOFOLLOW | os.O_NONBLOCK)
