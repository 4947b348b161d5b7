"""CustomResourceDefinition."""

import re
from collections.abc import Iterable, Iterator
from typing import Any

from kubette.api.errors import FieldError
from kubette.api.objects import Obj, annotations_of, finalizers_of, has_condition, with_metadata
from kubette.crds import status
from kubette.crds.custom_resource import storage_version
from kubette.crds.definition import spec, structure
from kubette.crds.structural import canonical
from kubette.registry.decoding import Defaults
from kubette.registry.scalars import Mismatch
from kubette.registry.strategy import Context, Draft, Strategy, keep_metadata

_PACKAGE = "io.k8s.apiextensions-apiserver.pkg.apis.apiextensions.v1"
_EMPTY_KEYWORD = re.compile(
    rb'"(required|enum|(all|any|one)Of|x-kubernetes-[a-z-]+)":\[]|"(\w*roperties|definitions|dependencies)":{}'
)
DEFAULTS = Defaults({f"{_PACKAGE}.ServiceReference": {"port": 443}})


@DEFAULTS.of(f"{_PACKAGE}.CustomResourceDefinition")
def _default_definition(crd: dict[str, Any]) -> None:
    stored = [version["name"] for version in crd["spec"]["versions"] or () if version["storage"]]
    if stored and not crd["status"].get("storedVersions"):
        crd["status"] = {**crd["status"], "storedVersions": stored[:1]}


@DEFAULTS.of(f"{_PACKAGE}.CustomResourceDefinitionSpec")
def _default_spec(spec: dict[str, Any]) -> None:
    if kind := spec["names"]["kind"]:
        spec["names"] = {"singular": kind.lower(), "listKind": f"{kind}List", **spec["names"]}
    spec.setdefault("conversion", {"strategy": "None"})


@DEFAULTS.of(f"{_PACKAGE}.JSONSchemaProps")
def _default_schema(schema: dict[str, Any]) -> None:
    """These keywords are unions, whose type the decoder does not know."""
    if schema.get("items") == []:
        del schema["items"]
    if any(not isinstance(schema.get(key, True), bool | dict) for key in ("additionalProperties", "additionalItems")):
        raise Mismatch("boolean or JSON schema expected")


class CustomResourceDefinitionStrategy(Strategy):
    defaults = DEFAULTS
    tracks_generation = True
    unconditional_update = False
    standard_finalizers = False
    status_untracked = (("metadata",), ("spec",))
    sees_empties = (("spec", "versions", "schema", "openAPIV3Schema"),)

    def show_empties(self, context: Context, obj: Draft) -> bool:
        """A search of the text spares most schemas, which can be large, a walk."""
        return bool(_EMPTY_KEYWORD.search(canonical(context.document))) and super().show_empties(context, obj)

    def changes_generation(self, obj: Obj, old: Obj) -> bool:
        has_empties = _EMPTY_KEYWORD.search(canonical(obj["spec"]))
        return super().changes_generation(self.without_empties(dict(obj)) if has_empties else obj, old)

    def prepare_create(self, context: Context, obj: Draft) -> None:
        _record_storage_version(obj)

    def prepare_update(self, context: Context, obj: Draft, old: Obj) -> None:
        _record_storage_version(obj)

    def prepare_status(self, context: Context, obj: Draft, old: Obj) -> None:
        keep_metadata(obj, old, "labels", "annotations", "ownerReferences")
        obj["spec"] = old["spec"]

    def validate(self, obj: Obj, old: Obj | None) -> Iterator[FieldError]:
        name, wanted = obj["metadata"].get("name"), obj["spec"]
        if old:
            yield from _changed_identity(wanted, old)
            if (
                has_condition(old, "Established")
                and status.has_usable_bundle(old)
                and not status.has_usable_bundle(obj)
            ):
                why = "unable to load root certificates: unable to parse bytes as PEM block"
                yield FieldError.invalid("spec.conversion.webhookClientConfig.caBundle", "", why)
        elif name and name != f"{wanted['names']['plural']}.{wanted['group']}":
            yield FieldError.invalid("metadata.name", name, 'must be spec.names.plural+"."+spec.group')
        if not old or wanted != old["spec"]:
            yield from spec.validate_spec(wanted, old and old["spec"])
        yield from _validate_stored_versions(obj)
        yield from _validate_approval(obj, old)

    def validate_status(self, obj: Obj, old: Obj) -> Iterable[FieldError]:
        return spec.validate_names(obj["status"]["acceptedNames"], "status.acceptedNames")

    def warnings(self, obj: Obj, old: Obj | None) -> Iterable[str]:
        if old and obj["spec"] == old["spec"]:
            return ()
        known = structure.unknown_formats(old["spec"]) if old else []
        return [f'unrecognized format "{form}"' for form in structure.unknown_formats(obj["spec"]) if form not in known]

    def first_deletion(self, obj: Obj, now: str) -> Obj:
        message = "CustomResourceDefinition marked for deletion; CustomResource deletion will begin soon"
        pending = status.condition("Terminating", True, "InstanceDeletionPending", message)
        marked = with_metadata(obj, finalizers=list(dict.fromkeys([*finalizers_of(obj), status.CLEANUP_FINALIZER])))
        return {**marked, "status": status.with_conditions(obj["status"], [pending], now)}


def _record_storage_version(obj: Draft) -> None:
    stored = obj["status"].get("storedVersions") or []
    if any(version["storage"] for version in obj["spec"]["versions"] or ()) and storage_version(obj) not in stored:
        obj["status"] = {**obj["status"], "storedVersions": [*stored, storage_version(obj)]}


def _changed_identity(new: Obj, old_crd: Obj) -> Iterator[FieldError]:
    old = old_crd["spec"]
    fixed = [("group", new, old), ("names.plural", new["names"], old["names"])]
    if has_condition(old_crd, "Established"):
        fixed += [("scope", new, old), ("names.kind", new["names"], old["names"])]
    for path, now, before in fixed:
        if now[key := path.rpartition(".")[2]] != before[key]:
            yield FieldError.immutable(f"spec.{path}", now[key])


def _validate_stored_versions(obj: Obj) -> Iterator[FieldError]:
    path, versions = "status.storedVersions", obj["spec"]["versions"] or ()
    if not (stored := obj["status"].get("storedVersions")):
        yield FieldError.invalid(path, stored, "must have at least one stored version")
        return
    unlisted = set(stored)
    for version in versions:
        if version["storage"] and version["name"] not in unlisted:
            yield FieldError.invalid(path, stored, f"must have the storage version {version['name']}")
        unlisted.discard(version["name"])
    for index, name in enumerate(stored):
        if name in unlisted:
            why = f"missing from spec.versions; {name} was a storage version, so migrate its objects and update {path}"
            yield FieldError.invalid(f"{path}[{index}]", name, why)


def _validate_approval(obj: Obj, old: Obj | None) -> Iterator[FieldError]:
    approval = status.approval_of(obj)
    if not status.is_protected(obj["spec"]["group"]) or (old and status.approval_of(old) == approval):
        return
    path = f"metadata.annotations[{status.APPROVAL}]"
    why = f'protected groups must have approval annotation "{status.APPROVAL}"'
    if approval == "Missing":
        yield FieldError.required(path, why)
    elif approval == "Invalid":
        why += ' with either a URL or a reason starting with "unapproved"'
        yield FieldError.invalid(path, annotations_of(obj)[status.APPROVAL], why)
