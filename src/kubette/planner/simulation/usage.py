"""How full each node is, before and after a change."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from typing import TypeVar, cast

from kubette.api.objects import Obj, labels_of, name_of, uid_of
from kubette.api.pods import ZONE_LABEL, amounts_of, is_finished, node_name_of
from kubette.api.resources import NODES
from kubette.api.types import Node, Pod
from kubette.controllers.nodes.taints import is_down
from kubette.planner.dumps.dump import is_tied_to_node
from kubette.planner.report import NodeEntry
from kubette.planner.simulation.cluster import Simulation
from kubette.scheduler.state.demand import Demand, demand_of

V = TypeVar("V")
_OLD_ZONE_LABEL = "failure-domain.beta.kubernetes.io/zone"


class Usage:
    def __init__(self, pods: Iterable[Obj]) -> None:
        self.requested: defaultdict[str, dict[str, int]] = defaultdict(lambda: {"cpu": 0, "memory": 0, "pods": 0})
        self.busy_nodes: set[str] = set()
        counts: Counter[tuple[str, Demand]] = Counter()
        for pod in pods:
            if (node_name := node_name_of(pod)) and not is_finished(pod):
                counts[node_name, demand_of(cast(Pod, pod))] += 1
                if node_name not in self.busy_nodes and not is_tied_to_node(pod):
                    self.busy_nodes.add(node_name)
        for (node_name, demand), count in counts.items():
            amounts = self.requested[node_name]
            for resource, amount in (("pods", 1), *demand.requests.items()):
                amounts[resource] = amounts.get(resource, 0) + amount * count


def final_usage(simulation: Simulation) -> Usage:
    lost = {uid for uid, fate in simulation.outcomes.fates.items() if fate.outcome == "lost"}
    return Usage(pod for pod in simulation.cache.list("pods") if uid_of(pod) not in lost)


def node_entries(simulation: Simulation, before: Usage, after: Usage) -> Iterator[NodeEntry]:
    nodes = {name_of(node): node for node in (*simulation.dump.all(NODES), *simulation.cache.list("nodes"))}
    for name, node in sorted(nodes.items()):
        labels = labels_of(node)
        state = "down" if is_down(cast(Node, node)) else "cordoned" if node["spec"].get("unschedulable") else "ready"
        yield {
            "name": name,
            "zone": labels.get(ZONE_LABEL) or labels.get(_OLD_ZONE_LABEL, ""),
            "state": simulation.node_states.get(name, "added" if name in simulation.dump.added_nodes else state),
            "labels": _sorted(labels),
            "allocatable": _sorted(amounts_of(node["status"].get("allocatable"))),
            "before": _sorted(before.requested[name]),
            "after": _sorted(after.requested[name]),
        }


def _sorted(values: Mapping[str, V]) -> dict[str, V]:
    return dict(sorted(values.items()))
