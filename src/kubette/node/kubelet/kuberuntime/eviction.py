"""Evicts a pod that has written more than its own limits allow: an emptyDir's sizeLimit, or ephemeral-storage."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from kubette.api import quantities
from kubette.api.errors import quote
from kubette.api.objects import dig
from kubette.api.types import Pod
from kubette.node.kubelet.runtime import PodHost, containers_of, summed_limits
from kubette.node.runtimes.cri import RuntimeService

CRITICAL_PRIORITY = 2_000_000_000
_STORAGE = "ephemeral-storage"


class StorageLimit(NamedTuple):
    size: int  # bytes
    folders: Sequence[Path]
    message: str


def storage_limits(
    pod: Pod, empty_dirs: Mapping[str, Path], written: Mapping[str, Sequence[Path]]
) -> list[StorageLimit]:
    """In a kubelet's order and words. `written` has each container's logs and files."""
    if pod["spec"].get("priority", 0) >= CRITICAL_PRIORITY:
        return []
    limits = []
    for volume in pod["spec"].get("volumes", ()):
        if (name := volume["name"]) in empty_dirs and (size := dig(volume, "emptyDir", "sizeLimit")):
            message = f"Usage of EmptyDir volume {quote(name)} exceeds the limit {quote(size)}. "
            limits.append(StorageLimit(quantities.value(size), [empty_dirs[name]], message))
    sizes = {
        each["name"]: size for each, _ in containers_of(pod) if (size := dig(each, "resources", "limits", _STORAGE))
    }
    if total := summed_limits(pod).get(_STORAGE):
        size = quantities.render(total * quantities.NANO, quantities.parse(next(iter(sizes.values()))).format)
        everything = [*empty_dirs.values(), *(folder for folders in written.values() for folder in folders)]
        message = f"Pod ephemeral local storage usage exceeds the total limit of containers {size}. "
        limits.append(StorageLimit(total, everything, message))
    for name, size in sizes.items():
        if name in written:
            message = f"Container {name} exceeded its local ephemeral storage limit {quote(size)}. "
            limits.append(StorageLimit(quantities.value(size), written[name], message))
    return [limit for limit in limits if limit.size]


async def enforce(service: RuntimeService, limits: Sequence[tuple[PodHost, StorageLimit]]) -> None:
    """Raises OSError."""
    folders = list(dict.fromkeys(folder for _, limit in limits for folder in limit.folders))
    used = dict(zip(folders, await service.disk_usage(folders) if folders else (), strict=True))
    for host, limit in limits:
        if sum(used[folder] for folder in limit.folders) > limit.size:
            host.evict(limit.message)
