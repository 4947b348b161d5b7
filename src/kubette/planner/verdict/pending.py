"""Finds the cause of a pending pod.

The scheduler's message gives each node's first refusal, and it checks room early. So the message often blames CPU when
no amount of it would help. Here every filter is asked about every node, and room is blamed only if the others leave a
node over.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterator
from typing import NamedTuple, cast

from kubette.api.objects import Obj, controller_of, dig, labels_of, uid_of
from kubette.api.pods import pod_requests
from kubette.api.types import Pod
from kubette.controllers.nodes.taints import is_down
from kubette.planner.dumps.assumed_storage import claims_named_by, reach_of
from kubette.planner.dumps.notes import some
from kubette.planner.simulation.cluster import Simulation
from kubette.scheduler.cycle.filtering import Filters
from kubette.scheduler.framework import CycleState, Status
from kubette.scheduler.plugins.base import PluginError
from kubette.scheduler.state.columns import Mask
from kubette.scheduler.state.pod_info import PodInfo

# What a node must do to pass each filter. Of several that fail together, the later ones are easier to change.
_NEEDS = {
    "VolumeBinding": "can reach its volume",
    "VolumeZone": "can reach its volume",
    "NodeAffinity": "matches its node selector and affinity",
    "TaintToleration": "is free of taints that it does not tolerate",
    "NodeResourcesFit": "is large enough for it, even when empty",
    "DynamicResources": "has the devices that it claims",
    "VolumeRestrictions": "may use its volume while another pod does",
    "NodePorts": "has its host ports free",
    "InterPodAffinity": "satisfies its pod affinity and anti-affinity",
    "PodTopologySpread": "keeps its topology spread even",
    "NodeVolumeLimits": "can attach another volume",
}


class _Refusal(NamedTuple):
    need: str
    nodes: Mask


class PendingCauses:
    def __init__(self, simulation: Simulation) -> None:
        self._simulation, self._parts = simulation, simulation.engine.parts
        self._known: dict[Hashable, str] = {}
        serving = (node for node in self._parts.cache.existing_nodes() if not node.unschedulable)
        self._in_service = self._parts.columns.named([node.name for node in serving if not is_down(node.obj)])

    def of(self, pod: Obj) -> str:
        """Of a pod that the scheduler has refused."""
        is_like_siblings = dig(controller_of(pod), "kind") not in (None, "DaemonSet", "StatefulSet")
        key = (dig(controller_of(pod), "uid"), id(pod["spec"]["containers"])) if is_like_siblings else uid_of(pod)
        if key not in self._known:
            try:
                self._known[key] = self._find(pod)
            except PluginError as error:
                self._known[key] = f"The scheduler fails on it: {error}"
        return self._known[key]

    def _find(self, pod: Obj) -> str:
        profile = self._simulation.engine.profiles[pod["spec"]["schedulerName"]]
        filters = Filters(profile, CycleState(), PodInfo(cast(Pod, pod)))
        if filters.refusal:
            return f"No node can take it: {filters.refusal.status.message}"
        if not self._in_service.any():
            return "No node is left in service"
        refusals, shortages = self._refusals(filters)
        if decisive := next((each for each in refusals if not (self._in_service > each.nodes).any()), None):
            return f"No node in service {decisive.need}"
        left, needs = self._in_service, list[str]()
        for need, nodes in refusals:
            if not (narrowed := left > nodes).any():
                return f"No node in service{_that(needs)} also {need}"
            needs += [need] if (left & nodes).any() else []
            left = narrowed
        reasons = sorted({reason for nodes, status in shortages if (left & nodes).any() for reason in status.reasons})
        if not reasons:
            return "The nodes that could take it are kept for other pods, or its volumes are not ready"
        return f"No node in service{_that(needs)} has room for it ({', '.join(reasons)})"

    def _refusals(self, filters: Filters) -> tuple[list[_Refusal], list[tuple[Mask, Status]]]:
        """Those that free room would not cure, and those that it would."""
        by_need: dict[str, Mask] = {}
        shortages, order = [], list(_NEEDS)
        for plugin in sorted(filters.plugins, key=lambda each: order.index(each.name) if each.name in order else 99):
            for nodes, status in list(plugin.rejections(filters.state, filters.pod, self._in_service)):
                if plugin.name == "NodeResourcesFit" and status.code == "Unschedulable":
                    shortages.append((nodes, status))
                elif (nodes & self._in_service).any():
                    need = self._need(plugin.name, status, filters.pod.obj)
                    by_need[need] = by_need[need] | nodes if need in by_need else nodes
        return [_Refusal(*each) for each in by_need.items()], shortages

    def _need(self, plugin: str, status: Status, pod: Obj) -> str:
        if plugin == "VolumeBinding" and "affinity" not in status.message:
            return "has or can get a volume for its claim"
        if plugin in ("VolumeBinding", "VolumeZone") and (places := sorted(set(volume_places(self._simulation, pod)))):
            return f"{_NEEDS[plugin]} (in {some(places, 3)})"
        if plugin == "NodeResourcesFit":
            nodes = self._parts.cache.existing_nodes()
            lacking = [
                f"Insufficient {name}"
                for name, amount in pod_requests(pod).items()
                if all(amount > node.allocatable.get(name, 0) for node in nodes)
            ]
            return f"{_NEEDS[plugin]} ({', '.join(lacking)})" if lacking else _NEEDS[plugin]
        return _NEEDS.get(plugin, f"passes {plugin} ({status.message})")


def volumes_of(simulation: Simulation, pod: Obj) -> Iterator[Obj]:
    for key in claims_named_by(pod):
        name = dig(simulation.cache.get("persistentvolumeclaims", *key), "spec", "volumeName")
        if volume := simulation.cache.get("persistentvolumes", "", name or ""):
            yield volume


def volume_places(simulation: Simulation, pod: Obj) -> Iterator[str]:
    """The zones or nodes that its volumes are in."""
    for volume in volumes_of(simulation, pod):
        pairs = reach_of(volume) or [pair for pair in labels_of(volume).items() if pair[0].endswith("/zone")]
        yield from (value for key, value in pairs if not key.endswith("/region"))


def _that(needs: list[str]) -> str:
    return f" that {' and '.join(needs)}" if needs else ""
