"""What is served, in both forms: one document per group and version, and the aggregated list."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

from kubette.api import errors
from kubette.api.objects import Obj
from kubette.api.requests import Reply
from kubette.api.resource import Resource, built_ins, version_rank
from kubette.registry.catalog import Catalog
from kubette.server.wire.encoding import encode
from kubette.server.wire.exchange import Document, Exchange, page_not_found
from kubette.server.wire.negotiation import JSON, offers

CUSTOM_PRIORITY, VERSION_PRIORITY = 1000, 100
_DISCOVERY = "apidiscovery.k8s.io"


@dataclass
class GroupVersion:
    group: str
    version: str
    resources: Sequence[Resource[Any]] = field(default_factory=list)
    group_priority: int = CUSTOM_PRIORITY
    version_priority: int = VERSION_PRIORITY
    current: bool = True  # false while its server cannot be reached

    @property
    def api_version(self) -> str:
        return f"{self.group}/{self.version}" if self.group else self.version


class Extensions(Protocol):
    generation: int

    def group_versions(self) -> Iterable[GroupVersion]: ...


class Discovery:
    def __init__(self, catalog: Catalog, extensions: Extensions, address: str) -> None:
        self._catalog, self._extensions, self._address = catalog, extensions, address
        self._built_at = -1, -1
        self._groups: dict[str, list[GroupVersion]] = {}
        self._aggregated: dict[tuple[str, str], Document] = {}

    def groups(self) -> Mapping[str, Sequence[GroupVersion]]:
        """Groups and their versions, each in order of preference. The core group is named ""."""
        if self._built_at != (generations := (self._catalog.generation, self._extensions.generation)):
            self._built_at, self._groups, self._aggregated = generations, self._collect(), {}
        return self._groups

    def _collect(self) -> dict[str, list[GroupVersion]]:
        resources: dict[tuple[str, str], list[Resource[Any]]] = {}
        for resource in self._catalog.resources():
            resources.setdefault((resource.group, resource.version), []).append(resource)
        served = {key: GroupVersion(*key, found) for key, found in resources.items()}
        served |= {(entry.group, entry.version): entry for entry in self._extensions.group_versions()}
        groups: dict[str, list[GroupVersion]] = {}
        for entry in sorted(served.values(), key=lambda entry: (-entry.version_priority, version_rank(entry.version))):
            groups.setdefault(entry.group, []).append(entry)
        built_in = dict.fromkeys(group for group, _, _ in built_ins())
        others = sorted(
            groups.keys() - built_in, key=lambda name: (-max(each.group_priority for each in groups[name]), name)
        )
        return {name: groups[name] for name in (*built_in, *others)}

    def paths(self) -> Iterator[str]:
        for name, versions in self.groups().items():
            yield f"/apis/{name}" if name else "/api"
            yield from (f"{'/apis' if name else '/api'}/{entry.api_version}" for entry in versions)

    def serve(self, exchange: Exchange, parts: Sequence[str]) -> Reply:
        """For a path under /api or /apis that names no resource."""
        groups = self.groups()
        if len(parts) == 1:
            return Reply(200, self._root(exchange, core=parts[0] == "api"))
        group, *rest = ["", *parts[1:]] if parts[0] == "api" else parts[1:]
        if group not in groups or len(rest) > 1 or (parts[0] == "apis" and not group):
            return page_not_found()
        if not rest:
            return Reply(200, {"kind": "APIGroup", "apiVersion": "v1", **_group(group, groups[group])})
        for entry in groups[group]:
            if entry.version == rest[0]:
                header = {"kind": "APIResourceList"} | ({"apiVersion": "v1"} if group else {})
                resources = [listed for resource in entry.resources for listed in _plain_resources(resource)]
                return Reply(200, {**header, "groupVersion": entry.api_version, "resources": resources})
        raise errors.no_such_resource()

    def unknown_resource(self, group: str) -> Reply:
        """Upstream's own groups answer with a Status, and any other with plain text."""
        if any(group == known for known, _, _ in built_ins()):
            raise errors.no_such_resource()
        return page_not_found()

    def _root(self, exchange: Exchange, *, core: bool) -> Obj | Document:
        groups = {name: versions for name, versions in self._groups.items() if (name == "") == core}
        if version := _aggregated_version(exchange.accept):
            key = "api" if core else "apis", version
            if key not in self._aggregated:
                self._aggregated[key] = _aggregated_document(groups, version)
            return self._aggregated[key]
        if core:
            addresses = [{"clientCIDR": "0.0.0.0/0", "serverAddress": self._address}]
            return {"kind": "APIVersions", "versions": ["v1"], "serverAddressByClientCIDRs": addresses}
        return {"kind": "APIGroupList", "apiVersion": "v1", "groups": [_group(*item) for item in groups.items()]}


def _aggregated_version(accept: str) -> str:
    for media, parameters in offers(accept):
        if media in (JSON, "*/*"):
            if "as" not in parameters:
                break
            wanted = parameters["as"], parameters.get("g"), parameters.get("v")
            if wanted == ("APIGroupDiscoveryList", _DISCOVERY, "v2"):
                return "v2"
    return ""


def _present(**values: Any) -> dict[str, Any]:
    return {key: value for key, value in values.items() if value}


def _group(name: str, versions: Sequence[GroupVersion]) -> Obj:
    listed = [{"groupVersion": entry.api_version, "version": entry.version} for entry in versions]
    return {"name": name, "versions": listed, "preferredVersion": listed[0]}


def _plain_resources(resource: Resource[Any]) -> Iterator[Obj]:
    yield {
        "name": resource.plural,
        "singularName": resource.singular,
        "namespaced": resource.namespaced,
        "kind": resource.kind,
        "verbs": resource.verbs,
        **_present(
            shortNames=resource.short_names,
            categories=resource.categories,
            storageVersionHash=resource.storage_version_hash,
        ),
    }
    for name, subresource in resource.subresources.items():
        yield {
            "name": f"{resource.plural}/{name}",
            "singularName": "",
            "namespaced": resource.namespaced,
            **_present(group=subresource.group, version=subresource.version),
            "kind": subresource.kind,
            "verbs": subresource.verbs,
        }


def _aggregated_document(groups: Mapping[str, Sequence[GroupVersion]], version: str) -> Document:
    items = [
        {"metadata": _present(name=name), "versions": [_aggregated_entry(entry) for entry in versions]}
        for name, versions in groups.items()
    ]
    body = {"kind": "APIGroupDiscoveryList", "apiVersion": f"{_DISCOVERY}/{version}", "metadata": {}, "items": items}
    content_type = f"{JSON};g={_DISCOVERY};v={version};as=APIGroupDiscoveryList"
    return Document.tagged(encode(body), content_type, {"Cache-Control": "public", "Vary": "Accept"})


def _aggregated_entry(entry: GroupVersion) -> Obj:
    resources = [_aggregated_resource(resource) for resource in entry.resources]
    return {
        "version": entry.version,
        **_present(resources=resources),
        "freshness": "Current" if entry.current else "Stale",
    }


def _aggregated_resource(resource: Resource[Any]) -> Obj:
    # A built-in kind leaves out the group and version that its place in the document implies.
    group, version = ("", "") if resource.schema_name else (resource.group, resource.version)
    subresources = [
        {
            "subresource": name,
            "responseKind": {"group": sub.group or group, "version": sub.version or version, "kind": sub.kind},
            "verbs": sub.verbs,
        }
        for name, sub in resource.subresources.items()
    ]
    return {
        "resource": resource.plural,
        "responseKind": {"group": group, "version": version, "kind": resource.kind},
        "scope": "Namespaced" if resource.namespaced else "Cluster",
        "singularResource": resource.singular,
        "verbs": resource.verbs,
        **_present(shortNames=resource.short_names, categories=resource.categories, subresources=subresources),
    }
