"""Validates a CRD's names, versions, subresources, columns and conversion."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

from kubette.api import names
from kubette.api.errors import FieldError
from kubette.api.objects import EMPTY, Obj, dig
from kubette.crds.definition.structure import validate_schema
from kubette.crds.structural import Structural, resolve
from kubette.registry import checks
from kubette.registry.webhooks import validate_client_config, validate_review_versions

MAX_SELECTABLE_FIELDS = 8
MAX_WARNING_BYTES = 256
_COLUMN_TYPES = ("boolean", "date", "integer", "number", "string")
_COLUMN_FORMATS = ("byte", "date", "date-time", "double", "float", "int32", "int64", "password")


def _check(rule: Callable[[str], Sequence[str]], value: str, path: str) -> Iterator[FieldError]:
    if problems := rule(value):
        yield FieldError.invalid(path, value, ",".join(problems))


def validate_spec(spec: Obj, old: Obj | None) -> Iterator[FieldError]:
    if not (group := spec["group"]):
        yield FieldError.required("spec.group")
    elif names.dns_subdomain(group):
        yield from _check(names.dns_subdomain, group, "spec.group")
    elif "." not in group:
        yield FieldError.invalid("spec.group", group, "should be a domain with at least one dot")
    if not spec["scope"]:
        yield FieldError.required("spec.scope")
    elif spec["scope"] not in (scopes := ("Cluster", "Namespaced")):
        yield FieldError.not_supported("spec.scope", spec["scope"], scopes)
    for key in ("plural", "singular", "kind", "listKind"):
        if not spec["names"].get(key):
            yield FieldError.required(f"spec.names.{key}")
    yield from validate_names(spec["names"], "spec.names")
    if spec.get("preserveUnknownFields"):
        why = "cannot set to true, set x-kubernetes-preserve-unknown-fields to true in spec.versions[*].schema instead"
        yield FieldError.invalid("spec.preserveUnknownFields", True, why)
    yield from _validate_versions(spec["versions"] or (), (old or EMPTY).get("versions") or ())
    yield from _validate_conversion(spec["conversion"])


def validate_names(given: Obj, path: str) -> Iterator[FieldError]:
    for key in ("plural", "singular"):
        if given.get(key):
            yield from _check(names.dns_1035_label, given[key], f"{path}.{key}")
    for key in ("kind", "listKind"):
        if given.get(key):
            yield from checks.kind_name(given[key], f"{path}.{key}")
    for key in ("shortNames", "categories"):
        for index, name in enumerate(given.get(key, ())):
            yield from _check(names.dns_1035_label, name, f"{path}.{key}[{index}]")
    if given["kind"] and given["kind"] == given.get("listKind"):
        yield FieldError.invalid(f"{path}.listKind", given["kind"], "kind and listKind may not be the same")


def _validate_versions(versions: Sequence[Obj], old_versions: Sequence[Obj]) -> Iterator[FieldError]:
    listed = [version["name"] for version in versions]
    for index, version in enumerate(versions):
        path = f"spec.versions[{index}]"
        yield from _check(names.dns_1035_label, version["name"], f"{path}.name")
        yield from _validate_deprecation(version, f"{path}.deprecationWarning")
        if dig(version, "schema", "openAPIV3Schema") is None:
            yield FieldError.required(f"{path}.schema.openAPIV3Schema", "schemas are required")
    if listed and listed[0]:
        yield from _check(names.dns_1035_label, listed[0], "spec.version")
    if len(set(listed)) < len(listed):
        yield FieldError.invalid("spec.versions", listed, "must contain unique version names")
    if sum(version["storage"] for version in versions) != 1:
        yield FieldError.invalid("spec.versions", listed, "must have exactly one version marked as storage version")
    accepted = [version.get("schema") for version in old_versions]
    for version, schema, path in _settings(versions, "schema", "validation"):
        if (source := schema.get("openAPIV3Schema")) is not None:
            sharing = versions if path == "spec.validation" else [version]
            has_status = any("status" in each.get("subresources", EMPTY) for each in sharing)
            at = f"{path}.openAPIV3Schema"
            yield from validate_schema(source, at, has_status=has_status, unchanged=schema in accepted)
    for _, subresources, path in _settings(versions, "subresources"):
        if "scale" in subresources:
            yield from _validate_scale(subresources["scale"], f"{path}.scale")
    for _, columns, path in _settings(versions, "additionalPrinterColumns"):
        for index, column in enumerate(columns):
            yield from _validate_column(column, f"{path}[{index}]")
    for version, fields, path in _settings(versions, "selectableFields"):
        # Upstream checks these against the schema only if all versions have the same schema and the same
        # selectableFields, or differ in both.
        shared_schema = all(each.get("schema") == version.get("schema") for each in versions)
        paired = shared_schema == (path == "spec.selectableFields")
        yield from _validate_selectable(fields, dig(version, "schema", "openAPIV3Schema") if paired else None, path)


def _settings(versions: Sequence[Obj], key: str, shared_key: str = "") -> Iterator[tuple[Obj, Any, str]]:
    """Each version's setting and its path. Upstream reports one that all versions share once, under the spec."""
    shared = all(version.get(key) == versions[0].get(key) for version in versions)
    for index, version in enumerate(versions[:1] if shared else versions):
        if key in version:
            yield version, version[key], f"spec.{shared_key or key}" if shared else f"spec.versions[{index}].{key}"


def _validate_deprecation(version: Obj, path: str) -> Iterator[FieldError]:
    if (warning := version.get("deprecationWarning")) is None:
        return
    if not version.get("deprecated"):
        yield FieldError.invalid(path, warning, "can only be set for deprecated versions")
    elif not warning:
        yield FieldError.invalid(path, warning, "must not be an empty string")
    elif len(warning.encode()) > MAX_WARNING_BYTES:
        yield FieldError.invalid(path, warning, f"must be <= {MAX_WARNING_BYTES} characters long")
    elif not warning.isprintable():
        yield FieldError.invalid(path, warning, "must only contain printable UTF-8 characters")


def _validate_scale(scale: Obj, path: str) -> Iterator[FieldError]:
    homes = {
        "specReplicasPath": [".spec"],
        "statusReplicasPath": [".status"],
        "labelSelectorPath": [".spec", ".status"],
    }
    for key, roots in homes.items():
        if not (given := scale.get(key)):
            if key != "labelSelectorPath":
                yield FieldError.required(f"{path}.{key}")
        elif not given.startswith("."):
            yield FieldError.invalid(f"{path}.{key}", given, "must be a simple json path starting with .")
        elif not any(given.startswith(f"{root}.") for root in roots):
            where = f"either {' or '.join(roots)}" if len(roots) > 1 else roots[0]
            yield FieldError.invalid(f"{path}.{key}", given, f"should be a json path under {where}")


def _validate_column(column: Obj, path: str) -> Iterator[FieldError]:
    if not column["name"]:
        yield FieldError.required(f"{path}.name")
    if (kind := column["type"]) not in _COLUMN_TYPES:
        why = f"must be one of {','.join(_COLUMN_TYPES)}"
        yield FieldError.invalid(f"{path}.type", kind, why) if kind else FieldError.required(f"{path}.type", why)
    if (form := column.get("format")) and form not in _COLUMN_FORMATS:
        yield FieldError.invalid(f"{path}.format", form, f"must be one of {','.join(_COLUMN_FORMATS)}")
    if not column["jsonPath"]:
        yield FieldError.required(f"{path}.JSONPath")
    elif not column["jsonPath"].startswith("."):
        yield FieldError.invalid(f"{path}.JSONPath", column["jsonPath"], "must be a simple json path starting with .")


def _validate_selectable(fields: Sequence[Obj], source: Obj | None, path: str) -> Iterator[FieldError]:
    if source is None:
        why = "may only be set when validations.schema is included; versions must share both or neither"
        yield FieldError.invalid(path, "", why)
        return
    root, seen = Structural(source, root=True), set()
    for index, field in enumerate(fields):
        at, text = f"{path}[{index}].jsonPath", field["jsonPath"]
        if not text:
            yield FieldError.required(at)
            continue
        try:
            resolved, schema = resolve(root, text, brackets=False)
        except ValueError as error:
            yield FieldError.invalid(at, text, f"is an invalid path: {error}")
            continue
        if resolved.split(".")[1] == "metadata":
            yield FieldError.invalid(at, text, "must not point to fields in metadata")
        if schema.type not in ("string", "boolean", "integer"):
            yield FieldError.invalid(at, text, "must point to a field of type string, boolean or integer")
        if resolved in seen:
            yield FieldError.duplicate(at, text)
        seen.add(resolved)
    if len(seen) > MAX_SELECTABLE_FIELDS:
        yield FieldError.too_many(path, len(seen), MAX_SELECTABLE_FIELDS)


def _validate_conversion(conversion: Obj) -> Iterator[FieldError]:
    strategy, webhook = conversion["strategy"], conversion.get("webhook", EMPTY)
    config_path, versions_path = "spec.conversion.webhookClientConfig", "spec.conversion.conversionReviewVersions"
    if not strategy:
        yield FieldError.required("spec.conversion.strategy")
    elif strategy not in (strategies := ("None", "Webhook")):
        yield FieldError.not_supported("spec.conversion.strategy", strategy, strategies)
    if strategy == "Webhook":
        if "clientConfig" in webhook:
            yield from validate_client_config(webhook["clientConfig"], config_path)
        else:
            yield FieldError.required(config_path, "required when strategy is set to Webhook")
        yield from validate_review_versions(webhook.get("conversionReviewVersions"), versions_path)
        return
    for path, given in (
        (config_path, "clientConfig" in webhook),
        (versions_path, webhook.get("conversionReviewVersions")),
    ):
        if given:
            yield FieldError.forbidden(path, "should not be set when strategy is not set to Webhook")
