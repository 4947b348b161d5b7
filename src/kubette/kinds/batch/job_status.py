"""Validates a Job's status, which any controller may write, against the promises that the API makes about it."""

import itertools
from collections.abc import Callable, Iterator

from kubette.api.errors import FieldError
from kubette.api.objects import EMPTY, Obj, condition_of
from kubette.kinds.batch.job_spec import is_indexed, parse_indexes
from kubette.registry import checks
from kubette.registry.checks import Errors

# Whether any of these status fields or conditions changed. A rule is enforced only on the write that could break it.
Changed = Callable[..., bool]


def _true_conditions(status: Obj) -> set[str]:
    holding = {condition["type"] for condition in status.get("conditions", ()) if condition["status"] == "True"}
    return holding | {"finished"} if holding & {"Complete", "Failed"} else holding


def validate_job_status(status: Obj, old: Obj, spec: Obj) -> Errors:
    now, before = _true_conditions(status), _true_conditions(old)

    def changed(*names: str) -> bool:
        return any((name in now) != (name in before) or status.get(name) != old.get(name) for name in names)

    yield from checks.non_negative_fields(status, "status", "active", "succeeded", "failed", "ready", "terminating")
    seen: set[str] = set()
    for key in ("succeeded", "failed"):
        for uid, at in checks.items(
            status.get("uncountedTerminatedPods", EMPTY), key, "status.uncountedTerminatedPods"
        ):
            yield from checks.unique(uid, seen, at) if uid else [FieldError.invalid(at, "", "must not be empty")]
        elastic = key == "succeeded" and is_indexed(spec) and spec.get("completions") == spec.get("parallelism")
        if status.get(key, 0) < old.get(key, 0) and not elastic:
            yield FieldError.invalid(f"status.{key}", status.get(key, 0), f"cannot decrease the {key} counter")
    for why in _contradictions(now, before, spec, changed):
        yield FieldError("FieldValueInvalid", "status.conditions", f"Invalid value: {why}")
    yield from _validate_times(status, old, spec, now, changed)
    yield from _validate_indexes(status, spec, changed)
    if status.get("ready", 0) > status.get("active", 0) and "ready" in status and changed("ready", "active"):
        yield FieldError.invalid("status.ready", status["ready"], "cannot set more ready pods than active")
    if "finished" in now:
        for key in ("active", "terminating"):
            if status.get(key, 0) > 0 and changed("finished", key):
                yield FieldError.invalid(f"status.{key}", status[key], f"{key}>0 is invalid for finished job")
        if status.get(key := "uncountedTerminatedPods") and changed("finished", key):
            yield FieldError.invalid(f"status.{key}", status[key], "must be empty for finished job")


def _contradictions(now: set[str], before: set[str], spec: Obj, changed: Changed) -> Iterator[str]:
    for verdict in ("Complete", "SuccessCriteriaMet"):
        for opposite in ("Failed", "FailureTarget"):
            if {verdict, opposite} <= now and (verdict != "Complete" or changed(verdict, opposite)):
                yield f"cannot set {verdict}=True and {opposite}=true conditions"
    if "Failed" in now and "FailureTarget" not in now and changed("Failed", "failedIndexes"):
        yield "cannot set Failed=True condition without the FailureTarget=true condition"
    if "Complete" in now and "SuccessCriteriaMet" not in now:
        if changed("Complete", "SuccessCriteriaMet"):
            yield "cannot set Complete=True condition without the SuccessCriteriaMet=true condition"
        if "successPolicy" in spec:
            yield "cannot set Complete=True for Job with SuccessPolicy unless SuccessCriteriaMet=True"
    for terminal in ("Failed", "Complete", "FailureTarget"):
        if terminal in before - now:
            yield f"cannot disable the terminal {terminal}=True condition"
    if "SuccessCriteriaMet" in before - now:
        yield "cannot disable the SuccessCriteriaMet=True condition"
    if "Complete" in before and "SuccessCriteriaMet" in now - before:
        yield "cannot set SuccessCriteriaMet=True for Job already has Complete=true conditions"


def _validate_times(status: Obj, old: Obj, spec: Obj, now: set[str], changed: Changed) -> Errors:
    start, end, at = status.get("startTime"), status.get("completionTime"), "status.completionTime"
    if changed("Complete", "completionTime"):
        if end and "Complete" not in now:
            yield FieldError.invalid(at, end, "cannot set completionTime when there is no Complete=True condition")
        elif not end and "Complete" in now:
            yield FieldError.required(at, "completionTime is required for Complete jobs")
    if start and end and end < start and changed("startTime", "completionTime"):
        yield FieldError.invalid(at, end, "must be equal to or after `startTime`")
    if end and old.get("completionTime", end) != end:
        yield FieldError.immutable(at, end)
    never_runs = spec.get("suspend") and spec.get("completions") == 0
    if not start and "finished" in now and not never_runs and changed("finished", "startTime"):
        yield FieldError.required("status.startTime", "startTime is required for finished job")
    suspension = condition_of({"status": status}, "Suspended") or EMPTY
    resuming = suspension.get("status") == "False" and changed("Suspended")
    if old.get("startTime", start) != start and not spec.get("suspend") and not resuming:
        yield FieldError.required("status.startTime", "startTime cannot be removed for unsuspended job")


def _validate_indexes(status: Obj, spec: Obj, changed: Changed) -> Errors:
    if not changed("completedIndexes", "failedIndexes"):
        return
    if "completedIndexes" in status and not is_indexed(spec) and changed("completedIndexes"):
        why = "cannot set non-empty completedIndexes when non-indexed completion mode"
        yield FieldError.invalid("status.completedIndexes", status["completedIndexes"], why)
    if "failedIndexes" in status and "backoffLimitPerIndex" not in spec and changed("failedIndexes"):
        why = "cannot set non-null failedIndexes when backoffLimitPerIndex is null"
        yield FieldError.invalid("status.failedIndexes", status["failedIndexes"], why)
    spans: list[range] = []
    for key in ("completedIndexes", "failedIndexes") if "completions" in spec else ():
        try:
            spans += parse_indexes(status.get(key, ""), spec["completions"])
        except ValueError as error:
            if changed(key) and (key == "completedIndexes" or "backoffLimitPerIndex" in spec):
                yield FieldError.invalid(f"status.{key}", status[key], f"error parsing {key}: {error}")
    spans.sort(key=lambda span: span.start)
    if shared := [later.start for earlier, later in itertools.pairwise(spans) if later.start < earlier.stop]:
        why = f"failedIndexes and completedIndexes overlap at index: {shared[0]}"
        yield FieldError.invalid("status.failedIndexes", status["failedIndexes"], why)
