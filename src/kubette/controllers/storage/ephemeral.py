"""Creates the claims of a pod's generic ephemeral volumes. They are the pod's, and are collected with it."""

from __future__ import annotations

from kubette.api.errors import AlreadyExists, ApiError
from kubette.api.objects import (
    EMPTY,
    Key,
    Obj,
    controller_of,
    controller_reference,
    is_terminating,
    key_of,
    key_text,
    uid_of,
)
from kubette.api.resources import PERSISTENT_VOLUME_CLAIMS as CLAIMS
from kubette.api.resources import PODS
from kubette.client.workqueue import Retry
from kubette.controllers.base import Context, Controller
from kubette.controllers.indexes import by_claim, claim_name


def _ephemeral_volumes(pod: Obj) -> list[Obj]:
    return [volume for volume in pod["spec"].get("volumes", ()) if "ephemeral" in volume]


def claim_for(pod: Obj, volume: Obj) -> Obj:
    template = volume["ephemeral"]["volumeClaimTemplate"]
    copied = {key: value for key, value in template.get("metadata", EMPTY).items() if key in ("labels", "annotations")}
    metadata = {
        "namespace": key_of(pod)[0],
        "name": claim_name(pod, volume),
        "ownerReferences": [controller_reference(pod)],
    }
    return {"apiVersion": "v1", "kind": CLAIMS.kind, "metadata": metadata | copied, "spec": template["spec"]}


class EphemeralVolumes(Controller):
    component = "ephemeral_volume"

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self.pods = self.watch(PODS, self._pod_changed)
        self.claims = self.watch(CLAIMS, self._claim_changed)

    def _pod_changed(self, old: Obj | None, new: Obj | None) -> None:
        if new and old is None and _ephemeral_volumes(new):
            self.queue.add(key_of(new))

    def _claim_changed(self, old: Obj | None, new: Obj | None) -> None:
        if old and new is None:
            for pod in self.pods.index(by_claim)[key_of(old)]:
                self.queue.add(key_of(pod))

    async def reconcile(self, key: Key) -> None:
        if (pod := self.pods.get(*key)) is None or is_terminating(pod):
            return
        for volume in _ephemeral_volumes(pod):
            try:
                await self._ensure(pod, claim_for(pod, volume))
            except (ApiError, Retry) as error:
                if not isinstance(error, AlreadyExists):
                    self.events.warning(pod, "FailedBinding", f"ephemeral volume {volume['name']}: {error}")
                raise

    async def _ensure(self, pod: Obj, wished: Obj) -> None:
        if (claim := self.claims.get(*key_of(wished))) is None:
            await self.client.create(CLAIMS, wished)
        elif (controller_of(claim) or EMPTY).get("uid") != uid_of(pod):
            raise Retry(
                f"PVC {key_text(key_of(claim))} was not created for pod {key_text(key_of(pod))} (pod is not owner)"
            )
