"""Validates environment variables, and the references to a pod's own fields that volumes share with them."""

from collections.abc import Collection

from kubette.api import names
from kubette.api.errors import FieldError
from kubette.api.objects import Obj
from kubette.registry import checks
from kubette.registry.checks import Errors

VOLUME_FIELDS = ("metadata.annotations", "metadata.labels", "metadata.name", "metadata.namespace", "metadata.uid")
_ENV_FIELDS = (
    *("metadata.name", "metadata.namespace", "metadata.uid", "spec.nodeName", "spec.serviceAccountName"),
    *("status.hostIP", "status.hostIPs", "status.podIP", "status.podIPs"),
)
_KNOWN_FIELDS = {*VOLUME_FIELDS, *_ENV_FIELDS, "spec.restartPolicy", "spec.schedulerName", "status.phase"}
_RESOURCES = [f"{side}.{name}" for side in ("limits", "requests") for name in ("cpu", "ephemeral-storage", "memory")]
_BYTE_DIVISORS = ("1", "1k", "1M", "1G", "1T", "1P", "1E", "1Ki", "1Mi", "1Gi", "1Ti", "1Pi", "1Ei")
_SOURCES = ("fieldRef", "resourceFieldRef", "configMapKeyRef", "secretKeyRef")


def _variable_name(name: str) -> list[str]:
    if name.isascii() and name.isprintable() and "=" not in name:
        return []
    return ["a valid environment variable name must consist only of printable ASCII characters other than '='"]


def validate_environment(container: Obj, path: str) -> Errors:
    for variable, at in checks.items(container, "env", path):
        yield from checks.required_name(_variable_name, variable["name"], f"{at}.name")
        if "valueFrom" in variable:
            yield from _validate_source(variable, f"{at}.valueFrom")
    for source, at in checks.items(container, "envFrom", path):
        yield from checks.follows(_variable_name, source.get("prefix"), f"{at}.prefix")
        given = [key for key in ("configMapRef", "secretRef") if key in source]
        for key in given:
            yield from checks.required_name(_name_or_prefix, source[key].get("name"), f"{at}.{key}.name")
        if not given:
            yield FieldError.invalid(f"{path}.envFrom", "", "must specify one of: `configMapRef` or `secretRef`")
        elif len(given) > 1:
            yield FieldError.invalid(f"{path}.envFrom", "", "may not have more than one field specified at a time")


def _name_or_prefix(name: str) -> tuple[str, ...]:
    return names.dns_subdomain(name[:-2] + "a" if len(name) > 1 and name.endswith("-") else name)


def _validate_source(variable: Obj, path: str) -> Errors:
    source = variable["valueFrom"]
    if "fieldRef" in source:
        yield from validate_field_reference(source["fieldRef"], _ENV_FIELDS, f"{path}.fieldRef")
    if "resourceFieldRef" in source:
        yield from validate_resource_reference(source["resourceFieldRef"], f"{path}.resourceFieldRef")
    for key in ("configMapKeyRef", "secretKeyRef"):
        if key in source:
            yield from checks.follows(names.dns_subdomain, source[key].get("name", ""), f"{path}.{key}.name")
            yield from checks.required_name(checks.config_key, source[key]["key"], f"{path}.{key}.key")
    count = sum(key in source for key in _SOURCES)
    if not count:
        why = "must specify one of: `fieldRef`, `resourceFieldRef`, `configMapKeyRef` or `secretKeyRef`"
        yield FieldError.invalid(path, "", why)
    elif "value" in variable:
        yield FieldError.invalid(path, "", "may not be specified when `value` is not empty")
    elif count > 1:
        yield FieldError.invalid(path, "", "may not have more than one field specified at a time")


def validate_field_reference(reference: Obj, allowed: Collection[str], path: str) -> Errors:
    field, at = reference["fieldPath"], f"{path}.fieldPath"
    if not field:
        yield FieldError.required(at)
        return
    base, bracket, key = field.removesuffix("']").partition("['")
    subscripted = base and bracket and field.endswith("']")
    name = "spec.nodeName" if field == "spec.host" else field
    if reference["apiVersion"] != "v1":
        unconvertible = f"unsupported pod version: {reference['apiVersion']}"
    elif subscripted:
        has_keys = base in ("metadata.annotations", "metadata.labels")
        unconvertible = "" if has_keys else f"field label does not support subscript: {field}"
    else:
        unconvertible = "" if name in _KNOWN_FIELDS else f"field label not supported: {field}"
    if unconvertible:
        yield FieldError.invalid(at, field, f"error converting fieldPath: {unconvertible}")
    elif subscripted:
        for problem in names.qualified_name(key.lower() if base == "metadata.annotations" else key):
            yield FieldError.invalid(path, key, problem)
    else:
        yield from checks.one_of(name, allowed, at)


def validate_resource_reference(reference: Obj, path: str, *, in_volume: bool = False) -> Errors:
    resource, divisor = reference["resource"], reference["divisor"]
    paged = resource.startswith(("limits.hugepages-", "requests.hugepages-"))
    if in_volume and "containerName" not in reference:
        yield FieldError.required(f"{path}.containerName")
    elif not paged:
        yield from checks.required_one_of(resource, _RESOURCES, f"{path}.resource")
    if divisor == "0" or not (paged or resource in _RESOURCES):
        return
    name = "hugepages" if paged else resource.partition(".")[2].replace("ephemeral-", "local ephemeral ")
    if divisor not in (("1m", "1") if name == "cpu" else _BYTE_DIVISORS):
        listed = "1m and 1" if name == "cpu" else ", ".join(_BYTE_DIVISORS)
        why = f"only divisor's values {listed} are supported with the {name} resource"
        yield FieldError.invalid(f"{path}.divisor", resource, why)
