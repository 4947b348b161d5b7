"""Which controllers a question needs. Each follows every pod, which takes time in a large cluster."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator

from kubette.api.objects import Obj, controller_of, uid_of
from kubette.api.resources import DEPLOYMENTS, NAMESPACES, NODES, PODS, REPLICA_SETS, RESOURCE_QUOTAS, STORAGE_CLASSES
from kubette.controllers.nodes.taints import taints_of
from kubette.controllers.workloads.history import same_template
from kubette.planner.changes.questions import Change
from kubette.planner.dumps.dump import WORKLOADS, Dump, template_of


def controllers_for(dump: Dump, change: Change) -> Iterator[str]:
    yield from ("replicaset", "disruption", "persistentvolume-binder")
    if dump[STORAGE_CLASSES] or any(obj["kind"] == STORAGE_CLASSES.kind for obj in change.incoming):
        yield "provisioner"
    applied = {each.resource for each in change.apply}
    for resource in (*WORKLOADS, RESOURCE_QUOTAS):
        if resource is not DEPLOYMENTS and (dump[resource] or resource in applied):
            yield resource.kind.lower()
    if change.apply or change.scale or change.delete or not _are_rolled_out(dump):
        yield "deployment"
    if NODES in applied or any(taint["effect"] == "NoExecute" for node in dump.all(NODES) for taint in taints_of(node)):
        yield "taint-eviction"
    users = [obj for resource in (PODS, *WORKLOADS) for obj in dump.all(resource)]
    users += [each.obj for each in change.apply if each.resource in (PODS, *WORKLOADS)]
    users += [each.obj for each in change.fit]
    specs = [template_of(user)["spec"] for user in users]
    if not change.scheduling.missing_device_kinds and any("resourceClaims" in spec for spec in specs):
        yield "resourceclaim"
    if has_ephemeral := any("ephemeral" in volume for spec in specs for volume in spec.get("volumes", ())):
        yield "ephemeral-volume"
    if has_ephemeral or change.delete:
        yield from ("garbagecollector", "pvc-protection", "pv-protection")
    if any(target.resource is NAMESPACES for target in change.delete):
        yield "namespace"


def _are_rolled_out(dump: Dump) -> bool:
    """Whether every Deployment's pods are in one ReplicaSet, of its template and size. It then only keeps a status."""
    in_use: defaultdict[str, list[Obj]] = defaultdict(list)
    for replica_set in dump.all(REPLICA_SETS):
        if replica_set["spec"]["replicas"] and (owner := controller_of(replica_set)):
            in_use[owner["uid"]].append(replica_set)
    for deployment in dump.all(DEPLOYMENTS):
        sets, wanted = in_use[uid_of(deployment)], deployment["spec"]["replicas"]
        if [each["spec"]["replicas"] for each in sets] != ([wanted] if wanted else []):
            return False
        if sets and not same_template(template_of(sets[0]), template_of(deployment)):
            return False
    return True
