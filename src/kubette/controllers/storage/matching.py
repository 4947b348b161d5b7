"""What PVs and PVCs say about each other, and which volume suits a PVC."""

from __future__ import annotations

from collections.abc import Iterable

from kubette.api import quantities
from kubette.api.objects import Obj, annotations_of, dig, is_terminating, labels_of, name_of
from kubette.api.selectors import Selector
from kubette.api.types import PersistentVolume, PersistentVolumeClaim
from kubette.api.volumes import capacity_of, request_of, storage_class_of

DRIVER = "local.kubette.dev"  # of the built-in provisioner
PROVISIONED_BY, MIGRATED_TO = "pv.kubernetes.io/provisioned-by", "pv.kubernetes.io/migrated-to"
PROVISIONER = "volume.kubernetes.io/storage-provisioner"
BETA_PROVISIONER = "volume.beta.kubernetes.io/storage-provisioner"


def phase_of(obj: Obj) -> str:
    return dig(obj, "status", "phase") or ""


def driver_of(volume: PersistentVolume) -> str:
    return dig(volume, "spec", "csi", "driver") or ""


def handle_of(volume: PersistentVolume) -> str:
    return dig(volume, "spec", "csi", "volumeHandle") or name_of(volume)


def mismatch(volume: PersistentVolume, pvc: PersistentVolumeClaim, *, any_class: bool = False) -> str:
    """Why the volume cannot serve the PVC, or ""."""
    offered, wanted = volume["spec"], pvc["spec"]
    if is_terminating(volume):
        return f'the volume is marked for deletion "{name_of(volume)}"'
    if capacity_of(volume) < quantities.value(request_of(pvc)):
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
        suitable, key=lambda each: (len(each["spec"]["accessModes"]), capacity_of(each), name_of(each)), default=None
    )


def is_deleted_externally(volume: PersistentVolume) -> bool:
    annotations = annotations_of(volume)
    return PROVISIONED_BY in annotations or MIGRATED_TO in annotations or "csi" in volume["spec"]
