"""The kinds that stories of server-side apply are told about, and the forms that their requests are drawn from.

In a form, a tuple is a choice of values. A dict's key and a list's item may each be left out, unless the key ends in
"!". Any value that may be left out is now and then null or empty instead.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from random import Random
from typing import Any

from kubette.api.objects import Obj


@dataclass(frozen=True)
class Subject:
    name: str
    kind: str
    plural: str
    forms: Mapping[str, Obj]  # by apiVersion
    subresources: Sequence[str] = ()
    definition: Obj | None = None
    later: Subject | None = None  # the same after a change to its CRD


def drawn(form: Any, random: Random) -> Any:
    if type(form) is tuple:
        return drawn(random.choice(form), random)
    if type(form) is list:
        return [drawn(item, random) for item in random.sample(form, random.randint(1, len(form)))]
    if type(form) is not dict:
        return form
    result = {}
    for key, child in form.items():
        if key.endswith("!"):
            result[key[:-1]] = drawn(child, random)
        elif (roll := random.random()) < 0.45:
            result[key] = drawn(child, random)
        elif roll < 0.47:
            result[key] = None
        elif roll < 0.52 and type(child) in (dict, list):
            result[key] = type(child)()
    return result


WORD, NUMBER = ("a", "b"), (1, 2)
TAGS = {"x": WORD, "y": WORD}
METADATA = {
    "labels": ({"x!": WORD}, {"x!": WORD, "y!": WORD}, {"y!": WORD}, {}),
    "finalizers": (["example.com/a", "example.com/b"],),
}
_CONDITIONS = [{"type!": name, "status!": ("True", "False"), "reason": WORD} for name in ("A", "B")]


def _container(name: str) -> Obj:
    return {
        "name!": name,
        "image!": WORD,
        "args": ["a", "b"],
        "env": [{"name!": "A", "value": WORD}, {"name!": "B", "value": WORD}],
        "ports": [{"containerPort!": 80, "protocol": ("TCP", "UDP")}, {"containerPort!": 81, "name": WORD}],
        "resources": {"limits": {"cpu": ("1", "1000m", 2)}},
    }


_DEPLOYMENT = {
    "metadata": {**METADATA, "creationTimestamp": None},
    "spec!": {
        "replicas": NUMBER,
        "paused": (True, False),
        "selector!": {"matchLabels!": {"app!": "a"}},
        "strategy": {"rollingUpdate": {"maxSurge": (1, "50%")}},
        "template!": {
            "metadata!": {"labels!": {"app!": "a", **TAGS}},
            "spec!": {"containers!": [_container("a"), _container("b")], "nodeSelector": TAGS},
        },
    },
    "status": {"replicas": NUMBER, "conditions": _CONDITIONS},
}
_SERVICE = {
    "spec!": {
        "selector": TAGS,
        "ports!": [{"name!": "a", "port!": 80, "targetPort": (1, "a")}, {"name!": "b", "port!": 81, "protocol": "UDP"}],
        "sessionAffinity": ("None", "ClientIP"),
    }
}
_PEERS = [{"podSelector!": {"matchLabels": TAGS}}]
_POLICY = {"spec": {"podSelector": {"matchLabels": TAGS}, "ingress": [{"from": _PEERS}], "policyTypes": ["Ingress"]}}
_RULES = [{"apiGroups!": [""], "resources!": [WORD], "verbs!": ["get"], "resourceNames": ["a"]}]
_SCALED = {"scaleTargetRef!": {"kind!": "Deployment", "name!": WORD, "apiVersion!": "apps/v1"}, "maxReplicas!": (3, 4)}
_METRICS = [
    {
        "type!": "Resource",
        "resource!": {"name!": name, "target!": {"type!": "Utilization", "averageUtilization!": (50, 60)}},
    }
    for name in ("cpu", "memory")
]
_AUTOSCALER = {
    "autoscaling/v1": {
        "metadata": {"annotations": TAGS},
        "spec!": {**_SCALED, "minReplicas": NUMBER, "targetCPUUtilizationPercentage": (50, 60)},
        "status": {"desiredReplicas": NUMBER},
    },
    "autoscaling/v2": {
        "metadata": {"annotations": TAGS},
        "spec!": {
            **_SCALED,
            "minReplicas": NUMBER,
            "metrics": _METRICS,
            "behavior": {"scaleUp": {"stabilizationWindowSeconds": NUMBER}},
        },
        "status": {"desiredReplicas": NUMBER},
    },
}
_EVENT = {"metadata": METADATA, "eventTime!": "2020-01-01T00:00:00.000000Z", "reportingInstance!": "a"}
_EVENT |= {"type!": "Normal", "action!": "a", "reason!": "a"}
_ABOUT = {"namespace!": "a", "name": WORD}
_EVENTS = {
    "v1": {**_EVENT, "reportingComponent!": "a", "involvedObject!": _ABOUT, "message": WORD},
    "events.k8s.io/v1": {**_EVENT, "reportingController!": "a", "regarding!": _ABOUT, "note": WORD},
}
BUILT_IN = [
    Subject("configmap", "ConfigMap", "configmaps", {"v1": {"metadata": METADATA, "data": TAGS}}),
    Subject("secret", "Secret", "secrets", {"v1": {"data": {"x": ("YQ==", ""), "z": "Yg=="}, "stringData": TAGS}}),
    Subject("deployment", "Deployment", "deployments", {"apps/v1": _DEPLOYMENT}, ("status", "scale")),
    Subject("service", "Service", "services", {"v1": _SERVICE}),
    Subject("policy", "NetworkPolicy", "networkpolicies", {"networking.k8s.io/v1": _POLICY}),
    Subject("role", "Role", "roles", {"rbac.authorization.k8s.io/v1": {"metadata": METADATA, "rules": _RULES}}),
    Subject("autoscaler", "HorizontalPodAutoscaler", "horizontalpodautoscalers", _AUTOSCALER, ("status",)),
    Subject("event", "Event", "events", _EVENTS),
]

_TEXT, _INTEGER = {"type": "string"}, {"type": "integer"}
_TEXTS = {"type": "object", "additionalProperties": _TEXT}
_ATOMIC = {"x-kubernetes-map-type": "atomic"}


def _object(**properties: Obj) -> Obj:
    return {"type": "object", "properties": properties}


def _list(items: Obj, list_type: str, *keys: str) -> Obj:
    keyed = {"x-kubernetes-list-map-keys": list(keys)} if keys else {}
    return {"type": "array", "items": items, "x-kubernetes-list-type": list_type, **keyed}


# The fields of a custom resource's spec, each as its schema and its form.
Fields = Mapping[str, tuple[Obj, Any]]
_PORT = {**_object(name=_TEXT, port=_INTEGER, mode={**_TEXT, "default": "a"}), "required": ["name"]}
_PORTS = [{"name!": name, "port": NUMBER, "mode": WORD} for name in WORD]
_RANGE, _RANGES = _object(low=_INTEGER, high=_INTEGER), {"low": NUMBER, "high": NUMBER}
_FIRST: Fields = {
    "size": (_INTEGER, NUMBER),
    "tags": (_TEXTS, TAGS),
    "ports": (_list(_PORT, "map", "name"), _PORTS),
    "words": (_list(_TEXT, "set"), ["a", "b", "c"]),
    "range": (_RANGE, _RANGES),
    "pair": (_RANGE | _ATOMIC, _RANGES),
}
_LOOSE: Fields = {
    "size": ({**_INTEGER, "default": 1}, NUMBER),
    "note": ({**_TEXT, "nullable": True}, WORD),
    "range": ({**_RANGE, "nullable": True}, _RANGES),
    "limits": ({**_object(top={**_INTEGER, "default": 1}, low=_INTEGER), "default": {}}, {"top": NUMBER, "low": 1}),
    "groups": ({"type": "object", "additionalProperties": _RANGE}, {"x": _RANGES, "y": _RANGES}),
    "free": ({"type": "object", "x-kubernetes-preserve-unknown-fields": True}, {"x": (1, TAGS, ["a"]), "y": TAGS}),
    "any": ({"x-kubernetes-preserve-unknown-fields": True}, (1, "a", TAGS, ["a"])),
    "port": ({"x-kubernetes-int-or-string": True}, (1, "a")),
}
_RESHAPED: Fields = {
    "size": _FIRST["size"],
    "tags": (_TEXTS | _ATOMIC, TAGS),
    "ports": (_list(_PORT, "atomic"), _PORTS),
    "words": (_list(_TEXT, "atomic"), ["a", "b", "c"]),
    "range": (_RANGE | _ATOMIC, _RANGES),
    "pair": (_RANGE, _RANGES),
}
_RETYPED: Fields = {
    "size": (_TEXT, WORD),
    "ports": (_list(_PORT, "map", "name", "mode"), _PORTS),
    "range": (_object(low=_INTEGER, step={**_INTEGER, "default": 1}), {"low": NUMBER, "step": NUMBER}),
}
_RENAMED: Fields = {("count" if name == "size" else name): field for name, field in _FIRST.items()}


def converted(obj: Obj, api_version: str) -> Obj:
    """What the conversion webhook does: v1's `size` is v2's `count`."""
    renamed = {"size": "count"} if api_version.endswith("v2") else {"count": "size"}
    spec = {"spec": {renamed.get(key, key): value for key, value in obj["spec"].items()}} if obj.get("spec") else {}
    return {**obj, **spec, "apiVersion": api_version}


def custom(domain: str, webhook: Obj | None) -> Iterator[Subject]:
    """`webhook` is the clientConfig of one that does what `converted` does."""

    def subject(name: str, versions: Mapping[str, Fields], later: Mapping[str, Fields] = {}, **spec: Obj) -> Subject:
        group, scale = f"{name}.{domain}", {"specReplicasPath": ".spec.size", "statusReplicasPath": ".status.size"}
        subresources = {"status": {}} | ({"scale": scale} if name == "plain" else {})
        declared, forms = [], {}
        for version, fields in versions.items():
            schema = _object(
                spec=_object(**{key: schema for key, (schema, _) in fields.items()}),
                status=_object(size=_INTEGER, words=_FIRST["words"][0]),
            )
            declared.append(
                {"name": version, "served": True, "storage": version == "v1"}
                | {"schema": {"openAPIV3Schema": schema}, "subresources": subresources}
            )
            forms[f"{group}/{version}"] = {
                "metadata": {**METADATA, "creationTimestamp": None} if name == "plain" else METADATA,
                "spec": {key: form for key, (_, form) in fields.items()},
                "status": {"size": NUMBER, "words": ["a", "b"]},
            }
        names = {"kind": "Widget", "plural": "widgets"}
        definition = {
            "metadata": {"name": f"widgets.{group}"},
            "spec": {"group": group, "scope": "Namespaced", "names": names, "versions": declared, **spec},
        }
        changed = subject(name, later) if later else None
        return Subject(name, "Widget", "widgets", forms, list(subresources), definition, changed)

    yield subject("plain", {"v1": _FIRST})
    yield subject("loose", {"v1": _LOOSE})
    yield subject("reshaped", {"v1": _FIRST}, {"v1": _RESHAPED})
    yield subject("retyped", {"v1": _FIRST}, {"v1": _RETYPED})
    yield subject("retired", {"v1": _FIRST, "v2": _FIRST}, {"v1": _FIRST})
    yield subject("unconverted", {"v1": _FIRST, "v2": {**_RESHAPED, "note": (_TEXT, WORD)}})
    if webhook:
        hook = {"clientConfig": webhook, "conversionReviewVersions": ["v1"]}
        yield subject("converted", {"v1": _FIRST, "v2": _RENAMED}, conversion={"strategy": "Webhook", "webhook": hook})
