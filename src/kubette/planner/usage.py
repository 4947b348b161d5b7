"""How full each node is, before and after a change."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator

from kubette.api.objects import Obj, labels_of, name_of, uid_of
from kubette.api.pods import ZONE_LABEL, amounts_of, is_finished, node_name_of
from kubette.api.resources import NODES
from kubette.controllers.nodes.taints import is_down
from kubette.planner.report import NodeEntry
from kubette.planner.simulation import Simulation
from kubette.scheduler.demand import Demand, demand_of

Usage = dict[str, dict[str, int]]  # by node and resource
_OLD_ZONE_LABEL = "failure-domain.beta.kubernetes.io/zone"


def usage_of(pods: Iterable[Obj]) -> Usage:
    counts: Counter[tuple[str, Demand]] = Counter(
        (node_name_of(pod), demand_of(pod)) for pod in pods if node_name_of(pod) and not is_finished(pod)
    )
    usage: Usage = defaultdict(lambda: {"cpu": 0, "memory": 0, "pods": 0})
    for (node_name, demand), count in counts.items():
        amounts = usage[node_name]
        amounts["pods"] += count
        for resource, amount in demand.requests.items():
            amounts[resource] = amounts.get(resource, 0) + amount * count
    return usage


def node_entries(simulation: Simulation, before: Usage) -> Iterator[NodeEntry]:
    lost = {uid for uid, fate in simulation.outcomes.fates.items() if fate.outcome == "lost"}
    after = usage_of(pod for pod in simulation.cache.list("pods") if uid_of(pod) not in lost)
    nodes = {name_of(node): node for node in (*simulation.dump.all(NODES), *simulation.cache.list("nodes"))}
    for name, node in sorted(nodes.items()):
        labels = labels_of(node)
        state = "down" if is_down(node) else "cordoned" if node["spec"].get("unschedulable") else "ready"
        yield {
            "name": name,
            "zone": labels.get(ZONE_LABEL) or labels.get(_OLD_ZONE_LABEL, ""),
            "state": simulation.node_states.get(name, "added" if name in simulation.dump.added_nodes else state),
            "labels": dict(labels),
            "allocatable": amounts_of(node["status"].get("allocatable")),
            "before": dict(before[name]),
            "after": after[name],
        }
