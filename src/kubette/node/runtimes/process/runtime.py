"""The process runtime: a container is a command of this machine, and no image is pulled.

A pod must not harm the user's files or processes. Namespaces see to that where the machine allows them, and Landlock
where it does not. With neither, only the images that the user has named may run.
"""

from __future__ import annotations

import contextlib
import secrets
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

from kubette.api.errors import InputError, quote
from kubette.api.objects import Obj
from kubette.api.pods import PROCESS_POD_RANGE
from kubette.formats.files import FilePath
from kubette.node.network.loopback import Services
from kubette.node.runtimes import ProcessSettings, cri
from kubette.node.runtimes.launcher.helper import Helper, SetupError
from kubette.node.runtimes.launcher.ids import own_ids
from kubette.node.runtimes.launcher.service import HelperService
from kubette.node.runtimes.launcher.supervised import can_confine
from kubette.node.runtimes.process.linked import LinkedSandbox
from kubette.node.runtimes.process.mounted import MountedSandbox
from kubette.node.runtimes.process.sandbox import Machine

_HOSTS = 250  # of each 256 addresses, so that none ends in 0, 1 or 255
_ADDRESSES = (PROCESS_POD_RANGE.num_addresses // 256 - 1) * _HOSTS


class MappedImages:
    """Every image is this machine's files, with the command that `--image` maps to it."""

    def __init__(self, commands: Mapping[str, Sequence[str]], *, confined: bool) -> None:
        self._commands, self._confined = commands, confined

    async def status(self, image: str) -> cri.Image:
        if command := cri.mapped_command(self._commands, image):
            return cri.Image(entrypoint=command, local=True)
        mapping = f"start kubette with --image '{image}=COMMAND'"
        if not self._confined:
            raise cri.ContainerWaiting(
                "CreateContainerError",
                "this machine offers neither namespaces nor Landlock with seccomp, so a pod could harm your "
                f"files and processes: see `kubette doctor`, or, if you trust the pods of {quote(image)}, {mapping}",
            )
        problem = f"the process runtime pulls no images, and no command is mapped to {quote(image)}"
        return cri.Image(local=True, needs_command=f"{problem}: set the container's command, or {mapping}")

    async def pull(self, image: str, secrets: Sequence[Obj]) -> cri.Image:
        return await self.status(image)


def start_helper() -> Helper:
    """With namespaces if the machine allows them. Raises OSError."""
    if sys.platform == "linux":
        with contextlib.suppress(SetupError):
            return Helper("processes", own_ids())
    return Helper("none", own_ids())


def describe_confinement() -> str:
    try:
        with contextlib.closing(start_helper()) as helper:
            if helper.isolation != "none":
                return "confines pods with namespaces"
            if can_confine(helper):
                return "confines pods with Landlock, and cannot mount their volumes"
    except OSError as error:
        return f"cannot run here: {error}"
    return "runs only images named with --image, since it needs namespaces, or Landlock and seccomp, for others"


class ProcessRuntime(HelperService):
    def __init__(self, context: cri.RuntimeContext, settings: ProcessSettings) -> None:
        writable = [_writable_folder(each) for each in settings.writable]
        try:
            super().__init__(context, start_helper())
        except OSError as error:
            raise InputError(f"cannot start the process runtime: {error}") from None
        self._machine = Machine(context, self.helper, self.scratch, writable)
        self.images = MappedImages(settings.images, confined=self._machine.confines)
        self._sandbox_type = LinkedSandbox if self.helper.isolation == "none" else MountedSandbox
        self._last_address = secrets.randbelow(_ADDRESSES)  # clusters with one seed share the machine's loopback
        self._services = Services(context, self._machine.sandboxes)

    def _new_address(self) -> str:
        """A loopback address for one pod to listen on. Only Linux has more than one without set-up."""
        self._last_address = (self._last_address + 1) % _ADDRESSES
        network, host = divmod(self._last_address, _HOSTS)
        return str(PROCESS_POD_RANGE[network * 256 + host + 2]) if sys.platform == "linux" else cri.LOOPBACK

    async def run_sandbox(self, config: cri.SandboxConfig) -> cri.PodSandbox:
        sandbox = self._sandbox_type(self._machine, config, self._new_address())
        try:
            await sandbox.start()
        except BaseException:
            await sandbox.stop()
            raise
        return sandbox

    async def set_ownership(self, path: Path, fs_group: int | None = None, *, read_only: bool = False) -> None:
        """Every container runs as kubette's own user."""

    def resolve(self, namespace: str, name: str, port: int) -> tuple[str, int] | None:
        return self._services.resolve((namespace, name), port)

    def close(self) -> None:
        self._services.close()
        super().close()


def _writable_folder(given: FilePath) -> Path:
    folder = Path(given).resolve()
    if not folder.is_dir():
        raise InputError(f"cannot make {given} writable for pods: it is not a folder")
    if folder == folder.parent:
        raise InputError("cannot make / writable for pods: name the folders that they need")
    return folder
