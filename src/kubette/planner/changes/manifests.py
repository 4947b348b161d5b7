"""Reads the manifests of a question, and refuses those that kubectl would refuse.

A dump is read leniently, since it tells what is. A manifest is read strictly: if a misspelt kind or field were dropped,
the plan would be about another change than the one that was meant, and would usually call it safe.
"""

from __future__ import annotations

import difflib
import functools
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from kubette.api.errors import InputError
from kubette.api.objects import Obj, dig
from kubette.api.resource import Resource, built_ins, split_api_version
from kubette.api.schema import Schema, named_schema, schema_of
from kubette.formats import files
from kubette.formats.files import Document, FilePath
from kubette.planner.changes.targets import Target
from kubette.planner.dumps.dump import decoded
from kubette.planner.dumps.notes import some
from kubette.planner.dumps.sources import read_manifests
from kubette.registry.decoding import unknown_fields
from kubette.registry.scalars import Mismatch

MAX_REPLICAS = 150_000  # the most pods that Kubernetes supports in a cluster


class Manifest(NamedTuple):
    resource: Resource[Any]
    document: Document  # as it was written, but placed in its namespace
    obj: Obj  # decoded
    stands_for: str = ""  # the custom workload that this Deployment stands in for

    @property
    def target(self) -> Target:
        return Target(self.resource, (self.obj["metadata"].get("namespace", ""), self.obj["metadata"].get("name", "")))


def documents_in(paths: Sequence[FilePath]) -> list[Document]:
    """Raises `InputError`."""
    found = []
    for path in paths:
        if not (documents := list(files.objects_in(read_manifests(path)))):
            raise InputError(f"{files.source_name(path)}: there is no Kubernetes object in it")
        found += documents
    for document in found:
        document.check_depth()
    return found


@functools.cache
def _served() -> dict[tuple[str, str], Resource[Any]]:
    return {(each.api_version, each.kind): each for each in built_ins().values()}


def resource_of(document: Document, definitions: Sequence[Obj]) -> Resource[Any] | None:
    """None for a kind that a CRD may define. Raises `InputError` for one that no cluster of this version serves."""
    api_version, kind = document.value["apiVersion"], document.value["kind"]
    if resource := _served().get((api_version, kind)):
        return resource
    group, _ = split_api_version(api_version)
    known = list(_served())
    if "." in group and group not in {each.group for each in built_ins().values()}:
        defined = [header for header in _headers_of(definitions) if split_api_version(header[0])[0] == group]
        if (api_version, kind) in defined or not _is_misspelt(group, kind, defined):
            return None
        known = defined or known
    if versions := [version for version, other in known if other == kind]:
        hint = f": it is served as {' and '.join(versions)}"
    else:
        hint = "".join(f" (did you mean {each}?)" for each in difflib.get_close_matches(kind, [k for _, k in known], 1))
    raise document.error(f'no matches for kind "{kind}" in version "{api_version}"{hint}')


def _headers_of(definitions: Sequence[Obj]) -> Iterator[tuple[str, str]]:
    for spec in (each["spec"] for each in definitions):
        served = (each for each in spec.get("versions") or () if each.get("served"))
        yield from ((f"{spec['group']}/{each['name']}", spec["names"]["kind"]) for each in served)


def _is_misspelt(group: str, kind: str, defined: Sequence[tuple[str, str]]) -> bool:
    """The cluster may have CRDs that are not known here, so only a near miss counts."""
    if defined:
        return bool(difflib.get_close_matches(kind, [each for _, each in defined], 1, 0.88))
    groups = [each.group for each in built_ins().values() if each.kind == kind]
    return bool(groups) and (group.endswith(".k8s.io") or bool(difflib.get_close_matches(group, groups, 1, 0.85)))


def check_fields(resource: Resource[Any], document: Document) -> None:
    """Raises `InputError`. A server ignores the status of a manifest, and so does this."""
    _refuse_unknown(named_schema(resource.schema_name), document, ("status",))


def check_custom_fields(document: Document, definitions: Sequence[Obj]) -> None:
    """Against the last of the CRDs that defines it, if any does. Raises `InputError`."""
    group, version = split_api_version(document.value["apiVersion"])
    for spec in (each["spec"] for each in reversed(definitions)):
        if (spec["group"], spec["names"]["kind"]) == (group, document.value["kind"]):
            schemas = (
                dig(each, "schema", "openAPIV3Schema") for each in spec["versions"] or () if each["name"] == version
            )
            if (schema := next(schemas, None)) and not spec.get("preserveUnknownFields"):
                _refuse_unknown(schema_of(schema), document, ("apiVersion", "kind", "metadata", "status"))
            return


def _refuse_unknown(schema: Schema, document: Document, unchecked: Sequence[str]) -> None:
    paths = unknown_fields(schema, {key: item for key, item in document.value.items() if key not in unchecked})
    if unknown := [f'"{path}"' for path in paths if "$" not in path]:  # with a $ it is a patch's directive
        name = document.value["metadata"].get("name", "")
        raise document.error(f"{document.value['kind']} {name}: unknown field {some(unknown)}")


def manifest_of(resource: Resource[Any], document: Document, default_namespace: str) -> Manifest:
    """Raises `InputError`."""
    metadata = document.value["metadata"]
    namespace = (metadata.get("namespace") or default_namespace) if resource.namespaced else None
    value = {**document.value, "metadata": {**metadata, "namespace": namespace}}
    try:
        obj = decoded(resource, value)
    except (Mismatch, ValueError) as error:
        raise document.error(f"{resource.kind} {metadata.get('name', '')}: {error}") from None
    if (dig(obj, "spec", "replicas") or 0) > MAX_REPLICAS:
        raise document.error(f"spec.replicas is limited to {MAX_REPLICAS:,}")
    return Manifest(resource, document._replace(value=value), obj)
