"""Pod. The modules beside this one default, validate and print its parts."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Sequence
from typing import Any

from kubette.api.client import Client
from kubette.api.errors import FieldError
from kubette.api.memo import by_identity
from kubette.api.objects import Obj, annotations_of, labels_of, name_of, with_value
from kubette.api.pods import APP_ARMOR_PREFIX, is_finished
from kubette.api.resource import Resource
from kubette.kinds.core.pod import pod_annotations, preparing, printing, status, updates, warnings
from kubette.kinds.core.pod.binding import bind
from kubette.kinds.core.pod.defaults import DEFAULTS
from kubette.kinds.core.pod.eviction import evict
from kubette.kinds.core.pod.resources import qos_class
from kubette.kinds.core.pod.spec import REFUSED_IF_EMPTY, pod_spec_errors, validate_claim_names
from kubette.kinds.core.pod.walking import outline
from kubette.kinds.printing import text_at
from kubette.registry.checks import Errors
from kubette.registry.reader import Reader
from kubette.registry.strategy import Cells, Context, Draft, Strategy, SubresourceStrategy, keep_metadata

_TEXT_FIELDS = (
    *("spec.nodeName", "spec.restartPolicy", "spec.schedulerName", "spec.serviceAccountName"),
    *("status.phase", "status.podIP", "status.nominatedNodeName"),
)
_GATED = {
    "type": "PodScheduled",
    "status": "False",
    "reason": "SchedulingGated",
    "message": "Scheduling is blocked due to non-empty scheduling gates",
    "lastProbeTime": None,
}


class PodStrategy(Strategy):
    defaults = DEFAULTS
    tracks_generation = True
    sees_empties = [("spec", *path) for path in REFUSED_IF_EMPTY]
    returns_deleted_object = True
    status_untracked = (("spec",), ("metadata", "deletionTimestamp"), ("metadata", "ownerReferences"))
    selectable_fields = {
        **{field: text_at(*field.split(".")) for field in _TEXT_FIELDS},
        "spec.host": text_at("spec", "nodeName"),
        "spec.hostNetwork": lambda pod: "true" if "hostNetwork" in pod["spec"] else "false",
        "status.podIPs": lambda pod: "",
    }

    def __init__(self, resource: Resource[Any], reader: Reader, loopback: Client) -> None:
        super().__init__(resource)
        self.handlers |= {
            ("create", "binding"): bind,
            ("create", "eviction"): functools.partial(evict, reader, loopback),
        }
        self.subresources["ephemeralcontainers"] = SubresourceStrategy(_prepare_ephemeral, _validate_ephemeral)
        self.subresources["resize"] = SubresourceStrategy(_prepare_resize, _validate_resize)

    def prepare_create(self, context: Context, obj: Draft) -> None:
        spec = preparing.with_label_keys_merged(preparing.without_disabled_features(obj["spec"]), labels_of(obj))
        if (given := annotations_of(obj)) and any(key.startswith(APP_ARMOR_PREFIX) for key in given):
            spec = pod_annotations.with_app_armor_fields(given, spec, context.warn)
        obj["spec"], obj["status"] = spec, _initial_status(outline(spec))
        if "schedulingGates" in spec:
            obj["status"] = {**obj["status"], "conditions": [{**_GATED, "lastTransitionTime": context.now()}]}

    def prepare_update(self, context: Context, obj: Draft, old: Obj) -> None:
        spec = obj["spec"]
        obj["spec"] = old["spec"] if spec == old["spec"] else preparing.without_disabled_features(spec)

    def changes_generation(self, obj: Obj, old: Obj) -> bool:
        return obj["spec"] is not old["spec"] and bool(updates.changed_fields(obj["spec"], old["spec"]))

    def prepare_status(self, context: Context, obj: Draft, old: Obj) -> None:
        obj["spec"], obj["status"] = old["spec"], status.prepared_status(obj["status"], old["status"])
        keep_metadata(obj, old, "ownerReferences")

    def validate(self, obj: Obj, old: Obj | None) -> Iterable[FieldError]:
        spec, given = obj["spec"], annotations_of(obj)
        problems: list[FieldError] = []
        if old is not None:
            problems += _validate_annotation_update(obj, old)
            if spec is not old["spec"]:
                problems += (*_validate_spec(obj), *updates.validate_spec_update(spec, old["spec"]))
            return problems
        problems += _validate_spec(obj)
        if given:
            problems += pod_annotations.validate_annotations(given, spec, "metadata.annotations")
            problems += pod_annotations.validate_agreement(given, spec, "spec")
        if "ephemeralContainers" in spec:
            problems.append(FieldError.forbidden("spec.ephemeralContainers", "cannot be set on create"))
        if "nodeName" in spec and "schedulingGates" in spec:
            why = "cannot be set until all schedulingGates have been cleared"
            problems.append(FieldError.forbidden("spec.nodeName", why))
        return problems

    def validate_status(self, obj: Obj, old: Obj) -> Iterable[FieldError]:
        return (
            *_validate_annotation_update(obj, old),
            *status.validate_status(obj["status"], old["status"], old["spec"]),
        )

    def warnings(self, obj: Obj, old: Obj | None) -> Iterable[str]:
        # These are about fields that cannot be updated, so only a create gets them.
        return () if old else (*warnings.name_warnings(name_of(obj), "the Pod's hostname"), *warnings.pod_warnings(obj))

    def grace_seconds(self, obj: Obj, requested: int | None) -> int:
        if "nodeName" not in obj["spec"] or is_finished(obj):
            return 0
        return int(obj["spec"].get("terminationGracePeriodSeconds", 0)) if requested is None else requested

    def cells(self, obj: Obj, now: float) -> Cells:
        return printing.pod_cells(obj, now)

    def row_conditions(self, obj: Obj) -> Sequence[Obj]:
        return printing.pod_row_conditions(obj)


@by_identity
def _initial_status(spec: Obj) -> Obj:
    return {"phase": "Pending", "qosClass": qos_class(spec)}


def _validate_spec(pod: Obj) -> Sequence[FieldError]:
    return (*pod_spec_errors(outline(pod["spec"])), *validate_claim_names(pod))


def _validate_annotation_update(pod: Obj, old: Obj) -> Sequence[FieldError]:
    given = annotations_of(pod)
    if given == annotations_of(old) and (not given or pod["spec"] is old["spec"]):
        return ()
    return (
        *pod_annotations.validate_changes(given, annotations_of(old)),
        *pod_annotations.validate_annotations(given, pod["spec"], "metadata.annotations"),
    )


def _change_only_spec(pod: Draft, old: Obj, spec: Obj) -> None:
    keep_metadata(pod, old, "labels", "annotations", "finalizers", "ownerReferences")
    pod["spec"], pod["status"] = preparing.without_disabled_features(spec), old["status"]
    if updates.changed_fields(pod["spec"], old["spec"]):
        pod["metadata"]["generation"] = old["metadata"].get("generation", 0) + 1


def _prepare_ephemeral(context: Context, pod: Draft, old: Obj) -> None:
    keep_metadata(pod, old, "generateName", "deletionTimestamp", "deletionGracePeriodSeconds")
    _change_only_spec(
        pod, old, with_value(old["spec"], ("ephemeralContainers",), pod["spec"].get("ephemeralContainers"))
    )


def _validate_ephemeral(pod: Obj, old: Obj) -> Errors:
    yield from _validate_spec(pod)
    yield from updates.validate_ephemeral_update(pod, old)


def _prepare_resize(context: Context, pod: Draft, old: Obj) -> None:
    keep_metadata(pod, old, "deletionTimestamp")
    _change_only_spec(pod, old, updates.resized(pod["spec"], old["spec"]))


def _validate_resize(pod: Obj, old: Obj) -> Sequence[FieldError]:
    refusal = updates.resize_refusal(pod, old)
    return [refusal] if refusal else (*_validate_spec(pod), *updates.validate_resize(pod, old))
