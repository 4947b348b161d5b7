"""How full each node is, before and after a change."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Container, Iterable, Iterator, Mapping
from typing import TypeVar, cast

from kubette.api.objects import Obj, dig, key_of, key_text, labels_of, name_of, uid_of
from kubette.api.pods import amounts_of, is_finished, node_name_of
from kubette.api.resources import NODES, RESOURCE_CLAIMS, RESOURCE_SLICES
from kubette.api.types import Node, Pod
from kubette.controllers.nodes.taints import is_down
from kubette.planner.changes.targets import zone_of
from kubette.planner.dumps.dump import is_tied_to_node
from kubette.planner.report import NodeEntry
from kubette.planner.simulation.cluster import Simulation
from kubette.scheduler.state.demand import Demand, demand_of

V = TypeVar("V")


class Usage:
    def __init__(self, pods: Iterable[Obj], slices: Iterable[Obj], claims: Iterable[Obj]) -> None:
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
        self.devices: defaultdict[str, Counter[str]] = defaultdict(Counter)  # those of each node, by driver
        homes = {
            (spec["driver"], spec["pool"]["name"], device["name"]): spec["nodeName"]
            for spec in (each["spec"] for each in slices)
            for device in (spec.get("devices", ()) if "nodeName" in spec else ())
        }
        results = (each for claim in claims for each in dig(claim, "status", "allocation", "devices", "results") or ())
        in_use = {(each["driver"], each["pool"], each["device"]) for each in results if not each.get("adminAccess")}
        for device, node_name in homes.items():
            self.devices[node_name][driver := device[0]] += 1
            self.requested[node_name][driver] = self.requested[node_name].get(driver, 0) + (device in in_use)


def final_usage(simulation: Simulation) -> Usage:
    cache = simulation.cache
    pods = (pod for pod in cache.list("pods") if uid_of(pod) not in simulation.stranded)
    return Usage(pods, *(cache.list(each.qualified_name) for each in (RESOURCE_SLICES, RESOURCE_CLAIMS)))


def node_entries(simulation: Simulation, before: Usage, after: Usage, reported: Container[str]) -> Iterator[NodeEntry]:
    """`reported` are the UIDs of the pods that have entries of their own."""
    dump, untouched = simulation.dump, defaultdict(list)
    for pod in simulation.cache.list("pods"):
        if uid_of(pod) not in reported and not is_finished(pod):
            untouched[node_name_of(pod)].append(key_text(key_of(pod)))
    nodes = {name_of(node): node for node in (*dump.all(NODES), *simulation.cache.list("nodes"))}
    for name, node in sorted(nodes.items()):
        old = None if name in dump.added_nodes else dump[NODES].get(("", name))
        yield {
            "name": name,
            "zone": zone_of(node),
            "state": simulation.node_states.get(name, _state_of(node) if old else "added"),
            "state_before": _state_of(old) if old else "absent",
            "labels": _sorted(labels_of(node)),
            "allocatable": _sorted({**amounts_of(node["status"].get("allocatable")), **after.devices[name]}),
            "before": _sorted(before.requested[name]),
            "after": _sorted(after.requested[name]),
            "untouched_pods": sorted(untouched[name]),
        }


def _state_of(node: Obj) -> str:
    return "down" if is_down(cast(Node, node)) else "cordoned" if node["spec"].get("unschedulable") else "ready"


def _sorted(values: Mapping[str, V]) -> dict[str, V]:
    return dict(sorted(values.items()))
