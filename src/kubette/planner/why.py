"""Explains one pod of a dump: each node's verdict and scores, in groups, with the nearest misses in plain words."""

from __future__ import annotations

import asyncio
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import TypedDict, cast

from kubette.api.objects import Obj, key_of, key_text, name_of, namespace_of, with_value
from kubette.api.pods import amounts_of, is_finished, node_name_of, untolerated_taints
from kubette.api.resource_claims import claim_name
from kubette.api.resources import NODES, PODS, RESOURCE_CLAIM_TEMPLATES, RESOURCE_CLAIMS
from kubette.api.types import Node, Pod, ResourceClaimTemplate
from kubette.cluster.options import Options
from kubette.cluster.wiring.parts import Parts
from kubette.controllers.cluster.resource_claims import claim_for
from kubette.controllers.nodes.taints import UNSCHEDULABLE, taints_of
from kubette.formats.files import FilePath
from kubette.planner.changes.targets import object_named, targets_in
from kubette.planner.dumps.assumptions import complete
from kubette.planner.dumps.dump import Dump
from kubette.planner.dumps.loading import load_dump
from kubette.planner.dumps.notes import counted, some
from kubette.planner.dumps.serving import starting_from
from kubette.planner.dumps.sources import Progress, silent
from kubette.planner.report import brief
from kubette.planner.simulation.scheduling import EXTENDERS, NO_DEVICES, scheduling_for
from kubette.scheduler.config.loading import SchedulerConfig
from kubette.scheduler.cycle.explanation import Explanation, NodeVerdict
from kubette.tasks import new_loop

NEAREST = 5
_UNITS = (("Ti", 40), ("Gi", 30), ("Mi", 20), ("Ki", 10))
_PLAIN = {
    "NodeUnschedulable": "is cordoned",
    "NodeAffinity": "does not match its node selector or affinity",
    "NodePorts": "has one of its host ports in use",
    "NodeVolumeLimits": "can attach no more volumes",
    "VolumeZone": "is not in its volume's zone",
}
_PLAIN_BY_WORDS = {
    "cannot allocate all claims": "lacks the free devices that it claims",
    "resourceclaim not available": "cannot reach the devices of its claim",
    "missing required label": "lacks a label that its topology spread needs",
    "topology spread": "would make its topology spread too uneven",
    "existing pods anti-affinity": "is near a pod whose anti-affinity keeps it away",
    "pod anti-affinity": "is near a pod that its anti-affinity avoids",
    "pod affinity": "is not near the pods that its affinity needs",
    "PersistentVolume's node affinity": "cannot reach its volume",
    "available persistent volumes": "has no volume for its claim",
}


class Verdict(TypedDict):
    nodes: list[str]
    feasible: bool
    reasons: list[str]  # in the scheduler's words
    score: int | None
    scores: dict[str, int]  # by plugin, weighted


class Why(TypedDict):
    ok: bool
    pods: list[dict[str, str | None]]
    fit: None
    warnings: list[str]
    summary: str
    verdicts: list[Verdict]
    nearest: list[str]
    victims: list[str]


def why(
    paths: Sequence[FilePath], name: str, namespace: str, config: FilePath | None, progress: Progress = silent
) -> Why:
    """Raises `InputError`."""
    dump = load_dump(paths, progress=progress)
    first, slash, _ = name.partition("/")
    text = name if slash and first in ("pod", "pods", "po") else f"pod/{name}"
    key = object_named(targets_in(dump, [PODS]), [PODS], text, namespace).key
    scheduling = scheduling_for(dump, config)
    complete(dump)
    pod = _with_claims(dump, dump[PODS][key])
    if scheduling.extenders:
        dump.notes.add(EXTENDERS.text, *scheduling.extenders)
    if scheduling.missing_device_kinds and "resourceClaims" in pod["spec"]:
        dump.notes.add(NO_DEVICES.text, *scheduling.missing_device_kinds)
    for other in dump.all(PODS):
        if not node_name_of(other):  # the scheduler would place it meanwhile
            del dump[PODS][key_of(other)]
    progress("Asking the scheduler", 0, 0)
    with asyncio.Runner(loop_factory=new_loop) as runner:
        return _worded(dump, pod, runner.run(_explain(dump, pod, scheduling.config)))


def _with_claims(dump: Dump, pod: Obj) -> Obj:
    """With the ResourceClaims that a controller would make for it from templates."""
    statuses = list(pod["status"].get("resourceClaimStatuses", ()))
    for entry in pod["spec"].get("resourceClaims", ()):
        key = namespace_of(pod), entry.get("resourceClaimTemplateName", "")
        if claim_name(cast(Pod, pod), entry) is None and (template := dump[RESOURCE_CLAIM_TEMPLATES].get(key)):
            claim = claim_for(cast(Pod, pod), entry["name"], cast(ResourceClaimTemplate, template))
            name = f"{name_of(pod)}-{entry['name']}"
            dump.assume(RESOURCE_CLAIMS, (key[0], name), claim["metadata"], spec=claim["spec"])
            statuses.append({"name": entry["name"], "resourceClaimName": name})
    return with_value(pod, ("status", "resourceClaimStatuses"), statuses or None)


async def _explain(dump: Dump, pod: Obj, config: SchedulerConfig) -> Explanation:
    options = Options(disable=["controllers", "node"], seed=0, frozen_at=dump.time, serve=False)
    async with Parts(replace(starting_from(dump, options), scheduler_config=config)).running() as parts:
        assert parts.scheduler is not None
        return await parts.scheduler.explain(cast(Pod, pod))


def _worded(dump: Dump, pod: Obj, explanation: Explanation) -> Why:
    namespace, name = key_of(pod)
    preemption = explanation.preemption
    choice = explanation.best[0] if explanation.best else preemption.node if preemption else ""
    node = node_name_of(pod) or ("" if explanation.held_by else choice)
    message = "" if node else explanation.held_by or explanation.message
    outcome = "placed" if node else "pending"
    refused = sorted((each for each in explanation.nodes if not each.feasible), key=lambda each: _distance(dump, each))
    return {
        "ok": bool(node),
        "pods": [{"namespace": namespace, "name": name, "outcome": outcome, "node": node or None, "message": message}],
        "fit": None,
        "warnings": dump.notes.lines(),
        "summary": _summary(pod, explanation),
        "verdicts": _grouped(explanation.nodes),
        "nearest": [f"{each.name} {', and '.join(_obstacles(dump, pod, each))}" for each in refused[:NEAREST]],
        "victims": [key_text(key_of(each)) for each in preemption.victims] if preemption else [],
    }


def _summary(pod: Obj, explanation: Explanation) -> str:
    subject, feasible = key_text(key_of(pod)), sum(each.feasible for each in explanation.nodes)
    if explanation.held_by and not explanation.nodes:
        return f"{subject} is not judged: {explanation.held_by}."
    if explanation.best:
        best = f"any of {some(explanation.best, 3)}" if len(explanation.best) > 1 else explanation.best[0]
        outlook = f"fits {feasible:,} of {counted(len(explanation.nodes), 'node')}, and would go to {best}."
    elif preemption := explanation.preemption:
        victims = some([name_of(each) for each in preemption.victims])
        outlook = f"fits no node as it is, and would preempt {victims} on {preemption.node}."
    else:
        outlook = f"fits no node: {brief(explanation.message)}"
    if node := node_name_of(pod):
        return f"{subject} {'ran' if is_finished(pod) else 'is'} on {node}. Placed again, it {outlook}"
    return (
        f"{subject} is held back: {explanation.held_by}. It {outlook}"
        if explanation.held_by
        else f"{subject} {outlook}"
    )


def _grouped(nodes: Sequence[NodeVerdict]) -> list[Verdict]:
    groups: dict[object, Verdict] = {}
    for node in nodes:
        reasons = [reason for each in node.rejections for reason in each.status.reasons]
        score = node.total if node.feasible else None
        blank = Verdict(nodes=[], feasible=node.feasible, reasons=reasons, score=score, scores=dict(node.scores))
        groups.setdefault((*reasons, *node.scores.items()), blank)["nodes"].append(node.name)
    return sorted(groups.values(), key=lambda each: (not each["feasible"], -(each["score"] or len(each["nodes"]))))


def _distance(dump: Dump, node: NodeVerdict) -> tuple[int, float]:
    """Room is easier to make than any other obstacle is to lift."""
    allocatable = amounts_of(dump[NODES]["", node.name]["status"].get("allocatable"))
    others = len({each.plugin for each in node.rejections} - {"NodeResourcesFit", "NodeUnschedulable"})
    others = max(others, node.rejections[0].plugin == "NodeUnschedulable")  # a cordon comes with a taint
    return others, sum(lack / max(allocatable.get(name, 0), 1) for name, lack in node.shortfall.items())


def _obstacles(dump: Dump, pod: Obj, node: NodeVerdict) -> Iterator[str]:
    is_cordoned = any(each.plugin == "NodeUnschedulable" for each in node.rejections)
    for plugin, status in node.rejections:
        text = status.message
        if plugin == "NodeResourcesFit" and node.shortfall:
            yield from _shortages(node.shortfall)
        elif plugin == "TaintToleration":
            for taint in untolerated_taints(pod["spec"], taints_of(cast(Node, dump[NODES]["", node.name]))):
                if not (is_cordoned and taint["key"] == UNSCHEDULABLE):
                    pair = "=".join(filter(None, (taint["key"], taint.get("value"))))
                    yield f"has the taint {pair}:{taint['effect']}"
        else:
            by_words = (plain for words, plain in _PLAIN_BY_WORDS.items() if words in text)
            yield _PLAIN.get(plugin) or next(by_words, f"is refused: {text}")


def _shortages(shortfall: Mapping[str, int]) -> Iterator[str]:
    if "pods" in shortfall:
        yield "has all the pods that it may"
    if amounts := [amount_text(name, lack) for name, lack in shortfall.items() if name != "pods"]:
        yield f"is short of {' and '.join(amounts)}"


def amount_text(resource: str, amount: int) -> str:
    if resource == "cpu":
        return f"{amount}m CPU" if amount % 1000 else f"{amount // 1000} CPU"
    if resource in ("memory", "ephemeral-storage") or resource.startswith("hugepages-"):
        for unit, shift in _UNITS:
            if amount >> shift and (amount % (1 << shift) == 0 or shift <= 20):
                return f"{-(-amount >> shift)}{unit} {resource}"
    return f"{amount} {resource}"
