"""The process runtime: a container is a command of this machine, and no image is pulled."""

from __future__ import annotations

import asyncio
import functools
import os
import secrets
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

from kubette.api.errors import quote
from kubette.api.objects import Obj, uid_of
from kubette.node.kubelet.folders import remove_tree
from kubette.node.network.loopback import Services
from kubette.node.runtimes import ProcessSettings, cri
from kubette.node.runtimes.process.child import Child
from kubette.node.runtimes.process.sandbox import ProcessSandbox

_ADDRESSES = 126 * 256 * 250  # from 127.128.0.2 up


class MappedImages:
    """Every image is this machine's files, with the command that `--image` maps to it."""

    def __init__(self, commands: Mapping[str, Sequence[str]]) -> None:
        self._commands = commands

    async def status(self, image: str) -> cri.Image:
        for pattern, command in reversed(list(self._commands.items())):
            if cri.image_matches(pattern, image):
                return cri.Image(entrypoint=command, local=True)
        advice = (
            f"the process runtime pulls no images, and no command is mapped to {quote(image)}: "
            f"set the container's command, or start kubette with --image '{image}=COMMAND'"
        )
        return cri.Image(local=True, needs_command=advice)

    async def pull(self, image: str, secrets: Sequence[Obj]) -> cri.Image:
        return await self.status(image)


class ProcessRuntime(cri.RuntimeService):
    def __init__(self, context: cri.RuntimeContext, settings: ProcessSettings) -> None:
        self.images = MappedImages(settings.images)
        self._sandboxes: dict[str, ProcessSandbox] = {}  # by pod UID
        self._children: dict[Child, None] = {}
        self._new_sandbox = functools.partial(ProcessSandbox, context, settings, self._sandboxes, self._children)
        self._last_address = secrets.randbelow(_ADDRESSES)  # clusters with one seed share the machine's loopback
        self._services = Services(context, self._sandboxes)

    def _new_address(self) -> str:
        """A loopback address for one pod to listen on. Only Linux has more than one without set-up."""
        self._last_address = (self._last_address + 1) % _ADDRESSES
        network, host = divmod(self._last_address, 250)
        return f"127.{128 + network // 256}.{network % 256}.{host + 2}" if sys.platform == "linux" else cri.LOOPBACK

    async def run_sandbox(self, config: cri.SandboxConfig) -> cri.PodSandbox:
        address = cri.LOOPBACK if config.pod["spec"].get("hostNetwork") else self._new_address()
        sandbox = self._sandboxes[uid_of(config.pod)] = self._new_sandbox(config, address)
        return sandbox

    async def set_ownership(self, path: Path, fs_group: int | None = None, *, read_only: bool = False) -> None:
        """Every container runs as kubette's own user."""

    async def mount_tmpfs(self, folder: Path, size: int) -> None:
        """It stays an ordinary folder."""

    async def remove_tree(self, folder: Path) -> None:
        if os.path.isdir(folder):
            await asyncio.to_thread(remove_tree, folder)

    def resolve(self, namespace: str, name: str, port: int) -> tuple[str, int] | None:
        return self._services.resolve((namespace, name), port)

    def close(self) -> None:
        self._services.close()
        for child in self._children:
            child.kill()
        for child in list(self._children):
            child.reap()
