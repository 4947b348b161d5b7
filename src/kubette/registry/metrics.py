"""The API's metrics: requests, whether over HTTP or in the process, and stored objects."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

from kubette.api.requests import APPLY_PATCH, Request
from kubette.telemetry.metrics import Family, Histogram, Sample

if TYPE_CHECKING:
    from kubette.registry.catalog import Catalog
    from kubette.store import Cache

TARGET_LABELS = ("verb", "group", "version", "resource", "subresource", "scope", "component")
TOTAL = Family("apiserver_request_total", "counter", "Requests answered.", (*TARGET_LABELS, "dry_run", "code"))
DURATION = Family("apiserver_request_duration_seconds", "histogram", "Time to answer.", (*TARGET_LABELS, "dry_run"))
OBJECTS = Family("apiserver_resource_objects", "gauge", "Stored objects.", ("group", "resource"))
OLD_OBJECTS = Family("apiserver_storage_objects", "gauge", "Stored objects, by qualified resource.", ("resource",))
BUCKETS = (0.005, 0.025, 0.05, 0.1, 0.2, 0.4, 0.6, 0.8, 1, 1.25, 1.5, 2, 3, 4, 5, 6, 8, 10, 15, 20, 30, 45, 60)
MAX_SERIES = 20_000  # custom resources may come and go for ever
_METHODS = {"create": "POST", "update": "PUT", "deletecollection": "DELETE"}
_METHODS |= {verb: verb.upper() for verb in ("get", "list", "watch", "patch", "delete", "post", "put", "head")}
_PATHS = {f"/{name}" for name in ("healthz", "livez", "readyz", "metrics", "version", "api", "apis", "openapi")}
_CONNECTING = ("exec", "attach", "portforward", "proxy")
_UNKNOWN = ("other", "", "", "", "", "", "")


class RequestMetrics:
    def __init__(self, catalog: Catalog, cache: Cache) -> None:
        self._catalog, self._cache = catalog, cache
        self._series: dict[tuple[str, ...], Histogram] = {}  # by the values of TOTAL's labels
        self._shortcuts: dict[tuple[object, ...], Histogram] = {}  # to those, by what a request has at hand

    def count(self, request: Request, code: int, seconds: float) -> None:
        dry = "dryRun" in request.options
        key = (
            request.verb,
            request.plural,
            request.subresource,
            request.group,
            request.version,
            not request.name,
            not request.namespace,
            request.patch_type == APPLY_PATCH,
            dry,
            code,
        )
        if (histogram := self._shortcuts.get(key)) is None:
            labels = (*self.target_of(request), "All" if dry else "", str(code))
            if labels not in self._series and len(self._series) >= MAX_SERIES:
                labels = (*_UNKNOWN, "", str(code))
            histogram = self._series.setdefault(labels, Histogram(BUCKETS))
            if labels[TARGET_LABELS.index("resource")]:
                self._shortcuts[key] = histogram
        histogram.observe(seconds)

    def target_of(self, request: Request) -> tuple[str, ...]:
        """The values of `TARGET_LABELS`. None is a client's own text, so no client can add series at will."""
        verb, subresource = _METHODS.get(request.verb, "other"), request.subresource
        if not request.plural:
            root = "/".join(request.path.split("/", 2)[:2])
            return verb, "", "", "", root if root in _PATHS else "", "", ""
        # The kind's own strategy is not needed, and loading every one would slow the start.
        strategy = self._catalog.find_to_read(request.group, request.version, request.plural)
        if strategy is None or (subresource and subresource not in strategy.resource.subresources):
            return verb, *_UNKNOWN[1:]
        if subresource in _CONNECTING or (subresource, request.plural) == ("log", "pods"):
            verb = "CONNECT"
        elif request.patch_type == APPLY_PATCH:
            verb = "APPLY"
        is_single = request.name or request.verb == "create"
        scope = "resource" if is_single else "namespace" if request.namespace else "cluster"
        return verb, request.group, request.version, request.plural, subresource, scope, "apiserver"

    def samples(self) -> Iterator[Sample]:
        of_any_code: dict[tuple[str, ...], Histogram] = {}
        for labels, histogram in self._series.items():
            yield TOTAL, labels, histogram.count
            of_any_code.setdefault(labels[:-1], Histogram(BUCKETS)).merge(histogram)
        for labels, histogram in of_any_code.items():
            yield DURATION, labels, histogram
        stored = {each.qualified_name: each for each in self._catalog.resources() if "watch" in each.verbs}
        for name, resource in stored.items():
            if self._catalog[resource].collection == name:
                yield OBJECTS, (resource.group, resource.plural), (count := len(self._cache.list(name)))
                yield OLD_OBJECTS, (name,), count
