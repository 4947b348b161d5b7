"""Validates the spec of a PersistentVolumeClaim, or of a template for one."""

from collections.abc import Iterator, Sequence

from kubette.api import names, quantities
from kubette.api.errors import FieldError, quote
from kubette.api.objects import Obj, dig
from kubette.registry import checks, metadata
from kubette.registry.checks import Errors
from kubette.registry.decoding import Defaults

ACCESS_MODES = ("ReadOnlyMany", "ReadWriteMany", "ReadWriteOnce", "ReadWriteOncePod")
VOLUME_MODES = ("Block", "Filesystem")
DEFAULTS = Defaults(
    {
        "core.v1.PersistentVolumeClaimSpec": {"volumeMode": "Filesystem"},
        "core.v1.PersistentVolumeClaimStatus": {"phase": "Pending"},
    }
)


def validate_access_modes(modes: Sequence[str], path: str) -> Errors:
    for mode in modes:
        yield from checks.one_of(mode, ACCESS_MODES, path)
    if "ReadWriteOncePod" in modes and any(mode in modes for mode in ACCESS_MODES[:3]):
        yield FieldError.forbidden(path, "may not use ReadWriteOncePod with other access modes")


def validate_claim_spec(spec: Obj, path: str) -> Errors:
    if not spec.get("accessModes"):
        yield FieldError.required(f"{path}.accessModes", "at least 1 access mode is required")
    yield from metadata.validate_selector(spec.get("selector"), f"{path}.selector")
    yield from validate_access_modes(spec.get("accessModes", ()), f"{path}.accessModes")
    if (storage := dig(spec, "resources", "requests", "storage")) is None:
        yield FieldError.required(f"{path}.resources[storage]")
    yield from checks.positive_quantity(storage, f"{path}.resources[storage]")
    yield from checks.follows(names.dns_subdomain, spec.get("storageClassName") or None, f"{path}.storageClassName")
    yield from checks.one_of(spec.get("volumeMode"), VOLUME_MODES, f"{path}.volumeMode")
    source, reference = spec.get("dataSource"), spec.get("dataSourceRef")
    for key in ("dataSource", "dataSourceRef"):
        if key in spec:
            yield from _validate_data_source(spec[key], f"{path}.{key}")
    if reference and reference.get("namespace"):
        if source:
            why = "may not be specified when dataSourceRef.namespace is specified"
            yield FieldError.invalid(path, source, why)
    elif source and reference and any(source[key] != reference[key] for key in ("apiGroup", "kind", "name")):
        yield FieldError.invalid(path, source, "must match dataSourceRef")
    attributes_class = spec.get("volumeAttributesClassName") or None
    yield from checks.follows(names.dns_subdomain, attributes_class, f"{path}.volumeAttributesClassName")


def _validate_data_source(source: Obj, path: str) -> Errors:
    yield from checks.required(source, path, "name", "kind")
    if group := source["apiGroup"]:
        yield from checks.follows(names.dns_subdomain, group, f"{path}.apiGroup")
    elif source["kind"] != "PersistentVolumeClaim":
        why = "must be 'PersistentVolumeClaim' when referencing the default apiGroup"
        yield FieldError.invalid(path, source["kind"], why)
    yield from checks.follows(names.dns_label, source.get("namespace") or None, f"{path}.namespace")


def claim_spec_warnings(spec: Obj, path: str) -> Iterator[str]:
    for side in ("requests", "limits"):
        if (storage := dig(spec, "resources", side, "storage")) and quantities.millis(storage) % 1000:
            problem = f"fractional byte value {quote(storage)} is invalid, must be an integer"
            yield f"{path}.resources.{side}[storage]: {problem}"
