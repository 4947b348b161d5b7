"""Equivalence classes of pods that wait for room.

When a thousand queued pods wait for one place, trying them all whenever a pod ends takes quadratic time. Pods that ask
for the same and were refused in the same words would be refused alike again, so the queue tries only the first of
such a class. If that one is placed, the next is tried. If it gets another answer, all of them are.
"""

from __future__ import annotations

from collections.abc import Collection, Hashable

import msgspec

from kubette.scheduler.state.pod_info import PodInfo

_FIT = "NodeResourcesFit"
_ONLY_READ_NODES = frozenset({_FIT, "NodeAffinity", "NodeName", "NodeUnschedulable", "TaintToleration"})
_DECIDING_FIELDS = ("schedulerName", "priority", "preemptionPolicy", "nodeSelector", "affinity", "tolerations")


def equivalence_class(pod: PodInfo, refused_by: Collection[str], message: str) -> Hashable | None:
    """None if anything that differs from pod to pod, such as labels or claims, could bear on the refusal."""
    spec = pod.obj["spec"]
    if _FIT not in refused_by or not _ONLY_READ_NODES.issuperset(refused_by):
        return None
    if pod.marks or "topologySpreadConstraints" in spec or "resourceClaims" in spec:
        return None
    return pod.demand, msgspec.json.encode([spec.get(field) for field in _DECIDING_FIELDS]), message
