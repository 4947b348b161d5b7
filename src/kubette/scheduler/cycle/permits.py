"""The pods that wait at Permit, each until every plugin that holds it lets go, one refuses, or time runs out."""

from __future__ import annotations

import functools
from collections.abc import Mapping
from dataclasses import dataclass, field

from kubette.scheduler.state.pod_info import PodInfo
from kubette.tasks import Scope, Signal, Timer

MAX_WAIT_SECONDS = 900


@dataclass(slots=True)
class Wait:
    pod: PodInfo
    over: Signal
    holds: dict[str, Timer] = field(default_factory=dict)
    refusal: tuple[str, str] | None = None  # the plugin and its message


class Permits:
    def __init__(self, scope: Scope) -> None:
        self._scope = scope
        self.waiting: dict[str, Wait] = {}

    def hold(self, pod: PodInfo, seconds_by_plugin: Mapping[str, float]) -> Wait:
        wait = self.waiting[pod.uid] = Wait(pod, self._scope.signal())
        for plugin, asked in seconds_by_plugin.items():
            seconds = min(asked, MAX_WAIT_SECONDS)
            message = f"rejected due to timeout after waiting {seconds:g}s at plugin {plugin}"
            wait.holds[plugin] = self._scope.call_later(
                seconds, functools.partial(self.reject, pod.uid, plugin, message), label=f"permit of {pod}"
            )
        return wait

    def allow(self, uid: str, plugin: str) -> None:
        if (wait := self.waiting.get(uid)) and (timer := wait.holds.pop(plugin, None)):
            timer.cancel()
            if not wait.holds:
                self.waiting.pop(uid).over.set()

    def reject(self, uid: str, plugin: str, message: str) -> bool:
        """False if the pod is not waiting."""
        if (wait := self.waiting.pop(uid, None)) is None:
            return False
        for timer in wait.holds.values():
            timer.cancel()
        wait.refusal = plugin, message
        wait.over.set()
        return True
