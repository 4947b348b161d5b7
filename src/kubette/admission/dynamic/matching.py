"""Whether a webhook or policy applies to a write, and how that write looks in the version that it asked for."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from kubette.api import errors
from kubette.api.memo import by_identity
from kubette.api.objects import EMPTY, Obj, dig
from kubette.api.requests import Request, User
from kubette.api.resource import split_api_version
from kubette.api.resources import NAMESPACES
from kubette.api.selectors import Selector
from kubette.registry import empties
from kubette.registry.admission import Attributes
from kubette.registry.auth.rbac import Authorizer, Decision
from kubette.registry.catalog import Catalog
from kubette.registry.reader import Reader
from kubette.registry.strategy import Strategy
from kubette.tasks import Scope

_WRITE_OPTIONS = ("fieldManager", "fieldValidation")
selector_of = by_identity(Selector.from_spec)


class Match(NamedTuple):
    attributes: Attributes
    strategy: Strategy  # of the version that was asked for

    async def shown(self, obj: Obj | None) -> Obj | None:
        return await _converted(obj, self.attributes.strategy, self.strategy)

    async def taken_back(self, obj: Obj) -> Obj | None:
        return await _converted(obj, self.strategy, self.attributes.strategy)

    async def request(self) -> dict[str, Any]:
        """The AdmissionRequest, without a uid."""
        attributes, context = self.attributes, self.attributes.context
        obj, old = await self.shown(attributes.object), await self.shown(attributes.old)
        subresource, own = context.request.subresource, attributes.strategy
        if obj and obj is attributes.object and own.resource.schema_name and obj["kind"] == own.resource.kind:
            obj = empties.restored(own.schema, obj, context.document, written=True)
            obj = empties.with_null_bytes(obj, context.document, own.byte_map) if own.byte_map else obj
        optional = {
            "subResource": subresource,
            "requestSubResource": subresource,
            "name": attributes.name,
            "namespace": namespace_of(attributes),
        }
        return {
            "kind": _kind(obj or old or self.strategy.header),
            "resource": _resource(self.strategy),
            "requestKind": _kind(attributes.object or attributes.old or attributes.strategy.header),
            "requestResource": _resource(attributes.strategy),
            **{key: value for key, value in optional.items() if value},
            "operation": attributes.operation,
            "userInfo": context.request.user.info,
            "object": obj,
            "oldObject": old,
            "dryRun": context.dry_run,
            "options": _options(attributes),
        }


async def _converted(obj: Obj | None, source: Strategy, target: Strategy) -> Obj | None:
    """An object of another kind, such as a Scale, is the same for every version."""
    if obj is None or source is target or obj["kind"] != source.resource.kind:
        return obj
    return (await target.from_storage([await source.to_storage(obj)]))[0]


def _kind(header: Obj) -> Obj:
    group, version = split_api_version(header["apiVersion"])
    return {"group": group, "version": version, "kind": header["kind"]}


def _resource(strategy: Strategy) -> Obj:
    return {
        "group": strategy.resource.group,
        "version": strategy.resource.version,
        "resource": strategy.resource.plural,
    }


def _options(attributes: Attributes) -> Obj | None:
    if attributes.operation == "CONNECT":
        return None
    query, dry_run = attributes.request.options, {"dryRun": ["All"]} if attributes.context.dry_run else {}
    given = (
        attributes.options
        if attributes.options is not None
        else {key: query[key] for key in _WRITE_OPTIONS if key in query}
    )
    return {**given, **dry_run, "kind": f"{attributes.operation.title()}Options", "apiVersion": "meta.k8s.io/v1"}


def namespace_of(attributes: Attributes) -> str:
    """A Namespace counts as inside itself."""
    return attributes.name if attributes.resource == NAMESPACES else attributes.namespace


class Matcher:
    def __init__(self, reader: Reader, catalog: Catalog, authorizer: Authorizer, scope: Scope) -> None:
        self.reader, self.catalog, self._authorizer = reader, catalog, authorizer
        self.compute = scope.compute_if_costly
        self.compiled_policies: dict[str, Any] = {}  # kept here by `policies`, so that they end with the cluster

    def match_rules(self, attributes: Attributes, rules: Sequence[Obj], match_policy: str) -> Match | None:
        """An exact match comes before one through another version of the same objects."""
        own, catalog = attributes.strategy, self.catalog
        if not (relevant := [rule for rule in rules if _covers(rule, attributes)]):
            return None
        if any(_names_version(rule, own) for rule in relevant):
            return Match(attributes, own)
        if match_policy != "Equivalent":
            return None
        plural, subresource = own.resource.plural, attributes.request.subresource
        for rule in relevant:
            if _lists(rule["apiGroups"], own.resource.group) or plural == "events":  # only Events span two groups
                for other in (catalog[resource] for resource in catalog.resources() if resource.plural == plural):
                    served = not subresource or subresource in other.resource.subresources
                    if other.collection == own.collection and served and _names_version(rule, other):
                        return Match(attributes, other)
        return None

    async def selects(self, attributes: Attributes, criteria: Obj) -> bool:
        """Whether both the objectSelector and the namespaceSelector match."""
        if spec := criteria.get("objectSelector"):
            labelled = (obj["metadata"] for obj in (attributes.object, attributes.old) if obj and "metadata" in obj)
            if not any(selector_of(spec).matches(metadata.get("labels", EMPTY)) for metadata in labelled):
                return False
        if not (spec := criteria.get("namespaceSelector")) or not (
            attributes.namespace or attributes.resource == NAMESPACES
        ):
            return True
        namespace = (
            await self.namespace_object(attributes) if attributes.namespace else attributes.object or attributes.old
        )
        return selector_of(spec).matches(dig(namespace, "metadata", "labels") or EMPTY)

    async def namespace_object(self, attributes: Attributes) -> Obj:
        if (found := await self.reader.look_up(NAMESPACES.plural, "", attributes.namespace)) is None:
            raise errors.not_found(NAMESPACES, attributes.namespace)
        return found

    def decide(self, asked: Obj) -> Decision:
        """Answers a CEL expression that asks the authorizer."""
        user = User(asked["user"].get("username", ""), tuple(asked["user"].get("groups", ())))
        target = {key: asked[key] for key in ("group", "subresource", "namespace", "name", "path") if key in asked}
        return self._authorizer.decide(Request(asked["verb"], plural=asked.get("resource", ""), user=user, **target))


def _lists(values: Sequence[str], value: str) -> bool:
    return value in values or "*" in values


def _names_version(rule: Obj, strategy: Strategy) -> bool:
    return _lists(rule["apiGroups"], strategy.resource.group) and _lists(rule["apiVersions"], strategy.resource.version)


def _covers(rule: Obj, attributes: Attributes) -> bool:
    """Whether the rule covers the request, leaving aside its group and version."""
    resource, subresource = attributes.resource, attributes.request.subresource
    patterns = (pattern.partition("/") for pattern in rule["resources"])
    return (
        _lists(rule["operations"], attributes.operation)
        and any(plural in ("*", resource.plural) and sub in ("*", subresource) for plural, _, sub in patterns)
        and rule.get("scope", "*") in ("*", "Namespaced" if resource.namespaced else "Cluster")
        and attributes.name in rule.get("resourceNames", (attributes.name,))
    )
