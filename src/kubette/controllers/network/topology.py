"""Zone hints for a Service with the annotation `service.kubernetes.io/topology-mode: Auto`.

Each zone is taken to send traffic in proportion to its nodes' allocatable CPU, so it should get that share of the ready
endpoints. An endpoint serves its own zone unless another is short of them. If any endpoint would then carry over 20%
more than an even load, there are no hints at all.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence

from kubette.api import quantities
from kubette.api.objects import annotations_of, dig, has_condition, labels_of
from kubette.api.pods import ZONE_LABEL
from kubette.api.types import Node, Service

MODE, OLD_MODE = "service.kubernetes.io/topology-mode", "service.kubernetes.io/topology-aware-hints"
MAX_LOAD = 1.2
_CONTROL_PLANE = {"node-role.kubernetes.io/control-plane", "node-role.kubernetes.io/master"}


class NoHints(Exception):
    """The message says why, for an event."""


def is_auto(service: Service) -> bool:
    annotations = annotations_of(service)
    return annotations.get(OLD_MODE, annotations.get(MODE)) in ("Auto", "auto")


def capacity_of(node: Node | None) -> tuple[str, int] | None:
    """The zone and CPU of a node that counts."""
    if node is None or not has_condition(node, "Ready") or not _CONTROL_PLANE.isdisjoint(labels_of(node)):
        return None
    return labels_of(node).get(ZONE_LABEL, ""), quantities.millis(dig(node, "status", "allocatable", "cpu") or "0")


def zone_shares(nodes: Iterable[Node]) -> dict[str, float]:
    """Empty unless there are several zones, and every node that counts states its zone and CPU."""
    totals: Counter[str] = Counter()
    for zone, cpu in filter(None, map(capacity_of, nodes)):
        if not zone or not cpu:
            return {}
        totals[zone] += cpu
    return {zone: totals[zone] / totals.total() for zone in sorted(totals)} if len(totals) > 1 else {}


def hinted_zones(zones: Sequence[str], shares: Mapping[str, float]) -> list[str]:
    """The zone that each ready endpoint should serve, given the zone that it is in. Raises `NoHints`."""
    if not shares:
        raise NoHints("Insufficient Node information: allocatable CPU or zone not specified on one or more nodes")
    counts = f"({len(zones)} endpoints, {len(shares)} zones)"
    if len(zones) < len(shares):
        raise NoHints(f"Insufficient number of endpoints {counts}")
    fair = {zone: share * len(zones) for zone, share in shares.items()}
    fewest = {zone: math.ceil(amount * (1 / MAX_LOAD)) for zone, amount in fair.items()}
    if sum(fewest.values()) > len(zones):
        why = "Unable to allocate minimum required endpoints to each zone without exceeding overload threshold"
        raise NoHints(f"{why} {counts}")
    if "" in zones:
        raise NoHints("One or more endpoints do not have a zone specified")
    hints, movable = list(zones), {zone: [at for at, own in enumerate(zones) if own == zone] for zone in shares}
    surplus = {zone: len(movable[zone]) - max(fair[zone], fewest[zone]) for zone in shares}
    while True:
        source, target = max(surplus, key=surplus.__getitem__), min(surplus, key=surplus.__getitem__)
        smaller, larger = sorted((surplus[source], -surplus[target]))
        if smaller < 0.5 or larger < 1:
            return hints
        hints[movable[source].pop()] = target
        surplus[source] -= 1
        surplus[target] += 1
