"""Follows what happens to pods in a simulation, and says in the end what became of each."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping
from typing import NamedTuple

from kubette.api.errors import ApiError
from kubette.api.objects import (
    EMPTY,
    Obj,
    condition_of,
    controller_of,
    dig,
    is_terminating,
    key_of,
    name_of,
    namespace_of,
    uid_of,
)
from kubette.api.pods import is_active, is_finished, node_name_of
from kubette.api.requests import Reply, Request
from kubette.api.resources import PODS
from kubette.planner.dumps.dump import Dump, workload_resource
from kubette.planner.dumps.notes import Notes
from kubette.planner.dumps.reading import Progress
from kubette.planner.report import Outcome, PodEntry, in_order
from kubette.registry.registry import Dispatch, Registry
from kubette.store import Change

MAX_FAILED_STARTS = 100  # of one controller's pods
_DISRUPTIONS: dict[str, tuple[Outcome, str]] = {
    "EvictionByEvictionAPI": ("evicted", "evicted by the drain"),
    "DeletionByTaintManager": ("evicted", "it does not tolerate a NoExecute taint of its node"),
}


class Fate(NamedTuple):
    pod: Obj
    outcome: Outcome
    message: str


class Outcomes:
    """An interceptor too, since a refusal to create a pod shows only in the request."""

    def __init__(self, dump: Dump, registry: Registry, progress: Progress, preemptor_of: Callable[[Obj], str]) -> None:
        self._preemptor_of = preemptor_of
        self._dump, self._cache, self._progress = dump, registry.store.cache, progress
        self.fates: dict[str, Fate] = {}  # by UID, of the pods that have left, or should have and cannot
        self.uncreated: list[Fate] = []
        self.is_changing = False  # before, the controllers only catch up with the dump
        self.created = self.short_lived = self.changes = 0
        self._bound = 0
        self._new: dict[str, bool] = {}  # by UID, and whether it was the change that made the pod
        self._refusals: dict[str, tuple[Obj, str]] = {}  # by the UID of a controller whose last pod was refused
        self._never_started: defaultdict[str, list[str]] = defaultdict(list)  # why, for each such pod of a controller
        self._lacking_before: dict[str, int] = {}
        self._cache.observe("pods", self._changed)
        registry.interceptors.insert(0, self)

    def record(self, pod: Obj, outcome: Outcome, message: str) -> None:
        self.fates[uid_of(pod)] = Fate(pod, outcome, message)

    def _changed(self, change: Change) -> None:
        pod, old = change.object, change.previous
        self.changes += 1
        if old is None:
            self._new[uid_of(pod)] = self.is_changing
            self.created += 1
        elif change.type == "DELETED" or (is_terminating(pod) and not is_terminating(old)):
            self._left(pod, old)
        elif is_finished(pod) and is_active(old):
            why = f"{node_name_of(pod)} refuses it: {pod['status'].get('message')}"
            if owner := controller_of(pod):
                self._never_started[owner["uid"]].append(why)
            else:
                self.record(pod, "pending", why)
        elif "nodeName" in pod["spec"] and "nodeName" not in old["spec"]:
            self._bound += 1
            if self._bound % 256 == 0:
                self._progress("Placing pods", self._bound, max(self.created, self._bound))

    def _left(self, pod: Obj, old: Obj) -> None:
        known = self.fates.get(uid := uid_of(pod))
        if is_finished(old) or (known and known.outcome != "blocked"):
            return
        self.short_lived += uid in self._new
        reason = dig(condition_of(pod, "DisruptionTarget"), "reason")
        if reason == "DeletionByTaintManager" and old["status"]["phase"] == "Pending":
            self._never_started[dig(controller_of(pod), "uid")].append("a NoExecute taint evicts each such pod")
        if reason == "PreemptionByScheduler":
            self.record(old, "preempted", f"preempted by {self._preemptor_of(old)}")
        else:
            self.record(old, *_DISRUPTIONS.get(reason, ("deleted", "")))

    async def __call__(self, request: Request, proceed: Dispatch) -> Reply:
        if request.plural != "pods" or request.verb != "create" or request.subresource:
            return await proceed(request)
        owner = dig(controller_of(request.body), "uid")
        try:
            if (
                owner and len(failures := self._never_started[owner]) > MAX_FAILED_STARTS
            ):  # or this would go on for ever
                raise ApiError(403, "Forbidden", failures[-1])
            reply = await proceed(request)
        except ApiError as error:
            if owner and error.code != 409 and not error.has_cause("NamespaceTerminating"):
                self._refusals[owner] = request.body, error.message
            raise
        self._refusals.pop(owner, None)
        return reply

    def begin_change(self, notes: Notes) -> None:
        self.is_changing = True
        for uid, (draft, message) in self._refusals.items():
            if lacking := self._lacking(draft):
                self._lacking_before[uid] = lacking
                notes.add("Short of pods in the dump, and refused more", f"{self._workload(draft)} ({message})")

    def entries(self, schedulers: Collection[str], unstarted: Mapping[str, str], notes: Notes) -> list[PodEntry]:
        fates = [
            fate for uid, fate in self.fates.items() if fate.outcome != "deleted" or not self._new.get(uid)
        ]  # a pod that the change both made and deleted was only a step on the way
        for pod in self._cache.list("pods"):
            if is_active(pod) and (uid := uid_of(pod)) not in self.fates:
                if not node_name_of(pod) or uid in unstarted:
                    fates.append(Fate(pod, "pending", unstarted.get(uid) or _why_pending(pod, schedulers)))
                elif self._new.get(uid) or (uid not in self._new and self._was_unplaced(pod)):
                    fates.append(Fate(pod, "placed", ""))
                elif uid in self._new:
                    self._caught_up(pod, fates, notes)
        return in_order(map(self._entry, (*fates, *self.uncreated, *self._never_created())))

    def _was_unplaced(self, pod: Obj) -> bool:
        return not node_name_of(self._dump[PODS][key_of(pod)])

    def _caught_up(self, pod: Obj, fates: list[Fate], notes: Notes) -> None:
        if node_name_of(pod) in self._dump.added_nodes:
            fates.append(Fate(pod, "placed", ""))
        else:
            subject = f"{namespace_of(pod)}/{self._workload(pod)}"
            notes.add("Short of pods in the dump, which were started before the change", subject)

    def _lacking(self, draft: Obj) -> int:
        if (owner := self._owner(draft)) is None:
            return 0
        spec, status = owner["spec"], owner["status"]
        if owner["kind"] == "DaemonSet":
            return int(status["desiredNumberScheduled"] - status["currentNumberScheduled"])
        if owner["kind"] == "Job":
            wanted = min(spec["parallelism"], spec.get("completions", spec["parallelism"]) - status.get("succeeded", 0))
            return int(wanted - status.get("active", 0))
        return int(spec["replicas"] - status["replicas"])

    def _never_created(self) -> Iterator[Fate]:
        for uid, (draft, message) in self._refusals.items():
            for number in range(self._lacking(draft) - self._lacking_before.get(uid, 0)):
                name = f"{draft['metadata'].get('generateName', '')}(refused {number + 1})"
                yield Fate({**draft, "metadata": {**draft["metadata"], "name": name}}, "pending", refused(message))

    def _owner(self, obj: Obj) -> Obj | None:
        reference: Obj = controller_of(obj) or EMPTY
        resource = workload_resource(reference) if reference else None
        return self._cache.get(resource.qualified_name, namespace_of(obj), reference["name"]) if resource else None

    def _workload(self, pod: Obj) -> str:
        if (reference := controller_of(pod)) is None:
            return f"Pod/{name_of(pod)}"
        owner = self._owner(pod) or self._dump.controller(pod)
        if owner and reference["kind"] == "ReplicaSet":
            reference = controller_of(owner) or reference
        return f"{reference['kind']}/{reference['name']}"

    def _entry(self, fate: Fate) -> PodEntry:
        pod, outcome, message = fate
        if outcome == "placed" and (before := self._dump.repacked.get(uid_of(pod))):
            message = f"it was on {before}"
        return {
            "namespace": namespace_of(pod),
            "name": name_of(pod),
            "outcome": outcome,
            "node": None if outcome == "pending" else node_name_of(pod) or None,
            "message": message,
            "workload": self._workload(pod),
        }


def refused(message: str) -> str:
    return f"it cannot be created: {message}"


def _why_pending(pod: Obj, schedulers: Collection[str]) -> str:
    spec = pod["spec"]
    if gates := spec.get("schedulingGates"):
        return f"it waits for its scheduling gates: {', '.join(gate['name'] for gate in gates)}"
    if spec["schedulerName"] not in schedulers:
        return f"it is left to the scheduler {spec['schedulerName']!r}, which is not simulated"
    message: str = dig(condition_of(pod, "PodScheduled"), "message") or "it waits for its volumes"
    return message
