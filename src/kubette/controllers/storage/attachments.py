"""Asks for the CSI volumes of a node's pods to be attached, detaches the rest, and reports both on the node."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress

from kubette.api.errors import AlreadyExists
from kubette.api.objects import Key, Obj, annotations_of, dig, has_condition, is_terminating, key_of, name_of
from kubette.api.pods import is_finished, node_name_of
from kubette.api.resources import (
    CSI_DRIVERS,
    NODES,
    PERSISTENT_VOLUME_CLAIMS,
    PERSISTENT_VOLUMES,
    PODS,
    VOLUME_ATTACHMENTS,
)
from kubette.api.types import CSIDriver, Node, PersistentVolume, PersistentVolumeClaim, Pod, VolumeAttachment
from kubette.api.volumes import attachment_name, by_attached_volume, by_claim_ref, volume_name
from kubette.controllers.base import Context, Controller
from kubette.controllers.edits import delete_same, patch_seen
from kubette.controllers.indexes import by_node, by_pvc
from kubette.controllers.nodes.taints import is_out_of_service
from kubette.controllers.storage.attacher import Attacher, is_attached
from kubette.controllers.storage.matching import driver_of, handle_of, phase_of

MANAGED_ANNOTATION = "volumes.kubernetes.io/controller-managed-attach-detach"
UNMOUNT_SECONDS = 360  # how long a node that is not ready may keep a volume that it no longer needs


def unique_name(volume: PersistentVolume) -> str:
    return f"kubernetes.io/csi/{driver_of(volume)}^{handle_of(volume)}"


def attachment_for(volume: PersistentVolume, node: str) -> Obj:
    return {
        "apiVersion": VOLUME_ATTACHMENTS.api_version,
        "kind": VOLUME_ATTACHMENTS.kind,
        "metadata": {"name": attachment_name(handle_of(volume), driver_of(volume), node)},
        "spec": {"attacher": driver_of(volume), "nodeName": node, "source": {"persistentVolumeName": name_of(volume)}},
    }


def _is_shareable(volume: PersistentVolume) -> bool:
    return any(mode in ("ReadWriteMany", "ReadOnlyMany") for mode in volume["spec"].get("accessModes", ()))


def _is_managed(attachment: VolumeAttachment) -> bool:
    """As opposed to one that was made by hand."""
    return name_of(attachment).startswith("csi-") and bool(volume_name(attachment))


def _volume_fields(node: Node | None) -> object:
    if node is None:
        return None
    reported = dig(node, "status", "volumesInUse"), dig(node, "status", "volumesAttached")
    return reported, MANAGED_ANNOTATION in annotations_of(node), is_out_of_service(node), has_condition(node, "Ready")


def _node_in_use(pod: Pod | None) -> str:
    return node_name_of(pod) if pod and not is_finished(pod) else ""


class AttachDetachController(Controller):
    """Keys are nodes. The VolumeAttachments are the record of what is attached."""

    component = "attachdetach-controller"

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._asked: dict[str, str] = {}  # the node of each unshareable volume, until the cache shows its attachment
        self._unneeded_since: dict[str, float] = {}
        self.attacher = Attacher(self)
        self.pods, self.pvcs = self.watch(PODS, self._pod_changed), self.watch(PERSISTENT_VOLUME_CLAIMS)
        self.volumes, self.attachments = self.watch(PERSISTENT_VOLUMES), self.watch(VOLUME_ATTACHMENTS)
        self.nodes, self.drivers = self.watch(NODES, self._node_changed), self.watch(CSI_DRIVERS, self._driver_changed)
        self.pvcs.subscribe(self._pvc_changed)
        self.volumes.subscribe(self._volume_changed)
        self.attachments.subscribe(self._attachment_changed)

    async def start(self) -> None:
        await super().start()
        self.attacher.start()

    def _pod_changed(self, old: Pod | None, new: Pod | None) -> None:
        if (pod := new or old) and _node_in_use(old) != _node_in_use(new) and by_pvc(pod):
            self.queue.add(("", node_name_of(pod)))

    def _node_changed(self, old: Node | None, new: Node | None) -> None:
        if _volume_fields(old) != _volume_fields(new):
            self.enqueue(old, new)

    def _driver_changed(self, old: CSIDriver | None, new: CSIDriver | None) -> None:
        for volume in self.volumes.list():
            if driver_of(volume) == name_of(new or old or volume):
                self._volume_changed(None, volume)

    def _pvc_changed(self, old: PersistentVolumeClaim | None, new: PersistentVolumeClaim | None) -> None:
        if new and phase_of(new) == "Bound":
            self._enqueue_users(key_of(new))

    def _volume_changed(self, old: PersistentVolume | None, new: PersistentVolume | None) -> None:
        for key in by_claim_ref(new) if new else ():
            self._enqueue_users(key)

    def _attachment_changed(self, old: VolumeAttachment | None, new: VolumeAttachment | None) -> None:
        if attachment := new or old:
            name, node = volume_name(attachment), attachment["spec"]["nodeName"]
            self.queue.add(("", node))
            if self._asked.get(name) == node:
                del self._asked[name]
            if new is None:
                self._unneeded_since.pop(name_of(attachment), None)
                self._volume_changed(None, self.volumes.get("", name))
            elif old:
                self._announce(old, new)

    def _enqueue_users(self, pvc: Key) -> None:
        for pod in self.pods.index(by_pvc)[pvc]:
            if node := _node_in_use(pod):
                self.queue.add(("", node))

    def _announce(self, old: VolumeAttachment, new: VolumeAttachment) -> None:
        name, error = volume_name(new), dig(new, "status", "attachError", "message")
        volume = self.volumes.get("", name)
        for key in by_claim_ref(volume) if volume else ():
            for pod in (each for each in self.pods.index(by_pvc)[key] if _node_in_use(each) == new["spec"]["nodeName"]):
                if is_attached(new) and not is_attached(old):
                    message = f'AttachVolume.Attach succeeded for volume "{name}" '
                    self.events.normal(pod, "SuccessfulAttachVolume", message)
                elif error and error != dig(old, "status", "attachError", "message"):
                    message = f'AttachVolume.Attach failed for volume "{name}" : {error}'
                    self.events.warning(pod, "FailedAttachVolume", message)

    async def reconcile(self, key: Key) -> None:
        name, node = key[1], self.nodes.get(*key)
        if node and MANAGED_ANNOTATION not in annotations_of(node):
            return
        needed = self._needed_on(name) if node else {}
        present = {volume_name(each): each for each in self.attachments.index(by_node)[name] if _is_managed(each)}
        unneeded = [each for volume, each in present.items() if volume not in needed and self._may_detach(each, node)]
        if node:
            # The node must stop counting on a volume before it is detached.
            await self._report(node, [each for each in present.values() if each not in unneeded])
        for attachment in unneeded:
            await delete_same(self.client, VOLUME_ATTACHMENTS, attachment)
        for volume, (source, pods) in needed.items():
            if volume in present:
                self._unneeded_since.pop(name_of(present[volume]), None)
            else:
                await self._attach(source, name, pods)
        for volume in [each for each, holder in self._asked.items() if holder == name and each not in needed]:
            await self._release_unattached(volume, name)

    def _needed_on(self, node: str) -> dict[str, tuple[PersistentVolume, list[Pod]]]:
        """Each volume to attach, by name, with the pods that use it."""
        needed: dict[str, tuple[PersistentVolume, list[Pod]]] = {}
        for pod in self.pods.index(by_node)[node]:
            for key in () if is_finished(pod) else by_pvc(pod):
                pvc = self.pvcs.get(*key)
                volume = self.volumes.get("", pvc["spec"].get("volumeName", "")) if pvc else None
                if volume and self._is_attachable(volume):
                    needed.setdefault(name_of(volume), (volume, []))[1].append(pod)
        return needed

    def _is_attachable(self, volume: PersistentVolume) -> bool:
        driver = driver_of(volume)
        return bool(driver) and dig(self.drivers.get("", driver), "spec", "attachRequired") is not False

    def _may_detach(self, attachment: VolumeAttachment, node: Node | None) -> bool:
        if is_terminating(attachment):
            return False
        volume, now = self.volumes.get("", volume_name(attachment)), self.scope.now()
        if not node or not volume or unique_name(volume) not in (dig(node, "status", "volumesInUse") or ()):
            return True
        if (left := self._unneeded_since.setdefault(name_of(attachment), now) + UNMOUNT_SECONDS - now) > 0:
            self.queue.add_after(key_of(node), left)
        return is_out_of_service(node) or (left <= 0 and not has_condition(node, "Ready"))

    async def _report(self, node: Node, attachments: Sequence[VolumeAttachment]) -> None:
        current = dig(node, "status", "volumesAttached") or []
        attached = (each for each in attachments if is_attached(each) and not is_terminating(each))
        volumes = (self.volumes.get("", volume_name(each)) for each in attached)
        desired = [each for each in current if not each["name"].startswith("kubernetes.io/csi/")]
        desired += [
            {"name": name, "devicePath": ""} for name in sorted({unique_name(each) for each in volumes if each})
        ]
        if desired != current:
            await patch_seen(self.client, NODES, node, {"status": {"volumesAttached": desired or None}}, "status")

    async def _attach(self, volume: PersistentVolume, node: str, pods: Sequence[Pod]) -> None:
        name = name_of(volume)
        elsewhere = name in self.attachments.index(by_attached_volume)
        if not _is_shareable(volume) and (elsewhere or self._asked.setdefault(name, node) != node):
            why = "Volume is already exclusively attached to one node and can't be attached to another"
            for pod in pods:
                self.events.warning(pod, "FailedAttachVolume", f'Multi-Attach error for volume "{name}" {why}')
            return
        with suppress(AlreadyExists):
            await self.client.create(VOLUME_ATTACHMENTS, attachment_for(volume, node))

    async def _release_unattached(self, name: str, node: str) -> None:
        """Free a volume whose attachment was asked for and never created."""
        volume = self.volumes.get("", name)
        if not volume or not await self.client.find(VOLUME_ATTACHMENTS, *key_of(attachment_for(volume, node))):
            if self._asked.get(name) == node:
                del self._asked[name]
            self._volume_changed(None, volume)
