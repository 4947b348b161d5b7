"""Asks the extenders about a pod before its scheduling cycle.

A cycle never awaits, so it cannot call them itself. Instead the filters run once to find what to ask, and the cycle
then decides on the cluster as it is by then, among the nodes that the extenders have passed.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence

from kubette.api.types import Node
from kubette.scheduler.config.profile import Profile
from kubette.scheduler.cycle.decision import ExtenderAnswers
from kubette.scheduler.cycle.filtering import Filters
from kubette.scheduler.extenders import Extender
from kubette.scheduler.framework import CycleState, Status
from kubette.scheduler.plugins.base import PluginError
from kubette.scheduler.plugins.preemption.plugin import DefaultPreemption
from kubette.scheduler.plugins.preemption.victims import Candidate, candidate_among
from kubette.scheduler.state.pod_info import PodInfo
from kubette.telemetry.logs import Logger, Ref

log = Logger("scheduler")


async def ask_extenders(extenders: Sequence[Extender], profile: Profile, pod: PodInfo) -> ExtenderAnswers:
    """Raises `PluginError` if one fails that is not ignorable."""
    filters, cache = Filters(profile, CycleState(), pod), profile.parts.cache
    nominated = filters.nominated_node()
    feasible = {cache.rows[row].name: cache.rows[row].obj for row in filters.diagnose().feasible.nonzero()[0]}
    refused: dict[str, Status] = {}
    passed = await _filter(extenders, pod, {nominated.name: nominated.obj}, refused) if nominated else {}
    if not passed:
        passed = await _filter(
            extenders, pod, {name: feasible[name] for name in feasible if name not in refused}, refused
        )
    answers = ExtenderAnswers(passed.keys(), refused, await _prioritize(extenders, pod, passed))
    if passed or not any(each.config.preempt_verb for each in extenders):
        return answers
    return answers._replace(candidates=await _preempt(extenders, profile, pod, answers))


async def _filter(
    extenders: Sequence[Extender], pod: PodInfo, nodes: Mapping[str, Node], refused: dict[str, Status]
) -> Mapping[str, Node]:
    for extender in extenders:
        if nodes and extender.config.filter_verb:
            try:
                refused |= await extender.filter(pod, nodes)
            except PluginError as error:
                _ignore_or_raise(extender, pod, error)
            nodes = {name: node for name, node in nodes.items() if name not in refused}
    return nodes


async def _prioritize(extenders: Sequence[Extender], pod: PodInfo, nodes: Mapping[str, Node]) -> Mapping[str, int]:
    scores: Counter[str] = Counter()
    for extender in extenders:
        if len(nodes) > 1 and extender.config.prioritize_verb:
            try:
                scores.update(await extender.prioritize(pod, nodes))
            except PluginError as error:  # never fails the attempt
                log.info(2, "An extender gave no scores", extender=extender.url, pod=Ref(pod.obj), err=str(error))
    return scores


async def _preempt(
    extenders: Sequence[Extender], profile: Profile, pod: PodInfo, answers: ExtenderAnswers
) -> list[Candidate]:
    plugin = next((each for each in profile.post_filter if isinstance(each, DefaultPreemption)), None)
    filters = Filters(profile, CycleState(), pod)
    if plugin is None or filters.is_hopeless:
        return []
    found = plugin.plan(filters, answers.diagnose(filters), sample=True)
    candidates = [] if isinstance(found, Status) else found
    for extender in extenders:
        if candidates and extender.config.preempt_verb:
            try:
                accepted = await extender.preempt(pod, candidates)
            except PluginError as error:
                _ignore_or_raise(extender, pod, error)
            else:
                kept = (candidate_among(profile.parts.cache, name, *victims) for name, victims in accepted.items())
                candidates = [each for each in kept if each]
    return candidates


def _ignore_or_raise(extender: Extender, pod: PodInfo, error: PluginError) -> None:
    if not extender.config.ignorable:
        raise error
    log.info(2, "Skipped an ignorable extender", extender=extender.url, pod=Ref(pod.obj), err=str(error))
