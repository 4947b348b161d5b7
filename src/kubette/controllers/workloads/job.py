"""Jobs: run pods until enough have succeeded, or too many have failed."""

from __future__ import annotations

import itertools
import math
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field

from kubette.api.errors import ApiError
from kubette.api.memo import by_identity
from kubette.api.objects import (
    Key,
    Obj,
    controller_of,
    dig,
    finalizers_of,
    is_terminating,
    key_of,
    labels_of,
    name_of,
    namespace_of,
    uid_of,
)
from kubette.api.pods import is_finished
from kubette.api.resources import JOBS, PODS
from kubette.api.types import Container, Job, Pod
from kubette.client.workqueue import Retry, WorkQueue
from kubette.controllers.base import Context
from kubette.controllers.workloads import job_rules as rules
from kubette.controllers.workloads.base import Workload
from kubette.controllers.workloads.dependents import patch_metadata
from kubette.controllers.workloads.job_tracking import FAILING, InterimCondition, JobTracker
from kubette.controllers.workloads.pods import BURST, Outcome, Pods, in_batches, phase_of, pod_from

_UNTRACK = {"$deleteFromPrimitiveList/finalizers": [rules.TRACKING]}
_INDEX_VARIABLE = {
    "name": "JOB_COMPLETION_INDEX",
    "valueFrom": {"fieldRef": {"apiVersion": "v1", "fieldPath": f"metadata.labels['{rules.INDEX}']"}},
}
_MAX_PREFIX = 58  # of a generated name


@dataclass
class _Backoff:
    """A Job's failures since its last success. It is remembered because failed pods may be deleted."""

    job_uid: str
    last_success: float = -math.inf
    failures: dict[str, float] = field(default_factory=dict)

    def note(self, successes: Sequence[Pod], failures: Sequence[Pod]) -> None:
        self.last_success = max([self.last_success, *map(rules.ended_at, successes)])
        known = {uid_of(pod): rules.ended_at(pod) for pod in failures} | self.failures
        self.failures = {uid: when for uid, when in known.items() if when > self.last_success}

    @property
    def retry_at(self) -> float:
        return max(self.failures.values()) + rules.backoff_after(len(self.failures)) if self.failures else -math.inf


class JobController(Workload[Job]):
    component = "job-controller"
    resource = JOBS

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self.pods = Pods(self, _progressed)
        self._backoffs: dict[Key, _Backoff] = {}
        self._relabelled: set[Key] = set()
        self._orphans: WorkQueue[Key] = WorkQueue(self.scope, "job pods", self._release_orphan)
        self.pods.cache.subscribe(self._pod_changed)
        self.owners.cache.subscribe(self._job_changed)

    async def start(self) -> None:
        await super().start()
        self._orphans.start()

    def forget(self, key: Key) -> None:
        super().forget(key)
        self._relabelled.discard(key)
        self._backoffs.pop(key, None)

    def _pod_changed(self, old: Pod | None, new: Pod | None) -> None:
        if new and rules.is_tracked(new) and _is_orphan(new, self.owners.cache.get(*_job_key(new))):
            self._orphans.add(key_of(new))
        if old and new and self._backoffs and labels_of(old) != labels_of(new) and _job_key(new) in self._backoffs:
            self._relabelled.add(_job_key(new))

    def _job_changed(self, old: Job | None, new: Job | None) -> None:
        if old and (new is None or rules.final_condition(new)):
            for pod in self.pods.of(old):
                self._pod_changed(pod, pod)

    async def _release_orphan(self, key: Key) -> None:
        """Let go of a pod that no Job will count. The cache may lag, so the server says whether one will."""
        pod = self.pods.cache.get(*key)
        if pod and rules.is_tracked(pod) and _is_orphan(pod, self.owners.cache.get(*_job_key(pod))):
            job = await self.client.find(JOBS, *_job_key(pod)) if _job_key(pod)[1] else None
            if _is_orphan(pod, job):
                # Unless it has changed meanwhile: a Job may just have adopted it.
                unchanged = {"resourceVersion": pod["metadata"]["resourceVersion"]}
                await patch_metadata(self.client, PODS, pod, _UNTRACK | unchanged)

    async def sync(self, owner: Job) -> None:
        if not rules.is_ours(owner) or rules.final_condition(owner):
            self._backoffs.pop(key_of(owner), None)
            return
        job, pods = owner, await self._claim(owner)
        tracker = JobTracker(job, pods, self.scope.now())
        retry_at = self._update_backoff(job, pods, tracker)
        # The interim condition is stored before any pod is deleted for it, or a crash could change the outcome.
        releasable = tracker.record()
        if releasable or (tracker.interim and tracker.active):
            job = await self.write_status(job, tracker.status)
        released, release_error = await self._untrack(job, releasable)
        tracker.count_released(released)
        error = release_error or await self._adjust_pods(tracker, retry_at)
        suspension = None if tracker.interim or is_terminating(job) else tracker.note_suspension()
        interim = tracker.finish()
        await self.write_status(job, tracker.status)
        if suspension:
            self.events.normal(job, *suspension)
        if interim:
            self._announce(job, interim, tracker.succeeded)
        elif not tracker.interim:
            self.wake_at(key_of(job), tracker.deadline)
        if error:
            raise error
        await self.yield_after(len(pods))

    async def _claim(self, job: Job) -> list[Pod]:
        """Counted pods pile up, so they are looked at only when the Job is first seen or one may have left it."""
        key, known = key_of(job), self._backoffs.get(key_of(job))
        thorough = known is None or known.job_uid != uid_of(job) or key in self._relabelled
        self._relabelled.discard(key)
        try:
            among = None if thorough else self.pods.of(job, _uncounted)
            return await self.pods.claim(job, finalizers=[rules.TRACKING], among=among)
        except (ApiError, Retry):
            self._relabelled.add(key)
            raise

    def _update_backoff(self, job: Job, pods: Sequence[Pod], tracker: JobTracker) -> float:
        backoff = self._backoffs.get(key_of(job))
        if backoff is None or backoff.job_uid != uid_of(job):
            backoff = self._backoffs[key_of(job)] = _Backoff(uid_of(job))
            earlier = [pod for pod in pods if not is_terminating(pod)]
            backoff.note(*([pod for pod in earlier if phase_of(pod) == phase] for phase in ("Succeeded", "Failed")))
        backoff.note(tracker.new_successes, tracker.new_failures)
        return -math.inf if tracker.per_index else backoff.retry_at

    async def _untrack(self, job: Job, pods: Sequence[Pod]) -> Outcome[Pod]:
        async def untrack(pod: Pod) -> Pod:
            if rules.is_tracked(pod):
                await self.pods.patch_metadata(job, pod, _UNTRACK)
            return pod

        return await in_batches(self.scope, pods, untrack, first=BURST)

    async def _adjust_pods(self, tracker: JobTracker, retry_at: float) -> ApiError | None:
        job = tracker.job
        if is_terminating(job):
            return None
        if surplus := tracker.surplus():
            # Untracked first, so that they do not count as failures. An interim condition has released them already.
            untracked = Outcome(tracker.untracked(surplus)) if tracker.interim else await self._untrack(job, surplus)
            deleted = await self.pods.delete_all(job, untracked.done)
            tracker.note_deleted(deleted.done)
            return untracked.error or deleted.error
        if not (missing := tracker.missing()):
            return None
        if retry_at > self.scope.now():
            self.wake_at(key_of(job), retry_at)
            return None
        template = job["spec"]["template"]
        finalizers = list(dict.fromkeys([*(dig(template, "metadata", "finalizers") or ()), rules.TRACKING]))
        if rules.is_indexed(job):
            due = (index for index in tracker.open_indexes() if self._is_due(job, tracker.predecessors.get(index)))
            indexes = itertools.islice(due, missing)
            wanted = [_indexed_pod(job, index, tracker.predecessors.get(index), finalizers) for index in indexes]
        else:
            wanted = [pod_from(job, template, finalizers=finalizers)] * missing
        created, error = await self.pods.create_all(job, wanted)
        tracker.active += created
        return error

    def _is_due(self, job: Job, predecessor: Pod | None) -> bool:
        if predecessor is None:
            return True
        retry_at = rules.ended_at(predecessor) + rules.backoff_after(rules.earlier_failures(predecessor) + 1)
        if waiting := retry_at > self.scope.now():
            self.wake_at(key_of(job), retry_at)
        return not waiting

    def _announce(self, job: Job, interim: InterimCondition, succeeded: int) -> None:
        if interim.kind == FAILING:
            return self.events.warning(job, interim.reason, interim.message)
        if succeeded > job["spec"].get("completions", succeeded):
            message = "Too many succeeded pods running after completion count reached"
            self.events.warning(job, "TooManySucceededPods", message)
        return self.events.normal(job, "Completed", "Job completed")


def _uncounted(pod: Pod) -> Sequence[Hashable]:
    owner = controller_of(pod)
    return (owner["uid"],) if owner and (rules.is_tracked(pod) or not is_finished(pod)) else ()


def _progressed(old: Pod, new: Pod) -> bool:
    return old.get("status") != new.get("status") or finalizers_of(old) != finalizers_of(new)


def _job_key(pod: Pod) -> Key:
    owner = controller_of(pod)
    is_job = owner is not None and (owner["apiVersion"], owner["kind"]) == (JOBS.api_version, JOBS.kind)
    return namespace_of(pod), owner["name"] if owner and is_job else ""


def _is_orphan(pod: Pod, job: Job | None) -> bool:
    owner = controller_of(pod)
    if owner and not _job_key(pod)[1]:
        return False  # another kind of controller uses the same finalizer
    if owner is None or job is None or uid_of(job) != owner["uid"]:
        return True
    return rules.is_ours(job) and rules.final_condition(job) is not None


def _indexed_pod(job: Job, index: int, predecessor: Pod | None, finalizers: list[str]) -> Obj:
    template, suffix = job["spec"]["template"], f"-{index}-"
    annotations = {**(dig(template, "metadata", "annotations") or {}), rules.INDEX: str(index)}
    if "backoffLimitPerIndex" in job["spec"]:
        annotations |= _failure_counts(job, predecessor)
    spec: dict[str, object] = {"hostname": f"{name_of(job)}-{index}"}
    for key in ("initContainers", "containers"):
        if containers := dig(template, "spec", key):
            spec[key] = [_with_index_variable(container) for container in containers]
    return pod_from(
        job,
        template,
        labels={rules.INDEX: str(index)},
        spec=spec,
        generateName=name_of(job)[: _MAX_PREFIX - len(suffix)] + suffix,
        annotations=annotations,
        finalizers=finalizers,
    )


def _failure_counts(job: Job, predecessor: Pod | None) -> dict[str, str]:
    if predecessor is None:
        return {rules.FAILURES: "0"}
    is_ignored = rules.match_failure_policy(job, predecessor).action == "Ignore"
    counted = rules.noted_count(predecessor, rules.FAILURES) + (not is_ignored)
    ignored = rules.noted_count(predecessor, rules.IGNORED_FAILURES) + is_ignored
    return {rules.FAILURES: str(counted)} | ({rules.IGNORED_FAILURES: str(ignored)} if ignored else {})


@by_identity
def _with_index_variable(container: Container) -> Obj:
    variables = container.get("env", ())
    if any(variable["name"] == _INDEX_VARIABLE["name"] for variable in variables):
        return container
    return {**container, "env": [*variables, _INDEX_VARIABLE]}
