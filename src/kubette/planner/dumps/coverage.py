"""Looks for signs that a dump holds only a part of its cluster.

Pods that a dump lacks leave room that is not there, so a plan on it would look better than the truth.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from kubette.api.objects import Obj, controller_of, dig, key_of, labels_of, name_of, namespace_of, uid_of
from kubette.api.pods import is_active, node_name_of
from kubette.api.resources import (
    DAEMON_SETS,
    DEPLOYMENTS,
    NAMESPACES,
    NODES,
    PERSISTENT_VOLUME_CLAIMS,
    PERSISTENT_VOLUMES,
    POD_DISRUPTION_BUDGETS,
    PODS,
    REPLICA_SETS,
    SERVICES,
    STATEFUL_SETS,
)
from kubette.controllers.nodes.taints import is_down
from kubette.planner.dumps.dump import RELEVANT, Dump, is_tied_to_node, label_of
from kubette.planner.dumps.notes import Gap

TAKE_ALL = "Take the dump with `kubette snapshot` or with -A, or pass --assume-complete if it is whole."
NO_BUDGETS = Gap(
    "The dump has no sign that PodDisruptionBudgets were listed, and one could block the drain",
    "Add the output of `kubectl get pdb -A -o json` with another -f, or pass --assume-complete if there are none.",
)
_REFUSED = Gap(
    "Whoever took the dump was not allowed to list",
    "Take it again with the right to list them, or pass --assume-complete if there are none.",
)
_CLUSTER_INFO = Gap(
    "This is `kubectl cluster-info dump` without -A, which leaves out most namespaces",
    "Run it with -A, take the dump with `kubette snapshot`, or pass --assume-complete if it is whole.",
)
_PLATFORM_ONLY = Gap("The bundle has only the platform's own namespaces, as must-gather collects them", TAKE_ALL)
_NO_DAEMONS = Gap("The dump is partial: these nodes lack even their daemons' pods", TAKE_ALL)
_NO_PODS = Gap("The dump is partial: it lacks the pods that these workloads report", TAKE_ALL)
_NO_NODES = Gap("The dump is partial: pods run on nodes that it lacks", TAKE_ALL)
_NO_NAMESPACES = Gap("The dump is partial: volumes are bound in namespaces of which it has nothing", TAKE_ALL)
_CUT_SHORT = Gap("The dump is partial: these files have only the first page of a list", TAKE_ALL)
_BEARING = {each.kind for each in RELEVANT} - {POD_DISRUPTION_BUDGETS.kind, SERVICES.kind}


def note_gaps(dump: Dump) -> None:
    """Before anything is assumed."""
    origin, notes = dump.origin, dump.notes
    absent = {resource.kind for resource in RELEVANT if not dump[resource] or not origin.snapshots}
    if refused := sorted(origin.refused & _BEARING & absent):
        notes.add_gap(_REFUSED, *refused)
    if origin.cut_short:
        notes.add_gap(_CUT_SHORT, *origin.cut_short)
    if origin.snapshots:  # it listed every namespace, and what else looks amiss changed while it did
        return
    pods = [pod for pod in dump.all(PODS) if is_active(pod)]
    namespaces = {namespace for namespace, _ in dump[PODS]}
    if _is_cluster_info_of_few(dump, namespaces):
        notes.add_gap(_CLUSTER_INFO)
    others = [name for name in namespaces if not name.startswith("kube-")]
    if origin.is_bundle and others and all(name.startswith("openshift") for name in others):
        notes.add_gap(_PLATFORM_ONLY)
    for gap, subjects in (
        (_NO_DAEMONS, list(_nodes_without_daemons(dump, pods))),
        (_NO_PODS, list(_workloads_without_pods(dump))),
        (_NO_NODES, sorted(set(map(node_name_of, pods)) - {"", *(name for _, name in dump[NODES])})),
        (_NO_NAMESPACES, list(_namespaces_only_in_volumes(dump, namespaces))),
    ):
        if subjects:
            notes.add_gap(gap, *subjects)


def _is_cluster_info_of_few(dump: Dump, namespaces: set[str]) -> bool:
    """It prints one PodList for each namespace. Any cluster has three, and without -A it takes two at the most."""
    lists = dump.origin.lists
    if not lists["Node"] or dump[NAMESPACES] or not len(namespaces) <= lists["Pod"] <= 2:
        return False
    if lists["ReplicationController"]:
        return bool(lists["Pod"])
    return lists["Pod"] == 2 and (dump.origin.is_cluster_info or bool(lists["Event"]) or "kube-system" in namespaces)


def _nodes_without_daemons(dump: Dump, pods: Sequence[Obj]) -> Iterator[str]:
    system = [pod for pod in pods if namespace_of(pod) == "kube-system" or is_tied_to_node(pod)]
    served = set(map(node_name_of, system))
    for node in dump.all(NODES):
        info, labels = node["status"].get("nodeInfo", {}), labels_of(node)
        version = info.get("kubeletVersion", "")
        is_real = version.startswith("v") and info.get("osImage") != "kubette"
        is_virtual = labels.get("type") in ("virtual-kubelet", "kwok") or "fargate" in name_of(node)
        needs_none = is_virtual or ("k3s" in version and bool(system))  # k3s has its network built in
        if is_real and not needs_none and name_of(node) not in served and not is_down(node):
            yield name_of(node)


def _workloads_without_pods(dump: Dump) -> Iterator[str]:
    pods = dump.all(PODS)
    owners = {(namespace_of(pod), owner["name"]) for pod in pods if (owner := controller_of(pod))}
    owners |= {(namespace, name.rpartition("-")[0]) for namespace, name in owners}  # a ReplicaSet's Deployment
    with_orphans = {namespace_of(pod) for pod in pods if not controller_of(pod)}  # which may yet be adopted
    with_sets = {owner["uid"] for each in dump.all(REPLICA_SETS) if (owner := controller_of(each))}
    for resource in (DEPLOYMENTS, REPLICA_SETS, STATEFUL_SETS, DAEMON_SETS):
        for workload in dump[resource].values():
            ready = workload["status"].get("readyReplicas") or workload["status"].get("numberReady")
            is_seen = key_of(workload) in owners or uid_of(workload) in with_sets
            if ready and not is_seen and namespace_of(workload) not in with_orphans:
                yield label_of(workload)


def _namespaces_only_in_volumes(dump: Dump, namespaces: set[str]) -> Iterator[str]:
    claims = dump[PERSISTENT_VOLUME_CLAIMS]
    seen = namespaces | {namespace for namespace, _ in claims}
    for volume in dump.all(PERSISTENT_VOLUMES) if claims else ():
        namespace = dig(volume, "spec", "claimRef", "namespace")
        if volume["status"].get("phase") == "Bound" and namespace and namespace not in seen:
            yield namespace
