"""Deployment, and the limits of its rollout strategy."""

from typing import Any

from kubette.api.errors import FieldError
from kubette.api.objects import Obj, annotations_of, name_of, with_metadata
from kubette.kinds.core.pod.defaults import DEFAULTS as POD_DEFAULTS
from kubette.kinds.printing import age_of
from kubette.kinds.workloads import (
    SCALE,
    WorkloadStrategy,
    counts,
    normalize_number,
    number_in_annotation,
    roll_by_default,
    validate_selection,
    wide_cells,
)
from kubette.registry import checks
from kubette.registry.checks import Errors
from kubette.registry.decoding import Defaults
from kubette.registry.strategy import Cells, Context, Draft

ROLLBACK_TO = "deprecated.deployment.rollback.to"  # a number: it was a field in older API versions
DEFAULTS = Defaults(
    {"apps.v1.DeploymentSpec": {"replicas": 1, "revisionHistoryLimit": 10, "progressDeadlineSeconds": 600}},
    embeds=[POD_DEFAULTS],
)


@DEFAULTS.of("apps.v1.DeploymentStrategy")
def _default_deployment_strategy(strategy: dict[str, Any]) -> None:
    roll_by_default(strategy, maxUnavailable="25%", maxSurge="25%")


@DEFAULTS.of("apps.v1.Deployment")
def _default_deployment(deployment: dict[str, Any]) -> None:
    if ROLLBACK_TO in annotations_of(deployment):
        normalize_number(deployment, ROLLBACK_TO)


class DeploymentStrategy(WorkloadStrategy):
    scale = SCALE
    status_untracked = (("spec",), ("metadata", "labels"))
    name_used_in = "Pod names and hostnames"
    counters = ("replicas", "updatedReplicas", "readyReplicas", "availableReplicas", "unavailableReplicas")
    ceilings = (*((counter, "replicas") for counter in counters[1:4]), ("availableReplicas", "readyReplicas"))
    defaults = DEFAULTS

    def changes_generation(self, obj: Obj, old: Obj) -> bool:
        """Annotations count, since they are copied to the ReplicaSets."""
        return super().changes_generation(obj, old) or annotations_of(obj) != annotations_of(old)

    def prepare_status(self, context: Context, obj: Draft, old: Obj) -> None:
        super().prepare_status(context, obj, old)
        obj.update(with_metadata(obj, labels=old["metadata"].get("labels")))

    def validate(self, obj: Obj, old: Obj | None) -> Errors:
        spec = obj["spec"]
        amounts = ("replicas", "minReadySeconds", "revisionHistoryLimit", "progressDeadlineSeconds")
        yield from checks.non_negative_fields(spec, "spec", *amounts)
        yield from validate_selection(spec, "Deployment", old and old["spec"])
        yield from _validate_strategy(spec["strategy"], "spec.strategy")
        yield from checks.non_negative(number_in_annotation(obj, ROLLBACK_TO), "spec.rollback.version")
        if (deadline := spec["progressDeadlineSeconds"]) <= spec.get("minReadySeconds", 0):
            yield FieldError.invalid("spec.progressDeadlineSeconds", deadline, "must be greater than minReadySeconds")

    def cells(self, obj: Obj, now: float) -> Cells:
        ready, *others = counts(obj["status"], "readyReplicas", "updatedReplicas", "availableReplicas")
        return [name_of(obj), f"{ready}/{obj['spec']['replicas']}", *others, age_of(obj, now), *wide_cells(obj["spec"])]


def _validate_strategy(strategy: Obj, path: str) -> Errors:
    at = f"{path}.rollingUpdate"
    if strategy["type"] == "RollingUpdate":
        unavailable, surge = strategy["rollingUpdate"]["maxUnavailable"], strategy["rollingUpdate"]["maxSurge"]
        yield from checks.int_or_percent(unavailable, f"{at}.maxUnavailable", at_most_100=True)
        yield from checks.int_or_percent(surge, f"{at}.maxSurge")
        if not checks.amount_of(unavailable) and not checks.amount_of(surge):
            yield FieldError.invalid(f"{at}.maxUnavailable", unavailable, "may not be 0 when `maxSurge` is 0")
    elif strategy["type"] != "Recreate":
        yield FieldError.not_supported(path, strategy, ("Recreate", "RollingUpdate"))
    elif "rollingUpdate" in strategy:
        yield FieldError.forbidden(at, "may not be specified when strategy `type` is 'Recreate'")
