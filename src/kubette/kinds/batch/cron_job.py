"""CronJob: its schedule, its time zone and its template for Jobs."""

import re
from collections.abc import Iterable

from kubette.api.errors import FieldError
from kubette.api.objects import Obj, name_of
from kubette.formats import cron
from kubette.kinds.batch import job_spec
from kubette.kinds.batch.job_spec import scale_warnings, validate_job_spec
from kubette.kinds.printing import age_of
from kubette.kinds.workloads import WorkloadStrategy, wide_cells
from kubette.registry import checks
from kubette.registry.checks import Errors
from kubette.registry.decoding import Defaults
from kubette.registry.strategy import Cells, since

MAX_NAME_LENGTH = 52  # its Jobs add 11 characters, and their names must fit in a label
_JOB = "spec.jobTemplate.spec"


class CronJobStrategy(WorkloadStrategy):
    template_path = ("spec", "jobTemplate", "spec", "template")
    name_used_in = "Pod names and hostnames"
    defaults = Defaults(
        {
            "batch.v1.CronJobSpec": {
                "concurrencyPolicy": "Allow",
                "suspend": False,
                "successfulJobsHistoryLimit": 3,
                "failedJobsHistoryLimit": 1,
            }
        },
        embeds=[job_spec.DEFAULTS],
    )

    def validate(self, obj: Obj, old: Obj | None) -> Errors:
        spec, job = obj["spec"], obj["spec"]["jobTemplate"]["spec"]
        yield from _validate_schedule(spec["schedule"])
        if "timeZone" in spec and (problem := _zone_problem(spec["timeZone"])):
            yield FieldError.invalid("spec.timeZone", spec["timeZone"], problem)
        yield from checks.one_of(spec["concurrencyPolicy"], ("Allow", "Forbid", "Replace"), "spec.concurrencyPolicy")
        amounts = ("startingDeadlineSeconds", "successfulJobsHistoryLimit", "failedJobsHistoryLimit")
        yield from checks.non_negative_fields(spec, "spec", *amounts)
        yield from validate_job_spec(job, _JOB)
        if "selector" in job:
            yield FieldError.invalid(f"{_JOB}.selector", job["selector"], "`selector` will be auto-generated")
        if job.get("manualSelector"):
            yield FieldError.not_supported(f"{_JOB}.manualSelector", True, ("nil", "false"))
        if old is None and len(name_of(obj)) > MAX_NAME_LENGTH:
            yield FieldError.invalid(
                "metadata.name", name_of(obj), f"must be no more than {MAX_NAME_LENGTH} characters"
            )

    def spec_warnings(self, obj: Obj) -> Iterable[str]:
        return (*scale_warnings(obj["spec"]["jobTemplate"]["spec"], _JOB), *super().spec_warnings(obj))

    def cells(self, obj: Obj, now: float) -> Cells:
        spec, last = obj["spec"], obj["status"].get("lastScheduleTime")
        return [
            name_of(obj),
            spec["schedule"],
            spec.get("timeZone", "<none>"),
            str(spec["suspend"]),
            len(obj["status"].get("active", ())),
            since(last, now) if last else "<none>",
            age_of(obj, now),
            *wide_cells(spec["jobTemplate"]["spec"]),
        ]


def _validate_schedule(schedule: str) -> Errors:
    if not schedule:
        yield FieldError.required("spec.schedule")
        return
    try:
        cron.parse_schedule(schedule)
    except ValueError as error:
        yield FieldError.invalid("spec.schedule", schedule, str(error))
    if "TZ" in schedule:
        yield FieldError.invalid(
            "spec.schedule", schedule, "cannot use TZ or CRON_TZ in schedule, use timeZone field instead"
        )


def _zone_problem(zone: str) -> str:
    if not zone:
        return "timeZone must be nil or non-empty string"
    if any(part in (".", "..") or not re.fullmatch(r"(?!-)[A-Za-z.\-_0-9+]{1,14}", part) for part in zone.split("/")):
        return f"unknown time zone {zone}"
    if zone.lower() == "local":
        return "timeZone must be an explicit time zone as defined in https://www.iana.org/time-zones"
    try:
        cron.time_zone(zone)
    except ValueError as error:
        return str(error)
    return ""
