"""VolumeAttachment: a request to attach a volume to a node."""

from kubette.api import names
from kubette.api.errors import FieldError
from kubette.api.objects import EMPTY, Obj, name_of, with_value
from kubette.kinds.core.persistent_volume_spec import DEFAULTS, validate_inline_volume_spec
from kubette.kinds.core.pod.storage_sources import validate_driver_name
from kubette.kinds.printing import age_of
from kubette.registry import checks
from kubette.registry.checks import Errors
from kubette.registry.strategy import Cells, Context, Draft, Strategy

_MAX_METADATA_BYTES, _MAX_MESSAGE_BYTES = 256 << 10, 1024
_ERRORS = ("attachError", "detachError")


class VolumeAttachmentStrategy(Strategy):
    defaults = DEFAULTS
    unconditional_update = False
    returns_deleted_object = True
    status_untracked = (("metadata",), ("spec",))

    def prepare_status(self, context: Context, obj: Draft, old: Obj) -> None:
        super().prepare_status(context, obj, old)
        for key in _ERRORS:  # MutableCSINodeAllocatableCount is off
            obj["status"] = with_value(obj["status"], (key, "errorCode"), None)

    def validate(self, obj: Obj, old: Obj | None) -> Errors:
        spec, source = obj["spec"], obj["spec"]["source"]
        yield from checks.required(spec, "spec", "attacher")
        exactly_one = "must specify exactly one of inlineVolumeSpec and persistentVolumeName"
        if not source:
            yield FieldError.required("spec.source", exactly_one)
        elif len(source) > 1:
            yield FieldError.forbidden("spec.source", exactly_one)
        elif "inlineVolumeSpec" in source:
            yield from validate_inline_volume_spec(source["inlineVolumeSpec"], "spec.source.inlineVolumeSpec")
        elif not source["persistentVolumeName"]:
            yield FieldError.required("spec.source.persistentVolumeName", "must specify non empty persistentVolumeName")
        if old is None:
            yield from validate_driver_name(spec["attacher"], "spec.attacher")
            volume = source.get("persistentVolumeName")
            yield from checks.follows(names.dns_subdomain, volume, "spec.source.persistentVolumeName")
        yield from checks.follows(names.dns_subdomain, spec["nodeName"], "spec.nodeName")
        if old:
            yield from checks.immutable(spec, old["spec"], "spec")

    def validate_status(self, obj: Obj, old: Obj) -> Errors:
        status = obj["status"]
        pairs = status.get("attachmentMetadata", EMPTY).items()
        if sum(len((key + value).encode()) for key, value in pairs) > _MAX_METADATA_BYTES:
            yield FieldError.too_long("status.attachmentMetadata", _MAX_METADATA_BYTES)
        for key in _ERRORS:
            message = status.get(key, EMPTY).get("message", "")
            yield from checks.max_bytes(message, _MAX_MESSAGE_BYTES, f"status.{key}.message")

    def cells(self, obj: Obj, now: float) -> Cells:
        spec = obj["spec"]
        volume = spec["source"].get("persistentVolumeName", "")
        return [name_of(obj), spec["attacher"], volume, spec["nodeName"], obj["status"]["attached"], age_of(obj, now)]
