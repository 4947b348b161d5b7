"""The state of each ordinal of a StatefulSet, kept so that the next one to act on is found without a scan."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Hashable, Iterator, Sequence

from kubette.api.objects import is_terminating, labels_of, namespace_of
from kubette.api.pods import is_finished, is_ready
from kubette.api.types import PersistentVolumeClaim, Pod, StatefulSet
from kubette.client.informer import Informer
from kubette.controllers.workloads import stateful_identity as identity
from kubette.controllers.workloads.history import REVISION_LABEL
from kubette.controllers.workloads.owned_pods import Groups, OwnedPods
from kubette.controllers.workloads.pods import phase_of


class Ordinals(OwnedPods):
    """For one generation of the StatefulSet, and one update revision.

    A wanted ordinal with a pod is "present", and may be "healthy", "done" (healthy and updated) or "broken" (its pod
    must be deleted or repaired). Any other ordinal with a pod is "condemned".
    """

    def __init__(self, owner: StatefulSet, update_revision: str, pvcs: Informer[PersistentVolumeClaim]) -> None:
        super().__init__()
        self._owner, self._update_revision, self._pvcs = owner, update_revision, pvcs
        self.wanted = identity.ordinals_of(owner)
        self.pods: dict[int, Pod] = {}
        self.groups: Groups[int] = Groups()

    def put(self, name: str, pod: Pod | None) -> None:
        ordinal = identity.ordinal_of(self._owner, name)
        if pod:
            self.pods[ordinal] = pod
        else:
            self.pods.pop(ordinal, None)
        self.groups.put(ordinal, list(self._groups_of(ordinal, pod)) if pod else ())

    def _groups_of(self, ordinal: int, pod: Pod) -> Iterator[Hashable]:
        revision, staying = labels_of(pod).get(REVISION_LABEL), not is_terminating(pod)
        ready = phase_of(pod) == "Running" and is_ready(pod)
        available = ready and self.is_available(pod)
        healthy = available and staying
        yield "uses", revision
        if staying:
            yield "runs", revision
        if ordinal in self.wanted:
            groups = {
                "present": True,
                "healthy": healthy,
                "done": healthy and revision == self._update_revision,
                "broken": staying and (is_finished(pod) or self._needs_repair(ordinal, pod)),
            }
        else:
            groups = {"condemned": True, "condemned, staying": staying, "condemned, unhealthy": not healthy}
        yield from (group for group, holds in {**groups, "ready": ready, "available": available}.items() if holds)

    def pvcs_of(self, ordinal: int) -> list[PersistentVolumeClaim]:
        names = identity.pvc_templates(self._owner, ordinal)
        return [pvc for name in names if (pvc := self._pvcs.get(namespace_of(self._owner), name))]

    def _needs_repair(self, ordinal: int, pod: Pod) -> bool:
        pvcs = self.pvcs_of(ordinal)
        return (
            not identity.has_identity(pod)
            or (phase_of(pod) == "Pending" and len(pvcs) < len(identity.pvc_templates(self._owner, ordinal)))
            or any(identity.with_owners(pvc, self._owner, pod) is not pvc for pvc in pvcs)
        )

    def outside(self, group: str) -> Iterator[int]:
        """The wanted ordinals that are not in the group, lowest first."""
        members, ordinal = self.groups[group], self.wanted.start
        while (ordinal := _next_gap(members, ordinal)) < self.wanted.stop:
            yield ordinal
            ordinal += 1

    def highest_outside(self, group: str) -> int:
        """Below the wanted ordinals if they are all in the group."""
        members, top = self.groups[group], self.wanted.stop - 1
        return top - bisect_left(range(len(members)), True, key=lambda depth: members[-1 - depth] != top - depth)


def _next_gap(members: Sequence[int], start: int) -> int:
    """The first number from `start` on that the sorted members lack."""
    first = bisect_left(members, start)
    return start + bisect_left(
        range(len(members) - first), True, key=lambda step: members[first + step] != start + step
    )
