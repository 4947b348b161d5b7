"""The objects that a pod needs: ConfigMaps, Secrets, PVCs, VolumeAttachments and ResourceClaims.

They are read live, so a lagging cache never makes a pod wait. Their kind is watched only once some pod waits for one.
"""

from __future__ import annotations

import base64
from collections.abc import Callable, Iterator
from typing import Any

from kubette.api import types
from kubette.api.client import Client
from kubette.api.errors import quote
from kubette.api.objects import EMPTY, Key, Obj, dig, is_terminating, key_of, name_of, namespace_of, uid_of
from kubette.api.references import pvc_name
from kubette.api.resource import Resource
from kubette.api.resource_claims import ClaimUnavailable, claim_keys, claims_of, is_reserved_for
from kubette.api.resources import (
    CONFIG_MAPS,
    CSI_DRIVERS,
    PERSISTENT_VOLUME_CLAIMS,
    PERSISTENT_VOLUMES,
    RESOURCE_CLAIMS,
    SECRETS,
    VOLUME_ATTACHMENTS,
)
from kubette.api.types import Pod
from kubette.api.volumes import attachment_name
from kubette.client.informer import Informers
from kubette.node.kubelet.runtime import containers_of
from kubette.node.runtimes.cri import ContainerWaiting

ROOT_CA = "kube-root-ca.crt"
UNATTACHED = "Unattached"  # no reason of upstream's: an attachment that is on its way is no failure yet
Wake = Callable[[], None]
Target = tuple[Resource[Any], Key]


class ObjectWatcher:
    """Wakes the pods that wait for an object to change."""

    def __init__(self, client: Client, informers: Informers) -> None:
        self.client = client
        self.waiting: dict[Target, dict[Wake, None]] = {}
        self._informers = informers
        self._watched: set[Resource[Any]] = set()

    def watch(self, resource: Resource[Any]) -> None:
        def changed(old: Obj | None, new: Obj | None) -> None:
            for wake in list(self.waiting.get((resource, key_of(new or old or EMPTY)), ())):
                wake()

        if resource not in self._watched:
            self._watched.add(resource)
            self._informers[resource].subscribe(changed)


class Sources:
    """One pod's reads. If it then has to wait, or chooses to `follow`, a change to any of them wakes it."""

    __slots__ = ("_namespace", "_read", "_wake", "_watcher")

    def __init__(self, watcher: ObjectWatcher, namespace: str, wake: Wake) -> None:
        self._watcher, self._namespace, self._wake = watcher, namespace, wake
        self._read: dict[Target, None] = {}

    async def find(self, resource: Resource[Any], name: str) -> Obj | None:
        key = (self._namespace if resource.namespaced else "", name)
        # Before the read, so that a change just after it is not missed.
        self._watcher.waiting.setdefault((resource, key), {})[self._wake] = None
        self._read[resource, key] = None
        found: Obj | None = await self._watcher.client.find(resource, *key)
        return found

    def follow(self) -> None:
        for resource, _ in self._read:
            self._watcher.watch(resource)

    def forget(self) -> None:
        for target in self._read:
            waiting = self._watcher.waiting[target]
            del waiting[self._wake]
            if not waiting:
                del self._watcher.waiting[target]
        self._read.clear()

    async def data(
        self, resource: Resource[Any], name: str, *, optional: bool = False, for_files: bool = False
    ) -> dict[str, bytes]:
        """What a ConfigMap or Secret holds. A ConfigMap's binaryData is only for files. Raises LookupError."""
        if (obj := await self.find(resource, name)) is None:
            if optional:
                return {}
            raise LookupError(f"{resource.kind.lower()} {quote(name)} not found")
        binary = obj.get("binaryData") if for_files else EMPTY
        text, encoded = (EMPTY, obj.get("data")) if resource is SECRETS else (obj.get("data"), binary)
        return {key: value.encode() for key, value in (text or EMPTY).items()} | {
            key: base64.b64decode(value or "") for key, value in (encoded or EMPTY).items()
        }

    async def files(self, resource: Resource[Any], source: Obj) -> dict[str, tuple[bytes, int | None]]:
        """The content and mode of each path that a ConfigMap or Secret projects. Raises LookupError."""
        optional = source.get("optional", False)
        name = source.get("secretName") or source.get("name", "")
        data = await self.data(resource, name, optional=optional, for_files=True)
        files = {}
        for item in source.get("items") or [{"key": key, "path": key} for key in data]:
            if item["key"] in data:
                files[item["path"]] = data[item["key"]], item.get("mode")
            elif not optional:
                whose = "secret" if resource is SECRETS else "config"
                prefix = "" if resource is SECRETS else "configmap "
                raise LookupError(f"{prefix}references non-existent {whose} key: {item['key']}")
        return files

    async def value(self, value_from: Obj) -> bytes | None:
        """Of an environment variable that names a key. None if it is optional and absent. Raises LookupError."""
        resource, selector = referenced(value_from, "configMapKeyRef", "secretKeyRef") or (CONFIG_MAPS, EMPTY)
        name, optional = selector.get("name", ""), selector.get("optional", False)
        value = (await self.data(resource, name, optional=optional)).get(selector["key"])
        if value is None and not optional:
            raise LookupError(f"couldn't find key {selector['key']} in {resource.kind} {self._namespace}/{name}")
        return value

    async def claimed_volume(self, pod: Pod, volume: types.Volume) -> Obj | None:
        """The PersistentVolume behind a volume that is a claim. Raises LookupError."""
        if not (name := pvc_name(pod, volume)):
            return None
        problem = f"error processing PVC {namespace_of(pod)}/{name}"
        if (claim := await self.find(PERSISTENT_VOLUME_CLAIMS, name)) is None:
            missing = f"persistentvolumeclaims {quote(name)} not found"
            raise LookupError(f"{problem}: failed to fetch PVC from API server: {missing}")
        if is_terminating(claim) and not pod.get("status", EMPTY).get("startTime"):
            raise LookupError(f"{problem}: PVC is being deleted")
        if dig(claim, "status", "phase") != "Bound" or not (bound := claim["spec"].get("volumeName")):
            raise LookupError(f"{problem}: PVC is not bound")
        if (found := await self.find(PERSISTENT_VOLUMES, bound)) is None:
            raise LookupError(f"{problem}: failed to fetch PV {bound} from API server")
        return found


def referenced(obj: Obj, config_map_field: str, secret_field: str) -> tuple[Resource[Any], Obj] | None:
    if config_map_field in obj:
        return CONFIG_MAPS, obj[config_map_field]
    return (SECRETS, obj[secret_field]) if secret_field in obj else None


def projections_of(volume: types.Volume) -> list[Obj]:
    """A volume's sources. One that is not projected is its own only source."""
    return list(volume["projected"].get("sources") or ()) if "projected" in volume else [volume]


def used_volumes(pod: Pod) -> Iterator[types.Volume]:
    """A volume that no container mounts is not set up."""
    used = {
        mount["name"]
        for container, _ in containers_of(pod)
        for mount in (*container.get("volumeMounts", ()), *container.get("volumeDevices", ()))
    }
    return (volume for volume in pod["spec"].get("volumes", ()) if volume["name"] in used)


def mount_failure(volume: types.Volume, why: object) -> ContainerWaiting:
    return ContainerWaiting("FailedMount", f"MountVolume.SetUp failed for volume {quote(volume['name'])} : {why}")


async def check_volumes(pod: Pod, sources: Sources) -> None:
    """Raises `ContainerWaiting` while a volume cannot be had."""
    unattached = []
    for volume in used_volumes(pod):
        try:
            for source in projections_of(volume):
                # Only a controller publishes the root certificate, and pods must run with controllers switched off.
                if (found := referenced(source, "configMap", "secret")) and found[1].get("name") != ROOT_CA:
                    await sources.files(*found)
        except LookupError as error:
            raise mount_failure(volume, error) from None
        try:
            claimed = await sources.claimed_volume(pod, volume)
        except LookupError as error:
            raise ContainerWaiting("FailedMount", f"{_unmounted([volume['name']], [])}: {error}") from None
        if claimed and "csi" in claimed["spec"] and not await _is_attached(claimed["spec"]["csi"], pod, sources):
            unattached.append(volume["name"])
    if unattached:
        raise ContainerWaiting(UNATTACHED, f"{_unmounted([], unattached)}: timed out waiting for the condition")


async def check_resource_claims(pod: Pod, sources: Sources) -> None:
    """Raises `ContainerWaiting` until each of the pod's ResourceClaims is reserved for it."""
    found: dict[str, Any] = {name: await sources.find(RESOURCE_CLAIMS, name) for _, name in claim_keys(pod)}
    try:
        for claim in claims_of(pod, lambda _, name: found[name]):
            if not is_reserved_for(claim, pod):
                user, used = f"{name_of(pod)} ({uid_of(pod)})", f"{name_of(claim)} ({uid_of(claim)})"
                raise ClaimUnavailable(f"pod {user} is not allowed to use ResourceClaim {used}")
    except ClaimUnavailable as error:
        raise ContainerWaiting(
            "FailedPrepareDynamicResources", f"Failed to prepare dynamic resources: {error}"
        ) from None


def _unmounted(unprocessed: list[str], unattached: list[str]) -> str:
    return (
        f"Unable to attach or mount volumes: unmounted volumes=[{' '.join(unprocessed + unattached)}], "
        f"unattached volumes=[{' '.join(unattached)}], failed to process volumes=[{' '.join(unprocessed)}]"
    )


async def _is_attached(csi: Obj, pod: Pod, sources: Sources) -> bool:
    if dig(await sources.find(CSI_DRIVERS, csi["driver"]), "spec", "attachRequired") is False:
        return True
    name = attachment_name(csi["volumeHandle"], csi["driver"], pod["spec"]["nodeName"])
    return bool(dig(await sources.find(VOLUME_ATTACHMENTS, name), "status", "attached"))
