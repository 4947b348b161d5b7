"""Gives each Service of type LoadBalancer a balancer from the provider, with the current nodes behind it."""

from __future__ import annotations

from collections.abc import Sequence

from kubette.api.objects import (
    Key,
    Obj,
    annotations_of,
    finalizers_of,
    is_terminating,
    key_of,
    labels_of,
    name_of,
    uid_of,
)
from kubette.api.resources import NODES, SERVICES
from kubette.api.types import Node, Service
from kubette.client.workqueue import Retry
from kubette.controllers.base import CannotStart, Context, Controller
from kubette.controllers.edits import add_finalizer, remove_finalizer
from kubette.controllers.nodes.taints import taints_of
from kubette.controllers.settings import ProviderError

FINALIZER = "service.kubernetes.io/load-balancer-cleanup"
EXCLUDE_LABEL = "node.kubernetes.io/exclude-from-external-load-balancers"


def wants_balancer(service: Service) -> bool:
    spec = service["spec"]
    return spec.get("type") == "LoadBalancer" and "loadBalancerClass" not in spec and not is_terminating(service)


def is_backend(node: Node | None) -> bool:
    if node is None or is_terminating(node) or labels_of(node).get(EXCLUDE_LABEL, "false") != "false":
        return False
    return not any(taint["key"] == "ToBeDeletedByClusterAutoscaler" for taint in taints_of(node))


def _configuration(service: Service) -> object:
    return service["spec"], annotations_of(service)


class ServiceController(Controller):
    """One queue serves Service and node changes alike, so calls for one Service never overlap."""

    component = "service-controller"

    def __init__(self, context: Context) -> None:
        if context.settings.load_balancers is None:
            raise CannotStart("no provider of load balancers was given")
        self.provider = context.settings.load_balancers()
        super().__init__(context)
        self._ensured: dict[Key, tuple[Service, Sequence[str], Obj]] = {}  # with the last nodes and status
        self._reported: dict[Key, Obj] = {}
        self._backends: Sequence[str] | None = None
        self._balanced: dict[Key, None] = {}
        self.services = self.watch(SERVICES, self._service_changed)
        self.nodes = self.watch(NODES, self._node_changed)

    async def start(self) -> None:
        await self.services.synced()
        self.provider.adopt([each for each in self.services.list() if FINALIZER in finalizers_of(each)])
        await super().start()

    def _service_changed(self, old: Service | None, new: Service | None) -> None:
        if service := new or old:
            key = key_of(service)
            if new and wants_balancer(new):
                self._balanced[key] = None
            if key in self._balanced or FINALIZER in finalizers_of(service):
                self.queue.add(key)

    def _node_changed(self, old: Node | None, new: Node | None) -> None:
        if is_backend(old) != is_backend(new):
            self._backends = None
            for key in self._balanced:
                self.queue.add(key)

    def _node_names(self) -> Sequence[str]:
        if self._backends is None:
            self._backends = sorted(name_of(node) for node in self.nodes.list() if is_backend(node))
        return self._backends

    async def reconcile(self, key: Key) -> None:
        # Live, since the provider cannot refuse a stale request as the API server does.
        service = await self.client.find(SERVICES, *key)
        try:
            if key in self._ensured and (service is None or uid_of(service) != uid_of(self._ensured[key][0])):
                await self._delete(self._ensured[key][0])  # someone removed the finalizer
            if service and wants_balancer(service):
                await self._ensure(await add_finalizer(self.client, SERVICES, service, FINALIZER))
            elif service and (FINALIZER in finalizers_of(service) or key in self._ensured):
                await self._delete(service)
                if "loadBalancerClass" not in service["spec"]:
                    service = await self._report(service, {})
                await remove_finalizer(self.client, SERVICES, service, FINALIZER)
        except ProviderError as error:
            if service:
                self.events.warning(service, "SyncLoadBalancerFailed", f"Error syncing load balancer: {error}")
            raise Retry(str(error)) from error
        if not ((cached := self.services.get(*key)) and wants_balancer(cached)):
            self._balanced.pop(key, None)

    async def _ensure(self, service: Service) -> None:
        key, nodes = key_of(service), self._node_names()
        known = self._ensured.get(key)
        if known and _configuration(known[0]) == _configuration(service):
            status = known[2]
            if known[1] != nodes:
                status = await self.provider.ensure(service, nodes)
                self.events.normal(service, "UpdatedLoadBalancer", "Updated load balancer with new hosts")
        else:
            self.events.normal(service, "EnsuringLoadBalancer", "Ensuring load balancer")
            if not nodes:
                self.events.warning(service, "UnAvailableLoadBalancer", "There are no available nodes for LoadBalancer")
            status = await self.provider.ensure(service, nodes)
            self.events.normal(service, "EnsuredLoadBalancer", "Ensured load balancer")
        self._ensured[key] = service, nodes, status
        # An address that someone else writes later stands, so that two writers do not fight.
        if self._reported.get(key) != status or not service["status"].get("loadBalancer", {}).get("ingress"):
            await self._report(service, status)
            self._reported[key] = status

    async def _delete(self, service: Service) -> None:
        self.events.normal(service, "DeletingLoadBalancer", "Deleting load balancer")
        await self.provider.delete(service)
        self._ensured.pop(key_of(service), None)
        self._reported.pop(key_of(service), None)
        self.events.normal(service, "DeletedLoadBalancer", "Deleted load balancer")

    async def _report(self, service: Service, balancer: Obj) -> Service:
        if service["status"].get("loadBalancer", {}) == balancer:
            return service
        return await self.client.update_status(SERVICES, service, {**service["status"], "loadBalancer": balancer})
