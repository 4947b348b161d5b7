"""CronJobs: start a Job at each scheduled time, and keep a short history of them."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from datetime import datetime
from typing import Any

from kubette.api.errors import AlreadyExists, ApiError, quote
from kubette.api.objects import (
    Obj,
    annotations_of,
    dig,
    has_condition,
    is_terminating,
    key_of,
    name_of,
    namespace_of,
    uid_of,
)
from kubette.api.resources import CRON_JOBS, JOBS
from kubette.api.selectors import Selector
from kubette.api.times import parse_time, timestamp
from kubette.api.types import CronJob, Job
from kubette.client.events import reference_to
from kubette.controllers.base import Context
from kubette.controllers.edits import present
from kubette.controllers.workloads.base import Workload, is_namespace_closing
from kubette.controllers.workloads.dependents import Dependents, dependent_of
from kubette.controllers.workloads.job_rules import final_condition
from kubette.formats.cron import Schedule, parse_schedule, time_zone

SCHEDULED_FOR = "batch.kubernetes.io/cronjob-scheduled-timestamp"
MANY_MISSED = 100


class CronJobController(Workload[CronJob]):
    component = "cronjob-controller"
    resource = CRON_JOBS

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self.jobs = Dependents(self, JOBS, matters=lambda old, new: final_condition(old) != final_condition(new))

    def selector_of(self, owner: CronJob) -> Selector:
        return Selector()  # it has none, and adopts nothing

    async def sync(self, owner: CronJob) -> None:
        jobs = self.jobs.of(owner)
        status: dict[str, Any] = dict(owner.get("status", {}))
        expired = _beyond_history(owner, jobs)
        status["active"] = await self._still_active(owner, jobs, expired)
        self._note_jobs(owner, jobs, status)
        try:
            if not is_terminating(owner) and not owner["spec"].get("suspend") and (schedule := self._schedule(owner)):
                await self._start_due_job(owner, schedule, status)
        except ApiError:
            await self.write_status(owner, present(**status))
            raise
        await self.write_status(owner, present(**status))
        # Last, since until the status is written a Job is the only record that its time was served.
        for job in expired:
            await self._delete(owner, job)

    async def _still_active(self, owner: CronJob, jobs: Sequence[Job], expired: Sequence[Job]) -> list[Obj]:
        known = {uid_of(job): job for job in jobs}
        active = []
        for reference in dig(owner, "status", "active") or ():
            name, uid = reference.get("name", ""), reference.get("uid")
            job = known.get(uid) or (await self.client.find(JOBS, namespace_of(owner), name) if name else None)
            if job is None or uid_of(job) != uid:
                self.events.normal(owner, "MissingJob", f"Active job went missing: {name}")
            elif not (ended := final_condition(job)):
                active.append(reference)
            elif job not in expired:
                self.events.normal(owner, "SawCompletedJob", f"Saw completed job: {name}, condition: {ended['type']}")
        return active

    def _note_jobs(self, owner: CronJob, jobs: Sequence[Job], status: dict[str, Any]) -> None:
        listed = {reference.get("uid") for reference in status["active"]}
        recorded = status.get("lastScheduleTime", "")
        for job in jobs:
            scheduled, running = _scheduled_for(job), not final_condition(job) and not is_terminating(job)
            if scheduled > recorded:  # made just before a crash, or with its reply lost
                status["lastScheduleTime"] = max(scheduled, status.get("lastScheduleTime", ""))
                if running and uid_of(job) not in listed:
                    status["active"].append(reference_to(job))
            elif running and uid_of(job) not in listed:
                message = f"Saw a job that the controller did not create or forgot: {name_of(job)}"
                self.events.warning(owner, "UnexpectedJob", message)
            if has_condition(job, "Complete"):
                completed = job["status"].get("completionTime", "")
                status["lastSuccessfulTime"] = max(completed, status.get("lastSuccessfulTime", ""))

    def _schedule(self, owner: CronJob) -> Schedule | None:
        text, zone = owner["spec"]["schedule"], owner["spec"].get("timeZone", "")
        try:
            time_zone(zone)
        except ValueError as error:
            self.events.warning(owner, "UnknownTimeZone", f"invalid timeZone: {quote(zone)}: {error}")
            return None
        if "TZ" in text:
            message = f"CRON_TZ or TZ used in schedule {quote(text)} is not officially supported; use spec.timeZone"
            self.events.warning(owner, "UnsupportedSchedule", message)
        try:
            return parse_schedule(text, zone)
        except ValueError as error:
            self.events.warning(owner, "UnparseableSchedule", f"unparseable schedule: {quote(text)} : {error}")
            return None

    async def _start_due_job(self, owner: CronJob, schedule: Schedule, status: dict[str, Any]) -> None:
        spec, now = owner["spec"], self.scope.now()
        last = parse_time(status.get("lastScheduleTime") or owner["metadata"]["creationTimestamp"])
        if (next_time := schedule.next_after(schedule.latest(last, now) or last)) is None:
            why = "time difference between two schedules is less than 1 second"  # upstream's words for "never"
            return self.events.warning(owner, "InvalidSchedule", f"invalid schedule: {spec['schedule']} : {why}")
        self.wake_at(key_of(owner), next_time)
        # An `@every` interval counts from here too, so one that is longer than the deadline never comes due.
        earliest = max(last, now - spec.get("startingDeadlineSeconds", now))
        if (due := schedule.latest(earliest, now)) is None:
            return
        if _missed(schedule, earliest, now) > MANY_MISSED:
            message = "too many missed start times. Set or decrease .spec.startingDeadlineSeconds or check clock skew"
            self.events.warning(owner, "TooManyMissedTimes", message)
        if status["active"] and spec.get("concurrencyPolicy") == "Forbid":
            message = "Not starting job because prior execution is running and concurrency policy is Forbid"
            return self.events.normal(owner, "JobAlreadyActive", message)
        while status["active"] and spec.get("concurrencyPolicy") == "Replace":
            await self._delete(owner, {"metadata": {**status["active"][0], "namespace": namespace_of(owner)}})
            del status["active"][0]
        # A Job of that name is either ours, and about to reach the cache, or someone else's run of this time.
        with suppress(AlreadyExists):
            status["active"].append(reference_to(await self._create(owner, due)))
            status["lastScheduleTime"] = timestamp(due)

    async def _create(self, owner: CronJob, due: float) -> Job:
        template = owner["spec"]["jobTemplate"]
        local = datetime.fromtimestamp(due, time_zone(owner["spec"].get("timeZone", "")))
        scheduled = {SCHEDULED_FOR: local.isoformat().replace("+00:00", "Z")}
        metadata = {
            "name": f"{name_of(owner)}-{int(due // 60)}",
            "labels": dig(template, "metadata", "labels"),
            "annotations": {**(dig(template, "metadata", "annotations") or {}), **scheduled},
        }
        try:
            job = await self.jobs.create(owner, dependent_of(owner, JOBS, metadata, spec=template["spec"]))
        except ApiError as error:
            if not isinstance(error, AlreadyExists) and not is_namespace_closing(error):
                self.events.warning(owner, "FailedCreate", f"Error creating job: {error}")
            raise
        self.events.normal(owner, "SuccessfulCreate", f"Created job {name_of(job)}")
        return job

    async def _delete(self, owner: CronJob, job: Obj) -> None:
        try:
            if await self.jobs.delete(owner, job, propagation="Background"):
                self.events.normal(owner, "SuccessfulDelete", f"Deleted job {name_of(job)}")
        except ApiError as error:
            self.events.warning(owner, "FailedDelete", f"Deleted job: {error}")
            raise


def _scheduled_for(job: Job) -> str:
    """In UTC. Empty for a Job that was started by hand."""
    try:
        scheduled = timestamp(parse_time(annotations_of(job).get(SCHEDULED_FOR, "")))
    except (ValueError, OverflowError):
        return ""
    return scheduled if name_of(job).endswith(f"-{int(parse_time(scheduled) // 60)}") else ""


def _missed(schedule: Schedule, since: float, now: float) -> int:
    """Counts no further than one past MANY_MISSED."""
    count, when = 0, schedule.next_after(since)
    while when is not None and when <= now and count <= MANY_MISSED:
        count, when = count + 1, schedule.next_after(when)
    return count


def _beyond_history(owner: CronJob, jobs: Sequence[Job]) -> list[Job]:
    surplus = []
    limits = {"Complete": "successfulJobsHistoryLimit", "Failed": "failedJobsHistoryLimit"}
    for outcome, field in limits.items():
        ended = [job for job in jobs if has_condition(job, outcome) and not is_terminating(job)]
        if (limit := dig(owner, "spec", field)) is not None and len(ended) > limit:
            ended.sort(key=lambda job: ("startTime" not in job["status"], job["status"].get("startTime"), name_of(job)))
            surplus += ended[: len(ended) - limit]
    return surplus
