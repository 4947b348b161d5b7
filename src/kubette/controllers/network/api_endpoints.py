"""Keeps the Endpoints, EndpointSlice and target port of the `kubernetes` Service, as kube-apiserver does for itself."""

from __future__ import annotations

from typing import Any

from kubette.api.objects import Key, Obj, key_of, labels_of, with_metadata
from kubette.api.resources import ENDPOINT_SLICES, ENDPOINTS, SERVICES
from kubette.client.informer import Informer
from kubette.client.workqueue import Retry
from kubette.controllers.base import CannotStart, Context, Controller
from kubette.controllers.edits import patch_seen
from kubette.controllers.network.backends import family_of
from kubette.controllers.network.slice_writer import SERVICE_LABEL

KEY = "default", "kubernetes"


class APIEndpointsController(Controller):
    component = "apiserver-endpoints-controller"

    def __init__(self, context: Context) -> None:
        if context.settings.api_endpoint is None:
            raise CannotStart("the API server's address was not given")
        self._api_endpoint = context.settings.api_endpoint
        super().__init__(context)
        self.endpoints, self.slices = self.watch(ENDPOINTS, self._changed), self.watch(ENDPOINT_SLICES, self._changed)
        self.services = self.watch(SERVICES, self._changed)
        self.queue.add(KEY)

    def _changed(self, old: Obj | None, new: Obj | None) -> None:
        if key_of(new or old or {}) == KEY:
            self.queue.add(KEY)

    async def reconcile(self, key: Key) -> None:
        if (endpoint := self._api_endpoint()) is None:
            raise Retry("the API server is not listening yet")
        address, ports = endpoint[0], [{"name": "https", "port": endpoint[1], "protocol": "TCP"}]
        subsets = [{"addresses": [{"ip": address}], "ports": ports}]
        await self._ensure(self.endpoints, {"endpointslice.kubernetes.io/skip-mirror": "true"}, subsets=subsets)
        endpoints = [{"addresses": [address], "conditions": {"ready": True}}]
        labels = {SERVICE_LABEL: KEY[1]}
        await self._ensure(self.slices, labels, addressType=family_of(address), endpoints=endpoints, ports=ports)
        if (service := self.services.get(*KEY)) and service["spec"]["ports"][0]["targetPort"] != endpoint[1]:
            port = {**service["spec"]["ports"][0], "targetPort": endpoint[1]}
            await patch_seen(self.client, SERVICES, service, {"spec": {"ports": [port]}})

    async def _ensure(self, informer: Informer[Any], labels: Obj, **fields: Any) -> None:
        resource, current = informer.resource, informer.get(*KEY)
        if current and current.get("addressType") != fields.get("addressType"):  # it cannot be changed
            await self.client.delete(resource, *KEY)
        elif current is None:
            metadata = {"namespace": KEY[0], "name": KEY[1], "labels": labels}
            header = {"apiVersion": resource.api_version, "kind": resource.kind, "metadata": metadata}
            await self.client.create(resource, header | fields)
        elif (desired := with_metadata({**current, **fields}, labels={**labels_of(current), **labels})) != current:
            await self.client.update(resource, desired)
