"""Process pods in namespaces. A container sees the machine's files read-only, with its volumes mounted over them."""

from __future__ import annotations

import contextlib
import os
from pathlib import Path

from kubette.node.runtimes import cri
from kubette.node.runtimes.helper import specs
from kubette.node.runtimes.launcher.container import DEFAULT_CAPABILITIES, HOME, LaunchedContainer, pids_of, volumes_of
from kubette.node.runtimes.process.sandbox import ProcessSandbox

# They matter only if kubette runs as root. With MKNOD, a pod could then write to the machine's disks.
_PRIVILEGES = specs.Privileges(
    user="",
    group="",
    groups=[],
    image_groups=False,
    capabilities=[name for name in DEFAULT_CAPABILITIES if name != "MKNOD"],
    no_new_privileges=True,
    seccomp=False,
)


class MountedSandbox(ProcessSandbox):
    _started = 0

    @property
    def _folder(self) -> Path:
        return self._machine.scratch / self._config.folder.name

    @property
    def _shm(self) -> Path:
        return self._machine.scratch / "shm" / self._config.folder.name

    async def start(self) -> None:
        pids = pids_of(self._config.pod)
        await self._machine.helper.call("run_process_sandbox", name=self._uid, pids=pids, shm=str(self._shm))
        await super().start()

    async def stop(self) -> None:
        await super().stop()
        with contextlib.suppress(OSError):  # the next start sweeps what is left
            await self._machine.helper.call("stop_sandbox", name=self._uid)
            for folder in (self._folder, self._shm):
                await self._machine.helper.remove_tree(folder)

    def _prefix(self, container: str) -> str:
        return ""

    async def _launch(self, config: cri.ContainerConfig) -> LaunchedContainer:
        self._started += 1
        folder = self._folder / str(self._started)
        # A volume hides a writable folder below it, or a pod that empties the volume would empty the folder too.
        targets = [os.path.realpath(mount.target) for mount in config.mounts]
        writable = [each for each in self._machine.writable if not any(map(each.is_relative_to, targets))]
        root = specs.Root(
            folder=str(folder),
            layers=[],
            volumes=volumes_of(config.name, [*(cri.Mount(each, str(each)) for each in writable), *config.mounts]),
            kept_writable=[HOME],
            read_only=False,
            privileged=False,
        )
        container = LaunchedContainer(self._machine.helper, config, folder, config.working_dir or "/")
        await container.start(self._uid, root, _PRIVILEGES, memory_limit=0)
        return container
