"""Tells the cluster how attempts went, through events and pod status, without holding up the scheduling loop."""

from __future__ import annotations

from typing import Any

from kubette.api.client import Client
from kubette.api.errors import ApiError, Conflict, NotFound
from kubette.api.objects import EMPTY, Obj, condition_of, with_condition
from kubette.api.requests import STRATEGIC_PATCH
from kubette.api.resources import PODS
from kubette.api.times import timestamp
from kubette.api.types import Pod
from kubette.client.events import EventRecorder
from kubette.scheduler.queue import Entry, Report
from kubette.scheduler.state.nominations import nomination_of
from kubette.tasks import Scope, Signal
from kubette.telemetry.logs import Logger, Ref

MAX_NOTE_LENGTH = 1024
WRITE_TRIES = 5

log = Logger("scheduler")


def condition_patch(pod: Pod, condition: Obj, now: float) -> dict[str, Any]:
    """A strategic merge patch of the pod's status that sets this one condition."""
    if generation := pod["metadata"].get("generation"):
        condition = {**condition, "observedGeneration": generation}
    old = condition_of(pod, condition["type"])
    return {"conditions": with_condition([old] if old else [], condition, timestamp(now))}


def _shown_by(pod: Pod) -> Report:
    condition = condition_of(pod, "PodScheduled") or EMPTY
    generation = condition.get("observedGeneration", 0)
    return Report(condition.get("reason", ""), condition.get("message", ""), nomination_of(pod), generation)


class Reporter:
    def __init__(self, client: Client, scope: Scope, *, events: bool) -> None:
        self._client, self._scope, self._events = client, scope, events
        self._recorders: dict[str, EventRecorder] = {}
        self.writing: dict[Entry, Signal] = {}  # set once the pod's status is up to date

    def events(self, scheduler_name: str) -> EventRecorder:
        if (recorder := self._recorders.get(scheduler_name)) is None:
            recorder = EventRecorder(self._client, self._scope, scheduler_name, enabled=self._events)
            self._recorders[scheduler_name] = recorder
        return recorder

    def failure(self, entry: Entry, scheduler_name: str, reason: str, message: str, nomination: str) -> None:
        pod = entry.pod.obj
        note = message if len(message) <= MAX_NOTE_LENGTH else f"{message[: MAX_NOTE_LENGTH - 4]} ..."
        self.events(scheduler_name).warning(pod, "FailedScheduling", note, action="Scheduling")
        self._report(entry, Report(reason, message, nomination, pod["metadata"].get("generation", 0)))

    def nomination_ended(self, entry: Entry) -> None:
        self._report(entry, (entry.reported or _shown_by(entry.pod.obj))._replace(nomination=""))

    def _report(self, entry: Entry, report: Report) -> None:
        shown = _shown_by(entry.pod.obj)
        is_known = report == (entry.reported or shown) == shown
        entry.reported = report
        if not is_known and entry not in self.writing:
            self.writing[entry] = self._scope.signal()
            self._scope.spawn(self._write_latest(entry), f"status of {entry.pod}")

    async def _write_latest(self, entry: Entry) -> None:
        """One write at a time for each pod, so that an older report never lands on a newer one."""
        written, failures = None, 0
        try:
            while (report := entry.reported) not in (written, None) and entry.place != "gone":
                assert report is not None
                try:
                    await self._write(entry.pod.obj, report)
                    written = report
                except (NotFound, Conflict):
                    return
                except ApiError as error:
                    if error.code < 429 or (failures := failures + 1) == WRITE_TRIES:
                        log.error("Could not update a pod's status", error, pod=Ref(entry.pod.obj))
                        return
                    await self._scope.sleep(0.01 * 5**failures, "retry")
        finally:
            self.writing.pop(entry).set()

    async def _write(self, pod: Pod, report: Report) -> None:
        condition = {"type": "PodScheduled", "status": "False", "reason": report.reason, "message": report.message}
        status = condition_patch(pod, condition, self._scope.now()) if report.reason else {}
        metadata = pod["metadata"]
        # With the uid, the patch cannot land on a newer pod of the same name. A binding that seemed to fail may have
        # landed, so an error is written only on the version that we know.
        guards = ("uid", "resourceVersion") if report.reason == "SchedulerError" else ("uid",)
        patch = {
            "metadata": {key: value for key, value in metadata.items() if key in guards},
            "status": status | {"nominatedNodeName": report.nomination or None},
        }
        await self._client.patch(
            PODS, metadata["namespace"], metadata["name"], patch, patch_type=STRATEGIC_PATCH, subresource="status"
        )
