"""DefaultPreemption: makes room for a pod that fits nowhere by evicting pods of lower priority.

This module chooses the nodes to try and nominates the best. `victims.py` works out whom to evict from one node, and
`evictions.py` deletes them in the background.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence

import numpy as np
import numpy.typing

from kubette.api.objects import EMPTY, condition_of
from kubette.api.resources import POD_DISRUPTION_BUDGETS
from kubette.api.types import Pod
from kubette.scheduler.config.arguments import DefaultPreemptionArgs
from kubette.scheduler.cycle.diagnosis import Diagnosis, unavailable
from kubette.scheduler.cycle.filtering import Filters
from kubette.scheduler.framework import CycleState, Hint, Status
from kubette.scheduler.plugins.base import VectorPlugin
from kubette.scheduler.plugins.preemption.evictions import REASON, Evictions
from kubette.scheduler.plugins.preemption.victims import NO_VICTIMS, Candidate, DisruptionBudgets, select_victims
from kubette.scheduler.state.node_info import NodeInfo
from kubette.scheduler.state.pod_info import PodInfo

HELD = Status.unresolvable("waiting for the preemption for this pod to be finished")
NEVER = Status.unschedulable("preemption: not eligible due to preemptionPolicy=Never.")
UNDER_WAY = Status.unschedulable("preemption: not eligible due to a terminating pod on the nominated node.")
NOT_ACCEPTED = Status.unschedulable("preemption: no candidate node for preemption")
NOT_HELPFUL = "Preemption is not helpful for scheduling"
_WISHES = ("priority", "preemptionPolicy", "nodeSelector", "affinity", "tolerations", "topologySpreadConstraints")
Rows = np.typing.NDArray[np.intp]


class DefaultPreemption(VectorPlugin):
    def configure(self, args: DefaultPreemptionArgs) -> None:
        self._args = args
        self._random = self.parts.scope.random(f"preemption/{self.scheduler_name}")
        self._budgets = DisruptionBudgets(self.parts.informers[POD_DISRUPTION_BUDGETS])
        self.evictions = Evictions(self.parts, self.scheduler_name)
        self._last_failure: tuple[object, Status] | None = None

    def hints(self) -> Iterable[Hint]:
        def on_its_node(pod: PodInfo, old: Pod, new: Pod | None) -> bool:
            eviction = self.evictions.current.get(pod.uid)
            return eviction is None or old["spec"].get("nodeName", eviction.node_name) == eviction.node_name

        return [Hint("pods", ("update", "delete"), on_its_node)]

    def pre_enqueue(self, pod: PodInfo) -> Status | None:
        return None if self.evictions.admits(pod) else HELD

    def post_filter(self, state: CycleState, pod: PodInfo, rejections: Mapping[str, Status]) -> Status | None:
        assert isinstance(rejections, Diagnosis)
        if not self.parts.preemption_enabled:
            return Status.unschedulable().nominating("")
        self.parts.metrics.preemptions += 1
        if not self.evictions.may_start(pod):
            return UNDER_WAY
        filters = Filters.of(state)
        accepted: Sequence[Candidate] | None = state.get(Candidate)  # by extenders, if they have a say
        key = self._failure_key(filters, rejections)
        if key and self._last_failure and self._last_failure[0] == key:
            return self._last_failure[1]
        found = self.plan(filters, rejections, sample=True)
        if isinstance(found, Status):
            self._last_failure = key, found
            return found
        if accepted is not None and not accepted:
            return NOT_ACCEPTED
        best = min(accepted or found, key=lambda candidate: candidate.rank)
        self.parts.metrics.victims.observe(len(best.victims))
        self._displace_nominees(pod, best.node_name)
        self.evictions.start(pod, best.node_name, best.victims)
        return Status().nominating(best.node_name)

    def _failure_key(self, filters: Filters, diagnosis: Diagnosis) -> object:
        """A key under which a failed search is reused for the next replica, while nothing changes. None if unsafe."""
        if filters.own_nomination or filters.profile.has_python_filter or "resourceClaims" in filters.pod.obj["spec"]:
            return None
        pod, moment = filters.pod, (self.parts.cache.all_changes.position, self.parts.queue.changes_seen)
        wishes = [pod.obj["spec"].get(field) for field in _WISHES]
        disks = [each for each in pod.obj["spec"].get("volumes", ()) if "projected" not in each]
        owners = pod.obj["metadata"].get("ownerReferences")
        return moment, pod.namespace, pod.labels, pod.demand, pod.marks, wishes, disks, owners, diagnosis.message

    def wanted_candidates(self, node_count: int) -> int:
        share = node_count * self._args.min_candidate_nodes_percentage // 100
        return min(node_count, max(share, self._args.min_candidate_nodes_absolute))

    def plan(self, filters: Filters, diagnosis: Diagnosis, *, sample: bool) -> list[Candidate] | Status:
        """The candidate nodes, or why there are none. Without `sample` it tries every node and changes nothing."""
        pod, resolvable = filters.pod, diagnosis.resolvable
        if pod.obj["spec"].get("preemptionPolicy") == "Never":
            return NEVER
        nominated = self.parts.cache.existing(filters.own_nomination)
        if nominated and resolvable[nominated.row] and any(_is_leaving_for(pod, other) for other in nominated.pods):
            return UNDER_WAY
        rows = resolvable.nonzero()[0]
        total, count = self.parts.cache.node_count, len(rows)
        if sample and count:
            offset = self._random.randrange(count)
            rows = np.concatenate((rows[offset:], rows[:offset]))
        rows = rows[self.columns.of_usage(DefaultPreemption, _lowest_priority).take(rows) < pod.priority]
        reasons = Counter({NOT_HELPFUL: total - count, NO_VICTIMS.message: count - len(rows)})
        rows = self._where_eviction_may_help(filters, diagnosis, rows, reasons)
        wanted = max(self.wanted_candidates(count), 1) if sample else count
        clean: list[Candidate] = []
        violating: list[Candidate] = []
        for outcome in self._simulations(filters, rows.tolist()):
            if isinstance(outcome, Status):
                for reason in outcome.reasons:
                    reasons[reason] += 1
                continue
            kind = violating if outcome.violations else clean
            if len(kind) < wanted:
                kind.append(outcome)
            if clean and len(clean) + len(violating) >= wanted:
                break
        return clean + violating or Status.unschedulable(f"preemption: {unavailable(total, reasons)}").nominating("")

    def _where_eviction_may_help(
        self, filters: Filters, diagnosis: Diagnosis, rows: Rows, reasons: Counter[str]
    ) -> Rows:
        """Nodes refused because of pods on other nodes are not simulated: evicting their own pods cannot help."""
        for plugin in filters.trackers:
            refused = diagnosis.refused_by(plugin.name)
            if (
                len(rows)
                and refused
                and (eased := plugin.nodes_eased_by_eviction(filters.state, filters.pod)) is not None
            ):
                unsettled = eased | self.columns.named(self.parts.nominations.by_node)
                for mask, status in refused:
                    settled = (mask > unsettled).take(rows)
                    reasons.update(dict.fromkeys(status.reasons, int(np.count_nonzero(settled))))
                    rows = rows[~settled]
        return rows

    def _simulations(self, filters: Filters, rows: list[int]) -> Iterator[Candidate | Status]:
        """Replicas ask the same of the same nodes, so an outcome is kept until its node changes."""
        nodes, budgets, own = self.parts.cache.rows, self._budgets, filters.own_nomination
        memo = {} if filters.signature is None else self.parts.memo((filters.signature, budgets.version))
        for row in rows:
            node, known = nodes[row], memo.get(row)
            if node.name == own:
                yield select_victims(filters, node, budgets)
                continue
            if known is None or known[0] != node.version:
                known = memo[row] = node.version, select_victims(filters, node, budgets)
            yield known[1]

    def _displace_nominees(self, pod: PodInfo, node_name: str) -> None:
        """Pods of lower priority that were waiting for this node may no longer fit it, and should look again."""
        parts = self.parts
        for other in list(parts.nominations.by_node.get(node_name, EMPTY).values()):
            if other.priority < pod.priority:
                parts.nominate(other, "")
                parts.reporter.nomination_ended(parts.queue.entries[other.uid])
                parts.queue.activate(other.uid)


def _lowest_priority(node: NodeInfo) -> float:
    return min([pod.priority for pod in node.pods], default=math.inf)


def _is_leaving_for(pod: PodInfo, other: PodInfo) -> bool:
    if not other.terminating or other.priority >= pod.priority:
        return False
    condition = condition_of(other.obj, "DisruptionTarget") or EMPTY
    return (condition.get("status"), condition.get("reason")) == ("True", REASON)
