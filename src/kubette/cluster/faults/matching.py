"""Picks requests by user, verb, resource and name, for faults and for the record of requests."""

from __future__ import annotations

from fnmatch import fnmatchcase
from typing import TYPE_CHECKING

import msgspec

from kubette.api.requests import Request
from kubette.cluster.api.lookup import is_named
from kubette.cluster.wiring.identity import OWN_USER_NAMES

if TYPE_CHECKING:
    from kubette.registry.catalog import Catalog


class Match(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """What is None matches anything, except that the cluster's own parts are matched only by their user name."""

    user: str | None = None
    verb: str | None = None
    resource: str | None = None  # as kubectl names it; "pods/status" and "pods/*" take in subresources
    namespace: str | None = None
    name: str | None = None

    def matches(self, request: Request, catalog: Catalog) -> bool:
        if self.user is None and request.user.name in OWN_USER_NAMES:
            return False
        patterns = ((self.user, request.user.name), (self.namespace, request.namespace), (self.name, name_in(request)))
        return (
            bool(request.plural)
            and self.verb in (None, request.verb)
            and all(pattern is None or fnmatchcase(value, pattern) for pattern, value in patterns)
            and self._has_resource(request, catalog)
        )

    def _has_resource(self, request: Request, catalog: Catalog) -> bool:
        if self.resource is None:
            return True
        name, _, subresource = self.resource.partition("/")
        if subresource not in ("*", request.subresource):
            return False
        strategy = catalog.find(request.group, request.version, request.plural)
        return is_named(strategy.resource, name) if strategy else name == request.plural


def name_in(request: Request) -> str:
    """The name of the object, which a create has only in its body."""
    if request.name or not isinstance(request.body, dict):
        return request.name
    metadata = request.body.get("metadata")
    return str(metadata.get("name") or metadata.get("generateName") or "") if isinstance(metadata, dict) else ""


def target_of(request: Request) -> str:
    return f"{request.plural}/{request.subresource}" if request.subresource else request.plural
