"""Follows what happens to pods in a simulation, and says in the end what became of each.

A pod that leaves is recorded at that moment, since the store forgets it. Pods that are new or still wait are found at
the end. So are those that should exist and do not: the ones that admission refused, and a StatefulSet's later ones.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping
from typing import NamedTuple, cast

from kubette.api.errors import ApiError
from kubette.api.objects import (
    EMPTY,
    Obj,
    condition_of,
    controller_of,
    dig,
    is_terminating,
    key_of,
    namespace_of,
    uid_of,
    with_metadata,
)
from kubette.api.pods import is_active, is_finished, is_ready, node_name_of
from kubette.api.requests import Reply, Request
from kubette.api.resources import PODS
from kubette.api.types import StatefulSet
from kubette.controllers.workloads.stateful_identity import ordinal_of, ordinals_of, pod_name
from kubette.planner.dumps.dump import Dump, unplaced, workload_resource
from kubette.planner.dumps.sources import Progress
from kubette.planner.report import Outcome
from kubette.registry.registry import Dispatch, Registry
from kubette.store import Change

MAX_FAILED_STARTS = 100  # of one controller's pods
_DISRUPTIONS: dict[str, tuple[Outcome, str]] = {
    "EvictionByEvictionAPI": ("evicted", "evicted by the drain"),
    "DeletionByTaintManager": ("evicted", "it does not tolerate a NoExecute taint of its node"),
}


class PodResult(NamedTuple):
    pod: Obj
    outcome: Outcome
    message: str
    cause: str = ""  # of a blocked or pending pod, in words that its likes share. The scheduler's is found later.
    detail: str = ""  # what is particular to it

    @property
    def uid(self) -> str:
        """Empty for a pod that was never created."""
        return str(self.pod["metadata"].get("uid", ""))


def uncreated(pod: Obj, message: str) -> PodResult:
    detail = message.partition("is forbidden: ")[2] or message
    return PodResult(pod, "pending", f"it cannot be created: {message}", "Admission refuses to create the pod", detail)


class Outcomes:
    """An interceptor too, since a refusal to create a pod shows only in the request."""

    def __init__(self, dump: Dump, registry: Registry, progress: Progress, preemptor_of: Callable[[Obj], str]) -> None:
        self._dump, self._cache, self._progress, self._preemptor_of = dump, registry.store.cache, progress, preemptor_of
        self.results: dict[str, PodResult] = {}  # by UID, of the pods that have left, or should have and cannot
        self.uncreated: list[PodResult] = []
        self.pending_before: set[str] = set()  # by UID
        self.is_changing = False  # before, the controllers only catch up with the dump
        self.created = self.short_lived = self.changes = 0
        self._bound = 0
        self._new: dict[str, bool] = {}  # by UID, and whether it was the change that made the pod
        self._refusals: dict[str, tuple[Obj, str]] = {}  # by the UID of a controller whose last pod was refused
        self._never_started: defaultdict[str, list[str]] = defaultdict(list)  # why, for each such pod of a controller
        self._lacking_before: dict[str, int] = {}
        self._cache.observe("pods", self._changed)
        registry.interceptors.insert(0, self)

    def record(self, pod: Obj, outcome: Outcome, message: str, cause: str = "", detail: str = "") -> None:
        self.results[uid_of(pod)] = PodResult(pod, outcome, message, cause, detail)

    def is_made_by_change(self, uid: str) -> bool:
        return not uid or self._new.get(uid, False)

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
                self.record(pod, "pending", why, "Its node refuses it", why)
        elif "nodeName" in pod["spec"] and "nodeName" not in old["spec"]:
            self._bound += 1
            if self._bound % 256 == 0:
                self._progress("Placing pods", self._bound, max(self.created, self._bound))

    def _left(self, pod: Obj, old: Obj) -> None:
        known = self.results.get(uid := uid_of(pod))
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
            if owner and len(failures := self._never_started[owner]) > MAX_FAILED_STARTS:  # or it would never end
                raise ApiError(403, "Forbidden", failures[-1])
            reply = await proceed(request)
        except ApiError as error:
            if owner and error.code != 409 and not error.has_cause("NamespaceTerminating"):
                self._refusals[owner] = request.body, error.message
            raise
        self._refusals.pop(owner, None)
        return reply

    def begin_change(self, label_of: Callable[[Obj], str], waiting: Collection[str]) -> None:
        """`waiting` are the pods that have a node and cannot start."""
        self.is_changing = True
        unbound = (uid_of(pod) for pod in self._cache.list("pods") if "nodeName" not in pod["spec"])
        self.pending_before = {*unbound, *waiting}.difference(self._dump.repacked)
        for uid, (draft, message) in self._refusals.items():
            if lacking := self._lacking(draft):
                self._lacking_before[uid] = lacking
                self._dump.notes.add("Short of pods in the dump, and refused more", f"{label_of(draft)} ({message})")

    def final_results(
        self, label_of: Callable[[Obj], str], schedulers: Collection[str], unstarted: Mapping[str, tuple[str, str]]
    ) -> list[PodResult]:
        """`unstarted` has the cause and the message of each pod that has a node and cannot start."""
        # A pod that the change both made and deleted was only a step on the way.
        results = [
            result for uid, result in self.results.items() if result.outcome != "deleted" or not self._new.get(uid)
        ]
        for pod in self._cache.list("pods"):
            if (uid := uid_of(pod)) in self.results or not is_active(pod):
                continue
            if uid in unstarted:
                cause, message = unstarted[uid]
                results.append(PodResult(pod, "pending", message, cause, message))
            elif not node_name_of(pod):
                results.append(_unscheduled(pod, schedulers))
            elif (
                self._new.get(uid)
                or (uid not in self._new and self._was_unplaced(pod))
                or (uid in self._new and (node_name_of(pod) in self._dump.added_nodes or uid in self.pending_before))
            ):
                results.append(PodResult(pod, "placed", ""))
            elif uid in self._new:
                text = "Short of pods in the dump, which were started before the change"
                self._dump.notes.add(text, f"{namespace_of(pod)}/{label_of(pod)}")
        return [*results, *self.uncreated, *self._never_created(), *self._awaiting_their_turn()]

    def _was_unplaced(self, pod: Obj) -> bool:
        return not node_name_of(self._dump[PODS][key_of(pod)])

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

    def _never_created(self) -> Iterator[PodResult]:
        for uid, (draft, message) in self._refusals.items():
            for number in range(self._lacking(draft) - self._lacking_before.get(uid, 0)):
                name = f"{draft['metadata'].get('generateName', '')}(refused {number + 1})"
                yield uncreated({**draft, "metadata": {**draft["metadata"], "name": name}}, message)

    def _awaiting_their_turn(self) -> Iterator[PodResult]:
        """A StatefulSet makes a pod again only once all those before it are ready."""
        left = {key_of(result.pod): result.pod for result in self.results.values() if result.outcome != "blocked"}
        for key, pod in left.items():
            owner = self._owner(pod) if dig(controller_of(pod), "kind") == "StatefulSet" else None
            if owner is None or uid_of(owner) in self._refusals or self._cache.get("pods", *key):
                continue
            stateful_set = cast(StatefulSet, owner)
            ordinals = ordinals_of(stateful_set)
            if (ordinal := ordinal_of(stateful_set, key[1])) in ordinals and not is_terminating(owner):
                names = [pod_name(stateful_set, each) for each in range(ordinals.start, ordinal)]
                unready = (name for name in names if not is_ready(self._cache.get("pods", key[0], name) or EMPTY))
                message = f"it is not made again until {next(unready, 'its turn')} is ready"
                cause = "Its StatefulSet waits for an earlier pod to be ready"
                yield PodResult(with_metadata(unplaced(pod), uid=None), "pending", message, cause, message)

    def _owner(self, obj: Obj) -> Obj | None:
        reference: Obj = controller_of(obj) or EMPTY
        resource = workload_resource(reference) if reference else None
        return self._cache.get(resource.qualified_name, namespace_of(obj), reference["name"]) if resource else None


def _unscheduled(pod: Obj, schedulers: Collection[str]) -> PodResult:
    spec = pod["spec"]
    if gates := ", ".join(gate["name"] for gate in spec.get("schedulingGates", ())):
        return PodResult(
            pod, "pending", f"it waits for its scheduling gates: {gates}", "It has scheduling gates", gates
        )
    if (name := spec["schedulerName"]) not in schedulers:
        message = f"it is left to the scheduler {name!r}, which is not simulated"
        return PodResult(pod, "pending", message, f"It is left to the scheduler {name!r}, which is not simulated")
    return PodResult(pod, "pending", dig(condition_of(pod, "PodScheduled"), "message") or "it waits for its claims")
