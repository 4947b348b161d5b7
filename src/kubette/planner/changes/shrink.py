"""Chooses nodes that can be removed.

The choice is a dry run in the scheduler's cache, as the cluster autoscaler makes it: the emptiest node first, and
only if each of its pods finds another. That is quick, but it knows nothing of controllers. So the chosen nodes are then
really drained and deleted, and if that does harm, the plan is run again without the nodes that are to blame.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from typing import cast

from kubette.api.objects import Obj, annotations_of, controller_of, labels_of, namespace_of, with_value
from kubette.api.pods import HOSTNAME_LABEL, is_active, is_ready
from kubette.api.resources import NODES
from kubette.api.selectors import Selector
from kubette.api.types import Node, Pod
from kubette.controllers.nodes.taints import is_down
from kubette.planner.changes import drain, edit
from kubette.planner.changes.targets import Target
from kubette.planner.dumps.assumed_storage import reach_of
from kubette.planner.dumps.dump import is_tied_to_node, unplaced
from kubette.planner.dumps.fields import DO_NOT_DISRUPT, SAFE_TO_EVICT, SCALE_DOWN_DISABLED
from kubette.planner.report import Report
from kubette.planner.simulation.cluster import Simulation
from kubette.planner.simulation.workloads import Workload
from kubette.planner.verdict.harm import control_plane_nodes
from kubette.scheduler.cycle.decision import best_rows
from kubette.scheduler.cycle.diagnosis import Diagnosis
from kubette.scheduler.cycle.filtering import Filters
from kubette.scheduler.framework import CycleState
from kubette.scheduler.plugins.base import PluginError
from kubette.scheduler.state.node_info import NodeInfo
from kubette.scheduler.state.pod_info import PodInfo

_NO_ROOM = "their pods would find no other node"


async def shrink(simulation: Simulation, names: Sequence[str], kept: Mapping[str, str]) -> None:
    """`kept` are the nodes that an earlier run has ruled out, and why."""
    simulation.progress("Choosing nodes to remove", 0, 0)
    dry_run, chosen = _DryRun(simulation), []
    candidates = [node for name in names if (node := dry_run.cache.existing(name))]
    for node in sorted(candidates, key=lambda each: (_fullness(each), each.name)):
        name = node.name
        if why := kept.get(name) or await dry_run.obstacle(node.obj) or dry_run.remove(node):
            simulation.notes.add(f"Not removable, since {why}", name)
        else:
            chosen.append(name)
    dry_run.undo()
    simulation.shrunk = dict.fromkeys(chosen)
    with simulation.without_preemption():
        await drain.cordon(simulation, chosen)
        await drain.drain_together(simulation, chosen)
        if all(simulation.node_states[name] != "blocked" for name in chosen):
            await edit.delete(simulation, [Target(NODES, ("", name)) for name in chosen])


def nodes_to_keep(report: Report) -> dict[str, str]:
    """For each workload that came to harm, the last chosen node that it had a pod on."""
    order = {name: index for index, name in enumerate(report["removable_nodes"] or ())}
    left: defaultdict[tuple[str, str], list[str]] = defaultdict(list)
    for pod in report["pods"]:
        if pod["node"] and pod["node"] in order and pod["outcome"] != "placed":
            left[pod["namespace"], pod["workload"]].append(pod["node"])
    found = {}
    for cause in report["causes"]:
        for hit in cause["workloads"]:
            if nodes := left[hit["namespace"], hit["workload"]]:
                found[max(nodes, key=order.__getitem__)] = f"a trial drain was unsafe ({cause['text']})"
    return found


def _fullness(node: NodeInfo) -> float:
    movable = [pod for pod in node.pods if not is_tied_to_node(pod.obj)]
    shares = (
        sum(pod.requests.get(name, 0) for pod in movable) / room for name, room in node.allocatable.items() if room
    )
    return max(shares, default=0) + len(movable) / 1000


class _DryRun:
    def __init__(self, simulation: Simulation) -> None:
        self._simulation, self.cache = simulation, simulation.engine.parts.cache
        self._removed: list[Node] = []
        self._homes: dict[str, tuple[PodInfo, str]] = {}  # where each moved pod really is, by UID
        self._taken: Counter[Workload] = Counter()  # ready pods on the nodes chosen so far
        store = simulation.cache
        self._control_plane = set[str]().union(*control_plane_nodes(store.list("nodes"), store.list("pods")))
        bound = (each for each in store.list("persistentvolumes") if "claimRef" in each["spec"])
        self._with_data = {value for volume in bound for _, value in reach_of(volume)}

    async def obstacle(self, node: Node) -> str:
        """Why the node must stay, whatever room the others have."""
        name = node["metadata"]["name"]
        pods = self._simulation.pods_on(name)
        movable = [pod for pod in pods if not is_tied_to_node(pod)]
        if name in self._control_plane:
            return "they are control-plane nodes"
        for key in (SCALE_DOWN_DISABLED, DO_NOT_DISRUPT):
            if annotations_of(node).get(key) == "true":
                return f"they have the annotation {key}"
        if key := next(filter(None, (drain.annotation_against(pod) for pod in pods)), ""):
            return f"a pod of theirs has the annotation {key}"
        if not self._with_data.isdisjoint((name, labels_of(node).get(HOSTNAME_LABEL))):
            return "they hold a local volume"
        if name in self._simulation.node_states or (movable and is_down(node)):
            return "they are out of service already"
        if any(not controller_of(pod) and annotations_of(pod).get(SAFE_TO_EVICT) != "true" for pod in movable):
            return "a pod of theirs has no controller"
        for pod in movable:
            if await drain.evict(self._simulation, pod, dry_run=True):
                return "a PodDisruptionBudget refuses to evict a pod of theirs"
        return "a workload would have no ready replica" if self._causes_outage(movable) else ""

    def _ready_on(self, pods: Collection[Obj]) -> Counter[Workload]:
        """Leaves out those that a PodDisruptionBudget lets go only in turns."""
        found = (
            self._simulation.workloads.of(pod)
            for pod in pods
            if is_active(pod) and is_ready(pod) and not self._has_budget(pod)
        )
        return Counter(each for each in found if each and each.kind != "Job")

    def _has_budget(self, pod: Obj) -> bool:
        budgets = self._simulation.cache.in_namespace("poddisruptionbudgets.policy", namespace_of(pod)).values()
        return any(Selector.from_spec(each["spec"].get("selector")).matches(labels_of(pod)) for each in budgets)

    def _causes_outage(self, pods: Collection[Obj]) -> bool:
        wanted = self._simulation.workloads.wanted
        return any(
            wanted(each) > 1 and self._taken[each] + count >= each.ready for each, count in self._ready_on(pods).items()
        )

    def remove(self, node: NodeInfo) -> str:
        """Takes the node out and moves its pods, or changes nothing and says why."""
        name, obj, pods = node.name, node.obj, list(node.pods)
        for pod in pods:
            self.cache.remove(pod.uid)
        self.cache.remove_node(name)
        movable = [
            pod for pod in pods if controller_of(pod.obj) and not is_tied_to_node(pod.obj) and not pod.terminating
        ]
        if not all(map(self._place, sorted(movable, key=lambda pod: -pod.requests.get("cpu", 0)))):
            self.cache.set_node(obj)
            for pod in pods:
                self.cache.place(pod, name)
            return _NO_ROOM
        self._removed.append(obj)
        for pod in pods:
            self._homes.setdefault(pod.uid, (pod, name))
        self._taken.update(self._ready_on([pod for pod in self._simulation.pods_on(name) if not is_tied_to_node(pod)]))
        return ""

    def _place(self, old: PodInfo) -> bool:
        # Its replacement would get devices of its own, which only the real drain can try.
        pod = PodInfo(cast(Pod, with_value(unplaced(old.obj), ("spec", "resourceClaims"), None)))
        if (profile := self._simulation.engine.profiles.get(pod.obj["spec"]["schedulerName"])) is None:
            return False
        try:
            found = Filters(profile, state := CycleState(), pod).search()
            if isinstance(found, Diagnosis):
                return False
            self.cache.place(pod, self.cache.rows[int(best_rows(profile, state, pod, found)[0])].name)
        except PluginError:
            return False
        return True

    def undo(self) -> None:
        for node in self._removed:
            self.cache.set_node(node)
        for pod, name in self._homes.values():
            self.cache.place(pod, name)
