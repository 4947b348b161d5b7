"""A container that the helper runs: its commands, its processes and its usage."""

from __future__ import annotations

import contextlib
import os
import signal
import sys
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

import psutil

from kubette.api.errors import quote
from kubette.api.objects import Obj
from kubette.api.streams import StreamOptions
from kubette.node.runtimes import cri
from kubette.node.runtimes.helper import procfs, specs
from kubette.node.runtimes.launcher.command import RunningCommand
from kubette.node.runtimes.launcher.helper import Helper

DEFAULT_CAPABILITIES = (
    *("AUDIT_WRITE", "CHOWN", "DAC_OVERRIDE", "FOWNER", "FSETID", "KILL", "MKNOD", "NET_BIND_SERVICE", "NET_RAW"),
    *("SETFCAP", "SETGID", "SETPCAP", "SETUID", "SYS_CHROOT"),
)
HOME = "/.home"  # of a container that runs the machine's own programs


def volumes_of(container: str, mounts: Iterable[cri.Mount]) -> list[specs.Volume]:
    return [
        specs.Volume(
            source=str(mount.source),
            sub_path=mount.sub_path,
            target=mount.target,
            read_only=mount.read_only,
            takes_mount_points=mount.projected,
            label=f"volumeMount {quote(mount.name)} of container {quote(container)}",
            identity=_identity(mount.source),
        )
        for mount in mounts
    ]


def _identity(path: Path) -> list[int]:
    try:
        status = path.stat()
    except OSError:
        return []
    return [status.st_dev, status.st_ino]


def pids_of(pod: Obj) -> specs.Pids:
    spec = pod["spec"]
    return "node" if spec.get("hostPID") else "pod" if spec.get("shareProcessNamespace") else "container"


class LaunchedContainer(cri.Container):
    """In namespaces of its own."""

    session: RunningCommand

    def __init__(self, helper: Helper, config: cri.ContainerConfig, folder: Path, working_dir: str) -> None:
        """The folder is for what the container writes, and is removed with it."""
        self._helper, self._config, self._folder, self._working_dir = helper, config, folder, working_dir
        self._resources, self.writable_layer = config.resources, folder / "upper"
        self.on_end: Callable[[int], object] = lambda exit_code: None
        self._commands: list[RunningCommand] = []

    async def start(self, sandbox: str, root: specs.Root, privileges: specs.Privileges, memory_limit: int) -> None:
        config = self._config
        try:
            self.session = await self._run(
                "start_container",
                config.command,
                config.streams,
                sandbox=sandbox,
                root=root,
                privileges=privileges,
                memory_limit=memory_limit,
                target=config.target._config.id if isinstance(config.target, LaunchedContainer) else None,
            )
        except Exception:
            await self._clean_up()
            raise

    def _command(self, arguments: Sequence[str], options: StreamOptions) -> specs.Command:
        return specs.Command(
            arguments=list(arguments),
            environment=dict(self._config.env),
            folder=self._working_dir,
            terminal=options.tty,
            cpus=list(self._resources.cpus),
        )

    async def _run(self, verb: str, arguments: Sequence[str], options: StreamOptions, **more: object) -> RunningCommand:
        command = self._command(arguments, options)
        request = {"name": self._config.id, "command": command, **more}
        return self._note(await RunningCommand.start(self._helper, verb, options, own_devices=True, **request))

    def _note(self, command: RunningCommand) -> RunningCommand:
        self._commands = [*(each for each in self._commands if not each.ended), command]
        return command

    async def exec(self, command: Sequence[str], options: StreamOptions) -> RunningCommand:
        try:
            return await self._run("exec", command, options)
        except cri.ContainerWaiting as error:
            raise cri.StartError(error.message) from None

    @property
    def oom_killed(self) -> bool:  # type: ignore[override]
        return self.session.oom_killed

    def signal(self, number: int) -> None:
        if number == signal.SIGKILL:
            self.session.kill()
        else:
            self.session.send_signal(number)

    def _pids(self) -> list[int]:
        return procfs.trees(command.pid for command in self._commands if command.pid)

    def processes(self) -> list[psutil.Process]:
        found = []
        for pid in self._pids():
            with contextlib.suppress(psutil.Error):
                found.append(psutil.Process(pid))
        return found

    def stats(self) -> cri.Stats:
        """A process that has ended still counts, in the times of the parent that waited for it."""
        cpu_seconds, memory = 0.0, 0
        for process in self.processes():
            with contextlib.suppress(psutil.Error), process.oneshot():
                cpu_seconds += sum(process.cpu_times()[:4])
                memory += process.memory_info().rss
        return cri.Stats(round(cpu_seconds, 6), memory)

    def update(self, resources: cri.Resources) -> None:
        if resources.memory_limit != self._resources.memory_limit and self._helper.isolation == "containers":
            self._helper.tell("limit_memory", name=self._config.id, limit=resources.memory_limit)
        self._resources = resources
        if resources.cpus and sys.platform == "linux":
            with contextlib.suppress(OSError):
                self._pin(resources.cpus)

    def _pin(self, cpus: Sequence[int]) -> None:
        for process in self.processes():
            with contextlib.suppress(OSError, psutil.Error):
                for thread in process.threads():
                    os.sched_setaffinity(thread.id, cpus)

    async def remove(self) -> None:
        try:
            self.session.kill()
            await self.session.wait()
        finally:
            self.session.abandon()
        self.on_end(await self.session.wait())
        await self._clean_up()

    async def _clean_up(self) -> None:
        with contextlib.suppress(OSError):  # it goes with the pod's folder at the latest
            await self._helper.remove_tree(self._folder)
