"""The built-in storage driver's provisioner and resizer, which create, grow and delete PVs as external ones would."""

from __future__ import annotations

from contextlib import suppress

from kubette.api import quantities, volumes
from kubette.api.errors import AlreadyExists
from kubette.api.objects import (
    Key,
    Obj,
    annotations_of,
    dig,
    finalizers_of,
    is_terminating,
    key_of,
    key_text,
    labels_of,
    name_of,
    uid_of,
    with_metadata,
    with_value,
)
from kubette.api.resources import NODES, STORAGE_CLASSES
from kubette.api.resources import PERSISTENT_VOLUME_CLAIMS as PVCS
from kubette.api.resources import PERSISTENT_VOLUMES as PVS
from kubette.api.types import PersistentVolume, PersistentVolumeClaim, StorageClass
from kubette.api.volumes import DEFAULT_CLASS_ANNOTATION, default_storage_class, storage_class_of
from kubette.client.events import reference_to
from kubette.client.workqueue import Retry
from kubette.controllers.base import Context, Controller
from kubette.controllers.edits import add_finalizer, delete_seen, patch_seen, remove_finalizer
from kubette.controllers.settings import ProviderError
from kubette.controllers.storage import matching
from kubette.controllers.storage.matching import DRIVER

FINALIZER = "external-provisioner.volume.kubernetes.io/finalizer"
DEFAULT_CLASS = {
    "apiVersion": STORAGE_CLASSES.api_version,
    "kind": "StorageClass",
    "metadata": {"name": "standard", "annotations": {DEFAULT_CLASS_ANNOTATION: "true"}},
    "provisioner": DRIVER,
    "reclaimPolicy": "Delete",
    "volumeBindingMode": "WaitForFirstConsumer",
    "allowVolumeExpansion": True,
}
_START: Key = ("", "")


def volume_for(pvc: PersistentVolumeClaim, storage_class: StorageClass) -> Obj:
    name, wanted, policy = f"pvc-{uid_of(pvc)}", pvc["spec"], storage_class.get("reclaimPolicy", "Delete")
    spec = {
        **{key: wanted[key] for key in ("accessModes", "volumeMode", "volumeAttributesClassName") if wanted.get(key)},
        "capacity": {"storage": volumes.request_of(pvc)},
        "claimRef": reference_to(pvc),
        "csi": {"driver": DRIVER, "volumeHandle": name},
        "mountOptions": storage_class.get("mountOptions", []),
        "persistentVolumeReclaimPolicy": policy,
        "storageClassName": name_of(storage_class),
    }
    metadata = {"name": name, "annotations": {matching.PROVISIONED_BY: DRIVER}, "finalizers": [FINALIZER]}
    return {"apiVersion": "v1", "kind": PVS.kind, "metadata": metadata, "spec": spec}


def _is_ours(volume: PersistentVolume) -> bool:
    annotations = annotations_of(volume)
    return DRIVER in (matching.driver_of(volume), annotations.get(matching.MIGRATED_TO))


class Provisioner(Controller):
    """A key with a namespace is a PVC, and one without is a PV."""

    component = DRIVER

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self.pvcs = self.watch(PVCS, self.enqueue)
        self.volumes = self.watch(PVS, self.enqueue)
        self.classes = self.watch(STORAGE_CLASSES)
        if not self.settings.provisions_for:  # or the cluster has its own classes
            self.queue.add(_START)

    async def reconcile(self, key: Key) -> None:
        if key == _START:
            if default_storage_class(self.classes.list()) is None:
                with suppress(AlreadyExists):
                    await self.client.create(STORAGE_CLASSES, DEFAULT_CLASS)
        elif not key[0]:
            if (volume := self.volumes.get(*key)) and _is_ours(volume):
                await self._reclaim(volume)
        elif (pvc := self.pvcs.get(*key)) and not pvc["spec"].get("volumeName"):
            driver = annotations_of(pvc).get(matching.PROVISIONER, "")
            if driver == DRIVER or driver in self.settings.provisions_for:
                await self._provision(pvc, driver)

    async def _provision(self, pvc: PersistentVolumeClaim, driver: str) -> None:
        if (storage_class := self.classes.get("", storage_class_of(pvc))) is None:
            raise Retry("the claim's class is not there")
        volume = volume_for(pvc, storage_class)
        waiting = volumes.waits_for_consumer(storage_class) and volumes.SELECTED_NODE not in annotations_of(pvc)
        if waiting or self.volumes.get(*key_of(volume)):
            return
        if driver != DRIVER:
            volume = await self._as_made_by(driver, volume, annotations_of(pvc).get(volumes.SELECTED_NODE))
        elif refused := [name for name in ("selector", "dataSource", "dataSourceRef") if name in pvc["spec"]]:
            self.events.warning(pvc, "ProvisioningFailed", f"{DRIVER} does not support spec.{refused[0]}")
            return
        message = f'External provisioner is provisioning volume for claim "{key_text(key_of(pvc))}"'
        self.events.normal(pvc, "Provisioning", message)
        try:
            if self.settings.volumes:
                await self.settings.volumes.create(name_of(volume))
        except ProviderError as error:
            self.events.warning(pvc, "ProvisioningFailed", f"failed to provision volume: {error}")
            raise Retry(str(error)) from error
        with suppress(AlreadyExists):
            await self.client.create(PVS, volume)
            self.events.normal(pvc, "ProvisioningSucceeded", f"Successfully provisioned volume {name_of(volume)}")

    async def _as_made_by(self, driver: str, volume: Obj, node_name: str | None) -> Obj:
        volume = with_metadata(volume, annotations={matching.PROVISIONED_BY: driver}, finalizers=None)
        node = await self.client.find(NODES, "", node_name) if node_name else None
        if node and (label := self.settings.provisions_for[driver]) in labels_of(node):
            term = {"matchExpressions": [{"key": label, "operator": "In", "values": [labels_of(node)[label]]}]}
            volume = with_value(volume, ("spec", "nodeAffinity", "required", "nodeSelectorTerms"), [term])
        return with_value(volume, ("spec", "csi", "driver"), driver)

    async def _reclaim(self, volume: PersistentVolume) -> None:
        phase = matching.phase_of(volume)
        to_delete = phase == "Released" and volume["spec"].get("persistentVolumeReclaimPolicy") == "Delete"
        if is_terminating(volume):
            if phase != "Bound" and FINALIZER in finalizers_of(volume):
                if to_delete:
                    await self._delete_storage(volume)
                await remove_finalizer(self.client, PVS, volume, FINALIZER)
        elif to_delete:
            # The storage goes only once this has shown that the reclaim policy is still Delete.
            await delete_seen(self.client, PVS, await add_finalizer(self.client, PVS, volume, FINALIZER))

    async def _delete_storage(self, volume: PersistentVolume) -> None:
        try:
            if self.settings.volumes:
                await self.settings.volumes.delete(matching.handle_of(volume))
        except ProviderError as error:
            self.events.warning(volume, "VolumeFailedDelete", str(error))
            raise Retry(str(error)) from error


def _wants_more(pvc: PersistentVolumeClaim) -> bool:
    held = dig(pvc, "status", "capacity", "storage") or "0"
    return matching.phase_of(pvc) == "Bound" and quantities.value(volumes.request_of(pvc)) > quantities.value(held)


class ExpandController(Controller):
    """Grows a PV when its PVC asks for more. Other drivers have their own resizers."""

    component = "volume_expand"

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self.pvcs = self.watch(PVCS, self.enqueue)

    async def reconcile(self, key: Key) -> None:
        pvc = self.pvcs.get(*key)
        if pvc is None or is_terminating(pvc) or not _wants_more(pvc):
            return
        volume = await self.client.find(PVS, "", name := pvc["spec"].get("volumeName", "?"))
        if volume is None or not volumes.is_reserved_for(volume, pvc):
            return
        if matching.driver_of(volume) != matching.DRIVER:
            self.events.normal(pvc, "ExternalExpanding", "waiting for an external controller to expand this PVC")
            return
        size = {"storage": volumes.request_of(pvc)}
        if volumes.capacity_of(volume) < quantities.value(size["storage"]):
            self.events.normal(pvc, "Resizing", f"External resizer is resizing volume {name}")
            volume = await patch_seen(self.client, PVS, volume, {"spec": {"capacity": size}})
        status = {"capacity": volume["spec"]["capacity"], "allocatedResources": size}
        await patch_seen(self.client, PVCS, pvc, {"status": status}, "status")
        self.events.normal(pvc, "VolumeResizeSuccessful", "Resize volume succeeded")
