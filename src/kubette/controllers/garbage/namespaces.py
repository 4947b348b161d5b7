"""Empties a terminating namespace, pods first, and then releases it."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

from kubette.api.errors import ApiError, NotFound
from kubette.api.objects import (
    Key,
    Obj,
    finalizers_of,
    is_terminating,
    key_of,
    name_of,
    namespace_of,
    uid_of,
    with_condition,
)
from kubette.api.resource import Resource
from kubette.api.resources import NAMESPACES, PODS
from kubette.api.times import timestamp
from kubette.api.types import Namespace
from kubette.client.informer import Informer
from kubette.client.workqueue import Retry
from kubette.controllers.base import Context, Controller
from kubette.controllers.discovery import stored_resources
from kubette.controllers.edits import delete_same, for_each

FINALIZER = "kubernetes"
GRACE_SECONDS = 5  # before the contents go, so that `kubectl delete -f` still finds those that it lists later
PROGRESS_SECONDS, RECHECK_SECONDS = 2, 600
Remaining = Mapping[Resource[Any], Sequence[Obj]]
# For each condition: the reason and message when all is well, and the reason when it is not.
_CONDITIONS = {
    "NamespaceDeletionDiscoveryFailure": (
        "ResourcesDiscovered",
        "All resources successfully discovered",
        "DiscoveryFailed",
    ),
    "NamespaceDeletionGroupVersionParsingFailure": (
        "ParsedGroupVersions",
        "All legacy kube types successfully parsed",
        "GroupVersionParsingFailed",
    ),
    "NamespaceDeletionContentFailure": (
        "ContentDeleted",
        "All content successfully deleted, may be waiting on finalization",
        "ContentDeletionFailed",
    ),
    "NamespaceContentRemaining": ("ContentRemoved", "All content successfully removed", "SomeResourcesRemain"),
    "NamespaceFinalizersRemaining": (
        "ContentHasNoFinalizers",
        "All content-preserving finalizers finished",
        "SomeFinalizersRemain",
    ),
}


def problems_of(remaining: Remaining, failures: Sequence[str]) -> dict[str, str]:
    """The message of each condition that holds."""
    problems = {}
    if failures:
        summary = f"{len(failures)} remaining: {', '.join(sorted(failures))}"
        problems["NamespaceDeletionContentFailure"] = f"Failed to delete all resource types, {summary}"
    if remaining:
        counts = (f"{each.plural}.{each.group} has {len(left)} resource instances" for each, left in remaining.items())
        problems["NamespaceContentRemaining"] = f"Some resources are remaining: {', '.join(sorted(counts))}"
    if held := Counter(name for left in remaining.values() for obj in left for name in finalizers_of(obj)):
        summary = ", ".join(sorted(f"{name} in {count} resource instances" for name, count in held.items()))
        problems["NamespaceFinalizersRemaining"] = f"Some content in the namespace has finalizers remaining: {summary}"
    return problems


def status_with(status: Obj, problems: Mapping[str, str], now: str) -> Obj:
    conditions = status.get("conditions")
    for name, (fine, message, failed) in _CONDITIONS.items():
        state, reason = ("True", failed) if name in problems else ("False", fine)
        condition = {"type": name, "status": state, "reason": reason, "message": problems.get(name, message)}
        conditions = with_condition(conditions, condition, now)
    return {**status, "phase": "Terminating", "conditions": conditions}


class NamespaceController(Controller):
    """Reads everything live. Watches only tell it when what it waits for has gone."""

    component = "namespace-controller"

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._discovery = context.discovery
        self._awaited: dict[str, set[str]] = {}  # the UIDs left in each namespace
        self._followed: dict[Resource[Any], Informer[Any]] = {}
        self.watch(NAMESPACES, self._namespace_changed)

    def _namespace_changed(self, old: Namespace | None, new: Namespace | None) -> None:
        if (namespace := new or old) and name_of(namespace) in self._awaited:
            self.queue.add(key_of(namespace))
        elif new and is_terminating(new):
            # As a retry, so that `settle()` does not wait for the clock.
            self.queue.add_after(key_of(new), GRACE_SECONDS, "retry")

    def _content_changed(self, old: Obj | None, new: Obj | None) -> None:
        if old and (awaited := self._awaited.get(namespace_of(old))) is not None:
            if new is None:
                awaited.discard(uid_of(old))
            if new is None or finalizers_of(old) != finalizers_of(new):
                self.queue.add_after(("", namespace_of(old)), PROGRESS_SECONDS if awaited else 0)

    async def reconcile(self, key: Key) -> None:
        name = key[1]
        self.queue.cancel_later(key)
        namespace = await self.client.find(NAMESPACES, *key)
        if not namespace or not is_terminating(namespace) or FINALIZER not in namespace["spec"].get("finalizers", ()):
            self._awaited.pop(name, None)
            return
        self._awaited[name] = set()
        try:
            resources = [each for each in (await stored_resources(self.client)).values() if each.namespaced]
        except ApiError as error:
            await self._report(namespace, {"NamespaceDeletionDiscoveryFailure": error.message})
            raise
        # Pods go first, so that none outlives the policies that confine it.
        remaining, failures = await self._empty([PODS], name)
        if not remaining and not failures:
            remaining, failures = await self._empty([each for each in resources if each != PODS], name)
        self._awaited[name] = {uid_of(obj) for left in remaining.values() for obj in left}
        namespace = await self._report(namespace, problems_of(remaining, failures))
        if failures:
            raise Retry(failures[0])
        if remaining:
            self._follow(list(remaining))
            self.queue.add_after(key, RECHECK_SECONDS, "periodic")
            return
        kept = [each for each in namespace["spec"]["finalizers"] if each != FINALIZER]
        await self.client.update(NAMESPACES, {**namespace, "spec": {"finalizers": kept}}, subresource="finalize")

    async def _empty(self, resources: Sequence[Resource[Any]], namespace: str) -> tuple[Remaining, list[str]]:
        remaining, failures = {}, []
        for resource in resources:
            try:
                with suppress(NotFound):
                    if left := await self._delete_all(resource, namespace):
                        remaining[resource] = left
            except ApiError as error:
                failures.append(error.message)
        return remaining, failures

    async def _delete_all(self, resource: Resource[Any], namespace: str) -> Sequence[Obj]:
        """Returns what is left."""
        objects = await self.client.list(resource, namespace)
        if not (fresh := [obj for obj in objects if not is_terminating(obj)]):
            return objects
        if "deletecollection" in resource.verbs:
            await self.client.call("deletecollection", resource, namespace, body={"propagationPolicy": "Background"})
        else:
            await for_each(
                self.scope, fresh, lambda obj: delete_same(self.client, resource, obj, propagation="Background")
            )
        return await self.client.list(resource, namespace)

    async def _report(self, namespace: Namespace, problems: Mapping[str, str]) -> Namespace:
        status = status_with(namespace["status"], problems, timestamp(self.scope.now()))
        if status == namespace["status"]:
            return namespace
        return await self.client.update_status(NAMESPACES, namespace, status)

    def _follow(self, resources: Sequence[Resource[Any]]) -> None:
        if not self._followed:
            self._discovery.subscribe(self._recheck_all)
        for resource in resources:
            if self._followed.get(resource) is not (informer := self.informers[resource]):
                self._followed[resource] = informer
                informer.subscribe(self._content_changed)
                self.scope.spawn(self._recheck_once_synced(informer), self.component)

    async def _recheck_once_synced(self, informer: Informer[Any]) -> None:
        await informer.synced()
        self._recheck_all()

    def _recheck_all(self) -> None:
        for name in self._awaited:
            self.queue.add(("", name))
