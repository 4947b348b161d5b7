"""How large each of a Deployment's ReplicaSets should be next."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence

from kubette.api.objects import EMPTY, Obj, annotations_of, name_of
from kubette.api.types import Deployment, ReplicaSet
from kubette.controllers.edits import scaled

REVISION = "deployment.kubernetes.io/revision"
DESIRED_REPLICAS = "deployment.kubernetes.io/desired-replicas"
MAX_REPLICAS = "deployment.kubernetes.io/max-replicas"
Sizes = list[tuple[ReplicaSet, int]]


def size_of(obj: Deployment | ReplicaSet) -> int:
    return obj["spec"].get("replicas", 1)


def total(sets: Iterable[Obj], status_field: str) -> int:
    return sum(each.get("status", EMPTY).get(status_field, 0) for each in sets)


def annotated_number(obj: ReplicaSet, annotation: str) -> int | None:
    text = annotations_of(obj).get(annotation, "")
    return int(text) if re.fullmatch(r"[0-9]{1,19}", text) else None


def revision_number(replica_set: ReplicaSet) -> int:
    return annotated_number(replica_set, REVISION) or 0


def age_order(replica_set: ReplicaSet) -> tuple[str, int, str]:
    return replica_set["metadata"]["creationTimestamp"], revision_number(replica_set), name_of(replica_set)


def is_observed(replica_set: ReplicaSet) -> bool:
    return total([replica_set], "observedGeneration") >= replica_set["metadata"].get("generation", 0)


def is_rolling(deployment: Deployment) -> bool:
    return deployment["spec"]["strategy"]["type"] == "RollingUpdate"


def surge_and_unavailable(deployment: Deployment) -> tuple[int, int]:
    """How many pods there may be above the desired number, and how many of that number may be unavailable."""
    if not is_rolling(deployment):
        return 0, 0
    limits = deployment["spec"]["strategy"]["rollingUpdate"]
    desired = size_of(deployment)
    surge = scaled(limits.get("maxSurge", 0), desired, round_up=True)
    unavailable = scaled(limits.get("maxUnavailable", 0), desired, round_up=False)
    return surge, min(unavailable if surge or unavailable else 1, desired)


def size_annotations(deployment: Deployment) -> dict[str, str]:
    desired = size_of(deployment)
    return {DESIRED_REPLICAS: str(desired), MAX_REPLICAS: str(desired + surge_and_unavailable(deployment)[0])}


def was_rescaled(deployment: Deployment, sets: Iterable[ReplicaSet]) -> bool:
    return any(
        size_of(each) and annotated_number(each, DESIRED_REPLICAS) not in (None, size_of(deployment)) for each in sets
    )


def next_size_of_new(deployment: Deployment, size: int, old: Iterable[ReplicaSet]) -> int:
    desired = size_of(deployment)
    if not is_rolling(deployment):
        return desired
    room = desired + surge_and_unavailable(deployment)[0] - size - sum(map(size_of, old))
    return min(size + max(room, 0), desired)


def shrink_old(deployment: Deployment, new: ReplicaSet, old: Sequence[ReplicaSet]) -> Sizes:
    """One step of a rolling update. Unavailable pods go first, from the oldest set on."""

    def available(replica_set: ReplicaSet) -> int:
        # The status of a set that has just shrunk still counts pods that are about to go.
        return min(total([replica_set], "availableReplicas"), size_of(replica_set))

    needed = size_of(deployment) - surge_and_unavailable(deployment)[1]
    allowance = sum(map(size_of, old)) + available(new) - needed
    spare = sum(map(available, old)) + available(new) - needed
    sizes = []
    for replica_set in old:
        unhealthy = max(min(allowance, size_of(replica_set) - available(replica_set)), 0)
        healthy = max(min(spare, size_of(replica_set) - unhealthy), 0)
        allowance, spare = allowance - unhealthy, spare - healthy
        if unhealthy or healthy:
            sizes.append((replica_set, size_of(replica_set) - unhealthy - healthy))
    return sizes


def rescale(deployment: Deployment, new: ReplicaSet | None, old: Sequence[ReplicaSet]) -> Sizes:
    """Follow a change of `replicas` without moving the rollout on. `old` is oldest first."""
    desired, everything = size_of(deployment), [*old, new] if new else [*old]
    active = [each for each in everything if size_of(each)]
    if len(active) <= 1:
        only = active or everything[-1:]
        return [(each, desired) for each in only if size_of(each) != desired or was_rescaled(deployment, only)]
    if new and size_of(new) == annotated_number(new, DESIRED_REPLICAS) == total([new], "availableReplicas") == desired:
        return [(each, 0) for each in old if size_of(each)]
    return _in_proportion(deployment, active) if is_rolling(deployment) else []


def _in_proportion(deployment: Deployment, active: Sequence[ReplicaSet]) -> Sizes:
    allowed = size_of(deployment) + surge_and_unavailable(deployment)[0] if size_of(deployment) else 0
    left = allowed - sum(map(size_of, active))
    growing = left > 0
    # The largest first. Among equals, the newer grows first and the older shrinks first.
    ordered = sorted(sorted(active, key=age_order, reverse=growing), key=size_of, reverse=True)
    sizes = []
    for replica_set in ordered:
        size = size_of(replica_set)
        before = annotated_number(replica_set, MAX_REPLICAS) or total([deployment], "replicas")
        share = (2 * size * allowed + before) // (2 * before) - size if before else 0
        change = (min(share, left) if growing else max(share, left)) if left else 0
        sizes.append(size + change if allowed else 0)
        left -= change
    sizes[0] = max(sizes[0] + left, 0)
    return list(zip(ordered, sizes, strict=True))
