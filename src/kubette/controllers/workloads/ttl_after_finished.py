"""Deletes a Job once `ttlSecondsAfterFinished` have passed since it ended."""

from __future__ import annotations

from kubette.api.objects import Key, is_terminating
from kubette.api.resources import JOBS
from kubette.api.times import parse_time
from kubette.api.types import Job
from kubette.controllers.base import Context, Controller
from kubette.controllers.edits import delete_seen
from kubette.controllers.workloads.job_rules import final_condition


class TTLAfterFinishedController(Controller):
    component = "ttl-after-finished-controller"

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self.jobs = self.watch(JOBS, self._job_changed)

    def _job_changed(self, old: Job | None, new: Job | None) -> None:
        if _expiry(old) is not None or _expiry(new) is not None:
            self.enqueue(old, new)

    async def reconcile(self, key: Key) -> None:
        self.queue.cancel_later(key)
        job = self.jobs.get(*key)
        if job is None or (expiry := _expiry(job)) is None:
            return
        if expiry > self.scope.now():
            return self.queue.add_after(key, expiry - self.scope.now())
        # Only this version: a newer one may have been given longer.
        await delete_seen(self.client, JOBS, job, propagation="Foreground")


def _expiry(job: Job | None) -> float | None:
    if job is None or is_terminating(job) or "ttlSecondsAfterFinished" not in job["spec"]:
        return None
    ended = (final_condition(job) or {}).get("lastTransitionTime")
    return parse_time(ended) + job["spec"]["ttlSecondsAfterFinished"] if ended else None
