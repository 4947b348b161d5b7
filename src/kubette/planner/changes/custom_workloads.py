"""Foresees the pods of custom objects, whose operators do not run in a plan.

One with replicas and a pod template, such as an Argo Rollout, gets a Deployment that stands in for it. Any other that
asks for resources leaves a gap in the answer.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from kubette.api import quantities
from kubette.api.errors import InputError
from kubette.api.objects import (
    EMPTY,
    Key,
    Obj,
    controller_of,
    controller_reference,
    labels_of,
    namespace_of,
    with_metadata,
    with_value,
)
from kubette.api.pods import is_active
from kubette.api.resource import split_api_version
from kubette.api.resources import DEPLOYMENTS, PODS, REPLICA_SETS
from kubette.formats.files import Document
from kubette.planner.changes.manifests import MAX_REPLICAS, Manifest, check_fields, manifest_of
from kubette.planner.dumps.dump import Dump, template_of
from kubette.planner.dumps.notes import Gap

UNFORESEEN = Gap(
    "These custom objects ask for resources, and their pods cannot be foreseen",
    "Pass --apply the workloads that their operators would make, in place of them.",
    is_in_dump=False,
)
# Their objects name amounts as limits or rules for other objects, and make no pods.
_RULE_GROUPS = ("autoscaling.k8s.io", "karpenter.sh", "kyverno.io", "gatekeeper.sh", "kueue.x-k8s.io", "keda.sh")


def makes_pods(obj: Obj) -> bool:
    """Whether a custom object shows signs of that."""
    if split_api_version(obj["apiVersion"])[0].endswith(_RULE_GROUPS) and obj["kind"] != "ScaledJob":
        return False
    return _asks({key: value for key, value in obj.items() if key not in ("metadata", "status")})


def apart_from_pods(workload: Obj) -> Obj:
    """What its stand-in does not cover."""
    covered = ("template", "replicas", "strategy", "volumeClaimTemplates")
    return {**workload, "spec": {key: value for key, value in workload["spec"].items() if key not in covered}}


def _asks(value: Any) -> bool:
    if type(value) is list:
        return any(map(_asks, value))
    if type(value) is not dict:
        return False
    amounts = [each for key in ("requests", "limits") if type(each := value.get(key)) is dict]
    return (
        any(_is_amount(each) for table in amounts for name, each in table.items() if _is_resource(name))
        or any(_is_amount(value.get(key)) for key in ("cpu", "cores", "memory", "replicas", "instances"))
        or (type(value.get("containers")) is list and any(type(each) is dict for each in value["containers"]))
        or any(map(_asks, value.values()))
    )


def _is_resource(name: str) -> bool:
    return name in ("cpu", "memory", "storage", "ephemeral-storage") or "/" in name or name.startswith("hugepages-")


def _is_amount(value: Any) -> bool:
    try:
        return type(value) in (str, int, float) and quantities.millis(str(value).removesuffix("g")) > 0
    except ValueError:
        return False


def stand_in_for(dump: Dump, document: Document, namespace: str) -> Manifest | None:
    """None unless it is shaped like a Deployment. Raises `InputError`."""
    obj, spec = document.value, document.value.get("spec")
    template = spec.get("template") if type(spec) is dict else None
    if type(template) is not dict or type(template.get("spec")) is not dict or "containers" not in template["spec"]:
        return None
    if not ("replicas" in spec or "selector" in spec) or obj["kind"].endswith(("DaemonSet", "Job")):
        return None
    if type(replicas := spec.get("replicas")) is int and replicas > MAX_REPLICAS:
        raise document.error(f"spec.replicas is limited to {MAX_REPLICAS:,}")
    namespace, name = obj["metadata"].get("namespace") or namespace, obj["metadata"].get("name") or "unnamed"
    is_taken = (namespace, name) in dump[DEPLOYMENTS] and dump.stand_ins.get((namespace, name)) != (obj["kind"], name)
    metadata = {"namespace": namespace, "name": f"{name}-{obj['kind'].lower()}" if is_taken else name}
    fields = {"replicas": replicas, "template": template, "strategy": _strategy(spec.get("strategy"))}
    header = {"apiVersion": DEPLOYMENTS.api_version, "kind": DEPLOYMENTS.kind, "metadata": metadata}
    try:
        check_fields(DEPLOYMENTS, draft := document._replace(value={**header, "spec": fields}))
        labels = labels_of(template_of(manifest_of(DEPLOYMENTS, draft, namespace).obj)) or {"app": name[:63]}
        fields = {**with_value(fields, ("template", "metadata", "labels"), labels), "selector": _selector(spec, labels)}
        manifest = manifest_of(DEPLOYMENTS, document._replace(value={**header, "spec": fields}), namespace)
    except InputError:  # its template is not quite a pod's
        return None
    return manifest._replace(stands_for=f"{obj['kind']} {namespace}/{name}")


def _selector(spec: Obj, labels: Obj) -> Obj:
    given = spec["selector"].get("matchLabels") if type(spec.get("selector")) is dict else None
    return {"matchLabels": given if type(given) is dict and given and given.items() <= labels.items() else labels}


def _strategy(given: Any) -> Obj | None:
    if type(given) is not dict:
        return None
    if given.get("type") == "Recreate":
        return {"type": "Recreate"}
    if "blueGreen" in given:  # both versions run in full for a while
        return {"rollingUpdate": {"maxSurge": "100%", "maxUnavailable": 0}}
    rolling = given.get("rollingUpdate") or given.get("canary")
    if type(rolling) is not dict:
        return None
    return {"rollingUpdate": {key: rolling[key] for key in ("maxSurge", "maxUnavailable") if key in rolling}}


def take_over(dump: Dump, custom: Obj, manifest: Manifest) -> Manifest:
    """Hands what the custom object owns in the dump to its stand-in, so that applying it replaces those pods."""
    key, identity = manifest.target.key, (custom["kind"], custom["metadata"].get("name", "unnamed"))
    dump.stand_ins[key] = identity
    sets = [each for each in dump.all(REPLICA_SETS) if _is_owned(each, key, identity)]
    pods = [each for each in dump.all(PODS) if _is_owned(each, key, identity)]
    running = [pod for pod in (*pods, *_pods_of_absent_sets(dump, key, identity)) if is_active(pod)]
    if not sets and not running:
        return manifest
    if sets:
        template = template_of(max(sets, key=lambda each: each["spec"]["replicas"]))
    else:
        dumped = (each for each in dump.custom_objects if _is_same(each.value, key, identity))
        old = next(filter(None, (stand_in_for(dump, each, key[0]) for each in dumped)), None)
        sample = {"metadata": {"labels": labels_of(running[0])}, "spec": {**running[0]["spec"], "nodeName": None}}
        template = template_of(old.obj) if old else sample
    selector = manifest.obj["spec"]["selector"]
    template = with_value(template, ("metadata", "labels"), {**labels_of(template), **selector["matchLabels"]})
    replicas = sum(each["spec"]["replicas"] for each in sets) + len(running)
    spec = {**manifest.obj["spec"], "replicas": replicas, "template": template}
    owners = [controller_reference(dump.assume(DEPLOYMENTS, key, spec=spec))]
    for resource, owned in ((REPLICA_SETS, sets), (PODS, pods)):
        for each in owned:
            dump.put(resource, with_metadata(each, ownerReferences=owners))
    # Its controller adds such a label to each revision, and that is no change of the template.
    hashes = {name: value for name, value in labels_of(template).items() if name.endswith("-hash")}
    path = ("spec", "template", "metadata", "labels")
    value = with_value(manifest.document.value, path, {**hashes, **labels_of(template_of(manifest.obj))})
    return manifest._replace(document=manifest.document._replace(value=value))


def _is_owned(obj: Obj, key: Key, identity: tuple[str, str]) -> bool:
    owner: Obj = controller_of(obj) or EMPTY
    is_named = namespace_of(obj) == key[0] and (owner.get("kind"), owner.get("name")) == identity
    return is_named and "." in owner["apiVersion"]


def _pods_of_absent_sets(dump: Dump, key: Key, identity: tuple[str, str]) -> Iterator[Obj]:
    for pod in dump[PODS].values() if key[1] == identity[1] else ():
        owner: Obj = controller_of(pod) or EMPTY
        is_named = owner.get("kind") == "ReplicaSet" and (namespace_of(pod), owner["name"].rpartition("-")[0]) == key
        if is_named and (key[0], owner["name"]) not in dump[REPLICA_SETS]:
            yield pod


def _is_same(obj: Obj, key: Key, identity: tuple[str, str]) -> bool:
    metadata = obj["metadata"] if type(obj.get("metadata")) is dict else EMPTY
    return (obj["kind"], metadata.get("name")) == identity and metadata.get("namespace", "default") == key[0]
