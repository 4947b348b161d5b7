"""Which taints a node's conditions call for, and how fast a zone's silent nodes may be emptied."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from kubette.api.objects import condition_of, has_condition
from kubette.api.types import Node, Taint

NOT_READY, UNREACHABLE = "node.kubernetes.io/not-ready", "node.kubernetes.io/unreachable"
UNSCHEDULABLE, OUT_OF_SERVICE = "node.kubernetes.io/unschedulable", "node.kubernetes.io/out-of-service"
_FOR_READINESS = {"False": NOT_READY, "Unknown": UNREACHABLE}
_FOR_CONDITION = {
    "MemoryPressure": "node.kubernetes.io/memory-pressure",
    "DiskPressure": "node.kubernetes.io/disk-pressure",
    "NetworkUnavailable": "node.kubernetes.io/network-unavailable",
    "PIDPressure": "node.kubernetes.io/pid-pressure",
}
_MANAGED = {
    *((key, "NoSchedule") for key in (NOT_READY, UNREACHABLE, UNSCHEDULABLE, *_FOR_CONDITION.values())),
    (NOT_READY, "NoExecute"),
    (UNREACHABLE, "NoExecute"),
}
LARGE_ZONE, UNHEALTHY_SHARE = 50, 0.55


def taints_of(node: Node | None) -> Sequence[Taint]:
    return node["spec"].get("taints", ()) if node else ()


def is_out_of_service(node: Node) -> bool:
    return any(taint["key"] == OUT_OF_SERVICE for taint in taints_of(node))


def is_down(node: Node) -> bool:
    """Whether Ready is False or Unknown. A node that never reported is not down."""
    return _readiness_taint(node) is not None


def is_unreachable(node: Node) -> bool:
    """Whether Ready is Unknown, so that no kubelet reports on its pods."""
    return _readiness_taint(node) == UNREACHABLE


def is_evicting(node: Node) -> bool:
    return any(taint["effect"] == "NoExecute" and (taint["key"], "NoExecute") in _MANAGED for taint in taints_of(node))


def _readiness_taint(node: Node) -> str | None:
    ready = condition_of(node, "Ready")
    return _FOR_READINESS.get(ready["status"]) if ready else None


def wanted_taints(node: Node, now: str, *, evict: bool) -> list[Taint]:
    """The node's taints, with those that mirror its conditions brought up to date."""
    wanted = [(key, "NoSchedule") for name, key in _FOR_CONDITION.items() if has_condition(node, name)]
    if key := _readiness_taint(node):
        wanted += [(key, "NoSchedule"), (key, "NoExecute")] if evict else [(key, "NoSchedule")]
    if node["spec"].get("unschedulable"):
        wanted.append((UNSCHEDULABLE, "NoSchedule"))
    present = {(taint["key"], taint["effect"]): taint for taint in taints_of(node)}
    kept = [taint for pair, taint in present.items() if pair in wanted or pair not in _MANAGED]
    return kept + [
        {"key": key, "effect": effect, "timeAdded": now} for key, effect in wanted if (key, effect) not in present
    ]


@dataclass
class Zone:
    nodes: int = 0
    down: int = 0
    last_eviction: float = float("-inf")


def is_full_disruption(zones: Iterable[Zone]) -> bool:
    """With every node down, the fault is more likely the control plane's."""
    return all(zone.down == zone.nodes for zone in zones)


def eviction_interval(zone: Zone) -> float | None:
    """Seconds between the emptying of two nodes. None stops it, for a small zone that is mostly down."""
    if 2 < zone.down < zone.nodes and zone.down >= UNHEALTHY_SHARE * zone.nodes:
        return 100 if zone.nodes > LARGE_ZONE else None
    return 10
