"""A container with no namespaces, whose commands a supervisor runs. `helper.supervisors` is the other side."""

from __future__ import annotations

import contextlib
import socket
import sys
from collections.abc import Callable, Sequence
from pathlib import Path

import psutil

from kubette.api.streams import StreamOptions
from kubette.node.runtimes import cri
from kubette.node.runtimes.helper import landlock, procfs
from kubette.node.runtimes.launcher.command import RunningCommand
from kubette.node.runtimes.launcher.container import LaunchedContainer
from kubette.node.runtimes.launcher.helper import Channel, Helper


def can_confine(helper: Helper) -> bool:
    """Whether a supervisor can keep a container from all of the user's files and processes."""
    if landlock.version() < landlock.USABLE_VERSION:
        return False
    try:
        helper.call_blocking("try_interception")
    except OSError:
        return False
    return True


class SupervisedContainer(LaunchedContainer):
    def __init__(
        self,
        helper: Helper,
        config: cri.ContainerConfig,
        folder: Path,
        working_dir: str,
        locate: Callable[[Sequence[str]], Sequence[str]],
    ) -> None:
        """`locate` turns a command as the pod writes it into one that this machine can run."""
        super().__init__(helper, config, folder, working_dir)
        self._locate = locate

    async def supervise(self, writable: Sequence[Path], *, intercepts: bool) -> None:
        ours, theirs = socket.socketpair()
        self._channel = Channel(ours)
        try:
            with theirs:
                theirs.setblocking(True)
                reply = await self._helper.call(
                    "supervise",
                    [theirs.fileno()],
                    writable=list(map(str, writable)),
                    landlock_version=landlock.version(),
                    intercepts=intercepts,
                )
            self._supervisor: int = reply.result
            self.session = await self._run("start_container", self._config.command, self._config.streams)
        except BaseException:
            self._channel.close()
            raise

    async def _run(self, verb: str, arguments: Sequence[str], options: StreamOptions, **more: object) -> RunningCommand:
        command = self._command(self._locate(arguments), options)
        return await RunningCommand.start(self._channel, verb, options, own_devices=False, command=command)

    def _pids(self) -> list[int]:
        if self.session.ended:  # the supervisor's pid may be another's by now
            return []
        if sys.platform == "linux":
            return procfs.trees(procfs.children(self._supervisor))
        with contextlib.suppress(psutil.Error):
            return [each.pid for each in psutil.Process(self._supervisor).children(recursive=True)]
        return []

    async def _clean_up(self) -> None:
        """The folder stays. The next run of the container has the same one, and empties it first."""
        self._channel.close()
