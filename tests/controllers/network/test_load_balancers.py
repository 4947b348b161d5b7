import io

import pytest

from kubette.api.objects import finalizers_of
from kubette.api.resources import SERVICE_ACCOUNTS
from kubette.client.informer import Informers
from kubette.controllers.base import CannotStart, Context
from kubette.controllers.discovery import Discovery
from kubette.controllers.manager import start_controllers
from kubette.controllers.network.load_balancers import EXCLUDE_LABEL, ServiceController
from kubette.controllers.settings import LoopbackLoadBalancers, ProviderError, Settings
from kubette.telemetry import logs
from tests.controllers.stage import add, core, node, reasons, service, settled, start

KEY = "default", "web"
BALANCED = service("web", type="LoadBalancer")


class Recording(LoopbackLoadBalancers):
    def __init__(self, scope):
        super().__init__()
        self.calls, self.failures, self.gate = [], 0, scope.signal()
        self.gate.set()

    async def ensure(self, service, nodes):
        self.calls.append("ensure")
        await self.gate.wait()
        if self.failures:
            self.failures -= 1
            raise ProviderError("out of addresses")
        return await super().ensure(service, nodes)

    async def delete(self, service):
        self.calls.append("delete")
        await super().delete(service)


@pytest.fixture
def provider(plane):
    return Recording(plane.scope)


def address_of(balanced):
    return balanced["status"]["loadBalancer"]["ingress"][0]["ip"]


def context_for(plane, **settings):
    informers = Informers(plane.client, plane.scope)
    served = Discovery(plane.client, plane.scope, informers)
    return Context(plane.client, plane.scope, informers, Settings(**settings), served)


async def test_a_balancer_comes_and_goes_with_the_type(plane, provider):
    await start(plane, "service", load_balancers=lambda: provider)
    await add(plane, node("a"))
    await add(plane, node("excluded", labels={EXCLUDE_LABEL: ""}))
    provider.failures = 1
    web = await add(plane, BALANCED)
    assert address_of(web).startswith("127.")
    assert provider.backends == {KEY: ["a"]}
    assert await reasons(plane, web) == ["EnsuredLoadBalancer", "EnsuringLoadBalancer", "SyncLoadBalancerFailed"]
    await plane.patch(web, {"spec": {"type": "NodePort"}})
    web = await settled(plane, web)
    assert (web["status"]["loadBalancer"], finalizers_of(web), provider.addresses) == ({}, (), {})


async def test_addresses_are_distinct_and_outlive_a_restart(plane):
    scope = await start(plane, "service")
    chosen = await add(plane, service("chosen", type="LoadBalancer", loadBalancerIP="127.64.0.9"))
    foreign = await add(plane, service("foreign", type="LoadBalancer", loadBalancerClass="example.com/other"))
    await scope.stop()
    rival = await plane.create(service("a-rival", type="LoadBalancer", loadBalancerIP="127.64.0.9"))
    await start(plane, "service")
    assert address_of(await plane.current(chosen)) == "127.64.0.9" != address_of(await plane.current(rival))
    assert foreign["status"]["loadBalancer"] == {}
    await plane.delete(chosen)
    assert await settled(plane, chosen) is None


async def test_ensuring_fixes_the_nodes_of_an_existing_balancer(plane, provider):
    """After a restart, a balancer kept its old nodes until the next node event (Kubernetes #58368)."""
    first, _ = await plane.create(node("a")), await plane.create(node("b"))
    scope = await start(plane, "service", load_balancers=lambda: provider)
    web = await add(plane, BALANCED)
    await scope.stop()
    await plane.delete(first)
    await plane.create(node("c"))
    services = plane.hold(verb="list", plural="services")
    await start(plane, "service", load_balancers=lambda: provider)
    assert provider.backends == {KEY: ["a", "b"]}
    services.release()
    assert await settled(plane, web) == web
    assert (provider.backends, provider.calls) == ({KEY: ["b", "c"]}, ["ensure", "ensure"])


async def test_a_node_that_joins_during_an_ensure_becomes_a_backend(plane, provider):
    """A node that joined while the provider was busy never became a backend (Kubernetes #58368)."""
    await start(plane, "service", load_balancers=lambda: provider)
    provider.gate.clear()
    web = await add(plane, BALANCED)
    joined = await add(plane, node("d"))
    assert provider.calls == ["ensure"]
    provider.gate.set()
    await plane.settle()
    assert provider.backends == {KEY: ["d"]}
    await plane.patch(joined, {"metadata": {"labels": {"unrelated": "change"}}})
    await plane.patch(web, {"metadata": {"labels": {"unrelated": "change"}}})
    await plane.settle()
    assert provider.calls == ["ensure", "ensure"]


async def test_without_a_provider_nothing_is_left_behind(plane):
    """A controller that could not start kept its handlers, and its queue grew for ever (Kubernetes #128182)."""
    with pytest.raises(CannotStart):
        ServiceController(context_for(plane, load_balancers=None))
    await plane.settle()
    assert plane.requests == []  # no informer, and so no handler
    logs.configure(stream=(log := io.StringIO()))
    try:
        started = start_controllers(
            plane.client, plane.scope, ["service", "serviceaccount"], Settings(load_balancers=None)
        )
    finally:
        logs.configure()
    assert list(started) == ["serviceaccount"]
    assert "no provider of load balancers" in log.getvalue()
    web = await add(plane, BALANCED)
    change = {"ports": [{"port": 81}], "loadBalancerSourceRanges": ["10.0.0.0/8"], "externalTrafficPolicy": "Local"}
    await plane.patch(web, {"spec": change})
    await plane.delete(await add(plane, node("a")))
    await add(plane, core("Namespace", "fresh"))
    assert await plane.client.find(SERVICE_ACCOUNTS, "fresh", "default")
    assert await reasons(plane, web) == []


async def test_an_update_before_the_start_is_processed_after_it(plane):
    """An event before the run loop reached a recorder that did not exist yet (Kubernetes #128182)."""
    controller = ServiceController(context_for(plane))
    web = await add(plane, service("web"))
    await plane.patch(web, {"spec": {"type": "LoadBalancer"}})
    assert (await settled(plane, web))["status"]["loadBalancer"] == {}
    await controller.start()
    assert address_of(await settled(plane, web))
