"""One pod's scheduling decision: a node, or a refusal with what PostFilter made of it."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from random import Random
from typing import NamedTuple

import numpy as np

from kubette.api.objects import EMPTY
from kubette.scheduler.config.profile import Profile
from kubette.scheduler.cycle.diagnosis import Diagnosis
from kubette.scheduler.cycle.filtering import Filters
from kubette.scheduler.framework import CycleState, Status
from kubette.scheduler.plugins.base import PluginError
from kubette.scheduler.plugins.preemption.victims import Candidate
from kubette.scheduler.queue import EXTENDERS, NO_NODES
from kubette.scheduler.state.columns import Mask
from kubette.scheduler.state.node_info import NodeInfo
from kubette.scheduler.state.pod_info import PodInfo


class Refusal(NamedTuple):
    message: str
    plugins: Mapping[str, bool]  # whose hints can wake the pod, and whether each said Pending
    nomination: str | None = ""  # None leaves it as it is
    reason: str = "Unschedulable"


NO_NODES_REFUSAL = Refusal("no nodes available to schedule pods", {NO_NODES: False})


class ExtenderAnswers(NamedTuple):
    passed: Collection[str]
    refused: Mapping[str, Status]
    scores: Mapping[str, int]
    candidates: Sequence[Candidate] | None = None  # for preemption, if an extender has a say in that

    def diagnose(self, filters: Filters) -> Diagnosis:
        """A node that has become feasible since the extenders were asked has not passed them."""
        diagnosis, named = filters.diagnose(), filters.parts.columns.named
        by_status: dict[Status, list[str]] = {}
        for name, status in self.refused.items():
            by_status.setdefault(status, []).append(name)
        masks = [(named(names), status) for status, names in by_status.items()]
        diagnosis.refuse(EXTENDERS, [*masks, (~named(self.passed), Status.unresolvable())])
        return diagnosis


def decide(
    profile: Profile, state: CycleState, pod: PodInfo, random: Random, answers: ExtenderAnswers | None = None
) -> NodeInfo | Refusal:
    if not profile.parts.cache.node_count:
        return NO_NODES_REFUSAL
    filters = Filters(profile, state, pod)
    if (node := filters.nominated_node()) and (answers is None or node.name in answers.passed):
        return node
    found = filters.search() if answers is None else answers.diagnose(filters)
    if isinstance(found, Diagnosis):
        if not found.feasible.any():
            state[Candidate] = answers.candidates if answers else None
            return _post_filter(filters, found)
        found = found.feasible
    best = best_rows(profile, state, pod, found, answers.scores if answers else EMPTY)
    return profile.parts.cache.rows[int(best[int(random.random() * len(best))])]


def best_rows(
    profile: Profile, state: CycleState, pod: PodInfo, feasible: Mask, extra_scores: Mapping[str, int] = EMPTY
) -> np.typing.NDArray[np.intp]:
    """Every feasible node is scored, unless there is only one."""
    if np.count_nonzero(feasible) == 1:
        return feasible.nonzero()[0]
    total = feasible.astype(np.float64)  # so that every feasible node scores above 0
    for plugin, weight in profile.score:
        if (scores := plugin.scores(state, pod, feasible)) is not None:
            total += scores if weight == 1 else scores * weight
    for name, score in extra_scores.items():
        if node := profile.parts.cache.existing(name):
            total[node.row] += score
    total = np.where(feasible, total, -np.inf) if extra_scores else total * feasible
    best: Mask = total == total[total.argmax()]
    return best.nonzero()[0]


def _post_filter(filters: Filters, diagnosis: Diagnosis) -> Refusal:
    profile, pod = filters.profile, filters.pod
    state = CycleState({**filters.state, Filters: filters})  # a copy, to avoid a reference cycle
    reasons: list[str] = []
    nomination = None if profile.post_filter else ""
    for plugin in profile.post_filter:
        try:
            status = plugin.post_filter(state, pod, diagnosis) or Status()
        except PluginError as error:
            status = Status.error(str(error))
        if status.code != "Unschedulable":
            reasons, nomination = list(status.reasons), status.nomination
            break
        reasons += status.reasons
        nomination = nomination if status.nomination is None else status.nomination
    return Refusal(f"{diagnosis.message} {', '.join(reasons)}".rstrip(), diagnosis.plugins, nomination)
