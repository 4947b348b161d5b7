"""Drains nodes as `kubectl drain --ignore-daemonsets` does: a cordon, then evictions until none is left or granted."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import cast

from kubette.api.errors import ApiError, NotFound
from kubette.api.objects import (
    Obj,
    annotations_of,
    condition_of,
    controller_of,
    dig,
    finalizers_of,
    key_of,
    key_text,
    labels_of,
    name_of,
    namespace_of,
    uid_of,
    with_value,
)
from kubette.api.pods import is_ready, node_name_of
from kubette.api.resources import NODES, PODS
from kubette.api.selectors import Selector
from kubette.api.times import parse_time, timestamp
from kubette.api.types import Node
from kubette.controllers.nodes.taints import is_down, wanted_taints
from kubette.controllers.workloads.job_rules import TRACKING
from kubette.planner.dumps.dump import is_tied_to_node
from kubette.planner.dumps.fields import DO_NOT_DISRUPT, SAFE_TO_EVICT
from kubette.planner.dumps.notes import some
from kubette.planner.simulation.cluster import Simulation

OVERDUE_SECONDS = 600  # after which a pod that is still terminating is taken to be stuck
_NODE_DOWN = "the node is down and cannot report that its pods have ended"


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
        displaced = {uid: str(entry.pod) for uid, entry in queue.entries.items() if uid not in pending_before}
        await cordon(simulation, [name], closed=bool(node["spec"].get("unschedulable")))
        await simulation.rest()
        simulation.node_states[name] = "upgraded"
        if delayed := [pod for uid, pod in displaced.items() if uid not in queue.entries]:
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
        subject, volumes = key_text(key_of(pod)), pod["spec"].get("volumes", ())
        if not controller_of(pod):
            simulation.notes.add("Nothing replaces these pods, and kubectl evicts them only with --force", subject)
        if any("emptyDir" in volume for volume in volumes):
            text = "These pods lose their emptyDir, and kubectl evicts them only with --delete-emptydir-data"
            simulation.notes.add(text, subject)
        if any("hostPath" in volume for volume in volumes):
            simulation.notes.add("These pods leave the data of a hostPath volume behind", subject)
        if annotation := annotation_against(pod):
            simulation.notes.add(
                f"kubectl evicts these pods, but a node autoscaler would not, for {annotation}", subject
            )
    return pods


def annotation_against(pod: Obj) -> str:
    """The annotation by which a pod asks node autoscalers to leave it alone."""
    if annotations_of(pod).get(DO_NOT_DISRUPT) == "true":
        return DO_NOT_DISRUPT
    return SAFE_TO_EVICT if annotations_of(pod).get(SAFE_TO_EVICT) == "false" and not is_tied_to_node(pod) else ""


def note_failing_nodes(simulation: Simulation, names: Sequence[str]) -> None:
    """For nodes that are both lost and drained."""
    for pod in (pod for name in names for pod in simulation.pods_on(name) if not is_tied_to_node(pod)):
        simulation.never_leaving[uid_of(pod)] = pod, _NODE_DOWN


def _why_never_gone(simulation: Simulation, pod: Obj) -> str:
    """kubectl waits until each evicted pod has ended and its object is gone."""
    if is_down(cast(Node, simulation.cache.get("nodes", "", node_name_of(pod)))):
        return _NODE_DOWN
    finalizers = [name for name in finalizers_of(pod) if name != TRACKING]
    due = pod["metadata"].get("deletionTimestamp")
    if finalizers and due and parse_time(due) + OVERDUE_SECONDS < simulation.dump.time:
        return f"a pod has long been terminating, and the finalizer {finalizers[0]} holds it"
    return ""


def _blocked_by(simulation: Simulation, pod: Obj, message: str) -> tuple[str, str]:
    """The cause, and the detail."""
    budgets = [
        each
        for each in simulation.cache.in_namespace("poddisruptionbudgets.policy", namespace_of(pod)).values()
        if Selector.from_spec(each["spec"].get("selector")).matches(labels_of(pod))
    ]
    if not budgets or "isruption" not in message:
        return "Admission refuses the eviction", message
    if len(budgets) > 1:
        return "It has several PodDisruptionBudgets, which no eviction can pass", some(list(map(name_of, budgets)))
    name, status = name_of(budgets[0]), budgets[0]["status"]
    if dig(condition_of(budgets[0], "DisruptionAllowed"), "reason") == "SyncFailed" or not status["expectedPods"]:
        why = f"{name} needs an integer minAvailable, or pods whose owner has the scale subresource"
        return "A PodDisruptionBudget cannot count its pods, and so refuses every eviction", why
    detail = f"{name} needs {status['desiredHealthy']} healthy and has {status['currentHealthy']}"
    return "A PodDisruptionBudget allows no more evictions", detail


async def _evict_all(simulation: Simulation, pods: Sequence[Obj], *, report_progress: bool) -> set[str]:
    """Returns the nodes that keep a pod."""
    left = list(pods)
    hanging = {uid_of(pod): (pod, why) for pod in pods if (why := _why_never_gone(simulation, pod))}
    simulation.never_leaving |= hanging
    while left:
        if report_progress:
            simulation.progress("Evicting pods", len(pods) - len(left), len(pods))
        refusals = await _evict_each(simulation, left)
        await simulation.rest()
        if len(refusals) == len(left):
            for pod, message in refusals:
                simulation.outcomes.record(pod, "blocked", message, *_blocked_by(simulation, pod, message))
            break
        left = [pod for pod, _ in refusals]
    return set(map(node_name_of, (*left, *(pod for pod, _ in hanging.values()))))


async def _evict_each(simulation: Simulation, pods: Sequence[Obj]) -> list[tuple[Obj, str]]:
    """Returns those that were refused, and why."""
    refusals = []
    answers: dict[Hashable, str] = {}  # a refusal holds for like pods too, until replacements run
    for pod in pods:
        if pod["metadata"]["uid"] in simulation.outcomes.results:  # preempted or deleted meanwhile
            continue
        is_leaving = "deletionTimestamp" in pod["metadata"]
        likeness = namespace_of(pod), tuple(labels_of(pod).items()), is_ready(pod), pod["status"]["phase"], is_leaving
        if message := answers.get(likeness) or await evict(simulation, pod):
            answers[likeness] = message
            refusals.append((pod, message))
    return refusals


async def evict(simulation: Simulation, pod: Obj, *, dry_run: bool = False) -> str:
    """Returns why it was refused, if it was."""
    namespace, name = key_of(pod)
    eviction: dict[str, object] = {
        "apiVersion": "policy/v1",
        "kind": "Eviction",
        "metadata": {"namespace": namespace, "name": name},
    }
    if dry_run:
        eviction["deleteOptions"] = {"dryRun": ["All"]}
    try:
        await simulation.client.call("create", PODS, namespace, name, "eviction", eviction)
    except NotFound:
        pass
    except ApiError as error:
        return " ".join([error.message, *(cause["message"] for cause in dig(error.details, "causes") or ())])
    return ""
