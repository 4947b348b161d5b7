"""The images of the container runtime: those of the store, and those that `--image` maps to this machine's programs."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from pathlib import Path

from kubette.api.objects import Obj
from kubette.node.images import manifests
from kubette.node.images.service import Images
from kubette.node.runtimes import ContainerSettings, cri
from kubette.node.runtimes.launcher.container import HOME
from kubette.node.runtimes.launcher.helper import Helper

DEFAULT_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
_MACHINE_VARIABLES = ("PATH", "PYTHONPATH", "VIRTUAL_ENV")


class ContainerImages:
    def __init__(self, settings: ContainerSettings, helper: Helper) -> None:
        self._commands: Mapping[str, Sequence[str]] = settings.images
        self._store, self._helper = Images(mirrors=settings.registry_mirrors), helper
        self._records: dict[str, manifests.Image] = {}  # by the id that the kubelet was given
        self._layers: dict[str, list[Path]] = {}
        self._working_copy = os.getcwd() if settings.images else ""

    async def status(self, image: str) -> cri.Image | None:
        if command := cri.mapped_command(self._commands, image):
            env = {name: os.environ[name] for name in _MACHINE_VARIABLES if name in os.environ} | {"HOME": HOME}
            return cri.Image(entrypoint=command, env=env, working_dir=self._working_copy, local=True)
        record = await self._store.find(image)
        return self._described(record) if record else None

    async def pull(self, image: str, secrets: Sequence[Obj]) -> cri.Image:
        described = self._described(await self._store.pull(image, secrets))
        await self.layers(described)  # so that a bad layer fails the pull, as on containerd
        return described

    def _described(self, record: manifests.Image) -> cri.Image:
        self._records[record.image_id] = record
        config = record.config
        return cri.Image(
            id=record.image_id,
            name=record.name,
            size=record.size,
            entrypoint=config.entrypoint,
            cmd=config.cmd,
            env={"PATH": DEFAULT_PATH}
            | {name: value for name, _, value in (each.partition("=") for each in config.env)},
            user=config.user,
            working_dir=config.working_dir,
            stop_signal=config.stop_signal,
        )

    async def layers(self, image: cri.Image) -> list[Path]:
        """Unpacks them if need be. Raises OSError or `InputError`."""
        if image.id not in self._layers:
            self._layers[image.id] = await self._store.unpack(self._records[image.id], self._helper)
        return self._layers[image.id]

    def volumes(self, image: cri.Image) -> Sequence[str]:
        return self._records[image.id].config.volumes

    async def close(self) -> None:
        await self._store.close()
