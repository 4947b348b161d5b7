"""Fills in what a partial dump leaves out, so that the cluster behaves as the whole one would. It says what it did."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, cast

from kubette.api.objects import (
    EMPTY,
    Key,
    Obj,
    condition_of,
    dig,
    finalizers_of,
    is_terminating,
    key_of,
    key_text,
    labels_of,
    name_of,
    namespace_of,
    with_condition,
    with_metadata,
    with_value,
)
from kubette.api.pods import is_finished, is_ready, node_name_of
from kubette.api.resource import Resource
from kubette.api.resource_claims import FINALIZER, allocation_of
from kubette.api.resources import (
    NAMESPACES,
    NODES,
    PODS,
    PRIORITY_CLASSES,
    RESOURCE_CLAIMS,
    RUNTIME_CLASSES,
    SERVICE_ACCOUNTS,
)
from kubette.api.times import timestamp
from kubette.api.types import Node
from kubette.controllers.nodes.lifecycle import legacy_labels
from kubette.controllers.nodes.taints import is_down, wanted_taints
from kubette.kinds.bootstrap import SYSTEM_NAMESPACES, SYSTEM_PRIORITIES
from kubette.node.kubelet.node_templates import DEFAULT_CAPACITY, healthy_conditions
from kubette.planner.dumps import adoption, assumed_owners, assumed_storage, policies
from kubette.planner.dumps.dump import WORKLOADS, Dump, template_of

NOT_READY: Obj = {"type": "Ready", "status": "False", "lastProbeTime": None}


def complete(dump: Dump, incoming: Sequence[Obj] = ()) -> None:
    """`incoming` are objects that will be created later, and whose needs count too."""
    for node in dump.all(NODES):
        dump.put(NODES, completed_node(dump, node))
    down = {name_of(node) for node in dump.all(NODES) if is_down(node)}
    for pod in dump.all(PODS):
        _complete_pod(dump, pod, down)
    policies.complete(dump)
    adoption.complete(dump)
    assumed_owners.complete(dump)
    kinds = {resource.kind for resource in (PODS, *WORKLOADS)}
    users = [obj for resource in (PODS, *WORKLOADS) for obj in dump.all(resource)]
    users += [obj for obj in incoming if obj["kind"] in kinds]
    defined = {(obj["kind"], key_of(obj)) for obj in incoming}
    _assume_classes(dump, users, defined)
    _resolve_priorities(dump)
    assumed_storage.complete(dump, users, incoming)
    _assume_accounts(dump, users, defined)
    for claim in dump.all(RESOURCE_CLAIMS):  # without it, the claim would keep its devices after its pod is gone
        if allocation_of(claim) and FINALIZER not in finalizers_of(claim):
            dump.put(RESOURCE_CLAIMS, with_metadata(claim, finalizers=[*finalizers_of(claim), FINALIZER]))
    stored = {namespace for resource in dump for namespace, _ in dump[resource]}
    for name in sorted({*stored, *map(namespace_of, incoming)} - {"", *SYSTEM_NAMESPACES}):
        if ("", name) not in dump[NAMESPACES]:
            dump.assume(NAMESPACES, ("", name), spec={"finalizers": ["kubernetes"]})
            if ("Namespace", ("", name)) not in defined:
                dump.notes.add("Assumed namespaces that the dump lacks", name)


def completed_node(dump: Dump, stated_node: Obj) -> Node:
    """As its kubelet and the node controller would leave it."""
    node = cast(Node, stated_node)
    if condition_of(node, "Ready") is None:
        dump.notes.add("Assumed to be Ready, since they state no condition", name_of(node))
        stated = node["status"].get("conditions", ())
        healthy = [each for each in healthy_conditions(dump.time) if not condition_of(node, each["type"])]
        node = with_value(node, ("status", "conditions"), [*stated, *healthy])
    if is_down(node):
        dump.notes.add("Not Ready in the dump, and their pods stay where they are", name_of(node))
    if not (allocatable := node["status"].get("allocatable")):
        dump.notes.add("These nodes state no allocatable resources, so they take no pod", name_of(node))
    elif "pods" not in allocatable:
        dump.notes.add(f"Assumed to take {DEFAULT_CAPACITY['pods']} pods, since they state no limit", name_of(node))
        node = with_value(node, ("status", "allocatable", "pods"), DEFAULT_CAPACITY["pods"])
    if not node["status"].get("capacity"):
        node = with_value(node, ("status", "capacity"), allocatable or {"pods": "0"})
    if labels := legacy_labels(node):
        node = with_metadata(node, labels={**labels_of(node), **labels})
    return with_value(node, ("spec", "taints"), wanted_taints(node, timestamp(dump.time), evict=True) or None)


def _complete_pod(dump: Dump, pod: Obj, down_nodes: set[str]) -> None:
    status, node_name = pod["status"], node_name_of(pod)
    if is_finished(pod):
        return
    if is_terminating(pod):
        dump.notes.add("Terminating in the dump, and assumed to hold their room still", key_text(key_of(pod)))
    if node_name and ("", node_name) not in dump[NODES]:
        dump.notes.add("Pods run on nodes that the dump lacks, and stay there", node_name)
    if not node_name:
        missing: Obj = EMPTY if "phase" in status else {"phase": "Pending"}
    elif status.get("phase", "Running") == "Running" and "conditions" not in status:
        dump.notes.add("Assumed to be ready, since they state no condition", key_text(key_of(pod)))
        since = pod["metadata"]["creationTimestamp"]
        ready = {"type": "Ready", "status": "True", "lastProbeTime": None, "lastTransitionTime": since}
        missing = {"phase": "Running", "conditions": [ready]}
    else:  # with a start time it counts as admitted by its node
        missing = EMPTY if status.get("startTime") else {"startTime": pod["metadata"]["creationTimestamp"]}
    completed = {**pod, "status": {**status, **missing}} if missing else pod
    if node_name in down_nodes and is_ready(completed):  # the node controller would have said so
        conditions = with_condition(completed["status"]["conditions"], NOT_READY, timestamp(dump.time))
        completed = with_value(completed, ("status", "conditions"), conditions)
    if completed is not pod:
        dump.put(PODS, completed)


def _assume_classes(dump: Dump, users: Sequence[Obj], defined: set[tuple[str, Key]]) -> None:
    """A class that is absent is really missing, unless the dump lists no class of its kind."""
    listed = {resource: dump.has_listed(resource) for resource in (PRIORITY_CLASSES, RUNTIME_CLASSES)}

    def lacks(resource: Resource[Any], name: str) -> bool:
        if ("", name) in dump[resource] or name in SYSTEM_PRIORITIES:
            return False
        return (resource.kind, ("", name)) not in defined and not listed[resource]

    for user in users:  # pods come first, and they know their class's values
        spec = template_of(user)["spec"]
        if (name := spec.get("priorityClassName")) and lacks(PRIORITY_CLASSES, name):
            value = spec.get("priority", 0)
            dump.assume(PRIORITY_CLASSES, ("", name), value=value, preemptionPolicy=spec.get("preemptionPolicy"))
            dump.notes.add("Assumed PriorityClasses that the dump lacks", f"{name} ({value})")
        if (name := spec.get("runtimeClassName")) and lacks(RUNTIME_CLASSES, name):
            overhead = {"podFixed": spec["overhead"]} if "overhead" in spec else None
            dump.assume(RUNTIME_CLASSES, ("", name), handler="assumed", overhead=overhead)
            dump.notes.add("Assumed RuntimeClasses that the dump lacks", name)
    if not listed[PRIORITY_CLASSES]:
        _assume_default_priority(dump)


def _assume_default_priority(dump: Dump) -> None:
    """Only the global default gives a pod a class that its template does not name."""
    for pod in dump.all(PODS) if dump[PRIORITY_CLASSES] else ():
        found = dump[PRIORITY_CLASSES].get(("", pod["spec"].get("priorityClassName", "")))
        if found and (owner := dump.controller(pod)) and not dig(template_of(owner), "spec", "priorityClassName"):
            if owner["kind"] != "ReplicaSet":  # the others' pods may be from an older template
                continue
            dump.put(PRIORITY_CLASSES, {**found, "globalDefault": True})
            dump.notes.add("Assumed to be the default PriorityClass", name_of(found))
            return


def _resolve_priorities(dump: Dump) -> None:
    """As admission would have, for pods that were written by hand."""
    classes: dict[str, Obj] = {name: {"value": value} for name, value in SYSTEM_PRIORITIES.items()}
    for each in dump.all(PRIORITY_CLASSES):
        classes[name_of(each)] = each
        if each.get("globalDefault"):
            classes[""] = each
    for pod in dump.all(PODS):
        if "priority" not in (spec := pod["spec"]) and (found := classes.get(spec.get("priorityClassName", ""))):
            policy = {"preemptionPolicy": found["preemptionPolicy"]} if "preemptionPolicy" in found else EMPTY
            dump.put(PODS, {**pod, "spec": {**policy, **spec, "priority": found["value"]}})


def _assume_accounts(dump: Dump, users: Sequence[Obj], defined: set[tuple[str, Key]]) -> None:
    """An account that is absent is really missing, where accounts were listed. A controller makes the default one."""
    is_listed = dump.has_listed(SERVICE_ACCOUNTS)
    unlisted = {namespace for namespace, _ in dump[PODS]} - {namespace for namespace, _ in dump[SERVICE_ACCOUNTS]}
    wanted = ((namespace_of(user), template_of(user)["spec"].get("serviceAccountName", "default")) for user in users)
    for key in dict.fromkeys(wanted):
        if key not in dump[SERVICE_ACCOUNTS] and (key[1] == "default" or not is_listed or key[0] in unlisted):
            dump.assume(SERVICE_ACCOUNTS, key)
            if key[1] != "default" and (SERVICE_ACCOUNTS.kind, key) not in defined:
                dump.notes.add("Assumed service accounts that the dump lacks", key_text(key))
