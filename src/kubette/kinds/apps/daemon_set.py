"""DaemonSet. An annotation counts the changes to its template."""

from typing import Any

from kubette.api.errors import FieldError
from kubette.api.objects import Obj, annotations_of, name_of
from kubette.kinds.core.pod.defaults import DEFAULTS as POD_DEFAULTS
from kubette.kinds.core.pod.printing import labels_text
from kubette.kinds.printing import age_of
from kubette.kinds.workloads import (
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

_SHOWN = (
    "desiredNumberScheduled",
    "currentNumberScheduled",
    "numberReady",
    "updatedNumberScheduled",
    "numberAvailable",
)
TEMPLATE_GENERATION = "deprecated.daemonset.template.generation"  # a number: it was a field in older API versions
DEFAULTS = Defaults({"apps.v1.DaemonSetSpec": {"revisionHistoryLimit": 10}}, embeds=[POD_DEFAULTS])


@DEFAULTS.of("apps.v1.DaemonSetUpdateStrategy")
def _default_daemon_set_strategy(strategy: dict[str, Any]) -> None:
    roll_by_default(strategy, maxUnavailable=1, maxSurge=0)


@DEFAULTS.of("apps.v1.DaemonSet")
def _default_daemon_set(daemon_set: dict[str, Any]) -> None:
    normalize_number(daemon_set, TEMPLATE_GENERATION)


class DaemonSetStrategy(WorkloadStrategy):
    counters = (*_SHOWN, "numberMisscheduled", "numberUnavailable")
    defaults = DEFAULTS

    def prepare_create(self, context: Context, obj: Draft) -> None:
        super().prepare_create(context, obj)
        _set_template_generation(obj, max(_template_generation(obj), 1))

    def prepare_update(self, context: Context, obj: Draft, old: Obj) -> None:
        super().prepare_update(context, obj, old)
        _set_template_generation(obj, _template_generation(old) + self.differs(obj, old, "spec", "template"))

    def prepare_status(self, context: Context, obj: Draft, old: Obj) -> None:
        super().prepare_status(context, obj, old)
        _set_template_generation(obj, _template_generation(old))

    def validate(self, obj: Obj, old: Obj | None) -> Errors:
        spec = obj["spec"]
        yield from validate_selection(spec, "DaemonSet", old and old["spec"])
        yield from checks.non_negative_fields(spec, "spec", "minReadySeconds", "revisionHistoryLimit")
        strategy = spec["updateStrategy"]
        if strategy["type"] == "RollingUpdate":
            yield from _validate_pace(strategy["rollingUpdate"], "spec.updateStrategy.rollingUpdate")
        elif strategy["type"] != "OnDelete":
            yield FieldError.not_supported("spec.updateStrategy", strategy, ("RollingUpdate", "OnDelete"))

    def cells(self, obj: Obj, now: float) -> Cells:
        nodes = labels_text(obj["spec"]["template"]["spec"].get("nodeSelector"))
        return [name_of(obj), *counts(obj["status"], *_SHOWN), nodes, age_of(obj, now), *wide_cells(obj["spec"])]


def _template_generation(obj: Obj) -> int:
    return number_in_annotation(obj, TEMPLATE_GENERATION)


def _set_template_generation(obj: Draft, generation: int) -> None:
    obj["metadata"]["annotations"] = {**annotations_of(obj), TEMPLATE_GENERATION: str(generation)}


def _validate_pace(pace: Obj, path: str) -> Errors:
    for key in ("maxUnavailable", "maxSurge"):
        yield from checks.int_or_percent(pace[key], f"{path}.{key}", at_most_100=True)
    unavailable, surge = checks.amount_of(pace["maxUnavailable"]), checks.amount_of(pace["maxSurge"])
    if unavailable and surge:
        yield FieldError.invalid(f"{path}.maxSurge", pace["maxSurge"], "may not be set when maxUnavailable is non-zero")
    elif not unavailable and not surge:
        yield FieldError.required(f"{path}.maxUnavailable", "cannot be 0 when maxSurge is 0")
