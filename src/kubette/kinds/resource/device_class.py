"""DeviceClass: which devices a request means, and how they are set up."""

from kubette.api.objects import Obj
from kubette.kinds.preparing import without
from kubette.kinds.resource import devices
from kubette.kinds.resource.selectors import validate_selector
from kubette.registry.call import Call
from kubette.registry.checks import Errors
from kubette.registry.strategy import Draft, Strategy


class DeviceClassStrategy(Strategy):
    tracks_generation = True
    returns_deleted_object = True

    def prepare_create(self, call: Call, obj: Draft) -> None:
        obj["spec"] = without(obj["spec"], (), "extendedResourceName")  # DRAExtendedResource is off

    def prepare_update(self, call: Call, obj: Draft, old: Obj) -> None:
        self.prepare_create(call, obj)

    def validate(self, obj: Obj, old: Obj | None) -> Errors:
        yield from devices.each(obj["spec"], "selectors", "spec", validate_selector)
        yield from devices.each(obj["spec"], "config", "spec", devices.validate_configuration)
