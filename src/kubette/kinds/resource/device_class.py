"""DeviceClass: which devices a request means, and how they are set up."""

from kubette.api.objects import Obj
from kubette.kinds.resource import devices
from kubette.kinds.resource.devices import without
from kubette.registry.checks import Errors
from kubette.registry.strategy import Draft, Strategy


class DeviceClassStrategy(Strategy):
    tracks_generation = True
    returns_deleted_object = True

    def prepare(self, obj: Draft) -> None:
        obj["spec"] = without(obj["spec"], (), "extendedResourceName")  # DRAExtendedResource is off

    def validate(self, obj: Obj, old: Obj | None) -> Errors:
        yield from devices.each(obj["spec"], "selectors", "spec", devices.validate_selector)
        yield from devices.each(obj["spec"], "config", "spec", devices.validate_configuration)
