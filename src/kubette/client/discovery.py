"""Reads the resources out of either form of discovery document."""

from collections.abc import Iterator
from typing import Any

from kubette.api.objects import Obj
from kubette.api.resource import Resource, Subresource, split_api_version

AGGREGATED = "application/json;g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList"


def from_aggregated(document: Obj) -> Iterator[Resource[Any]]:
    for group in document.get("items") or ():
        name = group.get("metadata", {}).get("name", "")
        for version in group.get("versions") or ():
            for entry in version.get("resources") or ():
                if (entry.get("responseKind") or {}).get("kind"):  # without one, it is there for its subresources
                    yield _aggregated_resource(name, version["version"], entry)


def _aggregated_resource(group: str, version: str, entry: Obj) -> Resource[Any]:
    subresources = {
        sub["subresource"]: _subresource(group, version, sub.get("responseKind") or {}, sub)
        for sub in entry.get("subresources") or ()
    }
    return Resource(
        group,
        version,
        entry["resource"],
        kind=entry["responseKind"]["kind"],
        namespaced=entry["scope"] == "Namespaced",
        singular=entry.get("singularResource", ""),
        subresources=subresources,
        **_lists(entry),
    )


def from_resource_list(document: Obj) -> Iterator[Resource[Any]]:
    group, version = split_api_version(document["groupVersion"])
    entries = document.get("resources") or ()
    subresources: dict[str, dict[str, Subresource]] = {}
    for entry in entries:
        plural, _, name = entry["name"].partition("/")
        if name:
            subresources.setdefault(plural, {})[name] = _subresource(group, version, entry, entry)
    for entry in entries:
        if "/" not in entry["name"]:
            yield Resource(
                group,
                version,
                entry["name"],
                kind=entry["kind"],
                namespaced=entry.get("namespaced", False),
                singular=entry.get("singularName", ""),
                subresources=subresources.get(entry["name"], {}),
                **_lists(entry),
            )


def _lists(entry: Obj) -> dict[str, Any]:
    keys = {"verbs": "verbs", "short_names": "shortNames", "categories": "categories"}
    return {name: tuple(entry.get(key) or ()) for name, key in keys.items()}


def _subresource(group: str, version: str, kind: Obj, entry: Obj) -> Subresource:
    own = kind.get("group", ""), kind.get("version", "")
    return Subresource(kind.get("kind", ""), tuple(entry.get("verbs") or ()), *(() if own == (group, version) else own))
