"""Finalizers that keep a PVC while a pod uses it, a PV while it is bound, and a VolumeAttributesClass in use."""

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
from kubette.api.references import pvc_name
from kubette.api.resources import PERSISTENT_VOLUME_CLAIMS as PVCS
from kubette.api.resources import PERSISTENT_VOLUMES as PVS
from kubette.api.resources import PODS, VOLUME_ATTRIBUTES_CLASSES
from kubette.api.types import PersistentVolumeClaim, Pod
from kubette.controllers.base import Context, Controller
from kubette.controllers.edits import add_finalizer, for_each, remove_finalizer
from kubette.controllers.indexes import by_pvc
from kubette.controllers.storage.matching import phase_of

PVC_FINALIZER, PV_FINALIZER = "kubernetes.io/pvc-protection", "kubernetes.io/pv-protection"
CLASS_FINALIZER = "kubernetes.io/vac-protection"


class PVProtectionController(Controller):
    component = "pv-protection-controller"

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self.volumes = self.watch(PVS, self.enqueue)

    async def reconcile(self, key: Key) -> None:
        if (volume := self.volumes.get(*key)) is None:
            return
        if not is_terminating(volume):
            await add_finalizer(self.client, PVS, volume, PV_FINALIZER)
        elif phase_of(volume) != "Bound":
            await remove_finalizer(self.client, PVS, volume, PV_FINALIZER)


class VACProtectionController(Controller):
    component = "vac-protection-controller"

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self.classes = self.watch(VOLUME_ATTRIBUTES_CLASSES, self.enqueue)
        self._users = self.watch(PVCS, self._user_changed), self.watch(PVS, self._user_changed)

    def _user_changed(self, old: Obj | None, new: Obj | None) -> None:
        for name in attributes_classes_of(old) if old else ():
            self.queue.add(("", name))

    async def reconcile(self, key: Key) -> None:
        if (attributes := self.classes.get(*key)) is None:
            return
        if not is_terminating(attributes):
            await add_finalizer(self.client, VOLUME_ATTRIBUTES_CLASSES, attributes, CLASS_FINALIZER)
        elif not any(key[1] in users.index(attributes_classes_of) for users in self._users):
            live = (*await self.client.list(PVCS), *await self.client.list(PVS))
            if not any(key[1] in attributes_classes_of(each) for each in live):
                await remove_finalizer(self.client, VOLUME_ATTRIBUTES_CLASSES, attributes, CLASS_FINALIZER)


def uses(pod: Pod, pvc: PersistentVolumeClaim) -> bool:
    if not node_name_of(pod):
        return False
    for volume in pod["spec"].get("volumes", ()):
        if pvc_name(pod, volume) == name_of(pvc):
            if "ephemeral" not in volume:
                return True
            # A pod that has shut down may be waiting for its own PVC to go.
            owner = controller_of(pvc)
            if owner and owner["uid"] == uid_of(pod) and pod["metadata"].get("deletionGracePeriodSeconds") != 0:
                return True
    return False


def _held_by_namespace(pvc: PersistentVolumeClaim) -> tuple[str, ...]:
    return (namespace_of(pvc),) if is_terminating(pvc) and PVC_FINALIZER in finalizers_of(pvc) else ()


class PVCProtectionController(Controller):
    """A key without a name stands for a namespace's terminating PVCs, which share one live list of its pods."""

    component = "pvc-protection-controller"

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self.pvcs = self.watch(PVCS, self._pvc_changed)
        self._held = self.pvcs.index(_held_by_namespace)
        self.pods = self.watch(PODS, self._pod_changed)

    def _pvc_changed(self, old: PersistentVolumeClaim | None, new: PersistentVolumeClaim | None) -> None:
        if new and is_terminating(new) == (PVC_FINALIZER in finalizers_of(new)):
            self.queue.add((namespace_of(new), "") if is_terminating(new) else key_of(new))

    def _pod_changed(self, old: Pod | None, new: Pod | None) -> None:
        if old and namespace_of(old) in self._held and (new is None or is_terminating(new)) and by_pvc(old):
            self.queue.add((namespace_of(old), ""))

    async def reconcile(self, key: Key) -> None:
        if key[1]:
            if (pvc := self.pvcs.get(*key)) and not is_terminating(pvc):
                await add_finalizer(self.client, PVCS, pvc, PVC_FINALIZER)
            return
        users = self.pods.index(by_pvc)
        if idle := [pvc for pvc in self._held[key[0]] if not _is_used(pvc, users[key_of(pvc)])]:
            live: dict[Key, list[Pod]] = {}
            for pod in await self.client.list(PODS, key[0]):
                for pvc_key in by_pvc(pod):
                    live.setdefault(pvc_key, []).append(pod)
            unused = [pvc for pvc in idle if not _is_used(pvc, live.get(key_of(pvc), ()))]
            await for_each(self.scope, unused, lambda each: remove_finalizer(self.client, PVCS, each, PVC_FINALIZER))


def _is_used(pvc: PersistentVolumeClaim, pods: Iterable[Pod]) -> bool:
    return any(uses(pod, pvc) for pod in pods)
