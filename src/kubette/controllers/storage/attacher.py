"""The built-in storage driver's attacher: acts on its VolumeAttachments, and checks them against the backend."""

from __future__ import annotations

from contextlib import suppress

from kubette.api.errors import Conflict, NotFound
from kubette.api.objects import Obj, dig, finalizers_of, is_terminating, name_of
from kubette.api.resources import PERSISTENT_VOLUMES, VOLUME_ATTACHMENTS
from kubette.api.types import VolumeAttachment
from kubette.api.volumes import volume_name
from kubette.client.workqueue import Retry, WorkQueue
from kubette.controllers.base import Controller
from kubette.controllers.edits import add_finalizer, patch_seen, remove_finalizer
from kubette.controllers.indexes import by_node
from kubette.controllers.settings import ProviderError
from kubette.controllers.storage.matching import DRIVER, handle_of
from kubette.telemetry.logs import Logger

FINALIZER = f"external-attacher/{DRIVER.replace('.', '-')}"

log = Logger("attacher")


def is_attached(attachment: VolumeAttachment) -> bool:
    return bool(dig(attachment, "status", "attached"))


class Attacher:
    def __init__(self, owner: Controller) -> None:
        self._client, self._backend = owner.client, owner.settings.volumes
        self._period = owner.settings.attachment_check_seconds
        self._work: WorkQueue[str] = WorkQueue(owner.scope, "attacher", self._reconcile)
        self._checks: WorkQueue[str] = WorkQueue(owner.scope, "attachments of node", self._check)
        self._volumes = owner.watch(PERSISTENT_VOLUMES)
        self._attachments = owner.watch(VOLUME_ATTACHMENTS, self._changed)

    def start(self) -> None:
        self._work.start()
        self._checks.start()

    def _changed(self, old: VolumeAttachment | None, new: VolumeAttachment | None) -> None:
        if new and new["spec"]["attacher"] == DRIVER:
            self._work.add(name_of(new))
            self._check_later(new["spec"]["nodeName"])

    def _check_later(self, node: str) -> None:
        if self._backend and self._period:
            self._checks.add_after(node, self._period, "periodic")

    def _handle(self, attachment: VolumeAttachment) -> str:
        volume = self._volumes.get("", volume_name(attachment))
        return handle_of(volume) if volume else volume_name(attachment)

    async def _reconcile(self, name: str) -> None:
        cached = self._attachments.get("", name)
        if cached is None or (is_attached(cached) and not is_terminating(cached)):
            return
        # Live, since the backend cannot refuse a stale request as the API server does.
        if (attachment := await self._client.find(VOLUME_ATTACHMENTS, "", name)) is None:
            return
        volume, node = self._handle(attachment), attachment["spec"]["nodeName"]
        try:
            if is_terminating(attachment):
                if self._backend and FINALIZER in finalizers_of(attachment):
                    await self._backend.detach(volume, node)
                await remove_finalizer(self._client, VOLUME_ATTACHMENTS, attachment, FINALIZER)
            elif not is_attached(attachment):
                if self._backend:
                    attachment = await add_finalizer(self._client, VOLUME_ATTACHMENTS, attachment, FINALIZER)
                    await self._backend.attach(volume, node)
                await self._report(attachment, {"attached": True, "attachError": None})
        except ProviderError as error:
            field = "detachError" if is_terminating(attachment) else "attachError"
            if dig(attachment, "status", field, "message") != str(error):
                await self._report(attachment, {field: {"message": str(error)}})
            raise Retry(str(error)) from error

    async def _report(self, attachment: VolumeAttachment, status: Obj) -> None:
        await patch_seen(self._client, VOLUME_ATTACHMENTS, attachment, {"status": status}, "status")

    async def _check(self, node: str) -> None:
        ours = [each for each in self._attachments.index(by_node)[node] if each["spec"]["attacher"] == DRIVER]
        believed = {self._handle(each): each for each in ours if is_attached(each)}
        if not believed or not self._backend:
            return
        self._check_later(node)
        try:
            really = await self._backend.attached(list(believed), node)
        except ProviderError as error:
            log.info(2, "Attachments could not be checked", node=node, err=str(error))
            return
        for volume, attachment in believed.items():
            if volume not in really:
                with suppress(Conflict, NotFound):  # the answer is older than the latest attach
                    await self._report(attachment, {"attached": False})
