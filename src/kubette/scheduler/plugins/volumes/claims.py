"""What the volume plugins share: finding a pod's PVCs, and telling whether a change concerns them."""

from __future__ import annotations

from collections.abc import Iterator

from kubette.api.objects import key_of
from kubette.api.types import PersistentVolumeClaim, Pod
from kubette.scheduler.framework import Hint, Status
from kubette.scheduler.state.pod_info import Claim, PodInfo


def claims_of(pod: PodInfo) -> list[Claim]:
    return [mark for mark in dict.fromkeys(pod.marks) if isinstance(mark, Claim)] if pod.marks else []


def named_claims(pod: PodInfo) -> Iterator[str]:
    """Leaves out the claims of ephemeral volumes."""
    for volume in pod.obj["spec"].get("volumes", ()) if pod.marks else ():
        if "persistentVolumeClaim" in volume:
            yield volume["persistentVolumeClaim"]["claimName"]


def missing(kind: str, name: str) -> Status:
    return Status.unresolvable(f'{kind} "{name}" not found')


def _is_own(pod: PodInfo, old: PersistentVolumeClaim | None, new: PersistentVolumeClaim) -> bool:
    return key_of(new) in pod.marks


def _had_storage(pod: PodInfo, old: Pod, new: Pod | None) -> bool:
    return bool(old["spec"].get("volumes"))


OWN_CLAIM_CHANGED = Hint("persistentvolumeclaims", ("add", "update"), _is_own)
VOLUME_CHANGED = Hint("persistentvolumes", ("add", "update"))
CLASS_CHANGED = Hint("storageclasses", ("add", "update"))
USER_LEFT = Hint("pods", ("delete",), _had_storage)
