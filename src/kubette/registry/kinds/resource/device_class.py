"""DeviceClass: which devices a request means, and how they are set up."""

from kubette.api.objects import Obj
from kubette.registry.call import Call
from kubette.registry.checks import Errors
from kubette.registry.kinds.resource import devices
from kubette.registry.kinds.resource.selectors import validate_selector
from kubette.registry.preparing import without
from kubette.registry.rules import Draft, Rules


class DeviceClassRules(Rules):
    tracks_generation = True
    returns_deleted_object = True

    def prepare_create(self, call: Call, obj: Draft) -> None:
        obj["spec"] = without(obj["spec"], (), "extendedResourceName")  # DRAExtendedResource is off

    def prepare_update(self, call: Call, obj: Draft, old: Obj) -> None:
        self.prepare_create(call, obj)

    def validate(self, obj: Obj, old: Obj | None) -> Errors:
        yield from devices.each(obj["spec"], "selectors", "spec", validate_selector)
        yield from devices.each(obj["spec"], "config", "spec", devices.validate_configuration)
