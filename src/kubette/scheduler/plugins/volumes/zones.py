"""Keeps a pod in the zones and regions that its volumes are labelled with."""

from __future__ import annotations

from collections.abc import Hashable, Iterable
from typing import Any

from kubette.api.objects import labels_of
from kubette.api.resources import PERSISTENT_VOLUME_CLAIMS, PERSISTENT_VOLUMES, STORAGE_CLASSES
from kubette.api.types import PersistentVolume
from kubette.api.volumes import storage_class_of, waits_for_consumer
from kubette.scheduler.framework import CycleState, Hint, Status
from kubette.scheduler.plugins.base import NODE_CHANGED, SKIP, Rejections, VectorPlugin
from kubette.scheduler.plugins.volumes import claims
from kubette.scheduler.state.columns import Mask
from kubette.scheduler.state.node_info import NodeInfo
from kubette.scheduler.state.pod_info import PodInfo

ELSEWHERE = Status.unresolvable("node(s) had no available volume zone")
# Each label, and the one that stands in for it on a node that lacks it.
_LABELS = {
    f"{prefix}.kubernetes.io/{level}": f"topology.kubernetes.io/{level}"
    for prefix in ("failure-domain.beta", "topology")
    for level in ("zone", "region")
}
_Topology = tuple[tuple[str, tuple[str, ...]], ...]


class VolumeZone(VectorPlugin):
    sees_pods = False

    def configure(self, args: Any) -> None:
        informers = self.parts.informers
        self._claims, self._volumes = informers[PERSISTENT_VOLUME_CLAIMS], informers[PERSISTENT_VOLUMES]
        self._classes = informers[STORAGE_CLASSES]

    def hints(self) -> Iterable[Hint]:
        return [NODE_CHANGED, claims.OWN_CLAIM_CHANGED, claims.VOLUME_CHANGED, claims.CLASS_CHANGED]

    def pre_filter(self, state: CycleState, pod: PodInfo) -> Status | None:
        if not pod.marks:
            return SKIP
        topology: list[tuple[str, tuple[str, ...]]] = []
        for name in claims.named_claims(pod):
            volume = self._volume_of(pod.namespace, name)
            if isinstance(volume, Status):
                return volume
            for key, text in labels_of(volume).items() if volume else ():
                if key in _LABELS and all(values := tuple(value.strip() for value in text.split("__"))):
                    topology.append((key, values))
        state[self] = tuple(topology)
        return None if topology else SKIP

    def _volume_of(self, namespace: str, name: str) -> PersistentVolume | Status | None:
        """None for a claim that waits for its pod."""
        if (claim := self._claims.get(namespace, name)) is None:
            return claims.missing("persistentvolumeclaim", name)
        if volume_name := claim["spec"].get("volumeName"):
            return self._volumes.get("", volume_name) or claims.missing("persistentvolume", volume_name)
        if not (class_name := storage_class_of(claim)):
            return Status.unresolvable("PersistentVolumeClaim had no pv name and storageClass name")
        if (storage_class := self._classes.get("", class_name)) is None:
            return claims.missing("storageclass.storage.k8s.io", class_name)
        return None if waits_for_consumer(storage_class) else Status.unresolvable("PersistentVolume had no name")

    def signature(self, state: CycleState, pod: PodInfo) -> Hashable:
        return tuple(state[self])

    def filter(self, state: CycleState, pod: PodInfo, node: NodeInfo) -> Status | None:
        return ELSEWHERE if _is_outside(state[self], node) else None

    def rejections(self, state: CycleState, pod: PodInfo, among: Mask) -> Rejections:
        topology = state[self]
        return [(self.columns.of_nodes((self, topology), lambda node: _is_outside(topology, node), bool), ELSEWHERE)]


def _is_outside(topology: _Topology, node: NodeInfo) -> bool:
    """A node with none of the labels is taken to be in a cluster of one zone."""
    labels = node.labels
    return any(key in labels for key in _LABELS) and any(
        labels.get(key, labels.get(_LABELS[key])) not in values for key, values in topology
    )
