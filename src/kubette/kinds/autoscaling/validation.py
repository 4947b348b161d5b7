"""Validates an autoscaler in its v2 form, whose paths upstream reports for v1 too."""

from kubette.api import names
from kubette.api.errors import FieldError
from kubette.api.objects import EMPTY, Obj
from kubette.registry import checks
from kubette.registry.checks import Errors

# In the order that decides which of several is validated.
SOURCES = {
    "Object": "object",
    "External": "external",
    "Pods": "pods",
    "Resource": "resource",
    "ContainerResource": "containerResource",
}
_MAX_WINDOW_SECONDS, _MAX_PERIOD_SECONDS = 3600, 1800


def validate_spec(spec: Obj, old: Obj | None) -> Errors:
    fewest, most = spec["minReplicas"], spec["maxReplicas"]
    floor = 0 if old and old.get("minReplicas") == 0 else 1  # HPAScaleToZero is off
    if fewest < floor:
        yield FieldError.invalid("spec.minReplicas", fewest, f"must be greater than or equal to {floor}")
    if most < 1:
        yield FieldError.invalid("spec.maxReplicas", most, "must be greater than 0")
    if most < fewest:
        yield FieldError.invalid("spec.maxReplicas", most, "must be greater than or equal to `minReplicas`")
    yield from _validate_scale_target(spec["scaleTargetRef"], (old or EMPTY).get("scaleTargetRef", EMPTY))
    for metric, at in checks.items(spec, "metrics", "spec"):
        yield from _validate_metric(metric, at)
    if fewest == 0 and not any(metric["type"] in ("Object", "External") for metric in spec.get("metrics", ())):
        why = "must specify at least one Object or External metric to support scaling to zero replicas"
        yield FieldError.forbidden("spec.metrics", why)
    for direction, rules in spec.get("behavior", EMPTY).items():
        yield from _validate_scaling(rules, f"spec.behavior.{direction}")


def _validate_reference(reference: Obj, path: str) -> Errors:
    for key in ("kind", "name"):
        yield from checks.required_name(names.path_segment, reference[key], f"{path}.{key}")
    if (api_version := reference.get("apiVersion", "")).count("/") > 1:
        yield FieldError.invalid(f"{path}.apiVersion", api_version, f"unexpected GroupVersion string: {api_version}")


def _validate_scale_target(target: Obj, old: Obj) -> Errors:
    yield from _validate_reference(target, "spec.scaleTargetRef")
    api_version = target.get("apiVersion", "")
    unchanged = (target["kind"], api_version) == (old.get("kind"), old.get("apiVersion", ""))
    if not api_version.rpartition("/")[0] and target["kind"] != "ReplicationController" and not unchanged:
        yield FieldError.invalid("spec.scaleTargetRef.apiVersion", api_version, "apiVersion must specify API group")


def _validate_metric(metric: Obj, path: str) -> Errors:
    if not metric["type"]:
        yield FieldError.required(f"{path}.type", "must specify a metric source type")
    yield from checks.one_of(metric["type"], sorted(SOURCES), f"{path}.type")
    expected, present = SOURCES.get(metric["type"]), [key for key in SOURCES.values() if key in metric]
    if present:
        yield from _validate_source(present[0], metric[present[0]], f"{path}.{present[0]}")
    if expected and expected not in present:
        yield FieldError.required(f"{path}.{expected}", "must populate information for the given metric source")
    for key in present if len(present) > 1 else ():
        if key != expected:
            yield FieldError.forbidden(f"{path}.{key}", "must populate the given metric source only")


def _validate_source(key: str, source: Obj, path: str) -> Errors:
    target = source["target"]
    yield from _validate_target(target, f"{path}.target")
    if "metric" in source:
        if not source["metric"]["name"]:
            yield FieldError.required(f"{path}.metric.name", "must specify a metric name")
        yield from checks.follows(names.path_segment, source["metric"]["name"], f"{path}.metric.name")
    elif not source["name"]:
        yield FieldError.required(f"{path}.name", "must specify a resource name")
    if key == "object":
        yield from _validate_reference(source["describedObject"], f"{path}.describedObject")
        if "value" not in target and "averageValue" not in target:
            yield FieldError.required(f"{path}.target.averageValue", "must set either a target value or averageValue")
    elif key == "pods":
        if "averageValue" not in target:
            yield FieldError.required(f"{path}.target.averageValue", "must specify a positive target averageValue")
    elif key == "external":
        if "value" not in target and "averageValue" not in target:
            why = "must set either a target value for metric or a per-pod target"
            yield FieldError.required(f"{path}.target.averageValue", why)
        elif "value" in target and "averageValue" in target:
            why = "may not set both a target value for metric and a per-pod target"
            yield FieldError.forbidden(f"{path}.target.value", why)
    else:
        yield from _validate_resource_source(source, path)


def _validate_resource_source(source: Obj, path: str) -> Errors:
    target = source["target"]
    if "container" in source:
        if source["name"]:
            yield from checks.container_resource_name(source["name"], f"{path}.name")
        if not source["container"]:
            yield FieldError.required(f"{path}.container", "must specify a container")
        yield from checks.follows(names.dns_label, source["container"] or None, f"{path}.container")
    if "averageUtilization" not in target and "averageValue" not in target:
        why = "must set either a target raw value or a target utilization"
        yield FieldError.required(f"{path}.target.averageUtilization", why)
    elif "averageUtilization" in target and "averageValue" in target:
        why = "may not set both a target raw value and a target utilization"
        yield FieldError.forbidden(f"{path}.target.averageValue", why)


def _validate_target(target: Obj, path: str) -> Errors:
    if not target["type"]:
        yield FieldError.required(f"{path}.type", "must specify a metric target type")
    if target["type"] not in ("Utilization", "Value", "AverageValue"):
        yield FieldError.invalid(f"{path}.type", target["type"], "must be either Utilization, Value, or AverageValue")
    for key in ("value", "averageValue"):
        if any(checks.positive_quantity(target.get(key), key)):
            yield FieldError.invalid(f"{path}.{key}", target[key], "must be positive")
    if (percent := target.get("averageUtilization", 1)) < 1:
        yield FieldError.invalid(f"{path}.averageUtilization", percent, "must be greater than 0")


def _validate_scaling(rules: Obj, path: str) -> Errors:
    if (window := rules.get("stabilizationWindowSeconds", 0)) < 0:
        yield FieldError.invalid(f"{path}.stabilizationWindowSeconds", window, "must be greater than or equal to zero")
    yield from _at_most(window, _MAX_WINDOW_SECONDS, f"{path}.stabilizationWindowSeconds")
    yield from checks.one_of(rules.get("selectPolicy"), ("Disabled", "Max", "Min"), f"{path}.selectPolicy")
    if not rules.get("policies"):
        yield FieldError.required(f"{path}.policies", "must specify at least one Policy")
    for policy, at in checks.items(rules, "policies", path):
        yield from checks.one_of(policy["type"], ("Percent", "Pods"), f"{at}.type")
        for key in ("value", "periodSeconds"):
            if policy[key] <= 0:
                yield FieldError.invalid(f"{at}.{key}", policy[key], "must be greater than zero")
        yield from _at_most(policy["periodSeconds"], _MAX_PERIOD_SECONDS, f"{at}.periodSeconds")


def _at_most(value: int, limit: int, path: str) -> Errors:
    if value > limit:
        yield FieldError.invalid(path, value, f"must be less than or equal to {limit}")
