"""PersistentVolumeClaim: only its binding can change and, once it is bound, its size and attributes class."""

from collections.abc import Iterator

from kubette.api import names, quantities
from kubette.api.errors import FieldError
from kubette.api.objects import EMPTY, Obj, annotations_of, dig, is_terminating, name_of, with_value
from kubette.api.volumes import BETA_CLASS_ANNOTATION, access_modes_text, storage_class_of
from kubette.kinds.core.persistent_volume import replaced_annotation_warnings
from kubette.kinds.core.persistent_volume_claim_spec import DEFAULTS, claim_spec_warnings, validate_claim_spec
from kubette.kinds.printing import age_of
from kubette.registry import checks
from kubette.registry.checks import Errors
from kubette.registry.strategy import Cells, Context, Draft, Strategy

_SIZE = ("resources", "requests", "storage")
_ATTRIBUTES_CLASS = "volumeAttributesClassName"
_ORIGINAL_SOURCES = (("", "PersistentVolumeClaim"), ("snapshot.storage.k8s.io", "VolumeSnapshot"))
_RESIZE_STATES = (
    *("ControllerResizeInProgress", "ControllerResizeInfeasible"),
    *("NodeResizeInProgress", "NodeResizeInfeasible", "NodeResizePending"),
)


class PersistentVolumeClaimStrategy(Strategy):
    defaults = DEFAULTS
    returns_deleted_object = True

    def prepare_create(self, context: Context, obj: Draft) -> None:
        obj["spec"], obj["status"] = _with_aligned_sources(obj["spec"], EMPTY), {"phase": "Pending"}

    def prepare_update(self, context: Context, obj: Draft, old: Obj) -> None:
        obj["spec"] = _with_aligned_sources(obj["spec"], old["spec"])

    def validate(self, obj: Obj, old: Obj | None) -> Errors:
        for problem in validate_claim_spec(obj["spec"], "spec"):
            if not (old and problem.field.endswith(".apiGroup")):  # older servers stored any group
                yield problem
        if old:
            yield from _validate_frozen(obj, old)
            yield from _validate_adjustable(obj["spec"], old)

    def validate_status(self, obj: Obj, old: Obj) -> Errors:
        status = obj["status"]
        for resource, text in status.get("capacity", EMPTY).items():
            yield from _validate_amount(text, f"status.capacity[{resource}]")
        for resource, text in status.get("allocatedResources", EMPTY).items():
            path = "status.allocatedResources"
            yield from [*_validate_resource(resource, path)] or _validate_amount(text, f"{path}[{resource}]")
        for resource, state in status.get("allocatedResourceStatuses", EMPTY).items():
            yield from _validate_resource(resource, "status.allocatedResourceStatuses")
            if state not in _RESIZE_STATES:
                yield FieldError.not_supported("status.allocatedResourceStatuses", resource, _RESIZE_STATES)

    def warnings(self, obj: Obj, old: Obj | None) -> Iterator[str]:
        yield from replaced_annotation_warnings(obj, BETA_CLASS_ANNOTATION)
        yield from claim_spec_warnings(obj["spec"], "spec")

    def cells(self, obj: Obj, now: float) -> Cells:
        spec, status, bound = obj["spec"], obj["status"], "volumeName" in obj["spec"]
        return [
            name_of(obj),
            "Terminating" if is_terminating(obj) else status["phase"],
            spec.get("volumeName", ""),
            (dig(status, "capacity", "storage") or "0") if bound else "",
            access_modes_text(status.get("accessModes")) if bound else "",
            storage_class_of(obj),
            spec.get(_ATTRIBUTES_CLASS, "<unset>"),
            age_of(obj, now),
            spec.get("volumeMode", "<unset>"),
        ]


def _with_aligned_sources(spec: Obj, old: Obj) -> Obj:
    """dataSource and dataSourceRef mirror each other. Alone, the older field takes only the two original kinds."""
    source, reference = spec.get("dataSource"), spec.get("dataSourceRef")
    if source is None and reference is None:
        return spec
    if reference and reference.get("namespace") and "dataSourceRef" not in old:
        reference = None  # CrossNamespaceVolumeDataSource is off
    is_new = "dataSource" not in old and "dataSourceRef" not in old
    if source and not reference and is_new and (source["apiGroup"] or "", source["kind"]) not in _ORIGINAL_SOURCES:
        source = None
    if reference and not source and not reference.get("namespace"):
        source = with_value(reference, ("namespace",), None)
    return with_value(with_value(spec, ("dataSource",), source), ("dataSourceRef",), reference or source)


def _validate_frozen(claim: Obj, old: Obj) -> Errors:
    spec, before = claim["spec"], _with_aligned_sources(old["spec"], old["spec"])
    annotated, old_annotated = (annotations_of(each).get(BETA_CLASS_ANNOTATION) for each in (claim, old))
    free: list[tuple[str, ...]] = [] if "volumeName" in before else [("volumeName",)]
    # The class can be set once. If the old annotation names one, the field may take over from it.
    adopted = "storageClassName" not in before and old_annotated in (None, spec.get("storageClassName"))
    if adopted:
        free.append(("storageClassName",))
    if (annotated or "") != (old_annotated or "") and not (adopted and annotated is None):
        yield FieldError.immutable(f"metadata.annotations.{BETA_CLASS_ANNOTATION}", annotated or "")
    same_size = _nanos(dig(spec, *_SIZE)) == _nanos(dig(before, *_SIZE))
    bound = old["status"].get("phase") == "Bound"
    if same_size or (bound and "requests" in spec["resources"]):
        free.append(_SIZE)
    if bound:
        free.append((_ATTRIBUTES_CLASS,))
    for path in free:
        spec = with_value(spec, path, dig(before, *path))
    if changed := [key for key in {**before, **spec} if spec.get(key) != before.get(key)]:
        why = f"spec is immutable after creation except resources.requests and {_ATTRIBUTES_CLASS} for bound claims"
        yield FieldError.forbidden("spec", f"{why}\nchanged: {', '.join(changed)}")
    yield from checks.immutable(spec.get("volumeMode"), before.get("volumeMode"), "volumeMode")


def _validate_adjustable(spec: Obj, old: Obj) -> Errors:
    size = _nanos(dig(spec, *_SIZE))
    if size < _nanos(dig(old["spec"], *_SIZE)) and size <= _nanos(dig(old["status"], "capacity", "storage")):
        yield FieldError.forbidden("spec.resources.requests.storage", "field can not be less than status.capacity")
    wanted, before = spec.get(_ATTRIBUTES_CLASS), old["spec"].get(_ATTRIBUTES_CLASS)
    if not wanted and wanted != before and "currentVolumeAttributesClassName" in old["status"]:
        what = "nil" if wanted is None else "empty string"
        why = f"update to {what} is forbidden when status.currentVolumeAttributesClassName is not nil"
        yield FieldError.forbidden(f"spec.{_ATTRIBUTES_CLASS}", why)


def _nanos(text: str | None) -> int:
    return quantities.parse(text or "0").nanos


def _validate_amount(text: str, path: str) -> Errors:
    if _nanos(text) < 0:
        yield FieldError.invalid(path, quantities.value(text), "must be a valid resource quantity")


def _validate_resource(name: str, path: str) -> Errors:
    if names.qualified_name(name):
        yield from checks.follows(names.qualified_name, name, path)
    elif checks.is_native_resource(name):
        yield from checks.one_of(name, ("storage",), path)
