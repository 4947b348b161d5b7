"""Counts each of a Job's pods exactly once, and decides what the Job needs next.

An ended pod is first listed as uncounted in the status, then loses its finalizer, and only then is added to a
counter. Whichever of those writes is the last before a crash, the next sync finds the same totals.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from kubette.api.objects import EMPTY, Obj, condition_of, is_terminating, uid_of
from kubette.api.pods import is_active, is_finished, is_ready
from kubette.api.times import parse_time, timestamp
from kubette.api.types import Job, Pod
from kubette.controllers.edits import present
from kubette.controllers.workloads import job_rules as rules
from kubette.controllers.workloads.deletion_order import deletion_order
from kubette.controllers.workloads.pods import BURST, phase_of

FAILING, SUCCEEDING = "FailureTarget", "SuccessCriteriaMet"
_FINAL = {FAILING: "Failed", SUCCEEDING: "Complete"}


class InterimCondition(NamedTuple):
    """How the Job will end. It becomes Complete or Failed only once all of its pods have stopped."""

    kind: str  # FAILING or SUCCEEDING
    reason: str
    message: str


class JobTracker:
    def __init__(self, job: Job, pods: Sequence[Pod], now: float) -> None:
        self.job, self.spec, self._now = job, job["spec"], now
        self._status: dict[str, Any] = dict(job.get("status", EMPTY))
        self._conditions: dict[str, Obj] = {each["type"]: each for each in self._status.get("conditions", ())}
        self._indexed, self.per_index = rules.is_indexed(job), "backoffLimitPerIndex" in self.spec
        self._tracked = {uid_of(pod): pod for pod in pods if rules.is_tracked(pod)}
        listed = self._status.get("uncountedTerminatedPods", EMPTY)
        self._uncounted = {counter: dict.fromkeys(listed.get(counter, ())) for counter in ("succeeded", "failed")}
        self.active = [pod for pod in pods if is_active(pod)]
        self.terminating = [pod for pod in pods if is_terminating(pod) and not is_finished(pod)]
        fresh = [pod for pod in self._tracked.values() if not self._is_listed(pod) and self._has_valid_index(pod)]
        self.new_successes = [pod for pod in fresh if phase_of(pod) == "Succeeded"]
        self.new_failures = [pod for pod in fresh if rules.has_failed(job, pod)]
        self._completed, self._failed = self._ended_indexes()
        self.succeeded = len(self._completed) if self._indexed else self._so_far("succeeded") + len(self.new_successes)
        self.predecessors = self._find_predecessors()
        if not self.spec.get("suspend"):
            self._status.setdefault("startTime", timestamp(now))
        self.interim = self._stored_interim() or self._failure(pods) or self._success()

    def _is_listed(self, pod: Pod) -> bool:
        return uid_of(pod) in self._uncounted["succeeded"] or uid_of(pod) in self._uncounted["failed"]

    def _has_valid_index(self, pod: Pod) -> bool:
        return not self._indexed or rules.index_of(self.job, pod) is not None

    def _so_far(self, counter: str) -> int:
        return int(self._status.get(counter, 0)) + len(self._uncounted[counter])

    def _indexes(self, pods: Sequence[Pod]) -> set[int]:
        return {index for pod in pods if (index := rules.index_of(self.job, pod)) is not None}

    def _ended_indexes(self) -> tuple[set[int], set[int]]:
        if not self._indexed:
            return set(), set()
        completions = self.spec.get("completions", 0)
        done = rules.parse_indexes(self._status.get("completedIndexes", ""), completions)
        failed = rules.parse_indexes(self._status.get("failedIndexes", ""), completions)
        done |= self._indexes(self.new_successes) - failed
        if self.per_index:
            failed |= self._indexes([pod for pod in self.new_failures if rules.fails_its_index(self.job, pod)])
        return done, failed - done

    def _find_predecessors(self) -> dict[int, Pod]:
        """For each index that awaits another try, its last pod. That holds the failure count, so it stays tracked."""
        if not self.per_index or not self.new_failures:
            return {}
        settled = self._completed | self._failed | self._indexes(self.active)
        ordered = sorted(self.new_failures, key=lambda pod: (rules.earlier_failures(pod), rules.ended_at(pod)))
        indexed = ((rules.index_of(self.job, pod), pod) for pod in ordered)
        return {index: pod for index, pod in indexed if index is not None and index not in settled}

    @property
    def deadline(self) -> float | None:
        """A Job that is being resumed starts its time afresh."""
        if self.spec.get("suspend") or self._holds("Suspended") or "activeDeadlineSeconds" not in self.spec:
            return None
        return parse_time(self._status["startTime"]) + self.spec["activeDeadlineSeconds"]

    def _holds(self, kind: str) -> bool:
        return self._conditions.get(kind, EMPTY).get("status") == "True"

    def _stored_interim(self) -> InterimCondition | None:
        for kind in (SUCCEEDING, FAILING):
            if (condition := condition_of(self.job, kind)) and condition["status"] == "True":
                return InterimCondition(kind, condition.get("reason", ""), condition.get("message", ""))
        return None

    def _failure(self, pods: Sequence[Pod]) -> InterimCondition | None:
        matches = [rules.match_failure_policy(self.job, pod) for pod in self.new_failures]
        if fatal := next((match for match in matches if match.action == "FailJob"), None):
            return InterimCondition(FAILING, "PodFailurePolicy", fatal.message)
        failed = self._so_far("failed") + sum(match.action != "Ignore" for match in matches)
        if failed > self.spec["backoffLimit"] or rules.restarted_too_often(self.job, pods):
            return InterimCondition(FAILING, "BackoffLimitExceeded", "Job has reached the specified backoff limit")
        if (deadline := self.deadline) is not None and deadline <= self._now:
            return InterimCondition(FAILING, "DeadlineExceeded", "Job was active longer than specified deadline")
        if len(self._failed) > self.spec.get("maxFailedIndexes", len(self._failed)):
            message = "Job has exceeded the specified maximal number of failed indexes"
            return InterimCondition(FAILING, "MaxFailedIndexesExceeded", message)
        if self._failed and len(self._failed) + len(self._completed) >= self.spec["completions"]:
            return InterimCondition(FAILING, "FailedIndexes", "Job has failed indexes")
        return None

    def _success(self) -> InterimCondition | None:
        if (position := rules.met_success_rule(self.job, self._completed)) is not None:
            return InterimCondition(SUCCEEDING, "SuccessPolicy", f"Matched rules at index {position}")
        if self.succeeded >= self.spec.get("completions", 1) and not self.active:
            return InterimCondition(SUCCEEDING, "CompletionsReached", "Reached expected number of succeeded pods")
        return None

    def record(self) -> list[Pod]:
        """Enter the interim condition and the ended pods. Returns those to release once the status is written."""
        self.count_released(())
        if self.interim:
            self._set(self.interim.kind, "True", self.interim.reason, self.interim.message)
        closing = self.interim is not None or is_terminating(self.job)
        kept = set() if closing else set(map(uid_of, self.predecessors.values()))
        candidates = (pod for uid, pod in self._tracked.items() if uid not in kept)
        ended = (pod for pod in candidates if closing or is_finished(pod) or rules.has_failed(self.job, pod))
        releasable = list(itertools.islice(ended, BURST))
        for pod in releasable:
            if not self._is_listed(pod) and self._has_valid_index(pod) and (counter := self._counter_for(pod)):
                self._uncounted[counter][uid_of(pod)] = None
        return releasable

    def _counter_for(self, pod: Pod) -> str | None:
        if phase_of(pod) == "Succeeded":
            return None if self._indexed else "succeeded"
        cut_short = self.interim is not None and self.interim.kind == FAILING
        counts = (cut_short or rules.has_failed(self.job, pod)) and rules.match_failure_policy(
            self.job, pod
        ).action != "Ignore"
        return "failed" if counts else None

    def count_released(self, released: Sequence[Pod]) -> None:
        for pod in released:
            self._tracked.pop(uid_of(pod), None)
        for counter, uids in self._uncounted.items():
            self._uncounted[counter] = {uid: None for uid in uids if uid in self._tracked}
            self._status[counter] = self._status.get(counter, 0) + len(uids) - len(self._uncounted[counter])

    def untracked(self, pods: Sequence[Pod]) -> list[Pod]:
        return [pod for pod in pods if uid_of(pod) not in self._tracked]

    def note_deleted(self, pods: Sequence[Pod]) -> None:
        gone = set(map(uid_of, pods))
        self.active = [pod for pod in self.active if uid_of(pod) not in gone]
        self.terminating += pods

    def note_suspension(self) -> tuple[str, str] | None:
        """The reason and message of an event, if the Job has just been suspended or resumed."""
        if bool(self.spec.get("suspend")) == self._holds("Suspended"):
            return None
        if self.spec.get("suspend"):
            self._set("Suspended", "True", "JobSuspended", "Job suspended")
            return "Suspended", "Job suspended"
        self._set("Suspended", "False", "JobResumed", "Job resumed")
        self._status["startTime"] = timestamp(self._now)
        return "Resumed", "Job resumed"

    def finish(self) -> InterimCondition | None:
        """Make the interim condition final, if no pod is left to end or to be counted."""
        if not self.interim or self.active or self.terminating or self._tracked:
            return None
        self._set(_FINAL[self.interim.kind], "True", self.interim.reason, self.interim.message)
        if self.interim.kind == SUCCEEDING:
            self._status["completionTime"] = timestamp(self._now)
        return self.interim

    def _set(self, kind: str, status: str, reason: str, message: str) -> None:
        if self._conditions.get(kind, EMPTY).get("status") != status:
            now = timestamp(self._now)
            self._conditions[kind] = present(
                type=kind, status=status, lastProbeTime=now, lastTransitionTime=now, reason=reason, message=message
            )

    @property
    def status(self) -> Obj:
        status = present(
            conditions=list(self._conditions.values()),
            startTime=self._status.get("startTime"),
            completionTime=self._status.get("completionTime"),
            active=len(self.active),
            succeeded=len(self._completed) if self._indexed else self._status.get("succeeded"),
            failed=self._status.get("failed"),
            completedIndexes=rules.indexes_text(self._completed),
        )
        if self.per_index:
            status["failedIndexes"] = rules.indexes_text(self._failed)
        return status | {
            "terminating": len(self.terminating),
            "uncountedTerminatedPods": present(**{counter: list(uids) for counter, uids in self._uncounted.items()}),
            "ready": sum(map(is_ready, self.active)),
        }

    def _wanted(self) -> int:
        if self.interim or self.spec.get("suspend"):
            return 0
        parallelism = self.spec.get("parallelism", 1)
        if "completions" in self.spec:
            return max(min(self.spec["completions"] - self.succeeded, parallelism), 0)
        return len(self.active) if self.succeeded else parallelism  # a work queue starts no pod after a success

    def surplus(self) -> list[Pod]:
        """The active pods to delete: any without an index of its own, then those that matter least."""
        extra = len(self.active) - self._wanted()
        if extra <= 0 and (not self._indexed or len(self._indexes(self.active)) == len(self.active)):
            return []
        ordered = deletion_order(self.active, self._now)
        if self._indexed:
            holders = {rules.index_of(self.job, pod): uid_of(pod) for pod in ordered}
            kept = {uid for index, uid in holders.items() if index is not None}
            ordered.sort(key=lambda pod: uid_of(pod) in kept)
            extra = max(extra, len(ordered) - len(kept))
        return ordered[: min(extra, BURST)]

    def _occupying(self) -> list[Pod]:
        return self.active + self.terminating if rules.waits_for_termination(self.job) else self.active

    def missing(self) -> int:
        return max(min(self._wanted() - len(self._occupying()), BURST), 0)

    def open_indexes(self) -> Iterator[int]:
        taken = self._completed | self._failed | self._indexes(self._occupying())
        return (index for index in range(self.spec["completions"]) if index not in taken)
