"""Volumes that cannot be shared: in-line disks within a node, and ReadWriteOncePod claims anywhere."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

from kubette.api.resources import PERSISTENT_VOLUME_CLAIMS
from kubette.scheduler.framework import CycleState, Hint, Status
from kubette.scheduler.plugins.base import SKIP, Rejections, VectorPlugin
from kubette.scheduler.plugins.volumes.claims import OWN_CLAIM_CHANGED, USER_LEFT, missing, named_claims
from kubette.scheduler.state.columns import Mask
from kubette.scheduler.state.node_info import NodeInfo
from kubette.scheduler.state.pod_info import Claim, Disk, PodInfo

DISK_TAKEN = Status.unschedulable("node(s) had no available disk")
CLAIM_TAKEN = Status.unschedulable(
    "node(s) unavailable due to PersistentVolumeClaim with ReadWriteOncePod access mode already in-use by another pod"
)


@dataclass(slots=True)
class _Needs:
    disks: list[Disk]  # the marks of other pods that would be in the way
    claims: list[Claim]
    claim_users: int

    def copy(self) -> _Needs:
        return replace(self)


class VolumeRestrictions(VectorPlugin):
    def configure(self, args: Any) -> None:
        self._claims = self.parts.informers[PERSISTENT_VOLUME_CLAIMS]

    def hints(self) -> Iterable[Hint]:
        return [USER_LEFT, OWN_CLAIM_CHANGED, Hint("nodes", ("add",))]

    def pre_filter(self, state: CycleState, pod: PodInfo) -> Status | None:
        if not pod.marks:
            return SKIP
        exclusive = []
        for name in dict.fromkeys(named_claims(pod)):
            if (claim := self._claims.get(pod.namespace, name)) is None:
                return missing("persistentvolumeclaim", name)
            if "ReadWriteOncePod" in claim["spec"].get("accessModes", ()):
                exclusive.append(Claim(pod.namespace, name))
        disks = [
            mark._replace(writable=writable)
            for mark in pod.marks
            if isinstance(mark, Disk)
            for writable in ((True, False) if mark.writable else (True,))
        ]
        users = sum(len(self.parts.pod_counts.holders(claim)) for claim in exclusive)
        if not disks and not users:
            return SKIP
        state[self] = _Needs(disks, exclusive, users)
        return None

    def add_pod(self, state: CycleState, pod: PodInfo, other: PodInfo, node: NodeInfo) -> None:
        if needs := state.get(self):
            needs.claim_users += sum(claim in other.marks for claim in needs.claims)

    def remove_pod(self, state: CycleState, pod: PodInfo, other: PodInfo, node: NodeInfo) -> None:
        if needs := state.get(self):
            needs.claim_users -= sum(claim in other.marks for claim in needs.claims)

    def filter(self, state: CycleState, pod: PodInfo, node: NodeInfo) -> Status | None:
        needs: _Needs = state[self]
        for other in node.pods if needs.disks else ():
            if any(disk in other.marks and _same_cluster(disk, pod, other) for disk in needs.disks):
                return DISK_TAKEN
        return CLAIM_TAKEN if needs.claim_users else None

    def rejections(self, state: CycleState, pod: PodInfo, among: Mask) -> Rejections:
        needs: _Needs = state[self]
        suspects = self.columns.nothing()
        for disk in needs.disks:
            suspects |= self.parts.pod_counts.holding(disk) > 0
        yield from super().rejections(state, pod, among & suspects)
        if needs.claim_users:
            yield among, CLAIM_TAKEN


def _same_cluster(disk: Disk, pod: PodInfo, other: PodInfo) -> bool:
    """Two RBD images of one name and pool are the same only if they share a monitor."""
    return disk.kind != "rbd" or bool(_monitors(disk, pod) & _monitors(disk, other))


def _monitors(disk: Disk, pod: PodInfo) -> set[str]:
    sources = [volume["rbd"] for volume in pod.obj["spec"]["volumes"] if "rbd" in volume]
    same = [each for each in sources if (each.get("image", ""), each.get("pool", "")) == (disk.name, disk.pool)]
    return {monitor for source in same for monitor in source.get("monitors", ())}
