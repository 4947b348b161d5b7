"""Evicts a preemptor's victims in the background, so that the scheduling loop goes on.

The preemptor is kept out of the queue until the cache shows every victim as terminating or gone. Normally the last
victim's deletion then requeues it. If no such event will come, as when an eviction fails, it is requeued from here.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from kubette.api.errors import ApiError, NotFound
from kubette.api.objects import uid_of
from kubette.api.requests import STRATEGIC_PATCH
from kubette.api.resources import PODS
from kubette.api.types import Pod
from kubette.scheduler.cycle.reports import condition_patch
from kubette.scheduler.parts import Parts
from kubette.scheduler.state.pod_info import PodInfo
from kubette.telemetry.logs import Logger, Ref

REASON = "PreemptionByScheduler"

log = Logger("scheduler")


@dataclass(slots=True)
class Eviction:
    preemptor: PodInfo
    node_name: str
    victims: Sequence[PodInfo]
    running: bool = True
    attempt_skipped: bool = False  # the preemptor was kept from an attempt, or from preempting in one


class Evictions:
    def __init__(self, parts: Parts, scheduler_name: str) -> None:
        self._parts, self._scheduler_name = parts, scheduler_name
        self.current: dict[str, Eviction] = {}  # by preemptor, until its victims are seen to go
        self._failures: dict[str, int] = {}  # evictions in a row that failed, or found no victim left
        parts.informers[PODS].subscribe(self._on_pod)

    def _on_pod(self, old: Pod | None, new: Pod | None) -> None:
        if (self.current or self._failures) and old is not None and (new is None or "nodeName" in new["spec"]):
            self.current.pop(uid_of(old), None)
            self._failures.pop(uid_of(old), None)

    def admits(self, pod: PodInfo) -> bool:
        """Whether the pod may enter the queue."""
        if (eviction := self.current.get(pod.uid)) is None:
            return True
        eviction.attempt_skipped = self._victims_remain(eviction)
        if not eviction.attempt_skipped and not eviction.running:
            del self.current[pod.uid]
        return not eviction.attempt_skipped

    def may_start(self, pod: PodInfo) -> bool:
        """A preemptor has one eviction at a time."""
        if (eviction := self.current.get(pod.uid)) is None or not eviction.running:
            return True
        eviction.attempt_skipped = True
        return False

    def start(self, preemptor: PodInfo, node_name: str, victims: Sequence[PodInfo]) -> None:
        if staying := [victim for victim in victims if not victim.terminating]:
            eviction = self.current[preemptor.uid] = Eviction(preemptor, node_name, staying)
            self._parts.scope.spawn(self._run(eviction), f"preemption for {preemptor}")

    def _victims_remain(self, eviction: Eviction) -> bool:
        """Read from the cache, so this is already false when the last victim's deletion requeues the preemptor."""
        node = self._parts.cache.nodes.get(eviction.node_name)
        seen = (node.by_uid.get(victim.uid) for victim in eviction.victims) if node else ()
        return any(victim is not None and not victim.terminating for victim in seen)

    async def _run(self, eviction: Eviction) -> None:
        uid, calls = eviction.preemptor.uid, [self._evict(eviction, victim) for victim in eviction.victims]
        results = await self._parts.scope.gather(calls, f"preemption for {eviction.preemptor}")
        eviction.running = False
        errors = [result for result in results if isinstance(result, Exception)]
        for error in errors:
            if not isinstance(error, ApiError):
                raise error
            log.error("Could not preempt a pod", error, preemptor=Ref(eviction.preemptor.obj))
        earlier_failures = self._failures.pop(uid, 0)
        if uid not in self.current:
            return
        if errors or not any(results):
            self._failures[uid] = earlier_failures + 1
            self._wake(eviction, earlier_failures)
        elif not self._victims_remain(eviction):
            del self.current[uid]
            if eviction.attempt_skipped:
                self._wake(eviction, 0)

    def _wake(self, eviction: Eviction, earlier_failures: int) -> None:
        """For when no event is still to come that would wake the preemptor."""
        self.current.pop(eviction.preemptor.uid, None)
        self._parts.queue.activate(eviction.preemptor.uid, earlier_failures)

    async def _evict(self, eviction: Eviction, victim: PodInfo) -> bool:
        """False if it was gone already."""
        parts, preemptor = self._parts, eviction.preemptor
        if not parts.permits.reject(victim.uid, "DefaultPreemption", "preempted"):
            message = f"{self._scheduler_name}: preempting to accommodate a higher priority pod"
            condition = {"type": "DisruptionTarget", "status": "True", "reason": REASON, "message": message}
            patch = {"status": condition_patch(victim.obj, condition, parts.scope.now())}
            try:
                await parts.client.patch(
                    PODS, victim.namespace, victim.name, patch, patch_type=STRATEGIC_PATCH, subresource="status"
                )
                await parts.client.delete(PODS, victim.namespace, victim.name, uid=victim.uid)
            except NotFound:
                return False
        log.info(2, "Preempted a pod", preemptor=Ref(preemptor.obj), victim=Ref(victim.obj), node=eviction.node_name)
        note = f"Preempted by pod {preemptor.uid} on node {eviction.node_name}"
        events = parts.reporter.events(self._scheduler_name)
        events.normal(victim.obj, "Preempted", note, action="Preempting", related=preemptor.obj)
        return True
