"""A Deployment's counts and conditions."""

from __future__ import annotations

from collections.abc import Sequence

from kubette.api.objects import EMPTY, Obj, condition_of, name_of
from kubette.api.times import parse_time, timestamp
from kubette.api.types import Deployment, ReplicaSet
from kubette.controllers.edits import present
from kubette.controllers.workloads.deployment_sizes import size_of, surge_and_unavailable, total

NO_DEADLINE = 2**31 - 1
DONE, TIMED_OUT, PAUSED = "NewReplicaSetAvailable", "ProgressDeadlineExceeded", "DeploymentPaused"


def is_complete(deployment: Deployment, status: Obj) -> bool:
    counts = {status.get(field, 0) for field in ("replicas", "updatedReplicas", "availableReplicas")}
    observed: bool = status.get("observedGeneration", 0) >= deployment["metadata"].get("generation", 0)
    return observed and counts == {size_of(deployment)}


class StatusBuilder:
    """The next status, gathered during one sync."""

    def __init__(self, deployment: Deployment, now: float) -> None:
        self._deployment, self._now = deployment, now
        self._before: Obj = deployment.get("status", EMPTY)
        self._conditions: dict[str, Obj] = {each["type"]: each for each in self._before.get("conditions", ())}
        self._counts = {
            key: value for key, value in self._before.items() if key not in ("conditions", "collisionCount")
        }
        self._deadline = deployment["spec"].get("progressDeadlineSeconds", NO_DEADLINE)
        self.collisions: int = self._before.get("collisionCount", 0)

    @property
    def status(self) -> Obj:
        return self._counts | present(conditions=list(self._conditions.values()), collisionCount=self.collisions)

    @property
    def progress_reason(self) -> str | None:
        return self._conditions.get("Progressing", EMPTY).get("reason")

    @property
    def times_out_at(self) -> float | None:
        since = self._conditions.get("Progressing", EMPTY).get("lastUpdateTime")
        if not since or self.progress_reason in (DONE, TIMED_OUT, PAUSED):
            return None
        return parse_time(since) + self._deadline

    def _set(self, kind: str, status: str, reason: str, message: str, *, renew: bool = False, at: str = "") -> None:
        old, at = self._conditions.get(kind, EMPTY), at or timestamp(self._now)
        unchanged = old.get("status") == status
        if renew or not unchanged or old.get("reason", "") != reason:
            self._conditions.pop(kind, None)  # the latest change is listed last
            since = old.get("lastTransitionTime", at) if unchanged else at
            self._conditions[kind] = present(
                type=kind, status=status, lastUpdateTime=at, lastTransitionTime=since, reason=reason, message=message
            )

    def progress(self, status: str, reason: str, message: str, *, renew: bool = False) -> None:
        if self._deadline != NO_DEADLINE:
            self._set("Progressing", status, reason, message, renew=renew)

    def note_pause(self) -> None:
        """Time spent paused does not count towards the deadline."""
        if self._deployment["spec"].get("paused"):
            if self.progress_reason != TIMED_OUT:
                self.progress("Unknown", PAUSED, "Deployment is paused")
        elif self.progress_reason == PAUSED:
            self.progress("Unknown", "DeploymentResumed", "Deployment is resumed")

    def count(self, new: ReplicaSet | None, old: Sequence[ReplicaSet]) -> None:
        sets = [*old, new] if new else old
        available = total(sets, "availableReplicas")
        self._counts = present(
            observedGeneration=self._deployment["metadata"].get("generation"),
            replicas=total(sets, "replicas"),
            updatedReplicas=total([new], "replicas") if new else 0,
            readyReplicas=total(sets, "readyReplicas"),
            availableReplicas=available,
            unavailableReplicas=max(sum(map(size_of, sets)) - available, 0),
        )
        if available >= size_of(self._deployment) - surge_and_unavailable(self._deployment)[1]:
            self._set("Available", "True", "MinimumReplicasAvailable", "Deployment has minimum availability.")
        else:
            message = "Deployment does not have minimum availability."
            self._set("Available", "False", "MinimumReplicasUnavailable", message)

    def update_progress(self, new: ReplicaSet | None, old: Sequence[ReplicaSet]) -> None:
        """After `count`."""
        subject = f'ReplicaSet "{name_of(new)}"' if new else f'Deployment "{name_of(self._deployment)}"'
        if self._deadline == NO_DEADLINE:
            self._conditions.pop("Progressing", None)
        elif self.progress_reason != DONE or _outdated(self._counts):
            if is_complete(self._deployment, self._counts):
                self.progress("True", DONE, f"{subject} has successfully progressed.")
            elif self._has_advanced():
                self.progress("True", "ReplicaSetUpdated", f"{subject} is progressing.", renew=True)
            elif (deadline := self.times_out_at) is not None and deadline <= self._now:
                self.progress("False", TIMED_OUT, f"{subject} has timed out progressing.")
        failures = (condition_of(each, "ReplicaFailure") for each in ([new, *old] if new else old))
        if failure := next(filter(None, failures), None):
            reason, message = failure.get("reason", ""), failure.get("message", "")
            self._set("ReplicaFailure", failure["status"], reason, message, at=failure.get("lastTransitionTime", ""))
        else:
            self._conditions.pop("ReplicaFailure", None)

    def _has_advanced(self) -> bool:
        return _outdated(self._counts) < _outdated(self._before) or any(
            self._counts.get(field, 0) > self._before.get(field, 0)
            for field in ("updatedReplicas", "readyReplicas", "availableReplicas")
        )


def _outdated(status: Obj) -> int:
    return int(status.get("replicas", 0) - status.get("updatedReplicas", 0))
