"""One run of a container as a local process: its output, probes, hooks, sockets and usage."""

from __future__ import annotations

import asyncio
import contextlib
import functools
import time
from collections import deque
from collections.abc import Coroutine, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import psutil

from kubette.api.errors import quote
from kubette.api.objects import Obj
from kubette.api.streams import STDERR, STDOUT, StreamOptions
from kubette.node.kubelet import probes
from kubette.node.kubelet.logs import LogWriter
from kubette.node.kubelet.metrics import Sample, usage_between
from kubette.node.runtimes.cri import Exit, Instance, ProbeKind, Usage
from kubette.node.runtimes.process.child import Child
from kubette.node.runtimes.process.views import View

if TYPE_CHECKING:
    from kubette.node.runtimes.process.sandbox import ProcessSandbox

START_ERROR = 128
MESSAGE_BYTES, FALLBACK_MESSAGE_BYTES = 4096, 2048
SHORTEST_WINDOW = 1.0
SHUTDOWN_SECONDS = 1.0  # between SIGTERM and SIGKILL, when the agent itself stops
ATTACHED_BACKLOG = 256  # chunks; a reader further behind loses the oldest, rather than stall the container


class Setting(NamedTuple):
    """What a container and the commands that are run in it share."""

    view: View
    variables: Mapping[str, str]
    folder: str
    message_file: Path


class ProcessInstance(Instance):
    def __init__(
        self, sandbox: ProcessSandbox, container: Obj, setting: Setting, log: LogWriter, container_id: str, now: float
    ) -> None:
        self.sandbox, self.container, self._setting, self.log = sandbox, container, setting, log
        self.id, self.started_at, self._began = container_id, now, time.monotonic()
        self.listeners: dict[int, str] = {}  # the address that each port was last seen bound to
        self._child: Child | None = None
        self._commands: list[Child] = []
        self._exit: Exit | None = None
        self._checks: dict[str, asyncio.Task[Any]] = {}
        self._verdicts: dict[str, bool] = {}
        self._hook_results: dict[str, str] = {}
        self._attached: list[Attachment] = []
        self._samples: tuple[Sample | None, Sample] = None, Sample(0, 0, 0)

    @property
    def age(self) -> float:
        """In real seconds."""
        return time.monotonic() - self._began

    @property
    def is_running(self) -> bool:
        return self._exit is None

    def start(self, command: Sequence[str]) -> None:
        options = StreamOptions(stdin=self.container.get("stdin", False), tty=self.container.get("tty", False))
        try:
            self._child = self.run(command, options)
        except OSError as error:
            self.log.close()
            self.start_error = f"unable to start container process: {error}"
            self._exit = Exit(START_ERROR, "StartError", self.start_error)
        else:
            self._spawn("output", self._collect(self._child))

    def run(self, command: Sequence[str], options: StreamOptions) -> Child:
        """A command in this container. It ends with the container at the latest. Raises OSError."""
        view, variables, folder, _ = self._setting
        name = command[0] if command else ""
        if (program := view.find_program(name, variables.get("PATH", ""), folder)) is None:
            raise OSError(f"exec: {quote(name)}: executable file not found{'' if '/' in name else ' in $PATH'}")
        variables = {"TERM": "xterm", **variables} if options.tty else variables
        launch = view.launch(program, command, variables, folder, options.tty)
        alive = self.sandbox.runtime.children
        child = Child(launch._replace(cpus=self.sandbox.cpus_of(self.container["name"])), options, alive)
        self._commands = [*(each for each in self._commands if each in alive), child]
        return child

    def _spawn(self, name: str, work: Coroutine[Any, Any, None]) -> None:
        self._checks[name] = self.sandbox.runtime.spawn_outside(work, f"{name} of container {self.id}")

    async def _collect(self, child: Child) -> None:
        try:
            last_output = await self._copy_output(child)
            code = await child.wait()
            self._exit = Exit(code, message=self._message(last_output if code else b""))
            self.sandbox.host.wake()
        except asyncio.CancelledError:
            # The agent is stopping, and its runtime is ending the command. Its last words belong in the log.
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self._copy_output(child), 2 * SHUTDOWN_SECONDS)
            raise
        finally:
            self.log.close()
            self._cancel_checks("startup", "liveness", "readiness", "postStart", "preStop")
            for attachment in self._attached:
                attachment.end()
            self.kill()
            await child.close()

    async def _copy_output(self, child: Child) -> bytes:
        """Returns the end of it."""
        last_output = b""
        while chunk := await child.read():
            self.log.write(*chunk)
            last_output = (last_output + chunk[1])[-FALLBACK_MESSAGE_BYTES:]
            for attachment in self._attached:
                attachment.deliver(chunk)
        return last_output

    def _message(self, last_output: bytes) -> str:
        message = b""
        with contextlib.suppress(OSError), self._setting.message_file.open("rb") as file:
            message = file.read(MESSAGE_BYTES)
        if not message and self.container.get("terminationMessagePolicy") == "FallbackToLogsOnError":
            message = last_output
        return message.decode(errors="replace")

    def _cancel_checks(self, *names: str) -> None:
        for name in names:
            if task := self._checks.get(name):
                task.cancel()

    def warn(self, reason: str, message: str) -> None:
        self.sandbox.host.record("Warning", reason, message, self.container["name"])

    def exit(self, now: float) -> Exit | None:
        return self._exit

    def terminate(self, now: float) -> None:
        self._cancel_checks("startup", "liveness")
        if self._child:
            self._child.terminate()

    def kill(self) -> None:
        for child in self._commands:
            child.kill()

    def probe(self, kind: ProbeKind, probe: Obj | None, now: float) -> bool | None:
        if probe is None:
            return True
        if kind not in self._checks:
            self._spawn(kind, probes.run_probe(self, kind, probe, functools.partial(self._note_verdict, kind)))
        return self._verdicts.get(kind)

    def _note_verdict(self, kind: str, passed: bool) -> None:
        self._verdicts[kind] = passed
        self.sandbox.host.wake()

    def hook(self, name: str, handler: Obj) -> str | None:
        async def run() -> None:
            self._hook_results[name] = await probes.run_handler(self, handler)
            self.sandbox.host.wake()

        if name not in self._checks:
            self._spawn(name, run())
        return self._hook_results.get(name)

    def attach(self, options: StreamOptions) -> Attachment:
        assert self._child
        return Attachment(self._child, options, self.container.get("stdinOnce", False), self._attached)

    def processes(self) -> list[psutil.Process]:
        return [process for child in self._commands for process in child.processes()]

    def find_listeners(self) -> None:
        self.listeners = {}
        for process in self.processes():
            with contextlib.suppress(psutil.Error):
                for connection in process.net_connections("tcp"):
                    if connection.status == psutil.CONN_LISTEN and connection.laddr:
                        self.listeners[connection.laddr[1]] = connection.laddr[0]

    def sample(self) -> None:
        """A process that has ended still counts, in the times of the parent that waited for it."""
        cpu_seconds, memory = 0.0, 0
        for process in self._child.processes() if self._child else ():
            with contextlib.suppress(psutil.Error), process.oneshot():
                cpu_seconds += sum(process.cpu_times()[:4])
                memory += process.memory_info().rss
        self._samples = self._samples[1], Sample(self.age, round(cpu_seconds, 6), memory)

    def usage(self, now: float) -> Usage | None:
        if self.age - self._samples[1].at >= SHORTEST_WINDOW:
            self.sample()
        usage = usage_between(*self._samples)
        return usage and usage._replace(at=now - (self.age - usage.at))


class Attachment:
    """A `Session` on a container's own streams."""

    def __init__(self, child: Child, options: StreamOptions, stdin_once: bool, attached: list[Attachment]) -> None:
        self._child, self._options, self._stdin_once, self._attached = child, options, stdin_once, attached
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
        await self._child.write(data)

    async def close_stdin(self) -> None:
        if self._stdin_once and self._options.stdin:
            self._stdin_once = False
            await self._child.close_stdin()

    async def resize(self, width: int, height: int) -> None:
        await self._child.resize(width, height)

    async def wait(self) -> int:
        return 0  # the container's exit code is in the pod's status

    async def close(self) -> None:
        if self in self._attached:
            self._attached.remove(self)
        self.end()
        await self.close_stdin()


class LostInstance(Instance):
    """One that ran under an earlier agent, and so ended with it."""

    def __init__(self, container_id: str, started_at: float) -> None:
        self.id, self.started_at = container_id, started_at

    def exit(self, now: float) -> Exit | None:
        return Exit(255, "Unknown")

    def terminate(self, now: float) -> None:
        pass

    def kill(self) -> None:
        pass

    def probe(self, kind: ProbeKind, probe: Obj | None, now: float) -> bool | None:
        return None

    def hook(self, name: str, handler: Obj) -> str | None:
        return ""
