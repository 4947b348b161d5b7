"""The spec of a ResourceClaim, or of a template for one."""

import functools
from collections.abc import Collection, Sequence
from typing import Any

from kubette.api import names
from kubette.api.errors import FieldError
from kubette.api.objects import Obj, dig, labels_of
from kubette.api.resources import NAMESPACES
from kubette.kinds.resource import devices
from kubette.kinds.resource.devices import without
from kubette.registry import checks
from kubette.registry.checks import Errors
from kubette.registry.decoding import Defaults
from kubette.registry.reader import Reader

_ADMIN_LABEL = "resource.kubernetes.io/admin-access"
_MAX_ALTERNATIVES = 8
DEFAULTS = Defaults({"resource.v1.DeviceToleration": {"operator": "Equal"}})


@DEFAULTS.of("resource.v1.ExactDeviceRequest", "resource.v1.DeviceSubRequest")
def _default_device_request(request: dict[str, Any]) -> None:
    if request.setdefault("allocationMode", "ExactCount") == "ExactCount":
        request.setdefault("count", 1)


def without_gated(spec: Obj) -> Obj:
    """DRAConsumableCapacity and DRADeviceTaints are off, yet upstream keeps distinctAttribute and tolerations."""
    for form in ("exactly", "firstAvailable"):
        spec = without(spec, ("devices", "requests", form), "capacity")
    return spec


def request_names(spec: Obj) -> set[str]:
    """What may be referred to: each request, and each of its alternatives as "request/alternative"."""
    requests = spec["devices"]["requests"] or ()
    return {each["name"] for each in requests} | {
        f"{each['name']}/{alternative['name']}" for each in requests for alternative in each.get("firstAvailable", ())
    }


def validate_spec(spec: Obj, path: str) -> Errors:
    claim, at, known = spec["devices"], f"{path}.devices", request_names(spec)
    yield from devices.each(claim, "requests", at, _validate_request, unique="name")
    yield from devices.each(claim, "constraints", at, functools.partial(_validate_constraint, known))
    yield from devices.each(claim, "config", at, functools.partial(validate_configuration, known))


def validate_admin_requests(reader: Reader, namespace: str, spec: Obj) -> Errors:
    asked = [dig(request, "exactly", "adminAccess") for request in spec["devices"]["requests"] or ()]
    return validate_admin_access(reader, namespace, asked, "spec.devices.requests")


def validate_admin_access(reader: Reader, namespace: str, asked: Sequence[bool | None], path: str) -> Errors:
    """`asked` has an entry for each item of the list at `path`."""
    holder = reader.get(NAMESPACES.qualified_name, "", namespace)
    if True in asked and not (holder and labels_of(holder).get(_ADMIN_LABEL) == "true"):
        why = f"admin access to devices requires the `{_ADMIN_LABEL}: true` label on the containing namespace"
        yield FieldError.forbidden(f"{path}[{asked.index(True)}].adminAccess", why)


def _validate_request(request: Obj, path: str) -> Errors:
    yield from checks.follows(names.dns_label, request["name"], f"{path}.name")
    needed = "exactly one of `exactly` or `firstAvailable` is required"
    if "exactly" in request:
        if "firstAvailable" in request:
            yield FieldError.invalid(path, None, f"{needed}, but multiple fields are set")
        yield from _validate_subrequest(request["exactly"], f"{path}.exactly")
    elif "firstAvailable" not in request:
        yield FieldError.required(path, needed)
    yield from devices.each(
        request, "firstAvailable", path, _validate_subrequest, most=_MAX_ALTERNATIVES, unique="name"
    )


def _validate_subrequest(request: Obj, path: str) -> Errors:
    yield from checks.follows(names.dns_label, request.get("name"), f"{path}.name")
    yield from checks.required_name(names.dns_subdomain, request["deviceClassName"], f"{path}.deviceClassName")
    yield from devices.each(request, "selectors", path, devices.validate_selector)
    mode, count = request["allocationMode"], request.get("count", 0)
    yield from checks.one_of(mode, ("All", "ExactCount"), f"{path}.allocationMode")
    if mode == "All" and count:
        yield FieldError.invalid(f"{path}.count", count, "must not be specified when allocationMode is 'All'")
    elif mode == "ExactCount" and count <= 0:
        yield FieldError.invalid(f"{path}.count", count, "must be greater than zero")
    for toleration, at in checks.items(request, "tolerations", path):
        yield from _validate_toleration(toleration, at)


def _validate_toleration(toleration: Obj, path: str) -> Errors:
    yield from checks.follows(names.qualified_name, toleration.get("key"), f"{path}.key")
    yield from checks.one_of(toleration["operator"], ("Equal", "Exists"), f"{path}.operator")
    if toleration["operator"] == "Equal":
        yield from checks.follows(names.label_value, toleration.get("value"), f"{path}.value")
    elif toleration["operator"] == "Exists" and "value" in toleration:
        yield FieldError.invalid(f"{path}.value", toleration["value"], "must be empty for operator `Exists`")
    yield from checks.one_of(toleration.get("effect"), ("NoExecute", "NoSchedule"), f"{path}.effect")


def validate_reference(known: Collection[str], name: str, path: str) -> Errors:
    if name.count("/") <= 1:
        for part in name.split("/"):
            yield from checks.follows(names.dns_label, part, path)
    if name not in known:
        why = "must be the name of a request in the claim or the name of a request and a subrequest separated by '/'"
        yield FieldError.invalid(path, name, why)


def _validate_references(known: Collection[str], holder: Obj, path: str) -> Errors:
    return devices.each(holder, "requests", path, functools.partial(validate_reference, known), unique=str)


def _validate_constraint(known: Collection[str], constraint: Obj, path: str) -> Errors:
    yield from _validate_references(known, constraint, path)
    key = next((key for key in ("matchAttribute", "distinctAttribute") if key in constraint), None)
    if key is None:
        yield FieldError.required(f"{path}.matchAttribute")
        return
    yield from devices.validate_attribute_name(constraint[key], f"{path}.{key}")
    if constraint[key] and "/" not in constraint[key]:
        yield FieldError.invalid(f"{path}.{key}", constraint[key], "must include a domain")


def validate_configuration(known: Collection[str], configuration: Obj, path: str) -> Errors:
    yield from _validate_references(known, configuration, path)
    yield from devices.validate_configuration(configuration, path)
