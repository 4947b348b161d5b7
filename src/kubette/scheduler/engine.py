"""A running scheduler: feeds what the informers see to the cache and the queue, and starts the scheduling loop."""

from __future__ import annotations

import functools
from collections.abc import Iterable
from typing import Any

from kubette.api.client import Client
from kubette.api.errors import ApiError
from kubette.api.objects import EMPTY, Obj, annotations_of, name_of
from kubette.api.pods import is_finished
from kubette.api.resource import Resource, built_ins
from kubette.api.resources import NODES, PODS
from kubette.api.types import Node, Pod
from kubette.client.informer import Informers
from kubette.scheduler.config.loading import SchedulerConfig
from kubette.scheduler.config.profile import Profile
from kubette.scheduler.cycle.attempts import Attempts
from kubette.scheduler.extenders import Extender
from kubette.scheduler.framework import Action
from kubette.scheduler.parts import Parts
from kubette.scheduler.queue import DEVICES, Change
from kubette.scheduler.state.pod_info import PodInfo
from kubette.tasks import Scope
from kubette.telemetry.logs import Logger

DISCOVERY_RETRY_SECONDS, SYNC_WARNING_SECONDS = 5, 30

log = Logger("scheduler")


class Engine:
    def __init__(self, client: Client, scope: Scope, informers: Informers, config: SchedulerConfig) -> None:
        self.parts = parts = Parts(client, scope, informers, config)
        self.profiles = {profile.name: Profile(profile, parts) for profile in config.profiles}
        self._extenders = [Extender(each) for each in config.extenders]
        self.ready = scope.signal()
        scope.spawn(self._run(), "scheduling")

    async def _run(self) -> None:
        parts = self.parts
        parts.watched |= {"pods": parts.informers[PODS], "nodes": parts.informers[NODES]}
        for name in dict.fromkeys(name for profile in self.profiles.values() for name in profile.resources):
            if name not in parts.watched and name != DEVICES:
                parts.watched[name] = parts.informers[_named(name, built_ins().values()) or await self._discover(name)]
                parts.watched[name].subscribe(functools.partial(self._on_other, name))
        complaint = "Scheduling still waits for its first lists; verbosity 2 shows which fail, and why"
        overdue = parts.scope.call_later(SYNC_WARNING_SECONDS, lambda: log.error(complaint))
        await parts.informers.synced()
        overdue.cancel()
        parts.informers[NODES].subscribe(self._on_node)
        parts.informers[PODS].subscribe(self._on_pod)
        self.ready.set()
        await Attempts(parts, self.profiles, self._extenders).run()

    async def _discover(self, name: str) -> Resource[Any]:
        while True:
            try:
                if resource := _named(name, await self.parts.client.discover()):
                    return resource
                log.error("Scheduling waits for a resource that a plugin reads", resource=name)
            except ApiError as error:
                log.error("Discovery failed", error)
            await self.parts.scope.sleep(DISCOVERY_RETRY_SECONDS)

    def _on_other(self, resource: str, old: Obj | None, new: Obj | None) -> None:
        self.parts.queue.notify(Change(resource, _action(old, new), old, new))

    def _on_node(self, old: Node | None, new: Node | None) -> None:
        if new is None:
            assert old is not None
            self.parts.cache.remove_node(name_of(old))
        elif (
            not self.parts.cache.set_node(new)
            and old is not None
            and _annotations_and_conditions(old) == _annotations_and_conditions(new)
        ):
            return  # a heartbeat
        self._on_other("nodes", old, new)

    def _on_pod(self, old: Pod | None, new: Pod | None) -> None:
        if new is not None and "nodeName" in new["spec"] and not is_finished(new):
            self._on_bound(old, PodInfo(new))
        elif new is None or "deletionTimestamp" in new["metadata"] or is_finished(new):
            if old is not None:
                self._on_gone(old)
        elif profile := self.profiles.get(new["spec"].get("schedulerName", "")):
            self._on_pending(old, PodInfo(new), profile)

    def _on_bound(self, old: Pod | None, pod: PodInfo) -> None:
        cache, queue, node_name = self.parts.cache, self.parts.queue, pod.obj["spec"]["nodeName"]
        before, assumed_on = cache.pod(pod.uid), cache.placed.get(pod.uid)
        misplaced = assumed_on is not None and assumed_on.name != node_name
        cache.place(pod, node_name)
        if old is None or "nodeName" not in old["spec"]:
            self._leave_queue(pod.uid, node_name)
            if misplaced and before:
                queue.notify(Change("pods", "delete", before.obj, None))
            queue.notify(Change("pods", "add", None, pod.obj))
        elif before is None or not pod.looks_the_same_as(before):
            queue.notify(Change("pods", "update", old, pod.obj))

    def _on_gone(self, old: Pod) -> None:
        uid = old["metadata"]["uid"]
        self._leave_queue(uid, "")
        if self.parts.cache.remove(uid):
            self.parts.queue.notify(Change("pods", "delete", old, None))

    def _leave_queue(self, uid: str, node_name: str) -> None:
        parts = self.parts
        if (entry := parts.queue.remove(uid)) is None:
            return
        parts.end_nomination(entry.pod, node_name)
        parts.permits.reject(uid, "", "the pod is no longer pending")

    def _on_pending(self, old: Pod | None, pod: PodInfo, profile: Profile) -> None:
        parts = self.parts
        if (entry := parts.queue.entries.get(pod.uid)) is None:
            old = None
        if pod.uid not in parts.cache.assumed:
            nomination = parts.nominations.after_update(old, pod)
            if nomination or parts.nominations.node_of(pod):
                parts.nominate(pod, nomination)
        if entry is None or old is None:
            parts.queue.add(pod, profile)
        else:
            parts.queue.update(entry, pod, matters=_scheduling_inputs(old) != _scheduling_inputs(pod.obj))


def _action(old: Obj | None, new: Obj | None) -> Action:
    return "add" if old is None else "delete" if new is None else "update"


def _named(name: str, resources: Iterable[Resource[Any]]) -> Resource[Any] | None:
    return next((resource for resource in resources if name in (resource.plural, resource.qualified_name)), None)


def _annotations_and_conditions(node: Node) -> object:
    """What a plugin of the user's may care about, besides what the built-in ones read."""
    conditions = node.get("status", EMPTY).get("conditions", ())
    return annotations_of(node), [(condition["type"], condition["status"]) for condition in conditions]


def _scheduling_inputs(pod: Pod) -> object:
    metadata = pod["metadata"]
    claims = pod.get("status", {}).get("resourceClaimStatuses")
    return pod["spec"], metadata.get("labels"), metadata.get("annotations"), metadata.get("ownerReferences"), claims
