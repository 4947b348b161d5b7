"""Finds a resource by any name that kubectl takes: "po", "pod", "Pod", "deployments.apps", "jobs.v1.batch"."""

from __future__ import annotations

import difflib
from collections.abc import Sequence
from typing import Any

from kubette.api.errors import InputError
from kubette.api.objects import Obj
from kubette.api.resource import Resource


def is_named(resource: Resource[Any], text: str) -> bool:
    name, _, qualifier = text.lower().partition(".")
    known = name in (resource.plural, resource.singular, *resource.short_names) or name == resource.kind.lower()
    return known and qualifier in ("", resource.group, f"{resource.version}.{resource.group}")


def resource_named(resources: Sequence[Resource[Any]], text: str) -> Resource[Any]:
    for resource in resources:
        if is_named(resource, text):
            return resource
    close = difflib.get_close_matches(text.lower(), [resource.plural for resource in resources], 1)
    hint = f": did you mean {close[0]}?" if close else ""
    raise InputError(f"the cluster has no resource type {text!r}{hint}")


def resource_of(resources: Sequence[Resource[Any]], obj: Obj) -> Resource[Any]:
    kind, api_version = obj.get("kind"), obj.get("apiVersion")
    of_kind = [resource for resource in resources if resource.kind == kind]
    for resource in of_kind:
        if resource.api_version == api_version:
            return resource
    hint = f"it is served as {of_kind[0].api_version}" if of_kind else "if it is a custom one, apply its CRD first"
    raise InputError(f"the cluster has no kind {kind} in {api_version}: {hint}")
