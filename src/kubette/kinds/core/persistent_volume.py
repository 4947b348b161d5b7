"""PersistentVolume. Its spec is validated in `persistent_volume_spec`, which VolumeAttachment shares."""

from collections.abc import Iterator
from typing import Any

from kubette.api.errors import FieldError
from kubette.api.objects import Obj, annotations_of, dig, is_terminating, name_of, with_value
from kubette.api.volumes import BETA_CLASS_ANNOTATION, access_modes_text, storage_class_of
from kubette.kinds.core import persistent_volume_spec
from kubette.kinds.core.persistent_volume_spec import SOURCES, validate_volume_spec
from kubette.kinds.core.pod.scheduling import SUCCESSORS, node_term_warnings
from kubette.kinds.printing import age_of
from kubette.registry import checks
from kubette.registry.checks import Errors
from kubette.registry.decoding import Defaults
from kubette.registry.strategy import Cells, Context, Draft, Strategy

_MOUNT_OPTIONS_ANNOTATION = "volume.beta.kubernetes.io/mount-options"
_TAKE_MOUNT_OPTIONS = (
    *("gcePersistentDisk", "awsElasticBlockStore", "glusterfs", "nfs", "rbd", "quobyte", "cephfs", "iscsi"),
    *("cinder", "azureFile", "vsphereVolume", "azureDisk", "photonPersistentDisk"),
)
_REPLACED_ANNOTATIONS = {
    BETA_CLASS_ANNOTATION: ("storageClassName", 8),
    _MOUNT_OPTIONS_ANNOTATION: ("mountOptions", 31),
}
_REMOVED_SOURCES = {
    "cephfs": ("cephfs", 28, 31),
    "photonPersistentDisk": ("photonPersistentDisk", 11, 16),
    "scaleIO": ("scaleIO", 16, 22),
    "storageos": ("storageOS", 22, 25),
    "glusterfs": ("glusterfs", 25, 26),
    "rbd": ("rbd", 28, 31),
}
_TRANSITION = "lastPhaseTransitionTime"
DEFAULTS = Defaults({"core.v1.PersistentVolumeStatus": {"phase": "Pending"}}, embeds=[persistent_volume_spec.DEFAULTS])


@DEFAULTS.of("core.v1.PersistentVolume")
def _default_volume(volume: dict[str, Any]) -> None:
    volume["spec"] = {"persistentVolumeReclaimPolicy": "Retain", "volumeMode": "Filesystem", **volume["spec"]}


class PersistentVolumeStrategy(Strategy):
    returns_deleted_object = True
    defaults = DEFAULTS

    def prepare_create(self, context: Context, obj: Draft) -> None:
        obj["status"] = {"phase": "Pending", _TRANSITION: context.now()}

    def prepare_status(self, context: Context, obj: Draft, old: Obj) -> None:
        obj["spec"] = old["spec"]
        status, before = obj["status"], old["status"].get(_TRANSITION)
        if status.get(_TRANSITION, before) == before:
            moved = status["phase"] != old["status"].get("phase")
            obj["status"] = with_value(status, (_TRANSITION,), context.now() if moved else before)

    def validate(self, obj: Obj, old: Obj | None) -> Errors:
        spec = obj["spec"]
        yield from validate_volume_spec(spec, "spec", name_of(obj))
        if _MOUNT_OPTIONS_ANNOTATION in annotations_of(obj) and spec.keys().isdisjoint(_TAKE_MOUNT_OPTIONS):
            path = f"metadata.annotations.{_MOUNT_OPTIONS_ANNOTATION}"
            yield FieldError.forbidden(path, "may not specify mount options for this volume type")
        if old:
            yield from _validate_changes(spec, old["spec"])

    def warnings(self, obj: Obj, old: Obj | None) -> Iterator[str]:
        spec = obj["spec"]
        yield from replaced_annotation_warnings(obj, *_REPLACED_ANNOTATIONS)
        if spec["persistentVolumeReclaimPolicy"] == "Recycle":
            yield (
                "spec.persistentVolumeReclaimPolicy: The Recycle reclaim policy is deprecated. "
                "Instead, the recommended approach is to use dynamic provisioning."
            )
        for term, at in checks.items(
            dig(spec, "nodeAffinity", "required") or {}, "nodeSelectorTerms", "spec.nodeAffinity.required"
        ):
            yield from node_term_warnings(term, at)
        for key, (name, deprecated, removed) in _REMOVED_SOURCES.items():
            if key in spec:
                yield f"spec.{name}: deprecated in v1.{deprecated}, non-functional in v1.{removed}+"

    def cells(self, obj: Obj, now: float) -> Cells:
        spec, status, claim = obj["spec"], obj["status"], obj["spec"].get("claimRef")
        return [
            name_of(obj),
            dig(spec, "capacity", "storage") or "0",
            access_modes_text(spec.get("accessModes")),
            spec["persistentVolumeReclaimPolicy"],
            "Terminating" if is_terminating(obj) else status["phase"],
            "" if claim is None else f"{claim.get('namespace', '')}/{claim.get('name', '')}",
            storage_class_of(obj),
            spec.get("volumeAttributesClassName", "<unset>"),
            status.get("reason", ""),
            age_of(obj, now),
            spec["volumeMode"],
        ]


def replaced_annotation_warnings(obj: Obj, *keys: str) -> Iterator[str]:
    for key in keys:
        if key in annotations_of(obj):
            field, minor = _REPLACED_ANNOTATIONS[key]
            yield f'metadata.annotations[{key}]: deprecated since v1.{minor}; use "{field}" attribute instead'


def _validate_changes(spec: Obj, old: Obj) -> Errors:
    if "csi" in old and "controllerExpandSecretRef" not in old["csi"]:
        spec = with_value(spec, ("csi", "controllerExpandSecretRef"), None)  # it may be added later
    if changed := [key for key in SOURCES if spec.get(key) != old.get(key)]:
        why = f"spec.persistentvolumesource is immutable after creation\nchanged: {', '.join(changed)}"
        yield FieldError.forbidden("spec.persistentvolumesource", why)
    yield from checks.immutable(spec["volumeMode"], old.get("volumeMode"), "volumeMode")
    if "nodeAffinity" in old and not _is_same_or_renamed(spec.get("nodeAffinity"), old["nodeAffinity"]):
        why = "field is immutable, except for updating from beta label to GA"
        yield FieldError.invalid("nodeAffinity", spec.get("nodeAffinity"), why)
    if "volumeAttributesClassName" in old and "volumeAttributesClassName" not in spec:
        yield FieldError.forbidden("spec.volumeAttributesClassName", "update from non-nil value to nil is forbidden")


def _is_same_or_renamed(value: Any, old: Any, field: str = "") -> bool:
    """A node affinity may move from a beta label to its successor, and change in no other way."""
    if type(value) is dict and type(old) is dict:
        return value.keys() == old.keys() and all(_is_same_or_renamed(value[key], old[key], key) for key in old)
    if type(value) is list and type(old) is list:
        return len(value) == len(old) and all(map(_is_same_or_renamed, value, old))
    return bool(value == old or (field == "key" and value == SUCCESSORS.get(old)))
