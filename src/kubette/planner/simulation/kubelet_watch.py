"""Decides when the node agent hears of a pod.

In a real cluster a pod takes far longer to start or stop than a controller takes to act. Here both take no time, so a
replacement could be ready before the next eviction, and hide an outage. So the agent's watch of pods is answered from
here, and tells it of new work only once everything else has come to rest. Of a dump's pods it hears only when they are
deleted, so they keep their status.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import cast

from kubette.api.objects import (
    Key,
    Obj,
    controller_of,
    dig,
    finalizers_of,
    is_terminating,
    key_of,
    namespace_of,
    revision_of,
    uid_of,
    with_condition,
    with_metadata,
    with_value,
)
from kubette.api.pods import node_name_of
from kubette.api.requests import Reply, Request, WatchEvent
from kubette.api.times import timestamp
from kubette.api.types import Node
from kubette.cluster.wiring.identity import OWN_USERS
from kubette.cluster.wiring.parts import Parts
from kubette.controllers.nodes.taints import is_down
from kubette.controllers.workloads.job_rules import TRACKING
from kubette.planner.simulation.attachments import Attachments
from kubette.registry.registry import Dispatch
from kubette.store import Change


class KubeletWatch:
    """An interceptor, and the watch that it returns."""

    def __init__(
        self, parts: Parts, pods_on: Callable[[str], Sequence[Obj]], needs_start: Callable[[Obj], bool]
    ) -> None:
        """`needs_start` is asked once about each pod that could start."""
        self._needs_start, self._attachments = needs_start, Attachments(parts.store.cache)
        self._held: dict[Key, bool] = {}  # those that wait for a disk
        self._store, self._scope, self._pods_on = parts.store, parts.scope, pods_on
        self._waiting: dict[Key, bool] = {}  # and whether the pod bypassed the scheduler
        self._shown: set[str] = set()  # by UID
        self._events: list[WatchEvent] = []
        self._has_events = parts.scope.signal()
        self.unstarted: dict[str, tuple[str, str]] = {}  # by UID: the cause and message of a bound pod's wait
        self._store.cache.observe("pods", self._changed)
        parts.registry.interceptors.append(self)

    async def __call__(self, request: Request, proceed: Dispatch) -> Reply:
        if request.verb in ("list", "watch") and request.plural == "pods" and request.user.name == OWN_USERS["node"][0]:
            return Reply(200, self if request.verb == "watch" else {"metadata": {"resourceVersion": "1"}, "items": []})
        return await proceed(request)

    async def next_events(self) -> Sequence[WatchEvent]:
        await self._has_events.wait()
        self._has_events.clear()
        events, self._events = self._events, []
        return events

    def close(self) -> None:
        """Only the agent's end closes it, and then nobody waits."""

    def _show(self, pod: Obj, event_type: str = "MODIFIED") -> None:
        self._shown.add(uid_of(pod))
        self._events.append(WatchEvent(event_type, pod))
        self._has_events.set()

    def _changed(self, change: Change) -> None:
        pod, old = change.object, change.previous
        if change.type == "DELETED":
            self._waiting.pop(change.key, None)
        elif node_name_of(pod) and (not old or not node_name_of(old) or is_terminating(pod) != is_terminating(old)):
            self._waiting[change.key] = old is None
        if uid_of(pod) in self._shown and change.key not in self._waiting:
            self._show(pod, change.type)

    async def step(self) -> bool:
        """Lets the pods that were bound start, and those that were deleted stop. True if there were any."""
        has_news, waiting = bool(self._waiting), self._held | self._waiting
        self._held, self._waiting, shown = {}, {}, len(self._shown)
        for key, is_direct in waiting.items():
            if (pod := self._store.cache.get("pods", *key)) is None or not self._may_go_on(pod, is_direct):
                continue
            for other in self._pods_on(node_name_of(pod)) if is_direct else ():  # so that the agent can tell if it fits
                if "startTime" in other["status"] and uid_of(other) not in self._shown:
                    self._show(other)
            self._show(await self._without_outside_waits(pod))
        return has_news or len(self._shown) > shown

    def _may_go_on(self, pod: Obj, is_direct: bool) -> bool:
        uid, node_name = uid_of(pod), node_name_of(pod)
        self.unstarted.pop(uid, None)
        node = cast("Node | None", self._store.cache.get("nodes", "", node_name))
        if node is None or is_down(node):
            state = "down" if node else "absent"
            self.unstarted[uid] = f"Its node is {state}", f"it is bound to {node_name}, which is {state}"
            return False
        if is_terminating(pod):
            return True
        if obstacle := self._attachments.obstacle(pod):
            self.unstarted[uid] = (
                "It never starts, since its ReadWriteOnce volume is attached to another node",
                obstacle,
            )
            self._held[key_of(pod)] = is_direct
            return False
        self._attachments.attach(pod)
        return self._needs_start(pod)

    async def _without_outside_waits(self, pod: Obj) -> Obj:
        """The controllers behind finalizers and readiness gates are not in a dump. They are taken to agree at once."""
        changed = pod
        if is_terminating(pod) and finalizers_of(pod):
            changed = with_metadata(pod, finalizers=[TRACKING] if self.is_tracked(pod) else None)
        for gate in pod["spec"].get("readinessGates", ()):
            passed = {"type": gate["conditionType"], "status": "True", "lastProbeTime": None}
            conditions = with_condition(changed["status"].get("conditions"), passed, timestamp(self._scope.now()))
            changed = with_value(changed, ("status", "conditions"), conditions)
        return pod if changed is pod else await self._store.put("pods", changed, revision_of(pod))

    def is_tracked(self, pod: Obj) -> bool:
        """Whether a Job must see it end."""
        job = self._store.cache.get("jobs.batch", namespace_of(pod), dig(controller_of(pod), "name") or "")
        return job is not None and TRACKING in finalizers_of(pod)
