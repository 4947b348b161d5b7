"""Binds claims to volumes, and releases a volume when its claim is gone.

A binding is four writes: the volume's claimRef and phase, then the claim's volumeName and phase.
The first one decides, and any later reconcile finishes the rest.
"""

from __future__ import annotations

from typing import Any

from kubette.api.objects import Key, Obj, annotations_of, dig, key_of, name_of, uid_of
from kubette.api.pods import is_finished, node_name_of
from kubette.api.resources import PERSISTENT_VOLUME_CLAIMS as CLAIMS
from kubette.api.resources import PERSISTENT_VOLUMES as VOLUMES
from kubette.api.resources import PODS, STORAGE_CLASSES
from kubette.api.volumes import BETA_CLASS_ANNOTATION, default_storage_class, storage_class_of
from kubette.client.events import reference_to
from kubette.client.workqueue import Retry
from kubette.controllers.base import Context, Controller
from kubette.controllers.edits import patch_seen
from kubette.controllers.indexes import by_claim
from kubette.controllers.storage import matching
from kubette.controllers.storage.matching import (
    BIND_COMPLETED,
    BOUND_BY_CONTROLLER,
    by_claim_key,
    by_volume_name,
    is_reserved_for,
    phase_of,
)


def _free_by_class(volume: Obj) -> tuple[str, ...]:
    free = "claimRef" not in volume["spec"] and phase_of(volume) == "Available"
    return (storage_class_of(volume),) if free else ()


def _unbound_by_class(claim: Obj) -> tuple[str, ...]:
    return () if claim["spec"].get("volumeName") else (storage_class_of(claim),)


class Binder(Controller):
    """A key with a namespace is a claim, and one without is a volume."""

    component = "persistentvolume-controller"

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._taking: set[str] = set()  # volumes that we are binding, until the cache shows it
        self.claims, self.volumes = self.watch(CLAIMS), self.watch(VOLUMES)
        self.classes, self.pods = self.watch(STORAGE_CLASSES, self._class_changed), self.watch(PODS)
        self.claims.subscribe(self._claim_changed)
        self.volumes.subscribe(self._volume_changed)

    def _claim_changed(self, old: Obj | None, new: Obj | None) -> None:
        if claim := new or old:
            self.queue.add(key_of(claim))
            for volume in self.volumes.index(by_claim_key)[key_of(claim)]:
                self.queue.add(key_of(volume))

    def _volume_changed(self, old: Obj | None, new: Obj | None) -> None:
        if volume := new or old:
            self._taking.discard(name_of(volume))
            self.queue.add(key_of(volume))
            for key in by_claim_key(volume):
                self.queue.add(key)
            for claim in self.claims.index(by_volume_name)[name_of(volume)]:
                self.queue.add(key_of(claim))
            for name in _free_by_class(new) if new else ():
                self._enqueue_unbound(name)

    def _class_changed(self, old: Obj | None, new: Obj | None) -> None:
        if new:
            self._enqueue_unbound(name_of(new))
            self._enqueue_unbound("")

    def _enqueue_unbound(self, class_name: str) -> None:
        for claim in self.claims.index(_unbound_by_class)[class_name]:
            self.queue.add(key_of(claim))

    async def reconcile(self, key: Key) -> None:
        if not key[0]:
            if volume := self.volumes.get(*key):
                await self._sync_volume(volume)
        elif claim := self.claims.get(*key):
            if BIND_COMPLETED in annotations_of(claim):
                await self._check_bound(claim)
            elif claim["spec"].get("volumeName"):
                await self._bind_named(claim)
            else:
                await self._find_volume(claim)

    async def _find_volume(self, claim: Obj) -> None:
        class_name = storage_class_of(claim)
        storage_class = self.classes.get("", class_name)
        delayed = matching.waits_for_consumer(storage_class)
        reserved = (each for each in self.volumes.index(by_claim_key)[key_of(claim)] if is_reserved_for(each, claim))
        volume: Obj | None = next(
            (each for each in reserved if not matching.mismatch(each, claim, any_class=True)), None
        )
        if volume is None and not delayed:
            free = self.volumes.index(_free_by_class)[class_name]
            volume = matching.best_volume(claim, (each for each in free if name_of(each) not in self._taking))
            if volume is None and matching.best_volume(claim, free):
                raise Retry("another claim is taking the only suitable volume, and may yet fail")
        classless = "storageClassName" not in claim["spec"] and BETA_CLASS_ANNOTATION not in annotations_of(claim)
        if volume:
            await self._bind(volume, claim)
        elif classless and (default := default_storage_class(self.classes.list())):
            await patch_seen(self.client, CLAIMS, claim, {"spec": {"storageClassName": name_of(default)}})
        elif delayed and matching.SELECTED_NODE not in annotations_of(claim):
            self._report_waiting(claim)
        elif storage_class:
            await self._ask_provisioner(claim, storage_class["provisioner"])
        elif class_name:
            self.events.warning(claim, "ProvisioningFailed", f'storageclass.storage.k8s.io "{class_name}" not found')
        else:
            message = "no persistent volumes available for this claim and no storage class is set"
            self.events.normal(claim, "FailedBinding", message)

    def _report_waiting(self, claim: Obj) -> None:
        users = self.pods.index(by_claim)[key_of(claim)]
        if names := sorted(name_of(pod) for pod in users if not node_name_of(pod) and not is_finished(pod)):
            pods = f"pod{'s' * (len(names) > 1)} {','.join(names)}"
            self.events.normal(claim, "WaitForPodScheduled", f"waiting for {pods} to be scheduled")
        else:
            self.events.normal(claim, "WaitForFirstConsumer", "waiting for first consumer to be created before binding")

    async def _ask_provisioner(self, claim: Obj, provisioner: str) -> None:
        if provisioner.startswith("kubernetes.io/"):
            self.events.warning(claim, "ProvisioningFailed", f"no volume plugin matched name: {provisioner}")
        elif annotations_of(claim).get(matching.PROVISIONER) != provisioner:
            annotations = dict.fromkeys((matching.PROVISIONER, matching.BETA_PROVISIONER), provisioner)
            await patch_seen(self.client, CLAIMS, claim, {"metadata": {"annotations": annotations}})
            message = f"Waiting for a volume to be created by the external provisioner '{provisioner}', or by hand"
            self.events.normal(claim, "ExternalProvisioning", message)

    async def _bind_named(self, claim: Obj) -> None:
        name = claim["spec"]["volumeName"]
        if (volume := self.volumes.get("", name)) is None:
            return
        if "claimRef" not in volume["spec"] and (why := matching.mismatch(volume, claim)):
            self.events.warning(claim, "VolumeMismatch", f'Cannot bind to requested volume "{name}": {why}')
        elif "claimRef" not in volume["spec"] or is_reserved_for(volume, claim):
            await self._bind(volume, claim)
        else:
            self.events.warning(claim, "FailedBinding", f'volume "{name}" already bound to a different claim.')

    async def _check_bound(self, claim: Obj) -> None:
        def holds(volume: Obj | None) -> bool:
            return volume is not None and dig(volume, "spec", "claimRef", "uid") in (None, uid_of(claim))

        name = claim["spec"].get("volumeName", "")
        volume = self.volumes.get("", name)
        if name and not holds(volume) and phase_of(claim) != "Lost":
            volume = await self.client.find(VOLUMES, "", name)
        if volume and holds(volume):
            await self._bind(volume, claim)
        elif phase_of(claim) != "Lost":
            lost = {"phase": "Lost", "accessModes": None, "capacity": None}
            await patch_seen(self.client, CLAIMS, claim, {"status": lost}, "status")
            if volume:
                why = "Two claims are bound to the same volume, this one is bound incorrectly"
                self.events.warning(claim, "ClaimMisbound", why)
            else:
                why = "Bound claim has lost its PersistentVolume. Data on the volume is lost!"
                self.events.warning(claim, "ClaimLost", why)

    async def _bind(self, volume: Obj, claim: Obj) -> None:
        if dig(volume, "spec", "claimRef", "uid") != uid_of(claim):
            volume = await self._take(volume, claim)
        await self._set_phase(volume, "Bound")
        marks = {BIND_COMPLETED: "yes"} | ({} if claim["spec"].get("volumeName") else {BOUND_BY_CONTROLLER: "yes"})
        if not marks.keys() <= annotations_of(claim).keys():
            patch = {"metadata": {"annotations": marks}, "spec": {"volumeName": name_of(volume)}}
            claim = await patch_seen(self.client, CLAIMS, claim, patch)
        status = {"phase": "Bound", "accessModes": volume["spec"].get("accessModes")}
        if phase_of(claim) != "Bound":  # later, the capacity is the resizer's to report
            status["capacity"] = volume["spec"].get("capacity")
            status["currentVolumeAttributesClassName"] = volume["spec"].get("volumeAttributesClassName")
        if any(dig(claim, "status", name) != value for name, value in status.items()):
            await patch_seen(self.client, CLAIMS, claim, {"status": status}, "status")

    async def _take(self, volume: Obj, claim: Obj) -> Obj:
        name = name_of(volume)
        patch: dict[str, Any] = {"spec": {"claimRef": reference_to(claim)}}
        if not is_reserved_for(volume, claim):
            patch["metadata"] = {"annotations": {BOUND_BY_CONTROLLER: "yes"}}
        self._taking.add(name)
        try:
            # A volume given to a claim that is gone would be released, and perhaps deleted.
            live = await self.client.find(CLAIMS, *key_of(claim))
            if live is None or live["metadata"]["resourceVersion"] != claim["metadata"]["resourceVersion"]:
                raise Retry("the claim has changed")
            return await patch_seen(self.client, VOLUMES, volume, patch)
        except Exception:
            self._taking.discard(name)
            raise

    async def _set_phase(self, volume: Obj, phase: str, message: str | None = None) -> Obj:
        if phase_of(volume) == phase:
            return volume
        return await patch_seen(
            self.client, VOLUMES, volume, {"status": {"phase": phase, "message": message}}, "status"
        )

    async def _sync_volume(self, volume: Obj) -> None:
        if not (uid := dig(volume, "spec", "claimRef", "uid")):
            await self._set_phase(volume, "Available")
            return
        key = by_claim_key(volume)[0]
        claim = self.claims.get(*key)
        if all(key) and not (claim and uid_of(claim) == uid) and phase_of(volume) not in ("Released", "Failed"):
            claim = await self.client.find(CLAIMS, *key)
        if claim is None or uid_of(claim) != uid:
            await self._release(volume)
        elif claim["spec"].get("volumeName") == name_of(volume):
            await self._set_phase(volume, "Bound")
        elif claim["spec"].get("volumeName"):
            await self._take_back(volume)

    async def _take_back(self, volume: Obj) -> None:
        """The claim was bound to another volume."""
        annotations = annotations_of(volume)
        if matching.PROVISIONED_BY in annotations and volume["spec"].get("persistentVolumeReclaimPolicy") == "Delete":
            await self._release(volume)
            return
        reference = None if BOUND_BY_CONTROLLER in annotations else {"uid": None}
        patch = {"metadata": {"annotations": {BOUND_BY_CONTROLLER: None}}, "spec": {"claimRef": reference}}
        await patch_seen(self.client, VOLUMES, volume, patch)

    async def _release(self, volume: Obj) -> None:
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
