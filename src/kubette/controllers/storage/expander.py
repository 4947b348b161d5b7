"""Grows a volume of the built-in driver when its claim asks for more. Other drivers have their own resizers."""

from __future__ import annotations

from kubette.api import quantities
from kubette.api.objects import Key, Obj, dig, is_terminating
from kubette.api.resources import PERSISTENT_VOLUME_CLAIMS as CLAIMS
from kubette.api.resources import PERSISTENT_VOLUMES as VOLUMES
from kubette.controllers.base import Context, Controller
from kubette.controllers.edits import patch_seen
from kubette.controllers.storage import matching


def _wants_more(claim: Obj) -> bool:
    held = dig(claim, "status", "capacity", "storage") or "0"
    return matching.phase_of(claim) == "Bound" and quantities.value(matching.request_of(claim)) > quantities.value(held)


class Expander(Controller):
    component = "volume_expand"

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self.claims = self.watch(CLAIMS, self.enqueue)

    async def reconcile(self, key: Key) -> None:
        claim = self.claims.get(*key)
        if claim is None or is_terminating(claim) or not _wants_more(claim):
            return
        volume = await self.client.find(VOLUMES, "", name := claim["spec"].get("volumeName", "?"))
        if volume is None or not matching.is_reserved_for(volume, claim):
            return
        if matching.driver_of(volume) != matching.DRIVER:
            self.events.normal(claim, "ExternalExpanding", "waiting for an external controller to expand this PVC")
            return
        size = {"storage": matching.request_of(claim)}
        if matching.size_of(volume) < quantities.value(size["storage"]):
            self.events.normal(claim, "Resizing", f"External resizer is resizing volume {name}")
            volume = await patch_seen(self.client, VOLUMES, volume, {"spec": {"capacity": size}})
        status = {"capacity": volume["spec"]["capacity"], "allocatedResources": size}
        await patch_seen(self.client, CLAIMS, claim, {"status": status}, "status")
        self.events.normal(claim, "VolumeResizeSuccessful", "Resize volume succeeded")
