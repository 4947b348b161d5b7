"""The garbage collector: deletes objects whose owners are gone.

`graph.py` knows from caches who owns whom, and so which objects to look at. A cache may lag, so an object is deleted
only after it and its absent owners were read live, and only in the version that was read. An owner that is deleted in
the foreground waits here for its dependents. `orphaning.py` handles the third propagation policy.
"""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from typing import Any, Literal

from kubette.api.errors import Conflict, NotFound
from kubette.api.objects import Key, Obj, finalizers_of, is_terminating, key_of, key_text, name_of, namespace_of, uid_of
from kubette.api.resource import Resource
from kubette.api.resources import CUSTOM_RESOURCE_DEFINITIONS
from kubette.api.types import CustomResourceDefinition, OwnerReference
from kubette.client.workqueue import Retry
from kubette.controllers.base import Context, Controller
from kubette.controllers.discovery import GroupKind, group_kind
from kubette.controllers.edits import delete_same, delete_seen, patch_seen, remove_finalizer
from kubette.controllers.garbage.graph import FOREGROUND, ORPHAN, Graph, blocks, is_waiting, owners_of
from kubette.controllers.garbage.orphaning import Orphaning, drop_owners

# An "unseen" owner is alive but not cached yet. An "unknown" one cannot be looked up, and so counts as alive.
State = Literal["alive", "unseen", "unknown", "waiting", "gone"]
REMEMBERED = 10_000


def propagation_for(obj: Obj) -> str:
    finalizers = finalizers_of(obj)
    return "Orphan" if ORPHAN in finalizers else "Foreground" if FOREGROUND in finalizers else "Background"


class GarbageCollector(Controller):
    """A key is a resource's qualified name and an object's "namespace/name"."""

    component = "garbage-collector-controller"

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self.graph = Graph(context, self._changed, self._resources_changed)
        self.orphaning = Orphaning(self.client, self.scope, self.graph)
        self._gone: OrderedDict[tuple[str, str, str, str], None] = OrderedDict()  # namespace, kind, name and UID
        self._removed_kinds: dict[GroupKind, str] = {}  # with the name of the deleted CRD
        self._parked: dict[Key, None] = {}  # until their owners' kinds are served
        self._discoveries = 0
        self.watch(CUSTOM_RESOURCE_DEFINITIONS, self._definition_changed)

    async def start(self) -> None:
        self.queue.start()
        self.orphaning.queue.start()

    def _enqueue(self, obj: Obj) -> None:
        if resource := self.graph.resource_of(obj):
            self.queue.add((resource.qualified_name, key_text(key_of(obj))))

    def _resources_changed(self, withdrawn: Iterable[Obj]) -> None:
        for obj in withdrawn:  # perhaps deleted, since a watch may end before it says so
            self.orphaning.changed(obj, gone=True)
            self._enqueue_waiting_owners(obj)
            self._enqueue_dependents(obj)
        parked, self._parked = self._parked, {}
        self._discoveries += 1
        for key in parked:
            self.queue.add(key)

    def _changed(self, old: Obj | None, new: Obj | None) -> None:
        if old and (new is None or owners_of(old) != owners_of(new)):
            self._enqueue_waiting_owners(old)
        if new is None:
            if old:
                self._deleted(old)
        elif is_terminating(new):
            self.orphaning.changed(new, gone=False)
            if is_waiting(new, FOREGROUND):
                self._enqueue(new)
                if not (old and is_waiting(old, FOREGROUND)):
                    self._enqueue_dependents(new)
        elif (owners := owners_of(new)) and not (old and owners_of(old) == owners) and not self._looks_owned(new):
            self._enqueue(new)

    def _deleted(self, obj: Obj) -> None:
        self.orphaning.changed(obj, gone=True)
        if self._enqueue_dependents(obj):
            self._remember_gone((namespace_of(obj), obj["kind"], name_of(obj), uid_of(obj)))

    def _definition_changed(self, old: CustomResourceDefinition | None, new: CustomResourceDefinition | None) -> None:
        if new:
            self._removed_kinds.pop(_kind_defined_by(new), None)
        elif old:
            self._removed_kinds[_kind_defined_by(old)] = name_of(old)

    def _enqueue_waiting_owners(self, dependent: Obj) -> None:
        for reference in owners_of(dependent):
            if (owner := self.graph.cached_owner(reference, namespace_of(dependent))) and is_waiting(owner, FOREGROUND):
                self._enqueue(owner)

    def _enqueue_dependents(self, owner: Obj) -> bool:
        dependents = self.graph.dependents(owner)
        for dependent in dependents:
            self._enqueue(dependent)
        return bool(dependents)

    def _remember_gone(self, identity: tuple[str, str, str, str]) -> None:
        self._gone[identity] = None
        if len(self._gone) > REMEMBERED:
            self._gone.popitem(last=False)

    def _looks_owned(self, obj: Obj) -> bool:
        return all(self._looks_alive(reference, namespace_of(obj)) for reference in owners_of(obj))

    def _looks_alive(self, reference: OwnerReference, namespace: str) -> bool:
        if owner := self.graph.cached_owner(reference, namespace):
            return not is_waiting(owner, FOREGROUND)
        return reference["uid"] in self.settings.assumed_owners

    async def reconcile(self, key: Key) -> None:
        namespace, _, name = key[1].rpartition("/")
        if not (informer := self.graph.informers.get(key[0])) or not (cached := informer.get(namespace, name)):
            return
        if is_waiting(cached, FOREGROUND):
            await self._finish_foreground(key, informer.resource, cached)
        elif not is_terminating(cached) and not self._looks_owned(cached):
            with suppress(NotFound):
                await self._attempt_to_delete(
                    key, informer.resource, await self.client.get(informer.resource, namespace, name)
                )

    async def _finish_foreground(self, key: Key, resource: Resource[Any], owner: Obj) -> None:
        if self.graph.is_blocked(owner):
            if self._waits_for_itself(owner):
                await self._unblock_owners(resource, owner)
        elif (seconds := self.graph.seconds_to_wait()) > 0:
            self.queue.add_after(key, seconds)
            raise Retry("some resources are not listed yet")
        else:
            await remove_finalizer(self.client, resource, owner, FOREGROUND)

    def _waits_for_itself(self, start: Obj) -> bool:
        """Whether a cycle of foreground deletions leads back to the object.

        A search through owners finds a cycle if and only if one through dependents does. Taking a step of each in turn
        ends as soon as either does, which in a long chain is at once.
        """
        searches = (_reachable(start, step) for step in (self._waiting_owners, self._waiting_dependents))
        return any(uid_of(start) in pair for pair in zip(*searches, strict=False))

    def _waiting_owners(self, obj: Obj) -> Iterator[Obj]:
        for reference in owners_of(obj):
            owner = self.graph.cached_owner(reference, namespace_of(obj))
            if owner and reference.get("blockOwnerDeletion") and is_waiting(owner, FOREGROUND):
                yield owner

    def _waiting_dependents(self, obj: Obj) -> Iterator[Obj]:
        return (each for each in self.graph.dependents(obj) if is_waiting(each, FOREGROUND) and blocks(each, obj))

    async def _unblock_owners(self, resource: Resource[Any], obj: Obj) -> None:
        owners = [{**owner, "blockOwnerDeletion": False} for owner in owners_of(obj)]
        await patch_seen(self.client, resource, obj, {"metadata": {"ownerReferences": owners}})

    async def _attempt_to_delete(self, key: Key, resource: Resource[Any], obj: Obj) -> None:
        if is_terminating(obj) or not owners_of(obj):
            return
        discoveries = self._discoveries
        states = {reference["uid"]: await self._state_of(reference, obj) for reference in owners_of(obj)}
        lost = [uid for uid, state in states.items() if state in ("gone", "waiting")]
        if "unknown" in states.values():
            self._parked[key] = None
            if discoveries != self._discoveries:
                self.queue.add(key)
        elif len(lost) == len(states):
            in_foreground = "waiting" in states.values() and self.graph.dependents(obj)
            await self._delete(resource, obj, "Foreground" if in_foreground else propagation_for(obj))
        elif lost:
            await drop_owners(self.client, resource, obj, lost)
        elif "unseen" in states.values():
            raise Retry("an owner is not cached yet, so its deletion could go unnoticed")

    async def _state_of(self, reference: OwnerReference, dependent: Obj) -> State:
        if (resource := self.graph.resource_of(reference)) is None:
            if reference["uid"] in self.settings.assumed_owners:
                return "alive"
            return "gone" if await self._kind_was_removed(reference) else "unknown"
        namespace = namespace_of(dependent) if resource.namespaced else ""
        if resource.namespaced and not namespace:
            self._warn_of_namespace(reference, dependent)
            return "unknown"
        if (identity := (namespace, reference["kind"], reference["name"], reference["uid"])) in self._gone:
            return "gone"
        if self._looks_alive(reference, namespace):
            return "alive"
        try:
            owner = await self.client.get(resource, namespace, reference["name"])
        except NotFound as error:
            # A 404 for the whole resource, as when a version is withdrawn, says nothing of the owner.
            if not (error.details or {}).get("name") and not await self._kind_was_removed(reference):
                raise Retry(f"{resource.qualified_name} is not served") from None
            owner = None
        if owner and uid_of(owner) == reference["uid"]:
            if is_waiting(owner, FOREGROUND):
                return "waiting"
            return "alive" if self.graph.cached_owner(reference, namespace) else "unseen"
        self._remember_gone(identity)
        if namespace and self._lives_elsewhere(resource, reference, namespace):
            self._warn_of_namespace(reference, dependent)
        return "gone"

    async def _kind_was_removed(self, reference: OwnerReference) -> bool:
        name = self._removed_kinds.get(group_kind(reference))
        return name is not None and await self.client.find(CUSTOM_RESOURCE_DEFINITIONS, "", name) is None

    def _lives_elsewhere(self, resource: Resource[Any], reference: OwnerReference, namespace: str) -> bool:
        informer = self.graph.informers.get(resource.qualified_name)
        namesakes = informer.index(_by_name)[reference["name"]] if informer else ()
        return any(uid_of(each) == reference["uid"] and namespace_of(each) != namespace for each in namesakes)

    def _warn_of_namespace(self, reference: OwnerReference, dependent: Obj) -> None:
        namespace = namespace_of(dependent)
        owner = (
            f"[{reference['apiVersion']}/{reference['kind']}, namespace: {namespace}, "
            f"name: {reference['name']}, uid: {reference['uid']}]"
        )
        message = f'ownerRef {owner} does not exist in namespace "{namespace}"'
        self.events.warning(dependent, "OwnerRefInvalidNamespace", message)

    async def _delete(self, resource: Resource[Any], judged: Obj, propagation: str) -> None:
        try:
            await self._delete_judged_version(resource, judged, propagation)
        except Conflict:
            current = await self.client.get(resource, *key_of(judged))
            if uid_of(current) != uid_of(judged) or owners_of(current) != owners_of(judged):
                raise
            # Only something else changed, and frequent writes must not keep the object alive.
            await delete_same(self.client, resource, judged, propagation=propagation)

    async def _delete_judged_version(self, resource: Resource[Any], judged: Obj, propagation: str) -> None:
        """A newer version may have been given an owner."""
        await delete_seen(self.client, resource, judged, propagation=propagation)


def _reachable(start: Obj, step: Callable[[Obj], Iterable[Obj]]) -> Iterator[str]:
    """The UIDs of the objects that one or more steps lead to."""
    seen, pending = set(), [start]
    while pending:
        for obj in step(pending.pop()):
            if (uid := uid_of(obj)) not in seen:
                seen.add(uid)
                pending.append(obj)
                yield uid


def _by_name(obj: Obj) -> tuple[str]:
    return (name_of(obj),)


def _kind_defined_by(definition: CustomResourceDefinition) -> GroupKind:
    return definition["spec"]["group"], definition["spec"]["names"]["kind"]
