"""Serves metrics.k8s.io, for `kubectl top` and autoscalers. Samples come from the nodes, and are never stored."""

from __future__ import annotations

import functools
from collections.abc import Awaitable, Callable, Sequence
from typing import Any

from kubette.api import errors
from kubette.api.objects import Obj
from kubette.api.requests import Reply
from kubette.api.resource import Resource
from kubette.api.schema import Schema, schema_of
from kubette.api.streams import NodeStreams
from kubette.registry.call import Call
from kubette.registry.catalog import Catalog
from kubette.registry.reader import Reader
from kubette.registry.strategy import Cells, Strategy
from kubette.registry.verbs import reads

GROUP, VERSION = "metrics.k8s.io", "v1beta1"
Sampler = Callable[[Sequence[Any]], Awaitable[list[Obj]]]


def serve_usage(catalog: Catalog, reader: Reader, streams: NodeStreams) -> None:
    kinds = (("nodes", "NodeMetrics", False, streams.node_metrics), ("pods", "PodMetrics", True, streams.pod_metrics))
    for plural, kind, namespaced, sample in kinds:
        resource: Resource[Any] = Resource(GROUP, VERSION, plural, kind, namespaced, verbs=("get", "list"))
        catalog.define(resource.qualified_name, [_UsageStrategy(resource, reader, sample)])


class _UsageStrategy(Strategy):
    def __init__(self, resource: Resource[Any], reader: Reader, sample: Sampler) -> None:
        super().__init__(resource)
        self._reader, self._sample = reader, sample
        self.handlers |= {("get", ""): self._get, ("list", ""): self._list}

    @functools.cached_property
    def schema(self) -> Schema:
        return schema_of(
            {"type": "object", "x-kubernetes-preserve-unknown-fields": True, "x-kubernetes-embedded-resource": True}
        )

    @property
    def columns(self) -> Sequence[Obj]:
        name = {"name": "Name", "type": "string", "format": "name", "priority": 0}
        return [name, {"name": "Window", "type": "string", "format": "duration", "priority": 0}]

    def cells(self, obj: Obj, now: float) -> Cells:
        return [obj["metadata"]["name"], obj["window"]]

    async def _get(self, call: Call) -> Reply:
        subject = self._reader.get(self.resource.plural, *call.key)
        if not subject or not (samples := await self._sample([subject])):
            raise errors.not_found(self.resource, call.request.name)
        return Reply(200, samples[0])

    async def _list(self, call: Call) -> Reply:
        query = reads.query_of(call)
        subjects = self._reader.in_order(self.resource.plural, query.namespace)
        samples = await self._sample(list(filter(query.selects, subjects)))
        return Reply(200, {**self.header, "kind": self.list_kind, "metadata": {}, "items": samples})
