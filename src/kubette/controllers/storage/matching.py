"""What PVs and PVCs say about each other, and which volume suits a PVC."""

from __future__ import annotations

from collections.abc import Iterable

from kubette.api import quantities
from kubette.api.objects import Key, Obj, annotations_of, dig, is_terminating, key_of, labels_of, name_of, uid_of
from kubette.api.selectors import Selector
from kubette.api.types import PersistentVolume, PersistentVolumeClaim, StorageClass
from kubette.api.volumes import storage_class_of

DRIVER = "local.kubette.dev"  # of the built-in provisioner
BIND_COMPLETED, BOUND_BY_CONTROLLER = "pv.kubernetes.io/bind-completed", "pv.kubernetes.io/bound-by-controller"
PROVISIONED_BY, MIGRATED_TO = "pv.kubernetes.io/provisioned-by", "pv.kubernetes.io/migrated-to"
PROVISIONER = "volume.kubernetes.io/storage-provisioner"
BETA_PROVISIONER = "volume.beta.kubernetes.io/storage-provisioner"
SELECTED_NODE = "volume.kubernetes.io/selected-node"


def phase_of(obj: Obj) -> str:
    return dig(obj, "status", "phase") or ""


def driver_of(volume: PersistentVolume) -> str:
    return dig(volume, "spec", "csi", "driver") or ""


def handle_of(volume: PersistentVolume) -> str:
    return dig(volume, "spec", "csi", "volumeHandle") or name_of(volume)


def size_of(volume: PersistentVolume) -> int:
    return quantities.value(dig(volume, "spec", "capacity", "storage") or "0")


def request_of(pvc: PersistentVolumeClaim) -> str:
    return dig(pvc, "spec", "resources", "requests", "storage") or "0"


def by_claim_ref(volume: PersistentVolume) -> tuple[Key, ...]:
    reference = volume["spec"].get("claimRef")
    return ((reference.get("namespace", ""), reference.get("name", "")),) if reference else ()


def by_volume_name(pvc: PersistentVolumeClaim) -> tuple[str, ...]:
    return (name,) if (name := pvc["spec"].get("volumeName")) else ()


def is_reserved_for(volume: PersistentVolume, pvc: PersistentVolumeClaim) -> bool:
    return by_claim_ref(volume) == (key_of(pvc),) and volume["spec"]["claimRef"].get("uid") in (None, uid_of(pvc))


def waits_for_consumer(storage_class: StorageClass | None) -> bool:
    return bool(dig(storage_class, "volumeBindingMode") == "WaitForFirstConsumer")


def mismatch(volume: PersistentVolume, pvc: PersistentVolumeClaim, *, any_class: bool = False) -> str:
    """Why the volume cannot serve the PVC, or ""."""
    offered, wanted = volume["spec"], pvc["spec"]
    if is_terminating(volume):
        return f'the volume is marked for deletion "{name_of(volume)}"'
    if size_of(volume) < quantities.value(request_of(pvc)):
        return "requested PV is too small"
    if not any_class and storage_class_of(volume) != storage_class_of(pvc):
        return "storageClassName does not match"
    if offered.get("volumeAttributesClassName", "") != wanted.get("volumeAttributesClassName", ""):
        return "volumeAttributesClassName does not match"
    if offered.get("volumeMode", "Filesystem") != wanted.get("volumeMode", "Filesystem"):
        return "incompatible volumeMode"
    if not set(wanted.get("accessModes", ())) <= set(offered.get("accessModes", ())):
        return "incompatible accessMode"
    return ""


def best_volume(pvc: PersistentVolumeClaim, volumes: Iterable[PersistentVolume]) -> PersistentVolume | None:
    """Of the free volumes that suit the PVC, the one with the fewest access modes, and then the smallest."""
    selector = Selector.from_spec(pvc["spec"].get("selector", {}))
    suitable = (each for each in volumes if not mismatch(each, pvc) and selector.matches(labels_of(each)))
    return min(
        suitable, key=lambda each: (len(each["spec"]["accessModes"]), size_of(each), name_of(each)), default=None
    )


def is_deleted_externally(volume: PersistentVolume) -> bool:
    annotations = annotations_of(volume)
    return PROVISIONED_BY in annotations or MIGRATED_TO in annotations or "csi" in volume["spec"]
