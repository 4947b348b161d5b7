"""Jobs: run pods until enough have succeeded, or too many have failed."""

from __future__ import annotations

import itertools
import math
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field

from kubette.api.errors import ApiError
from kubette.api.memo import by_identity
from kubette.api.objects import (
    EMPTY,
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
from kubette.api.types import Job, Pod
from kubette.client.workqueue import Retry, WorkQueue
from kubette.controllers.base import Context
from kubette.controllers.workloads import job_rules as rules
from kubette.controllers.workloads.base import Workload
from kubette.controllers.workloads.dependents import patch_metadata
from kubette.controllers.workloads.job_tracking import FAILING, Ledger, Verdict
from kubette.controllers.workloads.pods import BURST, Outcome, Pods, in_batches, phase_of, pod_from
from kubette.controllers.workloads.slots import by_controller

_UNTRACK = {"$deleteFromPrimitiveList/finalizers": [rules.TRACKING]}
_INDEX_VARIABLE = {
    "name": "JOB_COMPLETION_INDEX",
    "valueFrom": {"fieldRef": {"apiVersion": "v1", "fieldPath": f"metadata.labels['{rules.INDEX}']"}},
}
_MAX_PREFIX = 58  # of a generated name


@dataclass
class _Streak:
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
        self._streaks: dict[Key, _Streak] = {}
        self._relabelled: set[Key] = set()
        self._strays: WorkQueue[Key] = WorkQueue(self.scope, "job pods", self._release_stray)
        self.pods.cache.subscribe(self._pod_changed)
        self.owners.cache.subscribe(self._job_changed)

    async def start(self) -> None:
        await super().start()
        self._strays.start()

    def forget(self, key: Key) -> None:
        super().forget(key)
        self._relabelled.discard(key)
        self._streaks.pop(key, None)

    def _pod_changed(self, old: Pod | None, new: Pod | None) -> None:
        if new and rules.is_tracked(new) and _is_stray(new, self.owners.cache.get(*_job_key(new))):
            self._strays.add(key_of(new))
        if old and new and self._streaks and labels_of(old) != labels_of(new) and _job_key(new) in self._streaks:
            self._relabelled.add(_job_key(new))

    def _job_changed(self, old: Job | None, new: Job | None) -> None:
        if old and (new is None or rules.final_condition(new)):
            for pod in self.pods.of(old):
                self._pod_changed(pod, pod)

    async def _release_stray(self, key: Key) -> None:
        """Let go of a pod that no Job will count. The cache may lag, so the server says whether one will."""
        pod = self.pods.cache.get(*key)
        if pod and rules.is_tracked(pod) and _is_stray(pod, self.owners.cache.get(*_job_key(pod))):
            job = await self.client.find(JOBS, *_job_key(pod)) if _job_key(pod)[1] else None
            if _is_stray(pod, job):
                # Unless it has changed meanwhile: a Job may just have adopted it.
                unchanged = {"resourceVersion": pod["metadata"]["resourceVersion"]}
                await patch_metadata(self.client, PODS, pod, _UNTRACK | unchanged)

    async def sync(self, owner: Job) -> None:
        if not rules.is_ours(owner) or rules.final_condition(owner):
            self._streaks.pop(key_of(owner), None)
            return
        job, pods = owner, await self._claim(owner)
        ledger = Ledger(job, pods, self.scope.now())
        retry_at = self._note_streak(job, pods, ledger)
        # The verdict is stored before any pod is deleted for it, or a crash could turn it into another.
        releasable = ledger.record()
        if releasable or (ledger.verdict and ledger.active):
            job = await self.write_status(job, ledger.status)
        released, release_error = await self._untrack(job, releasable)
        ledger.count_released(released)
        error = release_error or await self._adjust_pods(ledger, retry_at)
        suspension = None if ledger.verdict or is_terminating(job) else ledger.note_suspension()
        verdict = ledger.finish()
        await self.write_status(job, ledger.status)
        if suspension:
            self.events.normal(job, *suspension)
        if verdict:
            self._announce(job, verdict, ledger.succeeded)
        elif not ledger.verdict:
            self.wake_at(key_of(job), ledger.deadline)
        if error:
            raise error
        await self.cool_down(len(pods))

    async def _claim(self, job: Job) -> list[Pod]:
        """Counted pods pile up, so they are looked at only when the Job is first seen or one may have left it."""
        key, known = key_of(job), self._streaks.get(key_of(job))
        thorough = known is None or known.job_uid != uid_of(job) or key in self._relabelled
        self._relabelled.discard(key)
        try:
            among = by_controller if thorough else _uncounted
            return await self.pods.claim(job, finalizers=[rules.TRACKING], among=among)
        except (ApiError, Retry):
            self._relabelled.add(key)
            raise

    def _note_streak(self, job: Job, pods: Sequence[Pod], ledger: Ledger) -> float:
        streak = self._streaks.get(key_of(job))
        if streak is None or streak.job_uid != uid_of(job):
            streak = self._streaks[key_of(job)] = _Streak(uid_of(job))
            earlier = [pod for pod in pods if not is_terminating(pod)]
            streak.note(*([pod for pod in earlier if phase_of(pod) == phase] for phase in ("Succeeded", "Failed")))
        streak.note(ledger.new_successes, ledger.new_failures)
        return -math.inf if ledger.per_index else streak.retry_at

    async def _untrack(self, job: Job, pods: Sequence[Pod]) -> Outcome[Pod]:
        async def untrack(pod: Pod) -> Pod:
            if rules.is_tracked(pod):
                await self.pods.patch_metadata(job, pod, _UNTRACK)
            return pod

        return await in_batches(self.scope, pods, untrack, first=BURST)

    async def _adjust_pods(self, ledger: Ledger, retry_at: float) -> ApiError | None:
        job = ledger.job
        if is_terminating(job):
            return None
        if surplus := ledger.surplus():
            # Untracked first, so that they do not count as failures. A verdict has dealt with that already.
            untracked = Outcome(ledger.untracked(surplus)) if ledger.verdict else await self._untrack(job, surplus)
            deleted = await self.pods.delete_all(job, untracked.done)
            ledger.note_deleted(deleted.done)
            return untracked.error or deleted.error
        if not (vacancies := ledger.vacancies()):
            return None
        if retry_at > self.scope.now():
            self.wake_at(key_of(job), retry_at)
            return None
        template = job["spec"]["template"]
        finalizers = list(dict.fromkeys([*(dig(template, "metadata", "finalizers") or ()), rules.TRACKING]))
        if rules.is_indexed(job):
            due = (index for index in ledger.open_indexes() if self._is_due(job, ledger.predecessors.get(index)))
            indexes = itertools.islice(due, vacancies)
            wanted = [_indexed_pod(job, index, ledger.predecessors.get(index), finalizers) for index in indexes]
        else:
            wanted = [pod_from(job, template, finalizers=finalizers)] * vacancies
        created, error = await self.pods.create_all(job, wanted)
        ledger.active += created
        return error

    def _is_due(self, job: Job, predecessor: Pod | None) -> bool:
        if predecessor is None:
            return True
        retry_at = rules.ended_at(predecessor) + rules.backoff_after(rules.earlier_failures(predecessor) + 1)
        if waiting := retry_at > self.scope.now():
            self.wake_at(key_of(job), retry_at)
        return not waiting

    def _announce(self, job: Job, verdict: Verdict, succeeded: int) -> None:
        if verdict.kind == FAILING:
            return self.events.warning(job, verdict.reason, verdict.message)
        if succeeded > job["spec"].get("completions", succeeded):
            self.events.warning(
                job, "TooManySucceededPods", "Too many succeeded pods running after completion count reached"
            )
        return self.events.normal(job, "Completed", "Job completed")


def _uncounted(pod: Obj) -> Sequence[Hashable]:
    owner = controller_of(pod)
    return (owner["uid"],) if owner and (rules.is_tracked(pod) or not is_finished(pod)) else ()


def _progressed(old: Pod, new: Pod) -> bool:
    return old.get("status") != new.get("status") or finalizers_of(old) != finalizers_of(new)


def _job_key(pod: Pod) -> Key:
    owner = controller_of(pod)
    is_job = owner is not None and (owner["apiVersion"], owner["kind"]) == (JOBS.api_version, JOBS.kind)
    return namespace_of(pod), owner["name"] if owner and is_job else ""


def _is_stray(pod: Pod, job: Job | None) -> bool:
    owner = controller_of(pod)
    if owner and not _job_key(pod)[1]:
        return False  # another kind of controller uses the same finalizer
    if owner is None or job is None or uid_of(job) != owner["uid"]:
        return True
    return rules.is_ours(job) and rules.final_condition(job) is not None


def _indexed_pod(job: Job, index: int, predecessor: Pod | None, finalizers: list[str]) -> Obj:
    template, suffix = job["spec"]["template"], f"-{index}-"
    annotations = {**(dig(template, "metadata", "annotations") or EMPTY), rules.INDEX: str(index)}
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
    is_ignored = rules.rule_on(job, predecessor).action == "Ignore"
    counted = rules.noted_count(predecessor, rules.FAILURES) + (not is_ignored)
    ignored = rules.noted_count(predecessor, rules.IGNORED_FAILURES) + is_ignored
    return {rules.FAILURES: str(counted)} | ({rules.IGNORED_FAILURES: str(ignored)} if ignored else {})


@by_identity
def _with_index_variable(container: Obj) -> Obj:
    variables = container.get("env", ())
    if any(variable["name"] == _INDEX_VARIABLE["name"] for variable in variables):
        return container
    return {**container, "env": [*variables, _INDEX_VARIABLE]}
