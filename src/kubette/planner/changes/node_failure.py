"""Loses nodes. They stay in the cluster as unreachable, and their pods go as they would once their time has run out."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import cast

from kubette.api.objects import (
    Obj,
    controller_of,
    dig,
    key_of,
    key_text,
    uid_of,
    with_condition,
    with_metadata,
    with_value,
)
from kubette.api.pods import is_active
from kubette.api.resources import NODES, PODS
from kubette.api.times import timestamp
from kubette.api.types import Node, Pod
from kubette.controllers.nodes.eviction import tolerated_seconds
from kubette.controllers.nodes.lifecycle import silent_conditions
from kubette.controllers.nodes.taints import wanted_taints
from kubette.controllers.workloads.job_rules import TRACKING
from kubette.planner.dumps.assumptions import NOT_READY
from kubette.planner.dumps.dump import is_tied_to_node
from kubette.planner.simulation.cluster import Simulation

_BY_LOSS = {"type": "DisruptionTarget", "status": "True", "reason": "DeletionByTaintManager", "lastProbeTime": None}


async def fail(simulation: Simulation, names: Sequence[str]) -> None:
    now = timestamp(simulation.parts.scope.now())
    to_remove: list[Obj] = []
    evicting: list[Node] = []
    for name in names:
        if (node := cast("Node | None", simulation.cache.get("nodes", "", name))) is None:
            continue
        node = with_value(node, ("status", "conditions"), silent_conditions(node, now))
        await simulation.put(NODES, with_value(node, ("spec", "taints"), wanted_taints(node, now, evict=False)))
        evicting.append(node := with_value(node, ("spec", "taints"), wanted_taints(node, now, evict=True)))
        simulation.node_states[name] = "failed"
        for pod in simulation.pods_on(name):
            if is_tied_to_node(pod) or tolerated_seconds(cast(Pod, pod), node) == math.inf:
                await _strand(simulation, pod, now)
            else:
                simulation.outcomes.record(pod, "lost", "its node is lost")
                to_remove.append(pod)
    # The scheduler hears of the nodes first, as it would by minutes.
    await simulation.settle()
    await remove(simulation, to_remove)
    for node in evicting:  # only now, or each pod would first get a timer
        await simulation.put(NODES, node)
    await simulation.rest()


async def remove(simulation: Simulation, pods: Sequence[Obj]) -> None:
    """Of nodes that cannot report their end."""
    now = timestamp(simulation.parts.scope.now())
    for lost in pods:
        pod = simulation.cache.get("pods", *key_of(lost))
        if pod is None or pod["metadata"]["uid"] != lost["metadata"]["uid"]:
            continue
        kind = dig(controller_of(pod), "kind")
        if kind == "Job":  # its failure policy may forgive this
            pod = with_value(
                pod, ("status", "conditions"), with_condition(pod["status"].get("conditions"), _BY_LOSS, now)
            )
        elif kind == "StatefulSet" and simulation.cache.get("nodes", "", pod["spec"]["nodeName"]):
            text = "Assumed to be force-deleted, without which a StatefulSet never replaces a lost node's pods"
            simulation.notes.add(text, key_text(key_of(pod)))
        if simulation.kubelet.is_tracked(pod):
            ended = with_metadata(pod, deletionTimestamp=now, deletionGracePeriodSeconds=0, finalizers=[TRACKING])
            conditions = with_condition(pod["status"].get("conditions"), NOT_READY, now)
            status = {**pod["status"], "phase": "Failed", "conditions": conditions}
            await simulation.put(PODS, {**ended, "status": status})
        else:
            await simulation.parts.store.remove("pods", pod)


async def _strand(simulation: Simulation, pod: Obj, now: str) -> None:
    why = "it belongs to its node" if is_tied_to_node(pod) else "it tolerates that for ever, so nothing replaces it"
    simulation.outcomes.record(pod, "lost", f"its node is lost, and {why}")
    simulation.stranded.add(uid_of(pod))
    if is_active(pod) and (workload := simulation.workloads.of(pod)):
        workload.stranded += 1
    conditions = with_condition(pod["status"].get("conditions"), NOT_READY, now)
    await simulation.put(PODS, with_value(pod, ("status", "conditions"), conditions))
