"""Adds simulated nodes to a running cluster."""

from __future__ import annotations

import itertools
from collections.abc import Mapping
from typing import Any

from kubette.api.errors import InputError
from kubette.api.resources import NODES
from kubette.cluster.options import MAX_NODES
from kubette.cluster.wiring.first_objects import node_name, zone_of
from kubette.cluster.wiring.parts import Parts
from kubette.node.kubelet.node_templates import simulated_node
from kubette.node.kubelet.nodes import FAILED_ANNOTATION


async def add(parts: Parts, count: int, zone: str | None, template: Mapping[str, Any]) -> list[str]:
    """They take the first free numbers, and the zones in turn unless they are given one."""
    if not 0 <= count <= MAX_NODES:
        raise InputError(f"the number of nodes must be from 0 to {MAX_NODES}, not {count}")
    free = (number for number in itertools.count(1) if not parts.store.cache.get("nodes", "", node_name(number)))
    names = []
    for number in itertools.islice(free, count):
        names.append(name := node_name(number))
        node = simulated_node(name, now=parts.scope.now(), zone=zone or zone_of(number), **template)
        await parts.client.create(NODES, node)
        # Admission taints a new node as not ready, and the controller that lifts that may be switched off.
        await parts.client.patch(NODES, "", name, {"spec": {"taints": node["spec"].get("taints")}})
    return names


async def set_failed(parts: Parts, name: str, *, failed: bool) -> None:
    """Through the cluster's own client, which no injected fault hits. The agent does the rest."""
    annotations = {FAILED_ANNOTATION: "true" if failed else None}
    await parts.client.patch(NODES, "", name, {"metadata": {"annotations": annotations}})
    await parts.rest()
