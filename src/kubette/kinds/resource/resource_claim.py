"""ResourceClaim, whose status holds the allocated devices and the pods that use them, and ResourceClaimTemplate."""

from collections.abc import Collection, Sequence
from typing import Any

from kubette.api import names
from kubette.api.errors import FieldError
from kubette.api.objects import Obj, dig, is_terminating, name_of, namespace_of, with_value
from kubette.api.resource import Resource
from kubette.kinds import addresses
from kubette.kinds.core.pod.scheduling import validate_node_selector
from kubette.kinds.core.pod.storage_sources import validate_driver_name
from kubette.kinds.printing import age_of
from kubette.kinds.resource import devices, requests
from kubette.kinds.resource.devices import without
from kubette.registry import checks, metadata
from kubette.registry.checks import Errors
from kubette.registry.reader import Reader
from kubette.registry.strategy import Cells, Context, Draft, Strategy, keep_metadata

_MAX_CONSUMERS, _MAX_CONFIGURATIONS, _MAX_CONDITIONS, _MAX_IPS = 256, 64, 8, 16
_GATED_RESULTS = ("bindingConditions", "bindingFailureConditions", "shareID", "consumedCapacity")


class ResourceClaimStrategy(Strategy):
    defaults = requests.DEFAULTS
    returns_deleted_object = True

    def __init__(self, resource: Resource[Any], reader: Reader) -> None:
        super().__init__(resource)
        self._reader = reader

    def prepare(self, obj: Draft) -> None:
        obj["spec"] = requests.without_gated(obj["spec"])

    def prepare_status(self, context: Context, obj: Draft, old: Obj) -> None:
        keep_metadata(obj, old)
        status = without(obj["status"], ("allocation", "devices", "results"), *_GATED_RESULTS)
        status = without(without(status, ("allocation",), "allocationTimestamp"), ("devices",), "shareID")
        released = _allocated(old["status"]) - _allocated(status)  # their entries in status.devices are dropped
        reports = [report for report in status.get("devices", ()) if _identity(report) not in released]
        obj["spec"], obj["status"] = old["spec"], with_value(status, ("devices",), reports or None)

    def validate(self, obj: Obj, old: Obj | None) -> Errors:
        if old:
            yield from checks.immutable(obj["spec"], old["spec"], "spec")
        else:
            yield from requests.validate_admin_requests(self._reader, namespace_of(obj), obj["spec"])
        yield from requests.validate_spec(obj["spec"], "spec")

    def validate_status(self, obj: Obj, old: Obj) -> Errors:
        status, before = obj["status"], old["status"]
        allocation = status.get("allocation")
        yield from devices.each(status, "reservedFor", "status", _validate_consumer, most=_MAX_CONSUMERS, unique="uid")
        allocated, reported = _allocated(status), set[str]()
        for report, at in checks.items(status, "devices", "status"):
            yield from _validate_report(allocated, report, at)
            yield from checks.unique(_identity(report), reported, f"{at}.deviceID")
        if consumers := status.get("reservedFor"):
            if allocation is None:
                yield FieldError.forbidden("status.reservedFor", "may not be specified when `allocated` is not set")
            elif is_terminating(obj) and any(each not in before.get("reservedFor", ()) for each in consumers):
                why = "new entries may not be added while `deallocationRequested` or `deletionTimestamp` are set"
                yield FieldError.forbidden("status.reservedFor", why)
        if allocation is not None and "allocation" in before:
            yield from checks.immutable(allocation, before["allocation"], "status.allocation")
        elif allocation is not None:
            yield from _validate_allocation(allocation, requests.request_names(obj["spec"]), "status.allocation")
        path, asked = "status.allocation.devices.results", _admin_flags(status)
        if True not in _admin_flags(before):
            yield from requests.validate_admin_access(self._reader, namespace_of(obj), asked, path)

    def cells(self, obj: Obj, now: float) -> Cells:
        status = obj["status"]
        states = ["deleted"] if is_terminating(obj) else []
        if "allocation" in status:
            states += ["allocated", "reserved"] if "reservedFor" in status else ["allocated"]
        return [name_of(obj), ",".join(states) or "pending", age_of(obj, now)]


class ResourceClaimTemplateStrategy(Strategy):
    sees_empties = (("spec", "metadata", "finalizers"), ("spec", "metadata", "ownerReferences"))
    defaults = requests.DEFAULTS
    returns_deleted_object = True

    def __init__(self, resource: Resource[Any], reader: Reader) -> None:
        super().__init__(resource)
        self._reader = reader

    def prepare(self, obj: Draft) -> None:
        obj["spec"] = {**obj["spec"], "spec": requests.without_gated(obj["spec"]["spec"])}

    def validate(self, obj: Obj, old: Obj | None) -> Errors:
        template = obj["spec"]
        if old:
            yield from checks.immutable(template, old["spec"], "spec")
        else:
            yield from requests.validate_admin_requests(self._reader, namespace_of(obj), template["spec"])
        yield from _validate_template_metadata(template["metadata"], "spec.metadata")
        yield from requests.validate_spec(template["spec"], "spec.spec")


def _validate_template_metadata(meta: Obj, path: str) -> Errors:
    yield from metadata.validate_annotations(meta.get("annotations"), f"{path}.annotations")
    yield from metadata.validate_labels(meta.get("labels"), f"{path}.labels")
    for key in meta:
        if key not in ("annotations", "labels"):
            yield FieldError.forbidden(f"{path}.{'uID' if key == 'uid' else key}", "cannot be set")


def _identity(device: Obj) -> str:
    return f"{device['driver']}/{device['pool']}/{device['device']}"


def _results(status: Obj) -> Sequence[Obj]:
    return dig(status, "allocation", "devices", "results") or ()


def _allocated(status: Obj) -> set[str]:
    return set(map(_identity, _results(status)))


def _admin_flags(status: Obj) -> list[bool | None]:
    return [result.get("adminAccess") for result in _results(status)]


def _validate_consumer(consumer: Obj, path: str) -> Errors:
    return checks.required(consumer, path, "resource", "name", "uid")


def _validate_device(device: Obj, path: str) -> Errors:
    yield from validate_driver_name(device["driver"], f"{path}.driver")
    yield from devices.validate_pool_name(device["pool"], f"{path}.pool")
    yield from checks.follows(names.dns_label, device["device"], f"{path}.device")


def _validate_allocation(allocation: Obj, known: Collection[str], path: str) -> Errors:
    def validate_result(result: Obj, at: str) -> Errors:
        yield from requests.validate_reference(known, result["request"], f"{at}.request")
        yield from _validate_device(result, at)

    def validate_configuration(configuration: Obj, at: str) -> Errors:
        yield from checks.required_one_of(configuration["source"], ("FromClaim", "FromClass"), f"{at}.source")
        yield from requests.validate_configuration(known, configuration, at)

    given, at = allocation["devices"], f"{path}.devices"
    yield from devices.each(given, "results", at, validate_result)
    yield from devices.each(given, "config", at, validate_configuration, most=_MAX_CONFIGURATIONS)
    if "nodeSelector" in allocation:
        yield from validate_node_selector(allocation["nodeSelector"], f"{path}.nodeSelector")


def _validate_report(allocated: Collection[str], report: Obj, path: str) -> Errors:
    yield from _validate_device(report, path)
    if _identity(report) not in allocated:
        yield FieldError.invalid(path, _identity(report), "must be an allocated device in the claim")
    yield from checks.max_items(report, "conditions", _MAX_CONDITIONS, path)
    yield from checks.conditions(report["conditions"], f"{path}.conditions")
    if "data" in report:
        yield from devices.validate_driver_data(report["data"], f"{path}.data")
    if network := report.get("networkData"):
        at = f"{path}.networkData"
        for key, limit in (("interfaceName", 256), ("hardwareAddress", 128)):
            yield from checks.max_bytes(network.get(key, ""), limit, f"{at}.{key}")
        yield from devices.each(network, "ips", at, addresses.validate_interface_address, most=_MAX_IPS, unique=str)
