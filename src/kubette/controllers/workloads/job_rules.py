"""What a Job's spec says of its pods: their indexes, which failures count, and when the Job has ended."""

from __future__ import annotations

import re
from collections.abc import Iterable
from typing import NamedTuple

from kubette.api.objects import Obj, annotations_of, condition_of, finalizers_of, is_terminating, key_of, key_text
from kubette.api.pods import is_sidecar
from kubette.api.times import parse_time
from kubette.api.types import Job, Pod
from kubette.controllers.workloads.pods import phase_of

TRACKING = "batch.kubernetes.io/job-tracking"
INDEX = "batch.kubernetes.io/job-completion-index"
FAILURES = "batch.kubernetes.io/job-index-failure-count"
IGNORED_FAILURES = "batch.kubernetes.io/job-index-ignored-failure-count"
FIRST_BACKOFF, LAST_BACKOFF = 10, 600


def final_condition(job: Job) -> Obj | None:
    """Complete or Failed, once the Job is."""
    conditions = (condition_of(job, kind) for kind in ("Complete", "Failed"))
    return next((each for each in conditions if each and each["status"] == "True"), None)


def is_ours(job: Job) -> bool:
    return job["spec"].get("managedBy", "kubernetes.io/job-controller") == "kubernetes.io/job-controller"


def is_indexed(job: Job) -> bool:
    return job["spec"].get("completionMode") == "Indexed"


def is_tracked(pod: Pod) -> bool:
    return TRACKING in finalizers_of(pod)


def waits_for_termination(job: Job) -> bool:
    """Whether a pod that is being deleted keeps its place until it has ended."""
    return job["spec"].get("podReplacementPolicy") == "Failed" or "podFailurePolicy" in job["spec"]


def has_failed(job: Job, pod: Pod) -> bool:
    phase = phase_of(pod)
    return phase == "Failed" or (phase != "Succeeded" and is_terminating(pod) and not waits_for_termination(job))


def noted_count(pod: Pod, annotation: str) -> int:
    text = annotations_of(pod).get(annotation, "")
    return int(text) if re.fullmatch(r"[0-9]{1,10}", text) else 0


def earlier_failures(pod: Pod) -> int:
    """Of its index, ignored ones included."""
    return noted_count(pod, FAILURES) + noted_count(pod, IGNORED_FAILURES)


def index_of(job: Job, pod: Pod) -> int | None:
    """None if it has none, or one beyond the Job's completions."""
    text = annotations_of(pod).get(INDEX, "")
    valid = text.isascii() and text.isdigit() and len(text) <= 10 and int(text) < job["spec"].get("completions", 0)
    return int(text) if valid else None


def parse_indexes(text: str, completions: int) -> set[int]:
    """From the form "1,3-5"."""
    indexes: set[int] = set()
    for first, last in re.findall(r"([0-9]{1,10})(?:-([0-9]{1,10}))?", text):
        indexes.update(range(int(first), min(int(last or first) + 1, completions)))
    return indexes


def indexes_text(indexes: Iterable[int]) -> str:
    runs: list[list[int]] = []
    for index in sorted(indexes):
        if runs and runs[-1][1] == index - 1:
            runs[-1][1] = index
        else:
            runs.append([index, index])
    return ",".join(
        str(first) if first == last else f"{first}{',' if last == first + 1 else '-'}{last}" for first, last in runs
    )


def ended_at(pod: Pod) -> float:
    """As nearly as the pod tells."""
    status, metadata = pod.get("status", {}), pod["metadata"]
    sidecars = {container["name"] for container in pod["spec"].get("initContainers", ()) if is_sidecar(container)}
    entries = [*status.get("containerStatuses", ())]
    entries += [entry for entry in status.get("initContainerStatuses", ()) if entry["name"] in sidecars]
    ends = [entry.get("state", {}).get("terminated", {}).get("finishedAt") for entry in entries]
    if ends and all(ends):
        return max(map(parse_time, filter(None, ends)))
    ready = condition_of(pod, "Ready")
    if ready and ready["status"] == "False" and ready.get("lastTransitionTime"):
        return parse_time(ready["lastTransitionTime"])
    if is_terminating(pod):
        return parse_time(metadata["deletionTimestamp"]) - metadata.get("deletionGracePeriodSeconds", 0)
    return parse_time(metadata["creationTimestamp"])


def backoff_after(failures: int) -> int:
    return min(FIRST_BACKOFF << min(failures - 1, 10), LAST_BACKOFF)


class PolicyMatch(NamedTuple):
    action: str  # Count, Ignore, FailIndex or FailJob
    message: str = ""


def match_failure_policy(job: Job, failed: Pod) -> PolicyMatch:
    """By the first rule of the pod failure policy that matches."""
    status, name = failed.get("status", {}), key_text(key_of(failed))
    rules = job["spec"].get("podFailurePolicy", {}).get("rules", ())
    for position, rule in enumerate(rules):
        matching = f"matching {rule['action']} rule at index {position}"
        if codes := rule.get("onExitCodes"):
            for entry in (*status.get("containerStatuses", ()), *status.get("initContainerStatuses", ())):
                code = entry.get("state", {}).get("terminated", {}).get("exitCode", 0)
                named = codes.get("containerName") in (None, entry["name"])
                if code and named and (code in codes["values"]) == (codes["operator"] == "In"):
                    message = f"Container {entry['name']} for pod {name} failed with exit code {code} {matching}"
                    return PolicyMatch(rule["action"], message)
        for pattern in rule.get("onPodConditions") or ():
            if (condition := condition_of(failed, pattern["type"])) and condition["status"] == pattern["status"]:
                return PolicyMatch(rule["action"], f"Pod {name} has condition {pattern['type']} {matching}")
    return PolicyMatch("Count")


def fails_its_index(job: Job, failed: Pod) -> bool:
    action = match_failure_policy(job, failed).action
    spent = noted_count(failed, FAILURES) >= job["spec"]["backoffLimitPerIndex"]
    return action == "FailIndex" or (action != "Ignore" and spent)


def restarted_too_often(job: Job, pods: Iterable[Pod]) -> bool:
    if job["spec"]["template"]["spec"].get("restartPolicy") != "OnFailure":
        return False
    statuses = [pod["status"] for pod in pods if phase_of(pod) in ("Pending", "Running")]
    restarts = sum(
        entry.get("restartCount", 0)
        for status in statuses
        for entry in (*status.get("initContainerStatuses", ()), *status.get("containerStatuses", ()))
    )
    return restarts >= max(job["spec"]["backoffLimit"], 1)


def met_success_rule(job: Job, succeeded: set[int]) -> int | None:
    """The position of the first rule of the success policy that these indexes satisfy."""
    rules = job["spec"].get("successPolicy", {}).get("rules") or ()
    for position, rule in enumerate(rules):
        wanted = succeeded
        if "succeededIndexes" in rule:
            wanted = parse_indexes(rule["succeededIndexes"], job["spec"]["completions"])
        if wanted and len(wanted & succeeded) >= rule.get("succeededCount", len(wanted)):
            return position
    return None
