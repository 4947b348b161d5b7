"""Drains nodes as `kubectl drain --ignore-daemonsets` does: a cordon, then evictions until none is left or granted."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import cast

from kubette.api.errors import ApiError, NotFound
from kubette.api.objects import Obj, controller_of, dig, key_of, key_text, labels_of, namespace_of, with_value
from kubette.api.pods import is_ready
from kubette.api.resources import NODES, PODS
from kubette.api.times import timestamp
from kubette.api.types import Node
from kubette.controllers.nodes.taints import wanted_taints
from kubette.planner.dumps.dump import is_tied_to_node
from kubette.planner.simulation.cluster import Simulation


async def cordon(simulation: Simulation, names: Sequence[str], *, closed: bool = True) -> None:
    now = timestamp(simulation.parts.scope.now())
    for name in names:
        if node := simulation.cache.get("nodes", "", name):
            node = with_value(node, ("spec", "unschedulable"), closed or None)
            taints = wanted_taints(cast(Node, node), now, evict=True)
            await simulation.put(NODES, with_value(node, ("spec", "taints"), taints or None))
    await simulation.settle()


async def drain_together(simulation: Simulation, names: Sequence[str]) -> None:
    """They are cordoned already."""
    pods = _evictable(simulation, names)
    blocked = await _evict_all(simulation, pods, report_progress=True)
    for name in names:
        simulation.node_states.setdefault(name, "blocked" if name in blocked else "drained")


async def drain_one_by_one(simulation: Simulation, names: Sequence[str]) -> None:
    """Each node returns to service before the next is drained. One that cannot be emptied ends the upgrade."""
    queue = simulation.engine.parts.queue
    for done, name in enumerate(names):
        simulation.progress("Draining nodes", done, len(names))
        if name in simulation.node_states or (node := simulation.cache.get("nodes", "", name)) is None:
            continue
        pending_before = set(queue.entries)
        await cordon(simulation, [name])
        if await _evict_all(simulation, _evictable(simulation, [name]), report_progress=False):
            simulation.node_states[name] = "blocked"
            if later := names[done + 1 :]:
                simulation.notes.add(f"The drain is stuck at {name}, and never reaches", *later)
            return
        homeless = {uid: str(entry.pod) for uid, entry in queue.entries.items() if uid not in pending_before}
        await cordon(simulation, [name], closed=bool(node["spec"].get("unschedulable")))
        await simulation.rest()
        simulation.node_states[name] = "upgraded"
        if delayed := [pod for uid, pod in homeless.items() if uid not in queue.entries]:
            simulation.notes.add("Pending until the drained node came back", *delayed)


def _evictable(simulation: Simulation, names: Sequence[str]) -> list[Obj]:
    pods = [
        pod
        for name in names
        if name not in simulation.node_states  # which is to say that it is lost
        for pod in sorted(simulation.pods_on(name), key=key_of)
        if not is_tied_to_node(pod)
    ]
    for pod in pods:
        if not controller_of(pod):
            text = "Nothing replaces these pods, and kubectl evicts them only with --force"
            simulation.notes.add(text, key_text(key_of(pod)))
        if any("emptyDir" in volume for volume in pod["spec"].get("volumes", ())):
            text = "These pods lose their emptyDir, and kubectl evicts them only with --delete-emptydir-data"
            simulation.notes.add(text, key_text(key_of(pod)))
    return pods


async def _evict_all(simulation: Simulation, pods: Sequence[Obj], *, report_progress: bool) -> set[str]:
    """Returns the nodes that keep a pod."""
    left = list(pods)
    while left:
        if report_progress:
            simulation.progress("Evicting pods", len(pods) - len(left), len(pods))
        refusals = await _evict_each(simulation, left)
        await simulation.rest()
        if len(refusals) == len(left):
            for pod, message in refusals:
                simulation.outcomes.record(pod, "blocked", message)
            break
        left = [pod for pod, _ in refusals]
    return {pod["spec"]["nodeName"] for pod in left}


async def _evict_each(simulation: Simulation, pods: Sequence[Obj]) -> list[tuple[Obj, str]]:
    """Returns those that were refused, and why."""
    refusals = []
    answers: dict[Hashable, str] = {}  # a budget that has refused a pod refuses its likes, until replacements run
    for pod in pods:
        if pod["metadata"]["uid"] in simulation.outcomes.fates:  # preempted or deleted meanwhile
            continue
        is_leaving = "deletionTimestamp" in pod["metadata"]
        likeness = namespace_of(pod), tuple(labels_of(pod).items()), is_ready(pod), pod["status"]["phase"], is_leaving
        if message := answers.get(likeness) or await _evict(simulation, pod):
            answers[likeness] = message
            refusals.append((pod, message))
    return refusals


async def _evict(simulation: Simulation, pod: Obj) -> str:
    namespace, name = key_of(pod)
    eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"namespace": namespace, "name": name}}
    try:
        await simulation.client.call("create", PODS, namespace, name, "eviction", eviction)
    except NotFound:
        pass
    except ApiError as error:
        return " ".join([error.message, *(cause["message"] for cause in dig(error.details, "causes") or ())])
    return ""
