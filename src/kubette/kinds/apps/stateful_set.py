"""StatefulSet. Most of its spec cannot be changed."""

from collections.abc import Iterable
from typing import Any

from kubette.api import names
from kubette.api.errors import FieldError
from kubette.api.objects import EMPTY, Obj, dig, name_of, with_value
from kubette.kinds.core.persistent_volume_claim_spec import claim_spec_warnings, validate_claim_spec
from kubette.kinds.core.pod.defaults import DEFAULTS as POD_DEFAULTS
from kubette.kinds.core.pod.printing import template_cells
from kubette.kinds.core.pod.walking import without
from kubette.kinds.printing import age_of
from kubette.kinds.workloads import (
    SCALE,
    WorkloadStrategy,
    roll_by_default,
    validate_selection,
)
from kubette.registry import checks
from kubette.registry.checks import Errors
from kubette.registry.decoding import Defaults
from kubette.registry.strategy import Cells, Draft

_FIXED = ("selector", "volumeClaimTemplates", "serviceName", "podManagementPolicy")
_ONLY_THESE = (
    "updates to statefulset spec for fields other than 'replicas', 'ordinals', 'template', 'updateStrategy', "
    "'revisionHistoryLimit', 'persistentVolumeClaimRetentionPolicy' and 'minReadySeconds' are forbidden"
)
DEFAULTS = Defaults(embeds=[POD_DEFAULTS])


@DEFAULTS.of("apps.v1.StatefulSetUpdateStrategy")
def _default_stateful_set_strategy(strategy: dict[str, Any]) -> None:
    if "type" not in strategy or "rollingUpdate" in strategy:
        roll_by_default(strategy, partition=0)


@DEFAULTS.of("apps.v1.StatefulSetSpec")
def _default_stateful_set_spec(spec: dict[str, Any]) -> None:
    spec.setdefault("replicas", 1)
    spec.setdefault("podManagementPolicy", "OrderedReady")
    spec.setdefault("revisionHistoryLimit", 10)
    key = "persistentVolumeClaimRetentionPolicy"
    spec[key] = {"whenDeleted": "Retain", "whenScaled": "Retain", **spec.get(key, EMPTY)}
    if templates := spec.get("volumeClaimTemplates"):
        header = {"kind": "PersistentVolumeClaim", "apiVersion": "v1"}
        spec["volumeClaimTemplates"] = [{**template, **header} for template in templates]


class StatefulSetStrategy(WorkloadStrategy):
    name_rule = staticmethod(names.dns_label)
    scale = SCALE
    counters = ("replicas", "readyReplicas", "currentReplicas", "updatedReplicas", "availableReplicas")
    ceilings = (*((counter, "replicas") for counter in counters[1:]), ("availableReplicas", "readyReplicas"))
    defaults = DEFAULTS

    def prepare(self, obj: Draft) -> None:
        super().prepare(obj)
        if dig(obj, *(path := ("spec", "updateStrategy", "rollingUpdate", "maxUnavailable"))) is not None:
            obj.update(with_value(obj, path, None))

    def validate(self, obj: Obj, old: Obj | None) -> Errors:
        spec = obj["spec"]
        if (policy := spec["podManagementPolicy"]) not in ("OrderedReady", "Parallel"):
            yield FieldError.invalid("spec.podManagementPolicy", policy, "must be 'OrderedReady' or 'Parallel'")
        yield from _validate_strategy(spec["updateStrategy"], "spec.updateStrategy")
        for key, retention in spec["persistentVolumeClaimRetentionPolicy"].items():
            yield from checks.one_of(
                retention, ("Retain", "Delete"), f"spec.persistentVolumeClaimRetentionPolicy.{key}"
            )
        yield from checks.non_negative_fields(spec, "spec", "replicas", "minReadySeconds")
        yield from checks.non_negative_fields(spec.get("ordinals", EMPTY), "spec.ordinals", "start")
        yield from validate_selection(_as_controller_fills_it(spec), "StatefulSet", None)
        if old is None:
            yield from checks.follows(names.dns_label, spec["serviceName"] or None, "spec.serviceName")
            for claim, at in checks.items(spec, "volumeClaimTemplates", "spec"):
                yield from validate_claim_spec(claim["spec"], f"{at}.spec")
        elif any(self.differs(obj, old, "spec", key) for key in _FIXED):
            yield FieldError.forbidden("spec", _ONLY_THESE)

    def spec_warnings(self, obj: Obj) -> Iterable[str]:
        yield from super().spec_warnings(obj)
        for claim, at in checks.items(obj["spec"], "volumeClaimTemplates", "spec"):
            yield from claim_spec_warnings(claim["spec"], at)
        if obj["spec"]["revisionHistoryLimit"] < 0:
            effect = "a negative value retains all historical revisions"
            yield f"spec.revisionHistoryLimit: {effect}; a value >= 0 is recommended"

    def cells(self, obj: Obj, now: float) -> Cells:
        ready = f"{obj['status'].get('readyReplicas', 0)}/{obj['spec']['replicas']}"
        return [name_of(obj), ready, age_of(obj, now), *template_cells(obj["spec"]["template"])]


def _as_controller_fills_it(spec: Obj) -> Obj:
    """With the claims' volumes, so that containers may mount them, and without the names that are overwritten."""
    pod = without(spec["template"]["spec"], "hostname", "subdomain")
    if claims := dict.fromkeys(map(name_of, spec.get("volumeClaimTemplates", ()))):
        own = [volume for volume in pod.get("volumes", ()) if volume["name"] not in claims]
        pod["volumes"] = [*({"name": name, "persistentVolumeClaim": {"claimName": name}} for name in claims), *own]
    return with_value(spec, ("template", "spec"), pod)


def _validate_strategy(strategy: Obj, path: str) -> Errors:
    if strategy["type"] == "RollingUpdate":
        yield from checks.non_negative_fields(
            strategy.get("rollingUpdate", EMPTY), f"{path}.rollingUpdate", "partition"
        )
    elif strategy["type"] != "OnDelete":
        yield FieldError.invalid(path, strategy, "must be 'RollingUpdate' or 'OnDelete'")
    elif "rollingUpdate" in strategy:
        why = "only allowed for updateStrategy 'RollingUpdate'"
        yield FieldError.invalid(f"{path}.rollingUpdate", strategy["rollingUpdate"], why)
