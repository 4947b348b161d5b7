"""Makes a dump's workloads agree with their pods, so that no controller sees a reason to replace one.

A Deployment without its ReplicaSet, or a StatefulSet without its ControllerRevision, would not know its running pods,
and would make them all again. So what is missing between a workload and its pods is filled in from its template.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from kubette.api.objects import (
    EMPTY,
    Obj,
    annotations_of,
    condition_of,
    controller_of,
    controller_reference,
    dig,
    finalizers_of,
    key_of,
    key_text,
    labels_of,
    name_of,
    namespace_of,
    newest,
    uid_of,
    with_metadata,
    with_value,
)
from kubette.api.pods import is_active, is_finished
from kubette.api.resource import Resource, split_api_version
from kubette.api.resources import (
    CONTROLLER_REVISIONS,
    DAEMON_SETS,
    DEPLOYMENTS,
    JOBS,
    POD_DISRUPTION_BUDGETS,
    PODS,
    REPLICA_SETS,
    STATEFUL_SETS,
)
from kubette.api.selectors import Selector
from kubette.controllers.cluster.disruption import desired_healthy, needs_scale
from kubette.controllers.workloads.deployment_sizes import revision_number
from kubette.controllers.workloads.history import HASH_LABEL, REVISION_LABEL, same_template, template_in
from kubette.controllers.workloads.job_rules import TRACKING
from kubette.planner.dumps.dump import WORKLOAD_KINDS, WORKLOADS, Dump, decoded, label_of, template_of
from kubette.registry.scalars import Mismatch

Groups = defaultdict[str, list[Obj]]  # by their controller's UID, or by namespace


def complete(dump: Dump) -> None:
    for resource in (*WORKLOADS, POD_DISRUPTION_BUDGETS):
        for obj in dump.all(resource):
            if "generation" not in obj["metadata"]:
                dump.put(resource, with_metadata(obj, generation=obj["status"].get("observedGeneration") or 1))
    pods = _by_controller(dump, PODS)
    deployments: Groups = defaultdict(list)
    for deployment in dump.all(DEPLOYMENTS):
        deployments[namespace_of(deployment)].append(deployment)
    for group in pods.values():
        _assume_replica_set(dump, group, deployments)
    for job in dump.all(JOBS):
        _assume_selector(dump, job, [_tracked(dump, pod) for pod in pods[uid_of(job)]])
    sets = _by_controller(dump, REPLICA_SETS)
    for deployment in dump.all(DEPLOYMENTS):
        _align_newest_set(dump, deployment, sets[uid_of(deployment)])
    for revision in dump.all(CONTROLLER_REVISIONS):
        _decode_revision(dump, revision)
    revisions = _by_controller(dump, CONTROLLER_REVISIONS)
    for owner in (*dump.all(STATEFUL_SETS), *dump.all(DAEMON_SETS)):
        _align_revision(dump, owner, pods[uid_of(owner)], revisions[uid_of(owner)])
    everything = [obj for resource in dump for obj in dump.all(resource)]
    named = {owner["uid"] for obj in everything for owner in obj["metadata"].get("ownerReferences", ())}
    dump.absent_owners = named.difference(map(uid_of, everything))
    _fix_budgets(dump)


def _by_controller(dump: Dump, resource: Resource[Any]) -> Groups:
    groups: Groups = defaultdict(list)
    for obj in dump.all(resource):
        if owner := controller_of(obj):
            groups[owner["uid"]].append(obj)
    return groups


def _is_observed(workload: Obj) -> bool:
    """Whether its controller had acted on its spec. One that states nothing is taken to be at rest."""
    generation = workload["metadata"]["generation"]
    return bool(workload["status"].get("observedGeneration", generation) >= generation)


def _assume_replica_set(dump: Dump, pods: Sequence[Obj], deployments: Groups) -> None:
    """Between a Deployment and its pods, or it would make them all again."""
    reference, namespace = controller_of(pods[0]) or EMPTY, namespace_of(pods[0])
    if reference["kind"] != "ReplicaSet" or (key := (namespace, reference["name"])) in dump[REPLICA_SETS]:
        return
    named, labels = dump[DEPLOYMENTS].get((namespace, key[1].rpartition("-")[0])), labels_of(pods[0])
    candidates = [named] if named else deployments[namespace]
    deployment = next(
        (each for each in candidates if Selector.from_spec(each["spec"]["selector"]).matches(labels)), None
    )
    if deployment is None:
        return
    selector, template = deployment["spec"]["selector"], template_of(deployment)
    if digest := labels.get(HASH_LABEL):
        selector = with_value(selector, ("matchLabels", HASH_LABEL), digest)
        template = with_value(template, ("metadata", "labels", HASH_LABEL), digest)
    metadata = {
        "uid": reference["uid"],
        "generation": 1,
        "labels": labels_of(template),
        "ownerReferences": [controller_reference(deployment)],
    }
    spec = {"replicas": sum(map(is_active, pods)), "selector": selector, "template": template}
    dump.assume(REPLICA_SETS, key, metadata, spec=spec)
    dump.notes.add("Assumed ReplicaSets that the dump lacks, from their Deployments", key_text(key))


def _tracked(dump: Dump, pod: Obj) -> Obj:
    """Without the finalizer, which cleaned dumps and old versions lack, its Job would not count its failure."""
    if is_active(pod) and TRACKING not in finalizers_of(pod):
        dump.put(PODS, pod := with_metadata(pod, finalizers=[*finalizers_of(pod), TRACKING]))
    return pod


def _assume_selector(dump: Dump, job: Obj, pods: Sequence[Obj]) -> None:
    if "selector" not in job["spec"]:
        labels = {"batch.kubernetes.io/controller-uid": uid_of(job)}
        job = with_value(job, ("spec", "selector"), {"matchLabels": labels})
        path = ("spec", "template", "metadata", "labels")
        dump.put(JOBS, with_value(job, path, {**labels_of(template_of(job)), **labels}))
        for pod in pods:
            dump.put(PODS, with_metadata(pod, labels={**labels_of(pod), **labels}))


def _align_newest_set(dump: Dump, deployment: Obj, sets: Sequence[Obj]) -> None:
    template = template_of(deployment)
    if not sets or not _is_observed(deployment) or deployment["spec"].get("paused"):
        return
    if not any(same_template(template_of(each), template) for each in sets):
        latest = max(sets, key=revision_number)  # type: ignore[arg-type]
        labels = {**labels_of(template), **labels_of(template_of(latest))}
        dump.put(REPLICA_SETS, with_value(latest, ("spec", "template"), with_metadata(template, labels=labels)))
        dump.notes.add("Assumed to be rolled out, although no ReplicaSet has their template", label_of(deployment))


def _recording(template: Obj) -> Obj:
    return {"spec": {"template": {**template, "$patch": "replace"}}}


def _decode_revision(dump: Dump, revision: Any) -> None:
    """Its template must lose and gain the same fields as its owner's did."""
    if recorded := template_in(revision):
        try:
            template = template_of(decoded(DAEMON_SETS, {"spec": {"template": recorded}}))
        except Mismatch:
            return
        dump.put(CONTROLLER_REVISIONS, {**revision, "data": _recording(template)})


def _align_revision(dump: Dump, owner: Obj, pods: Sequence[Obj], revisions: Sequence[Any]) -> None:
    """Without a revision that records its template, a set would take all its pods for outdated."""
    template = template_of(owner)
    if not pods or not _is_observed(owner) or any(same_template(template_in(each), template) for each in revisions):
        return
    if revisions:
        latest = max(revisions, key=lambda each: each["revision"])
        dump.put(CONTROLLER_REVISIONS, {**latest, "data": _recording(template)})
        return
    is_stateful, youngest = owner["kind"] == "StatefulSet", newest(pods) or pods[0]
    label = owner["status"].get("updateRevision") or labels_of(youngest).get(REVISION_LABEL)
    label = label or (f"{name_of(owner)}-assumed" if is_stateful else "assumed")
    metadata = {
        "labels": {**labels_of(template), REVISION_LABEL: label},
        "annotations": annotations_of(owner),
        "ownerReferences": [controller_reference(owner)],
    }
    key = namespace_of(owner), label if is_stateful else f"{name_of(owner)}-{label}"
    dump.assume(CONTROLLER_REVISIONS, key, metadata, data=_recording(template), revision=1)
    dump.notes.add("Assumed to run their present template, since the dump lacks their revisions", label_of(owner))
    for pod in pods:
        if REVISION_LABEL not in labels_of(pod):
            dump.put(PODS, with_value(pod, ("metadata", "labels", REVISION_LABEL), label))


def _has_scale(dump: Dump, owner: Obj) -> bool | None:
    """Whether the owner's kind has the scale subresource, which PodDisruptionBudgets need. None if unknown."""
    if resource := WORKLOAD_KINDS.get((owner["apiVersion"], owner["kind"])):
        return "scale" in resource.subresources
    group, version = split_api_version(owner["apiVersion"])
    for spec in (each["spec"] for each in dump.definitions):
        if (spec["group"], spec["names"]["kind"]) == (group, owner["kind"]):
            return any(dig(each, "subresources", "scale") for each in spec["versions"] or () if each["name"] == version)
    return None


def _has_failed_to_count(budget: Obj) -> bool:
    status = budget["status"]
    if condition := condition_of(budget, "DisruptionAllowed"):
        return condition.get("reason") == "SyncFailed"
    # Before 1.21 there was no condition, and a PodDisruptionBudget that failed only kept its zeros.
    return "observedGeneration" in status and not status["expectedPods"]


def _has_known_scale(dump: Dump, pod: Obj) -> bool:
    if (owner := dump.controller(pod)) is None:
        reference = controller_of(pod)
        return reference is None or _has_scale(dump, reference) is False  # then the controller can judge it itself
    return dig(controller_of(owner), "kind") != "Deployment" or dump.controller(owner) is not None


def _fix_budgets(dump: Dump) -> None:
    """A PodDisruptionBudget that needs the scale of an absent workload would refuse everything. Give it a number."""
    unscaled: defaultdict[str, list[Obj]] = defaultdict(list)
    everyone: defaultdict[str, list[Obj]] = defaultdict(list)
    for pod in dump.all(PODS) if dump.absent_owners and dump[POD_DISRUPTION_BUDGETS] else ():
        everyone[namespace_of(pod)].append(pod)
        if not is_finished(pod) and not _has_known_scale(dump, pod):
            unscaled[namespace_of(pod)].append(pod)
    for budget in dump.all(POD_DISRUPTION_BUDGETS):
        spec, namespace = budget["spec"], namespace_of(budget)
        selector = Selector.from_spec(spec.get("selector"))
        pods = [pod for pod in unscaled[namespace] if selector.matches(labels_of(pod))] if needs_scale(spec) else []
        if pods and not _has_failed_to_count(budget):
            owners = (controller_of(pod) or EMPTY for pod in pods)
            if not budget["status"]["expectedPods"] and any(_has_scale(dump, each) is None for each in owners):
                dump.uncounted_budgets.add(key_of(budget))
            present = sum(is_active(pod) and selector.matches(labels_of(pod)) for pod in everyone[namespace])
            expected = budget["status"]["expectedPods"] or present
            spec = with_value(spec, ("minAvailable",), desired_healthy(spec, expected))
            spec = with_value(spec, ("maxUnavailable",), None)
            dump.put(POD_DISRUPTION_BUDGETS, {**budget, "spec": spec})
            text = "Assumed the number of pods that these budgets expect, since the dump lacks their workloads"
            dump.notes.add(text, f"{key_text(key_of(budget))} ({expected})")
