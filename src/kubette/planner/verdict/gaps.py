"""Finds what an answer rests on that the planner could not see. Only what bears on this change counts."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from kubette.api.objects import Obj, annotations_of, controller_of, dig, key_text, labels_of, namespace_of
from kubette.api.pods import is_active
from kubette.api.resources import POD_DISRUPTION_BUDGETS
from kubette.api.selectors import Selector
from kubette.planner.changes.questions import Change
from kubette.planner.dumps.assumed_storage import claims_named_by
from kubette.planner.dumps.coverage import NO_BUDGETS
from kubette.planner.dumps.dump import Dump, template_of
from kubette.planner.dumps.fields import DIGEST_ANNOTATION
from kubette.planner.dumps.notes import Gap, about
from kubette.planner.report import Cause
from kubette.planner.simulation.outcomes import PodResult
from kubette.planner.simulation.scheduling import EXTENDERS, NO_DEVICES

_NO_VOLUMES = Gap(
    "The dump lacks the volumes of these claims, which may tie their pods to a zone or a node",
    "Add the output of `kubectl get pv,pvc -A -o json` with another -f.",
)
_NO_JOBS = Gap(
    "The dump lacks these Jobs, which may fail when they lose a pod",
    "Add the output of `kubectl get jobs -A -o json` with another -f.",
)
_RUN_ONCE = Gap(
    "These custom owners lose a pod that runs only once, and may not replace it",
    "Wait until the pods have finished, or check that their owners retry them.",
    is_in_dump=False,
)
_UNCOUNTED = Gap(
    "These PodDisruptionBudgets have no status, and block if their pods' owners have no scale subresource",
    "Dump them with their status, or add the owners' CRDs with another -f.",
)


def unknown_causes(dump: Dump, change: Change, results: Sequence[PodResult]) -> Iterator[Cause]:
    notes = dump.notes
    if (change.drain or change.shrink) and not dump.has_listed(POD_DISRUPTION_BUDGETS):
        notes.add_gap(NO_BUDGETS)
    new_pods = [result.pod for result in results if result.outcome == "placed"] + [each.obj for each in change.fit]
    disrupted = [
        result.pod for result in results if result.outcome in ("lost", "evicted", "preempted") and is_active(result.pod)
    ]
    for gap, subject in (*_of_new_pods(dump, change, new_pods), *_of_disrupted_pods(dump, disrupted)):
        notes.add_gap(gap, subject)
    for gap, subject in _of_policies(dump, change, new_pods):
        notes.add_gap(gap, subject)
    for gap, subjects in notes.gaps.items():
        if not (gap.is_in_dump and dump.is_declared_whole):
            yield {"verdict": "unknown", "text": about(gap.text, list(subjects)), "remedy": gap.remedy, "workloads": []}


def _of_new_pods(dump: Dump, change: Change, pods: Sequence[Obj]) -> Iterator[tuple[Gap, str]]:
    if pods:
        yield from ((EXTENDERS, url) for url in change.scheduling.extenders)
    for pod in pods if dump.unseen_volumes else ():
        yield from ((_NO_VOLUMES, key_text(key)) for key in claims_named_by(pod) if key in dump.unseen_volumes)
    if any("resourceClaims" in template_of(pod)["spec"] for pod in pods):
        yield from ((NO_DEVICES, kind) for kind in change.scheduling.missing_device_kinds)


def _of_disrupted_pods(dump: Dump, pods: Sequence[Obj]) -> Iterator[tuple[Gap, str]]:
    for pod in pods if dump.absent_owners else ():
        if (owner := controller_of(pod)) and owner["uid"] in dump.absent_owners:
            name = f"{namespace_of(pod)}/{owner['name']}"
            if owner["kind"] == "Job":
                yield _NO_JOBS, name
            elif pod["spec"]["restartPolicy"] != "Always":
                yield _RUN_ONCE, f"{owner['kind']} {name}"
    for key in sorted(dump.uncounted_budgets):
        selector = Selector.from_spec(dump[POD_DISRUPTION_BUDGETS][key]["spec"].get("selector"))
        if any(namespace_of(pod) == key[0] and selector.matches(labels_of(pod)) for pod in pods):
            yield _UNCOUNTED, key_text(key)


def _of_policies(dump: Dump, change: Change, pods: Sequence[Obj]) -> Iterator[tuple[Gap, str]]:
    if not dump.unjudged:
        return
    written = {each.resource.plural for each in change.apply} | {
        f"{each.resource.plural}/scale" for each, _ in change.scale
    }
    has_pruned = any(
        DIGEST_ANNOTATION in annotations_of(pod) or dig(controller_of(pod), "uid") in dump.absent_owners for pod in pods
    )
    for policy in dump.unjudged:
        asked = (
            ({"pods"} if has_pruned else set()) if policy.only_if_pruned else written | ({"pods"} if pods else set())
        )
        if asked and ("*" in policy.resources or asked & policy.resources):
            yield policy.gap, policy.name
