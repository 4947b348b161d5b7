"""The built-in storage driver's provisioner, which creates and deletes volumes as an external one would."""

from __future__ import annotations

from contextlib import suppress

from kubette.api.errors import AlreadyExists
from kubette.api.objects import (
    Key,
    Obj,
    annotations_of,
    finalizers_of,
    is_terminating,
    key_of,
    key_text,
    name_of,
    uid_of,
)
from kubette.api.resources import PERSISTENT_VOLUME_CLAIMS as CLAIMS
from kubette.api.resources import PERSISTENT_VOLUMES as VOLUMES
from kubette.api.resources import STORAGE_CLASSES
from kubette.api.types import PersistentVolume
from kubette.api.volumes import DEFAULT_CLASS_ANNOTATION, default_storage_class, storage_class_of
from kubette.client.events import reference_to
from kubette.client.workqueue import Retry
from kubette.controllers.base import Context, Controller
from kubette.controllers.edits import add_finalizer, delete_seen, remove_finalizer
from kubette.controllers.providers import ProviderError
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


def volume_for(claim: Obj, storage_class: Obj) -> Obj:
    name, wanted, policy = f"pvc-{uid_of(claim)}", claim["spec"], storage_class.get("reclaimPolicy", "Delete")
    spec = {
        **{key: wanted[key] for key in ("accessModes", "volumeMode", "volumeAttributesClassName") if wanted.get(key)},
        "capacity": {"storage": matching.request_of(claim)},
        "claimRef": reference_to(claim),
        "csi": {"driver": DRIVER, "volumeHandle": name},
        "mountOptions": storage_class.get("mountOptions", []),
        "persistentVolumeReclaimPolicy": policy,
        "storageClassName": name_of(storage_class),
    }
    metadata = {"name": name, "annotations": {matching.PROVISIONED_BY: DRIVER}, "finalizers": [FINALIZER]}
    return {"apiVersion": "v1", "kind": VOLUMES.kind, "metadata": metadata, "spec": spec}


def _is_ours(volume: Obj) -> bool:
    annotations = annotations_of(volume)
    return DRIVER in (matching.driver_of(volume), annotations.get(matching.MIGRATED_TO))


def _awaits_volume(claim: Obj) -> bool:
    return not claim["spec"].get("volumeName") and annotations_of(claim).get(matching.PROVISIONER) == DRIVER


class Provisioner(Controller):
    """A key with a namespace is a claim, and one without is a volume."""

    component = DRIVER

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self.claims = self.watch(CLAIMS, self.enqueue)
        self.volumes = self.watch(VOLUMES, self.enqueue)
        self.classes = self.watch(STORAGE_CLASSES)
        self.queue.add(_START)

    async def reconcile(self, key: Key) -> None:
        if key == _START:
            if default_storage_class(self.classes.list()) is None:
                with suppress(AlreadyExists):
                    await self.client.create(STORAGE_CLASSES, DEFAULT_CLASS)
        elif not key[0]:
            if (volume := self.volumes.get(*key)) and _is_ours(volume):
                await self._reclaim(volume)
        elif (claim := self.claims.get(*key)) and _awaits_volume(claim):
            await self._provision(claim)

    async def _provision(self, claim: Obj) -> None:
        if (storage_class := self.classes.get("", storage_class_of(claim))) is None:
            raise Retry("the claim's class is not there")
        volume = volume_for(claim, storage_class)
        waiting = matching.waits_for_consumer(storage_class) and matching.SELECTED_NODE not in annotations_of(claim)
        if waiting or self.volumes.get(*key_of(volume)):
            return
        if refused := [name for name in ("selector", "dataSource", "dataSourceRef") if name in claim["spec"]]:
            self.events.warning(claim, "ProvisioningFailed", f"{DRIVER} does not support spec.{refused[0]}")
            return
        message = f'External provisioner is provisioning volume for claim "{key_text(key_of(claim))}"'
        self.events.normal(claim, "Provisioning", message)
        try:
            if self.settings.volumes:
                await self.settings.volumes.create(name_of(volume))
        except ProviderError as error:
            self.events.warning(claim, "ProvisioningFailed", f"failed to provision volume: {error}")
            raise Retry(str(error)) from error
        with suppress(AlreadyExists):
            await self.client.create(VOLUMES, volume)
            self.events.normal(claim, "ProvisioningSucceeded", f"Successfully provisioned volume {name_of(volume)}")

    async def _reclaim(self, volume: PersistentVolume) -> None:
        phase = matching.phase_of(volume)
        doomed = phase == "Released" and volume["spec"].get("persistentVolumeReclaimPolicy") == "Delete"
        if is_terminating(volume):
            if phase != "Bound" and FINALIZER in finalizers_of(volume):
                if doomed:
                    await self._delete_storage(volume)
                await remove_finalizer(self.client, VOLUMES, volume, FINALIZER)
        elif doomed:
            # The storage goes only once this has shown that nobody rescued the volume.
            await delete_seen(self.client, VOLUMES, await add_finalizer(self.client, VOLUMES, volume, FINALIZER))

    async def _delete_storage(self, volume: Obj) -> None:
        try:
            if self.settings.volumes:
                await self.settings.volumes.delete(matching.handle_of(volume))
        except ProviderError as error:
            self.events.warning(volume, "VolumeFailedDelete", str(error))
            raise Retry(str(error)) from error
