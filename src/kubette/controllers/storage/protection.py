"""Finalizers that keep a claim while a pod uses it, a volume while it is bound, and a class while it is named."""

from __future__ import annotations

from collections.abc import Iterable

from kubette.api.objects import (
    Key,
    Obj,
    controller_of,
    finalizers_of,
    is_terminating,
    key_of,
    name_of,
    namespace_of,
    uid_of,
)
from kubette.api.pods import node_name_of
from kubette.api.quota import attributes_classes_of
from kubette.api.resources import PERSISTENT_VOLUME_CLAIMS as CLAIMS
from kubette.api.resources import PERSISTENT_VOLUMES as VOLUMES
from kubette.api.resources import PODS, VOLUME_ATTRIBUTES_CLASSES
from kubette.controllers.base import Context, Controller
from kubette.controllers.edits import add_finalizer, for_each, remove_finalizer
from kubette.controllers.indexes import by_claim, claim_name
from kubette.controllers.storage.matching import phase_of

CLAIM_FINALIZER, VOLUME_FINALIZER = "kubernetes.io/pvc-protection", "kubernetes.io/pv-protection"
CLASS_FINALIZER = "kubernetes.io/vac-protection"


class VolumeProtection(Controller):
    component = "pv-protection-controller"

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self.volumes = self.watch(VOLUMES, self.enqueue)

    async def reconcile(self, key: Key) -> None:
        if (volume := self.volumes.get(*key)) is None:
            return
        if not is_terminating(volume):
            await add_finalizer(self.client, VOLUMES, volume, VOLUME_FINALIZER)
        elif phase_of(volume) != "Bound":
            await remove_finalizer(self.client, VOLUMES, volume, VOLUME_FINALIZER)


class AttributesClassProtection(Controller):
    component = "vac-protection-controller"

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self.classes = self.watch(VOLUME_ATTRIBUTES_CLASSES, self.enqueue)
        self._users = self.watch(CLAIMS, self._user_changed), self.watch(VOLUMES, self._user_changed)

    def _user_changed(self, old: Obj | None, new: Obj | None) -> None:
        for name in attributes_classes_of(old) if old else ():
            self.queue.add(("", name))

    async def reconcile(self, key: Key) -> None:
        if (attributes := self.classes.get(*key)) is None:
            return
        if not is_terminating(attributes):
            await add_finalizer(self.client, VOLUME_ATTRIBUTES_CLASSES, attributes, CLASS_FINALIZER)
        elif not any(key[1] in users.index(attributes_classes_of) for users in self._users):
            live = (*await self.client.list(CLAIMS), *await self.client.list(VOLUMES))
            if not any(key[1] in attributes_classes_of(each) for each in live):
                await remove_finalizer(self.client, VOLUME_ATTRIBUTES_CLASSES, attributes, CLASS_FINALIZER)


def uses(pod: Obj, claim: Obj) -> bool:
    if not node_name_of(pod):
        return False
    for volume in pod["spec"].get("volumes", ()):
        if claim_name(pod, volume) == name_of(claim):
            if "ephemeral" not in volume:
                return True
            # A pod that has shut down may be waiting for its own claim to go.
            owner = controller_of(claim)
            if owner and owner["uid"] == uid_of(pod) and pod["metadata"].get("deletionGracePeriodSeconds") != 0:
                return True
    return False


def _held_by_namespace(claim: Obj) -> tuple[str, ...]:
    return (namespace_of(claim),) if is_terminating(claim) and CLAIM_FINALIZER in finalizers_of(claim) else ()


class ClaimProtection(Controller):
    """A key without a name stands for a namespace's terminating claims, which share one live list of its pods."""

    component = "pvc-protection-controller"

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self.claims = self.watch(CLAIMS, self._claim_changed)
        self._held = self.claims.index(_held_by_namespace)
        self.pods = self.watch(PODS, self._pod_changed)

    def _claim_changed(self, old: Obj | None, new: Obj | None) -> None:
        if new and is_terminating(new) == (CLAIM_FINALIZER in finalizers_of(new)):
            self.queue.add((namespace_of(new), "") if is_terminating(new) else key_of(new))

    def _pod_changed(self, old: Obj | None, new: Obj | None) -> None:
        if old and namespace_of(old) in self._held and (new is None or is_terminating(new)) and by_claim(old):
            self.queue.add((namespace_of(old), ""))

    async def reconcile(self, key: Key) -> None:
        if key[1]:
            if (claim := self.claims.get(*key)) and not is_terminating(claim):
                await add_finalizer(self.client, CLAIMS, claim, CLAIM_FINALIZER)
            return
        users = self.pods.index(by_claim)
        if idle := [claim for claim in self._held[key[0]] if not _is_used(claim, users[key_of(claim)])]:
            live: dict[Key, list[Obj]] = {}
            for pod in await self.client.list(PODS, key[0]):
                for claim_key in by_claim(pod):
                    live.setdefault(claim_key, []).append(pod)
            unused = [claim for claim in idle if not _is_used(claim, live.get(key_of(claim), ()))]
            await for_each(
                self.scope, unused, lambda each: remove_finalizer(self.client, CLAIMS, each, CLAIM_FINALIZER)
            )


def _is_used(claim: Obj, pods: Iterable[Obj]) -> bool:
    return any(uses(pod, claim) for pod in pods)
