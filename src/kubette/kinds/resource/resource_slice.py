"""ResourceSlice: devices that a driver offers."""

import re
from typing import Any

from kubette.api import names
from kubette.api.errors import FieldError
from kubette.api.objects import EMPTY, Obj, dig, name_of
from kubette.kinds.core.pod.scheduling import validate_node_selector
from kubette.kinds.core.pod.storage_sources import validate_driver_name
from kubette.kinds.printing import age_of, text_at
from kubette.kinds.resource import devices
from kubette.kinds.resource.devices import without
from kubette.registry import checks
from kubette.registry.checks import Errors
from kubette.registry.strategy import Cells, Context, Draft, Strategy

_MAX_DEVICES, _MAX_VALUE_LENGTH = 128, 64
_NUMBER = "(0|[1-9][0-9]*)"
_PRERELEASE = f"({_NUMBER}|[0-9]*[a-zA-Z-][0-9a-zA-Z-]*)"
_SEMVER = re.compile(rf"{_NUMBER}(\.{_NUMBER}){{2}}(-{_PRERELEASE}(\.{_PRERELEASE})*)?(\+[\w-]+(\.[\w-]+)*)?", re.ASCII)
# The gates for partitions, taints, binding conditions and consumable capacity are off.
_GATED_IN_DEVICES = (
    *("consumesCounters", "nodeName", "nodeSelector", "allNodes", "taints"),
    *("bindsToNode", "bindingConditions", "bindingFailureConditions", "allowMultipleAllocations"),
)


class ResourceSliceStrategy(Strategy):
    tracks_generation = True
    returns_deleted_object = True
    selectable_fields = {f"spec.{key}": text_at("spec", key) for key in ("nodeName", "driver")}

    def prepare_create(self, context: Context, obj: Draft) -> None:
        spec = obj["spec"] = without(obj["spec"], (), "perDeviceNodeSelection", "sharedCounters")
        if spec["devices"]:
            spec["devices"] = [_without_gated(device) for device in spec["devices"]]

    def prepare_update(self, context: Context, obj: Draft, old: Obj) -> None:
        if obj["spec"] != old["spec"]:  # as upstream, a field that is then dropped counts as a change
            obj["metadata"]["generation"] = old["metadata"].get("generation", 0) + 1
        self.prepare_create(context, obj)

    def validate(self, obj: Obj, old: Obj | None) -> Errors:
        spec, pool = obj["spec"], obj["spec"]["pool"]
        yield from validate_driver_name(spec["driver"], "spec.driver")
        yield from devices.validate_pool_name(pool["name"], "spec.pool.name")
        if pool["resourceSliceCount"] <= 0:
            why = "must be greater than zero"
            yield FieldError.invalid("spec.pool.resourceSliceCount", pool["resourceSliceCount"], why)
        if pool["generation"] < 0:
            yield FieldError.invalid(
                "spec.pool.generation", pool["generation"], "must be greater than or equal to zero"
            )
        for path in (("pool", "name"), ("driver",), ("nodeName",)) if old else ():
            yield from checks.immutable(dig(spec, *path), dig(old, "spec", *path), ".".join(("spec", *path)))
        yield from _validate_reach(spec)
        yield from devices.each(spec, "devices", "spec", _validate_device, most=_MAX_DEVICES, unique="name")

    def cells(self, obj: Obj, now: float) -> Cells:
        spec = obj["spec"]
        return [name_of(obj), spec.get("nodeName", ""), spec["driver"], spec["pool"]["name"], age_of(obj, now)]


def _without_gated(device: Obj) -> Obj:
    kept: dict[str, Any] = without(device, (), *_GATED_IN_DEVICES)
    if "capacity" in kept:
        kept["capacity"] = {name: {"value": amount["value"]} for name, amount in kept["capacity"].items()}
    return kept


def _validate_reach(spec: Obj) -> Errors:
    """From which nodes the devices can be used."""
    if spec.get("nodeName") == "":
        yield FieldError.invalid("spec.nodeName", "", "must be either unset or set to a non-empty string")
    yield from checks.follows(names.dns_subdomain, spec.get("nodeName") or None, "spec.nodeName")
    if selector := spec.get("nodeSelector"):
        yield from validate_node_selector(selector, "spec.nodeSelector")
        if len(terms := selector["nodeSelectorTerms"] or ()) != 1:
            yield FieldError.invalid(
                "spec.nodeSelector.nodeSelectorTerms", terms, "must have exactly one node selector term"
            )
    if spec.get("allNodes") is False:
        yield FieldError.invalid("spec.allNodes", False, "must be either unset or set to true")
    needed = "exactly one of `nodeName`, `nodeSelector`, `allNodes`, `perDeviceNodeSelection` is required"
    if not (given := [f"`{key}`" for key in ("nodeName", "nodeSelector", "allNodes") if spec.get(key)]):
        yield FieldError.required("spec", needed)
    elif len(given) > 1:
        yield FieldError.invalid("spec", f"{{{', '.join(given)}}}", f"{needed}, but multiple fields are set")


def _validate_device(device: Obj, path: str) -> Errors:
    yield from checks.follows(names.dns_label, device["name"], f"{path}.name")
    for key in ("attributes", "capacity"):
        for name in device.get(key, ()):
            yield from devices.validate_attribute_name(name, f"{path}.{key}[{name}]")
    for name, attribute in device.get("attributes", EMPTY).items():
        yield from _validate_attribute(attribute, f"{path}.attributes[{name}]")
    if (count := len(device.get("attributes", ())) + len(device.get("capacity", ()))) > devices.MAX_ITEMS:
        why = f"the total number of attributes and capacities must not exceed {devices.MAX_ITEMS}"
        yield FieldError.invalid(path, count, why)


def _validate_attribute(attribute: Obj, path: str) -> Errors:
    for key in ("string", "version"):
        yield from checks.max_bytes(attribute.get(key, ""), _MAX_VALUE_LENGTH, f"{path}.{key}")
    if "version" in attribute and not _SEMVER.fullmatch(attribute["version"][: 4 * _MAX_VALUE_LENGTH]):
        why = "must be a string compatible with semver.org spec 2.0.0"
        yield FieldError.invalid(f"{path}.version", attribute["version"], why)
    if not attribute:
        yield FieldError.required(path, "exactly one value must be specified")
    elif len(attribute) > 1:
        yield FieldError.invalid(path, attribute, "exactly one value must be specified")
