"""Counts each workload's ready pods at every write, so that an outage shows however brief it is."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from kubette.api.objects import Obj, controller_of, is_terminating, labels_of, name_of, namespace_of, uid_of
from kubette.api.pods import MIRROR_ANNOTATION, is_active, is_ready
from kubette.api.resource import Resource
from kubette.api.resources import DEPLOYMENTS
from kubette.controllers.workloads.history import HASH_LABEL
from kubette.planner.dumps.dump import WORKLOADS, Dump, workload_resource
from kubette.planner.report import WorkloadEntry
from kubette.store import Change
from kubette.store.cache import Cache


@dataclass(slots=True, eq=False)
class Workload:
    """The topmost known controller of some pods."""

    namespace: str
    kind: str
    name: str
    resource: Resource[Any] | None  # None for a custom kind
    stored_name: str  # that of its stand-in, if it has one
    old: Obj | None = None  # as it was before the change, if the dump has it
    ready: int = 0
    active: int = 0
    stranded: int = 0  # active pods on lost nodes
    ready_before: int = 0
    active_before: int = 0
    lowest: int = 0

    @property
    def label(self) -> str:
        return f"{self.kind}/{self.name}"


class Workloads:
    def __init__(self, dump: Dump, cache: Cache) -> None:
        self._dump, self._cache = dump, cache
        self._has_begun = False
        self._by_name: dict[tuple[str, str, str], Workload] = {}
        self._counted_as_ready: set[str] = set()  # by UID
        self._by_controller: dict[str, Workload | None] = {}

    def begin_change(self) -> None:
        for pod in self._cache.list("pods"):
            if is_active(pod) and (workload := self.of(pod)):
                workload.active += 1
                workload.ready += self._is_ready(pod)
        for workload in (*self._topmost(), *self._by_name.values()):
            workload.old = self.current(workload)
            workload.lowest = workload.ready_before = workload.ready
            workload.active_before = workload.active
        self._has_begun = True
        self._cache.observe("pods", self._changed)

    def _changed(self, change: Change) -> None:
        old, new = change.previous, None if change.type == "DELETED" else change.object
        was_active, is_now_active = bool(old and is_active(old)), bool(new and is_active(new))
        ready = bool(new and is_now_active and self._is_ready(new)) - bool(old and was_active and self._is_ready(old))
        if (ready or was_active != is_now_active) and (workload := self.of(change.object)):
            workload.active += is_now_active - was_active
            workload.ready += ready
            workload.lowest = min(workload.lowest, workload.ready)

    def count_as_ready(self, pod: Obj) -> None:
        """For a pod whose start is not played out."""
        self._counted_as_ready.add(uid_of(pod))
        if self._has_begun and (workload := self.of(pod)):
            workload.ready += 1

    def _is_ready(self, pod: Obj) -> bool:
        return uid_of(pod) in self._counted_as_ready or is_ready(pod)

    def of(self, pod: Obj) -> Workload | None:
        """None for a mirror pod, and for one without a controller."""
        if (reference := controller_of(pod)) is None:
            return None
        if (uid := reference["uid"]) not in self._by_controller:
            is_mirror = reference["kind"] == "Node" or MIRROR_ANNOTATION in pod["metadata"].get("annotations", ())
            self._by_controller[uid] = None if is_mirror else self._above(pod, reference)
        return self._by_controller[uid]

    def label_of(self, pod: Obj) -> str:
        if workload := self.of(pod):
            return workload.label
        reference = controller_of(pod)
        return f"{reference['kind']}/{reference['name']}" if reference else f"Pod/{name_of(pod)}"

    def _above(self, pod: Obj, reference: Obj) -> Workload:
        namespace, resource = namespace_of(pod), workload_resource(reference)
        if resource and resource.kind == "ReplicaSet":
            owner = self._cache.get(resource.qualified_name, namespace, reference["name"]) or self._dump.controller(pod)
            stem, _, digest = reference["name"].rpartition("-")
            if owner is None and digest == labels_of(pod).get(HASH_LABEL):  # only a Deployment names its sets so
                return self._named(namespace, DEPLOYMENTS.kind, stem, DEPLOYMENTS)
            reference = (owner and controller_of(owner)) or reference
        return self._named(namespace, reference["kind"], reference["name"], workload_resource(reference))

    def _named(self, namespace: str, kind: str, name: str, resource: Resource[Any] | None) -> Workload:
        shown = self._dump.stand_ins.get((namespace, name), (kind, name)) if resource is DEPLOYMENTS else (kind, name)
        if (key := (namespace, *shown)) not in self._by_name:
            self._by_name[key] = Workload(*key, resource, name)
        return self._by_name[key]

    def _topmost(self) -> Iterator[Workload]:
        """Those that the cluster has an object for, with or without pods."""
        for resource in WORKLOADS:
            for obj in self._cache.list(resource.qualified_name):
                if resource.kind != "ReplicaSet" or not controller_of(obj):
                    yield self._named(namespace_of(obj), resource.kind, name_of(obj), resource)

    def respecified(self) -> Iterator[Workload]:
        """Those that are new, or have another spec."""
        for workload in self._topmost():
            current = self.current(workload)
            if workload.old is None or (current and current["spec"] != workload.old["spec"]):
                yield workload

    def current(self, workload: Workload) -> Obj | None:
        resource = workload.resource
        return self._cache.get(resource.qualified_name, workload.namespace, workload.stored_name) if resource else None

    def wanted_before(self, workload: Workload) -> int:
        return int(
            workload.old["spec"].get("replicas", workload.active_before) if workload.old else workload.active_before
        )

    def wanted(self, workload: Workload) -> int:
        current, namespace = self.current(workload), self._cache.get("namespaces", "", workload.namespace)
        is_deleted = is_terminating(current) if current else workload.old is not None
        if is_deleted or namespace is None or is_terminating(namespace):
            return 0
        if workload.kind == "DaemonSet":
            desired = current["status"]["desiredNumberScheduled"] if current and not workload.stranded else 0
            return int(max(desired, workload.active - workload.stranded))
        if current and "replicas" in current["spec"]:
            return int(current["spec"]["replicas"])
        return max(workload.active, workload.active_before)

    def entry(self, workload: Workload) -> WorkloadEntry:
        return {
            "namespace": workload.namespace,
            "workload": workload.label,
            "kind": workload.kind,
            "name": workload.name,
            "wanted": self.wanted(workload),
            "before": workload.ready_before,
            "lowest": workload.lowest,
            "after": workload.ready,
        }
