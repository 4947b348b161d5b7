"""Defaults of the kinds that make pods from a template."""

import re
from typing import Any

from kubette.api.errors import quote
from kubette.api.objects import EMPTY, Obj, annotations_of, dig, with_metadata
from kubette.registry.checks import MAX_INT32
from kubette.registry.defaults import defaults_for
from kubette.registry.defaults.constants import fill_defaults
from kubette.registry.scalars import Mismatch

# These annotations stand for numeric fields of older API versions.
ROLLBACK_TO = "deprecated.deployment.rollback.to"
TEMPLATE_GENERATION = "deprecated.daemonset.template.generation"

fill_defaults(
    {
        "apps.v1.ReplicaSetSpec": {"replicas": 1},
        "apps.v1.DeploymentSpec": {"replicas": 1, "revisionHistoryLimit": 10, "progressDeadlineSeconds": 600},
        "apps.v1.DaemonSetSpec": {"revisionHistoryLimit": 10},
        "batch.v1.CronJobSpec": {
            "concurrencyPolicy": "Allow",
            "suspend": False,
            "successfulJobsHistoryLimit": 3,
            "failedJobsHistoryLimit": 1,
        },
    }
)


def _roll_by_default(strategy: dict[str, Any], **pace: int | str) -> None:
    if strategy.setdefault("type", "RollingUpdate") == "RollingUpdate":
        strategy["rollingUpdate"] = pace | strategy.get("rollingUpdate", {})


@defaults_for("apps.v1.DeploymentStrategy")
def _deployment_strategy(strategy: dict[str, Any]) -> None:
    _roll_by_default(strategy, maxUnavailable="25%", maxSurge="25%")


@defaults_for("apps.v1.DaemonSetUpdateStrategy")
def _daemon_set_strategy(strategy: dict[str, Any]) -> None:
    _roll_by_default(strategy, maxUnavailable=1, maxSurge=0)


def number_in_annotation(obj: Obj, key: str) -> int:
    """0 if it is absent. Raises `Mismatch`."""
    if not re.fullmatch("[+-]?[0-9]{1,18}", text := annotations_of(obj).get(key, "0")):
        raise Mismatch(f"strconv.ParseInt: parsing {quote(text)}: invalid syntax")
    return int(text)


def _spell_out(obj: dict[str, Any], key: str) -> None:
    given, text = annotations_of(obj), str(number_in_annotation(obj, key))
    if given.get(key) != text:
        obj.update(with_metadata(obj, annotations={**given, key: text}))


@defaults_for("apps.v1.DaemonSet")
def _daemon_set(daemon_set: dict[str, Any]) -> None:
    _spell_out(daemon_set, TEMPLATE_GENERATION)


@defaults_for("apps.v1.Deployment")
def _deployment(deployment: dict[str, Any]) -> None:
    if ROLLBACK_TO in annotations_of(deployment):
        _spell_out(deployment, ROLLBACK_TO)


@defaults_for("apps.v1.StatefulSetUpdateStrategy")
def _stateful_set_strategy(strategy: dict[str, Any]) -> None:
    if "type" not in strategy or "rollingUpdate" in strategy:
        _roll_by_default(strategy, partition=0)


@defaults_for("apps.v1.StatefulSetSpec")
def _stateful_set_spec(spec: dict[str, Any]) -> None:
    spec.setdefault("replicas", 1)
    spec.setdefault("podManagementPolicy", "OrderedReady")
    spec.setdefault("revisionHistoryLimit", 10)
    key = "persistentVolumeClaimRetentionPolicy"
    spec[key] = {"whenDeleted": "Retain", "whenScaled": "Retain", **spec.get(key, EMPTY)}
    if templates := spec.get("volumeClaimTemplates"):
        header = {"kind": "PersistentVolumeClaim", "apiVersion": "v1"}
        spec["volumeClaimTemplates"] = [{**template, **header} for template in templates]


def _label_like_template(obj: dict[str, Any]) -> Obj | None:
    """Returns the template's labels."""
    labels: Obj | None = dig(obj, "spec", "template", "metadata", "labels")
    if labels and "labels" not in obj["metadata"]:
        obj["metadata"] = with_metadata(obj, labels=labels)["metadata"]
    return labels


@defaults_for("core.v1.ReplicationController")
def _replication_controller(controller: dict[str, Any]) -> None:
    labels = _label_like_template(controller)
    controller["spec"] = {"replicas": 1, **({"selector": labels} if labels else {}), **controller["spec"]}


@defaults_for("batch.v1.PodFailurePolicyOnPodConditionsPattern")
def _condition_pattern(pattern: dict[str, Any]) -> None:
    pattern["status"] = pattern["status"] or "True"


@defaults_for("batch.v1.Job")
def _job(job: dict[str, Any]) -> None:
    """Not for JobSpec, since a CronJob's template is left as written."""
    _label_like_template(job)
    spec = job["spec"]
    defaults = {
        "parallelism": 1,
        "backoffLimit": MAX_INT32 if "backoffLimitPerIndex" in spec else 6,
        "manualSelector": False,
        "completionMode": "NonIndexed",
        "suspend": False,
        "podReplacementPolicy": "Failed" if "podFailurePolicy" in spec else "TerminatingOrFailed",
    }
    if "parallelism" not in spec:
        defaults["completions"] = 1
    if not defaults.keys() <= spec.keys():
        job["spec"] = defaults | spec
