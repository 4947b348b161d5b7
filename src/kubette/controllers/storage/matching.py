"""What volumes and claims say about each other, and which volume suits a claim."""

from __future__ import annotations

from collections.abc import Iterable

from kubette.api import quantities
from kubette.api.objects import Key, Obj, annotations_of, dig, is_terminating, key_of, labels_of, name_of, uid_of
from kubette.api.selectors import Selector
from kubette.api.volumes import storage_class_of

DRIVER = "local.kubette.dev"  # of the built-in provisioner
BIND_COMPLETED, BOUND_BY_CONTROLLER = "pv.kubernetes.io/bind-completed", "pv.kubernetes.io/bound-by-controller"
PROVISIONED_BY, MIGRATED_TO = "pv.kubernetes.io/provisioned-by", "pv.kubernetes.io/migrated-to"
PROVISIONER = "volume.kubernetes.io/storage-provisioner"
BETA_PROVISIONER = "volume.beta.kubernetes.io/storage-provisioner"
SELECTED_NODE = "volume.kubernetes.io/selected-node"


def phase_of(obj: Obj) -> str:
    return dig(obj, "status", "phase") or ""


def driver_of(volume: Obj) -> str:
    return dig(volume, "spec", "csi", "driver") or ""


def handle_of(volume: Obj) -> str:
    return dig(volume, "spec", "csi", "volumeHandle") or name_of(volume)


def size_of(volume: Obj) -> int:
    return quantities.value(dig(volume, "spec", "capacity", "storage") or "0")


def request_of(claim: Obj) -> str:
    return dig(claim, "spec", "resources", "requests", "storage") or "0"


def by_claim_key(volume: Obj) -> tuple[Key, ...]:
    reference = volume["spec"].get("claimRef")
    return ((reference.get("namespace", ""), reference.get("name", "")),) if reference else ()


def by_volume_name(claim: Obj) -> tuple[str, ...]:
    return (name,) if (name := claim["spec"].get("volumeName")) else ()


def is_reserved_for(volume: Obj, claim: Obj) -> bool:
    return by_claim_key(volume) == (key_of(claim),) and volume["spec"]["claimRef"].get("uid") in (None, uid_of(claim))


def waits_for_consumer(storage_class: Obj | None) -> bool:
    return bool(dig(storage_class, "volumeBindingMode") == "WaitForFirstConsumer")


def mismatch(volume: Obj, claim: Obj, *, any_class: bool = False) -> str:
    """Why the volume cannot serve the claim, or ""."""
    offered, wanted = volume["spec"], claim["spec"]
    if is_terminating(volume):
        return f'the volume is marked for deletion "{name_of(volume)}"'
    if size_of(volume) < quantities.value(request_of(claim)):
        return "requested PV is too small"
    if not any_class and storage_class_of(volume) != storage_class_of(claim):
        return "storageClassName does not match"
    if offered.get("volumeAttributesClassName", "") != wanted.get("volumeAttributesClassName", ""):
        return "volumeAttributesClassName does not match"
    if offered.get("volumeMode", "Filesystem") != wanted.get("volumeMode", "Filesystem"):
        return "incompatible volumeMode"
    if not set(wanted.get("accessModes", ())) <= set(offered.get("accessModes", ())):
        return "incompatible accessMode"
    return ""


def best_volume(claim: Obj, volumes: Iterable[Obj]) -> Obj | None:
    """Of the free volumes that suit the claim, the one with the fewest access modes, and then the smallest."""
    selector = Selector.from_spec(claim["spec"].get("selector", {}))
    suitable = (each for each in volumes if not mismatch(each, claim) and selector.matches(labels_of(each)))
    return min(
        suitable, key=lambda each: (len(each["spec"]["accessModes"]), size_of(each), name_of(each)), default=None
    )


def is_deleted_externally(volume: Obj) -> bool:
    annotations = annotations_of(volume)
    return PROVISIONED_BY in annotations or MIGRATED_TO in annotations or "csi" in volume["spec"]
