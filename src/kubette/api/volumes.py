"""What several components need to know about volumes and claims."""

from __future__ import annotations

import hashlib
from collections.abc import Collection

from kubette.api import quantities
from kubette.api.objects import Key, Obj, annotations_of, dig, key_of, newest, uid_of
from kubette.api.types import PersistentVolume, PersistentVolumeClaim, StorageClass, VolumeAttachment

BIND_COMPLETED, BOUND_BY_CONTROLLER = "pv.kubernetes.io/bind-completed", "pv.kubernetes.io/bound-by-controller"
SELECTED_NODE = "volume.kubernetes.io/selected-node"
BETA_CLASS_ANNOTATION = "volume.beta.kubernetes.io/storage-class"
DEFAULT_CLASS_ANNOTATION = "storageclass.kubernetes.io/is-default-class"
_DEFAULT_CLASS_ANNOTATIONS = (DEFAULT_CLASS_ANNOTATION, "storageclass.beta.kubernetes.io/is-default-class")
_SHORT_MODES = {"ReadWriteOnce": "RWO", "ReadOnlyMany": "ROX", "ReadWriteMany": "RWX", "ReadWriteOncePod": "RWOP"}


def access_modes_text(modes: Collection[str] | None) -> str:
    return ",".join(short for mode, short in _SHORT_MODES.items() if mode in (modes or ()))


def storage_class_of(volume_or_claim: Obj) -> str:
    """The old annotation wins over the field."""
    name: str = annotations_of(volume_or_claim).get(
        BETA_CLASS_ANNOTATION, volume_or_claim["spec"].get("storageClassName", "")
    )
    return name


def default_storage_class(classes: Collection[Obj]) -> Obj | None:
    return newest(each for each in classes if "true" in map(annotations_of(each).get, _DEFAULT_CLASS_ANNOTATIONS))


def capacity_of(volume: PersistentVolume) -> int:
    return quantities.value(dig(volume, "spec", "capacity", "storage") or "0")


def request_of(pvc: Obj) -> str:
    return dig(pvc, "spec", "resources", "requests", "storage") or "0"


def by_claim_ref(volume: PersistentVolume) -> tuple[Key, ...]:
    reference = volume["spec"].get("claimRef")
    return ((reference.get("namespace", ""), reference.get("name", "")),) if reference else ()


def by_volume_name(pvc: PersistentVolumeClaim) -> tuple[str, ...]:
    return (name,) if (name := pvc["spec"].get("volumeName")) else ()


def is_reserved_for(volume: PersistentVolume, pvc: PersistentVolumeClaim) -> bool:
    return by_claim_ref(volume) == (key_of(pvc),) and volume["spec"]["claimRef"].get("uid", "") in ("", uid_of(pvc))


def waits_for_consumer(storage_class: StorageClass | None) -> bool:
    return bool(dig(storage_class, "volumeBindingMode") == "WaitForFirstConsumer")


def volume_name(attachment: VolumeAttachment) -> str:
    return dig(attachment, "spec", "source", "persistentVolumeName") or ""


def attachment_name(handle: str, driver: str, node_name: str) -> str:
    """Of the VolumeAttachment that the controller makes for a CSI volume, and that the kubelet waits for."""
    return "csi-" + hashlib.sha256(f"{handle}{driver}{node_name}".encode()).hexdigest()


def by_attached_volume(attachment: VolumeAttachment) -> tuple[str]:
    return (volume_name(attachment),)
