"""Creates the PVCs of a pod's generic ephemeral volumes. They are the pod's, and are collected with it."""

from __future__ import annotations

from kubette.api.errors import AlreadyExists, ApiError
from kubette.api.objects import Key, Obj, controller_of, controller_reference, is_terminating, key_of, key_text, uid_of
from kubette.api.references import pvc_name
from kubette.api.resources import PERSISTENT_VOLUME_CLAIMS as PVCS
from kubette.api.resources import PODS
from kubette.api.types import PersistentVolumeClaim, Pod, Volume
from kubette.client.workqueue import Retry
from kubette.controllers.base import Context, Controller
from kubette.controllers.indexes import by_pvc


def _ephemeral_volumes(pod: Pod) -> list[Volume]:
    return [volume for volume in pod["spec"].get("volumes", ()) if "ephemeral" in volume]


def pvc_for(pod: Pod, volume: Volume) -> Obj:
    template = volume["ephemeral"]["volumeClaimTemplate"]
    copied = {key: value for key, value in template.get("metadata", {}).items() if key in ("labels", "annotations")}
    metadata = {
        "namespace": key_of(pod)[0],
        "name": pvc_name(pod, volume),
        "ownerReferences": [controller_reference(pod)],
    }
    return {"apiVersion": "v1", "kind": PVCS.kind, "metadata": metadata | copied, "spec": template["spec"]}


class EphemeralVolumeController(Controller):
    component = "ephemeral_volume"

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self.pods = self.watch(PODS, self._pod_changed)
        self.pvcs = self.watch(PVCS, self._pvc_changed)

    def _pod_changed(self, old: Pod | None, new: Pod | None) -> None:
        if new and old is None and _ephemeral_volumes(new):
            self.queue.add(key_of(new))

    def _pvc_changed(self, old: PersistentVolumeClaim | None, new: PersistentVolumeClaim | None) -> None:
        if old and new is None:
            for pod in self.pods.index(by_pvc)[key_of(old)]:
                self.queue.add(key_of(pod))

    async def reconcile(self, key: Key) -> None:
        if (pod := self.pods.get(*key)) is None or is_terminating(pod):
            return
        for volume in _ephemeral_volumes(pod):
            try:
                await self._ensure(pod, pvc_for(pod, volume))
            except (ApiError, Retry) as error:
                if not isinstance(error, AlreadyExists):
                    self.events.warning(pod, "FailedBinding", f"ephemeral volume {volume['name']}: {error}")
                raise

    async def _ensure(self, pod: Pod, desired: Obj) -> None:
        if (pvc := self.pvcs.get(*key_of(desired))) is None:
            await self.client.create(PVCS, desired)
        elif (controller_of(pvc) or {}).get("uid") != uid_of(pod):
            raise Retry(
                f"PVC {key_text(key_of(pvc))} was not created for pod {key_text(key_of(pod))} (pod is not owner)"
            )
