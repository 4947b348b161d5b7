"""Slows down the replacement of pods that their node turns away.

A template with a `nodeName` can name a node that rejects each of its pods, or evicts each for a taint. Upstream then
replaces pods as fast as its client's rate limit lets it. kubette's controllers have no such limit, so once a
replacement has been turned away too, the next waits for a time that doubles. A change on that node ends the wait.
"""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

from kubette.api.objects import (
    Key,
    Obj,
    condition_of,
    controller_of,
    dig,
    key_of,
    labels_of,
    name_of,
    namespace_of,
    uid_of,
)
from kubette.api.pods import is_finished, node_name_of
from kubette.api.resources import NODES
from kubette.api.types import Node, Pod
from kubette.controllers.workloads.base import Workload
from kubette.controllers.workloads.pods import phase_of
from kubette.tasks import Timer

FIRST_DELAY, LAST_DELAY = 0.05, 15.0
FORGOTTEN_AFTER = 4 * LAST_DELAY


@dataclass
class _Streak:
    spec: tuple[str, object]  # the owner's UID and generation
    last: float  # when a pod was last turned away
    node: str = ""  # by which node
    delay: float = FIRST_DELAY
    replacements: set[str] = field(default_factory=set)  # UIDs
    timer: Timer | None = None


class ReplacementBackoff:
    def __init__(self, workload: Workload[Any]) -> None:
        self._workload, self._scope = workload, workload.scope
        self._streaks: dict[Key, _Streak] = {}
        workload.watch(NODES, self._node_changed)

    def _node_changed(self, old: Node | None, new: Node | None) -> None:
        if self._streaks and new and not (old and _admission_fields(old) == _admission_fields(new)):
            self._end_waits(name_of(new))

    def _end_waits(self, node: str) -> None:
        for streak in self._streaks.values():
            if streak.node == node and streak.timer:
                streak.timer.fire()

    def pod_changed(self, old: Pod | None, new: Pod | None) -> None:
        if (pod := new or old) is None:
            return
        if _was_turned_away(pod):
            if not (new and old and _was_turned_away(old)):
                self._turned_away(pod)
        elif self._streaks and (new is None or is_finished(new)):
            self._end_waits(node_name_of(pod))

    def _turned_away(self, pod: Pod) -> None:
        reference = controller_of(pod)
        owner = self._workload.owners.cache.get(namespace_of(pod), reference["name"]) if reference else None
        if owner is None or uid_of(owner) != dig(reference, "uid"):
            return
        key, now = key_of(owner), self._scope.now()
        streak = self._streaks[key] = self._streak_of(owner) or _Streak(_spec_of(owner), now)
        streak.last, streak.node = now, node_name_of(pod)
        if uid_of(pod) in streak.replacements:
            streak.replacements.remove(uid_of(pod))
            if not (streak.timer and streak.timer.pending):
                # As a retry, so that `settle()` goes on while the waits are short.
                streak.timer = self._scope.call_later(streak.delay, lambda: self._workload.queue.add(key), "retry")
                streak.delay = min(2 * streak.delay, LAST_DELAY)

    def allows(self, owner: Obj) -> bool:
        """Whether the owner may create pods now. If not, it is synced again when it may."""
        streak = self._streak_of(owner)
        return not (streak and streak.timer and streak.timer.pending)

    def created(self, owner: Obj, pod: Pod) -> None:
        if streak := self._streak_of(owner):
            streak.replacements.add(uid_of(pod))

    def forget(self, key: Key) -> None:
        if (streak := self._streaks.pop(key, None)) and streak.timer:
            streak.timer.cancel()

    def _streak_of(self, owner: Obj) -> _Streak | None:
        streak = self._streaks.get(key_of(owner))
        if streak and (streak.spec != _spec_of(owner) or self._scope.now() > streak.last + FORGOTTEN_AFTER):
            self.forget(key_of(owner))
            return None
        return streak


def _admission_fields(node: Node) -> tuple[object, ...]:
    return node["spec"], labels_of(node), dig(node, "status", "allocatable")


def _spec_of(owner: Obj) -> tuple[str, object]:
    return uid_of(owner), owner["metadata"].get("generation")


def _was_turned_away(pod: Pod) -> bool:
    """A pod that a kubelet rejects fails with a reason of its own."""
    if phase_of(pod) == "Failed" and "reason" in pod["status"]:
        return True
    return "deletionTimestamp" in pod["metadata"] and (
        dig(condition_of(pod, "DisruptionTarget"), "reason") == "DeletionByTaintManager"
    )
