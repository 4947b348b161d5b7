"""Dumps as someone would write them by hand, with no more fields than it takes."""

import json
from collections import Counter
from pathlib import Path
from unittest import mock

from click.testing import CliRunner

from kubette.cli.app import app

EXAMPLE = Path(__file__).parents[2] / "examples/planner/dump.json"
ZONE, HOSTNAME = "topology.kubernetes.io/zone", "kubernetes.io/hostname"


def obj(api_version, kind, name, metadata=None, **fields):
    return {"apiVersion": api_version, "kind": kind, "metadata": {"name": name, **(metadata or {})}, **fields}


def node(name, cpu="4", zone="a", **spec):
    status = {"allocatable": {"cpu": cpu, "memory": "16Gi", "pods": "110"}}
    return obj("v1", "Node", name, {"labels": {HOSTNAME: name, ZONE: zone}}, spec=spec, status=status)


TWO = [node("n1"), node("n2", zone="b")]


def down(machine):
    return machine | {"status": machine["status"] | {"conditions": [{"type": "Ready", "status": "Unknown"}]}}


def annotated(thing, key, value):
    return thing | {"metadata": thing["metadata"] | {"annotations": {key: value}}}


def pod_spec(cpu="1", **spec):
    return {"containers": [{"name": "main", "image": "app:1", "resources": {"requests": {"cpu": cpu}}}], **spec}


def pod(name, on=None, metadata=None, **spec):
    return obj("v1", "Pod", name, metadata, spec=pod_spec(**spec) | ({"nodeName": on} if on else {}))


def owned_by(kind, name, api_version="apps/v1"):
    owner = {"apiVersion": api_version, "kind": kind, "name": name, "uid": f"uid-{name}", "controller": True}
    return {"labels": {"app": name}, "ownerReferences": [owner]}


def workload(name, replicas=1, kind="Deployment", **spec):
    template = {"metadata": {"labels": {"app": name}}, "spec": pod_spec(**spec)}
    count = {} if kind == "DaemonSet" else {"replicas": replicas}
    return obj("apps/v1", kind, name, spec={**count, "selector": {"matchLabels": {"app": name}}, "template": template})


def running(name, nodes, kind="Deployment", **spec):
    """A workload and its pods, tied by their labels alone."""
    pods = [pod(f"{name}-{index}", on, {"labels": {"app": name}}, **spec) for index, on in enumerate(nodes)]
    return [workload(name, len(nodes), kind, **spec), *pods]


def budget(app, name=None, **spec):
    return obj(
        "policy/v1", "PodDisruptionBudget", name or app, spec={"selector": {"matchLabels": {"app": app}}, **spec}
    )


def job(name, on, restart="Never", **spec):
    """A Job and its one pod."""
    owner = obj("batch/v1", "Job", name, spec={"template": {"spec": pod_spec(restartPolicy=restart)}, **spec})
    return [owner, pod(f"{name}-0-x", on, owned_by("Job", name, "batch/v1"), restartPolicy=restart)]


def disk(name, label=None, value=None, mode="ReadWriteOnce"):
    """A PersistentVolume and its bound claim, in reach of the nodes that have the label."""
    common = {"accessModes": [mode], "storageClassName": ""}
    volume = {"capacity": {"storage": "1Gi"}, "csi": {"driver": "disk.example.com", "volumeHandle": name}, **common}
    volume["claimRef"] = {"namespace": "default", "name": name}
    if label:
        term = {"matchExpressions": [{"key": label, "operator": "In", "values": [value]}]}
        volume["nodeAffinity"] = {"required": {"nodeSelectorTerms": [term]}}
    claim = {"volumeName": name, "resources": {"requests": {"storage": "1Gi"}}, **common}
    kinds = (("PersistentVolume", volume), ("PersistentVolumeClaim", claim))
    return [obj("v1", kind, name, spec=spec, status={"phase": "Bound"}) for kind, spec in kinds]


def using(claim):
    return {"volumes": [{"name": "data", "persistentVolumeClaim": {"claimName": claim}}]}


def policy(expression, resource="pods", params=None):
    """A ValidatingAdmissionPolicy and its binding. `params` names a ConfigMap."""
    rule = {"apiGroups": ["*"], "apiVersions": ["*"], "operations": ["CREATE", "UPDATE"], "resources": [resource]}
    spec = {"matchConstraints": {"resourceRules": [rule]}, "validations": [{"expression": expression}]}
    binding = {"policyName": "rule", "validationActions": ["Deny"]}
    if params:
        spec["paramKind"] = {"apiVersion": "v1", "kind": "ConfigMap"}
        binding["paramRef"] = {"name": params, "namespace": "default", "parameterNotFoundAction": "Deny"}
    kinds = (("ValidatingAdmissionPolicy", spec), ("ValidatingAdmissionPolicyBinding", binding))
    return [obj("admissionregistration.k8s.io/v1", kind, "rule", spec=each) for kind, each in kinds]


def priority_class(name, value):
    return obj("scheduling.k8s.io/v1", "PriorityClass", name, value=value)


def apart(app, key=HOSTNAME):
    term = {"labelSelector": {"matchLabels": {"app": app}}, "topologyKey": key}
    return {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}


def as_list(objects):
    return json.dumps({"apiVersion": "v1", "items": objects, "kind": "List"}, indent=1)


def printed(*arguments):
    """Runs the command in this process, whose garbage collector it must not retune."""
    with mock.patch("gc.set_threshold"):
        return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)


def outcomes(report):
    return dict(Counter(entry["outcome"] for entry in report["pods"]))


def entries(report, outcome):
    return [entry for entry in report["pods"] if entry["outcome"] == outcome]


def names(report, outcome):
    return [entry["name"] for entry in entries(report, outcome)]


def hits(report, *words):
    """The workloads under the causes that have these words."""
    causes = [each for each in report["causes"] if all(word in each["text"] for word in words)]
    return [hit["workload"] for each in causes for hit in each["workloads"]]


def judged(report, verdict, *words):
    """Whether it has this verdict, and a cause with these words."""
    is_named = any(all(word in each["text"] for word in words) for each in report["causes"])
    assert report["verdict"] == verdict and (is_named or not words), (report["summary"], report["causes"])
    return report["ok"] == (verdict == "safe")


def ready_counts(report):
    return {
        each["name"]: [each[key] for key in ("wanted", "before", "lowest", "after")] for each in report["workloads"]
    }


def warns(report, *words):
    return any(all(word in line for word in words) for line in report["warnings"])
