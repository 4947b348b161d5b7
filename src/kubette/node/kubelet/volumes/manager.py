"""The folder behind each of a pod's volumes."""

from __future__ import annotations

import base64
import os
from collections.abc import Mapping
from pathlib import Path

import msgspec

from kubette.api.client import Client
from kubette.api.errors import ApiError
from kubette.api.objects import EMPTY, Obj, dig, name_of, namespace_of, uid_of
from kubette.api.pods import node_name_of
from kubette.api.resources import SECRETS
from kubette.node.kubelet.environment import expand
from kubette.node.kubelet.folders import Folders, absolute, entry, inside
from kubette.node.kubelet.runtime import PodHost
from kubette.node.kubelet.sources import mount_failure, used_volumes
from kubette.node.kubelet.volumes import projection
from kubette.node.kubelet.volumes.flex import DriverError, PluginDirectory
from kubette.node.runtimes.cri import ContainerWaiting, Mount, RuntimeService

RETRY_SECONDS = 10


class PodVolumes:
    def __init__(
        self, host: PodHost, client: Client, service: RuntimeService, folders: Folders, plugins: PluginDirectory
    ) -> None:
        self._host, self._client, self._service, self._folders, self._plugins = host, client, service, folders, plugins
        self._folder = folders.pod(uid_of(host.pod)) / "volumes"
        self._paths: dict[str, Path] = {}
        self._read_only: set[str] = set()
        self._projections: dict[str, projection.Projection] = {}
        self._driven: list[tuple[str, Path]] = []

    async def refresh(self, now: float) -> None:
        """Raises `ContainerWaiting` for the first volume that failed, once it has tried all."""
        failures = []
        for volume in used_volumes(self._host.pod):
            name = volume["name"]
            try:
                if name not in self._paths:
                    self._paths[name] = await self._set_up(volume)
                if projected := self._projections.get(name):
                    await projected.refresh(now)
            except LookupError as error:
                failures.append(mount_failure(volume, error))
            except (OSError, ApiError, DriverError) as error:
                self._host.wake_at(now + RETRY_SECONDS)  # no object's change would tell us that it is mended
                failures.append(mount_failure(volume, error))
        self._host.sources.follow()
        if failures:
            raise failures[0]

    async def _set_up(self, volume: Obj) -> Path:
        name, own = volume["name"], entry(self._folder, volume["name"])
        source, label = volume, name
        if any(kind in volume for kind in projection.KINDS):
            self._projections[name] = projection.Projection(own, volume, self._host, self._client)
            self._read_only.add(name)
            return own
        if claimed := await self._host.sources.claimed_volume(self._host.pod, volume):
            source, label = claimed["spec"], name_of(claimed)
        if any(dig(volume, kind, "readOnly") for kind in ("persistentVolumeClaim", "flexVolume")):
            self._read_only.add(name)
        if on_node := source.get("hostPath") or source.get("local"):
            return self._on_node(on_node)
        if not claimed and not volume.keys() & {"emptyDir", "flexVolume"}:
            kind = next((key for key in volume if key != "name"), "empty")
            raise LookupError(f"this node has no {kind} volumes")
        folder = self._folders.claim(label) if claimed and "flexVolume" not in source else own
        folder.mkdir(parents=True, exist_ok=True)
        if flex := source.get("flexVolume"):
            await self._plugins.call(flex["driver"], "mount", str(folder), await self._options(flex, label))
            self._driven.append((flex["driver"], folder))
        return folder

    def _on_node(self, source: Obj) -> Path:
        node = self._folders.node(node_name_of(self._host.pod))
        wanted, kind = absolute(source["path"]), source.get("type", "")
        path = inside(node, wanted.lstrip("/"))
        (node / "var/log/pods").mkdir(parents=True, exist_ok=True)
        if not path.exists():
            if os.path.exists(wanted):
                self._host.record("Warning", "HostPathReplaced", f"hostPath {wanted} stands for the node's own {path}")
            if kind not in ("", "DirectoryOrCreate", "FileOrCreate"):
                raise OSError(f"hostPath type check failed: {wanted} is not a {kind.lower()}: it would be at {path}")
            (path.parent if kind == "FileOrCreate" else path).mkdir(parents=True, exist_ok=True)
            path.touch()
        return path

    async def _options(self, flex: Obj, volume_name: str) -> str:
        pod = self._host.pod
        secret = await self._host.sources.data(SECRETS, name) if (name := dig(flex, "secretRef", "name")) else {}
        standard = {
            "fsType": flex.get("fsType", ""),
            "readwrite": "ro" if flex.get("readOnly") else "rw",
            "pvOrVolumeName": volume_name,
            "pod.name": name_of(pod),
            "pod.namespace": namespace_of(pod),
            "pod.uid": uid_of(pod),
            "serviceAccount.name": pod["spec"].get("serviceAccountName", ""),
            **{f"secret/{key}": base64.b64encode(value).decode() for key, value in secret.items()},
        }
        options = {**flex.get("options", EMPTY), **{f"kubernetes.io/{key}": value for key, value in standard.items()}}
        return msgspec.json.encode(options).decode()

    def mounts_of(self, container: Obj, variables: Mapping[str, str]) -> list[Mount]:
        """Raises `ContainerWaiting`."""
        if container.get("volumeDevices"):
            raise ContainerWaiting("CreateContainerConfigError", "this node has no block devices")
        mounts = []
        for mount in container.get("volumeMounts", ()):
            sub_path = mount.get("subPath") or expand(mount.get("subPathExpr", ""), variables)
            read_only = mount.get("readOnly", False) or mount["name"] in self._read_only
            mounts.append(Mount(self._paths[mount["name"]], absolute(mount["mountPath"]), read_only, sub_path))
        return mounts

    async def unmount(self) -> None:
        while self._driven:
            driver, folder = self._driven.pop()
            try:
                await self._plugins.call(driver, "unmount", str(folder))
            except DriverError as error:
                self._host.record("Warning", "FailedUnMount", f"UnmountVolume.TearDown failed: {error}")
