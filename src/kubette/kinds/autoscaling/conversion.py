"""Between autoscaling/v2, which is stored, and v1, which keeps all but a CPU target in annotations."""

from collections.abc import Callable, Mapping
from typing import Any

import msgspec

from kubette.api.objects import EMPTY, Obj, annotations_of, dig, with_metadata, with_value
from kubette.api.schema import named_schema
from kubette.registry import decoding
from kubette.registry.decoding import Defaults
from kubette.registry.scalars import Mismatch

_PREFIX = "autoscaling.alpha.kubernetes.io/"
_V1_ANNOTATIONS = tuple(_PREFIX + name for name in ("metrics", "current-metrics", "conditions", "behavior"))
_METRICS, _CURRENT_METRICS, _CONDITIONS, _BEHAVIOR = _V1_ANNOTATIONS
_GO_ESCAPES = {ord(character): f"\\u{ord(character):04x}" for character in "<>&"}

# For each metric source: the fields of its v1 form, in order, and where v2 has them. A "!" marks a quantity
# that v1 always writes.
Layout = Mapping[str, Mapping[str, str]]
_RESOURCE_TARGET = {
    "name": "name",
    "targetAverageUtilization": "target.averageUtilization",
    "targetAverageValue": "target.averageValue",
}
_TARGETS: Layout = {
    "object": {
        "target": "describedObject",
        "metricName": "metric.name",
        "targetValue": "!target.value",
        "selector": "metric.selector",
        "averageValue": "target.averageValue",
    },
    "pods": {"metricName": "metric.name", "targetAverageValue": "!target.averageValue", "selector": "metric.selector"},
    "resource": _RESOURCE_TARGET,
    "containerResource": {**_RESOURCE_TARGET, "container": "container"},
    "external": {
        "metricName": "metric.name",
        "metricSelector": "metric.selector",
        "targetValue": "target.value",
        "targetAverageValue": "target.averageValue",
    },
}
_RESOURCE_READING = {
    "name": "name",
    "currentAverageUtilization": "current.averageUtilization",
    "currentAverageValue": "!current.averageValue",
}
_READINGS: Layout = {
    "object": {
        "target": "describedObject",
        "metricName": "metric.name",
        "currentValue": "!current.value",
        "selector": "metric.selector",
        "averageValue": "current.averageValue",
    },
    "pods": {
        "metricName": "metric.name",
        "currentAverageValue": "!current.averageValue",
        "selector": "metric.selector",
    },
    "resource": _RESOURCE_READING,
    "containerResource": {**_RESOURCE_READING, "container": "container"},
    "external": {
        "metricName": "metric.name",
        "metricSelector": "metric.selector",
        "currentValue": "!current.value",
        "currentAverageValue": "current.averageValue",
    },
}
_DEFAULT_METRICS = [
    {"type": "Resource", "resource": {"name": "cpu", "target": {"type": "Utilization", "averageUtilization": 80}}}
]
_SCALE_UP = {
    "stabilizationWindowSeconds": 0,
    "selectPolicy": "Max",
    "policies": [
        {"type": "Pods", "value": 4, "periodSeconds": 15},
        {"type": "Percent", "value": 100, "periodSeconds": 15},
    ],
}
_SCALE_DOWN = {"selectPolicy": "Max", "policies": [{"type": "Percent", "value": 100, "periodSeconds": 15}]}
DEFAULTS = Defaults({"autoscaling.v1.HorizontalPodAutoscalerSpec": {"minReplicas": 1}})


@DEFAULTS.of("autoscaling.v2.HorizontalPodAutoscalerSpec")
def _default_autoscaler_spec(spec: dict[str, Any]) -> None:
    spec.setdefault("minReplicas", 1)
    spec.setdefault("metrics", _DEFAULT_METRICS)
    if (behavior := spec.get("behavior")) is not None:
        spec["behavior"] = {
            "scaleUp": {**_SCALE_UP, **behavior.get("scaleUp", EMPTY)},
            "scaleDown": {**_SCALE_DOWN, **behavior.get("scaleDown", EMPTY)},
        }


def without_v1_annotations(obj: Obj) -> Obj:
    """Without the annotations that only v1 has."""
    annotations = annotations_of(obj)
    if not any(key in annotations for key in _V1_ANNOTATIONS):
        return obj
    return with_metadata(
        obj, annotations={key: annotations[key] for key in annotations if key not in _V1_ANNOTATIONS} or None
    )


def converted(obj: Obj, api_version: str) -> Obj:
    """For the field manager: the object may be incomplete, and gets no defaults but v1's implied CPU target."""
    schema = named_schema(f"io.k8s.api.{obj['apiVersion'].replace('/', '.')}.HorizontalPodAutoscaler")
    whole = {"metadata": EMPTY, **decoding.decode(schema, obj)[0]}
    if api_version.endswith("v1"):
        return to_v1(whole)
    return with_value(to_v2(whole, default_behavior=False), ("spec", "minReplicas"), whole["spec"].get("minReplicas"))


def to_v1(obj: Obj) -> Obj:
    spec, status = dict(obj["spec"]), {"currentReplicas": 0, **obj["status"]}
    metrics, readings = spec.pop("metrics", ()), status.pop("currentMetrics", None) or ()
    if targets := [percent for metric in metrics if (percent := _cpu_percent(metric, "target")) is not None]:
        spec["targetCPUUtilizationPercentage"] = targets[0]
    if levels := [percent for metric in readings if (percent := _cpu_percent(metric, "current")) is not None]:
        status["currentCPUUtilizationPercentage"] = levels[-1]
    conditions, behavior = status.pop("conditions", ()), spec.pop("behavior", None)
    carried = {
        _METRICS: [_flattened(each, _TARGETS) for each in metrics if _cpu_percent(each, "target") is None],
        _CURRENT_METRICS: [_flattened(each, _READINGS) for each in readings],
        _CONDITIONS: [_in_order(each, "HorizontalPodAutoscalerCondition") for each in conditions],
        _BEHAVIOR: behavior is not None
        and {_capital(key): _go_rules(behavior.get(key)) for key in ("scaleUp", "scaleDown")},
    }
    texts = {key: msgspec.json.encode(value).decode().translate(_GO_ESCAPES) for key, value in carried.items() if value}
    obj = with_metadata(obj, annotations={**annotations_of(without_v1_annotations(obj)), **texts} or None)
    return {**obj, "apiVersion": "autoscaling/v1", "spec": spec, "status": status}


def to_v2(obj: Obj, *, default_behavior: bool = True) -> Obj:
    """As upstream, an annotation that cannot be read is ignored."""
    spec, status, annotations = dict(obj["spec"]), dict(obj["status"]), annotations_of(obj)
    metrics = _read(annotations.get(_METRICS), "MetricSpec", lambda each: _nested(each, _TARGETS)) or []
    if (target := spec.pop("targetCPUUtilizationPercentage", None)) is not None:
        metrics.append(_cpu_metric("target", {"type": "Utilization", "averageUtilization": target}))
    if metrics:
        spec["metrics"] = metrics
    behaviors = _read(f"[{annotations.get(_BEHAVIOR, '')}]", "HorizontalPodAutoscalerBehavior", _lowered)
    given = {"behavior": behaviors[0]} if behaviors and behaviors[0] else {}
    spec = _decoded(spec | given, "HorizontalPodAutoscalerSpec") | ({} if default_behavior else given)
    readings = _read(annotations.get(_CURRENT_METRICS), "MetricStatus", lambda each: _nested(each, _READINGS))
    if (level := status.pop("currentCPUUtilizationPercentage", None)) is not None and readings is None:
        readings = [_cpu_metric("current", {"averageUtilization": level})]
    status["currentMetrics"] = readings or None
    if conditions := _read(annotations.get(_CONDITIONS), "HorizontalPodAutoscalerCondition", dict):
        status["conditions"] = conditions
    if not status["currentReplicas"]:
        del status["currentReplicas"]
    return {**without_v1_annotations(obj), "apiVersion": "autoscaling/v2", "spec": spec, "status": status}


def _cpu_percent(metric: Obj, side: str) -> int | None:
    is_cpu = metric["type"] == "Resource" and dig(metric, "resource", "name") == "cpu"
    percent: int | None = dig(metric, "resource", side, "averageUtilization") if is_cpu else None
    return percent


def _cpu_metric(side: str, amount: Obj) -> Obj:
    return {"type": "Resource", "resource": {"name": "cpu", side: amount}}


def _flattened(metric: Obj, layout: Layout) -> Obj:
    flat: dict[str, Any] = {"type": metric["type"]}
    for source in (source for source in layout if source in metric):
        flat[source] = {}
        for key, path in layout[source].items():
            value = dig(metric[source], *path.lstrip("!").split("."))
            if key == "target":
                value = _in_order(value, "CrossVersionObjectReference")
            if value is not None or path.startswith("!"):
                flat[source][key] = "0" if value is None else value
    return flat


def _nested(flat: Obj, layout: Layout) -> Obj:
    metric: Obj = {"type": flat.get("type")}
    for source in (source for source in layout if flat.get(source) is not None):
        nested: Obj = {}
        for key, path in layout[source].items():
            value = flat[source].get(key, "0" if path.startswith("!") else None)
            nested = with_value(nested, path.lstrip("!").split("."), value)
        if layout is _TARGETS:
            nested = with_value(nested, ("target", "type"), _target_type(source, nested.get("target", EMPTY)))
        metric = {**metric, source: nested}
    return metric


def _target_type(source: str, target: Obj) -> str:
    if source == "object":
        return "AverageValue" if "averageValue" in target else "Value"
    return "Utilization" if "averageUtilization" in target else "Value" if "value" in target else "AverageValue"


def _go_rules(rules: Obj | None) -> Obj | None:
    """This annotation alone spells its fields as Go does, and omits none."""
    if rules is None:
        return None
    policies = [_capitalized(policy, "HPAScalingPolicy") for policy in rules.get("policies", ())]
    return _capitalized({**rules, "policies": policies or None}, "HPAScalingRules")


def _capitalized(value: Obj, type_name: str) -> Obj:
    return {_capital(key): value.get(key) for key in _fields_of(type_name)}


def _capital(key: str) -> str:
    return key[:1].upper() + key[1:]


def _lowered(value: Any, depth: int = 4) -> Any:
    if type(value) is dict and depth:
        return {key[:1].lower() + key[1:]: _lowered(item, depth - 1) for key, item in value.items()}
    return [_lowered(item, depth - 1) for item in value] if type(value) is list and depth else value


def _fields_of(type_name: str) -> Mapping[str, object]:
    return named_schema(f"io.k8s.api.autoscaling.v2.{type_name}").fields


def _in_order(value: Obj, type_name: str) -> Obj:
    return {key: value[key] for key in _fields_of(type_name) if key in value}


def _decoded(value: Obj, type_name: str) -> dict[str, Any]:
    return decoding.decode(named_schema(f"io.k8s.api.autoscaling.v2.{type_name}"), value, DEFAULTS)[0]


def _read(text: str | None, type_name: str, convert: Callable[[Obj], Obj]) -> list[Obj] | None:
    try:
        return [
            _decoded(convert(item), type_name) for item in msgspec.json.decode(text or "", type=list[dict[str, Any]])
        ]
    except (ValueError, AttributeError, RecursionError, msgspec.DecodeError, Mismatch):
        return None
