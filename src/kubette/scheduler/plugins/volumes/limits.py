"""How many volumes of a CSI driver a node can have attached."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np

from kubette.api.objects import Obj, T, annotations_of, key_of, name_of
from kubette.api.resources import (
    CSI_NODES,
    PERSISTENT_VOLUME_CLAIMS,
    PERSISTENT_VOLUMES,
    STORAGE_CLASSES,
    VOLUME_ATTACHMENTS,
)
from kubette.api.types import CSINodeDriver, PersistentVolume, PersistentVolumeClaim, VolumeAttachment
from kubette.api.volumes import by_attached_volume, by_volume_name, storage_class_of, volume_name
from kubette.client.informer import Informer
from kubette.scheduler.framework import CycleState, Hint, Status
from kubette.scheduler.plugins.base import SKIP, Rejections, VectorPlugin
from kubette.scheduler.plugins.volumes.claims import OWN_CLAIM_CHANGED, USER_LEFT, claims_of
from kubette.scheduler.state.columns import Mask, Vector
from kubette.scheduler.state.node_info import NodeInfo
from kubette.scheduler.state.pod_info import Claim, PodInfo

TOO_MANY = Status.unschedulable("node(s) exceed max volume count")
MIGRATED_ANNOTATION = "storage.alpha.kubernetes.io/migrated-plugins"
# The in-tree volume sources that a CSI driver has taken over: the plugin, the driver, and the field naming the disk.
_MIGRATED = {
    "awsElasticBlockStore": ("kubernetes.io/aws-ebs", "ebs.csi.aws.com", "volumeID"),
    "gcePersistentDisk": ("kubernetes.io/gce-pd", "pd.csi.storage.gke.io", "pdName"),
    "azureDisk": ("kubernetes.io/azure-disk", "disk.csi.azure.com", "diskURI"),
    "cinder": ("kubernetes.io/cinder", "cinder.csi.openstack.org", "volumeID"),
    "portworxVolume": ("kubernetes.io/portworx-volume", "pxd.portworx.com", "volumeID"),
}
_DRIVER_OF_PLUGIN = {plugin: driver for plugin, driver, _ in _MIGRATED.values()}


class _Attachable(NamedTuple):
    driver: str
    handle: str | Claim  # a claim stands for the volume that it does not have yet
    plugin: str = ""  # if in-tree, it counts only on nodes that have migrated this plugin


def _from_source(spec: Obj) -> _Attachable | None:
    for kind, (plugin, driver, field) in _MIGRATED.items():
        if kind in spec:
            return _Attachable(driver, spec[kind].get(field, ""), plugin)
    return None


def _node_of(attachment: VolumeAttachment) -> list[str]:
    return [attachment["spec"]["nodeName"]]


class NodeVolumeLimits(VectorPlugin):
    def configure(self, args: Any) -> None:
        informers = self.parts.informers
        self._claims, self._volumes = informers[PERSISTENT_VOLUME_CLAIMS], informers[PERSISTENT_VOLUMES]
        self._classes, self._csi_nodes = informers[STORAGE_CLASSES], informers[CSI_NODES]
        self._attachments = informers[VOLUME_ATTACHMENTS].index(_node_of)
        claims_by_volume = self._claims.index(by_volume_name)
        attachments_by_volume = informers[VOLUME_ATTACHMENTS].index(by_attached_volume)

        # The room left on each node is a cached column, so whatever it depends on must outdate the right rows.
        def around_volume(volume: PersistentVolume) -> list[str]:
            users = [name for claim in claims_by_volume[name_of(volume)] for name in self._users(claim)]
            return users + [each["spec"]["nodeName"] for each in attachments_by_volume[name_of(volume)]]

        self._outdate_on(self._claims, self._users)
        self._outdate_on(self._volumes, around_volume)
        self._outdate_on(self._csi_nodes, lambda csi_node: [name_of(csi_node)])
        self._outdate_on(informers[VOLUME_ATTACHMENTS], _node_of)
        self._outdate_on(self._classes, lambda _: [name for _, name in self._csi_nodes.objects])

    def _outdate_on(self, informer: Informer[T], nodes_of: Callable[[T], Iterable[str]]) -> None:
        def outdate(old: T | None, new: T | None) -> None:
            cache = self.parts.cache
            for name in nodes_of(obj) if (obj := new or old) else ():
                if node := cache.nodes.get(name):
                    cache.touch(node)

        informer.subscribe(outdate)

    def _users(self, claim: PersistentVolumeClaim) -> list[str]:
        return [self.parts.cache.rows[row].name for row in self.parts.pod_counts.holders(key_of(claim)).values()]

    def hints(self) -> Iterable[Hint]:
        attachment_gone, node_added = Hint("volumeattachments", ("delete",)), Hint("nodes", ("add",))
        return [USER_LEFT, OWN_CLAIM_CHANGED, Hint("csinodes"), attachment_gone, node_added]

    def _attachables(self, pod: PodInfo) -> Iterator[_Attachable]:
        for inline in pod.obj["spec"].get("volumes", ()):
            if attachable := _from_source(inline):
                yield attachable
        for key in claims_of(pod):
            if (claim := self._claims.get(*key)) is None:
                continue
            if volume := self._volumes.get("", claim["spec"].get("volumeName", "")):
                csi = volume["spec"].get("csi")
                if (
                    attachable := _Attachable(csi["driver"], csi["volumeHandle"])
                    if csi
                    else _from_source(volume["spec"])
                ):
                    yield attachable
            elif storage_class := self._classes.get("", storage_class_of(claim)):
                name = storage_class["provisioner"]
                yield (
                    _Attachable(_DRIVER_OF_PLUGIN[name], key, name)
                    if name in _DRIVER_OF_PLUGIN
                    else _Attachable(name, key)
                )

    def _room(self, node: NodeInfo, wanted: Iterable[_Attachable] = ()) -> dict[str, int]:
        """For each driver with a limit, what would be left after attaching these volumes too."""
        csi_node = self._csi_nodes.get("", node.name)
        drivers: Iterable[CSINodeDriver] = csi_node["spec"].get("drivers") or () if csi_node else ()
        room = {
            each["name"]: each["allocatable"]["count"] for each in drivers if "count" in each.get("allocatable", ())
        }
        if not csi_node or not room:
            return room
        migrated = ["", *annotations_of(csi_node).get(MIGRATED_ANNOTATION, "").split(",")]
        volumes = [*wanted, *(each for pod in node.pods for each in self._attachables(pod))]
        for attachment in self._attachments[node.name]:
            volume = self._volumes.get("", volume_name(attachment))
            if volume and "csi" in volume["spec"]:
                volumes.append(_Attachable(attachment["spec"]["attacher"], volume["spec"]["csi"]["volumeHandle"]))
        for driver, _ in {(each.driver, each.handle) for each in volumes if each.plugin in migrated}:
            if driver in room:
                room[driver] -= 1
        return room

    def pre_filter(self, state: CycleState, pod: PodInfo) -> Status | None:
        if not self._csi_nodes.objects or not (wanted := tuple(self._attachables(pod))):
            return SKIP
        state[self] = wanted
        return None

    def filter(self, state: CycleState, pod: PodInfo, node: NodeInfo) -> Status | None:
        """A volume that the node has already needs no room, even on a node that is over its limit."""
        after = self._room(node, state[self])
        if min(after.values(), default=0) >= 0:
            return None
        before = self._room(node)
        return TOO_MANY if any(left < min(0, before[driver]) for driver, left in after.items()) else None

    def rejections(self, state: CycleState, pod: PodInfo, among: Mask) -> Rejections:
        suspects = self.columns.nothing()
        for driver, count in Counter(each.driver for each in state[self]).items():
            suspects |= self._room_for(driver) < count
        return super().rejections(state, pod, among & suspects)

    def _room_for(self, driver: str) -> Vector:
        return self.columns.of_usage((self, driver), lambda node: self._room(node).get(driver, np.inf))
