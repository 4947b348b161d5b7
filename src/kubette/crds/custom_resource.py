"""The strategy of one served version of a CRD."""

from __future__ import annotations

import base64
import hashlib
import threading
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any

from kubette.api import errors
from kubette.api.errors import FieldError
from kubette.api.objects import EMPTY, Obj, dig, is_terminating, key_of, revision_of, with_metadata
from kubette.api.requests import APPLY_PATCH, Reply
from kubette.api.resource import Resource, Subresource, version_rank
from kubette.api.resources import CUSTOM_RESOURCE_DEFINITIONS
from kubette.api.schema import ANY, Schema
from kubette.crds import conversion, validation
from kubette.crds.columns import Columns, steps_of, text_reader, value_at
from kubette.crds.pruning import Pruner
from kubette.crds.structural import ABSENT, PRESERVE, Structural, canonical, old_field, same
from kubette.fieldmanager.go_values import go_text, go_type
from kubette.registry.call import Call
from kubette.registry.checks import MAX_INT32
from kubette.registry.metadata import BUILT_IN_FINALIZERS
from kubette.registry.reader import Reader
from kubette.registry.scalars import Mismatch
from kubette.registry.strategy import Cells, Context, Draft, ScalePaths, Strategy
from kubette.registry.verbs import writes
from kubette.registry.webhooks import WebhookClient
from kubette.tasks import Scope
from kubette.tasks.threads import back_on_loop, charge_for

_VERBS = ("delete", "deletecollection", "get", "list", "patch", "create", "update", "watch")
_SUBRESOURCE_VERBS = ("get", "patch", "update")
_ANYTHING = {"type": "object", PRESERVE: True}
# After one of these, a CEL rule could not rely on the types and sizes that it was checked against.
_BLOCKING = {f"FieldValue{reason}" for reason in ("NotSupported", "Required", "TooLong", "TooMany", "TypeInvalid")}
_UNCHECKED = (
    "some validation rules were not checked because the object was invalid; "
    "correct the existing errors to complete validation"
)


def served_versions(crd: Obj, reader: Reader, webhooks: WebhookClient, scope: Scope) -> list[CustomStrategy]:
    """The preferred version first."""
    spec = crd["spec"]
    schemas = {
        f"{spec['group']}/{version['name']}": Structural(
            dig(version, "schema", "openAPIV3Schema") or _ANYTHING, root=True
        )
        for version in spec["versions"]
    }
    served = sorted((each for each in spec["versions"] if each["served"]), key=lambda each: version_rank(each["name"]))
    return [CustomStrategy(crd, version, schemas, reader, webhooks, scope) for version in served]


def storage_version(crd: Obj) -> str:
    return next((version["name"] for version in crd["spec"]["versions"] or () if version["storage"]), "")


def _resource_of(crd: Obj, version: Obj) -> Resource[Any]:
    spec, names, declared = crd["spec"], crd["status"]["acceptedNames"], version.get("subresources", EMPTY)
    subresources = {
        "status": Subresource(names["kind"], _SUBRESOURCE_VERBS),
        "scale": Subresource("Scale", _SUBRESOURCE_VERBS, "autoscaling", "v1"),
    }
    digest = hashlib.sha256(f"{spec['group']}/{storage_version(crd)}/{names['kind']}".encode()).digest()
    return Resource(
        spec["group"],
        version["name"],
        names["plural"],
        kind=names["kind"],
        namespaced=spec["scope"] == "Namespaced",
        singular=names.get("singular", ""),
        verbs=_VERBS,
        short_names=tuple(names.get("shortNames", ())),
        categories=tuple(names.get("categories", ())),
        subresources={name: each for name, each in subresources.items() if name in declared},
        storage_version_hash=base64.b64encode(digest[:8]).decode(),
    )


def _deprecation(crd: Obj, version: Obj, kind: str) -> str:
    if not version.get("deprecated"):
        return ""
    group, name = crd["spec"]["group"], version["name"]
    current = (each["name"] for each in crd["spec"]["versions"] if each["served"] and not each.get("deprecated"))
    best = min([name, *current], key=version_rank)
    advice = f"; use {group}/{best} {kind}" if best != name else ""
    warning: str = version.get("deprecationWarning", f"{group}/{name} {kind} is deprecated{advice}")
    return warning


class CustomStrategy(Strategy):
    tracks_generation = True
    unconditional_update = False
    strategic_patch = False
    standard_finalizers = False
    untracked_in_every_version = False

    def __init__(
        self,
        crd: Obj,
        version: Obj,
        schemas: Mapping[str, Structural],
        reader: Reader,
        webhooks: WebhookClient,
        scope: Scope,
    ) -> None:
        super().__init__(_resource_of(crd, version))
        spec, self._reader, self._webhooks = crd["spec"], reader, webhooks
        self._version, self._schemas, self._compute = version, schemas, scope.compute_if_costly
        self._conversion = spec.get("conversion", EMPTY)
        self._stored_as = f"{spec['group']}/{storage_version(crd)}"
        self._defined_at = reader.revision
        self._handed_on = threading.local()  # from `validate` to `warnings`, which runs straight after it
        self.structural = schemas[self.resource.api_version]
        self.list_kind = crd["status"]["acceptedNames"].get("listKind") or self.list_kind
        self.deprecation = _deprecation(crd, version, self.resource.kind)
        # Objects that are older than this schema are pruned and defaulted as they are read.
        self.converts = len(schemas) > 1 or reader.has_any(self.collection)
        self.converts_labels = self._conversion.get("strategy") == "Webhook"
        paths = (field["jsonPath"] for field in version.get("selectableFields", ()))
        self.selectable_fields = {path.removeprefix("."): text_reader(path) for path in paths}
        self.handlers["create", ""] = self._create
        self._scale = dig(version, "subresources", "scale")
        if scale := self._scale:
            replicas = steps_of(scale["specReplicasPath"]), steps_of(scale["statusReplicasPath"])
            self.scale = ScalePaths(*replicas, text_reader(scale.get("labelSelectorPath", "")))

    @cached_property
    def schema(self) -> Schema:
        return self.structural.managed

    @cached_property
    def blank(self) -> Obj:
        return {"metadata": {}}

    def decode(self, document: Obj, old: Obj | None, *, keep_nulls: bool = False) -> tuple[Draft, list[str]]:
        for key in ("kind", "apiVersion"):
            if not document.get(key):
                raise Mismatch(f"Object '{key.replace('kind', 'Kind')}' is missing")
        pruner = Pruner(keep_nulls=keep_nulls)
        return dict(pruner.prune(self.structural, document, old or ABSENT)), pruner.unknown

    def decode_with_nulls(self, document: Obj, old: Obj | None) -> tuple[Draft, list[str]]:
        return self.decode(document, old, keep_nulls=True)

    def show_empties(self, context: Context, obj: Draft) -> bool:
        """Decoding drops none. But a null that validation lets pass must be pruned before it is stored."""
        return b"null" in canonical(obj)

    def without_empties(self, obj: Draft) -> Draft:
        return dict(self._pruned(obj, defaults=False))

    def schema_in(self, api_version: str) -> Schema | None:
        """A version that was removed is not forgotten: as upstream, the conversion to it fails."""
        return self._schemas[api_version].managed if api_version in self._schemas else ANY

    async def convert(self, obj: Obj, api_version: str) -> Obj:
        if api_version not in self._schemas:
            raise errors.unclassified(f"request to convert CR to an invalid group/version: {api_version}")
        how = self._conversion if obj.keys() - self.header.keys() else EMPTY  # no webhook is asked about a bare header
        return (await back_on_loop(lambda: conversion.convert(self._webhooks, how, [obj], api_version)))[0]

    def may_not_fit(self, obj: Obj) -> bool:
        return len(self._schemas) > 1 or revision_of(obj) <= self._defined_at

    async def to_storage(self, obj: Obj) -> Obj:
        (stored,) = await self._in_version([obj], self._stored_as)
        return stored if stored is obj else await self._compute(lambda: self._pruned(stored, defaults=True))

    async def from_storage(self, objects: Sequence[Obj]) -> Sequence[Obj]:
        def current() -> list[Obj]:
            return [obj if revision_of(obj) > self._defined_at else self._pruned(obj, defaults=True) for obj in objects]

        return await self._in_version(await self._compute(current), self.resource.api_version)

    def has_hidden_change(self, context: Context) -> bool:
        """Upstream tidies an apply only as it stores it, so `labels: {}` or `status: null` counts as a change."""
        if context.request.patch_type != APPLY_PATCH or (document := context.document) is None:
            return False
        if context.request.subresource == "status" and document.get("status", EMPTY) is None:
            return True
        return any(
            value in (None, {}, []) and key != "creationTimestamp" for key, value in document["metadata"].items()
        )

    def needs_rewrite(self, obj: Obj) -> bool:
        """An update that changes nothing still migrates an object to the storage version, and saves its defaults."""
        stored = self.converts and self._reader.get(self.collection, *key_of(obj))
        if not stored:
            return False
        return stored["apiVersion"] != self._stored_as or self._pruned(stored, defaults=True) is not stored

    async def _in_version(self, objects: Sequence[Obj], api_version: str) -> Sequence[Obj]:
        if not (others := [obj for obj in objects if obj["apiVersion"] != api_version]):
            return objects
        converted = await conversion.convert(self._webhooks, self._conversion, others, api_version)
        pruned = iter(await self._compute(lambda: [self._pruned(obj, defaults=False) for obj in converted]))
        return [obj if obj["apiVersion"] == api_version else next(pruned) for obj in objects]

    def _pruned(self, obj: Obj, *, defaults: bool) -> Obj:
        if (schema := self._schemas.get(obj["apiVersion"])) is None:
            return obj
        charge_for(obj)
        try:
            pruned: Obj = Pruner(defaults=defaults).prune(schema, obj, {"metadata": obj["metadata"]})
        except Mismatch:
            return obj  # it must stay readable, so that it can be repaired or deleted
        return obj if pruned == obj else pruned

    async def _create(self, call: Call) -> Reply:
        """The wrong kind is a 422 here, and a 400 for a built-in resource."""
        body, kind = call.request.body, self.resource.kind
        if (given := value_at(body, ["kind"])) and given != kind:
            name = str(value_at(body, ["metadata", "name"]) or "")
            raise call.invalid(name, [FieldError.invalid("kind", given, f"must be {kind}")])
        return await writes.create(call)

    def prepare_create(self, context: Context, obj: Draft) -> None:
        crd = self._reader.get(CUSTOM_RESOURCE_DEFINITIONS.qualified_name, "", self.collection)
        if crd is None:
            raise errors.no_such_resource()
        if is_terminating(crd):
            why = "create not allowed while custom resource definition is terminating"
            raise errors.forbidden(self.resource, obj["metadata"].get("name", ""), why)
        status = self.structural.properties.get("status")
        if self.has_status and status and status.default is not None:
            obj["status"] = Pruner().prune(status, status.default)

    def changes_generation(self, obj: Obj, old: Obj) -> bool:
        keys = (obj.keys() | old.keys()) - {"metadata"}
        return not all(same(old_field(obj, key), old_field(old, key)) for key in keys)

    def prepare_status(self, context: Context, obj: Draft, old: Obj) -> None:
        status = {key: obj[key] for key in ("status",) if key in obj}
        kept = with_metadata(old, managedFields=obj["metadata"].get("managedFields"))
        obj.clear()
        obj |= {key: value for key, value in kept.items() if key != "status"} | status

    def validate(self, obj: Obj, old: Obj | None) -> Iterable[FieldError]:
        if "has_rules" not in vars(self.structural):  # the first object pays for a walk over the whole schema
            charge_for(self.structural.source)
        problems = validation.violations(self.structural, obj, old or ABSENT)
        problems += self._scale_violations(obj, "specReplicasPath", "statusReplicasPath")
        problems += validation.embedded_violations(self.structural, obj)
        self._handed_on.ratcheted = []
        return self._with_rules(problems, obj, old, self._handed_on.ratcheted)

    def validate_status(self, obj: Obj, old: Obj) -> Iterable[FieldError]:
        problems = []
        if "status" in obj and (schema := self.structural.properties.get("status")):
            problems = [
                FieldError(
                    problem.reason, f"status.{problem.field}".removesuffix(f".{validation.NO_FIELD}"), problem.message
                )
                for problem in validation.violations(schema, obj["status"], old.get("status"))
            ]
        problems += self._scale_violations(obj, "statusReplicasPath")
        return self._with_rules(problems, obj, old, None)

    def _with_rules(
        self, problems: list[FieldError], obj: Obj, old: Obj | None, ratcheted: list[str] | None
    ) -> list[FieldError]:
        repeated = list(validation.duplicates(self.structural, obj))
        if repeated and not (old and any(validation.duplicates(self.structural, old))):
            problems += repeated
        if not self.structural.has_rules:
            return problems
        if any(problem.reason in _BLOCKING for problem in problems):
            return [*problems, FieldError.invalid(validation.NO_FIELD, None, _UNCHECKED)]
        from kubette.crds.cel_rules import broken_rules

        return problems + broken_rules(self.structural, obj, old or ABSENT, ratcheted=ratcheted)

    def _scale_violations(self, obj: Obj, *replica_paths: str) -> Iterator[FieldError]:
        if not self._scale:
            return
        for path in (self._scale[key] for key in replica_paths):
            *steps, last = steps_of(path)
            replicas = holder.get(last, 0) if type(holder := value_at(obj, steps)) is dict else 0
            if type(replicas) is not int:
                found = f"{go_text(replicas)} is of the type {go_type(replicas)}"
                yield FieldError.invalid(path, 0, f"{path} accessor error: {found}, expected int64")
            elif replicas and replicas < 0:
                yield FieldError.invalid(path, replicas, "should be a non-negative integer")
            elif replicas and replicas > MAX_INT32:
                yield FieldError.invalid(path, replicas, f"should be less than or equal to {MAX_INT32}")
        if (path := self._scale.get("labelSelectorPath")) and not isinstance(value_at(obj, steps_of(path)), str | None):
            yield FieldError.invalid(path, "", f"{path} accessor error: the value is not a string")

    def warnings(self, obj: Obj, old: Obj | None) -> Iterator[str]:
        yield from self._handed_on.ratcheted
        known = (*(old["metadata"].get("finalizers", ()) if old else ()), *BUILT_IN_FINALIZERS)
        for name in sorted(obj["metadata"].get("finalizers", ())):
            if "/" not in name and name not in known:
                form = "finalizer name including a path (/)" if "." in name else "finalizer name"
                why = "to avoid accidental conflicts with other finalizer writers"
                yield f"metadata.finalizers: {errors.quote(name)}: prefer a domain-qualified {form} {why}"

    @cached_property
    def _columns(self) -> Columns:
        return Columns(self._version.get("additionalPrinterColumns", ()))

    @property
    def columns(self) -> Sequence[Mapping[str, Any]]:
        return self._columns.headers

    def cells(self, obj: Obj, now: float) -> Cells:
        return self._columns.cells(obj, now)
