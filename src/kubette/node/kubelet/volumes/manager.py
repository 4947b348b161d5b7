"""The folder behind each of a pod's volumes."""

from __future__ import annotations

import base64
import os
from collections.abc import Callable, Mapping
from pathlib import Path

import msgspec

from kubette.api import quantities, types
from kubette.api.client import Client
from kubette.api.errors import ApiError
from kubette.api.objects import EMPTY, Obj, dig, name_of, namespace_of, uid_of
from kubette.api.pods import node_name_of
from kubette.api.resources import SECRETS
from kubette.node.kubelet.environment import sub_path_of
from kubette.node.kubelet.folders import Folders, absolute, entry, inside
from kubette.node.kubelet.runtime import PodHost, containers_of, summed_limits
from kubette.node.kubelet.sources import mount_failure, used_volumes
from kubette.node.kubelet.volumes import projection
from kubette.node.kubelet.volumes.flex import DriverError, PluginDirectory
from kubette.node.runtimes.cri import ContainerWaiting, Mount, RuntimeService

RETRY_SECONDS = 10
_GROUP_MODE = 0o2770
_HOST_PATH_TYPES: dict[str, tuple[str, Callable[[Path], bool]]] = {
    "Directory": ("directory", Path.is_dir),
    "File": ("file", Path.is_file),
    "Socket": ("socket file", Path.is_socket),
    "CharDevice": ("character device", Path.is_char_device),
    "BlockDevice": ("block device", Path.is_block_device),
}


class PodVolumes:
    def __init__(
        self, host: PodHost, client: Client, service: RuntimeService, folders: Folders, plugins: PluginDirectory
    ) -> None:
        self._host, self._client, self._service, self._folders, self._plugins = host, client, service, folders, plugins
        self._folder = folders.pod(uid_of(host.pod)) / "volumes"
        self._paths: dict[str, Path] = {}
        self.empty_dirs: dict[str, Path] = {}  # those on disk, by name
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

    async def _set_up(self, volume: types.Volume) -> Path:
        name, own = volume["name"], entry(self._folder, volume["name"])
        source: Obj = volume
        label = name
        if any(kind in volume for kind in projection.KINDS):
            self._projections[name] = projection.Projection(own, volume, self._host, self._client, self._service)
            self._read_only.add(name)
            return own
        if claimed := await self._host.sources.claimed_volume(self._host.pod, volume):
            source, label = claimed["spec"], name_of(claimed)
        if any(dig(volume, kind, "readOnly") for kind in ("persistentVolumeClaim", "flexVolume")):
            self._read_only.add(name)
        if on_node := source.get("hostPath") or source.get("local"):
            path = await self._on_node(on_node)
            if "local" in source:
                await self._apply_fs_group(path, name)
            return path
        if not claimed and not volume.keys() & {"emptyDir", "flexVolume"}:
            kind = next((key for key in volume if key != "name"), "empty")
            raise LookupError(f"this node has no {kind} volumes")
        folder = self._folders.claim(label) if claimed and "flexVolume" not in source else own
        if not folder.exists():
            folder.mkdir(parents=True)
            folder.chmod(0o777)
            await self._service.set_ownership(folder)
        if dig(source, "emptyDir", "medium") == "Memory":
            await self._service.mount_tmpfs(folder, _tmpfs_size(source["emptyDir"], self._host.pod))
        elif "emptyDir" in source:
            self.empty_dirs[name] = folder
        if flex := source.get("flexVolume"):
            await self._plugins.call(flex["driver"], "mount", str(folder), await self._options(flex, label))
            self._driven.append((flex["driver"], folder))
        await self._apply_fs_group(folder, name, always="emptyDir" in source)
        return folder

    async def _apply_fs_group(self, folder: Path, volume: str, *, always: bool = False) -> None:
        context = self._host.pod["spec"].get("securityContext", {})
        if (group := context.get("fsGroup")) is None or volume in self._read_only:
            return
        if (
            not always
            and context.get("fsGroupChangePolicy") == "OnRootMismatch"
            and await self._has_group(folder, group)
        ):
            return
        await self._service.set_ownership(folder, group)

    async def _has_group(self, folder: Path, group: int) -> bool:
        """Only the runtime knows a container's group by its number on this machine, so it is asked to mark a file."""
        sample = self._folder / ".fs-group"
        self._folder.mkdir(parents=True, exist_ok=True)
        sample.touch()
        await self._service.set_ownership(sample, group)
        wanted, found = sample.stat(), folder.stat()
        sample.unlink()
        return found.st_gid == wanted.st_gid and found.st_mode & _GROUP_MODE == _GROUP_MODE

    async def _on_node(self, source: Obj) -> Path:
        node = self._folders.node(node_name_of(self._host.pod))
        wanted, kind = absolute(source["path"]), source.get("type", "")
        path = inside(node, wanted.lstrip("/"))
        (node / "var/log/pods").mkdir(parents=True, exist_ok=True)
        if not path.exists():
            if os.path.exists(wanted):
                self._host.record("Warning", "HostPathReplaced", f"hostPath {wanted} stands for the node's own {path}")
            if kind in ("", "DirectoryOrCreate", "FileOrCreate"):
                (path.parent if kind == "FileOrCreate" else path).mkdir(parents=True, exist_ok=True)
                path.touch()
                await self._service.set_ownership(path)
        what, is_one = _HOST_PATH_TYPES.get(kind.removesuffix("OrCreate"), ("path", Path.exists))
        if not is_one(path):
            raise OSError(f"hostPath type check failed: {wanted} is not a {what}: it would be at {path}")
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

    def mounts_of(self, container: types.Container, variables: Mapping[str, str]) -> list[Mount]:
        """Raises `ContainerWaiting` or LookupError."""
        if container.get("volumeDevices"):
            raise ContainerWaiting("CreateContainerConfigError", "this node has no block devices")
        mounts = []
        for mount in container.get("volumeMounts", ()):
            sub_path = sub_path_of(mount, variables)
            read_only = mount.get("readOnly", False) or mount["name"] in self._read_only
            name, target = mount["name"], absolute(mount["mountPath"])
            mounts.append(Mount(self._paths[name], target, read_only, sub_path, name, name in self._projections))
        return mounts

    async def unmount(self) -> None:
        while self._driven:
            driver, folder = self._driven.pop()
            try:
                await self._plugins.call(driver, "unmount", str(folder))
            except DriverError as error:
                self._host.record("Warning", "FailedUnMount", f"UnmountVolume.TearDown failed: {error}")


def _tmpfs_size(empty_dir: Obj, pod: types.Pod) -> int:
    """No more than the pod's memory limit, which it has if it names one or all its containers do. 0 is no limit."""
    limits = [quantities.value(empty_dir.get("sizeLimit") or "0")]
    if own := dig(pod, "spec", "resources", "limits", "memory"):
        limits.append(quantities.value(own))
    elif all(dig(each, "resources", "limits", "memory") for each, role in containers_of(pod) if role != "ephemeral"):
        limits.append(summed_limits(pod)["memory"])
    return min(filter(None, limits), default=0)
