"""Ties pods to workloads where a dump that was written by hand, or cleaned, leaves that to labels and names."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from typing import Any

from kubette.api.objects import (
    EMPTY,
    Obj,
    controller_of,
    controller_reference,
    key_of,
    key_text,
    labels_of,
    name_of,
    namespace_of,
    uid_of,
    with_metadata,
)
from kubette.api.resource import Resource
from kubette.api.resources import DEPLOYMENTS, JOBS, PODS, REPLICA_SETS
from kubette.api.selectors import Selector
from kubette.planner.dumps.dump import WORKLOADS, Dump, made_up_uid, selector_of, with_selected_labels

_BY_KIND = {resource.kind: resource for resource in WORKLOADS}


def complete(dump: Dump) -> None:
    _make_uids_unique(dump)
    for resource in dump:
        for obj in dump.all(resource):
            owners = obj["metadata"].get("ownerReferences", ())
            if owners and not all(_is_whole(dump, obj, each) for each in owners):
                dump.put(resource, with_metadata(obj, ownerReferences=[_whole(dump, obj, each) for each in owners]))
    _adopt(dump, REPLICA_SETS, [DEPLOYMENTS])
    _adopt(dump, PODS, [each for each in WORKLOADS if each not in (DEPLOYMENTS, JOBS)])
    _adopt(dump, PODS, [DEPLOYMENTS])
    for pod in dump.all(PODS):
        if (owner := dump.controller(pod)) and (labelled := with_selected_labels(owner, pod)) is not pod:
            dump.put(PODS, labelled)
    _put_sets_between(dump)


def _make_uids_unique(dump: Dump) -> None:
    seen: set[str] = set()
    for resource in (*WORKLOADS, PODS):
        for obj in dump.all(resource):
            if uid_of(obj) in seen:
                dump.put(resource, with_metadata(obj, uid=made_up_uid(resource.kind, key_of(obj))))
            seen.add(uid_of(obj))


def _named_by(dump: Dump, dependent: Obj, reference: Obj) -> Obj | None:
    resource = _BY_KIND.get(reference["kind"])
    if resource is None or ("." in reference["apiVersion"] and reference["apiVersion"] != resource.api_version):
        return None  # a custom kind may have a built-in one's name
    return dump[resource].get((namespace_of(dependent), reference["name"]))


def _is_whole(dump: Dump, dependent: Obj, reference: Obj) -> bool:
    if owner := _named_by(dump, dependent, reference):
        return "controller" in reference and (reference["uid"], reference["apiVersion"]) == (
            uid_of(owner),
            owner["apiVersion"],
        )
    is_decided = "controller" in reference or reference["kind"] not in _BY_KIND
    return bool(is_decided and reference["uid"] and reference["apiVersion"])


def _whole(dump: Dump, dependent: Obj, reference: Obj) -> Obj:
    key, resource = (namespace_of(dependent), reference["name"]), _BY_KIND.get(reference["kind"])
    owner = _named_by(dump, dependent, reference)
    return {
        "controller": resource is not None and len(dependent["metadata"]["ownerReferences"]) == 1,
        **reference,
        "apiVersion": owner["apiVersion"] if owner else reference["apiVersion"] or (resource or PODS).api_version,
        "uid": uid_of(owner) if owner else reference["uid"] or made_up_uid(reference["kind"], key),
    }


def _adopt(dump: Dump, resource: Resource[Any], adopters: Iterable[Resource[Any]]) -> None:
    if not (orphans := [obj for obj in dump.all(resource) if not controller_of(obj)]):
        return
    candidates: defaultdict[str, list[tuple[Selector, Obj]]] = defaultdict(list)
    for kind in adopters:
        # A Deployment that has ReplicaSets leaves stray pods alone.
        taken = _with_sets(dump) if kind is DEPLOYMENTS and resource is PODS else set()
        for owner in dump.all(kind):
            if uid_of(owner) not in taken and not (selector := selector_of(owner)).everything:
                candidates[namespace_of(owner)].append((selector, owner))
    for obj in orphans:
        for selector, owner in candidates[namespace_of(obj)]:
            is_member = owner["kind"] != "StatefulSet" or name_of(obj).rpartition("-")[0] == name_of(owner)
            if is_member and selector.matches(labels_of(obj)):
                owners = [*obj["metadata"].get("ownerReferences", ()), controller_reference(owner)]
                dump.put(resource, with_metadata(obj, ownerReferences=owners))
                dump.notes.add("Assumed to belong to the workload that selects them", key_text(key_of(obj)))
                break


def _with_sets(dump: Dump) -> set[str]:
    implied = {
        (namespace_of(pod), owner["name"].rpartition("-")[0]) for pod in dump.all(PODS) if (owner := controller_of(pod))
    }
    seen = {uid_of(each) for key, each in dump[DEPLOYMENTS].items() if key in implied}
    return seen | {owner["uid"] for each in dump.all(REPLICA_SETS) if (owner := controller_of(each))}


def _put_sets_between(dump: Dump) -> None:
    """A pod that names a Deployment gets a ReplicaSet's name instead, and that set is assumed later."""
    for pod in dump.all(PODS):
        owner: Obj = controller_of(pod) or EMPTY
        if owner.get("kind") == "Deployment":
            key = namespace_of(pod), f"{owner['name']}-assumed"
            between = {**owner, "kind": "ReplicaSet", "name": key[1], "uid": made_up_uid("ReplicaSet", key)}
            dump.put(PODS, with_metadata(pod, ownerReferences=[between]))
