"""Adds nodes to a dump, and finds the fewest that are enough."""

from __future__ import annotations

import itertools
from collections.abc import Awaitable, Callable, Container, Iterator, Sequence
from typing import NamedTuple, TypeVar, cast

from kubette.api.objects import Obj, controller_of, dig, labels_of, name_of, namespace_of, with_metadata, with_value
from kubette.api.pods import HOSTNAME_LABEL, is_active, node_name_of
from kubette.api.resources import CSI_NODES, NODES, PODS, RESOURCE_SLICES
from kubette.api.types import Node, Taint
from kubette.controllers.nodes.taints import taints_of
from kubette.controllers.workloads.daemon_plan import Eligibility, eligibility_of, pinned, target_node
from kubette.node.kubelet.node_templates import healthy_conditions
from kubette.planner.changes.questions import MAX_ADDED_NODES
from kubette.planner.changes.targets import zone_of
from kubette.planner.dumps.assumptions import completed_node
from kubette.planner.dumps.dump import Dump, is_daemon, made_up_uid
from kubette.planner.dumps.notes import counted
from kubette.planner.simulation.cluster import Simulation
from kubette.scheduler.cycle.filtering import Filters
from kubette.scheduler.framework import CycleState
from kubette.scheduler.plugins.base import PluginError

T = TypeVar("T")
# They tell of the state of one machine, which a new one of its kind does not share.
_PASSING_TAINTS = ("node.kubernetes.io/", "ToBeDeletedBy", "DeletionCandidateOf", "karpenter.sh/disrupt")


def lasting_taints(node: Obj) -> list[Taint]:
    return [taint for taint in taints_of(cast(Node, node)) if not taint["key"].startswith(_PASSING_TAINTS)]


def add_nodes(dump: Dump, template: Obj, count: int, lost_zones: Container[str]) -> list[str]:
    if (zone := zone_of(template)) in lost_zones:
        dump.notes.add(f"No node is added in the lost zone {zone}, so none like", name_of(template))
        return []
    free = (name for n in itertools.count(1) if ("", name := f"{name_of(template)[:50]}-new-{n}") not in dump[NODES])
    names, drivers = list(itertools.islice(free, count)), dump[CSI_NODES].get(("", name_of(template)))
    daemons = list(_daemons_without_set(dump, template))
    taints, own_names = lasting_taints(template), (name_of(template), labels_of(template).get(HOSTNAME_LABEL))
    slices = [each for each in dump.all(RESOURCE_SLICES) if each["spec"].get("nodeName") == name_of(template)]
    amounts = {key: template["status"].get(key) for key in ("capacity", "allocatable")}
    for name in names:
        # A label with the node's own name, as local storage drivers set, would let its volumes follow.
        labels = {
            key: name if value in own_names and "node" in key else value for key, value in labels_of(template).items()
        }
        labels = {"kubernetes.io/os": "linux", **labels, HOSTNAME_LABEL: name}
        status = {**amounts, "conditions": healthy_conditions(dump.time)}
        node = dump.assume(
            NODES, ("", name), {"labels": labels, "namespace": None}, spec={"taints": taints}, status=status
        )
        dump.put(NODES, completed_node(dump, node))
        if drivers:
            dump.assume(CSI_NODES, ("", name), {"namespace": None}, spec=drivers["spec"])
        for each in slices:
            pool = {**each["spec"]["pool"], "name": f"{name}/{each['spec']['pool']['name']}"}
            spec = {**each["spec"], "nodeName": name, "pool": pool}
            dump.assume(RESOURCE_SLICES, ("", f"{name}.{name_of(each)}"), {"namespace": None}, spec=spec)
        for pod in daemons:
            if eligibility_of(with_value(pod["spec"], ("affinity",), None), cast(Node, node)) is Eligibility.RUN:
                key = namespace_of(pod), f"{dig(controller_of(pod), 'name')}-{name}"
                copy = with_metadata(pod, name=key[1], uid=made_up_uid("Pod", key))
                dump.put(PODS, {**copy, "spec": pinned(pod["spec"], name), "status": {"phase": "Pending"}})
    dump.added_nodes.update(names)
    return names


def _daemons_without_set(dump: Dump, template: Obj) -> Iterator[Obj]:
    """One pod, off its node, of each DaemonSet that the dump lacks. A node of the dump shows which of them it has."""
    is_known, seen = ("", name_of(template)) in dump[NODES], set()
    for pod in dump.all(PODS) if dump.absent_owners else ():
        if not is_daemon(pod) or not is_active(pod) or (is_known and node_name_of(pod) != name_of(template)):
            continue
        if (uid := dig(controller_of(pod), "uid")) in dump.absent_owners and uid not in seen:
            seen.add(uid)
            yield with_value(pod, ("spec", "nodeName"), None)


class Need(NamedTuple):
    pending: int  # apart from the new nodes' own daemons
    wants_more: bool  # whether more nodes might leave fewer


def need_of(simulation: Simulation, names: Sequence[str], *, is_first: bool) -> Need:
    new, parts = set(names), simulation.engine.parts
    waiting = [entry.pod for entry in parts.queue.entries.values() if target_node(entry.pod.obj) not in new]
    if not names or not waiting:
        return Need(len(waiting), bool(waiting) and is_first)
    if any(all(map(is_daemon, simulation.pods_on(name))) for name in names):
        return Need(len(waiting), False)  # a node is to spare, and still they wait
    rows = [parts.cache.nodes[name].row for name in names]
    for pod in waiting:
        if "resourceClaims" in pod.obj["spec"] and any(
            parts.devices.inventory.pools_of(parts.cache.nodes[name]) for name in names[:1]
        ):
            return Need(len(waiting), True)  # preemption frees no devices, but another such node brings more
        try:
            filters = Filters(simulation.engine.profiles[pod.obj["spec"]["schedulerName"]], CycleState(), pod)
            if filters.diagnose().resolvable[rows].any():
                return Need(len(waiting), True)
        except PluginError:
            continue
    return Need(len(waiting), False)


async def fewest(attempt: Callable[[int], Awaitable[tuple[T, Need]]]) -> T:
    """Doubles the number until more would not help, and then halves the gap."""
    too_few, enough = -1, 0
    best, least = await attempt(enough)
    while least.wants_more and enough < MAX_ADDED_NODES:
        too_few, enough = enough, min(2 * enough or 1, MAX_ADDED_NODES)
        best, least = await attempt(enough)
    if least.pending:  # some pods wait whatever is added, so the smaller numbers may have been as good
        too_few = -1
    while enough - too_few > 1:
        result, need = await attempt(middle := (too_few + enough) // 2)
        if need.pending <= least.pending:
            best, enough = result, middle
        else:
            too_few = middle
    return best


def growth_text(count: int, *, is_fewest: bool, is_enough: bool) -> str:
    if not is_fewest:
        return f"With {counted(count, 'new node')}:"
    if is_enough:
        return (
            f"{counted(count, 'new node')} {'is' if count == 1 else 'are'} enough."
            if count
            else "No new node is needed."
        )
    return f"With {counted(count, 'new node')}, more would not help." if count else "New nodes would not help."
