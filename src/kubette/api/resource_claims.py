"""How a pod refers to its ResourceClaims, for the scheduler, the controller and the kubelet alike."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from kubette.api.objects import Key, controller_of, key_of, key_text, namespace_of, uid_of
from kubette.api.types import AllocationResult, Pod, PodResourceClaim, ResourceClaim, ResourceClaimConsumerReference

FINALIZER = "resource.kubernetes.io/delete-protection"
POD_CLAIM_NAME = "resource.kubernetes.io/pod-claim-name"
MAX_RESERVATIONS = 256


class ClaimUnavailable(Exception):
    """The pod has to wait for one of its claims. The message is upstream's."""


def claim_name(pod: Pod, entry: PodResourceClaim) -> str | None:
    """None while the claim has yet to be made from its template, and "" if the pod turned out to need none."""
    if "resourceClaimName" in entry:
        return entry["resourceClaimName"]
    for status in pod.get("status", {}).get("resourceClaimStatuses", ()):
        if status["name"] == entry["name"]:
            return status.get("resourceClaimName", "")
    return None


def claim_keys(pod: Pod) -> list[Key]:
    """Of the claims whose names are known so far."""
    entries = pod["spec"].get("resourceClaims", ())
    return [(namespace_of(pod), name) for entry in entries if (name := claim_name(pod, entry))]


def claims_of(pod: Pod, find: Callable[[str, str], ResourceClaim | None]) -> list[ResourceClaim]:
    """Each claim once, in the order of the pod's spec. Raises `ClaimUnavailable`."""
    found: dict[str, ResourceClaim] = {}
    for entry in pod["spec"].get("resourceClaims", ()):
        name = claim_name(pod, entry)
        if name is None:
            raise ClaimUnavailable(f'pod "{key_text(key_of(pod))}": ResourceClaim not created yet')
        if not name:
            continue
        if (claim := find(namespace_of(pod), name)) is None:
            raise ClaimUnavailable(f'could not find ResourceClaim "{namespace_of(pod)}/{name}"')
        if "resourceClaimTemplateName" in entry and not is_owned_by(claim, pod):
            owner = f"pod {key_text(key_of(pod))} (pod is not owner)"
            raise ClaimUnavailable(f"ResourceClaim {key_text(key_of(claim))} was not created for {owner}")
        found[name] = claim
    return list(found.values())


def is_owned_by(claim: ResourceClaim, pod: Pod) -> bool:
    owner = controller_of(claim)
    return owner is not None and owner["uid"] == uid_of(pod)


def allocation_of(claim: ResourceClaim) -> AllocationResult | None:
    return claim.get("status", {}).get("allocation")


def reservations_of(claim: ResourceClaim) -> Sequence[ResourceClaimConsumerReference]:
    return claim.get("status", {}).get("reservedFor", ())


def is_reserved_for(claim: ResourceClaim, pod: Pod) -> bool:
    return any(consumer["uid"] == uid_of(pod) for consumer in reservations_of(claim))


def reservations_with(claim: ResourceClaim, pod: Pod) -> list[ResourceClaimConsumerReference]:
    return [*reservations_of(claim), {"resource": "pods", "name": pod["metadata"]["name"], "uid": uid_of(pod)}]
