"""Why a pod goes where it goes: each node's verdict and scores, and whom it would preempt. It changes nothing."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace

from kubette.api.objects import with_value
from kubette.api.types import Pod
from kubette.scheduler.config.profile import Profile
from kubette.scheduler.cycle.decision import NO_NODES_REFUSAL
from kubette.scheduler.cycle.diagnosis import Diagnosis, Rejection
from kubette.scheduler.cycle.filtering import Filters
from kubette.scheduler.framework import CycleState
from kubette.scheduler.plugins.base import PluginError
from kubette.scheduler.plugins.fit import NodeResourcesFit
from kubette.scheduler.plugins.preemption.plugin import DefaultPreemption
from kubette.scheduler.plugins.preemption.victims import Candidate, deciding_rule
from kubette.scheduler.state.cache import Cache
from kubette.scheduler.state.node_info import NodeInfo
from kubette.scheduler.state.pod_info import PodInfo


@dataclass(frozen=True)
class NodeVerdict:
    name: str
    rejections: Sequence[Rejection] = ()  # of every filter that refuses it; the first is the one in the message
    shortfall: Mapping[str, int] = field(default_factory=dict)  # by resource: CPU in thousandths, the rest in units
    scores: Mapping[str, int] = field(default_factory=dict)  # by plugin, weighted

    @property
    def feasible(self) -> bool:
        return not self.rejections

    @property
    def total(self) -> int:
        return sum(self.scores.values())


@dataclass(frozen=True)
class Preemption:
    candidates: Sequence[Candidate]  # every node where evicting pods makes room, the best first
    why: str  # the rule that puts the first ahead of the second

    @property
    def node(self) -> str:
        return self.candidates[0].node_name

    @property
    def victims(self) -> list[Pod]:
        return [victim.obj for victim in self.candidates[0].victims]


@dataclass(frozen=True)
class Explanation:
    nodes: Sequence[NodeVerdict] = ()  # by name
    best: Sequence[str] = ()  # the scheduler would pick one of these at random
    message: str = ""  # why there is no such node
    preemption: Preemption | None = None
    held_by: str = ""  # why the pod would not be tried at all for now, such as a scheduling gate


def explain(profiles: Mapping[str, Profile], obj: Pod) -> Explanation:
    name = obj["spec"].get("schedulerName") or next(iter(profiles))
    if (profile := profiles.get(name)) is None:
        return Explanation(held_by=f"the pod is left to the scheduler {name!r}")
    pod = PodInfo(with_value(obj, ("spec", "nodeName"), None))
    with _set_aside(profile.parts.cache, pod.uid):
        try:
            explanation = _explain(profile, pod)
        except PluginError as error:
            explanation = Explanation(message=str(error))
    gates = (plugin.pre_enqueue(pod) for plugin in profile.pre_enqueue if not isinstance(plugin, DefaultPreemption))
    return replace(explanation, held_by=next((gate.message for gate in gates if gate), ""))


@contextmanager
def _set_aside(cache: Cache, uid: str) -> Iterator[None]:
    node_name, assumed = cache.placed[uid].name if uid in cache.placed else "", uid in cache.assumed
    placed = cache.remove(uid)
    try:
        yield
    finally:
        if placed:
            cache.place(placed, node_name, assumed=assumed)


def _explain(profile: Profile, pod: PodInfo) -> Explanation:
    nodes = sorted(profile.parts.cache.existing_nodes(), key=lambda node: node.name)
    if not nodes:
        return Explanation(message=NO_NODES_REFUSAL.message)
    state = CycleState()
    filters = Filters(profile, state, pod)
    diagnosis = filters.diagnose()
    feasible = [node for node in nodes if diagnosis.feasible[node.row]]
    scores = _scores(profile, state, pod, feasible) if feasible else {}
    verdicts = [
        NodeVerdict(node.name, scores=scores[node.name]) if node.name in scores else _refused(filters, diagnosis, node)
        for node in nodes
    ]
    if not feasible:
        return _preemption(filters, diagnosis, Explanation(verdicts, message=diagnosis.message))
    if nominated := filters.nominated_node():
        return Explanation(verdicts, [nominated.name])
    top = max(verdict.total for verdict in verdicts)
    return Explanation(verdicts, [verdict.name for verdict in verdicts if verdict.feasible and verdict.total == top])


def _scores(profile: Profile, state: CycleState, pod: PodInfo, nodes: list[NodeInfo]) -> dict[str, dict[str, int]]:
    table: dict[str, dict[str, int]] = {node.name: {} for node in nodes}
    for plugin, weight in profile.score:
        for node, score in zip(nodes, plugin.scores_one_by_one(state, pod, nodes) or (), strict=False):
            table[node.name][plugin.name] = score * weight
    return table


def _refused(filters: Filters, diagnosis: Diagnosis, node: NodeInfo) -> NodeVerdict:
    first = diagnosis.rejection(node)
    assert first is not None
    if filters.refusal:
        return NodeVerdict(node.name, [first])
    trial = filters.trial(node)
    others = []
    for plugin in filters.plugins:
        with suppress(PluginError):  # the scheduler would not have asked this plugin about the node
            others.append(trial.rejection([plugin]) if plugin.name != first.plugin else None)
    fit = next((plugin for plugin in filters.plugins if isinstance(plugin, NodeResourcesFit)), None)
    shortfall = fit.shortfall(filters.pod, trial.with_nominated().node) if fit else {}
    return NodeVerdict(node.name, [first, *filter(None, others)], shortfall)


def _preemption(filters: Filters, diagnosis: Diagnosis, explanation: Explanation) -> Explanation:
    plugin = next((each for each in filters.profile.post_filter if isinstance(each, DefaultPreemption)), None)
    if plugin is None or filters.is_hopeless:
        return explanation
    found = plugin.plan(filters, diagnosis, sample=False)
    if isinstance(found, list):
        ranked = sorted(found, key=lambda candidate: (candidate.rank, candidate.node_name))
        return replace(explanation, preemption=Preemption(ranked, deciding_rule(ranked)))
    return replace(explanation, message=f"{explanation.message} {found.message}")
