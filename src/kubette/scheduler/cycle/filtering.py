"""Finds which nodes can take a pod, and why the others cannot.

`search` is the common case: it narrows a mask of nodes plugin by plugin and keeps no reasons. Only when no node is left
does `diagnose` run the filters again to find each node's reason. Preemption and nominated pods need to know what would
happen with pods added or removed, so `NodeSimulation` runs the per-node filters on a copy of one node.
"""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from functools import cached_property
from typing import TYPE_CHECKING

from kubette.scheduler.cycle.diagnosis import Diagnosis, Rejection
from kubette.scheduler.framework import CycleState, Status
from kubette.scheduler.plugins.base import VectorPlugin
from kubette.scheduler.state.columns import Mask, Vector
from kubette.scheduler.state.node_info import NodeInfo
from kubette.scheduler.state.pod_info import PodInfo

if TYPE_CHECKING:
    from kubette.scheduler.config.profile import Profile


class Filters:
    """The filters of a profile that apply to one pod. Making one runs PreFilter."""

    def __init__(self, profile: Profile, state: CycleState, pod: PodInfo) -> None:
        self.profile, self.parts, self.state, self.pod = profile, profile.parts, state, pod
        self.refusal: Rejection | None = None  # of every node at once
        self._only: frozenset[str] | None = None
        self._narrowed_by: list[str] = []
        self._skipped: set[VectorPlugin] = set()
        self._pre_filter()
        self.plugins = [plugin for plugin in profile.filter if plugin not in self._skipped]

    @property
    def is_hopeless(self) -> bool:
        """PreFilter was cut short, so no filter can run."""
        return self.refusal is not None and self.refusal.status.code != "Unschedulable"

    @staticmethod
    def of(state: CycleState) -> Filters:
        """During PostFilter."""
        filters: Filters = state[Filters]
        return filters

    def _pre_filter(self) -> None:
        for plugin in self.profile.pre_filter:
            if (status := plugin.pre_filter(self.state, self.pod)) is None:
                continue
            if status.code == "Skip":
                self._skipped.add(plugin)
                continue
            if status.nodes is not None:
                self._narrowed_by = sorted([*self._narrowed_by, plugin.name])
                self._only = status.nodes if self._only is None else self._only & status.nodes
                if not self._only:
                    several = f"plugin(s) [{' '.join(self._narrowed_by)}] simultaneously"
                    which = several if len(self._narrowed_by) > 1 else f"plugin {plugin.name}"
                    status = Status.unresolvable(f"node(s) didn't satisfy {which}")
            if status.code != "Success":
                self.refusal = Rejection(plugin.name, status)
                if self.is_hopeless:  # otherwise the other PreFilters still run, since preemption needs their state
                    self._skipped.update(self.profile.filter, self.profile.pre_filter)
                    return

    def nominated_node(self) -> NodeInfo | None:
        """The node that was set aside for the pod, if that can take it now."""
        name = self.parts.nominations.node_of(self.pod)
        node = self.parts.cache.existing(name) if name and not self.refusal else None
        if node is None or (self._only is not None and name not in self._only):
            return None
        return None if self.rejection(node) else node

    def search(self) -> Mask | Diagnosis:
        """The feasible nodes or, if there are none, the reasons."""
        columns = self.parts.columns
        if not self.refusal and not self.profile.has_python_filter:  # such a filter is too slow to run twice
            feasible = columns.exists() if self._only is None else columns.exists() & columns.named(self._only)
            for plugin in self.plugins:
                feasible = plugin.narrow(self.state, self.pod, feasible)
            if self.parts.nominations.by_node:
                for mask, _ in self._nominated_rejections(feasible):
                    feasible = feasible > mask
            if feasible[feasible.argmax()]:
                return feasible
        diagnosis = self.diagnose()
        return diagnosis.feasible if diagnosis.feasible.any() else diagnosis

    def diagnose(self) -> Diagnosis:
        """Each node's first refusal."""
        diagnosis = Diagnosis(self.parts.cache, self.parts.columns.exists())
        if self.refusal:
            diagnosis.refuse_all(self.refusal)
            return diagnosis
        if self._only is not None:
            status = Status.unresolvable(f"node(s) didn't satisfy plugin(s) [{' '.join(self._narrowed_by)}]")
            diagnosis.refuse(self._narrowed_by[0], [(~self.parts.columns.named(self._only), status)])
            diagnosis.plugins |= dict.fromkeys(self._narrowed_by, False)
        if self.parts.nominations.by_node:
            for mask, rejection in self._nominated_rejections(diagnosis.feasible):
                diagnosis.refuse(rejection.plugin, [(mask, rejection.status)])
        for plugin in self.plugins:
            masks = plugin.rejections(self.state, self.pod, diagnosis.feasible)
            diagnosis.refuse(plugin.name, masks, all_reasons=plugin.gives_all_reasons)
        return diagnosis

    def _nominated_rejections(self, among: Mask) -> list[tuple[Mask, Rejection]]:
        """Why each node with nominated pods refuses this pod. That takes a simulation for each node."""
        parts, pod = self.parts, self.pod
        numbers = parts.rejection_numbers if self.signature is not None else {}

        def number(node: NodeInfo, ignoring: str = "") -> int:
            nominated = parts.nominations.ahead_of(pod.priority, node.name, ignoring) if node.exists else ()
            rejection = NodeSimulation(self, self.state, node, nominated).rejection() if nominated else None
            return numbers.setdefault(rejection, len(numbers) + 1) if rejection else 0

        def every(only: Mask | None = None) -> Vector:
            found, nodes = parts.columns.zeros(), parts.cache.nodes
            for name in parts.nominations.by_node:
                if (node := nodes.get(name)) and (only is None or only[node.row]):
                    found[node.row] = number(node)
            return found

        if self.signature is None:
            column = every(among)
        else:  # replicas get the same answers, so those are kept until a node changes
            worth_patching = 8 * len(parts.nominations.by_node)
            column = parts.columns.of_usage(self.signature, number, every=every, patch=worth_patching)
        if own := parts.cache.existing(self.own_nomination):
            column = column.copy()
            column[own.row] = number(own, ignoring=pod.uid)
        return [(column == each, rejection) for rejection, each in numbers.items()]

    @cached_property
    def own_nomination(self) -> str:
        return self.parts.nominations.node_of(self.pod)

    @cached_property
    def signature(self) -> Hashable | None:
        """Pods with equal signatures get the same answer from each node, except the one they are nominated to.

        It is None if some plugin cannot tell.
        """
        each = [plugin.signature(self.state, self.pod) for plugin in self.plugins]
        return None if None in each else (self.pod.priority, *self.plugins, *each)

    @cached_property
    def trackers(self) -> list[VectorPlugin]:
        return [plugin for plugin in self.profile.trackers if plugin not in self._skipped]

    @cached_property
    def seeing_pods(self) -> list[VectorPlugin]:
        return [plugin for plugin in self.plugins if plugin.sees_pods]

    def trial(self, node: NodeInfo) -> NodeSimulation:
        return NodeSimulation(
            self, self.state, node, self.parts.nominations.ahead_of(self.pod.priority, node.name, self.pod.uid)
        )

    def rejection(self, node: NodeInfo) -> Rejection | None:
        if node.name in self.parts.nominations.by_node:
            return self.trial(node).rejection()
        return _first_rejection(self.plugins, self.state, self.pod, node)


class NodeSimulation:
    """Private copies of a node and of the cycle's state, for pods to be added to and removed from."""

    __slots__ = ("_filters", "_nominated", "node", "state")

    def __init__(self, filters: Filters, state: CycleState, node: NodeInfo, nominated: Sequence[PodInfo] = ()) -> None:
        self._filters, self._nominated, self.node = filters, nominated, node.copy()
        if filters.trackers:
            state = CycleState({key: each.copy() if hasattr(each, "copy") else each for key, each in state.items()})
        self.state = state

    def add(self, other: PodInfo) -> None:
        self.node.add(other)
        for plugin in self._filters.trackers:
            plugin.add_pod(self.state, self._filters.pod, other, self.node)

    def remove(self, other: PodInfo) -> None:
        self.node.remove(other)
        for plugin in self._filters.trackers:
            plugin.remove_pod(self.state, self._filters.pod, other, self.node)

    def with_nominated(self) -> NodeSimulation:
        if not self._nominated:
            return self
        crowded = NodeSimulation(self._filters, self.state, self.node)
        for other in self._nominated:
            crowded.add(other)
        return crowded

    def rejection(self, plugins: Sequence[VectorPlugin] | None = None) -> Rejection | None:
        """The pod must fit both if the pods nominated to the node arrive and if they never do."""
        plugins, pod = self._filters.plugins if plugins is None else plugins, self._filters.pod
        if self._nominated:
            crowded = self.with_nominated()
            if rejection := _first_rejection(plugins, crowded.state, pod, crowded.node):
                return rejection
        return _first_rejection(plugins, self.state, pod, self.node)


def _first_rejection(
    plugins: Sequence[VectorPlugin], state: CycleState, pod: PodInfo, node: NodeInfo
) -> Rejection | None:
    for plugin in plugins:
        if status := plugin.filter(state, pod, node):
            return Rejection(plugin.name, status)
    return None
