"""The PersistentVolume controller: binds PVCs to PVs, and releases a PV when its PVC is gone.

A binding is four writes: the PV's claimRef and phase, then the PVC's volumeName and phase. The first one decides, and
any later reconcile finishes the rest, so a stop between them loses nothing.
"""

from __future__ import annotations

from typing import Any

from kubette.api import volumes
from kubette.api.objects import Key, annotations_of, dig, key_of, name_of, uid_of
from kubette.api.pods import is_finished, node_name_of
from kubette.api.resources import PERSISTENT_VOLUME_CLAIMS as PVCS
from kubette.api.resources import PERSISTENT_VOLUMES as PVS
from kubette.api.resources import PODS, STORAGE_CLASSES
from kubette.api.types import PersistentVolume, PersistentVolumeClaim, StorageClass
from kubette.api.volumes import (
    BETA_CLASS_ANNOTATION,
    by_claim_ref,
    by_volume_name,
    default_storage_class,
    is_reserved_for,
    storage_class_of,
)
from kubette.client.events import reference_to
from kubette.client.workqueue import Retry
from kubette.controllers.base import Context, Controller
from kubette.controllers.edits import patch_seen
from kubette.controllers.indexes import by_pvc
from kubette.controllers.storage import matching
from kubette.controllers.storage.matching import phase_of


def _free_by_class(volume: PersistentVolume) -> tuple[str, ...]:
    free = "claimRef" not in volume["spec"] and phase_of(volume) == "Available"
    return (storage_class_of(volume),) if free else ()


def _unbound_by_class(pvc: PersistentVolumeClaim) -> tuple[str, ...]:
    return () if pvc["spec"].get("volumeName") else (storage_class_of(pvc),)


class PersistentVolumeController(Controller):
    """A key with a namespace is a PVC, and one without is a PV."""

    component = "persistentvolume-controller"

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._taking: set[str] = set()  # volumes that we are binding, until the cache shows it
        self.pvcs, self.volumes = self.watch(PVCS), self.watch(PVS)
        self.classes, self.pods = self.watch(STORAGE_CLASSES, self._class_changed), self.watch(PODS)
        self.pvcs.subscribe(self._pvc_changed)
        self.volumes.subscribe(self._volume_changed)

    def _pvc_changed(self, old: PersistentVolumeClaim | None, new: PersistentVolumeClaim | None) -> None:
        if pvc := new or old:
            self.queue.add(key_of(pvc))
            for volume in self.volumes.index(by_claim_ref)[key_of(pvc)]:
                self.queue.add(key_of(volume))

    def _volume_changed(self, old: PersistentVolume | None, new: PersistentVolume | None) -> None:
        if volume := new or old:
            self._taking.discard(name_of(volume))
            self.queue.add(key_of(volume))
            for key in by_claim_ref(volume):
                self.queue.add(key)
            for pvc in self.pvcs.index(by_volume_name)[name_of(volume)]:
                self.queue.add(key_of(pvc))
            for name in _free_by_class(new) if new else ():
                self._enqueue_unbound(name)

    def _class_changed(self, old: StorageClass | None, new: StorageClass | None) -> None:
        if new:
            self._enqueue_unbound(name_of(new))
            self._enqueue_unbound("")

    def _enqueue_unbound(self, class_name: str) -> None:
        for pvc in self.pvcs.index(_unbound_by_class)[class_name]:
            self.queue.add(key_of(pvc))

    async def reconcile(self, key: Key) -> None:
        if not key[0]:
            if volume := self.volumes.get(*key):
                await self._sync_volume(volume)
        elif pvc := self.pvcs.get(*key):
            if volumes.BIND_COMPLETED in annotations_of(pvc):
                await self._check_bound(pvc)
            elif pvc["spec"].get("volumeName"):
                await self._bind_named(pvc)
            else:
                await self._find_volume(pvc)

    async def _find_volume(self, pvc: PersistentVolumeClaim) -> None:
        class_name = storage_class_of(pvc)
        storage_class = self.classes.get("", class_name)
        delayed = volumes.waits_for_consumer(storage_class)
        reserved = (each for each in self.volumes.index(by_claim_ref)[key_of(pvc)] if is_reserved_for(each, pvc))
        volume: PersistentVolume | None = next(
            (each for each in reserved if not matching.mismatch(each, pvc, any_class=True)), None
        )
        if volume is None and not delayed:
            free = self.volumes.index(_free_by_class)[class_name]
            volume = matching.best_volume(pvc, (each for each in free if name_of(each) not in self._taking))
            if volume is None and matching.best_volume(pvc, free):
                raise Retry("another claim is taking the only suitable volume, and may yet fail")
        classless = "storageClassName" not in pvc["spec"] and BETA_CLASS_ANNOTATION not in annotations_of(pvc)
        if volume:
            await self._bind(volume, pvc)
        elif classless and (default := default_storage_class(self.classes.list())):
            await patch_seen(self.client, PVCS, pvc, {"spec": {"storageClassName": name_of(default)}})
        elif delayed and volumes.SELECTED_NODE not in annotations_of(pvc):
            self._report_waiting(pvc)
        elif storage_class:
            await self._ask_provisioner(pvc, storage_class["provisioner"])
        elif class_name:
            self.events.warning(pvc, "ProvisioningFailed", f'storageclass.storage.k8s.io "{class_name}" not found')
        else:
            message = "no persistent volumes available for this claim and no storage class is set"
            self.events.normal(pvc, "FailedBinding", message)

    def _report_waiting(self, pvc: PersistentVolumeClaim) -> None:
        users = self.pods.index(by_pvc)[key_of(pvc)]
        if names := sorted(name_of(pod) for pod in users if not node_name_of(pod) and not is_finished(pod)):
            pods = f"pods {','.join(names)}" if len(names) > 1 else f"pod {names[0]}"
            self.events.normal(pvc, "WaitForPodScheduled", f"waiting for {pods} to be scheduled")
        else:
            self.events.normal(pvc, "WaitForFirstConsumer", "waiting for first consumer to be created before binding")

    async def _ask_provisioner(self, pvc: PersistentVolumeClaim, provisioner: str) -> None:
        if provisioner.startswith("kubernetes.io/"):
            self.events.warning(pvc, "ProvisioningFailed", f"no volume plugin matched name: {provisioner}")
        elif annotations_of(pvc).get(matching.PROVISIONER) != provisioner:
            annotations = dict.fromkeys((matching.PROVISIONER, matching.BETA_PROVISIONER), provisioner)
            await patch_seen(self.client, PVCS, pvc, {"metadata": {"annotations": annotations}})
            message = f"Waiting for a volume to be created by the external provisioner '{provisioner}', or by hand"
            self.events.normal(pvc, "ExternalProvisioning", message)

    async def _bind_named(self, pvc: PersistentVolumeClaim) -> None:
        name = pvc["spec"]["volumeName"]
        if (volume := self.volumes.get("", name)) is None:
            return
        if "claimRef" not in volume["spec"] and (why := matching.mismatch(volume, pvc)):
            self.events.warning(pvc, "VolumeMismatch", f'Cannot bind to requested volume "{name}": {why}')
        elif "claimRef" not in volume["spec"] or is_reserved_for(volume, pvc):
            await self._bind(volume, pvc)
        else:
            self.events.warning(pvc, "FailedBinding", f'volume "{name}" already bound to a different claim.')

    async def _check_bound(self, pvc: PersistentVolumeClaim) -> None:
        def holds(volume: PersistentVolume | None) -> bool:
            return volume is not None and dig(volume, "spec", "claimRef", "uid") in (None, uid_of(pvc))

        name = pvc["spec"].get("volumeName", "")
        volume = self.volumes.get("", name)
        if name and not holds(volume) and phase_of(pvc) != "Lost":
            volume = await self.client.find(PVS, "", name)
        if volume and holds(volume):
            await self._bind(volume, pvc)
        elif phase_of(pvc) != "Lost":
            lost = {"phase": "Lost", "accessModes": None, "capacity": None}
            await patch_seen(self.client, PVCS, pvc, {"status": lost}, "status")
            if volume:
                why = "Two claims are bound to the same volume, this one is bound incorrectly"
                self.events.warning(pvc, "ClaimMisbound", why)
            else:
                why = "Bound claim has lost its PersistentVolume. Data on the volume is lost!"
                self.events.warning(pvc, "ClaimLost", why)

    async def _bind(self, volume: PersistentVolume, pvc: PersistentVolumeClaim) -> None:
        if dig(volume, "spec", "claimRef", "uid") != uid_of(pvc):
            volume = await self._take(volume, pvc)
        await self._set_phase(volume, "Bound")
        marks = {volumes.BIND_COMPLETED: "yes"} | (
            {} if pvc["spec"].get("volumeName") else {volumes.BOUND_BY_CONTROLLER: "yes"}
        )
        if not marks.keys() <= annotations_of(pvc).keys():
            patch = {"metadata": {"annotations": marks}, "spec": {"volumeName": name_of(volume)}}
            pvc = await patch_seen(self.client, PVCS, pvc, patch)
        status: dict[str, object] = {"phase": "Bound", "accessModes": volume["spec"].get("accessModes")}
        if phase_of(pvc) != "Bound":  # later, the capacity is the resizer's to report
            status["capacity"] = volume["spec"].get("capacity")
            status["currentVolumeAttributesClassName"] = volume["spec"].get("volumeAttributesClassName")
        if any(dig(pvc, "status", name) != value for name, value in status.items()):
            await patch_seen(self.client, PVCS, pvc, {"status": status}, "status")

    async def _take(self, volume: PersistentVolume, pvc: PersistentVolumeClaim) -> PersistentVolume:
        name = name_of(volume)
        patch: dict[str, Any] = {"spec": {"claimRef": reference_to(pvc)}}
        if not is_reserved_for(volume, pvc):
            patch["metadata"] = {"annotations": {volumes.BOUND_BY_CONTROLLER: "yes"}}
        self._taking.add(name)
        try:
            # A volume given to a PVC that is gone would be released, and perhaps deleted.
            live = await self.client.find(PVCS, *key_of(pvc))
            if live is None or live["metadata"]["resourceVersion"] != pvc["metadata"]["resourceVersion"]:
                raise Retry("the claim has changed")
            return await patch_seen(self.client, PVS, volume, patch)
        except Exception:
            self._taking.discard(name)
            raise

    async def _set_phase(self, volume: PersistentVolume, phase: str, message: str | None = None) -> PersistentVolume:
        if phase_of(volume) == phase:
            return volume
        return await patch_seen(self.client, PVS, volume, {"status": {"phase": phase, "message": message}}, "status")

    async def _sync_volume(self, volume: PersistentVolume) -> None:
        if not (uid := dig(volume, "spec", "claimRef", "uid")):
            await self._set_phase(volume, "Available")
            return
        key = by_claim_ref(volume)[0]
        pvc = self.pvcs.get(*key)
        if all(key) and not (pvc and uid_of(pvc) == uid) and phase_of(volume) not in ("Released", "Failed"):
            pvc = await self.client.find(PVCS, *key)
        if pvc is None or uid_of(pvc) != uid:
            await self._release(volume)
        elif pvc["spec"].get("volumeName") == name_of(volume):
            await self._set_phase(volume, "Bound")
        elif pvc["spec"].get("volumeName"):
            await self._unbind(volume)

    async def _unbind(self, volume: PersistentVolume) -> None:
        """The PVC was bound to another volume."""
        annotations = annotations_of(volume)
        if matching.PROVISIONED_BY in annotations and volume["spec"].get("persistentVolumeReclaimPolicy") == "Delete":
            await self._release(volume)
            return
        reference = None if volumes.BOUND_BY_CONTROLLER in annotations else {"uid": None}
        patch = {"metadata": {"annotations": {volumes.BOUND_BY_CONTROLLER: None}}, "spec": {"claimRef": reference}}
        await patch_seen(self.client, PVS, volume, patch)

    async def _release(self, volume: PersistentVolume) -> None:
        if phase_of(volume) == "Failed":
            return
        volume = await self._set_phase(volume, "Released")
        policy = volume["spec"].get("persistentVolumeReclaimPolicy")
        if policy == "Delete" and not matching.is_deleted_externally(volume):
            name = name_of(volume)
            why = f'error getting deleter volume plugin for volume "{name}": no deletable volume plugin matched'
            await self._set_phase(volume, "Failed", why)
            self.events.warning(volume, "VolumeFailedDelete", why)
        elif policy == "Recycle":
            await self._set_phase(volume, "Failed", why := "No recycler plugin found for the volume!")
            self.events.warning(volume, "VolumeFailedRecycle", why)
