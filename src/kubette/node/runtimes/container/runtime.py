"""The container runtime's service: one helper process, the image store, and a sandbox for each pod."""

from __future__ import annotations

import asyncio
import os
import secrets
from pathlib import Path

from kubette.api.pods import node_name_of
from kubette.node.network.pod_network import PodNetwork
from kubette.node.runtimes import ContainerSettings, cri
from kubette.node.runtimes.container.doctor import start_helper
from kubette.node.runtimes.container.images import ContainerImages
from kubette.node.runtimes.container.sandbox import ContainerSandbox
from kubette.node.runtimes.launcher.networks import NetworkNamespace
from kubette.node.runtimes.launcher.service import HelperService


class ContainerRuntime(HelperService):
    pod_network = True
    cluster_dns, node_dns = PodNetwork.cluster_dns, PodNetwork.node_dns
    images: ContainerImages

    def __init__(self, context: cri.RuntimeContext, settings: ContainerSettings) -> None:
        super().__init__(context, start_helper(context.root / "containers" / f"trial-{secrets.token_hex(4)}"))
        self.images = ContainerImages(settings, self.helper)
        self.network = PodNetwork(context, settings, self.new_namespace)
        context.scope.spawn_outside(self._hold_images(), "holding images")

    async def _hold_images(self) -> None:
        try:
            await asyncio.Event().wait()
        finally:
            await self.images.close()

    async def new_namespace(self) -> NetworkNamespace:
        return await NetworkNamespace.create(self.helper)

    async def run_sandbox(self, config: cri.SandboxConfig) -> cri.PodSandbox:
        if config.pod["spec"].get("hostNetwork"):
            shared = await self.network.node_namespace(node_name_of(config.pod), config.host_ip)
            namespace = NetworkNamespace(self.helper, os.dup(shared.fd))
        else:
            namespace = await self.new_namespace()
        sandbox = ContainerSandbox(self.helper, self.images, config, self.scratch, self.network, namespace)
        try:
            await sandbox.start()
        except BaseException:
            await sandbox.stop()
            raise
        return sandbox

    async def set_ownership(self, path: Path, fs_group: int | None = None, *, read_only: bool = False) -> None:
        if fs_group is not None or self.helper.ids.owner:
            await self.helper.call("set_ownership", path=str(path), group=fs_group, read_only=read_only)

    def resolve(self, namespace: str, name: str, port: int) -> tuple[str, int] | None:
        return self.network.resolve(namespace, name, port)

    def close(self) -> None:
        self.network.close()
        super().close()
