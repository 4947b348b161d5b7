"""The `paths` of an OpenAPI v3 document. kubectl reads from them which patches and validation a kind supports."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from kubette.api.objects import Obj
from kubette.api.requests import APPLY_PATCH, JSON_PATCH, MERGE_PATCH, STRATEGIC_PATCH
from kubette.api.resource import Resource
from kubette.server.wire.negotiation import JSON, YAML

META = "io.k8s.apimachinery.pkg.apis.meta.v1."
SCHEMAS = "#/components/schemas/"
_WRITE = ("dryRun", "fieldManager", "fieldValidation")
_DELETE = ("dryRun", "gracePeriodSeconds", "orphanDependents", "propagationPolicy")
_SELECT = ("continue", "fieldSelector", "labelSelector", "limit", "resourceVersion", "resourceVersionMatch")
_LIST = ("allowWatchBookmarks", *_SELECT, "sendInitialEvents", "timeoutSeconds", "watch")
_TYPES = dict.fromkeys(("allowWatchBookmarks", "force", "orphanDependents", "sendInitialEvents", "watch"), "boolean")
_TYPES |= dict.fromkeys(("gracePeriodSeconds", "limit", "timeoutSeconds"), "integer")
# By verb: the method, the action, the operation's name, its parameters and its codes.
_OPERATIONS: dict[str, tuple[str, str, str, Sequence[str], Sequence[str]]] = {
    "list": ("get", "list", "list", _LIST, ("200",)),
    "create": ("post", "post", "create", _WRITE, ("200", "201", "202")),
    "deletecollection": ("delete", "deletecollection", "delete", sorted((*_DELETE, *_SELECT)), ("200",)),
    "get": ("get", "get", "read", (), ("200",)),
    "update": ("put", "put", "replace", _WRITE, ("200", "201")),
    "delete": ("delete", "delete", "delete", _DELETE, ("200", "202")),
    "patch": ("patch", "patch", "patch", (*_WRITE, "force"), ("200", "201")),
}
_COLLECTION_VERBS = ("list", "create", "deletecollection")

SchemaName = Callable[[str, str, str], str | None]  # from a group, version and kind


def reference(name: str) -> Obj:
    return {"$ref": SCHEMAS + name}


@dataclass(frozen=True)
class _Target:
    resource: Resource[Any]
    kind: tuple[str, str, str]
    name: str  # as in an operationId, after the group and version
    verbs: Sequence[str]


def resource_paths(resource: Resource[Any], list_kind: str, schema_name: SchemaName) -> Iterator[tuple[str, Obj]]:
    root = f"/apis/{resource.api_version}" if resource.group else f"/api/{resource.version}"
    scope, prefix = ("/namespaces/{namespace}", "Namespaced") if resource.namespaced else ("", "")
    collection, name = f"{root}{scope}/{resource.plural}", prefix + resource.kind
    kind = resource.group, resource.version, resource.kind
    targets = {
        collection: _Target(resource, kind, name, [verb for verb in resource.verbs if verb in _COLLECTION_VERBS]),
        f"{collection}/{{name}}": _Target(
            resource, kind, name, [verb for verb in resource.verbs if verb not in (*_COLLECTION_VERBS, "watch")]
        ),
    }
    if resource.namespaced and "list" in resource.verbs:
        targets[f"{root}/{resource.plural}"] = _Target(resource, kind, f"{resource.kind}ForAllNamespaces", ["list"])
    for subresource, served in resource.subresources.items():
        own = (served.group, served.version, served.kind) if served.version else (*kind[:2], served.kind)
        if schema_name(*own):  # exec and the proxies exchange no objects
            target = _Target(resource, own, name + subresource.title(), served.verbs)
            targets[f"{collection}/{{name}}/{subresource}"] = target
    for path, target in targets.items():
        if target.verbs:
            operations = {
                _OPERATIONS[verb][0]: _operation(target, verb, list_kind, schema_name) for verb in target.verbs
            }
            variables = [
                {"name": variable, "in": "path", "required": True, "schema": {"type": "string", "uniqueItems": True}}
                for variable in ("name", "namespace")
                if f"{{{variable}}}" in path
            ]
            yield path, {**operations, "parameters": [*variables, _parameter("pretty")]}


def _parameter(name: str) -> Obj:
    return {"name": name, "in": "query", "schema": {"type": _TYPES.get(name, "string"), "uniqueItems": True}}


def _operation(target: _Target, verb: str, list_kind: str, schema_name: SchemaName) -> Obj:
    _, action, operation_name, parameters, codes = _OPERATIONS[verb]
    resource, (group, version, kind) = target.resource, target.kind
    words = (resource.group.removesuffix(".k8s.io") or "core").replace("-", ".").split(".")
    group_name = "".join(word.capitalize() for word in words)
    own = schema_name(group, version, kind) or ""
    answer = META + "Status" if verb.startswith("delete") else own
    if verb == "list":
        answer = schema_name(group, version, list_kind) or own
    content = {media: {"schema": reference(answer)} for media in (JSON, YAML)}
    collective = "Collection" if verb == "deletecollection" else ""
    operation = {
        "tags": [f"{group_name[0].lower()}{group_name[1:]}_{resource.version}"],
        "operationId": f"{operation_name}{group_name}{resource.version.capitalize()}{collective}{target.name}",
        "parameters": [_parameter(name) for name in parameters],
        "responses": {
            **{code: {"description": "OK", "content": content} for code in codes},
            "401": {"description": "Unauthorized"},
        },
        "x-kubernetes-action": action,
        "x-kubernetes-group-version-kind": {"group": group, "version": version, "kind": kind},
    }
    if verb == "patch":
        types = [APPLY_PATCH, JSON_PATCH, MERGE_PATCH]
        if resource.schema_name:
            types.append(STRATEGIC_PATCH)
        body = {media: {"schema": reference(META + "Patch")} for media in types}
        operation["requestBody"] = {"content": body, "required": True}
    elif verb in ("create", "update"):
        operation["requestBody"] = {"content": {"*/*": {"schema": reference(own)}}, "required": True}
    elif verb.startswith("delete"):
        operation["requestBody"] = {"content": {"*/*": {"schema": reference(META + "DeleteOptions")}}}
    return operation
