"""The scheduling loop. It decides for one pod at a time, and each binding then goes on as a task of its own."""

from __future__ import annotations

import asyncio
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from kubette.api.errors import ApiError
from kubette.api.objects import with_value
from kubette.scheduler.config.profile import Profile
from kubette.scheduler.cycle.decision import ExtenderAnswers, Refusal, decide
from kubette.scheduler.cycle.diagnosis import unavailable
from kubette.scheduler.cycle.extension import ask_extenders
from kubette.scheduler.cycle.permits import Wait
from kubette.scheduler.equivalence import equivalence_class
from kubette.scheduler.extenders import Extender
from kubette.scheduler.framework import CycleState, Status
from kubette.scheduler.parts import Parts
from kubette.scheduler.plugins.base import SKIP, PluginError
from kubette.scheduler.queue import Change, Entry
from kubette.scheduler.state.pod_info import PodInfo
from kubette.telemetry.logs import Logger, Ref

ATTEMPTS_PER_TURN = 16  # before yielding to other tasks
FAILURE_COST = 4  # a refusal, which may simulate preemption, counts as this many attempts

log = Logger("scheduler")


@dataclass(slots=True)
class Attempt:
    entry: Entry
    profile: Profile
    pod: PodInfo  # the version that the attempt began with
    state: CycleState
    began: float
    node_name: str = ""  # once the pod is assumed there
    answers: ExtenderAnswers | None = None

    def __str__(self) -> str:
        return f"binding of {self.pod} to {self.node_name}"


class Attempts:
    def __init__(self, parts: Parts, profiles: Mapping[str, Profile], extenders: Sequence[Extender]) -> None:
        self._parts, self._profiles, self._extenders = parts, profiles, extenders
        self._random = parts.scope.random("ties")

    async def run(self) -> None:
        queue, now, spent = self._parts.queue, self._parts.scope.now, 0
        while True:
            if (entry := queue.pop()) is None:
                queue.ready.clear()
                await queue.ready.wait()
                spent = 0
                continue
            profile = self._profiles[entry.pod.obj["spec"]["schedulerName"]]
            attempt = Attempt(entry, profile, entry.pod, CycleState(), now())
            goes_on = not self._extenders or await self._ask_extenders(attempt)
            spent += 1 if goes_on and self._begin(attempt) else FAILURE_COST
            if spent >= ATTEMPTS_PER_TURN:
                spent = 0
                await asyncio.sleep(0)

    async def _ask_extenders(self, attempt: Attempt) -> bool:
        """Other pods wait meanwhile, as upstream's do. True if the attempt goes on."""
        if interested := [each for each in self._extenders if each.is_interested(attempt.pod)]:
            self._parts.queue.record_changes_for(attempt.entry)
            try:
                attempt.answers = await ask_extenders(interested, attempt.profile, attempt.pod)
            except Exception as error:
                self._end(attempt, self._error(attempt, error))
                return False
        return attempt.entry.place != "gone"

    def _begin(self, attempt: Attempt) -> bool:
        """The scheduling cycle. It never awaits, so the cache cannot change. True if the pod goes on to binding."""
        try:
            decision = decide(attempt.profile, attempt.state, attempt.pod, self._random, attempt.answers)
            self._parts.metrics.deciding.observe(self._parts.scope.now() - attempt.began)
            outcome = decision if isinstance(decision, Refusal) else self._reserve(attempt, decision.name)
        except Exception as error:
            outcome = self._error(attempt, error)
        if isinstance(outcome, Refusal):
            if attempt.node_name:
                self._release(attempt)
            self._end(attempt, outcome)
            return False
        self._parts.scope.spawn(self._finish(attempt, outcome), attempt)
        return True

    def _reserve(self, attempt: Attempt, node_name: str) -> Refusal | Wait | None:
        parts, state, pod = self._parts, attempt.state, attempt.pod
        attempt.node_name = node_name
        parts.cache.place(pod, node_name, assumed=True)
        parts.end_nomination(pod, node_name)
        parts.queue.stop_recording_for(attempt.entry)
        parts.queue.leave_class(attempt.entry)
        for plugin in attempt.profile.reserve:
            if status := plugin.reserve(state, pod, node_name):
                return _refused_on_node(plugin.name, status)
        holds = {}
        for plugin in attempt.profile.permit:
            if status := plugin.permit(state, pod, node_name):
                if status.code != "Wait":
                    return _refused_on_node(plugin.name, status)
                holds[plugin.name] = status.seconds
        if not holds:
            return None
        parts.queue.record_changes_for(attempt.entry)
        return parts.permits.hold(pod, holds)

    async def _finish(self, attempt: Attempt, wait: Wait | None) -> None:
        try:
            refusal = (await self._permitted(attempt, wait) if wait else None) or await self._bind(attempt)
        except Exception as error:
            refusal = self._error(attempt, error)
        if refusal and self._release(attempt):
            # Other pods were tried while this one held the room.
            bound = with_value(attempt.pod.obj, ("spec", "nodeName"), attempt.node_name)
            self._parts.queue.notify(Change("pods", "delete", bound, None))
        self._end(attempt, refusal)
        if refusal is None:
            for plugin in attempt.profile.post_bind:
                await plugin.post_bind(attempt.state, attempt.pod, attempt.node_name)

    async def _permitted(self, attempt: Attempt, wait: Wait) -> Refusal | None:
        await wait.over.wait()
        if wait.refusal:
            # The hints of the plugins that made the pod wait can requeue it too, whichever plugin refused it.
            holders = dict.fromkeys(wait.holds, False)
            refusal = _refused_on_node(wait.refusal[0], Status.unschedulable(wait.refusal[1]))
            return refusal._replace(plugins={**holders, **refusal.plugins})
        self._parts.queue.stop_recording_for(attempt.entry)
        return None

    async def _bind(self, attempt: Attempt) -> Refusal | None:
        state, pod, node_name = attempt.state, attempt.pod, attempt.node_name
        point, plugin = "PreBind", None
        try:
            for plugin in attempt.profile.pre_bind:
                if status := await plugin.pre_bind(state, pod, node_name):
                    return Refusal(status.message, {})
            # The report of an earlier failure must not land after the binding.
            if writing := self._parts.reporter.writing.get(attempt.entry):
                await writing.wait()
            for extender in self._extenders:
                if extender.config.bind_verb and extender.is_interested(pod):
                    await extender.bind(pod, node_name)
                    return None
            point = "Bind"
            for plugin in attempt.profile.bind:
                if (status := await plugin.bind(state, pod, node_name)) is None:
                    return None
                if status != SKIP:
                    return Refusal(status.message, {})
        except ApiError as error:
            raise PluginError(f'running {point} plugin "{plugin and plugin.name}": {error}') from error
        raise PluginError("every bind plugin skipped the pod")

    def _error(self, attempt: Attempt, error: Exception) -> Refusal:
        if not isinstance(error, PluginError):
            self._parts.scope.on_crash(f"scheduling of {attempt.pod}", error)
        return Refusal(str(error), {}, reason="SchedulerError")

    def _release(self, attempt: Attempt) -> bool:
        """Undo Reserve and the assumption. True if that gave room back."""
        for plugin in reversed(attempt.profile.reserve):
            plugin.unreserve(attempt.state, attempt.pod, attempt.node_name)
        cache = self._parts.cache
        return attempt.pod.uid in cache.assumed and cache.remove(attempt.pod.uid) is not None

    def _end(self, attempt: Attempt, refusal: Refusal | None) -> None:
        """Every attempt ends here, with None if the pod is bound."""
        parts, entry, pod, name = self._parts, attempt.entry, attempt.pod, attempt.profile.name
        result = "scheduled" if refusal is None else "unschedulable" if refusal.plugins else "error"
        parts.metrics.attempt_ended(entry, name, result, attempt.began, parts.scope.now())
        if refusal is None:
            log.info(2, "Bound a pod", pod=Ref(pod.obj), node=attempt.node_name)
            message = f"Successfully assigned {pod} to {attempt.node_name}"
            parts.reporter.events(name).record(pod.obj, "Normal", "Scheduled", message, action="Binding")
            return
        log.info(2, "Could not schedule a pod", pod=Ref(pod.obj), reason=refusal.reason, err=refusal.message)
        if entry.place == "gone":
            return
        if refusal.nomination is not None:
            parts.nominate(entry.pod, refusal.nomination)
        is_plain = not (self._extenders or attempt.profile.has_python_plugins or parts.nominations.node_of(pod))
        equivalence = equivalence_class(entry.pod, refusal.plugins, refusal.message) if is_plain else None
        parts.queue.requeue(entry, refusal.plugins, equivalence)
        parts.reporter.failure(entry, name, refusal.reason, refusal.message, parts.nominations.node_of(pod))


def _refused_on_node(plugin: str, status: Status) -> Refusal:
    return Refusal(unavailable(1, dict.fromkeys(status.reasons, 1)), {plugin: status.code == "Pending"})
