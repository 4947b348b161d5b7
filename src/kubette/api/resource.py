"""A resource as discovery describes it. `resources` has a constant for each built-in one."""

from __future__ import annotations

import functools
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Generic, TypeVar

from kubette.api import schema_data

T_co = TypeVar("T_co", bound=Mapping[str, Any], covariant=True)
STORED_VERBS = ("create", "delete", "deletecollection", "get", "list", "patch", "update", "watch")


@dataclass(frozen=True)
class Subresource:
    kind: str
    verbs: tuple[str, ...]
    group: str = ""  # both empty when the kind is in the parent's group and version
    version: str = ""


@dataclass(frozen=True)
class Resource(Generic[T_co]):
    """Two resources are equal when group, version and plural are."""

    group: str
    version: str
    plural: str
    kind: str = field(compare=False)
    namespaced: bool = field(compare=False)
    singular: str = field(default="", compare=False)
    verbs: tuple[str, ...] = field(default=STORED_VERBS, compare=False, repr=False)
    short_names: tuple[str, ...] = field(default=(), compare=False, repr=False)
    categories: tuple[str, ...] = field(default=(), compare=False, repr=False)
    subresources: Mapping[str, Subresource] = field(default_factory=dict, compare=False, repr=False)
    storage_version_hash: str = field(default="", compare=False, repr=False)
    schema_name: str = field(default="", compare=False, repr=False)  # built-in resources only
    columns: tuple[Mapping[str, Any], ...] = field(default=(), compare=False, repr=False)

    def __hash__(self) -> int:
        return hash(self.plural)  # resources key many tables, and a string remembers its hash

    @functools.cached_property
    def api_version(self) -> str:
        return f"{self.group}/{self.version}" if self.group else self.version

    @functools.cached_property
    def qualified_name(self) -> str:
        """As messages and CRD names have it: "pods", "deployments.apps"."""
        return f"{self.plural}.{self.group}" if self.group else self.plural


def split_api_version(api_version: str) -> tuple[str, str]:
    group, _, version = api_version.rpartition("/")
    return group, version


def version_rank(version: str) -> tuple[int, int, int, str]:
    """Sorts v2, v1, v1beta2, v1beta1, v1alpha1, and then any other name."""
    if match := re.fullmatch(r"v(\d{1,18})(?:(alpha|beta)(\d{1,18}))?", version):
        return (None, "beta", "alpha").index(match[2]), -int(match[1]), -int(match[3] or 0), ""
    return 3, 0, 0, version


@functools.cache
def built_ins() -> Mapping[tuple[str, str, str], Resource[Any]]:
    """By group, version and plural, in discovery order."""
    return {
        (entry["group"], entry["version"], entry["plural"]): _from_entry(entry) for entry in schema_data.resources()
    }


def built_in(group: str, version: str, plural: str) -> Resource[Any]:
    return built_ins()[group, version, plural]


def _from_entry(entry: Mapping[str, Any]) -> Resource[Any]:
    return Resource(
        entry["group"],
        entry["version"],
        entry["plural"],
        kind=entry["kind"],
        namespaced=entry["namespaced"],
        singular=entry["singular"],
        verbs=tuple(entry["verbs"]),
        short_names=tuple(entry.get("shortNames", ())),
        categories=tuple(entry.get("categories", ())),
        subresources={
            name: Subresource(sub["kind"], tuple(sub["verbs"]), sub.get("group", ""), sub.get("version", ""))
            for name, sub in entry["subresources"].items()
        },
        storage_version_hash=entry.get("storageVersionHash", ""),
        schema_name=entry["schema"],
        columns=tuple(entry["columns"]),
    )
